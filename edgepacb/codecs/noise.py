"""σ_c²: the mean squared error of a decoded frame."""

import numpy as np
from numpy.typing import NDArray

from edgepacb.codecs.jit import kernel
from edgepacb.frames import Frame, FrameSpec

_BLOCK = 1 << 15  # this many squared differences of bytes fit in an int32, which vectorises best


def sigma2(original: Frame, decoded: Frame, spec: FrameSpec) -> float:
    """The mean of ((decoded − original) / scale)² over two frames of `spec`. It is the same on every machine."""
    if original.size != decoded.size:
        raise ValueError(f"frames of shapes {original.shape} and {decoded.shape} cannot be compared")
    if spec.dtype == "uint8" and not spec.scales:
        return _byte_squares(original.ravel(), decoded.ravel()) / original.size
    scales = np.array(spec.scales or (1.0,), np.float64)
    return _mean_square(original.ravel(), decoded.ravel(), scales)


@kernel
def _byte_squares(original: Frame, decoded: Frame) -> int:
    total = 0
    for start in range(0, original.size, _BLOCK):
        ours, theirs = original[start : start + _BLOCK], decoded[start : start + _BLOCK]
        block = np.int32(0)
        for i in range(ours.size):
            error = np.int32(np.int32(ours[i]) - np.int32(theirs[i]))
            block = np.int32(block + np.int32(error * error))
        total += int(block)
    return total


@kernel
def _mean_square(original: Frame, decoded: Frame, scales: NDArray[np.float64]) -> float:
    share = 1.0 / original.size  # taken inside the sum, which then overflows only if the mean does
    total = 0.0
    for channel in range(scales.size):
        for i in range(channel, original.size, scales.size):
            error = (np.float64(original[i]) - np.float64(decoded[i])) / scales[channel]
            total += error * share * error
    return total
