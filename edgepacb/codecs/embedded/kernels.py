"""The embedded code's entry points: a frame to coefficients, the search for the cut, and the way back to a frame."""

from typing import NamedTuple

import numpy as np

from edgepacb.codecs import noise, rangecoder
from edgepacb.codecs.embedded import partition, samples, transforms
from edgepacb.codecs.embedded.partition import Source, State, Trees
from edgepacb.codecs.embedded.transforms import Transform
from edgepacb.codecs.jit import Array, Record, called, get, inlined, is_bytes, kernel, put
from edgepacb.frames import Frame

UNREACHABLE = -1
RESUME = -1

_TOLERANCE = 0.012  # a cut stands once the shortest one is predicted within this share of it
_CAUTION = 0.004  # the share by which a probe aims below the target, so that it seldom just misses
_GUESSES = 5  # after this many probes the search stops trusting the estimate, and bisects


class Scratch(NamedTuple):
    """Arrays that hold nothing between calls."""

    planes: Array
    spare: Array
    sums: Array
    decoded: Array


@kernel
def decode(
    trees: Trees, transform: Transform, scratch: Scratch, state: State, nothing: Source,
    piece: Array, header_bits: int, levels: Array, frame: Array,
) -> None:  # fmt: skip
    """Read every bit that the pieces so far decide, and fill `frame`. `header_bits` starts a new stream."""
    if header_bits != RESUME:
        partition.plant(trees, state, header_bits)
    rangecoder.refill(state.walk[0], piece)
    partition.run(trees, state, piece, nothing, False)
    _scatter(trees.grids, state, scratch.planes)
    transforms.inverse(transform, scratch.planes, scratch.spare)
    samples.store(scratch.planes, transform.height * transform.width, levels, transform.colour, frame)


@kernel
def encode(
    trees: Trees, transform: Transform, scratch: Scratch, state: State, source: Source,
    frame: Array, header_bits: int, levels: Array, scales: Array, ratio: float, max_sigma2: float,
) -> tuple[int, float]:  # fmt: skip
    """The shortest prefix found that meets the target, and its σ_c². `header_bits` starts a new stream.

    The coefficients give only an estimate of the error: the wavelet is not quite orthogonal, and samples are clipped
    and rounded. So each cut is tried on the real reconstruction, which corrects the ratio of σ_c² to the estimate.
    """
    walk, area, log, stream = state.walk[0], transform.height * transform.width, source.log, source.stream
    if header_bits != RESUME:
        samples.load(frame, levels, transform.colour, source.values, area)
        transforms.forward(transform, source.values, scratch.spare)
        partition.plant(trees, state, header_bits)
        walk.error, walk.ratio, walk.sent = _find_peaks(trees.grids, source.values, scratch.sums), ratio, -1
        walk.low = get(stream, walk.at) << 24 if header_bits & 7 else 0
        partition.record_event(walk, log)
    failing, best, best_sigma2, probes = walk.sent, UNREACHABLE, 0.0, 0
    while True:
        goal = max_sigma2 / walk.ratio
        if best == UNREACHABLE:
            least = failing + (1 << min(max(probes - _GUESSES, 0), 30))
            length = _first_cut(trees, state, source, stream, goal * (1 - _CAUTION), least)
            if length <= failing:
                break
        else:
            least = max(failing + 1, _shortest_kept(walk, log))
            if _cut_for(walk, log, stream, goal, least, best) >= best * (1 - _TOLERANCE):
                break
            length = _cut_for(walk, log, stream, goal * (1 - _CAUTION), least, best - 1)
            length = length if probes < _GUESSES else (least + best) // 2
        last = _last_event(walk, log, stream, length)
        _scatter(trees.grids, state, scratch.planes)
        for number in range(walk.events - 1, last, -1):
            put(scratch.planes, _event(log, number).index, _event(log, number).before)
        transforms.inverse(transform, scratch.planes, scratch.spare)
        samples.store(scratch.planes, area, levels, transform.colour, scratch.decoded)
        sigma2, estimate = noise.measure(frame, scratch.decoded, scales), _event(log, last).error
        walk.ratio = sigma2 / estimate if sigma2 > 0 and estimate > 0 else walk.ratio / 4
        probes += 1
        if sigma2 <= max_sigma2:
            best, best_sigma2 = length, sigma2
        else:
            failing = length
    walk.sent = best
    return best, best_sigma2


@called
def _find_peaks(grids: Array, values: Array, sums: Array) -> float:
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
    pairs, gain = below.width >> 1, below.gain
    for y in range(grid.height):
        upper, lower = below.values + 2 * y * below.pitch, below.values + min(2 * y + 1, below.height - 1) * below.pitch
        row = grid.values + y * grid.pitch
        for x in range(pairs):
            left, right = (
                _peak(values, upper + 2 * x, lower + 2 * x),
                _peak(values, upper + 2 * x + 1, lower + 2 * x + 1),
            )
            put(values, row + x, (left if left > right else right) * gain)
        if below.width & 1:
            put(values, row + pairs, _peak(values, upper + 2 * pairs, lower + 2 * pairs) * gain)


@inlined
def _peak(values: Array, first: int, second: int) -> float:
    a, b = abs(get(values, first)), abs(get(values, second))
    return a if a > b else b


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


@called
def _scatter(grids: Array, state: State, planes: Array) -> None:
    for i in range(planes.size):
        planes[i] = 0
    for index in range(grids.size):
        grid = grids[index]
        for i in range(state.lists[index].found):
            found = get(state.found, grid.list + i)
            y, x = partition.place(grid, np.int64(found.name))
            put(planes, grid.values + y * grid.pitch + x, found.estimate * grid.loss)


@inlined
def _first_cut(trees: Trees, state: State, source: Source, stream: Array, goal: float, least: int) -> int:
    """Code on until the cut for an estimate of `goal`, of at least `least` bytes, is settled, or the stream ends."""
    walk = state.walk[0]
    walk.error_goal, walk.length_goal = goal, 0
    while not walk.ended:
        partition.run(trees, state, stream, source, True)
        if walk.plane < partition.LAST_PLANE or walk.at + partition.ROOM > stream.size:
            rangecoder.flush(walk, stream)
            walk.ended = True
            break
        settled = rangecoder.settled(walk, stream)
        shortest = max(least, _shortest_kept(walk, source.log))
        if shortest <= settled and _event(source.log, _last_event(walk, source.log, stream, settled)).error <= goal:
            return _cut_for(walk, source.log, stream, goal, shortest, settled)
        walk.length_goal = max(walk.at, shortest) + 1
    return _cut_for(walk, source.log, stream, goal, min(max(least, _shortest_kept(walk, source.log)), walk.at), walk.at)


@inlined
def _event(log: Array, number: int) -> Record:
    return get(log, number & (log.size - 1))


@inlined
def _shortest_kept(walk: Record, log: Array) -> int:
    """A length from which on the log still holds what a cut needs."""
    oldest = _event(log, max(walk.events - log.size, 0))
    if walk.events <= log.size:
        return oldest.at + (oldest.range < rangecoder.WINDOW - 1)
    return oldest.at + rangecoder.WINDOW_BYTES


@called
def _last_event(walk: Record, log: Array, stream: Array, length: int) -> int:
    """The last event that `length` settled bytes decode."""
    low, high = max(walk.events - log.size, 0), walk.events - 1
    while low < high:
        middle = (low + high + 1) >> 1
        event = _event(log, middle)
        if rangecoder.decodes(stream, length, event.at, np.int64(event.low), np.int64(event.range) + 1):
            low = middle
        else:
            high = middle - 1
    return low


@called
def _cut_for(walk: Record, log: Array, stream: Array, goal: float, least: int, most: int) -> int:
    """The length from `least` to `most` at which the estimate falls to `goal`."""
    while least < most:
        middle = (least + most) >> 1
        if _event(log, _last_event(walk, log, stream, middle)).error <= goal:
            most = middle
        else:
            least = middle + 1
    return most
