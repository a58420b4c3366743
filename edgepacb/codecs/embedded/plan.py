"""All that the frames of one spec share: the tables that the kernels read, and the arrays that they work in."""

import mmap
import threading

import numpy as np

from edgepacb.codecs import rangecoder
from edgepacb.codecs.embedded import layout, partition, samples, transforms
from edgepacb.codecs.embedded.kernels import Scratch
from edgepacb.codecs.embedded.params import Params
from edgepacb.codecs.jit import Array
from edgepacb.errors import InputError
from edgepacb.frames import FrameSpec

_SPARSE_BYTES = 1 << 22
_SMALLEST_LOG = 1 << 12


class Plan:
    def __init__(self, spec: FrameSpec, params: Params) -> None:
        self.spec = spec
        self.narrow = samples.is_narrow(spec)
        height, width, self.bands = _geometry(spec, params)
        self.coefficients = spec.channels * height * width
        strengths = params.strengths.tolist()
        fitting = (self.coefficients,) if params.mean.size else (0, len(self.bands))
        if (
            len(strengths) not in fitting
            or params.mean.size not in (0, self.coefficients)
            or params.centres.size not in (0, spec.channels)
        ):
            raise InputError(f"the embedded codec's parameters are not for a {spec}; calibrate again")
        order, gains = np.zeros(0, np.uint32), np.zeros(0, np.float32)
        if params.mean.size:
            order = np.argsort(np.argsort(-params.strengths, kind="stable")).astype(np.uint32)
            self.bands = layout.sorted_bands(strengths)
        elif strengths:
            self.bands = [
                band._replace(strength=strength) for band, strength in zip(self.bands, strengths, strict=True)
            ]
        self.layout = layout.lay_out(self.bands)
        self.transform = transforms.Transform(
            spec.channels, samples.is_colour(spec), height, width, params.levels,
            transforms.cosine_tables(width) if params.block else np.zeros(0, np.float32),
            rotations(params.turns), order, params.mean.astype(np.float32),
        )  # fmt: skip
        first_plane = 8 + (self.coefficients.bit_length() + 1) // 2
        self.trees = partition.Trees(
            self.layout.grids, self.layout.passes, 1 + params.points / 256, first_plane, params.rate
        )
        self.weights = params.weights.astype(np.int32) << rangecoder.WEIGHT_FRACTION_BITS
        self.ranges = samples.Ranges(spec, params.exponent, tuple(params.centres))
        self.blank_levels = self.ranges.levels(samples.Header(0, (0,) * spec.channels))
        self.scales = np.array(spec.scales, np.float64)
        self.ratio = params.ratio
        self._log_size = max(1 << (self.coefficients // 16).bit_length(), _SMALLEST_LOG)
        self._threads = threading.local()

    def new_state(self) -> partition.State:
        return partition.State(
            np.zeros(1, partition.WALK),
            np.zeros(self.layout.grids.size, partition.LIST),
            _sparse(self.layout.nodes, _ENTRY),
            _sparse(self.layout.nodes, partition.FOUND),
            np.zeros(self.layout.marks, np.uint8),
            self.weights.copy(),
        )

    def new_source(self) -> partition.Source:
        return partition.Source(np.empty(self.layout.values, np.float32), _sparse(self._log_size, partition.EVENT))

    def scratch(self) -> Scratch:
        """This thread's own."""
        try:
            scratch: Scratch = self._threads.scratch
        except AttributeError:
            spare = transforms.spare_size(self.transform)
            scratch = Scratch(np.empty(self.coefficients, np.float32), np.empty(spare, np.float32), np.empty(spare))
            self._threads.scratch = scratch
        return scratch


_ENTRY = np.dtype(np.uint32)


def _sparse(size: int, dtype: np.dtype) -> Array:
    """An array of which little is ever written. numpy would ask for huge pages, and so take memory for all of it."""
    if size * dtype.itemsize < _SPARSE_BYTES:
        return np.empty(size, dtype)
    return np.frombuffer(mmap.mmap(-1, size * dtype.itemsize, access=mmap.ACCESS_COPY), dtype)


def _geometry(spec: FrameSpec, params: Params) -> tuple[int, int, list[layout.Band]]:
    if spec.kind == "window" and params.block:
        blocks = -(-spec.shape[0] // params.block)
        block = -(-spec.shape[0] // blocks)
        return blocks, block, layout.cosine_bands(spec.channels, blocks, block)
    if params.block:
        raise InputError("the embedded codec's parameters are for windows, not images; calibrate again")
    height, width = spec.shape[:2] if spec.kind == "image" else (1, spec.shape[0])
    return height, width, layout.wavelet_bands(spec.channels, height, width, params.levels)


def rotations(turns: Array) -> Array:
    """A rational function of the tangent of half the angle needs no maths library."""
    tangent = turns["tangent"] / 256
    table = np.empty(turns.size, transforms.ROTATION)
    table["first"], table["second"] = turns["first"], turns["second"]
    table["cosine"] = (1 - tangent * tangent) / (1 + tangent * tangent)
    table["sine"] = 2 * tangent / (1 + tangent * tangent)
    return table
