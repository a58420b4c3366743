"""Vectors that kernels hold in registers: sixteen float32s, or four float64s. They take + - * /, lane by lane.

LLVM vectorises only some plain loops, and behind tests of length and overlap that cost more than a short row does.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from edgepacb.codecs.jit import Array

LANES, DOUBLE_LANES = 16, 4

Vector: TypeAlias = Any

_WORD = ir.IntType(32)


class _VectorType(numba.types.Type):  # type: ignore[misc]
    """numba's type for a vector."""

    def __init__(self, dtype: Any) -> None:
        self.dtype, self.count = dtype, LANES if dtype == numba.float32 else DOUBLE_LANES
        super().__init__(f"v{self.count}f{dtype.bitwidth}")  # as in the names of LLVM's functions

    @property
    def llvm(self) -> Any:
        return ir.VectorType(ir.FloatType() if self.dtype == numba.float32 else ir.DoubleType(), self.count)


register_model(_VectorType)(lambda manager, vector: models.PrimitiveModel(manager, vector, vector.llvm))


def _define_arithmetic(symbol: Any, instruction: str) -> None:
    """The right operand may be a number, which stands for itself in every lane."""

    @type_callable(symbol)  # type: ignore[untyped-decorator]
    def _(_: Any) -> Any:
        return lambda left, _right: left if isinstance(left, _VectorType) else None

    @lower_builtin(symbol, _VectorType, numba.types.Any)  # type: ignore[untyped-decorator]
    def _lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (vector, other), (left, right) = signature.args, arguments
        if other != vector:
            right = _spread(builder, context.cast(builder, right, other, vector.dtype), vector.count)
        return getattr(builder, instruction)(left, right)


_define_arithmetic(operator.add, "fadd")
_define_arithmetic(operator.sub, "fsub")
_define_arithmetic(operator.mul, "fmul")
_define_arithmetic(operator.truediv, "fdiv")


def _load(_: Any, array: Any, start: Any, count: Any) -> Any:
    vector = _VectorType(array.dtype)

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        place, mask = _span(context, builder, array, *arguments)
        return _call(builder, f"llvm.masked.load.{vector}.p0", vector.llvm, place, _WORD(4), mask, vector.llvm(None))

    return vector(array, numba.intp, numba.intp), generate


def _store(_: Any, array: Any, start: Any, count: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        place, mask = _span(context, builder, array, *arguments[:3])
        _call(builder, f"llvm.masked.store.{vector}.p0", ir.VoidType(), arguments[3], place, _WORD(4), mask)

    return numba.none(array, numba.intp, numba.intp, _VectorType(array.dtype)), generate


def _unary(name: str) -> Callable[[Vector], Vector]:
    def typed(_: Any, vector: Any) -> Any:
        return vector(vector), lambda _, builder, __, one: _call(builder, f"llvm.{name}.{vector}", vector.llvm, *one)

    return intrinsic(typed)  # type: ignore[no-any-return]


def _binary(emit: Callable[[Any, Any, Any], Any]) -> Callable[[Vector, Vector], Vector]:
    def typed(_: Any, first: Any, second: Any) -> Any:
        return first(first, first), lambda _, builder, __, pair: emit(builder, *pair)

    return intrinsic(typed)  # type: ignore[no-any-return]


def _choice(comparison: str) -> Callable[[Vector, Vector], Vector]:
    return _binary(lambda builder, *pair: builder.select(builder.fcmp_ordered(comparison, *pair), *pair))


def _shuffle(picks: Iterable[int]) -> Callable[[Vector, Vector], Vector]:
    """An operation that picks these lanes from two vectors of float32s, laid end to end."""
    order = ir.VectorType(_WORD, LANES)(list(picks))
    return _binary(lambda builder, *pair: builder.shuffle_vector(*pair, order))


# Of (array, start, count): only the first `count` lanes touch the array, and the rest load as 0.
load: Callable[[Array, int, int], Vector] = intrinsic(_load)
store: Callable[[Array, int, int, Vector], None] = intrinsic(_store)

magnitude, rounded = _unary("fabs"), _unary("rint")
larger, smaller = _choice(">"), _choice("<")

_INTERLEAVED = [lane + half for lane in range(LANES) for half in (0, LANES)]

delayed = _shuffle(range(LANES - 1, 2 * LANES - 1))  # the second vector, a place later: the first one's end leads it
evens, odds = _shuffle(range(0, 2 * LANES, 2)), _shuffle(range(1, 2 * LANES, 2))
zip_starts, zip_ends = _shuffle(_INTERLEAVED[:LANES]), _shuffle(_INTERLEAVED[LANES:])


def _spread(builder: Any, value: Any, count: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, count)(None), value, _WORD(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_WORD, count)(None))


def _span(context: Any, builder: Any, array: Any, values: Any, start: Any, count: Any) -> tuple[Any, Any]:
    """A pointer to `start`, and which lanes are among the first `count`."""
    values, lanes = context.make_array(array)(context, builder, values), _VectorType(array.dtype).count
    if context.enable_boundscheck:
        used = builder.select(builder.icmp_signed("<", count, count.type(lanes)), count, count.type(lanes))
        with builder.if_then(builder.icmp_signed(">", count, count.type(0))):
            for index in (start, builder.add(start, builder.sub(used, count.type(1)))):
                cgutils.do_boundscheck(context, builder, index, values.nitems)
    numbers = ir.VectorType(_WORD, lanes)(list(range(lanes)))
    mask = builder.icmp_signed("<", numbers, _spread(builder, builder.trunc(count, _WORD), lanes))
    return builder.gep(values.data, [start]), mask


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)
