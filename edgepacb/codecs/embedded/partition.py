"""Set partitioning by bit plane, in the family of SPECK and EZBC. One walk serves the encoder and the decoder.

In each plane, every grid's list of insignificant nodes is tested, leaves first. A node that turns significant hands
its children to the list below; a coefficient that does gets its sign. Then older coefficients get one more bit.
The walk can stop between any two bits and resume. No index depends on the stream but through these lists, which hold
each node at most once, so no stream can lead outside the arrays.
"""

from typing import NamedTuple

import numpy as np

from edgepacb.codecs import rangecoder
from edgepacb.codecs.embedded import contexts
from edgepacb.codecs.jit import Array, Record, called, get, inlined, put
from edgepacb.codecs.rangecoder import STARVED, SUREST, WINDOW

LAST_PLANE = -14

WALK = np.dtype(
    [
        *rangecoder.CODER,
        ("plane", np.int64),
        ("threshold", np.float64),  # 2^plane
        ("step", np.int64),  # counts the plane's passes: first each grid's tests, then each band's refinement
        ("grid", np.int64),  # the grid at work, at or below that of the pass
        ("rate", np.int64),  # at which the weights adapt
        ("events", np.int64),  # from here on, the encoder's alone
        ("error", np.float64),  # the sum of squared errors, as the coefficients estimate it
        ("error_goal", np.float64),  # the walk pauses once both goals are met
        ("length_goal", np.int64),
        ("ended", np.int64),
        ("ratio", np.float64),  # of σ_c² to `error`, at the last cut tried
        ("sent", np.int64),
    ],
    align=True,
)

# A grid's list holds the nodes tested in this plane, [0, kept), and those still to test, [next, end). Of a band's
# coefficients `found` are significant, `old` from earlier planes, `refined` of those in this one.
LIST = np.dtype(
    [(name, np.int32) for name in ("kept", "next", "end", "satisfied", "found", "old", "refined")], align=True
)

# A significant coefficient, and its value so far times its band's gain.
FOUND = np.dtype([("name", np.uint32), ("estimate", np.float32)], align=True)

# A change to one coefficient, with the coder's state after it: enough to find the bytes that it needs, or to undo it.
EVENT = np.dtype(
    [("index", np.int32), ("before", np.float32), ("error", np.float32), ("at", np.int32), ("low", np.uint32), ("range", np.uint32)],
    align=True,
)  # fmt: skip

# A list entry is a node's name and, until its first test, how many of its siblings are untested, itself included.
_SIBLINGS_SHIFT = 28
_NAME = (1 << _SIBLINGS_SHIFT) - 1
_UNSIGNED = 1 << 31  # the coefficient is significant, but the bytes ended before its sign

_BATCH = 64  # nodes that are split before their children are tested, so that the bits spent on it pay off soon
_SUREST_DETAIL = 128  # of signs and refinements, which bounds the events that one byte can hold
_REFINED_POINT = 0.47
ROOM = 16  # bytes of the stream that must be free for the walk to go on


class Trees(NamedTuple):
    """What a codec's frames share."""

    grids: Array
    passes: Array
    points: Array  # by headroom: where, in thresholds, a newly significant coefficient is put
    priors: Array  # the weights that a walk starts with
    first_plane: int
    rate: int


class State(NamedTuple):
    """One frame's walk."""

    walk: Array  # one WALK
    lists: Array  # a LIST for each grid
    entries: Array
    found: Array  # each band's significant coefficients
    marks: Array
    weights: Array


class Source(NamedTuple):
    """What only the encoder has."""

    values: Array  # the coefficients, then each node's peak: the largest weighted magnitude below it
    log: Array  # a ring of the latest EVENTs; its size is a power of two
    stream: Array


@called
def plant(trees: Trees, state: State, header_bits: int) -> None:
    """Start a walk, with each band's root to test. The stream's first bits may be a header's."""
    walk = state.walk[0]
    walk.low, walk.range, walk.slack, walk.at = 0, WINDOW >> (header_bits & 7), WINDOW - 1, header_bits >> 3
    walk.plane, walk.threshold, walk.rate = trees.first_plane, 1 << trees.first_plane, trees.rate
    walk.step, walk.grid, walk.events, walk.ended = 0, trees.passes[0].grid, 0, False
    for index in range(trees.grids.size):
        grid, nodes = get(trees.grids, index), get(state.lists, index)
        nodes.kept = nodes.next = nodes.satisfied = nodes.found = nodes.old = nodes.refined = 0
        nodes.end = grid.height * grid.width == 1
        put(state.entries, grid.list, 0)
    for i in range(state.marks.size):
        put(state.marks, i, 0)
    for i in range(state.weights.size):
        put(state.weights, i, get(trees.priors, i))


@called
def run(trees: Trees, state: State, stream: Array, source: Source, writing: bool) -> None:
    """Walk until the last plane ends or, sooner, the reader starves or the writer meets its goals."""
    walk = state.walk[0]
    while walk.plane >= LAST_PLANE:
        current = get(trees.passes, walk.step)
        if current.refines:
            if not _refine(trees, state, stream, source, writing):
                return
        else:
            if not _test(trees, state, stream, source, writing):
                return
            if _find_work(trees, state, current.grid):
                continue
        walk.step += 1
        if walk.step == trees.passes.size:
            _next_plane(state)
        walk.grid = get(trees.passes, walk.step).grid


@inlined
def _find_work(trees: Trees, state: State, top: int) -> bool:
    """Turn to the lowest grid, up to `top`, that has nodes to test, if there is one."""
    walk = state.walk[0]
    for index in range(walk.grid - (get(trees.grids, walk.grid).depth > 0), top + 1):
        if get(state.lists, index).next < get(state.lists, index).end:
            walk.grid = index
            return True
    return False


@inlined
def _next_plane(state: State) -> None:
    walk, marks = state.walk[0], state.marks
    walk.plane -= 1
    walk.threshold /= 2
    walk.step = 0
    for index in range(state.lists.size):
        nodes = state.lists[index]
        nodes.kept = nodes.next = nodes.refined = 0
        nodes.old = nodes.found
    for i in range(marks.size):
        marks[i] += marks[i] & (contexts.OLDEST - 1)


@inlined
def _test(trees: Trees, state: State, stream: Array, source: Source, writing: bool) -> bool:
    """Test the nodes of the grid at work, or enough of them to give a batch of children. False if the walk stops."""
    walk = state.walk[0]
    grid, nodes = get(trees.grids, walk.grid), get(state.lists, walk.grid)
    room = contexts.headroom(grid, walk.plane)
    handed_down = 0
    while nodes.next < nodes.end and handed_down < _BATCH:
        if writing and _pauses(walk, stream):
            return False
        entry = np.int64(get(state.entries, grid.list + nodes.next))
        name, siblings = entry & _NAME, entry >> _SIBLINGS_SHIFT & 7
        y, x = place(grid, name)
        value = _value(source, grid, y, x, writing)
        bit = 1
        if not entry & _UNSIGNED and (siblings != 1) | nodes.satisfied:
            situation = contexts.AFTER_SIBLING if nodes.satisfied else siblings
            context = contexts.significance(state.marks, grid, y, x, situation, room)
            bit = _code(state, stream, context, SUREST, abs(value) >= walk.threshold, writing)
        if bit == 0:
            put(state.entries, grid.list + nodes.kept, name)
            nodes.kept += 1
        elif bit == STARVED:
            return False
        elif grid.depth:
            put(state.marks, grid.marks + y * grid.stride + x, 1)
            _hand_down(state.entries, get(trees.grids, walk.grid - 1), get(state.lists, walk.grid - 1), 2 * y, 2 * x)
            handed_down += 1
        else:
            negative = _code(state, stream, contexts.sign(state.marks, grid, y, x), _SUREST_DETAIL, value < 0, writing)
            if negative == STARVED:
                put(state.entries, grid.list + nodes.next, entry | _UNSIGNED)
                return False
            put(state.marks, grid.marks + y * grid.stride + x, 1 + negative * contexts.NEGATIVE)
            found = get(state.found, grid.list + nodes.found)
            nodes.found += 1
            found.name, found.estimate = name, (1 - 2 * negative) * get(trees.points, room) * walk.threshold
            if writing:
                _log(walk, source, grid, found, value, np.float32(0))
        nodes.next += 1
        nodes.satisfied = (nodes.satisfied | bit) & (siblings > 1)
    if nodes.next == nodes.end:
        nodes.next = nodes.end = nodes.kept
    return True


@inlined
def _hand_down(entries: Array, grid: Record, nodes: Record, top: int, left: int) -> None:
    rows, columns = min(grid.height - top, 2), min(grid.width - left, 2)
    siblings, end = rows * columns, grid.list + nodes.end
    nodes.end += siblings
    for child in range(4):
        if child >> 1 < rows and child & 1 < columns:
            put(entries, end, siblings << _SIBLINGS_SHIFT | (top + (child >> 1)) << grid.shift | left + (child & 1))
            siblings, end = siblings - 1, end + 1


@inlined
def _refine(trees: Trees, state: State, stream: Array, source: Source, writing: bool) -> bool:
    """Halve the interval of each of a band's coefficients from earlier planes. False if the walk stops."""
    walk = state.walk[0]
    grid, nodes = get(trees.grids, walk.grid), get(state.lists, walk.grid)
    room = contexts.headroom(grid, walk.plane)
    to_intervals = 0.5 / walk.threshold
    while nodes.refined < nodes.old:
        if writing and _pauses(walk, stream):
            return False
        found = get(state.found, grid.list + nodes.refined)
        y, x = place(grid, np.int64(found.name))
        value, before = _value(source, grid, y, x, writing), found.estimate
        middle = 2 * np.int64(abs(before) * to_intervals) + 1  # in thresholds
        context = contexts.refinement(state.marks, grid, y, x, room)
        bit = _code(state, stream, context, _SUREST_DETAIL, abs(value) >= middle * walk.threshold, writing)
        if bit == STARVED:
            return False
        found.estimate = np.copysign((middle - 1 + bit + _REFINED_POINT) * walk.threshold, before)
        nodes.refined += 1
        if writing:
            _log(walk, source, grid, found, value, before)
    return True


@inlined
def place(grid: Record, name: int) -> tuple[int, int]:
    return name >> grid.shift, name & ((1 << grid.shift) - 1)


@inlined
def _value(source: Source, grid: Record, y: int, x: int, writing: bool) -> float:
    return get(source.values, grid.values + y * grid.pitch + x) * grid.gain if writing else np.float32(0)


@inlined
def _code(state: State, stream: Array, context: tuple[int, int, int], surest: int, truth: bool, writing: bool) -> int:
    walk = state.walk[0]
    i, j, k = context
    first, second, third = get(state.weights, i), get(state.weights, j), get(state.weights, k)
    chance = rangecoder.probability(first + second + third, surest)
    bit = rangecoder.code_bit(walk, stream, chance, np.int64(truth), writing)
    if writing or bit != STARVED:
        correction = rangecoder.correction(bit, chance, walk.rate)
        put(state.weights, i, first + correction)
        put(state.weights, j, second + correction)
        put(state.weights, k, third + correction)
    return bit


@inlined
def _pauses(walk: Record, stream: Array) -> bool:
    return (walk.at >= walk.length_goal and walk.error <= walk.error_goal) or walk.at + ROOM > stream.size


@inlined
def _log(walk: Record, source: Source, grid: Record, found: Record, value: float, before: float) -> None:
    was, now = np.float64(value) - before, np.float64(value) - found.estimate
    walk.error += now * now - was * was
    y, x = place(grid, np.int64(found.name))
    event = record_event(walk, source.log)
    event.index, event.before = grid.values + y * grid.pitch + x, before * grid.loss


@inlined
def record_event(walk: Record, log: Array) -> Record:
    event = get(log, walk.events & (log.size - 1))
    event.error, event.at, event.low, event.range = walk.error, walk.at, walk.low, walk.range - 1
    walk.events += 1
    return event
