"""σ_c²: the mean squared error of a decoded frame."""

import numpy as np

from edgepacb.codecs.jit import Array, get, inlined, int32, kernel
from edgepacb.frames import Frame, FrameSpec

BLOCK = 1 << 15  # this many squared differences of bytes fit in an int32, which vectorises best
_NO_SCALES = np.zeros(0)


def sigma2(original: Frame, decoded: Frame, spec: FrameSpec) -> float:
    """The mean of ((decoded − original) / scale)² over two frames of `spec`. It is the same on every machine."""
    if original.size != decoded.size:
        raise ValueError(f"frames of shapes {original.shape} and {decoded.shape} cannot be compared")
    if is_narrow(spec):
        return _measure(as_bytes(original, np.uint8), as_bytes(decoded, np.uint8), _NO_SCALES)
    scales = np.array(spec.scales or [1.0] * spec.channels, np.float64)
    return _measure(as_bytes(original, np.float64), as_bytes(decoded, np.float64), scales)


def is_narrow(spec: FrameSpec) -> bool:
    """Whether kernels take such frames as they are. They take all others as float64."""
    return spec.dtype == "uint8" and spec.kind == "image" and not spec.scales


def as_bytes(frame: Frame, dtype: type[np.generic]) -> Array:
    """A frame as kernels take it, so that one compiled signature serves every type."""
    flat = frame.ravel().astype(dtype, copy=not frame.flags.writeable)
    return flat if dtype is np.uint8 else flat.view(np.uint8)


@kernel
def _measure(original: Array, decoded: Array, scales: Array) -> float:
    return measure(original, decoded, scales)


@inlined
def measure(original: Array, decoded: Array, scales: Array) -> float:
    """Given no scales, the frames are of uint8; given one for each channel, of float64."""
    total = 0.0
    if not scales.size:
        for start in range(0, original.size, BLOCK):
            block = int32(0)
            for i in range(start, min(start + BLOCK, original.size)):
                block = add_square(block, get(original, i), get(decoded, i))
            total += float(block)
        return total / original.size
    ours, theirs = original.view(np.float64), decoded.view(np.float64)
    for channel in range(scales.size):
        for i in range(channel, ours.size, scales.size):
            error = (get(ours, i) - get(theirs, i)) / scales[channel]
            total += error * error
    return total / ours.size


@inlined
def add_square(block: int, one: int, other: int) -> int:
    """Each cast keeps numba from widening to 64 bits."""
    step = int32(int32(one) - int32(other))
    return int32(block + int32(step * step))
