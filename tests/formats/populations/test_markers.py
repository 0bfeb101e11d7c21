"""Microsatellites, allozymes, SNPs and HapMap counts in infiles."""

import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from phydeme.config.reader_options import ReaderOptions
from phydeme.data.alignment import Alignment
from phydeme.data.loci import ALLOZYME, MICROSATELLITE, SEQUENCE, SNP, Alleles, Loci, Locus
from phydeme.data.stored import compute_data_digest, pack_data, unpack_data
from phydeme.errors import InputError
from phydeme.formats.loci import read_loci
from phydeme.formats.migrate.infile_output import format_infile
from phydeme.mcmc.checkpoints.file_format import read_checkpoint, write_checkpoint

MICROSATELLITE_INFILE = """2 2 . title
2 North Sea
first     10.11 20.20
second    12.? 21
1 South
third     0.14 22.23
"""
HAPMAP_INFILE = "2 2\n4 a\n100 G 3 C 1 4\n200 A 0 T 2 2\n2 b\n100 C 1 G 1 2\n200 A 2 T 0 2\n"


@pytest.fixture
def loci_reader(write_input):
    return lambda text, **options: read_loci([write_input(text)], None, ReaderOptions(**options))


def get_allele_values(data):
    return [locus.alignment.values.tolist() for locus in data.loci]


@pytest.mark.parametrize(
    "text",
    [
        MICROSATELLITE_INFILE,
        "m " + MICROSATELLITE_INFILE.replace(".", "/"),
        MICROSATELLITE_INFILE.replace(" . title", ""),
        MICROSATELLITE_INFILE.replace("     ", " ").replace("    ", "\t"),
        MICROSATELLITE_INFILE.replace("first     ", "Lion Lion1").replace("second    ", "a_long_name_2 "),
        MICROSATELLITE_INFILE.replace("first    ", "1").replace("third    ", "3"),
        MICROSATELLITE_INFILE.replace("10.11 ", "010.011\n"),
        MICROSATELLITE_INFILE.replace("title", "\n(m1) (m1)"),
        MICROSATELLITE_INFILE.replace("title", "\n#@M 1"),
    ],
)
def test_microsatellite_layouts_give_the_same_loci(loci_reader, text):
    data = loci_reader(text)
    assert data.populations == ("North Sea", "South")
    assert get_allele_values(data) == [[10, 11, 12, 14], [20, 20, 21, 21, 22, 23]]
    assert [locus.populations.tolist() for locus in data.loci] == [[0, 0, 0, 1], [0, 0, 0, 0, 1, 1]]
    assert {locus.marker for locus in data.loci} == {MICROSATELLITE}


@pytest.mark.parametrize(("letter", "model"), [("", None), ("b ", "brownian"), ("M ", "stepwise")])
def test_the_datatype_letter_selects_the_mutation_model(loci_reader, letter, model):
    assert loci_reader(letter + MICROSATELLITE_INFILE).loci[0].model == model


def test_single_alleles_are_haploid_unless_the_locus_has_diploid_genotypes(loci_reader):
    assert get_allele_values(loci_reader("m 1 2 .\n2 a\nx 10 20.21\ny 11 22\n")) == [
        [10, 11],
        [20, 21, 22, 22],
    ]
    assert get_allele_values(loci_reader("m 1 1\n2 a\nx 10\ny 11\n")) == [[10, 11]]


def test_fragment_lengths_are_rounded_to_the_nearest_repeat_count(loci_reader):
    text = "1 2 .\n#@M 2 4\n3 a\nx 121.123 201.205\ny 121.124 201.204\nz 125.0 202.203\n"
    data = loci_reader(text)
    assert get_allele_values(data) == [[60, 61, 60, 61, 62], [50, 51, 50, 51, 50, 50]]
    assert "locus1 (1 of 5 copies: 124) and locus2 (3 of 6 copies: 202, 203 and 204)" in data.notes[-1]
    assert get_allele_values(
        loci_reader(text.replace("#@M 2 4\n", ""), repeat_lengths="2,4")
    ) == get_allele_values(data)


def test_undeclared_fragment_lengths_are_rejected(loci_reader):
    text = "1 2 .\n8 a\n" + "".join(
        f"x {100 + 4 * index}.{102 + 4 * index} {150 + 3 * index}.150\n" for index in range(8)
    )
    with pytest.raises(InputError, match="look like fragment lengths, with repeats of 2 and 3 bases"):
        loci_reader(text)
    assert get_allele_values(loci_reader(text, repeat_lengths=1))[0][:3] == [100, 102, 104]


def test_allozyme_labels_are_numbered_in_order(loci_reader):
    expected = [[0, 1, 1, 1], [0, 0, 1]]
    assert get_allele_values(loci_reader("1 2\n2 a\nx         ab FF\ny         b S?\n")) == expected
    assert (
        get_allele_values(loci_reader("a 1 2 /\n2 a\nx         90/100 fast/fast\ny         100/100 slow/?\n"))
        == expected
    )
    assert (
        get_allele_values(loci_reader("1 2\n2 a\nx         12 11\ny         22 2?\n", marker="allozyme"))
        == expected
    )
    assert loci_reader(MICROSATELLITE_INFILE, marker="allozyme").loci[0].marker == ALLOZYME


def test_snps_are_parsed_as_linked_or_unlinked(loci_reader):
    body = " 1 1\n3\n2 a\nx         ACG\ny         ATT\n"
    for data in (
        loci_reader("n" + body),
        loci_reader(body, marker="snp"),
        loci_reader(body.replace("3", "(n1 n2)")),
    ):
        assert [(locus.marker, locus.alignment.site_count) for locus in data.loci] == [(SNP, 3)]
    assert [locus.alignment.masks.tolist() for locus in loci_reader("u" + body).loci] == [
        [[1], [1]],
        [[2], [8]],
        [[4], [8]],
    ]


def test_hapmap_counts_expand_to_gene_copies(loci_reader):
    loci = loci_reader(HAPMAP_INFILE).loci
    assert [(locus.name, locus.marker) for locus in loci] == [("100", SNP), ("200", SNP)]
    assert [locus.alignment.masks[:, 0].tolist() for locus in loci] == [[4, 4, 4, 2, 2, 4], [8, 8, 1, 1]]
    assert [locus.populations.tolist() for locus in loci] == [[0, 0, 0, 0, 1, 1], [0, 0, 1, 1]]
    assert loci_reader(HAPMAP_INFILE.replace("2 2\n4 a", "3 2\n0 ghost\n4 a")).loci[
        1
    ].populations.tolist() == [1, 1, 2, 2]


def test_one_row_can_contain_several_marker_types(loci_reader):
    loci = loci_reader(
        "1 4\n(cytb=s4) (b1) (n1) (s2)\n2 a\nx         AC GT 12 AGG\ny         ACGA 14 C GT\n"
    ).loci
    assert [locus.marker for locus in loci] == [SEQUENCE, MICROSATELLITE, SNP, SEQUENCE]
    assert (loci[0].name, loci[1].model, loci[1].alignment.values.tolist()) == ("cytb", "brownian", [12, 14])
    assert loci[3].alignment.masks.tolist() == [[4, 4], [4, 8]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            MICROSATELLITE_INFILE.replace("10.11 ", ""),
            "line 3: sample 'first' has 1 entries.* 2 loci that line 1",
        ),
        (MICROSATELLITE_INFILE.replace("10.11", "10.1O"), "line 3: .* allele '1O' at locus1"),
        (MICROSATELLITE_INFILE.replace("10.11", "10.11.12"), "line 3: .* not one or two alleles"),
        (MICROSATELLITE_INFILE.replace("2 North", "3 North"), "line 2: .* declares 3 rows .* only 2"),
        (MICROSATELLITE_INFILE.replace("2 North", "1 North"), "line 2: .* line 4 holds more"),
        (MICROSATELLITE_INFILE.replace("2 North", "999999999 North"), "line 2: .* only 2"),
        (MICROSATELLITE_INFILE.replace("2 2 .", "2 1000000000 ."), "line 1: more than 1,000,000 loci"),
        (MICROSATELLITE_INFILE.replace("title", "\n#@M 2 2 2"), "line 2: #@M takes"),
        (MICROSATELLITE_INFILE.replace("title", "\n(m1 m1)"), "line 2: .* links a microsatellite"),
        ("1 1\n2 a\nx         12\ny         11\n", "Pass --marker microsatellite or --marker allozyme"),
        (HAPMAP_INFILE.replace("1 4", "1 5"), "line 3: the counts 3 and 1 do not add up to 5"),
        (HAPMAP_INFILE.replace("100 C", "101 C"), "line 6: other populations have SNP 100"),
        (HAPMAP_INFILE.replace("200 A 0 T 2 2\n", ""), "line 2: the header declares 2 SNPs"),
        (HAPMAP_INFILE.replace("3 C 1 4", "999999998 C 1 999999999"), "line 3: more than 20,000,000 copies"),
        ("h 1 1\n2 a\nrs12 A/G chr1 100 + AG GG\n", "line 3: .* rows of genotypes are not read"),
    ],
)
def test_invalid_infiles_raise_input_error(loci_reader, text, message):
    with pytest.raises(InputError, match=message):
        loci_reader(text)


def list_gene_copies(locus):
    alignment = locus.alignment
    states = alignment.values if isinstance(alignment, Alleles) else alignment.masks
    return locus.marker, sorted(zip(locus.populations.tolist(), alignment.taxa, states.tolist(), strict=True))


@given(st.data())
def test_every_marker_round_trips_through_infile_and_checkpoint(write_input, data):
    name_strategy = st.sampled_from(["a", "7", "b c", "ten_long_1", "a_longer_name2"])
    markers = data.draw(
        st.lists(st.sampled_from([SEQUENCE, SNP, MICROSATELLITE, ALLOZYME]), min_size=1, max_size=3)
    )
    loci = []
    for marker in markers:
        population_indices = data.draw(st.lists(st.integers(0, 2), min_size=2, max_size=6))
        row_count = len(population_indices)
        rng = np.random.default_rng(data.draw(st.integers(0, 1000)))
        taxa = tuple(data.draw(name_strategy) for _ in range(row_count))
        alignment = Alignment(taxa, rng.integers(1, 16, (row_count, rng.integers(1, 9)), np.uint8))
        if marker in (MICROSATELLITE, ALLOZYME):
            allele_values = rng.integers(8, 12, row_count, np.int32)
            if marker == ALLOZYME:
                allele_values = np.unique_inverse(allele_values)[1].astype(np.int32)
            alignment = Alleles(taxa, allele_values)
        loci.append(Locus("", alignment, np.array(population_indices, np.int32), marker))
    original_data = Loci(("A", "B b", "C"), tuple(loci))
    expected_copies = list(map(list_gene_copies, loci))
    parsed_data = read_loci([write_input(format_infile(original_data))], None, ReaderOptions(ploidy=1))
    assert list(map(list_gene_copies, parsed_data.loci)) == expected_copies
    buffer = io.BytesIO()
    write_checkpoint(buffer, pack_data(parsed_data))
    restored_data = unpack_data(read_checkpoint(write_input(buffer.getvalue())))
    assert list(map(list_gene_copies, restored_data.loci)) == expected_copies
    assert restored_data.notes == parsed_data.notes
    assert compute_data_digest(restored_data) == compute_data_digest(original_data)


def test_the_digest_is_stable_and_depends_on_marker_and_phase():
    alignment = {"taxa": ["a", "b"], "masks": np.array([[1, 2], [1, 4]], np.uint8), "kinds": None}
    alignment |= {"state_counts": None}
    locus = {"name": "one", "alignment": alignment, "populations": np.zeros(2, np.int32)}
    locus |= {"marker": "sequence", "model": None, "unphased": None, "ages": None, "blocks": []}
    packed_data = {"populations": ["A"], "loci": [locus], "declared_models": [], "notes": []}
    digest = compute_data_digest(unpack_data(packed_data))
    assert digest == "loci:002886f9c17dfba562643273f2a72808"
    for overrides in ({"marker": SNP}, {"unphased": np.array([[0, 1]])}):
        assert compute_data_digest(unpack_data(packed_data | {"loci": [locus | overrides]})) != digest
