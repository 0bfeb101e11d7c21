"""The exceptions that the command line reports as a message, without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike

_RETAINED_CHARACTER_COUNT = 700  # at each end of a truncated message


def _format_location(file: str | PathLike[str] | None, line: int | None) -> str:
    parts = []
    if file is not None:
        parts.append(str(file))
    if line is not None:
        parts.append(f"line {line}")
    return f"{', '.join(parts)}: " if parts else ""


class InputError(ValueError):
    """Bad input or usage. The message gives the cause and the remedy; the command exits with 2."""

    def __init__(self, message: str, *, file: str | PathLike[str] | None = None, line: int | None = None):
        self.file, self.line = file, line
        if len(message) > 2 * _RETAINED_CHARACTER_COUNT:  # a quoted input value can have any length
            message = f"{message[:_RETAINED_CHARACTER_COUNT]} ... {message[-_RETAINED_CHARACTER_COUNT:]}"
        super().__init__(_format_location(file, line) + message)

    @property
    def message(self) -> str:
        """The text without the `file` and `line` prefix."""
        return str(self).removeprefix(_format_location(self.file, self.line))


@contextmanager
def locate_errors(file: str | PathLike[str], line: int | None) -> Iterator[None]:
    """Add `file` and `line` to an InputError that the block raises without a file."""
    try:
        yield
    except InputError as error:
        if error.file is not None:
            raise
        raise InputError(str(error), file=file, line=line) from None


class SamplerError(RuntimeError):
    """An internal consistency check of the sampler failed; the command exits with 1."""


class ClusterError(RuntimeError):
    """A cluster job failed, for example because the scheduler is unreachable; the command exits with 2."""
