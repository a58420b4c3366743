"""A camera's errands on one session: the requests that go out, and the frames that their replies make."""

from itertools import count

from edgepacb.codecs.exact import max_payload
from edgepacb.errors import ProtocolError
from edgepacb.protocol import messages as m
from edgepacb.protocol.ticks import look_policy
from edgepacb_server.bundle.receiving import OpenFrame, Receiver
from edgepacb_server.serving.feeds import Feed
from edgepacb_server.serving.incoming import Identity, IncomingFrame
from edgepacb_server.serving.pipeline import ServedModel
from edgepacb_server.steering.camera import Errand


class Errands:
    """The carrier of what a session fetches. Errands are the feed's, so the next session asks for those left open."""

    closed = way_back = False

    def __init__(self, feed: Feed, model: ServedModel) -> None:
        self._feed, self._model, self._tickets = feed, model, count()
        self._asked: dict[int, Errand] = {}

    def unsent(self) -> list[m.Fetch]:
        camera = self._model.guarantee.cameras.by_feed.get(self._feed.name)
        waiting = [each for each in camera.errands if not each.returned] if camera else []
        self._asked = {ticket: each for ticket, each in self._asked.items() if each in waiting}
        new = {next(self._tickets): each for each in waiting if each not in self._asked.values()}
        self._asked |= new
        return [m.Fetch(n, each.what, bytes.fromhex(each.moment.stream), each.moment.seq) for n, each in new.items()]

    def receive(self, fetched: m.Fetched) -> IncomingFrame | None:
        """The frame to judge, if the reply has one that is still wanted."""
        feed, guarantee, part = self._feed, self._model.guarantee, fetched.part
        if (errand := self._asked.pop(fetched.ticket, None)) is None:
            return None
        if part is None:
            guarantee.cameras.of(feed).give_up(errand)
            return None
        if len(part.payload) > max_payload(spec := guarantee.bundle.policy.spec):
            raise ProtocolError(f"a payload of {len(part.payload)} bytes, where the limit is {max_payload(spec)}")
        errand.returned = True
        feed.counters.looks += errand.what == "look"
        feed.counters.audit_bytes += len(part.payload)
        stream, seq, at = errand.moment
        identity, opening = (
            Identity(feed.claim.sensor, bytes.fromhex(stream), seq),
            m.Opening(part, round(at * 1000), None),
        )
        frame = OpenFrame(Receiver(look_policy(spec)))
        return IncomingFrame(
            identity, feed, self._model.name, guarantee.bundle, self, opening, frame, part, errand=errand
        )

    def reply(self, frames: list[IncomingFrame]) -> None:
        """The sensor has had its answers already."""
