"""Small analyses with names that need escaping in HTML, SVG, CSV and tree files."""

import pytest
from edge_case_names import LOCI, POPULATIONS, TAXA

import phydeme

RUN_OPTIONS = {"seed": 1, "workers": 1, "quiet": True}


@pytest.fixture(scope="package")
def sequences(tmp_path_factory):
    directory = phydeme.simulate_tree(out=tmp_path_factory.mktemp("data"), seed=2, taxa=len(TAXA), sites=60)
    records = (directory / "alignment.fasta").read_text().split(">")[1:]
    rows = ["".join(record.split("\n")[1:]) for record in records]
    return dict(zip(TAXA, rows, strict=True))


@pytest.fixture(scope="package")
def comparison(sequences, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("comparison") / "<b>&'100% #1"
    return phydeme.tree(
        sequences,
        model=["JC", "K80"],
        ess=30,
        evidence_se=0.5,
        maximize=True,
        out=output_directory,
        **RUN_OPTIONS,
    )


@pytest.fixture(scope="package")
def tree(comparison):
    return comparison.candidates["K80"]


@pytest.fixture(scope="package")
def loci(sequences):
    return {
        locus: {name: row[30 * index : 30 * (index + 1)] for name, row in sequences.items()}
        for index, locus in enumerate(LOCI)
    }


@pytest.fixture(scope="package")
def population_map():
    return {name: POPULATIONS[index % 2] for index, name in enumerate(TAXA)}


@pytest.fixture(scope="package")
def demes(loci, population_map, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("demes")
    return phydeme.demes(
        loci,
        populations=population_map,
        model="JC",
        ess=30,
        per_locus=True,
        out=output_directory,
        **RUN_OPTIONS,
    )
