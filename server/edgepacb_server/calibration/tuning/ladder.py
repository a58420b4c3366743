"""Chooses rungs among the surveyed targets, and lays out the settings to test."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple, TypeAlias

import numpy as np

from edgepacb.policy import Policy
from edgepacb_server.bundle.stop_rule import StopRule
from edgepacb_server.calibration.fixed_sequence import Stage
from edgepacb_server.calibration.tuning.effort import Effort
from edgepacb_server.calibration.tuning.forecast import Forecaster

Rungs: TypeAlias = tuple[int, ...]

# Fixed steps, so that τ never lands on the very score that a forest gives to many frames.
TAUS = np.append(np.inf, np.arange(3000, -2000, -1) / 50 + 0.007)

_WORTH_A_RUNG = 1.002  # the factor by which a further rung must cut the cost
_WORTH_A_LOSSY_END = 1.05  # and a ladder that does not end exactly, since even its safest setting may fail
_LOSSY_END_RISK = 0.6  # the most of the budget that its last rung may spend
_FINER = 4.0  # the factor by which its safer twin lowers that rung
# The targets that one round tries, in powers of two from the one forecast to spend the budget.
_POWERS = (-10, -5, -2.5, -1.5, -1, -0.5, -0.25, 0, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4)
_CAP_POWER = -0.4  # where the round ends at a number of bytes, that goes as this power of the target


class Candidate(NamedTuple):
    """A plan, with what tuning needs to compare it with others."""

    stages: list[Stage]
    price: float  # by which plans of one kind are ranked: the cost, with allowances for a wrong forecast
    length: float  # the payload, as forecast
    rounds: float

    def cost(self, round_cost: float) -> float:
        return self.length + round_cost * self.rounds


def refining_plan(forecaster: Forecaster, budget: float, max_rounds: int, effort: Effort) -> Candidate:
    """The cheapest ladder at a flip rate of `budget`."""
    exact, start_at = forecaster.survey.exact_rung, effort.start_at
    if effort.call_cost:
        usual = min(forecaster(rungs).cost_at(budget) for rungs in _even_ladders(exact, max_rounds))
        forecaster = replace(forecaster, round_cost=forecaster.round_cost + effort.call_cost * usual)

    @cache
    def price(rungs: Rungs) -> float:
        forecast = forecaster(rungs)
        cost = forecast.cost_at(budget)
        if forecast.stop.heeds_moves:
            # Values and boxes flip at every σ², so if the test is stricter than forecast, it needs finer rungs.
            cost = (cost + min(forecast.cost_at(budget / 2), float(forecast.costs[0]))) / 2
        cost *= _WORTH_A_RUNG ** len(rungs)
        if rungs[-1] == exact:
            return cost
        return cost * _WORTH_A_LOSSY_END if forecast.risks[0] <= _LOSSY_END_RISK * budget else np.inf

    rungs = _descend(min(_even_ladders(exact, max_rounds), key=price), price, exact, max_rounds)
    policy, forecast = forecaster.survey.policy_for(rungs), forecaster(rungs)
    taus = TAUS[forecast.tau_at(start_at) >= TAUS] if start_at else TAUS
    stages = [Stage(policy, forecast.stop, taus if taus.size else TAUS)]
    if rungs[-1] != exact:  # a safer twin goes first, so that a failure does not leave only the exact frame
        caps = (*policy.caps[:-1], *(2 * cap for cap in policy.caps[-1:]))
        twin = replace(policy, ladder=(*policy.ladder[:-1], policy.ladder[-1] / _FINER), caps=caps)
        stages.insert(0, Stage(twin, forecast.stop, TAUS[forecast.tau_at(1.2 * forecast.risks[0]) <= TAUS]))
    rounds = forecast.rounds_at(budget)
    return Candidate(stages, price(rungs), forecast.cost_at(budget) - forecaster.round_cost * rounds, rounds)


def one_round_plan(forecaster: Forecaster, budget: float) -> Candidate:
    """Single rungs, from very fine to coarse, closest together where the test is forecast to fail."""
    survey, (policy, length) = forecaster.survey, one_round_policy(forecaster, budget)
    rungs = (_moved(policy, 2.0**power) for power in _POWERS)
    stop = StopRule(grain=survey.grain)
    stages = [Stage(each, stop, TAUS[:1]) for each in rungs if each.ladder[0] <= survey.policy.ladder[0]]
    return Candidate(stages, length, length, 1.0)


def one_round_policy(forecaster: Forecaster, budget: float) -> tuple[Policy, float]:
    """The one rung that is forecast to spend the budget, and its bytes: the exact frame's if none is fine enough."""
    survey, policy = forecaster.survey, forecaster.survey.policy
    forecasts = [forecaster((rung,)) for rung in reversed(range(len(policy.ladder)))]
    risks = np.log(np.maximum.accumulate([forecast.risks[0] for forecast in forecasts]) + 1e-12)

    def at_budget(values: Sequence[float]) -> float:
        return float(np.exp(np.interp(np.log(budget), risks, np.log(np.maximum(values, 1e-300)))))

    length = at_budget([forecast.costs[0] - forecaster.round_cost for forecast in forecasts])
    caps = (round(at_budget(policy.caps[::-1])),) if policy.caps else ()
    rung = replace(policy, ladder=(min(at_budget(policy.ladder[::-1]), policy.ladder[0]),), caps=caps)
    return rung, length if risks[0] <= np.log(budget) else max(length, float(survey.exact_lengths.mean()))


def _moved(policy: Policy, factor: float) -> Policy:
    caps = tuple(math.ceil(cap * factor**_CAP_POWER) for cap in policy.caps)
    return replace(policy, ladder=(policy.ladder[0] * factor,), caps=caps)


def one_round_stages(policy: Policy, targets: Iterable[float], grain: float = 0.0) -> list[Stage]:
    return [Stage(replace(policy, ladder=(target,)), StopRule(grain=grain), TAUS[:1]) for target in targets]


def _even_ladders(exact: int, max_rounds: int) -> Iterator[Rungs]:
    for stride in (2, 3, 5, 8):
        for first in range(0, exact, 2):
            lossy = tuple(range(first, exact, stride))
            yield (*lossy[: max_rounds - 1], exact)
            if len(lossy) >= max_rounds:
                yield lossy[:max_rounds]


def _descend(rungs: Rungs, price: Callable[[Rungs], float], exact: int, max_rounds: int) -> Rungs:
    """Move, drop or add one rung at a time, while that lowers the price."""
    while True:
        chosen = set(rungs)
        nearby = [chosen ^ {rung} for rung in range(exact + 1)]
        nearby += [chosen - {rung} | {rung + step} for rung in rungs for step in (-2, -1, 1, 2)]
        allowed = (each for each in nearby if 2 <= len(each) <= max_rounds and min(each) >= 0 and max(each) <= exact)
        best = min((tuple(sorted(each)) for each in allowed), key=price, default=rungs)
        if price(best) >= price(rungs):
            return rungs
        rungs = best
