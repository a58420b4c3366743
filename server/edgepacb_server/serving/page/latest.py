"""Each feed's latest frame, for the page."""

from edgepacb_server.serving.events.sightings import Glimpse
from edgepacb_server.serving.feeds import MAX_FEEDS
from edgepacb_server.serving.incoming import IncomingFrame
from edgepacb_server.serving.results.rows import ResultRow

_ABSENT_BYTES = 64 << 20  # of the frames of feeds that have no session


class LatestScenes:
    """The output that remembers what each feed last saw. Any thread may look one up."""

    def __init__(self) -> None:
        self.by_feed: dict[str, Glimpse] = {}
        self._grown = False

    def take(self, row: ResultRow, incoming: IncomingFrame) -> None:
        if row.seq == incoming.identity.seq and not incoming.backlog:  # a run has one picture
            self._grown |= row.feed not in self.by_feed
            self.by_feed[row.feed] = Glimpse.of(incoming)
            if incoming.withheld is not None:
                incoming.feed.last_pair = incoming.opening.captured_ms, incoming.withheld, incoming.frame.frame

    def poll(self, now: float) -> None:
        """Forget the feeds that have been silent longest, if the others fill the memory that is set aside."""
        absent = [each for each in self.by_feed.values() if not each.feed.counters.sessions] if self._grown else []
        size, self._grown = 0, False
        for place, each in enumerate(sorted(absent, key=lambda each: -each.feed.counters.last_heard)):
            if (size := size + each.frame.nbytes) > _ABSENT_BYTES or place >= MAX_FEEDS:
                self.by_feed.pop(each.feed.name).feed.last_pair = None

    def close(self) -> None: ...
