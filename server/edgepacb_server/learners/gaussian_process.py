"""A Gaussian-process classifier by Laplace's method, the learner of Gupta's report."""

import math
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import cho_solve, cholesky, solve_triangular
from scipy.special import expit, log_expit

from edgepacb.errors import InputError
from edgepacb_server import bounds
from edgepacb_server.arrays import Floats
from edgepacb_server.errors import ModelError
from edgepacb_server.learners.base import Gibbs, PairwiseClassifier, require_positive
from edgepacb_server.learners.votes import KernelVotes, duels, pairs

MAX_PAIR_SAMPLES = 5000  # time is cubic in the samples of two classes, and memory square
_NEWTON_STEPS = 200
_TOLERANCE = 1e-8


class GaussianProcess(PairwiseClassifier):
    """A Gaussian process with an RBF kernel and a logistic likelihood. Several classes vote one against one.

    It predicts by the sign of the posterior mean. Features need no scaling: the default kernel divides each by its
    range. Any two classes together may have at most 5,000 samples.

    Parameters
    ----------
    length_scale : L in variance·exp(−‖x − x′‖²/2L²), in the data's own units. The default comes from the data.
    variance : The prior variance of the log-odds.
    random_state : Picks the samples that set the kernel.

    Attributes
    ----------
    kl_ : For each pair of classes, the KL divergence of the posterior from the prior.
    """

    def __init__(self, *, length_scale: float | None = None, variance: float = 25.0, random_state: Any = 0) -> None:
        self.length_scale = length_scale
        self.variance = variance
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        require_positive(variance=self.variance)
        training = self._training(X, y, "rbf")
        largest = np.sort(np.bincount(training.columns))[-2:].sum()
        if largest > MAX_PAIR_SAMPLES:
            raise InputError(
                f"two classes have {largest:,} samples together, and a Gaussian process takes at most "
                f"{MAX_PAIR_SAMPLES:,}; train on fewer"
            )
        classes = len(self.classes_)
        points = training.kernel.points(training.samples)
        self.kl_ = np.zeros(len(pairs(classes)))
        alphas, standardised = np.zeros((2, len(points), len(self.kl_)))
        for pair, (first, second) in enumerate(pairs(classes)):
            rows, labels = training.pair(first, second)
            gram = self.variance * training.kernel.gram(points[rows], points[rows])
            posterior = Laplace.fit(gram, labels)
            means, variances = posterior.at(gram, self.variance)
            if np.ptp(means) <= 1e-9 * self.variance:
                raise self._inseparable(first, second)
            self.kl_[pair] = bounds.gp_kl(gram, posterior.alpha, posterior.precisions)
            alphas[rows, pair] = posterior.alpha / math.sqrt(posterior.alpha @ means / self.variance)
            standardised[rows, pair] = means / np.sqrt(variances)
        margins = duels(standardised, classes)[np.arange(len(points)), training.columns]
        self.gibbs_ = Gibbs.of(margins[training.spent :], float(self.kl_.sum()))
        self.votes_ = KernelVotes(training.kernel, training.samples, alphas)
        return self


class Laplace(NamedTuple):
    """Laplace's posterior N(Kα, (K⁻¹ + W)⁻¹) at the training inputs. K is never inverted, so it may be singular."""

    alpha: Floats
    precisions: Floats  # the diagonal of W
    factor: Floats  # the Cholesky factor of I + √W·K·√W

    @classmethod
    def fit(cls, gram: Floats, labels: Floats) -> Self:
        """Finds the mode by Newton's method. `gram` is K, and `labels` are ±1."""

        def log_posterior(alpha: Floats) -> float:
            latent = gram @ alpha
            return float(log_expit(labels * latent).sum() - alpha @ latent / 2)

        alpha = np.zeros(len(labels))
        for _ in range(_NEWTON_STEPS):
            latent = gram @ alpha
            precisions = expit(latent) * expit(-latent)
            root = np.sqrt(precisions)
            factor = np.asarray(cholesky(np.eye(len(root)) + np.outer(root, root) * gram, lower=True), np.float64)
            residual = labels * expit(-labels * latent) - alpha
            if np.abs(residual).max() < _TOLERANCE:
                return cls(alpha, precisions, factor)
            step = residual - root * cho_solve((factor, True), root * (gram @ residual))
            floor = log_posterior(alpha) - _TOLERANCE
            while log_posterior(alpha + step) < floor:  # a full step can overshoot when the variance is large
                step /= 2
            alpha = alpha + step
        raise ModelError("the Gaussian process did not converge; lower its variance")

    def at(self, cross: Floats, prior_variance: float) -> tuple[Floats, Floats]:
        """The mean and variance at inputs whose kernel values with the training inputs are the rows of `cross`."""
        whitened = solve_triangular(self.factor, (cross * np.sqrt(self.precisions)).T, lower=True)
        return cross @ self.alpha, prior_variance - np.square(whitened).sum(axis=0)
