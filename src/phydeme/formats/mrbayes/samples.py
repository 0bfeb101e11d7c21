"""The sample files of MrBayes runs: trees (`.t`) and parameters (`.p`)."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from phydeme.errors import InputError
from phydeme.formats.text.decoding import read_text

_SAMPLE_FILE_NAME = re.compile(r"(?P<prefix>.+?)(?P<tree>\.tree\d+)?(?:\.run(?P<run>\d+))?\.(?P<suffix>[pt])")


def find_sample_files(sources: Sequence[Path]) -> tuple[str, list[Path], list[Path]]:
    """Return the prefix, the `.t` files and the `.p` files of one analysis.

    A single source selects all runs: it is their directory, their prefix or one of the files.
    """
    is_single_source = len(sources) == 1
    candidates = _list_candidate_files(sources[0]) if is_single_source else sources
    matches = [(match, path) for path in candidates if (match := _SAMPLE_FILE_NAME.fullmatch(path.name))]
    if not matches or len(matches) < len(sources):
        raise InputError(
            "there is no analysis.toml here, and no .t or .p file. Specify a phydeme result directory, or "
            "MrBayes' samples.",
            file=sources[0],
        )
    prefixes = {match["prefix"] + (match["tree"] or "") for match, _ in matches if match["suffix"] == "t"}
    if not prefixes:
        prefixes = {match["prefix"] for match, _ in matches}
    if len(prefixes) > 1 and is_single_source:
        raise InputError(
            f"there are samples of {', '.join(sorted(prefixes))}. Specify a file of one analysis.",
            file=sources[0],
        )
    matches.sort(key=lambda item: int(item[0]["run"] or 0))
    tree_files = [path for match, path in matches if match["suffix"] == "t"]
    parameter_files = [path for match, path in matches if match["suffix"] == "p"]
    return min(prefixes), tree_files, parameter_files


def _list_candidate_files(source: Path) -> list[Path]:
    """Return all entries of a directory, or the sample files that share the prefix of `source`."""
    if source.is_dir():
        return sorted(source.iterdir())
    if not source.parent.is_dir():
        return []
    match = _SAMPLE_FILE_NAME.fullmatch(source.name)
    prefix = match["prefix"] if match else source.name
    tree_pattern = re.escape(match["tree"]) if match and match["tree"] else r"(.tree[0-9]+)?"
    pattern = rf"{re.escape(prefix)}((\.run\d+)?\.p|{tree_pattern}(\.run\d+)?\.t)"
    return [path for path in sorted(source.parent.iterdir()) if re.fullmatch(pattern, path.name)]


def read_parameters(path: Path) -> dict[str, NDArray[np.float64]]:
    """Return the columns of a `.p` file. A partially written last line is omitted."""
    *terminated_lines, last_line = read_text(path).split("\n")
    lines = [
        (line_number, line.split())
        for line_number, line in enumerate(terminated_lines, 1)
        if line.strip()[:1] not in ("", "[")
    ]
    if not lines or lines[0][1][0].lower() != "gen":
        raise InputError("this is not a MrBayes .p file, whose header starts with Gen.", file=path)
    (_, header), *rows = lines
    if len(last_line.split()) == len(header) and re.search(r"e[+-]\d\d\s*$", last_line):
        rows.append((len(terminated_lines) + 1, last_line.split()))
    table = np.empty((len(rows), len(header)))
    for values, (line_number, fields) in zip(table, rows, strict=True):
        try:
            values[:] = np.array(fields, float).reshape(len(header))
        except ValueError:
            values[:] = np.nan
        if not np.isfinite(values).all():
            raise InputError(
                f"the row must contain {len(header)} numbers. Correct or remove it.",
                file=path,
                line=line_number,
            )
    return dict(zip(header, table.T, strict=True))
