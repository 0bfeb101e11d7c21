"""Every request for Brownian motion runs the stepwise model, and draws of the two are never pooled."""

import numpy as np
import pytest

import phydeme
from phydeme.errors import InputError
from phydeme.mcmc.checkpoints.file_format import read_checkpoint, write_checkpoint

RUN_OPTIONS = {"workers": 1, "quiet": True, "report": False}
GENOTYPES = "1 2 . repeats\n2 A\nfirst      10.11 20.20\nsecond     11.13 20.21\n"


def run_analysis(directory, datatype, model):
    directory.mkdir(exist_ok=True)
    (directory / "infile").write_text(f"{datatype} {GENOTYPES}")
    return phydeme.demes(
        directory / "infile", model=model, out=directory / "result", seed=1, ess=20, **RUN_OPTIONS
    )


def remove_revisions(result):
    """Make the checkpoint match version 0.1.0, which stored no `revisions` and no checksum."""
    path = result.folder / "checkpoint.npz"
    checkpoint = read_checkpoint(path)
    del checkpoint["revisions"], checkpoint["sha256"]
    with path.open("wb") as file:
        write_checkpoint(file, checkpoint)


@pytest.mark.parametrize(("datatype", "model"), [("b", None), ("m", "Brownian")])
def test_brownian_gives_the_stepwise_draws_and_resumes(tmp_path, datatype, model):
    expected, actual = run_analysis(tmp_path / "exact", "m", None), run_analysis(tmp_path, datatype, model)
    np.testing.assert_array_equal(actual.draws["theta[A]"], expected.draws["theta[A]"])
    assert "Mutation model: stepwise" in actual.summary["setup"]
    assert any("replaces the requested Brownian" in line for line in actual.summary["setup"])
    assert phydeme.resume(actual.folder, ess=200, **RUN_OPTIONS).summary["steps"] > actual.summary["steps"]


@pytest.mark.parametrize(("datatype", "model"), [("b", None), ("m", "brownian")])
def test_draws_of_the_approximation_load_but_are_not_extended(tmp_path, datatype, model):
    result = run_analysis(tmp_path, datatype, model)
    remove_revisions(result)
    with pytest.raises(InputError, match="Brownian approximation"):
        phydeme.resume(result.folder, **RUN_OPTIONS)
    with pytest.raises(InputError, match="Brownian approximation"):
        phydeme.summarize(result.folder, report=False)
    assert phydeme.load(result.folder).parameters == result.parameters


def test_old_stepwise_draws_from_a_brownian_infile_resume(tmp_path):
    result = run_analysis(tmp_path, "b", "stepwise")
    remove_revisions(result)
    assert phydeme.resume(result.folder, **RUN_OPTIONS).parameters == result.parameters


def test_simulating_brownian_gives_the_stepwise_data(tmp_path):
    options = {"marker": "microsatellite", "theta": 2, "samples": 4, "loci": 3, "seed": 1}
    actual, expected = (
        (phydeme.simulate_demes(out=tmp_path / model, model=model, **options) / "infile").read_text()
        for model in ("brownian", "stepwise")
    )
    assert actual == expected
