"""Each feed's latest frame, for the page."""

import time

from edgepacb_server.serving.events.sightings import Glimpse
from edgepacb_server.serving.feeds import MAX_FEEDS
from edgepacb_server.serving.incoming import IncomingFrame
from edgepacb_server.serving.results.rows import ResultRow

_ABSENT_SECONDS = 600.0  # of silence without a session, after which a feed has left
_ABSENT_BYTES = 64 << 20  # of the frames of all that have
_CHECK_SECONDS = 10.0


class LatestScenes:
    """The output that remembers what each feed last saw. Any thread may look one up."""

    def __init__(self) -> None:
        self.by_feed: dict[str, Glimpse] = {}
        self._check_at = 0.0

    def take(self, row: ResultRow, incoming: IncomingFrame) -> None:
        if row.seq == incoming.identity.seq and not incoming.backlog:  # a run has one picture
            self.by_feed[row.feed] = Glimpse.of(incoming)
            if incoming.withheld is not None:
                incoming.feed.last_pair = incoming.opening.captured_ms, incoming.withheld, incoming.frame.frame

    def poll(self, now: float) -> None:
        """Forget the feeds that left first, once the others fill the memory that is set aside."""
        if now >= self._check_at:
            self._check_at, size, since = now + _CHECK_SECONDS, 0, time.time() - _ABSENT_SECONDS
            newest_first = sorted(self.by_feed.values(), key=lambda each: -each.feed.counters.last_heard)
            for place, each in enumerate(newest_first):
                if not each.feed.counters.sessions and (each.feed.counters.last_heard < since or place >= MAX_FEEDS):
                    size += each.frame.nbytes * (3 if each.feed.last_pair else 1)
                    if size > _ABSENT_BYTES or place >= MAX_FEEDS:
                        self.by_feed.pop(each.feed.name).feed.last_pair = None

    def close(self) -> None: ...
