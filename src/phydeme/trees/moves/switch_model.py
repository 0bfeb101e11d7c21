"""A symmetric switch to another amino-acid matrix, or of one DNA rate to another rate class."""

from phydeme.config.substitution_model import SUBMODEL_COUNTS
from phydeme.jit.array_types import Record
from phydeme.jit.decorators import kernel
from phydeme.mcmc.moves import NoWorkspace, record_acceptance
from phydeme.mcmc.random import draw_integer
from phydeme.trees.model.model_choice import NEIGHBOURING_SUBMODELS
from phydeme.trees.model.parameter_layout import ParameterLayout
from phydeme.trees.moves.context import MoveContext, TreeTuning
from phydeme.trees.moves.coordinates import (
    accept_or_reject_coordinates,
    apply_proposed_coordinates,
    begin_coordinate_proposal,
)
from phydeme.trees.state.likelihood_update import orient_partials
from phydeme.trees.state.tree_state import (
    ACCEPTED,
    PROPOSED,
    commit_or_revert_proposal,
    compute_base_log_density,
)

MATRIX_COUNT = SUBMODEL_COUNTS["MIXED20"]
# A switch with a larger absolute change in the log prior is rejected without a likelihood evaluation.
MAX_LOG_PRIOR_CHANGE = 15.0


def count_switches(layout: ParameterLayout) -> float:
    """Return the number of proposals in a traversal of the tree."""
    return sum(6 if group[0].model.family == "MIXED" else 0.5 for group in layout.submodel_groups)


@kernel
def switch_model(
    context: MoveContext, tuning: TreeTuning, move: Record, inverse_temperature: float, workspace: NoWorkspace
) -> None:
    state, substitution, rng_state = context.state, context.substitution, context.state.rng_state
    begin_coordinate_proposal(state, substitution)
    coordinates = substitution.coordinates[PROPOSED]
    coordinate_index = draw_integer(rng_state, substitution.submodel_coordinate_count)
    submodel_index = int(coordinates[coordinate_index])
    if substitution.layout[coordinate_index].submodel_count == MATRIX_COUNT:
        coordinates[coordinate_index] = (
            submodel_index + 1 + draw_integer(rng_state, MATRIX_COUNT - 1)
        ) % MATRIX_COUNT
    else:
        # Element 0 is the neighbour count.
        neighbours = NEIGHBOURING_SUBMODELS[submodel_index, draw_integer(rng_state, 6)]
        coordinates[coordinate_index] = neighbours[1 + draw_integer(rng_state, neighbours[0])]
    orient_partials(state)
    log_jacobian = apply_proposed_coordinates(state, substitution)
    if (
        abs(compute_base_log_density(state, PROPOSED) - compute_base_log_density(state, ACCEPTED))
        <= MAX_LOG_PRIOR_CHANGE
    ):
        accept_or_reject_coordinates(state, substitution, move, inverse_temperature, log_jacobian)
    else:
        commit_or_revert_proposal(state, False)
        record_acceptance(move, False)
