"""Backups and copies among the files of loci."""

import gzip

import numpy as np
import pytest

from phydeme.errors import InputError
from phydeme.formats.loci import read_loci

POPULATION_MAP = {"a": "A", "b": "A"}


def build_fasta(seed, variable_count=3):
    row = "".join(np.random.default_rng(seed).choice(list("ACG"), 60))
    return f">a\n{row}\n>b\n{'T' * variable_count}{row[variable_count:]}\n"


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "gene1.fasta").write_text(build_fasta(1, variable_count=0))
    (tmp_path / "gene2.fasta").write_text(build_fasta(2))
    return tmp_path


def assert_skipped(directory, name):
    for paths in ([directory], sorted(directory.iterdir())):
        data = read_loci(paths, POPULATION_MAP)
        assert [locus.name for locus in data.loci] == ["gene1", "gene2"]
        assert f"skipped: {name}" in data.notes[0]


@pytest.mark.parametrize("name", ["gene1.fasta~", "#gene1.fasta#", "gene1.fasta.bak", "gene1.fasta.~2~"])
def test_backups_are_skipped_regardless_of_content(directory, name):
    (directory / name).write_text(build_fasta(3))
    assert_skipped(directory, name)
    assert len(read_loci([directory / name], POPULATION_MAP).loci) == 1


@pytest.mark.parametrize(
    "stem", ["gene1 (copy)", "gene1 copy 2", "gene1 - Copy", "Copy of gene1", "gene1 (1)", "gene1 2", "gene1"]
)
def test_copies_are_skipped(directory, stem):
    (directory / f"{stem}.fasta.gz").write_bytes(gzip.compress((directory / "gene1.fasta").read_bytes()))
    assert_skipped(directory, f"{stem}.fasta.gz")


def test_a_renamed_copy_in_another_format_is_skipped(directory):
    _, first_row, _, second_row = build_fasta(2).split()
    (directory / "cytochrome.phy").write_text(f"2 60\nb {second_row}\na {first_row}\n")
    assert_skipped(directory, "cytochrome.phy")


def test_equal_invariant_loci_with_unrelated_names_are_both_read(directory):
    (directory / "gene3.fasta").write_text(build_fasta(1, variable_count=0))
    assert len(read_loci([directory], POPULATION_MAP).loci) == 3


@pytest.mark.parametrize("name", ["gene2 copy.fasta", "gene2_old.fasta", "gene2 (1).fasta", "gene2.aligned"])
def test_an_edited_copy_is_rejected(directory, name):
    (directory / name).write_text(build_fasta(2, variable_count=4))
    with pytest.raises(InputError, match=r"another version of 'gene2\.fasta'"):
        read_loci([directory], POPULATION_MAP)


def test_a_numbered_file_of_another_locus_is_read(directory):
    (directory / "gene2 (1).fasta").write_text(build_fasta(5))
    assert len(read_loci([directory], POPULATION_MAP).loci) == 3
