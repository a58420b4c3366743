"""A rare class cannot vanish under a true certificate."""

import numpy as np
import pytest
from scipy.stats import binom

from edgepacb_server import CertificationError, calibrate, evaluate
from tests import toy

NAMES = ["dark", "spark"]


def sparks(count, lit, seed=0):
    """`lit` of the frames have a bright pixel, which coarse compression wipes out without a trace."""
    random = np.random.default_rng(seed)
    frames = random.integers(60, 70, (count, 8, 8)).astype(np.uint8)
    frames[random.choice(count, lit, replace=False), random.integers(8, size=lit), random.integers(8, size=lit)] = 110
    return frames


def spark(frames):
    return (frames.max(axis=(1, 2)) - frames.mean(axis=(1, 2)) - 25) / 4


def spark_box(frames):
    return [(np.array([[0, 0, 8, 8]]), [score], [1]) for score in 1 / (1 + np.exp(-spark(frames)))]


def many_classes(frames):
    return np.eye(30)[frames[:, 0, 0] // 9]


def kept_within(bundle, eta):
    return binom.sf(evaluate(bundle, sparks(200, 200, seed=1)).flips - 1, 200, eta) > 0.001


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (spark, {}),
        (spark, {"max_rounds": 1}),
        (spark, {"alarm_above": 0}),
        (lambda frames: np.column_stack([-np.ones(len(frames)), spark(frames)]), {"task": "labels"}),
        (spark_box, {"min_score": 0.5}),
    ],
    ids=["label", "one round", "alarm", "set", "boxes"],
)
def test_a_class_that_eta_could_lose_is_kept_unasked(model, options):
    bundle = calibrate(model, sparks(400, 28), eta=0.1, class_names=NAMES, **options)
    assert ("spark", 0.2) in [(each.class_name, each.eta) for each in bundle.certificate.protected]
    assert kept_within(bundle, 0.2)
    assert not bundle.certificate.exact


def test_a_class_too_scarce_to_bound_is_named_and_still_not_given_up():
    bundle = calibrate(spark, sparks(400, 8), eta=0.05, class_names=NAMES)
    assert [each.class_name for each in bundle.certificate.protected] == ["dark"]
    assert "too small to protect spark. A bound of 20% on a class's losses takes 14" in bundle.certificate.summary()
    assert kept_within(bundle, 0.5)


def test_a_class_that_no_frame_shows_is_named():
    def three(frames):
        return np.column_stack([toy.model(frames), np.full(len(frames), -99)])

    [warning] = calibrate(three, toy.frames(80, 0), eta=0.1, class_names=["left", "right", "fire"]).certificate.warnings
    assert "too small to protect fire." in warning


def test_the_default_is_twice_a_large_eta_and_yields_to_the_users():
    bundle = calibrate(toy.model, toy.frames(80, seed=0), eta=0.15, protect={1: 0.5})
    assert [(each.column, each.eta) for each in bundle.certificate.protected] == [(1, 0.5), (0, 0.3)]
    assert [each.eta for each in evaluate(bundle, toy.frames(5, seed=1)).protected] == [0.5, 0.3]


def test_too_many_classes_are_left_to_the_user():
    frames = np.random.default_rng(0).integers(256, size=(100, 1, 1), dtype=np.uint8).repeat(8, 1).repeat(8, 2)
    certificate = calibrate(many_classes, frames, eta=0.2).certificate
    assert (certificate.protected, "too many to protect each" in certificate.summary()) == ((), True)


def test_rare_excursions_of_a_value_are_not_certified_away():
    with pytest.raises(CertificationError, match="constant answer would flip only 4% of these frames"):
        calibrate(spark, sparks(100, 4), eta=0.1, tolerance=2)


def test_a_class_that_the_user_protects_with_too_few_frames_is_refused():
    with pytest.raises(CertificationError, match=r"protecting '1' .* at least 149 frames .* there are 4;"):
        calibrate(spark, sparks(200, 4), eta=0.05, protect={1: 0.02})


def test_frames_lent_to_a_scarce_class_count_for_no_other():
    def spark_and_always(frames):
        return np.column_stack([np.ones(len(frames)), spark(frames)])

    certificate = calibrate(spark_and_always, sparks(200, 15), eta=0.1, task="labels", protect={1: 0.2}).certificate
    assert certificate.frames + certificate.tuning_frames < 200
    assert [each.frames for each in certificate.protected] == [15, certificate.frames]
