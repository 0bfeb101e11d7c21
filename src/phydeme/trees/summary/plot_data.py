"""The report's plot data for a sample of trees."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from phydeme.mcmc.checkpoints.file_format import CheckpointData
from phydeme.trees.state.consensus import build_rooted_tree

if TYPE_CHECKING:
    from phydeme.trees.summary.tree_summary import TreeSample

MAX_PLOTTED_TOPOLOGY_COUNT = 10
MAX_TRACED_SPLIT_COUNT = 8
MAX_BATCH_COUNT = 50
MIN_PLOTTED_PROBABILITY = 0.01  # rarer splits would overlap at the origin of the run-against-run plot


def _build_topology_data(sample: "TreeSample") -> list[CheckpointData]:
    """Return the most probable topologies. `new` marks the nodes whose split is absent from the first."""
    splits = sample.splits
    tip_count = len(sample.taxa)
    _, first_tree_indices, counts = np.unique(splits.topology_keys, return_index=True, return_counts=True)
    order = np.argsort(-counts, kind="stable")[:MAX_PLOTTED_TOPOLOGY_COUNT]
    modal_split_masks = set(splits.compute_tree_split_masks(first_tree_indices[order[0]]))
    topologies = []
    for topology_index in order:
        split_masks = splits.compute_tree_split_masks(first_tree_indices[topology_index])
        tree = build_rooted_tree(split_masks, range(tip_count - 3), tip_count, sample.outgroup_mask)
        is_new = [
            branch_index >= tip_count and split_masks[branch_index - tip_count] not in modal_split_masks
            for branch_index in tree.branches
        ]
        probability = float(counts[topology_index] / counts.sum())
        topologies.append({"parents": tree.parents, "new": np.array(is_new), "probability": probability})
    return topologies


def _build_consensus_data(sample: "TreeSample", split_indices: Sequence[int]) -> CheckpointData:
    tree = sample.build_rooted_consensus(split_indices)
    support = np.append(np.ones(len(sample.taxa)), sample.splits.probabilities[: len(split_indices)])
    median_lengths = np.array(
        [np.median(sample.get_branch_lengths(branch_index)) for branch_index in tree.branches]
    )
    return {"parents": tree.parents, "lengths": median_lengths, "support": support[tree.branches]}


def build_tree_plot_data(sample: "TreeSample") -> CheckpointData:
    """Return the plot data of `sample`.

    Splits are indexed as in summary.json. Per-node arrays other than `parents` exclude the root.
    """
    splits = sample.splits
    split_count = splits.count_frequent_splits(MIN_PLOTTED_PROBABILITY)
    batch_frequencies = splits.compute_batch_frequencies(split_count, min(MAX_BATCH_COUNT, splits.draw_count))
    uncertainty = np.minimum(splits.probabilities, 1 - splits.probabilities)[:split_count]
    traced_count = min(MAX_TRACED_SPLIT_COUNT, np.count_nonzero(uncertainty >= MIN_PLOTTED_PROBABILITY))
    traced_indices = np.argsort(-uncertainty, kind="stable")[:traced_count]
    return {
        "taxa": list(sample.taxa),
        "consensus": _build_consensus_data(sample, sample.majority_split_indices),
        "topologies": _build_topology_data(sample),
        "by_run": splits.run_frequencies[:split_count],
        "followed": traced_indices,
        "stretches": batch_frequencies[traced_indices],  # [split, run, batch]
    }
