"""A symmetric step in the logarithm of the focal branch's length.

The Hastings ratio is the Jacobian, new_length / old_length.
"""

import math

from phydeme.jit.array_types import Record
from phydeme.jit.decorators import kernel
from phydeme.mcmc.moves import NoWorkspace
from phydeme.mcmc.random import draw_bactrian
from phydeme.trees.moves.context import MoveContext, TreeTuning
from phydeme.trees.state.likelihood_update import (
    accept_or_reject_proposal,
    orient_partials,
    select_focal_branch,
)
from phydeme.trees.state.tree_state import set_length


@kernel
def multiply_length(
    context: MoveContext, tuning: TreeTuning, move: Record, inverse_temperature: float, workspace: NoWorkspace
) -> None:
    state = context.state
    orient_partials(state)
    branch_index = select_focal_branch(state)
    log_factor = move.step_size * draw_bactrian(state.rng_state)
    new_length = state.branches[branch_index].length * math.exp(log_factor)
    set_length(state.status, state.branches, state.priors, branch_index, new_length)
    accept_or_reject_proposal(state, move, inverse_temperature, log_factor)
