"""A SIMD vector type for kernels, with loads, stores, arithmetic and comparisons.

In plain Python, a vector is a short array. In a kernel it stays in registers, and needs
neither the aliasing checks nor the remainder loops of auto-vectorized code. The left
operand must be a vector, and gives the type of the result. Integer vectors are widened
and shifted as unsigned.
"""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from skbip._kernels.intrinsics import (
    get_comparison,
    get_element_pointer,
    register_lowering,
)
from skbip._runtime import Array


def load_vector(array: Array, start: Any, width: int) -> Any:
    """Return `array[start : start + width]`. `width` is a compile-time constant."""
    return array[int(start) : int(start) + width].copy()


def store_vector(array: Array, start: Any, vector: Any) -> None:
    """Write a vector of the array's dtype to the 1-D `array` at `start`."""
    array[int(start) : int(start) + len(vector)] = vector


def pack_mask(flags: Any) -> np.uint64:
    """Return a boolean vector of at most 64 elements as the bits of one word."""
    return np.uint64(int.from_bytes(np.packbits(flags, bitorder="little"), "little"))


class _VectorType(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"vector({dtype}, {count})")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _VectorType) -> None:
        element_type = manager.lookup(vector.dtype).get_value_type()
        element_type = ir.IntType(1) if vector.dtype == types.boolean else element_type
        super().__init__(manager, vector, ir.VectorType(element_type, vector.count))


def _get_vector_pointer(
    context: Any, builder: Any, signature: Any, args: Any, vector: Any
) -> Any:
    if context.enable_boundscheck:
        array = context.make_array(signature.args[0])(context, builder, args[0])
        start = context.cast(builder, args[1], signature.args[1], types.intp)
        for index in start, builder.add(start, start.type(vector.count - 1)):
            cgutils.do_boundscheck(context, builder, index, array.nitems)
    pointer_type = context.get_value_type(vector).as_pointer()
    return builder.bitcast(
        get_element_pointer(context, builder, signature, args), pointer_type
    )


def _infer_load_type(array: Any, start: Any, width: Any) -> _VectorType | None:
    is_constant = isinstance(width, types.IntegerLiteral)
    return _VectorType(array.dtype, width.literal_value) if is_constant else None


@register_lowering(
    load_vector, _infer_load_type, types.Array, types.Integer, types.Integer
)
def _lower_load(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    pointer = _get_vector_pointer(
        context, builder, signature, args, signature.return_type
    )
    return builder.load(pointer, align=1)


def _infer_store_type(array: Any, start: Any, vector: Any) -> Any:
    return types.void if array.dtype == vector.dtype else None


@register_lowering(
    store_vector, _infer_store_type, types.Array, types.Integer, _VectorType
)
def _lower_store(context: Any, builder: Any, signature: Any, args: Any) -> None:
    pointer = _get_vector_pointer(context, builder, signature, args, signature.args[2])
    builder.store(args[2], pointer, align=1)


@register_lowering(pack_mask, lambda flags: types.uint64, _VectorType)
def _lower_pack_mask(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    bits = builder.bitcast(args[0], ir.IntType(signature.args[0].count))
    return builder.zext(bits, ir.IntType(64))


def _cast_right_operand(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Widen a narrower integer vector, or broadcast a scalar."""
    (left, right), llvm_type, int32 = signature.args, args[0].type, ir.IntType(32)
    if isinstance(right, _VectorType):
        return args[1] if right == left else builder.zext(args[1], llvm_type)
    number = context.cast(builder, args[1], right, left.dtype)
    first = builder.insert_element(llvm_type(None), number, int32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(int32, left.count)(None))


def _register_arithmetic(
    function: Any, integer_opcode: str, float_opcode: str = ""
) -> None:
    def infer_type(left: Any, right: Any) -> Any:
        return left if isinstance(left, _VectorType) else None

    @register_lowering(function, infer_type, _VectorType, types.Any)
    def _(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        is_float = isinstance(signature.return_type.dtype, types.Float)
        instruction = getattr(builder, float_opcode if is_float else integer_opcode)
        return instruction(
            args[0], _cast_right_operand(context, builder, signature, args)
        )


def _register_comparison(function: Any, symbol: str) -> None:
    def infer_type(left: Any, right: Any) -> Any:
        return (
            _VectorType(types.boolean, left.count)
            if isinstance(left, _VectorType)
            else None
        )

    @register_lowering(function, infer_type, _VectorType, types.Any)
    def _(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        right = _cast_right_operand(context, builder, signature, args)
        return get_comparison(builder, signature.args[0].dtype)(symbol, args[0], right)


_register_arithmetic(operator.add, "add", "fadd")
_register_arithmetic(operator.sub, "sub", "fsub")
_register_arithmetic(operator.mul, "mul", "fmul")
_register_arithmetic(operator.and_, "and_")
_register_arithmetic(operator.or_, "or_")
_register_arithmetic(operator.xor, "xor")
_register_arithmetic(operator.rshift, "lshr")
_register_comparison(operator.ge, ">=")
_register_comparison(operator.gt, ">")
