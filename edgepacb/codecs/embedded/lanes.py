"""The transforms' inner loops, eight float32s at a time.

LLVM vectorises only some plain loops, and behind tests of length and overlap that cost more than a short row does.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic

from edgepacb.codecs.jit import Array

LANES = 8


_TARGET, _FIRST, _SECOND = 1, 2, 3
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_ARGUMENTS = (numba.float32[::1], numba.intp, numba.intp, numba.intp, numba.float32)


def _operation(compute: Callable[[Any, Callable[..., Any], Any], Any]) -> Callable[[Array, int, int, int, float], None]:
    """A kernel's function (values, target, first, second, weight) that sets LANES values from `target` on."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        data = context.make_array(_ARGUMENTS[0])(context, builder, arguments[0]).data

        def place(argument: int, step: int = 0) -> Any:
            first = builder.gep(data, [builder.add(arguments[argument], arguments[argument].type(step))])
            return builder.bitcast(first, _VECTOR.as_pointer())

        weight = builder.insert_element(_VECTOR(None), arguments[4], ir.IntType(32)(0))
        result = compute(
            builder,
            lambda *at: builder.load(place(*at), align=4, typ=_VECTOR),
            _pick(builder, weight, weight, [0] * LANES),
        )
        builder.store(result, place(_TARGET), align=4)

    def signature(_: Any, values: Any, target: Any, first: Any, second: Any, weight: Any) -> Any:
        return numba.none(*_ARGUMENTS), generate

    return intrinsic(signature)  # type: ignore[no-any-return]


def _pick(builder: Any, first: Any, second: Any, lanes: Iterable[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(ir.IntType(32), LANES)(list(lanes)))


@_operation
def lift(builder: Any, load: Callable[..., Any], weight: Any) -> Any:
    """values[target + i] += weight * (values[first + i] + values[second + i])"""
    return builder.fadd(load(_TARGET), builder.fmul(weight, builder.fadd(load(_FIRST), load(_SECOND))))


@_operation
def pool(builder: Any, load: Callable[..., Any], weight: Any) -> Any:
    """values[target + i] = weight * the largest magnitude at 2i and 2i + 1 in the rows from `first` and `second`"""

    def larger(a: Any, b: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", a, b), a, b)

    def size(row: int, step: int) -> Any:
        return larger(values := load(row, step), builder.fneg(values))

    left, right = (larger(size(_FIRST, step), size(_SECOND, step)) for step in (0, LANES))
    even, odd = (_pick(builder, left, right, range(start, 2 * LANES, 2)) for start in (0, 1))
    return builder.fmul(weight, larger(even, odd))
