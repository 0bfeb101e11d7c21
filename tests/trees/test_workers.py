"""Background tasks and the worker count."""

import sys

import pytest

from phydeme.mcmc.workers import count_foreground_workers, submit_background_task


def test_background_task_runs_once_and_occupies_a_worker_only_while_running():
    recorded_worker_counts = []

    def record_worker_counts_and_raise():
        recorded_worker_counts.append((count_foreground_workers(3), count_foreground_workers(1)))
        raise ImportError

    for _ in range(2):
        with pytest.raises(ImportError):
            submit_background_task(record_worker_counts_and_raise).result()
    assert recorded_worker_counts == [(2, 1)]
    assert count_foreground_workers(3) == 3
    assert sys.getswitchinterval() > 1e-3
