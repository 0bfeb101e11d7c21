"""Site patterns: the distinct columns of an alignment, which with their counts determine the likelihood."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Patterns:
    """`masks[taxon, pattern]` has a bit for each allowed state. Patterns are sorted by ascending count."""

    masks: NDArray[np.unsignedinteger[Any]]
    counts: NDArray[np.int64]
    state_count: int

    @property
    def taxon_count(self) -> int:
        return self.masks.shape[0]


def find_patterns(masks: NDArray[np.unsignedinteger[Any]], state_count: int = 4) -> Patterns:
    """Count the distinct columns of `masks[taxon, site]`, omitting all-missing ones, of likelihood 1."""
    columns = np.ascontiguousarray(masks.T)
    columns = columns[(masks != (1 << state_count) - 1).any(axis=0)]
    keys = columns
    if columns.dtype.hasobject:  # Python integers cannot be compared bytewise
        keys = np.unique(columns, return_inverse=True)[1].reshape(columns.shape)
    byte_keys = keys.view(f"V{keys.shape[1] * keys.itemsize}").ravel()
    _, first_indices, counts = np.unique(byte_keys, return_index=True, return_counts=True)
    order = np.argsort(counts, kind="stable")
    return Patterns(np.ascontiguousarray(columns[first_indices[order]].T), counts[order], state_count)
