"""The plan that tuning makes: the codec, its parameters, the ladder, the stop rule and the order of τ."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from edgepacb.frames import FrameSpec
from edgepacb.policy import Policy, current_version
from edgepacb_server.bundle.goal import Goal
from edgepacb_server.bundle.stop_rule import StopRule
from edgepacb_server.calibration.fixed_sequence import Stage
from edgepacb_server.calibration.split import Budgets
from edgepacb_server.calibration.tuning.effort import Effort
from edgepacb_server.calibration.tuning.forecast import fit_forecaster
from edgepacb_server.calibration.tuning.grain import helpful_grain
from edgepacb_server.calibration.tuning.ladder import (
    TAUS,
    Candidate,
    one_round_plan,
    one_round_stages,
    refining_plan,
)
from edgepacb_server.calibration.tuning.screening import OPUS_TARGETS, advise_on_opus, around, promising_standard
from edgepacb_server.calibration.tuning.survey import Survey, in_bytes, learned_policy, survey, useful_targets
from edgepacb_server.inference.subset import Subset

_FEWEST_OF_A_CLASS = 3  # with fewer, tuning cannot see what compression does to that class
_FEW_ROUNDS = 2  # with more, refinement itself gives each frame the bytes that it needs
_UNLIKE_CHANNELS = 2.0  # the ratio of spreads from which scaling the channels is tried
_WORTH_ONE_ROUND = 1.1  # the factor by which it must beat a ladder, since its test has coarser steps


def tune(tuning: Subset, goal: Goal, budgets: Budgets) -> list[Stage]:
    """The settings to test, from safe to bold."""
    if not can_tune(tuning, goal):
        return _untuned(tuning.predictor.spec, goal)
    effort = Effort.of(tuning, goal, budgets)

    def cost(plan: Candidate) -> float:
        return plan.cost(goal.round_cost)

    def plan_for(policy: Policy) -> Candidate:
        return cheapest_plan([survey(effort.frames, policy)], goal, budgets, effort)

    best = cheapest_plan(own_surveys(tuning, goal, effort), goal, budgets, effort)
    if goal.codec is None:
        if rival := promising_standard(tuning, effort.frames, cost(best) - goal.round_cost, budgets[None]):
            best = min(best, plan_for(around(rival)), key=cost)
        spec = tuning.predictor.spec
        advise_on_opus(spec, cost(best), lambda aims: cost(plan_for(learned_policy(tuning, spec, "opus", aims, True))))
    return best.stages


def can_tune(tuning: Subset, goal: Goal) -> bool:
    return min([len(tuning), *(int(tuning.members(column).sum()) for column in goal.protect)]) >= _FEWEST_OF_A_CLASS


def own_surveys(tuning: Subset, goal: Goal, effort: Effort) -> list[Survey]:
    """Of the codec that the user named, or else the embedded code, under each way of ending a rung that may win."""
    if goal.codec == "opus":
        return [survey(effort.frames, learned_policy(tuning, tuning.predictor.spec, "opus", OPUS_TARGETS, True))]
    found = []
    for spec, relative in _measures(tuning):
        targets = useful_targets(tuning, spec, relative, effort.targets)
        policy = learned_policy(tuning, spec, goal.codec or "embedded", targets, relative)
        grain = helpful_grain(tuning, replace(policy, ladder=(targets[len(targets) // 2],)))
        found += [survey(effort.frames, each, grain) for each in _rung_kinds(tuning, policy, goal)]
    return found


def cheapest_plan(surveys: list[Survey], goal: Goal, budgets: Budgets, effort: Effort) -> Candidate:
    """One round is always among the choices, so that allowing more never costs more."""
    forecasters = [fit_forecaster(each, budgets, goal.round_cost) for each in surveys]
    single = min((one_round_plan(each, budgets[None]) for each in forecasters), key=lambda plan: plan.price)
    if goal.max_rounds == 1:
        return single
    ladders = (refining_plan(each, budgets[None], goal.max_rounds, effort) for each in forecasters)
    ladder = min(ladders, key=lambda plan: plan.price)
    return single if _WORTH_ONE_ROUND * single.cost(goal.round_cost) < ladder.cost(goal.round_cost) else ladder


def _rung_kinds(tuning: Subset, policy: Policy, goal: Goal) -> Iterator[Policy]:
    """`policy` with rungs that end at σ² targets, at numbers of bytes, or both.

    At one σ², a busy photograph takes many times the bytes of a plain one, and its answer is no safer for them.
    """
    few = goal.max_rounds <= _FEW_ROUNDS
    by_bytes = policy.codec.embedded and not (policy.relative or goal.max_bytes) and (few or tuning.photographs)
    if few or not by_bytes:
        yield policy
    if by_bytes:
        yield in_bytes(policy, tuning)


def _measures(tuning: Subset) -> Iterator[tuple[FrameSpec, bool]]:
    """The ways of measuring error that are worth a survey: a spec, and whether targets are relative."""
    spec = tuning.predictor.spec
    yield spec, False
    if spec.kind == "image" and spec.dtype == "uint8":
        return
    yield spec, True
    spreads = np.median([frame.reshape(-1, spec.channels).std(axis=0, dtype=float) for frame in tuning.each()], axis=0)
    varied = spreads[spreads > 0]
    if varied.size and np.isfinite(varied).all() and varied.max() > _UNLIKE_CHANNELS * varied.min():
        scaled = replace(spec, scales=tuple(float(f"{spread or varied.min():.3g}") for spread in spreads))
        yield scaled, False
        yield scaled, True


def _untuned(spec: FrameSpec, goal: Goal) -> list[Stage]:
    """A plan that needs no data: targets relative to each frame's variance, and the margin over σ_c as confidence."""
    codec = goal.codec or "embedded"
    policy = Policy(spec, codec, (0.0,), current_version(codec), relative=True)
    if goal.max_rounds == 1:
        return one_round_stages(policy, (2.0**power for power in range(-20, 0)))
    lossy = min(goal.max_rounds - 1, 7)
    targets = 0.01 * 3.5 ** ((lossy - 1) / 2 - np.arange(lossy))
    return [Stage(replace(policy, ladder=(*targets.tolist(), 0.0)), StopRule(), TAUS)]
