"""The times in which a feed was blind, until the server has recorded them. Pure: the caller brings the time."""

from collections.abc import Sequence
from contextlib import suppress

import msgpack

from edgepacb.protocol.messages import FeedGap, Reason

_MOST = 1000  # beyond these, each joins the last of its kind
_JOIN_MS = 2000
_LEAST_SILENCE = 3.0  # seconds without a frame in which a camera counts as down


class Gaps:
    """A feed's unreported gaps. For a live source, it also finds those in which no frame came."""

    def __init__(self, stream: bytes, packed: bytes | None = None) -> None:
        self.unreported: list[FeedGap] = []
        self.used = packed is not None  # there is something to save
        self.begun = 0  # gaps so far, where each that grows counts once
        self._stream = stream
        self._newest: tuple[object, ...] = ()  # its start and reason
        self._seen: tuple[bytes, int] | None = None  # the stream and the time of a live source's last frame
        self._seen_at: float | None = None  # the same moment on a clock that never steps, once `expect` is called
        self._usual = self._least = self._last = 0.0  # seconds between frames: lately, as stated, and the last time
        with suppress(ValueError, TypeError):
            gaps, self._seen = msgpack.unpackb(packed or b"", use_list=False)
            self.unreported = list(map(FeedGap._make, gaps))

    @property
    def watching(self) -> bool:
        return self._seen_at is not None

    def add(self, started_ms: int, ended_ms: int, reason: Reason, ticks: int = 0, after: bytes = b"") -> None:
        gap = FeedGap(started_ms, max(started_ms, ended_ms), reason, ticks, after)
        last = next((each for each in reversed(self.unreported) if each.reason == reason), None)
        if last and (last.started_ms <= started_ms <= last.ended_ms + _JOIN_MS or len(self.unreported) >= _MOST):
            self.unreported.remove(last)
            gap = last._replace(ended_ms=max(last.ended_ms, gap.ended_ms), ticks=last.ticks + ticks)
        self.begun += gap[::2] != self._newest
        self._newest = gap[::2]
        self.unreported.append(gap)
        self.used = True

    def reported(self, gaps: Sequence[FeedGap]) -> None:
        """One that has grown since stays, and is reported again."""
        ticks = {(gap.started_ms, gap.reason): gap.ticks for gap in gaps}
        self.unreported = [
            gap._replace(ticks=max(gap.ticks - ticks.get((gap.started_ms, gap.reason), 0), 0))
            for gap in self.unreported
            if gap not in gaps
        ]

    def expect(self, interval: float, now: float, date: float) -> None:
        """A live source begins, whose frames should come so many seconds apart."""
        if self._seen:
            self.add(self._seen[1], round(date * 1000), "agent stopped", after=self._seen[0])
        self._seen, self._seen_at, self.used = (self._stream, round(date * 1000)), now, True
        self._usual = self._least = interval

    def expect_no_more(self) -> None:
        self._seen_at = None

    def see(self, captured_at: float, now: float) -> None:
        if self._seen_at is not None:
            self.check(now)
            self._usual, self._last = max(min(now - self._seen_at, self._last), self._least), now - self._seen_at
            self._seen, self._seen_at = (self._stream, round(captured_at * 1000)), now

    def check(self, now: float) -> bool:
        """Whether the camera is down. Its gap then grows until now."""
        if self._seen is None or self._seen_at is None:
            return False
        if down := (silence := now - self._seen_at) > max(_LEAST_SILENCE, 3 * self._usual):
            self.add(self._seen[1], self._seen[1] + round(silence * 1000), "camera down")
        return down

    def pack(self) -> bytes:
        return bytes(msgpack.packb([self.unreported, self._seen]))
