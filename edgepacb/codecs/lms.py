"""The exact encoding's least-mean-squares prediction of each sample, and of the size of its error."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from edgepacb.codecs import lanes
from edgepacb.codecs.golomb import minus, plus
from edgepacb.codecs.jit import Array, get, inlined, int32, int64, put
from edgepacb.codecs.lanes import DOUBLE_LANES
from edgepacb.frames import FrameSpec

BLOCK = 120  # samples that the writer predicts at once; whole pixels of up to four channels

# One input of the prediction: the sample `back` places ago less the one `base` places ago. `share` is the part that
# the error `back` places ago has in the error to expect.
_TAP = np.dtype([("back", np.int64), ("base", np.int64), ("weight", np.float64), ("share", np.float64)], align=True)
_PAST_SAMPLES = 16
_IMAGE_STEP, _WINDOW_STEP = 0.012, 0.08  # of the normalised least-mean-squares update
_COLOUR_TAPS, _COLOUR_SHARING = 12, 6
_CHUNK = 1 << 16
_PITCH = BLOCK + 8  # of a block's rows, which leaves room for idle lanes


class Filter(NamedTuple):
    """The adaptive predictor's state, which is the same at both ends."""

    taps: Array
    sharing: int  # the taps that have a share, which come first
    step: float
    channels: int
    reach: int  # of the taps, in whole pixels' samples
    samples: Array  # those that the taps reach back to, then the chunk at work
    errors: Array  # beside each sample
    weights: Array  # by tap, then by channel
    inputs: Array  # of the samples at work: a row for each tap
    energies: Array  # of those samples' inputs


class Block(NamedTuple):
    """What the writer has found out about each of a few samples."""

    calms: Array
    changes: Array  # from the channel's last sample
    coded: Array  # 1, or 0 for a calm sample that repeats that one, and so has no miss
    expected: Array
    float_misses: Array
    misses: Array


def new_filter(spec: FrameSpec, samples: Array) -> Filter:
    """For flat, interleaved samples, of which only the first pixel need be known."""
    channels, (taps, weights, sharing, reach) = spec.channels, _start(spec)
    size = reach + max(min(_CHUNK // channels, len(samples) // channels) * channels, reach)
    history, step = np.empty(size, np.int64), _IMAGE_STEP if spec.kind == "image" else _WINDOW_STEP
    history[:reach].reshape(-1, channels)[:] = samples[:channels]
    errors, inputs, energies = np.zeros(size + DOUBLE_LANES), np.zeros(taps.size * _PITCH), np.ones(_PITCH)
    return Filter(taps, sharing, step, channels, reach, history, errors, weights.copy(), inputs, energies)


def empty_block() -> Block:
    (calms, misses), (changes, coded, expected, float_misses) = np.empty((2, BLOCK), np.int64), np.zeros((4, _PITCH))
    return Block(calms, changes, coded, expected, float_misses, misses)


def fits_lanes(spec: FrameSpec, samples: Array) -> bool:
    """Whether `predict_pixels` applies. It takes differences as float64, in which those of bytes are always exact."""
    return spec.kind == "image" and 1 < spec.channels <= DOUBLE_LANES and samples.itemsize == 1


@lru_cache(maxsize=16)
def _start(spec: FrameSpec) -> tuple[Array, Array, int, int]:
    taps, channels = _taps(spec), spec.channels
    weights = np.repeat(taps["weight"][:, np.newaxis], max(channels, DOUBLE_LANES), axis=1)
    weights[taps["back"] % channels != 0, 0] = 0  # no channel comes before the first
    reach = -(-int(max(taps["back"].max(), taps["base"].max())) // channels) * channels
    return taps, weights.ravel(), int(np.count_nonzero(taps["share"])), reach


def _taps(spec: FrameSpec) -> Array:
    left = spec.channels
    if spec.kind == "window":
        taps = [
            (back * left, (back + 1) * left, 0.0, (_PAST_SAMPLES + 4 - back) / 184)
            for back in range(1, _PAST_SAMPLES + 1)
        ]
        return np.array(taps + [(before, before + left, 0.0, 0.0) for before in (1, 2, 3) if before < left], _TAP)
    up = left * max(spec.shape[1], 2)
    taps = [(up, left, 0.7, 0.24), (up + left, left, -0.4, 0.1), (up - left, left, 0.2, 0.14)]
    taps += [(left, 2 * left, 0.1, 0.3), (2 * up, up, -0.1, 0.1), (2 * left, left + up, 0.0, 0.12)]
    if left > 1:
        taps += [
            (1, 1 + left, 0.9, 0.0),
            *((1 + back, 1 + base, -0.9 * weight, 0.0) for back, base, weight, _ in taps[:5]),
        ]
    return np.array(taps, _TAP)


# A sample at a time.


@inlined
def calmness(model: Filter, at: int) -> int:
    """From 0 to 3. Where samples repeat, this one may too."""
    samples, one, other = model.samples, get(model.taps, 0), get(model.taps, 3)
    first = get(samples, at - one.back) == get(samples, at - one.base)
    return int64(first + 2 * (get(samples, at - other.back) == get(samples, at - other.base)))


@inlined
def expected_error(model: Filter, at: int) -> float:
    expected = 0.0
    for k in range(model.sharing):
        expected += get(model.taps, k).share * get(model.errors, at - get(model.taps, k).back)
    return expected


@inlined
def predict(model: Filter, at: int, channel: int) -> tuple[int, float, float]:
    """A guess at the sample, the change from the channel's last one that it rounds, and the energy of the inputs."""
    change, energy, pitch = 0.0, 16.0, max(model.channels, DOUBLE_LANES)
    for k in range(model.taps.size):
        tap = get(model.taps, k)
        step = float(minus(get(model.samples, at - tap.back), get(model.samples, at - tap.base)))
        put(model.inputs, k, step)
        change += get(model.weights, k * pitch + channel) * step
        energy += step * step
    change = change if abs(change) < 2.0**62 else 0.0
    return plus(get(model.samples, at - model.channels), int64(np.rint(change))), change, energy


@inlined
def learn(model: Filter, at: int, channel: int, prediction: tuple[int, float, float], expected: float) -> None:
    """From the sample last predicted, once it is known."""
    (guess, change, energy), sample, pitch = prediction, get(model.samples, at), max(model.channels, DOUBLE_LANES)
    put(model.errors, at, min(abs(float(minus(sample, guess))), 64 * expected + 64))
    surprise = float(minus(sample, get(model.samples, at - model.channels))) - change
    push = model.step * surprise / (energy + expected * expected)
    for k in range(model.taps.size):
        put(model.weights, k * pitch + channel, get(model.weights, k * pitch + channel) + push * get(model.inputs, k))


@inlined
def predict_samples(model: Filter, start: int, count: int, block: Block) -> None:
    channel = start % model.channels
    for i in range(count):
        at = start + i
        sample, calm, expected = get(model.samples, at), calmness(model, at), expected_error(model, at)
        coded = (calm == 0) | (sample != get(model.samples, at - model.channels))
        block.calms[i], block.coded[i], block.expected[i] = calm, coded, expected
        put(model.errors, at, 0)
        if coded:
            prediction = predict(model, at, channel)
            put(block.misses, i, minus(sample, prediction[0]))
            learn(model, at, channel, prediction, expected)
        channel = channel + 1 if channel + 1 < model.channels else 0


# A pixel at a time. Each channel has its own weights and errors, and the writer knows every input beforehand.


@inlined
def predict_pixels(model: Filter, start: int, count: int, block: Block) -> None:
    """As `predict_samples`, with a lane for each channel. What an idle lane stores, the next pixel overwrites."""
    _gather(model, start, count, block)
    for i in range(0, count, model.channels):
        change = _lanes(model.weights, 0) * _lanes(model.inputs, i)
        for k in range(1, _COLOUR_TAPS):
            change = change + _lanes(model.weights, k * DOUBLE_LANES) * _lanes(model.inputs, k * _PITCH + i)
        expected = _lanes(model.errors, start + i - get(model.taps, 0).back) * get(model.taps, 0).share
        for k in range(1, _COLOUR_SHARING):
            expected = expected + _lanes(model.errors, start + i - get(model.taps, k).back) * get(model.taps, k).share
        actual, coded = _lanes(block.changes, i), _lanes(block.coded, i)
        miss = actual - lanes.rounded(change)
        error = lanes.smaller(lanes.magnitude(miss), expected * 64 + 64)
        lanes.store(model.errors, start + i, DOUBLE_LANES, error * coded)
        push = (actual - change) * (coded * model.step) / (_lanes(model.energies, i) + expected * expected)
        for k in range(_COLOUR_TAPS):
            weight = _lanes(model.weights, k * DOUBLE_LANES) + push * _lanes(model.inputs, k * _PITCH + i)
            lanes.store(model.weights, k * DOUBLE_LANES, DOUBLE_LANES, weight)
        lanes.store(block.expected, i, DOUBLE_LANES, expected)
        lanes.store(block.float_misses, i, DOUBLE_LANES, miss)
    for i in range(count):
        put(block.misses, i, int64(get(block.float_misses, i)))


@inlined
def _gather(model: Filter, start: int, count: int, block: Block) -> None:
    """All that does not depend on the weights, in loops that vectorise."""
    for i in range(count):
        put(model.energies, i, 16.0)
    for k in range(_COLOUR_TAPS):
        back, base = start - get(model.taps, k).back, start - get(model.taps, k).base
        for i in range(count):
            step = float(int32(get(model.samples, back + i) - get(model.samples, base + i)))
            put(model.inputs, k * _PITCH + i, step)
            put(model.energies, i, get(model.energies, i) + step * step)
    for i in range(count):
        put(block.changes, i, int32(get(model.samples, start + i) - get(model.samples, start + i - model.channels)))
    for i in range(count):
        put(block.calms, i, (get(model.inputs, i) == 0) + 2 * (get(model.inputs, 3 * _PITCH + i) == 0))
    for i in range(count):
        put(block.coded, i, (get(block.calms, i) == 0) | (get(block.changes, i) != 0))


@inlined
def _lanes(values: Array, start: int) -> lanes.Vector:
    return lanes.load(values, start, DOUBLE_LANES)
