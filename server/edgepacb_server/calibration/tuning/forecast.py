"""Fits the stop rule, and forecasts the flips and bytes of a ladder.

A few hundred frames hold too few flips at any one setting to compare ladders by counting. A logistic model of the
flips at all surveyed targets gives every frame a probability, and those compare smoothly. Nothing here needs to be
right for the certificate to hold: a poor forecast only costs bytes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_expit

from edgepacb_server.arrays import Flags, Floats, Ints
from edgepacb_server.bundle.stop_rule import StopRule
from edgepacb_server.calibration.tuning.survey import Rounds, Survey

_RIDGE = 0.3
_RIDGE_WITH_MOVES = 10.0  # there are more weights then, and each frame stands in four times as many examples
_NEWTON_STEPS = 30
_STEPS = (1, 2, 4)  # between the rungs from which the weight of a move is learned


class Forecast(NamedTuple):
    """Means over frames as τ falls, from the safest setting to the boldest."""

    stop: StopRule
    taus: Floats
    risks: Floats
    costs: Floats  # payload, plus the cost of the rounds

    def cost_at(self, risk: float) -> float:
        """The least cost within this risk; infinite if even the safest setting exceeds it."""
        return float(self.costs[self.risks <= risk].min(initial=np.inf))

    def tau_at(self, risk: float) -> float:
        return float(self.taus[self.risks <= risk].min(initial=np.inf))


@dataclass(frozen=True)
class Forecaster:
    """A model of the tuning frames' flips, which gives any ladder's forecast."""

    survey: Survey
    stop: StopRule  # without the costs of going on, which belong to a ladder
    round_cost: float

    def __call__(self, rungs: Sequence[int]) -> Forecast:
        signs, _, lossy = self.survey.rounds(rungs)
        lengths = signs.code_lengths.reshape(lossy.shape)
        odds = np.where(lossy, self.stop.log_odds(signs).reshape(lossy.shape), np.inf)
        stop = self._with_costs(lengths)
        confidence = odds + stop.log_cost(signs).reshape(lossy.shape)
        costs = lengths + self.round_cost * np.arange(1, len(rungs) + 1)
        return Forecast(stop, *_sweep(confidence, expit(-odds), costs))

    def _with_costs(self, lengths: Ints) -> StopRule:
        """Each next round's cost as a line in the bytes so far, by least squares, kept positive and rising."""
        so_far, further = lengths[:, :-1], np.diff(lengths)
        before, after = so_far.mean(axis=0), further.mean(axis=0)
        slopes = np.mean((so_far - before) * further, axis=0) / (so_far.var(axis=0) + 1e-9)
        growths = np.clip(slopes, 0, after.clip(0) / (before + 1e-9))
        fixed = (after - growths * before).clip(0) + self.round_cost + 1
        return replace(self.stop, fixed_costs=(*fixed.tolist(), 1.0), growths=(*growths.tolist(), 0.0))


def _sweep(confidence: Floats, risks: Floats, costs: Floats) -> tuple[Floats, Floats, Floats]:
    """Each τ at which some frame stops a round sooner, with the mean risk and cost from there down."""
    hurdles = np.maximum.accumulate(confidence, axis=1)[:, :-1].ravel()
    order = np.argsort(-hurdles, kind="stable")
    taus = np.append(np.inf, hurdles[order])
    settled = np.append(taus[1:] != taus[:-1], True)

    def means(values: Floats) -> Floats:
        changes = -np.diff(values, axis=1).ravel()[order]
        totals: Floats = np.cumsum(np.append(values[:, -1].sum(), changes))[settled] / len(values)
        return totals

    return taus[settled], means(risks), means(costs)


def fit_forecaster(survey: Survey, stakes: Floats, round_cost: float) -> Forecaster:
    """`stakes` says how many ordinary flips a flip of each tuning frame is worth."""
    targets = survey.policy.ladder
    reached = survey.trace.sigma2[survey.trace.sigma2 > 0]
    stop = StopRule(
        margin_unit=float(np.median(survey.originals.margins)) or 1.0,
        noise_unit=float(np.exp(np.mean(np.log(reached if survey.policy.caps and reached.size else targets)))),
        protected=survey.protected,
        grain=survey.grain,
    )
    ladders = [[rung] for rung in range(len(targets))]
    if survey.originals.predictor.task.tracks_moves:
        stop = stop.heeding_moves()
        ladders += [[rung - step, rung] for step in _STEPS for rung in range(step, len(targets))]
    examples = [_examples(survey.rounds(rungs), stop, stakes) for rungs in ladders]
    features, flipped, weights = (np.concatenate(column) for column in zip(*examples, strict=True))
    ridge = _RIDGE_WITH_MOVES if stop.heeds_moves else _RIDGE
    fitted = logistic(features, ~flipped, weights, np.array(stop.weights), ridge)
    return Forecaster(survey, replace(stop, weights=tuple(fitted.tolist())), round_cost)


def _examples(rounds: Rounds, stop: StopRule, stakes: Floats) -> tuple[Floats, Flags, Floats]:
    """From a ladder's last rung: each lossy frame's features, whether it flipped, and its weight."""
    lossy, flipped = rounds.lossy[:, -1], rounds.flipped[:, -1]
    features = np.column_stack(stop.features(rounds.signs)).reshape(*rounds.lossy.shape, -1)[:, -1]
    return features[lossy], flipped[lossy], np.where(flipped, stakes, 1)[lossy]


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
