"""Truncated gamma and lognormal priors, compared with SciPy."""

import numpy as np
import pytest
from scipy import integrate, stats

from phydeme.config.priors import compute_log_densities, parse_prior
from phydeme.errors import InputError


@pytest.mark.parametrize(
    ("text", "untruncated"),
    [
        ("exponential(mean=0.01,high=0.02)", stats.expon(scale=0.01)),
        ("exponential(mean=1,low=50,high=51)", stats.expon()),
        ("gamma(shape=2,scale=50,low=10,high=120)", stats.gamma(2, scale=50)),
        ("lognormal(median=2,sigma=1.5,low=0.1)", stats.lognorm(1.5, scale=2)),
        ("lognormal(median=2,sigma=0.5,low=90,high=100)", stats.lognorm(0.5, scale=2)),
    ],
)
def test_density_and_quantiles_match_scipy(text, untruncated):
    prior = parse_prior(text)
    record = prior.create_record()[0]
    mass = untruncated.sf(record["low"]) - untruncated.sf(record["high"])

    def compute_density(value):
        return np.exp(compute_log_densities(record, value))

    assert str(prior) == text
    for probability in (0.01, 0.5, 0.97):
        value = prior.compute_quantile(probability)
        assert compute_density(value) == pytest.approx(untruncated.pdf(value) / mass)
        assert integrate.quad(compute_density, record["low"], value)[0] == pytest.approx(probability)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("uniform(0,1,high=2)", "priors take low and high"),
        ("exponential(mean=1,low=2,high=1)", "low must be below high"),
        ("exponential(mean=1,low=9000)", "some probability"),
    ],
)
def test_invalid_bounds_raise_input_error(text, message):
    with pytest.raises(InputError, match=message):
        parse_prior(text)
