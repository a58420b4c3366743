"""Laplace's approximation to the posterior of a Gaussian process with a logistic likelihood."""

from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular
from scipy.special import expit, log_expit

from edgepacb_server.arrays import Floats
from edgepacb_server.errors import ModelError

_NEWTON_STEPS = 200
_TOLERANCE = 1e-8


class Laplace(NamedTuple):
    """The posterior N(Kα, (K⁻¹ + W)⁻¹) at the training inputs. K is never inverted, so it may be singular."""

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
