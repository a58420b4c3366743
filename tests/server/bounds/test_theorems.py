"""The lemmas and theorems of both papers, checked numerically, and the counter-examples to those that are false."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import erf, ndtr
from scipy.stats import binom

from edgepacb_server import bounds

SIGMA2, DRAWS = 0.01, 20_000
quick = settings(derandomize=True, deadline=None, max_examples=60)


@pytest.fixture(scope="module")
def vote():
    """Six linear voters hᵢ(x) = yᵢxᵢ·x/d, on eight inputs and on noisy copies of them."""
    rng = np.random.default_rng(0)
    d = 5
    voters = rng.choice([-1, 1], (6, 1)) * rng.uniform(-1, 1, (6, d)) / d
    posterior, inputs = rng.dirichlet(np.ones(6)), rng.uniform(-0.5, 0.5, (8, d))
    noise = rng.normal(0, math.sqrt(SIGMA2), (DRAWS, 8, d))
    return SimpleNamespace(
        q=posterior, x=inputs, noise=noise, w=posterior @ voters, h=inputs @ voters.T, noisy=(inputs + noise) @ voters.T
    )


def within_sampling_error(seen, rate, trials):
    return np.all(np.abs(seen - rate) <= 4 * np.sqrt(rate * (1 - rate) / trials) + 1 / trials)


def test_lemma_1_splits_resilience_into_confidence_and_differential(vote):
    h, noisy = np.tanh(20 * vote.h), np.tanh(20 * vote.noisy)  # the lemma is for any voters
    confidence, differential = h**2 @ vote.q, (h * (noisy - h)).mean(axis=0) @ vote.q
    np.testing.assert_allclose(bounds.resilience(h, noisy, vote.q), confidence + differential)
    assert differential.mean() < 0


def test_linear_voters_lose_no_resilience_on_average(vote):
    np.testing.assert_allclose(bounds.resilience(vote.h, vote.noisy, vote.q), vote.h**2 @ vote.q, rtol=0.03)


def test_lemma_2_a_vote_flips_when_the_differential_outweighs_agreement(vote):
    h, noisy = np.tanh(20 * vote.h), np.tanh(20 * vote.noisy)
    agreement = bounds.agreement(h, vote.q)
    np.testing.assert_allclose(agreement, np.einsum("i,j,mi,mj->m", vote.q, vote.q, h, h))
    differential = np.einsum("i,j,mj,nmi->nm", vote.q, vote.q, h, h - noisy)
    flipped = (noisy @ vote.q) * (h @ vote.q) <= 0
    assert flipped.any()
    assert np.array_equal(flipped, agreement <= differential)


def test_lemma_3_collapses_the_noise_to_one_variate(vote):
    omega = np.outer(vote.x @ vote.w, vote.w)
    agreement, t = bounds.agreement(vote.h, vote.q), np.einsum("nmd,md->nm", vote.noise, omega)
    np.testing.assert_allclose(agreement + t, (vote.noisy @ vote.q) * (vote.h @ vote.q), atol=1e-15)
    variances = SIGMA2 * np.square(omega).sum(axis=1)
    np.testing.assert_allclose(t.var(axis=0), variances, rtol=0.05)
    assert ndtr(-agreement / np.sqrt(variances)).mean() == pytest.approx(bounds.eta_linear(vote.x, vote.w, SIGMA2))


@pytest.mark.parametrize("sigma2", [0.001, 0.1, 10.0])
def test_theorem_2_agrees_with_monte_carlo(vote, sigma2):
    inputs = np.tile(vote.x, (50, 1))
    seen = bounds.eta_monte_carlo(lambda x: x @ vote.w + 0.01 > 0, inputs, sigma2, draws=200)
    assert within_sampling_error(seen, bounds.eta_linear(inputs, vote.w, sigma2, bias=0.01), 200 * len(inputs))


def test_theorem_2_as_printed_is_the_chance_of_no_flip(vote):
    distances = np.abs(vote.x @ vote.w) / np.linalg.norm(vote.w)
    printed = (1 + erf(distances / math.sqrt(2 * SIGMA2))) / 2
    kept = np.mean((vote.noisy @ vote.q) * (vote.h @ vote.q) > 0, axis=0)
    assert within_sampling_error(kept, printed, DRAWS)
    np.testing.assert_allclose(bounds.flip_probability(distances, SIGMA2), 1 - printed, atol=1e-15)


def test_monte_carlo_handles_a_curved_boundary():
    # Noise of variance σ² leaves the unit disc from its centre with probability exp(−1/2σ²).
    seen = bounds.eta_monte_carlo(lambda x: np.linalg.norm(x, axis=1) > 1, np.zeros((200, 2)), 0.5)
    assert within_sampling_error(seen, math.exp(-1), 20_000)


def test_without_noise_only_a_tie_flips():
    assert bounds.flip_probability([0.0, 1e-300, -2.0], 0.0).tolist() == [0.5, 0.0, 0.0]


def test_theorem_3_fails_on_the_training_sample_and_holds_on_held_out_inputs():
    """Fixed coordinate voters on {±1}²⁰⁰⁰, with w ∝ Σxᵢ. Shrinking the weights sends KL to 0 and leaves η alone."""
    rng = np.random.default_rng(0)
    d, m = 2000, 100
    for _ in range(5):  # the theorem allows a failure one time in twenty
        training, held_out = rng.choice([-1.0, 1.0], (2, m, d))
        w = training.sum(axis=0) * 1e-6 / (m * d)
        kl = bounds.aligned_kl(w)
        true_eta = (
            0.25  # w·x/‖w‖ is standard normal for a new x, and so is the noise: they disagree a quarter of the time
        )
        assert kl < 1e-9
        assert bounds.eta_linear(held_out, w, 1.0) == pytest.approx(true_eta, abs=0.06)
        assert bounds.b_eta(bounds.eta_linear(training, w, 1.0), m, kl, 0.05) < 0.06
        assert bounds.b_eta(bounds.eta_linear(held_out, w, 1.0), m, kl, 0.05) > true_eta


def test_corollary_3_fails_when_only_correct_inputs_flip():
    labels = np.ones(100)
    clean = np.where(np.arange(100) < 20, -1.0, 1.0)
    noisy = np.where(np.arange(100) < 30, -1.0, 1.0)
    risk, after = (bounds.vote_risk(votes[:, None], [1.0], labels) for votes in (clean, noisy))
    eta = np.mean(clean != noisy)
    assert (risk, eta, after) == (0.2, 0.1, 0.3)
    assert bounds.noisy_risk_as_printed(risk, eta) < after <= bounds.noisy_risk(risk, eta)


def test_the_factor_of_two_needs_the_linear_loss():
    votes, posterior = np.array([[0.01, -1.0]]), [0.9, 0.1]
    assert bounds.vote_risk(votes, posterior, [1]) == 1
    assert bounds.gibbs_risk(np.sign(votes), posterior, [1]) == pytest.approx(0.1)  # the sign loss, as printed
    assert bounds.gibbs_risk(votes, posterior, [1]) > 0.5


@quick
@given(st.integers(0, 2**32))
def test_a_vote_errs_within_twice_its_gibbs_risk_and_within_its_c_bound(seed):
    rng = np.random.default_rng(seed)
    labels, posterior = rng.choice([-1, 1], 40), rng.dirichlet(np.ones(4))
    votes = np.clip(0.2 * labels[:, None] + rng.normal(0, 0.5, (40, 4)), -1, 1)
    risk = bounds.vote_risk(votes, posterior, labels)
    mu1, mu2 = 1 - 2 * bounds.gibbs_risk(votes, posterior, labels), bounds.agreement(votes, posterior).mean()
    assert risk <= 2 * bounds.gibbs_risk(votes, posterior, labels)
    assert risk <= bounds.c_bound(mu1, mu2) <= bounds.pac_c_bound(mu1, mu2, 10**6, 0.0, 0.05)


def test_the_sample_compression_c_bound_needs_a_wide_margin_at_m_500():
    assert bounds.sample_compression_c_bound(0.2, 0.04, 500, 0.05) == 1
    assert bounds.sample_compression_c_bound(0.22, 0.05, 500, 0.05) < 1
    low = 0.9 - math.sqrt(2 * (4 + math.log(40 * bounds.xi(9999))) / 9999)
    high = 0.85 + math.sqrt(2 * (8 + math.log(40 * bounds.xi(9998))) / 9998)
    assert bounds.sample_compression_c_bound(0.9, 0.85, 10_000, 0.05) == pytest.approx(1 - low**2 / high)


def test_an_aligned_posterior_is_at_most_ln_2_from_the_prior():
    assert bounds.aligned_kl([0.25, -0.25, 0.25, 0.25]) == pytest.approx(math.log(2))
    assert bounds.aligned_kl(np.zeros(4)) == 0


@pytest.mark.parametrize("m", [1, 7, 60])
def test_xi_is_the_sum_that_defines_it(m):
    assert bounds.xi(m) == pytest.approx(sum(binom.pmf(k, m, k / m) for k in range(m + 1)))


@quick
@given(st.floats(0, 1), st.floats(1e-9, 30))
def test_the_kl_inverses_round_outwards(q, eps):
    for end, p in (1.0, bounds.kl_inv_upper(q, eps)), (0.0, bounds.kl_inv_lower(q, eps)):
        assert p == end or bounds.binary_kl(q, p) > eps
        assert bounds.binary_kl(q, float(np.nextafter(p, q))) <= eps


@pytest.mark.parametrize(
    "bound",
    [
        lambda k, m: bounds.clopper_pearson_upper(k, m, 0.1),
        lambda k, m: bounds.pac_bayes_kl(k / m, m, 0.0, 0.1),
        lambda k, m: bounds.occam(k / m, m, 0.0, 0.1),
        lambda k, m: bounds.catoni(k / m, m, 0.0, 0.1, lam=2.0),
    ],
)
def test_a_bound_fails_with_probability_at_most_delta(bound):
    m = 80
    limits, rates = np.array([bound(k, m) for k in range(m + 1)]), np.linspace(0.001, 0.999, 500)[:, None]
    assert (binom.pmf(np.arange(m + 1), m, rates) * (limits < rates)).sum(axis=1).max() <= 0.1


@quick
@given(st.floats(0, 1), st.integers(1, 10**6), st.floats(0, 100))
def test_the_kl_form_is_tighter_than_catoni(q, m, kl):
    assert q <= bounds.gp_bound(q, m, kl, 0.05) <= bounds.catoni(q, m, kl, 0.05) + 1e-12
    assert bounds.gp_bound(q, m, kl, 0.05, kernels=8) == pytest.approx(
        bounds.pac_bayes_kl(q, m, kl + math.log(8), 0.05)
    )


def test_a_prior_from_separate_runs_rewards_a_stable_learner():
    runs = np.random.default_rng(0).normal(5, 0.05, (11, 20))
    stable, blind = (
        bounds.training_variance(0.1, 2000, 0.05, weights=runs[0], prior_runs=prior, variance=0.5)
        for prior in (runs[1:], np.zeros((1, 20)))
    )
    kl = bounds.gaussian_kl(runs[0], 0.5 * np.eye(20), runs[1:].mean(axis=0), 0.5 * np.eye(20))
    assert stable == pytest.approx(bounds.catoni(0.1, 2000, kl, 0.05))
    assert stable < 0.15 < 0.5 < blind


@pytest.mark.parametrize("scale", [1e-12, 1.0, 1e9])
@pytest.mark.parametrize("shape", [(500,), (500, 3)])
def test_the_target_is_the_inverse_of_b_eta(scale, shape):
    distances = scale * np.random.default_rng(0).normal(3, 1, shape)
    target = bounds.target_sigma2(distances, 0.05, 0.3, 0.05)

    def b_eta(sigma2):
        flips = bounds.flip_probability(distances, sigma2).reshape(500, -1).sum(axis=1)
        return bounds.b_eta(np.minimum(1, flips).mean(), 500, 0.3, 0.05)

    assert b_eta(target) <= 0.05 < b_eta(target * 1.000001)


def test_the_target_at_its_extremes():
    assert bounds.target_sigma2(np.ones(50), 0.01, 0.0, 0.05) == 0
    assert bounds.target_sigma2(np.ones(500), 0.7, 0.0, 0.05) == math.inf
