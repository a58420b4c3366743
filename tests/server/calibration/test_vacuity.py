"""No certificate is given that would hold even if nothing were sent."""

import numpy as np
import pytest
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV

from edgepacb_server import Bundle, CertificationError, ModelError, calibrate, evaluate
from tests import toy

FRAMES = toy.frames(200, seed=0)
FLAT = FRAMES.reshape(200, -1) / 1.0


def lead(frames):
    return toy.model(frames)[:, 1]


@pytest.mark.parametrize(
    "model",
    [
        lambda frames: -np.sort(-frames[:, 0] / 255),
        lambda frames: lead(frames) ** 2 + 2,
        lambda frames: np.where(lead(frames) > 8, 0, 60 + lead(frames)),
        lambda frames: toy.model(frames / 255) + np.array([1, 0]),
    ],
    ids=["sorted scores", "anomaly score", "measurement that may be 0", "input scaled twice"],
)
def test_one_answer_for_every_frame_is_refused(model):
    with pytest.raises(CertificationError, match=r"same answer.*--input-divisor"):
        calibrate(model, FRAMES, eta=0.1)


def test_a_threshold_that_no_frame_reaches_is_refused():
    def three(frames):
        return np.column_stack([toy.model(frames), np.full(len(frames), -9)])

    with pytest.raises(CertificationError, match=r"'person' in none of the 200 frames.* 0\.65"):
        calibrate(three, FRAMES, eta=0.1, class_names=["left", "right", "person"], threshold={"person": 0.65})


def test_skipped_files_are_recorded(tmp_path):
    for number, frame in enumerate(FRAMES[:40]):
        Image.fromarray(frame).save(tmp_path / f"{number}.png")
    (tmp_path / "torn.png").write_bytes((tmp_path / "0.png").read_bytes()[:50])
    calibrate(toy.model, tmp_path, eta=0.1).save(tmp_path / "bundle")
    certificate = Bundle.load(tmp_path / "bundle").certificate
    assert certificate.skipped == 1
    assert "1 unreadable" in certificate.summary()


def test_a_policy_that_saves_next_to_nothing_says_so():
    assert "next to nothing" in calibrate(toy.model, FRAMES, eta=0.1, audit_rate=0.9).certificate.summary()
    assert "next to nothing" not in calibrate(toy.model, FRAMES, eta=0.1).certificate.summary()


@pytest.mark.parametrize(
    "wrap",
    [
        lambda inner: FixedThresholdClassifier(inner, threshold=0.1),
        lambda inner: FixedThresholdClassifier(inner, threshold=0.1, pos_label=False),
        lambda inner: TunedThresholdClassifierCV(inner, scoring="recall", thresholds=[0.1, 0.9], cv=2),
    ],
    ids=["fixed", "fixed for the first class", "tuned"],
)
def test_an_estimators_own_threshold_is_the_one_served(wrap):
    estimator = wrap(LogisticRegression(C=1e-4)).fit(FLAT, lead(FRAMES) > 0)
    assert np.mean(estimator.predict(FLAT) != estimator.predict_proba(FLAT).argmax(axis=1)) > 0.1
    assert np.array_equal(
        evaluate(calibrate(estimator, FRAMES, eta=0.1), FRAMES).original_labels, estimator.predict(FLAT)
    )


def test_an_estimator_that_decides_otherwise_than_its_scores_is_refused():
    class Jumpy(LogisticRegression):
        def predict(self, samples):
            return self.predict_proba(samples)[:, 1] > 0.1

    estimator = Jumpy(C=1e-4).fit(FLAT, lead(FRAMES) > 0)
    with pytest.raises(ModelError, match=r"`predict` differs .* --threshold"):
        calibrate(estimator, FRAMES, eta=0.1)
    assert calibrate(estimator, FRAMES, eta=0.1, threshold={1: 0.1}).certificate
