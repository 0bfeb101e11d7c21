"""Fitch state sets, in blocks of 512 sites, and clade keys. Both affect proposals only, not the target.

Like the partial likelihoods, they are cached for one orientation per node, and reoriented on demand.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phydeme.jit.array_types import Integers, Record, Records
from phydeme.jit.decorators import inline, kernel
from phydeme.phylo_likelihood.patterns import Patterns
from phydeme.phylo_likelihood.vector import (
    LANE_COUNT,
    Vector,
    allocate_aligned_zeros,
    load_vector,
    store_vector,
)
from phydeme.trees.state.half_edges import get_next_half_edge, get_opposite_half_edge
from phydeme.trees.state.likelihood_update import list_misoriented
from phydeme.trees.state.splits import generate_taxon_keys
from phydeme.trees.state.tree_state import NULL_INDEX
from phydeme.trees.state.vector_bits import clear_bits, count_bits

STATE_COUNT = 4
SITES_PER_BLOCK = LANE_COUNT * 32
StateSets = NDArray[np.uint32]

CLADE = np.dtype(
    [("orientation", np.int64), ("key", np.uint64), ("first_taxon", np.int64), ("is_marked", np.int64)]
)
REGRAFT_CANDIDATE = np.dtype(  # a branch onto which the pruned subtree can be regrafted
    [
        ("half_edge", np.int64),
        ("previous_index", np.int64),  # the preceding candidate on the path from the focal node
        ("distance", np.int64),
        ("weight", np.float64),
        ("cost", np.int64),
    ]
)


class ParsimonyWorkspace(NamedTuple):
    clades: Records  # per node, the subtree that excludes the branch of its `orientation`
    state_sets: StateSets  # [row][block][state][lane]: one row per node, then one per regraft candidate
    row_size: int
    regraft_candidates: Records


def _extract_informative_sites(patterns: Patterns) -> NDArray[np.uint8]:
    """Return the state masks of the parsimony-informative sites.

    With over STATE_COUNT states, the three most frequent at a site stay distinct and the others are merged.
    """
    masks = patterns.masks
    counts = np.array(
        [np.count_nonzero(masks == 1 << state, axis=0) for state in range(patterns.state_count)]
    )
    if patterns.state_count > STATE_COUNT:
        ranks = np.minimum(np.argsort(np.argsort(-counts, axis=0, kind="stable"), axis=0), STATE_COUNT - 1)
        masks = np.zeros(masks.shape, np.uint8)
        for state in range(patterns.state_count):
            is_allowed = (patterns.masks >> state & 1 == 1) & (counts[state] >= 2)
            masks |= np.where(is_allowed, 1 << ranks[state], 0).astype(np.uint8)
        masks[masks == 0] = (1 << STATE_COUNT) - 1  # a singleton state costs one change in any tree
    is_informative = (counts >= 2).sum(axis=0) >= 2
    return np.repeat(masks.astype(np.uint8), np.where(is_informative, patterns.counts, 0), axis=1)


def build_tip_sets(parts: Sequence[Patterns]) -> StateSets:
    """Build the tips' rows of `ParsimonyWorkspace.state_sets`."""
    masks = np.hstack([_extract_informative_sites(patterns) for patterns in parts])
    padding = [(0, 0), (0, -masks.shape[1] % SITES_PER_BLOCK)]
    masks = np.pad(masks, padding, constant_values=(1 << STATE_COUNT) - 1)
    blocks = masks.reshape(len(masks), -1, SITES_PER_BLOCK)
    rows = np.stack([np.packbits(blocks >> state & 1, axis=-1) for state in range(STATE_COUNT)], axis=2)
    return rows.view(np.uint32).reshape(len(masks), -1)


def create_parsimony_workspace(tip_rows: StateSets) -> ParsimonyWorkspace:
    taxon_count, row_size = tip_rows.shape
    clades = np.zeros(2 * taxon_count - 2, CLADE)
    clades["orientation"] = NULL_INDEX
    clades["orientation"][:taxon_count] = 3 * np.arange(taxon_count)
    clades["key"][:taxon_count] = generate_taxon_keys(taxon_count)
    clades["first_taxon"][:taxon_count] = range(taxon_count)
    state_sets = allocate_aligned_zeros(2 * len(clades) * row_size, np.uint32)
    state_sets[: tip_rows.size] = tip_rows.ravel()
    return ParsimonyWorkspace(clades, state_sets, row_size, np.zeros(len(clades), REGRAFT_CANDIDATE))


@inline
def _compute_overlap(state_sets: StateSets, left_offset: int, right_offset: int) -> Vector:
    """Return the mask of the sites of a block at which the two state sets intersect."""
    overlap = load_vector(state_sets, left_offset) & load_vector(state_sets, right_offset)
    for state in range(1, STATE_COUNT):
        offset = state * LANE_COUNT
        overlap = overlap | (
            load_vector(state_sets, left_offset + offset) & load_vector(state_sets, right_offset + offset)
        )
    return overlap


@inline
def _apply_fitch_rule(state_sets: StateSets, left_offset: int, right_offset: int, overlap: Vector) -> Vector:
    """Return, for one state, the intersection at the sites in `overlap` and the union at the others."""
    left_bits, right_bits = load_vector(state_sets, left_offset), load_vector(state_sets, right_offset)
    return (left_bits & right_bits) | clear_bits(left_bits | right_bits, overlap)


@inline
def join_sets(state_sets: StateSets, row_size: int, output_row: int, left_row: int, right_row: int) -> None:
    for block_offset in range(0, row_size, STATE_COUNT * LANE_COUNT):
        left_offset = left_row * row_size + block_offset
        right_offset = right_row * row_size + block_offset
        overlap = _compute_overlap(state_sets, left_offset, right_offset)
        for state in range(STATE_COUNT):
            offset = state * LANE_COUNT
            joined_bits = _apply_fitch_rule(state_sets, left_offset + offset, right_offset + offset, overlap)
            store_vector(state_sets, output_row * row_size + block_offset + offset, joined_bits)


@inline
def compute_regraft_cost(
    state_sets: StateSets, row_size: int, subtree_row: int, left_row: int, right_row: int
) -> int:
    """Count the changes that `subtree_row` adds on the branch between `left_row` and `right_row`."""
    cost = 0
    for block_offset in range(0, row_size, STATE_COUNT * LANE_COUNT):
        left_offset = left_row * row_size + block_offset
        right_offset = right_row * row_size + block_offset
        subtree_offset = subtree_row * row_size + block_offset
        overlap = _compute_overlap(state_sets, left_offset, right_offset)
        joined_bits = _apply_fitch_rule(state_sets, left_offset, right_offset, overlap)
        matching_sites = joined_bits & load_vector(state_sets, subtree_offset)
        for state in range(1, STATE_COUNT):
            offset = state * LANE_COUNT
            joined_bits = _apply_fitch_rule(state_sets, left_offset + offset, right_offset + offset, overlap)
            matching_sites = matching_sites | (joined_bits & load_vector(state_sets, subtree_offset + offset))
        cost += SITES_PER_BLOCK - count_bits(matching_sites)
    return cost


@kernel
def orient_clades(parsimony: ParsimonyWorkspace, nodes: Records, focal_edge: int, queue: Integers) -> None:
    """Orient all state sets and clade keys towards `focal_edge`. Call this before changing the topology."""
    clades = parsimony.clades
    for queue_index in range(list_misoriented(nodes, clades, focal_edge, queue) - 1, -1, -1):
        half_edge = queue[queue_index]
        left, right = (
            get_opposite_half_edge(nodes, get_next_half_edge(half_edge, 1)) // 3,
            get_opposite_half_edge(nodes, get_next_half_edge(half_edge, 2)) // 3,
        )
        join_sets(parsimony.state_sets, parsimony.row_size, half_edge // 3, left, right)
        clades[half_edge // 3].key = clades[left].key ^ clades[right].key
        clades[half_edge // 3].first_taxon = min(clades[left].first_taxon, clades[right].first_taxon)
        clades[half_edge // 3].orientation = half_edge


@kernel
def invalidate_stale_clades(clades: Records, status: Record, nodes: Records) -> None:
    """Invalidate the state sets and keys of the nodes that the current proposal has marked stale."""
    for log_index in range(status.logged_node_count):
        node = nodes[len(nodes) // 2 + log_index].node_index
        if nodes[node].is_buffer_swapped:
            clades[node].orientation = NULL_INDEX
