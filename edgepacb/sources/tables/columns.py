"""Which of a table's columns are channels, which is the time and which the label."""

import re
from collections.abc import Sequence

from edgepacb.errors import InputError, UsageError
from edgepacb.sources.options import SourceOptions
from edgepacb.sources.tables import cells
from edgepacb.sources.tables.layout import TableLayout

_UNIT = r"( (in )?(s|sec|secs|seconds|ms|millis|us|μs|ns|utc|local|unix|elapsed|stamp))*"
_TIME = re.compile(
    rf"((unix|epoch|elapsed|utc|local|date) )?(time|timestamps?|datetime|date|ts|epoch|seconds|millis){_UNIT}"
)
_FIRST_COLUMN_TIME = re.compile(rf"(t|ms|sec){_UNIT}")
_LABEL = re.compile(r"(\w+ )?(labels?|class)( id| name)?|target|activity( id)?|category|annotation|anomaly|fault|is .+")
_COUNTER = re.compile(r"index|idx|id|row|seq|unnamed \d+|(sample|row) (no|number|index)|subject|user|\w+ id")
_LISTED = 12


class Columns:
    """The role of each column. Positions count from 0 here, and from 1 in options and messages."""

    def __init__(self, layout: TableLayout, title: str, options: SourceOptions) -> None:
        self._title = title
        self._contents = layout.contents
        self._names = layout.names or [""] * len(layout.contents)
        self._keys = [" ".join(cells.words(name)) for name in self._names]
        self.width = len(layout.contents)

        chosen = [column for each in options.columns or () for column in self._find_range(each)]
        label = None if options.label_column is None else self._find(options.label_column, "--label-column")
        time = None if options.time_column is None else self._find(options.time_column, "--time-column")
        free = [column for column in range(self.width) if column not in {*chosen, label, time}]
        times = [column for column in free if self._is_time(column)]
        labels = [column for column in free if column not in times and self._is_label(column)]
        texts = [column for column in free if column not in times and self._contents[column] == "text"]

        self.time = self._join(times, layout) if time is None else [time]
        self.label = next(iter(labels or (texts if len(texts) == 1 else [])), None) if label is None else label
        rest = [column for column in free if column not in times + labels and not self._is_counter(column, layout)]
        self.channels = chosen or [column for column in rest if self._contents[column] == "number"]
        self.unfilled = [] if chosen else [column for column in rest if self._contents[column] == "empty"]
        if not self.channels:
            raise InputError(f"{title} has no channel of numbers in {self._list(range(self.width))}; give --columns")

    @property
    def channel_names(self) -> tuple[str, ...]:
        """In plain lower-case words, or none unless the header tells all the channels apart."""
        keys = tuple(self._keys[column] for column in self.channels)
        return keys if all(keys) and len(set(keys)) == len(keys) else ()

    def name(self, column: int) -> str:
        name = self._names[column][:40]
        return (name if name.isprintable() else repr(name)) or f"column {column + 1}"

    def __str__(self) -> str:
        taken = {*self.channels, *self.time, self.label}
        roles = {
            "channels, in order": self.channels,
            "time": self.time,
            "label": [] if self.label is None else [self.label],
            "left out": [column for column in range(self.width) if column not in taken],
        }
        return "; ".join(f"{role}: {self._list(columns)}" for role, columns in roles.items() if columns)

    def _list(self, columns: Sequence[int]) -> str:
        more = f" and {len(columns) - _LISTED} more" if len(columns) > _LISTED else ""
        return ", ".join(map(self.name, columns[:_LISTED])) + more

    def _is_time(self, column: int) -> bool:
        key = self._keys[column]
        named = _TIME.fullmatch(key) or (column == 0 and _FIRST_COLUMN_TIME.fullmatch(key))
        return bool(named) or self._contents[column] == "time"

    def _is_label(self, column: int) -> bool:
        if self._keys[column] == "y":  # beside x or z it is an axis
            return column in (0, self.width - 1) and self.width > 1 and not {"x", "z"} & set(self._keys)
        return _LABEL.fullmatch(self._keys[column]) is not None

    def _is_counter(self, column: int, layout: TableLayout) -> bool:
        unnamed_index = column == 0 and layout.names is not None and not self._keys[0]
        return unnamed_index or _COUNTER.fullmatch(self._keys[column]) is not None

    def _join(self, times: list[int], layout: TableLayout) -> list[int]:
        """A column of dates and one of clock times are read together."""
        row = next((row.cells for row in layout.rows if len(row.cells) > max(times, default=0)), None)
        written = [column for column in times if row and cells.is_time(row[column])]
        dates = [column for column in written if row and ":" not in row[column]]
        clocks = [column for column in written if row and ":" in row[column][:3]]
        return [dates[0], clocks[0]] if dates and clocks else times[:1]

    def _find_range(self, wanted: int | str) -> Sequence[int]:
        span = re.fullmatch(r"(\d+)-(\d*)", str(wanted))
        if span is None or wanted in self._names:
            return [self._find(wanted, "--columns")]
        first, last = (self._find(int(end or self.width), "--columns") for end in span.groups())
        if last < first:
            raise UsageError(f"--columns {wanted} runs backwards; write the lower number first")
        return range(first, last + 1)

    def _find(self, wanted: int | str, flag: str) -> int:
        """The column of that very name, else of a like name, else of that number."""
        if isinstance(wanted, str):
            key = " ".join(cells.words(wanted))
            for names, name in ((self._names, wanted), (self._keys, key)):
                if name and names.count(name) == 1:
                    return names.index(name)
                if name and name in names:
                    raise UsageError(f"{self._title} has several columns named {wanted}; give {flag} a number")
        if str(wanted).isdecimal() and 1 <= int(wanted) <= self.width:
            return int(wanted) - 1
        raise UsageError(
            f"{self._title} has no column {wanted}; give {flag} a number from 1 to {self.width}, or one of "
            f"{self._list(range(self.width))}"
        )
