"""The interface of a comparison, which converts both programs' runs into costs. A lower cost is better."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import Protocol

from benchmarks import metrics
from benchmarks.runs import BenchmarkJob, RunCache, RunRecord

TARGET_ESS = 200


@dataclass(frozen=True)
class ProgramRuns:
    """One program's runs on a case."""

    cache: RunCache
    seed_count: int | None

    def get_seeds(self, default_count: int) -> range:
        return range(1, 1 + (self.seed_count or default_count))

    def collect_records(self, jobs: Iterable[BenchmarkJob]) -> list[RunRecord]:
        return self.cache.collect_records(jobs)


@dataclass(frozen=True)
class CaseContext:
    data_directory: Path
    peer: ProgramRuns
    phydeme: ProgramRuns
    reference_cache: RunCache
    reference_run_count: int
    reference_seconds: int


@dataclass(frozen=True)
class Cost:
    value: float
    derivation: str
    """The measurements from which `value` is computed, and any extrapolation."""
    is_lower_bound: bool = False


@dataclass(frozen=True)
class Row:
    metric: str
    peer: Cost | None
    phydeme: Cost | None


class Comparison(Protocol):
    def compute_rows(self, context: CaseContext) -> list[Row]: ...


def compute_mean_cpu_seconds(records: Sequence[RunRecord]) -> float:
    return fmean(record["cpu"] for record in records)


def compute_ess_cost(records: Sequence[RunRecord], name_prefixes: tuple[str, ...] = ("",)) -> Cost | None:
    """Extrapolate from the mean ESS, since the seed with the lowest would dominate a mean of reciprocals."""
    if not records:
        return None
    min_ess_by_seed = [
        min(ess for name, ess in record["ess"].items() if name.startswith(name_prefixes))
        for record in records
    ]
    cpu_seconds = compute_mean_cpu_seconds(records)
    ess_text = ", ".join(f"{ess:.0f}" for ess in min_ess_by_seed)
    return Cost(
        metrics.extrapolate_time_to_ess(TARGET_ESS, cpu_seconds=cpu_seconds, ess=fmean(min_ess_by_seed)),
        f"scaled from {len(records)} x {cpu_seconds:.1f} CPU s with smallest ESS {ess_text}",
    )


def compute_mean_cost(costs: Sequence[float], records: Sequence[RunRecord], comment: str) -> Cost | None:
    if not costs:
        return None
    derivation = f"{len(records)} x {compute_mean_cpu_seconds(records):.1f} CPU s"
    if len(costs) > 1:
        derivation += f", standard error {stdev(costs) / len(costs) ** 0.5:.2g}"
    return Cost(fmean(costs), f"{derivation}; {comment}")
