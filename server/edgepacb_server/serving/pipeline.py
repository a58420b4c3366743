"""The one way for a frame, whichever transport brought it: judge it, book it, record it, and only then reply."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from edgepacb.errors import RejectedError, StorageError
from edgepacb.protocol.messages import FeedGap
from edgepacb.system.doorbell import Doorbell
from edgepacb.text import printable
from edgepacb_server.serving.feeds import Feed, Feeds
from edgepacb_server.serving.guarantee.cameras import LateVisit
from edgepacb_server.serving.guarantee.guarantee import Guarantee
from edgepacb_server.serving.incoming import Carrier, IncomingFrame
from edgepacb_server.serving.results.outputs import Outputs
from edgepacb_server.serving.worker import RETRY_SECONDS, Worker

logger = logging.getLogger(__name__)


class ServedModel(NamedTuple):
    """A named model, with its guarantee and its worker."""

    name: str
    guarantee: Guarantee
    worker: Worker


class Pipeline:
    """The serving core. It has no sockets: transports `add` frames, and its owner calls `turn` with the time."""

    def __init__(self, guarantees: Mapping[str, Guarantee], feeds: Feeds, outputs: Outputs) -> None:
        self.feeds, self.outputs = feeds, outputs
        self.doorbell = Doorbell()  # rung when a worker has finished
        self.models = {name: ServedModel(name, each, Worker(self.doorbell.ring)) for name, each in guarantees.items()}
        self._troubles: dict[str | None, str] = {}  # by model, and under None the disk's
        self._booked: set[str] = set()  # the models whose batch is booked, and has yet to be recorded
        self._retry_at = 0.0
        # Each is told of a late visit before its tally is saved, and told again if any raises StorageError.
        self.on_late_visit: list[Callable[[LateVisit], None]] = [_log_late_visit]
        self._late: list[LateVisit] = []

    @property
    def busy(self) -> bool:
        return any(model.worker.busy for model in self.models.values())

    def trouble(self, model: str | None = None) -> str:
        """Why the frames of this model, or of any, are waiting. Any thread may ask."""
        return "; ".join(text for key, text in list(self._troubles.items()) if model is None or key in (model, None))

    def model_named(self, name: str) -> ServedModel:
        """With one model, no name is needed."""
        if model := self.models.get(name or ("" if len(self.models) > 1 else next(iter(self.models)))):
            return model
        cause = f"it has no model called {name}" if name else "it has several models"
        raise RejectedError(f"{cause}; give --model one of {', '.join(self.models)}")

    def add(self, incoming: IncomingFrame) -> None:
        """Take a frame that has a new piece."""
        self.models[incoming.model].worker.add(incoming)

    def note_gaps(self, feed: Feed, gaps: Sequence[FeedGap]) -> None:
        """Record times in which a feed was blind, or raise StorageError."""
        self.outputs.note_gaps(feed, gaps)
        guarantee = self.models[feed.model].guarantee
        if guarantee.base.policy.video and (ticks := sum(gap.ticks for gap in gaps)):
            guarantee.cameras.of(feed).lose_ticks(ticks)
            guarantee.cameras.save()

    def turn(self, now: float) -> None:
        """Finish the batches that are judged, and start the next. `now` is on any clock that never steps."""
        for name, guarantee, worker in self.models.values():
            if (batch := worker.judged) and now >= self._retry_at:
                try:
                    self._commit(name, batch)
                except StorageError as error:
                    self._set_trouble(None, f"frames wait, since their results cannot be saved: {error}")
                    self._retry_at = now + RETRY_SECONDS
                else:
                    self._set_trouble(None, "")
                    worker.release()
                    _reply(batch)
            self._set_trouble(name, f"frames wait, since the model {name} fails: {worker.error}" * bool(worker.error))
            worker.start(guarantee.bundle.predictor, now)

    def close(self) -> None:
        for model in self.models.values():
            model.worker.close()
        self.doorbell.close()

    def _commit(self, name: str, batch: Sequence[IncomingFrame]) -> None:
        self.feeds.save()
        guarantee, frames = self.models[name].guarantee, [each for each in batch if not each.errand]
        if name not in self._booked:
            guarantee.book(frames, time.time())
            self._late += (visit for each in batch if each.errand for visit in guarantee.cameras.fetched(each))
            self._booked.add(name)
        while self._late:
            for listener in self.on_late_visit:
                listener(self._late[0])
            del self._late[0]
        guarantee.cameras.save()
        self.outputs.take([incoming for incoming in frames if incoming.answered])
        self._booked.remove(name)

    def _set_trouble(self, key: str | None, trouble: str) -> None:
        if trouble:
            if key not in self._troubles:
                logger.error("%s", printable(trouble))
            self._troubles[key] = trouble
        elif self._troubles.pop(key, None):
            logger.info("the %s works again", "storage" if key is None else "model")


def _log_late_visit(visit: LateVisit) -> None:
    when = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(min(max(visit.captured_at, 0), 2**37)))
    logger.warning("%s", printable(f"{visit.feed.name}: an audit found a visit by {visit.visitor.name} at {when}"))


def _reply(batch: Sequence[IncomingFrame]) -> None:
    by_carrier: dict[Carrier, list[IncomingFrame]] = {}
    for incoming in batch:
        by_carrier.setdefault(incoming.carrier, []).append(incoming)
        _count(incoming)
    for carrier, frames in by_carrier.items():
        if not carrier.closed:
            carrier.reply(frames)


def _count(incoming: IncomingFrame) -> None:
    counters = incoming.feed.counters
    if incoming.errand:
        return
    if isinstance(incoming.outcome, str):
        counters.failed += 1
        counters.refused += incoming.damaged
    elif incoming.answered:
        counters.frames += 1 + len(incoming.opening.steps)
        counters.payload_bytes += incoming.frame.code_length
    else:
        return
    if incoming.audit:
        counters.audits += 1
        counters.audit_flips += incoming.audit.flipped
        counters.audit_bytes += incoming.audit.length
