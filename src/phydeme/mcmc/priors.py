"""The density of a prior in kernels, from its `phydeme.config.priors.PRIOR` record."""

import math

from phydeme.jit.array_types import Record
from phydeme.jit.decorators import inline


@inline
def compute_prior_log_density(prior: Record, value: float) -> float:
    """Return -inf outside [low, high]. A lower bound of 0 is exclusive, since the parameter is positive."""
    if not prior.low <= value <= prior.high:
        return -math.inf
    if value == 0 and prior.low == 0 and prior.high > 0:
        return -math.inf
    log_prior = prior.log_constant - prior.rate * value
    if prior.precision != 0:
        log_prior -= prior.precision * (value - prior.mean) ** 2 / 2
    if prior.exponent != 0 or prior.curvature != 0:
        log_value = math.log(value)
        log_prior += (prior.exponent - prior.curvature * log_value) * log_value
    return log_prior
