import numpy as np
import pytest

from edgepacb.codecs import CODECS
from edgepacb.errors import InputError
from edgepacb.frames import FrameSpec
from edgepacb.policy import MAX_SIGMA_CODE, Policy, carried_sigma2, sigma_code

SPEC = FrameSpec((64, 2), "float64", "window", (1.0, 100.0))


def test_the_wire_carries_sigma2_closely_and_within_its_range():
    for sigma2 in np.geomspace(1e-30, 1e30, 999):
        assert sigma2 * (1 - 1e-7) <= carried_sigma2(sigma_code(sigma2)) <= sigma2 * 1.004
    assert (sigma_code(0.0), sigma_code(float("inf")) <= MAX_SIGMA_CODE) == (0, True)


@pytest.mark.parametrize("ladder", [(), (1.0, 1.0), (1.0, 2.0), (float("inf"),), (float("nan"),), (1.0, -1.0)])
def test_a_ladder_must_fall(ladder):
    with pytest.raises(InputError, match="falling"):
        Policy(SPEC, "embedded", ladder, "v")


@pytest.mark.parametrize("loudness", [1e-3, 1e3])
def test_relative_targets_follow_each_frames_own_variance(loudness):
    frame = loudness * np.random.default_rng(0).normal(5, 1, SPEC.shape) * SPEC.scales
    first, last = Policy(SPEC, "embedded", (0.1, 0.0), "v", relative=True).pieces(frame)
    assert 0.05 < first.sigma2 / np.var(frame / SPEC.scales, axis=0).mean() <= 0.1
    assert last.exact


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize(("shape", "dtype"), [((28, 28), "uint8"), ((32, 128), "uint8"), ((64, 64), "uint16")])
def test_a_frame_of_another_shape_or_type_never_reaches_a_kernel(codec, shape, dtype):
    policy = Policy(FrameSpec((64, 64), "uint8", "image"), codec, (10.0,), "v")
    with pytest.raises(InputError, match="is no 64×64 uint8 image"):
        next(policy.pieces(np.zeros(shape, dtype)))


@pytest.mark.parametrize("caps", [(0,), (9, 9), (9, 5), (1, 2, 3), (1 << 63,)])
def test_caps_must_rise_and_have_a_rung_each(caps):
    with pytest.raises(InputError, match="rising"):
        Policy.unpack([*Policy(SPEC, "embedded", (2.0, 1.0), "v").pack(), list(caps)])


@pytest.mark.parametrize(("shape", "kind"), [((48, 40, 3), "image"), ((28, 28), "image"), ((600, 2), "window")])
def test_a_rung_ends_at_its_cap_or_its_target_whichever_comes_first(shape, kind):
    frame = np.random.default_rng(0).integers(60, 180, shape).astype(np.uint8)
    caps = (20, 21, 90, 200, 9000)
    policy = Policy(FrameSpec(shape, "uint8", kind), "embedded", (9.0, 8.0, 7.0, 6.0, 5.0, 0.0), "v", caps=caps)
    assert Policy.unpack(policy.pack()) == policy
    *lossy, last = policy.pieces(frame)
    decoder = policy.codec.decoder()
    errors = [np.mean(np.square(decoder.feed(piece.payload, piece.exact) - frame.astype(float))) for piece in lossy]
    assert [piece.sigma2 for piece in lossy] == pytest.approx(errors)
    assert tuple(np.cumsum([len(piece.payload) for piece in lossy[:4]])) == caps[:4]
    assert 4.5 < errors[4] <= 5
    assert last.exact
