"""How kernels are compiled: on first use, cached on disk, without the GIL and without fast-math."""

import hashlib
import logging
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
from numba.extending import overload
from numpy.typing import NDArray

logger = logging.getLogger(__name__)

Array: TypeAlias = NDArray[Any]
Record: TypeAlias = Any  # one element of a structured array, whose fields kernels read and write in place

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Kernels allocate nothing: every array is their caller's. That lets them go without numba's reference counting,
# whose atomic operations would otherwise run at each call in the inner loops.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def kernel(function: _Function) -> _Function:
    """A function that Python calls."""
    # numba names a cache file after its function, and does not notice a change in a callee's file.
    function.__qualname__ += f"_{_source_digest()}"
    try:
        return cast(_Function, numba.njit(function, cache=True, nogil=True, **_OPTIONS))
    except RuntimeError:
        _warn_of_no_cache()
        return cast(_Function, numba.njit(function, nogil=True, **_OPTIONS))


def inlined(function: _Function) -> _Function:
    """A function that only kernels call. It becomes part of their code, and of their cache files."""
    return cast(_Function, numba.njit(function, forceinline=True, no_cpython_wrapper=True, **_OPTIONS))


def called(function: _Function) -> _Function:
    """Like `inlined`, for a function that is too long to be copied to each place that calls it."""
    return cast(_Function, numba.njit(function, no_cpython_wrapper=True, **_OPTIONS))


@inlined
def get(array: Array, index: int) -> Any:
    """`array[index]` without the test for an index that counts from the end, which inner loops cannot afford."""
    return array[np.uintp(index)]


@inlined
def put(array: Array, index: int, value: Any) -> None:
    array[np.uintp(index)] = value


def is_bytes(array: Array) -> bool:
    """Whether an array is of uint8. In a kernel it is a constant, so that the other branch costs nothing."""
    return array.dtype == np.uint8


@overload(is_bytes, jit_options={"forceinline": True, **_OPTIONS})  # type: ignore[untyped-decorator]
def _is_bytes(array):  # type: ignore[no-untyped-def]
    answer = array.dtype == numba.uint8
    return lambda array: answer


@cache
def _source_digest() -> str:
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()[:8]


@cache
def _warn_of_no_cache() -> None:
    logger.warning("no folder can hold the compiled kernels, so each start compiles them; set NUMBA_CACHE_DIR to one")
