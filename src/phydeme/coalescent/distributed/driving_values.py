"""An importance sample of driving values that covers the posterior, and the adaptation of its distribution.

The distribution is defined on the priors' normal scores, where every prior is an unbounded standard normal.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from phydeme.coalescent.chain.driven_chain import MAX_LOG_STEP
from phydeme.coalescent.model.migration_model import MigrationModel, compute_default_median
from phydeme.coalescent.model.model_spec import CoalescentModelSpec
from phydeme.data.stored_keys import declare_keys
from phydeme.jit.array_types import Floats

DEGREES_OF_FREEDOM = 8  # the tails must be heavier than the posterior's
INITIAL_LOG_SCALE = 0.2  # of the logarithm of each parameter
# Per round, a scale at most doubles, or falls to a quarter.
MIN_CURVATURE = 0.25
MAX_CURVATURE = 16.0


def compute_log_values(migration_model: MigrationModel, scores: Floats) -> Floats:
    """Compute the logarithms of all parameters from `scores[..., free parameter]`."""
    probabilities = iter(np.moveaxis(np.clip(special.ndtr(scores), 1e-300, 1 - 1e-16), -1, 0))
    median_probabilities = np.full(scores.shape[:-1], 0.5)
    values = [
        parameter.prior.compute_quantile(next(probabilities) if parameter.is_free else median_probabilities)
        for parameter in migration_model.parameters
    ]
    return np.log(np.maximum(np.stack(values, axis=-1), 1e-30))


class DrivingPoints(NamedTuple):
    standardized: Floats  # [point, free parameter], before the location and scale are applied
    scores: Floats  # [point, free parameter]
    log_values: Floats  # [point, parameter]
    log_prior: Floats  # the density of the scores, up to a constant
    log_proposal: Floats  # likewise


class ImportanceProposal(NamedTuple):
    """A multivariate t distribution, with the size and seed from which each worker draws the same sample."""

    location: Floats
    scale_factor: Floats  # a square root of the scale matrix
    point_count: int
    seed: int

    def draw_points(self, migration_model: MigrationModel) -> DrivingPoints:
        rng = np.random.default_rng(self.seed)
        dimension = len(self.location)
        standardized = rng.normal(size=(self.point_count, dimension))
        standardized /= np.sqrt(rng.chisquare(DEGREES_OF_FREEDOM, (self.point_count, 1)) / DEGREES_OF_FREEDOM)
        # `einsum` avoids BLAS, whose rounding depends on its thread count.
        scores = self.location + np.einsum("ij,nj->ni", self.scale_factor, standardized)
        squared_radii = (standardized**2).sum(axis=1)
        log_proposal = -(DEGREES_OF_FREEDOM + dimension) / 2 * np.log1p(squared_radii / DEGREES_OF_FREEDOM)
        log_prior = -(scores**2).sum(axis=1) / 2
        log_values = compute_log_values(migration_model, scores)
        return DrivingPoints(standardized, scores, log_values, log_prior, log_proposal)


declare_keys(ImportanceProposal, location="centre", scale_factor="shape", point_count="size", seed="seed")


def create_initial_proposal(spec: CoalescentModelSpec, point_count: int, seed: int) -> ImportanceProposal:
    """Create a narrow proposal, located on the scale of the data as far as the priors allow."""
    migration_model = spec.migration_model
    score_grid = np.linspace(-5, 2, 141)
    free_indices = [index for index, parameter in enumerate(migration_model.parameters) if parameter.is_free]
    grid_scores = np.repeat(score_grid[:, None], len(free_indices), axis=1)
    log_quantiles = compute_log_values(migration_model, grid_scores).T
    location, scales = [], []
    for index in free_indices:
        log_median = np.log(compute_default_median(migration_model.parameters[index].kind, spec.diversity))
        min_score = -2 if log_median < log_quantiles[index, 0] else -5
        score = max(np.interp(log_median, log_quantiles[index], score_grid), min_score)
        slope = np.interp(score, score_grid, np.gradient(log_quantiles[index], score_grid))
        location.append(score)
        scales.append(INITIAL_LOG_SCALE / max(slope, INITIAL_LOG_SCALE))
    return ImportanceProposal(np.array(location), np.diag(scales), point_count, seed)


def match_moments(proposal: ImportanceProposal, points: DrivingPoints, weights: Floats) -> ImportanceProposal:
    """Set the location and scale matrix of `proposal` to the weighted mean and covariance of `points`."""
    location = weights @ points.scores
    residuals = points.scores - location
    scale_factor = np.linalg.cholesky((residuals.T * weights) @ residuals).astype(float)
    return proposal._replace(location=location, scale_factor=scale_factor)


def apply_newton_step(
    migration_model: MigrationModel,
    proposal: ImportanceProposal,
    points: DrivingPoints,
    log_posterior: Floats,
) -> tuple[ImportanceProposal, bool]:
    """Move `proposal` towards the maximum of a quadratic fitted to the central 80% of `points`.

    Also return whether the step was damped. Unlike the importance weights, the fit gives a direction even
    if the posterior lies outside the points.
    """
    dimension = len(proposal.location)
    squared_radii = (points.standardized**2).sum(axis=1)
    is_central = squared_radii <= np.quantile(squared_radii, 0.8)
    central_points = points.standardized[is_central]
    rows, columns = np.triu_indices(dimension)
    regressors = np.column_stack(
        [central_points, central_points[:, rows] * central_points[:, columns], np.ones(len(central_points))]
    )
    coefficients = np.linalg.solve(regressors.T @ regressors, regressors.T @ log_posterior[is_central])
    quadratic_terms = np.zeros((dimension, dimension))
    quadratic_terms[rows, columns] = coefficients[dimension:-1]
    curvatures, eigenvectors = np.linalg.eigh(-quadratic_terms - quadratic_terms.T)
    axes = proposal.scale_factor @ eigenvectors
    gradient = coefficients[:dimension] @ eigenvectors
    damping = 0.0
    while True:
        location = proposal.location + axes @ (gradient / (np.maximum(curvatures, MIN_CURVATURE) + damping))
        log_values = compute_log_values(migration_model, np.array([location, proposal.location]))
        if not np.ptp(log_values, axis=0).max() > MAX_LOG_STEP:  # NaN also ends the loop
            break
        damping = 1.3 * damping + 0.1
    scale_factor = axes / np.sqrt(np.clip(curvatures, MIN_CURVATURE, MAX_CURVATURE))
    return proposal._replace(location=location, scale_factor=scale_factor), damping > 0
