"""Multiply all times and thetas by a lognormal factor, and divide each M by it.

Half of the proposals also divide the loci's estimated mutation rates. The Hastings ratio is the Jacobian.
"""

import math

from phydeme.coalescent.arrays import (
    CURRENT,
    PROPOSED,
    ChainContext,
)
from phydeme.coalescent.model.conditionals import (
    CLOCK,
)
from phydeme.coalescent.moves.global_proposal import (
    accept_or_reject_values,
    begin_global_proposal,
    compute_log_exchange_ratio,
    rescale_locus,
)
from phydeme.jit.decorators import kernel
from phydeme.mcmc.moves import NoWorkspace
from phydeme.mcmc.random import draw_normal, draw_uniform


@kernel
def scale_times_and_parameters(
    chain: ChainContext, step_size: float, inverse_temperature: float, workspace: NoWorkspace
) -> bool:
    population_parameters, values = chain.population_parameters, chain.population_parameters.values
    rate_prior, clock = population_parameters.priors[-1], population_parameters.parameters[-1]
    log_factor = draw_normal(population_parameters.rng_state) * step_size
    should_scale_rates = (
        draw_uniform(population_parameters.rng_state) < 0.5 and rate_prior.low < rate_prior.high
    )
    log_ratio = 0.0
    for parameter_index in range(len(population_parameters.parameters)):
        parameter = population_parameters.parameters[parameter_index]
        log_change = log_factor * parameter.dimension if parameter.is_free else 0.0
        values[PROPOSED, parameter_index] = values[CURRENT, parameter_index] * math.exp(log_change)
        log_ratio += log_change
    log_ratio = begin_global_proposal(chain, log_ratio)
    if log_ratio == -math.inf:
        return False
    # The ages of dated samples scale only if the clock that converts them to mutations does.
    log_sample_factor = log_factor if clock.role == CLOCK and clock.is_free else 0.0
    for locus_index in range(len(chain.genealogies.loci)):
        log_ratio += compute_log_exchange_ratio(chain, locus_index, log_factor)
        if chain.thread_workspace.workspace[0].capacity_exceeded:
            return False
        log_rate_factor = -log_factor if should_scale_rates else 0.0
        log_ratio += rescale_locus(
            chain, locus_index, log_sample_factor, log_factor, log_rate_factor, inverse_temperature
        )
    return accept_or_reject_values(chain, log_ratio)
