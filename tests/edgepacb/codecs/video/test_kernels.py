"""The conversions and the gate, against their definitions in plain numpy."""

import numpy as np
import pytest

from edgepacb.codecs.video import contrast_of
from edgepacb.codecs.video.gate import Gate
from edgepacb.codecs.video.pictures import PictureLayout
from edgepacb.frames import FrameSpec
from tests.edgepacb.codecs.frames import make


def layout_of(frame, sampling="444"):
    return PictureLayout.of(FrameSpec.of(frame, "image"), sampling)


def extremes():
    """Many colours, with the corners of the cube among them."""
    return np.random.default_rng(0).integers(-60, 316, (256, 320, 3)).clip(0, 255).astype(np.uint8)


def change(one, other):
    height, width = one.shape[:2]
    means = (one.astype(float) - other).reshape(height // 4, 4, width // 4, 4, -1).mean(axis=(1, 3))
    return np.square(means).reshape(height // 16, 4, width // 16, 4, -1).mean(axis=(1, 3, 4)).max()


def test_planes_follow_their_definition():
    frame = extremes()
    r, g, b = frame.astype(int).transpose(2, 0, 1)
    full = np.stack([(r + g + b + 1) // 3, (2 * g - r - b + 513) // 4, (r - b + 256) // 2])
    assert np.array_equal(layout_of(frame).planes(frame.ravel()), full)
    halves = (full[1:].reshape(2, 128, 2, 160, 2).sum(axis=(2, 4)) + 2) // 4
    assert np.array_equal(layout_of(frame, "420").planes(frame.ravel()).ravel(), np.append(full[0], halves))


def test_frames_follow_their_definition():
    layout, planes = layout_of(extremes()), extremes().transpose(2, 0, 1).copy()
    y, u, v = planes - np.array([0, 128, 128]).reshape(3, 1, 1)
    rgb = np.stack([y - 2 * u / 3 + v, y + 4 * u / 3, y - 2 * u / 3 - v], axis=2)
    assert np.array_equal(layout.frame(planes), np.rint(rgb).clip(0, 255))
    halves = planes[1:, ::2, ::2]
    doubled = np.append(planes[0], halves.repeat(2, axis=1).repeat(2, axis=2))
    assert np.array_equal(layout_of(extremes(), "420").frame(np.append(planes[0], halves)), layout.frame(doubled))


@pytest.mark.parametrize("shape", [(64, 96), (80, 64, 3)])
@pytest.mark.parametrize("seed", range(5))
def test_the_gate_opens_at_its_level(shape, seed):
    one, other = make(shape, seed=seed), make(shape, style=("noise", "drift")[seed % 2], seed=seed + 9)
    for level, passes in [(change(one, other) * 0.9999, True), (change(one, other) * 1.0001, False)]:
        gate = Gate(layout_of(one), level, contrast=0.0)
        assert [gate.passes(one.ravel()), gate.passes(other.ravel())] == [True, passes]


def test_slow_change_adds_up():
    frames = [np.full((64, 64), 100 + number, np.uint8) for number in range(11)]
    gate = Gate(layout_of(frames[0]), 25, contrast=0.0)
    assert [number for number, frame in enumerate(frames) if gate.passes(frame.ravel())] == [0, 5, 10]


@pytest.mark.parametrize("channels", [1, 3])
def test_contrast_is_the_upper_quartile_of_the_spreads_of_the_tiles_that_are_not_flat(channels):
    frame = np.random.default_rng(0).integers(0, 256, (64, 96, channels), np.uint8)
    frame[:16] = 114
    cells = frame[16:].reshape(3, 4, 4, 6, 4, 4, channels).mean(axis=(2, 5, 6))
    spreads = np.sort(cells.std(axis=(1, 3)).ravel())
    assert contrast_of(FrameSpec.of(frame, "image"), frame) == pytest.approx(spreads[18 * 3 // 4])
