"""The tree chain's cached log likelihood, log prior and traversal order."""

import numpy as np
import oracles
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from phydeme.config.options import TreeAnalysis
from phydeme.data.alignment import Alignment
from phydeme.data.tree import Tree
from phydeme.errors import SamplerError
from phydeme.mcmc.draws import stack_draws
from phydeme.mcmc.run import verify_cached_likelihood
from phydeme.trees.analysis_model import TreeModel
from phydeme.trees.moves.schedule import count_traversal_steps


def create_simulated_model(seed, taxon_count, site_count=60, mean_length=0.1, **options):
    rng = np.random.default_rng(seed)
    tree = oracles.draw_random_tree(rng, taxon_count, mean_length)
    return TreeModel(
        TreeAnalysis("", **options), Alignment(tree.taxa, oracles.simulate_jc_masks(rng, tree, site_count))
    )


@settings(max_examples=15)
@given(
    seed=st.integers(0, 2**32),
    taxon_count=st.sampled_from([3, 4, 9, 70]),
    inverse_temperature=st.sampled_from([0.0, 0.3, 1.0]),
)
def test_cached_likelihood_matches_the_oracle_after_all_moves(seed, taxon_count, inverse_temperature):
    model = create_simulated_model(seed, taxon_count, mean_length=0.3, model="GTR+I+G4")
    chain = model.create_chain(np.random.SeedSequence(seed))
    tuning = model.create_initial_tuning()
    warm_up_draws = []
    for _ in range(12):
        chain.advance(inverse_temperature, tuning, 100, 1)
        warm_up_draws.append(chain.copy_draw())
    tuning = model.tune_proposals(tuning, 0, [inverse_temperature], [stack_draws(warm_up_draws)])
    chain.advance(inverse_temperature, tuning, 1500, 1)
    draw = chain.copy_draw()
    _, *values, alpha, pinvar = model.compute_parameter_values(draw)
    rates, frequencies = values[:6], values[6:]
    tree = Tree(model.alignment.taxa, draw["parents"], draw["lengths"].astype(float))
    expected = oracles.compute_log_likelihood(
        model.alignment.masks, tree, rates, frequencies, alpha, pinvar=pinvar
    )
    assert chain.log_likelihood == pytest.approx(expected, abs=0.005)


def test_corrupted_likelihood_cache_raises_sampler_error():
    chain = create_simulated_model(1, 8).create_chain(np.random.SeedSequence(1))
    verify_cached_likelihood(chain)
    chain.status["log_likelihood"] += 0.1
    with pytest.raises(SamplerError, match="cached log likelihood"):
        verify_cached_likelihood(chain)


@pytest.mark.parametrize("branch_prior", ["gammadir(2,0.5,1.5,0.4)", "lognormal(median=0.02,sigma=1)"])
def test_log_prior_includes_all_normalizing_constants(branch_prior):
    model = create_simulated_model(2, 6, model="HKY+G4", branch_prior=branch_prior)
    chain = model.create_chain(np.random.SeedSequence(2))
    chain.advance(1.0, model.create_initial_tuning(), 500, 1)
    draw = chain.copy_draw()
    lengths = draw["lengths"][:-1].astype(float)
    if branch_prior.startswith("gammadir"):
        tree_length = lengths.sum()
        expected = stats.dirichlet([1.5] * 6 + [0.6] * 3).logpdf(lengths / tree_length)
        expected += stats.gamma(2, scale=2).logpdf(tree_length) - 8 * np.log(tree_length)
    else:
        expected = stats.lognorm(1, scale=0.02).logpdf(lengths).sum()
    expected += np.log(6)  # flat Dirichlet on the frequencies
    expected -= model.compute_parameter_values(draw)[-1]  # exponential(1) on alpha
    expected -= np.log(105)  # uniform on the topologies
    assert draw["log_prior"] == pytest.approx(expected, abs=1e-4)


@settings(max_examples=10)
@given(seed=st.integers(0, 2**32), taxon_count=st.integers(3, 40))
def test_traversal_of_a_fixed_tree_visits_each_half_edge_once(seed, taxon_count):
    model = create_simulated_model(seed, taxon_count, model="JC")
    chain = model.create_chain(np.random.SeedSequence(seed))
    tuning = model.create_initial_tuning()
    tuning.moves["weight"] = 0
    visited_half_edges = set()
    for _ in range(count_traversal_steps(taxon_count)):
        chain.advance(1.0, tuning, 1, 1)
        visited_half_edges.add(chain.get_state()["focus"].item())
    assert len(visited_half_edges) == count_traversal_steps(taxon_count)
