"""Marginal likelihoods of coalescent models, against quadrature and simulation."""

import json
from dataclasses import replace

import numpy as np
import oracles
import pytest
from pair_oracle import PAIR_PRIORS, compute_exact_posterior, write_pairs_infile
from scipy import linalg, special

import phydeme
from phydeme.data.loci import Loci
from phydeme.formats.loci import read_loci
from phydeme.formats.migrate.infile_output import format_infile

SINGLE_LOCUS_OPTIONS = {
    "model": "JC",
    "theta_prior": "uniform(0,0.1)",
    "migration_prior": "uniform(0,2000)",
    "quiet": True,
    "report": False,
}
CANDIDATE_MODELS = ["full", "B->A", "A->B", "panmictic"]


def write_pairs(path, differences, site_count):
    """Write loci of one sequence from A and one from B. `differences` has (transitions, transversions)."""
    rows_a = ["p1        " + "A" * site_count for _ in differences]
    rows_b = [
        "p2        " + ("G" * transition_count + "C" * transversion_count).ljust(site_count, "A")
        for transition_count, transversion_count in differences
    ]
    lengths = " ".join([str(site_count)] * len(differences))
    path.write_text("\n".join([f"2 {len(differences)} pairs", lengths, "1 A", *rows_a, "1 B", *rows_b, ""]))


def compute_exact_pair_evidence(differences, site_count):
    """Integrate by quadrature, for migration from B into A only, and K80 with a kappa per locus.

    Backward in time the lineage in A migrates to B at rate M, and then the two coalesce at rate 2 / theta[B].
    """
    times, time_step = np.linspace(0, 1.5, 1501, retstep=True)
    quantiles = (np.arange(60) + 0.5) / 60
    likelihoods = np.zeros((len(differences), len(times)))
    for kappa in quantiles / (1 - quantiles):
        generator = oracles.build_rate_matrix([1, kappa, 1, 1, kappa, 1], np.full(4, 0.25))
        eigenvalues, eigenvectors = linalg.eigh(generator)
        probabilities = (np.exp(np.outer(2 * times, eigenvalues)) * eigenvectors[0]) @ eigenvectors.T / 4
        identity, transversion, transition, _ = probabilities.T
        for locus_index, (transition_count, transversion_count) in enumerate(differences):
            identity_count = site_count - transition_count - transversion_count
            likelihood = (
                transition**transition_count * transversion**transversion_count * identity**identity_count
            )
            likelihoods[locus_index] += likelihood / len(quantiles)
    coalescence_rates = 2 / (0.02 + 0.18 * quantiles[:, None, None])
    migration_rates = 10 + 90 * quantiles[:, None]
    time_densities = (
        coalescence_rates
        * migration_rates
        * times
        * np.exp(-migration_rates * times)
        * special.exprel((migration_rates - coalescence_rates) * times)
    )
    return np.log((time_densities @ likelihoods.T * time_step).prod(axis=-1).mean())


def estimate_pair_evidence(tmp_path, seed, target_error):
    """Return the "evidence" entry of the summary, and the exact log marginal likelihood."""
    differences = [(2, 0), (5, 1), (1, 1), (4, 3)]
    write_pairs(tmp_path / "pairs.infile", differences, 30)
    options = {"model": "K80", "theta_prior": "uniform(0.02,0.2)", "migration_prior": "uniform(10,100)"}
    result = phydeme.demes(
        tmp_path / "pairs.infile",
        migration="B->A",
        out=tmp_path / f"out{seed}",
        seed=seed,
        ess=100,
        evidence_se=target_error,
        quiet=True,
        report=False,
        **options,
    )
    return result.summary["evidence"], compute_exact_pair_evidence(differences, 30)


def test_evidence_of_several_loci_matches_quadrature(tmp_path):
    evidence, expected = estimate_pair_evidence(tmp_path, 1, 0.05)
    assert evidence["se"] <= 0.05
    for method in ("thermodynamic", "stepping_stone"):
        assert evidence["methods"][method] == pytest.approx(expected, abs=3.5 * evidence["se"])


@pytest.mark.long
def test_standard_error_of_several_loci_is_calibrated(tmp_path):
    estimates = [estimate_pair_evidence(tmp_path, seed, 0.1) for seed in range(20)]
    empirical_error = np.sqrt(
        np.mean([(evidence["log"] - expected) ** 2 for evidence, expected in estimates])
    )
    reported_error = np.sqrt(np.mean([evidence["se"] ** 2 for evidence, _ in estimates]))
    print("empirical", empirical_error, "reported", reported_error)
    assert 1 / 1.5 < empirical_error / reported_error < 1.5


@pytest.mark.long
def test_evidence_of_one_locus_matches_the_reference(reference_data, tmp_path):
    expected = json.loads((reference_data / "demes/expected.json").read_text())["tiny_locus"]["log_evidence"]
    summary = phydeme.demes(
        reference_data / "demes/tiny_locus.infile",
        out=tmp_path,
        seed=1,
        evidence=True,
        **SINGLE_LOCUS_OPTIONS,
    ).summary
    print(summary["evidence"]["methods"], summary["evidence"]["se"], summary["seconds"])
    assert summary["evidence"]["se"] <= 0.03
    for method in ("thermodynamic", "stepping_stone"):
        assert summary["evidence"]["methods"][method] == pytest.approx(expected, abs=0.1)


@pytest.mark.long
@pytest.mark.parametrize("migration", ["full", "B->A"])
def test_evidence_of_150_loci_matches_quadrature(tmp_path, migration):
    infile = write_pairs_infile(tmp_path / "infile", locus_count=150, seed=1)
    expected = compute_exact_posterior(infile, migration).log_evidence
    options = {"seed": 1, "ess": 100, "evidence": True, "quiet": True, "report": False, **PAIR_PRIORS}
    summary = phydeme.demes(infile, migration=migration, out=tmp_path / "result", **options).summary
    evidence = summary["evidence"]
    print(evidence["methods"], evidence["se"], summary["seconds"])
    for method in ("thermodynamic", "stepping_stone"):
        assert evidence["methods"][method] == pytest.approx(expected, abs=4 * evidence["se"])


def format_as_two_populations(infile):
    """Return the text of `infile` with half of its 10 sequences assigned to A and half to B."""
    loci = [
        replace(locus, populations=np.arange(10, dtype=np.int32) // 5)
        for locus in read_loci([infile], None).loci
    ]
    return format_infile(Loci(("A", "B"), tuple(loci)))


@pytest.mark.long
@pytest.mark.parametrize("true_model", ["B->A", "panmictic"])
def test_true_migration_model_ranks_first_in_8_of_10_replicates(tmp_path, true_model):
    best_models = []
    for seed in range(10):
        demography = {"theta": "0.01,0.01", "migration": "B->A=100", "samples": 5}
        if true_model == "panmictic":
            demography = {"theta": "0.01", "samples": 10}
        directory = phydeme.simulate_demes(
            out=tmp_path / f"data{seed}", seed=seed, loci=20, sites=500, **demography
        )
        infile = next(path for path in directory.iterdir() if "infile" in path.name)
        options = {"model": "JC", "seed": seed, "ess": 50, "evidence_se": 0.8, "quiet": True, "report": False}
        if true_model == "panmictic":
            infile.write_text(format_as_two_populations(infile))
            # Either population can be the source, and the full model mixes slowly between these two modes.
            options["steps"] = 10_000
        result = phydeme.demes(infile, migration=CANDIDATE_MODELS, out=directory / "out", **options)
        rows = result.summary["models"]
        scores = [(row["name"], round(row["two_ln_bf"], 1), round(row["se"], 2)) for row in rows]
        print(true_model, seed, scores, flush=True)
        best_models.append(rows[0]["name"])
    assert best_models.count(true_model) >= 8
