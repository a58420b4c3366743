"""The encoder's view of the quadtrees: over each node, the largest weighted magnitude below it."""

import numpy as np

from edgepacb.codecs.embedded import lanes
from edgepacb.codecs.embedded.lanes import LANES
from edgepacb.codecs.jit import Array, Record, float32, get, inlined, put


@inlined
def find_peaks(grids: Array, values: Array, sums: Array) -> float:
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
    whole, last, gain = below.width >> 1 & -LANES, below.width - 1, below.gain
    for y in range(grid.height):
        upper, lower = below.values + 2 * y * below.pitch, below.values + min(2 * y + 1, below.height - 1) * below.pitch
        row = grid.values + y * grid.pitch
        for x in range(0, whole, LANES):
            lanes.pool(values, row + x, upper + 2 * x, lower + 2 * x, gain)
        for x in range(whole, grid.width):
            left, right = 2 * x, min(2 * x + 1, last)
            peak = max(_peak(values, upper + left, lower + left), _peak(values, upper + right, lower + right))
            put(values, row + x, peak * gain)


@inlined
def _peak(values: Array, first: int, second: int) -> float:
    a, b = float32(abs(get(values, first))), float32(abs(get(values, second)))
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
