"""Swap the parameters of two populations, and redraw every migration history with them.

If two populations are nearly panmictic, either may be the source. The swap is its own inverse, so the
Hastings ratio is only that which `marginal_histories` estimates.
"""

import math

from phydeme.coalescent.arrays import (
    CURRENT,
    PROPOSED,
    ChainContext,
    PopulationParameters,
)
from phydeme.coalescent.model.conditionals import (
    MIGRATION_RATE,
)
from phydeme.coalescent.moves.marginal_histories import accept_or_reject_with_new_histories
from phydeme.jit.decorators import inline, kernel
from phydeme.mcmc.moves import NoWorkspace
from phydeme.mcmc.random import draw_integer


@inline
def _swap_deme_index(deme: int, first_deme: int, second_deme: int) -> int:
    if deme == first_deme:
        return second_deme
    return first_deme if deme == second_deme else deme


@inline
def _propose_swap(population_parameters: PopulationParameters) -> bool:
    """Set the proposed values. Returns False if the model forbids the swap, or it would change nothing."""
    parameters = population_parameters.parameters
    old_values, new_values = population_parameters.values[CURRENT], population_parameters.values[PROPOSED]
    deme_count = population_parameters.matrix_entries.shape[1]
    first_deme = draw_integer(population_parameters.rng_state, deme_count)
    second_deme = (
        first_deme + 1 + draw_integer(population_parameters.rng_state, deme_count - 1)
    ) % deme_count
    for index in range(len(parameters)):
        new_values[index] = math.nan if parameters[index].role <= MIGRATION_RATE else old_values[index]
    has_changed = False
    for epoch_index in range(len(population_parameters.matrix_entries)):
        for row in range(deme_count):
            for column in range(deme_count):
                swapped_row = _swap_deme_index(row, first_deme, second_deme)
                swapped_column = _swap_deme_index(column, first_deme, second_deme)
                target_index = population_parameters.matrix_entries[epoch_index, row, column].parameter
                source_index = population_parameters.matrix_entries[
                    epoch_index, swapped_row, swapped_column
                ].parameter
                if target_index < 0 and source_index < 0:
                    continue
                if target_index < 0 or source_index < 0:
                    return False
                if parameters[target_index].dimension != parameters[source_index].dimension:
                    return False
                if math.isnan(new_values[target_index]):
                    new_values[target_index] = old_values[source_index]
                    has_changed |= target_index != source_index
                elif new_values[target_index] != old_values[source_index]:
                    return False  # a tied parameter would need two values
    return has_changed


@kernel
def swap_populations(
    chain: ChainContext, history_count: float, inverse_temperature: float, workspace: NoWorkspace
) -> bool:
    if not _propose_swap(chain.population_parameters):
        return False
    return accept_or_reject_with_new_histories(chain, 0.0, int(history_count))
