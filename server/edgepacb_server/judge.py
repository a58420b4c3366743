"""The server's half of a frame's path. Calibration, evaluation and the live server all run this code."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from edgepacb.errors import DecodeError
from edgepacb.frames import Frame
from edgepacb.policy import MAX_SIGMA_CODE, Policy, carried_sigma2
from edgepacb_server.classifier import Classifier
from edgepacb_server.decision import Decided, Floats
from edgepacb_server.stopping import Signs, StopRule

if TYPE_CHECKING:
    from edgepacb_server.bundle import Bundle

_UNSEEN = (-1, 0.0)


class Verdict(NamedTuple):
    column: int
    score: float
    final: bool


class OpenFrame:
    """A frame that is still arriving. Judge it after each piece."""

    __slots__ = ("_decoder", "code_length", "earlier", "exact", "frame", "latest", "policy", "rounds", "sigma2")

    frame: Frame  # from the first piece on

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.rounds = self.code_length = 0
        self.sigma2 = 0.0
        self.exact = False
        # The column and margin of this round and of the one before. Judging a round twice gives the same verdict.
        self.latest = self.earlier = _UNSEEN
        self._decoder = policy.codec.decoder()

    @property
    def complete(self) -> bool:
        """No further piece can come, or none could change it."""
        return self.rounds == len(self.policy.ladder) or (self.rounds > 0 and self.sigma2 == 0)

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
        self.earlier = self.latest


def judge(bundle: "Bundle", open_frames: Sequence[OpenFrame]) -> list[Verdict]:
    """Each frame's label so far, and whether it is final, from one call of the model."""
    if not open_frames:
        return []
    decided, confidence = assess(bundle.classifier, bundle.stop, open_frames)
    final = confidence >= bundle.stop.tau
    return list(map(Verdict, decided.columns.tolist(), decided.scores.tolist(), final.tolist()))


def assess(classifier: Classifier, stop: StopRule, open_frames: Sequence[OpenFrame]) -> tuple[Decided, Floats]:
    """The decisions, and the confidence that is held against τ. It is infinite for a complete frame."""
    decided = classifier.decide(np.array([each.frame for each in open_frames]))
    facts = []
    for each, column, margin in zip(open_frames, decided.columns.tolist(), decided.margins.tolist(), strict=True):
        each.latest = (column, margin)
        noise = each.policy.ladder[each.rounds - 1] if each.policy.relative else each.sigma2
        facts.append((each.rounds - 1, each.code_length, each.earlier[0], each.earlier[1], noise, each.complete))
    table = np.array(facts).T
    rungs, code_lengths, earlier_columns = table[:3].astype(np.int64)
    signs = Signs(rungs, table[4], code_lengths, decided.columns, decided.margins, earlier_columns, table[3])
    return decided, np.where(table[5], np.inf, stop.confidence(signs))
