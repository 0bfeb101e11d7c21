"""Updating one directory: all new files are on disk before any old one is replaced or removed."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from phydeme.errors import InputError, locate_errors
from phydeme.results.storage.file_names import TEMPORARY_NAME, Files, write_temporary_file
from phydeme.results.storage.legacy import is_regular_file
from phydeme.results.storage.locks import lock_for_write
from phydeme.results.storage.manifest import (
    MANIFEST,
    FileRecord,
    compute_checksum,
    read_manifest,
    validate_file_name,
    write_manifest,
)


@contextmanager
def stage_files(
    directory: Path,
    files: Files,
    *,
    obsolete_names: Collection[str] = (),
    candidate_names: Sequence[str] | None = None,
    is_result: bool = True,
) -> Iterator[None]:
    """Write `files` under temporary names, and commit them when the block ends without an exception.

    Args:
        files: Content by name. They are renamed to their final names in this order.
        obsolete_names: Files to delete in the commit, if phydeme owns them.
        candidate_names: The new list of candidates' subdirectories, or None to leave it unchanged.
        is_result: Whether a later analysis with --force may remove `files`.
    """
    with locate_errors(directory, None):
        paths = [directory / validate_file_name(name) for name in files]
    with lock_for_write(directory), ExitStack() as stack:
        manifest = read_manifest(directory)
        had_manifest = (directory / MANIFEST).exists()
        previous_checksums = {
            path.name: manifest.require_replaceable(path) for path in paths if os.path.lexists(path)
        }
        removable_names = [
            name for name in obsolete_names if manifest.get_verified_checksum(directory / name)
        ]
        for path in directory.glob(".phydeme-*"):
            if TEMPORARY_NAME.fullmatch(path.name) and is_regular_file(path):  # left by a killed process
                path.unlink()
        temporary_paths = {
            path: stack.enter_context(write_temporary_file(path, files[path.name])) for path in paths
        }
        for path, temporary_path in temporary_paths.items():
            checksums = [compute_checksum(temporary_path)]
            if path.name in previous_checksums:
                checksums.append(previous_checksums[path.name])
            manifest.files[path.name] = FileRecord(sha256=checksums, is_result=is_result)
        manifest.candidates = list(dict.fromkeys([*manifest.candidates, *(candidate_names or ())]))
        write_manifest(directory, manifest)
        try:
            yield
        except BaseException:
            if not had_manifest:
                (directory / MANIFEST).unlink(missing_ok=True)
            raise
        for name in removable_names:  # first, so that a crash cannot mix old and new results
            (directory / name).unlink()
        for path, temporary_path in temporary_paths.items():
            temporary_path.replace(path)
        if removable_names or candidate_names is not None:
            manifest.files = {
                name: record for name, record in manifest.files.items() if (directory / name).exists()
            }
            if candidate_names is not None:
                manifest.candidates = list(candidate_names)
            write_manifest(directory, manifest)


def write_files(directory: Path, files: Files, obsolete_names: Collection[str] = ()) -> None:
    """Write and commit result files. See `stage_files`."""
    with stage_files(directory, files, obsolete_names=obsolete_names):
        pass


def write_standalone_files(directory: Path, files: Mapping[str, bytes], force: bool) -> Path:
    """Write simulated data, examples or exports: all of `files` or, on a conflict, none."""
    manifest = read_manifest(directory)
    changed_files = dict(files)
    for name, content in files.items():
        path = directory / name
        if not os.path.lexists(path):
            continue
        if is_regular_file(path) and path.read_bytes() == content:
            del changed_files[name]
        else:
            manifest.require_replaceable(path)
        if not force:
            raise InputError("the file exists. Choose another --out, or replace it with --force.", file=path)
    with stage_files(directory, changed_files, is_result=False):
        return directory


def adopt_file(path: Path) -> None:
    """Record the regular file `path` in the manifest, such as a checkpoint restored from a backup."""
    with lock_for_write(path.parent):
        manifest = read_manifest(path.parent)
        if is_regular_file(path) and not manifest.get_verified_checksum(path):
            manifest.files[path.name] = FileRecord(sha256=[compute_checksum(path)])
            write_manifest(path.parent, manifest)
