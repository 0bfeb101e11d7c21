"""Resolution of the paths that input files reference."""

import errno
import os
import unicodedata
from pathlib import Path

from phydeme.errors import InputError
from phydeme.formats.text.decoding import format_excerpt


def find_file(directory: Path, name: str) -> Path:
    """Return `directory / name` or, if it does not exist, its unique match under other systems' path rules.

    Windows separates directories with backslashes, and both Windows and macOS ignore letter case and Unicode
    normalization. Errors carry no location.
    """
    if _is_existing_path(directory / name):
        return directory / name
    path = directory
    for component in Path(name.replace("\\", "/")).parts:
        if _is_existing_path(path / component):
            path /= component
            continue
        matches = [
            entry for entry in _list_entries(path) if _normalize_name(entry) == _normalize_name(component)
        ]
        if len(matches) != 1:
            return directory / name
        path /= matches[0]
    return path


def _is_existing_path(path: Path) -> bool:
    try:
        path.stat()
    except (OSError, ValueError) as error:
        if not isinstance(error, OSError) or error.errno in (errno.ENAMETOOLONG, errno.ELOOP):
            raise InputError(f"{format_excerpt(path.name)} cannot be a file. Correct its path.") from None
        return False
    return True


def _list_entries(directory: Path) -> list[str]:
    return os.listdir(directory) if os.access(directory, os.R_OK) and directory.is_dir() else []  # noqa: PTH208


def _normalize_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
