"""Measures and bounds of a weighted majority vote ([A], sections 2 and 4).

`votes` has shape (m, n): what each of n voters says of each of m inputs, in [−1, 1]. `posterior` is a distribution over
the n voters, and `labels` are ±1. The vote on an input is f = votes · posterior.
"""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import xlogy

from edgepacb.errors import InputError
from edgepacb_server.arrays import Floats
from edgepacb_server.bounds import _checks as check
from edgepacb_server.bounds.divergence import kl_inv_lower, kl_inv_upper, pac_bayes_rate

_ROUNDING = 1e-9


def gibbs_risk(votes: ArrayLike, posterior: ArrayLike, labels: ArrayLike) -> float:
    """The mean loss (1 − y·h)/2 of a voter drawn from the posterior ([A], Definition 3, corrected).

    `vote_risk` is at most twice this. With the sign loss that [A] prints, that holds only for voters of ±1.
    """
    return float(np.mean(1 - _margins(votes, posterior, labels)) / 2)


def vote_risk(votes: ArrayLike, posterior: ArrayLike, labels: ArrayLike) -> float:
    """The share of inputs that the majority vote gets wrong ([A], Definitions 1 and 2). A tie is wrong."""
    return float(np.mean(_margins(votes, posterior, labels) <= 0))


def agreement(votes: ArrayLike, posterior: ArrayLike) -> Floats:
    """a_Q(x) for each input: the mean product of two voters drawn independently, which is f² ([A], Definition 6)."""
    h, q = _checked(votes, posterior)
    return np.square(h @ q)


def resilience(votes: ArrayLike, noisy_votes: ArrayLike, posterior: ArrayLike) -> Floats:
    """r_Q(x) for each input: the mean product of a voter's outputs without and with noise ([A], Definition 5).

    `noisy_votes` has shape (draws, m, n), the votes on each noisy copy of the inputs.
    """
    h, q = _checked(votes, posterior)
    products: Floats = h * check.array("noisy_votes", noisy_votes, None, *h.shape).mean(axis=0)
    return products @ q


def aligned_kl(weights: ArrayLike) -> float:
    """KL from the uniform prior of the posterior Q(±hⱼ) = (1/n ± vⱼ)/2 over n voters and their negations.

    `weights` are the vⱼ, each within ±1/n, as MinCq learns them ([A], section 7). The result is at most ln 2.
    """
    v = check.array("weights", weights, None)
    tilt = v * len(v)
    if np.abs(tilt).max() > 1 + _ROUNDING:
        raise InputError(f"each of {len(v)} weights must lie within ±1/{len(v)}, but one is {np.abs(v).max():g}")
    shares = 1 + np.clip([tilt, -tilt], -1, 1)
    return max(0.0, float(xlogy(shares, shares).mean()))


def c_bound(mu1: float, mu2: float) -> float:
    """1 − μ₁²/μ₂, the C-bound of Germain et al. (2015), where μ₁ = E[y·f] and μ₂ = E[f²]; 1 unless μ₁ > 0.

    It bounds the vote's risk on the distribution that the moments are of. For a sample's moments use `pac_c_bound`.
    """
    _check_moments(mu1, mu2)
    return _cantelli(mu1, mu2)


def pac_c_bound(mu1: float, mu2: float, m: int, kl: float, delta: float) -> float:
    """The C-bound on the true risk, from moments over `m` samples (Germain et al., 2015).

    The voters must lie in [−1, 1] and be fixed before the samples are drawn.
    """
    _check_moments(mu1, mu2)
    check.confidence(delta)
    gibbs = kl_inv_upper((1 - mu1) / 2, pac_bayes_rate(m, kl, delta / 2))
    disagreement = kl_inv_lower((1 - mu2) / 2, pac_bayes_rate(m, 2 * kl, delta / 2))
    return _cantelli(1 - 2 * gibbs, 1 - 2 * disagreement)


def sample_compression_c_bound(mu1: float, mu2: float, m: int, delta: float) -> float:
    """The C-bound on the true risk when each voter is built on one of the `m` samples (Germain et al., 2015).

    The posterior must be aligned, as MinCq's is, and the kernel must lie in [−1, 1] and be fixed before the samples are
    drawn. At m = 500 and δ = 0.05 it is vacuous unless μ₁ > 0.21.
    """
    _check_moments(mu1, mu2)
    check.counts(3, m=m)
    check.confidence(delta)
    low = mu1 - math.sqrt(2 * pac_bayes_rate(m - 1, 4, delta / 2))
    high = mu2 + math.sqrt(2 * pac_bayes_rate(m - 2, 8, delta / 2))
    return _cantelli(low, min(1.0, high))


def _cantelli(mu1: float, mu2: float) -> float:
    return max(0.0, float(1 - mu1**2 / mu2)) if mu1 > 0 and mu2 > 0 else 1.0


def _check_moments(mu1: float, mu2: float) -> None:
    check.probabilities(mu2=mu2)
    if not (abs(mu1) <= 1 and mu1**2 <= mu2 * (1 + _ROUNDING)):
        raise InputError(f"no vote has the moments mu1 = {mu1} and mu2 = {mu2}: mu1² must be at most mu2")


def _checked(votes: ArrayLike, posterior: ArrayLike) -> tuple[Floats, Floats]:
    q = check.array("posterior", posterior, None, least=0)
    if abs(q.sum() - 1) > 1e-6:
        raise InputError(f"posterior must sum to 1, not {q.sum():g}")
    h = check.array("votes", votes, None, len(q))
    if np.abs(h).max() > 1 + _ROUNDING:
        raise InputError(f"votes must lie within ±1, but one is {np.abs(h).max():g}; normalise the voters")
    return h, q


def _margins(votes: ArrayLike, posterior: ArrayLike, labels: ArrayLike) -> Floats:
    h, q = _checked(votes, posterior)
    return check.signs("labels", labels, len(h)) * (h @ q)
