"""Coding, gating and stillness follow a scene's contrast and noise."""

import msgpack
import numpy as np
import pytest

from edgepacb.codecs import VIDEO_CODECS, codec_class
from edgepacb.codecs.video import VideoParams, contrast_of, gate_passes
from edgepacb.codecs.video.stillness import Stillness
from edgepacb.frames import FrameSpec
from tests.edgepacb.codecs.video.scenes import send, video_codec, walk

ROOM = walk(1, (96, 128, 3))[0]
SPEC = FrameSpec.of(ROOM)


def lit(frames, light, noise=0.0, haze=0):
    random = np.random.default_rng(0)
    return [(f * light + haze + random.normal(0.5, noise, f.shape)).clip(0, 255).astype(np.uint8) for f in frames]


def entered(by=40):
    frame = ROOM.astype(float)
    frame[64:80, 32:48] -= by
    return frame


def error(codec, frames):
    return np.mean([piece.sigma2 for piece in send(codec, frames)])


@pytest.mark.parametrize("name", VIDEO_CODECS)
@pytest.mark.parametrize("haze", [0, 180])
def test_a_scene_of_low_contrast_is_coded_more_finely_but_not_under_the_first_format(name, haze):
    frames, quality = lit(walk(3, ROOM.shape), 0.1, haze=haze), codec_class(name).qualities[-8]
    stored = VideoParams.unpack(msgpack.packb([1, "444", quality, 0.0, b""]))
    assert stored == VideoParams("444", quality, 0.0, contrast=0.0, steady=False)
    absolute = codec_class(name)(SPEC, VideoParams("444", quality, 0.0, contrast=0.0).pack())
    assert error(video_codec(name, ROOM, quality=quality), frames) < error(absolute, frames) / 3


def test_noise_in_the_dark_is_not_coded():
    codec = video_codec("h265", ROOM, quality=24)
    day, night = (sum(len(p.payload) for p in send(codec, lit([ROOM] * 6, light, 2))) for light in (1, 0.05))
    assert night < day


def test_falling_light_takes_few_keyframes_and_flicker_none():
    codec = video_codec("h265", ROOM, quality=44)
    lights = [*np.geomspace(1, 0.1, 30), *[0.1, 0.12] * 10]
    keyframes = [codec.format.is_keyframe(p.payload) for p in send(codec, [lit([ROOM], g)[0] for g in lights])]
    assert 3 <= sum(keyframes[:30]) <= 6 and not any(keyframes[31:])


@pytest.mark.parametrize("light", [1, 0.25, 0.08])
def test_the_gate_passes_the_same_intruder_in_any_light_and_no_noise(light):
    frames = lit([ROOM] * 20 + [entered()], light, 2)
    passed = list(gate_passes(SPEC, VideoParams("444", 30, 150.0, contrast=contrast_of(SPEC, ROOM)), frames))
    assert passed == [True] + [False] * 19 + [True]


@pytest.mark.parametrize("trap", ["lamp", "bars"])
def test_neither_a_lamp_nor_a_letterbox_hides_an_intruder_in_the_dark(trap):
    frames = lit([ROOM, ROOM, entered()], 0.08, 2)
    for frame in frames:
        frame[(slice(2, 20), slice(70, 90)) if trap == "lamp" else slice(0, 28)] = 255
    stillness = Stillness(SPEC)
    assert [stillness.see(frame, 100 * at).still for at, frame in enumerate(frames)] == [False, True, False]


def test_a_change_is_not_still_until_a_tick_has_seen_it():
    frames, stillness = lit([ROOM] * 3 + [entered()] * 5 + [ROOM, entered()], 1, 3), Stillness(SPEC)
    motions = [stillness.see(frame, 400 * at) for at, frame in enumerate(frames[:1] + frames)]
    assert [at for at, motion in enumerate(motions) if motion.tick] == [0, 3, 5, 8, 10]
    assert [at for at, motion in enumerate(motions) if not motion.still] == [0, 4, 5, 9]


def test_a_little_more_light_is_no_change_but_an_intruder_or_much_more_light_is():
    def still(last, light):
        frames, stillness = [*lit([ROOM], 0.7, 2), *lit([last], 0.7 * light, 2)], Stillness(SPEC)
        return [stillness.see(frame, 0).still for frame in frames][1]

    assert [still(ROOM, 1.12), still(ROOM, 0.9), still(entered(), 1.12), still(ROOM, 1.3)] == [True, True, False, False]
