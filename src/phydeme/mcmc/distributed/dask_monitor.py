"""Detection of a Dask scheduler without workers, which accepts jobs and then queues them indefinitely."""

import logging
import sys
import threading
import time
from concurrent.futures import Executor
from typing import Any

from phydeme.errors import ClusterError

NO_WORKER_TIMEOUT_SECONDS = 600.0
POLL_INTERVAL_SECONDS = 2.0
REQUEST_TIMEOUT_SECONDS = 2.0


def get_dask_client(executor: Executor) -> Any:
    """Return the `distributed.Client` of `executor`, or None for another engine's executor."""
    module = sys.modules.get("distributed.cfexecutor")
    if module is None or not isinstance(executor, module.ClientExecutor):
        return None
    return getattr(executor, "_client", None)  # ClientExecutor has no public accessor


class WorkerMonitor:
    """Polls the scheduler while jobs are queued, and not before: an adaptive cluster scales up on demand."""

    def __init__(self, client: Any, timeout_seconds: float):
        self.client = client
        self.timeout_seconds = timeout_seconds
        self.next_poll_time = 0.0
        self.no_worker_start_time: float | None = None
        self.lock = threading.Lock()  # each candidate model polls from a separate thread

    def check_workers(self) -> None:
        """Warn when the scheduler has no workers, and raise ClusterError after `timeout_seconds`."""
        with self.lock:
            current_time = time.monotonic()
            if current_time < self.next_poll_time:
                return
            try:
                thread_counts = self.client.nthreads(callback_timeout=REQUEST_TIMEOUT_SECONDS)
            except OSError:  # includes a busy scheduler's TimeoutError; the futures report a disconnection
                return
            finally:
                self.next_poll_time = time.monotonic() + POLL_INTERVAL_SECONDS
            address = self.client.scheduler.address
            if thread_counts:
                self.no_worker_start_time = None
            elif self.no_worker_start_time is None:
                self.no_worker_start_time = current_time
                logging.getLogger("phydeme").warning(
                    "The Dask scheduler has no workers. Waiting for one: start it with `dask worker %s`.",
                    address,
                )
            elif current_time - self.no_worker_start_time > self.timeout_seconds:
                raise ClusterError(
                    f"the Dask scheduler has had no workers for {self.timeout_seconds:g} s. Start one with "
                    f"`dask worker {address}`, or set --max-time, which replaces this timeout."
                )
