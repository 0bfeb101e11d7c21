"""Jobs that run phydeme on one core, with its kernels cached."""

import json
import math
import shlex
import sys
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.asdsf_stop_rule import MAX_ASDSF
from benchmarks.metrics import compute_trace_ess, compute_trace_means, format_split_name
from benchmarks.runs import BenchmarkError, BenchmarkJob, RunRecord, measure_command
from phydeme.jit.cache import get_cache_directory

EXPECTED_STATUSES = 0, 3  # converged, and stopped by the time limit
UNREACHABLE_ESS = 10**9

Summary = dict[str, Any]


def _extract_splits(summary: Summary) -> RunRecord:
    return {"splits": {format_split_name(split["taxa"]): split["probability"] for split in summary["splits"]}}


def create_posterior_job(analysis_arguments: Sequence[str], cpu_seconds: int, seed: int) -> BenchmarkJob:
    """Record splits, ESS and means from one run of `cpu_seconds`."""

    def read_result(result_directory: Path, summary: Summary) -> RunRecord:
        if not summary["steps"]:
            raise BenchmarkError(f"seed {seed} had not completed warm-up after {cpu_seconds} CPU s")
        trace_paths = sorted(result_directory.glob("run*.p"))
        return _extract_splits(summary) | {
            "ess": compute_trace_ess(trace_paths, summary["burn_in_rows"]),
            "means": compute_trace_means(trace_paths, summary["burn_in_rows"]),
        }

    return _create_job(analysis_arguments, ["--ess", str(UNREACHABLE_ESS)], seed, read_result, cpu_seconds)


def create_splits_job(analysis_arguments: Sequence[str], cpu_seconds: int, seed: int) -> BenchmarkJob:
    def read_result(_: Path, summary: Summary) -> RunRecord:
        if not summary.get("splits"):
            raise BenchmarkError(f"seed {seed} reported no splits after {cpu_seconds} CPU s")
        return _extract_splits(summary)

    return _create_job(analysis_arguments, ["--ess", str(UNREACHABLE_ESS)], seed, read_result, cpu_seconds)


def create_ess_job(analysis_arguments: Sequence[str], ess: int, seed: int) -> BenchmarkJob:
    def read_result(result_directory: Path, summary: Summary) -> RunRecord:
        return {"ess": compute_trace_ess(sorted(result_directory.glob("run*.p")), summary["burn_in_rows"])}

    return _create_job(analysis_arguments, ["--ess", str(ess)], seed, read_result)


def create_asdsf_job(analysis_arguments: Sequence[str], seed: int) -> BenchmarkJob:
    def read_result(_: Path, summary: Summary) -> RunRecord:
        asdsf = summary["diagnostics"]["asdsf"]["value"]
        if asdsf > MAX_ASDSF:
            raise BenchmarkError(f"seed {seed} stopped at an ASDSF of {asdsf:.3f}, above {MAX_ASDSF}")
        return {"asdsf": asdsf}

    # The low `--ess` only makes the first evaluation of the ASDSF earlier.
    return _create_job(
        analysis_arguments, ["--ess", "100"], seed, read_result, script_name="asdsf_stop_rule.py"
    )


def create_evidence_job(analysis_arguments: Sequence[str], standard_error: float, seed: int) -> BenchmarkJob:
    def read_result(_: Path, summary: Summary) -> RunRecord:
        return {"evidence": summary["evidence"]["log"], "se": summary["evidence"]["se"]}

    stop_options = ["--evidence-se", str(standard_error)]
    return _create_job([*analysis_arguments, "--evidence"], stop_options, seed, read_result)


def _create_job(
    analysis_arguments: Sequence[str],
    stop_options: Sequence[str],
    seed: int,
    read_result: Callable[[Path, Summary], RunRecord],
    max_cpu_seconds: float = math.inf,
    script_name: str = "",
) -> BenchmarkJob:
    """`max_cpu_seconds` limits warm-up plus sampling. `script_name`, if set, replaces `-m phydeme`."""
    arguments = [*analysis_arguments, *stop_options, "--seed", str(seed)]

    def measure_run(directory: Path) -> RunRecord:
        _populate_kernel_cache(tuple(analysis_arguments))
        initial_entries = _list_kernel_cache_entries()
        resource_usage = _run_phydeme(arguments, directory, max_cpu_seconds, script_name)
        # The short run that populated the cache may have ended before it compiled every kernel.
        if _list_kernel_cache_entries() != initial_entries:
            resource_usage = _run_phydeme([*arguments, "--force"], directory, max_cpu_seconds, script_name)
        result_directory = directory / "result"
        summary = json.loads((result_directory / "summary.json").read_text())
        return resource_usage | read_result(result_directory, summary)

    limit_text = f" for {max_cpu_seconds} CPU s" if max_cpu_seconds < math.inf else ""
    return BenchmarkJob(f"seed{seed}", shlex.join(arguments) + limit_text, measure_run)


def _list_kernel_cache_entries() -> dict[Path, int]:
    """Return the modification time of each cached kernel. Any compilation changes the result."""
    return {path: path.stat().st_mtime_ns for path in get_cache_directory().glob("*.pickle")}


@cache
def _populate_kernel_cache(analysis_arguments: tuple[str, ...]) -> None:
    with TemporaryDirectory() as directory:
        _run_phydeme([*analysis_arguments, "--max-time", "0.5s"], Path(directory))


def _run_phydeme(
    arguments: Sequence[str], directory: Path, max_cpu_seconds: float = math.inf, script_name: str = ""
) -> RunRecord:
    if max_cpu_seconds < math.inf:
        script_name = "cpu_time_limit.py"
        arguments = [*arguments, "--max-time", f"{max_cpu_seconds}s"]
    program = [str(Path(__file__).with_name(script_name))] if script_name else ["-m", "phydeme"]
    options = "--out", "result", "--workers", "1", "--no-report"
    # An absolute path, since the process runs in `directory`.
    cache_variable = f"PHYDEME_CACHE={get_cache_directory().parent.resolve()}"
    command = ["env", cache_variable, sys.executable, *program, *arguments, *options]
    return measure_command(command, directory, EXPECTED_STATUSES)
