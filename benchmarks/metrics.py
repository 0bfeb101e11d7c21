"""The efficiency metrics: split errors, effective sample sizes, and their extrapolation in CPU time."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from arviz_stats.base import array_stats

SplitTable = dict[str, float]
"""The probability of each split, keyed by `format_split_name`."""


def format_split_name(side_without_first_taxon: Iterable[str]) -> str:
    return ",".join(sorted(side_without_first_taxon))


def compute_split_differences(first: SplitTable, second: SplitTable) -> np.ndarray:
    """Return the absolute differences over the splits of both tables. An absent split has probability 0."""
    splits = sorted(first.keys() | second.keys())
    return np.abs([first.get(split, 0) - second.get(split, 0) for split in splits])


def compute_squared_split_error(estimate: SplitTable, reference: SplitTable) -> float:
    return float(np.sum(compute_split_differences(estimate, reference) ** 2))


def pool_split_tables(tables: Sequence[SplitTable]) -> SplitTable:
    """Return the mean of `tables`, which are from runs of equal length."""
    return {
        split: sum(table.get(split, 0) for table in tables) / len(tables) for split in set().union(*tables)
    }


def compute_bulk_ess(runs: Sequence[Mapping[str, np.ndarray]]) -> dict[str, float]:
    """Return the bulk ESS of each parameter over all `runs`, which have equal length."""
    return {
        name: float(array_stats.ess(np.stack([run[name] for run in runs]), method="bulk")) for name in runs[0]
    }


def _read_traces(paths: Sequence[Path], burn_in_count: int) -> list[dict[str, np.ndarray]]:
    runs = []
    for path in paths:
        _comment, header, *rows = path.read_text().splitlines()
        columns = zip(header.split("\t"), np.loadtxt(rows[burn_in_count:], unpack=True), strict=True)
        runs.append({name: column for name, column in columns if name not in ("Gen", "LnL", "LnPr")})
    return runs


def compute_trace_ess(paths: Sequence[Path], burn_in_count: int) -> dict[str, float]:
    """Return the bulk ESS of each parameter in the `.p` files of a MrBayes or phydeme analysis."""
    return compute_bulk_ess(_read_traces(paths, burn_in_count))


def compute_trace_means(paths: Sequence[Path], burn_in_count: int) -> dict[str, tuple[float, float]]:
    """Return the mean of each non-constant parameter, and its Monte Carlo standard error."""
    runs = _read_traces(paths, burn_in_count)
    traces = {name: np.stack([run[name] for run in runs]) for name in runs[0]}
    return {
        name: (float(trace.mean()), float(array_stats.mcse(trace)))
        for name, trace in traces.items()
        if np.ptp(trace)
    }


def count_distinct_values(paths: Sequence[Path]) -> dict[str, int]:
    """Count each parameter's distinct values, summed over runs: an upper bound on a random walk's ESS."""
    runs = _read_traces(paths, 0)
    return {name: sum(len(np.unique(run[name])) for run in runs) for name in runs[0]}


def extrapolate_time_to_ess(target_ess: float, *, cpu_seconds: float, ess: float) -> float:
    """Assume that ESS is proportional to CPU time."""
    return cpu_seconds * target_ess / ess


def extrapolate_time_to_error(target_error: float, *, cpu_seconds: float, error: float) -> float:
    """Assume that Monte Carlo variance is inversely proportional to CPU time."""
    return cpu_seconds * (error / target_error) ** 2


def compute_rms(values: Sequence[float]) -> float:
    return float(np.sqrt(np.mean(np.square(values))))
