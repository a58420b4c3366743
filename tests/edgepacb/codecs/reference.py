"""Slow, obvious decoders, written from docs/reference/code-format.md alone. They check the kernels and the page."""

import math
import zlib
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from itertools import pairwise
from types import SimpleNamespace

import msgpack
import numpy as np

f32 = np.float32
LOW_NORMS = (1, 1.13976, 1.34166, 1.55838, 1.79694, 2.06741, 2.37718, 2.73296, 3.14186)
HIGH_NORMS = (None, 0.88728, 0.98347, 1.17216, 1.37033, 1.58317, 1.8224, 2.09573, 2.40946)
SHARES = ((4, 4), (2, 7), (7, 2), (4, 4), (5, 4))
SPECTRUM = 4


class Open(Exception):
    """The bytes so far leave the next bit open."""


class Reader:
    def __init__(self, stream, header_bits=0):
        self.bytes = list(stream[header_bits // 8 :])
        if header_bits % 8:
            self.bytes[0] &= 0xFF >> header_bits % 8
        self.range, self.low, self.slack = 2**32 >> header_bits % 8, 0, 0
        for _ in range(4):
            self.take_byte()

    def take_byte(self):
        self.slack = 0 if self.bytes else 256 * self.slack + 255
        self.low = 256 * self.low + (self.bytes.pop(0) if self.bytes else 0)

    def plain(self, chance):
        split = self.range * chance >> 16
        if self.low < split <= self.low + self.slack:
            raise Open
        bit = int(self.low < split)
        self.low, self.range = (self.low, split) if bit else (self.low - split, self.range - split)
        while self.range < 2**24:
            self.range *= 256
            self.take_byte()
        return bit

    def adaptive(self, weights, indices, limit, rate):
        chance = probability(held(sum(weights[i] for i in indices) >> 12, -limit, limit))
        bit = self.plain(chance)
        for i in indices:
            weights[i] += ((65536 * bit - chance) * rate + 2048) >> 12
        return bit


@cache
def probability(k):
    return 65536 * 33**k // (33**k + 32**k) if k >= 0 else 65536 - probability(-k)


def held(value, least, most):
    return min(max(value, least), most)


# The embedded code


@dataclass
class Band:
    channel: int
    level: int
    orientation: int
    places: np.ndarray  # of its coefficients, as rows and columns
    gain: float
    strength: int
    estimates: dict = field(default_factory=dict)  # in the order found


@dataclass
class Grid:
    band: Band
    depth: int
    shape: tuple
    untested: list = field(default_factory=list)  # y, x, and the later siblings' count + 1, or 0
    tested: list = field(default_factory=list)
    near: Counter = field(default_factory=Counter)
    far: Counter = field(default_factory=Counter)
    sign: Counter = field(default_factory=Counter)
    satisfied: bool = False
    stirred: bool = False


def decode_embedded(stream, spec, packed=b""):
    bits = "".join(f"{byte:08b}" for byte in stream)
    params, at = parameters(spec, packed, bits)
    colour = spec.kind == "image" and spec.channels >= 3
    narrow = (spec.kind, spec.dtype, spec.scales) == ("image", "uint8", ())
    turned, numbers = 3 * (colour and spec.size > 4096), []
    for _ in range(turned + (0 if narrow else 1 + spec.channels)):
        zeros = min(len(bits[at:]) - len(bits[at:].lstrip("0")), 64)
        if at + 2 * zeros + 1 > len(bits):
            return np.zeros(spec.shape, spec.dtype)
        m, at = int(bits[at + zeros : at + 2 * zeros + 1], 2), at + 2 * zeros + 1
        numbers.append(-(m // 2) if m % 2 else m // 2)
    planes = read_planes(Reader(stream, at), spec, params, colour)
    if colour:
        planes[:3] = unmix(planes, numbers[:turned])
    values = planes.reshape(spec.channels, -1)[:, : spec.size // spec.channels].T
    if narrow:
        return np.clip(values + f32(0.5), 0, 255).astype(np.uint8).reshape(spec.shape)
    change, *offsets = numbers[turned:]
    limits = np.finfo(spec.dtype) if "float" in spec.dtype else np.iinfo(spec.dtype)
    with np.errstate(all="ignore"):
        unit = np.array(spec.scales or [1.0] * spec.channels) * 2.0 ** held(params.exponent + change, -1000, 1000)
        samples = (params.centres if params.centres.size else 0) + np.array(offsets, float) * 32 * unit + unit * values
    samples = np.clip(np.where(np.isnan(samples), -np.inf, samples), limits.min, limits.max)
    return (samples if "float" in spec.dtype else np.rint(samples)).astype(spec.dtype).reshape(spec.shape)


def parameters(spec, packed, bits):
    window = spec.kind == "window"
    name = ("tones" if bits[:1] == "1" else "transients") if window else "small" if spec.size <= 4096 else "images"
    built_in = files("edgepacb") / "codecs/embedded/priors" / f"{name}.msgpack"
    _, levels, block, rate, exponent, _, *arrays = msgpack.unpackb(packed or built_in.read_bytes())
    if not packed and name != "tones":
        levels = held(math.ceil(math.log2(max(spec.shape[: 2 - window]))) - 1, 0, 6)
    types = {"weights": "i1", "points": "u1", "centres": "<f8", "strengths": "i1", "mean": "<f2", "turns": "<u2,<u2,i1"}
    arrays = {name: np.frombuffer(raw, types[name]) for name, raw in zip(types, arrays, strict=True)}
    return SimpleNamespace(levels=levels, block=block, rate=rate, exponent=exponent, **arrays), window and not packed


def read_planes(reader, spec, params, colour):
    height, width = spec.shape[:2] if spec.kind == "image" else (1, spec.shape[0])
    if params.block:
        height = math.ceil(width / params.block)
        width = math.ceil(width / height)
    places = np.arange(spec.channels * height * width).reshape(-1, height, width)
    bands = [band for c, plane in enumerate(places) for band in plane_bands(plane, c, params, colour)]
    walked, strengths = bands, params.strengths.tolist()
    if params.mean.size:
        rows = [(np.flatnonzero(params.strengths == s), s) for s in sorted(set(strengths), reverse=True)]
        walked = [Band(0, i, SPECTRUM, row[np.newaxis], 1, s) for i, (row, s) in enumerate(rows)]
    for band, strength in zip(bands, [] if params.mean.size else strengths, strict=False):
        band.strength = strength
    with suppress(Open):
        Walk(reader, walked, params).run(8 + (places.size.bit_length() + 1) // 2)
    values = np.zeros(places.size, f32)
    for band in walked:
        for node, estimate in band.estimates.items():
            values[band.places[node]] = estimate * f32(1 / band.gain)
    for i, j, tangent in params.turns.tolist()[::-1]:
        values[j], values[i] = turn(values[j], values[i], *map(f32, cos_sin(tangent / 256)))
    for band in bands if params.mean.size else ():
        values[band.places] = (values[band.places] + params.mean[band.places]) * f32(1 / band.gain)
    planes = values.reshape(places.shape)
    for plane in planes:
        undo_cosine(plane) if params.block else undo_wavelet(plane, params.levels)
    return planes


def plane_bands(plane, channel, params, colour):
    if params.block:
        width = plane.shape[1]
        edges = [f for f in (0, 1, 8, 32, 64, 128) if f < width] + [width]
        return [Band(channel, f, SPECTRUM, plane[:, f:end], 1, 12 - 6 * f // width) for f, end in pairwise(edges)]
    bands, down, across, less = [], 0, 0, 4 * (colour and channel in (1, 2))
    for level in range(params.levels):
        down, across, half = down + (plane.shape[0] > 1), across + (plane.shape[1] > 1), (plane.shape[1] + 1) // 2
        three = [
            (1, plane[::2, half:], LOW_NORMS[down], HIGH_NORMS[across], 6),
            (2, plane[1::2, :half], HIGH_NORMS[down], LOW_NORMS[across], 6),
            (3, plane[1::2, half:], HIGH_NORMS[down], HIGH_NORMS[across], 4),
        ]
        bands[:0] = [Band(channel, level, o, p, a * b, 3 * level + s - less) for o, p, a, b, s in three if p.size]
        plane = plane[::2, :half]
    low = Band(channel, params.levels, 0, plane, LOW_NORMS[down] * LOW_NORMS[across], 2 * params.levels + 14 - less)
    return [low, *bands]


class Walk:
    def __init__(self, reader, bands, params):
        self.reader, self.params, self.grids = reader, params, {}
        self.weights = [8192 * weight for weight in params.weights.tolist()]
        for band in bands:
            shapes = [band.places.shape]
            while shapes[-1] != (1, 1):
                shapes.append(tuple((side + 1) // 2 for side in shapes[-1]))
            for depth, shape in enumerate(shapes):
                root = [(0, 0, 0)] * (shape == (1, 1))
                self.grids[band.channel, band.level, band.orientation, depth] = Grid(band, depth, shape, root)

    def relative(self, grid, **changes):
        key = {"c": grid.band.channel, "level": grid.band.level, "o": grid.band.orientation, "depth": grid.depth}
        return self.grids.get(tuple((key | changes).values())) or Grid(grid.band, 0, (0, 0))

    def twins(self, grid):
        c = grid.band.channel
        return [self.relative(grid, c=twin) for twin in ([(1, 2), (0, 2), (0, 1)][c] if c < 3 else (c - 3, c - 1))]

    def bit(self, first, second, limit):
        return self.reader.adaptive(self.weights, (first, second), limit, self.params.rate)

    def run(self, first_plane):
        order = sorted(self.grids.values(), key=lambda grid: (grid.depth, -grid.band.strength))
        for self.plane in range(first_plane, -15, -1):
            older = [(grid, list(grid.band.estimates)) for grid in order if grid.depth == 0]
            for grid in order:
                chain = [self.relative(grid, depth=depth) for depth in range(grid.depth + 1)]
                while lowest := next((one for one in chain if one.untested), None):
                    self.sweep(lowest)
            for grid, nodes in older:
                for node in nodes:
                    self.refine(grid, node)
            for grid in order:
                grid.untested, grid.tested = grid.tested, []
                for sums, most in ((grid.near, 192), (grid.far, 40)) if grid.stirred else ():
                    for node in sums:
                        sums[node] = min(2 * sums[node], most)

    def headroom(self, grid):
        return held(22 + grid.band.strength - 2 * self.plane, 0, 31)

    def sweep(self, grid):
        below = self.relative(grid, depth=grid.depth - 1)
        while grid.untested and len(below.untested) < 256:
            y, x, siblings = grid.untested.pop(0)
            significant = (siblings == 1 and not grid.satisfied) or self.test(grid, (y, x), siblings)
            grid.satisfied = siblings > 1 and (grid.satisfied or significant)
            if not significant:
                grid.tested.append((y, x, 0))
                continue
            rows, columns = range(2 * y, below.shape[0])[:2], range(2 * x, below.shape[1])[:2]
            children = [(row, column) for row in rows for column in columns]
            below.untested += [(*child, len(children) - i) for i, child in enumerate(children)]
            if grid.depth == 0:
                grid.sign[y, x] = self.read_sign(grid, y, x)
                point = 1 + int(self.params.points[self.headroom(grid)]) / 256
                grid.band.estimates[y, x] = f32(grid.sign[y, x] * point * 2.0**self.plane)
            self.announce(grid, y, x)

    def test(self, grid, node, siblings):
        d, s, n = min(grid.depth, 2), 1 if grid.satisfied else siblings, near_bin(grid.near[node])
        f = sum(start <= grid.far[node] for start in (1, 2, 4, 6, 9, 15, 26))
        first = 10 * (32 * d + self.headroom(grid)) + 2 * s + (n > 2)
        return self.bit(first, 960 + 256 * (2 * d + (grid.band.channel > 0)) + 16 * n + 2 * f + (s == 0), 300)

    def read_sign(self, grid, y, x):
        def s(i, j):
            return 2 + grid.sign[y - i, x - j] + grid.sign[y + i, x + j]

        o, c, (one, other) = grid.band.orientation, min(grid.band.channel, 11), self.twins(grid)
        first = 2496 + 3 * (25 * o + 5 * s(0, 1) + s(1, 0)) + (s(1, 1) >= s(1, -1)) + (s(1, 1) > s(1, -1))
        by_twins = 2996 + 9 * c + 4 + 3 * one.sign[y, x] + other.sign[y, x]
        return 1 - 2 * self.bit(first, by_twins if c else 2871 + 25 * o + 5 * s(0, 2) + s(2, 0), 128)

    def announce(self, grid, y, x):
        band, grid.stirred = grid.band, True
        aside, above = SHARES[band.orientation]
        for i, row in enumerate([(1, above, 1), (aside, 0, aside), (1, above, 1)]):
            grid.near.update({(y + i - 1, x + j - 1): amount for j, amount in enumerate(row)})
        if band.orientation == SPECTRUM:
            cousins = [self.relative(grid, c=band.channel + step) for step in (1, 3)]
        else:
            cousins = [self.relative(grid, o=o) for o in {1, 2, 3} - {band.orientation}]
            self.relative(grid, level=band.level - 1, depth=grid.depth + 1).far[y, x] += 4
        for others, amount in ((self.twins(grid), 2), (cousins, 1)):
            for other in others:
                other.far[y, x] += amount

    def refine(self, grid, node):
        estimate, threshold = float(grid.band.estimates[node]), 2.0**self.plane
        m = 2 * math.floor(abs(estimate) / (2 * threshold)) + 1
        bit = self.bit(
            3104 + 48 * (m == 3) + self.headroom(grid), 3136 + 48 * (m == 3) + near_bin(grid.near[node]), 128
        )
        grid.band.estimates[node] = f32(math.copysign((m - 1 + bit + 0.47) * threshold, estimate))


def near_bin(near):
    return sum(start <= near for start in (1, 2, 3, 5, 7, 9, 12, 15, 19, 25, 33, 44, 60, 85, 130))


def cos_sin(t):
    return (1 - t * t) / (1 + t * t), 2 * t / (1 + t * t)


def turn(a, b, cos, sin):
    return cos * a + sin * b, cos * b - sin * a


def undo_wavelet(plane, levels):
    for level in reversed(range(levels)):
        part = plane[:: 2**level, : math.ceil(plane.shape[1] / 2**level)]
        unlift(part)
        part[:, ::2], part[:, 1::2] = np.split(part.copy(), [(part.shape[1] + 1) // 2], axis=1)
        unlift(part.T)


def unlift(rows):
    for step, w in enumerate((-0.4435068522, -0.8829110762, 0.05298011854, 1.586134342) * (len(rows) > 1)):
        mirrored = np.pad(rows, ((1, 1), (0, 0)), "reflect")
        rows[step % 2 :: 2] += (f32(w) * (mirrored[:-2] + mirrored[2:]))[step % 2 :: 2]


def undo_cosine(plane):
    width = plane.shape[1]

    def series(q):
        a, v = np.minimum(q % (8 * width), -q % (8 * width)) * math.pi / (4 * width), 1
        for n in range(30, 0, -2):
            v = 1 - v * (a * a) / (n * (n - 1))
        return v

    k, odd = np.arange(width)[:, np.newaxis], 2 * np.arange(width) + 1
    inner = (math.sqrt(2 / width) * series(odd * (2 * k + 1))).astype(f32)
    last = (np.sqrt(np.where(k, 2, 1) / width) * series(odd * 2 * k)).astype(f32)
    for y, row in enumerate(plane):
        row[:] = sum(row[:, np.newaxis] * (last if y == len(plane) - 1 else inner))
    flat, i, middle = plane.reshape(-1), np.arange(width // 2), width - width // 2
    cos, sin = series(2 * (middle - i) - 1).astype(f32), -series(2 * (middle + i) + 1).astype(f32)
    for j in range(width, plane.size, width):
        flat[j + i], flat[j - 1 - i] = turn(flat[j + i], flat[j - 1 - i], cos, sin)


def unmix(planes, turns):
    axes = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])
    for (i, j), tangent in zip([(0, 1), (0, 2), (1, 2)], turns, strict=False):
        axes[i], axes[j] = turn(axes[i], axes[j], *cos_sin(tangent / 64))
    return [a * planes[0] + b * planes[1] + c * planes[2] for a, b, c in axes.astype(f32).T]


# The exact encoding


def decode_exact(payload, spec):
    method, body, dtype = payload[0], payload[1:-4], np.dtype(spec.dtype).newbyteorder("<")
    layout = spec.size, spec.channels, spec.shape[1] if spec.kind == "image" else None
    if method == 0:
        samples = np.frombuffer(body, dtype)
    elif method == 1:
        samples = predicted(body, dtype, *layout)
    elif method == 2:
        samples = (predicted(body[1:], np.dtype("<i4"), *layout) / 10 ** body[0]).astype(dtype)
    else:
        count, length = int.from_bytes(body[:3], "little"), int.from_bytes(body[3:6], "little")
        values = predicted(body[6 : 6 + length], dtype, count, 1, None)
        samples = values[predicted(body[6 + length :], np.dtype("<u2"), *layout)]
    assert zlib.crc32(samples.tobytes()).to_bytes(4, "little") == payload[-4:]
    return samples.reshape(spec.shape)


def wrapped(number):
    return (number + 2**63) % 2**64 - 2**63


def taps_of(c, width):
    if width is None:
        past = [(k * c, (k + 1) * c, 0, (20 - k) / 184) for k in range(1, 17)]
        return past + [(k, k + c, 0, 0) for k in range(1, min(3, c - 1) + 1)], 0.08
    u = c * max(width, 2)
    taps = [(u, c, 0.7, 0.24), (u + c, c, -0.4, 0.1), (u - c, c, 0.2, 0.14), (c, 2 * c, 0.1, 0.3)]
    taps += [(2 * u, u, -0.1, 0.1), (2 * c, c + u, 0, 0.12)]
    across = [(1, 1 + c, 0.9, 0)] + [(1 + back, 1 + base, -0.9 * weight, 0) for back, base, weight, _ in taps[:5]]
    return taps + across * (c > 1), 0.012


def in_turn(start, terms):
    """Not `sum`, which compensates for rounding from Python 3.12 on."""
    for term in terms:
        start += term
    return start


def predicted(body, dtype, size, c, width):
    integers = np.dtype(f"<i{dtype.itemsize}") if dtype.kind == "f" else dtype
    flip = np.iinfo(integers).max * (dtype.kind == "f")
    x = [bits ^ flip if bits < 0 else bits for bits in np.frombuffer(body, integers, c).tolist()]
    reader, odds, uses, errors = Reader(body[c * dtype.itemsize :]), Counter(), Counter(), defaultdict(float)
    taps, step = taps_of(c, width)
    weights = [[0 if channel == 0 and k >= 6 else tap[2] for k, tap in enumerate(taps)] for channel in range(c)]

    def bit(j):
        uses[j] += 1
        return reader.adaptive(odds, [j], 300, 16000 // min(uses[j], 128) + 160)

    def past(i):
        return x[i if i >= 0 else i % c]

    for i in range(c, size):
        inputs = [float(wrapped(past(i - back) - past(i - base))) for back, base, _, _ in taps]
        change = in_turn(0.0, (weight * value for weight, value in zip(weights[i % c], inputs, strict=True)))
        change = change if abs(change) < 2**62 else 0.0
        expected = in_turn(0.0, (share * errors[i - back] for back, _, _, share in taps))
        energy = in_turn(16.0, (value * value for value in [*inputs, expected]))
        q, scale = math.floor(8 * min(expected, 2**59)), 0
        while q >= 256:
            q, scale = q >> 1, scale + 2
        scale += (q * q // 4).bit_length()
        calm = (inputs[0] == 0) + 2 * (inputs[3] == 0)
        if calm and bit(80 + 4 * min(scale, 9) + calm):
            x.append(x[i - c])
            continue
        miss = read_miss(reader, bit, scale)
        x.append(wrapped(x[i - c] + round(change) + miss))
        errors[i] = min(abs(float(miss)), 64 * expected + 64)
        push = step * (wrapped(x[i] - x[i - c]) - change) / energy
        weights[i % c] = [weight + push * value for weight, value in zip(weights[i % c], inputs, strict=True)]
    assert not reader.bytes
    return np.array([number ^ flip if number < 0 else number for number in x], integers).view(dtype)


def read_miss(reader, bit, scale):
    shift = max(scale - 6, 0) >> 1
    context, size, steps = scale - 2 * max(shift - 1, 0), 0, 0
    while shift < 63 and bit(6 * context + min(steps, 5)):
        size, steps = size + 2**shift, steps + 1
        shift += steps >= 4
    size += sum(reader.plain(32768) << place for place in reversed(range(shift)))
    return -size - 1 if bit(60 + 2 * context + (size == 0)) else size
