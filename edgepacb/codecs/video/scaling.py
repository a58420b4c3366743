"""Shrinking a decoder's planes of Y, U and V straight to RGB. It uses only integers, so every machine agrees.

The filter is Pillow's antialiased bilinear one. It and the colour matrix are both linear, so their order matters only
for rounding, and for colours that RGB cannot hold. Most are ringing beyond black and white, which is cut first.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from edgepacb.codecs.jit import Array, get, inlined, int32, int64, kernel, put

_ONE = 256  # what each filter's weights sum to, so that a weighted sum of bytes fits in 16 bits
_LANES = 4  # rows that share a 64-bit word, and so a multiplication
_BAND = 2 * _LANES  # rows that are filtered across together
_MATRIX_BITS = 12
_SHIFT = _MATRIX_BITS + 8


class Taps(NamedTuple):
    """A filter along one axis: for each new pixel, the first sample that it takes, and the weights from there on."""

    first: Array
    weights: Array


@lru_cache(maxsize=64)
def taps(start: int, stop: int, length: int, step: int) -> Taps:
    """From the pixels `start` to `stop`, to `length` of them, in a plane that has one sample for each `step` pixels."""
    span, lowest, highest = stop - start, start // step, (stop - 1) // step
    reach = max(span, length)  # the filter's half width; this and `centres` are in pixels times `length`
    centres = start * length + (2 * np.arange(length, dtype=np.int64) + 1) * span // 2
    count = min((2 * reach // length + step) // step + (step > 1), highest - lowest + 1)
    first = np.clip((centres - reach + length // 2) // length // step, lowest, highest + 1 - count)
    pixels = first[:, None] * step + np.arange(count * step)
    heights = np.maximum(2 * reach - abs((2 * pixels + 1) * length - 2 * centres[:, None]), 0)
    sums = np.cumsum(heights * ((start <= pixels) & (pixels < stop)), axis=1)[:, step - 1 :: step]
    rounded = (2 * _ONE * sums + sums[:, -1:]) // (2 * sums[:, -1:])  # running sums, so that errors do not add up
    return Taps(first, np.diff(rounded, prepend=0).astype(np.uint16).ravel())


@lru_cache(maxsize=16)
def matrix(red: float, blue: float, *, full_range: bool) -> Array:
    """Black, and the gains of Y, of V in red, of U and V in green, and of U in blue, for these shares of brightness."""
    black, luma, chroma = (0, 1, 2) if full_range else (16, 255 / 219, 255 / 112)
    to_red, to_blue, green = chroma * (1 - red), chroma * (1 - blue), 1 - red - blue
    gains = luma, to_red, to_blue * blue / green, to_red * red / green, to_blue
    return np.array([black, *(round(gain * 2**_MATRIX_BITS) for gain in gains)], np.int32)


def shrunk(samples: Array, stride: int, down: Taps, across: Taps, limits: tuple[int, int] = (0, 255)) -> Array:
    """One flat plane whose rows are `stride` apart, in 256ths of a level. Its samples are first cut to the `limits`."""
    height, width = len(down.first), len(across.first)
    used = int(across.first[-1]) + len(across.weights) // width
    room = np.empty(_BAND * used, np.uint16), np.empty(2 * used, np.int64), np.empty(2 * width, np.int64)
    _shrink(samples, stride, *limits, *down, *across, *room, plane := np.empty(height * width, np.uint16))
    return plane


def coloured(y: Array, u: Array, v: Array, gains: Array) -> Array:
    """Flat RGB, from planes that were `shrunk` to one size."""
    rgb = np.empty(3 * y.size, np.uint8)
    _colour(y, u, v, gains, rgb)
    return rgb


@kernel
def _shrink(
    samples: Array, stride: int, low: int, high: int, tops: Array, down: Array, lefts: Array, across: Array,
    sums: Array, words: Array, totals: Array, plane: Array,
) -> None:  # fmt: skip
    """Down first, which vectorises and leaves few rows. `sums`, `words` and `totals` are room for a band's stages."""
    height, width, used = tops.size, lefts.size, sums.size // _BAND
    tall, wide = down.size // height, across.size // width
    for band in range(0, height, _BAND):
        for lane in range(min(_BAND, height - band)):
            row, weights = samples[get(tops, band + lane) * stride :], down[(band + lane) * tall :][:tall]
            _add_rows(row, stride, low, high, weights, sums[lane * used :][:used])
        _pack(sums, words[:used])
        _pack(sums[_LANES * used :], words[used:])
        for x in range(width):
            upper, lower, left = 0, 0, get(lefts, x)
            for tap in range(wide):
                weight = int64(get(across, x * wide + tap))
                upper += get(words, left + tap) * weight
                lower += get(words, used + left + tap) * weight
            put(totals, x, upper)
            put(totals, width + x, lower)
        for lane in range(min(_BAND, height - band)):
            for x in range(width):
                put(plane, (band + lane) * width + x, get(totals, lane // _LANES * width + x) >> 16 * (lane % _LANES))


@inlined
def _pack(sums: Array, words: Array) -> None:
    for x in range(words.size):
        word = 0
        for lane in range(_LANES):
            word |= int64(get(sums, lane * words.size + x) >> 8) << 16 * lane
        put(words, x, word)


@inlined
def _add_rows(samples: Array, stride: int, low: int, high: int, weights: Array, sums: Array) -> None:
    least, most = np.uint8(low), np.uint8(high)
    for x in range(sums.size):
        put(sums, x, _ONE // 2)
    for tap in range(weights.size):
        row, weight = samples[tap * stride :], get(weights, tap)
        for x in range(sums.size if weight else 0):
            put(sums, x, get(sums, x) + weight * min(max(get(row, x), least), most))


@kernel
def _colour(y: Array, u: Array, v: Array, gains: Array, rgb: Array) -> None:
    black, gain, red_v, green_u, green_v, blue_u = gains[0], gains[1], gains[2], gains[3], gains[4], gains[5]
    for i in range(y.size):
        luma = int32(int32(get(y, i) - _ONE * black) * gain + (1 << _SHIFT - 1))
        blue, red = int32(get(u, i) - _ONE * 128), int32(get(v, i) - _ONE * 128)
        put(rgb, 3 * i, _level(luma + red_v * red))
        put(rgb, 3 * i + 1, _level(luma - green_u * blue - green_v * red))
        put(rgb, 3 * i + 2, _level(luma + blue_u * blue))


@inlined
def _level(value: int) -> int:
    return min(max(int32(int32(value) >> _SHIFT), int32(0)), int32(255))
