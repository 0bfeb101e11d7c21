"""List the data files of an analysis, without the backups and copies that would count a locus twice."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from phydeme.data.alignment import Alignment
from phydeme.data.loci import Loci
from phydeme.data.stored import compute_data_digest
from phydeme.errors import InputError
from phydeme.formats.alignment.multilocus import MultilocusFile
from phydeme.formats.text.decoding import FilePath, read_blocks
from phydeme.text_formatting import format_name_list

Source = Loci | Alignment | MultilocusFile | Path  # a Path is a VCF file, whose records are read later

# Hidden files of operating systems and spreadsheets, and the indexes of VCF and FASTA files.
_IGNORED_NAME = re.compile(r"\..*|~\$.*|thumbs\.db|desktop\.ini|.*\.(tbi|csi|fai|gzi)", re.IGNORECASE)
_BACKUP_NAME = re.compile(
    r"#(.+)#|(.+?)(?:\.~\d+~|~|\.(?:bak|bck|backup|old|orig|save|swp|tmp)\.?\d*)", re.IGNORECASE
)
_COPY_KEYWORD = r"(?:copy|kopie|copie|copia|cópia|backup|bak|old|orig|original)"
_COPY_AFFIX = re.compile(
    rf"^{_COPY_KEYWORD} (?:\(\d+\) )?(?:of|von|de) |[ _.-]+{_COPY_KEYWORD}(?:[ _-]?\d+| \(\d+\))?$"
    rf"| ?\([^()]*\b{_COPY_KEYWORD}\b[^()]*\)$",
    re.IGNORECASE,
)
_NUMBER_SUFFIX = re.compile(r" ?\(\d+\)$| \d+$")
# Distinct loci with less data than this can be equal by chance.
_MIN_SITE_COUNT = 50
_MIN_VARIABLE_SITE_COUNT = 3
_MIN_ROW_COUNT = 40


def list_data_files(
    paths: Sequence[FilePath], excluded_files: Sequence[Path]
) -> tuple[list[Path], list[str]]:
    """Return the files and notes. A backup is read only if `paths` names it and not its original."""
    excluded_paths = {path.resolve() for path in excluded_files}
    files: dict[Path, Path] = {}
    for path in map(Path, paths):
        for file in _list_directory(path) if path.is_dir() else [path]:
            resolved_path = file.resolve()
            if resolved_path in files:
                raise InputError(
                    "this file is listed twice, which would duplicate its locus. List it once.", file=file
                )
            if resolved_path not in excluded_paths:
                files[resolved_path] = file

    explicit_paths = set(map(Path, paths))
    retained_files, backup_names = [], []
    for file in files.values():
        match = _BACKUP_NAME.fullmatch(file.name)
        if match and (file not in explicit_paths or file.parent / (match[1] or match[2]) in explicit_paths):
            backup_names.append(file.name)
        else:
            retained_files.append(file)
    notes = [f"Backup files are skipped: {format_name_list(backup_names)}."] if backup_names else []
    if not retained_files:
        raise InputError(" ".join(["there is no data file.", *notes]), file=paths[0] if paths else None)
    return retained_files, notes


def remove_copies(sources: Mapping[Path, Source]) -> tuple[dict[Path, Source], list[str]]:
    """Return the sources without copies, and notes. Of equal files, the shortest name is the original."""
    if len(sources) == 1:
        return dict(sources), []
    files_by_digest: dict[str, Path] = {}
    files_by_stem: dict[tuple[Path, str], Path] = {}
    digests = {file: _compute_digest(source) for file, source in sources.items()}
    originals: dict[Path, Path] = {}
    for file in sorted(sources, key=lambda file: (len(get_stem(file)), len(file.name))):
        # A numeric extension, as in locus.1, distinguishes loci and not formats.
        stem = (file.name if file.suffix[1:].isdecimal() else get_stem(file)).casefold()
        base_stem = _COPY_AFFIX.sub("", stem)
        name_match = files_by_stem.get((file.parent, base_stem))
        is_named_as_copy = name_match is not None and base_stem != stem
        name_match = name_match or files_by_stem.get((file.parent, _NUMBER_SUFFIX.sub("", stem)))
        if name_match and digests[name_match] == digests[file]:
            originals[file] = name_match
        elif digests[file] in files_by_digest and _is_distinctive(sources[file]):
            originals[file] = files_by_digest[digests[file]]
        elif name_match and (is_named_as_copy or _has_shared_sequence(sources[file], sources[name_match])):
            raise InputError(
                f"this seems to be another version of {name_match.name!r}, and the locus would count twice. "
                "Remove the outdated file, or rename this one if it is a different locus.",
                file=file,
            )
        else:
            files_by_digest.setdefault(digests[file], file)
            files_by_stem.setdefault((file.parent, stem), file)
    descriptions = [f"{copy.name} (equal to {original.name})" for copy, original in originals.items()]
    notes = [f"Copies of other files are skipped: {format_name_list(descriptions)}."] if originals else []
    return {file: source for file, source in sources.items() if file not in originals}, notes


def get_stem(file: Path) -> str:
    return Path(file.name.removesuffix(".gz")).stem


def _compute_digest(source: Source) -> str:
    if isinstance(source, Path):
        digest = hashlib.sha256()
        for block in read_blocks(source):
            digest.update(block)
        return digest.hexdigest()
    if isinstance(source, MultilocusFile):
        return " ".join(map(compute_data_digest, source.alignments.values()))
    return compute_data_digest(source)


def _is_distinctive(source: Source) -> bool:
    """Whether `source` has enough data that an equal digest implies a copy."""
    if isinstance(source, Alignment):
        variable_count = int(np.count_nonzero(np.bitwise_and.reduce(source.masks) == 0))
        return source.site_count >= _MIN_SITE_COUNT and variable_count >= _MIN_VARIABLE_SITE_COUNT
    if isinstance(source, Loci):
        return sum(len(locus.populations) for locus in source.loci) >= _MIN_ROW_COUNT
    return True


def _has_shared_sequence(first: Source, second: Source) -> bool:
    """Whether two alignments have a long sequence in common, apart from gaps and ambiguous bases."""
    if not isinstance(first, Alignment) or not isinstance(second, Alignment):
        return False
    common_rows = _collect_unambiguous_rows(first) & _collect_unambiguous_rows(second)
    return any(len(row) >= _MIN_SITE_COUNT for row in common_rows)


def _collect_unambiguous_rows(alignment: Alignment) -> set[bytes]:
    return {row[np.bitwise_count(row) == 1].tobytes() for row in alignment.masks}


def _list_directory(directory: Path) -> list[Path]:
    try:
        files = [
            file
            for file in directory.iterdir()
            if not file.is_dir() and not _IGNORED_NAME.fullmatch(file.name)
        ]
    except OSError as error:
        raise InputError(f"the directory cannot be read: {error.strerror}.", file=directory) from None
    return sorted(files, key=_get_natural_sort_key)


def _get_natural_sort_key(file: Path) -> tuple[list[str | int], str]:
    parts = re.split(r"(\d+)", file.name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], file.name
