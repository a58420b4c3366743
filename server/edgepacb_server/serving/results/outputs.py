"""Where answered frames go: first the results file, and then, if they are new, every other output."""

import logging
import sqlite3
from collections.abc import Sequence
from itertools import compress
from typing import Protocol

from edgepacb.errors import StorageError
from edgepacb.protocol.messages import FeedGap
from edgepacb.storage.archive import Archive
from edgepacb.system.logs import ThrottledLog
from edgepacb_server.serving.events.tracker import Tracker
from edgepacb_server.serving.feeds import Feed
from edgepacb_server.serving.incoming import IncomingFrame
from edgepacb_server.serving.results.recorder import Recorder
from edgepacb_server.serving.results.rows import ResultRow, row_of, rows_of_run
from edgepacb_server.serving.results.store import ResultStore, Runs

logger = logging.getLogger(__name__)


class Output(Protocol):
    """A place for each new row. None of its methods may wait or fail, so it may miss some."""

    def take(self, row: ResultRow, incoming: IncomingFrame) -> None: ...

    def poll(self, now: float) -> None: ...

    def close(self) -> None: ...


class Outputs:
    """The places that an answered frame goes to. Only the results file can hold its answer back."""

    def __init__(
        self, results: Recorder | ResultStore | None, others: Sequence[Output] = (), tracker: Tracker | None = None
    ) -> None:
        """The `tracker` makes events of the new frames, in the results' own transaction."""
        self._results, self._others, self._tracker = results, others, tracker

    def take(self, frames: Sequence[IncomingFrame]) -> None:
        """Raises StorageError if the frames could not be committed. They may then be offered again."""
        if not (frames and (self._results or self._others)):
            return
        runs = [
            rows_of_run(row_of(each), each.opening.steps) if each.opening.steps else [row_of(each)] for each in frames
        ]

        def track(sql: sqlite3.Connection, new: Runs) -> None:
            if self._tracker:
                self._tracker.take(sql, list(compress(frames, new)))

        new = self._results.record(runs, {each.bundle for each in frames}, track) if self._results else runs
        for output in self._others:
            for rows, incoming in zip(new, frames, strict=True):
                for row in rows:
                    output.take(row, incoming)

    def note_gaps(self, feed: Feed, gaps: Sequence[FeedGap]) -> None:
        """Add them to the `gaps` table, or raise StorageError."""
        if self._results:
            self._results.note_gaps(feed.name, feed.claim.sensor, gaps)

    def poll(self, now: float) -> None:
        if isinstance(self._results, Recorder):
            self._results.poll(now)
        for output in self._others:
            output.poll(now)


class KeptFrames:
    """The output that keeps decoded frames in a folder."""

    def __init__(self, archive: Archive) -> None:
        self._archive, self._warnings = archive, ThrottledLog(logger)

    def take(self, row: ResultRow, incoming: IncomingFrame) -> None:
        try:
            if not incoming.opening.steps:  # a run shows no new picture
                self._archive.add(incoming.identity.stream, row.seq, incoming.frame.frame)
        except StorageError as error:
            self._warnings.warn(f"a decoded frame was not kept: {error}")

    def poll(self, now: float) -> None: ...

    def close(self) -> None: ...
