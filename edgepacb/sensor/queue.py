"""The queue of accepted frames, from `put` until each has its outcome. It knows nothing of how they are sent."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Literal, TypeAlias, TypeVar

from edgepacb.errors import DiskFullError, EdgepacbError, FrameDroppedError, FrameError, StorageError
from edgepacb.protocol.messages import Reason
from edgepacb.protocol.sensor import RUN_SECONDS, Receipt
from edgepacb.result import Result
from edgepacb.sensor.entry import Entry, Origin
from edgepacb.sensor.gaps import Gaps
from edgepacb.sensor.spool import Spool
from edgepacb.system.logs import ThrottledLog
from edgepacb.text import printable

logger = logging.getLogger(__name__)

WhenFull: TypeAlias = Literal["wait", "drop"]
Outcome: TypeAlias = Result | FrameError
Tell: TypeAlias = Callable[[Outcome], None]
_T = TypeVar("_T")

_CALLBACK_SECONDS = 10.0  # that `close` waits for a callback to return
_STILL_DELAY = 2 * RUN_SECONDS  # before a still frame is written: its run has had its answer by then
# A camera's frames wait for company anyway, and coding several in a row finds the processor's caches warm.
GATHERING_SECONDS, _GATHERED_FRAMES = 0.5, 5
_NOTE_SECONDS = 600.0  # between writes that only say how long a camera was watched, or has been down
_DROPPED_AT_ONCE = 256  # rows, while that frees none of the recordings that they share


@dataclass(slots=True)
class Stretch:
    """The part of the spool that one connection sends."""

    cursor: int = -1  # the last seq that was taken
    untaken: int = 0
    wake: Callable[[], None] = lambda: None  # called when it gets a frame, if that is `wanted`
    wanted: bool = False
    since: float = 0.0  # when the oldest of the untaken frames came, on the monotonic clock


class FrameQueue:
    """The accepted frames that have no outcome yet, within a limit. Any thread may `put`, and lanes take them out.

    `hear` gets each frame's outcome, and `flush` follows, both before those frames leave the spool.
    """

    def __init__(
        self,
        spool: Spool,
        when_full: WhenFull,
        hear: Callable[[Entry, Outcome], None],
        flush: Callable[[], None],
        spool_after: float = 0.0,
    ) -> None:
        self.spool = spool
        self.live, self.backlog = Stretch(untaken=spool.count), Stretch()
        self.live_first = spool.durable and when_full == "drop"  # else all frames go in order, and there is no backlog
        self.drops = when_full == "drop"
        self.gaps = Gaps(spool.stream, spool.found_notes.get("gaps"))
        self.unsettled = spool.count
        self.resting = 0  # those of them that wait in a run of still frames, and hold no samples
        self.settled_at = 0.0
        self.newest_at = -math.inf  # the last capture time
        self.dropped = 0
        self.camera_down = False
        self.closed = False  # once this is set, no frame goes in or out
        self.changed = threading.Condition()  # guards all of this, the spool too
        self.settling = threading.RLock()  # held while outcomes are told
        self._hear, self._flush, self._spool_after = hear, flush, spool_after
        self._waiters: dict[int, tuple[int, str | None, Tell]] = {}  # by seq: a frame's position, name and callback
        self._shut = self._was_still = False
        self._drops, self._disk_trouble = ThrottledLog(logger), ThrottledLog(logger)
        self._last_dropped = -2, 0  # its seq and time
        spool.notes = lambda: {"gaps": self.gaps.pack()} if self.gaps.used else {}

    def put(self, entry: Entry, origin: Origin | None = None, tell: Tell | None = None) -> bool:
        """Accept an entry as the next, or drop it. False means that it must wait. The caller holds `changed`."""
        if self.closed:
            raise EdgepacbError("the agent is closed; make a new one")
        entry.seq, entry.stream = self.spool.next_seq, self.spool.stream
        self.gaps.see(entry.captured_at, now := time.monotonic())
        while not self._append(entry, origin):
            self._wake()
            if not self.drops:
                return False
            if not ((not self.spool.durable and self.spool.lighten()) or self._drop_oldest()):
                self._count_dropped(entry)
                if tell:
                    tell(_dropped(entry))
                return True
        self.unsettled += 1
        self.live.since = self.live.since if self.live.untaken else now
        self.live.untaken += 1
        stirs = not entry.still and (self._was_still or not 0 <= entry.captured_at - self.newest_at < GATHERING_SECONDS)
        self.newest_at, self._was_still = entry.captured_at, entry.still
        if tell:
            self._waiters[entry.seq] = entry.position, entry.name, tell
        if tell or stirs or not entry.motion or self.live.untaken >= _GATHERED_FRAMES:
            self._wake()
        return True

    def expect_frames(self, interval: float) -> None:
        """From now on, a time without frames is a gap. They should come so many seconds apart."""
        with self.changed:
            self.gaps.expect(interval, time.monotonic(), time.time())
            self.spool.write_within(0.0)

    def note_gap(self, started_at: float, ended_at: float, reason: Reason) -> None:
        with self.changed:
            self.gaps.add(round(started_at * 1000), round(ended_at * 1000), reason)

    def read(self, stretch: Stretch) -> Iterator[Entry]:
        """Take the stretch's entries, for as long as the caller asks for more. The caller holds `changed`."""
        for entry in islice(self.spool.read(stretch.cursor), 0 if self.closed else stretch.untaken):
            stretch.cursor, stretch.untaken = entry.seq, stretch.untaken - 1
            yield entry

    def overtake(self, taken: int) -> None:
        """Make a backlog of all live frames, with so many that were taken, so that the next one goes first."""
        with self.changed:
            self.backlog.untaken += self.live.untaken + taken
            self.live.cursor, self.live.untaken = self.spool.next_seq - 1, 0
            self.spool.write_within(0.0)  # so that a crash can lose only a stream's last frames, which a gap covers
        self.backlog.wake()

    def announce(self, entry: Entry, answer: Receipt | str) -> bool:
        """Tell a frame's outcome. Returns whether it may leave the spool: one with no answer is set aside first."""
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
        if isinstance(answer, str):
            with self.changed:
                if entry.damaged and entry.captured_at:
                    self._note_gap(entry)
                try:
                    self.spool.set_aside(entry)
                except StorageError as error:
                    self._disk_trouble.warn(f"frames without a label stay in the spool: {error}")
                    return False
        return True

    def finish(self, settled: int, leaving: list[Entry]) -> None:
        """So many frames were announced, and these of them may leave."""
        self._flush()
        with self.changed:
            self.unsettled -= settled
            self.settled_at = time.monotonic()
            self._delete(leaving)
            self.changed.notify_all()

    def tick(self) -> None:
        """Call this at least twice a second."""
        with self.changed:
            self.camera_down = self.gaps.check(time.monotonic())
            if self.gaps.watching:
                self.spool.write_within(_NOTE_SECONDS)
            try:
                if not self.closed:
                    self.spool.write_overdue()
            except StorageError as error:
                self._disk_trouble.warn(str(error))

    def close(self) -> None:
        """After this no callback starts, and no sender can reach the spool, even if its thread has yet to end."""
        self.closed = True
        quiet = self.settling.acquire(timeout=_CALLBACK_SECONDS)
        try:
            self._shut_spool()
        finally:
            if quiet:
                self.settling.release()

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

    def _wake(self) -> None:
        if self.live.wanted and self.live.untaken:
            self.live.wanted = False
            self.live.wake()

    def _append(self, entry: Entry, origin: Origin | None) -> bool:
        if not self.spool.fits(entry):
            if self.unsettled:
                return False
            raise StorageError("the spool is full of frames that got no label; empty its `failed` folder, and restart")
        lazy = entry.still and not origin and (self._spool_after or self.drops)
        try:
            self.spool.append(entry, origin, max(self._spool_after, _STILL_DELAY if lazy else 0.0))
        except DiskFullError as error:
            if not self.unsettled:
                raise
            self._disk_trouble.warn(f"{error}. The spool counts as full until frames leave it")
            return False
        return True

    def _drop_oldest(self) -> bool:
        """Drop the oldest frame not yet sent, with those that share its recording. False if that made no room."""
        stretch, oldest = self.backlog if self.backlog.untaken else self.live, list[Entry]()
        for entry in islice(self.spool.read(stretch.cursor), min(stretch.untaken, _DROPPED_AT_ONCE)):
            if oldest and not _share_recording(oldest[0], entry):
                break
            oldest.append(entry)
        for entry in oldest:
            stretch.cursor, stretch.untaken, self.unsettled = entry.seq, stretch.untaken - 1, self.unsettled - 1
            self._count_dropped(entry)
            self._tell(entry, _dropped(entry))
        return bool(oldest) and self._delete(oldest)

    def _count_dropped(self, entry: Entry) -> None:
        self.dropped += 1
        self._note_gap(entry)
        self._drops.warn(f"the spool is full, so frames are dropped, oldest first: {self.dropped:,} so far")

    def _note_gap(self, entry: Entry) -> None:
        at = round(entry.captured_at * 1000)
        (seq, before), self._last_dropped = self._last_dropped, (entry.seq, at)
        self.gaps.add(before if 0 <= entry.seq - seq <= 1 else at, at, "frames dropped", entry.changed_tick)

    def _tell(self, entry: Entry, outcome: Outcome) -> None:
        if waiter := self._waiters.pop(entry.seq, None):
            call_back(waiter[-1], outcome)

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


def _dropped(entry: Entry) -> FrameDroppedError:
    reason = "the spool was full; raise its limit or send fewer frames"
    return FrameDroppedError(*failure(entry.position, entry.name, reason).args)


def _share_recording(first: Entry, other: Entry) -> bool:
    one, two = first.picture.shot, other.picture.shot
    return bool(one and two and one.recording.id is not None and one.recording.id == two.recording.id)
