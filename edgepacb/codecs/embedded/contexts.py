"""The contexts of each kind of bit: the two weights that add up to its log-odds.

They are read from the marks, one int16 for each node. A node that turns significant adds to the marks of its
neighbours and relatives, and with each plane those sums double. So one load tells how large, against the threshold,
the coefficients around a node are known to be.
"""

import numpy as np

from edgepacb.codecs.embedded.layout import ORIENTATIONS, SIGN_CHANNELS
from edgepacb.codecs.jit import Array, Record, apart, get, inlined, int64, put

# A mark's fields: the sum over neighbours, that over relatives, and a coefficient's sign as +1 or -1.
_NEAR, _FAR_SHIFT, _FAR, _SIGN_SHIFT = 0xFF, 8, 0x3F, 14
_TO_CORNER, _TO_COUSIN, _TO_TWIN, _TO_FINER = 1, 1 << _FAR_SHIFT, 2 << _FAR_SHIFT, 4 << _FAR_SHIFT
_MOST_NEAR, _MOST_FAR = 192, 40  # doubling stops here, which leaves room for all that a node can still be given

# Why a node is being tested. From 2 to 4: it and its later siblings are that many, and one must be significant.
AGAIN, AFTER_SIBLING = 0, 1
_SITUATIONS = 5

HEADROOMS = 32  # a band's strength less the threshold's, in half planes
NO_HEADROOM = 22
_DEPTHS = 3


def _bins(most: int, *starts: int) -> Array:
    return np.searchsorted(starts, np.arange(most + 1), side="right").astype(np.uint8)


_NEARS, _FARS = 16, 8
_NEAR_BINS = _bins(_NEAR, 1, 2, 3, 5, 7, 9, 12, 15, 19, 25, 33, 44, 60, 85, 130)
_MARK_BINS = 2 * (_NEAR_BINS * _FARS + _bins(_FAR, 1, 2, 4, 6, 9, 15, 26)[:, np.newaxis]).ravel()  # both sums at once
_BUSY = 2 * 3 * _FARS  # the bins from here on have a near sum of 3 or more

_BY_SITUATION = 0
_BY_MARK = _BY_SITUATION + _DEPTHS * HEADROOMS * 2 * _SITUATIONS
_SIGN_BY_NEIGHBOURS = _BY_MARK + _DEPTHS * 2 * 2 * _NEARS * _FARS
_SIGN_BY_OTHERS = _SIGN_BY_NEIGHBOURS + ORIENTATIONS * 5 * 5 * 3
_SIGN_BY_TWINS = _SIGN_BY_OTHERS + ORIENTATIONS * 5 * 5
_REFINEMENT = _SIGN_BY_TWINS + SIGN_CHANNELS * 3 * 3
WEIGHTS = _REFINEMENT + 2 * (HEADROOMS + _NEARS)


@inlined
def place(shift: int, name: int) -> tuple[int, int]:
    """The row and column of a node, in a grid with this shift."""
    return name >> shift, name & ((1 << shift) - 1)


@inlined
def headroom(grid: Record, plane: int) -> int:
    return min(max(NO_HEADROOM + int64(grid.strength) - 2 * plane, 0), HEADROOMS - 1)


@inlined
def tables(grid: Record, room: int) -> tuple[int, int]:
    """Where the weights start that all of a grid's tests in one plane choose from."""
    depth = min(grid.depth, _DEPTHS - 1)
    by_mark = _BY_MARK + (2 * depth + (grid.channel > 0)) * 2 * _NEARS * _FARS
    return _BY_SITUATION + (depth * HEADROOMS + room) * 2 * _SITUATIONS, by_mark


@inlined
def mark_bins(marks: Array, at: int) -> int:
    return int64(get(_MARK_BINS, get(marks, at) & (1 << _SIGN_SHIFT) - 1))


@inlined
def significance(starts: tuple[int, int], bins: int, situation: int) -> tuple[int, int]:
    by_situation, by_mark = starts
    return by_situation + 2 * situation + (bins >= _BUSY), by_mark + bins + (situation == AGAIN)


@inlined
def sign(marks: Array, grid: Record, at: int) -> tuple[int, int]:
    stride = int64(grid.stride)
    slant = _signs(marks, at, stride + 1) - _signs(marks, at, stride - 1)
    straight = (grid.orientation * 5 + _signs(marks, at, 1)) * 5 + _signs(marks, at, stride)
    near = 3 * straight + (slant > 0) + (slant >= 0)
    if grid.channel:
        twins = 3 * _sign(marks, at + grid.twin) + _sign(marks, at + grid.other_twin)
        return _SIGN_BY_NEIGHBOURS + near, _SIGN_BY_TWINS + 9 * grid.channel + 4 + twins
    others = (grid.orientation * 5 + _signs(marks, at, 2)) * 5 + _signs(marks, at, 2 * stride)
    return _SIGN_BY_NEIGHBOURS + near, _SIGN_BY_OTHERS + others


@inlined
def _signs(marks: Array, at: int, step: int) -> int:
    return 2 + _sign(marks, at - step) + _sign(marks, at + step)


@inlined
def _sign(marks: Array, at: int) -> int:
    return int64(get(marks, at) >> _SIGN_SHIFT)


@inlined
def refinement(mark: int, room: int, first: bool) -> tuple[int, int]:
    start = _REFINEMENT + first * (HEADROOMS + _NEARS)
    return start + room, start + HEADROOMS + get(_NEAR_BINS, mark & _NEAR)


@inlined
def announce(marks: Array, grid: Record, y: int, x: int, sign: int) -> None:
    """Tell its neighbours that a node has turned significant."""
    stride, sideways, upright = int64(grid.stride), grid.sideways, grid.upright
    at = grid.marks + y * stride + x
    _add(marks, at, sign << _SIGN_SHIFT)
    _add_around(marks, at, 1, sideways)
    _add_around(marks, at, stride, upright)
    _add_around(marks, at - stride, 1, _TO_CORNER)
    _add_around(marks, at + stride, 1, _TO_CORNER)


@inlined
def announce_afar(marks: Array, grid: Record, found: Array, first: int, end: int) -> None:
    """Tell the relatives of some found nodes. They are in other grids, so this waits until the walk leaves this one."""
    cousin, other_cousin, twin, other_twin = grid.cousin, grid.other_cousin, grid.twin, grid.other_twin
    start, stride, finer, finer_stride, shift = grid.marks, grid.stride, grid.finer, grid.finer_stride, grid.shift
    for i in range(first, end):
        y, x = place(shift, int64(get(found, i).name))
        at = start + y * stride + x
        _add(marks, at + cousin, _TO_COUSIN)
        _add(marks, at + other_cousin, _TO_COUSIN)
        _add(marks, at + twin, _TO_TWIN)
        _add(marks, at + other_twin, _TO_TWIN)
        _add(marks, finer + y * finer_stride + x, _TO_FINER)


@inlined
def _add(marks: Array, at: int, amount: int) -> None:
    put(marks, at, get(marks, at) + amount)


@inlined
def _add_around(marks: Array, at: int, step: int, amount: int) -> None:
    put(marks, at - step, get(marks, at - step) + amount)
    put(marks, at + step, get(marks, at + step) + amount)


@apart
def age(marks: Array, start: int, end: int) -> None:
    """The threshold has halved."""
    for i in range(start, end):
        mark = get(marks, i)
        near = min(np.int16((mark & _NEAR) << 1), np.int16(_MOST_NEAR))
        far = min(np.int16((mark & _FAR << _FAR_SHIFT) << 1), np.int16(_MOST_FAR << _FAR_SHIFT))
        put(marks, i, (mark & -1 << _SIGN_SHIFT) | far | near)
