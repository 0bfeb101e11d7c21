"""Extreme but valid loci through the public API: exact posteriors, and warnings about misleading ones."""

import json
import re

import numpy as np
import pair_oracle
import pytest

import phydeme
from phydeme.config.priors import parse_prior

PARAMETER_NAMES = "theta[A]", "theta[B]", "M[B->A]", "M[A->B]"
POPULATION_MAP = {f"s{sample_index}": "AB"[sample_index // 3] for sample_index in range(6)}


def run_analysis(data, output_directory, **options):
    """Run `phydeme.demes`, and assert that its summary files contain no NaN or infinity."""
    result = phydeme.demes(data, out=output_directory, **{"seed": 1, "quiet": True, "workers": 1} | options)
    json.loads((output_directory / "summary.json").read_text(), parse_constant=pytest.fail)
    assert not re.search(r"\b(nan|inf)\b", (output_directory / "summary.txt").read_text())
    return result


def has_warning(result, message_fragment):
    return any(message_fragment in line for line in result.summary["advice"])


def estimate_log_parameter_means(infile, priors, draw_count=3000):
    """Return the posterior means of the log parameters, and their standard errors, by importance sampling.

    The first proposal is an overdispersed prior; the second is an overdispersed fit to the first's result.
    """
    rng = np.random.default_rng(1)
    compute_log_likelihood = pair_oracle.build_exact_log_likelihood(infile)
    log_medians = np.log([prior.first_parameter for prior in priors])
    prior_sigma = priors[0].second_parameter
    means = log_medians
    scales = np.full(4, 1.5 * prior_sigma)
    for _ in range(2):
        z_scores = rng.normal(size=(draw_count, 4))
        log_values = means + scales * z_scores
        with np.errstate(divide="ignore"):  # a draw whose likelihood underflows gets weight 0
            log_weights = np.array([compute_log_likelihood(*values) for values in np.exp(log_values)])
        log_weights += (z_scores**2 - ((log_values - log_medians) / prior_sigma) ** 2).sum(axis=1) / 2
        weights = np.exp(log_weights - log_weights.max())
        weights /= weights.sum()
        means = weights @ log_values
        scales = 1.4 * np.sqrt(weights @ (log_values - means) ** 2)
    return means, np.linalg.norm(weights[:, None] * (log_values - means), axis=0)


@pytest.mark.parametrize(
    ("theta", "migration_rate", "expected_warning"),
    [
        pytest.param(1e-6, 1e6, "No locus varies", id="theta 1e-6"),
        pytest.param(0.001, 2, "prior pulls the estimate", id="nearly isolated"),
        pytest.param(0.01, 1e5, None, id="nearly panmictic"),
        pytest.param(100, 0.01, "Saturated sequences", id="theta 100", marks=pytest.mark.long),
    ],
)
def test_posterior_under_default_priors_matches_the_oracle(
    theta, migration_rate, expected_warning, tmp_path, monkeypatch
):
    """Each locus has two sequences, so at most loci a population has 0 or 1 sequence."""
    monkeypatch.setattr(pair_oracle, "TIMES", np.geomspace(1e-10, 1e5, 700))
    infile = pair_oracle.write_pairs_infile(tmp_path / "infile", 9, 1, theta, migration_rate, site_count=300)
    result = run_analysis(infile, tmp_path / "result", model="JC", ess=100, report=False)
    assert result.converged
    priors = [parse_prior(result.summary["priors"][name]) for name in PARAMETER_NAMES]
    expected_means, oracle_errors = estimate_log_parameter_means(infile, priors)
    for name, expected_mean, oracle_error in zip(PARAMETER_NAMES, expected_means, oracle_errors, strict=True):
        log_draws = np.log(result.draws[name])
        mcse = log_draws.std() / result.parameters[name]["ess"] ** 0.5
        assert abs(log_draws.mean() - expected_mean) < 4 * np.hypot(mcse, oracle_error)
    if expected_warning:
        assert has_warning(result, expected_warning)


def test_posterior_of_an_all_gap_locus_equals_the_prior(tmp_path):
    sequences = dict.fromkeys(POPULATION_MAP, "----")
    result = run_analysis({"locus": sequences}, tmp_path, populations=POPULATION_MAP, model="JC", ess=100)
    assert result.converged
    assert "the posterior is the prior" in (tmp_path / "report.html").read_text()
    for name in PARAMETER_NAMES:
        prior = parse_prior(result.summary["priors"][name])
        tolerance = 4 * prior.second_parameter / result.parameters[name]["ess"] ** 0.5
        assert abs(np.log(result.draws[name]).mean() - np.log(prior.first_parameter)) < tolerance


def test_check_warns_about_all_gap_and_saturated_sequences(tmp_path):
    sequences = ["ACGT" * 6, "CGTA" * 6, "GTAC" * 6, "-" * 24]
    lines = [f"s{sample_index:<9}{sequence}" for sample_index, sequence in enumerate(sequences)]
    (tmp_path / "infile").write_text("\n".join(["2 1", "24", "3 A", *lines[:3], "1 B", lines[3]]))
    (tmp_path / "analysis.toml").write_text('analysis = "demes"\ndata = "infile"')
    output = phydeme.check(tmp_path / "analysis.toml")
    assert "only gaps for s3" in output
    assert "Check that they are aligned" in output


@pytest.mark.long
@pytest.mark.parametrize(
    ("simulation_options", "expected_warning"),
    [
        pytest.param(
            {"theta": "1e-6,1e-6", "migration": "1e6", "sites": 500}, "No locus varies", id="no variable site"
        ),
        pytest.param(
            {"theta": "0.01,0.01", "migration": "1e5", "sites": 500}, "nearly one population", id="panmixia"
        ),
        pytest.param({"theta": "0.001,0.001", "migration": "1", "sites": 500}, "prior pulls", id="isolation"),
        pytest.param(
            {"theta": "0.01,0.01", "migration": "100", "samples": "8,1", "sites": 500},
            None,
            id="one sequence",
        ),
        pytest.param(
            {"theta": "100,100", "migration": "0.01", "marker": "microsatellite"}, None, id="theta 100"
        ),
    ],
)
def test_default_options_converge_and_report_the_expected_warning(
    simulation_options, expected_warning, tmp_path
):
    default_options = {"seed": 1, "samples": 5, "loci": 5}
    data_directory = phydeme.simulate_demes(out=tmp_path, **(default_options | simulation_options))
    result = run_analysis(data_directory / "infile", tmp_path / "result")
    assert result.converged
    if expected_warning:
        assert (result.folder / "report.html").read_text().count(expected_warning) == 1
    else:
        assert all("data say little" in line for line in result.summary["advice"])


@pytest.fixture(scope="module")
def twenty_deme_infile(tmp_path_factory):
    options = {"theta": (0.005,) * 20, "migration": "30", "samples": 2, "loci": 2, "sites": 500, "seed": 1}
    return phydeme.simulate_demes(out=tmp_path_factory.mktemp("twenty_demes"), **options) / "infile"


def test_summary_of_a_twenty_deme_island_model_collapses_identical_rows(twenty_deme_infile, tmp_path):
    options = {"migration": "island", "model": "JC", "steps": 100, "report": False}
    result = run_analysis(twenty_deme_infile, tmp_path, **options)
    assert len(result.parameters) == 780
    for row_label in "theta[A] and 19 more", "M[B->A] and 379 more", "4Nm[B->A] and 379 more":
        assert row_label in result.text


@pytest.mark.long
def test_short_run_of_a_full_twenty_deme_model_reports_non_convergence(twenty_deme_infile, tmp_path):
    result = run_analysis(twenty_deme_infile, tmp_path, steps=500)
    assert not result.converged
    assert has_warning(result, "The data say little")
    assert "Not converged" in (tmp_path / "report.html").read_text()


def test_warning_about_missing_invariant_sites_appears_once_in_the_report(tmp_path):
    sequences = {
        name: "".join("C" if site_index % 8 == sample_index else "A" for site_index in range(120))
        for sample_index, name in enumerate(POPULATION_MAP)
    }
    result = run_analysis({"locus": sequences}, tmp_path, populations=POPULATION_MAP, model="JC", steps=100)
    assert has_warning(result, "If invariant sites were left out")
    assert (tmp_path / "report.html").read_text().count("If invariant sites were left out") == 1
