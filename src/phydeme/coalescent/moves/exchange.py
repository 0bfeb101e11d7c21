"""A step in the logarithms of all thetas and migration rates, at fixed genealogies.

It applies to unlinked SNPs, whose conditional distributions have an unknown normalising constant: see
`ascertainment`. The Hastings ratio is the Jacobian.
"""

import math

from phydeme.coalescent.arrays import (
    CURRENT,
    PROPOSED,
    ChainContext,
)
from phydeme.coalescent.model.conditionals import (
    MIGRATION_RATE,
    estimate_log_scale,
)
from phydeme.coalescent.moves.global_proposal import (
    accept_or_reject_values,
    begin_global_proposal,
    compute_log_exchange_ratio,
    propose_unchanged_locus,
    sum_statistics,
)
from phydeme.jit.decorators import kernel
from phydeme.mcmc.moves import NoWorkspace
from phydeme.mcmc.random import draw_normal


@kernel
def step_all_parameters(
    chain: ChainContext, step_size: float, inverse_temperature: float, workspace: NoWorkspace
) -> bool:
    population_parameters, values = chain.population_parameters, chain.population_parameters.values
    log_ratio = 0.0
    sum_statistics(chain)  # the event counts give each parameter's scale
    for parameter_index in range(len(population_parameters.parameters)):
        parameter = population_parameters.parameters[parameter_index]
        log_change = 0.0
        noise = draw_normal(population_parameters.rng_state)
        if parameter.is_free and parameter.role <= MIGRATION_RATE:
            log_change = step_size * estimate_log_scale(parameter) * noise
        values[PROPOSED, parameter_index] = values[CURRENT, parameter_index] * math.exp(log_change)
        log_ratio += log_change
    log_ratio = begin_global_proposal(chain, log_ratio)
    if log_ratio == -math.inf:
        return False
    for locus_index in range(len(chain.genealogies.loci)):
        log_ratio += compute_log_exchange_ratio(chain, locus_index, 0.0)
        if chain.thread_workspace.workspace[0].capacity_exceeded:
            return False
        log_ratio += propose_unchanged_locus(chain, locus_index)
    return accept_or_reject_values(chain, log_ratio)
