"""Functions that compile to a few processor instructions inside kernels.

Their Python bodies run only under `NUMBA_DISABLE_JIT=1`.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable

from skbip._runtime import Array


def prefetch(array: Array, index: Any) -> None:
    """Start loading `array.flat[index]` into the cache."""


def popcount(word: np.uint64) -> int:
    """Return the number of set bits."""
    return int(word).bit_count()


def count_trailing_zeros(word: np.uint64) -> int:
    """Return the index of the lowest set bit, or 64."""
    return popcount(~word & (word - np.uint64(1)))


# numba compiles the built-ins as separate functions, once for pair combination
# of types and options. That would add 10% to the compile time.
def minimum(*values: Any) -> Any:
    """Return the `min` of two to four numbers."""
    return min(values)


def maximum(*values: Any) -> Any:
    """Return the `max` of two to four numbers."""
    return max(values)


def register_lowering(
    function: Any, infer_type: Callable[..., Any], *arguments: Any
) -> Any:
    """Return a decorator that registers the LLVM code of `function`."""
    type_callable(function)(lambda _: infer_type)
    return lower_builtin(function, *arguments)


def get_element_pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Return a pointer to `args[0].flat[args[1]]`."""
    array = context.make_array(signature.args[0])(context, builder, args[0])
    index = context.cast(builder, args[1], signature.args[1], types.intp)
    return builder.gep(array.data, [index])


@register_lowering(prefetch, lambda array, index: types.void, types.Array, types.Number)
def _lower_prefetch(context: Any, builder: Any, signature: Any, args: Any) -> None:
    int32, pointer = ir.IntType(32), cgutils.voidptr_t
    prototype = ir.FunctionType(ir.VoidType(), [pointer, int32, int32, int32])
    call = cgutils.get_or_insert_function(builder.module, prototype, "llvm.prefetch.p0")
    element = builder.bitcast(
        get_element_pointer(context, builder, signature, args), pointer
    )
    # For reading, into every cache level, as data.
    builder.call(call, [element, *map(int32, (0, 3, 1))])


@register_lowering(popcount, lambda word: types.int64, types.uint64)
def _lower_popcount(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.ctpop(*args)


@register_lowering(count_trailing_zeros, lambda word: types.int64, types.uint64)
def _lower_trailing_zeros(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.cttz(*args, cgutils.false_bit)


def get_comparison(builder: Any, number_type: Any) -> Any:
    """Return the LLVM instruction that compares two values of `number_type`."""
    if isinstance(number_type, types.Float):
        return builder.fcmp_ordered
    return builder.icmp_signed if number_type.signed else builder.icmp_unsigned


def _register_extremum(function: Any, operator: str) -> None:
    @type_callable(function)
    def _(context: Any) -> Any:
        return lambda a, b, c=None, d=None: context.unify_types(
            *(
                types.unliteral(number_type)
                for number_type in (a, b, c, d)
                if number_type is not None
            )
        )

    @lower_builtin(function, types.VarArg(types.Number))
    def _(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        number_type = signature.return_type

        def select_extremum(best: Any, value: Any) -> Any:
            return builder.select(
                get_comparison(builder, number_type)(operator, value, best), value, best
            )

        typed_args = zip(args, signature.args, strict=True)
        return reduce(
            select_extremum,
            (context.cast(builder, *pair, number_type) for pair in typed_args),
        )


_register_extremum(minimum, "<")
_register_extremum(maximum, ">")
