"""Checks that a certificate would say something: a bound on flips is empty where the answer never changes."""

import numpy as np

from edgepacb_server.bundle.certificate import percent
from edgepacb_server.bundle.goal import Goal
from edgepacb_server.errors import CertificationError
from edgepacb_server.inference.subset import Subset
from edgepacb_server.tasks.base import as_array

_TRIES = 9  # at a constant answer
_LISTED = 5


def require_variety(whole: Subset) -> None:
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
        mistaken = (
            " If it gives an anomaly score or a measurement, give --alarm-above or --tolerance; if it is a detector, "
            "leave out --model-output, so that its boxes are used."
        )
        raise CertificationError(
            f"the model gives all {len(whole):,} frames the same answer, so a certificate would hold even if nothing "
            "were sent. If the frames show one scene, add frames with other answers. If the model scales its own "
            f"input, give --input-divisor 1.{mistaken if predictor.task.name == 'classify' else ''}"
        )


def has_one_answer(whole: Subset) -> bool:
    """A tie, such as a measurement of 0 that is taken for a logit, is no answer of its own."""
    return _constant_flips(whole[np.flatnonzero(whole.margins > 0)]) == 0


def rarity_warnings(whole: Subset, goal: Goal) -> list[str]:
    """Where η is so large that it would allow losing all that matters."""
    task, classes = whole.predictor.task, whole.predictor.classes
    constant = _constant_flips(whole) <= goal.eta
    watched = set(task.required)
    if constant or task.name == "labels":
        watched |= {column for answer in whole.answers for column in task.groups(answer)}
    shares = {classes(column).name: whole.members(column).mean() for column in sorted(watched - goal.protect.keys())}
    rare = [
        f"only {percent(share)} of the frames are labelled {name}, so η = {percent(goal.eta)} allows losing all of "
        f"them. To bound that, add --protect {name}=0.1."
        for name, share in shares.items()
        if share <= goal.eta
    ]
    if constant and not watched:
        return [f"one constant answer would be within η = {percent(goal.eta)} on these frames. Ask for a lower η."]
    return rare[:_LISTED] + [f"so are {len(rare) - _LISTED} more classes."] * (len(rare) > _LISTED) + _unseen(whole)


def _unseen(whole: Subset) -> list[str]:
    """In a set of labels every class has a threshold, but a long list of classes is seldom seen whole."""
    names = whole.predictor.classes.names if whole.predictor.task.name == "labels" else ()
    seen = {column for answer in whole.answers for column in answer.classes}
    if not (unseen := [name for column, name in enumerate(names) if column not in seen]):
        return []
    listed = ", ".join(unseen[:_LISTED]) + (f" or {len(unseen) - _LISTED} more" if len(unseen) > _LISTED else "")
    return [f"no frame is labelled {listed}, so nothing shows what compression does to one that is. Add such frames."]


def _constant_flips(frames: Subset) -> float:
    """The least share of flips, were every frame given the answer of one among a few of them."""
    tries = frames.answers[:: len(frames) // _TRIES + 1]
    return min((float(frames.losses(as_array([answer])).mean()) for answer in tries), default=0.0)
