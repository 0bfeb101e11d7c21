"""Stopping work that is in progress in other threads. The cancelled work's state must be discarded."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class CancelledError(BaseException):
    """Like KeyboardInterrupt, it derives from BaseException, so `except Exception` does not catch it."""


class CancellationToken:
    def __init__(self) -> None:
        self.is_cancelled = False
        self._callbacks: list[Callable[[], None]] = []
        self._lock = threading.Lock()

    def cancel(self) -> None:
        with self._lock:
            self.is_cancelled = True
            for callback in self._callbacks:
                callback()

    def raise_if_cancelled(self) -> None:
        if self.is_cancelled:
            raise CancelledError

    @contextmanager
    def register(self, stop_kernels: Callable[[], None]) -> Iterator[None]:
        """Have `cancel` call `stop_kernels` during the block, which then raises CancelledError at its end."""
        with self._lock:
            self.raise_if_cancelled()
            self._callbacks.append(stop_kernels)
        try:
            yield
        finally:
            with self._lock:
                self._callbacks.remove(stop_kernels)
        self.raise_if_cancelled()


_NEVER_CANCELLED = CancellationToken()
# Every call of a kernel from Python checks current_token. Worker threads must inherit it.
current_token: ContextVar[CancellationToken] = ContextVar("current_token", default=_NEVER_CANCELLED)


@contextmanager
def open_cancellation_scope() -> Iterator[None]:
    """Set current_token to a new token, and cancel it on exit to stop running worker threads."""
    token = CancellationToken()
    reset_token = current_token.set(token)
    try:
        yield
    finally:
        current_token.reset(reset_token)
        token.cancel()
