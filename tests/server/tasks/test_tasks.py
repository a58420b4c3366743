"""Choosing a task, and the sets of labels and the values."""

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import binom
from sklearn.ensemble import IsolationForest, RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.mixture import GaussianMixture
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.neighbors import KernelDensity, KNeighborsClassifier

from edgepacb.errors import UsageError
from edgepacb.protocol.answers import LabelSet, Measurement
from edgepacb_server import Bundle, CertificationError, ModelError, calibrate, evaluate
from edgepacb_server.tasks.labels import Labels
from edgepacb_server.tasks.value import Value
from tests import toy

FRAMES, STREAM = toy.frames(300, seed=1), toy.frames(300, seed=2)
ROWS = FRAMES.reshape(len(FRAMES), -1) / 1.0


def original_answers(model, **options):
    return evaluate(calibrate(model, FRAMES[:59], eta=0.05, **options), STREAM).original_answers


@pytest.mark.parametrize("name", toy.TASKS)
def test_each_task_keeps_its_answers_in_fewer_bytes_and_survives_saving(name, tmp_path):
    model, options = toy.TASKS[name]
    bundle = calibrate(model, FRAMES, eta=0.1, round_cost=0, report=tmp_path / "page", **options)
    bundle.save(tmp_path / "bundle")
    loaded = Bundle.load(tmp_path / "bundle")
    result = evaluate(loaded, STREAM)
    assert (loaded.id, loaded.predictor.task) == (bundle.id, bundle.predictor.task)
    assert 0.001 < binom.sf(result.flips - 1, result.frames, 0.1) < 1
    assert result.mean_code_length < 0.5 * bundle.certificate.mean_exact_length
    assert len(set(result.rounds)) > 1
    assert bundle.certificate.flip in bundle.certificate.summary()
    assert "flips when" in (tmp_path / "page").read_text(encoding="utf-8")


@pytest.mark.parametrize("squash", [lambda logits: logits, expit])
def test_a_set_holds_each_class_that_reaches_its_own_threshold(squash):
    sets = original_answers(lambda frames: squash(toy.findings(frames)), task="labels", threshold={None: 0.2, 1: 0.7})
    assert sets == [np.flatnonzero(row >= [0.2, 0.7]).tolist() for row in expit(toy.findings(STREAM))]
    assert [] in sets


def test_a_protected_label_is_lost_only_where_it_goes_missing():
    task, both = Labels("logits", (0.5, 0.5)), LabelSet((0, 1))
    assert task.flipped(LabelSet((0,)), both)
    assert [task.lost(LabelSet((0,)), both, column) for column in (0, 1)] == [False, True]


def test_a_value_is_a_number_or_a_list_and_may_be_whole():
    assert original_answers(toy.lead, tolerance=3) == toy.lead(STREAM).tolist()
    assert original_answers(toy.findings, tolerance=1) == toy.findings(STREAM).tolist()
    assert original_answers(lambda frames: toy.lead(frames).astype(int), tolerance=1)[0] == int(toy.lead(STREAM)[0])


@pytest.mark.parametrize(
    ("estimator", "method"),
    [
        (LinearRegression(), "predict"),
        (IsolationForest(n_estimators=3, random_state=0), "decision_function"),
        (GaussianMixture(covariance_type="diag"), "score_samples"),
        (KernelDensity(bandwidth=50), "score_samples"),
    ],
    ids=lambda each: each if isinstance(each, str) else type(each).__name__,
)
def test_a_regressor_or_an_anomaly_detector_gives_values(estimator, method):
    values = getattr(estimator.fit(ROWS, toy.lead(FRAMES)), method)(STREAM.reshape(len(STREAM), -1) / 1.0)
    assert original_answers(estimator, alarm_below=np.median(values)) == pytest.approx(values)


def test_an_alarm_on_a_classifiers_margin_is_still_label_1():
    estimator = RidgeClassifier().fit(ROWS, np.where(toy.lead(FRAMES) > 0, "right", "left"))
    assert set(evaluate(calibrate(estimator, FRAMES[:59], eta=0.05, alarm_above=0), STREAM).labels) == {0, 1}


@pytest.mark.parametrize(
    "estimator",
    [
        RandomForestClassifier(n_estimators=2, random_state=0),  # whose votes are often tied
        KNeighborsClassifier(),
        MultiOutputClassifier(LogisticRegression(C=1e-4)),
        OneVsRestClassifier(RidgeClassifier()),
    ],
    ids=lambda each: type(each).__name__,
)
def test_a_multi_label_estimator_gives_its_own_sets_and_is_never_taken_for_one_label(estimator):
    own = estimator.fit(ROWS, (toy.findings(FRAMES) > 0).astype(int)).predict(STREAM.reshape(len(STREAM), -1))
    assert original_answers(estimator, task="labels") == [np.flatnonzero(row).tolist() for row in own]
    with pytest.raises(ModelError, match="--task labels"):
        original_answers(estimator)


def test_a_label_that_no_frame_has_is_warned_of():
    def with_a_third(frames):
        return np.column_stack([toy.findings(frames), np.full(len(frames), -9)])

    bundle = calibrate(with_a_third, FRAMES[:59], eta=0.05, task="labels", class_names=["left", "right", "paced"])
    assert ["too small to protect paced" in warning for warning in bundle.certificate.warnings] == [True]


def test_a_list_flips_when_any_of_its_numbers_is_off_by_more_than_the_tolerance():
    flipped = [Value(2).flipped(Measurement((1.0, off)), Measurement((0.0, 0.0))) for off in (-2.5, 2.0, 2.5)]
    assert flipped == [True, False, True]


@pytest.mark.parametrize(("option", "side"), [("alarm_above", 1), ("alarm_below", -1)])
def test_an_alarm_is_label_1(option, side):
    result = evaluate(calibrate(toy.lead, FRAMES, eta=0.1, protect={"alarm": 0.1}, **{option: 5}), STREAM)
    assert np.array_equal(result.original_labels, side * (toy.lead(STREAM) - 5) > 0)
    assert np.array_equal(result.flipped, result.labels != result.original_labels)
    assert result.protected[0][:3] == ("alarm", 0.1, result.original_labels.sum())


def test_the_longest_run_of_flips_is_counted(toy_bundle):
    fragile = toy.frames(200, seed=0, fragile=1)
    flipped = evaluate(toy_bundle, fragile).flipped
    flipping, steady = fragile[flipped], fragile[~flipped]
    assert evaluate(toy_bundle, [*flipping[:2], steady[0], *flipping[:3], steady[0]]).longest_run == 3
    assert evaluate(toy_bundle, steady).longest_run == 0


@pytest.mark.parametrize(
    ("model", "options", "complaint"),
    [
        (toy.lead, {"alarm_above": 500}, "finds 'alarm' in none"),
        (toy.lead, {"tolerance": 500}, "same answer"),
        (toy.findings, {"task": "labels", "threshold": {0: 1 - 1e-12}}, "finds '0' in none"),
        (lambda frames: toy.findings(frames) - 99, {"task": "labels"}, "same answer"),
        (lambda frames: toy.detector(frames // 2), {"detect": 0, "min_score": 0.5}, "finds '0' in none"),
        (lambda frames: toy.detector(frames // 2), {"min_score": 0.5}, "same answer"),
    ],
)
def test_no_task_certifies_an_answer_that_it_never_saw(model, options, complaint):
    with pytest.raises(CertificationError, match=complaint):
        calibrate(model, FRAMES, eta=0.1, **options)


@pytest.mark.parametrize(
    ("model", "options", "complaint"),
    [
        (toy.lead, {"task": "segment"}, "choose from"),
        (toy.lead, {"task": "value"}, "one of --tolerance"),
        (toy.lead, {"tolerance": 1, "alarm_above": 2}, "one of --tolerance"),
        (toy.lead, {"tolerance": -1}, "from 0"),
        (toy.lead, {"alarm_below": np.nan}, "finite"),
        (toy.lead, {"tolerance": 1, "protect": {1: 0.1}}, "no class to --protect"),
        (toy.findings, {"alarm_above": 1}, "one number"),
        (toy.model, {"threshold": 0.4}, "--task labels"),
        (RidgeClassifier().fit(ROWS, toy.lead(FRAMES) > 0), {"task": "labels"}, "leave out --task"),
        (toy.model, {"task": "labels", "tolerance": 1}, "does not apply"),
        (toy.model, {"detect": "0"}, "no detector"),
        (toy.model, {"fit": "squash"}, "stretch, letterbox, corner or crop"),
        (toy.detector, {"task": "classify"}, "is a detector"),
        (toy.detector, {"threshold": {0: 0.5}}, "use --min-score"),
        (toy.detector, {"detect": "person"}, "--class-names"),
        (toy.detector, {"min_score": 0.95}, "narrow the band"),
    ],
)
def test_options_at_odds_are_named(model, options, complaint):
    with pytest.raises(UsageError, match=complaint):
        calibrate(model, FRAMES, eta=0.1, **options)
