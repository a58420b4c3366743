"""CSV from a file or a pipe, as rows or as sliding windows.

Frames are always float64: a type guessed from the first rows could differ between calibration and the sensor.
"""

import logging
from collections import Counter, deque
from collections.abc import Generator, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from edgepacb.errors import InputError, UsageError
from edgepacb.frames import Frame, FrameSpec
from edgepacb.frames.spec import MAX_WINDOW_CHANNELS
from edgepacb.result import Label
from edgepacb.sources.base import Item, Source
from edgepacb.sources.options import SourceOptions
from edgepacb.sources.tables.lines import read_lines
from edgepacb.sources.tables.origins import with_origins
from edgepacb.sources.tables.rows import Gap, Reading, Rows
from edgepacb.system.logs import ThrottledLog

_REPORTED_IN_FULL = 20

logger = logging.getLogger(__name__)


class Table(Source):
    """The source for CSV: a file, a named pipe or a serial port at `path`, or with None standard input."""

    takes = (
        *("window", "stride", "columns", "label_column", "time_column", "time_format"),
        *("header_line", "delimiter", "decimal"),
    )
    kind = "window"

    def __init__(self, path: Path | None, options: SourceOptions) -> None:
        super().__init__(str(path or "standard input"), options)
        self._path = path
        self._file = path if path and path.is_file() else None
        self._length = options.window or 1
        self._stride = options.stride or self._length
        self.overlapping = self._stride < self._length
        self._described = False
        self._throttled = ThrottledLog(logger)
        self._last_gap: Gap | None = None
        self._rows_read = 0

    def _items(self) -> Generator[Item, None, None]:
        if self._file:
            yield from with_origins(self._frames(), self._file, self._history_of(self._file).version)
        else:
            yield from self._frames()

    def _frames(self) -> Iterator[Item]:
        try:
            rows = self._open()
        except InputError:
            if self._closed:
                return
            raise
        one_channel = self.options.window and len(rows.columns.channels) == 1  # then the last axis is time
        names = () if one_channel else rows.columns.channel_names
        for index, first, frame, label in self._windows(rows):
            yield Item(frame, index, None, rows.time_of(first.line, first.time), label, names=names)
        if self.skipped > _REPORTED_IN_FULL:
            logger.warning("skipped %d rows of %s in all", self.skipped, self.title)

    def _open(self) -> Rows:
        rows = Rows(
            partial(read_lines, self._path, self.title, lambda: self._closed), self.title, self.options, self._file
        )
        if self.options.window:
            if (channels := len(rows.columns.channels)) > MAX_WINDOW_CHANNELS:
                raise InputError(
                    f"{self.title} has {channels:,} columns of numbers, and a window holds {MAX_WINDOW_CHANNELS:,}; "
                    "choose some with --columns, or leave out --window so that each row is a frame"
                )
            FrameSpec((self._length, channels), "float64", "window")  # refuses what is too large
        if self._wanted and rows.columns.label is None:
            raise UsageError(f"--classes chooses by label and {self.title} shows none; give --label-column")
        if not self._described:
            self._described = True
            logger.info("%s: %s", self.title, rows.columns)
        return rows

    def _windows(self, rows: Rows) -> Iterator[tuple[int, Reading, Frame, Label | None]]:
        """Window k begins at row k × stride, whatever is skipped. Its label is the commonest among its rows."""
        ring = np.empty((self._length, len(rows.columns.channels)))
        run: deque[Reading] = deque(maxlen=self._length)  # the latest rows with no gap among them
        self._rows_read = 0
        for row in rows:
            self._rows_read += 1
            if isinstance(row, Gap):
                self._report(row)
                run.clear()
                continue
            ring[(self._rows_read - 1) % self._length] = row.values
            row.values.clear()
            run.append(row)
            start = self._rows_read - self._length
            if len(run) == self._length and start % self._stride == 0:
                frame = np.concatenate([ring[start % self._length :], ring[: start % self._length]])
                labels = Counter(each.label for each in run if each.label is not None)
                label = max(labels, key=labels.__getitem__, default=None)
                flat = not self.options.window or frame.shape[1] == 1
                yield start // self._stride, run[0], frame.ravel() if flat else frame, label

    def _report(self, gap: Gap) -> None:
        """A sensor that fails for a week must not fill the disk with its log."""
        self.skipped += 1
        self._last_gap = gap
        warn = logger.warning if self.skipped <= _REPORTED_IN_FULL else self._throttled.warn
        windows = " and the windows that hold it" if self.options.window else ""
        warn(f"skipped line {gap.line} of {self.title}{windows}: {gap.reason}")

    def _why_empty(self) -> str:
        if (gap := self._last_gap) and self._rows_read >= self._length:
            return f"{self.skipped} row(s) were skipped, the last at line {gap.line}: {gap.reason}"
        return f"it has {self._rows_read} row(s) and a frame needs {self._length}; give more rows or a shorter --window"
