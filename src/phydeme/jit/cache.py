"""The disk cache of compiled kernels. One that cannot be read or written costs compile time, and no error."""

import hashlib
import os
import pickle
import sys
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import filelock
import llvmlite
import numba
import platformdirs
from numba.core import serialize
from numba.core.registry import cpu_target

from phydeme.jit.fingerprint import compute_digest, compute_file_digest

LOCK_TIMEOUT_SECONDS = 120  # after which a process compiles a kernel itself, since the lock's owner may hang
CHECKSUM_BYTES = hashlib.sha256().digest_size
COMPILER_SOURCES = ("cache.py", "kernel.py", "libraries.py", "pipeline.py", "references.py")


@cache
def get_cache_directory() -> Path:
    """The directory for this Python, Numba, processor and set of compiler settings."""
    root = Path(os.environ.get("PHYDEME_CACHE") or platformdirs.user_cache_dir("phydeme"))
    environment_digest = compute_digest(
        sys.implementation.cache_tag,
        llvmlite.__version__,
        cpu_target.target_context.codegen().magic_tuple(),
        [getattr(numba.config, name) for name in ("BOUNDSCHECK", "OPT")],
        [compute_file_digest(Path(__file__).with_name(name)) for name in COMPILER_SOURCES],
    )
    return root / f"numba-{numba.__version__}-{environment_digest[:12]}"


class CacheEntry:
    def __init__(self, symbol: str):
        self.path = get_cache_directory() / f"{symbol}.pickle"

    def exists(self) -> bool:
        return os.access(self.path, os.R_OK)

    def load(self) -> Any:
        """The saved payload, or None if it is missing or corrupt: machine code is executed unchecked."""
        try:
            content = self.path.read_bytes()
        except OSError:
            return None
        checksum, serialized = content[:CHECKSUM_BYTES], content[CHECKSUM_BYTES:]
        return pickle.loads(serialized) if hashlib.sha256(serialized).digest() == checksum else None

    def save(self, payload: Any) -> None:
        temporary_path = self.path.with_suffix(f".{uuid.uuid4().hex}")
        serialized = serialize.dumps(payload)
        with suppress(OSError):
            try:
                temporary_path.write_bytes(hashlib.sha256(serialized).digest() + serialized)
                temporary_path.replace(self.path)
            finally:
                temporary_path.unlink(missing_ok=True)

    @contextmanager
    def lock(self, timeout_seconds: float = LOCK_TIMEOUT_SECONDS) -> Iterator[bool]:
        """Exclude other processes while a missing entry is compiled. Yields False after `timeout_seconds`.

        Locks are acquired from caller to callee, and kernels are not recursive, so there is no deadlock.
        """
        is_available = True
        with ExitStack() as stack:
            if not self.exists():
                try:
                    self.path.parent.mkdir(parents=True, exist_ok=True)
                    lock_path = self.path.with_suffix(".lock")
                    stack.enter_context(
                        filelock.FileLock(lock_path, is_singleton=True).acquire(timeout_seconds, 0.01)
                    )
                except filelock.Timeout:
                    is_available = False
                except (OSError, NotImplementedError):
                    pass
            yield is_available
