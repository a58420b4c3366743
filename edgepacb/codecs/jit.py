"""How kernels are compiled: on first use, cached on disk, without the GIL and without fast-math."""

import hashlib
import logging
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

logger = logging.getLogger(__name__)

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


@cache
def _source_digest() -> str:
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()[:8]


@cache
def _warn_of_no_cache() -> None:
    logger.warning("no folder can hold the compiled kernels, so each start compiles them; set NUMBA_CACHE_DIR to one")
