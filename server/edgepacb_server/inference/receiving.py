"""The server's half of a frame's path. Calibration, evaluation and the live server all run this code."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgepacb.codecs.exact import decode_exact
from edgepacb.errors import DecodeError
from edgepacb.frames import Frame
from edgepacb.policy import MAX_SIGMA_CODE, Policy, carried_sigma2
from edgepacb.protocol.answers import Answer
from edgepacb_server.arrays import Floats
from edgepacb_server.bundle import Bundle
from edgepacb_server.bundle.predictor import Predictor
from edgepacb_server.bundle.stop_rule import Signs, StopRule
from edgepacb_server.tasks.base import Decided


class Verdict(NamedTuple):
    """A frame's answer so far, and whether the stop rule accepts it."""

    answer: Answer
    final: bool
    confidence: float  # which the stop rule held against its τ
    log_odds: float  # against a flip, if the stop rule is fitted


class OpenFrame:
    """A frame that is still arriving."""

    __slots__ = ("_decoder", "answer", "code_length", "earlier", "exact", "frame", "policy", "rounds", "sigma2")

    frame: Frame  # from the first piece on

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.rounds = self.code_length = 0
        self.sigma2 = 0.0
        self.exact = False
        self.answer: Answer | None = None  # to the frame as it stands, once it is judged
        self.earlier: Answer | None = None  # in the round before
        self._decoder = policy.codec.decoder()

    @property
    def complete(self) -> bool:
        """No further piece can come, or none could change it."""
        return self.rounds == len(self.policy.ladder) or (self.rounds > 0 and self.sigma2 == 0)

    @property
    def noise(self) -> float:
        """σ_c² on the scale of the policy's targets. The server does not know the variance behind relative ones."""
        return self.policy.ladder[self.rounds - 1] if self.policy.relative else self.sigma2

    def receive(self, payload: bytes, sigma_code: int, exact: bool) -> None:
        if self.complete:
            raise DecodeError("a piece came after the frame's last")
        if not 0 <= sigma_code <= MAX_SIGMA_CODE:
            raise DecodeError("the piece's σ² is not a finite number")
        self.frame = self._decoder.feed(payload, exact)
        self.earlier, self.answer = self.answer, None
        self.rounds += 1
        self.code_length += len(payload)
        self.sigma2 = 0.0 if exact else carried_sigma2(sigma_code)
        self.exact = exact

    def receive_original(self, payload: bytes) -> None:
        """Take an audit's exact frame, at any rung. It counts in neither `code_length` nor `rounds`."""
        self.frame = decode_exact(payload, self.policy.spec)
        self.earlier, self.answer = self.answer, None
        self.sigma2, self.exact = 0.0, True


def judge(bundle: Bundle, open_frames: Sequence[OpenFrame]) -> list[Verdict]:
    """Each frame's answer so far, and whether it is final, from one call of the model."""
    if not open_frames:
        return []
    decided, confidence, log_odds = assess(bundle.predictor, bundle.stop, open_frames)
    final = confidence >= bundle.stop.tau
    return list(map(Verdict, decided.answers, final.tolist(), confidence.tolist(), log_odds.tolist()))


def assess(predictor: Predictor, stop: StopRule, open_frames: Sequence[OpenFrame]) -> tuple[Decided, Floats, Floats]:
    """The answers, the confidence that is held against τ (infinite for a complete frame), and the log-odds."""
    decided = predictor.decide(np.array([each.frame for each in open_frames]))
    facts = [(each.rounds - 1, each.code_length, each.noise, each.complete) for each in open_frames]
    rungs, code_lengths, noise, complete = map(np.array, zip(*facts, strict=True))
    moves = np.full(len(open_frames), np.nan)
    for row, (each, answer) in enumerate(zip(open_frames, decided.answers, strict=True)):
        each.answer = answer
        if each.earlier is not None and stop.heeds_moves:
            moves[row] = predictor.task.moved(answer, each.earlier)
    signs = Signs(rungs, noise, code_lengths, stop.protected_in(decided.answers), decided.margins, moves)
    confidence = stop.confidence(signs)
    return decided, np.where(complete, np.inf, confidence), confidence - stop.log_cost(signs)
