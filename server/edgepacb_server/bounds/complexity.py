"""Occam's and Catoni's bounds ([G], sections 3 and 4).

All have the form F(λ) = (q + λc)/(1 − 1/(2λ)) for λ > ½, where `q` is the mean loss over `m` samples and c is a
complexity for each sample. `kl_inv_upper(q, c)` holds wherever the least F does, and is tighter.
"""

import math
from collections.abc import Sequence

from edgepacb.errors import InputError
from edgepacb_server.bounds import _checks as check
from edgepacb_server.bounds.divergence import pac_bayes_rate


def occam(q: float, m: int, nats: float, delta: float) -> float:
    """A bound on the risk of one of countably many classifiers, whose prior probability is exp(−`nats`) ([G], (1)).

    >>> round(occam(0.1, 1000, nats=10.0, delta=0.05), 4)
    0.1656
    """
    check.non_negative(nats=nats)
    return _least(q, _rate(m, nats, delta))


def occam_finite_precision(q: float, m: int, delta: float, *, parameters: int, bits: int) -> float:
    """`occam` for a classifier stored as so many `parameters` of so many `bits` each ([G], (2))."""
    check.counts(parameters=parameters, bits=bits)
    return occam(q, m, parameters * bits * math.log(2), delta)


def occam_sparse(q: float, m: int, delta: float, *, parameters: int, non_zero: int, bits: int) -> float:
    """`occam_finite_precision` when only `non_zero` of the parameters are not 0 ([G], (3)).

    [G] pays ln(1/δ) for each non-zero; once is enough.
    """
    check.counts(parameters=parameters, non_zero=non_zero, bits=bits)
    if non_zero > parameters:
        raise InputError(f"non_zero must be at most parameters, but is {non_zero} of {parameters}")
    return occam(q, m, math.log(parameters) + non_zero * (math.log(parameters) + bits * math.log(2)), delta)


def catoni(q: float, m: int, kl: float, delta: float, *, lam: float | None = None) -> float:
    """A bound on the true Gibbs risk, for all posteriors at once ([G], (4), corrected).

    A `lam` must be chosen before the samples are seen. Without one, the best λ is taken and paid for with ln ξ(m).
    [G] takes the best λ for nothing, which is not proved.
    """
    if lam is None:
        return _least(q, pac_bayes_rate(m, kl, delta))
    check.probabilities(q=q)
    check.non_negative(kl=kl)
    if not 0.5 < lam < math.inf:
        raise InputError(f"lam must be finite and above 1/2, not {lam}")
    return min(1.0, float((q + lam * _rate(m, kl, delta)) / (1 - 1 / (2 * lam))))


def catoni_grid(q: float, m: int, kl: float, delta: float, *, lams: Sequence[float]) -> float:
    """The best `catoni` among `lams`, which were chosen before the samples were seen and share δ equally."""
    check.confidence(delta)
    grid = check.array("lams", lams, None)
    return min(catoni(q, m, kl, delta / len(grid), lam=lam) for lam in grid)


def dropout(q: float, m: int, delta: float, *, rate: float, squared_norm: float, lam: float | None = None) -> float:
    """`catoni` for weights θ with ‖θ‖² = `squared_norm`, each dropped with probability `rate` ([G], (5)).

    KL is at most (1 − rate)‖θ‖²/2. Both `q` and the bound are of the loss under the mask and unit Gaussian noise on
    every weight. If q is the mean of J random draws, pass `kl_inv_upper(q, ln(1/δ′)/J)` and add δ′ to δ.
    """
    check.probabilities(rate=rate)
    check.non_negative(squared_norm=squared_norm)
    return catoni(q, m, (1 - rate) * squared_norm / 2, delta, lam=lam)


def _rate(m: int, nats: float, delta: float) -> float:
    check.counts(m=m)
    check.confidence(delta)
    return (nats - math.log(delta)) / m


def _least(q: float, c: float) -> float:
    """F at its minimum, λ = (1 + √(1 + 2q/c))/2."""
    check.probabilities(q=q)
    return 1.0 if c >= 1 else min(1.0, float(q + c + math.sqrt(c * c + 2 * q * c)))
