"""Numba's compiler, without the passes for language features that kernels do not use."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from numba.core import compiler, typed_passes, untyped_passes
from numba.core.compiler_machinery import PassManager
from numba.core.registry import cpu_target

# Kernels never allocate, so they need no reference counting, and an array slice costs nothing to pass.
OPTIONS: dict[str, Any] = {"nopython": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
COMPILE_GC_THRESHOLD = 200_000  # allocations between collections


class _MemoizedTypingContext:
    """Type inference resolves every operation again in each of its iterations, and in every kernel."""

    def __init__(self, typing_context: Any):
        self._typing_context = typing_context
        self._signatures: dict[Any, Any] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._typing_context, name)

    def _resolve(self, method_name: str, *arguments: Any) -> Any:
        key = (
            method_name,
            *(tuple(value.items()) if isinstance(value, dict) else value for value in arguments),
        )
        if (call_signature := self._signatures.get(key)) is None:
            call_signature = self._signatures[key] = getattr(self._typing_context, method_name)(*arguments)
        return call_signature

    def resolve_function_type(self, function: Any, argument_types: Any, keyword_types: Any) -> Any:
        return self._resolve("resolve_function_type", function, tuple(argument_types), dict(keyword_types))

    def resolve_setitem(self, target_type: Any, index_type: Any, value_type: Any) -> Any:
        return self._resolve("resolve_setitem", target_type, index_type, value_type)


_TYPING_CONTEXT = _MemoizedTypingContext(cpu_target.typing_context)


class KernelCompiler(compiler.CompilerBase):
    """Without reference counting, variables need no deletion either, so that pass is left out too."""

    def define_pipelines(self) -> list[PassManager]:
        pass_manager = PassManager("kernel")
        for compiler_pass in (
            untyped_passes.TranslateByteCode,
            untyped_passes.FixupArgs,
            untyped_passes.IRProcessing,
            untyped_passes.GenericRewrites,
            untyped_passes.InlineInlinables,
            untyped_passes.ReconstructSSA,
            typed_passes.NopythonTypeInference,
            typed_passes.PreLowerStripPhis,
            typed_passes.NativeLowering,
            typed_passes.NoPythonBackend,
        ):
            pass_manager.add_pass(compiler_pass)
        pass_manager.finalize()
        return [pass_manager]


@contextmanager
def _defer_garbage_collection() -> Iterator[None]:
    """The compiler creates millions of objects, and scanning them would take a tenth of its time."""
    thresholds = gc.get_threshold()
    gc.set_threshold(COMPILE_GC_THRESHOLD)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


@_defer_garbage_collection()
def compile_into_library(
    function: Callable[..., Any], parameter_types: tuple[Any, ...], library: Any, is_inline: bool
) -> Any:
    """Lower `function` into `library` and finalize that. Returns the function's return type."""
    flags = compiler.Flags()
    cpu_target.options.parse_as_flags(flags, OPTIONS | {"no_cpython_wrapper": True, "forceinline": is_inline})
    flags.no_compile = True
    contexts = _TYPING_CONTEXT, cpu_target.target_context
    compile_result = compiler.compile_extra(
        *contexts, function, parameter_types, None, flags, {}, library, KernelCompiler
    )
    library.finalize()
    return compile_result.signature.return_type
