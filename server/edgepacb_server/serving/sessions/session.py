"""One sensor's frames in flight, all under one bundle."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import NamedTuple

from edgepacb.errors import DecodeError
from edgepacb.protocol import messages as m
from edgepacb.protocol.server import ServerEnd
from edgepacb_server.bundle import Bundle
from edgepacb_server.inference.receiving import OpenFrame, Verdict
from edgepacb_server.serving.sessions.counters import SensorCounters
from edgepacb_server.serving.sessions.listener import Arrival


class Identity(NamedTuple):
    sensor: str
    stream: bytes
    seq: int

    def __bytes__(self) -> bytes:
        return self.stream + self.seq.to_bytes(8) + self.sensor.encode()


@dataclass(slots=True)
class Case:
    """A frame, from its first piece until its answer."""

    identity: Identity
    opening: m.Opening
    frame: OpenFrame
    outcome: Verdict | str | None = None  # of the latest round; text says why there is none


@dataclass(slots=True)
class AuditCase:
    identity: Identity
    column: int = -1  # the label that was served
    was_exact: bool = False
    payload: bytes | None = None
    original_column: int | None = None  # stays None if the model fails on the original

    @property
    def flipped(self) -> bool:
        return self.original_column != self.column


class Session:
    def __init__(
        self, arrival: Arrival, hello: m.Hello, counters: SensorCounters, bundle: Bundle, end: ServerEnd
    ) -> None:
        self.route, self.key, self.connection = arrival.route, arrival.key, arrival.connection
        self.stream = hello.stream
        self.counters, self.bundle, self.end = counters, bundle, end
        self.heard_at = time.monotonic()
        self.closed = False
        self._cases: dict[int, Case] = {}
        # Doubtful frames finish late, so the drift test takes audits in the order that their frames were opened.
        self._audits: dict[int, AuditCase] = {}

    @property
    def has_work(self) -> bool:
        return bool(self.end.turns) or (bool(self._audits) and next(iter(self._audits.values())).payload is not None)

    def receive_audit(self, audit: m.Audit) -> None:
        self.end.receive_audit(audit)
        self._audits[audit.seq].payload = audit.payload

    def decode_turns(self, count: int, is_audited: Callable[[Identity], bool]) -> list[Case]:
        """Decode the oldest pieces. They must be answered before the next call."""
        cases = []
        for seq, part, opening in islice(self.end.turns, count):
            if opening:
                identity = Identity(self.counters.sensor, self.stream, seq)
                self._cases[seq] = Case(identity, opening, OpenFrame(self.bundle.policy))
                if self.bundle.certificate and is_audited(identity):
                    self._audits[seq] = AuditCase(identity)
            case = self._cases[seq]
            try:
                case.frame.receive(*part)
                case.outcome = None
            except DecodeError as error:
                case.outcome = f"the server cannot decode it: {error}"
                self.counters.refused += 1
            cases.append(case)
        return cases

    def ready_audits(self, count: int) -> list[AuditCase]:
        return list(takewhile(lambda audit: audit.payload is not None, islice(self._audits.values(), count)))

    def answer(self, cases: list[Case], certified: bool) -> m.Answers:
        return self.end.answer([self._answer(case) for case in cases], certified)

    def release(self, audits: list[AuditCase]) -> m.Release:
        for audit in audits:
            del self._audits[audit.identity.seq]
            self.counters.audits += 1
            self.counters.audit_flips += audit.flipped
            self.counters.audit_bytes += len(audit.payload or b"")
        return self.end.release([audit.identity.seq for audit in audits])

    def _answer(self, case: Case) -> m.Answer:
        outcome, seq = case.outcome, case.identity.seq
        assert outcome is not None
        if isinstance(outcome, Verdict) and not outcome.final:
            return None
        del self._cases[seq]
        if isinstance(outcome, str):
            self._audits.pop(seq, None)
            self.counters.failed += 1
            return outcome
        self.counters.frames += 1
        self.counters.payload_bytes += case.frame.code_length
        if audit := self._audits.get(seq):
            audit.column, audit.was_exact = outcome.column, case.frame.exact
        return m.Labelled(outcome.column, max(-m.MAX_SCORE, min(outcome.score, m.MAX_SCORE)), audit is not None)
