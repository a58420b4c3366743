"""The certificate is true: where the true flip rates are known, it fails no more often than δ allows.

Samples are drawn with replacement from a small population, so replaying that population gives the true rates exactly.
Each repeat is a whole calibration, with the real codec, tuning, refinement and a protected class. The bound holds
whatever the tuning frames are, so runs of repeats share them, and draw only the tested frames afresh. Every task has
its turn, and its flips are counted here by their definition, from the answers that users get.

That count notices only gross faults, since the test is conservative. So each premise of the proof is also checked
exactly, from outside: the test is the binomial one at δ, its frames have no say in tuning, and it ends at a failure.
"""

from collections import Counter
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import beta, binom

from edgepacb.frames import FrameSpec
from edgepacb_server.bundle.predictor import Predictor
from edgepacb_server.bundle.stop_rule import StopRule
from edgepacb_server.calibration import Goal, binomial, certify, certifying
from edgepacb_server.calibration.split import split
from edgepacb_server.calibration.tuning.plan import tune
from edgepacb_server.inference.evaluation import evaluate
from edgepacb_server.inference.subset import Subset
from edgepacb_server.models import load_model
from edgepacb_server.tasks.options import TaskOptions

SAMPLE = 84
POPULATION = np.random.default_rng(0).integers(256, size=(100, 4, 4), dtype=np.uint8)
DELTA = 0.1
SHARING = 4  # repeats with the same tuning frames
# A constraint can only be caught failing where it is the one that binds, so the two take turns.
GOALS = [Goal(eta, DELTA, {1: protected}, max_rounds=3, round_cost=0) for eta, protected in ((0.14, 0.4), (0.4, 0.24))]


def chequer(frames):
    """It reads the finest detail, so bold settings flip half the labels and the test always has one to stop at."""
    return (frames[:, ::2, ::2].sum(axis=(1, 2), dtype=float) - frames[:, 1::2, 1::2].sum(axis=(1, 2))) / 100


def two_chequers(frames):
    return np.column_stack([chequer(frames), chequer(frames[:, ::-1]) - 2])


def two_boxes(frames):
    """One of each class, whose scores are steep enough to cross the band."""
    return [(np.array([[0, 0, 3, 3], [1, 1, 4, 4]]), scores, [1, 0]) for scores in expit(2 * two_chequers(frames))]


class Case(NamedTuple):
    """A task to calibrate again and again."""

    model: object
    options: TaskOptions
    repeats: int

    @property
    def too_many(self):
        return binom.isf(0.001, self.repeats, DELTA) + 1


CASES = {
    "classify": Case(chequer, TaskOptions(), 200),
    "labels": Case(lambda frames: two_chequers(frames)[:, ::-1], TaskOptions(task="labels"), 40),
    "alarm": Case(chequer, TaskOptions(alarm_above=0.1), 40),
    "tolerance": Case(chequer, TaskOptions(tolerance=0.5), 40),
    "distance": Case(lambda frames: two_chequers(frames) > 0, TaskOptions(distance="equal"), 24),
    "detect": Case(two_boxes, TaskOptions(min_score=0.5, band=0.1), 40),
}


def true_flips(name, truth):
    """Which frames of the population flip, which are in the group of class 1, and which have lost that class."""
    if name == "tolerance":
        return np.abs(np.subtract(truth.answers, chequer(POPULATION))) > 0.5, None, None
    if name == "distance":
        return (np.array(truth.answers) != (two_chequers(POPULATION) > 0)).any(axis=1), None, None
    if name == "labels":
        original = two_chequers(POPULATION)[:, ::-1] >= 0
        served = np.array([np.isin([0, 1], answer) for answer in truth.answers])
        return (served != original).any(axis=1), original[:, 1], ~served[:, 1]
    if name == "detect":
        scores = expit(2 * two_chequers(POPULATION))
        served = np.array([np.isin([1, 0], [box.label for box in answer]) for answer in truth.answers])
        return np.where(served, scores < 0.4, scores >= 0.6).any(axis=1), scores[:, 0] >= 0.6, ~served[:, 0]
    original = chequer(POPULATION) > (0.1 if name == "alarm" else 0)
    return truth.labels != original, original, truth.labels != 1


def certifier(model, population, options=CASES["classify"].options):
    """A function from frames and a goal to a bundle."""
    return partial(certify, Predictor.of(load_model(model), FrameSpec.of(population[0]), population, options))


def is_the_binomial_test(certificate, goal):
    """Whether each constraint allowed just the flips that δ does, and the chosen setting kept within them."""
    tests = [
        (certificate, goal.eta),
        *((each, goal.protect.get(each.column, 2 * goal.eta)) for each in certificate.protected),
    ]
    bound = beta.isf(goal.delta, certificate.allowed + 1, certificate.frames - certificate.allowed)
    return certificate.bound == pytest.approx(bound) and all(
        test.flips <= test.allowed == np.sum(binom.cdf(np.arange(test.frames), test.frames, eta) <= goal.delta) - 1
        for test, eta in tests
    )


def tuning_positions(certified):
    """They depend on the number of frames alone."""
    return split(Subset.whole(*certified.args, POPULATION[:SAMPLE]), Goal(0.2, DELTA)).tuning.positions


@pytest.fixture
def tuned_once(monkeypatch):
    plans = {}

    def remembered(tuning, goal, budgets):
        key = (tuning.frames[tuning.positions].tobytes(), repr(goal), repr(budgets))
        return plans.get(key) or plans.setdefault(key, tune(tuning, goal, budgets))

    monkeypatch.setattr(certifying, "tune", remembered)


def repeats(name):
    """The tally after each calibration."""
    case = CASES[name]
    certified = certifier(case.model, POPULATION, case.options)
    tally, head = Counter(), tuning_positions(certified)
    for seed in range(case.repeats):
        goal = replace(GOALS[0], protect={}) if name in ("tolerance", "distance") else GOALS[seed // SHARING % 2]
        frames = np.random.default_rng(seed).choice(POPULATION, SAMPLE)
        frames[head] = np.random.default_rng([1, seed // SHARING]).choice(POPULATION, len(head))
        bundle = certified(frames, goal)
        truth = evaluate(bundle, POPULATION)
        flipped, members, lost = true_flips(name, truth)
        assert np.array_equal(flipped, truth.flipped)
        overall = float(flipped.mean()) > min(goal.eta, bundle.certificate.bound)
        protected = bool(goal.protect) and float(lost[members].mean()) > goal.protect[1]
        tally.update(failed=overall or protected, overall=overall, protected=protected)
        tally.update(tuned=bundle.stop.weights != StopRule().weights, refined=len(set(truth.rounds)) > 1)
        tally.update(binomial=int(is_the_binomial_test(bundle.certificate, goal)))
        yield tally


@pytest.mark.parametrize("name", CASES)
def test_the_bound_fails_no_more_often_than_delta(name, tuned_once):
    *_, tally = repeats(name)
    assert tally["failed"] < CASES[name].too_many
    assert tally["binomial"] == CASES[name].repeats
    assert min(tally["tuned"], tally["refined"]) > CASES[name].repeats / 2


def test_the_same_test_catches_an_optimistic_bound(monkeypatch, tuned_once):
    def the_rate_seen(flips, frames, delta):
        return (flips + 0.1) / frames

    monkeypatch.setattr(binomial, "clopper_pearson_upper", the_rate_seen)
    tally = next(tally for tally in repeats("classify") if tally["failed"] >= CASES["classify"].too_many)
    assert min(tally["overall"], tally["protected"]) > 5


def test_the_tested_frames_have_no_say_in_tuning():
    """Changing frames shows which of them tuning saw. The certificate must count just the others."""
    certified, goal = certifier(chequer, POPULATION), Goal(0.2, DELTA, max_rounds=3, round_cost=0)
    frames = POPULATION[:SAMPLE]

    def tuned(bundle):
        """All but what the test chooses: τ, and whether the last rung is the safer of two."""
        return bundle.policy.params, bundle.policy.ladder[:-1], replace(bundle.stop, tau=0.0)

    def with_others_at(positions):
        changed = frames.copy()
        changed[positions] = changed[positions].swapaxes(1, 2)[:, ::-1] // 2
        return certified(changed, goal)

    bundle = certified(frames, goal)
    seen = tuning_positions(certified)
    unseen = np.setdiff1d(range(SAMPLE), seen)
    assert tuned(with_others_at(unseen)) == tuned(bundle)
    assert all(tuned(with_others_at([position])) != tuned(bundle) for position in seen[::4])
    assert not bundle.certificate.exact
    assert len(unseen) == bundle.certificate.frames == SAMPLE - bundle.certificate.tuning_frames < SAMPLE
    recount = evaluate(bundle, frames[unseen])
    assert recount.flips == bundle.certificate.flips
    assert recount.mean_code_length == pytest.approx(bundle.certificate.mean_code_length)


@pytest.mark.parametrize("max_rounds", [1, 8], ids=["falling targets", "falling tau"])
def test_nothing_after_a_failed_setting_is_chosen(max_rounds):
    """A model that minds only slight damage fails the safe settings. The bold ones would pass, but come too late."""
    count = 40  # too few to tune on, so that the order of settings owes nothing to the model
    frames = np.random.default_rng(1).integers(100, size=(count, 16, 16), dtype=np.uint8)
    frames[::2] += 150

    def brightness(batch):
        return np.sign(batch.mean(axis=(1, 2)) - 125)

    def touchy(batch):
        damage = np.square(batch[:, np.newaxis] - frames.astype(float)).mean(axis=(2, 3)).min(axis=1)
        return brightness(batch) * np.where((damage > 0) & (damage < 20), -1, 1)

    goal = Goal(0.2, DELTA, max_rounds=max_rounds, round_cost=0)
    bold, stopped = (certifier(model, frames)(frames, goal) for model in (brightness, touchy))
    assert evaluate(replace(bold, predictor=stopped.predictor), frames).flips == 0
    assert bold.certificate.mean_code_length < bold.certificate.mean_exact_length / 2
    assert stopped.certificate.mean_code_length >= stopped.certificate.mean_exact_length
