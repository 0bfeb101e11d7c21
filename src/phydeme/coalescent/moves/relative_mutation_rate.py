"""Multiply the mutation rate of one class of markers, or the clock, by a lognormal factor.

Half of the proposals for a class also divide its loci's times by the factor, which preserves their branch
lengths. The clock multiplies the times up to each locus' oldest sample. The Hastings ratio is the Jacobian.
"""

import math

from phydeme.coalescent.arrays import (
    ChainContext,
)
from phydeme.coalescent.model.conditionals import (
    CLOCK,
    MARKER_RATE,
)
from phydeme.coalescent.moves.global_proposal import (
    accept_or_reject_values,
    begin_global_proposal,
    draw_free_parameter_index,
    multiply_parameter,
    propose_unchanged_locus,
    rescale_locus,
)
from phydeme.jit.decorators import kernel
from phydeme.mcmc.moves import NoWorkspace
from phydeme.mcmc.random import draw_normal, draw_uniform


@kernel
def scale_mutation_rate(
    chain: ChainContext, step_size: float, inverse_temperature: float, workspace: NoWorkspace
) -> bool:
    population_parameters = chain.population_parameters
    log_factor = draw_normal(population_parameters.rng_state) * step_size
    should_preserve_lengths = draw_uniform(population_parameters.rng_state) < 0.5
    parameter_index = draw_free_parameter_index(population_parameters, MARKER_RATE, CLOCK)
    multiply_parameter(population_parameters, parameter_index, log_factor)
    log_ratio = begin_global_proposal(chain, log_factor)
    if log_ratio == -math.inf:
        return False
    is_clock = population_parameters.parameters[parameter_index].role == CLOCK
    for locus_index in range(len(chain.genealogies.loci)):
        if is_clock:
            log_ratio += rescale_locus(chain, locus_index, log_factor, 0.0, 0.0, inverse_temperature)
        elif chain.marker_data.markers[locus_index].rate_parameter_index == parameter_index:
            log_time_factor = -log_factor if should_preserve_lengths else 0.0
            log_ratio += rescale_locus(chain, locus_index, 0.0, log_time_factor, 0.0, inverse_temperature)
        else:
            log_ratio += propose_unchanged_locus(chain, locus_index)
    return accept_or_reject_values(chain, log_ratio)
