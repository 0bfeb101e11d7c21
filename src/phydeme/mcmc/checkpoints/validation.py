"""Validation of a loaded checkpoint. It precedes the kernels, which use its indices without bounds checks."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phydeme.errors import InputError
from phydeme.mcmc.checkpoints.file_format import CheckpointData
from phydeme.mcmc.moves import MOVE

_CHECKSUM_KEY = "sha256"


@contextmanager
def report_corruption(path: Path) -> Iterator[None]:
    """Convert the exceptions that malformed content of `path` causes in the block to InputError."""
    try:
        yield
    except InputError:
        raise
    except (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            f"the file is damaged ({type(error).__name__}: {error}). Restore it from a backup, or run the "
            "analysis again.",
            file=path,
        ) from None


def _compute_content_checksum(content: CheckpointData) -> str:
    def describe_array(value: Any) -> str:
        array = np.asarray(value)
        return f"{array.dtype.itemsize} {array.shape} {hashlib.sha256(array.tobytes()).hexdigest()}"

    return hashlib.sha256(json.dumps(content, default=describe_array).encode()).hexdigest()


def add_checksum(checkpoint: CheckpointData) -> CheckpointData:
    return checkpoint | {_CHECKSUM_KEY: _compute_content_checksum(checkpoint)}


def pop_checksum(checkpoint: CheckpointData) -> bool:
    """Verify and remove the checksum. Return whether there was one: version 0.1 wrote none."""
    checksum = checkpoint.pop(_CHECKSUM_KEY, None)
    require_valid(checksum in (None, _compute_content_checksum(checkpoint)), "the checksum")
    return checksum is not None


def require_valid(condition: Any, subject: str) -> None:
    if not np.all(condition):
        raise ValueError(f"{subject} is invalid")


def require_indices(indices: NDArray[Any], start: Any, stop: Any, subject: str) -> None:
    """Require integers with `start <= indices < stop`."""
    require_valid(indices.dtype.kind in "iu", f"the dtype of {subject}")
    require_valid((start <= indices) & (indices < stop), f"an index in {subject}")


def require_layout(array: NDArray[Any], dtype: Any, shape: tuple[int, ...], subject: str) -> None:
    require_valid(array.dtype == dtype and array.shape == shape, f"the dtype or shape of {subject}")


def iterate_dictionaries(content: Any) -> Iterator[dict[str, Any]]:
    """Yield every dictionary in `content`, since the nesting of chain states and tunings varies by task."""
    if isinstance(content, dict):
        yield content
        content = list(content.values())
    if isinstance(content, list):
        for item in content:
            yield from iterate_dictionaries(item)


def _validate_sampler(sampler: CheckpointData, run_count: int) -> None:
    position = sampler["position"]
    require_valid(all(isinstance(count, int) and count >= 0 for count in position.values()), "the position")
    require_valid(position.get("interval", 1) > 0, "the interval")
    require_valid(len(sampler["runs"]) == run_count, "the number of runs")
    for run in sampler["runs"]:
        temperature_count = len(run["powers"])
        require_valid(
            all(0 < inverse_temperature <= 1 for inverse_temperature in run["powers"]),
            "an inverse temperature",
        )
        require_layout(run["swaps"], np.float64, (temperature_count - 1, 2), "swaps")
        if "independent" not in sampler:
            require_valid(
                0 < len(run["chains"]) == len(run["tunings"]) <= temperature_count, "the number of chains"
            )
        for draws in (*run["draws"], run["earlier"]):
            require_valid(len({len(array) for array in draws.values()}) <= 1, "the number of draws")


def validate_tasks(checkpoint: CheckpointData, follow_up_names: list[str], run_count: int) -> None:
    """Validate the entries that are common to all models. Call it within `report_corruption`."""
    require_valid(checkpoint["seconds"] >= 0, "seconds")
    task_names = {*checkpoint["pending"], *checkpoint["tasks"]}
    require_valid(isinstance(checkpoint["pending"], list), "pending")
    require_valid(task_names <= {"sampler", *follow_up_names}, "the list of tasks")
    _validate_sampler(checkpoint["tasks"]["sampler"], run_count)
    for record in iterate_dictionaries(checkpoint["tasks"]):
        if isinstance(moves := record.get("moves"), np.ndarray):
            require_layout(moves, MOVE, (moves.size,), "moves")
            require_valid(np.isfinite(moves["weight"]) & (moves["weight"] >= 0), "a move's weight")
        if isinstance(rng_state := record.get("stream"), np.ndarray | list | int | float | str):
            require_layout(np.asarray(rng_state), np.uint64, (4,), "stream")
            require_valid(np.any(rng_state), "stream")  # the generator never leaves the zero state
