"""Results in the Python API and in notebooks, and the files that accompany the report."""

import base64
import csv
import json
import pickle
import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import dendropy
import matplotlib
import numpy as np
import pytest
from edge_case_names import TAXA
from jupyter_client.manager import run_kernel

import phydeme
from phydeme.cli import execute_command

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"
SHORT_RUN_OPTIONS = {
    "model": "JC",
    "seed": 1,
    "steps": 2000,
    "ess": 10,
    "workers": 1,
    "quiet": True,
    "report": False,
}


def test_draws_match_the_trace_files_after_burn_in_and_convert_to_arviz(tree, demes):
    expected = np.loadtxt(tree.folder / "run2.p", skiprows=2)[tree.summary["burn_in_rows"] :]
    np.testing.assert_allclose(tree.draws["kappa"][1], expected[:, 4], rtol=1e-5)
    np.testing.assert_allclose(tree.draws["log_likelihood"][1], expected[:, 1], atol=1e-3)
    import arviz  # deferred because the import is slow

    posterior = demes.to_arviz().posterior
    assert arviz.ess(tree.to_arviz())["kappa"].item() == pytest.approx(tree.parameters["kappa"]["ess"])
    assert len(posterior.data_vars) == len(demes.parameters)
    for name, statistics in demes.parameters.items():
        assert posterior[name.replace("/", "∕")].mean(("chain", "draw")).item() == pytest.approx(
            statistics["mean"]
        )


def test_result_round_trips_through_load_and_pickle(demes):
    for restored_result in (phydeme.load(demes.folder), pickle.loads(pickle.dumps(demes))):
        assert restored_result.summary == demes.summary
        np.testing.assert_equal(restored_result.draws, demes.draws)


def test_summarize_restores_a_missing_report_and_draws(tree, tmp_path):
    directory = shutil.copytree(tree.folder, tmp_path / "old")
    draws = phydeme.summarize(directory, burn_in=0.37, report=False).draws
    assert not (directory / "report.html").exists()  # the previous report used a different burn-in
    (directory / "draws.npz").unlink()
    with pytest.raises(phydeme.InputError, match="phydeme summarize"):
        phydeme.load(directory)
    assert execute_command(["summarize", str(directory), "--burn-in", "0.37"]) == 0
    np.testing.assert_equal(phydeme.load(directory).draws, draws)
    assert "figure-consensus" in (directory / "report.html").read_text()


def test_disabling_the_report_skips_matplotlib_and_changes_no_other_file(tree, tmp_path):
    code = "import sys, phydeme; phydeme.run(sys.argv[1], out=sys.argv[2], report=False, workers=1); "
    code += "assert 'matplotlib' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, tree.folder / "analysis.toml", tmp_path], check=True)
    files_with_timings = ("report.html", "summary.json", "summary.txt", "checkpoint.npz")
    for path in tree.folder.glob("[!.]*"):
        if path.name not in files_with_timings:
            assert (tmp_path / path.name).read_bytes() == path.read_bytes()
    assert not (tmp_path / "report.html").exists()


def test_mrbayes_samples_produce_a_report(tree, tmp_path):
    for path in tree.folder.glob("run?.[pt]"):
        shutil.copy(path, tmp_path / f"mrbayes.{path.name}")
    result = phydeme.summarize(tmp_path / "mrbayes", out=tmp_path / "out")
    page = (result.folder / "report.html").read_text()
    assert all(
        fragment in page for fragment in ("figure-consensus", "figure-traces", "figure-splits", "Ronquist")
    )
    assert phydeme.load(result.folder).draws["kappa"].mean() == pytest.approx(
        result.parameters["kappa"]["mean"]
    )


@pytest.mark.filterwarnings("ignore:Glyph")  # the PDF font lacks the Chinese glyph in TAXA
def test_export_writes_names_as_text_and_overwrites_nothing(tree, tmp_path):
    assert execute_command(["export", str(tree.folder), "--out", str(tmp_path)]) == 0
    assert {path.stem for path in tmp_path.glob("*.pdf") if path.read_bytes().startswith(b"%PDF")} == set(
        tree.figures
    )
    assert set(TAXA) <= set(ElementTree.parse(tmp_path / "consensus.svg").getroot().itertext())
    with (tmp_path / "splits.csv").open(encoding="utf-8-sig", newline="") as file:
        cells = [row["Taxa"] for row in csv.DictReader(file)]
    assert [cell.removeprefix("'") for cell in cells] == [row["Taxa"] for row in tree.table("splits")]
    for name in ("consensus.tre", "topologies.tre", "run1.t"):
        trees = dendropy.TreeList.get(path=tree.folder / name, schema="nexus", preserve_underscores=True)
        assert trees.taxon_namespace.labels() == TAXA
    assert execute_command(["export", str(tree.folder), "--out", str(tmp_path)]) == 2


def test_compare_writes_a_report_and_does_not_overwrite_its_inputs(comparison, tree, tmp_path):
    ranking = phydeme.compare(comparison, out=tmp_path / "ranked")
    assert "figure-thermodynamic" in (tmp_path / "ranked/report.html").read_text()
    assert [candidate.summary for candidate in phydeme.load(tmp_path / "ranked").candidates.values()] == [
        candidate.summary for candidate in comparison.candidates.values()
    ]
    assert ranking.figures == ["ranking", "thermodynamic"]
    for output_directory in (comparison.folder, tree.folder):
        with pytest.raises(phydeme.InputError, match="results that are compared"):
            phydeme.compare(comparison, out=output_directory, force=True)


def test_figures_ignore_and_preserve_user_rc_params(tree):
    expected_svg = tree.figure("consensus")._repr_svg_()
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30, "savefig.bbox": "tight"}):
        assert tree.figure("consensus")._repr_svg_() == expected_svg
        assert matplotlib.rcParams["font.size"] == 30


def test_missing_figures_parameters_and_draws_raise_input_errors(comparison, tree, tmp_path):
    for invalid_call, expected_message in [
        (lambda: tree.figure("populations"), "It has consensus"),
        (lambda: tree.figure("traces", ["kapa"]), "tree_length and kappa"),
        (lambda: comparison.draws, "candidates"),
        (lambda: phydeme.load(tmp_path), "no summary.json"),
    ]:
        with pytest.raises(phydeme.InputError, match=expected_message):
            invalid_call()


def test_in_memory_loci_give_the_same_draws_as_files(loci, tmp_path):
    renamed_loci = {
        f"locus{index}": dict(zip("abcdef", rows.values(), strict=True))
        for index, rows in enumerate(loci.values())
    }
    for name, rows in renamed_loci.items():
        (tmp_path / f"{name}.fasta").write_text(
            "".join(f">{sample}\n{row}\n" for sample, row in rows.items())
        )
    options = SHORT_RUN_OPTIONS | {"populations": dict(zip("abcdef", "NNNSSS", strict=True))}
    file_result = phydeme.demes(sorted(tmp_path.glob("*.fasta")), out=tmp_path / "files", **options)
    memory_result = phydeme.demes(renamed_loci, out=tmp_path / "memory", **options)
    rerun_result = phydeme.run(
        memory_result.folder / "analysis.toml", out=tmp_path / "rerun", quiet=True, report=False
    )
    np.testing.assert_equal(memory_result.draws, file_result.draws)
    np.testing.assert_equal(rerun_result.draws, file_result.draws)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ({}, "no loci"),
        ({"a": "ACGT", "b": "ACGT"}, "locus: {sample"),
        ({"x": {}}, "no sequences"),
        ({"x": {"a": "ACGT", "b": "ACG"}}, "locus 'x'"),
        ({"x": {"a": "ACGT", "c": "ACGT"}}, "lacks 'c'"),
    ],
)
def test_invalid_in_memory_loci_raise_an_error_that_names_the_cause(data, cause, tmp_path):
    with pytest.raises(phydeme.InputError, match=re.escape(cause)):
        phydeme.demes(data, populations={"a": "N", "b": "S"}, out=tmp_path)


def test_a_notebook_shows_progress_and_then_a_rich_summary(sequences, tmp_path):
    options = SHORT_RUN_OPTIONS | {"quiet": False, "out": str(tmp_path)}
    cell = f"import phydeme\nresult = phydeme.tree({sequences!r}, **{options!r})\n"
    messages = []
    with run_kernel(kernel_name="python3") as kernel:
        reply = kernel.execute_interactive(
            cell + "display(result.figure('traces'))\nresult", output_hook=messages.append
        )
    assert reply["content"]["status"] == "ok"
    data_by_message_type = {message["msg_type"]: message["content"].get("data") for message in messages}
    updates = [
        message["content"]["data"]["text/plain"]
        for message in messages
        if message["msg_type"] == "update_display_data"
    ]
    assert "Warming up" in updates[0]
    assert "<svg" in data_by_message_type["display_data"]["image/svg+xml"]
    html = data_by_message_type["execute_result"]["text/html"]
    assert "tree_length" in html
    assert "<script" not in html
    figure = ElementTree.fromstring(base64.b64decode(re.search(r'base64,([^"]*)', html)[1]))
    assert set(TAXA) <= set(figure.itertext())


def test_the_manual_names_every_file_key_figure_and_table(comparison, tree, demes):
    def read_documented_names(*pages):
        return set(re.findall(r"`([^`\n]+)`", "".join((DOCS_DIRECTORY / page).read_text() for page in pages)))

    documented_names = read_documented_names("output.md", "trees.md", "demes.md", "comparison.md")
    for result in (comparison, tree, demes):
        summary = json.loads((result.folder / "summary.json").read_text())
        entries = [summary, *(summary.get(key, {}) for key in ("evidence", "maximum", "topologies"))]
        entries += [entry for key in ("models", "tests", "splits", "runs") for entry in summary.get(key, ())]
        entries += [entry for key in ("parameters", "diagnostics") for entry in summary.get(key, {}).values()]
        assert {key for entry in entries for key in entry} <= documented_names
        file_names = {
            re.sub(r"run\d+", "runN", path.name) for path in result.folder.glob("[!.]*") if path.is_file()
        }
        assert file_names <= documented_names
        assert {*result.figures, *result.tables} <= read_documented_names("report.md")
