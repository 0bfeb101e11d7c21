"""Threads for nested jobs: runs, their chains, and the loci of a chain."""

import contextvars
import math
import os
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from typing import TypeVar

from phydeme.resource_limits import read_cpu_quota

Item = TypeVar("Item")

# A chain acquires the GIL after each kernel. With the default switch interval it would wait 5 ms for it.
_SWITCH_INTERVAL_SECONDS = 1e-5


class _ThreadPools:
    """The threads that all analyses of one process share."""

    def __init__(self) -> None:
        # Threads start on demand, and `run_in_parallel` never requests more than its caller's worker count.
        self.jobs = ThreadPoolExecutor(4096, "phydeme")
        self.background = ThreadPoolExecutor(1, "phydeme-background")
        self.is_background_busy = threading.Event()


@cache
def _get_thread_pools(process_id: int) -> _ThreadPools:
    """Keyed by `process_id`: a forked child inherits a pool without its threads, and would wait forever."""
    return _ThreadPools()


def count_available_cores() -> int:
    """Count the cores that this process may use, by its affinity, CPU quota and scheduler allocation."""
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    core_count = math.ceil(min(core_count, read_cpu_quota()))
    for variable in ("SLURM_CPUS_PER_TASK", "NSLOTS", "NCPUS", "PBS_NUM_PPN", "LSB_DJOB_NUMPROC"):
        if os.environ.get(variable, "").isdecimal():
            return max(1, min(core_count, int(os.environ[variable])))
    return core_count


@cache
def submit_background_task(background_task: Callable[[], object]) -> Future[None]:
    """Run `background_task`, a slow import, once in the background thread before its result is needed.

    It must be the same import as the later one, which then waits for it or raises its error again.
    """
    pools = _get_thread_pools(os.getpid())

    def run_task() -> None:
        # The interval is process-wide. The pool has one thread, so two tasks never overlap here.
        original_interval = sys.getswitchinterval()
        sys.setswitchinterval(_SWITCH_INTERVAL_SECONDS)
        short_interval = sys.getswitchinterval()
        pools.is_background_busy.set()
        try:
            background_task()
        finally:
            pools.is_background_busy.clear()
            if sys.getswitchinterval() == short_interval:  # otherwise the calling program has changed it
                sys.setswitchinterval(original_interval)

    return pools.background.submit(run_task)


def count_foreground_workers(worker_count: int) -> int:
    """Return `worker_count`, minus 1 while a background task runs, but at least 1."""
    if _get_thread_pools(os.getpid()).is_background_busy.is_set():
        worker_count -= 1
    return max(1, worker_count)


def run_in_parallel(job: Callable[[Item, int], object], items: Sequence[Item], worker_count: int) -> None:
    """Call `job(item, nested_worker_count)` for every item. Idle threads take the `items` in order.

    `nested_worker_count` is the number of workers that the job may use. Jobs must be mutually independent,
    so that their results do not depend on `worker_count`.
    """
    thread_count = max(1, min(worker_count, len(items)))
    pending_items = iter(items)  # `next` is atomic on the iterator of a list or range

    def run_jobs(thread_index: int) -> None:
        for item in pending_items:
            job(item, (worker_count + thread_index) // thread_count)

    if thread_count == 1:
        return run_jobs(0)
    pool = _get_thread_pools(os.getpid()).jobs
    futures = [
        pool.submit(contextvars.copy_context().run, run_jobs, thread_index)
        for thread_index in range(1, thread_count)
    ]
    try:
        run_jobs(0)
    finally:
        wait(futures)
    for future in futures:
        future.result()
