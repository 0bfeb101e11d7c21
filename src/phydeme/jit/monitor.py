"""Observing compilation, whose time does not count towards a run's time limit."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from numba.core import event

COMPILE_EVENT = "phydeme:compile"  # spans compiling a kernel, or waiting for another process that does


class CompileMonitor(event.Listener):
    def __init__(self, announce: Callable[[], None]):
        self._announce = announce
        self._depth, self._start_time, self._finished_seconds = 0, 0.0, 0.0

    def on_start(self, _: event.Event) -> None:
        if not self._depth:
            if not self._start_time:
                self._announce()
            self._start_time = time.monotonic()
        self._depth += 1

    def on_end(self, _: event.Event) -> None:
        if self._depth == 1:
            self._finished_seconds += time.monotonic() - self._start_time
        self._depth = max(self._depth - 1, 0)  # another thread's event may have started before this listened

    @property
    def seconds(self) -> float:
        """The total duration of compilation so far, including any that is in progress."""
        return self._finished_seconds + (time.monotonic() - self._start_time if self._depth else 0.0)


@contextmanager
def monitor_compilation(announce: Callable[[], None]) -> Iterator[CompileMonitor]:
    """Call `announce` once if code in this block has to be compiled, and not if all of it is in the cache."""
    monitor = CompileMonitor(announce)
    with event.install_listener(COMPILE_EVENT, monitor):
        yield monitor
