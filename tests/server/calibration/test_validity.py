"""The certificate is true: where the true flip rates are known, it fails no more often than δ allows.

Samples are drawn with replacement from a small population, so replaying that population gives the true rates exactly.
Each repeat is a whole calibration, with the real codec, tuning, refinement and a protected class.
"""

from collections import Counter

import numpy as np
from scipy.stats import binom

from edgepacb.frames import FrameSpec
from edgepacb_server.bundle.classifier import Classifier
from edgepacb_server.bundle.stop_rule import StopRule
from edgepacb_server.calibration import Goal, binomial, certify
from edgepacb_server.inference.evaluation import evaluate
from edgepacb_server.models import load_model

REPEATS = 200
SAMPLE = 84
POPULATION = np.random.default_rng(0).integers(256, size=(100, 4, 4), dtype=np.uint8)
DELTA = 0.1
# A constraint can only be caught failing where it is the one that binds, so the two take turns.
GOALS = [Goal(eta, DELTA, {1: protected}, max_rounds=3, round_cost=0) for eta, protected in ((0.14, 0.4), (0.4, 0.24))]
TOO_MANY = binom.isf(0.001, REPEATS, DELTA) + 1


def chequer(frames):
    """It reads the finest detail, so bold settings flip half the labels and the test always has one to stop at."""
    return (frames[:, ::2, ::2].sum(axis=(1, 2), dtype=float) - frames[:, 1::2, 1::2].sum(axis=(1, 2))) / 100


def repeats():
    """The tally after each calibration."""
    classifier = Classifier.of(load_model(chequer), FrameSpec.of(POPULATION[0]), POPULATION)
    tally = Counter()
    for seed in range(REPEATS):
        goal = GOALS[seed % 2]
        bundle = certify(classifier, np.random.default_rng(seed).choice(POPULATION, SAMPLE), goal)
        truth = evaluate(bundle, POPULATION)
        flipped = truth.labels != truth.original_labels
        overall = float(flipped.mean()) > min(goal.eta, bundle.certificate.bound)
        protected = float(flipped[truth.original_labels == 1].mean()) > goal.protect[1]
        tally.update(failed=overall or protected, overall=overall, protected=protected)
        tally.update(tuned=bundle.stop.weights != StopRule().weights, refined=len(set(truth.rounds)) > 1)
        yield tally


def test_the_bound_fails_no_more_often_than_delta():
    *_, tally = repeats()
    assert tally["failed"] < TOO_MANY
    assert min(tally["tuned"], tally["refined"]) > REPEATS / 2


def test_the_same_test_catches_an_optimistic_bound(monkeypatch):
    def the_rate_seen(flips, frames, delta):
        return (flips + 0.1) / frames

    monkeypatch.setattr(binomial, "clopper_pearson_upper", the_rate_seen)
    tally = next(tally for tally in repeats() if tally["failed"] >= TOO_MANY)
    assert min(tally["overall"], tally["protected"]) > 5
