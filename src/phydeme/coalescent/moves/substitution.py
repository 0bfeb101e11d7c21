"""A symmetric random walk step in one coordinate of a locus' substitution model."""

import math

from phydeme.coalescent.genealogy.events import (
    Genealogy,
    commit_or_revert_proposal,
    copy_events_to_proposal,
)
from phydeme.coalescent.moves.context import LocusContext
from phydeme.coalescent.mutation.likelihood_update import LocusData, recompute_likelihood
from phydeme.coalescent.mutation.sequence_state import set_substitution_model
from phydeme.jit.decorators import inline, kernel
from phydeme.mcmc.moves import NoWorkspace
from phydeme.mcmc.random import draw_acceptance, draw_integer, draw_normal


@inline
def _step_coordinate(genealogy: Genealogy, locus_data: LocusData, step_size: float) -> bool:
    """Add normal noise to one coordinate. The acceptance ratio is the prior ratio times the likelihood ratio.

    A fraction `locus.reference_weight` of the log prior ratio is replaced by that of the normal reference
    density, which the estimate of the marginal likelihood uses.
    """
    locus = genealogy.locus
    coordinate_index = draw_integer(locus.rng_state, locus.free_coordinate_count)
    old_value, scale = locus.coordinates[coordinate_index], locus.coordinate_scales[coordinate_index]
    locus.coordinates[coordinate_index] += step_size * scale * draw_normal(locus.rng_state)
    log_prior = set_substitution_model(locus, locus_data)
    log_ratio = log_prior - locus.log_prior
    if log_prior > -math.inf:
        old_deviation = old_value - locus.coordinate_means[coordinate_index]
        new_deviation = locus.coordinates[coordinate_index] - locus.coordinate_means[coordinate_index]
        log_reference_ratio = (old_deviation**2 - new_deviation**2) / (2 * scale**2)
        log_ratio += locus.reference_weight * (log_reference_ratio - log_ratio)
        copy_events_to_proposal(genealogy)
        log_ratio += recompute_likelihood(genealogy, locus_data)
    is_accepted = draw_acceptance(locus.rng_state, log_ratio)
    commit_or_revert_proposal(genealogy, is_accepted)
    if is_accepted:
        locus.log_prior = log_prior
    else:
        locus.coordinates[coordinate_index] = old_value
        set_substitution_model(locus, locus_data)
    return is_accepted


@kernel
def step_coordinates(
    context: LocusContext, step_size: float, proposal_count: int, workspace: NoWorkspace
) -> tuple[int, int]:
    accepted_count = 0
    for _ in range(proposal_count):
        accepted_count += _step_coordinate(context.genealogy, context.locus_data, step_size)
    return accepted_count, proposal_count
