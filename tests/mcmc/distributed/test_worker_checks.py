"""Detection of workers whose code version differs from the coordinator's."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from coalescent_harness import create_demes_analysis

import phydeme
from phydeme.errors import InputError
from phydeme.mcmc.distributed import cluster


@pytest.mark.parametrize("relative_path", ["mcmc/random.py", "config/amino_acids.toml"])
def test_the_code_version_depends_on_content_and_not_on_path_or_line_endings(
    tmp_path, monkeypatch, relative_path
):
    expected = cluster.compute_code_version()
    package_directory = shutil.copytree(
        Path(phydeme.__file__).parent, tmp_path / "phydeme", ignore=shutil.ignore_patterns("__pycache__")
    )
    monkeypatch.setattr(cluster, "__file__", str(package_directory / "mcmc/distributed/cluster.py"))
    source_file = package_directory / relative_path
    source_file.write_bytes(source_file.read_bytes().replace(b"\n", b"\r\n"))
    assert cluster.compute_code_version.__wrapped__() == expected
    source_file.write_bytes(source_file.read_bytes() + b"NEGLIGIBLE = 1e-3\n")
    assert cluster.compute_code_version.__wrapped__() != expected


def test_a_worker_rejects_another_code_version_before_it_unpickles_the_job():
    with pytest.raises(InputError, match=r"has phydeme \S+ \(source \w{12}\), not \S+ \(source 0\)"):
        cluster.run_job(f"{phydeme.__version__} (source 0)", b"not a pickle")


def test_a_remote_job_includes_the_code_version(monkeypatch):
    versions = iter(["coordinator version", "worker version", "worker version"])
    monkeypatch.setattr(cluster, "compute_code_version", lambda: next(versions))
    with (
        ThreadPoolExecutor(1) as executor,
        cluster.connect_cluster(create_demes_analysis(executor=executor)) as connection,
    ):
        queue = cluster.JobQueue(connection)
        queue.submit_job(0, "job", abs, -1)
        executor.shutdown()
        with pytest.raises(InputError, match="has phydeme worker version, not coordinator version"):
            list(queue.collect_results())
