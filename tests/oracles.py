"""Slow, direct float64 reference implementations that have no code in common with the kernels."""

import numpy as np

from phydeme.data.tree import Tree
from validation.pruning import build_rate_matrix, compute_gamma_rates, compute_log_likelihood  # noqa: F401


def draw_random_tree(rng, taxon_count, mean_length=0.1, max_child_count=2):
    parents = [-1] * taxon_count
    roots = list(range(taxon_count))
    while len(roots) > 1:
        for _ in range(min(len(roots), rng.integers(2, max_child_count + 1))):
            parents[roots.pop(rng.integers(len(roots)))] = len(parents)
        roots.append(len(parents))
        parents.append(-1)
    names = tuple(f"t{taxon_index}" for taxon_index in range(taxon_count))
    return Tree(names, np.array(parents, np.int32), rng.exponential(mean_length, len(parents)))


def simulate_jc_masks(rng, tree, site_count):
    """Return masks [taxon, site], simulated on `tree` under the Jukes-Cantor model."""
    root_index = len(tree.parents) - 1
    states = {root_index: rng.integers(4, size=site_count, dtype=np.uint8)}
    for node_index in reversed(range(root_index)):
        is_redrawn = rng.random(site_count) > np.exp(-4 / 3 * tree.lengths[node_index])
        new_states = rng.integers(4, size=site_count, dtype=np.uint8)
        states[node_index] = np.where(is_redrawn, new_states, states[tree.parents[node_index]])
    return np.array([1 << states[tip_index] for tip_index in range(len(tree.taxa))], np.uint8)
