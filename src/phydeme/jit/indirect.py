"""Calls through a table of addresses, so that the caller is compiled without knowing its callees."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import typeof
from numba.core import cgutils, types
from numba.core.typing.templates import signature
from numba.extending import intrinsic

from phydeme.jit.fingerprint import compute_digest, describe_type
from phydeme.jit.kernel import Kernel, emit_checked_call
from phydeme.jit.references import PinnedTuple, get_parameter_type

# Addresses are valid in one process only, so these records must never be saved.
INDIRECT_CALL = np.dtype(
    [
        ("function_address", np.int64),  # 0 until a kernel is bound
        ("workspace_address", np.int64),  # of a named tuple that only the callee knows the type of
        ("signature_id", np.int64),
    ]
)


def get_parameter_types(*arguments: Any) -> tuple[Any, ...]:
    return tuple(get_parameter_type(typeof(argument)) for argument in arguments)


def _compute_signature_id(return_type: Any, parameter_types: tuple[Any, ...]) -> int:
    return int(compute_digest(*map(describe_type, (return_type, *parameter_types)))[:15], 16)


def bind_call(call: Any, kernel: Any, parameter_types: tuple[Any, ...], workspace: PinnedTuple) -> None:
    """Point the INDIRECT_CALL record `call` at `kernel`, whose last parameter receives `workspace`."""
    assert isinstance(kernel, Kernel) and not kernel.is_inline, f"{kernel.__name__} must be a @kernel"
    library, return_type = kernel.specialize((*parameter_types, typeof(workspace)))
    call["function_address"], call["workspace_address"] = library.get_address(), workspace.address
    call["signature_id"] = _compute_signature_id(return_type, parameter_types)


def define_indirect_call(return_type: Any) -> Callable[..., Any]:
    """A function for kernels: given an INDIRECT_CALL record and arguments, it calls the bound kernel.

    The call raises TypeError if the record is unbound, or its kernel has other parameter types or return
    type.
    """

    @intrinsic
    def call_indirectly(_: Any, call_type: Any, *argument_types: Any) -> Any:
        parameter_types = tuple(map(get_parameter_type, argument_types))
        callee_signature = signature(return_type, *parameter_types, types.voidptr)

        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            function_address, workspace_address, signature_id = (
                builder.load(
                    cgutils.get_record_member(builder, values[0], call_type.offset(name), ir.IntType(64))
                )
                for name in INDIRECT_CALL.names or ()
            )
            expected_id = signature_id.type(_compute_signature_id(return_type, parameter_types))
            with cgutils.if_unlikely(builder, builder.icmp_signed("!=", signature_id, expected_id)):
                message = f"the bound kernel must return {return_type}, and take the caller's argument types"
                context.call_conv.return_user_exc(builder, TypeError, (message,))
            function_type = context.call_conv.get_function_type(return_type, callee_signature.args)
            callee = builder.inttoptr(function_address, function_type.as_pointer())
            workspace = builder.inttoptr(workspace_address, cgutils.voidptr_t)
            arguments = [*cgutils.unpack_tuple(builder, values[1]), workspace]
            return emit_checked_call(context, builder, callee, callee_signature, arguments)

        return return_type(call_type, types.StarArgTuple(parameter_types)), emit

    return call_indirectly
