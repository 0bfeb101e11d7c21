"""Parallel tempering: swaps between adjacent inverse temperatures, and the tuning of their spacing."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from phydeme.jit.array_types import Floats
from phydeme.mcmc.random import RngState, draw_uniform

# Adjacent chains with normally distributed log likelihoods reject a fraction erf(distance / 2) of their
# swaps, where `distance` is the standard deviation of the swap's log ratio. Distances are additive.
MAX_SWAP_DISTANCE = 1.3  # about 36% of swaps are accepted
MIN_SWAP_DISTANCE = 0.6  # below this, over two thirds are accepted, and a second chain has no benefit
MIN_INVERSE_TEMPERATURE = 0.01


def propose_adjacent_swaps(
    states: list[Any],
    log_likelihoods: Sequence[float],
    inverse_temperatures: Sequence[float],
    round_number: int,
    rng_state: RngState,
) -> list[tuple[int, float]]:
    """Propose swaps of the even pairs if `round_number` is even, and otherwise of the odd pairs.

    The alternation lets a state traverse the temperatures without reversing. Returns the lower index of
    each pair, and its acceptance probability.
    """
    proposals = []
    for index in range(round_number % 2, len(states) - 1, 2):
        log_ratio = (inverse_temperatures[index] - inverse_temperatures[index + 1]) * (
            log_likelihoods[index + 1] - log_likelihoods[index]
        )
        probability = math.exp(min(0.0, log_ratio))
        if draw_uniform(rng_state) < probability:
            states[index], states[index + 1] = states[index + 1], states[index]
        proposals.append((index, probability))
    return proposals


def tune_inverse_temperatures(
    inverse_temperatures: Sequence[float],
    acceptance_rates: Floats,
    target_inverse_temperature: float,
    min_chain_count: int,
    max_chain_count: int,
) -> list[float]:
    """Return inverse temperatures with equal swap rates, at most MAX_SWAP_DISTANCE apart.

    Their number is that required to reach `target_inverse_temperature`, clamped to the chain count limits.
    """
    log_temperatures = -np.log(inverse_temperatures)
    distances = np.append(0, np.cumsum(2 * special.erfinv(np.clip(1 - acceptance_rates, 1e-3, 0.9))))
    # Beyond the highest temperature, extrapolate the distance in proportion to the log temperature.
    log_temperatures = np.append(log_temperatures, 1000 * log_temperatures[-1])
    distances = np.append(distances, 1000 * distances[-1])
    if min_chain_count == max_chain_count:
        target_inverse_temperature = MIN_INVERSE_TEMPERATURE
    total_distance = float(np.interp(-math.log(target_inverse_temperature), log_temperatures, distances))
    chain_count = 1
    if total_distance > MIN_SWAP_DISTANCE:
        chain_count += math.ceil(total_distance / MAX_SWAP_DISTANCE)
    chain_count = min(max(chain_count, min_chain_count), max_chain_count)
    new_distances = np.linspace(0, min(total_distance, (chain_count - 1) * MAX_SWAP_DISTANCE), chain_count)
    return np.exp(-np.interp(new_distances, distances, log_temperatures)).tolist()
