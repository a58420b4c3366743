import numpy as np
import pytest
from sklearn.datasets import load_digits

from bench import vibration
from edgepacb.frames import FrameSpec
from edgepacb_server.bundle.predictor import Predictor
from edgepacb_server.calibration.dependence import sign_of_dependence
from edgepacb_server.inference.subset import Subset
from edgepacb_server.models import load_model
from tests import toy

PATTERNS = np.random.default_rng(0).integers(40, 200, size=(10, 8, 8))


def sign(frames, model=toy.model, kind="image", sensors=None):
    frames = np.ascontiguousarray(frames)
    predictor = Predictor.of(load_model(model), FrameSpec.of(frames[0], kind), frames[:8])
    return sign_of_dependence(Subset.whole(predictor, frames), sensors)


def first_sample(frames):
    return frames.reshape(len(frames), -1)[:, 0] - 0.5


def nearest_pattern(frames):
    return -np.square(frames[:, np.newaxis] - PATTERNS).mean(axis=(2, 3))


def noisy(frames, spread):
    return np.clip(frames + np.random.default_rng(1).normal(0, spread, frames.shape), 0, 254).astype(np.uint8)


def shuffled(frames):
    return np.random.default_rng(2).permutation(frames)


def recording(count, seed, noise):
    """A scene that changes a little from each frame to the next."""
    steps = np.random.default_rng(seed).normal(0, 2, (count, 8, 8))
    for at in range(1, count):
        steps[at] += 0.98 * steps[at - 1]
    return noisy(steps + PATTERNS[seed] // 2 + 20, noise)


def with_every(step, frame):
    frames = toy.frames(400, seed=3)
    frames[::step] = frame
    return frames


BURSTS = noisy(np.repeat(toy.frames(80, seed=4), 5, axis=0), 2)
DEPENDENT = {
    "bursts": (BURSTS, "near-duplicates of one close by"),
    "long scenes": (noisy(np.repeat(toy.frames(12, seed=5), 30, axis=0), 1), "near-duplicates of one close by"),
    "shuffled bursts": (shuffled(BURSTS), "burst"),
    "every frame twice": (shuffled(np.repeat(toy.frames(200, seed=6), 2, axis=0)), "burst"),
    "interleaved cameras": (np.stack([recording(120, seed, 1) for seed in range(4)], 1).reshape(-1, 8, 8), "close by"),
    "a drift under noise": (recording(800, 0, 9), "slow drift"),
    "dusk": (noisy(toy.frames(400, seed=7) + np.linspace(6, 0, 400)[:, None, None], 0), "level drifts"),
    "clouds": (
        noisy(toy.frames(400, seed=7) + 4 * np.sin(np.arange(400) / 6)[:, None, None], 0),
        "level drifts",
    ),
}
INDEPENDENT = {
    "a few": toy.frames(25, seed=8),
    "two clusters": toy.frames(400, seed=9, fragile=0.3),
    "two clusters, sorted": np.concatenate([toy.frames(200, seed=10), toy.frames(200, seed=11, fragile=1)]),
    "tight clusters": noisy(PATTERNS[np.random.default_rng(3).integers(10, size=400)], 2),
    "half flat": with_every(2, np.random.default_rng(4).integers(100, size=(200, 1, 1))),
    "an idle screen": with_every(2, PATTERNS[0]),
    "a few copies": with_every(10, toy.frames(400, seed=3)[1::10]),
    "more than are looked at": toy.frames(17_000, seed=12),
}


@pytest.mark.parametrize("name", DEPENDENT)
def test_dependence_is_found(name):
    frames, words = DEPENDENT[name]
    assert words in sign(frames)


@pytest.mark.parametrize("name", INDEPENDENT)
def test_independent_frames_show_no_sign(name):
    assert sign(INDEPENDENT[name]) == ""


def test_classes_are_no_sign_however_tight_and_sorted():
    frames = noisy(np.repeat(PATTERNS, 40, axis=0), 2)
    assert sign(frames, nearest_pattern) == ""
    assert "near-duplicates" in sign(frames), "for another model, they are ten scenes"


def test_sensors_are_no_sign_either():
    sensors = np.repeat(np.arange(10), 40)
    assert sign(noisy(PATTERNS[sensors], 2), sensors=sensors) == ""


def test_digits_in_the_order_of_their_writers_keep_their_certificate():
    assert sign(load_digits().images.astype(np.uint8)) == ""


def test_windows_are_independent_until_they_overlap():
    windows = vibration.simulate(60, seed=0)[0]
    assert sign(windows, first_sample, "window") == ""
    halves = windows.reshape(-1, 512, 3)
    assert "share samples" in sign(np.concatenate([halves[:-1], halves[1:]], axis=1), first_sample, "window")


@pytest.mark.parametrize("samples", [2, 64])
def test_windows_that_vary_in_one_way_have_close_neighbours_by_chance(samples):
    phases = np.random.default_rng(5).uniform(0, 2 * np.pi, (400, 1))
    assert sign(np.sin(np.arange(samples) / 5 + phases).astype(np.float32), first_sample, "window") == ""
