"""The contexts of each kind of bit: which three weights add up to its log-odds.

They are read from the marks. A node's mark is 0 until it is significant. Then it is 1, and it doubles with each plane
up to a limit, so that it stands for the node's size against the threshold. Its top bit is a coefficient's sign.
"""

import numpy as np

from edgepacb.codecs.embedded.layout import ORIENTATIONS
from edgepacb.codecs.jit import Array, Record, get, inlined

NEGATIVE = 0x80
SIZE = NEGATIVE - 1  # masks a mark, or a sum of a few, to leave the sizes
OLDEST = 8

# Why a node is being tested. From 2 to 4: it and its later siblings are that many, and one must be significant.
AGAIN, AFTER_SIBLING = 0, 1
_SITUATIONS = 5

HEADROOMS = 32  # a band's strength less the threshold's, in half planes
NO_HEADROOM = 22
_DEPTHS = 3


def _bins(*starts: int) -> Array:
    return (np.searchsorted(starts, np.arange(NEGATIVE), side="right") - 1).astype(np.uint8)


_SIX, _FIVE, _FOUR = _bins(0, 1, 2, 3, 5, 9), _bins(0, 1, 2, 4, 8), _bins(0, 1, 3, 7)
_SIGNS = np.array([0] + [1] * SIZE + [0] + [-1] * SIZE, np.int8)

_BY_SITUATION = 0
_BY_NEIGHBOURS = _BY_SITUATION + _DEPTHS * HEADROOMS * _SITUATIONS * 2
_BY_RELATIVES = _BY_NEIGHBOURS + _DEPTHS * 2 * 6 * 5 * 5 * 2
_SIGN_BY_NEIGHBOURS = _BY_RELATIVES + _DEPTHS * 2 * 3 * 4 * 4 * 4 * 4
_SIGN_BY_TWINS = _SIGN_BY_NEIGHBOURS + ORIENTATIONS * 81
_SIGN_BY_OTHERS = _SIGN_BY_TWINS + 3 * 9
_REFINEMENT = _SIGN_BY_OTHERS + ORIENTATIONS * 81
WEIGHTS = _REFINEMENT + 2 * (HEADROOMS + 6) + 2


@inlined
def headroom(grid: Record, plane: int) -> int:
    return min(max(NO_HEADROOM + grid.strength - 2 * plane, 0), HEADROOMS - 1)


@inlined
def significance(marks: Array, grid: Record, y: int, x: int, situation: int, room: int) -> tuple[int, int, int]:
    at = grid.marks + y * grid.stride + x
    along, across = _pair(marks, at, grid.along), _pair(marks, at, grid.across)
    corners = _pair(marks, at, grid.stride - 1) + _pair(marks, at, grid.stride + 1)
    parent = _parent(marks, grid, y, x) & SIZE
    cousins = (get(marks, at + grid.cousin) + get(marks, at + grid.other_cousin)) & SIZE
    twins = (get(marks, at + grid.twin) + get(marks, at + grid.other_twin)) & SIZE
    depth = min(grid.depth, _DEPTHS - 1)
    near = along + across + corners
    diagonal = grid.orientation >= 3
    neighbours = ((depth * 2 + diagonal) * 6 + get(_SIX, along)) * 5 + get(_FIVE, across)
    neighbours = (neighbours * 5 + get(_FIVE, corners)) * 2 + (situation == AGAIN)
    relatives = ((depth * 2 + (grid.channel > 0)) * 3 + (near > 0) + (near > 4)) * 4 + get(_FOUR, parent)
    relatives = (relatives * 4 + get(_FOUR, cousins)) * 4 + get(_FOUR, twins)
    far = _pair(marks, at, 2 * grid.along) + _pair(marks, at, 2 * grid.across)
    return (
        _BY_SITUATION + ((depth * HEADROOMS + room) * _SITUATIONS + situation) * 2 + (near > 0),
        _BY_NEIGHBOURS + neighbours,
        _BY_RELATIVES + relatives * 4 + get(_FOUR, far),
    )


@inlined
def sign(marks: Array, grid: Record, y: int, x: int) -> tuple[int, int, int]:
    at = grid.marks + y * grid.stride + x
    near = _trend(marks, at, grid.along) * 3 + _trend(marks, at, grid.across)
    far = _trend(marks, at, 2 * grid.along) * 3 + _trend(marks, at, 2 * grid.across)
    twins = _sign(marks, at + grid.twin) * 3 + _sign(marks, at + grid.other_twin)
    corners = _trend(marks, at, grid.stride - 1) * 3 + _trend(marks, at, grid.stride + 1)
    others = _sign(marks, at + grid.cousin) * 3 + get(_SIGNS, _parent(marks, grid, y, x)) + 1
    return (
        _SIGN_BY_NEIGHBOURS + (grid.orientation * 9 + near) * 9 + far,
        _SIGN_BY_TWINS + grid.channel * 9 + twins,
        _SIGN_BY_OTHERS + (grid.orientation * 9 + corners) * 9 + others,
    )


@inlined
def refinement(marks: Array, grid: Record, y: int, x: int, room: int) -> tuple[int, int, int]:
    at = grid.marks + y * grid.stride + x
    later = np.int64(get(marks, at) & SIZE > 2)
    near = _pair(marks, at, 1) + _pair(marks, at, grid.stride)
    start = _REFINEMENT + later * (HEADROOMS + 7)
    return start + room, start + HEADROOMS + get(_SIX, near >> 1), start + HEADROOMS + 6


@inlined
def _pair(marks: Array, at: int, step: int) -> int:
    return np.int64(get(marks, at - step) + get(marks, at + step)) & SIZE


@inlined
def _parent(marks: Array, grid: Record, y: int, x: int) -> int:
    return np.int64(get(marks, grid.parent + (y >> grid.parent_shift) * grid.parent_stride + (x >> grid.parent_shift)))


@inlined
def _sign(marks: Array, at: int) -> int:
    return get(_SIGNS, get(marks, at)) + 1


@inlined
def _trend(marks: Array, at: int, step: int) -> int:
    return min(max(get(_SIGNS, get(marks, at - step)) + get(_SIGNS, get(marks, at + step)), -1), 1) + 1
