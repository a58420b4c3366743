"""The server's half of a frame's path. Calibration, evaluation and the live server all run this code."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgepacb.errors import DecodeError
from edgepacb.frames import Frame
from edgepacb.policy import MAX_SIGMA_CODE, Policy, carried_sigma2
from edgepacb_server.bundle import Bundle
from edgepacb_server.bundle.predictor import Classifier
from edgepacb_server.bundle.stop_rule import Signs, StopRule
from edgepacb_server.tasks.classify import Decided, Floats


class Verdict(NamedTuple):
    """A frame's label so far, and whether the stop rule accepts it."""

    column: int
    score: float
    final: bool


class OpenFrame:
    """A frame that is still arriving."""

    __slots__ = ("_decoder", "code_length", "exact", "frame", "policy", "rounds", "sigma2")

    frame: Frame  # from the first piece on

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.rounds = self.code_length = 0
        self.sigma2 = 0.0
        self.exact = False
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
        self.rounds += 1
        self.code_length += len(payload)
        self.sigma2 = 0.0 if exact else carried_sigma2(sigma_code)
        self.exact = exact


def judge(bundle: Bundle, open_frames: Sequence[OpenFrame]) -> list[Verdict]:
    """Each frame's label so far, and whether it is final, from one call of the model."""
    if not open_frames:
        return []
    decided, confidence = assess(bundle.classifier, bundle.stop, open_frames)
    final = confidence >= bundle.stop.tau
    return list(map(Verdict, decided.columns.tolist(), decided.scores.tolist(), final.tolist()))


def assess(classifier: Classifier, stop: StopRule, open_frames: Sequence[OpenFrame]) -> tuple[Decided, Floats]:
    """The decisions, and the confidence that is held against τ. It is infinite for a complete frame."""
    decided = classifier.decide(np.array([each.frame for each in open_frames]))
    facts = [(each.rounds - 1, each.code_length, each.noise, each.complete) for each in open_frames]
    rungs, code_lengths, noise, complete = map(np.array, zip(*facts, strict=True))
    signs = Signs(rungs, noise, code_lengths, decided.columns, decided.margins)
    return decided, np.where(complete, np.inf, stop.confidence(signs))
