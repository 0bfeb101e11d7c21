"""The job of one replicate of one locus: estimate that locus' likelihood at every driving point.

Its chain alternates between updating the genealogy at one point's values, and drawing a new point with
probability proportional to p(G | point). It therefore visits each point in proportion to the likelihood
there, which the selection probabilities estimate. This is the estimator of `maximum_likelihood/surface.py`
with every point as a driving value, but the weights cannot exceed 1 and no constants are fitted, so the sums
of different rounds and replicates are additive.
"""

import copy
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phydeme.coalescent.chain.driven_chain import DrivenChain, GenealogyDensity
from phydeme.coalescent.distributed.driving_values import ImportanceProposal, compute_log_values
from phydeme.coalescent.model.model_spec import CoalescentModelSpec
from phydeme.config.options import MoveSetting
from phydeme.jit.decorators import kernel
from phydeme.mcmc.checkpoints.file_format import CheckpointData
from phydeme.mcmc.diagnostics import is_stationary
from phydeme.mcmc.draws import DrawBuffer
from phydeme.mcmc.model import Arrays
from phydeme.mcmc.random import RngState, draw_uniform
from phydeme.mcmc.run import verify_cached_likelihood

Float32Array = NDArray[np.float32]
DRAWS_PER_JOB = 64  # retained for the locus-specific parameters
BURN_IN_SPACINGS = [2**exponent for exponent in range(3, 12)]
MIN_LOG_WEIGHT = -60.0  # relative to the maximum; arithmetic on much smaller weights is slow


class Replicate(NamedTuple):
    spec: CoalescentModelSpec  # with a single locus
    moves: Mapping[str, MoveSetting]
    seed: np.random.SeedSequence
    spacing: int  # steps between samples


class JobResult(NamedTuple):
    checkpoint: CheckpointData  # of the chain
    probability_sums: Float32Array  # each point's selection probability, summed over the samples
    draws: Arrays  # with the index of each draw's point under "point"


@kernel
def _compute_log_weights(
    statistics: Float32Array, coefficients: Float32Array, log_weights: Float32Array
) -> None:
    for point_index in range(len(log_weights)):
        log_weights[point_index] = 0
    for statistic_index in range(len(statistics)):
        statistic, row = statistics[statistic_index], coefficients[statistic_index]
        if statistic:
            for point_index in range(len(log_weights)):
                log_weights[point_index] += statistic * row[point_index]


@kernel
def _draw_point_index(
    rng_state: RngState, weights: Float32Array, total_weight: float, probability_sums: NDArray[np.float64]
) -> int:
    """Draw an index in proportion to `weights`, and add the normalized weights to `probability_sums`."""
    for point_index in range(len(weights)):
        probability_sums[point_index] += weights[point_index] * (1 / total_weight)
    while True:  # `total_weight` may exceed the exact sum by a rounding error
        remainder = draw_uniform(rng_state) * total_weight
        for point_index in range(len(weights)):
            remainder -= weights[point_index]
            if remainder < 0:
                return point_index


def _run_burn_in(driven_chain: DrivenChain) -> None:
    """Run stages of doubling length until the log likelihood is stationary."""
    for spacing in BURN_IN_SPACINGS:
        log_likelihoods = []
        for _ in range(32):
            driven_chain.sample_statistics(spacing)
            log_likelihoods.append(driven_chain.chain.log_likelihood)
        if is_stationary(np.array(log_likelihoods)):
            return


def sample_replicate(
    replicate: Replicate,
    checkpoint: CheckpointData | None,
    proposal: ImportanceProposal,
    discard_count: int,
    sample_count: int,
    is_adapting: bool,
) -> JobResult:
    """Continue the chain in `checkpoint`, or start one. Take `sample_count` samples after `discard_count`."""
    migration_model = replicate.spec.migration_model
    log_values = proposal.draw_points(migration_model).log_values
    central_log_values = compute_log_values(migration_model, proposal.location)
    density = GenealogyDensity(migration_model)
    # Subtract the component that is common to all points, which would only reduce float32 precision.
    coefficients = np.ascontiguousarray(
        (density.compute_coefficients(log_values) - density.compute_coefficients(central_log_values)).T,
        np.float32,
    )
    driven_chain = DrivenChain(replicate.spec, replicate.moves, central_log_values, replicate.seed)
    chain = driven_chain.chain
    if checkpoint is None:
        driven_chain.set_driving_values(central_log_values)
        _run_burn_in(driven_chain)
    else:
        driven_chain.load(copy.deepcopy(checkpoint))
    if is_adapting or driven_chain.tuning.moves["is_adapting"].any():
        driven_chain.set_adaptation(is_adapting)
    weights = np.empty(proposal.point_count, np.float32)
    probability_sums = np.zeros(proposal.point_count)
    draws = DrawBuffer()
    for sample_index in range(-discard_count, sample_count):
        if sample_index == 0:
            probability_sums[:] = 0
        statistics = driven_chain.sample_statistics(replicate.spacing)[0].astype(np.float32)
        _compute_log_weights(statistics, coefficients, weights)
        weights -= weights.max()
        np.exp(np.maximum(weights, MIN_LOG_WEIGHT, out=weights), out=weights)
        point_index = _draw_point_index(
            chain.population_parameters.rng_state, weights, float(weights.sum()), probability_sums
        )
        if sample_index >= 0 and sample_index % max(1, sample_count // DRAWS_PER_JOB) == 0:
            verify_cached_likelihood(chain)
            draw = chain.copy_draw()
            del draw["values"]
            draws.append(draw | {"point": np.array(point_index)})
        driven_chain.set_driving_values(log_values[point_index])
    return JobResult(driven_chain.save(), probability_sums.astype(np.float32), draws.arrays)
