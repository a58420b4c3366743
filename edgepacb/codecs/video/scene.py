"""A picture's contrast and noise. A quantiser and a gate's level are in grey levels, but a model sees contrast."""

import math
from functools import cached_property
from typing import Self

import numpy as np

from edgepacb.codecs.video import kernels
from edgepacb.codecs.video.kernels import CELL, TILE
from edgepacb.codecs.video.pictures import PictureLayout
from edgepacb.frames import Frame

_MOST_DIMNESS = 32.0
_GAIN_CELLS = 7  # a change of light is measured on one cell in so many
_WHITE = 250 * CELL**2
_NOISE_ROWS = 8  # noise is measured on one pair of rows in so many


class Scene:
    """One padded picture, as the sums of its 4×4 cells."""

    def __init__(self, layout: PictureLayout, padded: Frame) -> None:
        self._layout, channels = layout, layout.spec.channels
        self.cells = np.empty(padded.size // CELL**2, np.uint16)
        kernels.sum_cells(padded, channels, np.empty(layout.width * channels, np.uint16), self.cells)

    def changes(self, other: Self, gain: float = 1.0) -> Frame:
        """For each tile, the mean squared difference of its cells' means, with the other's light times `gain`."""
        cells = other.cells if gain == 1 else (other.cells * np.float32(gain) + np.float32(0.5)).astype(np.uint16)
        layout, channels = self._layout, self._layout.spec.channels
        sums = np.empty(layout.area // TILE**2, np.int64)
        kernels.tile_changes(self.cells, cells, layout.width * channels // CELL, channels, sums)
        return sums / (channels * (TILE * CELL) ** 2)  # a tile has (TILE / CELL)² sums of CELL² samples

    def gain_over(self, other: Self) -> float:
        """How much brighter it is, as the median cell has it that has changed, and was neither black nor white."""
        now, before = self.cells[::_GAIN_CELLS], other.cells[::_GAIN_CELLS]
        lit = (before > 0) & (before < _WHITE) & (now != before)
        return _quantile(now[lit] / before[lit], 0.5) or 1.0

    @cached_property
    def contrast(self) -> float:
        """The upper quartile of the tiles' spreads, so that a lamp in a dark yard does not count as daylight."""
        return math.sqrt(self.quantile(self._spreads, 0.75)) / (self._layout.spec.channels * TILE**2)

    def dimness(self, contrast: float) -> float:
        """The factor by which it falls short of that contrast, from 1 up."""
        return min(max(contrast / self.contrast, 1.0), _MOST_DIMNESS) if self.contrast else 1.0

    def noise(self, padded: Frame) -> float:
        """The standard deviation of the picture's noise in brightness, from the finest detail of its flatter tiles."""
        layout, channels = self._layout, self._layout.spec.channels
        pairs = padded.reshape(layout.height // _NOISE_ROWS, _NOISE_ROWS, layout.width // 2, 2, -1)
        down = pairs[:, 0].astype(np.float32) - pairs[:, 1]
        detail = (down[:, :, 0] - down[:, :, 1]) @ np.ones(channels, np.float32) / (2 * channels)
        tiles = np.square(detail).reshape(layout.height // TILE, TILE // _NOISE_ROWS, -1, TILE // 2)
        return float(np.sqrt(self.quantile(tiles.mean(axis=(1, 3)).ravel(), 0.25)))

    def quantile(self, by_tile: Frame, share: float) -> float:
        """Of a value for each tile. Flat tiles, such as a letterbox's bars, are left out; 0 if all are flat."""
        return _quantile(by_tile[self._spreads > 0], share)

    @cached_property
    def _spreads(self) -> Frame:
        """For each tile, the variance of its cells' brightness, on the kernel's scale."""
        layout, channels = self._layout, self._layout.spec.channels
        spreads = np.empty(layout.area // TILE**2, np.int64)
        kernels.tile_spreads(self.cells, layout.width * channels // CELL, channels, spreads)
        return spreads


def _quantile(values: Frame, share: float) -> float:
    return float(np.partition(values, at := int(share * len(values)))[at]) if len(values) else 0.0
