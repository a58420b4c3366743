"""The test itself: settings in an order fixed beforehand, from safe to bold, until the first one fails.

That is fixed-sequence testing (Angelopoulos et al., "Learn then Test", 2021). Any wrong pass needs a pass of the first
setting whose true flip rate is too high, so with probability 1 − δ every setting that passed is sound, and any of
them may be chosen, by any rule.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from edgepacb.packets.packet import HEADER_BYTES
from edgepacb.policy import Policy
from edgepacb_server.arrays import Floats
from edgepacb_server.bundle.stop_rule import StopRule
from edgepacb_server.calibration.binomial import Constraint, passes
from edgepacb_server.inference.evidence import Point
from edgepacb_server.inference.replay import Endings, Trace
from edgepacb_server.inference.subset import Subset


@dataclass(frozen=True)
class Stage:
    """Settings that differ only in τ. A plan is a list of stages."""

    policy: Policy
    stop: StopRule
    taus: Floats  # falling


class Setting(NamedTuple):
    """One policy and stop rule, and how the tested frames ended under them."""

    policy: Policy
    stop: StopRule
    endings: Endings
    point: Point


def run_in_order(plan: Iterable[Stage], tested: Subset, limits: list[Constraint]) -> Iterator[Setting]:
    """The plan's settings, in order.

    After a failure the rest of that stage still comes, for a report to draw, since it costs no call of the model.
    """
    sound = True
    for stage in plan:
        ladder = stage.policy.ladder
        title = f"testing σ² ≤ {ladder[0]:.3g}" if len(ladder) == 1 else "testing the policy"
        title = f"testing packets of {length + HEADER_BYTES:,} bytes" if (length := stage.policy.length) else title
        trace = tested.trace(stage.policy, replace(stage.stop, tau=float(stage.taus[0])), title)
        by_rung = np.array([tested.losses(trace.answers, limit.column) for limit in limits])
        for tau in _distinct(stage.taus, trace):
            endings = trace.at(tau)
            losses = by_rung[:, np.arange(len(tested)), endings.rounds - 1]
            sound = sound and passes(losses, limits)
            point = Point.of(endings, losses[0], limits[0].members, sound)
            yield Setting(stage.policy, replace(stage.stop, tau=tau), endings, point)
        if not sound:
            return


def _distinct(taus: Floats, trace: Trace) -> list[float]:
    """The boldest of each run of τ that end every frame alike, and so pass or fail together."""
    hurdles = np.sort(np.maximum.accumulate(trace.confidence, axis=1), axis=None)
    rounds = np.searchsorted(hurdles, taus)
    distinct: list[float] = taus[np.append(rounds[1:] != rounds[:-1], True)].tolist()
    return distinct
