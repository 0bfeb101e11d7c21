"""A joint step in one block of coordinates, from the distribution that warm-up fitted to it.

`propose_crank_nicolson_step` gives the Hastings ratio.
"""

import math

from phydeme.jit.array_types import Floats, Record
from phydeme.jit.decorators import inline, kernel
from phydeme.mcmc.moves import NoWorkspace, record_acceptance
from phydeme.mcmc.multivariate_proposal import ProposalFit, propose_crank_nicolson_step
from phydeme.mcmc.random import RngState, draw_uniform
from phydeme.trees.moves.context import MoveContext, TreeTuning
from phydeme.trees.moves.coordinates import (
    accept_or_reject_coordinates,
    apply_proposed_coordinates,
    begin_coordinate_proposal,
)
from phydeme.trees.state.likelihood_update import orient_partials
from phydeme.trees.state.tree_state import ACCEPTED, NULL_INDEX, PROPOSED, SubstitutionState

SHORT_STEP_PROBABILITY = 1 / 3  # only short steps leave a tail that the fitted distribution does not cover
OLD_BLOCK, NEW_BLOCK = 2, 3  # the scratch rows of `SubstitutionState.coordinates`


@inline
def _draw_block_index(probabilities: Floats, rng_state: RngState) -> int:
    block_index = 0
    remainder = draw_uniform(rng_state)
    while block_index < len(probabilities) - 1 and remainder >= probabilities[block_index]:
        remainder -= probabilities[block_index]
        block_index += 1
    return block_index


@inline
def _propose_block(
    substitution: SubstitutionState,
    fits: ProposalFit,
    block_index: int,
    step_size: float,
    rng_state: RngState,
) -> float:
    """Set the block's proposed coordinates, and return the log Hastings ratio."""
    coordinates = substitution.coordinates
    members = substitution.block_members[block_index]
    member_count = 0
    while member_count < len(members) and members[member_count] != NULL_INDEX:
        coordinates[OLD_BLOCK, member_count] = coordinates[ACCEPTED, members[member_count]]
        member_count += 1
    fit = ProposalFit(
        fits.centre[block_index],
        fits.box_cox_lambda[block_index],
        fits.mean[block_index],
        fits.cholesky_factor[block_index],
        fits.whitening_matrix[block_index],
        fits.conditional_sd[block_index],
    )
    old_values, new_values = coordinates[OLD_BLOCK][:member_count], coordinates[NEW_BLOCK][:member_count]
    log_hastings = propose_crank_nicolson_step(fit, old_values, new_values, step_size, rng_state)
    for member_index in range(member_count):
        coordinates[PROPOSED, members[member_index]] = new_values[member_index]
    return log_hastings


@kernel
def step_block(
    context: MoveContext, tuning: TreeTuning, move: Record, inverse_temperature: float, workspace: NoWorkspace
) -> None:
    state, substitution = context.state, context.substitution
    begin_coordinate_proposal(state, substitution)
    block_index = _draw_block_index(tuning.block_probabilities, state.rng_state)
    step_size = move.step_size
    if draw_uniform(state.rng_state) < SHORT_STEP_PROBABILITY:
        step_size *= 0.15 + 0.45 * draw_uniform(state.rng_state)
    log_hastings = _propose_block(substitution, tuning.fit, block_index, step_size, state.rng_state)
    if not log_hastings > -math.inf:
        record_acceptance(move, False)
        return
    orient_partials(state)
    log_hastings += apply_proposed_coordinates(state, substitution)
    accept_or_reject_coordinates(state, substitution, move, inverse_temperature, log_hastings)
