"""The exact binomial test that every certificate rests on, and the sample sizes that it implies."""

from bisect import bisect_left
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from edgepacb_server.bounds import clopper_pearson_upper
from edgepacb_server.bundle.goal import Goal
from edgepacb_server.tasks.classify import Flags, Ints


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
    """One limit on flips: among all frames if `column` is None, else among those with that original label."""

    column: int | None
    eta: float
    members: Flags
    allowed: int

    @property
    def frames(self) -> int:
        return int(self.members.sum())


def constraints(goal: Goal, originals: Ints, typical: Flags | None = None) -> list[Constraint]:
    """The overall constraint, then each protected class's. Only `typical` frames count towards the overall one."""
    everyone = np.ones(len(originals), bool) if typical is None else typical
    found = []
    for column, eta in goal.limits.items():
        members = everyone if column is None else originals == column
        found.append(Constraint(column, eta, members, allowed_flips(int(members.sum()), eta, goal.delta)))
    return found


def passes(flipped: Flags, limits: Iterable[Constraint]) -> bool:
    """A setting must pass every test. It is then wrongly passed only if one given test errs, so δ is not divided."""
    return all(np.count_nonzero(flipped & limit.members) <= limit.allowed for limit in limits)
