"""Identifying phydeme's files in a directory of version 0.1, which has no manifest.

A file is a result file if the directory's analysis.toml or summary.json implies its name, its content matches
that name's signature, and it was modified at most `MAX_WRITE_DELAY_SECONDS` after the analysis ended.
"""

import json
import re
import tomllib
from contextlib import suppress
from pathlib import Path

import tomli_w

from phydeme.results.storage import output_names
from phydeme.results.storage.file_names import ANALYSIS, CHECKPOINT, DATA, SUMMARY, format_candidate_name
from phydeme.results.storage.output_names import Settings, Signatures

MAX_WRITE_DELAY_SECONDS = 600  # after the checkpoint and summary.json; allows for a report or a slow copy
MAX_SIMULATION_WRITE_SECONDS = 10  # between truth.json and the simulated data files
_MALFORMED_FILE_ERRORS = (OSError, ValueError, KeyError, TypeError, RecursionError)


def is_regular_file(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()


def _has_signature(path: Path, signature: str) -> bool:
    return is_regular_file(path) and bool(re.match(signature.encode(), path.read_bytes(), re.DOTALL))


def _list_analysis_files(directory: Path, settings: Settings, is_comparison: bool) -> Signatures:
    signatures = output_names.list_setup_files()
    if tomli_w.dumps(settings).encode() != (directory / ANALYSIS).read_bytes():  # edited by the user
        del signatures[re.escape(ANALYSIS)]
    if is_comparison:
        return signatures
    return signatures | output_names.list_analysis_files(settings, has_report=True)


def _list_summary_files(directory: Path) -> Signatures:
    """Return the signatures for a comparison, or for a summary of MrBayes' samples."""
    summary = json.loads((directory / SUMMARY).read_bytes())
    if not {"format", "converged", "advice"} <= set(summary):
        return {}
    signatures = output_names.list_summary_files(has_report=True)
    if "models" in summary or "analysis" in summary:
        return signatures
    if match := re.fullmatch(r"Of \d+ runs? of (.+), the first .*", "".join(summary["setup"])):
        signatures |= output_names.list_mrbayes_summary_files(match[1], match[1])
        signatures |= output_names.list_tree_summary_files()
    return signatures


def find_legacy_simulation(directory: Path) -> list[Path]:
    """Return truth.json in `directory`, and the simulated data that were written with it."""
    truth_path = directory / "truth.json"
    if not _has_signature(truth_path, r'\{\n +"seed": \d+,\n +"model": "[^\n]*",\n +"parameters": \{'):
        return []
    is_coalescent = b'\n "loci": {' in truth_path.read_bytes()
    names = ("infile", "dates") if is_coalescent else ("alignment.fasta", "tree.nwk")
    return [
        path
        for path in (truth_path, *(directory / name for name in names))
        if is_regular_file(path)
        and abs(path.stat().st_mtime - truth_path.stat().st_mtime) <= MAX_SIMULATION_WRITE_SECONDS
    ]


def find_legacy_results(directory: Path) -> tuple[list[Path], list[str]]:
    """Return the result files in `directory`, and the names of its candidates' subdirectories."""
    signatures: Signatures = {}
    candidate_names: list[str] = []
    if is_regular_file(directory / SUMMARY):
        with suppress(*_MALFORMED_FILE_ERRORS):
            signatures |= _list_summary_files(directory)
    if (directory / ANALYSIS).is_file() and _has_signature(directory / DATA, output_names.ARCHIVE_SIGNATURE):
        with suppress(*_MALFORMED_FILE_ERRORS):
            settings = tomllib.loads((directory / ANALYSIS).read_text(encoding="utf-8-sig"))
            candidates = settings[{"tree": "model", "demes": "migration"}[settings["analysis"]]]
            if isinstance(candidates, list):
                candidate_names = [
                    format_candidate_name(number, str(name)) for number, name in enumerate(candidates, 1)
                ]
            if settings["runs"] <= 256:
                signatures |= _list_analysis_files(directory, settings, bool(candidate_names))
    if not signatures:
        return [], []
    reference_paths = [directory / name for name in (DATA, CHECKPOINT, SUMMARY)]
    end_time = max(path.stat().st_mtime for path in reference_paths if path.exists())
    deadline = end_time + MAX_WRITE_DELAY_SECONDS
    result_files = [
        path
        for path in directory.iterdir()
        for pattern, signature in signatures.items()
        if re.fullmatch(pattern, path.name)
        and _has_signature(path, signature)
        and (path.name == ANALYSIS or path.stat().st_mtime <= deadline)  # `resume` rewrote ANALYSIS
    ]
    return result_files, candidate_names
