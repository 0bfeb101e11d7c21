"""Interoperability of sample and summary files with MrBayes and DendroPy."""

import shutil
import subprocess

import dendropy
import numpy as np
import pytest

import phydeme

MODEL_COMMANDS = """charset first = 1-90; charset second = 91-.;
    partition two = 2: first, second; set partition=two;
    lset applyto=(1) nst=mixed; lset applyto=(2) nst=2 rates=gamma; prset ratepr=variable;"""


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    directory = phydeme.simulate_tree(out=tmp_path_factory.mktemp("data"), seed=3, taxa=7, sites=150)
    rows = (directory / "alignment.fasta").read_text().replace(">", "")
    (directory / "data.nex").write_text(
        f"#NEXUS\nbegin data; dimensions ntax=7 nchar=150; format datatype=dna;\nmatrix\n{rows};\nend;\n"
    )
    return directory


def write_script(script_path, data_directory, commands):
    shutil.copy(data_directory / "data.nex", script_path.parent)
    script_path.write_text(
        f"#NEXUS\nbegin mrbayes;\nset autoclose=yes nowarn=yes seed=1 swapseed=1;\n"
        f"exe data.nex;\n{MODEL_COMMANDS}\n{commands}\nend;\n"
    )
    return script_path


def run_mrbayes(script_path):
    executable = shutil.which("mb")
    if executable is None:
        pytest.skip("MrBayes is not installed")
    subprocess.run(
        [executable, script_path.name],
        cwd=script_path.parent,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=True,
    )


def read_table(path):
    """Return the header, and the rows keyed by their first cell."""
    header, *rows = (line.split() for line in path.read_text().splitlines() if line[0] != "[")
    return header, {row[0]: row[1:] for row in rows}


def read_estimates(directory, prefix):
    """Return split probabilities and mean branch lengths by partition, and parameter means by name."""
    partitions, split_rows, length_rows, parameter_rows = (
        read_table(directory / f"{prefix}.{suffix}")[1] for suffix in ("parts", "tstat", "vstat", "pstat")
    )
    estimates = {name: float(row[0]) for name, row in parameter_rows.items()}
    for branch_id, row in split_rows.items():
        estimates[("split", *partitions[branch_id])] = float(row[1])
    for name, row in length_rows.items():
        branch_id = name.split("]")[0].split("[")[-1]
        estimates[("length", *partitions[branch_id])] = float(row[0])
    return estimates


def assert_equal_summaries(actual_directory, expected_directory, prefix):
    for suffix in ("pstat", "parts", "tstat", "vstat"):
        actual_header, _ = read_table(actual_directory / f"{prefix}.{suffix}")
        expected_header, _ = read_table(expected_directory / f"{prefix}.{suffix}")
        assert actual_header == expected_header
    expected = read_estimates(expected_directory, prefix)
    assert read_estimates(actual_directory, prefix) == pytest.approx(expected, rel=1e-4)


@pytest.fixture(scope="module")
def result(data_directory, tmp_path_factory):
    script_path = tmp_path_factory.mktemp("analysis") / "run.nex"
    write_script(script_path, data_directory, "mcmc file=phydeme;")
    return phydeme.run(script_path, out=script_path.parent / "out", ess=50, quiet=True, workers=1)


def test_dendropy_reads_every_tree_file(result):
    def read_trees(suffix):
        return dendropy.TreeList.get(
            path=result.folder / f"phydeme.{suffix}", schema="nexus", store_tree_weights=True
        )

    assert len(read_trees("run2.t")) == result.summary["rows"]
    assert read_trees("trprobs")[0].weight == pytest.approx(
        result.summary["topologies"]["best_probability"], abs=1e-6
    )
    internal_nodes = read_trees("con.tre")[0].internal_nodes(exclude_seed_node=True)
    expected = [split["probability"] for split in result.summary["splits"] if split["probability"] > 0.5]
    actual = [float(node.annotations.get_value("prob")) for node in internal_nodes]
    assert sorted(actual) == pytest.approx(sorted(expected))


def test_summary_of_phydeme_samples_matches_mrbayes(result, data_directory, tmp_path):
    for path in result.folder.glob("phydeme.run*"):
        shutil.copy(path, tmp_path)
    arguments = f"filename=phydeme relburnin=no burnin={result.summary['burn_in_rows']}"
    run_mrbayes(write_script(tmp_path / "sum.nex", data_directory, f"sump {arguments};\nsumt {arguments};"))
    assert_equal_summaries(result.folder, tmp_path, "phydeme")


def test_summary_of_mrbayes_samples_matches_mrbayes(result, data_directory, tmp_path):
    commands = "mcmc ngen=7950 samplefreq=50 nchains=1 file=mrbayes;\nsump;\nsumt;"
    run_mrbayes(write_script(tmp_path / "run.nex", data_directory, commands))
    (tmp_path / "data.nex").unlink()
    actual_header, _ = read_table(result.folder / "phydeme.run1.p")
    expected_header, _ = read_table(tmp_path / "mrbayes.run1.p")
    assert sorted(actual_header) == sorted(expected_header)
    equivalent_inputs = (
        ["mrbayes"],
        ["mrbayes.run2.t"],
        ["."],
        [f"mrbayes.run{run_number}.{suffix}" for run_number in "12" for suffix in "pt"],
    )
    summaries = [
        phydeme.summarize(*(tmp_path / name for name in names), out=tmp_path / "out", force=True).summary
        for names in equivalent_inputs
    ]
    assert all(summary == summaries[0] for summary in summaries)
    assert not summaries[0]["converged"]
    assert_equal_summaries(tmp_path / "out", tmp_path, "mrbayes")


def test_stored_analysis_reproduces_the_mrbayes_files_and_does_not_overwrite_existing_ones(result, tmp_path):
    rerun = phydeme.run(result.folder / "analysis.toml", out=tmp_path / "rerun", quiet=True, workers=1)
    for name in ("phydeme.run1.p", "phydeme.run2.t", "phydeme.con.tre"):
        assert (rerun.folder / name).read_text() == (result.folder / name).read_text()
    existing_path = tmp_path / "phydeme.con.tre"
    existing_path.write_text("from MrBayes")
    with pytest.raises(phydeme.InputError, match="`force=True`"):
        phydeme.run(result.folder / "analysis.toml", out=tmp_path)
    assert existing_path.read_text() == "from MrBayes"


def test_summarize_accepts_truncated_sample_files(result, tmp_path):
    for path in result.folder.glob("phydeme.run*"):
        text = path.read_text()
        (tmp_path / path.name).write_text(text[:-70] if "run1" in path.name else text)
    summary = phydeme.summarize(tmp_path, burn_in=0, out=tmp_path / "out").summary
    tree_lengths = [np.loadtxt(path, skiprows=2, usecols=3) for path in result.folder.glob("phydeme.run?.p")]
    assert summary["parameters"]["TL{all}"]["mean"] == pytest.approx(np.mean(tree_lengths), rel=0.01)
