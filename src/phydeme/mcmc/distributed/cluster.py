"""Jobs on other machines, through any `concurrent.futures.Executor`, and their timings.

A job is a pure function of its arguments. So workers need no shared file system, a lost job can be retried,
and results are independent of the assignment of jobs to workers.
"""

import hashlib
import math
import os
import pickle
import socket
import threading
import time
from collections.abc import Callable, Iterator
from concurrent import futures
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from phydeme.cancellation import current_token
from phydeme.config.options import Analysis
from phydeme.errors import ClusterError, InputError, SamplerError
from phydeme.mcmc.checkpoints.file_format import CheckpointData
from phydeme.mcmc.distributed.dask_monitor import NO_WORKER_TIMEOUT_SECONDS, WorkerMonitor, get_dask_client
from phydeme.mcmc.model import ModelSummary
from phydeme.mcmc.workers import count_available_cores
from phydeme.version import __version__

POLL_TIMEOUT_SECONDS = 0.2  # the maximum wait for jobs before a task returns control to the run loop
COORDINATOR_JOB_NAME = "coordinator"


class JobTiming(NamedTuple):
    round_number: int
    job_name: str
    worker_name: str
    wall_seconds: float
    cpu_seconds: float


class Cluster(NamedTuple):
    executor: futures.Executor
    is_remote: bool  # False for a local thread pool
    pending_futures: set[futures.Future[Any]]
    worker_monitor: WorkerMonitor | None = None  # only Dask reports its workers


def _create_dask_executor(scheduler_location: str, stack: ExitStack) -> futures.Executor:
    """Connect to the scheduler at `scheduler_location`, an address or the path of a scheduler file."""
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--cluster needs Dask. Install phydeme with its extra [dask].") from None
    is_address = "://" in scheduler_location
    if not is_address and not Path(scheduler_location).is_file():
        raise InputError(
            f"--cluster {scheduler_location}: expected tcp://host:port or an existing scheduler file."
        )
    keyword = "address" if is_address else "scheduler_file"
    try:
        client = Client(**{keyword: scheduler_location}, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"--cluster {scheduler_location}: cannot connect to a Dask scheduler ({error})."
        ) from None
    return stack.enter_context(client).get_executor(pure=False)


@contextmanager
def connect_cluster(analysis: Analysis) -> Iterator[Cluster]:
    """Yield the cluster that `analysis` specifies, or a local thread pool.

    On exit, the pending jobs of this analysis are cancelled. Those of other clients are not.
    """
    if analysis.cluster is not None and analysis.executor is not None:
        raise InputError("specify either a cluster or an executor, not both.")
    with ExitStack() as stack:
        executor = analysis.executor
        if analysis.cluster is not None:
            executor = _create_dask_executor(str(analysis.cluster), stack)
        elif executor is None and analysis.has_cluster:
            from mpi4py.futures import MPIPoolExecutor

            executor = MPIPoolExecutor()
            stack.callback(executor.shutdown, wait=False)
        elif executor is None:
            executor = futures.ThreadPoolExecutor(
                analysis.workers or count_available_cores(),
                initializer=current_token.set,
                initargs=(current_token.get(),),
            )
            stack.callback(executor.shutdown, wait=False)
        elif not hasattr(executor, "submit"):
            raise InputError(
                f"executor: expected a concurrent.futures.Executor, not {type(executor).__name__}."
            )
        worker_monitor = None
        if (client := get_dask_client(executor)) is not None:
            timeout_seconds = NO_WORKER_TIMEOUT_SECONDS if analysis.max_time is None else math.inf
            worker_monitor = WorkerMonitor(client, timeout_seconds)
        cluster = Cluster(executor, analysis.has_cluster, set(), worker_monitor)
        try:
            yield cluster
        finally:
            for future in cluster.pending_futures:
                future.cancel()


@cache
def compute_code_version() -> str:
    """Return the version number and a digest of the source, which distinguishes commits of one version.

    It is independent of the package's installation path and line endings.
    """
    package_directory = Path(__file__).parents[2]
    digest = hashlib.sha256()
    paths = [*package_directory.rglob("[!.]*.py"), *package_directory.rglob("[!.]*.toml")]
    for name in sorted(path.relative_to(package_directory).as_posix() for path in paths):
        digest.update(f"{name}\0{(package_directory / name).read_text(encoding='utf-8')}\0".encode())
    return f"{__version__} (source {digest.hexdigest()[:12]})"


def run_job(expected_version: str, payload: bytes) -> tuple[Any, str, float, float]:
    """A remote worker's entry point. `payload` is the pickled function and arguments of a job.

    They are unpickled only after the version check, since another version may lack their classes.
    """
    if expected_version != compute_code_version():
        raise InputError(
            f"the worker on {socket.gethostname()} has phydeme {compute_code_version()}, not "
            f"{expected_version}. Install the same phydeme on every machine, and restart the workers."
        )
    return _time_job(*pickle.loads(payload))


def _time_job(job: Callable[..., Any], *arguments: Any) -> tuple[Any, str, float, float]:
    """Return the result of `job(*arguments)`, the worker's name, and the wall and CPU seconds."""
    start_time, start_cpu_time = time.monotonic(), time.thread_time()
    result = job(*arguments)
    worker_name = f"{socket.gethostname()}/{os.getpid()}/{threading.get_native_id()}"
    return result, worker_name, time.monotonic() - start_time, time.thread_time() - start_cpu_time


class JobQueue:
    """One task's jobs. All jobs of a round are submitted together, and idle workers take them."""

    def __init__(self, cluster: Cluster):
        self.cluster = cluster
        self.pending_jobs: dict[futures.Future[Any], tuple[int, str]] = {}  # each job's index and name
        self.timings: list[JobTiming] = []
        self.round_number = 1
        self.elapsed_seconds = 0.0
        self.coordinator_cpu_seconds = 0.0  # in the current round

    def submit_job(self, job_index: int, job_name: str, job: Callable[..., Any], *arguments: Any) -> None:
        with _report_cluster_errors():
            if self.cluster.is_remote:
                payload = pickle.dumps((job, *arguments))
                future = self.cluster.executor.submit(run_job, compute_code_version(), payload)
            else:
                future = self.cluster.executor.submit(_time_job, job, *arguments)
        self.pending_jobs[future] = job_index, job_name
        self.cluster.pending_futures.add(future)

    def collect_results(self) -> Iterator[tuple[int, Any, JobTiming]]:
        """Yield the index, result and timing of each job that completes within POLL_TIMEOUT_SECONDS."""
        completed_futures = futures.wait(self.pending_jobs, POLL_TIMEOUT_SECONDS).done
        if self.cluster.worker_monitor and not completed_futures:
            with _report_cluster_errors():
                self.cluster.worker_monitor.check_workers()
        for future in completed_futures:
            self.cluster.pending_futures.remove(future)
            job_index, job_name = self.pending_jobs.pop(future)
            with _report_cluster_errors():
                result, *timing_fields = future.result()
            self.timings.append(JobTiming(self.round_number, job_name, *timing_fields))
            yield job_index, result, self.timings[-1]

    @contextmanager
    def time_coordinator(self) -> Iterator[None]:
        """Add the block's duration to the coordinator's time. If no job is then pending, end the round."""
        start_time, start_cpu_time = time.monotonic(), time.thread_time()
        yield
        self.elapsed_seconds += time.monotonic() - start_time
        self.coordinator_cpu_seconds += time.thread_time() - start_cpu_time
        if not self.pending_jobs:
            cpu_seconds = self.coordinator_cpu_seconds
            self.timings.append(
                JobTiming(self.round_number, COORDINATOR_JOB_NAME, "", cpu_seconds, cpu_seconds)
            )
            self.round_number += 1
            self.coordinator_cpu_seconds = 0.0

    def summarize_timings(self) -> ModelSummary:
        job_timings = [timing for timing in self.timings if timing.job_name != COORDINATOR_JOB_NAME]
        if not job_timings:
            return ModelSummary()
        workers_by_round: dict[int, set[str]] = {}
        for timing in job_timings:
            workers_by_round.setdefault(timing.round_number, set()).add(timing.worker_name)
        max_worker_count = max(map(len, workers_by_round.values()))
        job_seconds = sum(timing.wall_seconds for timing in job_timings)
        utilization = min(1.0, job_seconds / (max_worker_count * self.elapsed_seconds))
        summary = {
            "rounds": len(workers_by_round),
            "jobs": len(job_timings),
            "workers": max_worker_count,
            "job_seconds": job_seconds,
            "worker_use": utilization,
        }
        line = (
            f"Jobs: {len(job_timings):,} in {len(workers_by_round)} rounds. "
            f"Workers: {max_worker_count}, busy {utilization:.0%} of the time."
        )
        rows = [
            "round\tjob\tworker\tseconds\tcpu_seconds",
            *("{}\t{}\t{}\t{:.4f}\t{:.4f}".format(*timing) for timing in self.timings),
        ]
        return ModelSummary({"cluster": summary}, lines=[line], files={"jobs.tsv": "\n".join(rows) + "\n"})

    def save(self) -> CheckpointData:
        return {"timings": list(self.timings), "round": self.round_number, "seconds": self.elapsed_seconds}

    def load(self, checkpoint: CheckpointData) -> None:
        self.timings = [JobTiming(*row) for row in checkpoint["timings"]]
        self.round_number = checkpoint["round"]
        self.elapsed_seconds = checkpoint["seconds"]


@contextmanager
def _report_cluster_errors() -> Iterator[None]:
    try:
        yield
    except (InputError, SamplerError, ClusterError):
        raise
    except ImportError as error:
        raise ClusterError(
            f"a worker cannot import phydeme's code: {error!r}. Install the same phydeme on every machine."
        ) from error
    except Exception as error:  # the exception type for a lost worker or scheduler varies by engine
        raise ClusterError(f"the cluster could not run a job: {error!r}.") from error
