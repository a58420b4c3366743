"""The binary kl divergence, its inverses, and the bounds on a rate that follow from them."""

import math

import numpy as np
from scipy.special import betainccinv

from edgepacb.errors import InputError
from edgepacb_server.bounds import _checks as check


def binary_kl(q: float, p: float) -> float:
    """kl(q ‖ p), the divergence between coins that come up heads with probabilities `q` and `p` ([A], Corollary 1)."""
    check.probabilities(q=q, p=p)
    return _kl(float(q), float(p))


def kl_inv_upper(q: float, eps: float) -> float:
    """The largest p with kl(q ‖ p) ≤ `eps`, rounded up.

    With eps = ln(1/δ)/m this is Chernoff's bound on the true mean of a loss in [0, 1] whose mean over m samples is `q`,
    for a classifier that was fixed before they were drawn.

    >>> round(kl_inv_upper(0.1, 0.05), 4)
    0.2201
    """
    return _invert(q, eps, 1.0)


def kl_inv_lower(q: float, eps: float) -> float:
    """The smallest p with kl(q ‖ p) ≤ `eps`, rounded down: the mirror of `kl_inv_upper`."""
    return _invert(q, eps, 0.0)


def xi(m: int) -> float:
    """ξ(m) = Σₖ C(m, k) (k/m)ᵏ (1 − k/m)ᵐ⁻ᵏ of [A], Corollary 1. It is at most 2√m."""
    check.counts(m=m)
    terms = min(m, 12 * math.isqrt(m) + 12)  # the j-th product is below exp(−j²/2m), so later ones add nothing
    return float(1 + np.cumprod(1 - np.arange(terms) / m).sum())


def pac_bayes_kl(q: float, m: int, kl: float, delta: float) -> float:
    """A bound on the true Gibbs risk, given its mean `q` over `m` samples ([A], Corollary 1).

    It holds for all posteriors at once, so the posterior may be learned from the same samples. The prior may not.

    >>> round(pac_bayes_kl(0.1, 1000, kl=5.0, delta=0.05), 4)
    0.152
    """
    return kl_inv_upper(q, pac_bayes_rate(m, kl, delta))


def pac_bayes_rate(m: int, kl: float, delta: float) -> float:
    """(KL + ln(ξ(m)/δ))/m, the right-hand side of PAC-Bayes-kl."""
    check.non_negative(kl=kl)
    check.confidence(delta)
    return (kl + math.log(xi(m) / delta)) / m


def clopper_pearson_upper(k: int, n: int, delta: float) -> float:
    """The exact one-sided bound on a rate, from `k` events in `n` independent trials (Clopper and Pearson).

    Whatever is being tried, such as a classifier behind a codec, must be fixed before the trials.

    >>> round(clopper_pearson_upper(0, 59, delta=0.05), 4)
    0.0495
    """
    check.counts(0, k=k, n=n)
    check.confidence(delta)
    if k > n:
        raise InputError(f"k must be at most n, but there are {k} events in {n} trials")
    return 1.0 if k == n else float(betainccinv(k + 1, n - k, delta))


def _kl(q: float, p: float) -> float:
    return max(0.0, _term(q, p, p - q) + _term(1 - q, 1 - p, q - p))


def _term(a: float, b: float, gap: float) -> float:
    """a·ln(a/b), where gap = b − a. The two terms of kl nearly cancel when the gap is small, so no digit is spared."""
    if a == 0:
        return 0.0
    if b == 0:
        return math.inf
    return -a * (math.log1p(gap / a) if abs(gap) < a / 2 else math.log(b) - math.log(a))


def _invert(q: float, eps: float, end: float) -> float:
    """Bisect from `q` towards `end` until two floats are neighbours, and give the outer one."""
    check.probabilities(q=q)
    check.non_negative(eps=eps)
    q = float(q)
    if eps == 0:
        return q
    inside, outside = q, end
    while (middle := (inside + outside) / 2) not in (inside, outside):
        if _kl(q, middle) <= eps:
            inside = middle
        else:
            outside = middle
    return outside
