import numpy as np
import pytest

from edgepacb.frames import FloatScale, FrameSpec, as_frame
from edgepacb.frames.fitting import fit
from edgepacb.sources import SourceOptions, open_source

RGB = np.arange(6 * 8 * 3, dtype="uint8").reshape(6, 8, 3)
LAYOUTS = [
    lambda image: image,
    lambda image: image[None],
    lambda image: image.transpose(2, 0, 1),
    lambda image: image.transpose(2, 0, 1)[None],
]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_bgr_in_any_layout_is_one_frame_for_agents_and_sources(layout):
    given = layout(RGB[..., ::-1])
    frame = as_frame(given, bgr=True)
    (item,) = open_source(iter([given]), SourceOptions(bgr=True))
    assert frame.tolist() == item.frame.tolist() == RGB.tolist()
    assert as_frame(frame) is frame


@pytest.mark.parametrize(
    ("given", "fitted"),
    [
        ([[200, 0], [1, 0], [0, 0], [1, 1], [9, 1]], [[200, 0], [1, 0], [0, 0], [1, 1], [9, 1]]),
        ([[0.2, 0], [1, 0], [1, 1]], [[51, 0], [255, 0], [255, 255]]),
        ([[1, 0], [0, 1]], [[255, 0], [0, 255]]),
        ([[200, 0], [0.2, 0], [1, 0]], [[200, 0], [51, 0], [255, 0]]),
    ],
)
def test_a_frame_of_zeros_and_ones_has_the_scale_of_those_before_it(given, fitted):
    floats, spec = FloatScale(), FrameSpec((1, 2), "uint8", "image")
    assert [fit(floats.pin(np.array([row], float)), spec)[0].tolist() for row in given] == fitted
