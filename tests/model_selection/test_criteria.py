"""Model selection criteria, nesting, ranking and the marginal likelihood estimators, without MCMC."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import phydeme
from phydeme.model_selection.estimators import UPPER_WEIGHT, compute_temperature_means, estimate_log_ratio
from phydeme.model_selection.nesting import BOUNDARY, count_boundary_parameters, format_fixed_label
from phydeme.model_selection.ranking import rank_models


def test_kass_raftery_labels_follow_the_thresholds():
    labels = [phydeme.kass_raftery(value) for value in (-1.9, 2.1, -6.1, 10.1)]
    assert labels == ["no real difference", "positive", "strong", "very strong"]


@pytest.mark.parametrize(("degrees_of_freedom", "boundary_count"), [(1, 1), (3, 2), (2, 0)])
def test_corrected_p_values_match_a_simulation_of_normal_means(degrees_of_freedom, boundary_count):
    means = np.random.default_rng(1).normal(size=(200_000, degrees_of_freedom))
    means[:, :boundary_count] = np.maximum(means[:, :boundary_count], 0)
    actual = phydeme.likelihood_ratio_test(0, 1.5, degrees_of_freedom, boundary_count)
    assert actual.boundary_p_value == pytest.approx(((means**2).sum(axis=1) > 3).mean(), abs=0.004)
    assert actual.p_value == pytest.approx(stats.chi2.sf(3, degrees_of_freedom))


@given(st.lists(st.floats(-1e7, 1e3), min_size=1, max_size=6))
def test_model_probabilities_equal_the_softmax(log_evidences):
    assert phydeme.model_probabilities(log_evidences) == pytest.approx(special.softmax(log_evidences))


def create_form(*labels, frame="two demes"):
    return {"frame": frame, "slots": dict(enumerate(labels))}


def test_boundary_parameters_are_counted_only_for_nested_forms():
    full, symmetric, one_way = create_form("a", "b"), create_form("a", "a"), create_form("a", BOUNDARY)
    assert count_boundary_parameters(symmetric, full) == 0
    assert count_boundary_parameters(one_way, full) == 1
    assert count_boundary_parameters(create_form(format_fixed_label(1), "b"), full) == 0
    assert count_boundary_parameters(full, symmetric) is None
    assert count_boundary_parameters(one_way, symmetric) is None
    assert count_boundary_parameters(symmetric, one_way) is None
    assert count_boundary_parameters(create_form("a", "a", frame="one deme"), full) is None


def create_summary(log_evidence, labels, **extra_maximum_entries):
    parameter_count = len(set(labels))
    return {
        "data_digest": "",
        "converged": True,
        "version": "",
        "seed": 1,
        "advice": [f"about {labels}"],
        "evidence": {"log": log_evidence, "se": 0.2, "ladder": {}},
        "maximum": {
            "log_likelihood": log_evidence,
            "se": 0.2,
            "free_parameters": parameter_count,
            "aic": 2 * (parameter_count - log_evidence),
            "form": create_form(*labels),
            **extra_maximum_entries,
        },
    }


def test_ranking_warns_of_differences_within_monte_carlo_error():
    summaries = {
        "A": create_summary(-9, "aaa"),
        "B": create_summary(-8, "abb"),
        "C": create_summary(-8.1, "abc", resolved=False),
    }
    comparison = rank_models(summaries)
    messages = " ".join(comparison["advice"])
    assert [row["name"] for row in comparison["models"]] == ["B", "C", "A"]
    assert messages.count("could swap") == 2
    assert messages.count("swap B and C") == 1
    assert messages.count("AIC of A and B") == 1
    assert "C: about abc" in messages
    assert [(test["simple"], test["general"]) for test in comparison["tests"]] == [("A", "B")]


def test_estimators_are_unbiased_with_calibrated_standard_errors():
    """Three parameters with a Normal(0, 1) reference and the likelihood exp(-50 x**2), sampled exactly."""
    inverse_temperatures = np.append(0.6 ** np.arange(12), 0)
    precisions = 1 + 100 * inverse_temperatures[:, None, None]
    batch_shape = (2, 16, len(inverse_temperatures))  # replicate, batch, temperature
    rng = np.random.default_rng(1)
    z_scores = []
    for _ in range(40):
        log_likelihoods = (-50 * rng.normal(size=(*batch_shape, 40, 3)) ** 2 / precisions).sum(axis=-1)
        centers = log_likelihoods[0, 0].mean(axis=1)
        deviations = log_likelihoods - centers[:, None]
        batches = np.empty((*batch_shape, 4))
        for index in np.ndindex(batch_shape):
            batches[index] = compute_temperature_means(deviations[index], inverse_temperatures, index[-1])
        estimate = estimate_log_ratio(inverse_temperatures, centers, batches)
        tolerance = 0.02 + 4 * estimate.difference_standard_error
        assert estimate.thermodynamic == pytest.approx(estimate.stepping_stone, abs=tolerance)
        z_scores.append((estimate.stepping_stone + 1.5 * np.log(101)) / estimate.standard_error)
    assert not estimate.has_drift
    batches[:, :8, :, UPPER_WEIGHT] *= 1.05  # simulates an insufficient warm-up
    assert estimate_log_ratio(inverse_temperatures, centers, batches).has_drift
    assert abs(np.mean(z_scores)) < 4 / np.sqrt(40)
    assert 0.7 < np.std(z_scores) < 1.3
