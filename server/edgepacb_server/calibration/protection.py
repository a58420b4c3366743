"""The classes that are protected unasked, since η alone lets a rare one vanish under a true certificate."""

from collections.abc import Collection

from edgepacb_server.bundle.goal import Goal
from edgepacb_server.inference.subset import Subset

MOST_CLASSES = 20

_LEAST_ETA, _MOST_ETA = 0.2, 0.99


def class_eta(goal: Goal) -> float:
    """The share of a class's frames that may lose it, where the user names none."""
    return min(max(_LEAST_ETA, 2 * goal.eta), _MOST_ETA)


def classes_in(frames: Subset) -> set[int]:
    return {column for answer in frames.answers for column in frames.predictor.task.groups(answer)}


def protected_by_default(frames: Subset, goal: Goal) -> Collection[int]:
    """Each class that the frames show or, among too many, each that the user singled out."""
    shown = classes_in(frames)
    if len(shown) > MOST_CLASSES:
        shown &= set(frames.predictor.task.required)
    return sorted(shown - goal.protect.keys())
