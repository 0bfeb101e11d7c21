"""Files of several loci from BPP and Stacks, and formats that are only recognised."""

import pytest

import phydeme
from phydeme.cli import execute_command
from phydeme.config.reader_options import ReaderOptions
from phydeme.errors import InputError
from phydeme.formats.alignment.rows import format_sequences
from phydeme.formats.alignments import read_alignment
from phydeme.formats.loci import read_loci

POPULATION_MAP = {"x": "A", "y": "B"}
PHYLIP = "2 4\nx ACGT\ny ACGA\n\n3 3\na^x TTG\nb^x TTG\nc^y TCG\n"
GENEPOP = "# Stacks v2.60\n1_3,1_9,2_6\npop\nx, 0402 0103 0101\npop\ny, 0202 0000 0104\n"


def build_stacks_fasta(*haplotypes):
    return "".join(
        f">CLocus_{locus}_Sample_{'xy'.index(sample) + 1}_Locus_{locus}_Allele_{allele} [{sample}]\n{bases}\n"
        for locus, sample, allele, bases in map(str.split, haplotypes)
    )


STACKS = build_stacks_fasta("1 x 0 ACG", "1 x 1 ATG", "1 y 0 ACG", "1 y 1 ACG", "7 y 0 TTAC", "7 y 1 TTAG")


def get_contents(data):
    return {
        locus.name: (format_sequences(locus.alignment), locus.populations.tolist()) for locus in data.loci
    }


def test_concatenated_phylip_gives_one_locus_per_alignment(write_input):
    assert get_contents(read_loci([write_input(PHYLIP)], POPULATION_MAP)) == {
        "locus1": (["ACGT", "ACGA"], [0, 1]),
        "locus2": (["TTG", "TTG", "TCG"], [0, 0, 1]),
    }
    for row, line in [("ACGA", 3), ("TCG", 8)]:
        with pytest.raises(InputError, match=f"line {line}: taxon"):
            read_loci([write_input(PHYLIP.replace(row, row + "A"))], POPULATION_MAP)


def test_morphological_rows_are_not_phylip_headers(write_input):
    assert read_alignment(write_input("3 4\n1 0101\n2 0011\n3 1101\n")).taxa == ("1", "2", "3")


def test_stacks_fasta_gives_phased_loci(write_input):
    expected = {
        "CLocus_1": (["ACG", "ATG", "ACG", "ACG"], [0, 0, 1, 1]),
        "CLocus_7": (["TTAC", "TTAG"], [1, 1]),
    }
    assert (
        get_contents(read_loci([write_input("# Stacks version 2.6\n" + STACKS)], POPULATION_MAP)) == expected
    )
    unnamed_text = STACKS.replace(" [x]", "").replace(" [y]", "")
    assert get_contents(read_loci([write_input(unnamed_text)], {"1": "A", "2": "B"})) == expected
    deduplicated_text = STACKS.replace(build_stacks_fasta("1 y 1 ACG"), "")
    assert get_contents(read_loci([write_input(deduplicated_text)], POPULATION_MAP)) == expected


@pytest.mark.parametrize(("text", "name"), [(PHYLIP, "multi-locus PHYLIP"), (STACKS, "Stacks FASTA")])
def test_several_loci_are_not_one_alignment(write_input, tmp_path, text, name):
    assert phydeme.check(write_input(text)).startswith(f"{name} file, for `demes` with --populations: 2 loci")
    with pytest.raises(InputError, match=f"{name} file of 2 loci"):
        phydeme.tree(write_input(text), out=tmp_path / "out")


def test_genepop_snps_are_linked_within_a_stacks_locus(write_input):
    data = read_loci([write_input(GENEPOP)], None)
    assert get_contents(data) == {
        "1": (["CA", "TG", "CN", "CN"], [0, 0, 1, 1]),
        "2": (["A", "A", "A", "T"], [0, 0, 1, 1]),
    }
    assert (data.loci[0].marker, data.loci[0].unphased.tolist()) == ("snp", [[0, 0], [0, 1]])


@pytest.mark.parametrize("title", ["# Stacks v2.60", "SNPs"])
def test_genepop_snps_can_be_unlinked(write_input, title):
    data = read_loci(
        [write_input(GENEPOP.replace("# Stacks v2.60", title))], None, ReaderOptions(marker="unlinked-snp")
    )
    assert get_contents(data) == {
        "1_3": (["T", "C", "C", "C"], [0, 0, 1, 1]),
        "1_9": (["A", "G"], [0, 0]),
        "2_6": (["A", "A", "A", "T"], [0, 0, 1, 1]),
    }


@pytest.mark.parametrize("names", [["Pop-1", "Pop-2"], ["pop 3", "L2"], ["L1", "POP.7"]])
def test_genepop_loci_may_be_named_like_pop(write_input, names):
    text = "Pop study\n" + "\n".join(names) + "\nPop\nn_1, 1012 2020\nPop\ns_1, 1213 2122\n"
    data = read_loci([write_input(text)], None, ReaderOptions(repeat_lengths=1))
    assert ([locus.name for locus in data.loci], data.populations) == (names, ("n", "s"))


STRUCTURE_ROWS = "".join(f"fish{index // 2}\t1\t{120 + index}\t-9\t200\n" for index in range(6))


@pytest.mark.parametrize("command", ["check", "demes", "tree", "run"])
@pytest.mark.parametrize(
    ("text", "name"),
    [
        ('# note\n[Profile]\n  Title="fish"\n  NbSamples=1\n  DataType=DNA\n[Data]\n', "Arlequin"),
        (">a    ACGT\n>b    ACTT\n//      - |1|\n", "pyRAD or ipyrad"),
        ("a    ACGT\nb    ACTT\n//     * |0|\n", "pyRAD or ipyrad"),
        ("11\t12\t13\n" + STRUCTURE_ROWS, "STRUCTURE"),
        (STRUCTURE_ROWS, "STRUCTURE"),
        (">CLocus_1\nACGT\n>CLocus_2\nACTT\n>CLocus_3\nACTA\n", "Stacks FASTA file of consensus"),
        ("CLUSTAL W (1.83) multiple sequence alignment\n\na ACGT\nb ACTT\n", "Clustal"),
    ],
)
def test_unsupported_formats_are_named(write_input, capsys, monkeypatch, tmp_path, command, text, name):
    monkeypatch.chdir(tmp_path)
    assert execute_command([command, str(write_input(text))]) == 2
    message = " ".join(capsys.readouterr().err.split())
    assert name in message and "does not read yet" in message


def test_a_population_map_passed_as_data_is_identified(write_input):
    with pytest.raises(InputError, match="this is a population map"):
        phydeme.check(write_input("SampleID\tIndID\tPopID\n1\t19-01\tNorth\n2\t19-02\tSouth\n"))
