"""Locks on an output directory, which also work on file systems without flock."""

import errno
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from itertools import takewhile
from pathlib import Path

import filelock

from phydeme.errors import InputError

RUN_LOCK = ".lock"
WRITE_LOCK = ".phydeme-write.lock"
RUN_TIMEOUT_SECONDS = 0.5  # allows a second attempt after SoftFileLock has reclaimed a stale marker
WRITE_TIMEOUT_SECONDS = 120
# filelock's built-in fallback covers only ENOSYS. NFS without a lock daemon returns ENOLCK, and some network
# file systems return Linux's kernel-internal ENOTSUPP, which is 524.
FLOCK_UNSUPPORTED_ERRNOS = {errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, 524}


def _remove_if_empty(directory: Path) -> None:
    with suppress(OSError):
        directory.rmdir()


def _remove_lock_file(path: Path) -> None:
    with suppress(OSError):  # Windows cannot unlink an open file; there filelock does so on release
        path.unlink()


@contextmanager
def _hold_lock(path: Path, timeout_seconds: float) -> Iterator[None]:
    """Lock `path`, creating its parent directories. On exit, remove those created that are still empty."""
    directory = path.parent
    marker_path = path.with_name(f"{path.name}.owner")
    if path.is_symlink() or path.is_dir():
        raise InputError(
            "phydeme reserves this name for its lock file. Move it, or choose another --out.", file=path
        )
    message = "another phydeme is writing here. Wait for it, or choose another --out."
    with ExitStack() as stack:
        missing_directories = list(takewhile(lambda ancestor: not os.path.lexists(ancestor), path.parents))
        for ancestor in reversed(missing_directories):
            stack.callback(_remove_if_empty, ancestor)
        directory.mkdir(parents=True, exist_ok=True)
        is_removable = path.name == WRITE_LOCK or not path.exists()  # RUN_LOCK may be a user's file
        try:
            try:
                stack.enter_context(filelock.FileLock(path, timeout_seconds, fallback_to_soft=False))
            except OSError as error:
                if error.errno not in FLOCK_UNSUPPORTED_ERRNOS:
                    raise
                if is_removable:
                    _remove_lock_file(path)
                # A marker can be proved stale only on the host that wrote it.
                message += f" If that process was killed on another host, delete {marker_path}."
                stack.enter_context(filelock.SoftFileLock(marker_path, timeout_seconds))
        except filelock.Timeout:
            raise InputError(message, file=directory) from None
        if is_removable:
            # Unlinked while still held: filelock rejects a lock on an unlinked inode, and retries.
            stack.callback(_remove_lock_file, path)
        yield


def lock_for_run(directory: Path) -> AbstractContextManager[None]:
    """Acquire the exclusive lock for sampling into `directory` or replacing its results."""
    return _hold_lock(directory / RUN_LOCK, RUN_TIMEOUT_SECONDS)


def lock_for_write(directory: Path) -> AbstractContextManager[None]:
    """Serialize single updates of `directory`, since `summarize` may write while an analysis runs."""
    return _hold_lock(directory / WRITE_LOCK, WRITE_TIMEOUT_SECONDS)
