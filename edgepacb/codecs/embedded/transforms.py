"""The transforms between planar samples and coefficients, in place and in float32.

Each is a fixed sequence of IEEE additions and multiplications, so every machine gets the same bits.
"""

from typing import Any, NamedTuple

import numpy as np

from edgepacb.codecs.embedded import lanes
from edgepacb.codecs.embedded.lanes import LANES
from edgepacb.codecs.embedded.state import record
from edgepacb.codecs.jit import Array, float32, get, inlined, int64, put

# The lifting steps of the CDF 9/7 wavelet (Daubechies and Sweldens, 1998). The scaling is left to the bands' gains.
_LIFTS = np.array([-1.586134342, -0.05298011854, 0.8829110762, 0.4435068522], np.float32)
_STRIP = 8  # rows that are lifted sideways together; an even number

ROTATION = record(first=np.uint32, second=np.uint32, cosine=np.float32, sine=np.float32)


# For a small frame with a learned basis: a coefficient's weight and mean, and where it goes once it is rotated.
BASIS = record(gain=np.float32, loss=np.float32, mean=np.float32, place=np.uint32)


class Transform(NamedTuple):
    """The sizes and tables that define a plan's transform."""

    channels: int
    colour: bool
    height: int  # for the cosine transform, a row is a block of a window
    width: int
    levels: int  # of the wavelet
    cosines: Array  # empty, or what `cosine_tables` gives
    basis: Array  # may be empty
    rotations: Array


def spare_size(transform: Transform) -> int:
    """The size of the `spare` array that `forward` and `inverse` need."""
    return max(min(transform.height, _STRIP) * (transform.width + 3) + 3 * LANES, transform.basis.size)


@inlined
def cosine_and_sine(tangent: Any) -> tuple[Any, Any]:
    """Of twice the angle that has this tangent. Rational functions need no maths library."""
    return (1 - tangent * tangent) / (1 + tangent * tangent), 2 * tangent / (1 + tangent * tangent)


def rotations(turns: Array) -> Array:
    table = np.empty(turns.size, ROTATION)
    table["first"], table["second"] = turns["first"], turns["second"]
    table["cosine"], table["sine"] = cosine_and_sine(turns["tangent"] / 256)
    return table


@inlined
def forward(transform: Transform, planes: Array, spare: Array) -> None:
    area = transform.height * transform.width
    for start in range(0, transform.channels * area, area):
        for level in range(transform.levels):
            _split(planes, _region(transform, start, level), spare)
        if transform.cosines.size:
            _fold(planes, start, transform, float32(1))
            _multiply_blocks(planes, start, transform, False, spare)
    for i in range(transform.basis.size):
        put(spare, i, get(planes, i) * get(transform.basis, i).gain - get(transform.basis, i).mean)
    for i in range(transform.rotations.size):
        rotation = get(transform.rotations, i)
        _rotate(spare, int64(rotation.first), int64(rotation.second), rotation.cosine, rotation.sine)
    for i in range(transform.basis.size):
        put(planes, get(transform.basis, i).place, get(spare, i))


@inlined
def inverse(transform: Transform, planes: Array, spare: Array, first: int, end: int) -> None:
    """Of the planes that lie from `first` to `end`. A learned basis needs them all."""
    for i in range(transform.basis.size):
        put(spare, i, get(planes, get(transform.basis, i).place))
    for i in range(transform.rotations.size - 1, -1, -1):
        rotation = get(transform.rotations, i)
        _rotate(spare, int64(rotation.second), int64(rotation.first), rotation.cosine, rotation.sine)
    for i in range(transform.basis.size):
        put(planes, i, (get(spare, i) + get(transform.basis, i).mean) * get(transform.basis, i).loss)
    area = transform.height * transform.width
    for start in range(first, end, area):
        if transform.cosines.size:
            _multiply_blocks(planes, start, transform, True, spare)
            _fold(planes, start, transform, float32(-1))
        for level in range(transform.levels - 1, -1, -1):
            _merge(planes, _region(transform, start, level), spare)


@inlined
def _rotate(values: Array, first: int, second: int, cosine: float, sine: float) -> None:
    a, b = get(values, first), get(values, second)
    put(values, first, cosine * a + sine * b)
    put(values, second, cosine * b - sine * a)


# The wavelet. Columns are sorted, low half first, but rows stay interleaved, so that none is ever moved.


class _Region(NamedTuple):
    """The part of a plane that one level of the wavelet works on."""

    start: int
    height: int
    width: int
    pitch: int  # from one of its rows to the next


@inlined
def _region(transform: Transform, start: int, level: int) -> _Region:
    return _Region(
        start, ((transform.height - 1) >> level) + 1, ((transform.width - 1) >> level) + 1, transform.width << level
    )


@inlined
def _split(plane: Array, region: _Region, spare: Array) -> None:
    """One level, in one sweep: each vertical step runs a row behind the one before it, while the rows are in cache."""
    for top in range(0, region.height + 5, _STRIP):
        _split_rows(plane, _strip(region, top, top + _STRIP), spare)
        for y in range(top - 1, min(top + _STRIP - 1, region.height + 3), 2):
            for step in range(4):
                _lift_row(plane, region, y - step, _LIFTS[step])


@inlined
def _merge(plane: Array, region: _Region, spare: Array) -> None:
    for top in range(0, region.height + 4, _STRIP):
        for y in range(top, min(top + _STRIP, region.height + 3), 2):
            for step in range(4):
                _lift_row(plane, region, y - step, -_LIFTS[3 - step])
        _merge_rows(plane, _strip(region, max(top - 4, 0), top + _STRIP - 4), spare)


@inlined
def _strip(region: _Region, top: int, bottom: int) -> _Region:
    height = max(min(bottom, region.height) - top, 0)
    return _Region(region.start + top * region.pitch, height, region.width, region.pitch)


@inlined
def _lift_row(plane: Array, region: _Region, y: int, weight: float) -> None:
    last = region.height - 1
    if 0 <= y <= last and last > 0:
        above, below = abs(y - 1), last - abs(last - y - 1)
        start, pitch = region.start, region.pitch
        _lift(plane, start + y * pitch, start + above * pitch, start + below * pitch, region.width, weight)


@inlined
def _split_rows(plane: Array, strip: _Region, spare: Array) -> None:
    lows, highs, first_high = _halves(strip)
    for y in range(strip.height):
        row, low = strip.start + y * strip.pitch, y * (lows + 1)
        for i in range(highs):
            put(spare, low + i, get(plane, row + 2 * i))
            put(spare, first_high + low + i, get(plane, row + 2 * i + 1))
        put(spare, low + lows - 1, get(plane, row + 2 * lows - 2))
    for step in range(4 if highs else 0):
        _lift_half(spare, strip, step, _LIFTS[step])
    for y in range(strip.height):
        row, low = strip.start + y * strip.pitch, y * (lows + 1)
        _copy(plane, row, spare, low, lows)
        _copy(plane, row + lows, spare, first_high + low, highs)


@inlined
def _merge_rows(plane: Array, strip: _Region, spare: Array) -> None:
    lows, highs, first_high = _halves(strip)
    for y in range(strip.height):
        row, low = strip.start + y * strip.pitch, y * (lows + 1)
        _copy(spare, low, plane, row, lows)
        _copy(spare, first_high + low, plane, row + lows, highs)
    for step in range(3 if highs else -1, -1, -1):
        _lift_half(spare, strip, step, -_LIFTS[step])
    for y in range(strip.height):
        row, low = strip.start + y * strip.pitch, y * (lows + 1)
        for i in range(highs):
            put(plane, row + 2 * i, get(spare, low + i))
            put(plane, row + 2 * i + 1, get(spare, first_high + low + i))
        put(plane, row + 2 * lows - 2, get(spare, low + lows - 1))


@inlined
def _halves(strip: _Region) -> tuple[int, int, int]:
    """The lows and the highs in a row, and where the highs start in `spare`.

    There the rows' lows lie end to end, and then their highs, so that one long loop lifts them all. Each row takes
    `lows + 1` places, which leaves one for an end's mirror image. Each half is padded to whole lanes.
    """
    lows = strip.width + 1 >> 1
    return lows, strip.width - lows, (strip.height * (lows + 1) + LANES - 1 & -LANES) + LANES


@inlined
def _lift_half(spare: Array, strip: _Region, step: int, weight: float) -> None:
    lows, highs, first_high = _halves(strip)
    for y in range(strip.height):
        low = y * (lows + 1)
        if step & 1:
            put(spare, first_high + low - 1, get(spare, first_high + low))
            put(spare, first_high + low + highs, get(spare, first_high + low + highs - 1))
        else:
            put(spare, low + lows, get(spare, low + lows - 1))
    target, left = (0, first_high - 1) if step & 1 else (first_high, 0)
    _lift(spare, target, left, left + 1, first_high - LANES, weight)


@inlined
def _copy(target: Array, to: int, source: Array, start: int, count: int) -> None:
    for i in range(count):
        put(target, to + i, get(source, start + i))


@inlined
def _lift(values: Array, target: int, left: int, right: int, count: int, weight: float) -> None:
    whole = count & -LANES
    for i in range(0, whole, LANES):
        lanes.lift(values, target + i, left + i, right + i, weight)
    for i in range(whole, whole + (count & LANES - 1)):
        put(values, target + i, get(values, target + i) + weight * (get(values, left + i) + get(values, right + i)))


# The cosine transform: a local cosine basis (Coifman and Meyer, 1991), in which a steady tone has few coefficients.


def cosine_tables(block: int) -> Array:
    """DCT-IV and DCT-II matrices, each forward and inverse, then the rising half of the sine window."""
    sample, frequency = 2 * np.arange(block)[:, np.newaxis] + 1, np.arange(block)
    cosines = _cosines(4 * block)
    fourth = np.sqrt(2 / block) * cosines[sample * (2 * frequency + 1) % (8 * block)]
    second = np.sqrt(np.where(frequency, 2, 1) / block) * cosines[sample * 2 * frequency % (8 * block)]
    window = cosines[2 * frequency[::-1] + 1]
    return np.concatenate([fourth, fourth.T, second, second.T, window], axis=None, dtype=np.float32)


def _cosines(half_turn: int) -> Array:
    """cos(πk / half_turn) over a whole turn, by its series: the maths libraries of two machines may differ."""
    steps = np.arange(2 * half_turn)
    angle = np.minimum(steps, 2 * half_turn - steps) * np.pi / half_turn
    total = np.ones_like(angle)
    for n in range(30, 0, -2):
        total = 1 - total * (angle * angle) / (n * (n - 1))
    return total


@inlined
def _fold(plane: Array, start: int, transform: Transform, direction: float) -> None:
    """Turn the samples on either side of each joint into an even part, after it, and an odd part, before it."""
    block = transform.width
    middle = 4 * block * block + block // 2
    for joint in range(start + block, start + transform.height * block, block):
        for i in range(block // 2):
            cosine, sine = get(transform.cosines, middle + i), get(transform.cosines, middle - 1 - i)
            _rotate(plane, joint + i, joint - 1 - i, cosine, direction * sine)


@inlined
def _multiply_blocks(plane: Array, start: int, transform: Transform, backwards: bool, spare: Array) -> None:
    """The last block is even at both ends, so it takes the DCT-II."""
    block = transform.width
    for y in range(transform.height):
        row, matrix = start + y * block, (2 * (y == transform.height - 1) + backwards) * block * block
        for k in range(block):
            put(spare, k, 0)
        for n in range(block):
            value = get(plane, row + n)
            for k in range(block if value else 0):
                put(spare, k, get(spare, k) + value * get(transform.cosines, matrix + n * block + k))
        _copy(plane, row, spare, 0, block)
