"""Reading loci from several files and directories."""

import gzip

import pytest

from phydeme.errors import InputError
from phydeme.formats.loci import read_loci


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "gene10.fasta").write_text(">c\nAC\n>a\nAT\n")
    (tmp_path / "gene2.phy.gz").write_bytes(gzip.compress(b"3 3\na ACG\nb ACG\nc ACT\n"))
    (tmp_path / ".DS_Store").write_bytes(b"\0")
    (tmp_path / "map.csv").write_text("sample,population\na,North\nb,North\nc,South\n-,Ghost\n")
    return tmp_path


def test_directory_is_read_in_natural_sort_order(directory):
    data = read_loci([directory], directory / "map.csv")
    assert data.populations == ("North", "South", "Ghost")
    assert [locus.name for locus in data.loci] == ["gene2", "gene10"]
    assert [locus.populations.tolist() for locus in data.loci] == [[0, 0, 1], [1, 0]]


def test_explicit_files_are_read_in_argument_order(directory):
    data = read_loci([directory / "gene10.fasta", directory / "gene2.phy.gz"], {"a": "X", "b": "X", "c": "Y"})
    assert [locus.alignment.site_count for locus in data.loci] == [2, 3]


def test_invalid_file_combinations_raise_input_error(directory, write_input):
    fasta_file, map_file = directory / "gene10.fasta", directory / "map.csv"
    infile = write_input("1 1\n2\n2 p\na         AC\nb         AC\n")
    for paths, populations, message in [
        ([fasta_file], None, "--populations"),
        ([infile, fasta_file], None, "need --populations"),
        ([infile], map_file, "defines its populations"),
        ([fasta_file], {"a": "X"}, "lacks 'c'"),
        ([directory, fasta_file], map_file, "listed twice"),
        ([map_file], map_file, "no data file"),
    ]:
        with pytest.raises(InputError, match=message):
            read_loci(paths, populations)
