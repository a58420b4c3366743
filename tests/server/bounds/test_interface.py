import doctest
import inspect
import math

import numpy as np
import pytest

from edgepacb.errors import InputError
from edgepacb_server import bounds


@pytest.mark.parametrize("name", bounds.__all__)
def test_each_function_is_documented_and_its_examples_run(name):
    function = getattr(bounds, name)
    assert inspect.getdoc(function)
    for example in doctest.DocTestFinder().find(function):
        assert doctest.DocTestRunner().run(example).failed == 0


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: bounds.kl_inv_upper(1.1, 0.1), "q must lie between 0 and 1"),
        (lambda: bounds.kl_inv_lower(0.1, math.nan), "eps must be 0 or more"),
        (lambda: bounds.xi(0), "m must be a whole number"),
        (lambda: bounds.xi(2.5), "m must be a whole number"),
        (lambda: bounds.pac_bayes_kl(0.1, 100, -1.0, 0.05), "kl must be 0 or more"),
        (lambda: bounds.b_eta(0.1, 100, 0.0, 0.0), "delta must be above 0"),
        (lambda: bounds.clopper_pearson_upper(5, 4, 0.05), "5 events in 4 trials"),
        (lambda: bounds.catoni(0.1, 100, 1.0, 0.05, lam=0.5), "above 1/2"),
        (lambda: bounds.catoni_grid(0.1, 100, 1.0, 0.05, lams=[]), "lams must have shape"),
        (lambda: bounds.occam_sparse(0.1, 100, 0.05, parameters=3, non_zero=4, bits=8), "at most parameters"),
        (lambda: bounds.dropout(0.1, 100, 0.05, rate=2.0, squared_norm=1.0), "rate must lie"),
        (lambda: bounds.eta_linear([[1.0, 2.0]], [0.0, 0.0], 1.0), "must not all be 0"),
        (lambda: bounds.eta_linear([[1.0, 2.0]], [1.0], 1.0), r"inputs must have shape \(any, 1\)"),
        (lambda: bounds.flip_probability([math.nan], 1.0), "NaN"),
        (lambda: bounds.flip_probability([1.0], -1.0), "nothing below 0"),
        (lambda: bounds.flip_probability(["far"], 1.0), "array of numbers"),
        (lambda: bounds.eta_monte_carlo(lambda x: x, np.ones((3, 2)), 1.0), "one label for each"),
        (lambda: bounds.gibbs_risk([[2.0]], [1.0], [1]), "normalise the voters"),
        (lambda: bounds.gibbs_risk([[1.0]], [0.5], [1]), "sum to 1"),
        (lambda: bounds.vote_risk([[1.0]], [1.0], [0]), r"only -1 and \+1"),
        (lambda: bounds.aligned_kl([0.9, 0.1]), "within ±1/2"),
        (lambda: bounds.c_bound(0.9, 0.1), "no vote has the moments"),
        (lambda: bounds.gaussian_kl([0.0], [[-1.0]], [0.0], [[1.0]]), "positive definite"),
        (lambda: bounds.gp_kl([[1.0, 0.5], [0.0, 1.0]], [1.0, 1.0], [0.2, 0.2]), "symmetric"),
        (lambda: bounds.training_variance(0.1, 9, 0.05, weights=[1], prior_runs=[[1]], variance=0), "variance"),
    ],
)
def test_a_bad_argument_is_named(call, words):
    with pytest.raises(InputError, match=words):
        call()


def test_numpy_numbers_are_taken_and_plain_floats_given():
    assert type(bounds.b_eta(np.float32(0.5), np.int64(100), np.float64(0), 0.05)) is float
    assert bounds.clopper_pearson_upper(np.int64(0), np.int32(0), 0.05) == 1


def test_an_infinite_divergence_gives_the_trivial_bound():
    assert bounds.pac_bayes_kl(0.0, 10, math.inf, 0.05) == bounds.catoni(0.0, 10, math.inf, 0.05) == 1
    assert bounds.binary_kl(0.5, 0.0) == math.inf
