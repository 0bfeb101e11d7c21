"""Morphological likelihoods against sums over every possible character."""

from itertools import product

import numpy as np
import oracles
import pytest

from phydeme.data.alignment import Alignment, DataType
from phydeme.errors import InputError
from phydeme.phylo_likelihood.fixed_tree import compute_alignment_log_likelihood


def is_informative(column, is_ordered):
    """Return whether the parsimony length of `column` differs between trees."""
    if is_ordered:
        return any(
            2 <= sum(state <= threshold for state in column) <= len(column) - 2 for threshold in column
        )
    return sum(column.count(state) >= 2 for state in set(column)) >= 2


CODING_PREDICATES = {
    "ASC": lambda column, _: len(set(column)) > 1,
    "ASC_INF": is_informative,
    "ASC_NOABSENCE": lambda column, _: 1 in column,
    "ASC_NOPRESENCE": lambda column, _: 0 in column,
}


@pytest.mark.parametrize(
    ("family", "coding", "state_count", "taxon_count"),
    [
        *product(["MK", "ORDERED"], ["ASC", "ASC_INF"], [2, 3], [5]),
        *product(["MK", "ORDERED"], ["ASC_INF"], [4, 5], [4]),
        *product(["GTR2+F{.3,.7}"], CODING_PREDICATES, [2], [5]),
    ],
)
def test_corrections_match_enumeration(family, coding, state_count, taxon_count):
    tree = oracles.draw_random_tree(np.random.default_rng(state_count), taxon_count, 0.3)
    is_ordered = family == "ORDERED"
    lower_states, upper_states = np.triu_indices(state_count, 1)
    model_options = {
        "exchange_rates": (upper_states - lower_states == 1) | (not is_ordered),
        "frequencies": [0.3, 0.7] if "GTR2" in family else [1 / state_count] * state_count,
        "alpha": 0.8,
        "category_count": 2,
    }
    columns = product(range(state_count), repeat=taxon_count)
    observable_columns = [column for column in columns if CODING_PREDICATES[coding](column, is_ordered)]
    masks = 1 << np.array(observable_columns, np.uint32).T
    log_likelihoods = np.array(
        [oracles.compute_log_likelihood(column[:, None], tree, **model_options) for column in masks.T]
    )
    # The highest symbol of a character determines its state count.
    site_indices = np.flatnonzero(masks.max(axis=0) == 1 << state_count - 1)[::3]
    alignment = Alignment(
        tree.taxa, masks[:, site_indices], np.full(len(site_indices), DataType.STANDARD, np.uint8)
    )
    actual = compute_alignment_log_likelihood(alignment, tree, f"{family}+{coding}+G2{{0.8}}")
    expected = (log_likelihoods[site_indices] - np.log(np.exp(log_likelihoods).sum())).sum()
    assert actual == pytest.approx(expected, abs=1e-7)


def test_unobservable_character_is_rejected():
    tree = oracles.draw_random_tree(np.random.default_rng(1), 3)
    alignment = Alignment(
        tree.taxa, np.uint32([[1, 1], [2, 3], [1, 1]]), np.full(2, DataType.STANDARD, np.uint8)
    )
    with pytest.raises(InputError, match="excludes character 2"):
        compute_alignment_log_likelihood(alignment, tree, "MK+ASC")
