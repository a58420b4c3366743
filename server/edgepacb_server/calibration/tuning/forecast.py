"""Fits the stop rule, and forecasts the flips and bytes of a ladder.

A few hundred frames hold too few flips at any one setting to compare ladders by counting. A logistic model of the
flips at all surveyed targets gives every frame a probability, and those compare smoothly. Nothing here needs to be
right for the certificate to hold: a poor forecast only costs bytes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit, log_expit

from edgepacb_server.arrays import Flags, Floats, Ints
from edgepacb_server.bundle.stop_rule import StopRule
from edgepacb_server.calibration.split import Budgets
from edgepacb_server.calibration.tuning.survey import Survey

_RIDGE = 0.3
_RIDGE_WITH_MOVES = 10.0  # there are more weights then, and each frame stands in four times as many examples
_RIDGE_OF_A_CLASS = 1.0  # towards the model of all flips, since a class may have few frames
_UNSEEN_LOSSES = 2.0  # with this many, forecasts on ECG windows were about as often high as low
_NEWTON_STEPS = 30
_STEPS = (1, 2, 4)  # between the rungs from which the weight of a move is learned


class Forecast(NamedTuple):
    """Means over frames as τ falls, from the safest setting to the boldest."""

    stop: StopRule
    taus: Floats
    risks: Floats  # of a flip, or where a class's budget is the tighter, as near to the overall budget as that
    costs: Floats  # payload, plus the cost of the rounds
    rounds: Floats

    def cost_at(self, risk: float) -> float:
        """The least cost within this risk; infinite if even the safest setting exceeds it."""
        return float(self.costs[self.risks <= risk].min(initial=np.inf))

    def rounds_at(self, risk: float) -> float:
        """At the setting that gives `cost_at`."""
        return float(self.rounds[np.where(self.risks <= risk, self.costs, np.inf).argmin()])

    def tau_at(self, risk: float) -> float:
        return float(self.taus[self.risks <= risk].min(initial=np.inf))


class LossModel(NamedTuple):
    """A model of the losses that count against one budget."""

    scales: Floats  # of each frame's chance of a loss, so that a mean at the overall budget spends this one
    refined: Floats  # weights of the stop rule's features, for the log-odds against a loss
    unrefined: Floats  # fitted to first rounds alone, for a policy that has no others


@dataclass(frozen=True)
class Forecaster:
    """A model of the tuning frames' flips, which gives any ladder's forecast."""

    survey: Survey
    stop: StopRule  # without the costs of going on, which belong to a ladder
    limits: list[LossModel]
    round_cost: float

    def __call__(self, rungs: Sequence[int]) -> Forecast:
        signs, _, lossy = self.survey.rounds(rungs)
        lengths = signs.code_lengths.reshape(lossy.shape)
        stop, features = self._with_costs(lengths), np.array(self.stop.features(signs))

        def odds(weights: Floats) -> Floats:
            return np.where(lossy, (weights @ features[: len(weights)]).reshape(lossy.shape), np.inf)

        confidence = odds(np.array(stop.weights)) + stop.log_cost(signs).reshape(lossy.shape)
        rounds = np.broadcast_to(np.arange(1.0, len(rungs) + 1), lossy.shape)
        chances = (
            scales[:, np.newaxis] * expit(-odds(refined if len(rungs) > 1 else unrefined))
            for scales, refined, unrefined in self.limits
        )
        taus, costs, mean_rounds, *risks = _sweep(confidence, lengths + self.round_cost * rounds, rounds, *chances)
        return Forecast(stop, taus, np.max(risks, axis=0), costs, mean_rounds)

    def _with_costs(self, lengths: Ints) -> StopRule:
        """Each next round's cost as a line in the bytes so far, by least squares, kept positive and rising."""
        so_far, further = lengths[:, :-1], np.diff(lengths)
        before, after = so_far.mean(axis=0), further.mean(axis=0)
        slopes = np.mean((so_far - before) * further, axis=0) / (so_far.var(axis=0) + 1e-9)
        growths = np.clip(slopes, 0, after.clip(0) / (before + 1e-9))
        fixed = (after - growths * before).clip(0) + self.round_cost + 1
        return replace(self.stop, fixed_costs=(*fixed.tolist(), 1.0), growths=(*growths.tolist(), 0.0))


def _sweep(confidence: Floats, *outcomes: Floats) -> list[Floats]:
    """Each τ at which some frame stops a round sooner, with the mean of each outcome from there down."""
    hurdles = np.maximum.accumulate(confidence, axis=1)[:, :-1].ravel()
    order = np.argsort(-hurdles, kind="stable")
    taus = np.append(np.inf, hurdles[order])
    settled = np.append(taus[1:] != taus[:-1], True)

    def means(values: Floats) -> Floats:
        changes = -np.diff(values, axis=1).ravel()[order]
        totals: Floats = np.cumsum(np.append(values[:, -1].sum(), changes))[settled] / len(values)
        return totals

    return [taus[settled], *map(means, outcomes)]


def fit_forecaster(survey: Survey, budgets: Budgets, round_cost: float) -> Forecaster:
    """A class that none of the surveyed frames has is left out."""
    targets, frames = survey.policy.ladder, survey.originals
    shown = (column for column in budgets if column is not None and frames.members(column).any())
    survey = replace(survey, protected=tuple(sorted(shown)))
    reached = survey.trace.sigma2[survey.trace.sigma2 > 0]
    stop = StopRule(
        margin_unit=float(np.median(frames.margins)) or 1.0,
        noise_unit=float(np.exp(np.mean(np.log(reached if survey.policy.caps and reached.size else targets)))),
        protected=survey.protected,
        grain=survey.grain,
    )
    ladders = [[rung] for rung in range(len(targets))]
    first = later = _Examples.of(survey, stop, ladders, _RIDGE)
    if frames.predictor.task.tracks_moves:
        stop = stop.heeding_moves()
        ladders += [[rung - step, rung] for step in _STEPS for rung in range(step, len(targets))]
        later = _Examples.of(survey, stop, ladders, _RIDGE_WITH_MOVES)

    everyone = np.ones(len(frames), bool)
    refined = later.fit(survey.flipped, everyone)
    limits = [LossModel(everyone * 1.0, refined, refined if first is later else first.fit(survey.flipped, everyone))]
    stakes = np.ones(survey.flipped.shape)  # how many ordinary flips each is worth
    for column in survey.protected:
        members, lost = frames.members(column), survey.lost(column)
        scales = members * budgets[None] / (wary(budgets[column], members.sum()) * members.mean())
        stakes = np.maximum(stakes, lost * scales[:, np.newaxis])
        weights = later.fit(lost, members, refined)
        unrefined = weights if first is later else first.fit(lost, members, limits[0].unrefined)
        limits.append(LossModel(scales, weights, unrefined))
    weights = later.fit(survey.flipped, everyone, stakes=stakes) if survey.protected else refined
    return Forecaster(survey, replace(stop, weights=tuple(weights.tolist())), limits, round_cost)


def wary(budget: float, frames: int) -> float:
    """The forecast rate at which a budget is really spent. A model that is fitted to few losses underrates them."""
    return budget * (budget * frames) / (budget * frames + _UNSEEN_LOSSES)


class _Examples(NamedTuple):
    """The stop rule's features of each lossy frame at the last rung of some ladders, and where each is surveyed."""

    features: Floats
    rows: Ints
    rungs: Ints
    prior: Floats
    ridge: float

    @classmethod
    def of(cls, survey: Survey, stop: StopRule, ladders: list[list[int]], ridge: float) -> Self:
        parts = []
        for rungs in ladders:
            signs, _, lossy = survey.rounds(rungs)
            rows = np.flatnonzero(lossy[:, -1])
            features = np.column_stack(stop.features(signs)).reshape(*lossy.shape, -1)[rows, -1]
            parts.append((features, rows, np.full(len(rows), rungs[-1])))
        features, rows, lasts = map(np.concatenate, zip(*parts, strict=True))
        return cls(features, rows, lasts, np.array(stop.weights), ridge)

    def fit(self, lost: Flags, counted: Flags, near: Floats | None = None, stakes: Floats | None = None) -> Floats:
        """The weights of the log-odds against a loss, among the `counted` frames."""
        kept = counted[self.rows]
        at = self.rows[kept], self.rungs[kept]
        weights = np.ones(len(at[0])) if stakes is None else np.where(lost, stakes, 1)[at]
        prior, ridge = (self.prior, self.ridge) if near is None else (near, _RIDGE_OF_A_CLASS)
        return logistic(self.features[kept], ~lost[at], weights, prior, ridge)


def logistic(features: Floats, outcomes: Flags, weights: Floats, prior: Floats, ridge: float = _RIDGE) -> Floats:
    """Newton's method with a ridge towards `prior`, which is what remains where there are no flips to learn from."""

    def loss(coefficients: Floats) -> float:
        fit = log_expit(np.where(outcomes, 1, -1) * (features @ coefficients))
        return float(ridge / 2 * np.sum((coefficients - prior) ** 2) - weights @ fit)

    best, least = prior, loss(prior)
    for _ in range(_NEWTON_STEPS):
        chances = expit(features @ best)
        gradient = features.T @ (weights * (chances - outcomes)) + ridge * (best - prior)
        curvature = (features.T * (weights * chances * (1 - chances))) @ features + ridge * np.eye(len(prior))
        step = np.linalg.lstsq(curvature, gradient)[0]
        trials = ((loss(tried), tried) for tried in (best - step / 2**halvings for halvings in range(20)))
        value, better = next((trial for trial in trials if trial[0] < least), (least, best))
        if least - value < 1e-3:
            break
        best, least = better, value
    return best
