"""The names of a result directory and its files, and atomic writes of single files."""

import os
import re
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import IO

from phydeme.errors import InputError
from phydeme.report.content import REPORT_FILE_NAME

ANALYSIS = "analysis.toml"
DATA = "data.npz"
CHECKPOINT = "checkpoint.npz"
SUMMARY = "summary.json"
SUMMARY_TEXT = "summary.txt"
DRAWS = "draws.npz"
REPORT = REPORT_FILE_NAME
CONSENSUS = "consensus.nwk"
TEMPORARY_NAME = re.compile(r"\.phydeme-[0-9a-f]{16}\.part")

FileContent = bytes | Callable[[IO[bytes]], None]
"""The bytes of a file, or a function that writes them to a seekable stream."""
Files = Mapping[str, FileContent]


def format_candidate_name(number: int, candidate: str) -> str:
    """Return the name of the subdirectory for a comparison's `candidate`. `number` is 1-based."""
    label = re.sub(r"[^A-Za-z0-9+]+", "_", candidate.replace("->", "_to_").replace("*", "x"))
    return f"model{number}-{label.strip('_')[:60]}"


def refuse_symlink(directory: Path) -> None:
    """Raise InputError if the generated path `directory` is a link. An explicit --out may be a link."""
    if directory.is_symlink():
        raise InputError(
            "this is a symbolic link, which phydeme does not write through. "
            "Remove the link, or choose another --out.",
            file=directory,
        )


def choose_default_directory(default_path: Path, force: bool) -> Path:
    """Return `default_path` or, if it exists and `force` is false, the first unused NAME-N.SUFFIX, N >= 2."""
    if force or not os.path.lexists(default_path):
        refuse_symlink(default_path)
        return default_path
    numbered_paths = (default_path.with_stem(f"{default_path.stem}-{number}") for number in count(2))
    return next(path for path in numbered_paths if not os.path.lexists(path))


@contextmanager
def write_temporary_file(destination: Path, content: FileContent) -> Iterator[Path]:
    """Yield a synced sibling file of `destination`. It is deleted on exit unless the caller renamed it."""
    temporary_path = destination.with_name(f".phydeme-{secrets.token_hex(8)}.part")
    try:
        try:
            with temporary_path.open("xb") as file:
                if isinstance(content, bytes):
                    file.write(content)
                else:
                    content(file)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(destination)) from None
        yield temporary_path
    finally:
        temporary_path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Replace `path` atomically, with no ownership check. Result files use `storage.writing`."""
    with write_temporary_file(path, text.encode()) as temporary_path:
        temporary_path.replace(path)
