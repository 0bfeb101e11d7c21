"""The steps of a move that changes the parameters together with every genealogy.

Such a move sets the proposed values, calls `begin_global_proposal`, proposes a genealogy for each locus, and
ends with `accept_or_reject_values`.
"""

import math

from phydeme.coalescent.arrays import (
    CURRENT,
    PROPOSED,
    ChainContext,
    PopulationParameters,
    get_demography,
    get_genealogy_view,
    get_locus_data,
    has_unlinked_snps,
    prepare_genealogy_view,
)
from phydeme.coalescent.genealogy.events import (
    collect_statistics,
    commit_or_revert_proposal,
    copy_events_to_proposal,
)
from phydeme.coalescent.genealogy.time_scaling import propose_mutation_rate, scale_proposed_times
from phydeme.coalescent.model.conditionals import (
    set_conditionals,
)
from phydeme.coalescent.model.demography import compute_log_genealogy_density, set_demography
from phydeme.coalescent.model.smoothing import compute_log_smoothing_density
from phydeme.coalescent.mutation.ascertainment import draw_log_exchange_ratio
from phydeme.coalescent.mutation.likelihood_update import MAX_DEFERRED_LOG_RATIO, recompute_likelihood
from phydeme.jit.array_types import Records
from phydeme.jit.decorators import inline, kernel
from phydeme.mcmc.priors import compute_prior_log_density
from phydeme.mcmc.random import draw_acceptance, draw_integer


@kernel
def draw_free_parameter_index(
    population_parameters: PopulationParameters, first_role: int, last_role: int
) -> int:
    """Draw the index of a free parameter whose role is in [first_role, last_role]. One must exist."""
    while True:
        index = draw_integer(population_parameters.rng_state, len(population_parameters.parameters))
        parameter = population_parameters.parameters[index]
        if parameter.is_free and first_role <= parameter.role <= last_role:
            return index


@inline
def multiply_parameter(
    population_parameters: PopulationParameters, parameter_index: int, log_factor: float
) -> None:
    """Propose the current values, with that at `parameter_index` multiplied by exp(log_factor)."""
    for index in range(len(population_parameters.parameters)):
        population_parameters.values[PROPOSED, index] = population_parameters.values[CURRENT, index]
    population_parameters.values[PROPOSED, parameter_index] *= math.exp(log_factor)


@kernel
def sum_statistics(chain: ChainContext) -> None:
    """Sum the loci's sufficient statistics, and set the terms of each parameter's conditional density."""
    population_parameters = chain.population_parameters
    totals, statistics = population_parameters.total_statistics, chain.genealogies.statistics[CURRENT]
    for epoch_index in range(len(totals)):
        for row in range(totals.shape[1]):
            for column in range(totals.shape[1]):
                event_count = exposure = 0.0
                for locus_index in range(len(statistics)):
                    event_count += statistics[locus_index, epoch_index, row, column].events
                    exposure += statistics[locus_index, epoch_index, row, column].exposure
                totals[epoch_index, row, column].events = event_count
                totals[epoch_index, row, column].exposure = exposure
    set_conditionals(
        population_parameters.parameters,
        population_parameters.values[CURRENT],
        population_parameters.matrix_entries,
        totals,
    )


@inline
def _compute_log_prior_ratio(population_parameters: PopulationParameters) -> float:
    old_values, new_values = population_parameters.values[CURRENT], population_parameters.values[PROPOSED]
    log_ratio = 0.0
    for index in range(len(old_values)):
        prior = population_parameters.priors[index]
        log_ratio += compute_prior_log_density(prior, new_values[index]) - compute_prior_log_density(
            prior, old_values[index]
        )
    if not log_ratio > -math.inf:
        return -math.inf
    links = population_parameters.links
    return log_ratio + links[0].weight * (
        compute_log_smoothing_density(links, new_values) - compute_log_smoothing_density(links, old_values)
    )


@kernel
def begin_global_proposal(chain: ChainContext, log_hastings: float) -> float:
    """Set the proposed demography. Returns the partial log acceptance ratio, or minus infinity to reject."""
    population_parameters = chain.population_parameters
    log_ratio = log_hastings + _compute_log_prior_ratio(population_parameters)
    if not log_ratio > -math.inf:
        return -math.inf
    if has_unlinked_snps(chain.marker_data):  # simulating under values of low prior density can be very slow
        deferred_log_ratio = min(max(log_ratio, -MAX_DEFERRED_LOG_RATIO), MAX_DEFERRED_LOG_RATIO)
        if not draw_acceptance(population_parameters.rng_state, log_ratio - deferred_log_ratio):
            return -math.inf
        log_ratio = deferred_log_ratio
    set_demography(
        get_demography(population_parameters, PROPOSED),
        population_parameters.matrix_entries,
        population_parameters.values[PROPOSED],
    )
    return log_ratio


@kernel
def compute_log_exchange_ratio(chain: ChainContext, locus_index: int, log_time_factor: float) -> float:
    """Compute an unlinked SNP's term in the log ratio of a change of theta or M; 0 for any other locus.

    The caller must return immediately if this sets `workspace.capacity_exceeded`: the proposed genealogy is
    then invalid.
    """
    if not chain.marker_data.markers[locus_index].is_size_biased:
        return 0.0
    old_demography, new_demography = (
        get_demography(chain.population_parameters, CURRENT),
        get_demography(chain.population_parameters, PROPOSED),
    )
    genealogy = prepare_genealogy_view(chain.genealogies, chain.thread_workspace, locus_index, new_demography)
    locus_data = get_locus_data(
        chain.marker_data, locus_index, chain.population_parameters.values[CURRENT], 0.0
    )
    statistics = chain.genealogies.statistics[PROPOSED, locus_index]
    return draw_log_exchange_ratio(
        genealogy, locus_data, old_demography, new_demography, statistics, log_time_factor
    )


@inline
def _compute_log_coalescent_ratio(
    chain: ChainContext, locus_index: int, proposed_statistics: Records
) -> float:
    rates, statistics = chain.population_parameters.rates, chain.genealogies.statistics[CURRENT, locus_index]
    return compute_log_genealogy_density(
        proposed_statistics, rates[PROPOSED]
    ) - compute_log_genealogy_density(statistics, rates[CURRENT])


@kernel
def propose_unchanged_locus(chain: ChainContext, locus_index: int) -> float:
    """Propose a locus' current genealogy. Returns its log density ratio under the two sets of values."""
    copy_events_to_proposal(get_genealogy_view(chain.genealogies, chain.thread_workspace, locus_index))
    return _compute_log_coalescent_ratio(
        chain, locus_index, chain.genealogies.statistics[CURRENT, locus_index]
    )


@kernel
def rescale_locus(
    chain: ChainContext,
    locus_index: int,
    log_recent_factor: float,
    log_older_factor: float,
    log_rate_factor: float,
    inverse_temperature: float,
) -> float:
    """Propose a locus' genealogy with scaled times and mutation rate.

    `log_recent_factor` scales the times up to its oldest sample, and `log_older_factor` those beyond it.
    Returns the sum of its log posterior ratio and the log Jacobian.
    """
    population_parameters, statistics = (
        chain.population_parameters,
        chain.genealogies.statistics[PROPOSED, locus_index],
    )
    log_ratio = 0.0
    genealogy = prepare_genealogy_view(
        chain.genealogies,
        chain.thread_workspace,
        locus_index,
        get_demography(population_parameters, PROPOSED),
    )
    copy_events_to_proposal(genealogy)
    if log_rate_factor != 0:
        log_ratio += propose_mutation_rate(genealogy, population_parameters.priors[-1], log_rate_factor)
    log_ratio += scale_proposed_times(genealogy, statistics, log_recent_factor, log_older_factor)
    log_ratio += recompute_likelihood(
        genealogy,
        get_locus_data(
            chain.marker_data, locus_index, population_parameters.values[PROPOSED], inverse_temperature
        ),
    )
    return log_ratio + _compute_log_coalescent_ratio(chain, locus_index, statistics)


@kernel
def accept_or_reject_values(chain: ChainContext, log_ratio: float) -> bool:
    """Commit or revert the proposed values and every proposed genealogy."""
    genealogies, population_parameters = chain.genealogies, chain.population_parameters
    demography = get_demography(population_parameters, CURRENT)
    is_accepted = draw_acceptance(population_parameters.rng_state, log_ratio)
    for locus_index in range(len(genealogies.loci)):
        genealogy = prepare_genealogy_view(genealogies, chain.thread_workspace, locus_index, demography)
        commit_or_revert_proposal(genealogy, is_accepted)
        if is_accepted:
            statistics = genealogies.statistics[CURRENT, locus_index]
            collect_statistics(
                genealogy.locus,
                genealogy.workspace,
                genealogy.events,
                genealogy.header.event_count,
                statistics,
            )
    if is_accepted:
        for index in range(len(population_parameters.parameters)):
            population_parameters.values[CURRENT, index] = population_parameters.values[PROPOSED, index]
        set_demography(
            demography, population_parameters.matrix_entries, population_parameters.values[CURRENT]
        )
    return is_accepted
