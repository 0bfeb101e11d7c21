"""Summaries and diagnostics of MrBayes sample files."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from phydeme.config.options import Analysis, MrBayesFiles
from phydeme.errors import InputError, locate_errors
from phydeme.formats.mrbayes.samples import find_sample_files, read_parameters
from phydeme.formats.nexus.tree_files import read_trees
from phydeme.jit.array_types import Floats
from phydeme.mcmc.diagnostics import MIN_DRAW_COUNT, compute_required_length_ratio, compute_trace_criteria
from phydeme.mcmc.model import Arrays, ModelSummary
from phydeme.report.content import format_count
from phydeme.report.text import format_parameter_rows, format_recommendations
from phydeme.results.result import Result
from phydeme.results.storage.file_names import choose_default_directory
from phydeme.results.storage.output_names import (
    list_mrbayes_summary_files,
    list_summary_files,
    list_tree_summary_files,
)
from phydeme.results.storage.transaction import replace_results
from phydeme.results.summary import convert_to_json_types, describe_parameter
from phydeme.results.summary_files import write_result
from phydeme.text_formatting import format_table
from phydeme.trees.convergence import compute_split_criteria
from phydeme.trees.model.constraints import compute_split_lengths, resolve_polytomies
from phydeme.trees.summary.mrbayes_files import format_parameter_table, format_tree_files
from phydeme.trees.summary.tree_summary import TreeSample, summarize_trees
from phydeme.version import SUMMARY_FORMAT, __version__

DEFAULT_BURN_IN = 0.25  # as in MrBayes
NON_PARAMETER_PREFIXES = ("gen", "lnpr", "gtrsubmodel", "aamodel")  # of columns in a .p file


def _select_retained_rows(draw_counts: Sequence[int], burn_in: float, file: Path) -> slice:
    """Select an even number of the rows after `burn_in` that all runs have. Runs may be unfinished."""
    draw_count = min(draw_counts)
    retained_count = (draw_count - int(burn_in * draw_count)) // 2 * 2
    if retained_count < 2 * MIN_DRAW_COUNT:
        raise InputError(
            f"{retained_count} draws per run remain after burn-in. At least {2 * MIN_DRAW_COUNT} are needed.",
            file=file,
        )
    return slice(draw_count - retained_count, draw_count)


def _split_single_run(trace: Floats) -> Floats:
    return trace if len(trace) > 1 else trace.reshape(2, -1, *trace.shape[2:])


def _read_tree_draws(paths: Sequence[Path], burn_in: float) -> tuple[tuple[str, ...], Arrays]:
    runs = [read_trees(path) for path in paths]
    rng = np.random.default_rng(0)
    taxa = runs[0][0].taxa
    retained_rows = _select_retained_rows([len(run) for run in runs], burn_in, paths[0])
    run_parents, run_lengths = [], []
    for path, run in zip(paths, runs, strict=True):
        with locate_errors(path, None):
            if set(run[0].taxa) != set(taxa) or len(taxa) < 3:
                raise InputError(f"the trees need the same taxa as those of {paths[0].name}, and at least 3.")
            trees = [
                resolve_polytomies(compute_split_lengths(tree, taxa), len(taxa), rng)
                for tree in run[retained_rows]
            ]
            if any(np.isnan(lengths[:-1]).any() for _, lengths in trees):
                raise InputError(
                    "a tree has a polytomy, or a branch without a length. Pass unmodified MrBayes samples."
                )
        run_parents.append([parents for parents, _ in trees])
        run_lengths.append([lengths for _, lengths in trees])
    return taxa, {
        "parents": _split_single_run(np.array(run_parents).astype(np.int32)),
        "lengths": _split_single_run(np.array(run_lengths)),
    }


def _read_traces(paths: Sequence[Path], burn_in: float) -> tuple[dict[str, Floats], int]:
    """Return the non-constant traces as [run, draw], including burn-in, and the burn-in row count."""
    runs = [read_parameters(path) for path in paths]
    for path, run in zip(paths, runs, strict=True):
        if run.keys() != runs[0].keys():
            raise InputError(
                f"its columns differ from those of {paths[0].name}. Give runs of one analysis.", file=path
            )
    retained_rows = _select_retained_rows([len(next(iter(run.values()))) for run in runs], burn_in, paths[0])
    traces = {}
    for name in runs[0]:
        trace = np.stack([run[name][: retained_rows.stop] for run in runs])
        if np.ptp(trace[:, retained_rows]) and not name.lower().startswith(NON_PARAMETER_PREFIXES):
            traces[name] = trace
    return traces, retained_rows.start


def summarize_samples(
    sources: Sequence[Path], burn_in: float | None, out: Path | str | None, force: bool, report: bool
) -> Result:
    """Summarize the MrBayes files in `sources` into the directory `out`. The sources are not modified."""
    if burn_in is None:
        burn_in = DEFAULT_BURN_IN
    prefix, tree_paths, trace_paths = find_sample_files(sources)
    if not 0 <= burn_in <= 0.9:
        raise InputError(f"--burn-in {burn_in}: give a fraction from 0 to 0.9.")
    model_summary = ModelSummary()
    full_traces, burn_in_count = _read_traces(trace_paths, burn_in) if trace_paths else ({}, 0)
    traces = {name: _split_single_run(trace[:, burn_in_count:]) for name, trace in full_traces.items()}
    criteria = compute_trace_criteria(traces, Analysis.ess)
    if tree_paths:
        taxa, draws = _read_tree_draws(tree_paths, burn_in)
        sample = TreeSample(draws, taxa, 1)
        model_summary = summarize_trees(sample)
        criteria += compute_split_criteria(sample.splits, Analysis.ess)
        model_summary.files |= format_tree_files(sample, MrBayesFiles(prefix))
    if traces:
        model_summary.files[f"{prefix}.pstat"] = format_parameter_table(
            {name: traces[name] for name in traces if name.lower() != "lnl"}
        )
    run_count = max(len(tree_paths), len(trace_paths))
    recommendations = [
        criterion.recommendation for criterion in criteria if criterion.required_length_ratio > 1
    ]
    summary = {
        "format": SUMMARY_FORMAT,
        "version": __version__,
        "converged": compute_required_length_ratio(criteria) <= 1,
        "advice": recommendations,
        "setup": [f"Of {format_count(run_count, 'run')} of {prefix}, the first {burn_in:.0%} was discarded."],
        "diagnostics": {criterion.name: criterion.summary for criterion in criteria},
        "parameters": {name: describe_parameter(trace) for name, trace in traces.items()},
    }
    model_summary.summary = summary = convert_to_json_types(summary | model_summary.summary)
    model_summary.plot_data |= {"traces": full_traces, "burn_in": burn_in_count}
    status = "Converged" if summary["converged"] else "NOT CONVERGED"
    lines = [f"{status}: {format_count(run_count, 'run')} of {prefix}, without the first {burn_in:.0%}.", ""]
    if traces:
        lines += [*format_table(format_parameter_rows(summary["parameters"])), ""]
    text = "\n".join([*lines, *model_summary.lines, *format_recommendations(recommendations)]) + "\n"
    directory = Path(out or choose_default_directory(Path(f"{prefix}.summary"), force))
    if any(directory.resolve() == path.parent.resolve() for path in (*tree_paths, *trace_paths)):
        raise InputError("this directory contains the MrBayes samples. Choose another --out.", file=directory)
    patterns = (
        list_summary_files(report) | list_tree_summary_files() | list_mrbayes_summary_files(prefix, prefix)
    )
    with replace_results(directory, {directory: patterns}, force) as transaction:
        return write_result(directory, model_summary, text, text, report, transaction.write_files)
