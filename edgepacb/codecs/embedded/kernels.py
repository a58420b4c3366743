"""The embedded code's two entry points. Each has one signature, whatever the frame's shape and type."""

import numpy as np

from edgepacb.codecs import lanes, rangecoder
from edgepacb.codecs.embedded import contexts, cut, partition, samples, transforms
from edgepacb.codecs.embedded.cut import NOWHERE
from edgepacb.codecs.embedded.state import Encoding, Scratch, Trees, WalkState
from edgepacb.codecs.embedded.transforms import Transform
from edgepacb.codecs.jit import Array, Record, get, inlined, int64, kernel, put
from edgepacb.codecs.lanes import LANES

RESUME = -1  # in place of the length of the header, which starts a new stream

_TOLERANCE = 0.012  # a cut stands once the shortest one is predicted within this share of it
_CAUTION = 0.003  # the share by which a probe aims below the target, so that it seldom just misses
_GUESSES = 5  # after this many probes the search stops trusting the estimate, and bisects


@kernel
def decode(
    trees: Trees, transform: Transform, scratch: Scratch, state: WalkState, nothing: Encoding,
    piece: Array, header_bits: int, levels: Array, frame: Array,
) -> None:  # fmt: skip
    """Read every bit that the pieces so far decide, and fill `frame`."""
    if header_bits != RESUME:
        partition.plant(trees, state, header_bits)
    else:
        partition.recall(state)
    rangecoder.refill(state.walk[0], piece)
    partition.run(trees, state, piece, nothing, False)
    _scatter(trees.grids, state, scratch.planes, int64(0), scratch.planes.size)
    transforms.inverse(transform, scratch.planes, scratch.spare, int64(0), scratch.planes.size)
    samples.store(scratch.planes, transform.height * transform.width, levels, transform.colour, frame)


@kernel
def encode(
    trees: Trees, transform: Transform, scratch: Scratch, state: WalkState, source: Encoding,
    frame: Array, analysed: bool, header_bits: int, levels: Array, scales: Array, ratio: float, max_sigma2: float,
    cap: int,
) -> tuple[int, float]:  # fmt: skip
    """The length of the shortest prefix found that meets the target or the cap, or NOWHERE, and its σ_c².

    The coefficients give only an estimate of the error: the wavelet is not quite orthogonal, and samples are clipped
    and rounded. So each cut is tried on the real reconstruction, which corrects the ratio of σ_c² to the estimate.
    """
    walk, area = state.walk[0], transform.height * transform.width
    energy = 0.0
    if header_bits != RESUME or not analysed:
        samples.load(frame, levels, transform.colour, source.values, area)
        transforms.forward(transform, source.values, scratch.spare)
        energy = _find_peaks(trees.grids, source.values, scratch.sums)
    if header_bits != RESUME:
        partition.plant(trees, state, header_bits)
        walk.error, walk.ratio, walk.sent = energy, ratio, -1
        walk.low = get(source.stream, walk.at) << 24 if header_bits & 7 else 0
        partition.record_event(walk, source.log)
    else:
        partition.recall(state)
    failing, best, best_sigma2, probes = walk.sent, int64(NOWHERE), 0.0, int64(0)
    first, end, last = int64(0), scratch.planes.size, int64(0)
    while True:
        length = _next_probe(trees, state, source, max_sigma2 / walk.ratio, failing, best, probes, cap)
        if length == NOWHERE:
            break
        tried, last = last, cut.last_event(walk, source, length)
        if probes and levels.size == 3 and not (scales.size or transform.basis.size):  # the last probe's planes stand
            first, end = cut.planes_touched(walk, source, min(tried, last), max(tried, last), area)
        _scatter(trees.grids, state, scratch.planes, first, end)
        cut.undo(walk, source, last, scratch.planes, first, end)
        transforms.inverse(transform, scratch.planes, scratch.spare, first, end)
        sigma2 = samples.measure(scratch.planes, area, levels, transform.colour, frame, scales, scratch.decoded)
        estimate = cut.event(source, last).error
        walk.ratio = sigma2 / estimate if sigma2 > 0 and estimate > 0 else walk.ratio / 4
        probes += 1
        if sigma2 <= max_sigma2:
            best, best_sigma2 = length, sigma2
        elif length >= cap:
            best, best_sigma2 = length, sigma2
            break
        else:
            failing = length
    walk.sent = best
    return best, best_sigma2


@inlined
def _next_probe(
    trees: Trees, state: WalkState, source: Encoding, goal: float, failing: int, best: int, probes: int, cap: int
) -> int:
    """A length to try, over `failing` and under `best`, or NOWHERE once the search is over."""
    walk, aim = state.walk[0], goal * (1 - _CAUTION)
    if best == NOWHERE:
        step = 1 << min(max(probes - _GUESSES, 0), 30)
        return cut.code_until(trees, state, source, aim, min(failing + step, cap), cap)
    least = max(failing + 1, cut.shortest_kept(walk, source))
    if cut.cut_for(walk, source, goal, least, best) >= best * (1 - _TOLERANCE):
        return NOWHERE
    return cut.cut_for(walk, source, aim, least, best - 1) if probes < _GUESSES else (least + best) // 2


@inlined
def _scatter(grids: Array, state: WalkState, planes: Array, first: int, end: int) -> None:
    """Put the estimates in the planes that lie from `first` to `end`."""
    for i in range(first, end):
        put(planes, i, 0)
    for index in range(grids.size):
        grid = get(grids, index)
        start, pitch, shift, loss, listed = grid.values, grid.pitch, grid.shift, grid.loss, int64(grid.list)
        for i in range(listed, listed + (get(state.lists, index).found if first <= start < end else 0)):
            found = get(state.found, i)
            y, x = contexts.place(shift, int64(found.name))
            put(planes, start + y * pitch + x, found.estimate * loss)


# The encoder's view of the quadtrees: over each node, the largest weighted magnitude below it.


@inlined
def _find_peaks(grids: Array, values: Array, sums: Array) -> float:
    """Fill in the peaks after the coefficients in `values`, and give the sum of the weighted coefficients' squares."""
    energy = 0.0
    for index in range(grids.size):
        grid = grids[index]
        if grid.depth:
            _pool(values, grids[index - 1], grid)
        else:
            energy += _energy(values, grid, sums)
    return energy


@inlined
def _pool(values: Array, below: Record, grid: Record) -> None:
    whole = below.width >> 1 & -LANES
    for y in range(grid.height):
        upper, lower = below.values + 2 * y * below.pitch, below.values + min(2 * y + 1, below.height - 1) * below.pitch
        row = grid.values + y * grid.pitch
        for x in range(0, whole, LANES):
            lanes.store(values, row + x, LANES, _peaks(values, upper + 2 * x, lower + 2 * x, 2 * LANES, below.gain))
        if whole < grid.width:
            peaks = _peaks(values, upper + 2 * whole, lower + 2 * whole, below.width - 2 * whole, below.gain)
            lanes.store(values, row + whole, grid.width - whole, peaks)


@inlined
def _peaks(values: Array, upper: int, lower: int, count: int, gain: float) -> lanes.Vector:
    """The peak of each square of four in two rows of `count` values."""
    left = _peak(lanes.load(values, upper, count), lanes.load(values, lower, count))
    upper, lower, count = upper + LANES, lower + LANES, count - LANES
    right = _peak(lanes.load(values, upper, count), lanes.load(values, lower, count))
    return lanes.larger(lanes.evens(left, right), lanes.odds(left, right)) * gain


@inlined
def _peak(first: lanes.Vector, second: lanes.Vector) -> lanes.Vector:
    return lanes.larger(lanes.magnitude(first), lanes.magnitude(second))


@inlined
def _energy(values: Array, grid: Record, sums: Array) -> float:
    """Summed by column, which vectorises without reordering any sum."""
    width, gain = np.int64(grid.width), grid.gain
    for x in range(width):
        sums[x] = 0
    for y in range(grid.height):
        row = grid.values + y * grid.pitch
        for x in range(width):
            value = np.float64(get(values, row + x) * gain)
            sums[x] += value * value
    total = 0.0
    for x in range(width):
        total += sums[x]
    return total
