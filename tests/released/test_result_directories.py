"""Result directories written by phydeme 0.1.0 (checkpoint format 2, summary format 1) open and resume.

Each archive holds one directory, from simulated data with seed 1. Those of the rounds sampler were written
with 256 driving values instead of 4096, to reduce their size. Never regenerate them with later code.
"""

import json
import tarfile
import tomllib
from pathlib import Path

import numpy as np
import pytest
from result_directories import take_snapshot

import phydeme
from phydeme.data.stored import pack_data, unpack_data
from phydeme.mcmc.checkpoints import file_format as checkpoint
from phydeme.version import __version__

ARCHIVES = {path.name.removesuffix(".tar.xz"): path for path in Path(__file__).parent.glob("*.tar.xz")}
BROWNIAN = ["demes_brownian", "demes_interrupted_brownian"]  # their posterior has changed since 0.1.0
RESUMABLE = sorted(ARCHIVES.keys() - BROWNIAN)
INTERRUPTED = [name for name in RESUMABLE if "interrupted" in name]
FINISHED = [name for name in RESUMABLE if "interrupted" not in name]
KEYS_REMOVED_IN_FORMAT_3 = ("/loci/tries", "/loci/accepted")
RESUME_OPTIONS = {"quiet": True, "workers": 1, "report": False}


@pytest.fixture
def directory(name, tmp_path):
    with tarfile.open(ARCHIVES[name]) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / name


def list_analysis_directories(directory):
    """Return `directory` itself, or the directories of a comparison's candidates."""
    return sorted(path.parent for path in directory.rglob("checkpoint.npz"))


def read_summary(directory):
    return json.loads((directory / "summary.json").read_text(encoding="utf-8"))


def read_stored_content(path):
    """Read a .npz file without phydeme, so that the keys and record fields are those on disk."""
    with np.load(path) as arrays:
        return json.loads(
            arrays["index"].tobytes(),
            object_hook=lambda item: arrays[item["$array"]] if "$array" in item else item,
        )["content"]


def list_key_paths(value, prefix=""):
    """Return the paths of all dictionary keys and record fields. `moves` and `summary` are leaves."""
    if isinstance(value, list):
        return {path for item in value for path in list_key_paths(item, prefix)}
    if isinstance(value, np.ndarray):
        return {f"{prefix}/{field}" for field in value.dtype.names or ()}
    if not isinstance(value, dict):
        return set()
    paths = {f"{prefix}/{key}" for key in value}
    for key in value.keys() - {"moves", "summary"}:
        paths |= list_key_paths(value[key], f"{prefix}/{key}")
    return paths


def select_released_keys(actual, released):
    """Return `actual` without the dictionary keys, at any depth, that were added after `released`."""
    if isinstance(released, dict):
        return {key: select_released_keys(actual[key], value) for key, value in released.items()}
    if isinstance(released, list):
        return [select_released_keys(*pair) for pair in zip(actual, released, strict=True)]
    return actual


@pytest.mark.parametrize("name", sorted(ARCHIVES))
def test_load_returns_the_stored_draws_and_tables(directory):
    result = phydeme.load(directory)
    assert read_summary(directory).items() <= result.summary.items()
    assert list(result.candidates) == [row["name"] for row in result.summary.get("models", ())]
    for analysis_directory in list_analysis_directories(directory):
        result = phydeme.load(analysis_directory)
        if directory.name == "tree_interrupted_approach":  # interrupted before it had enough draws
            assert result.parameters == {}
            continue
        assert result.draws.keys() == {*result.parameters, "log_likelihood"}
        for parameter, statistics in result.parameters.items():
            assert result.draws[parameter].mean() == pytest.approx(statistics["mean"], rel=1e-9)
        tables = {table: result.table(table) for table in result.tables}
        assert len(tables["parameters"]) == len(result.parameters)


@pytest.mark.parametrize("name", BROWNIAN)
def test_a_brownian_result_loads_and_is_refused_by_resume_and_summarize(directory):
    expected_snapshot = take_snapshot(directory)
    expected_parameters = read_summary(directory)["parameters"]
    assert expected_parameters
    reason = "Brownian approximation, which underestimates theta.*not resumed or summarized"
    with pytest.raises(phydeme.InputError, match=reason):
        phydeme.resume(directory, ess=11, **RESUME_OPTIONS)
    assert take_snapshot(directory) == expected_snapshot
    with pytest.raises(phydeme.InputError, match=reason):
        phydeme.summarize(directory)
    assert take_snapshot(directory) == expected_snapshot
    assert phydeme.load(directory).parameters == expected_parameters


@pytest.mark.parametrize("name", RESUMABLE)
def test_summarize_reproduces_the_summary_and_the_draws(directory):
    expected = {
        path: (read_summary(path), read_stored_content(path / "draws.npz"))
        for path in list_analysis_directories(directory)
    }
    expected_comparison = read_summary(directory)
    actual_comparison = phydeme.summarize(directory, report=False).summary
    expected_rows = [row | {"version": __version__} for row in expected_comparison.get("models", ())]
    assert actual_comparison.get("models", []) == expected_rows
    assert actual_comparison.get("tests") == expected_comparison.get("tests")
    for path, (expected_summary, expected_draws) in expected.items():
        actual_summary, actual_draws = read_summary(path), read_stored_content(path / "draws.npz")
        for key in "converged", "data_digest", "steps", "warm_up_steps", "runs", "evidence", "maximum":
            assert actual_summary.get(key) == expected_summary.get(key), key
        assert list(actual_summary["parameters"]) == list(expected_summary["parameters"])
        for parameter, statistics in expected_summary["parameters"].items():
            for key, value in statistics.items():
                assert actual_summary["parameters"][parameter][key] == pytest.approx(value, rel=1e-6), key
        assert list_key_paths(expected_draws) <= list_key_paths(actual_draws)


@pytest.mark.parametrize("name", sorted(ARCHIVES))
def test_data_are_written_back_under_the_released_keys(directory, tmp_path):
    data = unpack_data(checkpoint.read_checkpoint(directory / "data.npz"))
    with (tmp_path / "data.npz").open("wb") as file:
        checkpoint.write_checkpoint(file, pack_data(data))
    expected, actual = (read_stored_content(path / "data.npz") for path in (directory, tmp_path))
    np.testing.assert_equal(select_released_keys(actual, expected), expected)


@pytest.mark.parametrize("name", INTERRUPTED)
def test_an_interrupted_analysis_resumes_to_convergence(directory):
    expected = {path: read_summary(path) for path in list_analysis_directories(directory)}
    assert not read_summary(directory)["converged"]
    assert phydeme.resume(directory, **RESUME_OPTIONS).converged
    for path, released_summary in expected.items():
        actual_summary = read_summary(path)
        assert actual_summary["data_digest"] == released_summary["data_digest"]
        assert actual_summary["steps"] >= released_summary["steps"]
        if "cluster" in released_summary:
            assert (path / "jobs.tsv").read_text().startswith("round\tjob\tworker\tseconds\tcpu_seconds\n")
        if released_summary["steps"]:  # warm-up had ended, and must not be repeated
            assert actual_summary["warm_up_steps"] == released_summary["warm_up_steps"]
        settings = tomllib.loads((path / "analysis.toml").read_text(encoding="utf-8"))
        assert ("evidence" in actual_summary, "maximum" in actual_summary) == (
            settings["evidence"],
            settings["maximize"],
        )


@pytest.mark.parametrize("name", FINISHED)
def test_a_finished_analysis_extends_with_the_released_keys_and_form(directory):
    """A higher `ess` reruns every task, so the current code computes the checkpoint and nesting form."""
    expected = {
        path: (read_summary(path), read_stored_content(path / "checkpoint.npz"))
        for path in list_analysis_directories(directory)
    }
    assert phydeme.resume(directory, ess=11, **RESUME_OPTIONS).converged
    for path, (released_summary, expected_checkpoint) in expected.items():
        actual_summary = read_summary(path)
        assert actual_summary["warm_up_steps"] == released_summary["warm_up_steps"]
        assert actual_summary["data_digest"] == released_summary["data_digest"]
        if "maximum" in released_summary:
            assert actual_summary["maximum"]["form"] == released_summary["maximum"]["form"]
        actual_checkpoint = read_stored_content(path / "checkpoint.npz")
        missing_keys = list_key_paths(expected_checkpoint) - list_key_paths(actual_checkpoint)
        assert {key for key in missing_keys if not key.endswith(KEYS_REMOVED_IN_FORMAT_3)} == set()
