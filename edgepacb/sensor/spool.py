"""The spool, where accepted frames wait for their answers. It does not lock; the queue does."""

import logging
import math
import secrets
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from edgepacb.errors import StorageError
from edgepacb.frames.footage import Footage, Shot
from edgepacb.protocol.messages import STREAM_ID_BYTES
from edgepacb.sensor.entry import Entry, Origin
from edgepacb.sensor.spool_file import SpoolFile

logger = logging.getLogger(__name__)

DISK_LIMIT = 1 << 30
MEMORY_LIMIT = 64 << 20

_MOST_IN_MEMORY = 48 << 20  # beside a folder
_BOOKMARK_SECONDS = 60.0


class Spool:
    """Entries in the order of their seqs: the newest in memory, and in a folder, if there is one, all that are due.

    An entry that is answered before it is due never wears the disk. All that is unwritten goes in one transaction, so
    no bookmark is ever ahead of a frame that is not on disk.
    """

    def __init__(self, folder: Path | None = None, limit: int | None = None) -> None:
        self.durable = folder is not None
        self.limit = limit or (DISK_LIMIT if folder else MEMORY_LIMIT)
        # Each run draws its own stream id, so that a copied or restored spool never reuses an identity.
        self.stream = secrets.token_bytes(STREAM_ID_BYTES)
        self._file = SpoolFile(folder, self.limit) if folder else None
        self.count = self._file.found if self._file else 0
        self.next_seq = self._file.next_seq if self._file else 0
        self.found_notes = dict(self._file.notes) if self._file else {}
        self.notes: Callable[[], dict[str, bytes]] = dict  # gives what is saved with each write
        self.lost = 0  # frames that could not be written as it closed
        self._memory: OrderedDict[int, Entry] = OrderedDict()  # by seq: all from some seq on
        self._memory_size = 0
        self._with_stand_ins: dict[int, Entry] = {}  # those of them that still have their originals too
        self._unwritten: dict[int, float] = {}  # when each is due
        self._unwritten_size = 0  # of those that have no shot
        self._bookmarks: dict[str, int] = {}
        self._notes_due = self._check_at = math.inf  # nothing is due before the second

    def fits(self, entry: Entry) -> bool:
        """An empty spool takes any frame, so that one larger than the limit still gets through."""
        if self._file:
            return not self.count or self._file.size + self._unwritten_size + _in_own_row(entry) <= self.limit
        return not self.count or self._memory_size + entry.charge <= self.limit

    def append(self, entry: Entry, origin: Origin | None = None, delay: float = 0.0) -> None:
        """It is due after `delay` seconds. If this raises, the spool has not taken it."""
        if self._file and not delay:
            self.write(entry, origin)
        elif self._file:
            self.write_overdue()
            self._unwritten[entry.seq] = due = time.monotonic() + delay
            self._unwritten_size += _in_own_row(entry)
            self._check_at = min(self._check_at, due)
            if origin:
                self._bookmarks[origin[0]] = origin[1]
                self.write_within(_BOOKMARK_SECONDS)
        self._memory[entry.seq] = entry
        self._memory_size += entry.charge
        if entry.stand_in:
            self._with_stand_ins[entry.seq] = entry
        self.next_seq = entry.seq + 1
        self.count += 1
        self._trim_memory()

    def read(self, after: int = -1) -> Iterator[Entry]:
        """The entries with higher seqs, oldest first. Change nothing while reading."""
        first_in_memory = next(iter(self._memory), self.next_seq)
        if self._file and after + 1 < first_in_memory:
            yield from self._file.read(after, first_in_memory)
        yield from filter(None, map(self._memory.get, range(max(after + 1, first_in_memory), self.next_seq)))

    def recording(self, shot: Shot) -> Footage:
        """For an entry that was read without its frame."""
        return self._file.recording(shot) if self._file else Footage()

    def let_go(self, entry: Entry) -> None:
        """Put its stand-in, if it has one, in the place of its original."""
        before = entry.charge
        if entry.stand_in:
            entry.picture, entry.original = entry.stand_in, False
        if self._with_stand_ins.pop(entry.seq, None):
            self._memory_size -= before - entry.charge

    def lighten(self) -> bool:
        """Let the oldest original go that has a stand-in. False if there is none."""
        if entry := next(iter(self._with_stand_ins.values()), None):
            self.let_go(entry)
        return entry is not None

    def remove(self, entries: Sequence[Entry]) -> None:
        """If this raises, they count as gone, and are deleted with the next ones or sent again by the next run."""
        self.count -= len(entries)
        for entry in entries:
            self._forget(entry.seq)
        written = [entry for entry in entries if self._unwritten.pop(entry.seq, None) is None]
        self._unwritten_size -= sum(_in_own_row(entry) for entry in entries if self._file and not entry.stored)
        if self._file and written:
            self._file.delete(written)

    def set_aside(self, entry: Entry) -> None:
        """Keep a frame that got no answer, if there is a folder to keep it in."""
        if self._file:
            self._file.set_aside(entry)

    def has_taken(self, origin: Origin) -> bool:
        """Whether this or an earlier run accepted the frame at `origin`."""
        return self._bookmarks.get(origin[0], -1) >= origin[1] or bool(self._file and self._file.has_taken(origin))

    def write_within(self, seconds: float) -> None:
        """For the sake of the bookmarks or the notes."""
        self._notes_due = min(self._notes_due, time.monotonic() + seconds)
        self._check_at = min(self._check_at, self._notes_due)

    def write_overdue(self) -> None:
        if (now := time.monotonic()) >= self._check_at:
            self._check_at = min(self._notes_due, min(self._unwritten.values(), default=math.inf))
        if now >= self._check_at or self._memory_size > _MOST_IN_MEMORY:
            self.write()

    def write(self, newcomer: Entry | None = None, origin: Origin | None = None) -> None:
        if self._file:
            entries = [self._memory[seq] for seq in self._unwritten] + ([newcomer] if newcomer else [])
            self._file.add(entries, self._bookmarks | dict([origin] if origin else []), self.notes())
        self._unwritten, self._unwritten_size, self._bookmarks = {}, 0, {}
        self._notes_due = self._check_at = math.inf

    def close(self) -> None:
        try:
            self.write()
        except StorageError as error:
            if lost := len(self._unwritten):
                logger.error("the newest %d frames are lost: %s", lost, error)
            self.lost = lost
        if self._file:
            self._file.close()
        self._file, self._memory, self._with_stand_ins, self._unwritten = None, OrderedDict(), {}, {}

    def _trim_memory(self) -> None:
        while self._file and self._memory_size > _MOST_IN_MEMORY:
            if (oldest := next(iter(self._memory))) not in self._unwritten:
                self._forget(oldest)
            elif not self.lighten():
                return

    def _forget(self, seq: int) -> None:
        self._with_stand_ins.pop(seq, None)
        if entry := self._memory.pop(seq, None):
            self._memory_size -= entry.charge


def _in_own_row(entry: Entry) -> int:
    """What it will be charged on disk. A recording is charged only once it is written, since frames share it."""
    return 0 if entry.picture.shot else entry.charge
