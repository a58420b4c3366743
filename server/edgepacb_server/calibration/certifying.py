"""Certification of fitted frames: split, tune, test, and write down what was proved."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgepacb.frames import Frame
from edgepacb_server import bounds
from edgepacb_server.arrays import Ints
from edgepacb_server.bundle import Bundle
from edgepacb_server.bundle.certificate import (
    ESTIMATE_ASSUMPTIONS,
    GROUP_ASSUMPTIONS,
    KEYFRAME_ASSUMPTION,
    Certificate,
    ErrorRate,
    Protection,
)
from edgepacb_server.bundle.goal import Goal
from edgepacb_server.bundle.predictor import Predictor
from edgepacb_server.calibration.cap import fixed_length_plan, tested_caps
from edgepacb_server.calibration.fixed_sequence import Setting, Stage, run_in_order
from edgepacb_server.calibration.groups import Picks
from edgepacb_server.calibration.split import Split, require_frames, split, unsplit
from edgepacb_server.calibration.tuning.ladder import TAUS
from edgepacb_server.calibration.tuning.paper import paper_plan
from edgepacb_server.calibration.tuning.plan import tune
from edgepacb_server.calibration.tuning.video import cautious_start, video_plan
from edgepacb_server.calibration.usual import usual_signs
from edgepacb_server.calibration.vacuity import coverage_warnings, require_variety
from edgepacb_server.inference.evidence import Evidence, Point
from edgepacb_server.inference.replay import Endings
from edgepacb_server.inference.subset import Subset
from edgepacb_server.tasks.base import Answers


def certify(predictor: Predictor, frames: Frame, goal: Goal, *, dependence: Sequence[str] = ()) -> Bundle:
    """Certify a policy on fitted frames that are taken to be independent, or raise a CertificationError if too few."""
    require_frames(len(frames), goal)
    return examine(Subset.whole(predictor, frames), goal, dependence=dependence).bundle


def examine(whole: Subset, goal: Goal, *, truths: Ints | None = None, dependence: Sequence[str] = ()) -> Evidence:
    """A certified bundle with its evidence, or with any warning of `dependence`, an estimate.

    `whole` is every frame, or the `Picks` of all groups. `truths` has each calibration frame's true column.
    """
    require_variety(whole, goal)
    one_video = goal.video and not isinstance(whole, Picks)
    parts = unsplit(whole, goal) if one_video else split(whole, goal, in_blocks=bool(dependence))
    if goal.video and not len(parts.tuning):
        plan, paper = [Stage(*cautious_start(whole.predictor.spec, goal), TAUS)], None
    elif goal.video:
        plan, paper = video_plan(parts.tuning, goal, parts.budgets, held_out=not one_video), None
    elif goal.method == "pac-bayes":
        plan, paper = paper_plan(whole, parts.tuning, goal)
    else:
        plan, paper = tune(parts.tuning, goal, parts.budgets), None
    if goal.max_bytes:
        plan = fixed_length_plan(plan[0], parts)
    chosen, curve = _cheapest(plan, parts, goal.round_cost)
    caps = tested_caps(chosen, parts, goal) if goal.max_bytes else ()

    exact_length = float(parts.tested[: 100 if whole.costly else 1000].exact_lengths().mean())
    free_to_choose = goal.codec is None and paper is None
    if chosen is None or (free_to_choose and chosen.point.cost(goal.round_cost) >= exact_length + goal.round_cost):
        chosen = _lossless(parts, goal)
        exact_length = chosen.point.code_length

    certificate = _certificate(chosen, parts, goal, exact_length)
    uncovered = [] if certificate.exact else coverage_warnings(whole, goal, parts.constraints)
    certificate = replace(certificate, warnings=(*dependence, *uncovered), packet_caps=caps)
    if goal.max_rounds == 1 and not (goal.video or certificate.exact):
        certificate = replace(certificate, usual=usual_signs(chosen, parts.tested))
    if isinstance(whole, Picks):
        assumptions = GROUP_ASSUMPTIONS + (KEYFRAME_ASSUMPTION,) * certificate.video
        certificate = replace(certificate, groups=len(whole), assumptions=assumptions)
    independent = not (dependence or one_video)
    if not (independent or certificate.exact):  # exact frames cannot flip, however they depend on each other
        certificate = replace(certificate, estimate=True, bound=1.0, assumptions=ESTIMATE_ASSUMPTIONS)
    certificate = replace(certificate, mean_audit_length=certificate.audit_share * exact_length)
    if paper and independent:
        lowered = not all(point.passed for point in curve)
        certificate = replace(certificate, paper=replace(paper, target=chosen.policy.ladder[0], forced_lower=lowered))
    if truths is not None and independent:
        certificate = replace(certificate, error_rate=_error_rate(whole.answers, truths[whole.positions], certificate))
    bundle = Bundle(whole.predictor, chosen.policy, chosen.stop, goal, certificate)
    return Evidence(bundle, parts.tested, chosen.endings, curve)


def _cheapest(plan: list[Stage], parts: Split, round_cost: float) -> tuple[Setting | None, list[Point]]:
    """Of the settings that passed, and the points of all."""
    best, least, curve = None, np.inf, []
    for setting in run_in_order(plan, parts.tested, parts.constraints):
        curve.append(setting.point)
        cost = setting.point.cost(round_cost)
        if setting.point.passed and cost <= least:
            best, least = setting, cost
    return best, curve


def _lossless(parts: Split, goal: Goal) -> Setting:
    """The exact frame cannot flip, so it needs no test. This is why, with no cap, something always certifies."""
    tested = parts.tested
    bundle = Bundle.exact(tested.predictor, goal)
    endings = Endings(tested.answers, tested.exact_lengths(), np.ones(len(tested), np.int64))
    point = Point.of(endings, np.zeros(len(tested), bool), parts.constraints[0].members, passed=True)
    return Setting(bundle.policy, bundle.stop, endings, point)


def _certificate(chosen: Setting, parts: Split, goal: Goal, exact_length: float) -> Certificate:
    predictor, overall = parts.tested.predictor, parts.constraints[0]
    flips = {
        limit.column: int(parts.tested.losses(chosen.endings.answers, limit.column)[limit.members].sum())
        for limit in parts.constraints
    }
    protected = tuple(
        Protection(column, predictor.classes(column).name, eta, int(members.sum()), flips[column], allowed)
        for column, eta, members, allowed, proves in parts.constraints
        if column is not None and proves
    )
    return Certificate(
        eta=goal.eta,
        delta=goal.delta,
        bound=bounds.clopper_pearson_upper(overall.allowed, overall.frames, goal.delta),
        method=goal.method,
        frames=overall.frames,
        flips=flips[None],
        allowed=overall.allowed,
        tuning_frames=len(parts.tuning),
        protected=protected,
        mean_code_length=chosen.point.code_length,
        mean_rounds=chosen.point.rounds,
        mean_exact_length=exact_length,
        mean_audit_length=0.0,
        audit_rate=goal.audit_rate,
        exact=chosen.policy.ladder == (0.0,),
        model_digest=predictor.model.digest,
        policy_digest=chosen.policy.digest,
        video=chosen.policy.video,
        task=predictor.task.name,
        flip="" if predictor.task.name == "classify" else predictor.task.describe(predictor.classes),
    )


def _error_rate(originals: Answers, truths: Ints, certificate: Certificate) -> ErrorRate:
    """A label is wrong after compression only if it was wrong before or flipped.

    Counting wrong labels after compression would not do, since the setting was chosen on those frames. The originals'
    errors owe nothing to tuning, so every frame counts, or every group's pick.
    """
    errors = sum(answer.classes[0] != truth for answer, truth in zip(originals, truths.tolist(), strict=True))
    original = bounds.clopper_pearson_upper(errors, len(truths), certificate.delta)
    return ErrorRate(len(truths), errors, certificate.delta, original, bounds.noisy_risk(original, certificate.bound))
