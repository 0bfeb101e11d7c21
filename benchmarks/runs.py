"""Timed subprocesses, and the on-disk cache of their measurements."""

import json
import os
import shlex
import shutil
import subprocess
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

RunRecord = dict[str, Any]
"""The measurements of one completed run: `cpu` seconds, and values that depend on the job type."""


class BenchmarkError(Exception):
    """A case cannot be measured."""


def measure_command(
    command: Sequence[str], directory: Path, expected_statuses: Collection[int] = (0,)
) -> RunRecord:
    """Run `command` in `directory`, and return its user plus system time, wall time and peak memory."""
    if shutil.which(command[0]) is None:
        raise BenchmarkError(f"{command[0]} is not on the PATH")
    log_path = directory / "log.txt"
    start_time = time.monotonic()
    with log_path.open("a") as log_file:
        process = subprocess.Popen(
            command, cwd=directory, stdin=subprocess.DEVNULL, stdout=log_file, stderr=log_file
        )
        _, wait_status, resource_usage = os.wait4(process.pid, 0)
    exit_status = process.returncode = os.waitstatus_to_exitcode(wait_status)
    if exit_status not in expected_statuses:
        log_tail = "\n".join(log_path.read_text().splitlines()[-10:])
        raise BenchmarkError(f"{shlex.join(command)} exited with status {exit_status}:\n{log_tail}")
    return {
        "cpu": resource_usage.ru_utime + resource_usage.ru_stime,
        "clock": time.monotonic() - start_time,
        "megabytes": resource_usage.ru_maxrss / 1024,
    }


@dataclass(frozen=True)
class BenchmarkJob:
    """One run. `settings` is its cache key, and `measure_run` executes it in an empty directory."""

    name: str
    settings: str
    measure_run: Callable[[Path], RunRecord]


@dataclass(frozen=True)
class RunCache:
    """The cached runs of one program on one case."""

    directory: Path
    should_run: bool = True
    should_rerun: bool = False

    def collect_records(self, jobs: Iterable[BenchmarkJob]) -> list[RunRecord]:
        """Return the record of each job. An uncached job is run if `should_run`, and otherwise omitted."""
        return [record for job in jobs if (record := self._load_or_run_job(job)) is not None]

    def _load_or_run_job(self, job: BenchmarkJob) -> RunRecord | None:
        record_path = self.directory / f"{job.name}.json"
        if record_path.exists() and not (self.should_rerun and self.should_run):
            cached_record: RunRecord = json.loads(record_path.read_text())
            if cached_record["settings"] == job.settings:
                return cached_record
        if not self.should_run:
            return None
        job_directory = self.directory / job.name
        shutil.rmtree(job_directory, ignore_errors=True)
        job_directory.mkdir(parents=True)
        record = {"settings": job.settings, **job.measure_run(job_directory)}
        record_path.write_text(json.dumps(record))
        print(f"{job_directory}: {record['cpu']:.1f} CPU s", flush=True)
        return record
