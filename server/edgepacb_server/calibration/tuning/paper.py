"""The paper's method: Theorem 2 and Corollary 2 give a target σ_t², and real flips may only lower it.

σ_t² is taken from all the held-out frames, the tested ones too. That is safe because it moves no setting: it only
cuts short a sequence that the tuning frames fixed, and every setting before the first failure is sound.
"""

import math
from bisect import bisect_left
from typing import NamedTuple

import numpy as np

from edgepacb.errors import UsageError
from edgepacb_server import bounds
from edgepacb_server.arrays import Floats
from edgepacb_server.bundle.certificate import PaperFigures, percent
from edgepacb_server.bundle.goal import Goal
from edgepacb_server.bundle.predictor import Predictor
from edgepacb_server.calibration.fixed_sequence import Stage
from edgepacb_server.calibration.tuning.ladder import one_round_stages
from edgepacb_server.calibration.tuning.survey import learned_policy
from edgepacb_server.errors import CertificationError
from edgepacb_server.inference.subset import Subset
from edgepacb_server.models.trained import TrainedModel

_STEPS = 8  # targets to a doubling of σ², from the forecast σ_t² up
_BELOW = (-48, -16, -8, -4, -2)  # and the steps below it, which are sparse because each replays every frame


class PaperPlan(NamedTuple):
    """The plan that the paper's bound allows, and the figures behind it."""

    stages: list[Stage]
    figures: PaperFigures  # as if no setting passed


def linear_vote(predictor: Predictor) -> TrainedModel:
    if not (isinstance(predictor.model, TrainedModel) and predictor.model.linear and predictor.task.name == "classify"):
        raise UsageError(
            "--method pac-bayes is for a linear MinCq vote, as from `edgepacb train`; use --method measured"
        )
    return predictor.model


def paper_plan(whole: Subset, tuning: Subset, goal: Goal) -> PaperPlan:
    model = linear_vote(whole.predictor)
    distances = _distances(model, whole)
    sigma2 = min(bounds.target_sigma2(distances, goal.eta, model.kl, goal.delta), 1e36)
    if sigma2 == 0 or not len(tuning):
        raise CertificationError(_too_few(len(whole), model.kl, goal))
    eta_s = float(np.minimum(1, bounds.flip_probability(distances, sigma2).sum(axis=1)).mean())
    b_eta = bounds.b_eta(eta_s, len(whole), model.kl, goal.delta)

    # The targets come from the tuning frames alone, repeated to the same m so that they forecast the same σ_t².
    like_whole = np.resize(_distances(model, tuning), distances.shape)
    guess = min(bounds.target_sigma2(like_whole, goal.eta, model.kl, goal.delta), 1e36) or 1.0
    policy = learned_policy(tuning, whole.predictor.spec, goal.codec or "embedded", [guess], relative=False)
    steps = [*_BELOW, *range(6 * _STEPS)]
    targets = [target for step in steps if (target := guess * 2 ** (step / _STEPS)) <= sigma2]
    stages = one_round_stages(policy, targets)
    return PaperPlan(stages, PaperFigures(len(whole), model.kl, sigma2, eta_s, b_eta, 0.0, forced_lower=True))


def _distances(model: TrainedModel, subset: Subset) -> Floats:
    return np.concatenate([model.distances(batch) for batch in subset.batches()])


def _too_few(count: int, kl: float, goal: Goal) -> str:
    def enough(frames: int) -> bool:
        return frames > 0 and bounds.b_eta(0.0, frames, kl, goal.delta) < goal.eta

    needed = bisect_left(range(math.ceil((2 * kl + 20 - math.log(goal.delta)) / goal.eta)), True, key=enough)
    if needed <= count:
        return (
            f"B_η stays above η = {percent(goal.eta)} however small σ_t² is, on these {count:,} frames; "
            "give more, ask for a higher --eta, or use --method measured"
        )
    return (
        f"with --method pac-bayes, η = {percent(goal.eta)} at δ = {goal.delta:g} needs at least {needed:,} frames, and "
        f"there are {count:,}; give more, ask for a higher --eta, or use --method measured"
    )
