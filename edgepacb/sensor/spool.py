"""The spool, where accepted frames wait for their labels. No spool locks; the queue does."""

import math
import secrets
from collections import deque
from collections.abc import Iterator, Sequence

from edgepacb.frames import Frame
from edgepacb.protocol.messages import STREAM_ID_BYTES
from edgepacb.sensor.entry import Entry, Origin, charge

DISK_LIMIT = 1 << 30
MEMORY_LIMIT = 64 << 20


class Spool:
    """A spool in memory. Its entries are taken oldest first, and count towards its limit until they are removed."""

    durable = False

    def __init__(self, limit: int | None = None) -> None:
        self.limit = limit or (DISK_LIMIT if self.durable else MEMORY_LIMIT)
        # Each run draws its own stream id, so that a copied or restored spool never reuses an identity.
        self.stream = secrets.token_bytes(STREAM_ID_BYTES)
        self.next_seq = 0
        self.waiting = 0  # entries not yet taken
        self.size = 0  # the charge of all entries held
        self._entries: deque[Entry] = deque()

    def fits(self, frame: Frame) -> bool:
        """An empty spool takes any frame, so that one larger than the limit still gets through."""
        return not self.size or self.size + charge(frame) <= self.limit

    def append(self, entry: Entry, origin: Origin | None) -> None:
        self._write(entry, origin)
        self.next_seq = entry.seq + 1
        self.waiting += 1
        self.size += charge(entry.frame)

    def take(self, count: int, size: float = math.inf) -> list[Entry]:
        """The oldest that wait: at most `count`, and no more once their charge has reached `size`."""
        entries: list[Entry] = []
        if self.waiting and count > 0 and size > 0:
            for entry in self._waiting_entries():
                entries.append(entry)
                size -= charge(entry.frame)
                if len(entries) == count or size <= 0:
                    break
            self._pass(entries)
            self.waiting -= len(entries)
        return entries

    def drop_oldest(self) -> Entry | None:
        """Take and remove the oldest that waits. If that raises, it still waits."""
        entry = next(self._waiting_entries(), None)
        if entry:
            self._delete([entry.seq])
            self._pass([entry])
            self.waiting -= 1
            self.size -= charge(entry.frame)
        return entry

    def remove(self, entries: Sequence[Entry]) -> None:
        """They were taken before."""
        self.size -= sum(charge(entry.frame) for entry in entries)

    def set_aside(self, entry: Entry) -> None:
        """Keep a frame that got no label, if this spool has somewhere to keep it."""

    def has_taken(self, origin: Origin) -> bool:
        """Whether this or an earlier run accepted the frame at `origin`."""
        return False

    def write_overdue(self) -> None:
        """Called often, for a spool that puts off its writing."""

    def close(self) -> None:
        self._entries.clear()

    def _write(self, entry: Entry, origin: Origin | None) -> None:
        self._entries.append(entry)

    def _waiting_entries(self) -> Iterator[Entry]:
        return iter(self._entries)

    def _pass(self, entries: list[Entry]) -> None:
        """These, the oldest that waited, wait no longer."""
        for _ in entries:
            self._entries.popleft()

    def _delete(self, seqs: list[int]) -> None:
        """What was taken is held by its taker alone."""
