"""Marginal likelihoods, maximum likelihoods and comparisons of tree models."""

import json
import re
import shutil
import subprocess

import numpy as np
import oracles
import pytest
from five_taxon_oracle import SEQUENCES, compute_exact_posterior
from scipy import special

import phydeme
from phydeme.cli import execute_command
from phydeme.data.tree import Tree
from phydeme.formats.alignments import build_alignment_from_sequences

JC_OPTIONS = {
    "model": "JC",
    "branch_prior": "exponential(rate=10)",
    "quiet": True,
    "report": False,
    "force": True,
}


def test_evidence_matches_naive_monte_carlo_with_parameters_and_a_bounded_prior(tmp_path):
    sequences = {"a": "AACG", "b": "AACA", "c": "GATA", "d": "GACA"}
    masks = build_alignment_from_sequences(sequences).masks
    rng = np.random.default_rng(1)
    log_likelihoods = []
    for _ in range(6000):
        parents = np.array([5, 5, 5, 5, 5, -1])
        parents[1 + rng.permutation(3)[:2]] = 4
        kappa = rng.exponential() / rng.exponential()
        tree = Tree(tuple(sequences), parents, rng.uniform(0.1, 0.5, 6))
        log_likelihoods.append(
            oracles.compute_log_likelihood(masks, tree, [1, kappa, 1, 1, kappa, 1], rng.dirichlet([1] * 4))
        )
    expected = special.logsumexp(log_likelihoods) - np.log(len(log_likelihoods))
    weights = np.exp(log_likelihoods - np.max(log_likelihoods))
    oracle_error = weights.std() / weights.mean() / np.sqrt(len(log_likelihoods))
    options = {**JC_OPTIONS, "model": "HKY", "branch_prior": "uniform(0.1,0.5)"}
    evidence = phydeme.tree(sequences, out=tmp_path, seed=1, evidence_se=0.05, **options).summary["evidence"]
    assert evidence["se"] <= 0.05
    tolerance = 3.5 * np.hypot(oracle_error, evidence["se"])
    for method in ("thermodynamic", "stepping_stone"):
        assert evidence["methods"][method] == pytest.approx(expected, abs=tolerance)


def test_evidence_of_five_taxa_matches_quadrature(tmp_path):
    expected = compute_exact_posterior().log_evidence
    result = phydeme.tree(SEQUENCES, out=tmp_path, seed=1, evidence=True, workers=1, **JC_OPTIONS)
    evidence = result.summary["evidence"]
    assert evidence["se"] <= 0.03
    for method in ("thermodynamic", "stepping_stone"):
        assert evidence["methods"][method] == pytest.approx(expected, abs=3.5 * evidence["se"])


@pytest.mark.long
def test_standard_error_is_calibrated(tmp_path):
    expected = compute_exact_posterior().log_evidence
    evidences = [
        phydeme.tree(SEQUENCES, out=tmp_path, seed=seed, evidence=True, **JC_OPTIONS).summary["evidence"]
        for seed in range(20)
    ]
    empirical_error = np.sqrt(np.mean([(evidence["log"] - expected) ** 2 for evidence in evidences]))
    reported_error = np.sqrt(np.mean([evidence["se"] ** 2 for evidence in evidences]))
    print("empirical", empirical_error, "reported", reported_error)
    assert 1 / 1.5 < empirical_error / reported_error < 1.5


@pytest.fixture(scope="module")
def alignment_path(tmp_path_factory):
    options = {"taxa": 6, "sites": 400, "model": "K80{8}", "branch_prior": "exponential(mean=0.1)"}
    return phydeme.simulate_tree(out=tmp_path_factory.mktemp("data"), seed=4, **options) / "alignment.fasta"


@pytest.fixture(scope="module")
def comparison(alignment_path, tmp_path_factory):
    options = {
        "seed": 1,
        "ess": 100,
        "evidence_se": 0.2,
        "maximize": True,
        "quiet": True,
        "report": False,
        "workers": 1,
    }
    return phydeme.tree(
        alignment_path, model=["JC", "K80", "K80+I"], out=tmp_path_factory.mktemp("comparison"), **options
    )


def test_candidate_models_are_ranked_and_tested(comparison):
    rows = comparison.summary["models"]
    assert (rows[0]["name"], rows[-1]["name"], rows[-1]["reading"]) == ("K80", "JC", "very strong")
    actual = {
        (test["simple"], test["general"]): (test["degrees_of_freedom"], test["on_boundary"])
        for test in comparison.summary["tests"]
    }
    assert actual == {("JC", "K80"): (1, 0), ("JC", "K80+I"): (2, 1), ("K80", "K80+I"): (1, 1)}


def test_compare_reproduces_the_ranking_from_result_directories(comparison, capsys):
    expected_rows = comparison.summary["models"]
    directories = [str(comparison.folder / row["folder"]) for row in expected_rows]
    assert execute_command(["compare", "--json", *directories]) == 0
    actual_rows = json.loads(capsys.readouterr().out)["models"]
    assert [row["two_ln_bf"] for row in actual_rows] == [row["two_ln_bf"] for row in expected_rows]
    assert phydeme.compare(comparison).summary["models"] == actual_rows


def test_resumed_comparison_is_identical_with_another_worker_count(comparison, tmp_path):
    result = phydeme.run(
        comparison.folder / "analysis.toml", out=tmp_path, max_time=0, quiet=True, report=False
    )
    while not result.converged:
        result = phydeme.resume(tmp_path, max_time=0.3, workers=3, quiet=True, report=False)
    assert result.summary == comparison.summary


def test_compare_rejects_different_data_and_results_without_evidence(comparison, alignment_path, tmp_path):
    options = {"steps": 100, "quiet": True, "report": False}
    other_data_result = phydeme.tree(
        {"a": "AC", "b": "AC", "c": "AG"}, out=tmp_path / "other_data", **options
    )
    with pytest.raises(phydeme.InputError, match="different data"):
        phydeme.compare(comparison, other_data_result)
    posterior_only_result = phydeme.tree(alignment_path, out=tmp_path / "posterior_only", **options)
    with pytest.raises(phydeme.InputError, match="`evidence=True`"):
        phydeme.compare(comparison, posterior_only_result)


def test_maximum_equals_the_likelihood_of_its_tree_and_exceeds_every_draw(comparison, alignment_path):
    directory = comparison.folder / "model2-K80"
    maximum = json.loads((directory / "summary.json").read_text())["maximum"]
    model = f"K80{{{maximum['estimates']['kappa']}}}"
    log_likelihood = phydeme.likelihood(alignment_path, tree=directory / "maximum.nwk", model=model)
    assert log_likelihood == pytest.approx(maximum["log_likelihood"], abs=1e-3)
    assert log_likelihood > np.loadtxt(directory / "run1.p", skiprows=2, usecols=1).max()


@pytest.mark.long
@pytest.mark.parametrize(
    ("dataset_name", "model"),
    [
        ("trees/DS1", "JC"),
        ("trees/DS4", "HKY+FO+G4"),
        ("likelihoods/primates", "GTR+FO+I+G4"),
        ("likelihoods/primates", "TN+F+I"),
    ],
)
def test_maxima_match_iqtree(reference_data, tmp_path, dataset_name, model):
    iqtree = shutil.which("iqtree2") or pytest.skip("IQ-TREE is not installed")
    path = reference_data / f"{dataset_name}.fasta"
    result = phydeme.tree(
        path, model=model, out=tmp_path, seed=1, ess=30, maximize=True, quiet=True, report=False
    )
    arguments = ["-s", path, "-te", tmp_path / "maximum.nwk", "-m", model, "-me", "0.0001", "-blmin", "1e-8"]
    subprocess.run([iqtree, *arguments, "-pre", tmp_path / "iq", "-quiet", "-seed", "1"], check=True)
    expected = float(re.search(r"Log-likelihood of the tree: (\S+)", (tmp_path / "iq.iqtree").read_text())[1])
    print(dataset_name, model, result.summary["maximum"]["log_likelihood"], expected)
    assert result.summary["maximum"]["log_likelihood"] == pytest.approx(expected, abs=0.1)
