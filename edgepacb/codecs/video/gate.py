"""The gate, which holds back a frame that differs little from the last one coded."""

import numpy as np

from edgepacb.codecs.video import kernels
from edgepacb.codecs.video.kernels import CELL, TILE
from edgepacb.codecs.video.pictures import PictureLayout
from edgepacb.frames import Frame


class Gate:
    """A test for change since the last frame coded: σ² over 4×4 means, in the worst 16×16 tile.

    The means hide sensor noise, and the worst tile shows an intruder too small to move the whole frame's σ².
    Frames are compared with the last one that passed, not with the one before, so slow change adds up and passes too.
    """

    def __init__(self, layout: PictureLayout, level: float) -> None:
        self._channels = layout.spec.channels
        self._columns = np.empty(layout.width * self._channels, np.uint16)
        self._limit = level * self._channels * (TILE * CELL) ** 2  # a tile has (TILE / CELL)² sums of CELL² samples
        self._passed: Frame | None = None

    def passes(self, padded: Frame) -> bool:
        """Whether to code this frame. The first one passes, and at a level of 0 so does every other."""
        if not self._limit:
            return True
        cells, across = np.empty(padded.size // CELL**2, np.uint16), self._columns.size // CELL
        kernels.sum_cells(padded, self._channels, self._columns, cells)
        if self._passed is not None and kernels.worst_tile(cells, self._passed, across, self._channels) < self._limit:
            return False
        self._passed = cells
        return True
