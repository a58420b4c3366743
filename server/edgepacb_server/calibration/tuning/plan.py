"""The plan that tuning makes: the codec, its parameters, the ladder, the stop rule and the order of τ."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from edgepacb.codecs import CODECS
from edgepacb.frames import FrameSpec
from edgepacb.policy import Policy, current_version
from edgepacb_server.arrays import Floats
from edgepacb_server.bundle.goal import Goal
from edgepacb_server.bundle.stop_rule import StopRule
from edgepacb_server.calibration.fixed_sequence import Stage
from edgepacb_server.calibration.tuning.effort import Effort
from edgepacb_server.calibration.tuning.forecast import fit_forecaster
from edgepacb_server.calibration.tuning.grain import helpful_grain
from edgepacb_server.calibration.tuning.ladder import TAUS, Candidate, one_round_plan, one_round_stages, refining_plan
from edgepacb_server.calibration.tuning.screening import OPUS_TARGETS, advise_on_opus, better_codec
from edgepacb_server.calibration.tuning.survey import in_bytes, learned_policy, survey, useful_targets
from edgepacb_server.inference.subset import Subset

_FEWEST_OF_A_CLASS = 3  # with fewer, tuning cannot see what compression does to that class
_FEW_ROUNDS = 2  # with more, a codec that sends each round afresh cannot beat the embedded one
_UNLIKE_CHANNELS = 2.0  # the ratio of spreads from which scaling the channels is tried


def tune(tuning: Subset, goal: Goal, budgets: dict[int | None, float]) -> list[Stage]:
    """The settings to test, from safe to bold."""
    counts = [int(tuning.members(column).sum()) for column in goal.protect]
    if min([len(tuning), *counts]) < _FEWEST_OF_A_CLASS:
        return _untuned(tuning.predictor.spec, goal)

    effort = Effort.of(tuning, goal, budgets)
    protected = [column for column in budgets if column is not None]

    def plan_for(spec: FrameSpec, codec: str, targets: list[float], relative: bool) -> Candidate:
        policy = learned_policy(tuning, spec, codec, targets, relative)
        grain = helpful_grain(tuning, replace(policy, ladder=(targets[len(targets) // 2],)))
        if _suits_byte_rungs(tuning, policy, goal):
            policy = in_bytes(policy, tuning)
        surveyed = survey(effort.frames, policy, protected, grain)
        forecaster = fit_forecaster(surveyed, _stakes(effort.frames, budgets), goal.round_cost)
        if goal.max_rounds == 1:
            return one_round_plan(forecaster, budgets[None])
        return refining_plan(forecaster, budgets[None], goal.max_rounds, effort)

    if goal.codec == "opus":
        return plan_for(tuning.predictor.spec, "opus", OPUS_TARGETS, True).stages
    plans = [
        plan_for(spec, goal.codec or "embedded", useful_targets(tuning, spec, relative, effort.targets), relative)
        for spec, relative in _measures(tuning)
    ]
    best = min(plans, key=lambda plan: plan.cost)
    if goal.codec is None and goal.max_rounds <= _FEW_ROUNDS:
        policy = best.stages[0].policy
        if rival := better_codec(tuning, replace(policy, ladder=(best.target,)), CODECS):
            targets = (best.target * 2.0 ** np.arange(2, -4, -1)).tolist()
            best = min(best, plan_for(policy.spec, rival, targets, policy.relative), key=lambda plan: plan.cost)
    if goal.codec is None:
        spec = tuning.predictor.spec
        advise_on_opus(spec, best.cost, lambda targets: plan_for(spec, "opus", targets, True).cost)
    return best.stages


def _suits_byte_rungs(tuning: Subset, policy: Policy, goal: Goal) -> bool:
    """Whether rungs should end at numbers of bytes.

    At one σ², a busy photograph takes many times the bytes of a plain one, and its answer is no safer for them.
    """
    photographs = tuning.costly and (policy.spec.kind, policy.spec.dtype) == ("image", "uint8")
    return photographs and policy.codec.embedded and goal.max_rounds > _FEW_ROUNDS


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


def _stakes(tuning: Subset, budgets: dict[int | None, float]) -> Floats:
    """A protected frame's flip uses up its class's budget as fast as this many flips use up the overall one."""
    stakes = np.ones(len(tuning))
    for column, budget in budgets.items():
        if column is not None:
            members = tuning.members(column)
            stakes[members] = np.maximum(stakes[members], budgets[None] / (budget * members.mean()))
    return stakes


def _untuned(spec: FrameSpec, goal: Goal) -> list[Stage]:
    """A plan that needs no data: targets relative to each frame's variance, and the margin over σ_c as confidence."""
    codec = goal.codec or "embedded"
    policy = Policy(spec, codec, (0.0,), current_version(codec), relative=True)
    if goal.max_rounds == 1:
        return one_round_stages(policy, (2.0**power for power in range(-20, 0)))
    lossy = min(goal.max_rounds - 1, 7)
    targets = 0.01 * 3.5 ** ((lossy - 1) / 2 - np.arange(lossy))
    return [Stage(replace(policy, ladder=(*targets.tolist(), 0.0)), StopRule(), TAUS)]
