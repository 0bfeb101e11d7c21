"""`phydeme ... | head`: the pipe is closed before all output is written."""

import os
import subprocess
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "alignment.fasta"


def run_with_closed_pipe(*arguments, should_close_stderr=False):
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with os.fdopen(write_descriptor, "w") as pipe:
        command = [sys.executable, "-m", "phydeme", *map(str, arguments)]
        return subprocess.run(command, stdout=pipe, stderr=pipe if should_close_stderr else subprocess.PIPE)


def test_closed_stdout_is_not_an_error():
    process = run_with_closed_pipe("check", EXAMPLE)
    assert (process.returncode, process.stderr) == (0, b"")


def test_analysis_completes_with_closed_stdout_and_stderr(tmp_path):
    options = "--model", "JC", "--ess", 20, "--seed", 1, "--workers", 1, "--no-report", "--out", tmp_path
    assert run_with_closed_pipe("tree", EXAMPLE, *options, should_close_stderr=True).returncode == 0
    assert (tmp_path / "summary.json").exists()
