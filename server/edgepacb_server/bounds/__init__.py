"""Confidence bounds on error and flip rates, as pure functions of numbers.

The sources are

- [A] Abbas and Andreopoulos, *PAC-Bayesian Bounds on Rate-Efficient Classifiers*;
- [G] Gupta, *Analysis of PAC-Bayesian bounds for Gaussian Processes*.

Throughout, samples are independent and identically distributed, losses lie in [0, 1], logarithms are natural, and `kl`
is KL(posterior ‖ prior) for a prior that was chosen without the `m` samples. A bound holds with probability at least
1 − `delta` over those samples, and is clipped at 1. An argument out of range raises `InputError`, a `ValueError`.

Where a paper prints a form that does not hold, the function here does; docs/reference/papers.md has the errata.
"""

from edgepacb_server.bounds.complexity import catoni, catoni_grid, dropout, occam, occam_finite_precision, occam_sparse
from edgepacb_server.bounds.divergence import (
    binary_kl,
    clopper_pearson_upper,
    kl_inv_lower,
    kl_inv_upper,
    pac_bayes_kl,
    xi,
)
from edgepacb_server.bounds.gaussian import gaussian_kl, gp_bound, gp_gibbs_risk, gp_kl, training_variance
from edgepacb_server.bounds.noise import (
    b_eta,
    eta_linear,
    eta_monte_carlo,
    flip_probability,
    noisy_risk,
    noisy_risk_as_printed,
    target_sigma2,
)
from edgepacb_server.bounds.votes import (
    agreement,
    aligned_kl,
    c_bound,
    gibbs_risk,
    pac_c_bound,
    resilience,
    sample_compression_c_bound,
    vote_risk,
)

__all__ = [
    "agreement",
    "aligned_kl",
    "b_eta",
    "binary_kl",
    "c_bound",
    "catoni",
    "catoni_grid",
    "clopper_pearson_upper",
    "dropout",
    "eta_linear",
    "eta_monte_carlo",
    "flip_probability",
    "gaussian_kl",
    "gibbs_risk",
    "gp_bound",
    "gp_gibbs_risk",
    "gp_kl",
    "kl_inv_lower",
    "kl_inv_upper",
    "noisy_risk",
    "noisy_risk_as_printed",
    "occam",
    "occam_finite_precision",
    "occam_sparse",
    "pac_bayes_kl",
    "pac_c_bound",
    "resilience",
    "sample_compression_c_bound",
    "target_sigma2",
    "training_variance",
    "vote_risk",
    "xi",
]
