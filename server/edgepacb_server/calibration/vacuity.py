"""Checks that a certificate would say something: a bound on flips is empty where the answer never changes."""

import numpy as np

from edgepacb_server.bundle.certificate import percent
from edgepacb_server.bundle.goal import Goal
from edgepacb_server.calibration.binomial import Constraint, frames_needed
from edgepacb_server.calibration.protection import MOST_CLASSES, class_eta, classes_in, protected_by_default
from edgepacb_server.errors import CertificationError
from edgepacb_server.inference.subset import Subset
from edgepacb_server.tasks.base import as_array

_TRIES = 9  # at a constant answer
_LIKELY_MISTAKES = {
    "classify": (
        " If it gives an anomaly score or a measurement, give --alarm-above or --tolerance; if it is a detector, "
        "leave out --model-output, so that its boxes are used."
    ),
    "distance": " Answers within --tolerance are the same, and that is a distance: 0.05 means a similarity of 0.95.",
}


def require_variety(whole: Subset, goal: Goal) -> None:
    """Refuse frames on which sending nothing at all would pass the test."""
    predictor = whole.predictor
    for column in predictor.task.required:
        if not whole.members(column).any():
            raise CertificationError(
                f"the model finds {predictor.classes(column).name!r} in none of the {len(whole):,} frames, so nothing "
                "shows what compression does to a frame that has it. Add such frames, and check the threshold and "
                f"the scaling of the model's input. {predictor.task.describe(predictor.classes)}"
            )
    if has_one_answer(whole):
        raise CertificationError(
            f"the model gives all {len(whole):,} frames the same answer, so a certificate would hold even if nothing "
            "were sent. If the frames show one scene, add frames with other answers. If the model scales its own "
            f"input, give --input-divisor 1.{_LIKELY_MISTAKES.get(predictor.task.name, '')}"
        )
    if not (goal.protect or protected_by_default(whole, goal)) and (flips := _constant_flips(whole)) <= goal.eta:
        raise CertificationError(
            f"one constant answer would flip only {percent(flips)} of these frames, so η = {percent(goal.eta)} would "
            "hold even if nothing were sent. Ask for an --eta well below that, or "
            + ("--protect the classes that matter" if predictor.task.has_classes else "for a lower --tolerance")
        )


def has_one_answer(whole: Subset) -> bool:
    """A tie, such as a measurement of 0 that is taken for a logit, is no answer of its own."""
    return _constant_flips(whole[np.flatnonzero(whole.margins > 0)]) == 0


def coverage_warnings(whole: Subset, goal: Goal, limits: list[Constraint]) -> list[str]:
    """The classes that got no bound of their own."""
    task, classes, shown = whole.predictor.task, whole.predictor.classes, classes_in(whole)
    if len(shown) > MOST_CLASSES:
        return [f"the frames show {len(shown):,} classes, too many to protect each. Name any that matter in --protect."]
    # A detector that was told its classes gives no others, and one sample seldom shows all of a long list.
    if len(classes.names) <= MOST_CLASSES and not (task.name == "detect" and task.required):
        shown.update(range(task.name == "distance", len(classes.names)))  # a mask's background is no class
    covered = {limit.column for limit in limits if limit.proves}
    if not (names := [classes(column).name for column in sorted(shown - covered)]):
        return []
    eta = class_eta(goal)
    return [
        f"the sample is too small to protect {', '.join(names)}. A bound of {percent(eta)} on a class's losses takes "
        f"{frames_needed(eta, goal.delta):,} tested frames that have it, so add such frames."
    ]


def _constant_flips(frames: Subset) -> float:
    """The least share of flips, were every frame given the answer of one among a few of them."""
    tries = frames.answers[:: len(frames) // _TRIES + 1]
    return min((float(frames.losses(as_array([answer])).mean()) for answer in tries), default=0.0)
