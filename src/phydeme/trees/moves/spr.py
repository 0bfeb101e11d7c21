"""Subtree pruning and regrafting (SPR), guided by parsimony.

The subtree opposite the focal edge is pruned together with the focal node. Every branch within `radius` is a
candidate with weight w = exp(-strength * cost), where cost is the number of changes that the subtree adds
there. A candidate is proposed with probability w / max(sum of the candidates' w, w of the current attachment
/ CURRENT_WEIGHT_DIVISOR), and with the remaining probability nothing is proposed. A subtree whose attachment
is clearly the most parsimonious therefore seldom needs a likelihood evaluation.

The focal node retains its branch on the side that it moves to, so the lengths are unchanged and the Jacobian
is 1. The Hastings ratio is that of the two probabilities, the reverse one computed on the proposed tree.
At radius 1 this is a nearest-neighbour interchange.
"""

import math
from typing import NamedTuple

from phydeme.jit.array_types import Record, Records
from phydeme.jit.decorators import kernel
from phydeme.mcmc.moves import record_acceptance
from phydeme.mcmc.random import draw_exponential, draw_uniform
from phydeme.trees.moves.context import MoveContext, TreeTuning
from phydeme.trees.state.half_edges import get_branch_index, get_next_half_edge, get_opposite_half_edge
from phydeme.trees.state.likelihood_update import compute_log_posterior_ratio, orient_partials
from phydeme.trees.state.parsimony import (
    ParsimonyWorkspace,
    compute_regraft_cost,
    invalidate_stale_clades,
    join_sets,
    orient_clades,
)
from phydeme.trees.state.tree_state import commit_or_revert_proposal, connect_half_edges, mark_stale

CURRENT_WEIGHT_DIVISOR = 2.0
# A relative weight below exp(-MAX_LOG_PENALTY) is under the resolution of `draw_uniform`.
MAX_LOG_PENALTY = 40.0
# Records 0 and 1 are the focal node's two other branches, which together form the current attachment.
FIRST_CANDIDATE_INDEX = 2


class SprWorkspace(NamedTuple):
    radius: int  # the maximum number of nodes between the old and the new attachment


@kernel
def list_regraft_candidates(
    parsimony: ParsimonyWorkspace, nodes: Records, focal_edge: int, radius: int
) -> int:
    """List the branches within `radius` and their costs in `parsimony`, and return the record count."""
    candidates, state_sets, row_size = parsimony.regraft_candidates, parsimony.state_sets, parsimony.row_size
    node_count = len(parsimony.clades)
    taxon_count = node_count // 2 + 1
    subtree_row = get_opposite_half_edge(nodes, focal_edge) // 3
    neighbours = (
        get_opposite_half_edge(nodes, get_next_half_edge(focal_edge, 1)) // 3,
        get_opposite_half_edge(nodes, get_next_half_edge(focal_edge, 2)) // 3,
    )
    current_cost = compute_regraft_cost(state_sets, row_size, subtree_row, neighbours[0], neighbours[1])
    for side in range(2):
        candidates[side].half_edge = get_next_half_edge(focal_edge, side + 1)
        candidates[side].distance = 0
        candidates[side].cost = current_cost
    candidate_count = FIRST_CANDIDATE_INDEX
    index = 0
    while index < candidate_count and candidates[index].distance < radius:
        entry_edge = get_opposite_half_edge(nodes, candidates[index].half_edge)
        if entry_edge // 3 >= taxon_count:
            # The state sets of the pruned tree on the focal node's side of `entry_edge`.
            proximal_row = neighbours[1 - index] if index < FIRST_CANDIDATE_INDEX else node_count + index
            for offset in range(1, 3):
                candidate = candidates[candidate_count]
                candidate.half_edge = get_next_half_edge(entry_edge, offset)
                candidate.previous_index = index
                candidate.distance = candidates[index].distance + 1
                candidate_row = node_count + candidate_count
                sibling_row = get_opposite_half_edge(nodes, get_next_half_edge(entry_edge, 3 - offset)) // 3
                join_sets(state_sets, row_size, candidate_row, proximal_row, sibling_row)
                distal_row = get_opposite_half_edge(nodes, candidate.half_edge) // 3
                candidate.cost = compute_regraft_cost(
                    state_sets, row_size, subtree_row, candidate_row, distal_row
                )
                candidate_count += 1
        index += 1
    return candidate_count


@kernel
def _set_candidate_weights(candidates: Records, candidate_count: int, strength: float) -> tuple[int, float]:
    """Return the minimum cost, which has weight 1, and the denominator of the proposal probabilities."""
    min_cost = candidates[0].cost
    for index in range(FIRST_CANDIDATE_INDEX, candidate_count):
        min_cost = min(min_cost, candidates[index].cost)
    total_weight = 0.0
    for index in range(FIRST_CANDIDATE_INDEX, candidate_count):
        log_penalty = strength * (candidates[index].cost - min_cost)
        candidates[index].weight = math.exp(-log_penalty) if log_penalty < MAX_LOG_PENALTY else 0.0
        total_weight += candidates[index].weight
    current_weight = math.exp(-strength * (candidates[0].cost - min_cost))
    return min_cost, max(total_weight, current_weight / CURRENT_WEIGHT_DIVISOR)


@kernel
def move_subtree(status: Record, nodes: Records, candidates: Records, selected_index: int) -> None:
    """Regraft at `selected_index`. Half-edges keep their roles, so the reverse move restores all of them."""
    target_edge = candidates[selected_index].half_edge
    index = selected_index
    while index >= FIRST_CANDIDATE_INDEX:
        mark_stale(status, nodes, candidates[index].half_edge // 3)
        index = candidates[index].previous_index
    mark_stale(status, nodes, status.focal_edge // 3)
    leading_edge, trailing_edge = candidates[index].half_edge, candidates[1 - index].half_edge
    retained_branch = get_branch_index(nodes, leading_edge)
    distal_edge = get_opposite_half_edge(nodes, target_edge)
    connect_half_edges(
        status,
        nodes,
        get_opposite_half_edge(nodes, leading_edge),
        get_opposite_half_edge(nodes, trailing_edge),
        get_branch_index(nodes, trailing_edge),
    )
    connect_half_edges(status, nodes, trailing_edge, distal_edge, get_branch_index(nodes, target_edge))
    connect_half_edges(status, nodes, leading_edge, target_edge, retained_branch)


@kernel
def regraft_subtree(
    context: MoveContext,
    tuning: TreeTuning,
    move: Record,
    inverse_temperature: float,
    workspace: SprWorkspace,
) -> None:
    """Propose one SPR. The move's tuning parameter is the mean strength of the parsimony weights."""
    state, parsimony, radius = context.state, context.parsimony, workspace.radius
    status, nodes, candidates = state.status, state.nodes, parsimony.regraft_candidates
    # How well parsimony predicts the likelihood differs between data sets, so `strength` is random.
    strength = move.step_size * inverse_temperature * 2 * draw_uniform(state.rng_state)
    orient_clades(parsimony, nodes, status.focal_edge, state.queue)
    candidate_count = list_regraft_candidates(parsimony, nodes, status.focal_edge, radius)
    min_cost, denominator = _set_candidate_weights(candidates, candidate_count, strength)
    selected_index = FIRST_CANDIDATE_INDEX
    remainder = draw_uniform(state.rng_state) * denominator
    while selected_index < candidate_count and remainder >= candidates[selected_index].weight:
        remainder -= candidates[selected_index].weight
        selected_index += 1
    if selected_index == candidate_count:
        return
    log_forward = math.log(candidates[selected_index].weight / denominator)
    old_cost = candidates[0].cost
    orient_partials(state)
    move_subtree(status, nodes, candidates, selected_index)
    # The reverse probability is at most 1, so most rejections do not need to compute it.
    log_margin = (
        compute_log_posterior_ratio(state, inverse_temperature)
        - log_forward
        + draw_exponential(state.rng_state)
    )
    is_accepted = False
    if log_margin > 0:
        invalidate_stale_clades(parsimony.clades, status, nodes)
        orient_clades(parsimony, nodes, status.focal_edge, state.queue)
        candidate_count = list_regraft_candidates(parsimony, nodes, status.focal_edge, radius)
        min_cost, denominator = _set_candidate_weights(candidates, candidate_count, strength)
        is_accepted = log_margin - strength * (old_cost - min_cost) - math.log(denominator) > 0
        if not is_accepted:
            invalidate_stale_clades(parsimony.clades, status, nodes)
    commit_or_revert_proposal(state, is_accepted)
    record_acceptance(move, is_accepted)
