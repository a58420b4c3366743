"""Sightings: the frames in which a watched class was seen."""

from typing import Any, NamedTuple

from edgepacb.frames import Frame
from edgepacb.frames.placement import Size
from edgepacb.protocol.answers import Answer
from edgepacb_server.bundle import Bundle
from edgepacb_server.serving.feeds import Feed
from edgepacb_server.serving.incoming import Identity, IncomingFrame
from edgepacb_server.serving.views import View

GAP = 2.0  # seconds of capture time without its class that end an event


class Glimpse(NamedTuple):
    """An answered frame, or a run of them."""

    feed: Feed
    identity: Identity
    bundle: Bundle
    captured_at: float
    until: float
    frame: Frame
    answer: Answer  # as users get it
    size: Size | None

    @classmethod
    def of(cls, incoming: IncomingFrame) -> "Glimpse":
        opening, frame, spec = incoming.opening, incoming.frame.frame, incoming.bundle.predictor.spec
        length = spec.shape[0] / spec.rate if spec.rate else 0  # only a window of sound is known to last
        span = opening.captured_ms / 1000, (opening.captured_ms + sum(opening.steps)) / 1000 + length
        return cls(incoming.feed, incoming.identity, incoming.bundle, *span, frame, incoming.served, opening.size)

    @property
    def view(self) -> View:
        return View(self.frame, self.bundle.predictor.spec, self.size, self.answer.outlines)

    @property
    def words(self) -> str:
        return self.answer.in_words(self.bundle.predictor.classes)

    @property
    def fields(self) -> dict[str, Any]:
        return self.answer.shown(self.bundle.predictor.classes)


class Sighting(NamedTuple):
    """One watched class in one frame."""

    class_name: str
    score: float
    scene: Glimpse
    lane: object = None  # the session that brought it, whose later frames can show that it is over
    pace: float = 0.0  # its feed's
    late: bool = False

    @property
    def gap(self) -> float:
        """The seconds that part it from another. At a slow pace, it takes a frame without the class, or a lost one."""
        return max(GAP, 1.5 * self.pace)
