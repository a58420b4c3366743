"""Numbers, times and names as people and spreadsheets write them."""

import csv
import math
import re
import unicodedata
from collections.abc import Iterable

_MISSING = re.compile(r"|-+|\?|[-+]?(nan|inf|infinity)|na|n/a|null|none|nil|#[a-z/0]+[!?]?", re.IGNORECASE)
_GROUPS = re.compile(r"(?<=\d)[\u00a0\u202f\u2009'\u2019](?=\d{3}(?!\d))")
_PLAIN_SIGNS = str.maketrans("\u2212\u2013\uff0d\uff0e\uff0c", "---.,")  # typographic and full-width forms
_PLAIN_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_NEGATIVE = re.compile(r"\(([\d.,]+)\)|([\d.,]+)-")
_NUMBER = {
    mark: re.compile(rf"[-+]?(([1-9]\d{{0,2}}([{other}]\d{{3}})+|\d+)([{mark}]\d+|{bare})?|[{mark}]\d+)([eE][-+]?\d+)?")
    for mark, other, bare in ((".", ",", r"\."), (",", ".", ""))  # "1." is a number, and "1," is not
}
CLOCK = r"(\d{1,2}):(\d\d)(?::(\d\d(?:[.,]\d+)?))?"
_DATE = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d|\d{4})|\d\d?[- ][A-Za-z]{3,9}[- ]\d{2,4}|"
    r"[A-Za-z]{3,9} \d\d?, \d{4}"
)
_ZONE = r"\D{0,9}(([-+]\d\d:?\d\d|(?<! )[-+]\d\d?)\D{0,30})?"  # and no other digits, which could be a reading
_CTIME = rf"[A-Za-z]{{3}} [A-Za-z]{{3}} +\d\d? {CLOCK}( [A-Z]{{3,4}})? \d{{4}}"  # as `date` prints it
_TIME = re.compile(rf"\[?(({_DATE})\]?|(({_DATE})[T ,_]+)?{CLOCK}([:.]\d+)?{_ZONE})|{_CTIME}")
_STAMP = re.compile(rf"\[?(?P<time>(({_DATE})[T ])?\d\d?:\d\d:\d\d(\.\d+)?)(\]| ?-?>|: ) *+(?![,;|\t])")
_WORD = re.compile(r"[^\W_]+")


class AmbiguousNumber(ValueError):
    """A number such as 1,234, in a table that has not shown its decimal mark."""


def split(text: str, delimiter: str) -> list[str]:
    """A line's cells. The delimiter " " stands for any run of spaces and tabs."""
    if delimiter == " ":
        text = re.sub(r"[ \t]+", " ", text.strip())
    elif stamp := _STAMP.match(text):  # a serial monitor's "09:15:00.250 -> "
        text = stamp["time"] + delimiter + text[stamp.end() :]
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
