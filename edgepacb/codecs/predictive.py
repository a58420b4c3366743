"""Lossless coding of integers: an adaptive linear prediction, then an adaptive Golomb code for what it missed."""

from typing import NamedTuple

import numpy as np

from edgepacb.codecs import rangecoder
from edgepacb.codecs.jit import Array, Record, get, inlined, int64, kernel, put
from edgepacb.codecs.rangecoder import EVEN, STARVED, SUREST, WINDOW
from edgepacb.frames import FrameSpec

# One input of the prediction: the sample `back` places ago less the one `base` places ago. `share` is the part that
# the error `back` places ago has in the error to expect.
_TAP = np.dtype([("back", np.int64), ("base", np.int64), ("weight", np.float64), ("share", np.float64)], align=True)
_CODER = np.dtype([*rangecoder.CODER, ("failed", np.int64)], align=True)

_PAST_SAMPLES = 16
_IMAGE_STEP, _WINDOW_STEP = 0.012, 0.08  # of the normalised least-mean-squares update
_CHUNK = 1 << 16
_ROOM = 160  # bytes that one sample can take, and more

_SCALES, _STEPS = 10, 6  # contexts: the expected error in half octaves, and how far the unary count has come
_EVEN_STEPS = 4  # after these, each step is twice the last
_BY_STEP, _BY_SIGN, _BY_CALM = 0, _SCALES * _STEPS, _SCALES * (_STEPS + 2)
_CONTEXTS = _BY_CALM + 4 * _SCALES
_HALF_OCTAVES = np.array([(eighths * eighths // 4).bit_length() for eighths in range(256)], np.uint8)
_RATES = np.array([16_000 // (seen + 1) + 160 for seen in range(128)], np.int32)


class _Contexts(NamedTuple):
    """The adaptive predictor's state, which is the same at both ends."""

    taps: Array
    step: float
    samples: Array  # those that the taps reach back to, then the chunk at work
    errors: Array  # beside each sample
    inputs: Array
    weights: Array  # a row for each channel
    odds: Array  # for each context, a weight and the number of bits it has seen


def write(samples: Array, spec: FrameSpec, limit: int) -> bytes | None:
    """Flat, interleaved integers, after a first pixel that the reader knows. None if they take over `limit` bytes."""
    stream = np.empty(max(limit, 0) + 2 * _ROOM, np.uint8)
    length = _code(samples, spec, stream, writing=True)
    return stream[:length].tobytes() if length is not None and length <= limit else None


def read(payload: bytes, samples: Array, spec: FrameSpec) -> bool:
    """Fill `samples` after their first pixel. False if the payload ends too soon or too late."""
    return _code(samples, spec, np.frombuffer(bytearray(payload), np.uint8), writing=False) == len(payload)


def _code(samples: Array, spec: FrameSpec, stream: Array, *, writing: bool) -> int | None:
    channels, taps = spec.channels, _taps(spec)
    reach = -(-int(max(taps["back"].max(), taps["base"].max())) // channels) * channels
    chunk = max(min(_CHUNK // channels, len(samples) // channels) * channels, reach)
    weights = np.tile(taps["weight"], (channels, 1))
    weights[0, taps["back"] % channels != 0] = 0  # no channel comes before the first
    step = _IMAGE_STEP if spec.kind == "image" else _WINDOW_STEP
    history, errors = np.empty(reach + chunk, np.int64), np.zeros(reach + chunk)
    history[:reach].reshape(-1, channels)[:] = samples[:channels]
    model = _Contexts(taps, step, history, errors, np.empty(taps.size), weights, np.zeros((_CONTEXTS, 2), np.int32))
    coder = np.array([(0, WINDOW, WINDOW - 1, 0, False)], _CODER)
    for start in range(channels, len(samples), chunk):
        part = samples[start : start + chunk]
        history[reach : reach + len(part)] = part
        last = start + chunk >= len(samples)
        if not _code_chunk(model, coder, stream, reach, len(part), start == channels, last, writing):
            return None
        if not writing:
            part[:] = history[reach : reach + len(part)]
        history[:reach], errors[:reach] = history[chunk:], errors[chunk:]
    return int(coder["at"][0])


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


@kernel
def _code_chunk(
    model: _Contexts, coders: Array, stream: Array, start: int, count: int, first: bool, last: bool, writing: bool
) -> bool:
    coder, channels, samples = coders[0], len(model.weights), model.samples
    if first and not writing:
        rangecoder.refill(coder, stream)
    channel = 0
    for at in range(start, start + count):
        if coder.failed or (writing and coder.at + _ROOM > stream.size):
            return False
        weights = model.weights[channel]
        change, expected, energy = _predict(model, weights, at)
        before = get(samples, at - channels)
        scale = _half_octaves(expected)
        calm = (get(model.inputs, 0) == 0) + 2 * (get(model.inputs, 3) == 0)  # where samples repeat, this one may too
        context = _BY_CALM + 4 * min(scale, _SCALES - 1) + calm
        if calm and _code_bit(model, coder, stream, context, get(samples, at) == before, writing):
            put(samples, at, before)
            put(model.errors, at, 0)
        else:
            guess = _plus(before, int64(np.rint(change)))
            miss = _code_number(model, coder, stream, scale, _minus(get(samples, at), guess), writing)
            put(samples, at, _plus(guess, miss))
            put(model.errors, at, min(abs(float(miss)), 64 * expected + 64))
            push = model.step * (float(_minus(get(samples, at), before)) - change) / energy
            for k in range(weights.size):
                put(weights, k, get(weights, k) + push * get(model.inputs, k))
        channel = channel + 1 if channel + 1 < channels else 0
    if last and writing:
        rangecoder.flush(coder, stream)
    return not coder.failed


@inlined
def _predict(model: _Contexts, weights: Array, at: int) -> tuple[float, float, float]:
    """The change from the channel's last sample, the size of error to expect, and the energy of the inputs."""
    change, expected, energy = 0.0, 0.0, 16.0
    for k in range(model.taps.size):
        tap = get(model.taps, k)
        step = float(_minus(get(model.samples, at - tap.back), get(model.samples, at - tap.base)))
        put(model.inputs, k, step)
        change += get(weights, k) * step
        expected += tap.share * get(model.errors, at - tap.back)
        energy += step * step
    return (change if abs(change) < 2.0**62 else 0.0), expected, energy + expected * expected


@inlined
def _plus(a: int, b: int) -> int:
    """Modulo 2^64. A signed sum that overflows, as those of floats' bits do, would be undefined."""
    return int64(np.uint64(a) + np.uint64(b))


@inlined
def _minus(a: int, b: int) -> int:
    return int64(np.uint64(a) - np.uint64(b))


@inlined
def _half_octaves(expected: float) -> int:
    eighths, scale = int64(8 * min(expected, 2.0**59)), 0
    while eighths >= _HALF_OCTAVES.size:
        eighths, scale = eighths >> 1, scale + 2
    return scale + int64(get(_HALF_OCTAVES, eighths))


@inlined
def _code_number(model: _Contexts, coder: Record, stream: Array, scale: int, number: int, writing: bool) -> int:
    """Whole steps in unary, then the rest in plain bits, then the sign. A negative n stands as -n - 1."""
    shift = max(scale - 6, 0) >> 1
    context = scale - 2 * max(shift - 1, 0)
    rest, size, steps = number ^ (number >> 63), 0, 0
    by_step = _BY_STEP + context * _STEPS
    while shift < 63 and _code_bit(model, coder, stream, by_step + min(steps, _STEPS - 1), rest >> shift > 0, writing):
        rest, size, steps = _minus(rest, 1 << shift), _plus(size, 1 << shift), steps + 1
        shift += steps >= _EVEN_STEPS
    for place in range(shift - 1, -1, -1):
        bit = rangecoder.code_bit(coder, stream, EVEN, rest >> place & 1, writing)
        coder.failed |= bit == STARVED
        size = _plus(size, bit << place)
    return size ^ -_code_bit(model, coder, stream, _BY_SIGN + 2 * context + (size == 0), number < 0, writing)


@inlined
def _code_bit(model: _Contexts, coder: Record, stream: Array, context: int, truth: bool, writing: bool) -> int:
    odds = model.odds[context]
    chance = rangecoder.probability(int64(odds[0]), SUREST)
    bit = rangecoder.code_bit(coder, stream, chance, int64(truth), writing)
    if bit == STARVED:
        coder.failed = True
        return 0
    odds[0] += rangecoder.correction(bit, chance, int64(get(_RATES, odds[1])))
    odds[1] = min(odds[1] + 1, _RATES.size - 1)
    return bit
