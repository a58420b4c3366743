"""Lossless coding of integers: an adaptive linear prediction, then an adaptive Golomb code for what it missed."""

from collections.abc import Iterator

import numpy as np

from edgepacb.codecs import golomb, lms, rangecoder
from edgepacb.codecs.jit import Array, get, int64, kernel, put
from edgepacb.codecs.lms import BLOCK, Block, Filter
from edgepacb.codecs.rangecoder import WINDOW
from edgepacb.frames import FrameSpec


def write(samples: Array, spec: FrameSpec, limit: int) -> bytes | None:
    """Flat, interleaved integers, after a first pixel that the reader knows. None if they take over `limit` bytes."""
    model, block, (coder, odds) = lms.new_filter(spec, samples), lms.empty_block(), _start()
    stream, by_pixel = np.empty(max(limit, 0), np.uint8), lms.fits_lanes(spec, samples)
    decisions = np.empty(BLOCK * golomb.MOST_DECISIONS, np.uint32)
    digits = np.empty(2 * decisions.size, np.uint16)
    for part, room, last in _chunks(model, samples):
        room[:] = part
        if not _write_chunk(model, block, coder, odds, stream, decisions, digits, len(part), by_pixel, last):
            return None
    return stream[: coder["at"][0]].tobytes() if limit >= 0 else None


def read(payload: bytes, samples: Array, spec: FrameSpec) -> bool:
    """Fill `samples` after their first pixel. False if the payload ends too soon or too late."""
    model, (coder, odds) = lms.new_filter(spec, samples), _start()
    stream = np.frombuffer(bytearray(payload), np.uint8)
    for number, (part, room, _) in enumerate(_chunks(model, samples)):
        if not _read_chunk(model, coder, odds, stream, len(part), number == 0):
            return False
        part[:] = room
    return int(coder["at"][0]) == len(payload)


def _start() -> tuple[Array, Array]:
    return np.array([(0, WINDOW, WINDOW - 1, 0, False)], golomb.CODER), np.zeros(golomb.CONTEXTS, golomb.ODDS)


def _chunks(model: Filter, samples: Array) -> Iterator[tuple[Array, Array, bool]]:
    """Each part of the samples after the first pixel, its room in the predictor, and whether it is the last."""
    reach, end = model.reach, model.samples.size
    for start in range(model.channels, len(samples), end - reach):
        part = samples[start : start + end - reach]
        yield part, model.samples[reach : reach + len(part)], start + len(part) == len(samples)
        model.samples[:reach], model.errors[:reach] = model.samples[end - reach :], model.errors[end - reach : end]


@kernel
def _write_chunk(
    model: Filter, block: Block, coders: Array, odds: Array, stream: Array, decisions: Array, digits: Array,
    size: int, by_pixel: bool, last: bool,
) -> bool:  # fmt: skip
    """The writer knows every sample, so it predicts a block of them, and only then codes it."""
    for start in range(0, size, BLOCK):
        count, listed = min(BLOCK, size - start), int64(0)
        if by_pixel:
            lms.predict_pixels(model, model.reach + start, count, block)
        else:
            lms.predict_samples(model, model.reach + start, count, block)
        for i in range(count):
            scale, coded = golomb.half_octaves(get(block.expected, i)), get(block.coded, i) != 0
            listed = golomb.list_repeat(decisions, listed, scale, get(block.calms, i), not coded)
            if coded:
                listed = golomb.list_number(decisions, listed, scale, get(block.misses, i))
        if not golomb.write(coders[0], stream, odds, decisions, listed, digits):
            return False
    if last:
        rangecoder.flush(coders[0], stream)
    return True


@kernel
def _read_chunk(model: Filter, coders: Array, odds: Array, stream: Array, size: int, first: bool) -> bool:
    coder, channel = coders[0], int64(0)
    if first:
        rangecoder.refill(coder, stream)
    for at in range(model.reach, model.reach + size):
        if coder.failed:
            return False
        expected = lms.expected_error(model, at)
        scale = golomb.half_octaves(expected)
        if golomb.read_repeat(coder, stream, odds, scale, lms.calmness(model, at)):
            put(model.samples, at, get(model.samples, at - model.channels))
            put(model.errors, at, 0)
        else:
            predicted = lms.predict(model, at, channel)
            put(model.samples, at, golomb.plus(predicted[0], golomb.read_number(coder, stream, odds, scale)))
            lms.learn(model, at, channel, predicted, expected)
        channel = channel + 1 if channel + 1 < model.channels else 0
    return not coder.failed
