"""The grids of cells on which a dense detector predicts: one for each stride, finest first."""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from edgepacb.frames.placement import Size

_STRIDES = (4, 8, 16, 32, 64, 128)
_PYRAMIDS = [_STRIDES[finest:end] for finest in (1, 2, 0) for end in range(finest + 1, len(_STRIDES) + 1)]


def strides_for(rows: float, size: Size) -> tuple[int, ...]:
    """The strides whose grids on an image of this size have `rows` cells in all, or none."""
    return next((each for each in _PYRAMIDS if sum(math.prod(_grid(size, step)) for step in each) == rows), ())


def is_dense(rows: int, size: Size) -> bool:
    """Whether there is a row for each cell, or three, as where each cell has three anchors."""
    return bool(strides_for(rows, size) or strides_for(rows / 3, size))


@lru_cache(maxsize=16)
def cells(rows: int, size: Size) -> NDArray[np.float32]:
    """Each row's cell, as its x, its y and its stride."""
    if not (strides := strides_for(rows, size)):
        raise ValueError(f"its {rows} rows are not one for each cell of an image of {size[0]}×{size[1]}")
    return np.array([(x, y, step) for step in strides for y, x in np.ndindex(_grid(size, step))], np.float32)


def _grid(size: Size, stride: int) -> tuple[int, ...]:
    return tuple(math.ceil(side / stride) for side in size)
