"""One feed's frames in flight on one connection."""

from collections.abc import Callable
from itertools import groupby, takewhile

from edgepacb.errors import ProtocolError
from edgepacb.protocol import messages as m
from edgepacb.protocol.server import ServerEnd
from edgepacb_server.bundle.receiving import OpenFrame, Receiver
from edgepacb_server.serving.feeds import Feed
from edgepacb_server.serving.incoming import Identity, IncomingFrame
from edgepacb_server.serving.pipeline import ServedModel
from edgepacb_server.serving.zeromq.errands import Errands
from edgepacb_server.serving.zeromq.listener import Peer
from edgepacb_server.serving.zeromq.memory import default_window


class Session:
    """One stream of a feed, with its decoder. It has no socket: a refusal that it sends is its end."""

    way_back = True

    def __init__(
        self,
        peer: Peer,
        hello: m.Hello,
        feed: Feed,
        model: ServedModel,
        window: int | None,
        send: Callable[["Session", m.ServerMessage], None],
    ) -> None:
        self.peer, self.stream, self.feed, self.model = peer, hello.stream, feed, model
        self.heard_at = self.probed_at = 0.0
        self.backlog = bool(hello.beside)
        self.closed = False
        self.withdrawn = False  # its open frames were dropped, and it waits for a hello
        self.errands = Errands(feed, model)
        self._window, self._send = window, send
        self.terms = self._offered = model.guarantee.terms_for(feed)  # the first is that of the next frame to come
        self.end = ServerEnd(hello, self.terms.policy, self.window)
        self._receiver = Receiver(self.terms.policy)
        self._frames: dict[int, IncomingFrame] = {}
        self._withheld: list[IncomingFrame] = []  # whose replies wait for those of the rest of their message
        self._message_ends: set[IncomingFrame] = set()

    @property
    def window(self) -> int:
        return self._window or min(default_window(self._offered.policy), self.model.guarantee.most_open(self.feed))

    def send(self, message: m.ServerMessage) -> None:
        self._send(self, message)

    def receive(self, pieces: m.Pieces) -> list[IncomingFrame]:
        """The frames that have a new piece."""
        frames = []
        for seq, part, opening in self.end.receive(pieces):
            if opening:
                if opening.steps and not self.terms.policy.video:
                    raise ProtocolError("a run of frames that are no video's")
                identity, arriving = Identity(self.feed.claim.sensor, self.stream, seq), OpenFrame(self._receiver)
                self._frames[seq] = IncomingFrame(
                    identity,
                    self.feed,
                    self.model.name,
                    self.terms.bundle,
                    self,
                    opening,
                    arriving,
                    backlog=self.backlog,
                    octaves=self.terms.octaves,
                )
            frames.append(incoming := self._frames[seq])
            incoming.piece, incoming.outcome = part, None
        self._message_ends.add(frames[-1])
        return frames

    def review(self) -> None:
        """Tell the sensor what the server wants of its ticks, and if its feed's terms have changed."""
        if self.withdrawn:
            return
        for fetch in [] if self.backlog else self.errands.unsent():
            self._send(self, fetch)
        if not self.end.changing and (terms := self.model.guarantee.terms_for(self.feed))[:2] != self._offered[:2]:
            self._offered = terms
            self._send(self, self.end.change(terms.policy, self.window))

    def adopted(self) -> None:
        self.end.adopted()
        self.terms, self._receiver = self._offered, Receiver(self._offered.policy)

    def reply(self, frames: list[IncomingFrame]) -> None:
        """A video's message gets one in return, however many batches it took: a message costs more than its answers."""
        self.review()
        self._withheld += frames
        whole = not self._message_ends.isdisjoint(frames)
        self._message_ends.difference_update(frames)
        if self.terms.policy.video and not whole and all(incoming.answered for incoming in frames):
            return
        frames, self._withheld = self._withheld, []
        judged = list(takewhile(lambda incoming: incoming.outcome is not None, frames))
        for bundle, alike in groupby(judged, lambda incoming: incoming.bundle):
            for replies in self.end.in_messages(incoming.reply for incoming in alike):
                self._send(self, self.end.answer(replies, bundle.predictor.classes))
        for incoming in judged:
            if incoming.answered or isinstance(incoming.outcome, str):
                del self._frames[incoming.identity.seq]
        if self._receiver.stream.broken:  # the sensor sends its open frames again
            self._send(self, m.Refusal("a video packet was damaged, so begin again", False))
        elif len(judged) < len(frames):  # their base was far too coarse, or their model was replaced
            self._send(self, m.Again())
            self.closed = self.withdrawn = True
