import sys

import psutil
import pytest

import phydeme
from phydeme import resource_limits
from phydeme.coalescent.chain.initial_state import create_genealogy_arrays
from phydeme.coalescent.mutation.marker_data import create_marker_data
from phydeme.config.coalescent_options import DemesAnalysis
from phydeme.errors import InputError
from phydeme.mcmc.workers import count_available_cores
from phydeme.workflow.analysis_file import validate_options
from phydeme.workflow.candidates import create_candidate_analyses

pytestmark = pytest.mark.skipif(
    sys.platform != "linux", reason="ulimit and cgroup limits are tested on Linux only"
)
SEQUENCES = {f"s{row}": "".join("ACGT"[site >> row % 7 & 3] for site in range(400)) for row in range(40)}
LOCI = {f"locus{index}": SEQUENCES for index in range(5)}
POPULATION_MAP = {name: f"population of {name}" for name in SEQUENCES}


def install_cgroup_files(directory, monkeypatch, memberships, files):
    for name, content in {"cgroup": memberships, **files}.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(f"{content}\n")
    monkeypatch.setattr(resource_limits, "CGROUP_MEMBERSHIP_FILE", directory / "cgroup")
    monkeypatch.setattr(resource_limits, "CGROUP_ROOT", directory)


@pytest.mark.parametrize(
    "run_analysis",
    [
        lambda **options: phydeme.tree(SEQUENCES, **options),
        lambda **options: phydeme.demes(LOCI, populations=POPULATION_MAP, migration="island", **options),
    ],
    ids=["tree", "demes"],
)
@pytest.mark.parametrize(("limit_name", "flag"), [("RLIMIT_AS", "-v"), ("RLIMIT_DATA", "-d")])
def test_an_analysis_over_the_ulimit_is_rejected_before_it_starts(tmp_path, run_analysis, limit_name, flag):
    import resource

    resource_id = getattr(resource, limit_name)
    mapped_bytes = psutil.Process().memory_info().vms
    soft_limit, hard_limit = resource.getrlimit(resource_id)
    resource.setrlimit(resource_id, (mapped_bytes + 2**30, hard_limit))
    try:
        with pytest.raises(InputError, match=rf"needs about \d+\.\d GB of memory, and ulimit {flag} leaves"):
            run_analysis(runs=256, chains=64, out=tmp_path / "result")
    finally:
        resource.setrlimit(resource_id, (soft_limit, hard_limit))
    assert not (tmp_path / "result").exists()


@pytest.mark.parametrize(
    ("memberships", "files"),
    [
        ("0::/job/step", {"job/memory.max": 10**8, "job/step/memory.max": "max"}),
        ("0::/", {"memory.max": 10**8}),
        ("5:cpu:/job\n4:memory:/job/step\n0::/", {"memory/job/memory.limit_in_bytes": 10**8}),
        # In a container, the process's cgroup is mounted as the root.
        ("4:memory:/docker/abc", {"memory/memory.limit_in_bytes": 10**8}),
    ],
)
def test_a_cgroup_limits_the_available_memory(tmp_path, monkeypatch, memberships, files):
    install_cgroup_files(tmp_path, monkeypatch, memberships, files)
    available_bytes, _ = resource_limits.measure_available_memory()
    assert available_bytes == pytest.approx(10**8 - psutil.Process().memory_info().rss, abs=10**6)
    with pytest.raises(InputError, match=r"the limit of this job or container leaves 0\.\d"):
        phydeme.tree(SEQUENCES, runs=100, out=tmp_path / "result")


@pytest.mark.parametrize(
    ("memberships", "files", "expected_core_count"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "12800000 100000"}, 64),
        ("0::/job/step", {"job/cpu.max": "200000 50000", "job/step/cpu.max": "max 100000"}, 4),
        ("3:cpu,cpuacct:/docker/abc", {"cpu/cpu.cfs_quota_us": 200000, "cpu/cpu.cfs_period_us": 100000}, 2),
        ("3:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 64),
    ],
)
def test_a_cpu_quota_limits_the_default_worker_count(
    tmp_path, monkeypatch, memberships, files, expected_core_count
):
    install_cgroup_files(tmp_path, monkeypatch, memberships, files)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(64)))
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "64")
    assert count_available_cores() == expected_core_count


@pytest.mark.parametrize("population_count", [2, 40])
def test_the_memory_estimate_of_a_coalescent_chain_matches_its_allocation(population_count):
    population_map = {name: f"population {index % population_count}" for index, name in enumerate(SEQUENCES)}
    short_loci = {name: {sample: row[:20] for sample, row in rows.items()} for name, rows in LOCI.items()}
    analysis = validate_options(DemesAnalysis, {"data": short_loci, "populations": population_map})
    (runner,) = create_candidate_analyses(analysis).runners.values()
    arrays = (*create_genealogy_arrays(runner.model.spec), *create_marker_data(runner.model.spec))
    assert runner.model.chain_bytes == pytest.approx(sum(array.nbytes for array in arrays), rel=0.05)
