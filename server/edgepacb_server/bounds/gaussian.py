"""Bounds whose prior and posterior are Gaussian ([G], sections 4.1 and 5)."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import LinAlgError, cholesky, solve_triangular
from scipy.special import ndtr

from edgepacb.errors import InputError
from edgepacb_server.arrays import Floats
from edgepacb_server.bounds import _checks as check
from edgepacb_server.bounds.complexity import catoni
from edgepacb_server.bounds.divergence import pac_bayes_kl


def gaussian_kl(mean: ArrayLike, covariance: ArrayLike, prior_mean: ArrayLike, prior_covariance: ArrayLike) -> float:
    """KL(N(mean, covariance) ‖ N(prior_mean, prior_covariance)), for positive definite covariances.

    With a prior N(0, K) and a mean Kα, this is [G]'s (10), whose trace should read tr(K⁻¹Σ).
    """
    shift = check.array("mean", mean, None)
    n = len(shift)
    shift = shift - check.array("prior_mean", prior_mean, n)
    root = _root("covariance", check.array("covariance", covariance, n, n))
    prior_root = _root("prior_covariance", check.array("prior_covariance", prior_covariance, n, n))
    whitened = solve_triangular(prior_root, np.column_stack([root, shift]), lower=True)
    log_ratio = np.log(prior_root.diagonal() / root.diagonal()).sum()
    return max(0.0, float(log_ratio + (np.square(whitened).sum() - n) / 2))


def training_variance(
    q: float, m: int, delta: float, *, weights: ArrayLike, prior_runs: ArrayLike, variance: float
) -> float:
    """`catoni` with the learner's average output as the prior, so that a stable learner pays little ([G], (6)).

    The posterior is N(`weights`, `variance`·I), and `q` is its Gibbs risk on `m` samples. `prior_runs`, of shape
    (runs, d), holds the weights that the learner found on separate data; the prior is the same Gaussian about their
    mean. [G] estimates the prior from the m samples themselves, which voids the bound. `variance` must not depend on
    them either.
    """
    w = check.array("weights", weights, None)
    centre = check.array("prior_runs", prior_runs, None, len(w)).mean(axis=0)
    if not 0 < variance < math.inf:
        raise InputError(f"variance must be finite and above 0, not {variance}")
    return catoni(q, m, float(np.square(w - centre).sum() / (2 * variance)), delta)


def gp_kl(gram: ArrayLike, alpha: ArrayLike, precisions: ArrayLike) -> float:
    """KL from the prior N(0, K) of the posterior N(Kα, (K⁻¹ + W)⁻¹), the form that Laplace's method gives ([G], (10)).

    `gram` is K at the n training inputs, and may be singular. `precisions` is the diagonal of W.
    """
    a = check.array("alpha", alpha, None)
    n = len(a)
    k = check.array("gram", gram, n, n)
    root_w = np.sqrt(check.array("precisions", precisions, n, least=0))
    root = _root("gram", np.eye(n) + np.outer(root_w, root_w) * k)
    trace = np.square(solve_triangular(root, np.eye(n), lower=True)).sum()
    return max(0.0, float(np.log(root.diagonal()).sum() + (trace + a @ k @ a - n) / 2))


def gp_gibbs_risk(means: ArrayLike, variances: ArrayLike, labels: ArrayLike) -> float:
    """The mean of Φ(−y·a/s): how often a function drawn from the posterior has the wrong sign ([G], section 5).

    `means` and `variances` are the posterior's a and s² at each input, and `labels` are ±1.
    """
    a = check.array("means", means, None)
    s = np.sqrt(check.array("variances", variances, len(a), least=0))
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(np.where(a == 0, 0.5, ndtr(-check.signs("labels", labels, len(a)) * a / s)).mean())


def gp_bound(q: float, m: int, kl: float, delta: float, *, kernels: int = 1) -> float:
    """A bound on a Gaussian process's true Gibbs risk, from `gp_gibbs_risk` and `gp_kl` ([G], (11), corrected).

    The kernel is one of `kernels` that were listed before the samples were seen. The classifier sign(mean) errs at most
    twice as often as the bound. This is the kl form, which implies Catoni's for every λ.
    """
    check.counts(kernels=kernels)
    check.non_negative(kl=kl)
    return pac_bayes_kl(q, m, kl + math.log(kernels), delta)


def _root(name: str, matrix: Floats) -> Floats:
    if not np.allclose(matrix, matrix.T):
        raise InputError(f"{name} must be symmetric")
    try:
        return np.asarray(cholesky(matrix, lower=True), dtype=np.float64)
    except LinAlgError:
        raise InputError(f"{name} must be positive definite") from None
