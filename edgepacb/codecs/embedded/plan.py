"""The tables that the kernels read and the arrays that they work in, which the frames of one spec share."""

import mmap
from collections import deque
from typing import Any

import numpy as np

from edgepacb.codecs.embedded import layout, transforms
from edgepacb.codecs.embedded.header import Headers, is_colour
from edgepacb.codecs.embedded.params import PRIOR_BITS, Params
from edgepacb.codecs.embedded.state import EVENT, FOUND, LIST, WALK, Scratch, Trees, WalkState
from edgepacb.codecs.exact import max_payload
from edgepacb.codecs.jit import Array
from edgepacb.codecs.noise import is_narrow
from edgepacb.errors import InputError
from edgepacb.frames import FrameSpec

_SPARSE_BYTES = 1 << 22
_LINE_BYTES = 64
_SMALLEST_LOG, _LARGEST_LOG = 1 << 11, 1 << 17
_MOST_IDLE = 256  # a default window
_IDLE_SAMPLES = 1 << 21  # 13 photos; any others in flight are transformed again for each round


class Plan:
    """The tables and reusable arrays for coding frames of one spec with one set of parameters."""

    def __init__(self, spec: FrameSpec, params: Params, prefix: str = "") -> None:
        """`prefix` is the bits that start each header, and so tell this plan's streams from another's."""
        self.spec = spec
        self.narrow = is_narrow(spec)
        self.sample_type = np.uint8 if self.narrow else np.float64
        height, width, bands = _geometry(spec, params)
        self.coefficients = spec.channels * height * width
        strengths = params.strengths.tolist()
        if params.mean.size:
            fitting = params.mean.size == len(strengths) == self.coefficients
        else:
            fitting = len(strengths) in (0, len(bands))
        if not fitting or params.centres.size not in (0, spec.channels):
            raise InputError(f"the embedded codec's parameters are not for a {spec}; calibrate again")
        self.transform = transforms.Transform(
            spec.channels, is_colour(spec), height, width, params.levels,
            transforms.cosine_tables(width) if params.block else np.zeros(0, np.float32),
            _basis(bands, params), transforms.rotations(params.turns),
        )  # fmt: skip
        if params.mean.size:
            bands = layout.sorted_bands(strengths)
        elif strengths:
            bands = [band._replace(strength=strength) for band, strength in zip(bands, strengths, strict=True)]
        self.bands, self.layout = bands, layout.lay_out(bands)
        self.trees = Trees(
            self.layout.grids,
            self.layout.passes,
            points=1 + params.points / 256,
            priors=params.weights.astype(np.int32) << PRIOR_BITS,
            first_plane=8 + (self.coefficients.bit_length() + 1) // 2,  # the largest coefficient is below twice this
            rate=params.rate,
        )
        self.headers = Headers(spec, params, prefix)
        self.scales = np.array(() if self.narrow else spec.scales or [1.0] * spec.channels, np.float64)
        self.ratio = params.ratio / self.coefficients
        # A finished frame's arrays serve the next: for a small frame, making them costs as much as coding it.
        idle = min(max(_IDLE_SAMPLES // self.coefficients, 1), _MOST_IDLE)
        self.idle_states: deque[WalkState] = deque(maxlen=idle)
        self.idle_records: deque[tuple[Array, Array]] = deque(maxlen=idle)
        # The first frames in flight keep their coefficients between rounds. Each array is made when first borrowed.
        self.idle_values: list[Array | None] = [None] * min(_IDLE_SAMPLES // self.coefficients, _MOST_IDLE)
        self.idle_workspaces: list[Workspace] = []

    def state(self) -> WalkState:
        try:
            return self.idle_states.pop()
        except IndexError:
            return WalkState(
                np.empty(1, WALK),
                np.empty(self.layout.grids.size, LIST),
                _sparse(self.layout.nodes, np.dtype(np.uint32)),
                _sparse(self.layout.nodes, FOUND),
                np.empty(self.layout.marks, np.int16),
                np.empty_like(self.trees.priors),
            )

    def records(self) -> tuple[Array, Array]:
        """An encoder's log and stream."""
        try:
            return self.idle_records.pop()
        except IndexError:
            events = min(max(1 << (self.coefficients // 16).bit_length(), _SMALLEST_LOG), _LARGEST_LOG)
            return np.empty(events, EVENT), _sparse(max_payload(self.spec), np.dtype(np.uint8))

    def values(self) -> Array | None:
        """Room for one frame's coefficients, or None if other frames have all there is."""
        try:
            values = self.idle_values.pop()
        except IndexError:
            return None
        return _floats(self.layout.values) if values is None else values

    def workspace(self) -> "Workspace":
        try:
            return self.idle_workspaces.pop()
        except IndexError:
            return Workspace(self.spec, self.transform, self.layout.values)


class Workspace:
    """The large arrays of one call to a kernel. A plan has as many as it has had calls at once."""

    def __init__(self, spec: FrameSpec, transform: transforms.Transform, values: int) -> None:
        self.scratch = Scratch(
            _floats(transform.channels * transform.height * transform.width),
            _floats(transforms.spare_size(transform)),
            np.empty(max(transform.width, transform.basis.size), np.float64),
            np.empty(spec.size * (1 if is_narrow(spec) else 8), np.uint8),
        )
        self.values = _floats(values)  # for frames that have no room of their own
        self.owner: object = None  # stands for the encoder whose values these are; any other must find its own again


def _floats(size: int) -> Array:
    """Zeros that start on a cache line, so that few vectors straddle two."""
    room = np.zeros(size + _LINE_BYTES // 4, np.float32)
    return room[-room.ctypes.data % _LINE_BYTES // 4 :][:size]


def _sparse(size: int, dtype: np.dtype[Any]) -> Array:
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
    return height, width, layout.wavelet_bands(spec.channels, height, width, params.levels, is_colour(spec))


def _basis(bands: list[layout.Band], params: Params) -> Array:
    basis = np.zeros(params.mean.size, transforms.BASIS)
    if basis.size:
        for band in bands:
            basis["gain"][band.places()], basis["loss"][band.places()] = band.gain, 1 / band.gain
        basis["mean"] = params.mean
        basis["place"][np.argsort(-params.strengths, kind="stable")] = np.arange(basis.size)
    return basis
