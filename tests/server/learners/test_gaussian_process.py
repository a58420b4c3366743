import numpy as np
import pytest
from scipy.special import ndtr
from sklearn.datasets import make_moons
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.gaussian_process.kernels import RBF

from edgepacb.errors import InputError
from edgepacb_server import GaussianProcess, bounds
from edgepacb_server.learners.gaussian_process import Laplace

X, Y = make_moons(60, noise=0.3, random_state=0)
KERNEL = 9.0 * RBF(0.3)


def test_laplace_agrees_with_scikit_learn():
    theirs = GaussianProcessClassifier(KERNEL, optimizer=None).fit(X, Y)
    posterior = Laplace.fit(KERNEL(X), 2.0 * Y - 1)
    np.testing.assert_allclose(posterior.alpha, Y - theirs.base_estimator_.pi_, atol=1e-6)
    new = np.random.default_rng(0).normal(size=(200, 2)) / 2
    assert np.array_equal(GaussianProcess(length_scale=0.3, variance=9).fit(X, Y).predict(new), theirs.predict(new))


def test_the_bound_is_that_of_the_explicit_posterior():
    gram, labels = KERNEL(X), 2.0 * Y - 1
    posterior = Laplace.fit(gram, labels)
    mean, covariance = (
        gram @ posterior.alpha,
        gram - gram @ np.linalg.solve(gram + np.diag(1 / posterior.precisions), gram),
    )
    kl = bounds.gaussian_kl(mean, (covariance + covariance.T) / 2, np.zeros(60), gram)
    risk = ndtr(-labels * mean / np.sqrt(covariance.diagonal())).mean()
    assert GaussianProcess(length_scale=0.3, variance=9).fit(X, Y).gibbs_ == pytest.approx((risk, 60, kl), rel=1e-6)


@pytest.mark.parametrize("variance", [0.01, 1e6])
def test_converges_on_repeated_inputs_at_any_variance(variance):
    assert GaussianProcess(variance=variance).fit(np.tile(X, (2, 1)), np.tile(Y, 2)).score(X, Y) > 0.75


def test_too_many_samples_are_refused_before_any_work():
    with pytest.raises(InputError, match="at most 5,000"):
        GaussianProcess().fit(*make_moons(5001))
