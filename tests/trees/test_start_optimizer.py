"""Optimization of a run's initial state, and proposal tuning during warm-up."""

import numpy as np
import oracles
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from phydeme.config.options import TreeAnalysis
from phydeme.data.alignment import Alignment
from phydeme.data.tree import Tree
from phydeme.mcmc.moves import get_move
from phydeme.mcmc.multivariate_proposal import create_fit_from_covariance, create_initial_fit, refit_proposal
from phydeme.mcmc.run import Run
from phydeme.trees.analysis_model import TreeModel
from phydeme.trees.initialization.start_optimizer import compute_newton_step
from phydeme.trees.model.constraints import compute_split_lengths
from phydeme.trees.moves.schedule import count_traversal_steps
from phydeme.trees.moves.tuning import create_default_tuning, rebalance_block_weights


def simulate_tree_and_model(taxon_count, site_count, **options):
    rng = np.random.default_rng(taxon_count)
    true_tree = oracles.draw_random_tree(rng, taxon_count, 0.05)
    alignment = Alignment(true_tree.taxa, oracles.simulate_jc_masks(rng, true_tree, site_count))
    return true_tree, TreeModel(TreeAnalysis("", **options), alignment)


def run_start_optimization(model, seed=1):
    run = Run(model, np.random.SeedSequence(seed), [1.0, 0.8])
    run.advance(range(1, model.start_optimization_round_count + 1), 1, 1)
    return run


def get_split_masks(chain, taxa):
    draw = chain.copy_draw()
    return compute_split_lengths(Tree(taxa, draw["parents"], draw["lengths"]), taxa).keys()


def select_taxa(taxa, mask):
    return tuple(name for taxon_index, name in enumerate(taxa) if mask >> taxon_index & 1)


def draw_ill_conditioned_covariance(rng, dimension):
    rotation = np.linalg.qr(rng.normal(size=(dimension, dimension)))[0]
    factor = rotation * np.geomspace(0.01, 0.5, dimension)
    return factor @ factor.T


@given(seed=st.integers(0, 2**32), dimension=st.integers(1, 8))
def test_one_newton_step_recovers_the_mode_and_covariance_of_a_normal_distribution(seed, dimension):
    rng = np.random.default_rng(seed)
    covariance = draw_ill_conditioned_covariance(rng, dimension)
    mode = rng.uniform(-1, 1, dimension)
    precision = np.linalg.inv(covariance)

    def compute_log_density(point):
        return mode @ precision @ point - point @ precision @ point / 2

    step, actual_covariance = compute_newton_step(compute_log_density, 0.3 * np.eye(dimension))
    assert step == pytest.approx(mode)
    assert actual_covariance == pytest.approx(covariance)


def test_newton_step_returns_none_at_the_boundary_of_the_support():
    assert compute_newton_step(lambda point: -np.inf if point[0] > 0 else -point @ point, np.eye(2)) is None


@pytest.mark.parametrize(("is_previous_fit_exact", "draw_count"), [(False, 2000), (True, 24)])
def test_fit_recovers_an_ill_conditioned_covariance_from_the_draws_or_the_previous_fit(
    is_previous_fit_exact, draw_count
):
    rng = np.random.default_rng(1)
    covariance = draw_ill_conditioned_covariance(rng, 10)
    box_cox_lambdas = np.full(10, 0.01)
    if is_previous_fit_exact:
        previous_fit = create_fit_from_covariance(np.zeros(10), box_cox_lambdas, covariance)
    else:
        previous_fit = create_initial_fit(box_cox_lambdas)
    fit = refit_proposal(previous_fit, rng.multivariate_normal(np.zeros(10), covariance, draw_count))
    variance_ratios = np.linalg.eigvalsh(fit.whitening_matrix @ covariance @ fit.whitening_matrix.T)
    assert variance_ratios.min() > 1 / 3
    assert variance_ratios.max() < 3


def test_start_optimization_reaches_the_true_likelihood_with_seed_dependent_trees():
    true_tree, model = simulate_tree_and_model(120, 400, model="HKY")
    runs = [run_start_optimization(model, seed) for seed in (1, 2)]
    true_log_likelihood = oracles.compute_log_likelihood(model.alignment.masks, true_tree)
    for run in runs:
        assert run.chains[0].log_likelihood > true_log_likelihood - 60  # its posterior SD is 11
    first_parents, second_parents = (run.draws[0].arrays["parents"][0] for run in runs)
    assert (first_parents != second_parents).any()


@settings(max_examples=5)
@given(seed=st.integers(0, 2**32))
def test_start_optimization_satisfies_constraints_that_conflict_with_the_data(seed):
    true_tree, _ = simulate_tree_and_model(10, 300)
    taxa = true_tree.taxa
    true_masks = compute_split_lengths(true_tree, taxa).keys()
    forbidden_mask = next(mask for mask in true_masks if mask.bit_count() == 2)
    required_mask = next(3 << shift for shift in range(1, 9) if 3 << shift not in true_masks)
    _, model = simulate_tree_and_model(
        10,
        300,
        model="JC",
        monophyletic=(select_taxa(taxa, required_mask),),
        not_monophyletic=(select_taxa(taxa, forbidden_mask),),
    )
    actual_masks = get_split_masks(run_start_optimization(model, seed).chains[0], taxa)
    assert required_mask in actual_masks
    assert forbidden_mask not in actual_masks


def test_slowest_mixing_block_gets_a_higher_weight():
    _, model = simulate_tree_and_model(8, 100)
    blocks = [[0, 1], [2, 3]]
    initial_moves = model.create_initial_tuning().moves
    coordinates = np.random.default_rng(1).normal(size=(512, 4))
    coordinates[:, 2] = coordinates[:, 2].cumsum()
    parents = np.tile(model.create_chain(np.random.SeedSequence(1)).copy_draw()["parents"], (512, 1))
    tuning = create_default_tuning(initial_moves, blocks, np.ones(4))
    rebalance_block_weights(tuning, initial_moves, blocks, {"coordinates": coordinates, "parents": parents})
    block_weights = get_move(tuning.moves, "all_parameters")["weight"] * tuning.block_probabilities
    initial_block_weight = get_move(initial_moves, "all_parameters")["weight"] / 2
    assert block_weights / initial_block_weight == pytest.approx([1, 3])


@pytest.mark.parametrize(("taxon_count", "expected_chain_count"), [(150, 4), (250, 1)])
def test_tempering_is_disabled_for_large_trees(taxon_count, expected_chain_count):
    _, model = simulate_tree_and_model(taxon_count, 20)
    assert model.max_chain_count == expected_chain_count


def test_start_optimization_raises_the_nni_weight_and_then_restores_it():
    _, model = simulate_tree_and_model(30, 100, model="JC")
    nni_move = get_move(run_start_optimization(model).tunings[0].moves, "nni")
    default_weight = get_move(model.create_initial_tuning().moves, "nni")["weight"]
    assert nni_move["weight"] == default_weight
    assert (
        nni_move["proposal_count"]
        > 3 * default_weight * model.start_optimization_round_count * model.steps_per_round
    )


def test_start_optimization_preserves_the_focal_edge_so_that_moves_traverse_the_entire_tree():
    _, model = simulate_tree_and_model(30, 100, model="JC")
    model.steps_per_round = count_traversal_steps(30) // 2
    chain = model.create_chain(np.random.SeedSequence(1))
    tuning = model.create_initial_tuning()
    visited_half_edges = set()
    for round_number in 5, 7:
        previous_focal_edge = chain.status["focal_edge"].item()
        model.optimize_start(chain, tuning, round_number)
        assert chain.status["focal_edge"] == previous_focal_edge
        tuning.moves["weight"] = 0
        for _ in range(model.steps_per_round):
            chain.advance(1.0, tuning, 1, 1)
            visited_half_edges.add(chain.status["focal_edge"].item())
    assert len(visited_half_edges) == count_traversal_steps(30)


@pytest.mark.parametrize(("accepted_count", "expected_weight_ratio"), [(40, 2), (85, 1)])
def test_high_acceptance_rate_lowers_the_weight_of_a_large_block(accepted_count, expected_weight_ratio):
    _, model = simulate_tree_and_model(8, 100)
    blocks = [list(range(10))]
    initial_moves = model.create_initial_tuning().moves
    parents = np.tile(model.create_chain(np.random.SeedSequence(1)).copy_draw()["parents"], (512, 1))
    draws = {"coordinates": np.random.default_rng(1).normal(size=(512, 10)), "parents": parents}
    tuning = create_default_tuning(initial_moves, blocks, np.ones(10))
    block_move = get_move(tuning.moves, "all_parameters")
    block_move["step_size"] = 1
    block_move["proposal_count"] = 100
    block_move["accepted_count"] = accepted_count
    rebalance_block_weights(tuning, initial_moves, blocks, draws)
    initial_weight = get_move(initial_moves, "all_parameters")["weight"]
    assert block_move["weight"] / initial_weight == pytest.approx(expected_weight_ratio)
