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
