"""Time columns: the names that they go by, and their cells as Unix seconds."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime

import dateutil.parser

from edgepacb.sources.tables import cells

_SECOND = "s|se[ck]s?|seconds?|secondes?|sekunden?|seg|segundos?"
_UNITS = {  # how each is spelt, and its length in seconds
    rf"(n|nano) ?({_SECOND})|nano": 1e-9,
    rf"(u|μ|mi[ck]ro) ?({_SECOND})|micro": 1e-6,
    rf"(m|mill?i) ?({_SECOND})|milli": 1e-3,
    _SECOND: 1.0,
    "mins?|minutes?|minuten": 60.0,
    "h|hrs?|hours?|stunden": 3600.0,
    "d|days?": 86400.0,
}
_UNIT = "|".join(_UNITS)
_DATE_WORD = "date|datum|fecha|excel"
_TIME_WORD = rf"time ?stamps?|(date|up)?time|elapsed|epoch|(uhr)?zeit(stempel)?|tiempo|horodatage|{_DATE_WORD}"
_QUALIFIER = (
    "unix|posix|epoch|elapsed|utc|gmt|iso|local|date|time|stamp|serial|sample|sampling|sensor|device|system|host|gps|rtc|"
    "log|rel|relative|abs|absolute|monotonic|boot"
)
_AFTER = rf"( ?(in )?({_QUALIFIER}|(\d+ ?)?({_UNIT})|ticks?))*( (since|from) .+)?"
_NAMED = re.compile(rf"(({_QUALIFIER}) ?|({_UNIT}) )*({_TIME_WORD}){_AFTER}")
# A T may be a temperature, as in "T (°C)" and "T_min", so these short names count only with a unit of time.
_AFTER_SHORT = rf"( (in )?({_UNIT}|utc|local|unix|elapsed|stamp))*( (since|from) .+)?"
_SHORT = re.compile(rf"(ts|(t|temps|tempo)(?= )|millis|micros|nanos|(milli|micro|nano)?seconds){_AFTER_SHORT}")
_SHORT_IF_FIRST = re.compile(rf"(t|t?[mnuμ]s|(milli|micro|nano|[mnuμ])?secs?|minutes|hours|ticks?|clock){_AFTER_SHORT}")
_BRACKETS = re.compile(r"\(.*\)|\[.*\]|\{.*\}|<.*>|/.*")
_LONGEST_NAME = 60  # characters

_EXCEL_EPOCH = -25569  # 30 December 1899, in days from 1970
_EXCEL_DAYS = (30_000, 60_000)  # the years 1982 to 2064
_YEAR_LAST = re.compile(
    r"(?<![\d:./-])(?P<first>\d\d?)(?P<mark>[-/.])(?P<second>\d\d?)(?P=mark)(?P<year>\d{4}|\d\d)(?!\d)"
)
_RECENT = 2 * 86400  # seconds, which allows for any time zone


class AmbiguousDate(ValueError):
    """A date such as 01/02/2024, in a table that does not show which number is the day."""


def names_time(name: str, *, first: bool) -> bool:
    """Whether a column of this name is a time. After a word for time, anything in brackets is its unit."""
    key = _key(name)
    if "timestamp" in key or _NAMED.fullmatch(key) or _NAMED.fullmatch(_key(_BRACKETS.sub("", name))):
        return True
    if re.search(r"[_ ](min|h|d)\s*$", name, re.IGNORECASE):
        return False
    return bool(
        _SHORT.fullmatch(key) or (first and (_SHORT_IF_FIRST.fullmatch(key) or re.fullmatch(r"time [a-z]+", key)))
    )


def mentions_time(name: str) -> bool:
    return re.search(rf"\b({_TIME_WORD})\b", _key(name)) is not None


def names_date(name: str) -> bool:
    return re.search(rf"\b({_DATE_WORD}|datetime)\b", _key(name)) is not None


class Times:
    """The reader of a time column, or of a date column and a clock column. A time with no zone is taken to be UTC."""

    def __init__(self, form: str | None, name: str, numbers: cells.Numbers, sample: Sequence[str]) -> None:
        self._numbers = numbers
        self._format = None if form in ("s", "ms", "us", "ns", "excel", "dmy", "mdy") else form
        self._unit = _unit_in(form or name)
        self._dated = names_date(name)
        self._in_days = form == "excel"
        self._unclear = False
        self._order = form if form in ("dmy", "mdy") else None
        # Decided once, or a count of seconds would turn into dates as it passed 30,000.
        if not form and self._unit in (None, 86400) and _EXCEL_DAYS[0] <= self._first(sample) < _EXCEL_DAYS[1]:
            self._in_days = self._dated or any(re.search(r"[.,]\d{5}", cell) for cell in sample)
            self._unclear = not self._in_days and not self._unit

    def read(self, parts: Sequence[str]) -> float:
        """Unix seconds, or ValueError."""
        first, *clock = parts = [cells.tidy(part).strip("[]") for part in parts]
        if self._format:
            return _seconds(datetime.strptime(" ".join(parts), self._format))
        if not cells.is_number(first):
            return _written(" ".join(parts), self._order)
        if self._in_days:
            days = sum(self._numbers.read(part) for part in parts if cells.is_number(part))
            return round((days + _EXCEL_EPOCH) * 86400, 3) + sum(_written(part) for part in clock if ":" in part)
        if self._dated and re.fullmatch(r"(19|20)\d{6}", first):
            return _written(" ".join(parts))
        if self._unclear or clock:
            raise ValueError(first)
        value = self._numbers.read(first)
        # Unix time in seconds stays under 1e11 until the year 5138.
        return value * (self._unit or (1 if value < 1e11 else 1e-3 if value < 1e14 else 1e-6 if value < 1e17 else 1e-9))

    def needs_order(self, cell: str) -> bool:
        date = None if self._format or self._order else _YEAR_LAST.search(cell)
        return date is not None and int(date["first"]) != int(date["second"])

    def settle_order(self, column: Iterable[str], written: float) -> None:
        """Finds which number of 01/02/2024 is the day: from any date, or from when the last was `written`."""
        last = ""
        for date in filter(None, map(_YEAR_LAST.search, column)):
            if int(date["second"]) > 12:
                self._order = "mdy"
            elif len(date["year"]) == 4 and (int(date["first"]) > 12 or date["mark"] == "."):
                self._order = "dmy"  # a short year could as well stand first
            if self._order:
                return
            last = date[0]
        fitting = [order for order in ("dmy", "mdy") if _is_recent(last, order, written)]
        if len(fitting) != 1:
            raise AmbiguousDate
        (self._order,) = fitting

    def _first(self, sample: Sequence[str]) -> float:
        for cell in sample:
            with suppress(ValueError):
                return self._numbers.read(cell)
        return 0


def _is_recent(date: str, order: str, now: float) -> bool:
    with suppress(ValueError):
        return abs(now - _written(date, order)) < _RECENT
    return False


def _key(name: str) -> str:
    """In plain words, with "elapsedTime" as two."""
    return " ".join(cells.words(re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name[:_LONGEST_NAME])))


def _unit_in(name: str) -> float | None:
    key = re.sub(rf"^({_TIME_WORD})", r"\1 ", _key(name))  # as in "timestampms"
    return next((seconds for spelt, seconds in _UNITS.items() if re.search(rf"\b({spelt})\b", key)), None)


def _written(text: str, order: str | None = None) -> float:
    """A date, with or without its time; or a time alone, which may count beyond 24 hours."""
    with suppress(ValueError):
        return _seconds(datetime.fromisoformat(text))
    if clock := re.fullmatch(rf"{cells.CLOCK}(?: ?([AP])M)?(?: ?(?:UTC|GMT|Z))?", text, re.IGNORECASE):
        hours, minutes, seconds = (float(part.replace(",", ".")) for part in clock.groups("0")[:3])
        return 3600 * (hours % 12 + 12 * (clock[4] in "Pp") if clock[4] else hours) + 60 * minutes + seconds
    # dateutil would swap a day and a month that do not fit, and read GMT+1 as an hour behind.
    text = _YEAR_LAST.sub(lambda date: _year_first(date, order), re.sub(r"(GMT|UTC)(?=[-+])|_", " ", text))
    moment = dateutil.parser.parse(re.sub(r"(:\d\d:\d\d):(?=\d{3})", r"\1.", text), default=datetime.min, tzinfos=_zone)
    if moment.year == datetime.min.year:
        raise ValueError(text)
    return _seconds(moment)


def _year_first(date: re.Match[str], order: str | None) -> str:
    day, month = (date["second"], date["first"]) if order == "mdy" else (date["first"], date["second"])
    year = int(date["year"]) + (2000 if len(date["year"]) == 2 else 0)
    return f"{datetime(year, int(month), int(day)):%Y-%m-%d}"


def _zone(name: str | None, offset: int | None) -> int | None:
    if name and offset is None:  # such as CST, which several zones are called
        raise ValueError(name)
    return offset


def _seconds(moment: datetime) -> float:
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
