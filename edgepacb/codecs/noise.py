"""σ_c²: the mean squared error of a decoded frame."""

import numpy as np

from edgepacb.codecs.jit import Array, get, inlined, is_bytes, kernel
from edgepacb.frames import Frame, FrameSpec

_BLOCK = 1 << 15  # this many squared differences of bytes fit in an int32, which vectorises best


def sigma2(original: Frame, decoded: Frame, spec: FrameSpec) -> float:
    """The mean of ((decoded − original) / scale)² over two frames of `spec`. It is the same on every machine."""
    if original.size != decoded.size:
        raise ValueError(f"frames of shapes {original.shape} and {decoded.shape} cannot be compared")
    narrow = original.dtype == decoded.dtype == np.uint8
    ours, theirs = (
        np.require(frame, np.uint8 if narrow else np.float64, "CAW").ravel() for frame in (original, decoded)
    )
    return measure(ours, theirs, np.array(spec.scales, np.float64))


@kernel
def measure(original: Frame, decoded: Frame, scales: Array) -> float:
    """`sigma2` for flat arrays of uint8 or of float64."""
    if is_bytes(original) and not scales.size:
        return _byte_squares(original, decoded) / original.size
    channels = max(scales.size, 1)
    share = 1.0 / original.size  # taken inside the sum, which then overflows only if the mean does
    total = 0.0
    for channel in range(channels):
        scale = scales[channel] if scales.size else 1.0
        for i in range(channel, original.size, channels):
            error = (np.float64(get(original, i)) - np.float64(get(decoded, i))) / scale
            total += error * share * error
    return total


@inlined
def _byte_squares(original: Frame, decoded: Frame) -> int:
    total = 0
    for start in range(0, original.size, _BLOCK):
        block = np.int32(0)
        for i in range(start, min(start + _BLOCK, original.size)):
            error = np.int32(np.int32(get(original, i)) - np.int32(get(decoded, i)))
            block = np.int32(block + np.int32(error * error))
        total += int(block)
    return total
