"""Fine grain, which the server adds to a decoded picture before the model sees it.

A codec leaves a photograph smoother than any that a network was trained on. Grain in proportion to the error stands in
for the lost texture, and brings the scores back towards the original's. Saved bundles were certified with exactly this
pattern and this arithmetic, which are the same on every machine: never change them.
"""

import hashlib
import math
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from edgepacb.frames import Frame

_MIDDLE, _SPREAD = 127.5, 73.9  # the mean and the standard deviation of a random byte


def with_grain(frame: Frame, strength: float, sigma2: float) -> Frame:
    """An 8-bit frame, with noise whose standard deviation is `strength` times σ_c. An exact frame stays as it is."""
    if not (strength and sigma2):
        return frame
    noise = _pattern(frame.size).reshape(frame.shape) * np.float32(strength * math.sqrt(sigma2) / _SPREAD)
    grainy: Frame = (frame + np.rint(noise)).clip(0, 255).astype(np.uint8)
    return grainy


@lru_cache(maxsize=2)
def _pattern(size: int) -> NDArray[np.float32]:
    """From a hash, since numpy does not promise to keep its random streams."""
    return np.frombuffer(hashlib.shake_128(b"edgepacb grain").digest(size), np.uint8) - np.float32(_MIDDLE)
