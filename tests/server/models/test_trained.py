from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone

from edgepacb.errors import InputError
from edgepacb.frames import FrameSpec
from edgepacb_server import Bundle, GaussianProcess, MinCq, ModelError, bounds, calibrate, evaluate
from edgepacb_server.models import load_model
from edgepacb_server.models.trained import TrainedModel

FROZEN = Path(__file__).parents[2] / "frozen"
SPEC = FrameSpec((4, 4), "uint8", "image")
NAMES = ("left", "middle", "right")
LEARNERS = {"mincq-linear": MinCq(), "mincq-rbf": MinCq(kernel="rbf"), "gp": GaussianProcess()}


def stripes(count, seed=0, classes=3):
    """Noisy frames with one bright column, and that column's name."""
    rng = np.random.default_rng(seed)
    columns = np.arange(count) % classes
    frames = 80 + 60 * np.eye(4)[columns, None] + rng.normal(0, 30, (count, 4, 4))
    return frames.clip(0, 255).astype(np.uint8), np.array(NAMES)[columns]


def fitted(learner, classes=3):
    frames, labels = stripes(45, classes=classes)
    return clone(learner).fit(frames.reshape(45, -1), labels)


@pytest.mark.parametrize("name", LEARNERS)
def test_a_saved_model_scores_as_its_estimator(name, tmp_path):
    estimator = fitted(LEARNERS[name])
    model = TrainedModel(estimator, SPEC)
    model.save(tmp_path / "model")
    loaded, frames = load_model(tmp_path / "model"), stripes(20, seed=1)[0]
    np.testing.assert_allclose(loaded.scores(frames), estimator.decision_function(frames.reshape(20, -1)), atol=1e-9)
    assert (loaded.classes, loaded.digest, loaded.kl) == (NAMES, model.digest, model.kl)
    assert loaded.linear == (name == "mincq-linear")
    assert loaded.spec_for(None) == SPEC
    assert loaded.scores(frames[:0]).shape == (0, 3)


@pytest.mark.parametrize(
    ("name", "scores"),
    [
        ("mincq-linear", [-61.656687, 54.070057, -54.070057]),
        ("mincq-rbf", [-0.39330451, 0.38575751, -0.38575751]),
        ("gp", [-0.46100578, 0.42283027, -0.42283027]),
    ],
)
def test_version_1_models_still_open(name, scores):
    model = TrainedModel.load(FROZEN / f"{name}-1.model")
    assert model.classes == NAMES
    np.testing.assert_allclose(model.scores(np.tile(np.uint8([80, 140, 90, 70]), (1, 4, 1))), [scores], rtol=1e-6)


def test_a_linear_model_is_stored_as_its_hyperplanes():
    votes = TrainedModel(fitted(MinCq()), SPEC).pack()["votes"]
    assert votes.keys() == {"kernel", "weights", "biases"}
    assert len(votes["weights"][1]) == 16 * 3 * 8


@pytest.mark.parametrize("classes", [2, 3])
def test_gaussian_flips_are_exact_for_two_classes_and_a_bound_for_more(classes):
    estimator = fitted(MinCq(), classes)
    model, frames = TrainedModel(estimator, SPEC), stripes(300, 1, classes)[0]
    predicted = model.gaussian_flips(frames, 2000.0)
    seen = bounds.eta_monte_carlo(estimator.predict, frames.reshape(300, -1), 2000.0)
    assert seen - 0.006 < predicted.mean() < (classes - 1) * seen + 0.006
    np.testing.assert_allclose(model.gaussian_flips(frames[:2], [2000.0, 0.0]), [predicted[0], 0], rtol=1e-9)


def test_a_gaussian_process_calibrates_like_any_model(tmp_path):
    TrainedModel(fitted(GaussianProcess()), SPEC).save(tmp_path / "model")
    calibrate(tmp_path / "model", stripes(300, seed=1)[0], eta=0.1, max_rounds=1).save(tmp_path / "bundle")
    result = evaluate(Bundle.load(tmp_path / "bundle"), stripes(200, seed=2)[0])
    assert result.flips <= 34  # above this, a rate of 10% is rejected at 0.001
    assert result.mean_code_length < SPEC.nbytes


def test_misuse_is_explained():
    curved = TrainedModel(fitted(GaussianProcess()), SPEC)
    with pytest.raises(ModelError, match="only for linear votes"):
        curved.gaussian_flips(stripes(1)[0], 1.0)
    with pytest.raises(InputError, match=r"shape \(4, 4\)"):
        curved.scores(np.zeros((1, 2, 8)))
    with pytest.raises(ModelError, match="not finite"):
        curved.scores(np.full((1, 4, 4), np.nan))
    with pytest.raises(ModelError, match="call its fit method"):
        TrainedModel(MinCq(), SPEC)
    with pytest.raises(ModelError, match="takes 16 features"):
        TrainedModel(fitted(MinCq()), FrameSpec((5, 5), "uint8", "image"))


@pytest.mark.parametrize(
    "damage",
    [
        lambda packed: packed.pop("kl"),
        lambda packed: packed["classes"].pop(),
        lambda packed: packed["votes"].update(kernel="poly"),
        lambda packed: packed["votes"].update(weights=["O", bytes(8)]),
        lambda packed: packed["votes"].update(biases=None),
    ],
)
def test_a_malformed_model_is_refused(damage):
    packed = TrainedModel(fitted(MinCq()), SPEC).pack()
    damage(packed)
    with pytest.raises(ModelError, match="malformed"):
        TrainedModel.unpack(packed)
