"""The price of each η, forecast from the tuning frames alone.

Every η that the sample suffices for sets the same frames aside to tune on. No tested frame has a say in the forecast,
so choosing an η from it leaves that η's certificate true.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from edgepacb.net import billing
from edgepacb_server.bounds.ledger import audit_share, default_slack, slack_for_rate
from edgepacb_server.bundle.goal import Goal
from edgepacb_server.calibration.groups import Picks
from edgepacb_server.calibration.split import Budgets, budgets_at, frames_lacking, split, unsplit
from edgepacb_server.calibration.tuning.effort import Effort
from edgepacb_server.calibration.tuning.forecast import fit_forecaster, wary
from edgepacb_server.calibration.tuning.ladder import one_round_policy
from edgepacb_server.calibration.tuning.plan import can_tune, cheapest_plan, own_surveys
from edgepacb_server.calibration.tuning.screening import StandardCodecs, around
from edgepacb_server.calibration.tuning.survey import Survey, survey
from edgepacb_server.calibration.tuning.video import FINEST_QUALITY, BaseSearch
from edgepacb_server.inference.price import Price
from edgepacb_server.inference.subset import Subset

ETAS = (0.1, 0.05, 0.02, 0.01, 0.005)

_STANDARD_FRAMES, _COSTLY_STANDARD_FRAMES = 300, 75
_HANDICAP = 1.5  # a standard codec is expected to need its header, and this many times one round's bytes

_Forecast = tuple[float, float, tuple[str, float] | None]  # bytes, rounds, and the best standard codec with its bytes


def price_list(whole: Subset, goal: Goal, *, dependent: bool) -> list[Price]:
    """A price for each of `ETAS`, from the lowest, in place of the goal's. Empty if there can be no forecast."""
    goals = [replace(goal, eta=eta) for eta in ETAS]
    if frames_lacking(len(whole), goals[0]) or goal.method != "measured":
        return []
    one_video = goal.video and not isinstance(whole, Picks)
    parts = unsplit(whole, goals[0]) if one_video else split(whole, goals[0], in_blocks=dependent)
    if not can_tune(parts.tuning, goal):
        return []
    lacking = [frames_lacking(len(whole), each, tuned=not one_video) for each in goals]
    budgets = [budgets_at(parts, each, more) for each, more in zip(goals, lacking, strict=True)]
    forecast = partial(_of_video, certifying=not one_video) if goal.video else _of_frames
    forecasts = forecast(parts.tuning, goals, budgets)
    exact = float(parts.tuning.spread(50).exact_lengths().mean())
    prices: list[Price] = []
    for each, more, (length, rounds, standard) in zip(goals, lacking, forecasts, strict=True):
        if length >= exact and (goal.codec is None or length == float("inf")):
            length, rounds = exact, 1.0
        codec, its_length = standard if standard and standard[1] < exact else (None, None)
        prices.insert(0, Price(each.eta, length, rounds, _billed(each, length, rounds, exact), codec, its_length, more))
    return prices


def _of_frames(tuning: Subset, goals: list[Goal], budgets: list[Budgets]) -> Iterator[_Forecast]:
    """One set of surveys serves every η."""
    efforts = [Effort.of(tuning, goal, each) for goal, each in zip(goals, budgets, strict=True)]
    surveys = own_surveys(tuning, replace(goals[0], max_bytes=None), efforts[-1])
    standards = _standard_surveys(tuning, surveys, budgets)
    for goal, allowed, effort in zip(goals, budgets, efforts, strict=True):
        aims = allowed | {None: wary(allowed[None], len(efforts[-1].frames))}
        plan = cheapest_plan(surveys, goal, aims, effort)
        rivals = [(each.policy.codec_name, _in_one_round(each, aims)) for each in standards]
        rival = min(rivals, key=lambda pair: pair[1], default=None)
        if rival and goal.codec is None and rival[1] + goal.round_cost < plan.cost(goal.round_cost):
            yield rival[1], 1.0, rival
        else:
            yield plan.length, plan.rounds, rival


def _standard_surveys(tuning: Subset, own: list[Survey], budgets: list[Budgets]) -> list[Survey]:
    """Of the codecs that look best for a loose η and for a tight one; for large frames, one for all."""
    codecs, found = StandardCodecs(tuning), {}
    for aims in [budgets[1]] if tuning.costly else [budgets[0], budgets[-2]]:
        length = codecs.shortest() + _HANDICAP * min(_in_one_round(each, aims) for each in own)
        if best := codecs.best_within(length):
            found[best.digest] = best
    some = tuning.spread(_COSTLY_STANDARD_FRAMES if tuning.costly else _STANDARD_FRAMES)
    return [survey(some, around(each)) for each in found.values()]


def _in_one_round(surveyed: Survey, budgets: Budgets) -> float:
    return one_round_policy(fit_forecaster(surveyed, budgets, 0.0), budgets[None])[1]


def _of_video(tuning: Subset, goals: list[Goal], budgets: list[Budgets], *, certifying: bool) -> Iterator[_Forecast]:
    """Each η keeps the loosest one's family of bases, which spares most replays."""
    base = None
    for goal, allowed in zip(goals, budgets, strict=True):
        if base or goal is goals[0]:
            base = BaseSearch(tuning, goal, allowed, certifying=certifying).cheapest(FINEST_QUALITY, like=base)
        yield float(base.trace.code_lengths.mean() if base else "inf"), 1.0, None


def _billed(goal: Goal, length: float, rounds: float, exact: float) -> float:
    audits = 0.0
    if length < exact and goal.audit_rate != 0:
        asked = goal.audit_rate and slack_for_rate(goal.eta, goal.delta, goal.audit_rate)
        audits = audit_share(goal.eta, goal.delta, int(asked or default_slack(goal.eta, goal.delta, length, exact)))
    return billing.forecast(length + audits * exact, rounds)
