"""Scores for classes, as the tasks that give labels read them."""

import numpy as np

from edgepacb.errors import UsageError
from edgepacb_server.errors import ModelError
from edgepacb_server.models.base import Model, ScoreKind, Scores

SCORE_KINDS: tuple[ScoreKind, ...] = ("logits", "probabilities", "margins")
FLOOR = 1e-6  # added to probabilities, so that a forest's 0 and 1 have finite log-odds

_SLACK = 1e-3  # how far rounding may take a probability outside [0, 1]


def kind_of(scores: Scores, model: Model, stated: ScoreKind | None) -> ScoreKind:
    """What the user says, else the model, else the scores. Rows need not sum to one: each may have its own sigmoid."""
    if stated not in (None, *SCORE_KINDS):
        raise UsageError(f"--scores is {stated!r}; choose from {', '.join(SCORE_KINDS)}")
    return stated or model.output or ("probabilities" if _are_probabilities(scores) else "logits")


def check_thresholds(thresholds: dict[int, float], kind: ScoreKind) -> None:
    if thresholds and kind == "margins":
        raise UsageError("--threshold needs probabilities and this model gives margins; leave it out")
    for threshold in thresholds.values():
        if not 0 < threshold < 1:
            raise UsageError(f"a threshold is a probability above 0 and below 1, not {threshold}")


def as_probabilities(scores: Scores) -> Scores:
    if scores.size and not _are_probabilities(scores):
        raise ModelError(
            f"the model's scores were taken for probabilities, and now run from {scores.min():.3g} to "
            f"{scores.max():.3g}; calibrate with --scores logits or --scores margins"
        )
    return scores.clip(0, 1)


def log_odds(probabilities: Scores) -> Scores:
    return np.log(probabilities + FLOOR) - np.log(1 - probabilities + FLOOR)


def _are_probabilities(scores: Scores) -> bool:
    return bool(-_SLACK <= scores.min() <= scores.max() <= 1 + _SLACK)
