"""Pieces and audits from many sessions, classified together."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from edgepacb.codecs.exact import decode_exact
from edgepacb.errors import DecodeError
from edgepacb.frames import Frame
from edgepacb_server.bundle.predictor import Predictor
from edgepacb_server.bundle.receiving import Verdict
from edgepacb_server.errors import ModelError
from edgepacb_server.serving.sessions.session import Identity, IncomingFrame, PendingAudit, Session

_In = TypeVar("_In")
_Out = TypeVar("_Out")

_MIN_QUOTA = 32  # an answer costs the link a message, so it should cover more than a frame or two


class SessionWork(NamedTuple):
    """One session's frames and audits in a batch."""

    session: Session
    frames: list[IncomingFrame]
    audits: list[PendingAudit]


class Batch:
    """The pieces and audits that the model runs on together. They are decoded once; `classify` may be retried."""

    def __init__(self, busy: dict[bytes, Session], size: int, is_audited: Callable[[Identity], bool]) -> None:
        """Takes about `size` turns from the sessions at the front of `busy`, and takes those sessions out of it."""
        self.bundle, _, self.promise = next(iter(busy.values())).terms
        self.work: list[SessionWork] = []
        self.size = 0
        self.classified = self.booked = False  # the second once the ledger has saved its decisions
        quota = max(size // len(busy), _MIN_QUOTA)
        for session in [
            each for each in busy.values() if each.bundle is self.bundle and each.terms.promise == self.promise
        ]:
            if self.size >= size:
                break
            del busy[session.route]
            room = min(quota, size - self.size)
            work = SessionWork(session, session.decode_turns(room, is_audited), session.ready_audits(room))
            self.work.append(work)
            self.size += len(work.frames) + len(work.audits)

    def classify(self) -> None:
        """Raises ModelError only if the model fails on its probes too. A frame that it raises on fails alone."""
        if self.classified:
            return
        predictor = self.bundle.predictor
        frames = [incoming for each in self.work for incoming in each.frames if incoming.outcome is None]
        verdicts = each_alone(predictor, lambda some: self.bundle.judge([incoming.frame for incoming in some]), frames)
        for incoming, verdict in zip(frames, verdicts, strict=True):
            incoming.outcome = verdict
        originals = list(self._originals())
        answers = each_alone(
            predictor, lambda some: predictor.decide(np.array(some)).answers, [frame for _, frame in originals]
        )
        for (audit, _), answer in zip(originals, answers, strict=True):
            if not isinstance(answer, str):
                audit.original, audit.flipped = answer, predictor.task.flipped(audit.served, answer)
        self.classified = True

    def finals(self) -> Iterator[tuple[Session, IncomingFrame, Verdict]]:
        for session, frames, _ in self.work:
            for incoming in frames:
                if isinstance(incoming.outcome, Verdict) and incoming.outcome.final:
                    yield session, incoming, incoming.outcome

    def audits(self) -> list[PendingAudit]:
        """Those at a fixed rate, which follow their answers."""
        return [audit for each in self.work for audit in each.audits]

    def _originals(self) -> Iterator[tuple[PendingAudit, Frame]]:
        """Those that the model has yet to see."""
        for audit in self.audits():
            if audit.was_exact:
                audit.original, audit.flipped = audit.served, False
                continue
            try:
                yield audit, decode_exact(audit.payload or b"", self.bundle.policy.spec)
            except DecodeError:
                continue


def each_alone(
    predictor: Predictor, run: Callable[[Sequence[_In]], list[_Out]], items: Sequence[_In]
) -> Sequence[_Out | str]:
    """`run` on all the items. Where that fails, on each half, down to the items at fault, which get the reason."""
    if not items:
        return []
    try:
        return run(items)
    except ModelError:
        predictor.verify()
    if len(items) > 1:
        half = len(items) // 2
        return [*each_alone(predictor, run, items[:half]), *each_alone(predictor, run, items[half:])]
    try:
        return run(items)  # the model answers its probes, so that failure may have been a passing one
    except ModelError as error:
        predictor.verify()
        return [str(error)]
