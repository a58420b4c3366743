"""Numbers, times and names as people and spreadsheets write them."""

import csv
import math
import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime

_MISSING = re.compile(r"|-+|\?|[-+]?(nan|inf|infinity)|na|n/a|null|none|nil|#[a-z/0]+[!?]?", re.IGNORECASE)
_GROUPS = re.compile(r"(?<=\d)[\u00a0\u202f\u2009'\u2019](?=\d{3}(?!\d))")
_PLAIN_SIGNS = str.maketrans("\u2212\uff0d\uff0e\uff0c", "--.,")  # the typographic minus, and full-width forms
_PLAIN_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_NEGATIVE = re.compile(r"\(([\d.,]+)\)|([\d.,]+)-")
_NUMBER = {
    mark: re.compile(rf"[-+]?(([1-9]\d{{0,2}}([{other}]\d{{3}})+|\d+)([{mark}]\d+|{bare})?|[{mark}]\d+)([eE][-+]?\d+)?")
    for mark, other, bare in ((".", ",", r"\."), (",", ".", ""))  # "1." is a number, and "1," is not
}
_CLOCK = r"(\d{1,2}):(\d\d)(?::(\d\d(?:[.,]\d+)?))?"
_DATE = r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d|\d{4})|\d\d?[- ][A-Za-z]{3,9}[- ]\d{2,4}"
_TIME = re.compile(rf"({_DATE})([T ,_]+{_CLOCK}.*)?|{_CLOCK}.{{0,6}}")
_DATE_FORMATS = ("%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d %b %Y", "%d-%b-%Y", "%d %B %Y")
_WORD = re.compile(r"[^\W_]+")

SECONDS_IN = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}


class AmbiguousNumber(ValueError):
    """A number such as 1,234, in a table that has not shown its decimal mark."""


def split(text: str, delimiter: str) -> list[str]:
    """A line's cells. The delimiter " " stands for any run of spaces and tabs."""
    if delimiter == " ":
        text = re.sub(r"[ \t]+", " ", text.strip())
    if '"' not in text:
        return text.split(delimiter)
    try:
        return next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return [text]


def tidy(cell: str) -> str:
    return unicodedata.normalize("NFC", cell.strip(" \t\0\u00a0\ufeff"))


def words(name: str) -> tuple[str, ...]:
    """A column's name without its case and punctuation, so that "Ankle Vert" is ankle_vert."""
    return tuple(_WORD.findall(unicodedata.normalize("NFKC", name).casefold()))


def is_missing(cell: str) -> bool:
    return _MISSING.fullmatch(tidy(cell)) is not None


def is_number(cell: str) -> bool:
    return bool(_PLAIN_NUMBER.fullmatch(cell) or _marks_for(_bare(cell)))


def is_time(cell: str) -> bool:
    return _TIME.fullmatch(tidy(cell)) is not None


class Numbers:
    """The reader of a table's numbers. The first that can be read in one way only settles the decimal mark."""

    def __init__(self, mark: str | None, delimiter: str, sample: Iterable[str]) -> None:
        shown = [_marks_for(_bare(cell)) for cell in sample if "." in cell or "," in cell]
        self._mark = mark or max((each for each in ".," if each in shown), key=shown.count, default=None)
        self._points_may_group = delimiter == ";"  # where spreadsheets write 1.234 for 1234

    def read(self, cell: str) -> float:
        """A finite number, or ValueError."""
        try:
            value = float(cell) if self._mark == "." or "." not in cell else self._read_marked(_bare(cell))
        except ValueError:
            value = self._read_marked(_bare(cell))
        if not math.isfinite(value):
            raise ValueError(cell)
        return value

    def _read_marked(self, text: str) -> float:
        marks = _marks_for(text)
        if self._mark is None and len(marks) == 1:
            self._mark = marks
        if self._mark is None and marks and ("," in text or ("." in text and self._points_may_group)):
            raise AmbiguousNumber(text)
        mark = self._mark or "."
        if mark not in marks:
            raise ValueError(text)
        return float(text.replace("," if mark == "." else ".", "").replace(mark, "."))


class Times:
    """The reader of a time column, which gives Unix seconds. A time that names no zone is taken to be UTC."""

    def __init__(self, form: str | None, name: str, numbers: Numbers) -> None:
        units = {"millis": "ms", "milliseconds": "ms", "micros": "us", "μs": "us", "nanos": "ns"}
        named = [unit for word in words(name) if (unit := units.get(word, word)) in SECONDS_IN]
        self._form = form or (named[-1] if named else None)
        self._numbers = numbers

    def read(self, cell: str) -> float:
        """The time, or ValueError."""
        text = tidy(cell)
        if self._form and self._form not in SECONDS_IN:
            return _seconds(datetime.strptime(text, self._form))
        if is_number(text):
            value = self._numbers.read(text)
            # Unix time in seconds stays under 1e11 until the year 5138.
            unit = self._form or ("s" if value < 1e11 else "ms" if value < 1e14 else "us" if value < 1e17 else "ns")
            return value * SECONDS_IN[unit]
        with suppress(ValueError):
            return _seconds(datetime.fromisoformat(text))
        clock = re.search(rf"(?:^|[T ,_]+){_CLOCK}$", text)
        if clock is None:
            return _midnight(text)
        hours, minutes, seconds = (float(part.replace(",", ".")) for part in clock.groups("0"))
        return (_midnight(text[: clock.start()]) if clock.start() else 0) + 3600 * hours + 60 * minutes + seconds


def _midnight(date: str) -> float:
    for form in _DATE_FORMATS:
        with suppress(ValueError):
            return _seconds(datetime.strptime(date, form))
    raise ValueError(date)


def _seconds(moment: datetime) -> float:
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def _bare(cell: str) -> str:
    """A number without its padding and its spaces between thousands, and with a plain minus in front."""
    text = tidy(cell)
    if not text.isascii() or "'" in text:
        text = _GROUPS.sub("", text).translate(_PLAIN_SIGNS)
    negative = _NEGATIVE.fullmatch(text)
    return f"-{negative[1] or negative[2]}" if negative else text


def _marks_for(text: str) -> str:
    """The decimal marks under which `text` is a number."""
    return "".join(mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(text))
