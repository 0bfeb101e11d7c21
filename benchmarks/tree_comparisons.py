"""Comparisons with MrBayes on split probabilities, continuous parameters and the marginal likelihood."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev

from benchmarks import metrics, mrbayes, phydeme_jobs
from benchmarks.comparisons import (
    TARGET_ESS,
    CaseContext,
    Cost,
    Row,
    compute_ess_cost,
    compute_mean_cost,
    compute_mean_cpu_seconds,
)
from benchmarks.runs import BenchmarkError, RunRecord

TARGET_ERROR = 0.25  # of the log marginal likelihood
FIRST_REFERENCE_SEED = 10**6  # above the seed of any scored run, or their errors would be correlated


@dataclass(frozen=True)
class TreeDataSet:
    """A NEXUS alignment, and one model with its priors in each program's syntax."""

    alignment_path: str
    mrbayes_model: str
    phydeme_options: tuple[str, ...]

    def build_arguments(self, data_directory: Path) -> list[str]:
        return ["tree", str(data_directory / self.alignment_path), *self.phydeme_options]

    def list_peer_settings(
        self, generation_count: int, unheated_generation_count: int
    ) -> list[tuple[str, str, int]]:
        """Return (label suffix, model, generation count) for MrBayes' defaults and, optionally, one chain."""
        settings = [("", self.mrbayes_model, generation_count)]
        if unheated_generation_count:
            unheated_model = self.mrbayes_model + mrbayes.UNHEATED_SUFFIX
            settings.append((", nchains=1", unheated_model, unheated_generation_count))
        return settings


@dataclass(frozen=True)
class TopologyComparison:
    """CPU seconds times the summed squared error of the split probabilities, averaged over seeds."""

    data_set: TreeDataSet
    generation_count: int
    table_tolerance: float
    """The maximum difference between the reference runs and the published table: its error plus 0.02."""
    unheated_generation_count: int = 0
    """For a second row, in which MrBayes has `nchains=1`."""
    cpu_seconds: int = 20
    seed_count: int = 10

    def compute_rows(self, context: CaseContext) -> list[Row]:
        alignment_path = context.data_directory / self.data_set.alignment_path
        arguments = self.data_set.build_arguments(context.data_directory)
        reference, reference_description = self._build_reference_splits(context)
        settings = self.data_set.list_peer_settings(self.generation_count, self.unheated_generation_count)
        peer_records_by_label = {
            label: context.peer.collect_records(
                mrbayes.create_splits_job(alignment_path, model, generation_count, seed)
                for seed in context.peer.get_seeds(self.seed_count)
            )
            for label, model, generation_count in settings
        }
        phydeme_records = context.phydeme.collect_records(
            phydeme_jobs.create_splits_job(arguments, self.cpu_seconds, seed)
            for seed in context.phydeme.get_seeds(self.seed_count)
        )

        def compute_cost(records: Sequence[RunRecord]) -> Cost | None:
            costs = [
                record["cpu"] * metrics.compute_squared_split_error(record["splits"], reference)
                for record in records
            ]
            return compute_mean_cost(costs, records, f"against {reference_description}")

        return [
            Row(f"CPU s x squared split error{label}", compute_cost(records), compute_cost(phydeme_records))
            for label, records in peer_records_by_label.items()
        ]

    def _build_reference_splits(self, context: CaseContext) -> tuple[metrics.SplitTable, str]:
        """Return the reference split probabilities, and a description of their source."""
        table_path = (context.data_directory / self.data_set.alignment_path).with_suffix(".splits.tsv")
        with table_path.open() as table_file:
            published_splits = {
                metrics.format_split_name(row["taxa"].split(",")): float(row["frequency"])
                for row in csv.DictReader(table_file, delimiter="\t")
            }
        arguments = self.data_set.build_arguments(context.data_directory)
        records = context.reference_cache.collect_records(
            phydeme_jobs.create_splits_job(arguments, context.reference_seconds, FIRST_REFERENCE_SEED + index)
            for index in range(context.reference_run_count)
        )
        if not records:
            return published_splits, "the published table, since there are no reference runs"
        pooled_splits = metrics.pool_split_tables([record["splits"] for record in records])
        max_difference = metrics.compute_split_differences(pooled_splits, published_splits).max()
        if max_difference > self.table_tolerance:
            raise BenchmarkError(
                f"the reference runs differ from the published splits by {max_difference:.3f}, which exceeds "
                f"the tolerance {self.table_tolerance}; increase --reference-runs"
            )
        return (
            pooled_splits,
            f"{len(records)} pooled long runs, at most {max_difference:.3f} from the published table",
        )


@dataclass(frozen=True)
class TreeParameterComparison:
    """CPU seconds per `TARGET_ESS` of the minimum bulk ESS."""

    data_set: TreeDataSet
    generation_count: int
    unheated_generation_count: int = 0
    ess: int = 2000
    seed_count: int = 3

    def compute_rows(self, context: CaseContext) -> list[Row]:
        alignment_path = context.data_directory / self.data_set.alignment_path
        settings = self.data_set.list_peer_settings(self.generation_count, self.unheated_generation_count)
        peer_records_by_label = {
            label: context.peer.collect_records(
                mrbayes.create_ess_job(alignment_path, model, generation_count, seed)
                for seed in context.peer.get_seeds(self.seed_count)
            )
            for label, model, generation_count in settings
        }
        phydeme_records = context.phydeme.collect_records(
            phydeme_jobs.create_ess_job(self.data_set.build_arguments(context.data_directory), self.ess, seed)
            for seed in context.phydeme.get_seeds(self.seed_count)
        )
        return [
            Row(
                f"CPU s to ESS {TARGET_ESS}{label}",
                compute_ess_cost(records),
                compute_ess_cost(phydeme_records),
            )
            for label, records in peer_records_by_label.items()
        ]


@dataclass(frozen=True)
class EvidenceComparison:
    """CPU seconds to an error of 0.25 in the log marginal likelihood, which is 16 x CPU seconds x variance.

    Short stepping-stone runs do not equilibrate at each power. That bias decreases faster than the Monte
    Carlo error, so extrapolation overstates MrBayes' cost. The second row uses published long runs instead.
    """

    data_set: TreeDataSet
    generation_count: int
    log_evidence: float
    published_sd: float
    """Of MrBayes' estimate over single runs of `published_generation_count` generations, with 4 chains."""
    published_generation_count: int = 10_000_000
    peer_seed_count: int = 4
    seed_count: int = 3

    def compute_rows(self, context: CaseContext) -> list[Row]:
        alignment_path = context.data_directory / self.data_set.alignment_path
        arguments = self.data_set.build_arguments(context.data_directory)
        peer_records = context.peer.collect_records(
            mrbayes.create_evidence_job(
                alignment_path, self.data_set.mrbayes_model, self.generation_count, seed
            )
            for seed in context.peer.get_seeds(self.peer_seed_count)
        )
        phydeme_records = context.phydeme.collect_records(
            phydeme_jobs.create_evidence_job(arguments, TARGET_ERROR, seed)
            for seed in context.phydeme.get_seeds(self.seed_count)
        )
        short_cost, published_cost = self.compute_peer_costs(peer_records) if peer_records else (None, None)
        phydeme_cost = self.compute_phydeme_cost(phydeme_records) if phydeme_records else None
        metric = f"CPU s to error {TARGET_ERROR}"
        return [
            Row(f"{metric}, short ss", short_cost, phydeme_cost),
            Row(f"{metric}, published ss", published_cost, phydeme_cost),
        ]

    def compute_peer_costs(self, records: Sequence[RunRecord]) -> tuple[Cost, Cost]:
        """Return the costs extrapolated from the short runs in `records`, and from the published runs."""
        errors = [value - self.log_evidence for record in records for value in record["evidence"]]
        rms_error = metrics.compute_rms(errors)
        run_seconds = sum(record["cpu"] for record in records) / len(errors)
        long_run_seconds = run_seconds * self.published_generation_count / self.generation_count
        short_cost = Cost(
            metrics.extrapolate_time_to_error(TARGET_ERROR, cpu_seconds=run_seconds, error=rms_error),
            f"extrapolated from {len(errors)} runs of {run_seconds:.1f} CPU s with RMS error {rms_error:.2f} "
            f"(bias {fmean(errors):+.2f}, SD {stdev(errors):.2f}); any bias inflates this",
        )
        published_cost = Cost(
            metrics.extrapolate_time_to_error(
                TARGET_ERROR, cpu_seconds=long_run_seconds, error=self.published_sd
            ),
            f"extrapolated from the published SD of {self.published_sd} for a run "
            f"that would take {long_run_seconds:,.0f} CPU s here",
        )
        return short_cost, published_cost

    def compute_phydeme_cost(self, records: Sequence[RunRecord]) -> Cost:
        """Use the larger of the reported and the observed error, so that underreporting it has no benefit."""
        reported_error = metrics.compute_rms([record["se"] for record in records])
        observed_error = metrics.compute_rms([record["evidence"] - self.log_evidence for record in records])
        error = max(reported_error, observed_error)
        cpu_seconds = compute_mean_cpu_seconds(records)
        return Cost(
            metrics.extrapolate_time_to_error(TARGET_ERROR, cpu_seconds=cpu_seconds, error=error),
            f"scaled from {len(records)} x {cpu_seconds:.1f} CPU s by the larger of "
            f"reported error {reported_error:.2f} and RMS error {observed_error:.2f}",
        )
