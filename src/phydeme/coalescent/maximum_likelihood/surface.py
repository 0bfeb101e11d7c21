"""The log likelihood of theta and M, up to a constant, from genealogies sampled at several driving values.

A locus' samples, pooled, come from the mixture of its posteriors at the driving values k. With f_k its log
likelihood there, L(values) is proportional to the sum over samples of

    p(G | values) / sum_k p(G | k) exp(-f_k),

and the f_k are those for which this reproduces them (reverse logistic regression, or MBAR).
"""

from typing import NamedTuple

import numpy as np

from phydeme.coalescent.chain.driven_chain import GenealogyDensity
from phydeme.jit.array_types import Floats

BATCH_COUNT = 8  # of the samples at each driving value, for errors that allow for autocorrelation
NEWTON_TOLERANCE = 1e-3  # of the last step in f


class SurfacePrecision(NamedTuple):
    """The precision of the surface at several points. Both arrays are indexed by point."""

    variances: Floats  # of the difference in log likelihood from the first point
    effective_sizes: Floats  # of the importance weights


def normalize_log_weights(log_weights: Floats) -> tuple[Floats, Floats]:
    """Return weights that sum to 1 along the first axis, and the log of their sum before normalization."""
    max_log_weight = log_weights.max(axis=0)
    weights = np.exp(log_weights - max_log_weight)
    total = weights.sum(axis=0)
    weights /= total
    return weights, max_log_weight + np.log(total)


def _compute_hessian(responsibilities: Floats) -> Floats:
    """Compute the Hessian in f. The ridge regularizes the free constant and disjoint driving values."""
    return np.diag(responsibilities.sum(axis=1) + 1e-6) - responsibilities @ responsibilities.T


class LocusSurface:
    """The surface of one locus. `log_normalizers` holds the f_k."""

    def __init__(self, statistics: Floats, driving_coefficients: Floats, previous_log_normalizers: Floats):
        """`statistics[sample, statistic]` has equally many consecutive samples for each driving value.

        `previous_log_normalizers` is f from an earlier fit to the first rows of `driving_coefficients`.
        """
        self.statistics, self.driving_coefficients = statistics, driving_coefficients
        sample_set_size = len(statistics) // len(driving_coefficients)
        log_densities = driving_coefficients @ statistics.T
        if not len(previous_log_normalizers):
            previous_log_normalizers = np.zeros(1)
        previous_count = len(previous_log_normalizers)
        previous_log_densities = log_densities[:, : previous_count * sample_set_size]
        log_mixture = normalize_log_weights(
            previous_log_densities[:previous_count] - previous_log_normalizers[:, None]
        )[1]
        self.log_normalizers = normalize_log_weights((previous_log_densities - log_mixture).T)[1]
        for _ in range(50):
            responsibilities = normalize_log_weights(log_densities - self.log_normalizers[:, None])[0]
            gradient = responsibilities.sum(axis=1) - sample_set_size
            step = np.linalg.solve(_compute_hessian(responsibilities), gradient)
            self.log_normalizers += step / max(1, np.ptp(step))
            if np.ptp(step) < NEWTON_TOLERANCE:
                break
        self.log_mixture = normalize_log_weights(log_densities - self.log_normalizers[:, None])[1]

    def compute_weights(self, coefficients: Floats) -> tuple[Floats, Floats]:
        """Return the importance weights and the log likelihood at the point with `coefficients`."""
        return normalize_log_weights(self.statistics @ coefficients - self.log_mixture)

    def estimate_precision(self, point_coefficients: Floats) -> SurfacePrecision:
        """The error is the sum of the influences of the samples, both direct and through the fit of f."""
        weights = normalize_log_weights(self.statistics @ point_coefficients.T - self.log_mixture[:, None])[0]
        log_densities = self.driving_coefficients @ self.statistics.T
        responsibilities = normalize_log_weights(log_densities - self.log_normalizers[:, None])[0]
        direct_influence = weights - weights[:, :1]
        sensitivity = np.linalg.solve(_compute_hessian(responsibilities), responsibilities @ direct_influence)
        influence = direct_influence + responsibilities.T @ sensitivity
        batch_shape = (len(self.driving_coefficients), BATCH_COUNT, -1, len(point_coefficients))
        batch_sums = influence.reshape(batch_shape).sum(axis=2)
        variances = BATCH_COUNT * batch_sums.var(axis=1, ddof=1).sum(axis=0)
        return SurfacePrecision(variances, 1 / (weights**2).sum(axis=0))


class Surface:
    """The sum over loci, as a function of the logarithms of the parameters."""

    def __init__(self, density: GenealogyDensity, loci: list[LocusSurface]):
        self.density, self.loci = density, loci

    def __call__(self, log_values: Floats) -> tuple[float, Floats]:
        """Return the log likelihood and its gradient at `log_values`."""
        coefficients = self.density.compute_coefficients(log_values)
        log_likelihood = 0.0
        expected_statistics = np.zeros(len(coefficients))
        for locus in self.loci:
            weights, locus_log_likelihood = locus.compute_weights(coefficients)
            log_likelihood += float(locus_log_likelihood)
            expected_statistics += weights @ locus.statistics
        return log_likelihood, self.density.compute_gradient(log_values, expected_statistics)


def combine_precisions(locus_precisions: list[SurfacePrecision]) -> SurfacePrecision:
    """Sum the variances over loci, and take the minimum of their effective sizes."""
    variances, effective_sizes = zip(*locus_precisions, strict=True)
    return SurfacePrecision(np.sum(variances, axis=0), np.min(effective_sizes, axis=0))
