"""The simulation of sequences along a tree."""

import numpy as np

from phydeme.data.alignment import Masks, build_state_masks
from phydeme.data.tree import Tree
from phydeme.jit.array_types import Records


def simulate_masks(
    tree: Tree, processes: Records, category_count: int, site_count: int, rng: np.random.Generator
) -> Masks:
    """Return masks [taxon, site], simulated under the only record of `processes`."""
    process = processes[0]
    state_count = int(process["state_count"])
    left, right = (
        process[name][: state_count**2].reshape(state_count, state_count) for name in ("left", "right")
    )
    rates = np.append(process["rates"][:category_count], 0.0)  # the last category is that of invariant sites
    is_invariant = rng.random(site_count) < process["pinvar"]
    category_indices = np.where(is_invariant, category_count, rng.integers(category_count, size=site_count))
    states = np.empty((len(tree.parents), site_count), np.min_scalar_type(state_count - 1))
    states[-1] = rng.choice(state_count, site_count, p=process["frequencies"][:state_count])
    for node_index in reversed(range(len(states) - 1)):
        decay = np.exp(np.outer(rates * tree.lengths[node_index], process["eigenvalues"][:state_count]))
        cumulative_probabilities = np.cumsum(left * decay[:, None, :] @ right, axis=2)[:, :, :-1]
        thresholds = cumulative_probabilities[category_indices, states[tree.parents[node_index]]]
        states[node_index] = (rng.random((site_count, 1)) > thresholds).sum(axis=1)
    return build_state_masks(state_count)[states[: len(tree.taxa)]]
