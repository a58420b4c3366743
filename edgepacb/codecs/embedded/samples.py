"""Between a frame's interleaved samples and the float32 planes that the transforms work on.

Kernels see two types of frame. An 8-bit image without scales is narrow, and is taken as it is. Every other frame is
wide: it is held as float64, and a short header says how to bring it to about the range of an 8-bit image.
"""

import math
from typing import NamedTuple

import numpy as np

from edgepacb.codecs.jit import Array, Record, called, get, inlined, is_bytes, put
from edgepacb.frames import Frame, FrameSpec

_ROOT_THIRD, _ROOT_HALF, _ROOT_SIXTH = np.float32(0.57735027), np.float32(0.70710678), np.float32(0.40824829)

_SPREAD_BITS = 6  # a wide frame is scaled so that its deviation is about 2^6
_OFFSET_STEP = 32.0  # on that scale
_FINEST_BITS = 56  # but not so far that an offset has more bits than this
_MAX_EXPONENT = 1000
_MAX_HEADER_ZEROS = 64

LEVELS = np.dtype(
    [(name, np.float64) for name in ("unit", "offset", "least", "most")] + [("rounding", np.int64)], align=True
)
_NARROW, _AS_IT_IS, _TO_INTEGER, _TO_FLOAT32 = range(4)


def is_narrow(spec: FrameSpec) -> bool:
    return spec.dtype == "uint8" and spec.kind == "image" and not spec.scales


def is_colour(spec: FrameSpec) -> bool:
    return spec.kind == "image" and spec.channels >= 3


class Header(NamedTuple):
    """A wide frame's range, against the usual one that the parameters give."""

    exponent: int
    offsets: tuple[int, ...]

    def bits(self) -> str:
        """Signed exponential Golomb codes."""
        numbers = (f"{2 * abs(number) + (number <= 0):b}" for number in (self.exponent, *self.offsets))
        return "".join("0" * (len(number) - 1) + number for number in numbers)

    @classmethod
    def parse(cls, stream: bytes, channels: int) -> "tuple[Header, int] | None":
        """The header and its length in bits, or None if `stream` ends before it does."""
        stream = stream[: (channels + 1) * (_MAX_HEADER_ZEROS // 4 + 1)]
        bits = f"{int.from_bytes(b'1' + stream):b}"[6:]
        numbers, at = [], 0
        for _ in range(channels + 1):
            zeros = len(bits[at : at + _MAX_HEADER_ZEROS].partition("1")[0])
            start, at = at + zeros, at + 2 * zeros + 1
            if at > len(bits):
                return None
            size, negative = divmod(int(bits[start:at], 2), 2)
            numbers.append(-size if negative else size)
        return cls(numbers[0], tuple(numbers[1:])), at


class Ranges:
    """Finds a wide frame's header, and the levels that a header stands for."""

    def __init__(self, spec: FrameSpec, exponent: int, centres: tuple[float, ...]) -> None:
        self._exponent = exponent
        self._centres = np.array(centres or [0.0] * spec.channels)
        self._blank = np.zeros(spec.channels, LEVELS)
        self._scales = np.array(spec.scales or [1.0] * spec.channels)
        limits = np.finfo(spec.dtype) if spec.dtype.startswith("float") else np.iinfo(spec.dtype)
        self._blank["least"], self._blank["most"] = limits.min, limits.max
        rounding = {"float64": _AS_IT_IS, "float32": _TO_FLOAT32}.get(spec.dtype, _TO_INTEGER)
        self._blank["rounding"] = _NARROW if is_narrow(spec) else rounding

    def header(self, samples: Frame) -> Header | None:
        """For float64 samples, a column for each channel. None if they overflow once scaled."""
        with np.errstate(all="ignore"):
            planar = (np.ascontiguousarray(samples.T) - self._centres[:, np.newaxis]) / self._scales[:, np.newaxis]
            peak = max(planar.max(), -planar.min())
            if not math.isfinite(peak):
                return None
            size = math.frexp(peak)[1]
            np.ldexp(planar, -size, out=planar)
        means = planar.mean(axis=1)
        planar -= means[:, np.newaxis]
        spread = max(math.sqrt(np.square(planar, out=planar).mean()), 2.0**-_FINEST_BITS)
        change = size + math.frexp(spread)[1] - _SPREAD_BITS - self._exponent
        change = change if abs(change) > 1 else 0
        offsets = np.ldexp(means, size - self._limited(change)) / _OFFSET_STEP
        return Header(change, tuple(map(round, offsets.tolist())))

    def levels(self, header: Header) -> Array:
        """For each channel: sample = offset + unit × value, held between least and most, and rounded."""
        levels = self._blank.copy()
        with np.errstate(all="ignore"):
            levels["unit"] = unit = np.ldexp(self._scales, self._limited(header.exponent))
            levels["offset"] = self._centres + np.array(header.offsets, np.float64) * _OFFSET_STEP * unit
        return levels

    def weight(self, header: Header) -> float:
        """The σ² that an error of 1 in the planes stands for."""
        unit = math.ldexp(1.0, self._limited(header.exponent))
        return unit * unit

    def _limited(self, change: int) -> int:
        return min(max(self._exponent + change, -_MAX_EXPONENT), _MAX_EXPONENT)


@called
def load(frame: Array, levels: Array, colour: bool, planes: Array, area: int) -> None:
    """`frame` is the bytes of a narrow frame or of a wide one, as `levels` say."""
    if levels[0].rounding != _NARROW:
        _load(frame.view(np.float64), levels, colour, planes, area)
    elif colour and levels.size == 3:  # a constant stride vectorises
        _load_colour(frame, 3, levels, planes, area)
    else:
        _load(frame, levels, colour, planes, area)


@called
def store(planes: Array, area: int, levels: Array, colour: bool, frame: Array) -> None:
    if levels[0].rounding != _NARROW:
        _store(planes, area, levels, colour, frame.view(np.float64))
    elif colour and levels.size == 3:
        _store_colour(planes, area, levels, frame, 3)
    else:
        _store(planes, area, levels, colour, frame)


@inlined
def _load(frame: Frame, levels: Array, colour: bool, planes: Array, area: int) -> None:
    """Planes longer than the frame's, as the last block of a window may be, repeat their last sample."""
    channels = levels.size
    count = frame.size // channels
    if colour:
        _load_colour(frame, channels, levels, planes, area)
    for channel in range(3 * colour, channels):
        for i in range(area):
            sample = get(frame, min(i, count - 1) * channels + channel)
            put(planes, channel * area + i, _value(frame, sample, get(levels, channel)))


@inlined
def _store(planes: Array, area: int, levels: Array, colour: bool, frame: Frame) -> None:
    channels = levels.size
    if colour:
        _store_colour(planes, area, levels, frame, channels)
    for channel in range(3 * colour, channels):
        for i in range(frame.size // channels):
            _set_sample(frame, i * channels + channel, get(levels, channel), get(planes, channel * area + i))


@inlined
def _load_colour(frame: Frame, stride: int, levels: Array, planes: Array, area: int) -> None:
    for i in range(area):
        red, green = (
            _value(frame, get(frame, stride * i), levels[0]),
            _value(frame, get(frame, stride * i + 1), levels[1]),
        )
        blue = _value(frame, get(frame, stride * i + 2), levels[2])
        put(planes, i, (red + blue + green) * _ROOT_THIRD)
        put(planes, area + i, (red - blue) * _ROOT_HALF)
        put(planes, 2 * area + i, (red + blue - (green + green)) * _ROOT_SIXTH)


@inlined
def _store_colour(planes: Array, area: int, levels: Array, frame: Frame, stride: int) -> None:
    for i in range(area):
        grey, orange = get(planes, i) * _ROOT_THIRD, get(planes, area + i) * _ROOT_HALF
        purple = get(planes, 2 * area + i) * _ROOT_SIXTH
        _set_sample(frame, stride * i, levels[0], grey + purple + orange)
        _set_sample(frame, stride * i + 1, levels[1], grey - (purple + purple))
        _set_sample(frame, stride * i + 2, levels[2], grey + purple - orange)


@inlined
def _value(frame: Frame, sample: float, levels: Record) -> float:
    return np.float32(sample) if is_bytes(frame) else np.float32((sample - levels.offset) / levels.unit)


@inlined
def _set_sample(frame: Frame, index: int, levels: Record, value: float) -> None:
    if is_bytes(frame):
        put(frame, index, np.int32(_between(value + np.float32(0.5), np.float32(0), np.float32(255))))
        return
    sample = _between(levels.offset + levels.unit * value, levels.least, levels.most)
    if levels.rounding == _TO_INTEGER:
        sample = np.rint(sample)
    elif levels.rounding == _TO_FLOAT32:
        sample = np.float64(np.float32(sample))
    put(frame, index, sample)


@inlined
def _between(value: float, least: float, most: float) -> float:
    """NaN, which hostile parameters can bring about, gives `least`."""
    value = value if value > least else least
    return value if value < most else most
