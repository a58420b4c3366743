"""How many calls of the model tuning and the test may spend."""

from typing import NamedTuple, Self

from edgepacb_server.bundle.goal import Goal
from edgepacb_server.inference.subset import Subset

_AMPLE_BUDGET = 0.6  # of η, which the budget reaches where the test tolerates about a dozen flips
_SURVEYED_FLIPS = 2.4  # that a rationed survey's frames hold at the budget; its coarse targets show many more
_LEAST_SURVEYED = 64


class Effort(NamedTuple):
    """The size of a survey, and the economies that follow it."""

    frames: Subset  # to survey
    targets: int
    start_at: float = 0.0  # the forecast flip rate at which the test starts; safer settings take most rounds to replay
    call_cost: float = 0.0  # the share of a frame's bytes that it is worth sending to save a call

    @classmethod
    def of(cls, tuning: Subset, goal: Goal, budgets: dict[int | None, float]) -> Self:
        """Only large frames are spared, and only where the test tolerates so many flips that it loses little."""
        if not tuning.costly:
            return cls(tuning, targets=min(24, 6 + len(tuning) // 16))
        budget = budgets[None]
        if len(budgets) > 1 or budget <= _AMPLE_BUDGET * goal.eta:
            return cls(tuning, targets=10)
        if tuning.predictor.task.name != "classify" or goal.max_rounds <= 2:
            return cls(tuning, targets=10, start_at=budget / 4)
        some = tuning.spread(max(_LEAST_SURVEYED, round(_SURVEYED_FLIPS / budget)))
        return cls(some, targets=10, start_at=budget / 8, call_cost=0.02)  # fewer frames forecast less well
