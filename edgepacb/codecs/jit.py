"""The decorators that make numba kernels: compiled on first use, cached on disk, without the GIL or fast-math."""

import hashlib
import logging
import operator
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic, register_jitable
from numpy.typing import NDArray

from edgepacb.codecs.cache import KernelCache

logger = logging.getLogger(__name__)

Array: TypeAlias = NDArray[Any]
Record: TypeAlias = Any  # one element of a structured array, whose fields kernels read and write in place

# Casts, typed as the plain numbers that kernels treat them as.
int32, int64 = cast(Callable[[Any], int], np.int32), cast(Callable[[Any], int], np.int64)
float32 = cast(Callable[[Any], float], np.float32)

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Kernels allocate nothing: every array is their caller's. That lets them go without numba's reference counting,
# whose atomic operations would otherwise run at each call in the inner loops.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True, "no_rewrites": True}


class _CompiledKernel:
    """A kernel, compiled for the types of its first arguments. Later ones must have the same, and are not checked.

    numba's own check takes longer than transforming a small frame does. The codecs' tests put it back.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        # numba names a cache file after its function, and does not notice a change in a callee's file.
        function.__qualname__ += f"_{_source_digest()}"
        self.checked = numba.njit(function, nogil=True, **_OPTIONS)
        try:
            self.checked._cache = KernelCache(function)
        except RuntimeError:
            _warn_of_no_cache()
        self._compiled: Callable[..., Any] | None = None

    def __call__(self, *arguments: Any) -> Any:
        if self._compiled is None:
            self._compiled = self.checked.compile(tuple(map(numba.typeof, arguments)))
        return self._compiled(*arguments)


def kernel(function: _Function) -> _Function:
    """A function that Python calls."""
    return cast(_Function, _CompiledKernel(function))


def inlined(function: _Function) -> _Function:
    """A function that kernels call. It becomes part of their code, and of their cache files."""
    return cast(_Function, register_jitable(forceinline=True, **_OPTIONS)(function))


def apart(function: _Function) -> _Function:
    """Like `inlined`, for a seldom-run function whose constants would take registers from its caller's inner loop."""
    return cast(_Function, register_jitable(**_OPTIONS)(function))


def _get(_: Any, array: Any, index: Any) -> Any:
    signature = array.dtype(array, numba.uintp)
    return signature, lambda context, builder, _, args: context.get_function(operator.getitem, signature)(builder, args)


def _put(_: Any, array: Any, index: Any, value: Any) -> Any:
    signature = numba.none(array, numba.uintp, array.dtype)
    return signature, lambda context, builder, _, args: context.get_function(operator.setitem, signature)(builder, args)


def _prefetch(_: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, args: Any) -> None:
        place = builder.gep(context.make_array(array)(context, builder, args[0]).data, [args[1]])
        word, pointer = ir.IntType(32), ir.IntType(8).as_pointer()
        hint = builder.module.declare_intrinsic(
            "llvm.prefetch.p0", fnty=ir.FunctionType(ir.VoidType(), [pointer, *[word] * 3])
        )
        builder.call(hint, [builder.bitcast(place, pointer), word(0), word(3), word(1)])

    return numba.none(array, numba.intp), generate


# `array[index]` without the test for an index that counts from the end, which inner loops cannot afford.
get: Callable[[Array, int], Any] = intrinsic(_get)
put: Callable[[Array, int, Any], None] = intrinsic(_put)
prefetch: Callable[[Array, int], None] = intrinsic(_prefetch)  # a hint that `get` will follow


@cache
def _source_digest() -> str:
    """A digest of this module and of all in the package that import it, since any of them may shape a kernel."""
    here = Path(__file__)
    package = here.parents[__name__.count(".") - 1]
    imports_this = re.compile(rf"(from|import) .*\b{here.stem}\b".encode())
    sources = (path.read_bytes() for path in sorted(package.rglob("*.py")))
    return hashlib.sha256(b"".join([here.read_bytes(), *filter(imports_this.search, sources)])).hexdigest()[:8]


@cache
def _warn_of_no_cache() -> None:
    logger.warning("no folder can hold the compiled kernels, so each start compiles them; set NUMBA_CACHE_DIR to one")
