"""Warning codes in summary.json, and their migration for summaries of version 0.1."""

import json
import shutil
from pathlib import Path

import pytest

import phydeme
from phydeme.mcmc.warning_codes import WarningCode
from phydeme.report.outline import build_header
from phydeme.results.summary_migration import migrate_summary

LEGACY_SNP_TEXT = (
    "SNPs alone cannot tell the scale of theta and M, which therefore follows the priors. "
    "Read 4Nm, and the thetas' ratios to each other."
)


def test_tree_warnings_have_codes_and_are_not_repeated_in_the_setup_entry(tmp_path):
    sequences = {"a": "ACGTACGT", "b": "ACGTACGT", "c": "ACGTACGT", "d": "--------"}
    options = {"model": "JC", "seed": 1, "ess": 10, "workers": 1, "quiet": True, "report": False}
    summary = phydeme.tree(sequences, out=tmp_path, **options).summary
    assert summary["warning_codes"] == ["no_variation", "empty_sequences"]
    assert summary["advice"][0].startswith("No site varies")
    assert not set(summary["advice"]) & set(summary["setup"])


@pytest.mark.parametrize("fixture_name", ["tree", "demes"])
def test_migration_derives_the_codes_that_the_analysis_stored(request, fixture_name):
    summary = request.getfixturevalue(fixture_name).summary
    legacy_summary = {key: value for key, value in summary.items() if key != "warning_codes"}
    assert migrate_summary(legacy_summary) == summary


@pytest.mark.parametrize(
    ("overrides", "is_scale_unidentified"),
    [
        ({"advice": [LEGACY_SNP_TEXT]}, True),
        ({"advice": []}, False),
        ({"advice": [], "warning_codes": ["unidentified_scale"]}, True),
        ({"advice": [LEGACY_SNP_TEXT], "warning_codes": []}, False),
    ],
)
def test_header_follows_the_stored_or_migrated_code(demes, tmp_path, overrides, is_scale_unidentified):
    directory = shutil.copytree(demes.folder, tmp_path / "result")
    summary = {key: value for key, value in demes.summary.items() if key != "warning_codes"}
    (directory / "summary.json").write_text(json.dumps(summary | overrides))
    result = phydeme.load(directory)
    header_text = " ".join(build_header(result.summary, result.plot_data).main_results)
    assert ("SNPs tell only relative sizes" in header_text) == is_scale_unidentified
    assert ("The estimates mostly reflect" in header_text) != is_scale_unidentified


def test_every_code_is_documented():
    manual = (Path(__file__).parents[2] / "docs/output.md").read_text(encoding="utf-8")
    assert [code for code in WarningCode if f"| `{code}` |" not in manual] == []


def test_migration_omits_convergence_recommendations_and_duplicate_codes():
    recommendations = [
        "The runs need to be far longer: go on with `phydeme resume`.",
        "The posterior of theta[A] presses on the upper bound of its prior, uniform(0,1).",
        "The posterior of M[A->B] presses on the lower bound of its prior, uniform(1,9).",
        "Warning: 90 of 100 sites vary.",
    ]
    summary = migrate_summary({"analysis": "demes", "advice": recommendations})
    assert summary["warning_codes"] == ["posterior_at_prior_bound", "input_warning"]
