"""The splits of a sample of recorded trees, counted by 64-bit keys.

A recorded tree is `parents[node]` and `lengths[node]`: tips first, children before parents, and last the
root, which has three children, including taxon 0. The taxa below a node are therefore the side of its split
without taxon 0. A clade's key is the XOR of its taxon keys.
"""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from phydeme.jit.array_types import Floats, Integers

Parents = NDArray[np.int32]
Keys = NDArray[np.uint64]
MIN_MODAL_TOPOLOGY_COUNT = 20  # draws of the most frequent topology, below which it is not a reliable mode


def generate_taxon_keys(taxon_count: int) -> Keys:
    return np.random.SFC64(0).random_raw(taxon_count)


def hash_keys(keys: Keys) -> Keys:
    """Mix the bits of each key, so that a sum of the results identifies a set of keys."""
    hashes = (keys ^ keys >> np.uint64(31)) * np.uint64(0x9E3779B97F4A7C15)
    return hashes ^ hashes >> np.uint64(29)


def _reduce_subtrees(parents: Parents, tip_values: NDArray, identity: int, operation: np.ufunc) -> NDArray:
    """Reduce the `tip_values` below each node of `parents[tree, node]` with `operation`."""
    values = np.full(parents.shape, identity, tip_values.dtype)
    values[:, : len(tip_values)] = tip_values
    tree_indices = np.arange(len(parents))
    for node in range(parents.shape[1] - 1):
        parent = parents[:, node]
        values[tree_indices, parent] = operation(values[tree_indices, parent], values[:, node])
    return values


def compute_clade_keys(parents: Parents) -> Keys:
    """Return the key of the clade below each node of `parents[tree, node]`."""
    return _reduce_subtrees(parents, generate_taxon_keys(parents.shape[1] // 2 + 1), 0, np.bitwise_xor)


def find_first_taxa(parents: Parents) -> Integers:
    """Return the smallest taxon index below each node of `parents[tree, node]`."""
    taxon_count = parents.shape[1] // 2 + 1
    return _reduce_subtrees(parents, np.arange(taxon_count), taxon_count, np.minimum)


class Splits:
    """The distinct non-trivial splits of `parents[run, draw, node]`, indexed by descending probability."""

    def __init__(self, parents: Parents):
        self.run_count, self.draw_count, node_count = parents.shape
        self.taxon_count = node_count // 2 + 1
        self.parents = parents.reshape(-1, node_count)
        self._keys = compute_clade_keys(self.parents)[:, self.taxon_count : -1]
        _, first_occurrences, key_indices, counts = np.unique(
            self._keys.ravel(), return_index=True, return_inverse=True, return_counts=True
        )
        order = np.argsort(-counts, kind="stable")
        self.split_indices = np.argsort(order)[key_indices].reshape(self._keys.shape)  # [tree, inner node]
        self.probabilities: Floats = counts[order] / len(self.parents)
        self._first_occurrences = first_occurrences[order]

    def count_frequent_splits(self, min_probability: float) -> int:
        """Count the splits whose probability is at least `min_probability`."""
        return int(np.count_nonzero(self.probabilities >= min_probability))

    def compute_batch_frequencies(self, split_count: int, batch_count: int) -> Floats:
        """Return the frequencies [split, run, batch] of the first `split_count` splits.

        Each run is divided into `batch_count` batches of consecutive draws.
        """
        batch_indices = np.arange(self.draw_count) * batch_count // self.draw_count
        run_batch_indices = (np.arange(self.run_count)[:, None] * batch_count + batch_indices).reshape(-1, 1)
        bin_indices = (self.split_indices * (self.run_count * batch_count) + run_batch_indices)[
            self.split_indices < split_count
        ]
        counts = np.bincount(bin_indices, minlength=split_count * self.run_count * batch_count)
        return counts.reshape(split_count, self.run_count, batch_count) / np.bincount(batch_indices)

    @cached_property
    def run_frequencies(self) -> Floats:
        """The frequencies [split, run]."""
        return self.compute_batch_frequencies(len(self.probabilities), 1)[:, :, 0]

    @cached_property
    def topology_keys(self) -> Keys:
        """The key of each tree's topology."""
        return hash_keys(self._keys).sum(axis=1)

    def find_best_topology(self) -> int:
        """Return the key of the most frequent topology.

        If it has under MIN_MODAL_TOPOLOGY_COUNT draws, return that of the maximum clade credibility tree.
        """
        distinct_keys, counts = np.unique(self.topology_keys, return_counts=True)
        if counts.max() >= MIN_MODAL_TOPOLOGY_COUNT:
            return distinct_keys[np.argmax(counts)]
        return self.topology_keys[np.argmax(np.log(self.probabilities)[self.split_indices].sum(axis=1))]

    def compute_tree_split_masks(self, tree_index: int) -> list[int]:
        """Return the taxon bit mask of each split of the tree `tree_index`."""
        masks = [1 << taxon for taxon in range(self.taxon_count)] + [0] * (self.taxon_count - 2)
        for node, parent in enumerate(self.parents[tree_index, :-1].tolist()):
            masks[parent] |= masks[node]
        return masks[self.taxon_count : -1]

    def compute_split_masks(self, split_count: int) -> list[int]:
        """Return the taxon bit masks of the `split_count` most probable splits."""
        tree_indices, node_indices = np.divmod(
            self._first_occurrences[:split_count], max(1, self.taxon_count - 3)
        )
        masks_by_tree = {
            tree_index: self.compute_tree_split_masks(tree_index) for tree_index in set(tree_indices.tolist())
        }
        return [masks_by_tree[tree][node] for tree, node in zip(tree_indices, node_indices, strict=True)]

    def compute_split_distances(self, tree_index: int) -> Floats:
        """Count, as [run, draw], the splits of each tree that are absent from the tree `tree_index`."""
        is_absent = np.ones(len(self.probabilities), bool)
        is_absent[self.split_indices[tree_index]] = False
        return is_absent[self.split_indices].sum(axis=1, dtype=float).reshape(self.run_count, self.draw_count)
