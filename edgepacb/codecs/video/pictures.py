"""A frame as a video encoder takes it: padded to whole tiles, and in planes of Y, U and V."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from edgepacb.codecs.noise import as_bytes
from edgepacb.codecs.video import kernels
from edgepacb.codecs.video.kernels import GREY, TILE
from edgepacb.codecs.video.params import Sampling
from edgepacb.frames import Frame, FrameSpec

MIN_SIDE = 64  # x265's largest block


@dataclass(frozen=True)
class PictureLayout:
    """The size and colour sampling of one spec's pictures, and the conversions to and from them."""

    spec: FrameSpec
    height: int
    width: int
    sampling: Sampling

    @classmethod
    def of(cls, spec: FrameSpec, sampling: Sampling) -> Self:
        """Grey goes as 4:2:0 with flat colour planes, which cost next to nothing, and which every encoder takes."""
        height, width = (max(side + -side % TILE, MIN_SIDE) for side in spec.shape[:2])
        return cls(spec, height, width, sampling if spec.channels == 3 else "420")

    @property
    def pixel_format(self) -> str:
        return f"yuv{self.sampling}p"

    @property
    def area(self) -> int:
        return self.height * self.width

    def padded(self, frame: Frame) -> Frame:
        """The frame's samples, flat, with its last row and column repeated to fill the picture."""
        rows, columns = self.height - frame.shape[0], self.width - frame.shape[1]
        if rows or columns:
            frame = np.pad(np.atleast_3d(frame), ((0, rows), (0, columns), (0, 0)), "edge")
        return as_bytes(frame, np.uint8)

    def planes(self, padded: Frame) -> Frame:
        """The three planes, in the shape that PyAV has for the pixel format."""
        if self.spec.channels == 1:
            return np.concatenate((padded, np.full(self.area // 2, GREY, np.uint8))).reshape(-1, self.width)
        planes = np.empty((3, self.area), np.uint8)
        kernels.to_planes(padded, *planes)
        if self.sampling == "444":
            return planes.reshape(3, self.height, self.width)
        halves = np.empty(self.area // 2, np.uint8)
        kernels.halve(planes[1:].ravel(), self.width // 2, halves)
        return np.concatenate((planes[0], halves)).reshape(-1, self.width)

    def frame(self, planes: Frame) -> Frame:
        """The inverse of `padded` and `planes`, as a new array."""
        samples = as_bytes(planes, np.uint8)
        luma, colour = samples[: self.area], samples[self.area :]
        if self.spec.channels == 1:
            padded = luma.copy()
        else:
            if self.sampling == "420":
                halves, colour = colour, np.empty(2 * self.area, np.uint8)
                kernels.double(halves, self.width // 2, colour)
            padded = np.empty(3 * self.area, np.uint8)
            kernels.to_rgb(luma, colour[: self.area], colour[self.area :], padded)
        height, width = self.spec.shape[:2]
        cropped = padded.reshape(self.height, self.width, -1)[:height, :width]
        return np.ascontiguousarray(cropped).reshape(self.spec.shape)
