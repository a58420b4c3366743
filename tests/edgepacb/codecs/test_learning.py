from dataclasses import replace

import numpy as np
import pytest

from edgepacb.codecs.embedded import Embedded
from edgepacb.codecs.embedded.params import TURN, Params
from edgepacb.errors import InputError
from edgepacb.frames import FrameSpec
from tests.edgepacb.codecs.frames import blobs, make
from tests.edgepacb.codecs.test_contract import climb_down

SPEC = FrameSpec((16, 16), "uint8", "image")


@pytest.fixture(scope="module")
def learned():
    return Embedded.learn(SPEC, blobs(400), 100)


def total(codec, frames, target):
    return sum(len(climb_down(codec, frame, [target])[0].payload) for frame in frames)


def test_a_learned_basis_shortens_unseen_frames(learned):
    unseen = blobs(50, seed=1)
    assert total(Embedded(SPEC, learned), unseen, 300) < 0.6 * total(Embedded(SPEC), unseen, 300)
    assert len(learned) < 30_000


def test_frames_unlike_the_sample_still_meet_their_targets(learned):
    for style in ("noise", "flat", "steps"):
        assert climb_down(Embedded(SPEC, learned), make((16, 16), style=style), [1000, 10, 0.1, 0])[-1].sigma2 == 0


def test_the_same_frames_teach_the_same(learned):
    assert Embedded.learn(SPEC, list(blobs(400)), 100) == learned


def test_windows_learn_their_range_and_their_transform():
    windows = [make((512, 3), "int16", "waves", seed, (20_000, 20_400)) for seed in range(30)]
    spec = FrameSpec.of(windows[0])
    params = Embedded.learn(spec, windows[:20], 100)
    assert Params.unpack(params).block >= 64
    assert total(Embedded(spec, params), windows[20:], 200) < total(Embedded(spec), windows[20:], 200)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("count", [0, 1, 50])
@pytest.mark.parametrize("max_sigma2", [0.0, 1.0])
@pytest.mark.parametrize(
    "frame",
    [make((8, 8), style="flat"), make((1,), "int32"), make((9, 2), "float64", span=(-1e300, 1e300))],
    ids=["constant", "one sample", "huge"],
)
def test_a_poor_sample_still_gives_a_working_codec(frame, max_sigma2, count):
    spec = FrameSpec.of(frame)
    codec = Embedded(spec, Embedded.learn(spec, [frame] * count, max_sigma2))
    assert climb_down(codec, frame, [1.0, 0])[-1].sigma2 == 0


@pytest.mark.parametrize(
    "change",
    [
        {"levels": 9},
        {"levels": 0, "block": 16},
        {"rate": -1},
        {"rate": True},
        {"ratio": float("nan")},
        {"weights": np.zeros(5)},
        {"centres": np.zeros(2)},
        {"strengths": np.full(256, 100)},
        {"strengths": np.zeros(255)},
        {"mean": np.full(256, np.inf)},
        {"turns": np.array([(0, 256, 9)], TURN)},
    ],
    ids=str,
)
def test_unsound_parameters_are_refused(learned, change):
    with pytest.raises(InputError, match="calibrate again"):
        Embedded(SPEC, replace(Params.unpack(learned), **change).pack())


def test_parameters_for_other_frames_are_refused(learned):
    with pytest.raises(InputError, match="not for a 16×17 uint8 image"):
        Embedded(FrameSpec((16, 17), "uint8", "image"), learned)
