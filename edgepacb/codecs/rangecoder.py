"""A binary range coder whose every prefix decodes, and the adaptive model that gives it probabilities.

The stream is a number in [0, 1). Each bit narrows an interval around it, of which the coder holds a 32-bit window.
"""

import numpy as np

from edgepacb.codecs.jit import Array, Record, get, inlined, int64, put

CODER = [
    ("low", np.int64),  # writing: the interval's start. Reading: how far above that the stream lies, at the least
    ("range", np.int64),
    ("slack", np.int64),  # reading: how much the bytes that have not come yet could add to `low`
    ("at", np.int64),  # the next byte to write or read
]

STARVED = -1  # in place of a bit: the bytes so far leave it open
WINDOW_BYTES = 4
WINDOW = 1 << 8 * WINDOW_BYTES
EVEN = 1 << 15  # the probability ½

_NARROWEST = WINDOW >> 8

# A bit's log-odds are the sum of a few weights, each chosen by one context. They count steps of 33/32 in the odds.
WEIGHT_FRACTION_BITS = 12
SUREST = 300  # log-odds of about 10,000 to 1
_PROBABILITIES = np.array([(33**k << 16) // (33**k + 32**k) for k in range(SUREST + 1)], np.uint16)
_PROBABILITIES = np.concatenate((-_PROBABILITIES[:0:-1], _PROBABILITIES))


@inlined
def probability(weight: int, surest: int) -> int:
    """That of a 1, out of 2^16, for a sum of weights. `surest`, at most SUREST, limits the log-odds either way."""
    return int64(get(_PROBABILITIES, SUREST + min(max(weight >> WEIGHT_FRACTION_BITS, -surest), surest)))


@inlined
def correction(bit: int, chance: int, rate: int) -> int:
    """What to add to each of the weights that gave `bit` this chance of being 1: a step down the gradient."""
    return (((bit << 16) - chance) * rate + (1 << 11)) >> 12


@inlined
def write_bit(coder: Record, stream: Array, chance: int, bit: int) -> None:
    """Writes at most two bytes. A 1 takes the lower part of the interval."""
    split = coder.range * chance >> 16
    low = coder.low + (split & (bit - 1))
    width = split if bit else coder.range - split
    while width < _NARROWEST:
        low = _shift_out(coder, stream, low)
        width <<= 8
    coder.low, coder.range = low, width


@inlined
def put_digits(digits: Array, count: int, low: int, width: int, chance: int, bit: int) -> tuple[int, int, int]:
    """`write_bit` without the branches that are hard to predict. It gives the new `count`, `low` and `width`.

    It adds at most two digits, which are bytes that may have a carry in their ninth bit, for `write_digits`.
    """
    rest = bit - 1  # all ones for the upper part, whose width rounds up
    part = width * ((chance ^ rest) + (rest & 0x10001)) + (rest & 0xFFFF) >> 16
    low, width = low + (width - part & rest), part
    while True:
        put(digits, count, low >> 24)
        narrow = width - _NARROWEST >> 63  # all ones, or none
        count, low, width = count - narrow, (low & (~narrow | _NARROWEST - 1)) << (narrow & 8), width << (narrow & 8)
        if width >= _NARROWEST:
            return count, low, width


@inlined
def write_digits(coder: Record, stream: Array, digits: Array, count: int) -> None:
    start, carry = coder.at, 0
    at = coder.at = start + count
    while at > start or carry:
        at -= 1
        total = carry + (int64(get(digits, at - start)) if at >= start else int64(get(stream, at)))
        put(stream, at, total)
        carry = total >> 8


@inlined
def flush(coder: Record, stream: Array) -> None:
    """Write the window, after which every bit decodes."""
    for _ in range(WINDOW_BYTES):
        coder.low = _shift_out(coder, stream, coder.low)


@inlined
def _shift_out(coder: Record, stream: Array, low: int) -> int:
    at = coder.at
    put(stream, at, low >> 24)
    coder.at = at + 1
    carry = low >= WINDOW
    while carry:  # it stops within the stream, since the number stays below 1
        at -= 1
        put(stream, at, get(stream, at) + 1)
        carry = get(stream, at) == 0
    return (low << 8) & (WINDOW - 1)


@inlined
def settled(coder: Record, stream: Array) -> int:
    """How many of the bytes written no carry can change any more."""
    length = int64(coder.at - 1)
    while length > 0 and get(stream, length) == 0xFF:
        length -= 1
    return length


@inlined
def decodes(stream: Array, length: int, at: int, low: int, width: int) -> bool:
    """Whether the first `length` bytes decode every bit up to the point where the writer had this state."""
    if length < at:
        return False
    known, slack = 0, 0
    for place in range(at, at + WINDOW_BYTES):
        known = known << 8 | (get(stream, place) if place < length else 0)
        slack = slack << 8 | (0 if place < length else 0xFF)
    return ((known - low) & (WINDOW - 1)) + slack < width


@inlined
def refill(coder: Record, piece: Array) -> None:
    """Start on the next piece of the stream, once the reader has starved."""
    coder.at = 0
    while coder.slack and coder.at < piece.size:
        coder.slack >>= 8
        coder.low += get(piece, coder.at) * (coder.slack + 1)
        coder.at += 1


@inlined
def read_bit(coder: Record, piece: Array, chance: int) -> int:
    """The next bit if every continuation of the stream agrees on it; otherwise STARVED, and nothing changes."""
    split = coder.range * chance >> 16
    bit = int64(coder.low < split)
    if bit != (coder.low + coder.slack < split):
        return STARVED
    low = coder.low - (split & (bit - 1))
    width = split if bit else coder.range - split
    while width < _NARROWEST:
        low <<= 8
        width <<= 8
        if coder.at < piece.size:
            low += get(piece, coder.at)
            coder.at += 1
        else:
            coder.slack = coder.slack << 8 | 0xFF
    coder.low, coder.range = low, width
    return bit


@inlined
def code_bit(coder: Record, stream: Array, chance: int, bit: int, writing: bool) -> int:
    """Write `bit` or read one, so that one piece of code can walk a format in both directions."""
    if writing:
        write_bit(coder, stream, chance, bit)
        return bit
    return read_bit(coder, stream, chance)
