"""The spool within its limit, shared by the threads that bring frames and the one that sends them."""

import contextlib
import logging
import socket
import threading
import time
from collections.abc import Sequence

from edgepacb.errors import EdgepacbError, StorageError
from edgepacb.frames import Frame
from edgepacb.sensor.spool import Entry, Spool, charge
from edgepacb.sources import Item
from edgepacb.system.logs import ThrottledLog

logger = logging.getLogger(__name__)


class FrameQueue:
    """An empty backlog takes any frame, so that one larger than the limit still gets through."""

    def __init__(self, spool: Spool, limit: int) -> None:
        self.spool = spool
        self.limit = limit
        self.unsettled = spool.waiting  # accepted frames that have no outcome yet
        self.settled_at = 0.0
        self.dropped = 0
        self.closed = False
        self.changed = threading.Condition()  # guards all of this, the spool too
        self.doorbell, self._bell_push = socket.socketpair()  # readable once the sender should look again
        self.doorbell.setblocking(False)
        self._bell_push.setblocking(False)
        self._wanted = False
        self._disk_trouble = ThrottledLog(logger)

    def offer(self, item: Item) -> Entry | None:
        """Accept a checked frame that has its time, or give None if there is no room. The caller holds `changed`."""
        if self.closed:
            raise EdgepacbError("the agent is closed; make a new one")
        if not self.fits(item.frame, self.limit):
            if not self.unsettled:
                raise StorageError(
                    "the spool is full of frames that got no label; empty its `failed` folder, and restart"
                )
            return None
        frame, position, name, captured_at, _, origin, names = item
        assert captured_at is not None
        entry = Entry(self.spool.next_seq, self.spool.stream, position, name, captured_at, frame, names)
        try:
            self.spool.append(entry, origin)
        except StorageError as error:
            if not self.unsettled:
                raise
            self._disk_trouble.warn(f"{error}. The spool counts as full until frames leave it")
            return None
        self.unsettled += 1
        if self._wanted:
            self._wanted = False
            self.ring()
        return entry

    def fits(self, frame: Frame, limit: int) -> bool:
        return not self.spool.size or self.spool.size + charge(frame) <= limit

    def drop_oldest(self) -> Entry | None:
        """Count one frame as dropped: the oldest not yet sent. None means the newcomer, as no other can go."""
        self.dropped += 1
        try:
            entry = self.spool.drop_oldest()
        except StorageError as error:
            self._disk_trouble.warn(str(error))
            return None
        self.unsettled -= entry is not None
        return entry

    def take(self, count: int, size: float) -> list[Entry]:
        """As the spool's `take`. If that leaves none waiting, the next to come rings the doorbell."""
        with self.changed:
            entries = self.spool.take(count, size)
            self._wanted = not self.spool.waiting
            return entries

    def settle(self, count: int, leaving: Sequence[Entry]) -> None:
        """`count` more frames have their outcome. Those that are not `leaving` stay for the next run to try."""
        with self.changed:
            self.unsettled -= count
            self.settled_at = time.monotonic()
            try:
                if not self.closed:
                    self.spool.remove(leaving)
            except StorageError as error:
                self._disk_trouble.warn(str(error))
            self.changed.notify_all()

    def ring(self) -> None:
        with contextlib.suppress(OSError):
            self._bell_push.send(b"!")

    def hush(self) -> None:
        with contextlib.suppress(OSError):
            self.doorbell.recv(4096)

    def close(self) -> None:
        with self.changed:
            self.closed = True
            self.spool.close()
            self.doorbell.close()
            self._bell_push.close()
            self.changed.notify_all()
