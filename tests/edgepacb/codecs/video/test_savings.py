"""The gate's hold, and the slow encoder with a sensor's test of its own pace."""

import numpy as np
import pytest

from edgepacb.codecs import codec_class
from edgepacb.codecs.video import VideoParams, gate_passes
from edgepacb.frames import FrameSpec
from edgepacb.sensor.pace import Pace
from tests.edgepacb.codecs.video.scenes import receive, send, walk


def yard(near=0, far=0):
    """Two tiles, at its two ends, are brighter by so much."""
    frame = np.full((64, 192), 60, np.uint8)
    frame[:16, :16] += near
    frame[:16, -16:] += far
    return frame


@pytest.mark.parametrize(
    ("later", "passing"),
    [
        ([yard(120)] * 12, [9]),  # a shift where something has just happened comes late
        ([yard(160)], [0]),  # unless it is large
        ([yard(100, far=20)], [0]),  # a faint newcomer elsewhere is never held
        ([yard(100)] * 9 + [yard(120)], [9]),  # nor is one in the same place, once the moment has passed
    ],
)
def test_a_hold_is_brief_and_only_near_the_last_change(later, passing):
    params = VideoParams("420", 30, 150.0, contrast=0.0, hold=16.0)
    passed = list(gate_passes(FrameSpec.of(yard(), "image"), params, [yard(), yard(100), *later]))
    assert passed[:2] == [True, True] and np.flatnonzero(passed[2:]).tolist() == passing


def test_the_slow_encoder_sends_less_and_one_decoder_reads_both():
    frames = walk(12)
    slow = codec_class("vp9")(FrameSpec.of(frames[0], "image"), VideoParams("444", 40, 0.0, slow=True).pack())
    first, then = send(slow, frames), send(slow.quick(), frames)
    assert sum(len(each.payload) for each in first) < sum(len(each.payload) for each in then)
    assert len(receive(slow.stream(), first + then)) == 24


@pytest.mark.parametrize(
    ("seconds", "keeps_up"), [([0.04] * 99, True), ([30] + [0.04] * 98, True), ([0.08] * 99, False)]
)
def test_an_encoder_that_takes_over_half_the_time_is_left_for_an_hour(seconds, keeps_up):
    pace = Pace()
    for number, each in enumerate(seconds):
        pace.coded(number / 10, each)
    assert (pace.keeps_up(10), pace.keeps_up(3500), pace.keeps_up(3700)) == (keeps_up, keeps_up, True)
