"""The acceptance step of the moves that change all times of one locus and preserve its order of events."""

import math

from phydeme.coalescent.genealogy.events import (
    collect_statistics,
    commit_or_revert_proposal,
)
from phydeme.coalescent.model.demography import compute_log_genealogy_density
from phydeme.coalescent.moves.context import LocusContext
from phydeme.coalescent.mutation.likelihood_update import recompute_likelihood
from phydeme.jit.decorators import kernel
from phydeme.mcmc.random import draw_acceptance


@kernel
def accept_or_reject_times(context: LocusContext, log_ratio: float) -> bool:
    """Commit or revert the proposed times. The header's hazard is stale afterwards.

    `log_ratio` has every term except the likelihood and the coalescent density. The caller must have set
    `context.proposed_statistics`.
    """
    genealogy, rates = context.genealogy, context.demography.rates
    if log_ratio > -math.inf:
        log_ratio += recompute_likelihood(genealogy, context.locus_data)
    collect_statistics(
        genealogy.locus,
        genealogy.workspace,
        genealogy.events,
        genealogy.header.event_count,
        context.statistics,
    )
    log_ratio += compute_log_genealogy_density(
        context.proposed_statistics, rates
    ) - compute_log_genealogy_density(context.statistics, rates)
    is_accepted = draw_acceptance(genealogy.locus.rng_state, log_ratio)
    commit_or_revert_proposal(genealogy, is_accepted)
    return is_accepted
