"""The transforms between planar samples and coefficients, in place and in float32.

Each is a fixed sequence of IEEE additions and multiplications, so every machine gets the same bits.
"""

from typing import Any, NamedTuple

import numpy as np

from edgepacb.codecs.embedded import wavelet
from edgepacb.codecs.embedded.state import record
from edgepacb.codecs.jit import Array, float32, get, inlined, int64, put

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
    return max(wavelet.spare_size(transform.height, transform.width), transform.basis.size)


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
            wavelet.split(planes, _region(transform, start, level), spare)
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
            wavelet.merge(planes, _region(transform, start, level), spare)


@inlined
def _rotate(values: Array, first: int, second: int, cosine: float, sine: float) -> None:
    a, b = get(values, first), get(values, second)
    put(values, first, cosine * a + sine * b)
    put(values, second, cosine * b - sine * a)


@inlined
def _region(transform: Transform, start: int, level: int) -> wavelet.Region:
    return wavelet.Region(
        start, ((transform.height - 1) >> level) + 1, ((transform.width - 1) >> level) + 1, transform.width << level
    )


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
        for k in range(block):
            put(plane, row + k, get(spare, k))
