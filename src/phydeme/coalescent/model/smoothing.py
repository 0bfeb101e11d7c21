"""The prior that links the epochs of a parameter.

In each epoch the parameter retains its marginal prior. Its normal scores under that prior form an
autoregressive series: neighbours have a correlation rho, which is a parameter too. So the joint prior is the
product of the marginal priors and, for each pair of neighbours with scores x and y, the Gaussian copula

    c(x, y) = exp(-(rho² (x² + y²) - 2 rho x y) / (2 (1 - rho²))) / sqrt(1 - rho²).
"""

import math

import numpy as np

from phydeme.jit.array_types import Floats, Record, Records
from phydeme.jit.decorators import inline, kernel, link_scipy_function

FAMILIES = ("uniform", "gamma", "lognormal", "loguniform", "normal")
UNIFORM, GAMMA, LOGNORMAL, LOGUNIFORM, NORMAL = range(5)
LINK = np.dtype(
    [
        ("recent_index", np.int64),  # the index of this parameter in the next more recent epoch, or -1
        ("older_index", np.int64),  # the same for the next older epoch
        ("correlation_index", np.int64),  # the index of their correlation parameter, or -1
        ("weight", np.float64),  # of the log copula: the inverse temperature in a power posterior, or else 1
        ("family", np.int64),  # this and the following fields describe the marginal prior
        ("first_parameter", np.float64),
        ("second_parameter", np.float64),
        ("low", np.float64),
        ("high", np.float64),
    ]
)

_compute_gamma_cdf, _compute_normal_quantile = (
    link_scipy_function("gammainc", 2),
    link_scipy_function("ndtri", 1),
)


@inline
def _compute_cdf(link: Record, value: float) -> float:
    """Compute the untruncated CDF at `value`, up to an affine transformation."""
    if link.family == GAMMA:
        return _compute_gamma_cdf(link.first_parameter, value / link.second_parameter, np.intc(0))
    if link.family == LOGNORMAL:
        return math.erfc(-math.log(value / link.first_parameter) / (link.second_parameter * math.sqrt(2))) / 2
    if link.family == LOGUNIFORM:
        return math.log(value)
    if link.family == NORMAL and link.low > link.first_parameter:
        # The CDF minus 1 retains its precision in the upper tail.
        return -math.erfc((value - link.first_parameter) / (link.second_parameter * math.sqrt(2))) / 2
    if link.family == NORMAL:
        return math.erfc((link.first_parameter - value) / (link.second_parameter * math.sqrt(2))) / 2
    return value


@kernel
def compute_normal_score(link: Record, value: float) -> float:
    if link.family == LOGNORMAL and link.low == 0 and link.high == math.inf:
        return math.log(value / link.first_parameter) / link.second_parameter
    lower_cdf = _compute_cdf(link, link.low)
    probability = (_compute_cdf(link, value) - lower_cdf) / (_compute_cdf(link, link.high) - lower_cdf)
    return _compute_normal_quantile(min(max(probability, 1e-300), 1 - 1e-16), np.intc(0))


@inline
def compute_log_copula(pair_count: float, sum_of_squares: float, sum_of_products: float, rho: float) -> float:
    """Sum the log copula density over `pair_count` score pairs, from their sufficient statistics."""
    residual_variance = 1 - rho * rho
    return (
        -(
            pair_count * math.log(residual_variance)
            + (rho * rho * sum_of_squares - 2 * rho * sum_of_products) / residual_variance
        )
        / 2
    )


@kernel
def compute_log_smoothing_density(links: Records, values: Floats) -> float:
    """Sum the log copula densities of all `links`, without their weights."""
    log_density = 0.0
    for index in range(len(links)):
        link = links[index]
        if link.recent_index >= 0:
            x, y = (
                compute_normal_score(link, values[index]),
                compute_normal_score(link, values[link.recent_index]),
            )
            log_density += compute_log_copula(1.0, x * x + y * y, x * y, values[link.correlation_index])
    return log_density
