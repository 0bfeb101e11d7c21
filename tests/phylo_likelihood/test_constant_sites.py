"""+ASC for sequences against the definition: P(site) / P(its unambiguous characters vary)."""

from itertools import product

import numpy as np
import oracles
import pytest

from phydeme.config.substitution_model import load_amino_acid_matrix
from phydeme.data.alignment import Alignment, DataType
from phydeme.errors import InputError
from phydeme.phylo_likelihood.fixed_tree import compute_alignment_log_likelihood

HKY = {"exchange_rates": [1, 3, 1, 1, 3, 1], "frequencies": [0.1, 0.2, 0.3, 0.4]}
HKY_SPEC = "HKY{3}+F{.1,.2,.3,.4}+ASC"


def simulate_variable_sites(rng, taxon_count, site_count, state_count):
    """Return columns with two or more unambiguous states, and 20% gaps or ambiguity codes."""
    masks = np.tile(1 << rng.integers(state_count, size=site_count), (taxon_count, 1))
    uniform_draws = rng.random(masks.shape)
    masks[uniform_draws < 0.4] = 1 << rng.integers(state_count, size=np.count_nonzero(uniform_draws < 0.4))
    masks[uniform_draws > 0.8] = 0b0101
    masks[uniform_draws > 0.85] = (1 << state_count) - 1
    is_variable = [len({mask for mask in column if mask.bit_count() == 1}) > 1 for column in masks.T.tolist()]
    return masks[:, is_variable].astype(np.uint8 if state_count == 4 else np.uint32)


def test_conditional_probabilities_sum_to_one_for_each_observed_set():
    tree = oracles.draw_random_tree(np.random.default_rng(1), 4, 0.2)
    for missing_masks in ([], [15]):
        columns = [
            [*column, *missing_masks]
            for column in product([1, 2, 4, 8], repeat=4 - len(missing_masks))
            if len(set(column)) > 1
        ]
        log_likelihoods = [
            compute_alignment_log_likelihood(
                Alignment(tree.taxa, np.uint8([column]).T), tree, HKY_SPEC + "+G4{.5}"
            )
            for column in columns
        ]
        assert np.exp(log_likelihoods).sum() == pytest.approx(1, abs=1e-9)


@pytest.mark.parametrize(
    ("kind", "taxon_count", "site_count", "mean_length", "alpha"),
    [
        (DataType.DNA, 7, 90, 0.1, None),
        (DataType.DNA, 7, 90, 1e-5, 0.4),
        (DataType.DNA, 150, 3, 0.5, 0.2),  # rescaled partials
        (DataType.PROTEIN, 6, 12, 0.1, 0.7),
    ],
)
def test_log_likelihood_matches_the_oracle(kind, taxon_count, site_count, mean_length, alpha):
    rng = np.random.default_rng(taxon_count)
    state_count = len(kind.symbols)
    tree = oracles.draw_random_tree(rng, taxon_count, mean_length)
    masks = simulate_variable_sites(rng, taxon_count, site_count, state_count)
    model_options, spec, kinds = HKY, HKY_SPEC, None
    if kind == DataType.PROTEIN:
        model_options = dict(zip(HKY, load_amino_acid_matrix("LG"), strict=True))
        spec, kinds = "LG+ASC", np.full(masks.shape[1], kind, np.uint8)
    if alpha:
        model_options = model_options | {"alpha": alpha, "category_count": 2}
        spec += f"+G2{{{alpha}}}"
    expected = oracles.compute_log_likelihood(masks, tree, **model_options)
    for column in masks.T:
        constant_columns = [
            np.where(np.bitwise_count(column) == 1, 1 << state, np.uint32((1 << state_count) - 1))[:, None]
            for state in range(state_count)
        ]
        log_probabilities = [
            oracles.compute_log_likelihood(constant, tree, **model_options) for constant in constant_columns
        ]
        expected -= np.log1p(-np.exp(log_probabilities).sum())
    actual = compute_alignment_log_likelihood(Alignment(tree.taxa, masks, kinds), tree, spec)
    assert actual == pytest.approx(expected, abs=1e-6)


def test_constant_site_is_rejected():
    tree = oracles.draw_random_tree(np.random.default_rng(1), 3)
    with pytest.raises(InputError, match="excludes character 2"):
        compute_alignment_log_likelihood(
            Alignment(tree.taxa, np.uint8([[1, 4], [2, 15], [1, 4]])), tree, "JC+ASC"
        )
