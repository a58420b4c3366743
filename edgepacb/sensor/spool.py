"""The spool, where accepted frames wait for their answers. It does not lock; the queue does."""

import logging
import math
import secrets
import time
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from pathlib import Path

from edgepacb.errors import StorageError
from edgepacb.protocol.messages import STREAM_ID_BYTES
from edgepacb.sensor.entry import Entry, Origin
from edgepacb.sensor.spool_file import SpoolFile

logger = logging.getLogger(__name__)

DISK_LIMIT = 1 << 30
MEMORY_LIMIT = 64 << 20

_MOST_UNWRITTEN = 32 << 20
_BOOKMARK_SECONDS = 60.0


class Spool:
    """Entries in the order of their seqs: the older ones in a folder, if there is one, and the newest in memory.

    An entry is written once it has waited `delay` seconds, so one that is answered sooner never wears the disk. All
    that is unwritten goes in one transaction, so no bookmark is ever ahead of a frame that is not on disk.
    """

    def __init__(self, folder: Path | None = None, limit: int | None = None, delay: float = 0.0) -> None:
        self.durable = folder is not None
        self.limit = limit or (DISK_LIMIT if folder else MEMORY_LIMIT)
        # Each run draws its own stream id, so that a copied or restored spool never reuses an identity.
        self.stream = secrets.token_bytes(STREAM_ID_BYTES)
        self._file = SpoolFile(folder, self.limit) if folder else None
        self.count = self._file.found if self._file else 0
        self.next_seq = self._file.next_seq if self._file else 0
        self._delay = delay if folder else math.inf
        self._unwritten: OrderedDict[int, tuple[Entry, float]] = OrderedDict()  # by seq, each with when it is due
        self._unwritten_size = 0
        self._bookmarks: dict[str, int] = {}
        self._bookmarks_due = math.inf
        self.lost = 0  # frames that could not be written as it closed

    def fits(self, entry: Entry) -> bool:
        """An empty spool takes any frame, so that one larger than the limit still gets through."""
        size = self._unwritten_size + (self._file.size if self._file else 0)
        return not self.count or size + entry.charge <= self.limit

    def append(self, entry: Entry, origin: Origin | None = None) -> None:
        if self._file and not self._delay:
            self._file.add([entry], dict([origin] if origin else []))
        else:
            self.write_overdue()
            now = time.monotonic()
            self._unwritten[entry.seq] = entry, now + self._delay
            self._unwritten_size += entry.charge
            if origin and self._file:
                self._bookmarks[origin[0]] = origin[1]
                self._bookmarks_due = min(self._bookmarks_due, now + _BOOKMARK_SECONDS)
        self.next_seq = entry.seq + 1
        self.count += 1

    def read(self, after: int = -1) -> Iterator[Entry]:
        """The entries with higher seqs, oldest first. Change nothing while reading."""
        first_unwritten = next(iter(self._unwritten), self.next_seq)
        if self._file and after + 1 < first_unwritten:
            yield from self._file.read(after)
        for seq in range(max(after + 1, first_unwritten), self.next_seq):
            if held := self._unwritten.get(seq):
                yield held[0]

    def remove(self, entries: Sequence[Entry]) -> None:
        """If this raises, they count as gone, and are deleted with the next ones or sent again by the next run."""
        self.count -= len(entries)
        written = []
        for entry in entries:
            if self._unwritten.pop(entry.seq, None):
                self._unwritten_size -= entry.charge
            else:
                written.append(entry)
        if self._file and written:
            self._file.delete(written)

    def set_aside(self, entry: Entry) -> None:
        """Keep a frame that got no answer, if there is a folder to keep it in."""
        if self._file:
            self._file.set_aside(entry)

    def has_taken(self, origin: Origin) -> bool:
        """Whether this or an earlier run accepted the frame at `origin`."""
        return self._bookmarks.get(origin[0], -1) >= origin[1] or bool(self._file and self._file.has_taken(origin))

    def write_overdue(self) -> None:
        _, due = next(iter(self._unwritten.values()), (None, math.inf))
        if time.monotonic() >= min(due, self._bookmarks_due) or self._unwritten_size > _MOST_UNWRITTEN:
            self.write()

    def write(self) -> None:
        if self._file and (self._unwritten or self._bookmarks):
            self._file.add([entry for entry, _ in self._unwritten.values()], self._bookmarks)
            self._unwritten, self._unwritten_size = OrderedDict(), 0
            self._bookmarks, self._bookmarks_due = {}, math.inf

    def close(self) -> None:
        try:
            self.write()
        except StorageError as error:
            logger.error("the newest %d frames are lost: %s", len(self._unwritten), error)
            self.lost = len(self._unwritten)
        if self._file:
            self._file.close()
        self._file, self._unwritten = None, OrderedDict()
