"""What holds of both learners."""

import doctest

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import load_wine, make_blobs
from sklearn.utils.estimator_checks import check_estimator

from edgepacb.errors import InputError
from edgepacb_server import GaussianProcess, MinCq

each_learner = pytest.mark.parametrize("learner", [MinCq(), MinCq(kernel="rbf"), GaussianProcess()], ids=repr)


def blobs(count, classes=3, seed=0, spread=1.0):
    centres = 4 * np.eye(classes, 4)
    return make_blobs(count, centers=centres, cluster_std=spread, random_state=seed)


@each_learner
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_passes_scikit_learns_checks(learner):
    results = check_estimator(learner)
    assert sum(result["status"] == "passed" for result in results) > 40


def test_the_example_runs():
    (example,) = (test for test in doctest.DocTestFinder().find(MinCq) if test.examples)
    assert doctest.DocTestRunner().run(example).failed == 0


@each_learner
def test_units_and_offsets_change_nothing(learner):
    x, y = blobs(150, spread=2.0)
    odd = x * [1e-6, 1, 1e3, 1e9] + [0, 1e4, -5, 1e12]
    votes = [clone(learner).fit(each, y).votes_(each) for each in (x, odd)]
    assert np.array_equal(*np.sign(votes))


@each_learner
def test_works_on_unlike_features_with_names_for_labels(learner):
    wine = load_wine()
    x, y = wine.data, wine.target_names[wine.target]
    assert clone(learner).fit(x[::2], y[::2]).score(x[1::2], y[1::2]) > 0.93


@each_learner
def test_scores_are_each_classs_smallest_margin(learner):
    x, y = blobs(120, spread=2.5)
    fitted = clone(learner).fit(x, y)
    ab, ac, bc = fitted.votes_(x).T
    scores = fitted.decision_function(x)
    np.testing.assert_allclose(scores.T, [np.minimum(-ab, -ac), np.minimum(ab, -bc), np.minimum(ac, bc)], atol=1e-12)
    assert np.array_equal(fitted.predict(x), scores.argmax(axis=1))


@each_learner
@pytest.mark.parametrize("classes", [2, 3])
def test_the_risk_bound_is_above_the_true_risk_and_says_something(learner, classes):
    fitted = clone(learner).fit(*blobs(600, classes))
    assert 1 - fitted.score(*blobs(5000, classes, seed=1)) < fitted.risk_bound() < 1 - 1 / classes
    assert fitted.risk_bound(0.001) > fitted.risk_bound(0.05)


@each_learner
def test_the_risk_bound_is_not_fooled_by_memorised_noise(learner):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(80, 300)), rng.integers(2, size=80)
    fitted = clone(learner).fit(x, y)
    assert fitted.score(x, y) == 1
    assert fitted.gibbs_.bound(0.05) >= 0.5  # the true Gibbs risk


def test_the_bound_leaves_out_the_samples_that_set_the_kernel():
    x, y = blobs(200)
    assert GaussianProcess().fit(x, y).gibbs_.samples == 150
    assert GaussianProcess(length_scale=2.0).fit(x, y).gibbs_.samples == 200


@each_learner
def test_hopeless_data_is_refused(learner):
    with pytest.raises(InputError, match="tells class a from class b"):
        clone(learner).fit(np.ones((5, 3)), list("aabbb"))
    with pytest.raises(InputError, match="only one class"):
        clone(learner).fit(np.eye(3), [7, 7, 7])
    with pytest.raises(InputError, match="limit is 50"):
        clone(learner).fit(np.eye(120), np.arange(120) // 2)


@pytest.mark.parametrize(
    ("learner", "words"),
    [
        (MinCq(kernel="poly"), "kernel must be"),
        (MinCq(mu=0), "mu must be"),
        (MinCq(mu=0.99), "no vote has a margin above"),
        (MinCq(noise_penalty=-1), "noise_penalty must be"),
        (MinCq(max_voters=1), "max_voters must be"),
        (MinCq(length_scale=1.0), "has no length_scale"),
        (GaussianProcess(variance=float("nan")), "variance must be"),
        (GaussianProcess(length_scale=0), "length_scale must be"),
    ],
)
def test_a_bad_parameter_is_named(learner, words):
    with pytest.raises(InputError, match=words):
        learner.fit(*blobs(30))
