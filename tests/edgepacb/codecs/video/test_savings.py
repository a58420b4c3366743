"""The steady quantiser, and the slow encoder with a sensor's test of its own pace."""

import msgpack
import numpy as np
import pytest

from edgepacb.codecs import codec_class
from edgepacb.codecs.video import VideoParams
from edgepacb.frames import FrameSpec
from edgepacb.sensor.pace import Pace
from tests.edgepacb.codecs.video.scenes import receive, send, walk


@pytest.mark.parametrize("name", ["h264", "h265"])
def test_motion_is_coded_as_finely_as_rest_unless_a_stored_bundle_says_otherwise(name):
    """Noise has nothing to predict it from, so a CRF takes it for the wildest motion."""
    frames = np.random.default_rng(0).integers(64, 192, (8, 64, 64), np.uint8)
    new, stored = VideoParams("420", 24, 0.0, contrast=0.0).pack(), msgpack.packb([1, "420", 24, 0.0, b""])
    steady, varying = (
        send(codec_class(name)(FrameSpec.of(frames[0], "image"), each), frames) for each in (new, stored)
    )
    assert varying[-1].sigma2 > 1.5 * steady[-1].sigma2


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
