"""The record of the files that phydeme wrote into a directory.

phydeme owns a file only while it is a regular file whose checksum the manifest lists. The manifest is
untrusted input, so its names are validated: none can refer to a path outside the directory.
"""

import hashlib
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

import pydantic

from phydeme.errors import InputError
from phydeme.results.storage.file_names import write_text
from phydeme.results.storage.legacy import find_legacy_results, find_legacy_simulation, is_regular_file
from phydeme.results.storage.locks import RUN_LOCK

MANIFEST = ".phydeme-manifest.json"


def validate_file_name(name: str) -> str:
    """Raise InputError unless `name` is a single path component that phydeme does not reserve."""
    is_reserved = name in ("", "..", RUN_LOCK) or name.startswith(".phydeme-")
    if is_reserved or Path(name).name != name or re.search(r"[\\\x00]", name):
        raise InputError(f"{name!r} is not a valid name for an output file.")
    return name


def compute_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class FileRecord(pydantic.BaseModel):
    sha256: list[str]  # of the current and the previous content, since a crash can precede the rename
    is_result: bool = True  # false for simulated data, examples and exports, which no analysis removes


class Manifest(pydantic.BaseModel):
    format: Literal[1] = 1
    files: dict[Annotated[str, pydantic.AfterValidator(validate_file_name)], FileRecord] = {}
    candidates: list[Annotated[str, pydantic.Field(pattern=r"^model[0-9]+-[A-Za-z0-9+_]*$")]] = []

    def get_verified_checksum(self, path: Path) -> str | None:
        """Return the checksum of `path` if the manifest lists it, and otherwise None."""
        if path.name not in self.files or not is_regular_file(path):
            return None
        checksum = compute_checksum(path)
        return checksum if checksum in self.files[path.name].sha256 else None

    def list_results(self, directory: Path) -> list[str]:
        """Return the names of the unmodified result files in `directory`."""
        return [
            name
            for name, record in self.files.items()
            if record.is_result and self.get_verified_checksum(directory / name)
        ]

    def require_replaceable(self, path: Path) -> str:
        """Return the checksum of the existing `path`, or raise InputError if phydeme does not own it."""
        if checksum := self.get_verified_checksum(path):
            return checksum
        cause = "phydeme has no record of writing this file"
        if path.is_symlink():
            cause = "this is a symbolic link"
        elif path.name in self.files:
            cause = "this file has changed since phydeme wrote it"
        raise InputError(
            f"{cause}, so it is not overwritten, even with --force. Move or delete it, or write to another "
            "directory.",
            file=path,
        )

    def refuse_conflicts(self, directory: Path, patterns: Iterable[str]) -> None:
        """Raise InputError if a file that phydeme does not own matches one of `patterns`."""
        pattern = re.compile("|".join(patterns))
        for path in sorted(directory.iterdir()):
            if pattern.fullmatch(path.name):
                self.require_replaceable(path)


def read_manifest(directory: Path) -> Manifest:
    path = directory / MANIFEST
    if not os.path.lexists(path):
        result_files, candidate_names = find_legacy_results(directory)
        records = {file.name: FileRecord(sha256=[compute_checksum(file)]) for file in result_files}
        for file in find_legacy_simulation(directory):
            records[file.name] = FileRecord(sha256=[compute_checksum(file)], is_result=False)
        return Manifest(files=records, candidates=candidate_names)
    try:
        return Manifest.model_validate_json(path.read_bytes() if is_regular_file(path) else b"")
    except pydantic.ValidationError:
        raise InputError(
            "the manifest is damaged, or from a newer phydeme. Delete it, or choose another --out.", file=path
        ) from None


def write_manifest(directory: Path, manifest: Manifest) -> None:
    if manifest.files or manifest.candidates:
        write_text(directory / MANIFEST, manifest.model_dump_json(indent=1) + "\n")
    else:
        (directory / MANIFEST).unlink(missing_ok=True)
