"""A lane: the frames that one sender has taken from the queue, until each has its outcome."""

import logging
from collections import deque
from collections.abc import Mapping
from typing import TYPE_CHECKING

from edgepacb.errors import DecodeError
from edgepacb.frames.footage import Footage, Shot, fingerprint
from edgepacb.protocol.sensor import Receipt
from edgepacb.sensor.entry import UNREAD, Entry, Picture
from edgepacb.sensor.preparing import Preparer
from edgepacb.sensor.queue import FrameQueue, Stretch
from edgepacb.sensor.spool_rows import samples_in

if TYPE_CHECKING:
    from edgepacb.sources.playback import Player

logger = logging.getLogger(__name__)

_HELD_BYTES = 48 << 20  # of originals in flight, which may be far larger than the frames that the window is sized for
_LATE_SECONDS, _LATE_FRAMES = 5.0, 16  # live frames that lag by both become a backlog


class Lane:
    """One sender's view of the queue. It calls `rewind` on each new connection, and then `take` and `settle`."""

    def __init__(self, queue: FrameQueue, stretch: Stretch, preparer: Preparer) -> None:
        self.queue, self.stretch, self._preparer = queue, stretch, preparer
        self._taken: deque[Entry] = deque()  # out of the spool and not yet settled, oldest first
        self._held: dict[int, int] = {}  # the charge of each of those, unless it rests
        self._held_size = 0
        self._unsent: deque[Entry] = deque()  # those of them that this connection has yet to get
        self._early: dict[int, Receipt | str] = {}  # the answers of those that wait for an older one
        self._player: Player | None = None
        self._shown: tuple[Picture, bool] = Picture(UNREAD, None, Shot(Footage(), 0)), False  # the last one read

    @property
    def waiting(self) -> int:
        """The frames that this connection has yet to get."""
        return self.stretch.untaken + len(self._unsent)

    @property
    def has_unsent(self) -> bool:
        return bool(self._unsent)

    @property
    def idle(self) -> bool:
        return not (self.stretch.untaken or self._taken)

    @property
    def next_stream(self) -> bytes:
        """The stream id of the next frame. Those that an earlier run spooled keep that run's."""
        return self._unsent[0].stream if self._unsent else self.queue.spool.stream

    def peek(self) -> Entry | None:
        """The next frame that `take` would give, perhaps without its samples."""
        with self.queue.changed:
            return self._unsent[0] if self._unsent else next(self.queue.spool.read(self.stretch.cursor), None)

    def rewind(self) -> None:
        """Let `take` give again the frames that were sent and got no answer."""
        self._unsent = deque(entry for entry in self._taken if entry.seq not in self._early)

    def take(self, count: int, stream: bytes) -> list[Entry]:
        """Up to `count` frames to send, oldest first, for as long as they belong to `stream`."""
        if self._is_late():
            if len(self._unsent) + len(self._early) < len(self._taken):  # those in flight finish first
                return []
            self._make_backlog()
        while len(self._unsent) < count and self._held_size < _HELD_BYTES and (fresh := self._read(count)):
            self._taken += fresh
            self._unsent += (entry for entry in fresh if not entry.damaged)
            if damaged := {entry.seq: "its copy in the spool is damaged" for entry in fresh if entry.damaged}:
                self.settle(damaged)
        entries: list[Entry] = []
        while len(entries) < count and self._unsent and self._unsent[0].stream == stream:
            entries.append(self._unsent.popleft())
        return entries

    def rest(self, entry: Entry) -> None:
        """A frame has joined a run, so its original is no longer needed."""
        with self.queue.changed:
            self.queue.spool.let_go(entry)
            if not entry.original and entry.seq in self._held:
                self._held_size -= self._held.pop(entry.seq)
                self.queue.resting += 1
                self.queue.changed.notify_all()

    def settle(self, answers: Mapping[int, Receipt | str]) -> None:
        """Give taken frames, by seq and in any order, their receipts or the reasons why they have none."""
        self._early |= answers
        settled, leaving = [], []
        with self.queue.settling:
            while self._taken and self._taken[0].seq in self._early and not self.queue.closed:
                settled.append(entry := self._taken.popleft())
                if self.queue.announce(entry, self._early.pop(entry.seq)):
                    leaving.append(entry)
            if settled:
                self._release(settled)
                self.queue.finish(len(settled), leaving)

    def _release(self, entries: list[Entry]) -> None:
        charges = [self._held.pop(entry.seq, 0) for entry in entries]
        self._held_size -= sum(charges)
        with self.queue.changed:
            self.queue.resting -= charges.count(0)

    def _is_late(self) -> bool:
        queue = self.queue
        if not (queue.live_first and self.stretch is queue.live and self.waiting > _LATE_FRAMES):
            return False
        oldest = self.peek()
        lags = oldest and queue.newest_at - oldest.captured_at > _LATE_SECONDS
        return bool(lags or (oldest and oldest.stream != queue.spool.stream))

    def _make_backlog(self) -> None:
        self._release(list(self._taken))
        self.queue.overtake(len(self._taken))
        self._taken.clear()
        self._unsent.clear()
        self._early.clear()

    def _read(self, count: int) -> list[Entry]:
        """Some more entries. One that has to be decoded is the last, and is decoded while the queue is free."""
        entries, unread = [], None
        with self.queue.changed:
            for entry in self.queue.read(self.stretch):
                entries.append(entry)
                if entry.picture.frame is UNREAD:
                    unread = entry
                    break
                self._hold(entry)
                if len(self._unsent) + len(entries) >= count or self._held_size >= _HELD_BYTES:
                    break
            self.stretch.wanted = not self.stretch.untaken
        if unread:
            try:
                unread.picture, same = self._decoded(unread.picture)
                unread.original &= same
            except (DecodeError, ImportError) as error:
                logger.debug("frame %d cannot be read: %s", unread.position, error)
                unread.damaged = True
            self._hold(unread)
        return entries

    def _hold(self, entry: Entry) -> None:
        self._held[entry.seq] = entry.charge
        self._held_size += entry.charge

    def _decoded(self, unread: Picture) -> tuple[Picture, bool]:
        """With whether it is just what was accepted."""
        shot, last = unread.shot, self._shown[0].shot
        assert shot is not None and last is not None
        known = last.recording.id == shot.recording.id and shot.part < len(last.recording.parts)
        if known and last.part == shot.part:
            return self._shown
        with self.queue.changed:
            shot = shot._replace(recording=last.recording if known else self.queue.spool.recording(shot))
        if shot.part >= len(shot.recording.parts):
            raise DecodeError("a part of its recording is damaged")
        if picture := samples_in(shot):
            self._shown = picture, True
        else:
            from edgepacb.sources.playback import Player  # only a video's spool needs PyAV

            self._player = self._player or Player()
            frame = self._player.frame(shot)
            self._shown = self._preparer.picture(frame)._replace(shot=shot), fingerprint(frame) == shot.check
        return self._shown
