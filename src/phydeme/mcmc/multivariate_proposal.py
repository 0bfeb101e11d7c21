"""Proposals for a vector of unconstrained coordinates, from a distribution fitted in warm-up.

Each coordinate x is first mapped to y = expm1(lambda * (x - centre)) / lambda, a Box-Cox transform that
removes its skewness. It also linearizes the dependence between the gamma shape and the proportion of
invariant sites. The y follow a multivariate Student t distribution.
"""

import math
from typing import NamedTuple

import numpy as np

from phydeme.data.stored_keys import declare_keys
from phydeme.jit.array_types import Floats
from phydeme.jit.decorators import inline, kernel
from phydeme.mcmc.random import RngState, draw_gamma, draw_normal

DEGREES_OF_FREEDOM = 10.0  # heavy tails, so that the chain still mixes where the fit is underdispersed
LAMBDA_GRID = np.linspace(-0.55, 0.55, 12)  # candidates for lambda times the coordinate's SD; excludes 0
LAMBDA_PRIOR_DRAW_COUNT = 1000  # the weight of the previous lambda, since a small sample misses the tails
EFFECTIVE_DRAW_FRACTION = 0.15  # the assumed ratio of the effective sample size to the draw count
COVARIANCE_INFLATION = 1.1  # an underdispersed fit is far less efficient than an overdispersed one


class ProposalFit(NamedTuple):
    centre: Floats
    box_cox_lambda: Floats
    mean: Floats
    cholesky_factor: Floats  # lower triangular, of the covariance of y
    whitening_matrix: Floats  # the inverse of the Cholesky factor
    conditional_sd: Floats  # of each coordinate, conditional on the others


declare_keys(
    ProposalFit,
    centre="centre",
    box_cox_lambda="bend",
    mean="mean",
    cholesky_factor="factor",
    whitening_matrix="inverse",
    conditional_sd="conditional_sd",
)


def _create_fit_from_moments(
    centre: Floats, lambdas: Floats, mean: Floats, covariance: Floats
) -> ProposalFit:
    cholesky_factor = np.linalg.cholesky(covariance)
    whitening_matrix = np.ascontiguousarray(np.linalg.inv(cholesky_factor))
    conditional_sd = (whitening_matrix**2).sum(axis=0) ** -0.5
    return ProposalFit(
        centre, lambdas, mean, np.ascontiguousarray(cholesky_factor), whitening_matrix, conditional_sd
    )


def create_fit_from_covariance(centre: Floats, lambdas: Floats, covariance: Floats) -> ProposalFit:
    """Create a fit with mean 0, clipping `lambdas` to the range of LAMBDA_GRID for `covariance`."""
    max_lambdas = LAMBDA_GRID[-1] / np.sqrt(np.diag(covariance))
    clipped_lambdas = lambdas.clip(-max_lambdas, max_lambdas)
    return _create_fit_from_moments(centre, clipped_lambdas, np.zeros(len(centre)), covariance)


def create_initial_fit(lambdas: Floats) -> ProposalFit:
    return create_fit_from_covariance(np.zeros(len(lambdas)), lambdas, 0.1 * np.eye(len(lambdas)))


def _shrink_deviations(deviations: Floats, noise_variance: float) -> Floats:
    """Shrink `deviations` by the fraction of their sum of squares that `noise_variance` explains."""
    return deviations * max(0, 1 - noise_variance / max((deviations**2).sum(), 1e-12))


def _update_cholesky_factor(cholesky_factor: Floats, sample_covariance: Floats, ess: float) -> Floats:
    """Return the factor of `sample_covariance` after shrinkage towards the covariance of `cholesky_factor`.

    `ess` is the effective size of the sample.
    """
    dimension = len(cholesky_factor)
    identity = np.eye(dimension)
    whitening_matrix = np.linalg.inv(cholesky_factor)
    # The diagonal term keeps the variance positive for a coordinate that is constant in the sample.
    whitened_covariance = whitening_matrix @ sample_covariance @ whitening_matrix.T + identity / (ess + 2)
    scales = np.sqrt(np.diag(whitened_covariance))
    off_diagonal = whitened_covariance / np.outer(scales, scales) - identity
    correlation = identity + _shrink_deviations(off_diagonal, dimension * (dimension - 1) / ess)
    shrunken_scales = np.exp(_shrink_deviations(np.log(scales), dimension / (2 * ess)))
    return cholesky_factor * shrunken_scales @ np.linalg.cholesky(correlation)


def refit_proposal(previous_fit: ProposalFit, draws: Floats) -> ProposalFit:
    """Fit `draws[draw, coordinate]`, shrinking towards `previous_fit` if the draw count is small."""
    draw_count, dimension = draws.shape
    centre = draws.mean(axis=0)
    grid = LAMBDA_GRID[:, None] / np.sqrt(draws.var(axis=0) + previous_fit.conditional_sd**2 / draw_count)
    # Around the mean the Jacobians cancel, so the maximum likelihood lambda minimizes the variance.
    best_indices = (np.expm1(grid[:, None] * (draws - centre)) / grid[:, None]).var(axis=1).argmin(axis=0)
    best_lambdas = grid[best_indices, np.arange(dimension)]
    lambdas = previous_fit.box_cox_lambda.clip(grid[0], grid[-1])
    lambdas = lambdas + (best_lambdas - lambdas) * draw_count / (draw_count + LAMBDA_PRIOR_DRAW_COUNT)
    transformed_draws = (np.expm1(lambdas * (draws - centre)) / lambdas).T
    sample_covariance = np.cov(transformed_draws).reshape(dimension, dimension)
    ess = EFFECTIVE_DRAW_FRACTION * draw_count
    # One update recovers only part of a strong correlation that `previous_fit` lacks.
    cholesky_factor = _update_cholesky_factor(previous_fit.cholesky_factor, sample_covariance, ess)
    cholesky_factor = _update_cholesky_factor(cholesky_factor, sample_covariance, ess)
    whitened_shift = np.linalg.solve(cholesky_factor, centre - previous_fit.centre)
    new_centre = previous_fit.centre + cholesky_factor @ _shrink_deviations(whitened_shift, dimension / ess)
    covariance = cholesky_factor @ cholesky_factor.T * COVARIANCE_INFLATION
    return _create_fit_from_moments(new_centre, lambdas, transformed_draws.mean(axis=1), covariance)


@inline
def _compute_squared_mahalanobis_distance(fit: ProposalFit, deviations: Floats) -> float:
    squared_distance = 0.0
    for row in range(len(deviations)):
        whitened_deviation = 0.0
        for column in range(row + 1):
            whitened_deviation += fit.whitening_matrix[row, column] * deviations[column]
        squared_distance += whitened_deviation * whitened_deviation
    return squared_distance


@kernel
def propose_crank_nicolson_step(
    fit: ProposalFit, current: Floats, proposed: Floats, step_size: float, rng_state: RngState
) -> float:
    """Fill `proposed` by a Crank-Nicolson step from `current`, and return the log Hastings ratio.

    The step leaves the fitted density f invariant, so the ratio is f(current) / f(proposed). A small
    `step_size` gives a random walk, and 1 a nearly independent draw, so tuning adapts it to the quality of
    `fit`. If the result is -inf, `proposed` is invalid.
    """
    dimension = len(current)
    for row in range(dimension):
        transformed_value = (
            math.expm1(fit.box_cox_lambda[row] * (current[row] - fit.centre[row])) / fit.box_cox_lambda[row]
        )
        proposed[row] = transformed_value - fit.mean[row]
    gamma_shape = (DEGREES_OF_FREEDOM + dimension) / 2
    current_quadratic_term = DEGREES_OF_FREEDOM + _compute_squared_mahalanobis_distance(fit, proposed)
    noise_scale = step_size * math.sqrt(current_quadratic_term / (2 * draw_gamma(rng_state, gamma_shape)))
    for row in range(dimension):
        proposed[row] *= math.sqrt(1 - step_size * step_size)
    for column in range(dimension):
        noise = noise_scale * draw_normal(rng_state)
        for row in range(column, dimension):
            proposed[row] += fit.cholesky_factor[row, column] * noise
    proposed_quadratic_term = DEGREES_OF_FREEDOM + _compute_squared_mahalanobis_distance(fit, proposed)
    log_ratio = gamma_shape * math.log(proposed_quadratic_term / current_quadratic_term)
    for row in range(dimension):
        scaled_value = fit.box_cox_lambda[row] * (proposed[row] + fit.mean[row])
        if not -1 < scaled_value < math.inf:
            return -math.inf
        proposed[row] = fit.centre[row] + math.log1p(scaled_value) / fit.box_cox_lambda[row]
        log_ratio += fit.box_cox_lambda[row] * (current[row] - proposed[row])
    return log_ratio
