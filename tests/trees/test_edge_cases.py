"""Degenerate alignments: the posterior must be exact, with a warning where it is uninformative."""

import json
import re

import numpy as np
import pytest

import phydeme

SEQUENCE = "ACGTTGCAAGCT"
VARIABLE_ROWS = ["AAGTTGCAAGCT", "AAGTTGCTAGCT", "ACGTTCCAAGCT", "ACGATCCAAGCT"]
CASES = {  # the rows, and the expected warning
    "identical": ([SEQUENCE] * 4, "No site varies"),
    "only gaps": (["-" * 12] * 4, "No site has data for two taxa"),
    "gap taxon": ([*VARIABLE_ROWS[:3], "-" * 12], "only gaps for t3"),
    "gap columns": ([f"--{row}-N" for row in VARIABLE_ROWS], None),
    "three taxa": (VARIABLE_ROWS[:3], None),
    "four taxa": (VARIABLE_ROWS, None),
    "saturated": (["ACGTACGTACGT", "CGTAGTACTACG", "GTACTACGCGTA", "TACGCGTAGTAC"], "nearly saturated"),
}


def run_analysis(rows, output_directory, **options):
    """Run an analysis, and assert that it converges with finite summaries."""
    data = {f"t{index}": row for index, row in enumerate(rows)}
    result = phydeme.tree(data, out=output_directory, seed=1, quiet=True, workers=1, **options)
    json.loads((output_directory / "summary.json").read_text(), parse_constant=pytest.fail)
    assert result.converged
    assert not re.search(r"\b(nan|inf)\b", (output_directory / "summary.txt").read_text())
    return result


def estimate_posterior_means(rows, draw_count=60_000):
    """Estimate posterior means under JC and the default prior by importance sampling.

    Return (mean, standard error) of the tree length, then of the indicators that t0 is sister to t1, t2, t3.
    """
    rng = np.random.default_rng(1)
    branch_count = 2 * len(rows) - 3
    tree_lengths = np.exp(rng.uniform(np.log(1e-4), np.log(200), draw_count))
    decay_factors = np.exp(-4 / 3 * tree_lengths * rng.dirichlet(np.ones(branch_count), draw_count).T)
    topologies = [(0, 1, 2, 3), (0, 2, 1, 3), (0, 3, 1, 2)] if len(rows) == 4 else [(0, 1, 2)]
    weights = np.tile(tree_lengths * np.exp(-tree_lengths / 10), (len(topologies), 1))

    def propagate_partials(branch_index, partials):
        decay = decay_factors[branch_index, :, None]
        return decay * partials + (1 - decay) * partials.mean(axis=-1, keepdims=True)

    for column in zip(*rows, strict=True):
        tip_partials = [
            propagate_partials(taxon, np.array([symbol in (base, "-", "N") for base in "ACGT"]))
            for taxon, symbol in enumerate(column)
        ]
        for topology_weights, taxon_order in zip(weights, topologies, strict=True):
            first, second, third, *fourth = (tip_partials[taxon] for taxon in taxon_order)
            if fourth:
                third = propagate_partials(4, third * fourth[0])
            topology_weights *= (first * second * third).sum(axis=1)
    weights /= weights.sum()
    estimates = []
    for values in np.tile(tree_lengths, (len(topologies), 1)), *np.eye(len(topologies))[:, :, None]:
        mean = (weights * values).sum()
        estimates.append((mean, np.linalg.norm((weights * (values - mean)).sum(axis=0))))
    return estimates


def assert_only_warning(result, expected_warning):
    warnings = [line for line in result.summary["advice"] if "acceptance rate" not in line]
    if expected_warning is None:
        assert not warnings
    else:
        (warning,) = warnings
        assert expected_warning in warning


@pytest.mark.parametrize(("rows", "expected_warning"), CASES.values(), ids=CASES)
def test_posterior_matches_importance_sampling(rows, expected_warning, tmp_path):
    result = run_analysis(rows, tmp_path, model="JC", ess=60, report=False)
    (expected_length, length_error), *sister_estimates = estimate_posterior_means(rows)
    tree_length = result.parameters["tree_length"]
    assert abs(tree_length["mean"] - expected_length) < 4 * np.hypot(tree_length["mcse"], length_error)
    assert len(result.summary["splits"]) <= 3 * (len(rows) - 3)
    for split in result.summary["splits"]:
        sister_index = next(index for index in (1, 2, 3) if f"t{index}" not in split["taxa"])
        expected_probability, error = sister_estimates[sister_index - 1]
        assert abs(split["probability"] - expected_probability) < 4 * np.hypot(split["mcse"], error)
    assert_only_warning(result, expected_warning)


@pytest.mark.long
@pytest.mark.parametrize(("rows", "expected_warning"), CASES.values(), ids=CASES)
def test_default_settings_converge_and_write_report(rows, expected_warning, tmp_path):
    run_analysis([row * 20 for row in rows], tmp_path)
    page = (tmp_path / "report.html").read_text()
    if expected_warning is not None:
        assert page.count(expected_warning) == 1


def test_three_taxon_report_has_no_split_support(tmp_path):
    result = run_analysis(VARIABLE_ROWS[:3], tmp_path, model="JC", ess=20)
    assert "only one unrooted topology" in result.text and "0 of 0" not in result.text
    assert "0 of 0" not in (tmp_path / "report.html").read_text()


def test_check_warns_about_gap_only_partition(tmp_path):
    records = [f">t{index}\n{row}---\n" for index, row in enumerate(VARIABLE_ROWS)]
    (tmp_path / "data.fasta").write_text("".join(records))
    (tmp_path / "genes.txt").write_text("DNA, full = 1-12\nDNA, empty = 13-15\n")
    (tmp_path / "a.toml").write_text('analysis = "tree"\nalignment = "data.fasta"\npartitions = "genes.txt"')
    assert "two taxa in partition empty" in phydeme.check(tmp_path / "a.toml")
