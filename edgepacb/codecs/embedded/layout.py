"""The layout of the coefficients: their bands, and over each band a quadtree, as one grid of nodes for each depth."""

from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import NamedTuple, TypeAlias

import numpy as np

from edgepacb.codecs.embedded.state import record
from edgepacb.codecs.jit import Array

ORIENTATIONS = 5
SIGN_CHANNELS = 12  # later channels share the last one's contexts

_LOW, _UPRIGHT, _LEVEL, _DIAGONAL, _SPECTRUM = range(ORIENTATIONS)  # the edges that a band shows
_SHARES = ((4, 4), (2, 7), (7, 2), (4, 4), (5, 4))  # by orientation: what a node gives its neighbours aside and above
_MARGIN = 2  # of marks around each grid, so that a node at the edge has neighbours too

# The norms of the wavelet's basis functions along one axis, by the number of times that the axis was split.
_LOW_NORMS = (1.0, 1.13976, 1.34166, 1.55838, 1.79694, 2.06741, 2.37718, 2.73296, 3.14186)
_HIGH_NORMS = (1.0, 0.88728, 0.98347, 1.17216, 1.37033, 1.58317, 1.8224, 2.09573, 2.40946)
_FIRST_FREQUENCIES = (0, 1, 8, 32, 64, 128)  # of the cosine transform's bands

GRID = record(
    depth=np.int32,  # 0 for the coefficients. The grid before this one in the table is a depth lower
    height=np.int32,
    width=np.int32,
    shift=np.int32,  # a node is named y << shift | x
    list=np.int32,  # where its list of nodes starts
    values=np.int32,  # where its coefficients, or the peaks over them, start
    pitch=np.int32,  # from one row of those to the next
    gain=np.float32,  # a value times this is what it weighs in the frame's error
    loss=np.float32,  # 1 / gain
    marks=np.int32,  # where its marks start
    stride=np.int32,  # from one row of those to the next
    sideways=np.int32,  # what a significant node adds to the marks left and right of it
    upright=np.int32,  # and to those above and below
    cousin=np.int32,  # from a mark to that of its place in a related band; 0 if there is none
    other_cousin=np.int32,
    twin=np.int32,  # the same, for the same band in other channels
    other_twin=np.int32,
    finer=np.int32,  # where the marks start for the same places in the next finer band
    finer_stride=np.int32,
    orientation=np.int32,
    channel=np.int32,
    strength=np.int32,
)
PASS = record(grid=np.int32, refines=np.int32)

_Grids: TypeAlias = dict[tuple[int, int, int, int], dict[str, float]]  # by channel, scale, orientation and depth


class Band(NamedTuple):
    """A rectangle of coefficients with one channel, scale and orientation."""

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


class TreeLayout(NamedTuple):
    """The quadtrees' grids, the order in which they are coded, and the sizes of the arrays that they need."""

    grids: Array
    passes: Array  # what each plane does, in order
    marks: int  # how many there are
    values: int  # coefficients and peaks
    nodes: int


def wavelet_bands(channels: int, height: int, width: int, levels: int, colour: bool) -> list[Band]:
    bands = []
    rows, columns, down, across = height, width, 0, 0
    for level in range(levels):
        down, across = down + (rows > 1), across + (columns > 1)
        high_rows, high_columns, row = rows // 2, columns // 2, width << level
        rows, columns = rows - high_rows, columns - high_columns
        for orientation, tall, wide, start, gain in (
            (_DIAGONAL, high_rows, high_columns, row + columns, _HIGH_NORMS[down] * _HIGH_NORMS[across]),
            (_LEVEL, high_rows, columns, row, _HIGH_NORMS[down] * _LOW_NORMS[across]),
            (_UPRIGHT, rows, high_columns, columns, _LOW_NORMS[down] * _HIGH_NORMS[across]),
        ):
            strength = 3 * level + (4 if orientation == _DIAGONAL else 6)
            if tall and wide:
                bands.append(Band(0, levels - level, orientation, tall, wide, start, 2 * row, gain, strength))
    gain = _LOW_NORMS[down] * _LOW_NORMS[across]
    bands.append(Band(0, 0, _LOW, rows, columns, 0, width << levels, gain, 2 * levels + 14))
    bands = _in_each_channel(bands[::-1], channels, height * width)
    return [band._replace(strength=band.strength - 4) if colour and band.channel in (1, 2) else band for band in bands]


def cosine_bands(channels: int, blocks: int, block: int) -> list[Band]:
    edges = [*(first for first in _FIRST_FREQUENCIES if first < block), block]
    bands = [
        Band(0, scale, _SPECTRUM, blocks, end - first, first, block, 1.0, 12 - 6 * first // block)
        for scale, (first, end) in enumerate(pairwise(edges))
    ]
    return _in_each_channel(bands, channels, blocks * block)


def sorted_bands(strengths: Sequence[int]) -> list[Band]:
    """For coefficients in order of falling strength: a band of one row for each strength."""
    bands, start = [], 0
    for scale, (strength, members) in enumerate(groupby(sorted(strengths, reverse=True))):
        count = len(list(members))
        bands.append(Band(0, scale, _SPECTRUM, 1, count, start, count, 1.0, strength))
        start += count
    return bands


def _in_each_channel(bands: list[Band], channels: int, area: int) -> list[Band]:
    return [band._replace(channel=c, start=band.start + c * area) for c in range(channels) for band in bands]


def lay_out(bands: list[Band]) -> TreeLayout:
    """Bands of one scale get grids of one stride, so that the marks of one place in them are a fixed step apart."""
    extents: dict[int, tuple[int, int]] = {}
    for band in bands:
        height, width = extents.get(band.scale, (0, 0))
        extents[band.scale] = max(height, band.height), max(width, band.width)
    grids: _Grids = {}
    marks = max(band.width for band in bands)  # the first ones take what is meant for a finer band that is not there
    nodes, values = 0, sum(band.height * band.width for band in bands)
    for band in bands:
        for depth in range((max(band.height, band.width) - 1).bit_length() + 1):
            height, width, rows, columns = (
                ((side - 1) >> depth) + 1 for side in (band.height, band.width, *extents[band.scale])
            )
            stride = columns + _MARGIN
            grids[band.channel, band.scale, band.orientation, depth] = _grid(band, depth, height, width, values) | {
                "marks": marks + _MARGIN * (stride + 1),
                "stride": stride,
                "list": nodes,
            }
            marks += (rows + 2 * _MARGIN) * stride + 2 * _MARGIN
            nodes += height * width
            values += height * width if depth else 0
    fields = (grid | _relatives(grids, *key) for key, grid in grids.items())
    table = np.array([tuple(grid[name] for name in GRID.names or ()) for grid in fields], GRID)
    return TreeLayout(table, _passes(table), marks, values, nodes)


def _grid(band: Band, depth: int, height: int, width: int, peaks: int) -> dict[str, float]:
    start, pitch, gain = (peaks, width, 1.0) if depth else (band.start, band.pitch if height > 1 else 0, band.gain)
    sideways, upright = _SHARES[band.orientation]
    return (
        {"depth": depth, "height": height, "width": width, "shift": (width - 1).bit_length()}
        | {"values": start, "pitch": pitch, "gain": gain, "loss": 1 / gain, "sideways": sideways, "upright": upright}
        | {"orientation": band.orientation, "channel": min(band.channel, SIGN_CHANNELS - 1), "strength": band.strength}
    )


def _relatives(grids: _Grids, channel: int, scale: int, orientation: int, depth: int) -> dict[str, float]:
    own = grids[channel, scale, orientation, depth]
    twins = [(1, 2), (0, 2), (0, 1)][channel] if channel < 3 else (channel - 3, channel - 1)
    related = [(twin, orientation) for twin in twins]
    finer = None
    if orientation == _SPECTRUM:
        related += [(channel + 1, orientation), (channel + 3, orientation)]
    else:
        related += [(channel, orientation % 3 + 1), (channel, (orientation + 1) % 3 + 1)]
        finer = grids.get((channel, scale + 1, orientation, depth + 1))
    steps = (grids.get((c, scale, o, depth), own)["marks"] - own["marks"] for c, o in related)
    found = dict(zip(("twin", "other_twin", "cousin", "other_cousin"), steps, strict=True))
    return found | {"finer": finer["marks"] if finer else 0, "finer_stride": finer["stride"] if finer else 0}


def _passes(grids: Array) -> Array:
    """In order of the error that a bit removes: small nodes and strong bands first, and refinement last."""
    order = np.lexsort((-grids["strength"], grids["depth"]))
    leaves = order[grids["depth"][order] == 0]
    return np.array([(grid, False) for grid in order] + [(grid, True) for grid in leaves], PASS)
