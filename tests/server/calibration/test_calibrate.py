import logging
import math

import numpy as np
import pytest
from PIL import Image
from scipy.stats import binom

from edgepacb.errors import InputError, UsageError
from edgepacb_server.bounds import clopper_pearson_upper
from edgepacb_server.calibration import calibrate
from edgepacb_server.errors import CertificationError
from edgepacb_server.inference.evaluation import evaluate
from edgepacb_server.learners import MinCq
from tests import toy

FRAMES, STREAM = toy.frames(400, seed=3), toy.frames(300, seed=4)
FEW = FRAMES[:150]


def within(flips, frames, eta):
    return binom.sf(flips - 1, frames, eta) > 0.001


def checked(bundle, stream=STREAM):
    """The evaluation of a bundle that holds its bound and saves bytes."""
    result = evaluate(bundle, stream)
    assert within(result.flips, result.frames, bundle.certificate.bound)
    assert result.mean_code_length < 0.6 * bundle.certificate.mean_exact_length
    return result


def test_the_certificate_states_the_limit_at_the_largest_count_that_passes():
    certificate = calibrate(toy.model, FRAMES, eta=0.05, audit_rate=0.1).certificate
    assert (certificate.frames, certificate.tuning_frames) == (300, 100)
    assert certificate.flips <= certificate.allowed == 8
    assert certificate.bound == clopper_pearson_upper(8, 300, 0.05) <= 0.05
    assert 0.09 < certificate.mean_audit_length / certificate.mean_exact_length <= 0.1
    assert certificate.error_rate is None
    assert not certificate.warnings


def test_the_same_frames_give_the_same_bundle():
    assert calibrate(toy.model, FEW, eta=0.1).id == calibrate(toy.model, iter(FEW), eta=0.1).id


@pytest.mark.parametrize("max_rounds", [1, 2, 4])
def test_max_rounds_counts_every_round(max_rounds):
    bundle = calibrate(toy.model, FEW, eta=0.08, max_rounds=max_rounds, round_cost=0)
    assert min(2, max_rounds - 1) <= checked(bundle).rounds.max() <= len(bundle.policy.ladder) <= max_rounds


def test_rounds_are_traded_for_bytes():
    free, dear = (checked(calibrate(toy.model, FEW, eta=0.05, round_cost=cost)) for cost in (0, 1000))
    assert free.mean_code_length < dear.mean_code_length
    assert free.mean_rounds > dear.mean_rounds


@pytest.mark.parametrize("max_rounds", [1, 3])
def test_a_named_codec_is_used_even_where_lossless_is_cheaper(max_rounds):
    bundle = calibrate(toy.model, FRAMES[:80], eta=0.1, codec="jpeg", max_rounds=max_rounds)
    result = evaluate(bundle, STREAM[:100])
    assert bundle.policy.codec_name == "jpeg"
    assert within(result.flips, result.frames, 0.1)
    assert "saves nothing over lossless" in bundle.certificate.summary()


@pytest.mark.parametrize("max_rounds", [1, 8])
def test_the_fewest_frames_possible_certify_with_no_tuning(max_rounds):
    with pytest.raises(CertificationError, match="at least 59 frames, and there are 58"):
        calibrate(toy.model, FRAMES[:58], eta=0.05, max_rounds=max_rounds)
    bundle = calibrate(toy.model, FRAMES[:59], eta=0.05, max_rounds=max_rounds)
    assert (bundle.certificate.frames, bundle.certificate.tuning_frames, bundle.certificate.flips) == (59, 0, 0)
    assert not bundle.certificate.exact


@pytest.mark.parametrize("max_rounds", [1, 2, 8])
def test_a_model_that_any_loss_upsets_gets_the_exact_frame(max_rounds):
    def last_bit(frames):
        return np.eye(2)[frames.view(np.int64)[:, 0] % 2]

    frames = np.random.default_rng(0).normal(size=(150, 16))
    bundle = calibrate(last_bit, frames[:100], eta=0.05, max_rounds=max_rounds)
    assert bundle.policy.ladder == (0.0,)
    assert "saves nothing over lossless" in bundle.certificate.summary()
    assert evaluate(bundle, frames[100:]).flips == 0


@pytest.mark.parametrize(
    "model",
    [
        lambda frames: toy.model(frames)[:, 1],
        lambda frames: 1 / (1 + np.exp(-toy.model(frames)[:, 1:])),
        lambda frames: np.eye(2)[toy.model(frames).argmax(axis=1)],
        lambda frames: np.sign(toy.model(frames).round()),
        lambda frames: toy.model(frames) + 0 * np.log(frames.std(axis=(1, 2)))[:, None],
    ],
    ids=["logit", "sigmoid", "hard", "ties", "fails on flat frames"],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_every_kind_of_score_calibrates(model):
    checked(calibrate(model, FEW, eta=0.1))


def test_the_threshold_is_the_decision_that_is_certified():
    bundle = calibrate(toy.model, FEW, eta=0.1, class_names=["calm", "fire"], threshold={"fire": 0.02})
    scores = toy.model(STREAM)
    assert np.array_equal(checked(bundle).original_labels, scores[:, 1] - scores[:, 0] >= math.log(0.02 / 0.98))


def test_labels_add_a_bound_on_errors_that_spends_its_own_delta():
    truths = np.where(np.arange(150) < 15, "unknown", np.array(["left", "right"])[toy.model(FEW).argmax(axis=1)])
    certificate = calibrate(toy.model, FEW, eta=0.05, labels=truths, class_names=["left", "right"]).certificate
    assert (certificate.error_rate.errors, certificate.error_rate.frames) == (15, 150)
    assert certificate.error_rate.bound == clopper_pearson_upper(15, 150, 0.05) + certificate.bound
    assert "with 90% confidence" in certificate.summary()


def test_labels_that_are_not_the_models_classes_bound_nothing(caplog):
    assert calibrate(toy.model, FRAMES[:60], eta=0.05, labels=["cat"] * 60).certificate.error_rate is None
    assert "not the model's classes" in caplog.text
    with pytest.raises(InputError, match="59 labels for 60 frames"):
        calibrate(toy.model, FRAMES[:60], eta=0.05, labels=[0] * 59)


def test_frames_sorted_by_class_are_split_at_random():
    by_class = FEW[np.argsort(toy.model(FEW).argmax(axis=1), kind="stable")]
    protected = calibrate(toy.model, by_class, eta=0.1, protect={0: 0.2, 1: 0.2}).certificate.protected
    shares = np.array([each.frames for each in protected]) / np.bincount(toy.model(FEW).argmax(axis=1))
    assert shares == pytest.approx(0.75, abs=0.12)


def test_near_duplicates_are_warned_of_and_can_be_thinned(caplog):
    video = np.repeat(FRAMES[:36], 4, axis=0) + np.random.default_rng(0).integers(2, size=(144, 8, 8), dtype=np.uint8)
    with caplog.at_level(logging.WARNING):
        assert "near-duplicates" in calibrate(toy.model, video, eta=0.1).certificate.summary()
    assert "--thin SECONDS" in caplog.text
    assert not calibrate(toy.model, video, eta=0.1, every=4).certificate.estimate
    with pytest.raises(UsageError, match="has no times"):
        calibrate(toy.model, video, eta=0.1, thin=1)


def test_overlapping_windows_are_warned_of_and_can_be_thinned_by_time(tmp_path):
    samples = np.random.default_rng(0).normal(size=600)
    table = tmp_path / "samples.csv"
    table.write_text("time,x\n" + "".join(f"{row / 10},{value:.3f}\n" for row, value in enumerate(samples)))

    def certificate(**options):
        model = lambda windows: windows.reshape(len(windows), -1).mean(axis=1)  # noqa: E731
        return calibrate(model, table, eta=0.1, window=20, stride=10, **options).certificate

    assert "share samples" in certificate().warnings[0]
    thinned = certificate(thin=2)
    assert (thinned.frames + thinned.tuning_frames, thinned.warnings) == (30, ())


def test_mixed_images_take_the_commonest_size_in_colour(tmp_path):
    random = np.random.default_rng(0)
    for number in range(30):
        shape = (30, 30) if number < 5 else (12, 16, 3) if number % 3 == 0 else (12, 16)
        Image.fromarray(random.integers(256, size=shape, dtype=np.uint8)).save(tmp_path / f"{number:02}.png")
    bundle = calibrate(lambda frames: frames.mean(axis=(1, 2)), tmp_path, eta=0.1)
    assert bundle.policy.spec.shape == (12, 16, 3)


def test_channels_in_unlike_units_are_scaled():
    windows = np.random.default_rng(0).normal(size=(250, 32, 2)).astype(np.float32) * np.float32([1e4, 1e-2])
    bundle = calibrate(lambda batch: 500 * batch[..., 1].mean(axis=1), windows[:100], eta=0.15, max_rounds=3)
    assert bundle.policy.spec.scales == pytest.approx([1e4, 1e-2], rel=0.1)
    checked(bundle, windows[100:])


@pytest.fixture(scope="module")
def vote():
    frames = toy.frames(200, seed=5)
    return MinCq(kernel="linear").fit(frames.reshape(200, -1), toy.model(frames).argmax(axis=1))


def test_the_papers_method_stays_under_its_own_target(vote):
    bundle = calibrate(vote, FEW, eta=0.15, method="pac-bayes")
    paper = bundle.certificate.paper
    assert paper.eta_s < paper.b_eta == pytest.approx(0.15)
    assert paper.eta_s == pytest.approx(bundle.predictor.model.gaussian_flips(FEW, paper.sigma2).mean())
    assert bundle.policy.ladder == (paper.target,)
    assert paper.target <= paper.sigma2
    assert paper.forced_lower or paper.target > paper.sigma2 / 2
    assert paper.forced_lower == ("forced a lower target" in bundle.certificate.summary())
    checked(bundle)


def test_the_papers_method_says_what_it_needs(vote):
    with pytest.raises(CertificationError, match=r"pac-bayes.* at least 1\d\d frames, and there are 70"):
        calibrate(vote, FRAMES[:70], eta=0.05, method="pac-bayes")
    with pytest.raises(UsageError, match="linear MinCq"):
        calibrate(toy.model, FRAMES, eta=0.05, method="pac-bayes")


@pytest.mark.parametrize(
    "options",
    [
        {"eta": 5},
        {"eta": math.nan},
        {"eta": "0.1"},
        {"delta": 0},
        {"protect": {1: 1.0}},
        {"max_rounds": 0},
        {"round_cost": -1},
        {"audit_rate": 2},
        {"codec": "gif"},
        {"method": "hope"},
        {"scores": "votes"},
        {"every": 0},
        {"thin": -1},
    ],
    ids=str,
)
def test_a_bad_option_is_named(options):
    with pytest.raises(UsageError, match=f"--{next(iter(options)).replace('_', '-')}"):
        calibrate(toy.model, FRAMES, **{"eta": 0.05} | options)


def test_a_bad_frame_is_named():
    frames = FRAMES.astype(np.float32)
    frames[300, 0, 0] = np.nan
    with pytest.raises(InputError, match=r"frame 300: .* NaN"):
        calibrate(toy.model, frames, eta=0.05)
