"""Where the coefficients lie: their bands, and over each band a quadtree, as one grid of nodes for each depth."""

from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from edgepacb.codecs.jit import Array

MARGIN = 2  # of blank marks around each grid, so that a node at the edge has neighbours too
ORIENTATIONS = 5

_LOW, _UPRIGHT, _LEVEL, _DIAGONAL, _SPECTRUM = range(ORIENTATIONS)  # the edges that a band shows
# The norms of the wavelet's basis functions along one axis, by the number of times that the axis was split.
_LOW_NORMS = (1.0, 1.13976, 1.34166, 1.55838, 1.79694, 2.06741, 2.37718, 2.73296, 3.14186)
_HIGH_NORMS = (1.0, 0.88728, 0.98347, 1.17216, 1.37033, 1.58317, 1.8224, 2.09573, 2.40946)
_FIRST_FREQUENCIES = (0, 1, 8, 32, 64, 128)
_STRENGTH_OF_BYTES = 6
_REFINED_BEFORE_DEPTH = 3

GRID = np.dtype(
    [
        ("depth", np.int32),  # 0 for the coefficients. The grid before this one in the table is a depth lower
        ("height", np.int32),
        ("width", np.int32),
        ("shift", np.int32),  # a node is named y << shift | x
        ("marks", np.int32),  # where its marks start
        ("stride", np.int32),  # from one row of its marks to the next
        ("values", np.int32),  # where its coefficients, or the peaks over them, start
        ("pitch", np.int32),
        ("list", np.int32),  # where its list of nodes starts
        ("parent", np.int32),  # where the marks of its place in the next coarser band start
        ("parent_stride", np.int32),
        ("parent_shift", np.int32),
        ("cousin", np.int32),  # from a mark to those of its place in related bands; 0 if there are none
        ("other_cousin", np.int32),
        ("twin", np.int32),
        ("other_twin", np.int32),
        ("along", np.int32),  # from a mark to the next along the band's edges
        ("across", np.int32),
        ("orientation", np.int32),
        ("channel", np.int32),  # 0, 1, or 2 for all later ones
        ("strength", np.int32),
        ("gain", np.float32),  # a coefficient times this is what it weighs in the frame's error
        ("loss", np.float32),  # 1 / gain
    ],
    align=True,
)
PASS = np.dtype([("grid", np.int32), ("refines", np.int32)], align=True)


class Band(NamedTuple):
    channel: int
    scale: int  # 0 for the coarsest
    orientation: int
    height: int
    width: int
    start: int
    pitch: int
    gain: float
    strength: int  # the size to expect of its coefficients, in half planes

    def places(self) -> Array:
        """Where its coefficients are."""
        return (self.start + self.pitch * np.arange(self.height)[:, np.newaxis] + np.arange(self.width)).ravel()


class Layout(NamedTuple):
    grids: Array
    passes: Array  # the grids, in the order in which each plane visits them
    marks: int  # the size of the array of marks
    values: int  # of coefficients and peaks
    nodes: int


def wavelet_bands(channels: int, height: int, width: int, levels: int) -> list[Band]:
    bands = []
    rows, columns, across, down = height, width, 0, 0
    for level in range(levels):
        low_rows, low_columns = (rows + 1) // 2, (columns + 1) // 2
        across, down = across + (columns > 1), down + (rows > 1)
        high_rows, high_columns, row = rows - low_rows, columns - low_columns, width << level
        for orientation, *extent, start, gain in (
            (_DIAGONAL, high_rows, high_columns, row + low_columns, _HIGH_NORMS[down] * _HIGH_NORMS[across]),
            (_LEVEL, high_rows, low_columns, row, _HIGH_NORMS[down] * _LOW_NORMS[across]),
            (_UPRIGHT, low_rows, high_columns, low_columns, _LOW_NORMS[down] * _HIGH_NORMS[across]),
        ):
            strength = _STRENGTH_OF_BYTES + 3 * level - 2 * (orientation == _DIAGONAL)
            if min(extent):
                bands.append(Band(0, levels - level, orientation, *extent, start, 2 * row, gain, strength))
        rows, columns = low_rows, low_columns
    strength = _STRENGTH_OF_BYTES + 2 * levels + 8
    bands.append(Band(0, 0, _LOW, rows, columns, 0, width << levels, _LOW_NORMS[down] * _LOW_NORMS[across], strength))
    return _in_each_channel(bands[::-1], channels, height * width, fading=4 * (channels >= 3))


def cosine_bands(channels: int, blocks: int, block: int) -> list[Band]:
    edges = [*(first for first in _FIRST_FREQUENCIES if first < block), block]
    bands = [
        Band(0, scale, _SPECTRUM, blocks, end - first, first, block, 1.0, 12 - 6 * first // block)
        for scale, (first, end) in enumerate(pairwise(edges))
    ]
    return _in_each_channel(bands, channels, blocks * block, fading=0)


def sorted_bands(strengths: Sequence[int]) -> list[Band]:
    """For coefficients in order of falling strength: a band of one row for each strength."""
    bands, start = [], 0
    for scale, (strength, members) in enumerate(groupby(sorted(strengths, reverse=True))):
        count = len(list(members))
        bands.append(Band(0, scale, _SPECTRUM, 1, count, start, count, 1.0, strength))
        start += count
    return bands


def _in_each_channel(bands: list[Band], channels: int, area: int, fading: int) -> list[Band]:
    return [
        band._replace(channel=c, start=band.start + c * area, strength=band.strength - fading * (c in (1, 2)))
        for c in range(channels)
        for band in bands
    ]


def lay_out(bands: list[Band]) -> Layout:
    """Bands of one scale get grids of one stride, so that the marks of one place in them are a fixed step apart."""
    extents: dict[int, tuple[int, int]] = {}
    for band in bands:
        height, width = extents.get(band.scale, (0, 0))
        extents[band.scale] = max(height, band.height), max(width, band.width)
    grids: dict[tuple[int, int, int, int], dict[str, float]] = {}
    marks, nodes, values = 1, 0, sum(band.height * band.width for band in bands)
    for band in bands:
        for depth in range((max(band.height, band.width) - 1).bit_length() + 1):
            height, width, rows, columns = (_shrunk(side, depth) for side in (*band[3:5], *extents[band.scale]))
            stride = columns + MARGIN
            along, across = (stride, 1) if band.orientation == _UPRIGHT else (1, stride)
            grids[band.channel, band.scale, band.orientation, depth] = {
                **{"depth": depth, "height": height, "width": width, "shift": (width - 1).bit_length()},
                **{"marks": marks + MARGIN * (stride + 1), "stride": stride, "along": along, "across": across},
                **{
                    "values": values if depth else band.start,
                    "pitch": width if depth or height == 1 else band.pitch,
                    "list": nodes,
                },
                **{"orientation": band.orientation, "channel": min(band.channel, 2)},
                **{"strength": band.strength, "gain": 1.0 if depth else band.gain, "loss": 1 / band.gain},
            }
            marks += (rows + 2 * MARGIN) * stride + 2 * MARGIN
            nodes += height * width
            values += height * width if depth else 0
    channels = bands[-1].channel + 1
    rows = [{**grid, **_relatives(grids, *key, channels)} for key, grid in grids.items()]
    table = np.array([tuple(row[name] for name in GRID.names or ()) for row in rows], GRID)
    return Layout(table, _passes(table), marks, values, nodes)


def _passes(grids: Array) -> Array:
    """In order of the error that a bit removes: tests before refinement, small nodes and strong bands first."""
    order = np.lexsort((-grids["strength"], grids["depth"]))
    depths = grids["depth"][order]
    passes = [(grid, False) for grid in order[depths < _REFINED_BEFORE_DEPTH]]
    passes += [(grid, True) for grid in order[depths == 0]]
    passes += [(grid, False) for grid in order[depths >= _REFINED_BEFORE_DEPTH]]
    return np.array(passes, PASS)


def _shrunk(side: int, depth: int) -> int:
    return ((side - 1) >> depth) + 1


def _relatives(
    grids: dict[tuple[int, int, int, int], dict[str, float]],
    channel: int,
    scale: int,
    orientation: int,
    depth: int,
    channels: int,
) -> dict[str, float]:
    own = grids[channel, scale, orientation, depth]

    def step(other_channel: int, other_orientation: int) -> float:
        return grids.get((other_channel, scale, other_orientation, depth), own)["marks"] - own["marks"]

    twins = [(1, 2), (0, 2), (0, 1)][channel] if channel < 3 else (channel - 3, channel - 1)
    found = {"twin": step(twins[0], orientation), "other_twin": step(twins[1], orientation)}
    if orientation == _SPECTRUM:
        found |= {"cousin": step(channel - 2, orientation), "other_cousin": step(channel + 3, orientation)}
    else:
        found |= {
            "cousin": step(channel, orientation % 3 + 1),
            "other_cousin": step(channel, (orientation + 1) % 3 + 1),
        }
    parent = grids.get((channel, scale - 1, orientation, max(depth - 1, 0)))
    if parent is None or orientation == _SPECTRUM:
        return found | {"parent": 0, "parent_stride": 0, "parent_shift": 31}
    return found | {"parent": parent["marks"], "parent_stride": parent["stride"], "parent_shift": depth == 0}
