"""The agreement and the cost of both programs on the same mrbayes block."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from benchmarks import metrics, mrbayes, phydeme_jobs
from benchmarks.comparisons import (
    TARGET_ESS,
    CaseContext,
    Cost,
    Row,
    compute_ess_cost,
    compute_mean_cpu_seconds,
)
from benchmarks.runs import RunRecord

# These commands are removed from an example file, so that its embedded analysis does not start.
RUN_COMMAND_PATTERN = re.compile(r"^\s*(mcmc|sump|sumt)\b[^;\]]*;", re.MULTILINE)


def _pool_means(records: Sequence[RunRecord], name: str) -> tuple[float, float]:
    """Return the mean of the parameter `name` over `records`, and its standard error."""
    means, errors = zip(*(record["means"][name] for record in records), strict=True)
    return fmean(means), math.hypot(*errors) / len(errors)


def _pool_splits(records: Sequence[RunRecord]) -> metrics.SplitTable:
    return metrics.pool_split_tables([record["splits"] for record in records])


def _describe_agreement(peer_records: Sequence[RunRecord], phydeme_records: Sequence[RunRecord]) -> str:
    z_scores = {}
    for name in set.intersection(*(set(record["means"]) for record in (*peer_records, *phydeme_records))):
        peer_mean, peer_error = _pool_means(peer_records, name)
        phydeme_mean, phydeme_error = _pool_means(phydeme_records, name)
        z_scores[name] = abs(peer_mean - phydeme_mean) / math.hypot(peer_error, phydeme_error)
    differences = metrics.compute_split_differences(_pool_splits(peer_records), _pool_splits(phydeme_records))
    worst_name = max(z_scores, key=z_scores.__getitem__)
    return (
        f"splits differ by at most {differences.max():.3f}; {len(z_scores)} means "
        f"differ by an RMS of {metrics.compute_rms(list(z_scores.values())):.1f} standard errors, "
        f"and at most {z_scores[worst_name]:.1f}, for {worst_name}"
    )


@dataclass(frozen=True)
class BlockComparison:
    """The split error is each program's variance: between seeds for phydeme, and between runs for MrBayes.

    So neither a difference between the models nor a bias common to MrBayes' runs adds to MrBayes' cost.
    """

    alignment_path: str
    commands: str
    generation_count: int
    cpu_seconds: int
    seed_count: int = 3

    def compute_rows(self, context: CaseContext) -> list[Row]:
        directory = context.phydeme.cache.directory
        directory.mkdir(parents=True, exist_ok=True)
        alignment_path = directory / "data.nex"
        alignment_text = (context.data_directory / self.alignment_path).read_text()
        alignment_path.write_text(RUN_COMMAND_PATTERN.sub("", alignment_text))
        script_path = directory / "block.nex"
        script_path.write_text(f"begin mrbayes;\nexecute '{alignment_path}';\n{self.commands}\nend;\n")
        peer_records = context.peer.collect_records(
            mrbayes.create_posterior_job(alignment_path, self.commands, self.generation_count, seed)
            for seed in context.peer.get_seeds(1)
        )
        phydeme_records = context.phydeme.collect_records(
            phydeme_jobs.create_posterior_job(["run", str(script_path)], self.cpu_seconds, seed)
            for seed in context.phydeme.get_seeds(self.seed_count)
        )
        ess_row = Row(
            f"CPU s to ESS {TARGET_ESS}", compute_ess_cost(peer_records), compute_ess_cost(phydeme_records)
        )
        if not peer_records or len(phydeme_records) < 2:
            return [ess_row]
        mean_splits = _pool_splits(phydeme_records)
        sum_of_squares = sum(
            metrics.compute_squared_split_error(record["splits"], mean_splits) for record in phydeme_records
        )
        phydeme_variance = sum_of_squares / (len(phydeme_records) - 1)
        peer_variance = fmean(record["split_variance"] for record in peer_records)
        peer_cost = Cost(
            compute_mean_cpu_seconds(peer_records) * peer_variance,
            _describe_agreement(peer_records, phydeme_records),
        )
        phydeme_cost = Cost(
            compute_mean_cpu_seconds(phydeme_records) * phydeme_variance,
            f"split variance {phydeme_variance:.2g}, against {peer_variance:.2g}",
        )
        return [ess_row, Row("CPU s x squared split error", peer_cost, phydeme_cost)]
