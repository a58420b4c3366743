"""Choosing where to cut the stream, from the log of the latest events."""

from edgepacb.codecs import rangecoder
from edgepacb.codecs.embedded import partition
from edgepacb.codecs.embedded.state import Encoding, Trees, WalkState
from edgepacb.codecs.jit import Array, Record, get, inlined, int64, put

NOWHERE = -1

_ROOM = 16  # bytes of the stream that must be free for the walk to go on


@inlined
def code_until(trees: Trees, state: WalkState, source: Encoding, goal: float, least: int, cap: int) -> int:
    """Code on until the cut for an estimate of `goal`, from `least` bytes to `cap`, is final, and give it.

    If the stream ends first, its end stands in, or NOWHERE if that is before `least`.
    """
    walk, stream, full = state.walk[0], source.stream, source.stream.size - _ROOM
    walk.error_goal, walk.length_goal = goal, 0
    while True:
        if not walk.flushed:
            walk.pause_at = min(walk.length_goal if walk.error <= goal else max(walk.length_goal, cap), full)
            partition.run(trees, state, stream, source, True)
            if walk.plane < partition.LAST_PLANE:
                rangecoder.flush(walk, stream)
                walk.flushed = True
        least = max(least, shortest_kept(walk, source))
        final = walk.at if walk.flushed else rangecoder.settled(walk, stream)
        reached = least <= final and (final >= cap or event(source, last_event(walk, source, final)).error <= goal)
        if reached or walk.flushed or walk.at >= full:
            return cut_for(walk, source, goal, least, min(final, cap)) if least <= final else NOWHERE
        walk.length_goal = max(walk.at, least) + 1


@inlined
def event(source: Encoding, number: int) -> Record:
    return get(source.log, number & (source.log.size - 1))


@inlined
def shortest_kept(walk: Record, source: Encoding) -> int:
    """A length from which on the log still holds what a cut needs."""
    if walk.events > source.log.size:
        return int64(event(source, walk.events).at) + rangecoder.WINDOW_BYTES
    start = event(source, 0)
    return int64(start.at + (start.range < rangecoder.WINDOW - 1))


@inlined
def last_event(walk: Record, source: Encoding, length: int) -> int:
    """The number of the last event that the first `length` bytes decode."""
    low, high = max(walk.events - source.log.size, 0), walk.events - 1
    while low < high:
        middle = (low + high + 1) >> 1
        coder = event(source, middle)
        if rangecoder.decodes(source.stream, length, coder.at, int64(coder.low), int64(coder.range) + 1):
            low = middle
        else:
            high = middle - 1
    return int64(low)


@inlined
def cut_for(walk: Record, source: Encoding, goal: float, least: int, most: int) -> int:
    """The length from `least` to `most` at which the estimate falls to `goal`."""
    while least < most:
        middle = (least + most) >> 1
        if event(source, last_event(walk, source, middle)).error <= goal:
            most = middle
        else:
            least = middle + 1
    return most


@inlined
def undo(walk: Record, source: Encoding, last: int, planes: Array, first: int, end: int) -> None:
    """Take the coefficients from `first` to `end` back to what they were after event `last`."""
    for number in range(walk.events - 1, last, -1):
        change = event(source, number)
        if first <= change.index < end:
            put(planes, change.index, change.before)


@inlined
def planes_touched(walk: Record, source: Encoding, earlier: int, later: int, area: int) -> tuple[int, int]:
    """From where to where the three planes of a colour image differ between two events. Often only one does."""
    if earlier < walk.events - source.log.size:
        return 0, 3 * area
    least, most = 3 * area, -1
    for number in range(earlier + 1, later + 1):
        least, most = min(least, event(source, number).index), max(most, event(source, number).index)
    return least // area * area, (most // area + 1) * area
