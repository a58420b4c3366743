"""The certificate is true: where the true flip rates are known, it fails no more often than δ allows.

Samples are drawn with replacement from a small population, so replaying that population gives the true rates exactly.
Each repeat is a whole calibration, with the real codec, tuning, refinement and a protected class.
"""

from collections import Counter

import numpy as np
from scipy.stats import binom

from edgepacb.frames import FrameSpec
from edgepacb_server.calibration import Goal, binomial, certify
from edgepacb_server.classifier import Classifier
from edgepacb_server.evaluation import evaluate
from edgepacb_server.models import load_model
from tests import toy

REPEATS = 200
SAMPLE = 110
POPULATION = toy.frames(250, seed=0)
GOAL = Goal(eta=0.15, delta=0.2, protect={1: 0.18}, max_rounds=3, round_cost=0)
TOO_MANY = binom.isf(0.001, REPEATS, GOAL.delta) + 1


def repeats():
    """The tally after each calibration."""
    classifier = Classifier.of(load_model(toy.model), FrameSpec.of(POPULATION[0]), POPULATION)
    tally = Counter()
    for seed in range(REPEATS):
        bundle = certify(classifier, np.random.default_rng(seed).choice(POPULATION, SAMPLE), GOAL)
        truth = evaluate(bundle, POPULATION)
        flipped = truth.labels != truth.original_labels
        overall = float(flipped.mean()) > bundle.certificate.bound
        protected = float(flipped[truth.original_labels == 1].mean()) > GOAL.protect[1]
        tally.update(failed=overall or protected, overall=overall, protected=protected)
        tally.update(tuned=bundle.certificate.tuning_frames > 0, refined=len(set(truth.rounds)) > 1)
        yield tally


def test_the_bound_fails_no_more_often_than_delta():
    *_, tally = repeats()
    print(tally)
    assert tally["failed"] < TOO_MANY
    assert tally["tuned"] == REPEATS
    assert tally["refined"] > REPEATS * 0.8
    assert min(tally["overall"], tally["protected"]) > 0, "the test is too easy to show anything"


def test_the_same_test_catches_an_optimistic_bound(monkeypatch):
    def the_rate_seen(flips, frames, delta):
        return (flips + 1) / (frames + 1)

    monkeypatch.setattr(binomial, "clopper_pearson_upper", the_rate_seen)
    assert any(tally["failed"] >= TOO_MANY for tally in repeats())
