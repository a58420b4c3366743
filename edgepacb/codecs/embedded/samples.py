"""Conversion between a frame's interleaved samples and the float32 planes that the transforms work on.

Kernels see two types of frame. An 8-bit image without scales is narrow, and is taken as it is. Every other frame is
wide: it is held as float64, and its levels bring it to about the range of an 8-bit image.
"""

from typing import TypeAlias

import numpy as np

from edgepacb.codecs import noise
from edgepacb.codecs.embedded.state import record
from edgepacb.codecs.jit import Array, Record, float32, get, inlined, int32, put

NARROW, AS_IT_IS, TO_INTEGER, TO_FLOAT32 = range(4)

# For one channel: sample = offset + unit × value, held between least and most, and rounded.
LEVELS = record(
    unit=np.float64,
    offset=np.float64,
    least=np.float64,
    most=np.float64,
    rounding=np.int32,
    red=np.float32,  # the shares of a colour image's channels in this plane
    green=np.float32,
    blue=np.float32,
)

_Triple: TypeAlias = tuple[float, float, float]


@inlined
def load(frame: Array, levels: Array, colour: bool, planes: Array, area: int) -> None:
    """`frame` is the bytes of a narrow frame, or of a wide one's float64s. Longer planes repeat their last sample."""
    channels, narrow = levels.size, levels[0].rounding == NARROW
    mix = _mix(levels)
    if narrow and channels == 3:  # the usual case, in one loop that vectorises
        for i in range(area):
            red, green, blue = get(frame, 3 * i), get(frame, 3 * i + 1), get(frame, 3 * i + 2)
            _put_colour(planes, i, area, mix, float32(red), float32(green), float32(blue))
        return
    wide = frame[: frame.size & -8].view(np.float64)
    for channel in range(channels):
        level = get(levels, channel)
        for i in range(area if narrow else 0):
            put(planes, channel * area + i, get(frame, i * channels + channel))
        for i in range(0 if narrow else area):
            sample = get(wide, min(i * channels, wide.size - channels) + channel)
            put(planes, channel * area + i, (sample - level.offset) / level.unit)
    for i in range(area if colour else 0):
        _put_colour(planes, i, area, mix, get(planes, i), get(planes, area + i), get(planes, 2 * area + i))


@inlined
def store(planes: Array, area: int, levels: Array, colour: bool, frame: Array) -> None:
    """The inverse of `load`. It spoils `planes`, unless the frame is narrow and of three channels."""
    channels, narrow = levels.size, levels[0].rounding == NARROW
    mix = _mix(levels)
    if narrow and channels == 3:
        for i in range(area):
            red, green, blue = _get_colour(planes, i, area, mix)
            put(frame, 3 * i, _byte(red))
            put(frame, 3 * i + 1, _byte(green))
            put(frame, 3 * i + 2, _byte(blue))
        return
    for i in range(area if colour else 0):
        red, green, blue = _get_colour(planes, i, area, mix)
        put(planes, i, red)
        put(planes, area + i, green)
        put(planes, 2 * area + i, blue)
    wide = frame[: frame.size & -8].view(np.float64)
    for channel in range(channels):
        for i in range(area if narrow else 0):
            put(frame, i * channels + channel, _byte(get(planes, channel * area + i)))
        for i in range(0 if narrow else wide.size // channels):
            put(wide, i * channels + channel, _sample(get(planes, channel * area + i), get(levels, channel)))


@inlined
def measure(planes: Array, area: int, levels: Array, colour: bool, frame: Array, scales: Array, room: Array) -> float:
    """The σ_c² of what `store` would give. For a narrow frame of three channels, it writes to no array."""
    if levels[0].rounding != NARROW or levels.size != 3:
        store(planes, area, levels, colour, room)
        return noise.measure(frame, room, scales)
    mix, total = _mix(levels), 0.0
    for start in range(0, area, noise.BLOCK // 3):
        block = int32(0)
        for i in range(start, min(start + noise.BLOCK // 3, area)):
            red, green, blue = _get_colour(planes, i, area, mix)
            block = noise.add_square(block, _byte(red), get(frame, 3 * i))
            block = noise.add_square(block, _byte(green), get(frame, 3 * i + 1))
            block = noise.add_square(block, _byte(blue), get(frame, 3 * i + 2))
        total += float(block)
    return total / frame.size


@inlined
def _mix(levels: Array) -> tuple[_Triple, _Triple, _Triple]:
    """The colour transform's rows, as values that can stay in registers."""
    a, b, c = get(levels, 0), get(levels, 1 % levels.size), get(levels, 2 % levels.size)
    return (a.red, a.green, a.blue), (b.red, b.green, b.blue), (c.red, c.green, c.blue)


@inlined
def _put_colour(planes: Array, i: int, area: int, mix: tuple[_Triple, ...], r: float, g: float, b: float) -> None:
    (r0, g0, b0), (r1, g1, b1), (r2, g2, b2) = mix
    put(planes, i, r0 * r + g0 * g + b0 * b)
    put(planes, area + i, r1 * r + g1 * g + b1 * b)
    put(planes, 2 * area + i, r2 * r + g2 * g + b2 * b)


@inlined
def _get_colour(planes: Array, i: int, area: int, mix: tuple[_Triple, ...]) -> _Triple:
    (r0, g0, b0), (r1, g1, b1), (r2, g2, b2) = mix
    u, v, w = get(planes, i), get(planes, area + i), get(planes, 2 * area + i)
    return r0 * u + r1 * v + r2 * w, g0 * u + g1 * v + g2 * w, b0 * u + b1 * v + b2 * w


@inlined
def _byte(value: float) -> int:
    return int32(_between(value + float32(0.5), float32(0), float32(255)))


@inlined
def _sample(value: float, level: Record) -> float:
    sample = _between(level.offset + level.unit * value, level.least, level.most)
    if level.rounding == TO_INTEGER:
        return float(np.rint(sample))
    return np.float64(float32(sample)) if level.rounding == TO_FLOAT32 else sample


@inlined
def _between(value: float, least: float, most: float) -> float:
    """NaN, which hostile parameters can bring about, gives `least`."""
    value = value if value > least else least
    return value if value < most else most
