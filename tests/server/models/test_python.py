import sys
import textwrap

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OutputCodeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from edgepacb.errors import UsageError
from edgepacb.frames import FrameSpec
from edgepacb_server.errors import ModelError
from edgepacb_server.models import ModelOptions, load_model, unpack_model
from tests.server.models.graphs import random_frames, repacked

WINDOWS = random_frames(90, (8, 3), "int16")
ROWS = WINDOWS.reshape(90, -1).astype(float)
LABELS = np.array(["x", "y", "z"])[WINDOWS.sum(axis=1).argmax(axis=1)]
SPEC = FrameSpec((8, 3), "int16", "window")


def channel_means(frames):
    return frames.mean(axis=1)


class Stateless(TransformerMixin, BaseEstimator):
    """Like most users' own transformers, it does not count its features."""

    def __init__(self, function):
        self.function = function

    def fit(self, X, y=None):
        return self

    def transform(self, X):
        return self.function(X)


class TensorsOnly:
    def forward(self, tensor):
        raise TypeError("expected a Tensor")

    __call__ = forward


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    yield lambda source: (tmp_path / "users_model.py").write_text(textwrap.dedent(source))
    sys.modules.pop("users_model", None)


def labels_of(model, frames=WINDOWS):
    return np.array(model.classes)[model.scores(frames).argmax(axis=1)]


def test_a_function_is_found_in_the_current_directory_and_packed_by_name(write_module, tmp_path, capsys):
    write_module("""
        print("loading")
        def score(frames):
            return frames[:, 0].tolist()
    """)
    model = load_model("users_model:score")
    assert (model.spec_for(SPEC), model.digest, model.classes, model.output) == (SPEC, None, None, None)
    np.testing.assert_array_equal(repacked(model).scores(WINDOWS), WINDOWS[:, 0])
    assert capsys.readouterr().out == ""

    (tmp_path / "users_model.py").unlink()
    del sys.modules["users_model"]
    with pytest.raises(ModelError, match=r"cannot import the model users_model:score.*PYTHONPATH"):
        unpack_model(model.pack())


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import absent_library", "absent_library.*mend that module"),
        ("raise SystemExit(3)", "SystemExit"),
        ("def score(:", "SyntaxError"),
        ("other = 1", "defines no score"),
        ("score = 1", "is of type int"),
        ("class score: pass", "give a fitted instance"),
    ],
)
def test_a_broken_module_is_explained(write_module, source, message):
    write_module(source)
    with pytest.raises(ModelError, match=message):
        load_model("users_model:score")


def test_a_function_gets_its_own_copy_in_the_frames_type():
    def vandal(frames):
        assert (frames.dtype, frames.shape[1:]) == (np.int16, (8, 3))
        scores = channel_means(frames)
        frames[:] = 0
        return scores

    frames = WINDOWS.copy()
    np.testing.assert_array_equal(load_model(vandal).scores(frames), channel_means(WINDOWS))
    np.testing.assert_array_equal(frames, WINDOWS)


def test_large_batches_are_split_and_a_reused_buffer_does_no_harm():
    sizes, buffer = [], np.empty((256, 2))

    def corner(frames):
        sizes.append(len(frames))
        buffer[: len(frames)] = frames[:, 0, :2]
        return buffer[: len(frames)]

    for frames, expected in ((random_frames(600, (4, 4)), [256, 256, 88]), (random_frames(5, (700, 700)), [2, 2, 1])):
        sizes.clear()
        np.testing.assert_array_equal(load_model(corner).scores(frames), frames[:, 0, :2])
        assert sizes == expected


def test_only_an_importable_function_can_be_packed():
    np.testing.assert_array_equal(repacked(load_model(channel_means)).scores(WINDOWS), channel_means(WINDOWS))
    for target in (lambda frames: frames[:, 0], RidgeClassifier().fit(ROWS, LABELS)):
        model = load_model(target)
        assert model.scores(WINDOWS).shape == (90, 3)
        with pytest.raises(ModelError, match="give it as 'module:name'"):
            model.pack()


def test_a_function_takes_a_shape_but_no_preprocessing():
    assert str(load_model(channel_means, ModelOptions(shape=(8, 8, 3))).spec_for(None)) == "8×8×3 uint8 image"
    with pytest.raises(UsageError, match="--shape"):
        load_model(channel_means).spec_for(None)
    with pytest.raises(UsageError, match="--input-mean does not apply to a function"):
        load_model(channel_means, ModelOptions(input_mean=0.5))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda frames: 1 / 0, "ZeroDivisionError"),
        (lambda frames: sys.exit(), "SystemExit"),
        (TensorsOnly(), "wrap it in a function that makes the tensor"),
        (lambda frames: None, "not numbers"),
        (lambda frames: ["fire"] * len(frames), "not numbers"),
        (lambda frames: {"logits": frames[:, 0]}, "not numbers"),
        (lambda frames: [[0.0] * (1 + row) for row in range(len(frames))], "inhomogeneous"),
        (lambda frames: frames[:-1, 0], "one row of scores a frame"),
        (lambda frames: frames[:, 0].T, "one row of scores a frame"),
        (lambda frames: frames[:, 0, :0], "one row of scores a frame"),
        (lambda frames: frames[:, 0].argmax(axis=1), "looks like a label"),
        (lambda frames: frames[:, 0] * [1, np.nan, 1], "NaN or infinite"),
        (lambda frames: frames[:, 0] + [0, np.inf, 0], "NaN or infinite"),
        (lambda frames: frames[:, 0] - [0, np.inf, 0], "NaN or infinite"),
        (lambda frames: frames[:, 0] - np.inf, "NaN or infinite"),
    ],
)
def test_a_bad_answer_is_an_error_and_never_a_label(function, message):
    with pytest.raises(ModelError, match=message):
        load_model(function).scores(WINDOWS)


def count_peaks(frames):
    return (frames > 200).sum(axis=(1, 2))


def test_a_whole_number_is_taken_where_it_is_a_value():
    with pytest.raises(ModelError, match="--task value"):
        load_model(count_peaks).scores(WINDOWS)
    np.testing.assert_array_equal(
        repacked(load_model(count_peaks, values=True)).scores(WINDOWS)[:, 0], count_peaks(WINDOWS)
    )


def test_a_regressor_gives_values():
    regressor = LinearRegression().fit(ROWS, ROWS[:, :2])
    np.testing.assert_allclose(load_model(regressor, values=True).scores(WINDOWS), ROWS[:, :2], atol=1e-6)


def test_the_number_of_classes_may_not_change():
    model = load_model(lambda frames: np.ones((len(frames), len(frames))))
    assert model.scores(WINDOWS[:3]).shape == (3, 3)
    assert model.scores(WINDOWS[:0]).shape == (0, 3)
    with pytest.raises(ModelError, match="4 scores a frame, after 3"):
        model.scores(WINDOWS[:4])


def test_the_log_of_a_zero_probability_is_a_very_low_score():
    scores = load_model(lambda frames: [[0.0, -np.inf, -800.0], [-np.inf, np.log(0.5), np.log(0.5)]]).scores(
        WINDOWS[:2]
    )
    assert np.isfinite(scores).all()
    np.testing.assert_allclose(np.exp(scores), [[1, 0, 0], [0, 0.5, 0.5]], atol=1e-300)


@pytest.mark.parametrize(
    ("first", "fitted_on"),
    [
        (StandardScaler(), ROWS),
        (FunctionTransformer(channel_means), WINDOWS),
        (Stateless(channel_means), WINDOWS),
        (Stateless(np.sqrt), ROWS),
        (make_column_transformer((StandardScaler(), ["c0", "c1"])), pd.DataFrame(ROWS).add_prefix("c")),
    ],
)
def test_an_estimator_gets_frames_as_it_was_fitted(first, fitted_on):
    estimator = make_pipeline(first, DecisionTreeClassifier(max_depth=2, random_state=0)).fit(fitted_on, LABELS)
    model = load_model(estimator)
    assert (model.spec_for(SPEC), model.classes, model.output) == (SPEC, ("x", "y", "z"), "probabilities")
    np.testing.assert_array_equal(model.scores(WINDOWS), estimator.predict_proba(fitted_on))


def test_an_estimator_gets_pixels_unscaled_unless_asked():
    frames = WINDOWS.astype(np.uint8)
    estimator = RidgeClassifier().fit(ROWS, LABELS == "x")
    model = load_model(estimator)
    assert (model.classes, model.output) == ((False, True), "margins")
    np.testing.assert_allclose(model.scores(frames)[:, 0], estimator.decision_function(ROWS))
    scaled = load_model(estimator, ModelOptions(input_divisor=255))
    np.testing.assert_allclose(scaled.scores(frames)[:, 0], estimator.decision_function(ROWS / 255))
    with pytest.raises(ModelError, match=r"input is \?×24, which does not take"):
        model.spec_for(FrameSpec((9, 3), "int16", "window"))


@pytest.mark.parametrize("shape", ["ovo", "ovr"])
@pytest.mark.parametrize("classes", [3, 5])
def test_one_against_one_scores_follow_predict(shape, classes):
    pipeline = make_pipeline(StandardScaler(), SVC(decision_function_shape=shape))
    search = GridSearchCV(pipeline, {"svc__C": [3]}, cv=2).fit(ROWS, np.arange(90) % classes)
    frames = random_frames(600, (8, 3), "int16")
    model = load_model(search)
    assert (model.scores(frames).max(axis=1) <= 1e-6).any(), "some frames must lack a class that wins every duel"
    np.testing.assert_array_equal(labels_of(model, frames), search.predict(frames.reshape(600, -1)))
    assert search.best_estimator_[-1].decision_function_shape == shape


def test_one_against_one_margins_vanish_at_the_boundary():
    centres = np.array([[0.0], [10.0], [20.0]])
    scores = load_model(SVC(kernel="linear").fit(centres, [0, 1, 2])).scores(np.array([[4.0], [4.99], [5.01]]))
    np.testing.assert_allclose(scores[:, 0] - scores[:, 1], [0.4, 0.004, -0.004], atol=1e-4)


def test_labels_alone_serve_with_a_warning(caplog):
    estimator = OutputCodeClassifier(RidgeClassifier(), random_state=0).fit(ROWS, LABELS)
    np.testing.assert_array_equal(labels_of(load_model(estimator)), estimator.predict(ROWS))
    assert "gives labels but no scores" in caplog.text


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (LogisticRegression(), "not fitted"),
        (LinearRegression().fit(ROWS, ROWS[:, 0]), "give a classifier"),
        (DecisionTreeClassifier().fit(ROWS, ROWS[:, :2] // 99), "several outputs"),
    ],
)
def test_what_is_no_fitted_classifier_is_refused(estimator, message):
    with pytest.raises(ModelError, match=message):
        load_model(estimator).scores(WINDOWS)
