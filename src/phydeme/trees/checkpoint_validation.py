"""Validation of the trees, tunings and draws in a loaded checkpoint."""

import numpy as np

from phydeme.config.substitution_model import AMINO_ACID_MATRICES
from phydeme.data.stored_keys import pack_fields
from phydeme.jit.array_types import Floats
from phydeme.mcmc.checkpoints.file_format import CheckpointData
from phydeme.mcmc.checkpoints.validation import (
    iterate_dictionaries,
    require_indices,
    require_layout,
    require_valid,
)
from phydeme.trees.model.model_choice import RATE_CLASSES
from phydeme.trees.model.parameter_layout import ParameterLayout
from phydeme.trees.moves.conditional_clade_distribution import OBSERVED_CLADE, SUBSPLIT, SUBSPLIT_CHOICE
from phydeme.trees.moves.context import TreeTuning


def _validate_coordinates(coordinates: Floats, layout: ParameterLayout) -> None:
    require_layout(coordinates, np.float64, (*coordinates.shape[:-1], layout.coordinate_count), "coordinates")
    for index, subsets in enumerate(layout.submodel_groups):
        submodel_count = len(RATE_CLASSES) if subsets[0].model.family == "MIXED" else len(AMINO_ACID_MATRICES)
        submodel_indices = coordinates[..., index]
        require_valid((submodel_indices >= 0) & (submodel_indices < submodel_count), "a submodel")


def _validate_state(state: CheckpointData, taxon_count: int, layout: ParameterLayout) -> None:
    node_count = 2 * taxon_count - 2
    require_layout(state["across"], np.int32, (node_count, 3), "across")
    require_layout(state["branch"], np.int32, (node_count, 3), "branch")
    require_layout(state["lengths"], np.float64, (len(layout.length_sets) * node_count,), "lengths")
    require_valid(np.isfinite(state["lengths"]) & (state["lengths"] >= 0), "a branch length")
    _validate_coordinates(state["coordinates"], layout)
    opposite, branch_indices = state["across"].ravel(), state["branch"].ravel()
    half_edges = np.append(3 * np.arange(taxon_count), np.arange(3 * taxon_count, 3 * node_count))
    require_valid(np.isin(opposite[half_edges], half_edges), "an index in across")
    require_valid(opposite[opposite[half_edges]] == half_edges, "an index in across")
    require_valid(np.isin(state["focus"], half_edges), "focus")
    require_valid(
        np.sort(branch_indices[half_edges]) == np.arange(len(half_edges)) // 2, "an index in branch"
    )
    require_valid(branch_indices[opposite[half_edges]] == branch_indices[half_edges], "an index in branch")
    require_valid(branch_indices[half_edges[:taxon_count]] == np.arange(taxon_count), "an index in branch")
    # With node_count - 1 edges, a connected graph is a tree.
    visited = {0}
    frontier = [int(opposite[0]) // 3]
    while frontier:
        if (node := frontier.pop()) not in visited:
            visited.add(node)
            if node >= taxon_count:
                frontier += (state["across"][node] // 3).tolist()
    require_valid(len(visited) == node_count, "the topology")


def _validate_draws(draws: CheckpointData, taxon_count: int, layout: ParameterLayout) -> None:
    parents = draws["parents"]
    node_count = 2 * taxon_count - 2
    leading_shape = parents.shape[:-1]
    require_layout(parents, np.int32, (*leading_shape, node_count), "parents")
    require_valid(draws["lengths"].shape == (*leading_shape, len(layout.length_sets) * node_count), "lengths")
    _validate_coordinates(draws["coordinates"], layout)
    # Children precede their parent. The root is last and has three children; other inner nodes have two.
    require_valid(parents[..., :-1] > np.arange(node_count - 1), "an index in parents")
    expected = [-1, *np.repeat(np.arange(taxon_count, node_count), 2), node_count - 1]
    require_valid(np.sort(parents, axis=-1) == expected, "an index in parents")


def _validate_clade_distribution(distribution: CheckpointData, taxon_count: int) -> None:
    clades = distribution["clades"]
    subsplits = distribution["forks"]
    choices = distribution["choices"]
    for name, dtype in (("clades", OBSERVED_CLADE), ("forks", SUBSPLIT), ("choices", SUBSPLIT_CHOICE)):
        require_layout(distribution[name], dtype, (distribution[name].size,), name)
    require_valid(len(subsplits) % 3 == 0, "the number of forks")
    require_indices(clades["member_taxon"], 0, taxon_count, "clades")
    require_indices(subsplits["clade_index"], 0, len(clades), "forks")
    require_indices(subsplits["complement_index"], 0, len(clades), "forks")
    require_indices(choices["subsplit_index"], 0, len(subsplits), "choices")
    for records in (clades, subsplits):
        require_indices(records["choice_offset"], 0, len(choices) + 1, "first_choice")
        require_indices(records["choice_count"], 0, len(choices) + 1 - records["choice_offset"], "choices")


def validate_tree_tasks(
    tasks: CheckpointData, taxon_count: int, layout: ParameterLayout, initial_tuning: TreeTuning
) -> None:
    """Validate the tree model's arrays in `tasks`. The caller must be within `report_corruption`."""
    for record in iterate_dictionaries(tasks):
        if "across" in record:
            _validate_state(record, taxon_count, layout)
        if "parents" in record and "log_likelihood" in record:
            _validate_draws(record, taxon_count, layout)
        if "forks" in record:
            _validate_clade_distribution(record, taxon_count)
        if "fit" in record and "moves" in record:
            for name, expected in pack_fields(initial_tuning.fit).items():
                require_layout(record["fit"][name], expected.dtype, expected.shape, name)
