"""One sensor's frames in flight, all under one bundle."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import islice, takewhile
from typing import NamedTuple

from edgepacb.errors import DecodeError
from edgepacb.policy import MAX_RUNGS, Policy
from edgepacb.protocol import messages as m
from edgepacb.protocol.answers import Answer
from edgepacb.protocol.server import ServerEnd
from edgepacb_server.bounds.ledger import Promise
from edgepacb_server.bundle import Bundle
from edgepacb_server.bundle.receiving import OpenFrame, Receiver, Verdict
from edgepacb_server.serving.sessions.listener import Received


class Terms(NamedTuple):
    """What a session runs under. Any change of them takes a new session."""

    bundle: Bundle
    policy: Policy  # the bundle's, or a tighter one
    promise: Promise | None  # of the ledger, if there is one

    @property
    def offered(self) -> Policy:
        """The policy for the sensor. Under a ledger it ends with the exact frame, so that refining can audit."""
        ladder = self.policy.ladder
        if self.promise is None or ladder[-1] == 0:
            return self.policy
        return replace(self.policy, ladder=(*ladder[: MAX_RUNGS - 1], 0.0))


class Identity(NamedTuple):
    """What makes a frame the same frame, however often it is sent."""

    sensor: str
    stream: bytes
    seq: int

    def __bytes__(self) -> bytes:
        return self.stream + self.seq.to_bytes(8) + self.sensor.encode()


@dataclass(slots=True)
class IncomingFrame:
    """A frame, from its first piece until its answer."""

    identity: Identity
    opening: m.Opening
    frame: OpenFrame
    outcome: Verdict | str | None = None  # of the latest round; text says why there is none
    audit: "PendingAudit | None" = None  # the ledger's, which holds the answer back until the frame is exact


@dataclass(slots=True)
class PendingAudit:
    """An audit, from its draw until the sensor may forget the original."""

    identity: Identity
    served: Answer = field(default_factory=Answer)
    was_exact: bool = False
    payload: bytes | None = None
    length: int = 0  # of all the payloads that it took
    pieces: int = 0
    original: Answer | None = None  # stays None if the model fails on the original
    flipped: bool = True  # as it counts where the original cannot be had: doubt must not hide a flip


@dataclass(slots=True)
class SensorCounters:
    """One sensor's totals, as the status and the metrics show them."""

    sensor: str  # its public key, or on a server without keys the name that it claims
    name: str
    sessions: int = 0
    last_heard: float = 0.0  # Unix seconds; 0 if not since the server started
    frames: int = 0
    payload_bytes: int = 0
    message_bytes: int = 0  # all that it sent, before ZeroMQ's framing and encryption
    backlog: int = 0
    dropped: int = 0
    failed: int = 0
    refused: int = 0
    audits: int = 0
    audit_flips: int = 0
    audit_bytes: int = 0


class Session:
    """One stream of one sensor on one connection, with its open frames and audits."""

    def __init__(
        self, received: Received, hello: m.Hello, counters: SensorCounters, terms: Terms, end: ServerEnd
    ) -> None:
        self.route, self.key, self.connection = received.route, received.key, received.connection
        self.stream = hello.stream
        self.counters, self.terms, self.bundle, self.end = counters, terms, terms.bundle, end
        self.balance: float | None = None  # of its ledger, after its latest batch
        self._audits_at_rate = terms.promise is None and self.bundle.certificate is not None
        self.heard_at = time.monotonic()
        self.closed = False
        self._receiver = Receiver(terms.policy)
        self._frames: dict[int, IncomingFrame] = {}
        # Doubtful frames finish late, so the drift test takes audits in the order that their frames were opened.
        self._audits: dict[int, PendingAudit] = {}

    @property
    def broken(self) -> bool:
        """Whether a damaged video packet has left the later ones with no picture to build on."""
        return self._receiver.stream.broken

    @property
    def has_work(self) -> bool:
        return bool(self.end.turns) or (bool(self._audits) and next(iter(self._audits.values())).payload is not None)

    def receive_audit(self, audit: m.Audit) -> None:
        self.end.receive_audit(audit)
        self._audits[audit.seq].payload, self._audits[audit.seq].length = audit.payload, len(audit.payload)

    def decode_turns(self, count: int, is_audited: Callable[[Identity], bool]) -> list[IncomingFrame]:
        """Decode the oldest pieces. They must be answered before the next call."""
        frames = []
        for seq, part, opening in islice(self.end.turns, count):
            if opening:
                identity = Identity(self.counters.sensor, self.stream, seq)
                self._frames[seq] = IncomingFrame(identity, opening, OpenFrame(self._receiver))
                if self._audits_at_rate and is_audited(identity):
                    self._audits[seq] = PendingAudit(identity)
            incoming = self._frames[seq]
            try:
                if incoming.audit:
                    _receive_for_audit(incoming, incoming.audit, part)
                else:
                    incoming.frame.receive(*part)
                    incoming.outcome = None
            except DecodeError as error:
                incoming.outcome = f"the server cannot decode it: {error}"
                self.counters.refused += 1
            frames.append(incoming)
            if self.broken:
                break
        return frames

    def ready_audits(self, count: int) -> list[PendingAudit]:
        return list(takewhile(lambda audit: audit.payload is not None, islice(self._audits.values(), count)))

    def answer(self, frames: list[IncomingFrame], certified: bool) -> m.Answers:
        return self.end.answer([self._answer(incoming) for incoming in frames], certified)

    def release(self, audits: list[PendingAudit]) -> m.Release:
        for audit in audits:
            del self._audits[audit.identity.seq]
            self._count(audit)
        return self.end.release([audit.identity.seq for audit in audits])

    def _answer(self, incoming: IncomingFrame) -> m.Reply:
        outcome, seq = incoming.outcome, incoming.identity.seq
        assert outcome is not None
        if isinstance(outcome, Verdict) and not outcome.final:
            return m.SendExact() if incoming.audit else None
        del self._frames[seq]
        if incoming.audit:
            self._count(incoming.audit)
        if isinstance(outcome, str):
            self._audits.pop(seq, None)
            self.counters.failed += 1
            return outcome
        self.counters.frames += 1
        self.counters.payload_bytes += incoming.frame.code_length
        if audit := self._audits.get(seq):
            audit.served, audit.was_exact = outcome.answer, incoming.frame.exact
        return m.Final(self.bundle.predictor.served(outcome.answer, incoming.opening.size), audit is not None)

    def _count(self, audit: PendingAudit) -> None:
        self.counters.audits += 1
        self.counters.audit_flips += audit.flipped
        self.counters.audit_bytes += audit.length


def _receive_for_audit(incoming: IncomingFrame, audit: PendingAudit, part: m.WirePiece) -> None:
    """Pieces before the exact frame are neither decoded nor judged, so the last verdict stands and asks for more."""
    audit.length += len(part.payload)
    audit.pieces += 1
    if part.exact:
        incoming.frame.receive_original(part.payload)
        incoming.outcome = None
    elif audit.pieces >= MAX_RUNGS:
        raise DecodeError("its pieces never reach the exact frame")
