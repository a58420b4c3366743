"""Each formula against values that mpmath computed to 50 digits."""

import json
import math
from pathlib import Path

import numpy as np
import pytest

from edgepacb_server import bounds

REFERENCE = json.loads(Path(__file__).with_name("reference_values.json").read_text())


def occam_forms(bound, q, n, nats, delta):
    return {"bound": bound, "kl_form": bounds.kl_inv_upper(q, (nats - math.log(delta)) / n)}


def occam(q, n, nats, delta):
    return occam_forms(bounds.occam(q, n, nats, delta), q, n, nats, delta)


def finite_precision(q, n, d, b, delta):
    return {"bound": bounds.occam_finite_precision(q, n, delta, parameters=d, bits=b)}


def sparse(q, n, d, s, b, delta):
    return {"bound": bounds.occam_sparse(q, n, delta, parameters=d, non_zero=s, bits=b)}


def catoni_optimised(q, n, kl, delta):
    # Taking the best λ for nothing, as printed, is Occam's formula with KL for the code length.
    return {"valid": bounds.catoni(q, n, kl, delta), "as_printed": bounds.occam(q, n, kl, delta)}


def dropout(q, n, alpha, theta_sq_norm, delta, lam):
    network = {"rate": alpha, "squared_norm": theta_sq_norm}
    return {"fixed": bounds.dropout(q, n, delta, **network, lam=lam), "valid": bounds.dropout(q, n, delta, **network)}


def gp_kl(K, Sigma, alpha, y):
    mean = np.dot(K, alpha)
    kl = bounds.gaussian_kl(mean, Sigma, np.zeros(len(mean)), K)
    return {"kl": kl, "gibbs_risk": bounds.gp_gibbs_risk(mean, np.diag(Sigma), y)}


def gp_kl_sites(K, W, alpha, y):
    return gp_kl(K, np.linalg.inv(np.linalg.inv(K) + np.diag(W)), alpha, y) | {"kl": bounds.gp_kl(K, alpha, W)}


def linear_flip(w, b, X, sigma2):
    each = bounds.flip_probability((np.dot(X, w) + b) / np.linalg.norm(w), sigma2)
    return {"per_input": each, "eta": bounds.eta_linear(X, w, sigma2, bias=b)}


def linear_vote(anchors, y, v, X, sigma2):
    w = np.multiply(v, y) @ anchors / len(anchors[0])
    return linear_flip(w, 0.0, X, sigma2) | {"w": w, "kl": bounds.aligned_kl(v)}


def c_bound(mu1, mu2, m, kl, delta):
    return {"empirical": bounds.c_bound(mu1, mu2), "pac": bounds.pac_c_bound(mu1, mu2, m, kl, delta)}


def noisy_risk(risk, b_eta):
    return {"bound": bounds.noisy_risk(risk, b_eta), "as_printed": bounds.noisy_risk_as_printed(risk, b_eta)}


FORMULAS = {
    "xi": bounds.xi,
    "kl_inv_upper": bounds.kl_inv_upper,
    "kl_inv_lower": bounds.kl_inv_lower,
    "b_eta": bounds.b_eta,
    "pac_bayes_kl": lambda q, n, kl, delta: bounds.pac_bayes_kl(q, n, kl, delta),
    "clopper_pearson_upper": bounds.clopper_pearson_upper,
    "occam": occam,
    "finite_precision": finite_precision,
    "sparse": sparse,
    "catoni_fixed": lambda q, n, kl, delta, lam: bounds.catoni(q, n, kl, delta, lam=lam),
    "catoni_optimised": catoni_optimised,
    "catoni_grid": lambda q, n, kl, delta, lams: bounds.catoni_grid(q, n, kl, delta, lams=lams),
    "dropout": dropout,
    "gp_kl": gp_kl,
    "gp_kl_sites": gp_kl_sites,
    "linear_flip": linear_flip,
    "linear_vote": linear_vote,
    "c_bound": c_bound,
    "noisy_risk": noisy_risk,
}


@pytest.mark.parametrize("name", REFERENCE)
def test_matches_the_reference(name):
    for case in REFERENCE[name]:
        ours = FORMULAS[name](**{key: value for key, value in case.items() if key != "expected"})
        compared = [(ours[key], case["expected"][key]) for key in ours] if isinstance(ours, dict) else None
        for value, expected in compared or [(ours, case["expected"])]:
            np.testing.assert_allclose(value, expected, rtol=1e-9, atol=1e-15, err_msg=str(case))
