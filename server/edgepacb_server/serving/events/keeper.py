"""The server's events: kept with the results, ended in time, and told to those who wait for them."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from operator import or_

from edgepacb.errors import StorageError
from edgepacb.system.logs import ThrottledLog
from edgepacb_server.serving.events.alerts import Courier
from edgepacb_server.serving.events.receivers import Recipient
from edgepacb_server.serving.events.sightings import Glimpse, Sighting
from edgepacb_server.serving.events.table import Owed
from edgepacb_server.serving.events.tracker import Tracker
from edgepacb_server.serving.guarantee.cameras import LateVisit
from edgepacb_server.serving.results.recorder import Recorder

logger = logging.getLogger(__name__)


class EventKeeper:
    """The tracker and the couriers of one results file. It belongs to the loop's thread."""

    def __init__(self, results: Recorder, recipients: Sequence[Recipient], latest: Mapping[str, Glimpse]) -> None:
        self.tracker = Tracker(reduce(or_, (each.owed for each in recipients), Owed(0)))
        self.couriers = list(map(Courier, recipients))
        self.picture_of: Callable[[str], str | None] = lambda _: None  # an event's address, once there is a page
        self._results, self._latest, self._errors = results, latest, ThrottledLog(logger)
        with results.transaction() as sql:
            self.tracker.resume(sql)

    def take_late(self, visit: LateVisit) -> None:
        """Raises StorageError if it could not be kept."""
        size = latest.size if (latest := self._latest.get(visit.feed.name)) else None  # an audit does not say
        answer = visit.bundle.predictor.served(visit.answer, size)
        at = visit.captured_at
        scene = Glimpse(visit.feed, visit.identity, visit.bundle, at, at, visit.frame, answer, size)
        scores = visit.bundle.predictor.task.sightings(visit.answer, visit.bundle.goal.protect)
        if (score := scores.get(visit.visitor.column)) is not None:
            with self._results.transaction() as sql:
                self.tracker.see(sql, [Sighting(visit.visitor.name, score, scene, late=True)])

    def poll(self, now: float) -> None:
        try:
            with self._results.transaction() as sql:
                if due := self.tracker.due(now):
                    self.tracker.end(sql, due)
                for courier in self.couriers:
                    courier.poll(sql, now, self.picture_of)
        except StorageError as error:
            self._errors.warn(f"events wait: {error}")

    def close(self) -> None:
        """So that a restart repeats no alert that has arrived."""
        with suppress(StorageError), self._results.transaction() as sql:
            for courier in self.couriers:
                courier.note_arrivals(sql)
