"""The queue of accepted frames, from `put` until each has its outcome. It knows nothing of how they are sent."""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from typing import Literal, TypeAlias, TypeVar

from edgepacb.errors import DiskFullError, EdgepacbError, FrameDroppedError, FrameError, StorageError
from edgepacb.protocol.sensor import Receipt
from edgepacb.result import Result
from edgepacb.sensor.entry import Entry, Origin
from edgepacb.sensor.spool import Spool
from edgepacb.system.logs import ThrottledLog
from edgepacb.text import printable

logger = logging.getLogger(__name__)

WhenFull: TypeAlias = Literal["wait", "drop"]
Outcome: TypeAlias = Result | FrameError
Tell: TypeAlias = Callable[[Outcome], None]
_T = TypeVar("_T")

_HELD_BYTES = 16 << 20  # of originals in flight, which may be far larger than the frames that the window is sized for
_CALLBACK_SECONDS = 10.0  # that `close` waits for a callback to return


class FrameQueue:
    """The accepted frames that have no outcome yet, within a limit. Any thread may `put`, and one thread sends.

    The sender calls `rewind` on each new connection, then `take` and `settle`, and is woken by `on_frame`. It
    calls `tick` at least twice a second, and `close` as it ends.
    `hear` gets each frame's outcome in order, and `flush` follows, both before those frames leave the spool.
    """

    def __init__(
        self, spool: Spool, when_full: WhenFull, hear: Callable[[Entry, Outcome], None], flush: Callable[[], None]
    ) -> None:
        self.spool = spool
        self.unsettled = spool.count
        self.settled_at = 0.0
        self.dropped = 0
        self.closed = False  # once this is set, no frame goes in or out
        self.on_frame: Callable[[], None] = lambda: None
        self.changed = threading.Condition()  # guards all of this, the spool too
        self._when_full, self._hear, self._flush = when_full, hear, flush
        self._waiters: dict[int, tuple[int, str | None, Tell]] = {}  # by seq: a frame's position, name and callback
        self._cursor, self._untaken = -1, spool.count  # the last seq that was taken, and how many come after it
        self._taken: deque[Entry] = deque()  # out of the spool and not yet settled, oldest first
        self._held = 0  # their charge
        self._unsent: deque[Entry] = deque()  # those of them that this connection has yet to get
        self._early: dict[int, Receipt | str] = {}  # the answers of those that wait for an older one
        self._wanted = self._shut = False
        self._settling = threading.RLock()
        self._drops, self._disk_trouble = ThrottledLog(logger), ThrottledLog(logger)

    @property
    def waiting(self) -> int:
        """The frames that this connection has yet to get."""
        return self._untaken + len(self._unsent)

    @property
    def next_stream(self) -> bytes:
        """The stream id of the next frame. Those that an earlier run spooled keep that run's."""
        return self._unsent[0].stream if self._unsent else self.spool.stream

    def put(self, entry: Entry, origin: Origin | None = None, tell: Tell | None = None) -> bool:
        """Accept the spool's next entry, or drop it. False means that it must wait. The caller holds `changed`."""
        if self.closed:
            raise EdgepacbError("the agent is closed; make a new one")
        while not self._append(entry, origin):
            if self._when_full == "wait":
                return False
            if not self._drop_oldest():
                if tell:
                    tell(_dropped(entry.position, entry.name))
                return True
        self.unsettled += 1
        self._untaken += 1
        if tell:
            self._waiters[entry.seq] = entry.position, entry.name, tell
        if self._wanted:
            self._wanted = False
            self.on_frame()
        return True

    def rewind(self) -> None:
        """Let `take` give again the frames that were sent and got no answer."""
        self._unsent = deque(entry for entry in self._taken if entry.seq not in self._early)

    def take(self, count: int, stream: bytes) -> list[Entry]:
        """Up to `count` frames to send, oldest first, for as long as they belong to `stream`."""
        with self.changed:
            if self.closed:
                return []
            fresh = self._read(count - len(self._unsent), _HELD_BYTES - self._held)
            self._wanted = not self._untaken
        self._held += sum(entry.charge for entry in fresh)
        self._taken += fresh
        self._unsent += (entry for entry in fresh if not entry.damaged)
        if damaged := {entry.seq: "its copy in the spool is damaged" for entry in fresh if entry.damaged}:
            self.settle(damaged)
            self.on_frame()
        entries: list[Entry] = []
        while len(entries) < count and self._unsent and self._unsent[0].stream == stream:
            entries.append(self._unsent.popleft())
        return entries

    def settle(self, answers: Mapping[int, Receipt | str]) -> None:
        """Give taken frames, by seq and in any order, their receipts or the reasons why they have none."""
        self._early |= answers
        settled, leaving = 0, []
        with self._settling:
            while self._taken and self._taken[0].seq in self._early and not self.closed:
                entry = self._taken.popleft()
                self._held -= entry.charge
                settled += 1
                if self._announce(entry, self._early.pop(entry.seq)):
                    leaving.append(entry)
            if settled:
                self._flush()
                self._remove(settled, leaving)

    def tick(self) -> None:
        with self.changed:
            try:
                if not self.closed:
                    self.spool.write_overdue()
            except StorageError as error:
                self._disk_trouble.warn(str(error))

    def close(self) -> None:
        """After this no callback starts, and the sender cannot reach the spool, even if its thread has yet to end."""
        self.closed = True
        quiet = self._settling.acquire(timeout=_CALLBACK_SECONDS)
        try:
            self._shut_spool()
        finally:
            if quiet:
                self._settling.release()

    def _shut_spool(self) -> None:
        with self.changed:
            if self._shut:
                return
            self._shut = True
            self.spool.close()
            waiters, self._waiters = self._waiters, {}
            self.changed.notify_all()
        durable = self.spool.durable
        if self.unsettled:
            fate = "stay in the spool" if durable else "have no label; a spool would keep them"
            logger.warning("%d frames %s", self.unsettled, fate)
        reason = "the agent closed first; " + ("the frame stays in the spool" if durable else "a spool would keep it")
        for position, name, tell in waiters.values():
            call_back(tell, failure(position, name, reason))

    def _read(self, count: int, size: float = math.inf) -> list[Entry]:
        """The oldest not yet taken: at most `count`, and no more once their charge has reached `size`."""
        entries: list[Entry] = []
        unread = self.spool.read(self._cursor)
        while len(entries) < min(count, self._untaken) and size > 0 and (entry := next(unread, None)):
            entries.append(entry)
            size -= entry.charge
        self._cursor = entries[-1].seq if entries else self._cursor
        self._untaken -= len(entries)
        return entries

    def _append(self, entry: Entry, origin: Origin | None) -> bool:
        if not self.spool.fits(entry):
            if self.unsettled:
                return False
            raise StorageError("the spool is full of frames that got no label; empty its `failed` folder, and restart")
        try:
            self.spool.append(entry, origin)
        except DiskFullError as error:
            if not self.unsettled:
                raise
            self._disk_trouble.warn(f"{error}. The spool counts as full until frames leave it")
            return False
        return True

    def _drop_oldest(self) -> bool:
        """Count one frame as dropped: the oldest not yet sent. False means the newcomer, as no other can go."""
        self.dropped += 1
        self._drops.warn(f"the spool is full, so frames are dropped, oldest first: {self.dropped:,} so far")
        oldest = self._read(1)
        for entry in oldest:
            self.unsettled -= 1
            self._tell(entry, _dropped(entry.position, entry.name))
        return bool(oldest) and self._delete(oldest)

    def _announce(self, entry: Entry, answer: Receipt | str) -> bool:
        """Whether the frame may then leave the spool. One with no label must be set aside first."""
        outcome: Outcome
        if isinstance(answer, str):
            outcome = failure(entry.position, entry.name, answer)
        else:
            fields, code_length, sigma2, rounds, certified = answer
            outcome = Result(
                entry.position, entry.name, entry.captured_at,
                code_length=code_length, sigma2=sigma2, rounds=rounds, certified=certified, **fields,
            )  # fmt: skip
        self._hear(entry, outcome)
        self._tell(entry, outcome)
        try:
            if isinstance(answer, str):
                self.spool.set_aside(entry)
        except StorageError as error:
            self._disk_trouble.warn(f"frames without a label stay in the spool: {error}")
            return False
        return True

    def _tell(self, entry: Entry, outcome: Outcome) -> None:
        if waiter := self._waiters.pop(entry.seq, None):
            call_back(waiter[-1], outcome)

    def _remove(self, settled: int, leaving: list[Entry]) -> None:
        with self.changed:
            self.unsettled -= settled
            self.settled_at = time.monotonic()
            self._delete(leaving)
            self.changed.notify_all()

    def _delete(self, entries: list[Entry]) -> bool:
        try:
            self.spool.remove(entries)
        except StorageError as error:
            self._disk_trouble.warn(str(error))
            return False
        return True


def call_back(callback: Callable[[_T], object], outcome: _T) -> None:
    """Run a user's function on the sending thread, which must outlive whatever it raises."""
    try:
        callback(outcome)
    except SystemExit:
        logger.exception("sys.exit in a callback cannot end the program; set an Event that the main thread waits for")
    except Exception:
        logger.exception("on_result raised")


def failure(position: int, name: str | None, reason: str) -> FrameError:
    return FrameError(printable(f"frame {position}{f' ({name})' if name else ''} has no label: {reason}"))


def _dropped(position: int, name: str | None) -> FrameDroppedError:
    return FrameDroppedError(*failure(position, name, "the spool was full; raise its limit or send fewer frames").args)
