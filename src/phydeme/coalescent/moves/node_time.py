"""Change the time of one internal node, and redraw the migration history of its three branches."""

import math

from phydeme.coalescent.genealogy.events import (
    Genealogy,
    commit_or_revert_proposal,
)
from phydeme.coalescent.genealogy.subtree_migration_history import (
    PruningWorkspace,
    compute_subtree_log_normalizer,
    deselect_subtree,
    draw_subtree_history,
    select_subtree,
)
from phydeme.coalescent.model.demography import Demography
from phydeme.coalescent.moves.context import LocusContext
from phydeme.coalescent.mutation.likelihood_update import (
    MAX_DEFERRED_LOG_RATIO,
    LocusData,
    update_branch_matrices,
    update_likelihood,
)
from phydeme.jit.array_types import Records
from phydeme.jit.decorators import inline, kernel
from phydeme.mcmc.moves import NoWorkspace
from phydeme.mcmc.random import RngState, draw_acceptance, draw_integer, draw_uniform


@inline
def _propose_node_time(rng_state: RngState, proposed_nodes: Records, node: int, step_size: float) -> float:
    """Propose a time for `node` between those of its older child and parent. Returns the log Hastings ratio.

    The step is reflected at the bounds. The root's height above its older child is multiplied instead.
    """
    node_record = proposed_nodes[node]
    min_time = max(proposed_nodes[node_record.left].time, proposed_nodes[node_record.right].time)
    step = step_size * (2 * draw_uniform(rng_state) - 1)
    if node_record.parent < 0:
        node_record.time = min_time + (node_record.time - min_time) * math.exp(2 * step)
        return 2 * step if node_record.time > min_time else -math.inf
    max_time = proposed_nodes[node_record.parent].time
    time = min_time + abs(node_record.time + step * (max_time - min_time) - min_time)
    node_record.time = min(time, 2 * max_time - time)
    return 0.0 if min_time < node_record.time < max_time else -math.inf


@inline
def _slide_node(
    genealogy: Genealogy,
    locus_data: LocusData,
    demography: Demography,
    patch: PruningWorkspace,
    step_size: float,
) -> bool:
    """Change a node's time, and redraw the adjacent history, so that no migration event bounds the step.

    Acceptance is delayed: the ratios of its two stages multiply to the full ratio. The first stage tests the
    part of the log likelihood ratio beyond +/- MAX_DEFERRED_LOG_RATIO, so no history is drawn for a proposal
    of very low likelihood.
    """
    rng_state, tip_count, proposed_nodes = (
        genealogy.locus.rng_state,
        genealogy.locus.tip_count,
        genealogy.proposed_nodes,
    )
    node = tip_count + draw_integer(rng_state, tip_count - 1)
    log_ratio = _propose_node_time(rng_state, proposed_nodes, node, step_size)
    is_accepted = log_ratio > -math.inf
    if is_accepted:
        update_branch_matrices(genealogy, locus_data, node)
        update_branch_matrices(genealogy, locus_data, proposed_nodes[node].left)
        update_branch_matrices(genealogy, locus_data, proposed_nodes[node].right)
        log_likelihood_ratio = update_likelihood(genealogy, locus_data, node, node)
        deferred_log_ratio = min(max(log_likelihood_ratio, -MAX_DEFERRED_LOG_RATIO), MAX_DEFERRED_LOG_RATIO)
        is_accepted = draw_acceptance(rng_state, log_likelihood_ratio - deferred_log_ratio)
        log_ratio += deferred_log_ratio
    if is_accepted:
        select_subtree(genealogy, node, 1)
        log_ratio -= (
            compute_subtree_log_normalizer(genealogy, genealogy.nodes, demography, patch)
            - genealogy.header.hazard
        )
        proposed_log_normalizer = compute_subtree_log_normalizer(genealogy, proposed_nodes, demography, patch)
        log_ratio += draw_subtree_history(genealogy, demography, patch, proposed_log_normalizer)
        deselect_subtree(genealogy)
        is_accepted = draw_acceptance(rng_state, log_ratio)
    commit_or_revert_proposal(genealogy, is_accepted)
    return is_accepted


@kernel
def slide_nodes(
    context: LocusContext, step_size: float, proposal_count: int, workspace: NoWorkspace
) -> tuple[int, int]:
    accepted_count = 0
    for _ in range(proposal_count):
        accepted_count += _slide_node(
            context.genealogy, context.locus_data, context.demography, context.patch, step_size
        )
        if context.genealogy.workspace.capacity_exceeded:
            break
    return accepted_count, proposal_count
