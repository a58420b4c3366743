"""A table's rows as numbers, each with its time and label, or with the reason why it has none."""

import logging
import time
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from edgepacb.errors import InputError
from edgepacb.result import Label
from edgepacb.sources.base import parse_label
from edgepacb.sources.options import SourceOptions
from edgepacb.sources.tables import cells, decorations
from edgepacb.sources.tables.columns import Columns
from edgepacb.sources.tables.layout import ends_in_data, find_layout, is_comment
from edgepacb.sources.tables.lines import BINARY, Line, looks_binary
from edgepacb.sources.tables.times import AmbiguousDate, Times

SAMPLE_LINES = 1000
MAX_MISSHAPEN_RUN = 1000

_SAMPLE_CHARACTERS = 1 << 17
_SAMPLE_SECONDS = 0.3  # how long a pipe's first row waits for others to show the layout
_SUMS = ("total", "totals", "sum", "grand total")

logger = logging.getLogger(__name__)


class Reading(NamedTuple):
    """A row that could be read. Its time is still text, since few rows are asked for theirs."""

    line: int
    values: list[float]
    time: list[str]
    label: Label | None


class Gap(NamedTuple):
    """A row that cannot be used. It keeps its place, so that no window closes over it."""

    line: int
    reason: str


class Rows:
    """A table's rows. The first lines are read at once, to learn the layout, and the others as it is iterated."""

    def __init__(
        self, read: Callable[[], Iterator[Line | None]], title: str, options: SourceOptions, file: Path | None
    ) -> None:
        """With no `file`, the lines come from a pipe and can be read but once."""
        self._read_lines, self._title, self._file, lines = read, title, file, read()
        sample = _first_lines(lines, options, piped=not file)
        if looks_binary(sample):
            raise InputError(f"cannot read {title}: {BINARY}")
        self._layout = layout = find_layout(sample, title, options)
        self.columns = Columns(layout, title, options)
        self._delimiter = layout.delimiter
        start = layout.rows[0].number if layout.rows else sample[-1].number + 1
        self._lines = chain((line for line in sample if line.number >= start), lines)

        numeric = [*self.columns.channels, *self.columns.time]
        shown = (row.cells[column] for row in layout.rows for column in numeric if column < len(row.cells))
        self._numbers = cells.Numbers(options.decimal, layout.delimiter, shown)
        time_name = " ".join(map(self.columns.name_with_unit, self.columns.time))
        first_times = [cell for row in layout.rows for at in self.columns.time[:1] for cell in row.cells[at : at + 1]]
        self._times = Times(options.time_format, time_name, self._numbers, first_times)
        self._decorated = [column for column in numeric if layout.decorations[column] != decorations.PLAIN]
        self._misshapen = 0
        self._began = False
        self._told: set[str] = set()

    def __iter__(self) -> Iterator[Reading | Gap]:
        blank = None
        for line in filter(None, self._lines):
            if is_comment(line.text):
                continue
            if not line.text.strip(f"{self._delimiter} \t\0\x1a"):
                if self._delimiter in line.text or self.columns.width == 1:
                    blank = line.number
                continue
            if blank:
                self._warn_once(blank, "it is empty, and such lines are passed over; write NaN for a missing sample")
            yield self._read(line)

    def time_of(self, line: int, parts: list[str]) -> float | None:
        """A time that cannot be read costs no frame. One that could be read in two ways is an error."""
        try:
            if parts and self._times.needs_order(parts[0]):
                written = self._file.stat().st_mtime if self._file else time.time()
                self._times.settle_order(self._all_times() if self._file else [*self._all_times(), parts[0]], written)
            return self._times.read(parts) if parts else None
        except AmbiguousDate:
            raise InputError(
                f"line {line} of {self._title}: nothing shows which number of {parts[0][:40]!r} is the day; give "
                "--time-format dmy if the day comes first, and else --time-format mdy"
            ) from None
        except (ValueError, OverflowError):
            message = (
                "the time %r is unclear, so frames with such times have none; give --time-format, such as "
                "'%%d/%%m/%%Y %%H:%%M:%%S', dmy, mdy, s, ms or excel"
            )
            self._warn_once(line, message, " ".join(parts)[:40])
            return None

    def _all_times(self) -> Iterator[str]:
        """The time column from top to bottom, or as much of it as a pipe's first lines hold."""
        at, start = self.columns.time[0], self._layout.rows[0].number
        lines = filter(None, self._read_lines() if self._file else ())
        rows = (cells.split(line.text, self._delimiter) for line in lines if line.number >= start)
        return (cell for row in chain((row.cells for row in self._layout.rows), rows) for cell in row[at : at + 1])

    def _warn_once(self, line: int, message: str, *details: object) -> None:
        if message not in self._told:
            self._told.add(message)
            logger.warning(f"line %d of %s: {message}", line, self._title, *details)

    def _read(self, line: Line) -> Reading | Gap:
        columns = self.columns
        row = cells.split(line.text, self._delimiter)
        if len(row) < columns.width or any(map(cells.tidy, row[columns.width :])):
            return self._misshapen_row(line.number, len(row))
        self._misshapen = 0
        if columns.label != 0 and row[0].strip(" :").casefold() in _SUMS:
            return Gap(line.number, "it holds totals")
        if reason := self._stray_number(line.number, row) or self._undecorate(row):
            return self._refuse(line.number, reason)
        values = []
        for column in columns.channels:
            try:
                values.append(self._numbers.read(row[column]))
            except ValueError as error:
                return self._bad_cell(line.number, f"{columns.name(column)} is {row[column][:40]!r}", error)
        self._began = True
        unlabelled = columns.label is None or not (label := cells.tidy(row[columns.label]))
        if not unlabelled and "\ufffd" in label:
            self._warn_once(line.number, "the label %r is not in the first lines' encoding; save as UTF-8", label[:40])
        moment = [row[column] for column in columns.time]
        return Reading(line.number, values, moment, None if unlabelled else parse_label(label))

    def _bad_cell(self, line: int, cell: str, error: ValueError) -> Gap:
        if not isinstance(error, cells.AmbiguousNumber):
            return Gap(line, f"{cell}, not a number; mend it, or choose other --columns")
        reason = f"{cell}, where the mark may set off decimals or thousands; give --decimal . or --decimal ,"
        return self._refuse(line, reason)

    def _refuse(self, line: int, reason: str) -> Gap:
        if self._began and not self._file:  # noise on a line must not end a stream that has run for months
            return Gap(line, reason)
        raise InputError(f"line {line} of {self._title}: {reason}")

    def _misshapen_row(self, line: int, width: int) -> Gap:
        reason = f"it has {width} cell(s) and the table has {self.columns.width}"
        self._misshapen += 1
        if self._misshapen >= MAX_MISSHAPEN_RUN:
            raise InputError(
                f"line {line} of {self._title}: {reason}, and {MAX_MISSHAPEN_RUN:,} lines in a row have not fitted; "
                "give one table, and check --delimiter and --header-line"
            )
        return Gap(line, f"{reason}; mend it, or check --delimiter")

    def _stray_number(self, line: int, row: list[str]) -> str | None:
        """Why the row is refused, if it has a number in a column that was taken to hold none."""
        for column in self.columns.watched:
            if decorations.holds_reading(cell := row[column]):
                content = self._layout.contents[column]
                reason = (
                    f"{self.columns.name(column)} is {cell[:40]!r} but was {content} in the first rows; give --columns "
                    "to say whether it is a channel"
                )
                if content == "empty" and cells.is_number(cell):  # a sensor that began late, and will go on
                    raise InputError(f"line {line} of {self._title}: {reason}")
                return reason
        return None

    def _undecorate(self, row: list[str]) -> str | None:
        """Leaves bare numbers in the row, or says why not: "5 mV" cannot be compared with "5 V"."""
        for column in self._decorated:
            usual = self._layout.decorations[column]
            found = decorations.parse(row[column])
            if found and found[0] == usual:
                row[column] = found[1]
            elif found and column not in self.columns.time:
                return (
                    f"{self.columns.name(column)} is {row[column][:40]!r}, where others are like "
                    f"{'1'.join(usual)!r}; write the column in one way, or choose other --columns"
                )
        return None


def _first_lines(lines: Iterator[Line | None], options: SourceOptions, *, piped: bool) -> list[Line]:
    sample: list[Line] = []
    characters, deadline = 0, None
    for line in lines:
        if line is not None:
            sample.append(line)
            if line.number <= (options.header_line or 0):
                del sample[:-1]
                continue
            characters += len(line.text)
            if len(sample) >= SAMPLE_LINES or (characters > _SAMPLE_CHARACTERS and len(sample) > 3):
                break
            if piped and deadline is None and ends_in_data(sample, options) and not looks_binary(sample):
                deadline = time.monotonic() + _SAMPLE_SECONDS
        if deadline is not None and time.monotonic() > deadline:
            break
    return sample
