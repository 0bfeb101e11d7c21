"""End-to-end benchmarks without a peer: the first run, the Python API, and the speed-up on two workers."""

import filecmp
import json
import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.comparisons import CaseContext, Cost, Row
from benchmarks.phydeme_jobs import EXPECTED_STATUSES
from benchmarks.runs import BenchmarkError, BenchmarkJob, RunRecord, measure_command
from phydeme import simulate_demes

PHYDEME_COMMAND = sys.executable, "-m", "phydeme"
COMMON_OPTIONS = "--seed", "1", "--out", "result", "--force"


def _create_job(name: str, command: Sequence[str], repeat_count: int = 1) -> BenchmarkJob:
    """Run `command` `repeat_count` times and record the last run, so that an earlier one can compile."""

    def measure_run(directory: Path) -> RunRecord:
        for _ in range(repeat_count - 1):
            measure_command(command, directory, EXPECTED_STATUSES)
        return measure_command(command, directory, EXPECTED_STATUSES)

    return BenchmarkJob(name, shlex.join(command), measure_run)


def _build_first_run_command(arguments: Sequence[str]) -> list[str]:
    """The kernel cache is in the job's directory, which is initially empty."""
    options = *COMMON_OPTIONS, "--workers", "1", "--no-report"
    return ["env", "PHYDEME_CACHE=cache", *PHYDEME_COMMAND, *arguments, *options]


@dataclass(frozen=True)
class FirstRunBenchmark:
    """A very short analysis of each type with an empty kernel cache, and one of a second marker type."""

    arguments_by_name: Mapping[str, Sequence[str]]
    sequence_infile: str
    microsatellite_simulation: Mapping[str, Any]  # the options of `simulate_demes`

    def compute_rows(self, context: CaseContext) -> list[Row]:
        jobs_by_label = {
            name: _create_job(name, _build_first_run_command(arguments))
            for name, arguments in self.arguments_by_name.items()
        }
        jobs_by_label["microsatellites after sequences"] = self._create_second_marker_job()
        return [
            Row(f"CPU s of a first run, {label}", None, Cost(record["cpu"], ""))
            for label, job in jobs_by_label.items()
            for record in context.phydeme.collect_records([job])
        ]

    def _create_second_marker_job(self) -> BenchmarkJob:
        """Measure the first microsatellite run with a cache that contains only the sequence kernels."""
        sequence_command = _build_first_run_command(["demes", self.sequence_infile, "--steps", "100"])
        microsatellite_command = _build_first_run_command(["demes", "data/infile", "--steps", "100"])

        def measure_run(directory: Path) -> RunRecord:
            # The simulation runs in this process, so it adds no kernels to the job's cache.
            simulate_demes(**self.microsatellite_simulation, seed=1, out=directory / "data")
            measure_command(sequence_command, directory, EXPECTED_STATUSES)
            return measure_command(microsatellite_command, directory, EXPECTED_STATUSES)

        settings = (
            f"{self.microsatellite_simulation}\n"
            f"{shlex.join(sequence_command)}\n{shlex.join(microsatellite_command)}"
        )
        return BenchmarkJob("second-marker", settings, measure_run)


@dataclass(frozen=True)
class ApiBenchmark:
    """The same analysis from the command line and from Python, with cached kernels."""

    alignment_path: str

    def compute_rows(self, context: CaseContext) -> list[Row]:
        call = f"phydeme.tree({self.alignment_path!r}, seed=1, out='result', force=True, workers=1)"
        commands = {
            "command": (*PHYDEME_COMMAND, "tree", self.alignment_path, *COMMON_OPTIONS, "--workers", "1"),
            "Python": (sys.executable, "-c", f"import phydeme; {call}"),
        }
        return [
            Row(f"CPU s to the report, {name}", None, Cost(record["cpu"], ""))
            for name, command in commands.items()
            for record in context.phydeme.collect_records([_create_job(name, command, repeat_count=2)])
        ]


@dataclass(frozen=True)
class WorkerBenchmark:
    """Measures wall time, so it needs two idle cores."""

    subcommand: str
    data_path: str
    options: Sequence[str]

    def compute_rows(self, context: CaseContext) -> list[Row]:
        data_path = context.data_directory / self.data_path
        command = [*PHYDEME_COMMAND, self.subcommand, str(data_path), *self.options, *COMMON_OPTIONS]
        worker_counts = "1", "2"
        jobs = [_create_job("compile", [*command, "--max-time", "0.5s"])]
        jobs += [_create_job(count, [*command, "--workers", count]) for count in worker_counts]
        records = context.phydeme.collect_records(jobs)
        if len(records) < len(jobs):
            return []
        result_directories = [context.phydeme.cache.directory / count / "result" for count in worker_counts]
        for trace_path in result_directories[0].glob("run*"):
            if not filecmp.cmp(trace_path, result_directories[1] / trace_path.name, shallow=False):
                raise BenchmarkError(f"{trace_path.name} differs between --workers 1 and --workers 2")
        summaries = [json.loads((directory / "summary.json").read_text()) for directory in result_directories]
        wall_seconds = {
            "the command": [record["clock"] for record in records[1:]],
            "sampling": [summary["seconds"] for summary in summaries],
        }
        rows = []
        for name, (serial_seconds, parallel_seconds) in wall_seconds.items():
            cost = Cost(
                serial_seconds / parallel_seconds, f"{serial_seconds:.1f} s and {parallel_seconds:.1f} s"
            )
            rows.append(Row(f"speed-up of {name} on two workers", None, cost))
        return rows
