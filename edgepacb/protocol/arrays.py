"""An array as the bytes that an answer holds. Whole numbers are deflated, which makes a mask a hundredth as long."""

import math
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgepacb.errors import ProtocolError

MAX_ANSWER_BYTES = 2 << 20  # which hold a mask of 1920×1080
MAX_AXES = 8
TYPES = frozenset(np.dtype(code).name for code in "?bBhHiIqQefd")  # the numbers that every machine has


def content_of(array: NDArray[Any]) -> bytes:
    content = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
    return content if array.dtype.kind == "f" else zlib.compress(content, 3, -zlib.MAX_WBITS)


def array_in(content: bytes, dtype: str, shape: tuple[int, ...]) -> NDArray[Any]:
    """The inverse of `content_of`, as a new array, for untrusted values. It raises ProtocolError."""
    try:
        if dtype in TYPES and 0 < (size := math.prod(shape) * np.dtype(dtype).itemsize) <= MAX_ANSWER_BYTES:
            if np.dtype(dtype).kind != "f":
                content = zlib.decompressobj(-zlib.MAX_WBITS).decompress(content, size + 1)
            return np.frombuffer(content, np.dtype(dtype).newbyteorder("<")).reshape(shape).astype(dtype)
    except (ValueError, zlib.error):
        pass
    raise ProtocolError("a malformed array")
