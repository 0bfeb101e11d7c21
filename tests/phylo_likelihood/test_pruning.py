"""The pruning kernels in float32 and float64, against the oracle."""

import numpy as np
import oracles
import pytest
from hypothesis import given
from hypothesis import strategies as st

from phydeme.config.substitution_model import SubstitutionModel
from phydeme.data.tree import Tree
from phydeme.phylo_likelihood.arena import select_precision
from phydeme.phylo_likelihood.fixed_tree import compute_tree_log_likelihood
from phydeme.phylo_likelihood.parts import create_part
from phydeme.phylo_likelihood.patterns import find_patterns

GTR = {
    "exchange_rates": np.array([2, 12, 1.5, 0.6, 15, 1]),
    "frequencies": np.array([0.35, 0.32, 0.08, 0.25]),
}


def compute_actual(masks, tree, dtype, exchange_rates, frequencies, alpha=None, category_count=4, pinvar=0.0):
    """Return the kernels' log likelihood. The keyword parameters are those of the oracle."""
    model = SubstitutionModel(
        "GTR20",
        (),
        tuple(frequencies),
        False,
        1 if alpha is None else category_count,
        alpha or 1.0,
        pinvar,
        len(frequencies),
        tuple(exchange_rates),
    )
    return compute_tree_log_likelihood(create_part(model, masks), tree, dtype)


@given(
    seed=st.integers(0, 2**32),
    state_count=st.sampled_from([2, 3, 4, 4, 4, 7, 18, 20]),
    taxon_count=st.integers(2, 30),
    site_count=st.integers(1, 150),
    mean_length=st.sampled_from([1e-5, 0.02, 3]),
    alpha=st.sampled_from([None, 0.3, 5.0]),
    pinvar=st.sampled_from([0.0, 0.3]),
)
def test_both_precisions_match_the_oracle(
    seed, state_count, taxon_count, site_count, mean_length, alpha, pinvar
):
    rng = np.random.default_rng(seed)
    tree = oracles.draw_random_tree(
        rng, taxon_count, mean_length, max_child_count=3 if mean_length > 1e-5 else 2
    )
    masks = np.tile(1 << rng.integers(state_count, size=site_count, dtype=np.uint32), (taxon_count, 1))
    is_mutated = rng.random(masks.shape) < rng.random(site_count) ** 2
    masks[is_mutated] = 1 << rng.integers(state_count, size=is_mutated.sum())
    is_ambiguous = rng.random(masks.shape) < 0.1
    masks[is_ambiguous] |= rng.integers(1 << state_count, size=is_ambiguous.sum(), dtype=np.uint32)
    model_options = {
        "exchange_rates": rng.gamma(2, size=state_count * (state_count - 1) // 2),
        "frequencies": rng.dirichlet([4] * state_count),
        "alpha": alpha,
        "pinvar": pinvar,
    }
    expected = oracles.compute_log_likelihood(masks, tree, **model_options)
    assert compute_actual(masks, tree, np.float64, **model_options) == pytest.approx(
        expected, abs=1e-5, rel=1e-8
    )
    assert compute_actual(masks, tree, np.float32, **model_options) == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_2000_taxa_with_long_branches_do_not_underflow(dtype):
    rng = np.random.default_rng(1)
    tree = oracles.draw_random_tree(rng, 2000, mean_length=1.0)
    masks = oracles.simulate_jc_masks(rng, tree, 100)
    masks[:, :5] = 1
    model_options = {**GTR, "alpha": 0.5, "pinvar": 0.2}
    expected = oracles.compute_log_likelihood(masks, tree, **model_options)
    assert compute_actual(masks, tree, dtype, **model_options) == pytest.approx(expected, abs=0.01)


def test_category_that_underflows_in_one_clade_contributes_to_the_likelihood():
    taxon_count = 1200
    node_count = 2 * taxon_count - 1
    caterpillar_parents = [
        taxon_count,
        *range(taxon_count, node_count),
        *range(taxon_count + 1, node_count),
        -1,
    ]
    tree = Tree(tuple(map(str, range(taxon_count))), np.int32(caterpillar_parents), np.full(node_count, 0.2))
    masks = np.ones((taxon_count, 3), np.uint8)
    masks[300:] = 1 << np.random.default_rng(2).integers(4, size=(taxon_count - 300, 3))
    expected = oracles.compute_log_likelihood(masks, tree, **GTR, alpha=0.3)
    assert compute_actual(masks, tree, np.float32, **GTR, alpha=0.3) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(("site_count", "tolerance"), [(1_000_000, 1e-4), (400_000, 0.1)])
def test_selected_precision_suffices_for_long_alignments(site_count, tolerance):
    rng = np.random.default_rng(3)
    tree = oracles.draw_random_tree(rng, 12, mean_length=0.02)
    masks = oracles.simulate_jc_masks(rng, tree, site_count)
    actual = compute_actual(
        masks, tree, select_precision(find_patterns(masks)), **GTR, alpha=0.7, category_count=2
    )
    expected = oracles.compute_log_likelihood(masks, tree, **GTR, alpha=0.7, category_count=2)
    assert actual == pytest.approx(expected, abs=tolerance)
