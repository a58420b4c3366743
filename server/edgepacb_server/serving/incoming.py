"""A frame on its way through the server, whichever transport brought it."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol, TypeAlias

from edgepacb.errors import DecodeError
from edgepacb.frames import Frame
from edgepacb.policy import Policy
from edgepacb.protocol import messages as m
from edgepacb.protocol.answers import Answer
from edgepacb_server.bundle import Bundle
from edgepacb_server.bundle.receiving import OpenFrame, Verdict
from edgepacb_server.serving.feeds import Feed
from edgepacb_server.steering.camera import Errand

InForce: TypeAlias = Literal["certificate", "ledger", "exact", "none"]


class Identity(NamedTuple):
    """What makes a frame the same frame, however often it is sent."""

    sensor: str
    stream: bytes
    seq: int

    def __bytes__(self) -> bytes:
        return self.stream + self.seq.to_bytes(8) + self.sensor.encode()


class Terms(NamedTuple):
    """What a feed's frames are coded and judged by."""

    bundle: Bundle
    policy: Policy  # the bundle's, or one that steering chose
    octaves: int = 0  # by which steering has made a camera's base finer than its tuning


class Cover(NamedTuple):
    """The guarantee under which a frame was answered."""

    guarantee: InForce
    certified: bool
    slack: int | None = None  # of the ledger's promise
    balance: float | None = None  # of the ledger, after the frame's batch


class Carrier(Protocol):
    """What brought a frame, and takes its reply: a session, a broker's message or a file."""

    closed: bool  # its frames that still wait are then dropped

    @property
    def way_back(self) -> bool:
        """Whether it can ask for more of a frame."""

    def reply(self, frames: list["IncomingFrame"]) -> None:
        """Take its frames of a batch, in their order, once they are recorded. One with no outcome must begin again."""


@dataclass(slots=True)
class Audit:
    """The exact frame, asked for to see whether the withheld answer flipped."""

    length: int = 0
    flipped: bool = True  # as it counts where the original cannot be had: doubt must not hide a flip


@dataclass(slots=True, eq=False)
class IncomingFrame:
    """A frame, from its first piece until its answer."""

    identity: Identity
    feed: Feed
    model: str
    bundle: Bundle
    carrier: Carrier
    opening: m.Opening
    frame: OpenFrame
    piece: m.WirePiece | None = None  # that has yet to be decoded
    outcome: Verdict | str | None = None  # of the latest round; text says why there is no answer
    damaged: bool = False  # the reason is that a piece could not be decoded
    audit: Audit | None = None
    octaves: int = 0  # those of its terms
    withheld: Frame | None = None  # as the model saw it before its audit
    errand: Errand | None = None  # if this is more of a frame that has had its answer
    backlog: bool = False  # it is older than its feed's live frames
    cover: Cover = Cover("none", False)  # noqa: RUF009
    arrived_at: float = 0.0  # when it was booked, in Unix seconds
    _served: Answer | None = None

    def fail(self, error: DecodeError) -> None:
        self.outcome, self.damaged = f"the server cannot decode it: {error}", True

    @property
    def answered(self) -> bool:
        return isinstance(self.outcome, Verdict) and self.outcome.final

    @property
    def served(self) -> Answer:
        """What users get of an answered frame."""
        if self._served is None:
            assert isinstance(self.outcome, Verdict)
            self._served = self.bundle.predictor.served(self.outcome.answer, self.opening.size)
        return self._served

    @property
    def reply(self) -> m.Reply:
        if isinstance(self.outcome, str):
            return self.outcome
        if isinstance(self.outcome, Verdict) and self.outcome.final:
            empty = self.frame.policy.video and self.bundle.predictor.task.is_empty(self.outcome.answer)
            return m.Final(self.served, self.cover.certified, empty)
        return m.SendExact() if self.audit else None
