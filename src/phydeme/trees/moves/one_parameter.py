"""A symmetric step in one continuous coordinate, scaled by its fitted conditional standard deviation."""

from phydeme.jit.array_types import Record
from phydeme.jit.decorators import kernel
from phydeme.mcmc.moves import NoWorkspace
from phydeme.mcmc.random import draw_bactrian, draw_integer
from phydeme.trees.moves.context import MoveContext, TreeTuning
from phydeme.trees.moves.coordinates import (
    accept_or_reject_coordinates,
    apply_proposed_coordinates,
    begin_coordinate_proposal,
)
from phydeme.trees.state.likelihood_update import orient_partials
from phydeme.trees.state.tree_state import PROPOSED


@kernel
def step_coordinate(
    context: MoveContext, tuning: TreeTuning, move: Record, inverse_temperature: float, workspace: NoWorkspace
) -> None:
    state, substitution = context.state, context.substitution
    begin_coordinate_proposal(state, substitution)
    coordinates = substitution.coordinates[PROPOSED]
    continuous_offset = substitution.submodel_coordinate_count
    coordinate_index = continuous_offset + draw_integer(state.rng_state, len(coordinates) - continuous_offset)
    layout = substitution.layout[coordinate_index]
    scale = tuning.fit.conditional_sd[layout.block_index, layout.member_index]
    coordinates[coordinate_index] += move.step_size * scale * draw_bactrian(state.rng_state)
    orient_partials(state)
    log_jacobian = apply_proposed_coordinates(state, substitution)
    accept_or_reject_coordinates(state, substitution, move, inverse_temperature, log_jacobian)
