"""The distances between two answers that need no code of the user's."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgepacb_server.arrays import Floats


def cosine(served: NDArray[Any], original: NDArray[Any]) -> float:
    """One less the cosine similarity. An array of zeros is like no other."""
    one, other = served.ravel().astype(float), original.ravel().astype(float)
    lengths = float(np.linalg.norm(one) * np.linalg.norm(other))
    return 1 - float(one @ other) / lengths if lengths else float(one.any() or other.any())


def iou(served: NDArray[Any], original: NDArray[Any]) -> float:
    """One less the mean overlap of the classes that either mask has, background aside; 0 for two empty masks."""
    shares = overlaps(served, original)[1:]
    present = shares[~np.isnan(shares)]
    return 1 - float(present.mean()) if present.size else 0.0


def equal(served: Any, original: Any) -> float:
    return float(not np.array_equal(served, original))


def overlaps(one: NDArray[Any], other: NDArray[Any]) -> Floats:
    """Each class's intersection over its union, or NaN where neither mask has it."""
    count = int(max(one.max(), other.max())) + 1
    pairs = one.astype(np.int32) * count + other
    confusion = np.bincount(pairs.ravel(), minlength=count * count).reshape(count, count)
    shared = confusion.diagonal()
    with np.errstate(invalid="ignore"):
        shares: Floats = shared / (confusion.sum(axis=0) + confusion.sum(axis=1) - shared)
    return shares
