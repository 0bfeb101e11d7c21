"""A tree with named tips."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Tree:
    """A tree of any shape, as arrays over its nodes.

    Nodes 0 to len(taxa) - 1 are the tips. Every node precedes its parent, so the root is last, and its
    parent is -1. `lengths[node]` is the length of the branch above the node, or NaN if it is unspecified.
    """

    taxa: tuple[str, ...]
    parents: NDArray[np.int32]
    lengths: NDArray[np.float64]
