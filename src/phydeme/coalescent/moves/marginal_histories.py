"""The acceptance step for proposed parameters when every migration history is redrawn with them.

It averages the importance weights of several histories at each locus, under both the current and the proposed
parameters, which reduces the variance of the acceptance ratio (Andrieu, Doucet and Holenstein 2010).
"""

import math

from phydeme.coalescent.arrays import (
    CURRENT,
    PROPOSED,
    ChainContext,
    get_demography,
    get_genealogy_view,
)
from phydeme.coalescent.genealogy.events import (
    Genealogy,
    compute_hazard,
    prepare_workspace,
)
from phydeme.coalescent.genealogy.subtree_migration_history import (
    PruningWorkspace,
    compute_subtree_log_normalizer,
    deselect_subtree,
    draw_subtree_history,
    select_subtree,
)
from phydeme.coalescent.model.demography import Demography
from phydeme.coalescent.moves.global_proposal import (
    accept_or_reject_values,
    begin_global_proposal,
    compute_log_exchange_ratio,
)
from phydeme.jit.decorators import kernel
from phydeme.mcmc.random import draw_uniform


@kernel
def _estimate_log_tree_density(
    genealogy: Genealogy,
    demography: Demography,
    patch: PruningWorkspace,
    history_count: int,
    current_hazard: float,
) -> float:
    """Estimate the tree's log density, marginal over migration histories, from `history_count` histories.

    A finite `current_hazard` is that of the current history, which then counts as one of them. Otherwise one
    history, selected in proportion to its weight, is stored in the proposed genealogy.
    """
    rng_state, rng_state_backup = genealogy.locus.rng_state, genealogy.workspace.rng_state_backup
    should_select = current_hazard == math.inf
    prepare_workspace(genealogy, demography)
    log_normalizer = compute_subtree_log_normalizer(genealogy, genealogy.nodes, demography, patch)
    max_log_weight = log_normalizer - current_hazard
    # `weight_sum` is relative to exp(max_log_weight).
    if should_select:
        weight_sum, draw_count = 0.0, history_count
    else:
        weight_sum, draw_count = 1.0, history_count - 1
    selected_index = -1
    for history_index in range(draw_count):
        rng_words = rng_state[0], rng_state[1], rng_state[2], rng_state[3]
        log_weight = draw_subtree_history(genealogy, demography, patch, log_normalizer)
        if genealogy.workspace.capacity_exceeded or not log_weight > -math.inf:
            return math.nan
        rescaling_factor = math.exp(min(max_log_weight - log_weight, 0.0))
        weight_sum = weight_sum * rescaling_factor + math.exp(min(log_weight - max_log_weight, 0.0))
        max_log_weight = max(max_log_weight, log_weight)
        if should_select and draw_uniform(rng_state) * weight_sum < math.exp(log_weight - max_log_weight):
            selected_index = history_index
            rng_state_backup[0], rng_state_backup[1], rng_state_backup[2], rng_state_backup[3] = rng_words
    if should_select and selected_index < history_count - 1:
        # Replaying the selected history from its generator state costs less than storing every history.
        for word_index in range(4):
            current_word = rng_state[word_index]
            rng_state[word_index] = rng_state_backup[word_index]
            rng_state_backup[word_index] = current_word
        draw_subtree_history(genealogy, demography, patch, log_normalizer)
        for word_index in range(4):
            rng_state[word_index] = rng_state_backup[word_index]
    return max_log_weight + math.log(weight_sum / history_count)


@kernel
def accept_or_reject_with_new_histories(chain: ChainContext, log_hastings: float, history_count: int) -> bool:
    """Redraw all histories, and commit or revert them with `values[PROPOSED]`, which the caller has set."""
    log_ratio = begin_global_proposal(chain, log_hastings)
    if log_ratio == -math.inf:
        return False
    old_demography, new_demography = (
        get_demography(chain.population_parameters, CURRENT),
        get_demography(chain.population_parameters, PROPOSED),
    )
    for locus_index in range(len(chain.genealogies.loci)):
        log_ratio += compute_log_exchange_ratio(chain, locus_index, 0.0)
        genealogy = get_genealogy_view(chain.genealogies, chain.thread_workspace, locus_index)
        if genealogy.workspace.capacity_exceeded:
            return False
        select_subtree(
            genealogy, genealogy.events[genealogy.header.event_count - 1].node, genealogy.locus.tip_count
        )
        hazard = compute_hazard(chain.genealogies.statistics[CURRENT, locus_index], old_demography.rates)
        log_ratio -= _estimate_log_tree_density(
            genealogy, old_demography, chain.thread_workspace.pruning_workspace, history_count, hazard
        )
        log_ratio += _estimate_log_tree_density(
            genealogy, new_demography, chain.thread_workspace.pruning_workspace, history_count, math.inf
        )
        deselect_subtree(genealogy)
        if genealogy.workspace.capacity_exceeded:
            return False
    return accept_or_reject_values(chain, log_ratio)
