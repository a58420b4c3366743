"""Each feed's latest frame, for the page."""

from edgepacb_server.serving.events.sightings import Glimpse
from edgepacb_server.serving.feeds import MAX_FEEDS
from edgepacb_server.serving.incoming import IncomingFrame
from edgepacb_server.serving.results.rows import ResultRow


class LatestScenes:
    """The output that remembers what each feed last saw. Any thread may look one up."""

    def __init__(self) -> None:
        self.by_feed: dict[str, Glimpse] = {}

    def take(self, row: ResultRow, incoming: IncomingFrame) -> None:
        if row.seq == incoming.identity.seq and not incoming.backlog:  # a run has one picture
            self.by_feed[row.feed] = Glimpse.of(incoming)
            if incoming.withheld is not None:
                incoming.feed.last_pair = incoming.opening.captured_ms, incoming.withheld, incoming.frame.frame

    def poll(self, now: float) -> None:
        while len(self.by_feed) > MAX_FEEDS:
            del self.by_feed[next(iter(self.by_feed))]

    def close(self) -> None: ...
