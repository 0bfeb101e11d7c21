"""Compilation on several cores. Numba compiles one function at a time in a process, so this starts others.

They communicate through the cache alone: each takes the next kernel whose cache entry is not locked.
"""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from numba.core.compiler_lock import global_compiler_lock

from phydeme.jit.cache import CacheEntry, get_cache_directory

CompileRequest = tuple[Any, tuple[Any, ...]]  # a kernel and its parameter types
MIN_KERNELS_PER_PROCESS = 3  # starting a process costs as much as compiling a small kernel and its callees
compile_process_count: ContextVar[int] = ContextVar("compile_process_count", default=1)


def _compile_unclaimed(requests: Sequence[CompileRequest]) -> None:
    for kernel, parameter_types in requests:
        cache_entry = CacheEntry(kernel.get_symbol(parameter_types))
        # The locks are acquired in the same order as in Kernel.specialize, so threads cannot deadlock.
        with global_compiler_lock, cache_entry.lock(timeout_seconds=0) as is_available:
            if is_available and not cache_entry.exists():
                kernel.specialize(parameter_types)


@contextmanager
def start_compile_process(requests: Sequence[CompileRequest]) -> Iterator[subprocess.Popen[bytes]]:
    """The process is killed at the exit. If it fails, its kernels are merely missing from the cache."""
    python_path = os.pathsep.join(entry for entry in sys.path if isinstance(entry, str))  # as imports do
    environment = os.environ | {"PYTHONPATH": python_path, "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-P", "-m", __name__]
    with tempfile.TemporaryFile() as request_file:
        pickle.dump(requests, request_file)
        request_file.seek(0)
        with subprocess.Popen(
            command, stdin=request_file, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=environment
        ) as process:
            try:
                yield process
            finally:
                process.kill()


def _is_cache_writable() -> bool:
    with suppress(OSError):
        get_cache_directory().mkdir(parents=True, exist_ok=True)
    return os.access(get_cache_directory(), os.W_OK)


def compile_kernels(requests: Sequence[CompileRequest]) -> None:
    """Compile or load every requested kernel, in up to `compile_process_count` processes."""
    missing = [
        (kernel, parameter_types)
        for kernel, parameter_types in requests
        if parameter_types not in kernel.specializations
        and not CacheEntry(kernel.get_symbol(parameter_types)).exists()
    ]
    process_count = min(compile_process_count.get(), len(missing) // MIN_KERNELS_PER_PROCESS)
    with ExitStack() as stack:
        if process_count > 1 and _is_cache_writable():
            for process_index in range(1, process_count):
                # Neighbouring kernels share callees, so each process starts in a different part of the list.
                first_index = process_index * len(missing) // process_count
                with suppress(OSError):
                    stack.enter_context(
                        start_compile_process([*missing[first_index:], *missing[:first_index]])
                    )
        _compile_unclaimed(missing)
        for kernel, parameter_types in requests:
            kernel.specialize(parameter_types)


if __name__ == "__main__":
    _compile_unclaimed(pickle.load(sys.stdin.buffer))
