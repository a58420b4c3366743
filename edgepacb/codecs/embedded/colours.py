"""An image's own axes of colour: grey and two hues, turned three times so that they vary independently."""

import math

import numpy as np

from edgepacb.codecs.embedded.transforms import cosine_and_sine
from edgepacb.codecs.jit import Array, inlined, kernel
from edgepacb.frames import FrameSpec

TURNS = 3

_OPPONENTS = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])
_PAIRS = np.array([(0, 1), (0, 2), (1, 2)])  # of those axes, turned in this order
_TANGENT_STEPS = 64
_GLANCE = 32  # pixels a side that the axes are fitted to


def glances(spec: FrameSpec) -> Array:
    """Where the colours are of some pixels all over an image, and of those a little below and right of them."""
    height, width = spec.shape[:2]
    rows, columns = (np.arange(_GLANCE) * side // _GLANCE for side in (height, width))
    pixels = [
        np.minimum(rows + gap, height - 1)[:, np.newaxis] * width + np.minimum(columns + gap, width - 1)
        for gap in (0, 2)
    ]
    places: Array = np.stack(pixels, axis=-1).reshape(-1, 2, 1) * spec.channels + np.arange(3)
    return places


def fit_turns(glanced: Array) -> tuple[int, ...]:
    """From the samples at `glances`: the tangents of half the angles, in steps."""
    turns = np.empty(TURNS, np.int64)
    _sweep(np.ascontiguousarray(glanced, np.float64), np.empty((3, 3)), turns)
    return tuple(turns.tolist())


def axes(turns: tuple[int, ...]) -> Array:
    """A row for each plane: the shares of red, green and blue in it."""
    rows: Array = _OPPONENTS.copy()
    _turn_rows(rows, np.array(turns, np.float64))
    return rows


@kernel
def _sweep(glanced: Array, products: Array, turns: Array) -> None:
    """One sweep of Jacobi's method, over the differences between nearby pixels."""
    aa = ab = ac = bb = bc = cc = 0.0
    for n in range(len(glanced)):
        a, b, c = _step(glanced, n, 0), _step(glanced, n, 1), _step(glanced, n, 2)
        aa, ab, ac, bb, bc, cc = aa + a * a, ab + a * b, ac + a * c, bb + b * b, bc + b * c, cc + c * c
    products[0, 0], products[0, 1], products[0, 2] = aa, ab, ac
    products[1, 0], products[1, 1], products[1, 2] = ab, bb, bc
    products[2, 0], products[2, 1], products[2, 2] = ac, bc, cc
    for n in range(TURNS):
        i, j = _PAIRS[n, 0], _PAIRS[n, 1]
        gap = products[i, i] - products[j, j]
        angle = math.atan2(2 * products[i, j] * math.copysign(1, gap), abs(gap) + 1e-9 * products[0, 0]) / 2
        turns[n] = round(_TANGENT_STEPS * math.tan(angle / 2))
        _turn(products, n, turns[n])
        _turn(products.T, n, turns[n])


@inlined
def _step(glanced: Array, pair: int, axis: int) -> float:
    step = 0.0
    for channel in range(3):
        step += _OPPONENTS[axis, channel] * (glanced[pair, 0, channel] - glanced[pair, 1, channel])
    return step


@kernel
def _turn_rows(rows: Array, turns: Array) -> None:
    for n in range(turns.size):
        _turn(rows, n, turns[n])


@inlined
def _turn(rows: Array, pair: int, turn: float) -> None:
    cosine, sine = cosine_and_sine(turn / _TANGENT_STEPS)
    i, j = _PAIRS[pair, 0], _PAIRS[pair, 1]
    for k in range(3):
        rows[i, k], rows[j, k] = cosine * rows[i, k] + sine * rows[j, k], cosine * rows[j, k] - sine * rows[i, k]
