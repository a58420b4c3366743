"""The exact binomial test that every certificate rests on, and the sample sizes that it implies."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from edgepacb_server.arrays import Flags
from edgepacb_server.bounds import clopper_pearson_upper
from edgepacb_server.bundle.goal import Goal
from edgepacb_server.calibration.protection import class_eta, protected_by_default
from edgepacb_server.inference.subset import Subset


def allowed_flips(frames: int, eta: float, delta: float) -> int:
    """The most flips among `frames` that still certify η, or −1 if even none would not."""
    return bisect_left(range(frames), True, key=lambda flips: clopper_pearson_upper(flips, frames, delta) > eta) - 1


def frames_needed(eta: float, delta: float, flips: int = 0) -> int:
    """The fewest frames among which `flips` flips certify η."""

    def enough(frames: int) -> bool:
        return frames > flips and clopper_pearson_upper(flips, frames, delta) <= eta

    most = 1
    while not enough(most):
        most *= 2
    return bisect_left(range(most), True, key=enough)


class Constraint(NamedTuple):
    """One limit on flips: among all frames if `column` is None, else among those whose original has that class."""

    column: int | None
    eta: float
    members: Flags
    allowed: int
    proves: bool = True  # without enough frames, it only keeps the test from passing a setting that loses them

    @property
    def frames(self) -> int:
        return int(self.members.sum())


def constraints(goal: Goal, tested: Subset, lent: Mapping[int, Flags] | None = None) -> list[Constraint]:
    """The overall constraint, then each class's.

    `lent` marks the frames that joined the test for a scarce class's sake. They would skew any other constraint's mix.
    """
    lent = lent or {}
    typical = ~np.any([np.zeros(len(tested), bool), *lent.values()], axis=0)
    found = []
    for column, eta in goal.limits.items():
        members = typical if column is None else tested.members(column) & typical | lent.get(column, False)
        found.append(Constraint(column, eta, members, allowed_flips(int(members.sum()), eta, goal.delta)))
    eta = class_eta(goal)
    for column in protected_by_default(tested[np.flatnonzero(typical)], goal):
        members = tested.members(column) & typical
        count = int(members.sum())
        allowed = allowed_flips(count, eta, goal.delta)
        unproved = min(math.ceil(eta * count), count - 1)
        found.append(Constraint(column, eta, members, allowed if allowed >= 0 else unproved, proves=allowed >= 0))
    return found


def passes(losses: Iterable[Flags], limits: Iterable[Constraint]) -> bool:
    """Whether each constraint's losses pass. A wrong pass needs one given test to err, so δ is not divided."""
    pairs = zip(losses, limits, strict=True)
    return all(np.count_nonzero(lost & limit.members) <= limit.allowed for lost, limit in pairs)
