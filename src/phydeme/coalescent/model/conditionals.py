"""Conditional distributions of the parameters given the genealogies, from statistics summed over loci.

As a function of one parameter v, the density of the genealogies is

    v**power * exp(-rate * v - inverse_coefficient / v).

The terms of the thetas are mutually independent, and so are those of the migration parameters.
"""

import math

import numpy as np

from phydeme.coalescent.model.smoothing import compute_log_copula, compute_normal_score
from phydeme.jit.array_types import Floats, Record, Records
from phydeme.jit.decorators import inline, kernel
from phydeme.mcmc.priors import compute_prior_log_density
from phydeme.mcmc.random import RngState, draw_acceptance, draw_exponential, draw_normal, draw_uniform

THETA, MIGRATION_RATE, SMOOTHING, MARKER_RATE, CLOCK = range(5)  # the roles of parameters
PARAMETER = np.dtype(
    [
        ("is_free", np.int64),
        ("role", np.int64),
        ("dimension", np.int64),  # the exponent of time in its unit: 1 for theta, -1 for M and 0 for 4Nm
        ("power", np.float64),
        ("rate", np.float64),
        ("inverse_coefficient", np.float64),
        # The count of the links that involve the parameter, and their sums that do not depend on it.
        ("pair_count", np.float64),
        ("sum_of_squares", np.float64),
        ("sum_of_products", np.float64),  # for the parameter of an epoch, the sum of its neighbours' scores
        ("correlation", np.float64),
    ]
)


@kernel
def set_conditionals(parameters: Records, values: Floats, entries: Records, totals: Records) -> None:
    """Set the density coefficients of `parameters` from MATRIX_ENTRY `entries` and STATISTIC `totals`."""
    for index in range(len(parameters)):
        parameters[index].power = parameters[index].rate = parameters[index].inverse_coefficient = 0.0
    for epoch_index in range(len(entries)):
        for i in range(entries.shape[1]):
            theta_index = entries[epoch_index, i, i].parameter
            for j in range(entries.shape[1]):
                entry, total = entries[epoch_index, i, j], totals[epoch_index, i, j]
                if i == j:
                    parameters[theta_index].power -= total.events
                    parameters[theta_index].inverse_coefficient += 2 * total.exposure
                elif entry.parameter >= 0:
                    exposure = total.exposure * entry.inverse_distance
                    divisor = values[theta_index] if entry.is_scaled_by_theta else 1.0
                    parameters[entry.parameter].power += total.events
                    parameters[entry.parameter].rate += exposure / divisor
                    if entry.is_scaled_by_theta:
                        parameters[theta_index].power -= total.events
                        parameters[theta_index].inverse_coefficient += exposure * values[entry.parameter]


@kernel
def set_link_statistics(parameter: Record, index: int, links: Records, values: Floats) -> None:
    """Set the link statistics of `parameter`, which has `index`, at the `values` of the other parameters."""
    parameter.pair_count = parameter.sum_of_squares = parameter.sum_of_products = 0.0
    if parameter.role == SMOOTHING:
        for other_index in range(len(links)):
            link = links[other_index]
            if link.correlation_index == index and link.recent_index >= 0:
                x = compute_normal_score(link, values[other_index])
                y = compute_normal_score(link, values[link.recent_index])
                parameter.pair_count += 1
                parameter.sum_of_squares += x * x + y * y
                parameter.sum_of_products += x * y
    link = links[index]
    for neighbour_index in (link.recent_index, link.older_index):
        if neighbour_index >= 0:
            parameter.pair_count += 1
            parameter.sum_of_products += compute_normal_score(link, values[neighbour_index])
            parameter.correlation = values[link.correlation_index]


@kernel
def _compute_log_conditional(parameter: Record, prior: Record, link: Record, log_value: float) -> float:
    """Compute the log conditional density of the logarithm of `parameter`, at `log_value`."""
    if abs(log_value) > 230:  # beyond the scale of any valid prior, and rates would overflow
        return -math.inf
    value = math.exp(log_value)
    total = (parameter.power + 1) * log_value - parameter.rate * value - parameter.inverse_coefficient / value
    total += compute_prior_log_density(prior, value)
    if not parameter.pair_count or total == -math.inf:
        return total
    if parameter.role == SMOOTHING:
        return total + link.weight * compute_log_copula(
            parameter.pair_count, parameter.sum_of_squares, parameter.sum_of_products, value
        )
    score = compute_normal_score(link, value)
    log_copula = compute_log_copula(
        0.0, parameter.pair_count * score * score, parameter.sum_of_products * score, parameter.correlation
    )
    return total + link.weight * log_copula


@inline
def estimate_log_scale(parameter: Record) -> float:
    """Approximate the standard deviation of the logarithm. It must not depend on the current value."""
    return 1 / math.sqrt(abs(parameter.power) + 1)


@kernel
def draw_slice_sample(
    rng_state: RngState, parameter: Record, prior: Record, link: Record, value: float
) -> float:
    """Apply Neal's slice sampler to the logarithm of `value`, with stepping out and shrinkage."""
    log_value = math.log(value)
    step_size = 3 * estimate_log_scale(parameter)
    level = _compute_log_conditional(parameter, prior, link, log_value) - draw_exponential(rng_state)
    low = log_value - step_size * draw_uniform(rng_state)
    high = low + step_size
    while _compute_log_conditional(parameter, prior, link, low) > level:
        low -= step_size
    while _compute_log_conditional(parameter, prior, link, high) > level:
        high += step_size
    while high - low > 1e-12:
        log_proposed = low + (high - low) * draw_uniform(rng_state)
        if _compute_log_conditional(parameter, prior, link, log_proposed) > level:
            return math.exp(log_proposed)
        if log_proposed < log_value:
            low = log_proposed
        else:
            high = log_proposed
    return value


@kernel
def accept_or_reject_value(
    rng_state: RngState, parameter: Record, prior: Record, link: Record, value: float, log_proposed: float
) -> float:
    """Return exp(`log_proposed`) or `value`, by the Metropolis rule for a symmetric proposal in logs."""
    log_ratio = _compute_log_conditional(parameter, prior, link, log_proposed)
    log_ratio -= _compute_log_conditional(parameter, prior, link, math.log(value))
    return math.exp(log_proposed) if draw_acceptance(rng_state, log_ratio) else value


@inline
def propose_random_walk(rng_state: RngState, parameter: Record, value: float, step_size: float) -> float:
    """Propose a logarithm by a normal random walk from that of `value`."""
    return math.log(value) + step_size * estimate_log_scale(parameter) * draw_normal(rng_state)


@inline
def propose_reflection(parameter: Record, value: float) -> float:
    """Propose a logarithm by over-relaxation: reflect it about the mode of the genealogy density, if any.

    The proposal is as far from the mode as `value`, on the opposite side, so event counts mix faster.
    """
    power, rate = parameter.power, parameter.rate
    inverse_coefficient = parameter.inverse_coefficient
    root = math.sqrt(power * power + 4 * rate * inverse_coefficient)
    mode = (power + root) / (2 * rate) if power > 0 else 2 * inverse_coefficient / (root - power)
    return 2 * math.log(mode) - math.log(value) if 0 < mode < math.inf else math.inf
