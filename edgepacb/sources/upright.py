"""A video's pictures as a player shows them: in the decoder's own planes, or else as arrays."""

import struct
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import av
import msgpack
import numpy as np

from edgepacb.frames import MAX_SAMPLES, Frame
from edgepacb.frames.decoded import Decoded

MAX_PIXELS = MAX_SAMPLES // 3

_DISPLAY_BITS = 10  # colour of up to this depth is made for screens, and is read at 8 bits
_STEPS = {"420p": (2, 2), "422p": (1, 2), "444p": (1, 1)}  # pixels for each sample of colour, down and across
_PLANAR = {family + sampling for family in ("yuv", "yuvj") for sampling in _STEPS}
_INTERLEAVED = {"nv12": "yuv420p", "nv21": "yuv420p", "yuyv422": "yuv422p", "uyvy422": "yuv422p"}  # as webcams give
# The shares of red and blue in brightness, by the number of the matrix in ITU-T H.273. 2 is a stream that does not say.
_MATRICES = {1: (0.2126, 0.0722), 9: (0.2627, 0.0593)} | dict.fromkeys((2, 5, 6), (0.299, 0.114))
_FULL_RANGE = 2
_WHITE = 219  # above black, in the usual range


class Upright(NamedTuple):
    """A converter of a stream's pictures to what a player shows: with square pixels, turned and mirrored."""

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

    def __call__(self, picture: av.VideoFrame) -> Frame | Decoded:
        if planar := _INTERLEAVED.get(picture.format.name):
            picture = picture.reformat(format=planar, threads=1)
        if picture.format.name in _PLANAR and picture.colorspace in _MATRICES and picture.planes[0].line_size > 0:
            return Planes(picture, self)
        return self.array(picture)

    def array(self, picture: av.VideoFrame) -> Frame:
        bits = picture.format.components[0].bits
        grey = "gray16le" if bits > 8 else "gray"
        form = grey if picture.format.name.startswith("gray") else "rgb48le" if bits > _DISPLAY_BITS else "rgb24"
        return np.array(self.turned(picture.to_ndarray(format=form, width=self.width_of(picture))), order="C")

    def width_of(self, picture: av.VideoFrame) -> int:
        """In square pixels, before it is turned."""
        square = max(round(picture.width * self.aspect[0] / self.aspect[1]), 1)
        return min(square, max(MAX_PIXELS // picture.height, picture.width))

    def turned(self, stored: Frame) -> Frame:
        return (stored.swapaxes(0, 1) if self.transposed else stored)[:: self.down, :: self.across]


class Planes(Decoded):
    """A picture in 8-bit planes of Y, U and V, as nearly every camera's is."""

    def __init__(self, picture: av.VideoFrame, upright: Upright) -> None:
        self._picture, self._upright, self._format = picture, upright, picture.format.name
        self._full_range = picture.color_range == _FULL_RANGE or self._format.startswith("yuvj")
        size = picture.height, upright.width_of(picture)
        self.shape = (*(size[::-1] if upright.transposed else size), 3)

    def __array__(self, dtype: object = None, copy: object = None) -> Frame:
        return self._upright.array(self._picture)

    def planes(self) -> list[Frame]:
        rows = ((np.asarray(each, np.uint8).reshape(-1, each.line_size), each) for each in self._picture.planes)
        return [self._upright.turned(samples[: plane.height, : plane.width]) for samples, plane in rows]

    def copy(self) -> Self:
        return self._filled(self._header(), self.planes())

    def greyed(self, paint: Callable[[Frame, float], None]) -> Self:
        copy = self.copy()
        for plane, grey in zip(copy.planes(), (127 if self._full_range else 125, 128, 128), strict=True):
            paint(plane, grey)
        return copy

    def shrunk(self, rows: slice, columns: slice, height: int, width: int) -> Frame:
        from edgepacb.codecs.video import scaling  # here, so that reading a video needs no numba

        picture, upright = self._picture, self._upright
        down = (*_unmirrored(rows, self.shape[0], upright.down), height)
        across = (*_unmirrored(columns, self.shape[1], upright.across), width)
        down, across = (across, down) if upright.transposed else (down, across)
        squeeze = picture.width / upright.width_of(picture)
        across = int(across[0] * squeeze), max(round(across[1] * squeeze), int(across[0] * squeeze) + 1), across[2]
        steps = (1, 1), *[_STEPS[self._format[-4:]]] * 2
        gains = scaling.matrix(*_MATRICES[picture.colorspace], full_range=self._full_range).copy()
        # Models get video through FFmpeg or OpenCV, whose usual way for subsampled colour rounds down by about a level.
        gains[0] += steps[1] != steps[0]
        limits = (0, 255) if self._full_range else (int(gains[0]), int(gains[0]) + _WHITE), (0, 255), (0, 255)
        y, u, v = (
            scaling.shrunk(
                np.asarray(each, np.uint8), each.line_size, scaling.taps(*down, tall), scaling.taps(*across, wide), ends
            )
            for each, (tall, wide), ends in zip(picture.planes, steps, limits, strict=True)
        )
        rgb = scaling.coloured(y, u, v, gains)
        return np.ascontiguousarray(upright.turned(rgb.reshape(down[2], across[2], 3)))

    def pack(self) -> bytes:
        packed: bytes = msgpack.packb([self._header(), [(each.shape, each.tobytes()) for each in self.planes()]])
        return packed

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        header, planes = msgpack.unpackb(packed)
        return cls._filled(header, [np.frombuffer(samples, np.uint8).reshape(shape) for shape, samples in planes])

    def _header(self) -> list[Any]:
        picture = self._picture
        return [picture.width, picture.height, self._format, picture.colorspace, picture.color_range, self._upright]

    @classmethod
    def _filled(cls, header: list[Any], planes: list[Frame]) -> Self:
        picture = av.VideoFrame(*header[:3])
        picture.colorspace, picture.color_range, upright = header[3:]
        filled = cls(picture, Upright(*upright))
        for target, source in zip(filled.planes(), planes, strict=True):
            target[...] = source
        return filled


def _unmirrored(part: slice, length: int, direction: int) -> tuple[int, int]:
    return (part.start, part.stop) if direction > 0 else (length - part.stop, length - part.start)
