"""A checkpoint is resumed only if it is intact and matches the data and settings."""

import io
import shutil
import tomllib

import numpy as np
import pytest
import tomli_w
from result_directories import (
    CALL_OPTIONS,
    OTHER_SEQUENCES,
    convert_to_legacy,
    edit_checkpoint,
    run_demes,
    run_tree,
    start_comparison,
    take_snapshot,
)

import phydeme
from phydeme import InputError
from phydeme.cli import execute_command


@pytest.fixture(scope="module")
def templates(tmp_path_factory):
    return {
        "tree": run_tree(tmp_path_factory.mktemp("tree"), steps=20_000).folder,
        "demes": run_demes(tmp_path_factory.mktemp("demes")).folder,
    }


@pytest.fixture
def copy_result(templates, tmp_path):
    def copy_template(kind="tree", is_legacy=False):
        directory = shutil.copytree(templates[kind], tmp_path / kind)
        if is_legacy:
            convert_to_legacy(directory)
        return directory

    return copy_template


def edit_settings(directory, **changes):
    path = directory / "analysis.toml"
    path.write_text(tomli_w.dumps(tomllib.loads(path.read_text()) | changes))


def assert_resume_refused(directory, match):
    expected_snapshot = take_snapshot(directory)
    with pytest.raises(InputError, match=match):
        phydeme.resume(directory, ess=20, **CALL_OPTIONS)
    assert take_snapshot(directory) == expected_snapshot


@pytest.mark.parametrize("is_legacy", [False, True])
@pytest.mark.parametrize(
    ("kind", "changes"),
    [("tree", {"branch_prior": "exponential(rate=7)"}), ("demes", {"theta_prior": "uniform(0,7)"})],
)
def test_an_edited_prior_is_refused(copy_result, kind, changes, is_legacy):
    directory = copy_result(kind, is_legacy)
    edit_settings(directory, **changes)
    assert_resume_refused(directory, "cannot be pooled")
    with pytest.raises(InputError, match="cannot be pooled"):
        phydeme.summarize(directory, report=False)


def test_a_legacy_checkpoint_records_its_identity_on_the_first_resume(copy_result):
    directory = copy_result(is_legacy=True)
    phydeme.resume(directory, **CALL_OPTIONS)
    edit_settings(directory, seed=5)
    assert_resume_refused(directory, "seed is 5 in analysis.toml, but was 1")


def test_ess_may_change_and_an_edited_analysis_file_is_preserved(copy_result):
    path = copy_result() / "analysis.toml"
    phydeme.resume(path.parent, ess=11, **CALL_OPTIONS)
    assert tomllib.loads(path.read_text())["ess"] == 11
    expected = "# user comment\n" + path.read_text().replace("ess = 11", "ess = 12")
    path.write_text(expected)
    summary = phydeme.resume(path.parent, ess=300, **CALL_OPTIONS).summary
    assert 300 in [criterion["limit"] for criterion in summary["diagnostics"].values()]
    assert path.read_text() == expected


@pytest.mark.parametrize("is_legacy", [False, True])
def test_different_data_are_refused(copy_result, tmp_path, is_legacy):
    directory = copy_result(is_legacy=is_legacy)
    shutil.copy(run_tree(tmp_path / "other", OTHER_SEQUENCES).folder / "data.npz", directory)
    assert_resume_refused(directory, "other data")


@pytest.mark.parametrize("is_legacy", [False, True])
def test_a_candidate_with_different_data_is_refused(tmp_path, is_legacy):
    start_comparison(tmp_path)
    run_tree(tmp_path / "model1-JC", OTHER_SEQUENCES, evidence=True, max_time=0, force=True)
    if is_legacy:
        convert_to_legacy(tmp_path)
    assert_resume_refused(tmp_path, "model1-JC.*other data")


def test_a_missing_checkpoint_is_refused_and_a_restored_one_is_accepted(copy_result):
    directory = copy_result()
    path = directory / "checkpoint.npz"
    backup = path.read_bytes()
    expected = (directory / "run1.p").read_bytes()
    edit_checkpoint(directory, lambda checkpoint: checkpoint.update(sha256=None, seconds=100.0))
    phydeme.resume(directory, **CALL_OPTIONS)  # the manifest no longer lists the backup's checksum
    path.unlink()
    assert_resume_refused(directory, "checkpoint is missing")
    path.write_bytes(backup)
    phydeme.resume(directory, **CALL_OPTIONS)
    assert (directory / "run1.p").read_bytes() == expected


def test_a_result_directory_cannot_select_a_cluster_or_an_output_directory(
    copy_result, tmp_path, monkeypatch
):
    directory = copy_result()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        "phydeme.mcmc.distributed.cluster._create_dask_executor", lambda *_: pytest.fail("cluster contacted")
    )
    edit_settings(
        directory, cluster=str(tmp_path / "scheduler.json"), out=str(tmp_path / "target"), force=True
    )
    assert phydeme.resume(directory, **CALL_OPTIONS).folder == directory
    assert phydeme.run(directory / "analysis.toml", **CALL_OPTIONS).folder.name == "alignment.phydeme"


def get_first_run(checkpoint):
    return checkpoint["tasks"]["sampler"]["runs"][0]


def test_the_checksum_detects_a_plausible_change(copy_result):
    directory = copy_result()
    edit_checkpoint(directory, lambda checkpoint: get_first_run(checkpoint)["chains"][0]["lengths"].fill(0.1))
    assert_resume_refused(directory, "checksum")


@pytest.mark.parametrize(
    ("kind", "keys"),
    [
        ("tree", ("chains", 0, "across")),
        ("tree", ("chains", 0, "branch")),
        ("tree", ("chains", 0, "focus")),
        ("tree", ("draws", 0, "parents")),
        ("tree", ("tunings", 0, "library", "forks", "clade_index")),
        ("tree", ("tunings", 0, "library", "choices", "subsplit_index")),
        ("demes", ("chains", 0, "nodes", "left")),
        ("demes", ("chains", 0, "nodes", "buffer_index")),
        ("demes", ("chains", 0, "events", "node")),
        ("demes", ("chains", 0, "heads", "event_count")),
        ("demes", ("chains", 0, "loci", "node_offset")),
    ],
)
def test_an_index_out_of_range_is_refused_without_a_checksum(copy_result, kind, keys):
    def corrupt_index(checkpoint):
        array = get_first_run(checkpoint)
        for key in keys:
            array = array[key]
        array.flat[-1] = 10**8

    directory = copy_result(kind, is_legacy=True)
    edit_checkpoint(directory, corrupt_index)
    assert_resume_refused(directory, "checkpoint.npz: the file is damaged")


@pytest.mark.parametrize("kind", ["tree", "demes"])
@pytest.mark.parametrize(
    "corrupt_checkpoint",
    [
        lambda checkpoint: checkpoint.pop("pending"),
        lambda checkpoint: get_first_run(checkpoint).pop("started"),
        lambda checkpoint: get_first_run(checkpoint)["chains"].clear(),
        lambda checkpoint: get_first_run(checkpoint).update(stream=np.ones(2, np.uint64)),
        lambda checkpoint: get_first_run(checkpoint)["chains"][0].update(stream=np.ones(4)),
    ],
)
def test_a_missing_key_or_wrong_layout_is_refused_without_a_checksum(copy_result, kind, corrupt_checkpoint):
    directory = copy_result(kind, is_legacy=True)
    edit_checkpoint(directory, corrupt_checkpoint)
    assert_resume_refused(directory, "checkpoint.npz: the file is damaged")


@pytest.mark.parametrize("name", ["checkpoint.npz", "data.npz"])
@pytest.mark.parametrize("index", [b"{", b"[]", b"{}", b'{"format": "2"}', b'{"format": 2, "content": 1}'])
def test_a_malformed_index_exits_with_status_2(copy_result, capsys, name, index):
    directory = copy_result()
    archive = io.BytesIO()
    np.savez(archive, index=np.frombuffer(index, np.uint8))
    (directory / name).write_bytes(archive.getvalue())
    assert execute_command(["resume", str(directory)]) == 2
    assert f"{name}: the file is damaged" in capsys.readouterr().err


def test_a_checkpoint_cannot_name_a_file_outside_its_directory(copy_result, tmp_path):
    directory = copy_result(is_legacy=True)
    model_summary = {"files": {"../outside.txt": "text"}}
    edit_checkpoint(
        directory, lambda checkpoint: checkpoint["tasks"]["sampler"].update(findings=model_summary)
    )
    with pytest.raises(InputError, match="not a valid name"):
        phydeme.summarize(directory, report=False)
    assert not (tmp_path / "outside.txt").exists()
