"""One command's changes to a result directory and its candidates' subdirectories."""

import threading
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from phydeme.errors import InputError
from phydeme.results.storage.file_names import Files, refuse_symlink
from phydeme.results.storage.legacy import is_regular_file
from phydeme.results.storage.locks import RUN_LOCK, lock_for_run
from phydeme.results.storage.manifest import read_manifest
from phydeme.results.storage.writing import stage_files, write_files


class ResultTransaction:
    """Defers `setup_files` and the removal of `old_results` until the first write.

    All three are then committed together, so a command that fails earlier changes nothing.
    """

    def __init__(self, directory: Path, candidate_directories: Sequence[Path]):
        self.directory = directory
        self.candidate_directories = candidate_directories
        self.setup_files: dict[Path, Files] = {}
        self.old_results: dict[Path, list[str]] = {}
        self.is_committed = False
        self._commit_lock = threading.Lock()  # candidates are sampled in parallel threads

    def write_files(self, directory: Path, files: Files, obsolete_names: Collection[str] = ()) -> None:
        with self._commit_lock:
            if not self.is_committed:
                self._commit(directory, files)
                return
        write_files(directory, files, obsolete_names)

    def _commit(self, first_directory: Path, first_files: Files) -> None:
        directories = dict.fromkeys([self.directory, *self.candidate_directories, *self.old_results])
        candidate_names = [path.name for path in self.candidate_directories]
        with ExitStack() as stack:
            # The stack commits in reverse. The top directory commits first, since it suffices to resume.
            for directory in reversed(directories):
                files = dict(self.setup_files.get(directory, {}))
                if directory == first_directory:
                    files |= first_files
                stack.enter_context(
                    stage_files(
                        directory,
                        files,
                        obsolete_names=self.old_results.get(directory, ()),
                        candidate_names=candidate_names if directory == self.directory else None,
                    )
                )
        self.is_committed = True

    def remove_setup_files(self) -> None:
        for directory, files in self.setup_files.items():
            with stage_files(directory, {}, obsolete_names=files, candidate_names=()):
                pass


@contextmanager
def lock_results(directory: Path, candidate_directories: Sequence[Path]) -> Iterator[ResultTransaction]:
    """Lock `directory` and `candidate_directories`, and yield a transaction on them."""
    with ExitStack() as stack:
        stack.enter_context(lock_for_run(directory))
        for path in candidate_directories:
            refuse_symlink(path)
            stack.enter_context(lock_for_run(path))
        yield ResultTransaction(directory, candidate_directories)


def _remove_empty_candidate(directory: Path) -> None:
    lock_path = directory / RUN_LOCK
    with suppress(OSError):
        if list(directory.iterdir()) == [lock_path] and is_regular_file(lock_path):
            lock_path.unlink()
        directory.rmdir()


@contextmanager
def replace_results(
    directory: Path, output_patterns: Mapping[Path, Iterable[str]], force: bool
) -> Iterator[ResultTransaction]:
    """Lock `directory` for new results. Raise InputError if they conflict with existing files.

    Args:
        output_patterns: For `directory` and each candidate's subdirectory, regular expressions for the names
            of the files that may be written there.
        force: Whether phydeme's earlier results may be removed.
    """
    candidate_directories = [path for path in output_patterns if path != directory]
    with lock_results(directory, candidate_directories) as transaction:
        recorded_paths = [directory / name for name in dict.fromkeys(read_manifest(directory).candidates)]
        obsolete_directories = [
            path
            for path in recorded_paths
            if path not in output_patterns and path.is_dir() and not path.is_symlink()
        ]
        with ExitStack() as stack:
            for path in obsolete_directories:
                stack.enter_context(lock_for_run(path))
            for path in (*output_patterns, *obsolete_directories):
                manifest = read_manifest(path)
                if old_results := manifest.list_results(path):
                    if not force:
                        raise InputError(
                            "this directory holds results. Choose another --out, continue them with "
                            "`phydeme resume`, or replace them with --force.",
                            file=path,
                        )
                    transaction.old_results[path] = old_results
                manifest.refuse_conflicts(path, output_patterns.get(path, ()))
            try:
                yield transaction
            finally:
                stack.close()
                if transaction.is_committed:
                    for path in obsolete_directories:
                        _remove_empty_candidate(path)
