"""Summary files with the names and formats of MrBayes' `sumt` and `sump` output."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from phydeme.config.options import MrBayesFiles
from phydeme.formats.nexus.tree_output import NEXUS_FOOTER, format_taxa_block
from phydeme.jit.array_types import Floats
from phydeme.mcmc.diagnostics import compute_ess, import_arviz_statistics
from phydeme.trees.state.consensus import select_compatible_splits
from phydeme.trees.summary.tree_summary import CREDIBLE_LEVEL, TreeSample


def _format_cell(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:.6e}" if np.isfinite(value) else "NA"


def _format_table(header: str, rows: Iterable[Sequence[object]]) -> str:
    return "".join("\t".join(map(_format_cell, row)) + "\n" for row in (header.split(), *rows))


def _compute_statistics(values: Floats) -> list[float]:
    """Return the mean, variance, lower and upper HDI bounds, and median of `values`."""
    if len(values) > 1:
        variance = values.var(ddof=1)
        lower_bound, upper_bound = import_arviz_statistics().hdi(values, CREDIBLE_LEVEL)
    else:
        variance = values.var()
        lower_bound = upper_bound = values[0]
    return [values.mean(), variance, float(lower_bound), float(upper_bound), float(np.median(values))]


def _compute_psrf(runs: Sequence[Floats]) -> float:
    """Compute Gelman and Rubin's potential scale reduction factor from the runs with at least 2 values."""
    runs = [run for run in runs if len(run) > 1]
    within_variance = np.mean([run.var(ddof=1) for run in runs]) if len(runs) > 1 else 0
    if not within_variance:
        return np.nan
    between_variance = np.var([run.mean() for run in runs], ddof=1)
    mean_length = np.mean([len(run) for run in runs])
    return float(
        np.sqrt((mean_length - 1) / mean_length + (1 + 1 / len(runs)) * between_variance / within_variance)
    )


def format_parameter_table(traces: Mapping[str, Floats]) -> str:
    """Format the `.pstat` file from [run, draw] `traces`. Submodel indices are categorical, and omitted."""
    rows = []
    for name, trace in traces.items():
        if name.startswith(("gtrsubmodel", "aamodel")):
            continue
        ess_by_run = [compute_ess(run[None], "mean") for run in trace]
        statistics = _compute_statistics(trace.ravel())
        psrf = _compute_psrf(list(trace))
        rows.append([name, *statistics, min(ess_by_run), float(np.mean(ess_by_run)), psrf])
    return _format_table("Parameter Mean Variance Lower Upper Median minESS avgESS PSRF", rows)


def _format_consensus_file(sample: TreeSample, split_indices: Sequence[int], options: MrBayesFiles) -> str:
    """Format the `.con.tre` file. `options.simple` writes the tree with and without probability labels."""
    tree_name = "con_all_compat" if options.all_compatible else "con_50_majrule"
    if not options.simple:
        return sample.format_consensus(tree_name, split_indices)[0]
    tree_lines = (
        f"   tree {tree_name} = {sample.format_consensus(tree_name, split_indices, has_labels)[1]}"
        for has_labels in (True, False)
    )
    return f"{format_taxa_block(sample.taxa)}begin trees;\n{''.join(tree_lines)}{NEXUS_FOOTER}"


def _format_partition_table(clade_masks: Iterable[int], tip_count: int) -> str:
    """Format the `.parts` file, in which `*` marks the taxa of each clade."""
    patterns = [f"{mask:0{tip_count}b}"[::-1].replace("0", ".").replace("1", "*") for mask in clade_masks]
    return _format_table("ID Partition", enumerate(patterns, 1))


def _format_split_table(sample: TreeSample, split_indices: list[int]) -> str:
    """Format the `.tstat` file, with statistics of each split's frequency across runs."""
    rows = []
    for branch_number, frequencies in enumerate(
        sample.splits.run_frequencies[split_indices], len(sample.taxa) + 1
    ):
        standard_deviation = frequencies.std(ddof=1) if len(frequencies) > 1 else 0.0
        statistics = frequencies.mean(), standard_deviation, frequencies.min(), frequencies.max()
        observation_count = round(frequencies.sum() * sample.splits.draw_count)
        rows.append([branch_number, "", observation_count, *statistics, np.count_nonzero(frequencies)])
    return _format_table("ID #obs Probability(=s) Stddev(s) Min(s) Max(s) Nruns", rows)


def _format_branch_length_table(sample: TreeSample, branch_indices: Iterable[int]) -> str:
    """Format the `.vstat` file, with statistics of each branch's length."""
    rows = []
    for branch_number, branch_index in enumerate(branch_indices, 1):
        lengths = sample.get_branch_lengths(branch_index)
        tree_indices, _ = sample.locate_branch(branch_index)
        run_indices = tree_indices // sample.splits.draw_count
        runs = [lengths[run_indices == run_index] for run_index in np.unique(run_indices)]
        statistics = _compute_statistics(lengths)
        rows.append([f"length[{branch_number}]", *statistics, _compute_psrf(runs), len(runs)])
    return _format_table("Parameter Mean Variance CredInt_Lower CredInt_Upper Median PSRF Nruns", rows)


def format_tree_files(sample: TreeSample, options: MrBayesFiles) -> dict[str, str]:
    """Return the contents of the `sumt` files, keyed by file name.

    Branches are numbered from 1: first the tips, then the splits in order of decreasing probability.
    """
    tip_count = len(sample.taxa)
    split_masks = sample.split_masks
    consensus_indices = (
        select_compatible_splits(split_masks, tip_count)
        if options.all_compatible
        else sample.majority_split_indices
    )
    max_frequencies = sample.splits.run_frequencies[: len(split_masks)].max(axis=1)
    frequent_indices = np.flatnonzero(max_frequencies >= options.smallest_split).tolist()
    reported_indices = sorted({*frequent_indices, *consensus_indices})
    mask_by_branch = {0: (1 << tip_count) - 2}  # every mask is the side of a split without the first taxon
    mask_by_branch |= {tip_index: 1 << tip_index for tip_index in range(1, tip_count)}
    mask_by_branch |= {tip_count + split_index: split_masks[split_index] for split_index in reported_indices}
    partition_table = _format_partition_table(mask_by_branch.values(), tip_count)
    split_table = _format_split_table(sample, reported_indices)
    contents_by_name: dict[str, str] = {}
    for set_suffix, set_sample in sample.iterate_length_sets():
        stem = f"{options.trees_prefix or options.prefix}{set_suffix}"
        contents_by_name |= {
            f"{stem}.con.tre": _format_consensus_file(set_sample, consensus_indices, options),
            f"{stem}.parts": partition_table,
            f"{stem}.tstat": split_table,
            f"{stem}.vstat": _format_branch_length_table(set_sample, mask_by_branch),
            f"{stem}.trprobs": sample.credible_set[1],
        }
    return contents_by_name


def format_summary_files(
    sample: TreeSample, traces: Mapping[str, Floats], options: MrBayesFiles
) -> dict[str, str]:
    """Return the contents of the `sumt` and `sump` files, keyed by file name."""
    return format_tree_files(sample, options) | {
        f"{options.parameters_prefix or options.prefix}.pstat": format_parameter_table(traces)
    }
