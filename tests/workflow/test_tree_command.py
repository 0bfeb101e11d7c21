import json
import subprocess
import sys

import dendropy
import numpy as np
import pytest

import phydeme
from phydeme.cli import execute_command

FAST_OPTIONS = {"model": "HKY", "seed": 1, "ess": 50, "quiet": True, "report": False}


@pytest.fixture(scope="module")
def alignment(tmp_path_factory):
    return (
        phydeme.simulate_tree(out=tmp_path_factory.mktemp("data"), seed=3, taxa=7, sites=150)
        / "alignment.fasta"
    )


@pytest.fixture(scope="module")
def result(alignment, tmp_path_factory):
    return phydeme.tree(alignment, out=tmp_path_factory.mktemp("result"), workers=1, **FAST_OPTIONS)


def read_trace_files(directory):
    return {path.name: path.read_bytes() for path in directory.glob("run*")}


def test_trace_files_have_mrbayes_layout_and_match_the_summary(result):
    summary = json.loads((result.folder / "summary.json").read_text(), parse_constant=pytest.fail)
    assert summary == result.summary
    assert summary["converged"]
    retained_kappas = []
    for run in (1, 2):
        _, header, *rows = (result.folder / f"run{run}.p").read_text().splitlines()
        assert header.split("\t") == ["Gen", "LnL", "LnPr", "TL", "kappa", "pi(A)", "pi(C)", "pi(G)", "pi(T)"]
        table = np.array([row.split("\t") for row in rows], float)
        assert len(set(np.diff(table[:, 0]))) == 1
        trees = dendropy.TreeList.get(path=result.folder / f"run{run}.t", schema="nexus")
        assert [tree.label for tree in trees] == [f"gen.{step:.0f}" for step in table[:, 0]]
        np.testing.assert_allclose([tree.length() for tree in trees], table[:, 3], rtol=1e-5)
        retained_kappas.append(table[summary["burn_in_rows"] :, 4])
    assert summary["parameters"]["kappa"]["mean"] == pytest.approx(np.mean(retained_kappas), rel=1e-5)


def test_recorded_log_likelihood_matches_the_sampled_tree(result, alignment, tmp_path):
    _, log_likelihood, _, _, kappa, *frequencies = (
        (result.folder / "run2.p").read_text().splitlines()[-1].split("\t")
    )
    last_tree = dendropy.TreeList.get(path=result.folder / "run2.t", schema="nexus")[-1]
    last_tree.write(path=tmp_path / "last.nwk", schema="newick")
    actual = phydeme.likelihood(
        alignment, tree=tmp_path / "last.nwk", model=f"HKY{{{kappa}}}+F{{{','.join(frequencies)}}}"
    )
    assert actual == pytest.approx(float(log_likelihood), abs=0.002)


def test_draws_are_independent_of_worker_count_and_interface(result, alignment, tmp_path):
    arguments = [
        "--model",
        "HKY",
        "--seed",
        "1",
        "--ess",
        "50",
        "--workers",
        "5",
        "--out",
        str(tmp_path / "a"),
    ]
    assert execute_command(["tree", str(alignment), *arguments]) == 0
    assert execute_command(["run", str(result.folder / "analysis.toml"), "--out", str(tmp_path / "b")]) == 0
    assert (
        read_trace_files(result.folder)
        == read_trace_files(tmp_path / "a")
        == read_trace_files(tmp_path / "b")
    )


def test_timeout_exits_3_and_resumes_to_the_same_samples(result, alignment, tmp_path):
    arguments = ["--model", "HKY", "--seed", "1", "--ess", "50", "--max-time", "0s", "--out", str(tmp_path)]
    assert execute_command(["tree", str(alignment), *arguments]) == 3
    assert "warm-up" in json.loads((tmp_path / "summary.json").read_text())["advice"][0]
    while not phydeme.resume(tmp_path, max_time=0.02, quiet=True, report=False).converged:
        assert phydeme.summarize(tmp_path, report=False).summary["advice"]
    assert read_trace_files(tmp_path) == read_trace_files(result.folder)
    extended_result = phydeme.resume(tmp_path, ess=600, quiet=True, report=False)
    assert min(parameter["ess"] for parameter in extended_result.parameters.values()) >= 600


def test_fixed_sampler_settings_are_applied(alignment, tmp_path):
    moves = {"rebuild": {"weight": 0}, "branch_step": {"width": 0.05}}
    options = {"steps": 100_000, "burn_in": 0.3, "temperatures": "1,1.5,3", "moves": moves, "runs": 1}
    summary = phydeme.tree(alignment, out=tmp_path, **options, **FAST_OPTIONS).summary
    (run,) = summary["runs"]
    assert run["temperatures"] == pytest.approx([1, 1.5, 3])
    assert (run["moves"]["rebuild"]["tries"], run["moves"]["branch_step"]["width"]) == (0, 0.05)
    assert 100_000 <= summary["steps"] < 101_000
    assert summary["rows"] <= 1200  # thinned
    assert summary["burn_in_rows"] == int(0.3 * summary["rows"])
    assert phydeme.summarize(tmp_path, burn_in=0.5).summary["burn_in_rows"] == summary["rows"] // 2


def test_weights_that_disable_all_topology_moves_are_refused(alignment, tmp_path):
    moves = {name: {"weight": 0} for name in ("nni", "near_spr", "far_spr")}
    with pytest.raises(phydeme.InputError, match="could not sample the topology"):
        phydeme.tree(alignment, out=tmp_path, moves=moves)


def test_identical_sequences_converge_also_with_a_large_burn_in(tmp_path):
    result = phydeme.tree(
        dict.fromkeys("abcd", "ACGT" * 9), out=tmp_path, burn_in=0.85, max_time=60, **FAST_OPTIONS
    )
    assert result.converged
    for split in result.summary["splits"]:
        assert split["probability"] == pytest.approx(1 / 3, abs=4 * split["mcse"])


def test_prior_only_gives_the_prior(alignment, tmp_path):
    result = phydeme.tree(alignment, out=tmp_path, prior_only=True, seed=1, quiet=True, report=False)
    for name, mean in {"tree_length": 10, "alpha": 1, "rate[GT]": 1 / 6, "freq[A]": 1 / 4}.items():
        assert result.parameters[name]["mean"] == pytest.approx(mean, abs=4 * result.parameters[name]["mcse"])


def test_taxon_names_with_special_characters_round_trip(tmp_path):
    names = ["a b", "it's", "x:(1,2);", "[née]", "a_b"]
    sequences = dict(zip(names, ["ACGTAC", "ACGTAA", "ACTTAA", "GCTTAA", "GCTTNN"], strict=True))
    result = phydeme.tree(sequences, out=tmp_path / "a", outgroup="x:(1,2);", **FAST_OPTIONS)
    for name in ("run1.t", "consensus.tre", "topologies.tre"):
        trees = dendropy.TreeList.get(path=result.folder / name, schema="nexus", preserve_underscores=True)
        assert trees.taxon_namespace.labels() == names
    assert read_trace_files(
        phydeme.run(result.folder / "analysis.toml", out=tmp_path / "b", quiet=True, report=False).folder
    ) == read_trace_files(result.folder)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--ess", "1"], "--ess"),
        (["--ess", "many"], "many"),
        (["--nonsense"], "nonsense"),
        (["--max-time", "soon"], "30s"),
        (["--temperatures", "2,1"], "increase from 1"),
        (["--temperatures", "1,inf"], "increase from 1"),
        (["--temperatures", "1,2", "--chains", "3"], "Omit --chains"),
        (["--burn-in", "0.95"], "--burn-in"),
        (["--prior-only", "--evidence"], "ignores the data"),
        (["--outgroup", "nobody"], "no taxon 'nobody'"),
        (["--branch-prior", "exponential(10)"], "ambiguous"),
    ],
)
def test_bad_usage_exits_2_and_writes_nothing(alignment, tmp_path, capsys, arguments, cause):
    assert execute_command(["tree", str(alignment), "--out", str(tmp_path / "out"), *arguments]) == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_results_are_not_overwritten_without_force(alignment, tmp_path):
    (tmp_path / "notes.txt").write_text("user notes")
    phydeme.tree(alignment, out=tmp_path, runs=3, max_time=0, **FAST_OPTIONS)
    with pytest.raises(phydeme.InputError, match="`force=True`"):
        phydeme.tree(alignment, out=tmp_path, **FAST_OPTIONS)
    phydeme.tree(alignment, out=tmp_path, force=True, max_time=0, **FAST_OPTIONS)
    assert not (tmp_path / "run3.p").exists()
    assert (tmp_path / "notes.txt").read_text() == "user notes"


def test_all_invalid_toml_keys_are_reported_together(tmp_path):
    (tmp_path / "a.toml").write_text('analysis = "tree"\nalignment = "x"\nmodle = "JC"\nruns = 0\n')
    with pytest.raises(phydeme.InputError, match=r"(?s)(?=.*`runs`)(?=.*did you mean `model`)"):
        phydeme.run(tmp_path / "a.toml")


def test_help_and_check_do_not_import_numba(alignment):
    code = (
        "import sys; from phydeme.cli import execute_command; execute_command(['tree', '--help']); "
        "assert 'numpy' not in sys.modules; "
        "execute_command(['check', sys.argv[1]]); assert 'numba' not in sys.modules"
    )
    process = subprocess.run(
        [sys.executable, "-c", code, alignment], capture_output=True, text=True, check=True
    )
    assert "--branch-prior" in process.stdout
    assert "7 taxa, 150 sites" in process.stdout
