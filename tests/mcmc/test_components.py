import io
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal, special, stats

from phydeme.config.priors import parse_prior
from phydeme.errors import InputError
from phydeme.mcmc import random as rng
from phydeme.mcmc.checkpoints.file_format import read_checkpoint, write_checkpoint
from phydeme.mcmc.diagnostics import compute_ess, compute_required_length_ratio, compute_rhat, find_burn_in
from phydeme.mcmc.priors import compute_prior_log_density
from phydeme.mcmc.tempering import MAX_SWAP_DISTANCE, tune_inverse_temperatures
from phydeme.mcmc.workers import count_available_cores, run_in_parallel
from phydeme.results.summary import describe_parameter

DISTRIBUTIONS = {
    "uniform(0.5, 2)": stats.uniform(0.5, 1.5),
    "Exponential(mean=0.1)": stats.expon(scale=0.1),
    "exponential(rate=4)": stats.expon(scale=0.25),
    "gamma(shape=2.5,scale=0.3)": stats.gamma(2.5, scale=0.3),
    "lognormal(median=0.01,sigma=1.5)": stats.lognorm(1.5, scale=0.01),
}


@given(
    text=st.sampled_from(list(DISTRIBUTIONS)), value=st.floats(1e-6, 3), probability=st.floats(0.001, 0.999)
)
def test_priors_match_scipy(text, value, probability):
    prior = parse_prior(text)
    assert compute_prior_log_density(prior.create_record()[0], value) == pytest.approx(
        DISTRIBUTIONS[text].logpdf(value)
    )
    assert prior.compute_quantile(probability) == pytest.approx(DISTRIBUTIONS[text].ppf(probability))
    assert parse_prior(str(prior)) == prior


@pytest.mark.parametrize(
    "text", ["exponential(10)", "uniform(2,1)", "gamma(2,3)", "normal(0,1)", "uniform(0,inf)", ""]
)
def test_ambiguous_or_invalid_priors_are_refused(text):
    with pytest.raises(InputError, match="prior"):
        parse_prior(text)


def test_uniform_draws_match_numpy_sfc64():
    seed = np.random.SeedSequence(5)
    rng_state = rng.create_rng_state(seed)
    expected = np.random.Generator(np.random.SFC64(seed)).random(100)
    np.testing.assert_allclose(
        [rng.draw_uniform(rng_state) for _ in range(100)], expected, atol=2**-52, rtol=0
    )


@pytest.mark.parametrize("shape", [None, 0.3, 1.0, 7.0])
def test_normal_and_gamma_draws_match_their_cdfs(shape):
    rng_state = rng.create_rng_state(np.random.SeedSequence(1))
    draws = [
        rng.draw_normal(rng_state) if shape is None else rng.draw_gamma(rng_state, shape)
        for _ in range(20_000)
    ]
    assert stats.kstest(draws, (stats.norm() if shape is None else stats.gamma(shape)).cdf).pvalue > 1e-3


def test_ess_matches_theory_and_is_zero_for_constant_traces():
    trace = signal.lfilter([1], [1, -0.8], np.random.default_rng(1).normal(size=(2, 20_000)))
    assert compute_ess(trace) == pytest.approx(40_000 * 0.2 / 1.8, rel=0.15)
    assert compute_rhat(trace) < 1.01 < compute_rhat(trace + np.array([[0], [1]]))
    assert compute_ess(np.ones((2, 100))) == compute_ess(np.ones((2, 100)) * [[1], [2]]) == 0


@pytest.mark.parametrize(
    ("distribution", "mode"), [(stats.lognorm(1, scale=np.e), 1), (stats.norm(50, 2), 50), (stats.expon(), 0)]
)
def test_estimated_mode_matches_the_distribution(distribution, mode):
    actual = describe_parameter(distribution.rvs((2, 5000), random_state=1))["mode"]
    assert actual == pytest.approx(mode, abs=0.15 * np.diff(distribution.interval(0.5))[0])


class SingleParameterModel:
    parameter_names = ("x",)

    def compute_parameter_values(self, draws):
        return draws["x"][..., None]

    def compute_convergence_criteria(self, draws, ess):
        return []


@pytest.mark.parametrize(("transient_length", "expected_count"), [(0, 200), (400, 500), (900, 1000)])
def test_burn_in_covers_the_initial_transient(transient_length, expected_count):
    x = np.random.default_rng(1).normal(size=(2, 2000))
    x[0, :transient_length] += 5
    burn_in_count, criteria = find_burn_in(
        SingleParameterModel(), {"x": x, "log_likelihood": -(x**2)}, 400, None
    )
    assert burn_in_count == expected_count
    assert compute_required_length_ratio(criteria) <= 1


def test_burn_in_retains_draws_from_another_mode():
    x, log_likelihood = np.random.default_rng(1).normal(size=(2, 2, 2000))
    x[0, 400:950] += 5
    log_likelihood[0, 400:950] -= 3
    burn_in_count, criteria = find_burn_in(
        SingleParameterModel(), {"x": x, "log_likelihood": log_likelihood}, 400, None
    )
    assert burn_in_count == 200
    assert compute_required_length_ratio(criteria) > 1


@pytest.mark.parametrize(("distance_scale", "chain_count"), [(0.2, 1), (1.0, 2), (3.0, 4), (30.0, 6)])
def test_tuned_temperatures_are_equidistant_and_minimal_in_number(distance_scale, chain_count):
    inverse_temperatures = np.array([1, 0.99, 0.95, 0.94])
    acceptance = 1 - special.erf(distance_scale * -np.diff(np.log(inverse_temperatures)) / 2)
    distances = distance_scale * -np.diff(
        np.log(tune_inverse_temperatures(inverse_temperatures, acceptance, 0.4, 1, 6))
    )
    assert len(distances) == chain_count - 1
    np.testing.assert_allclose(
        distances, min(MAX_SWAP_DISTANCE, distance_scale * -np.log(0.4) / max(1, chain_count - 1)), rtol=0.02
    )


@given(item_count=st.integers(0, 9), worker_count=st.integers(1, 6))
def test_parallel_jobs_run_once_within_the_worker_limit(item_count, worker_count):
    calls = []
    run_in_parallel(
        lambda item, job_worker_count: calls.append((item, job_worker_count)), range(item_count), worker_count
    )
    assert sorted(item for item, _ in calls) == list(range(item_count))
    assert all(
        1 <= job_worker_count <= math.ceil(worker_count / min(item_count, worker_count))
        for _, job_worker_count in calls
    )


def test_slurm_allocation_limits_the_core_count(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    assert count_available_cores() == 1


def test_checkpoints_round_trip_and_truncation_is_reported(tmp_path):
    records = np.array([(1, [0.1, 0.2])], [("count", int), ("pair", float, 2)])
    buffer, path = io.BytesIO(), tmp_path / "checkpoint.npz"
    write_checkpoint(buffer, {"runs": [{"records": records, "third": 1 / 3}], "none": None})
    path.write_bytes(buffer.getvalue())
    assert read_checkpoint(path) == {"runs": [{"records": records, "third": 1 / 3}], "none": None}
    path.write_bytes(buffer.getvalue()[:-40])
    with pytest.raises(InputError, match="damaged"):
        read_checkpoint(path)
