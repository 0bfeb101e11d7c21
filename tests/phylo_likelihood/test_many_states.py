"""State counts above 20, 32 and 64, against the float64 oracle."""

from dataclasses import replace

import numpy as np
import oracles
import pytest
from scipy import linalg, stats

from phydeme.config.options import TreeAnalysis
from phydeme.config.substitution_model import SubstitutionModel
from phydeme.data.alignment import Alignment, DataType, build_state_masks
from phydeme.data.tree import Tree
from phydeme.phylo_likelihood.fixed_tree import compute_tree_log_likelihood, create_process
from phydeme.phylo_likelihood.parts import create_part
from phydeme.phylo_likelihood.patterns import find_patterns
from phydeme.phylo_likelihood.simulate import simulate_masks
from phydeme.trees import analysis_model
from phydeme.trees.option_parsing import find_subsets
from phydeme.trees.state.parsimony import build_tip_sets


def draw_model(rng, state_count):
    exchange_rates = tuple(rng.gamma(2, size=state_count * (state_count - 1) // 2))
    frequencies = tuple(rng.dirichlet([4] * state_count))
    return SubstitutionModel("GTR20", (), frequencies, False, 2, 0.7, 0.2, state_count, exchange_rates)


def simulate_part(rng, tree, model):
    """Return masks and their part. 4% of the masks are missing, and 6% also allow the highest state."""
    masks = simulate_masks(tree, create_process(model), model.category_count, 70, rng)
    uniform_draws = rng.random(masks.shape)
    masks[uniform_draws < 0.1] |= build_state_masks(model.state_count)[-1]
    masks[uniform_draws < 0.04] = (1 << model.state_count) - 1
    return masks, create_part(model, masks)


def compute_expected_log_likelihood(masks, tree, model):
    return oracles.compute_log_likelihood(
        masks.astype(object),
        tree,
        model.exchangeabilities,
        model.frequencies,
        model.alpha,
        model.category_count,
        model.pinvar,
    )


@pytest.mark.parametrize(
    ("state_count", "dtype", "tolerance"),
    [
        *((state_count, np.float64, 1e-7) for state_count in (21, 32, 33, 48, 61, 64, 70)),
        (33, np.float32, 2e-3),
        (61, np.float32, 2e-3),
    ],
)
def test_pruning_matches_the_oracle(state_count, dtype, tolerance):
    rng = np.random.default_rng(state_count)
    tree, model = oracles.draw_random_tree(rng, 12, 0.3), draw_model(rng, state_count)
    masks, part = simulate_part(rng, tree, model)
    assert compute_tree_log_likelihood(part, tree, dtype) == pytest.approx(
        compute_expected_log_likelihood(masks, tree, model), abs=tolerance
    )


def test_simulated_states_match_the_stationary_and_transition_probabilities():
    rng = np.random.default_rng(1)
    model = replace(draw_model(rng, 61), category_count=1, pinvar=0.0)
    tree = Tree(("a", "b"), np.int32([2, 2, -1]), np.array([0.2, 0.3, np.nan]))
    masks = simulate_masks(tree, create_process(model), 1, 20_000, rng)
    counts = [np.count_nonzero(masks[0] == mask) for mask in build_state_masks(61)]
    assert stats.chisquare(counts, 20_000 * np.array(model.frequencies)).pvalue > 0.001
    transitions = linalg.expm(
        0.5 * oracles.build_rate_matrix(model.exchangeabilities, np.array(model.frequencies))
    )
    expected_identity = np.diag(transitions) @ model.frequencies
    assert np.mean(masks[0] == masks[1]) == pytest.approx(expected_identity, abs=4 * 0.5 / 20_000**0.5)


@pytest.mark.parametrize("state_count", [33, 61, 70])
def test_parsimony_distinguishes_the_highest_states(state_count):
    states = np.array([[0], [0], [1], [1], [1]])
    actual = build_tip_sets(
        [find_patterns(build_state_masks(state_count)[states + state_count - 2], state_count)]
    )
    expected = build_tip_sets([find_patterns(build_state_masks(20)[states], 20)])
    assert np.array_equal(actual, expected)
    assert not np.array_equal(actual[0], actual[2])


@pytest.mark.parametrize("state_count", [33, 61])
def test_cached_chain_likelihood_matches_the_oracle(state_count, monkeypatch):
    rng = np.random.default_rng(state_count)
    tree, substitution_model = oracles.draw_random_tree(rng, 7, 0.2), draw_model(rng, state_count)
    masks, part = simulate_part(rng, tree, substitution_model)
    # No file format has this many states, so the part replaces that of a placeholder protein alignment.
    analysis = TreeAnalysis("")
    data = Alignment(tree.taxa, np.ones(masks.shape, np.uint32), np.full(70, DataType.PROTEIN, np.uint8))
    (subset,) = find_subsets(analysis, data)
    subset.model = replace(substitution_model, alpha=None)
    subset.parts = [part._replace(model=subset.model)]
    monkeypatch.setattr(analysis_model, "find_subsets", lambda *_: [subset])
    model = analysis_model.TreeModel(analysis, data)
    chain = model.create_chain(np.random.SeedSequence(1))
    initial_log_likelihood = chain.log_likelihood
    chain.advance(1.0, model.create_initial_tuning(), 600, 1)
    draw = chain.copy_draw()
    sampled_tree = Tree(tree.taxa, draw["parents"], draw["lengths"].astype(float))
    expected = compute_expected_log_likelihood(
        masks, sampled_tree, replace(substitution_model, alpha=model.compute_parameter_values(draw)[1])
    )
    assert chain.log_likelihood == pytest.approx(expected, abs=0.005)
    assert (
        chain.log_likelihood
        > compute_expected_log_likelihood(masks, tree, substitution_model) - 20
        > initial_log_likelihood
    )
