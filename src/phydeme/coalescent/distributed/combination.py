"""The joint posterior at the driving points, from each locus' likelihood there, and its Monte Carlo error.

The error has three components: the loci's likelihood estimates, measured by their independent replicates; the
finite number of points; and the finite number of draws from them. Each is expressed as a fraction of the
posterior variance, so the effective sample size is the reciprocal of their sum.
"""

from collections.abc import Sequence

import numpy as np
from scipy import special

from phydeme.coalescent.distributed.driving_values import DrivingPoints
from phydeme.coalescent.distributed.replicate import Float32Array
from phydeme.coalescent.maximum_likelihood.surface import normalize_log_weights
from phydeme.jit.array_types import Floats
from phydeme.mcmc.model import Arrays


class CombinedPosterior:
    """Importance weights of the driving points under the posterior of all loci."""

    def __init__(self, points: DrivingPoints, likelihoods: Sequence[Float32Array]):
        """`likelihoods` has an array [replicate, point] for each locus, up to a constant factor."""
        self.points = points
        self.mean_likelihoods = [estimates.mean(axis=0) for estimates in likelihoods]
        self.log_posterior = points.log_prior + np.log(self.mean_likelihoods).sum(axis=0, dtype=float)
        self.weights = normalize_log_weights(self.log_posterior - points.log_proposal)[0]
        self.effective_point_count = float(1 / (self.weights**2).sum())
        # The squares of each column sum to the variance of the log likelihood estimate at that point.
        self.deviations = np.concatenate(
            [
                (estimates / mean - 1) / np.float32(np.sqrt(len(estimates) * (len(estimates) - 1)))
                for estimates, mean in zip(likelihoods, self.mean_likelihoods, strict=True)
            ]
        )
        self.deviations -= (self.deviations @ self.weights.astype(np.float32))[:, None]
        point_variances = np.einsum("rn,rn->n", self.deviations, self.deviations)
        self.log_likelihood_variance = float(point_variances @ self.weights)

    def compute_normal_scores(self, values: Floats) -> Floats:
        """Rank-normalize `values[point, quantity]` under the posterior, as for the bulk ESS."""
        order = np.argsort(values, axis=0)
        probabilities = np.cumsum(self.weights[order], axis=0) - self.weights[order] / 2
        scores = np.empty_like(values)
        np.put_along_axis(scores, order, special.ndtri(np.clip(probabilities, 1e-9, 1 - 1e-9)), axis=0)
        return scores

    def compute_error_fractions(self, values: Floats) -> tuple[Floats, Floats]:
        """Return the error variances due to the loci and to the points, relative to the posterior variance.

        They apply to the posterior mean of each column of `values[point, quantity]`.
        """
        residuals = values - self.weights @ values
        influence = self.weights[:, None] * residuals / np.sqrt(self.weights @ residuals**2 + 1e-300)
        locus_errors = ((self.deviations @ influence.astype(np.float32)).astype(float) ** 2).sum(axis=0)
        point_errors = np.maximum((influence**2).sum(axis=0), 0.5 / self.effective_point_count)
        return locus_errors, point_errors

    def resample_locus_draws(
        self, locus_index: int, draws: Arrays, draw_count: int, rng: np.random.Generator
    ) -> Arrays:
        """Resample a locus' `draws`, reweighted from its chain's distribution of points to the posterior."""
        point_indices = draws["point"]
        weights = self.weights[point_indices] / self.mean_likelihoods[locus_index][point_indices] + 1e-300
        draw_indices = rng.choice(len(weights), draw_count, p=weights / weights.sum())
        return {name: array[draw_indices] for name, array in draws.items() if name != "point"}
