"""Multiply one theta or migration rate by a lognormal factor, and redraw every migration history with it.

The Hastings ratio is the Jacobian, times the ratio that `marginal_histories` estimates.
"""

from phydeme.coalescent.arrays import ChainContext
from phydeme.coalescent.model.conditionals import MIGRATION_RATE, THETA
from phydeme.coalescent.moves.global_proposal import draw_free_parameter_index, multiply_parameter
from phydeme.coalescent.moves.marginal_histories import accept_or_reject_with_new_histories
from phydeme.jit.array_types import Record
from phydeme.jit.decorators import kernel
from phydeme.mcmc.moves import NoWorkspace
from phydeme.mcmc.random import draw_normal

LOG_FACTOR_SD = 0.7
FULL_WEIGHT_ACCEPTANCE = 0.15  # below this acceptance rate, the weight is proportional to its square


@kernel
def step_parameter_and_histories(
    chain: ChainContext, history_count: float, inverse_temperature: float, workspace: NoWorkspace
) -> bool:
    log_factor = draw_normal(chain.population_parameters.rng_state) * LOG_FACTOR_SD
    multiply_parameter(
        chain.population_parameters,
        draw_free_parameter_index(chain.population_parameters, THETA, MIGRATION_RATE),
        log_factor,
    )
    return accept_or_reject_with_new_histories(chain, log_factor, int(history_count))


def adapt_weight(move: Record, default_weight: float) -> None:
    """Reduce the weight at a low acceptance rate: the move needs frequent migration and few loci."""
    if move["proposal_count"] >= 5 and not move["is_weight_fixed"]:
        acceptance_rate = move["accepted_count"] / move["proposal_count"]
        move["weight"] = default_weight * min(max((acceptance_rate / FULL_WEIGHT_ACCEPTANCE) ** 2, 0.01), 1.0)
