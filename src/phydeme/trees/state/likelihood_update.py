"""The likelihood of a chain's tree. Only partials not oriented towards the focal edge are recomputed."""

import math

from phydeme.jit.array_types import Integers, Record, Records
from phydeme.jit.decorators import inline, kernel
from phydeme.mcmc.moves import record_acceptance
from phydeme.mcmc.random import draw_acceptance, draw_integer
from phydeme.phylo_likelihood.coding import combine_unobservable_partials, compute_coding_correction
from phydeme.phylo_likelihood.process import set_matrices
from phydeme.phylo_likelihood.pruning import combine_partials, compute_branch_log_likelihood
from phydeme.trees.state.half_edges import get_branch_index, get_next_half_edge, get_opposite_half_edge
from phydeme.trees.state.reference_distribution import compute_tree_log_density, is_topology_allowed
from phydeme.trees.state.tree_state import (
    ACCEPTED,
    NULL_INDEX,
    PROPOSED,
    TreeState,
    commit_or_revert_proposal,
    compute_base_log_density,
    compute_log_prior,
    compute_tempered_term,
)


@kernel
def list_misoriented(nodes: Records, caches: Records, focal_edge: int, queue: Integers) -> int:
    """Fill `queue` with the required orientation of each misoriented node, and return their count.

    `caches[node].orientation` is a node's current orientation; that of a tip is always its only half-edge.
    The order is depth first, so that in reverse each node closely follows its children, while their partials
    are still in the CPU cache.
    """
    queued_count = 0
    stack_top = len(queue)  # the end of `queue` is a stack of unvisited half-edges
    half_edges = focal_edge, get_opposite_half_edge(nodes, focal_edge)
    while True:
        for half_edge in half_edges:
            if caches[half_edge // 3].orientation != half_edge:
                stack_top -= 1
                queue[stack_top] = half_edge
        if stack_top == len(queue):
            return queued_count
        half_edge = queue[queued_count] = queue[stack_top]
        queued_count += 1
        stack_top += 1
        half_edges = (
            get_opposite_half_edge(nodes, get_next_half_edge(half_edge, 1)),
            get_opposite_half_edge(nodes, get_next_half_edge(half_edge, 2)),
        )


@inline
def _prepare_matrices(state: TreeState, part: Record, process: Record, half_edge: int) -> int:
    """Update the transition matrices of the branch of `half_edge` if stale, and return their index."""
    branch = state.branches[part.branch_offset + get_branch_index(state.nodes, half_edge)]
    matrix_index = branch.matrix_index ^ part.buffer_parity
    if not branch.has_valid_matrices or state.status.is_full_update:
        set_matrices(state.arena, part, process, matrix_index, branch.length * part.rate[PROPOSED])
        branch.has_valid_matrices |= part.is_last_in_set
    return matrix_index


@inline
def _get_buffer_index(nodes: Records, part: Record, half_edge: int) -> int:
    buffer_index = nodes[half_edge // 3].buffer_index + 0
    return (
        buffer_index
        if buffer_index < part.tip_count
        else part.tip_count + ((buffer_index - part.tip_count) ^ part.buffer_parity)
    )


@kernel
def orient_partials(state: TreeState) -> None:
    """Orient all partial likelihoods towards the focal edge. Call this before changing the tree."""
    nodes, queue = state.nodes, state.queue
    queued_count = list_misoriented(nodes, nodes, state.status.focal_edge, queue)
    if queued_count == 0:
        return
    for part_index in range(len(state.parts)):
        part = state.parts[part_index]
        if part.is_unchanged:
            continue
        process = state.processes[2 * part_index + part.buffer_parity]
        for queue_index in range(queued_count - 1, -1, -1):
            left_edge = get_opposite_half_edge(nodes, get_next_half_edge(queue[queue_index], 1))
            right_edge = get_opposite_half_edge(nodes, get_next_half_edge(queue[queue_index], 2))
            left_matrix = _prepare_matrices(state, part, process, left_edge)
            right_matrix = _prepare_matrices(state, part, process, right_edge)
            output_buffer = _get_buffer_index(nodes, part, queue[queue_index])
            left_buffer = _get_buffer_index(nodes, part, left_edge)
            right_buffer = _get_buffer_index(nodes, part, right_edge)
            combine_partials(
                state.arena, part, output_buffer, left_buffer, left_matrix, right_buffer, right_matrix
            )
            if part.corrected_site_count:
                combine_unobservable_partials(
                    state.arena, part, output_buffer, left_buffer, left_matrix, right_buffer, right_matrix
                )
    for queue_index in range(queued_count):
        nodes[queue[queue_index] // 3].orientation = queue[queue_index]


@kernel
def compute_log_posterior_ratio(state: TreeState, inverse_temperature: float) -> float:
    """Return the log ratio of the tempered posterior densities of the proposed and the accepted state."""
    status, nodes, reference = state.status, state.nodes, state.reference
    if not compute_log_prior(status, PROPOSED) > -math.inf:
        return -math.inf
    should_check_constraints = status.logged_node_count > 0 and len(reference.constraints) > 0
    if should_check_constraints and not is_topology_allowed(reference, nodes, state.queue):
        return -math.inf
    if len(reference.splits):
        status.tree_log_reference[PROPOSED] = compute_tree_log_density(
            reference, nodes, state.branches, state.queue
        )
        if status.tree_log_reference[PROPOSED] == -math.inf:
            return -math.inf
    if status.is_full_update:
        for node in range(status.taxon_count, len(state.queue)):
            nodes[node].orientation = NULL_INDEX
    orient_partials(state)
    status.log_likelihood[PROPOSED] = 0.0
    for part_index in range(len(state.parts)):
        part = state.parts[part_index]
        if not part.is_unchanged:
            process = state.processes[2 * part_index + part.buffer_parity]
            focal_buffer = _get_buffer_index(nodes, part, status.focal_edge)
            opposite_buffer = _get_buffer_index(nodes, part, get_opposite_half_edge(nodes, status.focal_edge))
            matrix_index = _prepare_matrices(state, part, process, status.focal_edge)
            part.log_likelihood[PROPOSED] = compute_branch_log_likelihood(
                state.arena, part, process, focal_buffer, opposite_buffer, matrix_index
            )
            if part.corrected_site_count:
                part.log_likelihood[PROPOSED] += compute_coding_correction(
                    state.arena, part, process, focal_buffer, opposite_buffer, matrix_index
                )
        status.log_likelihood[PROPOSED] += part.log_likelihood[PROPOSED]
    tempered_change = compute_tempered_term(state, PROPOSED) - compute_tempered_term(state, ACCEPTED)
    return (
        inverse_temperature * tempered_change
        + compute_base_log_density(state, PROPOSED)
        - compute_base_log_density(state, ACCEPTED)
    )


@kernel
def select_focal_branch(state: TreeState) -> int:
    """Return the focal branch's index in a random length set, and mark the other sets' parts unchanged."""
    branch_index = get_branch_index(state.nodes, state.status.focal_edge)
    set_count = state.parts[len(state.parts) - 1].set_index + 1
    if set_count == 1:
        return branch_index
    set_index = draw_integer(state.rng_state, set_count)
    for part_index in range(len(state.parts)):
        state.parts[part_index].is_unchanged = state.parts[part_index].set_index != set_index
    return branch_index + set_index * len(state.queue)


@kernel
def accept_or_reject_proposal(
    state: TreeState, move: Record, inverse_temperature: float, log_hastings: float
) -> bool:
    """Commit or revert the changes made since `orient_partials`, by the Metropolis-Hastings rule."""
    is_accepted = draw_acceptance(
        state.rng_state, compute_log_posterior_ratio(state, inverse_temperature) + log_hastings
    )
    commit_or_revert_proposal(state, is_accepted)
    record_acceptance(move, is_accepted)
    return is_accepted
