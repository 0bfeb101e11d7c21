"""A real Dask scheduler with worker processes, and real MPI ranks, all on 127.0.0.1."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from pair_oracle import write_pairs_infile

import phydeme
from phydeme.errors import ClusterError

SMALL_RUN_ARGUMENTS = [
    "--model",
    "JC",
    "--migration",
    "panmictic",
    "--seed",
    "1",
    "--ess",
    "30",
    "--quiet",
    "--no-report",
]
LOOPBACK_ARGUMENTS = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
UNIFORM_PRIOR_ARGUMENTS = [
    "--model",
    "JC",
    "--theta-prior",
    "uniform(0,0.1)",
    "--migration-prior",
    "uniform(0,2000)",
]
TIMEOUT_SECONDS = 900


@pytest.fixture
def process_factory(tmp_path):
    """A function that starts a Python module in an empty directory. Teardown terminates its processes."""
    python_paths = [str(Path(__file__).parent / "loopback"), *filter(None, [os.environ.get("PYTHONPATH")])]
    rejected_address_log = tmp_path / "rejected_addresses"
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(python_paths),
        "REJECTED_ADDRESS_LOG": str(rejected_address_log),
        # Restrict MPICH's two network layers, libfabric and UCX, to this host.
        "FI_PROVIDER": "tcp",
        "FI_TCP_IFACE": "lo",
        "UCX_TLS": "self,sm",
    }
    working_directory = tmp_path / "empty"
    working_directory.mkdir()
    with ExitStack() as stack:

        def start_process(*arguments, launcher=()):
            command = [*launcher, sys.executable, "-m", *map(str, arguments)]
            process = stack.enter_context(subprocess.Popen(command, env=environment, cwd=working_directory))
            stack.callback(process.terminate if launcher else process.kill)
            return process

        yield start_process
    assert not rejected_address_log.exists(), rejected_address_log.read_text()


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture
def scheduler_file(process_factory, tmp_path):
    """The file of a running Dask scheduler without workers."""
    pytest.importorskip("distributed", reason="the extra [dask] is not installed")
    path = tmp_path / "scheduler.json"
    process_factory("dask", "scheduler", "--port", "0", *LOOPBACK_ARGUMENTS, "--scheduler-file", path)
    wait_until(lambda: path.exists() and path.read_text().endswith("}"))
    return path


@pytest.fixture
def dask_cluster(process_factory, scheduler_file):
    """The scheduler file and two worker processes."""
    arguments = ["--nthreads", "1", "--no-nanny", *LOOPBACK_ARGUMENTS, "--scheduler-file", scheduler_file]
    return scheduler_file, [process_factory("dask", "worker", *arguments) for _ in range(2)]


@pytest.fixture
def mpi_runner(process_factory):
    """A function that runs phydeme with two worker ranks. MPICH's gforker launcher opens no port."""
    pytest.importorskip("mpi4py", reason="the extra [mpi] is not installed")
    launcher = shutil.which("mpiexec.gforker", path=Path(sys.executable).parent)
    if not launcher:
        pytest.skip("the package mpich is not installed")

    def run_command(*arguments):
        process = process_factory(
            "mpi4py.futures", "-m", "phydeme", *arguments, launcher=[launcher, "-n", "3"]
        )
        return process.wait()

    return run_command


@pytest.fixture(scope="module")
def single_thread_run(tmp_path_factory):
    """An infile, and its result with `sampling="rounds"` on one thread."""
    directory = tmp_path_factory.mktemp("single_thread")
    infile = write_pairs_infile(directory / "infile", locus_count=12, seed=1)
    options = {"model": "JC", "migration": "panmictic", "seed": 1, "ess": 30, "quiet": True, "report": False}
    return infile, phydeme.demes(infile, out=directory / "result", sampling="rounds", workers=1, **options)


def assert_same_result(output_directory, expected_result):
    summary = json.loads((output_directory / "summary.json").read_text())
    assert summary["parameters"] == expected_result.parameters
    assert (output_directory / "run1.p").read_bytes() == (expected_result.folder / "run1.p").read_bytes()
    assert summary["cluster"]["workers"] == 2


def test_killing_a_dask_worker_does_not_change_the_result(
    single_thread_run, dask_cluster, process_factory, tmp_path
):
    infile, expected_result = single_thread_run
    scheduler_path, workers = dask_cluster
    output_directory = tmp_path / "result"
    address = json.loads(scheduler_path.read_text())["address"]
    coordinator = process_factory(
        "phydeme", "demes", infile, *SMALL_RUN_ARGUMENTS, "--cluster", address, "--out", output_directory
    )

    def is_executing_later_job(dask_worker, process_id):
        state = dask_worker.state
        return os.getpid() == process_id and state.executed_count > 3 and bool(state.executing)

    with pytest.importorskip("distributed").Client(address) as client:
        wait_until(lambda: any(client.run(is_executing_later_job, process_id=workers[0].pid).values()))
    workers[0].kill()
    assert coordinator.poll() is None
    assert coordinator.wait() == 0
    assert_same_result(output_directory, expected_result)
    assert address not in (output_directory / "analysis.toml").read_text()


def test_a_dask_scheduler_without_workers_is_reported(scheduler_file, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("phydeme.mcmc.distributed.cluster.NO_WORKER_TIMEOUT_SECONDS", 0.1)
    monkeypatch.setattr("phydeme.mcmc.distributed.dask_monitor.POLL_INTERVAL_SECONDS", 0.1)
    infile = write_pairs_infile(tmp_path / "infile", locus_count=12, seed=1)
    options = {"model": "JC", "migration": "panmictic", "seed": 1, "quiet": True, "report": False}
    with pytest.raises(ClusterError, match=r"no workers for 0\.1 s.*dask worker tcp://127\.0\.0\.1"):
        phydeme.demes(infile, out=tmp_path / "timeout", cluster=scheduler_file, **options)
    assert caplog.text.count("The Dask scheduler has no workers") == 1
    with pytest.importorskip("distributed").Client(scheduler_file=scheduler_file) as client:
        options |= {"executor": client.get_executor(), "max_time": 2}
        assert not phydeme.demes(infile, out=tmp_path / "max_time", **options).converged
    assert caplog.text.count("The Dask scheduler has no workers") == 2


def test_mpi_ranks_reproduce_the_single_thread_result(single_thread_run, mpi_runner, tmp_path):
    infile, expected_result = single_thread_run
    assert mpi_runner("demes", infile, *SMALL_RUN_ARGUMENTS, "--out", tmp_path / "result") == 0
    assert_same_result(tmp_path / "result", expected_result)


@pytest.mark.long
@pytest.mark.parametrize("engine", ["dask", "mpi"])
def test_posterior_of_100_loci_matches_the_reference(
    reference_data, engine, process_factory, request, tmp_path
):
    infile = reference_data / "demes/three_pop_100.infile"
    arguments = ["demes", infile, *UNIFORM_PRIOR_ARGUMENTS, "--seed", "1", "--ess", "150"]
    arguments += ["--out", tmp_path / "result"]
    if engine == "mpi":
        exit_code = request.getfixturevalue("mpi_runner")(*arguments)
    else:
        scheduler_path, _ = request.getfixturevalue("dask_cluster")
        exit_code = process_factory("phydeme", *arguments, "--cluster", scheduler_path).wait()
    assert exit_code == 0
    summary = json.loads((tmp_path / "result/summary.json").read_text())
    assert summary["cluster"]["jobs"] == 200 * summary["cluster"]["rounds"]
    expected = json.loads((reference_data / "demes/expected.json").read_text())["three_pop_100"]
    for name, reference in expected["parameters"].items():
        for moment in "mean", "sd":
            assert abs(summary["parameters"][name][moment] - reference[moment]) < 0.3 * reference["sd"]
