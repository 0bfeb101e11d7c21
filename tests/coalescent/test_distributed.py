"""Analyses on an executor: `sampling="rounds"` against exact posteriors, remote runs against local runs."""

import csv
import pickle
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor

import numpy as np
import pytest
from coalescent_harness import create_demes_analysis, create_sequence_loci
from pair_oracle import build_exact_log_likelihood, write_pairs_infile

import phydeme
from phydeme.coalescent.analysis_model import DemesModel
from phydeme.coalescent.chain.driven_chain import DrivenChain
from phydeme.coalescent.distributed import distributed_sampler
from phydeme.errors import ClusterError, InputError

ISLAND_MODEL_OPTIONS = {
    "model": "JC",
    "migration": "island",
    "theta_prior": "uniform(0,0.1)",
    "migration_prior": "uniform(0,400)",
}
QUIET_OPTIONS = {"quiet": True, "report": False}


class PicklingExecutor(Executor):
    """Pickles jobs and results, as a cluster does. Every job after the first `max_job_count` fails."""

    def __init__(self, max_job_count=10**9):
        self.remaining_job_count = max_job_count

    def submit(self, *job):
        function, *arguments = pickle.loads(pickle.dumps(job))
        future = Future()
        self.remaining_job_count -= 1
        if self.remaining_job_count < 0:
            future.set_exception(BrokenExecutor("simulated node failure"))
        else:
            future.set_result(pickle.loads(pickle.dumps(function(*arguments))))
        return future


@pytest.fixture(scope="module")
def infile(tmp_path_factory):
    return write_pairs_infile(tmp_path_factory.mktemp("pairs") / "infile", locus_count=12, seed=1)


@pytest.fixture(autouse=True)
def reduced_job_sizes(monkeypatch):
    monkeypatch.setattr(distributed_sampler, "MIN_JOB_COUNT", 24)
    monkeypatch.setattr(distributed_sampler, "INITIAL_POINT_COUNT", 1024)
    monkeypatch.setattr(distributed_sampler, "SAMPLE_COST", 1)


def run_analysis(infile, output_directory, **options):
    default_options = ISLAND_MODEL_OPTIONS | QUIET_OPTIONS | {"seed": 1, "ess": 30}
    return phydeme.demes(infile, out=output_directory, **(default_options | options))


def compare_with_exact_posterior(result, infile):
    """Return the z-scores of the means, in units of the reported MCSE, and the SD ratios actual / exact."""
    thetas, migration_rates = np.meshgrid(np.geomspace(1e-3, 0.1, 60), np.arange(4, 400, 8.0))
    log_likelihoods = np.vectorize(build_exact_log_likelihood(infile))(
        thetas, thetas, migration_rates, migration_rates
    )
    weights = np.exp(log_likelihoods - log_likelihoods.max()) * thetas
    z_scores = []
    sd_ratios = []
    for name, values in ("theta[A]", thetas), ("M[B->A]", migration_rates):
        expected_mean = np.average(values, weights=weights)
        expected_sd = np.sqrt(np.average((values - expected_mean) ** 2, weights=weights))
        actual = result.parameters[name]
        z_scores.append((actual["mean"] - expected_mean) / actual["mcse"])
        sd_ratios.append(actual["sd"] / expected_sd)
    return z_scores, sd_ratios


def test_distributed_sampling_matches_the_exact_posterior_and_can_be_extended(infile, tmp_path):
    initial_result = run_analysis(infile, tmp_path, executor=PicklingExecutor())
    result = phydeme.resume(tmp_path, ess=100, workers=1, **QUIET_OPTIONS)
    assert result.converged
    assert result.summary["cluster"]["jobs"] > initial_result.summary["cluster"]["jobs"]
    z_scores, sd_ratios = compare_with_exact_posterior(result, infile)
    assert np.abs(z_scores).max() < 3.5
    assert sd_ratios == pytest.approx([1, 1], abs=0.2)
    row_count = len((tmp_path / "run1.p").read_text().splitlines()) - 2
    assert row_count == result.summary["rows"]
    assert 100 <= result.parameters["theta[A]"]["ess"] < 2 * row_count
    with (tmp_path / "jobs.tsv").open() as file:
        job_rows = [row for row in csv.DictReader(file, delimiter="\t") if row["job"] != "coordinator"]
    assert len(job_rows) == result.summary["cluster"]["jobs"]
    assert phydeme.summarize(tmp_path, report=False).summary == result.summary
    with pytest.raises(InputError, match="no burn-in"):
        phydeme.summarize(tmp_path, burn_in=0.2)


@pytest.mark.long
def test_reported_mcse_matches_the_error_across_seeds(infile, tmp_path):
    z_scores = []
    for seed in range(12):
        result = run_analysis(infile, tmp_path / str(seed), seed=seed, ess=200, executor=PicklingExecutor())
        z_scores += compare_with_exact_posterior(result, infile)[0]
    assert 0.6 < np.sqrt(np.mean(np.square(z_scores))) < 1.5


def test_result_is_independent_of_worker_count_and_cluster_failure(infile, tmp_path):
    expected = run_analysis(infile, tmp_path / "uninterrupted", executor=PicklingExecutor())
    output_directory = tmp_path / "interrupted"
    with pytest.raises(ClusterError, match="simulated node failure"):
        run_analysis(infile, output_directory, executor=PicklingExecutor(max_job_count=40))
    with ThreadPoolExecutor(3) as executor:
        timed_out_result = phydeme.resume(output_directory, executor=executor, max_time=0.01, **QUIET_OPTIONS)
        assert not timed_out_result.converged
        actual = phydeme.resume(output_directory, executor=executor, **QUIET_OPTIONS)
    assert actual.parameters == expected.parameters
    assert (actual.folder / "run2.p").read_bytes() == (expected.folder / "run2.p").read_bytes()


def test_per_locus_parameters_match_those_of_the_joint_chain(tmp_path):
    data_directory = phydeme.simulate_demes(
        out=tmp_path,
        seed=1,
        theta=0.02,
        samples=4,
        loci=8,
        sites=300,
        model="K80{6}",
        locus_rates="3" + ",1" * 7,
    )
    options = {"model": "K80", "locus_rates": "estimate", "ess": 100, "migration_prior": None, "workers": 1}
    tolerance = 4 * np.sqrt(2 / options["ess"])
    joint_result, distributed_result = (
        run_analysis(data_directory / "infile", tmp_path / sampling, sampling=sampling, **options)
        for sampling in ("chain", "rounds")
    )
    for locus_name, locus_summary in joint_result.summary["locus_mutation"].items():
        expected = locus_summary["locus_rate"]
        actual = distributed_result.summary["locus_mutation"][locus_name]["locus_rate"]
        assert abs(actual["mean"] - expected["mean"]) < tolerance * expected["sd"]
    expected_traces, actual_traces = (
        np.concatenate([np.loadtxt(path, skiprows=2)[:, 1:3] for path in result.folder.glob("run*.p")])
        for result in (joint_result, distributed_result)
    )
    mean_differences = abs(actual_traces.mean(axis=0) - expected_traces.mean(axis=0))
    assert (mean_differences < tolerance * expected_traces.std(axis=0)).all()


def test_sampler_falls_back_to_the_joint_chain_when_driving_values_do_not_cover_the_posterior(
    infile, tmp_path, monkeypatch
):
    monkeypatch.setattr(distributed_sampler, "MAX_PROPOSAL_COUNT", 1)
    result = run_analysis(infile, tmp_path, executor=PicklingExecutor())
    assert result.converged
    assert "the exact joint chain took over" in result.text
    assert phydeme.resume(tmp_path, **QUIET_OPTIONS).parameters == result.parameters


def test_locus_without_data_samples_the_coalescent_at_its_driving_values():
    marker_data = create_sequence_loci("A", *["A:ACGT A:ACGA"] * 7, " ".join(["A:NNNN"] * 20))
    model = DemesModel(create_demes_analysis(model="JC", sampling="rounds"), marker_data)
    replicate = distributed_sampler.list_replicates(model, np.random.SeedSequence(1))[-1][0]
    driven_chain = DrivenChain(replicate.spec, replicate.moves, np.log([0.01]), replicate.seed)
    driven_chain.set_driving_values(np.log([0.04]))
    coalescence_count, pair_time = np.mean(
        [driven_chain.sample_statistics(20)[0] for _ in range(100)], axis=0
    )
    assert 2 * pair_time / coalescence_count == pytest.approx(0.04, rel=4 / np.sqrt(19 * 100))


def test_expensive_locus_is_split_into_shorter_replicates():
    marker_data = create_sequence_loci(
        "AB", " ".join(["A:ACGT B:ACGA"] * 20), *["A:ACGT A:ACGA B:ACCA B:ACCA"] * 40
    )
    model = DemesModel(create_demes_analysis(), marker_data)
    replicates_by_locus = distributed_sampler.list_replicates(model, np.random.SeedSequence(1))
    expensive_replicates, typical_replicates = replicates_by_locus[:2]
    assert (len(expensive_replicates), len(typical_replicates)) == (16, 2)
    assert expensive_replicates[0].spacing == distributed_sampler.BASE_SAMPLE_SPACING // 8
    assert len({replicate.seed.spawn_key for replicate in expensive_replicates + typical_replicates}) == 18


def test_remote_runs_are_identical_to_local_runs(infile, tmp_path):
    alignment_path = phydeme.simulate_tree(out=tmp_path, taxa=6, sites=200, seed=1) / "alignment.fasta"
    for directory_name, executor in ("local", None), ("remote", PicklingExecutor()):
        directory = tmp_path / directory_name
        phydeme.tree(
            alignment_path, model="HKY", out=directory, seed=1, ess=50, executor=executor, **QUIET_OPTIONS
        )
        tempered_result = run_analysis(infile, directory / "demes", temperatures="1,1.2", executor=executor)
    for file_name in "run1.t", "run2.p", "demes/run2.p":
        expected = (tmp_path / "local" / file_name).read_bytes()
        assert (tmp_path / "remote" / file_name).read_bytes() == expected
    assert "rounds do not suit heating" in tempered_result.summary["setup"][-1]
    assert tempered_result.summary["cluster"]["jobs"] == 2 * tempered_result.summary["cluster"]["rounds"]


def test_candidate_models_on_one_executor_match_local_marginal_likelihoods(infile, tmp_path):
    options = {"migration": ("island", "panmictic"), "evidence_se": 0.4}
    remote_result = run_analysis(infile, tmp_path / "remote", executor=PicklingExecutor(), **options)
    local_result = run_analysis(infile, tmp_path / "local", **options)
    actual_rows = sorted(remote_result.summary["models"], key=lambda row: row["name"])
    expected_rows = sorted(local_result.summary["models"], key=lambda row: row["name"])
    for actual, expected in zip(actual_rows, expected_rows, strict=True):
        tolerance = 4 * np.hypot(actual["se"], expected["se"])
        assert abs(actual["log_evidence"] - expected["log_evidence"]) < tolerance


def test_invalid_cluster_options_are_rejected_before_any_output_is_written(infile, tmp_path):
    output_directory = tmp_path / "result"
    with pytest.raises(InputError, match="`cluster"):
        run_analysis(infile, output_directory, cluster="missing.json")
    with pytest.raises(InputError, match="not both"):
        run_analysis(infile, output_directory, cluster="missing.json", executor=PicklingExecutor())
    with pytest.raises(InputError, match="Executor"):
        run_analysis(infile, output_directory, executor="dask")
    assert not output_directory.exists()
