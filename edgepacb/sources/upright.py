"""A video's pictures as arrays."""

import struct
from fractions import Fraction
from typing import NamedTuple, Self

import av
import numpy as np

from edgepacb.frames import MAX_SAMPLES, Frame

MAX_PIXELS = MAX_SAMPLES // 3

_DISPLAY_BITS = 10  # colour of up to this depth is made for screens, and is read at 8 bits


class Upright(NamedTuple):
    """A converter of a stream's pictures to arrays as a player shows them: with square pixels, turned and mirrored."""

    transposed: bool
    down: int
    across: int
    aspect: tuple[int, int]

    @classmethod
    def of(cls, first: av.VideoFrame, stream: av.VideoStream) -> Self:
        matrix = first.side_data.get("DISPLAYMATRIX")
        a, b, _, c, d = struct.unpack_from("=5i", bytes(matrix)) if matrix else (1, 0, 0, 0, 1)
        transposed = abs(b) > abs(a)
        down, across = (-1 if each < 0 else 1 for each in ((b, c) if transposed else (d, a)))
        return cls(transposed, down, across, (stream.sample_aspect_ratio or 1).as_integer_ratio())

    def __call__(self, picture: av.VideoFrame) -> Frame:
        bits = picture.format.components[0].bits
        grey = "gray16le" if bits > 8 else "gray"
        form = grey if picture.format.name.startswith("gray") else "rgb48le" if bits > _DISPLAY_BITS else "rgb24"
        width = min(
            max(round(picture.width * Fraction(*self.aspect)), 1), max(MAX_PIXELS // picture.height, picture.width)
        )
        array = picture.to_ndarray(format=form, width=width)
        return np.array((array.swapaxes(0, 1) if self.transposed else array)[:: self.down, :: self.across], order="C")
