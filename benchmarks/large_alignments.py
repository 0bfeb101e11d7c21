"""Simulated cases that would take MrBayes hours. A short MrBayes run gives a lower bound on its cost."""

from dataclasses import dataclass
from statistics import fmean

from benchmarks import metrics, mrbayes, phydeme_jobs
from benchmarks.asdsf_stop_rule import MAX_ASDSF
from benchmarks.comparisons import TARGET_ESS, CaseContext, Cost, Row, compute_ess_cost
from benchmarks.runs import BenchmarkError, RunRecord
from benchmarks.simulated_alignment import SimulatedAlignment


@dataclass(frozen=True)
class LargeAlignmentCase:
    alignment: SimulatedAlignment
    generation_count: int
    seed_count: int

    def prepare_case(self, context: CaseContext) -> tuple[list[str], RunRecord | None]:
        """Return phydeme's command-line arguments, and the record of the MrBayes run if there is one."""
        directory = context.peer.cache.directory.parent
        alignment_path = self.alignment.write_nexus(directory)
        commands = self.alignment.mrbayes_commands
        script_path = directory / "block.nex"
        script_path.write_text(f"begin mrbayes;\nexecute '{alignment_path}';\n{commands}\nend;\n")
        job = mrbayes.create_lower_bound_job(alignment_path, commands, self.generation_count, seed=1)
        peer_records = context.peer.collect_records([job])
        return ["run", str(script_path)], peer_records[0] if peer_records else None


def _compute_memory_cost(records: list[RunRecord]) -> Cost | None:
    if not records:
        return None
    return Cost(max(record["megabytes"] for record in records), "memory is the peak RSS of the process")


def _build_memory_row(peer_record: RunRecord | None, phydeme_records: list[RunRecord]) -> Row:
    peer_cost = _compute_memory_cost([peer_record]) if peer_record else None
    return Row("peak MB", peer_cost, _compute_memory_cost(phydeme_records))


class AsdsfComparison(LargeAlignmentCase):
    """CPU seconds to `MAX_ASDSF`. phydeme's ASDSF excludes warm-up draws, and its time includes summaries."""

    def compute_rows(self, context: CaseContext) -> list[Row]:
        arguments, peer_record = self.prepare_case(context)
        phydeme_records = context.phydeme.collect_records(
            phydeme_jobs.create_asdsf_job(arguments, seed)
            for seed in context.phydeme.get_seeds(self.seed_count)
        )
        peer_cost = phydeme_cost = None
        if peer_record:
            asdsf_values = peer_record["asdsf"]
            if min(asdsf_values) <= MAX_ASDSF:
                raise BenchmarkError(
                    f"MrBayes reached an ASDSF of {MAX_ASDSF} within {self.generation_count:,} generations, "
                    "so its time is no lower bound; reduce generation_count"
                )
            derivation = f"after {self.generation_count:,} generations the ASDSF was {asdsf_values[-1]:.2f}"
            peer_cost = Cost(peer_record["sampling_cpu"], derivation, is_lower_bound=True)
        if phydeme_records:
            derivation = ", ".join(
                f"{record['asdsf']:.4f} after {record['cpu']:.0f} CPU s" for record in phydeme_records
            )
            phydeme_cost = Cost(fmean(record["cpu"] for record in phydeme_records), f"ASDSF {derivation}")
        return [
            Row(f"CPU s to ASDSF {MAX_ASDSF}", peer_cost, phydeme_cost),
            _build_memory_row(peer_record, phydeme_records),
        ]


class EssBoundComparison(LargeAlignmentCase):
    """CPU seconds per `TARGET_ESS` of the minimum ESS. phydeme runs until its default stop rule is met.

    MrBayes' bound excludes start-up and burn-in, and counts each distinct value as an effective draw.
    """

    def compute_rows(self, context: CaseContext) -> list[Row]:
        arguments, peer_record = self.prepare_case(context)
        phydeme_records = context.phydeme.collect_records(
            phydeme_jobs.create_ess_job(arguments, 400, seed)
            for seed in context.phydeme.get_seeds(self.seed_count)
        )
        peer_cost = None
        if peer_record:
            value_count = min(peer_record["distinct_values"].values())
            cpu_seconds = peer_record["sampling_cpu"]
            peer_cost = Cost(
                metrics.extrapolate_time_to_ess(TARGET_ESS, cpu_seconds=cpu_seconds, ess=value_count),
                f"extrapolated from {cpu_seconds:.0f} CPU s of sampling, "
                f"in which a parameter had {value_count} distinct values",
                is_lower_bound=True,
            )
        return [
            Row(f"CPU s to ESS {TARGET_ESS}", peer_cost, compute_ess_cost(phydeme_records)),
            _build_memory_row(peer_record, phydeme_records),
        ]
