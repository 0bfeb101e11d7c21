"""The decorators that turn functions into kernels. Kernels never raise or allocate."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import llvmlite.binding
import numba
from numba.extending import get_cython_function_address

from phydeme.jit.kernel import Kernel

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile `function` on first use, to machine code that all its callers share."""
    return cast(Function, Kernel(function, is_inline=False))


def inline(function: Function) -> Function:
    """A kernel that is merged into each caller: a small one, or one whose loops a constant unrolls."""
    return cast(Function, Kernel(function, is_inline=True))


def inline_ir(function: Function) -> Function:
    """A function whose source is inlined into kernels, and that Python runs as it is.

    It is the only kind that can return references to records. It is compiled again at each call site.
    """
    # Numba's inliner reads the first two. The third types the global name, which is dead after inlining.
    vars(function).update(targetoptions={"inline": "always"}, py_func=function, _numba_type_=numba.none)
    return function


def link_scipy_function(name: str, arguments: int) -> Any:
    """A special function, linked by name: a function pointer would keep its callers out of the cache.

    Cython gives it a last argument, for which kernels pass `np.intc(0)`.
    """
    symbol = f"phydeme_{name}"
    llvmlite.binding.add_symbol(symbol, get_cython_function_address("scipy.special.cython_special", name))
    return numba.types.ExternalFunction(symbol, numba.float64(*[numba.float64] * arguments, numba.intc))
