"""The few bits that start some streams: a large colour image's axes of colour, and a wide frame's range of values.

Small 8-bit images, whose every bit counts, have none.
"""

import math
from typing import NamedTuple

import numpy as np

from edgepacb.codecs.embedded import colours, samples
from edgepacb.codecs.embedded.params import MAX_SORTED, Params
from edgepacb.codecs.jit import Array
from edgepacb.codecs.noise import is_narrow
from edgepacb.frames import Frame, FrameSpec

_SPREAD_BITS = 6  # a wide frame is scaled so that its deviation is about 2^6
_OFFSET_STEP = 32.0  # on that scale
_FINEST_BITS = 56  # but not so far that an offset has more bits than this
_MAX_EXPONENT = 1000
_MAX_ZEROS = 64  # before a number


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
        self._turns = colours.TURNS if is_colour(spec) and spec.size > MAX_SORTED else 0
        self._glances = colours.glances(spec) if self._turns else np.zeros(0, np.intp)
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
            return Header(colours.fit_turns(frame.take(self._glances)) if self._turns else ())
        with np.errstate(all="ignore"):
            planar = np.array(frame.reshape(-1, self._spec.channels).T, np.float64, order="C")
            planar -= self._centres[:, np.newaxis]
            planar /= self._scales[:, np.newaxis]
            peak = max(planar.max(), -planar.min())
            if not math.isfinite(peak):
                return None
            size = math.frexp(peak)[1]
            np.ldexp(planar, -size, out=planar)
            turns = colours.fit_turns(planar.T.take(self._glances)) if self._turns else ()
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
            levels["red"][:3], levels["green"][:3], levels["blue"][:3] = colours.axes(header.turns).T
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
