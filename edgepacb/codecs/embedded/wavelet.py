"""One level of the CDF 9/7 wavelet, in place.

Columns are sorted, low half first, but rows stay interleaved, so that none is ever moved. The four lifting steps run
together, each a sample behind the one before it, so that a value is loaded and stored about once for each direction.
"""

from typing import NamedTuple, TypeAlias

import numpy as np

from edgepacb.codecs import lanes
from edgepacb.codecs.jit import Array, get, inlined, put
from edgepacb.codecs.lanes import LANES, Vector

_Weights: TypeAlias = tuple[float, ...]

# The lifting steps (Daubechies and Sweldens, 1998). The scaling is left to the bands' gains.
_FORWARD: _Weights = tuple(np.array([-1.586134342, -0.05298011854, 0.8829110762, 0.4435068522], np.float32))
_INVERSE: _Weights = tuple(-weight for weight in reversed(_FORWARD))
_REACH = 4  # samples on either side that a result depends on
_STRIP = 8  # rows that are lifted sideways together; an even number
_MARGIN = 2 * LANES  # of `spare`, on either side of a row or half a row


class Region(NamedTuple):
    """The part of a plane that one level works on."""

    start: int
    height: int
    width: int
    pitch: int  # from one of its rows to the next


def spare_size(height: int, width: int) -> int:
    return min(height, _STRIP) * (width + 6 * _MARGIN)


@inlined
def split(plane: Array, region: Region, spare: Array) -> None:
    for top in range(0, region.height + 5, _STRIP):
        _split_rows(plane, _strip(region, top, top + _STRIP), spare)
        for y in range(top - 1, min(top + _STRIP - 1, region.height + 3), 2):
            _lift_down(plane, region, y, _FORWARD)


@inlined
def merge(plane: Array, region: Region, spare: Array) -> None:
    for top in range(0, region.height + 4, _STRIP):
        for y in range(top, min(top + _STRIP, region.height + 3), 2):
            _lift_down(plane, region, y, _INVERSE)
        _merge_rows(plane, _strip(region, max(top - 4, 0), top + _STRIP - 4), spare)


@inlined
def _lift(middle: Vector, weight: float, before: Vector, after: Vector) -> Vector:
    return middle + (before + after) * weight


@inlined
def _strip(region: Region, top: int, bottom: int) -> Region:
    """Rows of one sample have nothing to lift, and are left out."""
    height = max(min(bottom, region.height) - top, 0) if region.width > 1 else 0
    return Region(region.start + top * region.pitch, height, region.width, region.pitch)


# Down the columns.


@inlined
def _lift_down(plane: Array, region: Region, y: int, weights: _Weights) -> None:
    """The first step on row `y`, the second on the row above it, and so on."""
    last, whole, pitch = region.height - 1, region.width & -LANES, region.pitch
    if _REACH <= y < last:
        row = region.start + y * pitch
        for at in range(row, row + whole, LANES):
            _lift_four(plane, at, LANES, pitch, weights)
        if whole < region.width:
            _lift_four(plane, row + whole, region.width - whole, pitch, weights)
        return
    for step in range(max(y - last, 0), min(y + 1, len(weights)) if last else 0):  # an edge is a mirror
        row = region.start + (y - step) * pitch
        above, below = -pitch if y > step else pitch, pitch if y - step < last else -pitch
        for at in range(row, row + whole, LANES):
            _lift_one(plane, at, LANES, above, lanes.load(plane, at + below, LANES), weights[step])
        at, rest = row + whole, region.width - whole
        if rest:
            _lift_one(plane, at, rest, above, lanes.load(plane, at + below, rest), weights[step])


@inlined
def _lift_four(plane: Array, at: int, count: int, pitch: int, weights: _Weights) -> None:
    below = lanes.load(plane, at + pitch, count)
    for step in range(len(weights)):
        below = _lift_one(plane, at - step * pitch, count, -pitch, below, weights[step])


@inlined
def _lift_one(plane: Array, at: int, count: int, above: int, below: Vector, weight: float) -> Vector:
    lifted = _lift(lanes.load(plane, at, count), weight, lanes.load(plane, at + above, count), below)
    lanes.store(plane, at, count, lifted)
    return lifted


# Along the rows. Each is copied to `spare` and mirrored at its ends, and is then lifted on its way back.


class _Lifted(NamedTuple):
    """Some lanes of a row after each step. Of each pair of samples, steps 1 and 3 change the first."""

    unlifted: Vector  # the second samples
    step1: Vector
    step2: Vector  # a pair behind those
    step3: Vector  # the same
    step4: Vector  # two pairs behind


@inlined
def _lift_along(before: _Lifted, first: Vector, second: Vector, weights: _Weights) -> _Lifted:
    """The lanes that follow those `before`."""
    left = lanes.delayed(before.unlifted, second)
    step1 = _lift(first, weights[0], left, second)
    left1 = lanes.delayed(before.step1, step1)
    step2 = _lift(left, weights[1], left1, step1)
    left2 = lanes.delayed(before.step2, step2)
    step3 = _lift(left1, weights[2], left2, step2)
    return _Lifted(second, step1, step2, step3, _lift(left2, weights[3], lanes.delayed(before.step3, step3), step3))


@inlined
def _lead_in(first: Vector, second: Vector, weights: _Weights) -> _Lifted:
    """The lanes before a row. Only their last ones matter, which depend on no earlier lanes."""
    return _lift_along(_Lifted(second, second, second, second, second), first, second, weights)


@inlined
def _split_rows(plane: Array, strip: Region, spare: Array) -> None:
    lows, highs, last, room = strip.width + 1 >> 1, strip.width >> 1, strip.width - 1, _room(strip.width)
    for y in range(strip.height):
        start = y * room + _MARGIN
        _copy(spare, start, plane, strip.start + y * strip.pitch, strip.width)
        for k in range(1, _REACH + 1):
            put(spare, start - k, get(spare, start + k))
            put(spare, start + last + k, get(spare, start + last - k))
    for y in range(strip.height):
        row, start = strip.start + y * strip.pitch, y * room + _MARGIN + _REACH - 1
        odd, even = _pairs(spare, start - 2 * LANES)
        lifted = _lead_in(odd, even, _FORWARD)
        for x in range(0, lows, LANES):
            odd, even = _pairs(spare, start + 2 * x)
            lifted = _lift_along(lifted, odd, even, _FORWARD)
            _store_two(plane, row + x, lows - x, lifted.step4, row + lows + x, highs - x, lifted.step3)


@inlined
def _merge_rows(plane: Array, strip: Region, spare: Array) -> None:
    lows, highs, last = strip.width + 1 >> 1, strip.width >> 1, strip.width - 1
    room = _room(lows)
    for y in range(strip.height):
        row, start = strip.start + y * strip.pitch, 2 * y * room + _MARGIN
        _copy(spare, start, plane, row, lows)
        _copy(spare, start + room, plane, row + lows, highs)
        for k in range(1, _REACH + 1):
            put(spare, start + _sorted(-k, room), get(spare, start + _sorted(k, room)))
            put(spare, start + _sorted(last + k, room), get(spare, start + _sorted(last - k, room)))
    for y in range(strip.height):
        row, low = strip.start + y * strip.pitch, 2 * y * room + _MARGIN + _REACH // 2
        lifted = _lead_in(lanes.load(spare, low - LANES, LANES), lanes.load(spare, low + room - LANES, LANES), _INVERSE)
        for x in range(0, lows, LANES):
            before, high = lifted, lanes.load(spare, low + room + x, LANES)
            lifted = _lift_along(before, lanes.load(spare, low + x, LANES), high, _INVERSE)
            even, at, left = lanes.delayed(before.step3, lifted.step3), row + 2 * x, strip.width - 2 * x
            starts, ends = lanes.zip_starts(even, lifted.step4), lanes.zip_ends(even, lifted.step4)
            _store_two(plane, at, left, starts, at + LANES, left - LANES, ends)


@inlined
def _room(count: int) -> int:
    """The places in `spare` for this many samples."""
    return (count + LANES - 1 & -LANES) + 2 * _MARGIN


@inlined
def _sorted(x: int, room: int) -> int:
    """Where a row's sample is, with the even ones first and the odd ones `room` later."""
    return (x >> 1) + (x & 1) * room


@inlined
def _pairs(values: Array, start: int) -> tuple[Vector, Vector]:
    left, right = lanes.load(values, start, LANES), lanes.load(values, start + LANES, LANES)
    return lanes.evens(left, right), lanes.odds(left, right)


@inlined
def _store_two(plane: Array, at: int, count: int, vector: Vector, other_at: int, fewer: int, other: Vector) -> None:
    """A count known only at run time makes a slower store, which most lanes are spared."""
    if fewer >= LANES:
        lanes.store(plane, at, LANES, vector)
        lanes.store(plane, other_at, LANES, other)
    else:
        lanes.store(plane, at, count, vector)
        lanes.store(plane, other_at, fewer, other)


@inlined
def _copy(spare: Array, to: int, plane: Array, start: int, count: int) -> None:
    """Up to whole lanes of `spare` are overwritten."""
    whole = count & -LANES
    for x in range(0, whole, LANES):
        lanes.store(spare, to + x, LANES, lanes.load(plane, start + x, LANES))
    if whole < count:
        lanes.store(spare, to + whole, LANES, lanes.load(plane, start + whole, count - whole))
