"""Fault detection. Within `TIMEOUT_SECONDS`, a reader must return or raise an InputError with a location."""

import re
import signal
import traceback
import warnings
from pathlib import Path
from typing import Any

from fuzzing.readers import READERS
from phydeme.errors import InputError

TIMEOUT_SECONDS = 2  # of CPU time
_SEEDS_WITH_PATHS = ("block.nex", "parmfile", "demes.toml", "tree.toml")
_EXTERNAL_PATH_PATTERN = re.compile(rb"(?<!\d)[/\\]|\.\.")  # a path that may be outside the work directory


class _ReaderTimeout(BaseException):
    """Not an Exception, so that no reader catches it."""


def _raise_timeout(*_: Any) -> None:
    raise _ReaderTimeout


def find_fault(path: Path, content: bytes) -> str | None:
    """Replace the seed file `path` by `content`, read it, and return the type and location of any fault."""
    if path.name in _SEEDS_WITH_PATHS and _EXTERNAL_PATH_PATTERN.search(content):
        return None
    path.unlink()  # overwriting would block on disk I/O
    path.write_bytes(content)
    signal.signal(signal.SIGVTALRM, _raise_timeout)
    signal.setitimer(signal.ITIMER_VIRTUAL, TIMEOUT_SECONDS)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", RuntimeWarning)
            READERS[path.name](path)
    except (Exception, _ReaderTimeout) as error:
        if isinstance(error, InputError) and (error.file is not None or "--" in str(error)):
            return None
        frames = [
            frame for frame in traceback.extract_tb(error.__traceback__) if "/phydeme/" in frame.filename
        ]
        return f"{type(error).__name__} in {Path(frames[-1].filename).name}, line {frames[-1].lineno}"
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    return None
