"""Writing a result's summaries and report into its directory, and reading them back."""

import json
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from phydeme.errors import InputError
from phydeme.mcmc.checkpoints.file_format import read_checkpoint, write_checkpoint
from phydeme.mcmc.checkpoints.validation import report_corruption
from phydeme.mcmc.model import ModelSummary
from phydeme.report.comparison import format_comparison
from phydeme.report.plot_data import unpack_plot_data
from phydeme.results.result import Result
from phydeme.results.storage.file_names import (
    CONSENSUS,
    DRAWS,
    REPORT,
    SUMMARY,
    SUMMARY_TEXT,
    FileContent,
    Files,
)
from phydeme.results.storage.writing import write_files
from phydeme.results.summary_migration import migrate_summary

FileWriter = Callable[[Path, Files, Collection[str]], None]  # with the parameters of `write_files`


def format_json(summary: dict[str, Any]) -> str:
    return json.dumps(summary, indent=1, ensure_ascii=False, allow_nan=False) + "\n"


def write_result(
    directory: Path,
    model_summary: ModelSummary,
    full_text: str,
    brief_text: str,
    should_write_report: bool,
    writer: FileWriter = write_files,
) -> Result:
    """Write the summary files, then the report, so that an interrupt during rendering loses only that."""
    files: dict[str, FileContent] = {}
    if "models" not in model_summary.summary:
        files[DRAWS] = lambda file: write_checkpoint(file, model_summary.plot_data)
    texts = {**model_summary.files, SUMMARY_TEXT: full_text, SUMMARY: format_json(model_summary.summary)}
    files |= {name: text.encode() for name, text in texts.items()}
    writer(directory, files, [REPORT])  # an older report would contradict the new summary
    result = Result(
        directory,
        model_summary.summary,
        brief_text,
        unpack_plot_data(model_summary.plot_data),
        texts.get(CONSENSUS),
    )
    if should_write_report:
        from phydeme.report.page import format_page

        html = format_page(directory.resolve().name, result.summary, result.plot_data)
        writer(directory, {REPORT: html.encode()}, ())
    return result


def write_comparison(
    directory: Path, comparison: dict[str, Any], should_write_report: bool, writer: FileWriter = write_files
) -> Result:
    text = format_comparison(comparison)
    return write_result(directory, ModelSummary(comparison), text, text, should_write_report, writer)


def read_summary(directory: Path, *required_keys: str) -> dict[str, Any]:
    """Read summary.json in `directory`. Unless it is a comparison's, it must have `required_keys`."""
    try:
        summary = json.loads((directory / SUMMARY).read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError, RecursionError):
        summary = None
    if not isinstance(summary, dict) or not ("models" in summary or summary.keys() >= set(required_keys)):
        raise InputError(
            f"there is no {SUMMARY} from phydeme here. Specify a finished result directory.", file=directory
        )
    with report_corruption(directory / SUMMARY):
        return migrate_summary(summary)


def _read_candidate_summary(directory: Path, row: dict[str, Any]) -> dict[str, Any]:
    """Read the summary in `directory`, which must be of the analysis that a comparison's `row` describes."""
    summary = read_summary(directory, "data_digest")
    if "models" in summary or summary.get("seed") != row["seed"]:
        raise InputError(
            "this is no longer the analysis that was compared. Run the comparison again.", file=directory
        )
    return summary


def read_summaries(source: Path | Result) -> dict[str, dict[str, Any]]:
    """Return the summary of an analysis, or those of a comparison's candidates, keyed by directory."""
    if isinstance(source, Result):
        directory, summary = source.folder, source.summary
    else:
        directory, summary = source, read_summary(source, "data_digest")
    if "data_digest" in summary:
        return {str(directory): summary}
    if "models" not in summary:
        raise InputError("a summary of MrBayes' samples has no evidence to compare.", file=directory)
    if not summary["models"]:
        raise InputError("these candidates are not finished. Continue with `phydeme resume`.", file=directory)
    if isinstance(source, Result):
        return {str(candidate.folder): candidate.summary for candidate in source.candidates.values()}
    with report_corruption(directory / SUMMARY):
        rows_by_path = {directory / row["folder"]: row for row in summary["models"]}
        return {str(path): _read_candidate_summary(path, row) for path, row in rows_by_path.items()}


def _load_candidate(directory: Path, row: dict[str, Any]) -> Result | InputError:
    try:
        _read_candidate_summary(directory, row)
        return load_result(directory)
    except InputError as error:
        return error


def load_result(directory: Path) -> Result:
    """Read all files eagerly, so that later changes to `directory` do not affect the result."""
    summary = read_summary(directory, "converged", "diagnostics", "parameters")
    is_comparison = "models" in summary
    required_names = [SUMMARY_TEXT] if is_comparison else [SUMMARY_TEXT, DRAWS]
    for name in required_names:
        if not (directory / name).is_file():
            raise InputError(f"{name} is missing. Write it again with `phydeme summarize`.", file=directory)
    text = (directory / SUMMARY_TEXT).read_text(encoding="utf-8", errors="replace")
    if is_comparison:
        with report_corruption(directory / SUMMARY):
            rows = summary["models"]
            candidates = {row["name"]: _load_candidate(directory / row["folder"], row) for row in rows}
        return Result(directory, summary, text, _candidates=candidates)
    with report_corruption(directory / DRAWS):
        plot_data = unpack_plot_data(read_checkpoint(directory / DRAWS))
    consensus = None
    if "splits" in summary and (directory / CONSENSUS).is_file():
        consensus = (directory / CONSENSUS).read_text(encoding="utf-8", errors="replace")
    return Result(directory, summary, text, plot_data, consensus)
