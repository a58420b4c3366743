"""The spool that spares its disk, by writing only the frames that the link does not take in time."""

import logging
import math
import time
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from edgepacb.errors import StorageError
from edgepacb.sensor.disk_spool import DiskSpool
from edgepacb.sensor.entry import Entry, Origin, charge

logger = logging.getLogger(__name__)

_MOST_UNWRITTEN = 32 << 20
_BOOKMARK_SECONDS = 60.0


class DelayedSpool(DiskSpool):
    """A spool on disk whose newest frames stay in memory until one of them has waited `delay` seconds.

    All that is unwritten goes in one transaction, so no bookmark is ever ahead of a frame that is not on disk.
    """

    def __init__(self, folder: Path, limit: int | None, delay: float) -> None:
        super().__init__(folder, limit)
        self._delay = delay
        self._unwritten: dict[int, tuple[Entry, float]] = {}  # by seq, taken or not: each entry and when it is due
        self._unwritten_size = 0
        self._bookmarks: dict[str, int] = {}
        self._bookmarks_due = math.inf

    def has_taken(self, origin: Origin) -> bool:
        return self._bookmarks.get(origin[0], -1) >= origin[1] or super().has_taken(origin)

    def write_overdue(self) -> None:
        _, due = next(iter(self._unwritten.values()), (None, math.inf))
        if time.monotonic() >= min(due, self._bookmarks_due) or self._unwritten_size > _MOST_UNWRITTEN:
            self._write_all()

    def close(self) -> None:
        try:
            if self._open and (self._unwritten or self._bookmarks):
                self._write_all()
        except StorageError as error:
            logger.error("the newest %d frames are lost: %s", len(self._unwritten), error)
        super().close()

    def _write_all(self) -> None:
        self._commit((entry for entry, _ in self._unwritten.values()), self._bookmarks)
        self._unwritten, self._unwritten_size = {}, 0
        self._bookmarks, self._bookmarks_due = {}, math.inf
        self._entries.clear()

    def _write(self, entry: Entry, origin: Origin | None) -> None:
        self.write_overdue()
        now = time.monotonic()
        self._entries.append(entry)
        self._unwritten[entry.seq] = entry, now + self._delay
        self._unwritten_size += charge(entry.frame)
        if origin:
            self._bookmarks[origin[0]] = origin[1]
            self._bookmarks_due = min(self._bookmarks_due, now + _BOOKMARK_SECONDS)

    def _waiting_entries(self) -> Iterator[Entry]:
        return chain(super()._waiting_entries(), self._entries)

    def _pass(self, entries: list[Entry]) -> None:
        super()._pass(entries)
        while self._entries and self._entries[0].seq <= self._taken_seq:
            self._entries.popleft()

    def _delete(self, seqs: list[int]) -> None:
        written = []
        for seq in seqs:
            if unwritten := self._unwritten.pop(seq, None):
                self._unwritten_size -= charge(unwritten[0].frame)
            else:
                written.append(seq)
        super()._delete(written)
