"""Progress on standard error: one live line on a terminal or in a notebook, and separate lines in a log."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

MIN_LOG_INTERVAL_SECONDS = 5
MAX_LOG_INTERVAL_SECONDS = 300
_LIVE_LINE_LOCK = threading.Lock()  # held by the one analysis that draws the terminal's live line


def write_line(text: str, stream: TextIO) -> None:
    """Write `text` and a newline. If the pipe is closed, as by `head`, discard all further output."""
    try:
        print(f"{text}\n", end="", file=stream, flush=True)  # one write, so that threads do not interleave
    except BrokenPipeError:  # Python would flush the buffer again at exit
        with Path(os.devnull).open("w") as null_device:
            os.dup2(null_device.fileno(), stream.fileno())


def print_message(message: str) -> None:
    """Write to standard error, or to standard output in a notebook, which styles the former as an error."""
    write_line(message, sys.stdout if _is_in_notebook() else sys.stderr)


def format_duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    if seconds < 7200:
        return f"{seconds / 60:.1f} min"
    return f"{seconds / 3600:.1f} h"


class Display:
    def __init__(self, is_quiet: bool, update_line: Callable[[str], None] | None):
        self.is_quiet = is_quiet
        self.update_live_line = update_line
        self.start_time = time.monotonic()
        self.next_log_seconds = 0.0  # since `start_time`

    def announce_compiling(self) -> None:
        if not self.is_quiet:
            print_message("Compiling for this processor. This is done once, in up to a minute or so.")

    def show_status(self, status: str) -> None:
        """Display `status`. Without a live line, calls are throttled to keep the log of a long run short."""
        elapsed_seconds = time.monotonic() - self.start_time
        line = f"[{format_duration(elapsed_seconds)}] {status}"
        if self.update_live_line:
            self.update_live_line(line)
        elif not self.is_quiet and elapsed_seconds >= self.next_log_seconds:
            print_message(line)
            interval = min(max(MIN_LOG_INTERVAL_SECONDS, elapsed_seconds / 5), MAX_LOG_INTERVAL_SECONDS)
            self.next_log_seconds = elapsed_seconds + interval


def _is_in_notebook() -> bool:
    return "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


@contextmanager
def open_progress_display(is_quiet: bool) -> Iterator[Display]:
    if not is_quiet and _is_in_notebook():
        from IPython.display import display

        handle = display({"text/plain": "Starting"}, raw=True, display_id=True)
        yield Display(is_quiet, lambda text: handle.update({"text/plain": text}, raw=True))
        handle.update({"text/plain": ""}, raw=True)
        return
    if is_quiet or not sys.stderr.isatty() or not _LIVE_LINE_LOCK.acquire(blocking=False):
        yield Display(is_quiet, None)
        return
    try:
        with _open_live_line() as update_line:
            yield Display(is_quiet, update_line)
    finally:
        _LIVE_LINE_LOCK.release()


@contextmanager
def _open_live_line() -> Iterator[Callable[[str], None]]:
    from rich.console import Console
    from rich.live import Live
    from rich.spinner import Spinner
    from rich.text import Text

    spinner = Spinner("dots", style="status.spinner")
    # Rich sends all threads' standard output to its console, which must not divert a file or a pipe.
    with Live(
        spinner,
        console=Console(stderr=True),
        refresh_per_second=12.5,
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
    ):
        yield lambda line: spinner.update(text=Text(line))
