"""An adaptive Golomb code for what a prediction missed: each sample is a few binary decisions for the range coder.

A number is whole steps in unary, then the rest in plain bits, then the sign. A negative n stands as -n - 1. The reader
takes decisions one by one. The writer lists them first, and then codes the list with hardly a branch.
"""

import numpy as np

from edgepacb.codecs import rangecoder
from edgepacb.codecs.jit import Array, Record, get, inlined, int64, put
from edgepacb.codecs.rangecoder import EVEN, STARVED, SUREST

CODER = np.dtype([*rangecoder.CODER, ("failed", np.int64)], align=True)
ODDS = np.dtype([("weight", np.int32), ("seen", np.int32)])
MOST_DECISIONS = 136  # that one sample can take, and more

_SCALES, _STEPS = 10, 6  # contexts: the expected error in half octaves, and how far the unary count has come
_EVEN_STEPS = 4  # after these, each step is twice the last
_USUAL_BITS = 3
_BY_STEP, _BY_SIGN, _BY_CALM = 0, _SCALES * _STEPS, _SCALES * (_STEPS + 2)
_PLAIN = _BY_CALM + 4 * _SCALES  # the writer's context for plain bits, which learns nothing
CONTEXTS = _PLAIN + 1
_HALF_OCTAVES = np.array([(eighths * eighths // 4).bit_length() for eighths in range(256)], np.uint8)
_RATES = np.array([16_000 // (seen + 1) + 160 for seen in range(128)], np.int32)


@inlined
def plus(a: int, b: int) -> int:
    """Modulo 2^64. A signed sum that overflows, as those of floats' bits do, would be undefined."""
    return int64(np.uint64(a) + np.uint64(b))


@inlined
def minus(a: int, b: int) -> int:
    return int64(np.uint64(a) - np.uint64(b))


@inlined
def half_octaves(expected: float) -> int:
    eighths, scale = int64(8 * min(expected, 2.0**59)), 0
    while eighths >= _HALF_OCTAVES.size:
        eighths, scale = eighths >> 1, scale + 2
    return scale + int64(get(_HALF_OCTAVES, eighths))


@inlined
def list_repeat(decisions: Array, count: int, scale: int, calm: int, repeats: bool) -> int:
    """Add to the `count` decisions, each of which is twice its context plus its bit, and give their new number."""
    put(decisions, count, 2 * _calm_context(scale, calm) + repeats)
    return count + (calm != 0)


@inlined
def list_number(decisions: Array, count: int, scale: int, number: int) -> int:
    """As `list_repeat`. The usual decisions are all put, and only those that apply are counted."""
    shift, context = _shape(scale)
    size, by_step = number ^ (number >> 63), _BY_STEP + context * _STEPS
    steps = min(size >> shift, _EVEN_STEPS)
    for step in range(_EVEN_STEPS):
        put(decisions, count + step, 2 * (by_step + step) + (step < steps))
    count, rest = count + min(steps + 1, _EVEN_STEPS), size - (steps << shift)
    more = steps == _EVEN_STEPS
    while more and (shift := shift + 1) < 63:
        more = rest >> shift > 0
        put(decisions, count, 2 * (by_step + min(steps, _STEPS - 1)) + more)
        count, rest, steps = count + 1, rest - (more << shift), steps + 1
    for place in range(_USUAL_BITS):
        put(decisions, count + place, 2 * _PLAIN + (rest >> (shift - 1 - place & 63) & 1))
    for place in range(_USUAL_BITS, shift):
        put(decisions, count + place, 2 * _PLAIN + (rest >> shift - 1 - place & 1))
    put(decisions, count + shift, 2 * (_BY_SIGN + 2 * context + (size == 0)) + (number < 0))
    return count + shift + 1


@inlined
def write(coder: Record, stream: Array, odds: Array, decisions: Array, count: int, digits: Array) -> bool:
    """False if they would leave the stream no room for its end. `digits` has two places for each decision.

    The first loop puts each decision's chance in place of its context.
    """
    for i in range(count):
        context, bit = int64(get(decisions, i)) >> 1, int64(get(decisions, i)) & 1
        chance = rangecoder.probability(int64(get(odds, context).weight), SUREST)
        _adapt(get(odds, context), bit, chance)
        get(odds, _PLAIN).weight = 0
        put(decisions, i, 2 * chance + bit)
    length, low, width = int64(0), coder.low, coder.range
    for i in range(count):
        decision = int64(get(decisions, i))
        length, low, width = rangecoder.put_digits(digits, length, low, width, decision >> 1, decision & 1)
    if coder.at + length + rangecoder.WINDOW_BYTES > stream.size:
        return False
    coder.low, coder.range = low, width
    rangecoder.write_digits(coder, stream, digits, length)
    return True


@inlined
def read_repeat(coder: Record, stream: Array, odds: Array, scale: int, calm: int) -> bool:
    return calm != 0 and _read_bit(coder, stream, odds, _calm_context(scale, calm)) != 0


@inlined
def read_number(coder: Record, stream: Array, odds: Array, scale: int) -> int:
    shift, context = _shape(scale)
    size, steps, by_step = 0, 0, _BY_STEP + context * _STEPS
    while shift < 63 and _read_bit(coder, stream, odds, by_step + min(steps, _STEPS - 1)):
        size, steps = plus(size, 1 << shift), steps + 1
        shift += steps >= _EVEN_STEPS
    for place in range(shift - 1, -1, -1):
        bit = rangecoder.read_bit(coder, stream, EVEN)
        coder.failed |= bit == STARVED
        size = plus(size, bit << place)
    return size ^ -_read_bit(coder, stream, odds, _BY_SIGN + 2 * context + (size == 0))


@inlined
def _read_bit(coder: Record, stream: Array, odds: Array, context: int) -> int:
    chance = rangecoder.probability(int64(get(odds, context).weight), SUREST)
    bit = rangecoder.read_bit(coder, stream, chance)
    if bit == STARVED:
        coder.failed = True
        return 0
    _adapt(get(odds, context), bit, chance)
    return bit


@inlined
def _adapt(odds: Record, bit: int, chance: int) -> None:
    rate = int64(_RATES[-1])
    if odds.seen < _RATES.size - 1:
        rate = int64(get(_RATES, odds.seen))
        odds.seen += 1
    odds.weight += rangecoder.correction(bit, chance, rate)


@inlined
def _shape(scale: int) -> tuple[int, int]:
    """The logarithm of the first step, and the context of the steps and the sign."""
    shift = max(scale - 6, 0) >> 1
    return shift, scale - 2 * max(shift - 1, 0)


@inlined
def _calm_context(scale: int, calm: int) -> int:
    return _BY_CALM + 4 * min(scale, _SCALES - 1) + calm
