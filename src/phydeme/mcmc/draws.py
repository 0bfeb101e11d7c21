"""A growable buffer of evenly spaced draws, and operations on the arrays of draws."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from phydeme.mcmc.model import Arrays


class DrawBuffer:
    def __init__(self, arrays: Arrays | None = None):
        self._arrays = dict(arrays or {})
        self._draw_count = len(next(iter(self._arrays.values()), ()))

    def __len__(self) -> int:
        return self._draw_count

    @property
    def arrays(self) -> Arrays:
        return {name: array[: self._draw_count] for name, array in self._arrays.items()}

    def append(self, draw: Arrays) -> None:
        for name, value in draw.items():
            array = self._arrays.get(name)
            # A larger `itemsize` means a longer string than the array can store.
            if array is None or len(array) == self._draw_count or value.itemsize > array.itemsize:
                dtype = value.dtype if array is None else np.promote_types(array.dtype, value.dtype)
                resized = np.empty((2 * self._draw_count + 16, *value.shape), dtype)
                if array is not None:
                    resized[: self._draw_count] = array[: self._draw_count]
                array = self._arrays[name] = resized
            array[self._draw_count] = value
        self._draw_count += 1

    def thin_by_two(self) -> "DrawBuffer":
        """Return every second draw, as recorded with twice the draw interval."""
        return DrawBuffer({name: array[1::2].copy() for name, array in self.arrays.items()})


def stack_draws(runs: Sequence[Arrays]) -> Arrays:
    return {name: np.stack([run[name] for run in runs]) for name in runs[0]}


def concatenate_draws(parts: Sequence[Arrays]) -> Arrays:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def select_draws(draws: Arrays, index: Any) -> Arrays:
    return {name: array[index] for name, array in draws.items()}


def pool_runs(draws: Arrays) -> Arrays:
    """Concatenate the runs of `draws[run, draw]` along the draw axis."""
    return {name: np.concatenate(array) for name, array in draws.items()}


def split_single_run(draws: Arrays) -> Arrays:
    """Return `draws` with at least two runs, by splitting a single run into halves."""
    run_count, draw_count = draws["log_likelihood"].shape
    if run_count > 1:
        return draws
    return {
        name: array[0, draw_count % 2 :].reshape(2, draw_count // 2, *array.shape[2:])
        for name, array in draws.items()
    }
