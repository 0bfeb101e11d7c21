"""Resample the focal clade from the subsplits observed in warm-up. This move jumps between tree islands.

The focal clade draws a subsplit from the conditional clade distribution, given the adjacent subsplit at the
other end of its branch. A child that is not a clade of the current tree draws a subsplit recursively. A child
that is one retains its subtree, unless its subsplit is coupled to the adjacent one: then it also draws, and
retains its subtree if it draws its current subsplit. The branches of the resampled region draw new lengths.

The reverse move stops at the same subtrees, because a clade of the old region that is also in the new tree
was visited and resampled by this move. The Hastings ratio is therefore q(old region) / q(new region), where q
is the product of the probabilities of the drawn subsplits and the densities of the lengths.
"""

import math
from typing import NamedTuple

import numpy as np

from phydeme.jit.array_types import Record, Records
from phydeme.jit.decorators import inline, kernel
from phydeme.mcmc.moves import record_acceptance
from phydeme.mcmc.random import RngState, draw_acceptance, draw_gamma, draw_uniform
from phydeme.trees.moves.conditional_clade_distribution import CladeDistribution
from phydeme.trees.moves.context import MoveContext, TreeTuning
from phydeme.trees.state.half_edges import (
    find_key,
    get_branch_index,
    get_next_half_edge,
    get_opposite_half_edge,
)
from phydeme.trees.state.likelihood_update import compute_log_posterior_ratio, orient_partials
from phydeme.trees.state.parsimony import invalidate_stale_clades, orient_clades
from phydeme.trees.state.tree_state import (
    NULL_INDEX,
    TreeState,
    commit_or_revert_proposal,
    connect_half_edges,
    mark_stale,
    set_length,
)

REGION_NODE = np.dtype(
    [
        # A node of the proposed region
        ("proposed_subsplit", np.int64),
        ("retained_edges", np.int64, 2),  # per child, the half-edge of its retained subtree, or NULL_INDEX
        # A node of the current region
        ("half_edge", np.int64),  # directed towards the focal edge
        ("branch_index", np.int64),  # of `half_edge`
        ("current_subsplit", np.int64),
    ]
)


class RegionWorkspace(NamedTuple):
    region: Records  # one REGION_NODE record per inner node


def create_workspace(taxon_count: int) -> RegionWorkspace:
    return RegionWorkspace(np.zeros(taxon_count, REGION_NODE))


@kernel
def _find_current_subsplit(
    distribution: CladeDistribution, clades: Records, nodes: Records, half_edge: int
) -> int:
    """Return the subsplit index in `distribution` of the node oriented to `half_edge`, or NULL_INDEX."""
    key = clades[half_edge // 3].key
    clade_index = find_key(distribution.clades, key)
    if clade_index != NULL_INDEX:
        clade = distribution.clades[clade_index]
        for choice_index in range(clade.choice_offset, clade.choice_offset + clade.choice_count):
            subsplit = distribution.choices[choice_index].subsplit_index
            child_key = distribution.clades[
                distribution.subsplits[get_next_half_edge(subsplit, 1)].complement_index
            ].key
            current_child_key = clades[
                get_opposite_half_edge(nodes, get_next_half_edge(half_edge, 1)) // 3
            ].key
            if child_key == current_child_key or child_key == key ^ current_child_key:
                return subsplit
    return NULL_INDEX


@kernel
def _draw_subsplit(
    distribution: CladeDistribution, clade_index: int, adjacent_subsplit: int, rng_state: RngState
) -> int:
    """Draw a subsplit of clade `clade_index`, conditional on `adjacent_subsplit` if not NULL_INDEX."""
    if adjacent_subsplit != NULL_INDEX:
        remainder = draw_uniform(rng_state)
        adjacent = distribution.subsplits[adjacent_subsplit]
        for choice_index in range(adjacent.choice_offset, adjacent.choice_offset + adjacent.choice_count):
            remainder -= distribution.choices[choice_index].probability
            if remainder < 0:
                return distribution.choices[choice_index].subsplit_index
    remainder = draw_uniform(rng_state)
    choice_index = distribution.clades[clade_index].choice_offset
    for _ in range(distribution.clades[clade_index].choice_count - 1):
        remainder -= distribution.choices[choice_index].probability
        if remainder < 0:
            break
        choice_index += 1
    return distribution.choices[choice_index].subsplit_index


@kernel
def _compute_subsplit_log_probability(
    distribution: CladeDistribution, subsplit: int, adjacent_subsplit: int
) -> float:
    """Return the log probability that `_draw_subsplit` returns `subsplit`."""
    if subsplit == NULL_INDEX:
        return -math.inf
    probability = distribution.subsplits[subsplit].probability
    if adjacent_subsplit != NULL_INDEX:
        adjacent = distribution.subsplits[adjacent_subsplit]
        probability *= adjacent.fallback_probability
        for choice_index in range(adjacent.choice_offset, adjacent.choice_offset + adjacent.choice_count):
            if distribution.choices[choice_index].subsplit_index == subsplit:
                probability += distribution.choices[choice_index].probability
    return math.log(probability)


@inline
def _compute_length_log_density(subsplit: Record, length: float) -> float:
    scaled_length = length / subsplit.scale
    return (
        subsplit.shape * math.log(scaled_length)
        - scaled_length
        - math.lgamma(subsplit.shape)
        - math.log(length)
    )


@inline
def _find_subtree(clades: Records, nodes: Records, focal_edge: int, target_clade: Record) -> int:
    """Return the half-edge of the subtree of the focal clade that equals `target_clade`, or NULL_INDEX.

    It lies on the path from any member taxon to `focal_edge`.
    """
    node = target_clade.member_taxon
    while node != focal_edge // 3:
        if clades[node].key == target_clade.key:
            return clades[node].orientation
        node = get_opposite_half_edge(nodes, clades[node].orientation) // 3
    return NULL_INDEX


@inline
def _draw_region(state: TreeState, clades: Records, distribution: CladeDistribution, region: Records) -> int:
    """Draw the subsplits below that of `region[0]`, mark the retained subtrees, and return the node count."""
    node_count = 1
    index = 0
    while index < node_count:
        for side in range(2):
            adjacent_subsplit = get_next_half_edge(region[index].proposed_subsplit, side + 1)
            child_index = distribution.subsplits[adjacent_subsplit].complement_index
            retained_edge = _find_subtree(
                clades, state.nodes, state.status.focal_edge, distribution.clades[child_index]
            )
            if retained_edge == NULL_INDEX or distribution.clades[child_index].is_coupled:
                subsplit = _draw_subsplit(distribution, child_index, adjacent_subsplit, state.rng_state)
                if retained_edge == NULL_INDEX or subsplit != _find_current_subsplit(
                    distribution, clades, state.nodes, retained_edge
                ):
                    region[node_count].proposed_subsplit = subsplit
                    retained_edge = NULL_INDEX
                    node_count += 1
            region[index].retained_edges[side] = retained_edge
            if retained_edge != NULL_INDEX:
                clades[retained_edge // 3].is_marked = True
        index += 1
    return node_count


@kernel
def _compute_region_log_density(
    state: TreeState,
    clades: Records,
    distribution: CladeDistribution,
    region: Records,
    subsplit: int,
    adjacent_subsplit: int,
) -> float:
    """List in `region` the nodes between the focal edge and the marked subtrees, and return their log q.

    `subsplit` is that of the focal node.
    """
    nodes, focal_edge = state.nodes, state.status.focal_edge
    region[0].half_edge = focal_edge
    region[0].branch_index = get_branch_index(nodes, focal_edge)
    region[0].current_subsplit = subsplit
    log_density = _compute_subsplit_log_probability(distribution, subsplit, adjacent_subsplit)
    log_density += _compute_length_log_density(
        distribution.subsplits[subsplit], state.branches[region[0].branch_index].length
    )
    node_count = 1
    index = 0
    while index < node_count and log_density > -math.inf:
        for offset in range(1, 3):
            child_edge = get_opposite_half_edge(nodes, get_next_half_edge(region[index].half_edge, offset))
            adjacent_subsplit = get_next_half_edge(region[index].current_subsplit, 1)
            if (
                distribution.clades[distribution.subsplits[adjacent_subsplit].complement_index].key
                != clades[child_edge // 3].key
            ):
                adjacent_subsplit = get_next_half_edge(adjacent_subsplit, 1)
            adjacent = distribution.subsplits[adjacent_subsplit]
            branch_index = get_branch_index(nodes, child_edge)
            is_retained = clades[child_edge // 3].is_marked
            log_density += _compute_length_log_density(adjacent, state.branches[branch_index].length)
            if not is_retained or distribution.clades[adjacent.complement_index].is_coupled:
                subsplit = _find_current_subsplit(distribution, clades, nodes, child_edge)
                log_density += _compute_subsplit_log_probability(distribution, subsplit, adjacent_subsplit)
            if not is_retained:
                region[node_count].half_edge = child_edge
                region[node_count].branch_index = branch_index
                region[node_count].current_subsplit = subsplit
                node_count += 1
        index += 1
    return log_density


@inline
def _build_region(
    state: TreeState, distribution: CladeDistribution, region: Records, node_count: int
) -> None:
    """Reconnect the old region's nodes according to the proposed subsplits, and draw the branch lengths."""
    status, nodes = state.status, state.nodes
    next_index = 1
    for index in range(node_count):
        mark_stale(status, nodes, region[index].half_edge // 3)
        first_offset = 0 if index == 0 else 1  # the parent has drawn the length at offset 0 of other nodes
        for offset in range(first_offset, 3):
            branch_index = region[index].branch_index
            if offset > 0:
                child_edge = region[index].retained_edges[offset - 1]
                if child_edge == NULL_INDEX:
                    child_edge, branch_index = region[next_index].half_edge, region[next_index].branch_index
                    next_index += 1
                else:
                    branch_index = get_branch_index(nodes, child_edge)
                connect_half_edges(
                    status,
                    nodes,
                    get_next_half_edge(region[index].half_edge, offset),
                    child_edge,
                    branch_index,
                )
            subsplit = distribution.subsplits[get_next_half_edge(region[index].proposed_subsplit, offset)]
            length = subsplit.scale * draw_gamma(state.rng_state, subsplit.shape)
            set_length(status, state.branches, state.priors, branch_index, length)


@kernel
def resample_subsplits(
    context: MoveContext,
    tuning: TreeTuning,
    move: Record,
    inverse_temperature: float,
    workspace: RegionWorkspace,
) -> None:
    state, parsimony = context.state, context.parsimony
    status, nodes, clades = state.status, state.nodes, parsimony.clades
    distribution = tuning.clade_distribution
    region = workspace.region
    orient_clades(parsimony, nodes, status.focal_edge, state.queue)
    old_subsplit = _find_current_subsplit(distribution, clades, nodes, status.focal_edge)
    if old_subsplit == NULL_INDEX:
        return
    opposite_edge = get_opposite_half_edge(nodes, status.focal_edge)
    is_inner_branch = opposite_edge // 3 >= status.taxon_count
    adjacent_subsplit = (
        _find_current_subsplit(distribution, clades, nodes, opposite_edge) if is_inner_branch else NULL_INDEX
    )
    clade_index = distribution.subsplits[old_subsplit].clade_index
    new_subsplit = _draw_subsplit(distribution, clade_index, adjacent_subsplit, state.rng_state)
    if new_subsplit == old_subsplit:
        return
    region[0].proposed_subsplit = new_subsplit
    node_count = _draw_region(state, clades, distribution, region)
    log_reverse = _compute_region_log_density(
        state, clades, distribution, region, old_subsplit, adjacent_subsplit
    )
    is_accepted = False
    if log_reverse > -math.inf:
        orient_partials(state)
        _build_region(state, distribution, region, node_count)
        invalidate_stale_clades(clades, status, nodes)
        orient_clades(parsimony, nodes, status.focal_edge, state.queue)
        log_forward = _compute_region_log_density(
            state, clades, distribution, region, new_subsplit, adjacent_subsplit
        )
        log_ratio = compute_log_posterior_ratio(state, inverse_temperature) + log_reverse - log_forward
        is_accepted = draw_acceptance(state.rng_state, log_ratio)
        if not is_accepted:
            invalidate_stale_clades(clades, status, nodes)
        commit_or_revert_proposal(state, is_accepted)
    for index in range(node_count):
        for side in range(2):
            if region[index].retained_edges[side] != NULL_INDEX:
                clades[region[index].retained_edges[side] // 3].is_marked = False
    record_acceptance(move, is_accepted)
