"""Sightings: the frames in which a watched class was seen."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from edgepacb.frames import Frame
from edgepacb.frames.placement import Size
from edgepacb.protocol.answers import Answer
from edgepacb_server.bundle import Bundle
from edgepacb_server.serving.feeds import Feed
from edgepacb_server.serving.incoming import Identity, IncomingFrame
from edgepacb_server.serving.views import View


class Glimpse(NamedTuple):
    """An answered frame."""

    feed: Feed
    identity: Identity
    bundle: Bundle
    captured_at: float
    frame: Frame
    answer: Answer  # as users get it
    size: Size | None

    @classmethod
    def of(cls, incoming: IncomingFrame) -> "Glimpse":
        opening = incoming.opening
        at, frame = opening.captured_ms / 1000, incoming.frame.frame
        return cls(incoming.feed, incoming.identity, incoming.bundle, at, frame, incoming.served, opening.size)

    @property
    def view(self) -> View:
        return View(self.frame, self.bundle.predictor.spec, self.size, self.answer.outlines)

    @property
    def words(self) -> str:
        return self.answer.in_words(self.bundle.predictor.classes)

    @property
    def fields(self) -> dict[str, Any]:
        return self.answer.shown(self.bundle.predictor.classes)

    @property
    def until(self) -> float:
        """When it ends. Only a window of sound is known to last."""
        spec = self.bundle.predictor.spec
        return self.captured_at + (spec.shape[0] / spec.rate if spec.rate else 0)


class Sighting(NamedTuple):
    """One watched class in one frame."""

    class_name: str
    score: float
    scene: Glimpse
    lane: object = None  # the session that brought it, whose later frames can show that it is over
    late: bool = False


def sightings_in(incoming: IncomingFrame) -> Iterator[Sighting]:
    predictor = incoming.bundle.predictor
    for column, score in predictor.task.sightings(incoming.served, incoming.bundle.goal.protect).items():
        yield Sighting(predictor.classes(column).name, score, Glimpse.of(incoming), lane_of(incoming))


def lane_of(incoming: IncomingFrame) -> object:
    return incoming.carrier if incoming.carrier.way_back else incoming.feed
