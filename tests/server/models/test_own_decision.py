"""An estimator's own threshold, and what its `predict` says."""

import numpy as np
import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import fbeta_score, make_scorer
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV, TunedThresholdClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

from edgepacb_server.models import load_model
from edgepacb_server.tasks.classify import Classify
from tests.server.models.graphs import as_released, repacked

RANDOM = np.random.default_rng(0)
ROWS = RANDOM.normal(size=(300, 4))
LABELS = np.where(ROWS[:, 0] + RANDOM.normal(size=300) > 0.8, "alarm", "calm")
RECALL = {label: make_scorer(fbeta_score, beta=3, pos_label=label) for label in ("alarm", "calm")}
ON_MARGINS = FixedThresholdClassifier(LogisticRegression(), threshold=2, response_method="decision_function")
ON_MARGINS.fit(ROWS, LABELS)


def served_columns(model):
    return Classify(model.output, model.thresholds).choose(model.scores(ROWS))[0]


def tuned(inner, **keywords):
    return TunedThresholdClassifierCV(inner, cv=2, thresholds=12, **keywords)


@pytest.mark.parametrize(
    "estimator",
    [
        FixedThresholdClassifier(LogisticRegression(), threshold=0.9),
        FixedThresholdClassifier(LogisticRegression(), threshold=0.1, pos_label="alarm"),
        FixedThresholdClassifier(DecisionTreeClassifier(max_depth=5, random_state=0), threshold=1.0),
        FixedThresholdClassifier(RidgeClassifier(), threshold=0.6),
        FixedThresholdClassifier(RidgeClassifier(), threshold=-0.6, pos_label="alarm"),
        ON_MARGINS,
        tuned(LogisticRegression()),
        tuned(LogisticRegression(), scoring=RECALL["alarm"]),
        tuned(RidgeClassifier(), scoring=RECALL["alarm"]),
        make_pipeline(StandardScaler(), FixedThresholdClassifier(RidgeClassifier(), threshold=0.6)),
        FrozenEstimator(FixedThresholdClassifier(LogisticRegression(), threshold=0.9).fit(ROWS, LABELS)),
        GridSearchCV(
            make_pipeline(StandardScaler(), FixedThresholdClassifier(LogisticRegression())),
            {"fixedthresholdclassifier__threshold": [0.8, 0.9]},
            cv=2,
        ),
    ],
)
def test_the_served_decision_is_the_estimators_own(estimator):
    expected = (estimator.fit(ROWS, LABELS).predict(ROWS) == "calm").astype(int)
    top = (
        estimator.predict_proba(ROWS)[:, 1] - 0.5
        if hasattr(estimator, "predict_proba")
        else estimator.decision_function(ROWS)
    )
    assert (expected != (top > 0)).any(), "the threshold must matter"
    model = load_model(estimator)
    np.testing.assert_array_equal(served_columns(model), expected)
    np.testing.assert_array_equal(model.own_columns(ROWS), expected)


@pytest.mark.parametrize("positive", ["alarm", "calm"])
def test_a_margin_at_the_threshold_goes_to_the_positive_class(positive):
    inner = RidgeClassifier().fit(ROWS, LABELS)
    level = inner.decision_function(ROWS[:1])[0] * (1 if positive == "calm" else -1)
    model = load_model(FixedThresholdClassifier(FrozenEstimator(inner), threshold=level, pos_label=positive))
    assert model.classes[Classify("margins").choose(model.scores(ROWS[:1]))[0][0]] == positive


def test_a_released_bundle_keeps_its_scores():
    model = load_model(f"{__name__}:ON_MARGINS")
    np.testing.assert_allclose(repacked(model).scores(ROWS)[:, 0], ON_MARGINS.decision_function(ROWS) - 2)
    np.testing.assert_allclose(as_released(model).scores(ROWS), ON_MARGINS.predict_proba(ROWS))


def test_other_models_have_no_threshold_and_only_estimators_decide():
    estimator = LogisticRegression().fit(ROWS, LABELS)
    model, function = load_model(estimator), load_model(lambda frames: frames)
    assert (model.thresholds, function.thresholds, function.own_columns(ROWS)) == ({}, {}, None)
    np.testing.assert_array_equal(np.array(model.classes)[model.own_columns(ROWS)], estimator.predict(ROWS))
