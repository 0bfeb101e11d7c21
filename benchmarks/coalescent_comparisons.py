"""The comparison with MIGRATE on population sizes and migration rates."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks import metrics, migrate, phydeme_jobs
from benchmarks.comparisons import TARGET_ESS, CaseContext, Cost, Row, compute_ess_cost, compute_mean_cost
from benchmarks.runs import RunRecord
from phydeme import simulate_demes

MIN_RELIABLE_ESS = 20


@dataclass(frozen=True)
class DemesComparison:
    """CPU seconds to `TARGET_ESS`: in the joint posterior for phydeme, and at every locus for MIGRATE."""

    infile: str | Mapping[str, Any]  # a path in the data directory, or the options of `simulate_demes`
    peer_locus_count: int
    peer_step_count: int
    ess: int
    seed_count: int
    marker: migrate.MarkerSettings = migrate.SEQUENCES

    def compute_rows(self, context: CaseContext) -> list[Row]:
        infile_path = self._prepare_infile(context)
        infile_text = infile_path.read_text()
        arguments = [
            *("demes", str(infile_path), "--model", self.marker.phydeme_model),
            *("--theta-prior", f"uniform(0,{self.marker.max_theta})"),
            *("--migration-prior", f"uniform(0,{self.marker.max_migration_rate})"),
        ]
        peer_records = context.peer.collect_records(
            migrate.create_ess_job(
                infile_text, self.marker, self.peer_locus_count, self.peer_step_count, seed
            )
            for seed in context.peer.get_seeds(1)
        )
        phydeme_records = context.phydeme.collect_records(
            phydeme_jobs.create_ess_job(arguments, self.ess, seed)
            for seed in context.phydeme.get_seeds(self.seed_count)
        )
        peer_cost = compute_migrate_cost(peer_records, migrate.count_loci(infile_text))
        phydeme_cost = compute_ess_cost(phydeme_records, ("theta[", "M["))
        return [Row(f"CPU s to ESS {TARGET_ESS}", peer_cost, phydeme_cost)]

    def _prepare_infile(self, context: CaseContext) -> Path:
        if isinstance(self.infile, str):
            return context.data_directory / self.infile
        output_directory = context.phydeme.cache.directory.with_name("data")
        return simulate_demes(**self.infile, seed=1, out=output_directory, force=True) / "infile"


def _compute_length_ratio(score: Mapping[str, float]) -> float:
    """Return the run length that reaches `TARGET_ESS`, as a multiple of the measured run length."""
    sampling_fraction = 1 - score["burn_in"]
    return score["burn_in"] + metrics.extrapolate_time_to_ess(
        TARGET_ESS, cpu_seconds=sampling_fraction, ess=score["ess"]
    )


def compute_migrate_cost(records: Sequence[RunRecord], locus_count: int) -> Cost | None:
    """MIGRATE uses one run length for all loci, so the locus that mixes slowest determines the cost.

    Two assumptions favour MIGRATE: each locus gets its optimal burn-in, and a longer run needs no longer one.
    """
    if not records:
        return None
    costs_by_run = []
    min_ess = math.inf
    for record in records:
        best_scores = [min(scores, key=_compute_length_ratio) for scores in record["loci"]]
        all_loci_seconds = record["cpu"] * locus_count / len(best_scores)
        costs_by_run.append([all_loci_seconds * _compute_length_ratio(score) for score in best_scores])
        min_ess = min(min_ess, *(score["ess"] for score in best_scores))
    warning = ", too small to estimate reliably" if min_ess < MIN_RELIABLE_ESS else ""
    return compute_mean_cost(
        [max(locus_costs) for locus_costs in costs_by_run],
        records,
        f"extrapolated from {len(costs_by_run[0])} of {locus_count} loci "
        f"and a smallest ESS of {min_ess:.0f}{warning}; "
        f"{fmean(map(fmean, costs_by_run)):,.0f} s if each locus had a separate run length",
    )
