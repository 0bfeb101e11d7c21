"""A vector of 16 floats as a Numba type. LLVM lowers it to the SIMD instructions of the target processor.

A vector has the precision of the array that it is loaded from, and supports + - * and /.
"""

import operator
import platform
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import DTypeLike, NDArray

LANE_COUNT = 16
Vector = Any
_FLOAT_FORMATS = {32: (23, 127), 64: (52, 1023)}  # IEEE 754 mantissa bit count and exponent bias, by width
_INT32 = ir.IntType(32)
_INT32_VECTOR = ir.VectorType(_INT32, LANE_COUNT)
_FLUSH_TO_ZERO_MASK = 1 << 15  # in the x86 MXCSR register


class VectorType(types.Type):
    def __init__(self, element_type: Any):
        self.element_type = element_type
        super().__init__(f"Vector({element_type})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: VectorType):
        element_type = manager.lookup(vector_type.element_type).get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(element_type, LANE_COUNT))


def allocate_aligned_zeros(size: int, dtype: DTypeLike) -> NDArray[Any]:
    """Return `size` zeros aligned to a 64-byte cache line, so that vector accesses are aligned too."""
    unaligned_array = np.zeros(size + LANE_COUNT, dtype)
    offset = -unaligned_array.ctypes.data % 64 // unaligned_array.itemsize
    return unaligned_array[offset : offset + size]


def _emit_element_pointer(
    context: Any, builder: Any, array_type: Any, array: Any, index: Any, element_count: int
) -> Any:
    """Return the address of `array[index]`. Bounds checks, if enabled, cover `element_count` elements."""
    array = context.make_array(array_type)(context, builder, array)
    if context.enable_boundscheck:
        for checked_index in (index, builder.add(index, index.type(element_count - 1))):
            cgutils.do_boundscheck(context, builder, checked_index, array.nitems)
    return builder.gep(array.data, [index], inbounds=True)


def _emit_vector_pointer(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    vector_type = context.get_value_type(VectorType(array_type.dtype))
    pointer = _emit_element_pointer(context, builder, array_type, array, index, LANE_COUNT)
    return builder.bitcast(pointer, vector_type.as_pointer())


def _create_constant(vector_type: ir.VectorType, value: float) -> ir.Constant:
    return ir.Constant(vector_type, [value] * LANE_COUNT)


def _get_float_format(vector_type: VectorType) -> tuple[ir.VectorType, int, int]:
    """Return the integer vector type of equal width, the mantissa bit count and the exponent bias."""
    bit_width = vector_type.element_type.bitwidth
    return ir.VectorType(ir.IntType(bit_width), LANE_COUNT), *_FLOAT_FORMATS[bit_width]


@intrinsic
def load_vector(_: Any, array: Any, index: Any) -> Any:
    def generate_code(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.load(_emit_vector_pointer(context, builder, array, *args), align=4)

    return VectorType(array.dtype)(array, types.intp), generate_code


@intrinsic
def load_scalar(_: Any, array: Any, index: Any) -> Any:
    """Return `array[index]` without the test for a negative index, which costs more than the arithmetic."""

    def generate_code(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.load(_emit_element_pointer(context, builder, array, args[0], args[1], 1))

    return array.dtype(array, types.intp), generate_code


@intrinsic
def store_vector(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def generate_code(context: Any, builder: Any, _: Any, args: Any) -> None:
        builder.store(args[2], _emit_vector_pointer(context, builder, array, *args[:2]), align=4)

    return types.void(array, types.intp, VectorType(array.dtype)), generate_code


@intrinsic
def splat_scalar(_: Any, prototype: Any, value: Any) -> Any:
    """Return `value` in every lane, with the precision of the array or vector `prototype`."""
    result_type = prototype if isinstance(prototype, VectorType) else VectorType(prototype.dtype)

    def generate_code(context: Any, builder: Any, _: Any, args: Any) -> Any:
        undefined = ir.Constant(context.get_value_type(result_type), ir.Undefined)
        first_lane = builder.insert_element(undefined, args[1], _INT32(0))
        return builder.shuffle_vector(first_lane, undefined, _create_constant(_INT32_VECTOR, 0))

    return result_type(prototype, result_type.element_type), generate_code


def define_lanewise_operation(emit_operation: Callable[..., Any]) -> Any:
    """Return an intrinsic on two vectors of one type, lowered by `emit_operation(builder, left, right)`."""

    @intrinsic
    def apply_operation(_: Any, left: Any, right: Any) -> Any:
        return left(left, left), lambda context, builder, signature, args: emit_operation(builder, *args)

    return apply_operation


def define_operator(operator_function: Any, emit_operation: Callable[..., Any]) -> None:
    @type_callable(operator_function)
    def infer_result_type(_: Any) -> Any:
        return lambda a, b: a if isinstance(a, VectorType) and a == b else None

    lower_builtin(operator_function, VectorType, VectorType)(
        lambda context, builder, signature, args: emit_operation(builder, *args)
    )


_FMA_FLAGS = ["contract"]  # allows fused multiply-add, and no other reordering
define_operator(operator.add, lambda builder, a, b: builder.fadd(a, b, flags=_FMA_FLAGS))
define_operator(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=_FMA_FLAGS))
define_operator(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=_FMA_FLAGS))
define_operator(operator.truediv, lambda builder, a, b: builder.fdiv(a, b))
select_max = define_lanewise_operation(
    lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b)
)
select_min = define_lanewise_operation(
    lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b)
)


@intrinsic
def has_lane_below(_: Any, vector: Any, limit: Any) -> Any:
    def generate_code(context: Any, builder: Any, _: Any, args: Any) -> Any:
        lane_mask = builder.bitcast(builder.fcmp_ordered("<", *args), ir.IntType(LANE_COUNT))
        return builder.icmp_unsigned("!=", lane_mask, lane_mask.type(0))

    return types.boolean(vector, vector), generate_code


@intrinsic
def widen_vector(_: Any, vector: Any) -> Any:
    """Convert `vector` to float64."""
    result_type = VectorType(types.float64)

    def generate_code(context: Any, builder: Any, _: Any, args: Any) -> Any:
        if vector == result_type:
            return args[0]
        return builder.fpext(args[0], context.get_value_type(result_type))

    return result_type(vector), generate_code


@intrinsic
def narrow_vector(_: Any, prototype: Any, vector: Any) -> Any:
    """Convert the float64 `vector` to the precision of the array `prototype`."""
    result_type = VectorType(prototype.dtype)

    def generate_code(context: Any, builder: Any, _: Any, args: Any) -> Any:
        if vector == result_type:
            return args[1]
        return builder.fptrunc(args[1], context.get_value_type(result_type))

    return result_type(prototype, vector), generate_code


@intrinsic
def sum_lanes(_: Any, vector: Any) -> Any:
    """Return the sum of the lanes of `vector`, by pairwise reduction."""

    def generate_code(context: Any, builder: Any, _: Any, args: Any) -> Any:
        terms = [builder.extract_element(args[0], _INT32(lane_index)) for lane_index in range(LANE_COUNT)]
        while len(terms) > 1:
            pair_count = len(terms) // 2
            terms = [builder.fadd(a, b) for a, b in zip(terms[:pair_count], terms[pair_count:], strict=True)]
        return terms[0]

    return vector.element_type(vector), generate_code


@intrinsic
def extract_exponent(_: Any, vector: Any) -> Any:
    """Return floor(log2(vector)) for positive values."""

    def generate_code(context: Any, builder: Any, _: Any, args: Any) -> Any:
        integer_type, mantissa_bit_count, bias = _get_float_format(vector)
        bits = builder.bitcast(args[0], integer_type)
        biased_exponent = builder.lshr(bits, _create_constant(integer_type, mantissa_bit_count))
        if integer_type != _INT32_VECTOR:  # AVX2 converts only 32-bit integers to floats
            biased_exponent = builder.trunc(biased_exponent, _INT32_VECTOR)
        exponent = builder.sub(biased_exponent, _create_constant(_INT32_VECTOR, bias))
        return builder.sitofp(exponent, args[0].type)

    return vector(vector), generate_code


@intrinsic
def extract_mantissa(_: Any, vector: Any) -> Any:
    """Return `vector / 2**extract_exponent(vector)`, which is in [1, 2) for positive values."""

    def generate_code(context: Any, builder: Any, _: Any, args: Any) -> Any:
        integer_type, mantissa_bit_count, bias = _get_float_format(vector)
        mantissa_mask = _create_constant(integer_type, (1 << mantissa_bit_count) - 1)
        mantissa_bits = builder.and_(builder.bitcast(args[0], integer_type), mantissa_mask)
        exponent_bits = _create_constant(integer_type, bias << mantissa_bit_count)
        return builder.bitcast(builder.or_(mantissa_bits, exponent_bits), args[0].type)

    return vector(vector), generate_code


@intrinsic
def compute_exp2(_: Any, vector: Any) -> Any:
    """Return `2**vector` for integer-valued lanes, and 0 on underflow."""

    def generate_code(context: Any, builder: Any, _: Any, args: Any) -> Any:
        integer_type, mantissa_bit_count, bias = _get_float_format(vector)
        min_exponent = _create_constant(args[0].type, float(-bias))
        exponent = builder.select(builder.fcmp_ordered(">", args[0], min_exponent), args[0], min_exponent)
        integer_exponent = builder.fptosi(exponent, _INT32_VECTOR)
        biased_exponent = builder.add(integer_exponent, _create_constant(_INT32_VECTOR, bias))
        if integer_type != _INT32_VECTOR:
            biased_exponent = builder.zext(biased_exponent, integer_type)
        bits = builder.shl(biased_exponent, _create_constant(integer_type, mantissa_bit_count))
        return builder.bitcast(bits, args[0].type)

    return vector(vector), generate_code


@intrinsic
def flush_denormals(_: Any, should_flush: Any) -> Any:
    """Set this thread's flush-to-zero mode to `should_flush`. Denormals are slow on many x86 processors."""

    def generate_code(context: Any, builder: Any, _: Any, args: Any) -> None:
        if platform.machine().lower() not in ("x86_64", "amd64"):
            return
        register = cgutils.alloca_once(builder, _INT32)
        pointer = builder.bitcast(register, cgutils.voidptr_t)
        accessor_type = ir.FunctionType(ir.VoidType(), [pointer.type])
        read_mxcsr = cgutils.get_or_insert_function(builder.module, accessor_type, "llvm.x86.sse.stmxcsr")
        write_mxcsr = cgutils.get_or_insert_function(builder.module, accessor_type, "llvm.x86.sse.ldmxcsr")
        builder.call(read_mxcsr, [pointer])
        other_flags = builder.and_(builder.load(register), _INT32(~_FLUSH_TO_ZERO_MASK))
        flush_flag = builder.select(args[0], _INT32(_FLUSH_TO_ZERO_MASK), _INT32(0))
        builder.store(builder.or_(other_flags, flush_flag), register)
        builder.call(write_mxcsr, [pointer])

    return types.void(types.boolean), generate_code
