"""Which frames tune, and which certify.

The frames are shuffled, and a head whose length depends on their count alone is set aside. Nothing that tuning
learns, not even how many frames it gets, depends on the rest, which is why the rest is a fair sample for the test.
Under `--group` the same is done with one frame of each group, and the head's frames then bring their groups along.
"""

import math
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy.stats import betabinom

from edgepacb_server.arrays import Ints
from edgepacb_server.bundle.certificate import percent
from edgepacb_server.bundle.goal import Goal
from edgepacb_server.calibration.binomial import Constraint, allowed_flips, constraints, frames_needed
from edgepacb_server.calibration.groups import Picks
from edgepacb_server.calibration.protection import class_eta, protected_by_default
from edgepacb_server.errors import CertificationError
from edgepacb_server.inference.subset import Subset

_SEED = 0
_TUNING_SHARE = 0.25
_LEAST_TUNING = 20
_LEAST_TUNING_GROUPS = 3
_MOST_TUNING = 1500
_BLOCKS = 40
_COMFORTABLE_FLIPS = 8  # from here on, the test passes rates of about half η
_COMFORTABLE_PROTECTED_FLIPS = 2
_SHORTFALL = 0.01  # the chance, at worst, that tuning takes frames of a protected class that its test then lacks

Budgets: TypeAlias = dict[int | None, float]  # for each constraint that may bind, the flip rate for tuning to aim at


@dataclass(frozen=True)
class Split:
    """The tuning frames with their budgets, and the tested frames with their constraints."""

    tuning: Subset
    budgets: Budgets
    tested: Subset
    constraints: list[Constraint]  # over `tested`; the first is the overall one


def split(whole: Subset, goal: Goal, *, in_blocks: bool = False) -> Split:
    """`in_blocks` keeps neighbours together, so that near-duplicates of the tuning frames are not tested."""
    require_enough(whole, goal)
    order = _shuffled(len(whole), len(whole) // _BLOCKS if in_blocks else 1)
    count = _head_length(len(whole), goal, _LEAST_TUNING_GROUPS if isinstance(whole, Picks) else _LEAST_TUNING)
    head, rest = order[:count], order[count:]
    budgets: Budgets = {None: _budget(len(rest), goal.eta, goal.delta)}
    withheld = np.zeros(count, bool)  # frames of a scarce class join that class's test, and no other
    lent = {}
    for column, eta in goal.protect.items():
        members = np.flatnonzero(whole[head].members(column))
        spared = _spare(len(members), count, len(rest), frames_needed(eta, goal.delta))
        withheld[members[spared:]], lent[column] = True, head[members[spared:]]
        budgets[column] = _budget(len(members) * len(whole) // max(count, 1) - spared, eta, goal.delta)
    tuning, rows = whole[head[~withheld]], np.concatenate([rest, head[withheld]])
    budgets |= _default_budgets(tuning, count, len(rest), goal)
    if isinstance(tuning, Picks):
        tuning = tuning.with_their_groups(_MOST_TUNING, in_order=goal.video)
        tuning = tuning if len(tuning) >= _LEAST_TUNING else tuning[:0]
    limits = constraints(goal, whole[rows], {column: np.isin(rows, each) for column, each in lent.items()})
    return Split(tuning, budgets, whole[rows], limits)


def unsplit(whole: Subset, goal: Goal) -> Split:
    """For one video, which has no independent frames to hold out: all of them both tune and estimate.

    The ledger gives its promise, so a setting need only be within η.
    """
    require_enough(whole, goal)
    overall, *others = limits = constraints(goal, whole)
    within_eta = overall._replace(allowed=math.floor(goal.eta * overall.frames + 1e-9))
    return Split(whole, {limit.column: limit.allowed / limit.frames for limit in limits}, whole, [within_eta, *others])


def budgets_at(parts: Split, goal: Goal, more: int) -> Budgets:
    """The budgets of the same tuning frames under another η, once the sample has so many `more` frames."""
    rest = parts.constraints[0].frames + round(more * (1 if parts.tested is parts.tuning else 1 - _TUNING_SHARE))
    asked: Budgets = {column: parts.budgets[column] for column in goal.protect}
    defaults = _default_budgets(parts.tuning, len(parts.tuning), rest, goal)
    return {None: _budget(rest, goal.eta, goal.delta), **asked, **defaults}


def frames_lacking(count: int, goal: Goal, *, tuned: bool = True) -> int:
    """How many more frames it takes to test the goal, and if `tuned`, to leave tuning its whole share as well."""
    needed = frames_needed(goal.eta, goal.delta)
    return max(0, needed + tuned * min(needed, 2 * _MOST_TUNING) - count)


def require_frames(count: int, goal: Goal, unit: str = "frames") -> None:
    if count < (needed := frames_needed(goal.eta, goal.delta)):
        raise CertificationError(
            f"η = {percent(goal.eta)} at δ = {goal.delta:g} needs at least {needed:,} {unit}, and there are "
            f"{count:,}; give more ({frames_to_gather(goal, {}):,} would save more bytes), or ask for a higher --eta"
        )


def require_groups(groups: Ints, goal: Goal) -> None:
    require_frames(int(groups.max()) + 1, goal, "independent groups")


def require_enough(whole: Subset, goal: Goal) -> None:
    unit = "groups whose tested frame" if isinstance(whole, Picks) else "frames that"
    require_frames(len(whole), goal)
    for column, eta in goal.protect.items():
        count, needed = np.count_nonzero(whole.members(column)), frames_needed(eta, goal.delta)
        if count < needed:
            overall = f" (about {math.ceil(len(whole) * needed / count):,} in all, at this mix)" if count else ""
            raise CertificationError(
                f"protecting {whole.predictor.classes(column).name!r} at η = {percent(eta)} and δ = {goal.delta:g} "
                f"needs at least {needed:,} {unit} the model labels so, and there are {count:,}; "
                f"give more{overall}, or ask for a higher η in --protect"
            )


def frames_to_gather(goal: Goal, shares: dict[int, float]) -> int:
    """A sample large enough to tune on and to tolerate some flips, given each protected column's expected share."""
    tested = [float(frames_needed(goal.eta, goal.delta, _COMFORTABLE_FLIPS))]
    tested += [
        frames_needed(eta, goal.delta, _COMFORTABLE_PROTECTED_FLIPS) / shares[column]
        for column, eta in goal.protect.items()
        if shares.get(column)
    ]
    return math.ceil(min(max(tested) / (1 - _TUNING_SHARE), max(tested) + _MOST_TUNING))


def _default_budgets(tuning: Subset, head: int, rest: int, goal: Goal) -> Budgets:
    """Of the classes that are protected unasked, but for those where the overall limit is the tighter."""
    overall, budgets = _budget(rest, goal.eta, goal.delta), Budgets()
    for column in protected_by_default(tuning, goal):
        share = int(tuning.members(column).sum()) / head
        if (budget := _budget(round(share * rest), class_eta(goal), goal.delta)) * share < overall:
            budgets[column] = budget
    return budgets


def _shuffled(count: int, block: int) -> Ints:
    blocks = np.arange(count) // max(block, 1)
    return np.argsort(np.random.default_rng(_SEED).permutation(count)[blocks], kind="stable")


def _head_length(count: int, goal: Goal, least: int) -> int:
    spare = count - frames_needed(goal.eta, goal.delta)
    length = min(int(count * _TUNING_SHARE), spare // 2, _MOST_TUNING)
    return length if length >= least else 0


def _spare(seen: int, head: int, rest: int, needed: int) -> int:
    """How many of a class's `seen` frames in the head its test can do without, judging by the head alone."""
    if not seen:
        return 0
    to_come = int(betabinom.ppf(_SHORTFALL, rest, seen, head - seen + 1))
    return max(0, min(seen, seen + to_come - needed))


def _budget(frames: int, eta: float, delta: float) -> float:
    """The flip rate at which the test passes about half the time."""
    frames = max(frames, frames_needed(eta, delta))
    return (allowed_flips(frames, eta, delta) + math.log(2)) / frames
