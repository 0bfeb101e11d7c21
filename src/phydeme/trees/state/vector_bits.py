"""Bitwise operations on vectors of unsigned integers, for parsimony."""

import operator
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from phydeme.phylo_likelihood.vector import LANE_COUNT, define_lanewise_operation, define_operator

define_operator(operator.and_, lambda builder, left, right: builder.and_(left, right))
define_operator(operator.or_, lambda builder, left, right: builder.or_(left, right))
clear_bits = define_lanewise_operation(lambda builder, bits, mask: builder.and_(bits, builder.not_(mask)))


@intrinsic
def count_bits(_: Any, vector: Any) -> Any:
    def generate_code(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        word_type = ir.IntType(64)
        vector_type = ir.VectorType(word_type, LANE_COUNT * vector.element_type.bitwidth // 64)

        def call_intrinsic(name: str, return_type: Any, argument: Any) -> Any:
            function_type = ir.FunctionType(return_type, [vector_type])
            symbol = f"llvm.{name}.v{vector_type.count}i64"
            function = cgutils.get_or_insert_function(builder.module, function_type, symbol)
            return builder.call(function, [argument])

        bit_counts = call_intrinsic("ctpop", vector_type, builder.bitcast(arguments[0], vector_type))
        return call_intrinsic("vector.reduce.add", word_type, bit_counts)

    return types.int64(vector), generate_code
