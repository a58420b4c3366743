from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import expit, softmax

from edgepacb.errors import UsageError
from edgepacb_server.errors import ModelError
from edgepacb_server.models import load_model
from edgepacb_server.tasks.classify import Classify
from edgepacb_server.tasks.scores import kind_of

LOGITS = np.random.default_rng(0).normal(0, 2, (200, 4))


def decide(kind, scores, thresholds=()):
    columns, margins, chances = Classify(kind, dict(thresholds)).choose(scores)
    return SimpleNamespace(columns=columns, margins=margins, scores=chances)


def infer_output(scores):
    return kind_of(scores, load_model(np.copy), None)


@pytest.mark.parametrize("thresholds", [{}, {2: 0.2}, {0: 0.6, 3: 0.1}])
def test_logits_and_their_probabilities_agree(thresholds):
    by_logits = decide("logits", LOGITS, thresholds)
    by_probabilities = decide("probabilities", softmax(LOGITS, axis=1), thresholds)
    assert np.array_equal(by_logits.columns, by_probabilities.columns)
    assert by_logits.margins == pytest.approx(by_probabilities.margins, abs=0.02)
    assert by_logits.scores == pytest.approx(by_probabilities.scores)


def test_one_output_speaks_for_the_second_class():
    logit = np.array([[-3.0], [0.5]])
    for decided in (decide("logits", logit), decide("probabilities", expit(logit))):
        assert decided.columns.tolist() == [0, 1]
        assert decided.margins == pytest.approx([3, 0.5], abs=1e-3)
        assert decided.scores == pytest.approx(expit([3, 0.5]))
    assert decide("margins", logit).scores.tolist() == [3, 0.5]


@pytest.mark.parametrize(
    ("probabilities", "thresholds", "column"),
    [
        ([0.75, 0.05, 0.2], {2: 0.2}, 2),  # reaching a threshold is enough
        ([0.76, 0.05, 0.19], {2: 0.2}, 0),
        ([0.1, 0.2, 0.7], {2: 0.8}, 1),  # the top score does not win short of its threshold
        ([0.3, 0.5, 0.2], {1: 0.4, 2: 0.05}, 2),  # both fire, and 2 by more
        ([0.3, 0.6, 0.1], {0: 0.35, 1: 0.9, 2: 0.5}, 0),  # none fires, and 0 is nearest
    ],
)
def test_thresholds(probabilities, thresholds, column):
    assert decide("probabilities", np.array([probabilities]), thresholds).columns.tolist() == [column]


@pytest.mark.parametrize("thresholds", [{}, {2: 0.2}, {0: 0.3, 3: 0.1}, dict.fromkeys(range(4), 0.4)])
def test_the_margin_is_continuous_and_vanishes_where_the_label_changes(thresholds):
    corners = np.arange(20)
    path = np.column_stack([np.interp(np.linspace(0, 19, 100_000), corners, each) for each in LOGITS[:20].T])
    decided = decide("logits", path, thresholds)
    changes = np.flatnonzero(np.diff(decided.columns))
    assert len(changes) > 5
    assert decided.margins.min() >= 0
    assert decided.margins[changes].max() < 0.01
    assert np.abs(np.diff(decided.margins)).max() < 0.01


@pytest.mark.parametrize("thresholds", [{}, {1: 0.5}])
def test_hard_scores_and_ties_have_finite_margins(thresholds):
    decided = decide("probabilities", np.array([[1.0, 0.0], [0.0, 1.0], [0.5, 0.5], [0.0, 0.0]]), thresholds)
    assert decided.columns.tolist() == [0, 1, 1 if thresholds else 0, 0]
    assert np.isfinite(decided.margins).all()
    assert decided.margins[2] == 0


def test_the_kind_of_scores_is_inferred_and_then_held_to():
    assert infer_output(LOGITS) == infer_output(np.log(softmax(LOGITS, axis=1))) == "logits"
    assert infer_output(expit(LOGITS)) == "probabilities"
    with pytest.raises(ModelError, match="--scores logits"):
        decide("probabilities", LOGITS)


@pytest.mark.parametrize(("output", "threshold"), [("margins", 0.5), ("logits", 20), ("logits", 0)])
def test_a_threshold_must_be_a_probability(output, threshold):
    with pytest.raises(UsageError, match="probabilit"):
        Classify(output, {0: threshold})
