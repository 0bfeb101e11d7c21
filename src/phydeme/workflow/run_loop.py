"""Running analyses until they finish, the time limit expires or a signal arrives.

Tasks run in a worker thread, so that the calling thread can handle signals while a kernel executes. A task
normally stops when `Task.advance` returns, where it can be checkpointed. A call that exceeds a grace
period is cancelled, and its analysis rolls back to its latest checkpoint.
"""

import contextvars
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from contextlib import contextmanager, suppress
from typing import Any

from phydeme.cancellation import CancelledError, current_token, open_cancellation_scope
from phydeme.config.options import Analysis
from phydeme.jit.monitor import CompileMonitor, monitor_compilation
from phydeme.jit.parallel import compile_process_count
from phydeme.mcmc.distributed.cluster import Cluster
from phydeme.mcmc.workers import count_available_cores, run_in_parallel
from phydeme.report.progress import open_progress_display
from phydeme.resource_limits import measure_available_memory
from phydeme.workflow.analysis_runner import AnalysisRunner

SLICE_SECONDS = 0.25  # between updates of the display, for each analysis that runs at the same time
POLL_SECONDS = 0.05
ADVANCE_GRACE_SECONDS = 3.0  # for a call of `Task.advance`, after the time limit or a signal
SETUP_GRACE_SECONDS = 15.0  # after the time limit, since a run that is cancelled in its setup has no result


class _SignalCounter:
    """Counts SIGINT and SIGTERM. The first stops the tasks, the second cancels them, and the third raises."""

    def __init__(self) -> None:
        self.count = 0
        self.first_signal_time = math.inf

    def _handle_signal(self, *_: Any) -> None:
        self.count += 1
        self.first_signal_time = min(self.first_signal_time, time.monotonic())
        if self.count > 2:
            raise KeyboardInterrupt

    @contextmanager
    def install_handlers(self) -> Iterator[None]:
        previous_handlers = {}
        if threading.current_thread() is threading.main_thread():
            for signal_number in (signal.SIGINT, signal.SIGTERM):
                # None is a handler that an embedding program installed, which Python cannot restore.
                if signal.getsignal(signal_number) is not None:
                    previous_handlers[signal_number] = signal.signal(signal_number, self._handle_signal)
        try:
            yield
        finally:
            for signal_number, handler in previous_handlers.items():
                signal.signal(signal_number, handler)


class _Supervisor:
    """Runs a function in a worker thread, and cancels it after a timeout or a signal."""

    def __init__(self, signals: _SignalCounter, compilation: CompileMonitor):
        self._signals = signals
        self._compilation = compilation

    def read_clock(self) -> float:
        """Return the monotonic time in seconds, excluding compilation time."""
        return time.monotonic() - self._compilation.seconds

    def run_in_thread(
        self, function: Callable[[], None], timeout_seconds: float, signal_grace_seconds: float
    ) -> float:
        """Return the duration of `function`, or raise its exception, which may be CancelledError."""
        future: futures.Future[None] = futures.Future()

        def resolve_future() -> None:
            try:
                function()
                future.set_result(None)
            except BaseException as error:
                future.set_exception(error)

        start_time = self.read_clock()
        threading.Thread(target=contextvars.copy_context().run, args=[resolve_future], daemon=True).start()
        while not futures.wait([future], POLL_SECONDS).done:
            is_timed_out = self.read_clock() - start_time > timeout_seconds
            is_grace_expired = time.monotonic() - self._signals.first_signal_time > signal_grace_seconds
            if is_timed_out or is_grace_expired or self._signals.count > 1:
                current_token.get().cancel()
        future.result()
        return self.read_clock() - start_time

    def prepare_tasks(
        self, runners: Sequence[AnalysisRunner], cluster: Cluster, remaining_seconds: float
    ) -> float:
        def prepare_runners() -> None:
            for runner in runners:
                runner.prepare_task(cluster)

        return self.run_in_thread(
            prepare_runners, remaining_seconds + SETUP_GRACE_SECONDS, signal_grace_seconds=0
        )

    def run_slice(
        self, runners: Sequence[AnalysisRunner], worker_count: int, remaining_seconds: float
    ) -> float:
        end_time = self.read_clock() + min(remaining_seconds, SLICE_SECONDS * len(runners) ** 2)

        def should_continue() -> bool:
            return self.read_clock() < end_time and not self._signals.count

        def advance_runner(runner: AnalysisRunner, runner_worker_count: int) -> None:
            runner.advance_task(runner_worker_count, should_continue)

        def advance_runners() -> None:
            run_in_parallel(advance_runner, runners, worker_count)

        return self.run_in_thread(
            advance_runners, remaining_seconds + ADVANCE_GRACE_SECONDS, ADVANCE_GRACE_SECONDS
        )


def _format_status(active_runners: Sequence[AnalysisRunner], has_candidates: bool) -> str:
    return " | ".join(
        f"{runner.directory.name}: {runner.task.format_status()}"
        if has_candidates
        else runner.task.format_status()
        for runner in active_runners
        if runner.task
    )


def run_analyses(
    runners: Sequence[AnalysisRunner], analysis: Analysis, cluster: Cluster, timeout_seconds: float
) -> None:
    """Run the tasks of `runners`. Timing determines when they stop and checkpoint, but never their draws."""
    worker_count = analysis.workers or count_available_cores()
    remaining_seconds = timeout_seconds
    compile_process_count.set(min(worker_count, count_available_cores()))
    max_count_in_memory = measure_available_memory()[0] / max(runner.memory_bytes for runner in runners)
    max_active_count = max(1, int(min(math.ceil(worker_count / analysis.runs), max_count_in_memory)))
    if cluster.is_remote:  # every candidate needs a thread to submit its jobs
        max_active_count = len(runners)
        worker_count = max(worker_count, len(runners))
    signals = _SignalCounter()
    with (
        signals.install_handlers(),
        open_progress_display(analysis.quiet) as display,
        monitor_compilation(display.announce_compiling) as compilation,
    ):
        supervisor = _Supervisor(signals, compilation)
        with suppress(CancelledError):
            while unfinished_runners := [runner for runner in runners if not runner.is_finished]:
                active_runners = unfinished_runners[:max_active_count]
                if any(runner.task is None for runner in active_runners):
                    setup_seconds = supervisor.prepare_tasks(active_runners, cluster, remaining_seconds)
                    # Reserve a quarter of the time, so that a resume with a short limit makes progress.
                    remaining_seconds = max(remaining_seconds - setup_seconds, remaining_seconds / 4)
                display.show_status(_format_status(active_runners, has_candidates=len(runners) > 1))
                # A resume first rewrites the outputs of finished tasks. Charging that time to a short limit
                # would prevent the pending tasks from ever starting.
                is_charged = any(runner.task and not runner.task.is_finished for runner in active_runners)
                slice_seconds = supervisor.run_slice(active_runners, worker_count, remaining_seconds)
                if is_charged:
                    remaining_seconds -= slice_seconds
                if remaining_seconds <= 0 or signals.count or current_token.get().is_cancelled:
                    break
        with open_cancellation_scope():  # saving may call kernels, and the outer token may be cancelled
            for runner in runners:
                runner.save_checkpoint()
    if signals.count:
        raise KeyboardInterrupt("The run is saved: continue it with `phydeme resume`.")
