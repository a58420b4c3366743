"""The results file as a running server keeps it."""

import logging
import sqlite3
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager
from pathlib import Path

from edgepacb.errors import StorageError
from edgepacb.protocol.messages import FeedGap
from edgepacb.system.background import in_background
from edgepacb.system.logs import ThrottledLog
from edgepacb_server.bundle import Bundle
from edgepacb_server.serving.results import rescue, rotation
from edgepacb_server.serving.results.clock import ClockWatch
from edgepacb_server.serving.results.rotation import Limit
from edgepacb_server.serving.results.store import Along, ResultStore, Runs

logger = logging.getLogger(__name__)

_PRUNE_SECONDS = 60.0
_RETRY_SECONDS = 10.0


class Recorder:
    """Records results, rotates and prunes them in the background, and begins a new file if this one is moved."""

    def __init__(self, path: Path, rotate_at: Limit, prune_at: Limit) -> None:
        self._path = path.resolve()  # SQLite keeps the log beside a symbolic link's target
        self._rotate_at, self._prune_at = rotate_at, prune_at
        self._clock = ClockWatch(self._path.with_name(f".{self._path.name}.clock"))
        self._job: Future[None] | None = None
        self._next_prune = self._next_try = 0.0
        self._warnings = ThrottledLog(logger)
        self._store: ResultStore | None = self._open(just_closed=False)

    def record(self, runs: Runs, bundles: Iterable[Bundle], along: Along | None = None) -> Runs:
        return self._current().record(runs, bundles, along)

    def transaction(self) -> AbstractContextManager[sqlite3.Connection]:
        return self._current().database.transaction()

    def note_gaps(self, feed: str, sensor: str, gaps: Sequence[FeedGap]) -> None:
        self._current().note_gaps(feed, sensor, gaps)

    def last_under_ledger(self) -> float:
        return self._current().last_under_ledger()

    def poll(self, now: float) -> None:
        if now < self._next_try:
            return
        try:
            database = self._current().database
            database.checkpoint()
            if self._job and self._job.done():
                job, self._job = self._job, None
                job.result()
            due = rotation.is_due(database, self._rotate_at)
            if not self._job and (due or (now >= self._next_prune and self._prune_at != Limit())):
                self._next_prune = now + _PRUNE_SECONDS
                step = self._clock.step(now)
                self._job = in_background(lambda: self._rotate_and_prune(due, step))
        except (StorageError, OSError) as error:
            self._next_try = now + _RETRY_SECONDS
            self._warnings.warn(f"the results are not being rotated or pruned: {error}")

    def close(self) -> None:
        whole = self._close_store()
        self._recover(just_closed=True)
        if whole:
            rescue.unlink(self._path)

    def _rotate_and_prune(self, due: bool, step: float) -> None:
        rotation.prune(self._path, self._prune_at, self._clock.wall, step)  # first too, since that may make room
        self._clock.save()
        if due:
            rotation.rotate(self._path)
            rotation.prune(self._path, self._prune_at, self._clock.wall)

    def _current(self) -> ResultStore:
        if self._store is None or not self._store.database.in_place:
            self._close_store()
            self._store = self._open(just_closed=True)
        return self._store

    def _open(self, *, just_closed: bool) -> ResultStore:
        self._recover(just_closed=just_closed)
        store = ResultStore(self._path)
        rescue.link(self._path)
        return store

    def _recover(self, *, just_closed: bool) -> None:
        try:
            rescue.recover(self._path, just_closed=just_closed)
        except OSError as error:
            raise StorageError(f"cannot use the results file {self._path}: {error}. Check its folder") from None

    def _close_store(self) -> bool:
        """Whether the file now holds every row without its log."""
        store, self._store = self._store, None
        if store is None:
            return False
        wait([self._job] if self._job else [])
        whole = store.database.empty_log()
        store.close()
        return whole
