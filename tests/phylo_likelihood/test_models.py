"""Substitution models: rate matrices, the priors on their coordinates, parse errors and simulation."""

import numpy as np
import oracles
import pytest
from scipy import linalg, stats

from phydeme.config.substitution_model import DNA_FAMILIES, parse_model
from phydeme.data.tree import Tree
from phydeme.errors import InputError
from phydeme.phylo_likelihood.fixed_tree import create_process
from phydeme.phylo_likelihood.parameters import (
    compute_reported_values,
    create_substitution_parameters,
    draw_coordinates,
    set_parameters,
)
from phydeme.phylo_likelihood.simulate import simulate_masks

FREQUENCIES = np.array([0.1, 0.2, 0.3, 0.4])


def compute_rate_matrix(process):
    left, right = (process[0][name][:16].reshape(4, 4) for name in ("left", "right"))
    return left * process[0]["eigenvalues"][:4] @ right


def compute_values_by_name(model, coordinates):
    return dict(zip(model.free_parameter_names, compute_reported_values(model, coordinates), strict=True))


def select_rates(values):
    return [value for name, value in values.items() if name.startswith(("rate", "kappa"))]


def compute_prior_variables(model, coordinates):
    """Return the variables on which the priors are defined: proportions but the last, alpha and pinvar."""
    values = compute_values_by_name(model, coordinates)
    rates = np.array(select_rates(values))
    rate_proportions = rates[:5] if len(rates) == 6 else rates / (1 + rates.sum())
    other_names = ("freq[A]", "freq[C]", "freq[G]", "alpha", "pinvar")
    return np.array([*rate_proportions, *(values[name] for name in other_names if name in values)])


@pytest.mark.parametrize(
    ("spec", "exchangeabilities"),
    [
        ("F81", [1, 1, 1, 1, 1, 1]),
        ("hky{3}", [1, 3, 1, 1, 3, 1]),
        ("F84{2}", [1, 1 + 2 / 0.4, 1, 1, 1 + 2 / 0.6, 1]),
        ("TN{3,5}", [1, 3, 1, 1, 5, 1]),
        ("GTR{2,3,4,5,6}", [2, 3, 4, 5, 6, 1]),
        ("GTR{2, 3, 4, 5, 6, 7}", [2, 3, 4, 5, 6, 7]),
    ],
)
def test_rate_matrix_matches_oracle(spec, exchangeabilities):
    actual = compute_rate_matrix(create_process(parse_model(spec + "+F{.1,.2,.3,.4}")))
    np.testing.assert_allclose(actual, oracles.build_rate_matrix(exchangeabilities, FREQUENCIES), atol=1e-12)


@pytest.mark.parametrize("family", DNA_FAMILIES)
def test_coordinates_match_reported_values_and_prior_density(family):
    model = parse_model(f"{family}+I+G4")
    coordinates = draw_coordinates(model, np.random.default_rng(1))
    values = compute_values_by_name(model, coordinates)
    rates = select_rates(values)
    frequencies = [values.get(f"freq[{base}]", 0.25) for base in "ACGT"]
    fixed_spec = f"{family}{{{','.join(map(str, rates))}}}" if rates else family
    fixed_spec += f"+F{{{','.join(map(str, frequencies))}}}+I{{{values['pinvar']}}}+G4{{{values['alpha']}}}"
    process = create_process(model, coordinates)
    expected_process = create_process(parse_model(fixed_spec))
    np.testing.assert_allclose(
        compute_rate_matrix(process), compute_rate_matrix(expected_process), atol=1e-12
    )
    np.testing.assert_allclose(
        process["rates"][0, :4] * (1 - values["pinvar"]), oracles.compute_gamma_rates(values["alpha"], 4)
    )

    jacobian = []
    for step in 1e-6 * np.eye(len(coordinates)):
        upper_values = compute_prior_variables(model, coordinates + step)
        lower_values = compute_prior_variables(model, coordinates - step)
        jacobian.append((upper_values - lower_values) / 2e-6)
    dirichlet_density = {0: 1, 1: 1, 2: 2, 6: 120}[len(rates)]
    if "freq[A]" in values:
        dirichlet_density *= 6
    expected_density = dirichlet_density * stats.expon.pdf(values["alpha"]) * abs(np.linalg.det(jacobian))
    log_density = set_parameters(process[0], create_substitution_parameters(model)[0], coordinates)
    assert log_density == pytest.approx(np.log(expected_density), abs=1e-5)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("LG+G4", "LG is a model for protein data"),
        ("LH+G4", "LH is not a model"),
        ("MIXED", "averages over models"),
        ("GTR+R3", r"\+R3 is not supported"),
        ("GTR+ASC", r"\+ASC is not supported"),
        ("HKY{1,2}", "takes 1 values"),
        ("JC+G4+G8", "once"),
        ("JC+I{1}", "below 1"),
        ("HKY{-1}", "positive"),
        ("HKY+F{.5,.5,.5,.5}", "sum to 1"),
        ("HKY{2", "cannot read"),
    ],
)
def test_invalid_model_raises_input_error(spec, message):
    with pytest.raises(InputError, match=message):
        parse_model(spec)


def test_simulated_pattern_counts_match_transition_probabilities():
    tree = Tree(("a", "b"), np.array([2, 2, -1], np.int32), np.array([0.2, 0.3, np.nan]))
    process = create_process(parse_model("HKY{3}+F{.1,.2,.3,.4}+I{.2}+G4{.5}"))
    states = np.log2(simulate_masks(tree, process, 4, 50_000, np.random.default_rng(1))).astype(int)
    rate_matrix = oracles.build_rate_matrix([1, 3, 1, 1, 3, 1], FREQUENCIES)
    transition_matrix = np.mean(
        [linalg.expm(rate_matrix * 0.5 * rate / 0.8) for rate in oracles.compute_gamma_rates(0.5, 4)], axis=0
    )
    expected_counts = 50_000 * FREQUENCIES[:, None] * (0.2 * np.eye(4) + 0.8 * transition_matrix)
    assert stats.chisquare(np.bincount(4 * states[0] + states[1]), expected_counts.ravel()).pvalue > 1e-3
