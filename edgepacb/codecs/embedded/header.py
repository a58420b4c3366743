"""The few bits that start some streams: a large colour image's axes of colour, and a wide frame's range of values.

Small 8-bit images, whose every bit counts, have none.
"""

import math
from typing import NamedTuple

import numpy as np

from edgepacb.codecs.embedded import samples
from edgepacb.codecs.embedded.params import MAX_SORTED, Params
from edgepacb.codecs.embedded.transforms import cosine_and_sine
from edgepacb.codecs.jit import Array, inlined, kernel
from edgepacb.codecs.noise import is_narrow
from edgepacb.frames import Frame, FrameSpec

_SPREAD_BITS = 6  # a wide frame is scaled so that its deviation is about 2^6
_OFFSET_STEP = 32.0  # on that scale
_FINEST_BITS = 56  # but not so far that an offset has more bits than this
_MAX_EXPONENT = 1000
_MAX_ZEROS = 64  # before a number

_TURNS = 3
_OPPONENTS = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])
_PAIRS = np.array([(0, 1), (0, 2), (1, 2)])  # of those axes, turned in this order
_TANGENT_STEPS = 64
_GLANCE = 32  # pixels a side that the axes are fitted to


def is_colour(spec: FrameSpec) -> bool:
    return spec.kind == "image" and spec.channels >= 3


class Header(NamedTuple):
    """The numbers at the start of one frame's stream."""

    turns: tuple[int, ...] = ()  # of the axes of colour: tangents of half the angles
    exponent: int = 0  # against the parameters' usual one
    offsets: tuple[int, ...] = ()  # from the parameters' centres


class Headers:
    """The writer and reader of headers for the frames of one spec."""

    def __init__(self, spec: FrameSpec, params: Params, prefix: str = "") -> None:
        self._spec, self._prefix, self._exponent = spec, prefix, params.exponent
        self._turns = _TURNS if is_colour(spec) and spec.size > MAX_SORTED else 0
        self._glances = _glances(spec) if self._turns else np.zeros(0, np.intp)
        self._wide = not is_narrow(spec)
        self._count = self._turns + self._wide * (1 + spec.channels)
        self.empty = not self._count
        self._centres = params.centres if params.centres.size else np.zeros(spec.channels)
        self._scales = np.array(spec.scales or [1.0] * spec.channels)
        self._blank = np.zeros(spec.channels, samples.LEVELS)
        limits = np.finfo(spec.dtype) if spec.dtype.startswith("float") else np.iinfo(spec.dtype)
        rounding = {"float64": samples.AS_IT_IS, "float32": samples.TO_FLOAT32}.get(spec.dtype, samples.TO_INTEGER)
        self._blank["least"], self._blank["most"] = limits.min, limits.max
        self._blank["rounding"] = rounding if self._wide else samples.NARROW
        self.blank_levels = self.levels(Header())

    def of(self, frame: Frame) -> Header | None:
        """None if the frame overflows once it is scaled."""
        if not self._wide:
            return Header(_fit_turns(frame.take(self._glances)) if self._turns else ())
        with np.errstate(all="ignore"):
            planar = np.array(frame.reshape(-1, self._spec.channels).T, np.float64, order="C")
            planar -= self._centres[:, np.newaxis]
            planar /= self._scales[:, np.newaxis]
            peak = max(planar.max(), -planar.min())
            if not math.isfinite(peak):
                return None
            size = math.frexp(peak)[1]
            np.ldexp(planar, -size, out=planar)
            turns = _fit_turns(planar.T.take(self._glances)) if self._turns else ()
            means = planar.mean(axis=1)
            planar -= means[:, np.newaxis]
            spread = math.sqrt(np.square(planar, out=planar).mean())
        spread = max(spread, 2.0 ** -min(8 * frame.itemsize + 2, _FINEST_BITS))
        change = size + math.frexp(spread)[1] - _SPREAD_BITS - self._exponent
        change = change if abs(change) > 1 else 0  # frames that are alike then share one scale, and so their priors
        offsets = np.ldexp(means, size - self._limited(change)) / _OFFSET_STEP
        return Header(turns, change, tuple(map(round, offsets.tolist())))

    def bits(self, header: Header) -> str:
        """Signed exponential Golomb codes."""
        numbers = (*header.turns, header.exponent, *header.offsets)[: self._count]
        codes = (f"{2 * abs(number) + (number <= 0):b}" for number in numbers)
        return self._prefix + "".join("0" * (len(code) - 1) + code for code in codes)

    def parse(self, stream: bytes) -> tuple[Header, int] | None:
        """The header that starts an untrusted stream, and its length in bits. None if the stream ends first."""
        start = stream[: self._count * (_MAX_ZEROS // 4 + 1)]
        bits = bin(int.from_bytes(b"\1" + start))[3:]
        numbers, at = [], len(self._prefix)
        for _ in range(self._count):
            zeros = len(bits[at : at + _MAX_ZEROS].partition("1")[0])
            first, at = at + zeros, at + 2 * zeros + 1
            if at > len(bits):
                return None
            size, negative = divmod(int(bits[first:at], 2), 2)
            numbers.append(-size if negative else size)
        exponent, *offsets = numbers[self._turns :] or [0]
        return Header(tuple(numbers[: self._turns]), exponent, tuple(offsets)), at

    def levels(self, header: Header) -> Array:
        levels = self._blank.copy()
        if is_colour(self._spec):
            levels["red"][:3], levels["green"][:3], levels["blue"][:3] = _colour_axes(header.turns).T
        if self._wide:
            with np.errstate(all="ignore"):
                levels["unit"] = unit = np.ldexp(self._scales, self._limited(header.exponent))
                levels["offset"] = self._centres + np.array(header.offsets or 0, np.float64) * _OFFSET_STEP * unit
        return levels

    def weight(self, header: Header) -> float:
        """The σ² that an error of 1 in the planes stands for."""
        unit = math.ldexp(1.0, self._limited(header.exponent)) if self._wide else 1.0
        return unit * unit

    def _limited(self, change: int) -> int:
        return min(max(self._exponent + change, -_MAX_EXPONENT), _MAX_EXPONENT)


# An image's own axes of colour: grey and two hues, turned three times so that they vary independently.


def _glances(spec: FrameSpec) -> Array:
    """Where the colours are of some pixels all over an image, and of those a little below and right of them."""
    height, width = spec.shape[:2]
    rows, columns = (np.arange(_GLANCE) * side // _GLANCE for side in (height, width))
    pixels = [
        np.minimum(rows + gap, height - 1)[:, np.newaxis] * width + np.minimum(columns + gap, width - 1)
        for gap in (0, 2)
    ]
    places: Array = np.stack(pixels, axis=-1).reshape(-1, 2, 1) * spec.channels + np.arange(3)
    return places


def _fit_turns(glanced: Array) -> tuple[int, ...]:
    """From the samples at `_glances`: the tangents of half the angles, in steps."""
    turns = np.empty(_TURNS, np.int64)
    _sweep(np.ascontiguousarray(glanced, np.float64), np.empty((3, 3)), turns)
    return tuple(turns.tolist())


def _colour_axes(turns: tuple[int, ...]) -> Array:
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
    for n in range(_TURNS):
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
