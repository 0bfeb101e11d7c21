"""Split probabilities, their Monte Carlo errors, and consensus trees."""

import dendropy
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from phydeme.formats.nexus.newick import format_newick
from phydeme.mcmc.diagnostics import compute_required_length_ratio
from phydeme.trees.convergence import compute_split_criteria, compute_split_mcse
from phydeme.trees.model.random_tree import draw_random_topology
from phydeme.trees.state.consensus import is_compatible_pair, select_compatible_splits
from phydeme.trees.state.splits import Splits
from phydeme.trees.summary.tree_summary import TreeSample, summarize_trees


def extract_splits(tree):
    """Return each non-trivial split of a DendroPy `tree` as the side without taxon `t0`."""
    all_taxa = frozenset(leaf.taxon.label for leaf in tree.leaf_node_iter())
    clades = (
        frozenset(leaf.taxon.label for leaf in node.leaf_iter())
        for node in tree.postorder_internal_node_iter()
    )
    sides = (all_taxa - clade if "t0" in clade else clade for clade in clades)
    return {side for side in sides if 1 < len(side) < len(all_taxa) - 1}


@given(seed=st.integers(0, 2**32), taxon_count=st.integers(3, 14), outgroup_size=st.integers(1, 2))
def test_splits_and_consensus_match_dendropy(seed, taxon_count, outgroup_size):
    rng = np.random.default_rng(seed)
    taxa = [f"t{taxon_index}" for taxon_index in range(taxon_count)]
    topologies = np.array([draw_random_topology(taxon_count, rng) for _ in range(3)], np.int32)
    parents = topologies[rng.choice(3, (2, 21), p=[0.5, 0.3, 0.2])]
    draws = {"parents": parents, "lengths": rng.random(parents.shape)}
    outgroup_indices = rng.choice(taxon_count, outgroup_size, replace=False).tolist()
    outgroup_mask = sum(1 << taxon_index for taxon_index in outgroup_indices)
    model_summary = summarize_trees(TreeSample(draws, taxa, outgroup_mask))

    newicks = [format_newick(tree, np.ones(len(tree)), taxa) for tree in parents.reshape(42, -1)]
    splits_by_tree = [extract_splits(dendropy.Tree.get(data=newick, schema="newick")) for newick in newicks]
    expected = {
        split: np.mean([split in tree_splits for tree_splits in splits_by_tree])
        for split in set().union(*splits_by_tree)
    }
    actual = {frozenset(row["taxa"]): row["probability"] for row in model_summary.summary["splits"]}
    assert actual == pytest.approx(expected)

    files = model_summary.files
    majority_splits = {split for split, probability in expected.items() if probability > 0.5}
    for file_name, schema in (("consensus.tre", "nexus"), ("consensus.nwk", "newick")):
        consensus = dendropy.Tree.get(data=files[file_name], schema=schema)
        assert extract_splits(consensus) == majority_splits
    if outgroup_size == 1:
        outgroup_node = consensus.find_node_with_taxon_label(taxa[outgroup_indices[0]])
        assert outgroup_node.parent_node is consensus.seed_node
    greedy_splits = extract_splits(dendropy.Tree.get(data=files["consensus_all.tre"], schema="nexus"))
    assert majority_splits <= greedy_splits <= set(expected)
    modal_splits = extract_splits(dendropy.TreeList.get(data=files["topologies.tre"], schema="nexus")[0])
    assert splits_by_tree.count(modal_splits) == max(map(splits_by_tree.count, splits_by_tree))


def simulate_two_state_runs(rng, switch_probability, draw_count):
    """Return the splits of two Markov chains on two topologies, with different initial states."""
    topologies = np.array([[5, 5, 4, 4, 5, -1], [5, 4, 4, 5, 5, -1]], np.int32)
    switch_counts = np.cumsum(rng.random((2, draw_count)) < switch_probability, axis=1)
    return Splits(topologies[(switch_counts + np.arange(2)[:, None]) % 2])


def test_split_mcse_matches_the_analytic_value_for_a_two_state_chain():
    switch_probability = 0.02
    draw_count = 20_000
    errors = [
        compute_split_mcse(
            simulate_two_state_runs(np.random.default_rng(seed), switch_probability, draw_count), 1
        )
        for seed in range(8)
    ]
    expected = np.sqrt(0.25 * (1 - switch_probability) / switch_probability / (2 * draw_count))
    assert np.mean(errors) == pytest.approx(expected, rel=0.1)


def test_runs_in_different_modes_fail_the_split_criteria():
    rng = np.random.default_rng(1)
    assert (
        compute_required_length_ratio(compute_split_criteria(simulate_two_state_runs(rng, 0, 4000), 400))
        > 100
    )
    assert (
        compute_required_length_ratio(compute_split_criteria(simulate_two_state_runs(rng, 0.5, 4000), 400))
        < 1
    )


def test_best_topology_of_a_diffuse_sample_maximizes_the_product_of_split_probabilities():
    rng = np.random.default_rng(1)
    splits = Splits(np.array([[draw_random_topology(12, rng) for _ in range(200)]], np.int32))
    support = splits.probabilities[splits.split_indices].prod(axis=1)
    assert len(set(splits.topology_keys)) == 200
    assert support[splits.topology_keys == splits.find_best_topology()] == support.max()


@given(seed=st.integers(0, 2**32), taxon_count=st.integers(4, 14))
def test_greedy_consensus_retains_each_split_compatible_with_all_previously_retained(seed, taxon_count):
    rng = np.random.default_rng(seed)
    splits = Splits(np.array([[draw_random_topology(taxon_count, rng) for _ in range(6)]]))
    split_masks = splits.compute_split_masks(len(splits.probabilities))
    expected_indices = []
    for split_index, mask in enumerate(split_masks):
        if all(is_compatible_pair(mask, split_masks[retained_index]) for retained_index in expected_indices):
            expected_indices.append(split_index)
    assert select_compatible_splits(split_masks, taxon_count) == expected_indices
