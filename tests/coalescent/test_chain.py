"""A chain's caches, densities and reproducibility."""

import numpy as np
import oracles
import pytest
from coalescent_harness import (
    compute_reference_log_density,
    create_default_tuning,
    create_demes_analysis,
    create_model_spec,
    create_sequence_loci,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from phydeme.coalescent.analysis_model import DemesModel
from phydeme.coalescent.arrays import CURRENT
from phydeme.coalescent.chain import coalescent_chain as chain_module
from phydeme.coalescent.chain.coalescent_chain import CoalescentChain, Tuning
from phydeme.coalescent.model import demography
from phydeme.coalescent.summary.genealogy_export import build_event_tree
from phydeme.config.sampler_settings import SamplerSettings
from phydeme.errors import InputError
from phydeme.mcmc.sampler import Sampler
from phydeme.phylo_likelihood.parameters import compute_reported_values

DATA = create_sequence_loci(
    "ABC",
    "A:AACGTTACGG A:AACGTTACGG B:AACGTTGCGN C:ATCGTTGCGG C:ATCGTTGCRG B:ATCGTAGCGG",
    "A:CCGTA B:CCGTY",
    "C:GGATCCA B:GGATCCA B:GCATCTA A:GCATCTA",
)
OPTIONS = {"model": "HKY+G4", "locus_rates": "estimate", "inheritance": (1.0, 0.25, 0.75)}


def create_chain_and_tuning(seed=1, data=DATA, **options):
    spec = create_model_spec(data, **(OPTIONS | options))
    tuning = create_default_tuning(spec)
    tuning.moves["is_adapting"] = True
    return CoalescentChain(spec, np.random.SeedSequence(seed)), tuning


def has_equal_draws(first_chain, second_chain):
    """Compare every field except "events", whose subsample depends on the generator state."""
    first_draw, second_draw = first_chain.copy_draw(), second_chain.copy_draw()
    return all(np.array_equal(first_draw[name], second_draw[name]) for name in first_draw if name != "events")


@settings(max_examples=15)
@given(
    seed=st.integers(0, 1000),
    migration=st.sampled_from(["full", "island", "stepping-stone", "A->B,B->C", "*S0 S*M M0*"]),
    measure=st.sampled_from(["M", "4Nm"]),
    epochs=st.sampled_from([None, "0.05", "0.01,0.1,0.3"]),
)
def test_densities_match_the_oracles_after_random_moves(seed, migration, measure, epochs):
    chain, tuning = create_chain_and_tuning(
        seed, migration=migration, migration_prior_on=measure, epochs=epochs
    )
    chain.advance(0.8, tuning, 60, 1)
    rates = chain.population_parameters.rates[CURRENT]
    matrices = [
        np.where(np.eye(3, dtype=bool), 2 / np.diag(epoch_rates), epoch_rates) for epoch_rates in rates
    ]
    boundaries = chain.spec.migration_model.boundaries
    for locus_index, locus in enumerate(chain.spec.loci):
        nodes, events = chain.get_genealogy(locus_index)
        actual = demography.compute_log_genealogy_density(
            chain.genealogies.statistics[CURRENT, locus_index], rates
        )
        actual -= (len(locus.samples) - 1) * np.log(locus.inheritance)
        expected = compute_reference_log_density(nodes, events, matrices, locus.inheritance, boundaries)
        assert actual == pytest.approx(expected, abs=1e-6)

        header = chain.genealogies.headers[CURRENT, locus_index]
        tree, _ = build_event_tree(locus.samples, locus.demes, locus.times, nodes["parent"], events)
        tree.lengths[:] *= header["rate"]
        coordinates = chain.genealogies.loci["coordinates"][locus_index, :5]
        kappa, *frequencies, alpha = compute_reported_values(locus.model, coordinates)
        masks = DATA.loci[locus_index].alignment.masks
        expected = oracles.compute_log_likelihood(masks, tree, (1, kappa, 1, 1, kappa, 1), frequencies, alpha)
        assert header["log_likelihood"] == pytest.approx(expected, abs=1e-3)


def test_merged_patterns_preserve_the_jukes_cantor_likelihood():
    chain, _ = create_chain_and_tuning(model="JC", locus_rates="equal")
    hky_chain, _ = create_chain_and_tuning()
    locus = chain.spec.loci[0]
    nodes, events = chain.get_genealogy(0)
    tree, _ = build_event_tree(locus.samples, locus.demes, locus.times, nodes["parent"], events)
    assert len(locus.patterns.counts) < len(hky_chain.spec.loci[0].patterns.counts)
    expected = oracles.compute_log_likelihood(DATA.loci[0].alignment.masks, tree)
    assert chain.genealogies.headers["log_likelihood"][CURRENT, 0] == pytest.approx(expected, abs=1e-3)


def test_the_log_prior_matches_scipy():
    chain, _ = create_chain_and_tuning(
        model="JC", theta_prior="uniform(0,0.5)", migration_prior="gamma(shape=2,scale=30)"
    )
    draw = chain.copy_draw()
    expected = 3 * np.log(2) + stats.gamma.logpdf(draw["values"][3:], 2, scale=30).sum()
    expected += stats.gamma.logpdf(draw["locus_rates"], 4, scale=0.25).sum()
    assert draw["log_prior"] == pytest.approx(expected)


def test_cached_values_equal_recomputed_values():
    chain, tuning = create_chain_and_tuning()
    for _ in range(20):
        chain.advance(1.0, tuning, 10, 1)
        cached_values = chain.log_likelihood, chain.genealogies.statistics[CURRENT].tobytes()
        chain.refresh()
        assert cached_values == (chain.log_likelihood, chain.genealogies.statistics[CURRENT].tobytes())


def test_a_restored_chain_continues_with_identical_draws():
    original_chain, tuning = create_chain_and_tuning(1)
    restored_chain, _ = create_chain_and_tuning(2)
    original_chain.advance(1.0, tuning, 50, 1)
    restored_chain.restore(original_chain.get_state())
    restored_chain.refresh()
    restored_chain.advance(1.0, Tuning(tuning.moves.copy()), 200, 1)
    original_chain.advance(1.0, tuning, 200, 1)
    assert has_equal_draws(original_chain, restored_chain)


def test_draws_are_independent_of_the_worker_count(monkeypatch):
    monkeypatch.setattr(chain_module, "MIN_THREAD_STEP_COST", 0.1)
    serial_chain, serial_tuning = create_chain_and_tuning(migration_prior="uniform(0,3000)")
    parallel_chain, parallel_tuning = create_chain_and_tuning(migration_prior="uniform(0,3000)")
    serial_chain.advance(1.0, serial_tuning, 300, 1)
    parallel_chain.advance(1.0, parallel_tuning, 300, 2)
    assert len(parallel_chain.threads) > 1
    assert has_equal_draws(serial_chain, parallel_chain)
    assert serial_tuning.moves.tobytes() == parallel_tuning.moves.tobytes()


def test_the_event_capacity_grows_without_changing_the_draws():
    growing_chain, growing_tuning = create_chain_and_tuning(migration_prior="uniform(0,3000)")
    preallocated_chain, preallocated_tuning = create_chain_and_tuning(migration_prior="uniform(0,3000)")
    initial_capacity = growing_chain.genealogies.events.shape[2]
    state = preallocated_chain.get_state()
    preallocated_chain._set_capacity(2**17)
    preallocated_chain.restore(state)
    growing_chain.advance(1.0, growing_tuning, 500, 1)
    preallocated_chain.advance(1.0, preallocated_tuning, 500, 1)
    assert initial_capacity < growing_chain.genealogies.events.shape[2] < 2**17
    assert has_equal_draws(growing_chain, preallocated_chain)
    assert growing_tuning.moves.tobytes() == preallocated_tuning.moves.tobytes()


def test_exceeding_the_maximum_event_count_raises_instead_of_truncating(monkeypatch):
    monkeypatch.setattr(chain_module, "MAX_EVENT_CAPACITY", 10_000)
    with pytest.raises(InputError, match="Narrow the priors"):
        create_chain_and_tuning(migration_prior="fixed(1e9)")


def test_reseeding_changes_the_generator_state_of_every_locus():
    original_chain, original_tuning = create_chain_and_tuning()
    reseeded_chain, reseeded_tuning = create_chain_and_tuning()
    reseeded_chain.reseed(np.random.SeedSequence(2))
    assert has_equal_draws(original_chain, reseeded_chain)
    assert (
        original_chain.population_parameters.rng_state != reseeded_chain.population_parameters.rng_state
    ).any()
    assert (
        (original_chain.genealogies.loci["rng_state"] != reseeded_chain.genealogies.loci["rng_state"])
        .any(axis=1)
        .all()
    )
    original_chain.advance(1.0, original_tuning, 20, 1)
    reseeded_chain.advance(1.0, reseeded_tuning, 20, 1)
    assert not has_equal_draws(original_chain, reseeded_chain)


def test_an_underestimated_migration_cost_shortens_the_blocks_without_changing_the_draws(monkeypatch):
    monkeypatch.setattr(chain_module, "estimate_migration_cost_factor", lambda _: 1)
    analysis = create_demes_analysis(
        theta_prior="fixed(0.2)", migration_prior="uniform(2000,4000)", steps=300
    )
    block_lengths, draws = [], []
    for migrations_per_step in 1, 10**9:
        monkeypatch.setattr(chain_module, "MIGRATIONS_PER_STEP_COST", migrations_per_step)
        sampler = Sampler(
            DemesModel(analysis, DATA), SamplerSettings.from_analysis(analysis), np.random.SeedSequence(1)
        )
        block_lengths.append(sampler.rounds_per_block)
        while not sampler.is_finished:
            sampler.advance(1)
        draws.append(sampler.get_cold_draws()["values"])
    assert block_lengths[0] < block_lengths[1]
    assert np.array_equal(*draws)
