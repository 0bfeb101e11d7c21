"""The steps common to all moves of the coordinates. A proposal recomputes every part that it affects."""

import math

from phydeme.jit.array_types import Floats, Record, Records
from phydeme.jit.decorators import inline, kernel
from phydeme.mcmc.moves import record_acceptance
from phydeme.mcmc.random import draw_acceptance
from phydeme.phylo_likelihood.parameters import set_parameters
from phydeme.trees.model.model_choice import RATE_CLASSES
from phydeme.trees.state.likelihood_update import compute_log_posterior_ratio
from phydeme.trees.state.reference_distribution import compute_coordinate_log_density
from phydeme.trees.state.tree_state import (
    ACCEPTED,
    NULL_INDEX,
    PROPOSED,
    SubstitutionState,
    TreeState,
    commit_or_revert_proposal,
    scale_lengths,
)


@kernel
def compute_log_tree_length(length_set: Record, layout: Records, coordinates: Floats) -> float:
    """Return the log tree length that the scale coordinates of `length_set` imply."""
    tree_length = 0.0
    for index in range(length_set.start_index, length_set.end_index):
        tree_length += layout[index].site_fraction * math.exp(coordinates[index])
    return math.log(tree_length)


@inline
def _set_submodel(parameters: Record, matrices: Floats, submodel_index: int) -> None:
    if parameters.is_dna:
        for pair_index in range(6):
            parameters.rate_classes[pair_index] = RATE_CLASSES[submodel_index, pair_index]
        return
    parameters.matrix_number = submodel_index + 1
    pair_count = matrices.shape[1] - parameters.state_count
    for pair_index in range(pair_count):
        parameters.exchange_rates[pair_index] = matrices[submodel_index, pair_index]
    for state_index in range(parameters.state_count):
        parameters.frequencies[state_index] = matrices[submodel_index, pair_count + state_index]


@kernel
def propose_coordinates(state: TreeState, substitution: SubstitutionState, coordinates: Floats) -> None:
    """Set every part's proposed rate, and each changed part's process in its second buffers."""
    layout = substitution.layout
    log_prior = substitution.log_prior_constant
    for set_index in range(len(substitution.length_sets)):
        length_set = substitution.length_sets[set_index]
        length_set.log_total = compute_log_tree_length(length_set, layout, coordinates)
        # The rate multipliers, weighted by their site fractions, have a Dirichlet prior.
        for index in range(length_set.start_index, length_set.end_index):
            log_prior += layout[index].concentration * (
                math.log(layout[index].site_fraction) + coordinates[index] - length_set.log_total
            )
    for part_index in range(len(state.parts)):
        part, parameters = state.parts[part_index], substitution.parameters[part_index]
        part.rate[PROPOSED] = 1.0
        if part.scale_index != NULL_INDEX:
            part.rate[PROPOSED] = math.exp(
                coordinates[part.scale_index] - substitution.length_sets[part.set_index].log_total
            )
        if not part.is_unchanged:
            part.buffer_parity ^= 1
            if part.submodel_index != NULL_INDEX:
                _set_submodel(parameters, substitution.matrices, int(coordinates[part.submodel_index]))
            process = state.processes[2 * part_index + part.buffer_parity]
            part.log_prior[PROPOSED] = set_parameters(process, parameters, coordinates)
        log_prior += part.log_prior[PROPOSED]
    state.status.is_full_update = True
    state.status.parameter_log_prior[PROPOSED] = log_prior
    state.status.parameter_log_reference[PROPOSED] = compute_coordinate_log_density(
        substitution.reference, coordinates
    )


@kernel
def synchronize_scales(state: TreeState, substitution: SubstitutionState, coordinates: Floats) -> None:
    """Shift the scales in `coordinates` to match the tree lengths, which other moves change."""
    for set_index in range(len(substitution.length_sets)):
        length_set = substitution.length_sets[set_index]
        tree_length = state.branches[(set_index + 1) * len(state.queue) - 1].length
        shift = math.log(tree_length) - compute_log_tree_length(length_set, substitution.layout, coordinates)
        for index in range(length_set.start_index, length_set.end_index):
            coordinates[index] += shift


@kernel
def begin_coordinate_proposal(state: TreeState, substitution: SubstitutionState) -> None:
    """Set the proposed coordinates to the accepted ones, for the caller to change."""
    accepted, proposed = substitution.coordinates[ACCEPTED], substitution.coordinates[PROPOSED]
    synchronize_scales(state, substitution, accepted)
    for coordinate_index in range(len(accepted)):
        proposed[coordinate_index] = accepted[coordinate_index]


@kernel
def apply_proposed_coordinates(state: TreeState, substitution: SubstitutionState) -> float:
    """Apply the proposed coordinates to the parts and the branch lengths, and return the log Jacobian.

    If the scales add d to a log tree length, all m branches of that set are scaled, with the Jacobian
    exp(m * d).
    """
    parts = state.parts
    accepted, proposed = substitution.coordinates[ACCEPTED], substitution.coordinates[PROPOSED]
    for part_index in range(len(parts)):
        parts[part_index].is_unchanged = True
    for coordinate_index in range(len(accepted)):
        if proposed[coordinate_index] != accepted[coordinate_index]:
            for part_index in range(len(parts)):
                if substitution.dependency_mask[coordinate_index, part_index]:
                    parts[part_index].is_unchanged = False
    propose_coordinates(state, substitution, proposed)
    node_count = len(state.queue)
    log_jacobian = 0.0
    for set_index in range(len(substitution.length_sets)):
        length_set = substitution.length_sets[set_index]
        log_factor = length_set.log_total - compute_log_tree_length(length_set, substitution.layout, accepted)
        if log_factor != 0:
            scale_lengths(
                state.status, state.branches, state.priors, set_index * node_count, math.exp(log_factor)
            )
            log_jacobian += (node_count - 1) * log_factor
    return log_jacobian


@kernel
def commit_or_revert_coordinates(
    state: TreeState, substitution: SubstitutionState, is_accepted: bool
) -> None:
    commit_or_revert_proposal(state, is_accepted)
    if is_accepted:
        coordinates = substitution.coordinates
        for coordinate_index in range(coordinates.shape[1]):
            coordinates[ACCEPTED, coordinate_index] = coordinates[PROPOSED, coordinate_index]


@kernel
def accept_or_reject_coordinates(
    state: TreeState,
    substitution: SubstitutionState,
    move: Record,
    inverse_temperature: float,
    log_hastings: float,
) -> None:
    """The Metropolis-Hastings decision, after `apply_proposed_coordinates`."""
    is_accepted = draw_acceptance(
        state.rng_state, compute_log_posterior_ratio(state, inverse_temperature) + log_hastings
    )
    commit_or_revert_coordinates(state, substitution, is_accepted)
    record_acceptance(move, is_accepted)
