"""Comparisons with reference values from other programs and from numerical integration."""

import csv
import math

import pytest
from five_taxon_oracle import SEQUENCES, compute_exact_posterior

import phydeme

JC_OPTIONS = {"model": "JC", "branch_prior": "exponential(rate=10)", "quiet": True, "report": False}


def get_split_probabilities(result):
    return {frozenset(split["taxa"]): split["probability"] for split in result.summary["splits"]}


def test_likelihoods_match_iqtree(reference_data):
    directory = reference_data / "likelihoods"
    with (directory / "expected.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    assert len(rows) == 11
    for row in rows:
        alignment_path = directory / row["alignment"]
        actual = phydeme.likelihood(alignment_path, tree=directory / row["tree"], model=row["model"])
        assert actual == pytest.approx(float(row["log_likelihood"]), abs=0.01), row


@pytest.mark.parametrize("chain_count", [1, 3])
@pytest.mark.parametrize("ess", [1000, pytest.param(20000, marks=pytest.mark.long)])
def test_five_taxa_match_the_exact_posterior(tmp_path, chain_count, ess):
    expected = compute_exact_posterior()
    result = phydeme.tree(
        SEQUENCES, out=tmp_path, seed=1, ess=ess, chains=chain_count, workers=1, **JC_OPTIONS
    )
    assert result.converged
    actual = get_split_probabilities(result)
    for pair, probability in expected.pair_probabilities.items():
        split = frozenset(SEQUENCES).difference(pair) if "A" in pair else frozenset(pair)
        tolerance = 4 * math.sqrt(probability * (1 - probability) / ess)
        assert actual.get(split, 0) == pytest.approx(probability, abs=tolerance), pair
    tree_length = result.parameters["tree_length"]
    assert tree_length["mean"] == pytest.approx(expected.mean_tree_length, abs=4 * tree_length["mcse"])


def measure_max_split_error(reference_data, output_directory, dataset_name, seed):
    """Return the largest absolute error of a split probability, or 1 if the run did not converge."""
    alignment_path = reference_data / f"trees/{dataset_name}.fasta"
    result = phydeme.tree(alignment_path, out=output_directory, seed=seed, force=True, **JC_OPTIONS)
    with (reference_data / f"trees/{dataset_name}.splits.tsv").open() as file:
        expected = {
            frozenset(row["taxa"].split(",")): float(row["frequency"])
            for row in csv.DictReader(file, delimiter="\t")
        }
    actual = get_split_probabilities(result)
    max_error = max(abs(actual.get(split, 0) - expected.get(split, 0)) for split in {*actual, *expected})
    print(f"{dataset_name} seed {seed} error {max_error:.3f} seconds {result.summary['seconds']:.1f}")
    return max_error if result.converged else 1


@pytest.mark.long
@pytest.mark.parametrize("dataset_name", ["DS4", "DS7"])
def test_benchmark_alignments_match_their_split_tables(reference_data, tmp_path, dataset_name):
    assert measure_max_split_error(reference_data, tmp_path, dataset_name, 1) < 0.05


@pytest.mark.long
def test_multimodal_posterior_is_recovered_for_at_least_19_of_20_seeds(reference_data, tmp_path):
    max_errors = [measure_max_split_error(reference_data, tmp_path, "DS1", seed) for seed in range(1, 21)]
    assert sum(max_error < 0.05 for max_error in max_errors) >= 19
