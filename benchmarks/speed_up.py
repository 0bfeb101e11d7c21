"""Estimate the speed-up of a cluster analysis for other worker counts, by replaying its job times.

python -m benchmarks.speed_up RESULT/jobs.tsv
"""

import csv
import heapq
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

WORKER_COUNTS = (4, 8, 16, 32, 64, 101)
RoundTimes = Mapping[str, float]  # CPU seconds by job name, including "coordinator"


def read_rounds(path: Path) -> list[RoundTimes]:
    """Return the completed rounds except the first, in which the workers load or compile their kernels."""
    rounds: dict[str, dict[str, float]] = {}
    with path.open(encoding="utf-8") as file:
        for row in csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE):
            rounds.setdefault(row["round"], {})[row["job"]] = float(row["cpu_seconds"])
    return [times for times in list(rounds.values())[1:] if "coordinator" in times]


def compute_dynamic_makespan(durations: Iterable[float], worker_count: int) -> float:
    """Assign each job, in order, to the first idle worker."""
    end_times = [0.0] * worker_count
    for duration in durations:
        heapq.heapreplace(end_times, end_times[0] + duration)
    return max(end_times)


def compute_static_makespan(job_times: RoundTimes, worker_count: int) -> float:
    """Assign all jobs of a locus to one worker, round-robin over the loci."""
    locus_times: dict[str, float] = {}
    for job_name in sorted(job_times):
        locus_name = job_name.rpartition("/")[0] or job_name
        locus_times[locus_name] = locus_times.get(locus_name, 0.0) + job_times[job_name]
    durations = list(locus_times.values())
    return max(sum(durations[worker_index::worker_count]) for worker_index in range(worker_count))


def compute_speed_up(rounds: Sequence[RoundTimes], worker_count: int, is_balanced: bool) -> float:
    """A round ends with its last job, and all workers are idle while the coordinator runs."""
    elapsed_seconds = 0.0
    previous_times: RoundTimes = {}
    for times in rounds:
        job_times = {name: seconds for name, seconds in times.items() if name != "coordinator"}
        if is_balanced:
            # The queue starts with the jobs that took longest in the previous round.
            job_names = sorted(job_times, key=lambda name: (-previous_times.get(name, 0.0), name))
            makespan = compute_dynamic_makespan([job_times[name] for name in job_names], worker_count)
        else:
            makespan = compute_static_makespan(job_times, worker_count)
        elapsed_seconds += times.get("coordinator", 0.0) + makespan
        previous_times = job_times
    return sum(sum(times.values()) for times in rounds) / elapsed_seconds


def main() -> None:
    rounds = read_rounds(Path(sys.argv[1]))
    print("| Workers |", " | ".join(map(str, WORKER_COUNTS)), "|")
    print("| --- " * (len(WORKER_COUNTS) + 1) + "|")
    for label, is_balanced in ("With load balancing", True), ("Whole loci, dealt out in advance", False):
        cells = (f"{compute_speed_up(rounds, count, is_balanced):.1f}" for count in WORKER_COUNTS)
        print(f"| {label} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
