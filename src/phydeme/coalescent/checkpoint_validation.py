"""Validation of the genealogies in a loaded checkpoint."""

import numpy as np

from phydeme.coalescent.genealogy.events import COALESCENCE, EVENT, HEADER, LOCUS, MIGRATION, NODE, SAMPLING
from phydeme.coalescent.model.demography import NULL_DEME
from phydeme.coalescent.model.model_spec import CoalescentModelSpec
from phydeme.jit.array_types import Records
from phydeme.mcmc.checkpoints.file_format import CheckpointData
from phydeme.mcmc.checkpoints.validation import (
    iterate_dictionaries,
    require_indices,
    require_layout,
    require_valid,
)
from phydeme.phylo_likelihood.parameters import count_role_coordinates


def _validate_tree(nodes: Records, deme_count: int) -> None:
    tip_count, indices = (len(nodes) + 1) // 2, np.arange(len(nodes))
    internal_indices, internal_nodes = indices[tip_count:], nodes[tip_count:]
    require_indices(nodes["deme"], 0, deme_count, "deme")
    require_indices(nodes["buffer_index"], 0, 3 * tip_count - 2, "buffer")
    require_valid(nodes["buffer_index"][:tip_count] == indices[:tip_count], "an index in buffer")
    require_valid(internal_nodes["buffer_index"] >= tip_count, "an index in buffer")
    require_indices(nodes["matrix_index"], 0, 2 * len(nodes), "slot")
    require_valid(np.isfinite(nodes["time"]) & (nodes["time"] >= 0), "a node's time")
    require_valid(np.sort(nodes["parent"]) == [-1, *np.repeat(internal_indices, 2)], "an index in parent")
    require_valid(internal_nodes["left"] != internal_nodes["right"], "an index in left")
    for side in ("left", "right"):
        require_indices(internal_nodes[side], 0, len(nodes), side)
        children = nodes[internal_nodes[side]]
        require_valid(children["parent"] == internal_indices, f"an index in {side}")
        require_valid(children["time"] <= internal_nodes["time"], "a node's time")


def _validate_events(events: Records, nodes: Records, deme_count: int) -> None:
    tip_count = (len(nodes) + 1) // 2
    require_indices(events["node"], 0, len(nodes), "events")
    require_indices(events["kind"], SAMPLING, COALESCENCE + 1, "events")
    require_valid(np.isfinite(events["time"]).all() and np.diff(events["time"]) >= 0, "an event's time")
    for field, kind_without_deme in (("source_deme", SAMPLING), ("destination_deme", COALESCENCE)):
        has_deme = events["kind"] != kind_without_deme
        require_indices(events[field][has_deme], 0, deme_count, "events")
        require_valid(events[field][~has_deme] == NULL_DEME, "an index in events")
    coalescences = events[events["kind"] == COALESCENCE]
    require_valid(len(coalescences) == tip_count - 1, "the number of coalescences")
    require_valid(np.sort(coalescences["node"]) == np.arange(tip_count, len(nodes)), "an index in events")
    require_valid(nodes["parent"][events["node"][events["kind"] == MIGRATION]] >= 0, "an index in events")


def _validate_state(state: CheckpointData, locus_sizes: list[tuple[int, int]], deme_count: int) -> None:
    """`locus_sizes` has the tip count and coordinate count of each locus. A state has all loci, or one."""
    loci, events = state["loci"], state["events"]
    require_layout(loci, LOCUS, (loci.size,), "loci")
    sizes = loci[["tip_count", "free_coordinate_count"]].tolist()
    require_valid(
        sizes == locus_sizes or (len(sizes) == 1 and sizes[0] in locus_sizes), "the size of a locus"
    )
    node_counts = 2 * loci["tip_count"] - 1
    require_valid(loci["node_offset"] == np.cumsum(node_counts) - node_counts, "first_node")
    require_valid(loci["rng_state"].any(axis=1), "stream")
    require_layout(state["heads"], HEADER, loci.shape, "heads")
    require_layout(state["nodes"], NODE, (node_counts.sum(),), "nodes")
    require_layout(events, EVENT, (len(loci), events.shape[-1]), "events")
    require_indices(state["heads"]["event_count"], 0, events.shape[1] + 1, "heads")
    require_valid(np.isfinite(state["values"]) & (state["values"] >= 0), "a parameter's value")
    for index, nodes in enumerate(np.split(state["nodes"], loci["node_offset"][1:])):
        _validate_tree(nodes, deme_count)
        _validate_events(events[index, : state["heads"]["event_count"][index]], nodes, deme_count)


def validate_deme_tasks(tasks: CheckpointData, spec: CoalescentModelSpec) -> None:
    """Validate every chain state in `tasks` against `spec`. Call it within `report_corruption`."""
    locus_sizes = [(len(locus.samples), sum(count_role_coordinates(locus.model))) for locus in spec.loci]
    for record in iterate_dictionaries(tasks):
        if isinstance(record.get("nodes"), np.ndarray):
            _validate_state(record, locus_sizes, len(spec.migration_model.populations))
