"""Which of a table's columns are channels, which is the time and which the label."""

import logging
import re
from collections.abc import Sequence
from itertools import pairwise

from edgepacb.errors import InputError, UsageError
from edgepacb.sources.options import SourceOptions
from edgepacb.sources.tables import cells, decorations, times
from edgepacb.sources.tables.layout import TableLayout

_LABEL = re.compile(r"(\w+ )?(labels?|class)( id| name)?|target|activity( id)?|category|annotation|anomaly|fault|is .+")
_COUNTER = re.compile(r"index|idx|id|row|seq|unnamed \d+|(sample|row) (no|number|index)|subject|user|\w+ id")
_DESCRIPTION = re.compile(
    r"(\w+ )?(notes?|comments?|remarks?|description|message|file ?(name)?|path|url|units?|version|firmware|"
    r"ip|mac|address|[ug]uid|serial( number)?)"
)
_NAME_IN_ROW = re.compile(r"""([^\s,;:={"']+)["']? ?[:=]\W*$""")
_LISTED = 12
_MOST_NAMES = 12  # a column with more of "T21", "T22" and so on holds readings
_RISING_ROWS = 8

logger = logging.getLogger(__name__)


class Columns:
    """The role of each column. Positions count from 0 here, and from 1 in options and messages."""

    def __init__(self, layout: TableLayout, title: str, options: SourceOptions) -> None:
        self._title = title
        self._layout = layout
        self._contents = layout.contents
        self._names = layout.names or _names_in_rows(layout)
        self._keys = [" ".join(cells.words(name)) for name in self._names]
        self.width = len(layout.contents)

        chosen = [column for each in options.columns or () for column in self._find_range(each)]
        label = None if options.label_column is None else self._find(options.label_column, "--label-column")
        time = None if options.time_column is None else self._find(options.time_column, "--time-column")
        free = [column for column in range(self.width) if column not in {*chosen, label, time}]
        timed = [column for column in free if self._is_time(column)]
        labels = [column for column in free if column not in timed and self._is_label(column)]
        rest = [column for column in free if column not in timed + labels and not self._is_counter(column)]
        self.channels = chosen or [column for column in rest if self._contents[column] == "number"]
        # These are taken to hold no readings, on the evidence of the first rows alone.
        self.watched = [
            column
            for column in ([] if chosen else rest)
            if column not in self.channels and not _DESCRIPTION.fullmatch(self._keys[column])
        ]
        for column in self.watched:
            self._check_text(column)

        texts = [column for column in free if column not in timed and self._is_text(column)]
        if len(texts) == 1 and not self._holds_readings(texts[0]):
            labels.append(texts[0])
        self.time = self._join(timed) if time is None else [time]
        self.label = next(iter(labels), None) if label is None else label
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

    def name_with_unit(self, column: int) -> str:
        return f"{self._names[column]} {self._layout.decorations[column].after}"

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

    def _cells(self, column: int) -> list[tuple[int, str]]:
        """Its filled cells among the first rows, each with its line."""
        return [(line, cell) for line, row in self._layout.rows for cell in row[column : column + 1] if cell]

    def _is_text(self, column: int) -> bool:
        """Other than the "ax:" or "->" that leads up to the number in the next column."""
        leads = all(cell.endswith((":", "=", "->")) for _, cell in self._cells(column))
        return self._contents[column] == "text" and not leads

    def _holds_readings(self, column: int) -> bool:
        """Whether a column of text has digits in more than a few names that recur."""
        found = {cell for _, cell in self._cells(column) if decorations.has_digits(cell)}
        few = len(found) <= min(_MOST_NAMES, max(1, len(self._layout.rows) // 2))
        return not (few and all(map(decorations.could_be_name, found)))

    def _check_text(self, column: int) -> None:
        found = [(line, cell) for line, cell in self._cells(column) if decorations.has_digits(cell)]
        if not found:
            return
        line, cell = min(found, key=lambda each: decorations.could_be_name(each[1]))
        place = f"line {line} of {self._title}: {self.name(column)} is {cell[:40]!r}"
        if self._holds_readings(column):
            raise InputError(
                f"{place}, and the numbers in that column cannot be read; write them plainly, give --columns to "
                f"leave it out, or give --label-column {column + 1}"
            )
        logger.warning(
            "%s, which is taken for a name, not a reading; give --columns or --label-column to say so", place
        )

    def _is_time(self, column: int) -> bool:
        name = self.name_with_unit(column)
        if self._contents[column] == "time" or times.names_time(name, first=column == 0):
            return True
        # "Response time" is a channel, but "capture time" is not.
        shown = self._cells(column) if times.mentions_time(name) else []
        values = [float(cell.replace(",", ".")) for _, cell in shown if re.fullmatch(r"\d+([.,]\d+)?", cell)]
        return len(values) >= _RISING_ROWS and all(before < after for before, after in pairwise(values))

    def _is_label(self, column: int) -> bool:
        if self._keys[column] == "y":  # beside x or z it is an axis
            return column in (0, self.width - 1) and self.width > 1 and not {"x", "z"} & set(self._keys)
        return _LABEL.fullmatch(self._keys[column]) is not None

    def _is_counter(self, column: int) -> bool:
        unnamed_index = column == 0 and self._layout.names is not None and not self._keys[0]
        return unnamed_index or _COUNTER.fullmatch(self._keys[column]) is not None

    def _join(self, timed: list[int]) -> list[int]:
        """A column of dates and one of clock times are read together, also where Excel has made numbers of them."""
        first = {column: cell for column in timed for _, cell in self._cells(column)[:1]}
        dated = (
            column for column, cell in first.items() if cells.is_time(cell) or times.names_date(self._names[column])
        )
        date = next((column for column in dated if ":" not in first[column]), None)
        clock = r"\d\d?:.*|0([.,]\d+)?" if date is not None and cells.is_number(first[date]) else r"\d\d?:.*"
        clocks = [column for column, cell in first.items() if column != date and re.fullmatch(clock, cell)]
        return [date, clocks[0]] if date is not None and clocks else timed[:1]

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


def _names_in_rows(layout: TableLayout) -> list[str]:
    """With no header, a row may name its own numbers, as "ax: 1.5" does, in the same cell or in those before."""
    row = layout.rows[0].cells
    before = (" ".join([*row[max(at - 2, 0) : at], each.before]) for at, each in enumerate(layout.decorations))
    found = (_NAME_IN_ROW.search(text[-80:]) for text in before)
    return [name[1] if name and content != "text" else "" for name, content in zip(found, layout.contents, strict=True)]
