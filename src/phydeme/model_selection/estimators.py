"""Stepping-stone and thermodynamic estimates of a log ratio of normalising constants, from the same draws."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from phydeme.jit.array_types import Floats
from phydeme.mcmc.diagnostics import compute_ess

# The means that are stored per temperature: the first two moments of the centred log likelihood, and the
# importance weights for the midpoints to the next higher and the next lower inverse temperature.
FIRST_MOMENT, SECOND_MOMENT, UPPER_WEIGHT, LOWER_WEIGHT = range(4)


class LogRatioEstimate(NamedTuple):
    stepping_stone: float
    thermodynamic: float
    standard_error: float  # the Monte Carlo error of `stepping_stone`
    discretization_errors: Floats  # thermodynamic minus stepping-stone, per interval
    difference_standard_error: float  # the Monte Carlo error of `thermodynamic - stepping_stone`
    has_drift: bool  # the two halves of the batches differ significantly
    mean_log_likelihoods: Floats  # per temperature


def compute_temperature_means(
    deviations: Floats, inverse_temperatures: Floats, temperature_index: int
) -> Floats:
    """Return the four stored means of one temperature, from its centred log likelihoods `deviations`.

    `inverse_temperatures` decrease from 1 to 0.
    """
    current = inverse_temperatures[temperature_index]
    upper = inverse_temperatures[max(temperature_index - 1, 0)]
    lower = inverse_temperatures[min(temperature_index + 1, len(inverse_temperatures) - 1)]
    weights = (
        np.exp(np.minimum((neighbour - current) / 2 * deviations, 300)) for neighbour in (upper, lower)
    )
    return np.mean([deviations, deviations**2, *weights], axis=1)


def _compute_standard_error(batches: Floats) -> float:
    """Return the standard error of the mean of `batches[replicate, batch]`, corrected for autocorrelation."""
    sample_size = min(compute_ess(batches, "mean"), batches.size)
    return float(batches.std(ddof=1)) / math.sqrt(sample_size or 1)


def estimate_log_ratio(inverse_temperatures: Floats, centers: Floats, batches: Floats) -> LogRatioEstimate:
    """Estimate from `batches[replicate, batch, temperature]`, the results of `compute_temperature_means`.

    `centers` are the values that were subtracted from the log likelihoods at each temperature.

    Stepping-stone: adjacent temperatures both reweight to the inverse temperature midway between them, which
    has no discretisation error. Thermodynamic integration: the mean log likelihood is integrated over the
    inverse temperature by the trapezoid rule, corrected with its derivative, which is the variance.
    Standard errors are by the delta method.
    """
    means = batches.mean(axis=(0, 1))
    interval_widths = -np.diff(inverse_temperatures)
    center_terms = interval_widths * (centers[:-1] + centers[1:]) / 2
    log_ratios = center_terms + np.log(means[1:, UPPER_WEIGHT] / means[:-1, LOWER_WEIGHT])
    upper_terms = batches[..., 1:, UPPER_WEIGHT] / means[1:, UPPER_WEIGHT]
    lower_terms = batches[..., :-1, LOWER_WEIGHT] / means[:-1, LOWER_WEIGHT]
    ratio_batches = (upper_terms - lower_terms).sum(axis=2)

    batch_means, overall_means = batches[..., FIRST_MOMENT], means[:, FIRST_MOMENT]
    variances = batches[..., SECOND_MOMENT] - overall_means * (2 * batch_means - overall_means)
    trapezoids = interval_widths * (batch_means[..., :-1] + batch_means[..., 1:]) / 2
    integral_batches = trapezoids + interval_widths**2 * np.diff(variances) / 12
    integrals = center_terms + integral_batches.mean(axis=(0, 1))

    first_half, second_half = np.array_split(ratio_batches, 2, axis=1)
    drift_error = math.hypot(*(half.std(ddof=1) / math.sqrt(half.size) for half in (first_half, second_half)))
    return LogRatioEstimate(
        stepping_stone=float(log_ratios.sum()),
        thermodynamic=float(integrals.sum()),
        standard_error=_compute_standard_error(ratio_batches),
        discretization_errors=integrals - log_ratios,
        difference_standard_error=_compute_standard_error(integral_batches.sum(axis=2) - ratio_batches),
        has_drift=bool(abs(first_half.mean() - second_half.mean()) > 3.5 * drift_error),
        mean_log_likelihoods=centers + overall_means,
    )


def estimate_harmonic_mean(log_likelihoods: Floats) -> float:
    """Estimate the log marginal likelihood from posterior draws. The bias is positive and model-dependent."""
    return float(math.log(log_likelihoods.size) - special.logsumexp(-log_likelihoods))
