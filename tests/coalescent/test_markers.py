"""Each marker's likelihood against brute force, and the ascertainment of SNPs against simulation."""

import itertools
from dataclasses import replace

import msprime
import numpy as np
import pytest
from coalescent_harness import (
    compute_max_z_score,
    create_allele_locus,
    create_default_tuning,
    create_demes_analysis,
    create_model_spec,
    create_restricted_tuning,
    create_sequence_loci,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, special, stats

import phydeme
from phydeme.coalescent.analysis_model import DemesModel
from phydeme.coalescent.arrays import CURRENT
from phydeme.coalescent.chain.coalescent_chain import CoalescentChain
from phydeme.data.loci import Loci
from phydeme.errors import InputError
from validation.ranks import sample_posterior


def run_chain(data, seed=1, step_count=30, **options):
    """Return the chain after `step_count` steps, and locus 0's parents, branch lengths and log likelihood."""
    spec = create_model_spec(data, **options)
    chain = CoalescentChain(spec, np.random.SeedSequence(seed))
    chain.advance(0.7, create_default_tuning(spec), step_count, 1)
    nodes, _ = chain.get_genealogy(0)
    branch_lengths = nodes["time"][nodes["parent"]] - nodes["time"]
    return (
        chain,
        nodes["parent"].copy(),
        branch_lengths,
        chain.genealogies.headers["log_likelihood"][CURRENT, 0],
    )


def sum_over_ancestral_states(parents, transition_matrices, tip_partials, root_weights):
    """Sum the likelihood over all states of all inner nodes, in one tensor contraction."""
    operands = [root_weights, [int(np.flatnonzero(parents < 0)[0])]]
    for node, parent in enumerate(parents.tolist()):
        if parent >= 0:
            operands += [transition_matrices[node], [parent, node]]
        if node < len(tip_partials):
            operands += [tip_partials[node], [node]]
    return np.einsum(*operands, [], optimize="greedy")


def create_single_locus_data(marker, alleles):
    text = " ".join(f"{'AB'[index % 2]}:{allele}" for index, allele in enumerate(alleles))
    return Loci(tuple("AB"), (create_allele_locus(marker, text),))


@settings(max_examples=25)
@given(st.lists(st.integers(10, 40), min_size=2, max_size=6), st.sampled_from([1, 3, 30]), st.integers(0, 99))
def test_the_stepwise_likelihood_matches_bessel_functions_on_a_wide_state_range(values, allele_range, seed):
    alleles = [10 + value % allele_range for value in values]
    _, parents, branch_lengths, actual = run_chain(create_single_locus_data("microsatellite", alleles), seed)
    states = np.arange(-125, 176)
    transition_matrices = [
        linalg.toeplitz(special.ive(np.arange(len(states)), abs(length))) for length in branch_lengths
    ]
    tip_partials = [(states == allele).astype(float) for allele in alleles]
    expected = sum_over_ancestral_states(parents, transition_matrices, tip_partials, np.ones(len(states)))
    assert actual == pytest.approx(np.log(expected), abs=2e-3)


def test_an_outlier_allele_does_not_inflate_the_likelihood_of_a_large_sample():
    alleles = [*np.random.default_rng(1).integers(10, 30, 300).tolist(), 200]
    spec = create_model_spec(
        create_single_locus_data("microsatellite", alleles), theta_prior="fixed(1)", migration="panmictic"
    )
    chain = CoalescentChain(spec, np.random.SeedSequence(1))
    chain.draw_genealogies()
    nodes, _ = chain.get_genealogy(0)
    states = np.arange(211)
    state_distances = abs(states[:, None] - states)
    log_partials = [np.where(states == allele, 0, -np.inf) for allele in alleles]
    for node in nodes[len(alleles) :]:
        branch_lengths = node["time"] - nodes["time"][[node["left"], node["right"]]]
        log_transitions = np.log(special.ive(states, branch_lengths[:, None]) + 1e-300)[:, state_distances]
        child_log_partials = np.array([log_partials[node["left"]], log_partials[node["right"]]])
        log_partials.append(special.logsumexp(log_transitions + child_log_partials[:, None], 2).sum(0))
    assert -np.inf < chain.log_likelihood < special.logsumexp(log_partials[-1]) + 1e-6


def test_the_stepwise_likelihood_is_accurate_on_very_long_branches():
    data = create_single_locus_data("microsatellite", [10, 17])
    _, _, branch_lengths, actual = run_chain(data, theta_prior="fixed(1e7)", step_count=0)
    assert actual == pytest.approx(np.log(special.ive(7, branch_lengths[:2].sum())), abs=1e-4)


@settings(max_examples=15)
@given(st.lists(st.integers(0, 2), min_size=2, max_size=5), st.integers(0, 99))
def test_the_infinite_alleles_likelihood_matches_a_sum_over_sets_of_mutated_branches(alleles, seed):
    _, parents, branch_lengths, actual = run_chain(create_single_locus_data("allozyme", alleles), seed)
    branches = np.flatnonzero(parents >= 0)
    lengths = branch_lengths[branches]
    expected = 0.0
    for is_mutated in itertools.product([False, True], repeat=len(branches)):
        origin_nodes = []
        for node in range(len(alleles)):
            while parents[node] >= 0 and node not in branches[list(is_mutated)]:
                node = parents[node]
            origin_nodes.append(node)
        if len(set(origin_nodes)) == len(set(alleles)) == len(set(zip(origin_nodes, alleles, strict=True))):
            expected += np.where(is_mutated, -np.expm1(-lengths), np.exp(-lengths)).prod()
    assert actual == pytest.approx(np.log(expected), abs=1e-6)


def compute_site_probabilities(
    parents, branch_lengths, masks, rate_classes=((1.0, 1.0),), error_rates=(0.0,) * 4
):
    """Compute the probability of each column of `masks` under K80 with kappa 3.

    `rate_classes` holds pairs of a rate and a proportion.
    """
    rate_matrix = np.array([[-5, 1, 3, 1], [1, -5, 1, 3], [3, 1, -5, 1], [1, 3, 1, -5]]) / 5
    error_column = np.array(error_rates)[:, None]
    error_matrix = np.where(np.eye(4), 1 - error_column, error_column / 3)  # [true base, observed base]
    probabilities = np.zeros(masks.shape[1])
    for rate, proportion in rate_classes:
        transition_matrices = [linalg.expm(rate_matrix * rate * abs(length)) for length in branch_lengths]
        for site_index, column in enumerate(masks.T):
            tip_partials = [error_matrix @ (mask >> np.arange(4) & 1) for mask in column]
            probabilities[site_index] += proportion * sum_over_ancestral_states(
                parents, transition_matrices, tip_partials, np.full(4, 0.25)
            )
    return probabilities


SEQUENCES = create_sequence_loci("AB", "A:ACGTANC A:ATGCACC B:ACGTGTC B:ATNTATC")


def test_site_classes_and_sequencing_error_match_brute_force():
    error_rates = (0.01, 0.02, 0.0, 0.05)
    options = {"site_rates": "0.2,4", "site_shares": "3,1", "sequencing_error": error_rates}
    _, parents, branch_lengths, actual = run_chain(SEQUENCES, model="K80{3}", **options)
    rate_classes = [(0.2 / 1.15, 0.75), (4 / 1.15, 0.25)]
    probabilities = compute_site_probabilities(
        parents, branch_lengths, SEQUENCES.loci[0].alignment.masks, rate_classes, error_rates
    )
    assert actual == pytest.approx(np.log(probabilities).sum(), abs=1e-3)


def test_the_likelihood_of_linked_snps_is_conditional_on_each_being_variable():
    data = replace(SEQUENCES, loci=(replace(SEQUENCES.loci[0], marker="snp"),))
    chain, parents, branch_lengths, actual = run_chain(data, model="K80{3}")
    expected = 0.0
    for column in SEQUENCES.loci[0].alignment.masks.T[[1, 3, 4, 5]]:
        constant_columns = np.where(column[:, None] == 15, 15, 1 << np.arange(4))
        expected += np.log(compute_site_probabilities(parents, branch_lengths, column[:, None])[0])
        expected -= np.log(1 - compute_site_probabilities(parents, branch_lengths, constant_columns).sum())
    assert actual == pytest.approx(expected, abs=1e-6)
    assert "Left out: 3 of the SNPs, which do not vary for certain." in chain.spec.notes


def test_the_mean_likelihood_over_phases_equals_the_genotype_likelihood():
    unphased_sites = np.array([[0, 1], [0, 3], [2, 1], [2, 4]])
    data = replace(SEQUENCES, loci=(replace(SEQUENCES.loci[0], unphased=unphased_sites),))
    chain, parents, branch_lengths, cached_log_likelihood = run_chain(data, model="K80{3}")
    chain.refresh()
    assert chain.log_likelihood == cached_log_likelihood
    log_likelihoods = []
    expected = 0.0
    for is_flipped in itertools.product([0, 1], repeat=len(unphased_sites)):
        chain.marker_data.phases["is_flipped"] = is_flipped
        chain.refresh()
        log_likelihoods.append(chain.log_likelihood)
        masks = SEQUENCES.loci[0].alignment.masks.copy()
        for row, site in unphased_sites[np.array(is_flipped, bool)]:
            masks[[row, row + 1], site] = masks[[row + 1, row], site]
        expected += compute_site_probabilities(parents, branch_lengths, masks).prod()
    actual = special.logsumexp(log_likelihoods) - np.log(len(log_likelihoods))
    assert actual == pytest.approx(np.log(expected), abs=1e-3)


def create_unlinked_snps(*columns):
    data = create_sequence_loci("AB", *columns)
    return replace(data, loci=tuple(replace(locus, marker="snp") for locus in data.loci))


def compute_difference_probability(theta, migration_rate):
    """Compute the probability that one sample from each of two equal islands differ under JC."""
    decay_rate, coalescence_rate = 8 / 3, 2 / theta
    between_factor = 2 * migration_rate / (2 * migration_rate + decay_rate)
    within_factor = coalescence_rate / (
        coalescence_rate + decay_rate + 2 * migration_rate * (1 - between_factor)
    )
    return 0.75 * (1 - within_factor * between_factor)


@pytest.mark.parametrize("move", ["exchange", "scale", "joint"])
def test_two_samples_ascertained_to_differ_are_uninformative(move):
    """The parameters follow their prior, while the genealogies are longer than without ascertainment."""
    priors = {
        "theta_prior": "lognormal(median=0.1,sigma=0.5)",
        "migration_prior": "lognormal(median=10,sigma=0.5)",
    }
    spec = create_model_spec(
        create_unlinked_snps("A:A B:C", "A:A A:T", "A:G B:C"), migration="island", **priors
    )
    chain = CoalescentChain(spec, np.random.SeedSequence(1))
    tuning = create_restricted_tuning(spec, lineage=3, **{move: 1})
    log_differences, bias_ratios = [], []
    for _ in range(6000):
        chain.advance(1.0, tuning, 4, 1)
        theta, migration_rate = chain.population_parameters.values[CURRENT]
        log_differences.append(np.log(theta / 0.1) - np.log(migration_rate / 10))
        log_bias = chain.genealogies.headers["log_bias"][CURRENT, 0]
        bias_ratios.append(min(np.exp(-log_bias) * compute_difference_probability(theta, migration_rate), 20))
    centred_moments = np.column_stack([log_differences, np.square(log_differences) - 0.5])
    batch_means = centred_moments.reshape(30, -1, 2).mean(axis=1)
    assert compute_max_z_score(batch_means, np.zeros((1, 2))) < 4
    assert np.mean(bias_ratios) == pytest.approx(1, abs=0.12)  # the mean of Z / v under the biased prior


def simulate_pattern_probabilities(migration_rate):
    """Estimate, from msprime's trees of three samples, the probabilities of AAC, of ACC and of variation."""
    demography = msprime.Demography.island_model([0.05, 0.05], migration_rate)
    rows = []
    for ancestry in msprime.sim_ancestry(
        {0: 2, 1: 1}, demography=demography, ploidy=1, num_replicates=1500, random_seed=1
    ):
        tree = ancestry.first()
        operands = [np.full(4, 0.25), [tree.root]]
        for node in range(ancestry.num_nodes - 1):
            identity_probability = 0.25 + 0.75 * np.exp(-4 / 3 * tree.branch_length(node))
            transition_matrix = np.where(np.eye(4), identity_probability, (1 - identity_probability) / 3)
            operands += [transition_matrix, [tree.parent(node), node]]
        probabilities = np.einsum(*operands, [0, 1, 2])
        rows.append([probabilities[0, 0, 1], probabilities[0, 1, 1], 1 - 4 * probabilities[0, 0, 0]])
    return np.mean(rows, axis=0)


@pytest.mark.long
def test_unlinked_snps_give_the_posterior_and_evidence_of_discarding_invariant_sites(tmp_path):
    """A biallelic pattern of three samples is identified by its singleton. The reference uses msprime."""
    rate_grid = np.geomspace(0.5, 60, 9)
    pattern_counts = {"A:A A:A B:C": 9, "A:A A:C B:C": 3}
    probabilities = np.array([simulate_pattern_probabilities(rate) for rate in rate_grid])
    log_likelihoods = np.log(probabilities[:, :2] / probabilities[:, 2:]) @ list(pattern_counts.values())
    coefficients = np.polyfit(np.log(rate_grid), log_likelihoods, 4)
    log_rates = np.linspace(np.log(0.5), np.log(60), 400)
    prior_densities = stats.truncnorm.pdf(log_rates, *(log_rates[[0, -1]] - np.log(5)), np.log(5))
    weights = np.exp(np.polyval(coefficients, log_rates)) * prior_densities

    rows = [
        "".join(pattern.split()[row_index][2] * site_count for pattern, site_count in pattern_counts.items())
        for row_index in range(3)
    ]
    text = f"n 2 12\n{'(n1)' * 12}\n2 A\na1        {rows[0]}\na2        {rows[1]}\n1 B\nb1        {rows[2]}\n"
    (tmp_path / "infile").write_text(text)
    priors = {"theta_prior": "fixed(0.1)", "migration_prior": "lognormal(median=5,sigma=1,low=0.5,high=60)"}
    options = {
        "migration": "island",
        "seed": 1,
        "ess": 250,
        "evidence_se": 0.1,
        "quiet": True,
        "report": False,
    }
    result = phydeme.demes(tmp_path / "infile", out=tmp_path / "out", **priors, **options)
    actual = result.parameters["M[B->A]"]
    expected_mean = weights @ np.exp(log_rates) / weights.sum()
    assert abs(actual["mean"] - expected_mean) < 4 * actual["mcse"] + 0.03 * expected_mean
    expected_log_evidence = np.log(np.trapezoid(weights, log_rates))
    assert result.summary["evidence"]["log"] == pytest.approx(expected_log_evidence, abs=0.35)


@pytest.mark.parametrize(
    ("data", "options", "expected_message"),
    [
        (create_unlinked_snps("A:A B:C"), {"model": "HKY"}, "no value to estimate"),
        (create_unlinked_snps("A:A B:C"), {"locus_rates": "estimate"}, "cannot tell their rates"),
        (create_unlinked_snps("A:A B:A"), {}, "do not vary"),
        (SEQUENCES, {"model": "stepwise"}, "is for microsatellite loci"),
        (SEQUENCES, {"model": "JC+I", "sequencing_error": 0.01}, "cannot go with"),
        (SEQUENCES, {"model": "JC+G4", "site_rates": "1,2"}, "takes the place"),
        (SEQUENCES, {"distances": "0,1,1"}, "need 4"),
        (create_single_locus_data("microsatellite", [10, 5000]), {}, "mistyped"),
        (create_single_locus_data("microsatellite", [10, 11]), {"model": "JC"}, "is for sequence loci"),
    ],
)
def test_unsupported_options_raise_an_error_that_names_the_cause(data, options, expected_message):
    with pytest.raises(InputError, match=expected_message):
        create_model_spec(data, **options)


def test_distances_divide_the_migration_rates():
    chain, *_ = run_chain(SEQUENCES, distances="0,4;2,0", migration="island")
    migration_rate = chain.population_parameters.values[CURRENT, 1]
    assert chain.population_parameters.rates[CURRENT, 0, [0, 1], [1, 0]] == pytest.approx(
        [migration_rate / 4, migration_rate / 2]
    )


@pytest.mark.parametrize("model", ["stepwise", "brownian"])
def test_a_monomorphic_locus_gives_the_exact_proper_posterior(model):
    """With two equal alleles, both model names must give the posterior of the stepwise model."""
    data = Loci(("A",), (create_allele_locus("microsatellite", "A:12 A:12"),))
    analysis = create_demes_analysis(model=model, theta_prior="uniform(0,5)", seed=1, ess=2000)
    draws = sample_posterior(DemesModel(analysis, data), analysis)[0]["values"]
    thetas = np.linspace(0.005, 4.995, 500)
    path_lengths = np.outer(thetas, stats.expon.ppf(np.linspace(0.0005, 0.9995, 1000)))
    expected = np.average(thetas, weights=special.ive(0, path_lengths).mean(axis=1))
    assert draws.mean() == pytest.approx(expected, abs=4 * draws.std() / np.sqrt(2000))
