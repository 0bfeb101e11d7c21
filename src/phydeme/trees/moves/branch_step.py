"""A symmetric step in the square root of the focal branch's length.

Substitutions along a branch are nearly Poisson, so the square root has about the same posterior standard
deviation on every branch that is not saturated, and one step size is sufficient. The Hastings ratio is the
Jacobian, sqrt(new_length / old_length).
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
def step_square_root(
    context: MoveContext, tuning: TreeTuning, move: Record, inverse_temperature: float, workspace: NoWorkspace
) -> None:
    state = context.state
    orient_partials(state)
    branch_index = select_focal_branch(state)
    old_length = state.branches[branch_index].length
    new_length = (math.sqrt(old_length) + move.step_size * draw_bactrian(state.rng_state)) ** 2
    set_length(state.status, state.branches, state.priors, branch_index, new_length)
    accept_or_reject_proposal(state, move, inverse_temperature, 0.5 * math.log(new_length / old_length))
