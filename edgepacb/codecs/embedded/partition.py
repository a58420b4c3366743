"""Set partitioning by bit plane, in the family of SPECK and EZBC. One walk serves the encoder and the decoder.

In each plane, every grid's list of insignificant nodes is tested, leaves first. A node that turns significant hands
its children to the list below; a coefficient that does gets its sign. Then older coefficients get one more bit.
The walk can stop between any two bits and resume. No index depends on the stream but through these lists, which hold
each node at most once, so no stream can lead outside the arrays.
"""

import numpy as np

from edgepacb.codecs import rangecoder
from edgepacb.codecs.embedded import contexts
from edgepacb.codecs.embedded.contexts import place
from edgepacb.codecs.embedded.state import Encoding, Trees, WalkState
from edgepacb.codecs.jit import Array, Record, float32, get, inlined, int64, prefetch, put
from edgepacb.codecs.rangecoder import STARVED, SUREST, WINDOW

LAST_PLANE = -14

# A list entry is a node's name under a tag: until its first test, how many siblings are untested, itself included.
_TAG_SHIFT = 28
_NAME = (1 << _TAG_SHIFT) - 1
_UNSIGNED = 8  # added to the tag: the coefficient is significant, but the bytes ended before its sign
_CERTAIN = 0xFF
_SITUATIONS = np.array(  # by tag, and by whether an earlier sibling was significant
    [
        _CERTAIN if tag >= _UNSIGNED else contexts.AFTER_SIBLING if satisfied else _CERTAIN if tag == 1 else tag
        for tag in range(2 * _UNSIGNED)
        for satisfied in (False, True)
    ],
    np.uint8,
)
_HAS_SIBLINGS_LEFT = np.array([tag % _UNSIGNED > 1 for tag in range(2 * _UNSIGNED)], np.int8)

_BATCH = 256  # children that wait before they are tested, so that the bits spent on their parents pay off soon
_SUREST_DETAIL = 128  # of signs and refinements, which bounds the events that one byte can hold
_REFINED_POINT = 0.47
_CACHED_MARKS, _MARKS_IN_A_LINE = 1 << 18, 32
_FEW_NODES, _AHEAD = 1 << 8, 8  # in a larger grid, an old node is fetched into the cache this many turns early


@inlined
def plant(trees: Trees, state: WalkState, header_bits: int) -> None:
    """Start a walk, with each band's root to test. The stream's first bits may be a header's."""
    walk = state.walk[0]
    walk.low, walk.range, walk.slack, walk.at = 0, WINDOW >> (header_bits & 7), WINDOW - 1, header_bits >> 3
    walk.plane, walk.threshold, walk.rate = trees.first_plane, 1 << trees.first_plane, trees.rate
    walk.step, walk.grid, walk.events, walk.flushed = 0, trees.passes[0].grid, 0, False
    for index in range(trees.grids.size):
        grid, nodes = get(trees.grids, index), get(state.lists, index)
        nodes.kept = nodes.next = nodes.satisfied = nodes.found = nodes.old = nodes.refined = 0
        nodes.end = grid.height * grid.width == 1
        put(state.entries, grid.list, 0)
    for i in range(state.marks.size):
        put(state.marks, i, 0)
    for i in range(state.weights.size):
        put(state.weights, i, get(trees.priors, i))


@inlined
def recall(state: WalkState) -> None:
    """Bring back the marks, which other frames have pushed out of the cache. In order, that costs far less."""
    for i in range(0, state.marks.size if state.marks.size <= _CACHED_MARKS else 0, _MARKS_IN_A_LINE):
        prefetch(state.marks, i)


@inlined
def run(trees: Trees, state: WalkState, stream: Array, source: Encoding, writing: bool) -> None:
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
            _next_plane(trees, state)
        walk.grid = get(trees.passes, walk.step).grid


@inlined
def _find_work(trees: Trees, state: WalkState, top: int) -> bool:
    """Turn to the lowest grid, up to `top`, that has nodes to test, if there is one."""
    walk = state.walk[0]
    for index in range(walk.grid - (get(trees.grids, walk.grid).depth > 0), top + 1):
        if get(state.lists, index).next < get(state.lists, index).end:
            walk.grid = index
            return True
    return False


@inlined
def _next_plane(trees: Trees, state: WalkState) -> None:
    walk = state.walk[0]
    walk.plane -= 1
    walk.threshold /= 2
    walk.step = 0
    for index in range(state.lists.size):
        grid, nodes = get(trees.grids, index), get(state.lists, index)
        nodes.kept = nodes.next = nodes.refined = 0
        nodes.old = nodes.found
        if nodes.found:
            contexts.age(state.marks, int64(grid.marks), grid.marks + grid.height * grid.stride)


@inlined
def _test(trees: Trees, state: WalkState, stream: Array, source: Encoding, writing: bool) -> bool:
    """Test the nodes of the grid at work, or enough of them to give a batch of children. False if the walk stops."""
    walk = state.walk[0]
    grid, nodes = get(trees.grids, walk.grid), get(state.lists, walk.grid)
    if nodes.next == nodes.end:
        return True
    room, threshold = contexts.headroom(grid, walk.plane), float32(walk.threshold)
    tables, point = contexts.tables(grid, room), get(trees.points, room) * walk.threshold
    at, kept, end = grid.list + nodes.next, grid.list + nodes.kept, grid.list + nodes.end
    satisfied, waiting, going, large = int64(nodes.satisfied), 0, True, grid.height * grid.width > _FEW_NODES
    first_found = newest = grid.list + (0 if grid.depth else int64(nodes.found))  # only coefficients stay there
    entry, value, bins = _entry(state, source, grid, at, writing)
    while at < end:
        tag, name, after = entry >> _TAG_SHIFT, entry & _NAME, min(at + 1, end - 1)
        if large and not tag:
            _fetch(state, source, grid, int64(get(state.entries, min(at + _AHEAD, end - 1))) & _NAME, writing)
        coming = _entry(state, source, grid, after, writing)  # a turn early, to be at hand after a wrong branch
        situation = int64(get(_SITUATIONS, 2 * tag + satisfied))
        bit = STARVED if writing and walk.at >= walk.pause_at else 1
        if bit != STARVED and situation != _CERTAIN:
            context = contexts.significance(tables, bins, situation)
            bit = _code(state, stream, context, SUREST, abs(value) >= threshold, writing)
        satisfied_next = (satisfied | bit) & get(_HAS_SIBLINGS_LEFT, tag)
        if bit == 0:
            put(state.entries, kept, name)
            at, kept, satisfied, (entry, value, bins) = at + 1, kept + 1, satisfied_next, coming
            continue
        going = bit != STARVED
        if going and grid.depth:
            waiting = _hand_down(trees, state, source, grid, name, writing)
        elif going and not _code_sign(state, stream, source, grid, name, value, point, newest, writing):
            put(state.entries, at, entry | _UNSIGNED << _TAG_SHIFT)
            going = False
        if not going:
            break
        get(state.found, newest).name = name
        at, newest, satisfied = at + 1, newest + 1, satisfied_next
        if waiting >= _BATCH:
            break
        entry, value, bins = coming[0], coming[1], _bins(state, grid, coming[0] & _NAME)  # the mark may have changed
    contexts.announce_afar(state.marks, grid, state.found, first_found, newest)
    nodes.kept, nodes.satisfied, nodes.found = kept - grid.list, satisfied, nodes.found + newest - first_found
    nodes.next, nodes.end = (at - grid.list, end - grid.list) if at < end else (kept - grid.list, kept - grid.list)
    return going


@inlined
def _fetch_children(state: WalkState, source: Encoding, grid: Record, y: int, x: int, writing: bool) -> None:
    """Start on their way into the cache the values of the four from (y, x) on, and the marks around them."""
    for row in range(y - 1, y + 3):
        prefetch(state.marks, grid.marks + row * grid.stride + x)
    for row in range(y, y + 2 * writing):
        prefetch(source.values, grid.values + row * grid.pitch + x)


@inlined
def _code_sign(
    state: WalkState, stream: Array, source: Encoding, grid: Record, name: int, value: float, point: float,
    newest: int, writing: bool,
) -> bool:  # fmt: skip
    """Enter a coefficient among the significant ones, at ±`point`. False if the reader starves."""
    y, x = place(grid.shift, name)
    context = contexts.sign(state.marks, grid, grid.marks + y * grid.stride + x)
    negative = _code(state, stream, context, _SUREST_DETAIL, value < 0, writing)
    if negative == STARVED:
        return False
    sign = 1 - 2 * negative
    get(state.found, newest).estimate = estimate = float32(sign * point)
    contexts.announce(state.marks, grid, y, x, sign)
    if writing:
        _log(state.walk[0], source, grid.values + y * grid.pitch + x, value, float32(0), estimate, grid.loss)
    return True


@inlined
def _hand_down(trees: Trees, state: WalkState, source: Encoding, parents: Record, parent: int, writing: bool) -> int:
    """Announce a node and list its children. Give the number that now wait in their grid."""
    index, (y, x) = state.walk[0].grid - 1, place(parents.shift, parent)
    entries, grid, nodes = state.entries, get(trees.grids, index), get(state.lists, index)
    top, left = 2 * y, 2 * x
    _fetch_children(state, source, grid, top, left, writing)
    name, down, end = top << grid.shift | left, 1 << grid.shift, grid.list + nodes.end
    wide, tall = left + 1 < grid.width, top + 1 < grid.height
    count = (1 + wide) * (1 + tall)
    nodes.end += count
    contexts.announce(state.marks, parents, y, x, int64(0))
    put(entries, end, count << _TAG_SHIFT | name)
    if count == 4:
        put(entries, end + 1, 3 << _TAG_SHIFT | name + 1)
        put(entries, end + 2, 2 << _TAG_SHIFT | name + down)
    if count > 1:
        put(entries, end + count - 1, 1 << _TAG_SHIFT | name + wide + tall * down)
    return int64(nodes.end - nodes.next)


@inlined
def _refine(trees: Trees, state: WalkState, stream: Array, source: Encoding, writing: bool) -> bool:
    """Halve the interval of each of a band's coefficients from earlier planes. False if the walk stops."""
    walk = state.walk[0]
    grid, nodes = get(trees.grids, walk.grid), get(state.lists, walk.grid)
    room = contexts.headroom(grid, walk.plane)
    to_intervals, large = 0.5 / walk.threshold, grid.height * grid.width > _FEW_NODES
    while nodes.refined < nodes.old:
        if writing and walk.at >= walk.pause_at:
            return False
        if large:
            later = get(state.found, grid.list + min(nodes.refined + _AHEAD, nodes.old - 1))
            _fetch(state, source, grid, int64(later.name), writing)
        found = get(state.found, grid.list + nodes.refined)
        y, x = place(grid.shift, int64(found.name))
        value, before = _value(source, grid, y, x, writing), found.estimate
        middle = 2 * int64(abs(before) * to_intervals) + 1  # in thresholds
        context = contexts.refinement(int64(get(state.marks, grid.marks + y * grid.stride + x)), room, middle == 3)
        bit = _code(state, stream, context, _SUREST_DETAIL, abs(value) >= middle * walk.threshold, writing)
        if bit == STARVED:
            return False
        found.estimate = after = float32(np.copysign((middle - 1 + bit + _REFINED_POINT) * walk.threshold, before))
        nodes.refined += 1
        if writing:
            _log(walk, source, grid.values + y * grid.pitch + x, value, before, after, grid.loss)
    return True


@inlined
def _fetch(state: WalkState, source: Encoding, grid: Record, name: int, writing: bool) -> None:
    """Start a node's mark and value on their way into the cache."""
    y, x = place(grid.shift, name)
    prefetch(state.marks, grid.marks + y * grid.stride + x)
    if writing:
        prefetch(source.values, grid.values + y * grid.pitch + x)


@inlined
def _entry(state: WalkState, source: Encoding, grid: Record, at: int, writing: bool) -> tuple[int, float, int]:
    entry = int64(get(state.entries, at))
    y, x = place(grid.shift, entry & _NAME)
    return entry, _value(source, grid, y, x, writing), _bins(state, grid, entry & _NAME)


@inlined
def _bins(state: WalkState, grid: Record, name: int) -> int:
    y, x = place(grid.shift, name)
    return contexts.mark_bins(state.marks, grid.marks + y * grid.stride + x)


@inlined
def _value(source: Encoding, grid: Record, y: int, x: int, writing: bool) -> float:
    return get(source.values, grid.values + y * grid.pitch + x) * grid.gain if writing else float32(0)


@inlined
def _code(state: WalkState, stream: Array, context: tuple[int, int], surest: int, truth: bool, writing: bool) -> int:
    walk, (i, j) = state.walk[0], context
    first, second = get(state.weights, i), get(state.weights, j)
    chance = rangecoder.probability(first + second, surest)
    bit = rangecoder.code_bit(walk, stream, chance, int64(truth), writing)
    if writing or bit != STARVED:
        correction = rangecoder.correction(bit, chance, walk.rate)
        put(state.weights, i, first + correction)
        put(state.weights, j, second + correction)
    return bit


@inlined
def _log(walk: Record, source: Encoding, index: int, value: float, before: float, after: float, loss: float) -> None:
    was, now = np.float64(value) - before, np.float64(value) - after
    walk.error += now * now - was * was
    if walk.error <= walk.error_goal:
        walk.pause_at = min(walk.pause_at, walk.length_goal)
    event = record_event(walk, source.log)
    event.index, event.before = index, before * loss


@inlined
def record_event(walk: Record, log: Array) -> Record:
    event = get(log, walk.events & (log.size - 1))
    event.error, event.at, event.low, event.range = walk.error, walk.at, walk.low, walk.range - 1
    walk.events += 1
    return event
