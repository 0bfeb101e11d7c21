"""The marginal likelihood of a tree model: a fitted reference distribution, and the path that starts at it.

The backbone is a set of splits that nearly all posterior trees have. The reference is uniform over the
allowed topologies that contain it, with gamma branch lengths and multivariate normal coordinates.
"""

import copy
import math
from dataclasses import replace
from itertools import compress

import numpy as np
from numpy.typing import NDArray
from scipy import special

from phydeme.config.branch_prior import TIP
from phydeme.jit.array_types import Floats, Records
from phydeme.mcmc.diagnostics import compute_ess
from phydeme.mcmc.draws import pool_runs, select_draws, split_single_run
from phydeme.mcmc.model import Arrays
from phydeme.model_selection.estimators import estimate_harmonic_mean
from phydeme.model_selection.power_posterior import LogEvidenceOffset, PowerPosteriorSampler
from phydeme.trees.chain import TreeModelSpec
from phydeme.trees.model.constraints import TopologyPrior
from phydeme.trees.model.parameter_layout import ParameterLayout
from phydeme.trees.posterior import TreePosterior
from phydeme.trees.state.reference_distribution import SPLIT, CoordinateReference
from phydeme.trees.state.splits import Keys, Splits, compute_clade_keys

MAX_EXCLUDED_FRACTION = 0.02  # of the training trees, which may lack a backbone split
MIN_SPLIT_SAMPLE_COUNT = 20  # a split with this many draws has a separate length distribution
NORMALIZATION_DRAW_COUNT = 100_000  # estimates the reference's mass within the support of the prior


def _select_backbone(keys: Keys) -> Keys:
    """Select the most frequent of `keys[tree, inner node]`, while nearly all trees have all selected keys."""
    distinct_keys, counts = np.unique(keys, return_counts=True)
    order = np.argsort(-counts, kind="stable")
    ranks = np.sort(np.argsort(order)[np.searchsorted(distinct_keys, keys)], axis=1)
    has_prefix = np.logical_and.accumulate(ranks == np.arange(ranks.shape[1]), axis=1)
    split_count = np.count_nonzero(has_prefix.mean(axis=0) >= 1 - MAX_EXCLUDED_FRACTION)
    return distinct_keys[order[:split_count]]


def _build_split_table(records: Records) -> Records:
    """Build a hash table of `records[1:]` with linear probing. Empty entries contain `records[0]`."""
    table = np.repeat(records[:1], 4 << len(records).bit_length())
    for record in records[1:]:
        index = int(record["key"]) % len(table)
        while table[index]["key"]:
            index = (index + 1) % len(table)
        table[index] = record
    return table


def _fit_branch_lengths(keys: Keys, lengths: Floats, backbone: Keys, prior: Records) -> Records:
    """Fit a gamma distribution to the `lengths` of each frequent split, and return the SPLIT table."""
    distinct_keys, key_indices, counts = np.unique(keys, return_inverse=True, return_counts=True)
    has_separate_fit = (counts >= MIN_SPLIT_SAMPLE_COUNT) | np.isin(distinct_keys, backbone)
    # Group 0 pools all other splits, whose branches are short. Two pseudo-observations keep it non-empty.
    group_indices = np.where(has_separate_fit, np.cumsum(has_separate_fit), 0)[key_indices]
    group_indices = np.append(group_indices, [0, 0])
    lengths = np.append(lengths, np.quantile(lengths, [0.01, 0.1]))
    group_sizes = np.bincount(group_indices)
    means = np.bincount(group_indices, lengths) / group_sizes
    variances = np.bincount(group_indices, (lengths - means[group_indices]) ** 2) / group_sizes
    shapes = np.clip(means**2 / (variances + 1e-300), 0.5, 1e6)
    rates = shapes / means
    # The path is restricted to the support of the prior, so the reference must be normalized on it.
    masses = special.gammainc(shapes, rates * prior["high"]) - special.gammainc(shapes, rates * prior["low"])
    records = np.zeros(len(means), SPLIT)
    records["key"][1:] = distinct_keys[has_separate_fit]
    records["is_backbone"][1:] = np.isin(distinct_keys[has_separate_fit], backbone)
    records["exponent"] = shapes - 1
    records["rate"] = rates
    records["log_constant"] = shapes * np.log(rates) - special.gammaln(shapes) - np.log(masses)
    return _build_split_table(records)


def _estimate_log_normal_mass(covariance: Floats, bounds: Floats) -> float:
    """Estimate the log mass of a centred normal distribution within `bounds[coordinate, low or high]`."""
    truncated_indices = np.flatnonzero(abs(bounds).min(axis=1) < 5 * np.sqrt(np.diag(covariance)))
    if not len(truncated_indices):
        return 0.0
    samples = np.random.default_rng(0).multivariate_normal(
        np.zeros(len(truncated_indices)),
        covariance[np.ix_(truncated_indices, truncated_indices)],
        NORMALIZATION_DRAW_COUNT,
    )
    low, high = bounds[truncated_indices].T
    return math.log(((low < samples) & (samples < high)).all(axis=1).mean())


def _fit_submodel_log_probabilities(layout: ParameterLayout, coordinates: Floats) -> Floats:
    """Return the smoothed log frequencies, indexed by [group, submodel]."""
    submodel_counts = layout.substitution.layout["submodel_count"][: len(layout.submodel_groups)]
    log_probabilities = np.zeros((len(submodel_counts), submodel_counts.max(initial=0)))
    for index, submodel_count in enumerate(submodel_counts):
        counts = np.bincount(coordinates[:, index].astype(int), minlength=submodel_count) + 1 / submodel_count
        log_probabilities[index, :submodel_count] = np.log(counts / counts.sum())
    return log_probabilities


def _fit_coordinates(layout: ParameterLayout, coordinates: Floats) -> tuple[CoordinateReference, float]:
    """Return the reference distribution of the coordinates, and its log normalizing constant.

    Scales enter as differences from the last scale of their set, since the branch lengths determine that.
    """
    contrasts = np.eye(layout.coordinate_count)
    for length_set in layout.length_sets:
        contrasts[length_set.span, length_set.span.stop - 1] -= 1
    contrasts = contrasts[layout.free_coordinate_indices]
    mean = coordinates.mean(axis=0)
    deviations = (coordinates - mean) @ contrasts.T
    covariance = deviations.T @ deviations / len(deviations)
    covariance += np.diag(np.diag(covariance) * len(covariance) / (8 * len(deviations)) + 1e-12)
    cholesky_factor = np.linalg.cholesky(covariance)
    log_constant = -np.log(np.diag(cholesky_factor) * math.sqrt(2 * math.pi)).sum()
    # The path is restricted to the support of the prior, so the reference must be normalized on it.
    centred_bounds = (
        layout.bounds[layout.free_coordinate_indices] - mean[layout.free_coordinate_indices, None]
    )
    log_constant -= _estimate_log_normal_mass(covariance, centred_bounds)
    whitening = np.ascontiguousarray(np.linalg.solve(cholesky_factor, contrasts))
    return CoordinateReference(mean, whitening, _fit_submodel_log_probabilities(layout, coordinates)), float(
        log_constant
    )


def fit_reference(
    draws: Arrays, model_spec: TreeModelSpec, topology_prior: TopologyPrior
) -> tuple[TreeModelSpec, NDArray[np.bool_]]:
    """Return `model_spec` with a reference fitted to `draws`, and whether each [run, draw] has the backbone.

    The backbone is selected from the first half of each run.
    """
    run_count, draw_count, node_count = draws["parents"].shape
    taxon_count = node_count // 2 + 1
    pooled_draws = pool_runs(draws)
    keys = compute_clade_keys(pooled_draws["parents"])
    inner_keys = keys[:, taxon_count:-1].reshape(run_count, draw_count, taxon_count - 3)
    backbone = _select_backbone(np.concatenate(inner_keys[:, : draw_count // 2]))
    has_backbone = np.isin(inner_keys, backbone).sum(axis=2) == len(backbone)
    keys[:, 0] ^= keys[:, -1]  # the key of taxon 0's branch is that of all other taxa
    lengths = pooled_draws["lengths"].astype(float).reshape(len(keys), -1, node_count)[:, :, :-1]
    split_tables = [
        _fit_branch_lengths(keys[:, :-1].ravel(), lengths[:, set_index].ravel(), backbone, prior)
        for set_index, prior in enumerate(model_spec.priors[TIP::3])
    ]
    coordinate_reference, log_constant = _fit_coordinates(model_spec.layout, pooled_draws["coordinates"])
    # Recover the backbone's bit sets from the first tree that has it.
    tree_index = int(np.argmax(has_backbone))
    tree_splits = Splits(pooled_draws["parents"][None, tree_index : tree_index + 1]).compute_tree_split_masks(
        0
    )
    backbone_splits = compress(tree_splits, np.isin(keys[tree_index, taxon_count:-1], backbone))
    log_constant -= topology_prior.require_splits(backbone_splits).log_count
    reference = model_spec.reference._replace(
        splits=np.concatenate(split_tables), backbone_split_count=len(backbone), log_constant=log_constant
    )
    return replace(model_spec, reference=reference, coordinate_reference=coordinate_reference), has_backbone


def create_marginal_likelihood_task(
    posterior: TreePosterior, target_error: float | None, draws: Arrays, seed: np.random.SeedSequence
) -> PowerPosteriorSampler:
    """Create the task that estimates the log marginal likelihood to the standard error `target_error`.

    The path covers only the trees with the backbone. The offset corrects for their posterior probability,
    which is estimated from the second half of each run.
    """
    draws = split_single_run(draws)
    model_spec, has_backbone = fit_reference(draws, posterior.model_spec, posterior.topology_prior)
    held_out_indicator = has_backbone[:, has_backbone.shape[1] // 2 :].astype(float)
    probability = max(held_out_indicator.mean(), 1 / held_out_indicator.size)
    ess = compute_ess(held_out_indicator, "mean") or held_out_indicator.size
    offset = LogEvidenceOffset(-math.log(probability), math.sqrt((1 - probability) / probability / ess))
    path_model = copy.copy(posterior)
    path_model.model_spec = model_spec
    path_model.pilot_draws = select_draws(pool_runs(draws), np.flatnonzero(has_backbone))
    return PowerPosteriorSampler(
        path_model, seed, target_error, offset, estimate_harmonic_mean(draws["log_likelihood"])
    )
