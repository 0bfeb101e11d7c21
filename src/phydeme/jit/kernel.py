"""A function that is compiled on first use, once for each tuple of parameter types."""

import functools
import inspect
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, NamedTuple

from numba.core import cgutils, event, sigutils, types
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.imputils import lower_builtin
from numba.core.registry import CPUDispatcher, cpu_target
from numba.core.typing.templates import AbstractTemplate, signature

from phydeme.cancellation import current_token
from phydeme.jit.cache import CacheEntry
from phydeme.jit.fingerprint import compute_digest, compute_function_digest, describe_type
from phydeme.jit.libraries import InlineLibrary, MachineCodeLibrary
from phydeme.jit.monitor import COMPILE_EVENT
from phydeme.jit.pipeline import OPTIONS, KernelCompiler, compile_into_library
from phydeme.jit.references import get_parameter_type


class Specialization(NamedTuple):
    library: Any  # its name is the function's symbol
    return_type: Any


class Dependency(NamedTuple):
    """Machine code that must be loaded before its callers. Numba passes these on from callee to caller."""

    kernel: "Kernel"
    parameter_types: tuple[Any, ...]

    def __call__(self) -> None:
        self.kernel.specialize(self.parameter_types)


class Kernel:
    """Both Python and other kernels can call it."""

    def __init__(self, function: Any, is_inline: bool):
        functools.update_wrapper(self, function)
        self.function, self.is_inline = function, is_inline
        self.specializations: dict[tuple[Any, ...], Specialization] = {}

    def __reduce__(self) -> str:
        return self.function.__qualname__

    def __call__(self, *arguments: Any) -> Any:
        current_token.get().raise_if_cancelled()
        return self.dispatcher(*arguments)

    @functools.cached_property
    def dispatcher(self) -> "PythonEntry":
        return PythonEntry(self)

    @functools.cached_property
    def digest(self) -> str:
        return compute_digest(compute_function_digest(self.function), self.is_inline)

    def get_symbol(self, argument_types: tuple[Any, ...]) -> str:
        return f"{self.function.__name__}_{compute_digest(self.digest, *map(describe_type, argument_types))}"

    @functools.cached_property
    def _numba_type_(self) -> types.Function:
        """Makes it callable from a kernel that is being compiled."""
        kernel = self

        class CallTemplate(AbstractTemplate):
            key = kernel

            def generic(self, argument_types: Any, keyword_types: Any) -> Any:
                python_signature = inspect.signature(kernel.function)
                bound_types = python_signature.bind(*argument_types, **keyword_types).args
                parameter_types = tuple(map(get_parameter_type, bound_types))
                return_type = kernel.specialize(parameter_types).return_type
                return signature(return_type, *parameter_types).replace(pysig=python_signature)

        lower_builtin(self, types.VarArg(types.Any))(self._emit_call)
        return types.Function(CallTemplate)

    def _emit_call(self, context: Any, builder: Any, call_signature: Any, arguments: Any) -> Any:
        library = self.specialize(call_signature.args).library
        context.add_linking_libs([library])
        function_type = context.call_conv.get_function_type(call_signature.return_type, call_signature.args)
        callee = cgutils.get_or_insert_function(builder.module, function_type, library.name)
        return emit_checked_call(context, builder, callee, call_signature, arguments)

    def specialize(self, parameter_types: tuple[Any, ...]) -> Specialization:
        if parameter_types not in self.specializations:
            with global_compiler_lock:
                if parameter_types not in self.specializations:
                    self.specializations[parameter_types] = self._load_or_compile(parameter_types)
        return self.specializations[parameter_types]

    def _load_or_compile(self, parameter_types: tuple[Any, ...]) -> Specialization:
        library_class = InlineLibrary if self.is_inline else MachineCodeLibrary
        library = library_class(cpu_target.target_context.codegen(), self.get_symbol(parameter_types))
        library.enable_object_caching()
        cache_entry = CacheEntry(library.name)
        current_token.get().raise_if_cancelled()
        compile_event = nullcontext() if cache_entry.exists() else event.trigger_event(COMPILE_EVENT, self)
        with compile_event, cache_entry.lock():
            if payload := cache_entry.load():
                serialized_library, return_type, dependencies = payload
                for load_dependency in dependencies:
                    load_dependency()
                library.deserialize(serialized_library)
                library._reload_init.update(dependencies)
            else:
                return_type = compile_into_library(self.function, parameter_types, library, self.is_inline)
                cache_entry.save((library.serialize(), return_type, library._reload_init))
        if not self.is_inline:
            library._reload_init = {Dependency(self, parameter_types)}
        return Specialization(library, return_type)


def emit_checked_call(context: Any, builder: Any, callee: Any, call_signature: Any, arguments: Any) -> Any:
    """Call `callee`, and pass on any exception."""
    status, result = context.call_conv.call_function(
        builder, callee, call_signature.return_type, call_signature.args, arguments
    )
    with cgutils.if_unlikely(builder, status.is_error):
        context.call_conv.return_status_propagate(builder, status)
    return result


class PythonEntry(CPUDispatcher):
    """Converts Python's arguments, releases the GIL and calls a kernel."""

    def __init__(self, kernel: Kernel):
        # With `*arguments`, Numba would infer the types in Python at every call.
        names = ", ".join(inspect.signature(kernel.function).parameters)
        call_kernel = eval(f"lambda {names}: __kernel({names})", {"__name__": __name__, "__kernel": kernel})
        super().__init__(call_kernel, targetoptions=OPTIONS | {"nogil": True}, pipeline_class=KernelCompiler)
        self.kernel, self._cache = kernel, _EntryCache(self)

    def get_symbol(self, argument_types: tuple[Any, ...]) -> str:
        return f"call_{self.kernel.get_symbol(argument_types)}"

    def compile(self, call_signature: Any) -> Callable[..., Any]:
        symbol = self.get_symbol(tuple(sigutils.normalize_signature(call_signature)[0]))
        with global_compiler_lock, CacheEntry(symbol).lock():
            self.py_func.__qualname__ = symbol  # Numba's own name for it could recur in another process
            return super().compile(call_signature)


class _EntryCache(NullCache):
    def __init__(self, entry: PythonEntry):
        self.entry = entry

    def load_overload(self, call_signature: Any, target_context: Any) -> CompileResult | None:
        payload = CacheEntry(self.entry.py_func.__qualname__).load()
        target_context.refresh()
        return payload and CompileResult._rebuild(target_context, *payload)

    def save_overload(self, call_signature: Any, compile_result: CompileResult) -> None:
        CacheEntry(self.entry.py_func.__qualname__).save(compile_result._reduce())
