"""Estimates and bounds of how often noise flips a vote ([A], section 5).

The noise is N(0, σ²I), and σ² is in the inputs' own units. A codec's error is not such noise: these functions can
propose a target for a codec, but only a count of real flips (`clopper_pearson_upper`) can certify it.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from edgepacb.errors import InputError
from edgepacb_server.arrays import Floats
from edgepacb_server.bounds import _checks as check
from edgepacb_server.bounds.divergence import pac_bayes_kl


def flip_probability(distances: ArrayLike, sigma2: ArrayLike) -> Floats:
    """Φ(−|distance|/σ): the chance that noise carries an input across a hyperplane at that distance ([A], Theorem 2).

    The arguments broadcast. An input on the hyperplane gives ½, the most there is. [A] prints ½(1 + erf), which is the
    chance of no flip.
    """
    size = np.abs(check.array("distances", distances))
    sigma = np.sqrt(check.array("sigma2", sigma2, least=0))
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return np.where(size == 0, 0.5, ndtr(-size / sigma))


def eta_linear(inputs: ArrayLike, weights: ArrayLike, sigma2: float, *, bias: float = 0.0) -> float:
    """η of the vote sign(w·x + b): the mean of `flip_probability` over `inputs`, of shape (m, d) ([A], Theorem 2).

    >>> round(eta_linear([[0.5, 0.25]], weights=[3, 4], sigma2=0.25), 4)
    0.1587
    """
    w = check.array("weights", weights, None)
    if not w.any():
        raise InputError("weights must not all be 0: such a vote has no boundary to cross")
    votes = check.array("inputs", inputs, None, len(w)) @ w + check.array("bias", bias)
    return float(flip_probability(votes / np.linalg.norm(w), sigma2).mean())


def eta_monte_carlo(
    predict: Callable[[Floats], ArrayLike], inputs: ArrayLike, sigma2: float, *, draws: int = 100, seed: int = 0
) -> float:
    """An unbiased estimate of η for any classifier, from `draws` noisy copies of each input ([A], Definitions 4 and 7).

    `predict` takes a batch like `inputs` and gives one label for each. For a real-valued vote, give its sign.
    """
    check.counts(draws=draws)
    clean = check.array("inputs", inputs)
    sigma = np.sqrt(check.array("sigma2", sigma2, least=0))
    labels = np.asarray(predict(clean))
    if labels.shape != clean.shape[:1]:
        raise InputError(f"predict must give one label for each input, but gave shape {labels.shape}")
    rng = np.random.default_rng(seed)
    noisy = (np.asarray(predict(clean + sigma * rng.standard_normal(clean.shape))) for _ in range(draws))
    return float(np.mean([np.mean(each != labels) for each in noisy]))


def b_eta(eta_s: float, m: int, kl: float, delta: float) -> float:
    """B_η, a bound on the true η under Gaussian noise, given its mean `eta_s` over `m` inputs ([A], Corollary 2).

    The inputs must be held out. [A] applies it to the training sample, where it fails: η thresholds an average over
    voters, so it is not the Gibbs risk of any posterior.
    """
    check.probabilities(eta_s=eta_s)
    check.non_negative(kl=kl)
    return pac_bayes_kl(eta_s, m, 2 * kl, delta)


def target_sigma2(distances: ArrayLike, eta: float, kl: float, delta: float) -> float:
    """σ_t², the largest noise variance whose B_η is at most `eta` ([A], section 7.2).

    `distances` are those of m held-out inputs from a linear vote's boundary, (w·x + b)/‖w‖. With several classes, give
    each input a row of its distances from the winner's boundaries; their flip probabilities add. Since η rises with σ,
    the search spends no further δ. The result is 0 if m is too small for `eta`, and infinite if no noise exceeds it.
    """
    check.probabilities(eta=eta)
    rows = np.atleast_1d(check.array("distances", distances))
    rows = rows.reshape(len(rows), -1)

    def holds(sigma2: float) -> bool:
        flips = np.minimum(1, flip_probability(rows, sigma2).sum(axis=1))
        return b_eta(float(flips.mean()), len(rows), kl, delta) <= eta

    low, high = 1e-150, 1e150
    if not holds(low):
        return 0.0
    if holds(high):
        return math.inf
    while high > low * (1 + 1e-9):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low


def noisy_risk(risk: float, b_eta: float) -> float:
    """B_R = R + B_η, a bound on the error rate after compression ([A], Corollary 3, corrected).

    `risk` bounds the error rate on clean inputs and `b_eta` the flip rate. Their δs add.
    """
    check.probabilities(risk=risk, b_eta=b_eta)
    return min(1.0, float(risk + b_eta))


def noisy_risk_as_printed(risk: float, b_eta: float) -> float:
    """R + B_η − R·B_η, as [A] prints Corollary 3 and draws it in Figure 2. It is not a bound: use `noisy_risk`.

    It assumes that correct inputs flip no more often than wrong ones.
    """
    check.probabilities(risk=risk, b_eta=b_eta)
    return float(risk + b_eta - risk * b_eta)
