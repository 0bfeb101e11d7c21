"""Subprocesses that are killed, interrupted, limited in file size, or started concurrently."""

import json
import os
import resource
import signal
import subprocess
import sys
import time
from contextlib import suppress

import numpy as np
import pytest

import phydeme

EXIT_NOT_CONVERGED = 3


def start_command(*arguments, **options):
    command = [sys.executable, "-m", "phydeme", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, **options)


def wait_until_exists(path, process):
    while not path.exists():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.02)


def wait_for_exit(process):
    stderr = process.communicate()[1]
    return subprocess.CompletedProcess(process.args, process.returncode, stderr=stderr)


def run_command(*arguments, **options):
    return wait_for_exit(start_command(*arguments, **options))


def read_outputs(directory):
    """Return summary.json without the run time, and the content of each trace file."""
    summary = json.loads((directory / "summary.json").read_text())
    del summary["seconds"]
    return summary, {path.name: path.read_bytes() for path in directory.glob("run*")}


@pytest.fixture(scope="module")
def commands(tmp_path_factory):
    tree_directory = phydeme.simulate_tree(out=tmp_path_factory.mktemp("tree"), seed=1, taxa=10, sites=200)
    demes_directory = phydeme.simulate_demes(
        out=tmp_path_factory.mktemp("demes"), seed=1, loci=40, samples=6, sites=200
    )
    return {
        "tree": ["tree", tree_directory / "alignment.fasta", "--model", "HKY", "--seed", 1],
        "demes": ["demes", demes_directory / "infile", "--model", "JC", "--runs", 1, "--seed", 1],
    }


@pytest.mark.parametrize(
    ("kind", "step_count", "kill_attempt_count"),
    [
        ("tree", 200_000, 2),
        ("demes", 4_000, 2),
        pytest.param("tree", 2_000_000, 30, marks=pytest.mark.long),
        pytest.param("demes", 40_000, 30, marks=pytest.mark.long),
    ],
)
def test_outputs_are_independent_of_worker_count_and_sigkill(
    commands, tmp_path, kind, step_count, kill_attempt_count
):
    arguments = [*commands[kind], "--steps", step_count, "--ess", 50]
    reference_directory = tmp_path / "reference"
    reference = run_command(*arguments, "--workers", 1, "--out", reference_directory)
    expected_summary, expected_traces = read_outputs(reference_directory)
    expected_exit_code = 0 if expected_summary["converged"] else EXIT_NOT_CONVERGED
    assert reference.returncode == expected_exit_code, reference.stderr
    assert "run1.p" in expected_traces

    output_directory = tmp_path / "killed"
    rng = np.random.default_rng(1)
    kill_count = 0
    process = start_command(*arguments, "--workers", 2, "--out", output_directory)
    wait_until_exists(output_directory / "analysis.toml", process)
    for _ in range(kill_attempt_count):
        process.stderr.readline()  # blocks until startup is complete
        with suppress(subprocess.TimeoutExpired):
            process.wait(rng.uniform(0, 3))
        process.kill()
        completed = wait_for_exit(process)
        if completed.returncode == -signal.SIGKILL:
            kill_count += 1
        else:
            assert completed.returncode == expected_exit_code, completed.stderr
        process = start_command("resume", output_directory, "--workers", rng.integers(1, 3))
    completed = wait_for_exit(process)
    assert completed.returncode == expected_exit_code, completed.stderr
    assert kill_count > 0
    assert read_outputs(output_directory) == (expected_summary, expected_traces)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_a_running_analysis_holds_the_lock_and_checkpoints_on_a_signal(commands, tmp_path, signal_number):
    process = start_command(*commands["tree"], "--ess", 10**8, "--out", tmp_path)
    try:
        wait_until_exists(tmp_path / "checkpoint.npz", process)
        with pytest.raises(phydeme.InputError, match="another phydeme"):
            phydeme.resume(tmp_path)
        seconds_before_signal = phydeme.summarize(tmp_path).summary["seconds"]
    finally:
        process.send_signal(signal_number)
    completed = wait_for_exit(process)
    assert completed.returncode == 130
    assert "resume" in completed.stderr
    assert "Traceback" not in completed.stderr
    assert phydeme.summarize(tmp_path).summary["seconds"] > seconds_before_signal


def test_a_write_error_is_reported_and_preserves_the_checkpoint(commands, tmp_path):
    assert run_command(*commands["tree"], "--ess", 50, "--out", tmp_path).returncode == 0
    expected_checkpoint = (tmp_path / "checkpoint.npz").read_bytes()
    max_file_bytes = len(expected_checkpoint) // 2

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))

    completed = run_command("resume", tmp_path, "--ess", 100, preexec_fn=limit_file_size)
    assert completed.returncode == 2
    assert "checkpoint.npz" in completed.stderr
    assert "Traceback" not in completed.stderr
    assert (tmp_path / "checkpoint.npz").read_bytes() == expected_checkpoint
    assert phydeme.resume(tmp_path, quiet=True).converged


@pytest.mark.long
def test_concurrent_first_runs_agree_with_a_shared_or_unwritable_cache(commands, tmp_path):
    def start_with_cache(name, cache_directory):
        environment = {**os.environ, "PHYDEME_CACHE": str(cache_directory)}
        arguments = [*commands["tree"], "--ess", 50, "--workers", 1, "--out", tmp_path / name]
        return start_command(*arguments, env=environment)

    (tmp_path / "file").touch()
    cache_directories = [tmp_path / "cache"] * 8 + [tmp_path / "file" / "cache"]
    processes = [start_with_cache(str(index), path) for index, path in enumerate(cache_directories)]
    first_runs = [wait_for_exit(process) for process in processes]
    assert [run.returncode for run in first_runs] == [0] * 9
    assert "Compiling" in first_runs[-1].stderr
    cached_run = wait_for_exit(start_with_cache("cached", cache_directories[0]))
    assert cached_run.returncode == 0
    assert "Compiling" not in cached_run.stderr
    for index in range(9):
        assert read_outputs(tmp_path / str(index)) == read_outputs(tmp_path / "cached")
