"""Warm-up tuning of a tree chain: the clade distribution, the coordinate fits, and the move weights."""

import math
from collections.abc import Sequence

import numpy as np

from phydeme.jit.array_types import Floats, Records
from phydeme.mcmc.model import Arrays
from phydeme.mcmc.moves import get_move
from phydeme.mcmc.multivariate_proposal import ProposalFit, create_initial_fit, refit_proposal
from phydeme.trees.convergence import MAX_SPLIT_MCSE_AT_UNIT_ESS
from phydeme.trees.moves.conditional_clade_distribution import (
    CladeDistribution,
    create_empty_distribution,
    fit_clade_distribution,
)
from phydeme.trees.moves.context import TreeTuning
from phydeme.trees.state.splits import Splits

MAX_TRAINING_NODE_COUNT = 400_000  # the inner nodes to which a clade distribution is fitted
ADJACENT_TEMPERATURE_WEIGHT = 0.3  # of an adjacent temperature's trees, which may cover other islands
MAX_REBUILDS_PER_STEP = 0.3  # counts only calls that propose a change; the others have negligible cost
# Below this acceptance rate, rebuilds are reduced, and up to MAX_EXTRA_SPR_FACTOR times the initial SPR
# weight is added.
SUFFICIENT_ACCEPTANCE_RATE = 0.25
MAX_EXTRA_SPR_FACTOR = 2
MAX_JOINT_WEIGHT_FACTOR = 24  # limits a block's weight in the cold chain, relative to its initial weight
SMALL_BLOCK_SIZE = 5  # in coordinates
MIN_UNPOOLED_DRAW_COUNT = 256  # with fewer draws, a temperature's fit also uses the other temperatures
BATCH_COUNT = 32


def stack_fits(fits: Sequence[ProposalFit]) -> ProposalFit:
    """Stack `fits` along a new first axis, zero-padded to the largest block."""
    max_size = max(len(fit.mean) for fit in fits)
    return ProposalFit(
        *(
            np.stack([np.pad(array, (0, max_size - len(array))) for array in field])
            for field in zip(*fits, strict=True)
        )
    )


def unstack_fits(fits: ProposalFit, blocks: Sequence[list[int]]) -> list[ProposalFit]:
    def remove_padding(field: Floats, size: int) -> Floats:
        return field[:size] if field.ndim == 1 else field[:size, :size]

    return [
        ProposalFit(*(remove_padding(field[block_index], len(block)) for field in fits))
        for block_index, block in enumerate(blocks)
    ]


def create_default_tuning(moves: Records, blocks: Sequence[list[int]], box_cox_lambdas: Floats) -> TreeTuning:
    fits = stack_fits([create_initial_fit(box_cox_lambdas[block]) for block in blocks])
    return TreeTuning(moves.copy(), fits, create_empty_distribution(), np.full(len(blocks), 1 / len(blocks)))


def refit_blocks(fits: ProposalFit, blocks: Sequence[list[int]], draws: Floats) -> ProposalFit:
    previous_fits = unstack_fits(fits, blocks)
    return stack_fits(
        [refit_proposal(fit, draws[:, block]) for fit, block in zip(previous_fits, blocks, strict=True)]
    )


def _fit_pooled_clade_distribution(
    temperature_index: int, temperature_count: int, history: Sequence[Arrays]
) -> CladeDistribution:
    """Fit to the trees of every temperature and of the cold chain's previous stage, to retain all islands."""
    stride = math.ceil(sum(draws["parents"].size for draws in history) / (2 * MAX_TRAINING_NODE_COUNT))
    parents = [draws["parents"][::stride] for draws in history]
    lengths = [draws["lengths"][::stride] for draws in history]
    distances = [
        abs(index - temperature_index) if index < temperature_count else temperature_index + 2
        for index in range(len(history))
    ]
    weights = np.repeat(ADJACENT_TEMPERATURE_WEIGHT ** np.array(distances), [len(trees) for trees in parents])
    return fit_clade_distribution(np.concatenate(parents), np.concatenate(lengths), weights)


def _collect_coordinates(
    temperature_index: int, inverse_temperatures: Sequence[float], history: Sequence[Arrays]
) -> Floats:
    """Return the coordinates of the last three quarters of the draws at `temperature_index`.

    With fewer than MIN_UNPOOLED_DRAW_COUNT, add the other temperatures' draws, rescaled to the same variance.
    """
    samples = [
        draws["coordinates"][len(draws["coordinates"]) // 4 :]
        for draws in history[: len(inverse_temperatures)]
    ]
    if len(samples) == 1 or len(samples[temperature_index]) >= MIN_UNPOOLED_DRAW_COUNT:
        return samples[temperature_index]
    weights = 0.5 ** abs(np.arange(len(samples)) - temperature_index)
    mean = np.average([sample.mean(axis=0) for sample in samples], 0, weights)
    scales = np.sqrt(np.array(inverse_temperatures) / inverse_temperatures[temperature_index])
    return np.concatenate(
        [mean + (sample - mean) * scale for sample, scale in zip(samples, scales, strict=True)]
    )


def _rebalance_topology_weights(moves: Records, initial_moves: Records) -> None:
    """Shift weight from "rebuild" to SPR if the posterior is too diffuse for the clade distribution."""
    rebuild = get_move(moves, "rebuild")
    if not rebuild["proposal_count"] or rebuild["is_weight_fixed"]:
        return
    step_count = max(move["proposal_count"] / (move["weight"] or 1) for move in moves)
    rebuild_fraction = (
        np.clip(rebuild["accepted_count"] / rebuild["proposal_count"] / SUFFICIENT_ACCEPTANCE_RATE, 1 / 3, 1)
        ** 2
    )
    target_weight = (
        rebuild["weight"] * rebuild_fraction * MAX_REBUILDS_PER_STEP * step_count / rebuild["proposal_count"]
    )
    rebuild["weight"] = min(target_weight, get_move(initial_moves, "rebuild")["weight"])
    # If SPR is also rejected, the posterior is concentrated, and more SPR proposals would not help.
    near_spr = get_move(moves, "near_spr")
    spr_acceptance_rate = near_spr["accepted_count"] / max(1, near_spr["proposal_count"])
    diffuseness = (1 - rebuild_fraction) * min(1, spr_acceptance_rate / SUFFICIENT_ACCEPTANCE_RATE)
    for name in "near_spr", "far_spr":
        move = get_move(moves, name)
        if not move["is_weight_fixed"]:
            move["weight"] = get_move(initial_moves, name)["weight"] * (
                1 + MAX_EXTRA_SPR_FACTOR * diffuseness
            )


def tune_proposals(
    tuning: TreeTuning,
    initial_moves: Records,
    blocks: Sequence[list[int]],
    temperature_index: int,
    inverse_temperatures: Sequence[float],
    history: Sequence[Arrays],
) -> TreeTuning:
    """Fit the proposals to a stage's draws. `initial_moves` has the weights at the start of warm-up."""
    moves = tuning.moves.copy()
    _rebalance_topology_weights(moves, initial_moves)
    fits = refit_blocks(
        tuning.fit, blocks, _collect_coordinates(temperature_index, inverse_temperatures, history)
    )
    distribution = tuning.clade_distribution
    if get_move(moves, "rebuild")["weight"]:
        distribution = _fit_pooled_clade_distribution(temperature_index, len(inverse_temperatures), history)
    return TreeTuning(moves, fits, distribution, tuning.block_probabilities.copy())


def _estimate_variance_of_mean(batch_means: Floats) -> Floats:
    """Estimate the variance of the mean of `batch_means[batch, quantity]`, with an AR(1) correction."""
    deviations = batch_means - batch_means.mean(axis=0)
    variance = (deviations**2).mean(axis=0)
    correlation = ((deviations[1:] * deviations[:-1]).mean(axis=0) / (variance + 1e-300)).clip(0, 0.9)
    return variance * (1 + correlation) / (1 - correlation) / len(batch_means)


def _compute_length_ratios(draws: Arrays) -> tuple[Floats, float]:
    """Return two ratios of the run lengths that the stopping rule requires.

    The first is that of each coordinate to the splits. The second is that of the splits to a coordinate with
    the best attainable mixing.
    """
    coordinates = draws["coordinates"]
    splits = Splits(draws["parents"][None])
    batch_means = np.array([batch.mean(axis=0) for batch in np.array_split(coordinates, BATCH_COUNT)])
    frequencies = splits.compute_batch_frequencies(splits.count_frequent_splits(0.05), BATCH_COUNT)[:, 0].T
    topology_inverse_ess = (
        _estimate_variance_of_mean(frequencies).max(initial=0) / MAX_SPLIT_MCSE_AT_UNIT_ESS**2
    )
    # Additional joint proposals cannot give much more than one effective draw in three rounds.
    min_inverse_ess = 3 / len(coordinates)
    target_inverse_ess = max(topology_inverse_ess, min_inverse_ess)
    coordinate_inverse_ess = _estimate_variance_of_mean(batch_means) / (coordinates.var(axis=0) + 1e-300)
    return coordinate_inverse_ess / target_inverse_ess, target_inverse_ess / min_inverse_ess


def rebalance_block_weights(
    tuning: TreeTuning, initial_moves: Records, blocks: Sequence[list[int]], draws: Arrays
) -> None:
    """Shift the cold chain's proposals between the coordinate blocks and the tree, to the slowest mixing."""
    joint_move = get_move(tuning.moves, "all_parameters")
    if len(draws["parents"]) < BATCH_COUNT or joint_move["is_weight_fixed"]:
        return
    coordinate_ratios, topology_ratio = _compute_length_ratios(draws)
    initial_weight = get_move(initial_moves, "all_parameters")["weight"] / len(blocks)
    factors = np.clip([coordinate_ratios[block].max() for block in blocks], 0.5, 3)
    # A short warm-up does not sample the tails of a large block, unless its fit is accurate. The tails matter
    # only if the splits converge in a short run.
    acceptance_rate = joint_move["accepted_count"] / max(1, joint_move["proposal_count"])
    fit_error = min(1, 2 * (1 - acceptance_rate)) if joint_move["step_size"] > 0.9 else 1
    min_weights = initial_weight * np.maximum(
        1, [len(block) / SMALL_BLOCK_SIZE * fit_error / topology_ratio for block in blocks]
    )
    weights = np.clip(
        joint_move["weight"] * tuning.block_probabilities * factors,
        min_weights,
        MAX_JOINT_WEIGHT_FACTOR * initial_weight,
    )
    joint_move["weight"] = weights.sum()
    tuning.block_probabilities[:] = weights / weights.sum()
