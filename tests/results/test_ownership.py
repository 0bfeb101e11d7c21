"""Commands overwrite and delete only the files that phydeme wrote, and only after staging the new ones."""

import errno
import hashlib
import json
import os
import shutil
from pathlib import Path

import pytest
from result_directories import (
    CALL_OPTIONS,
    OTHER_SEQUENCES,
    convert_to_legacy,
    run_tree,
    start_comparison,
    take_snapshot,
)

import phydeme
from phydeme import InputError
from phydeme.results.storage.locks import lock_for_run
from phydeme.workflow.analysis_runner import AnalysisRunner


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    return run_tree(tmp_path_factory.mktemp("template"), runs=3, steps=6000, mrbayes_files="mb").folder


@pytest.fixture(params=["current", "legacy"])
def directory(request, template, tmp_path):
    path = shutil.copytree(template, tmp_path / "result")
    if request.param == "legacy":
        convert_to_legacy(path)
    return path


def assert_refused_without_change(root, command, match):
    expected_snapshot = take_snapshot(root)
    with pytest.raises(InputError, match=match):
        command()
    assert take_snapshot(root) == expected_snapshot


def test_force_removes_all_old_results_and_no_user_file(directory, tmp_path):
    user_files = ["run7.p", ".thesis.part", "loci.tsv", "maximum.nwk", "report.html", "run3.t", "mb.pstat"]
    for name in user_files:
        (directory / name).write_text("user data")
    run_tree(directory, force=True)
    expected = {path.name for path in run_tree(tmp_path / "empty").folder.iterdir()} | set(user_files)
    assert {path.name for path in directory.iterdir()} - {".lock"} == expected
    assert {(directory / name).read_text() for name in user_files} == {"user data"}


@pytest.mark.parametrize("name", ["summary.txt", "run1.p", "consensus.tre"])
def test_a_replaced_result_file_is_not_overwritten(directory, name):
    (directory / name).write_text("user data")
    assert_refused_without_change(directory, lambda: run_tree(directory, force=True), name)
    assert_refused_without_change(directory, lambda: phydeme.resume(directory, **CALL_OPTIONS), name)


def test_summarize_does_not_overwrite_a_summary_that_was_edited_later(directory):
    path = directory / "summary.txt"
    path.write_text(path.read_text() + "user notes")
    os.utime(path, (path.stat().st_mtime + 3600,) * 2)
    assert_refused_without_change(directory, lambda: phydeme.summarize(directory, report=False), path.name)


@pytest.mark.parametrize("name", ["summary.txt", "analysis.toml", "data.npz", "run2.t", "consensus.nwk"])
def test_a_user_file_with_an_output_name_is_refused_before_sampling(tmp_path, name):
    (tmp_path / name).write_text("user data")
    assert_refused_without_change(tmp_path, lambda: run_tree(tmp_path, force=True), "no record")


def test_links_are_not_followed(directory, template, tmp_path):
    target = shutil.copytree(template, tmp_path / "target")
    expected_snapshot = take_snapshot(target)
    (directory / "model1-JC").symlink_to(target)
    assert_refused_without_change(tmp_path, lambda: start_comparison(directory, force=True), "symbolic link")
    run_tree(directory, force=True)
    (directory / "export").symlink_to(target)
    assert_refused_without_change(tmp_path, lambda: phydeme.export(directory), "symbolic link")
    (directory / "run1.p").unlink()
    (directory / "run1.p").symlink_to(target / "run1.p")
    assert_refused_without_change(tmp_path, lambda: run_tree(directory, force=True), "symbolic link")
    assert take_snapshot(target) == expected_snapshot


@pytest.mark.parametrize("is_legacy", [False, True])
def test_force_respects_locks_and_removes_only_recorded_candidates(tmp_path, template, is_legacy):
    start_comparison(tmp_path, report=is_legacy)
    if is_legacy:
        convert_to_legacy(tmp_path)
    unrelated_directory = shutil.copytree(template, tmp_path / "model3-mine")
    expected_snapshot = take_snapshot(unrelated_directory)
    (tmp_path / "model2-K80/notes.txt").write_text("user data")
    with lock_for_run(tmp_path / "model1-JC"):
        assert_refused_without_change(tmp_path, lambda: run_tree(tmp_path, force=True), "another phydeme")
    run_tree(tmp_path, force=True)
    assert not (tmp_path / "model1-JC").exists()
    assert not (tmp_path / "report.html").exists()
    assert [path.name for path in (tmp_path / "model2-K80").glob("[!.]*")] == ["notes.txt"]
    assert take_snapshot(unrelated_directory) == expected_snapshot


@pytest.mark.parametrize("command", [run_tree, start_comparison])
def test_old_results_are_preserved_if_the_first_checkpoint_cannot_be_written(directory, monkeypatch, command):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    expected_snapshot = take_snapshot(directory)
    monkeypatch.setattr("phydeme.workflow.analysis_runner.write_checkpoint", raise_disk_full)
    with pytest.raises(OSError, match=r"checkpoint\.npz"):
        command(directory, force=True)
    assert take_snapshot(directory) == expected_snapshot


def test_a_refusal_at_the_start_of_sampling_leaves_no_files(tmp_path, monkeypatch):
    def raise_input_error(*_):
        raise InputError("refused")

    monkeypatch.setattr(AnalysisRunner, "prepare_task", raise_input_error)
    assert_refused_without_change(tmp_path, lambda: start_comparison(tmp_path / "a/b"), "refused")


def test_a_refused_comparison_leaves_no_files(tmp_path):
    run_tree(tmp_path / "model2-K80", OTHER_SEQUENCES, model="K80")
    assert_refused_without_change(tmp_path, lambda: start_comparison(tmp_path), "holds results")


@pytest.mark.parametrize("entry", ["relative", "absolute", "candidate"])
def test_a_manifest_cannot_refer_outside_its_directory(template, tmp_path, entry):
    directory = shutil.copytree(template, tmp_path / "result")
    external_path = tmp_path / "outside.txt"
    external_path.write_bytes(b"user data")
    path = directory / ".phydeme-manifest.json"
    manifest = json.loads(path.read_text())
    if entry == "candidate":
        manifest["candidates"] = [".."]
    else:
        name = "../outside.txt" if entry == "relative" else str(external_path)
        manifest["files"][name] = {"sha256": [hashlib.sha256(b"user data").hexdigest()]}
    path.write_text(json.dumps(manifest))
    assert_refused_without_change(tmp_path, lambda: run_tree(directory, force=True), "manifest is damaged")


@pytest.mark.parametrize("is_legacy", [False, True])
def test_an_analysis_preserves_simulated_data_and_a_simulation_preserves_edits(tmp_path, is_legacy):
    def simulate_alignment(seed):
        phydeme.simulate_tree(out=tmp_path, taxa=4, sites=20, model="JC", seed=seed, force=True)
        return alignment_path.read_text()

    alignment_path = tmp_path / "alignment.fasta"
    first_text = simulate_alignment(1)
    if is_legacy:
        convert_to_legacy(tmp_path)
    second_text = simulate_alignment(2)
    assert first_text != second_text
    for _ in range(2):
        run_tree(tmp_path, alignment_path, force=True)
    assert alignment_path.read_text() == second_text
    alignment_path.write_text(first_text + "\n")
    assert_refused_without_change(tmp_path, lambda: simulate_alignment(3), "has changed")


def test_examples_do_not_overwrite_a_user_file(tmp_path):
    (tmp_path / "README.md").write_text("user data")
    assert_refused_without_change(tmp_path, lambda: phydeme.examples(out=tmp_path, force=True), "no record")


@pytest.mark.parametrize("is_legacy", [False, True])
def test_a_summary_of_mrbayes_samples_is_replaced_with_force(template, tmp_path, is_legacy):
    def summarize_samples(**options):
        return phydeme.summarize(template / "mb", out=tmp_path, burn_in=0, report=False, **options)

    summarize_samples()
    if is_legacy:
        convert_to_legacy(tmp_path)
    assert_refused_without_change(tmp_path, summarize_samples, "holds results")
    (tmp_path / "run1.p").write_text("user data")
    summarize_samples(force=True)
    assert (tmp_path / "run1.p").read_text() == "user data"
    (tmp_path / "mb.con.tre").write_text("user data")
    assert_refused_without_change(tmp_path, lambda: summarize_samples(force=True), r"mb\.con\.tre")


def test_the_default_directory_is_numbered_if_it_exists(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    actual = [run_tree(None, force=force).folder for force in (False, False, True)]
    assert actual == [Path("alignment.phydeme"), Path("alignment-2.phydeme"), Path("alignment.phydeme")]


def test_a_result_does_not_change_with_its_directory(tmp_path):
    first_result = run_tree(tmp_path)
    loaded_result = phydeme.load(tmp_path)
    expected = (tmp_path / "consensus.nwk").read_text().strip()
    second_result = run_tree(tmp_path, OTHER_SEQUENCES, force=True)
    assert first_result.consensus == loaded_result.consensus == expected != second_result.consensus
    with pytest.raises(InputError, match="two of the results"):
        phydeme.compare(first_result, second_result)


@pytest.mark.parametrize("error_number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
@pytest.mark.filterwarnings("error")
def test_a_file_system_without_flock_is_still_locked(directory, monkeypatch, error_number):
    def raise_unsupported(*_):
        raise OSError(error_number, os.strerror(error_number))

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", raise_unsupported)
    with lock_for_run(directory):
        assert_refused_without_change(
            directory, lambda: phydeme.resume(directory), r"another phydeme.*delete .*\.lock\.owner"
        )
    assert run_tree(directory, seed=2, force=True).summary["seed"] == 2
    assert not list(directory.glob("*.owner"))
