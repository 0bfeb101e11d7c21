"""Digests of everything that determines a kernel's machine code, and of nothing else.

A function's digest covers its bytecode and the values that its global names are bound to, recursively. So it
follows every callee and constant, however it was imported, and ignores docstrings, comments and file paths.
"""

import dis
import hashlib
import inspect
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba.core.extending import _Intrinsic
from numba.core.types import Type, containers

from phydeme.jit.references import TupleReference


def compute_digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


@cache
def compute_file_digest(path: Path) -> str:
    return compute_digest(path.read_bytes())


@cache
def compute_function_digest(function: Any) -> str:
    return compute_digest(_describe_function(function))


def describe_type(numba_type: Type) -> object:
    """Numba's name of a type, with the field names of named tuples, which that name omits."""
    if isinstance(numba_type, TupleReference):
        return "reference", describe_type(numba_type.tuple_type)
    if isinstance(numba_type, containers.BaseNamedTuple):
        return _describe_value(numba_type.instance_class), [describe_type(field) for field in numba_type]
    if isinstance(numba_type, containers.BaseTuple):
        return [describe_type(field) for field in numba_type]
    return str(numba_type)


def _walk_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _walk_code(constant)


def _describe_function(function: Any) -> list[object]:
    parts: list[object] = [function.__module__, function.__qualname__, _describe_value(function.__defaults__)]
    for code in _walk_code(function.__code__):
        constants = [
            None if isinstance(constant, CodeType) or constant == function.__doc__ else constant
            for constant in code.co_consts
        ]
        parts += [code.co_code, code.co_names, code.co_varnames[: code.co_argcount], constants]
        parts += map(_describe_value, _find_global_values(code, function.__globals__))
    return parts + [_describe_value(cell.cell_contents) for cell in function.__closure__ or ()]


def _find_global_values(code: CodeType, namespace: dict[str, Any]) -> Iterator[Any]:
    """The value of each global name that `code` loads, and of each attribute that it loads from a module."""
    value = None
    for instruction in dis.get_instructions(code):
        if instruction.opname == "LOAD_GLOBAL":
            value = namespace.get(instruction.argval)  # None for a builtin
        elif instruction.opname in ("LOAD_ATTR", "LOAD_METHOD") and isinstance(value, ModuleType):
            value = getattr(value, instruction.argval)
        elif instruction.opname != "EXTENDED_ARG":
            value = None
        if value is not None:
            yield value


def _describe_value(value: Any) -> object:
    if hasattr(value, "py_func"):  # inlined as source
        return compute_function_digest(value.py_func)
    if hasattr(value, "specializations"):  # a Kernel, whose module imports this one
        return value.digest
    if isinstance(value, _Intrinsic):
        # Its module can also register types and operators, which no global name leads to.
        return value._name, compute_file_digest(Path(inspect.getfile(value._defn)))
    if isinstance(value, np.ndarray):
        return value.dtype.descr, value.shape, value.tobytes()
    if isinstance(value, tuple | list):
        return [_describe_value(element) for element in value]
    if isinstance(value, ModuleType):
        return value.__name__
    if isinstance(value, type | FunctionType):
        return value.__module__, value.__qualname__, getattr(value, "_fields", None)
    return repr(value)
