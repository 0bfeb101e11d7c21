"""Phase, dates, subsets, the four-gamete test, Genepop files, and the merging of files."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from phydeme.config.reader_options import ReaderOptions
from phydeme.data.alignment import Alignment
from phydeme.data.loci import Locus
from phydeme.errors import InputError
from phydeme.formats.alignment.rows import format_sequences
from phydeme.formats.loci import read_loci
from phydeme.formats.loci_in_memory import build_loci_from_sequences
from phydeme.formats.migrate.infile_output import format_dates
from phydeme.formats.populations.model_fit import has_four_gametes

DIPLOID_INFILE = "2 2\n(s4) (s2)\n2 A\nx         ARYN AR\ny         AGCB AA\n1 B\nz         WGCT AG\n"
GENEPOP_TEXT = """A title, with a comma
D1
T2
Pop
north_1 , 100102 150153
north_2 , 104106 000000
north_3 , 108110 156159
POP
south1, 112114 162165
south2, 116118
  168171
south3, 120000 174177
"""


@pytest.fixture(scope="session")
def loci_reader(write_input):
    def read_texts(*texts, population_map=None, **options):
        files = [write_input(text, f"data{index}") for index, text in enumerate(texts)]
        return read_loci(
            files,
            write_input(population_map) if isinstance(population_map, str) else population_map,
            ReaderOptions(**options),
        )

    return read_texts


def format_rows(locus):
    return format_sequences(locus.alignment)


def test_a_diploid_row_is_split_into_two_gene_copies(loci_reader):
    diploid_locus, haploid_locus = loci_reader(DIPLOID_INFILE, ploidy=2, inheritance="1,0.25").loci
    assert format_rows(diploid_locus) == ["AACN", "AGTN", "AGCB", "AGCB", "AGCT", "TGCT"]
    assert (diploid_locus.unphased.tolist(), diploid_locus.populations.tolist()) == (
        [[0, 1], [0, 2], [4, 0]],
        [0, 0, 0, 0, 1, 1],
    )
    assert (format_rows(haploid_locus), haploid_locus.unphased) == (["AR", "AA", "AG"], None)
    assert len(loci_reader(DIPLOID_INFILE, ploidy=2, inheritance=(4, 1)).loci[1].populations) == 3


def test_a_locus_without_heterozygotes_is_diploid_if_another_locus_has_them(loci_reader):
    assert len(loci_reader(DIPLOID_INFILE.replace("AR\n", "AA\n"), ploidy=2).loci[1].populations) == 6


def test_rows_are_unchanged_without_ploidy_or_heterozygotes(loci_reader):
    uncertain_data = loci_reader(DIPLOID_INFILE)
    phased_data = loci_reader(DIPLOID_INFILE.translate(str.maketrans("RYW", "ACT")), ploidy=2)
    assert (format_rows(uncertain_data.loci[0])[0], len(phased_data.loci[0].populations)) == ("ARYN", 3)
    assert "--ploidy 2" in uncertain_data.notes[0] and "phased haplotype" in phased_data.notes[0]


def test_named_pairs_retain_their_phase_within_a_block(loci_reader):
    text = "1 1\n(s3 s3)\n3 A\nx:1       GCA TAY\ny:1       ACA CAC\nx:2       ATA CAY\n"
    (locus,) = loci_reader(text, ploidy=2).loci
    assert (locus.alignment.taxa, format_rows(locus)) == (
        ("x:1", "x:2", "y:1"),
        ["GCACAC", "ATATAT", "ACACAC"],
    )
    assert locus.unphased.tolist() == [[0, 3], [0, 5]]


def test_subsampling_retains_both_copies_of_an_individual(loci_reader):
    full_locus = loci_reader(DIPLOID_INFILE, ploidy=2).loci[0]
    retained_names = set()
    for seed in range(8):
        locus, repeated_locus = (
            loci_reader(DIPLOID_INFILE, ploidy=2, subset=1, subset_seed=seed).loci[0] for _ in range(2)
        )
        name = locus.alignment.taxa[0]
        assert locus.alignment.taxa == repeated_locus.alignment.taxa == (name, name, "z", "z")
        assert format_rows(locus)[:2] == format_rows(full_locus)[2 * "xy".index(name) :][:2]
        expected_unphased = [[0, 1], [0, 2], [2, 0]] if name == "x" else [[2, 0]]
        assert locus.unphased.tolist() == expected_unphased
        retained_names.add(name)
    assert retained_names == {"x", "y"}
    assert loci_reader(GENEPOP_TEXT, subset=2).loci[1].populations.tolist() == [0] * 4 + [1] * 4


@given(st.integers(0, 10_000))
def test_four_gamete_test_matches_brute_force_over_site_pairs(seed):
    rng = np.random.default_rng(seed)
    masks = rng.choice(np.array([1, 2, 4, 15], np.uint8), (7, 5), p=[0.6, 0.3, 0.03, 0.07])
    columns = [column for column in masks.T.tolist() if len(set(column) - {15}) == 2]
    gamete_sets = (
        {gamete for gamete in zip(*column_pair, strict=True) if 15 not in gamete}
        for column_pair in combinations(columns, 2)
    )
    locus = Locus("", Alignment(("x",) * 7, masks), np.zeros(7, np.int32))
    assert has_four_gametes(locus) == any(len(gametes) == 4 for gametes in gamete_sets)


def test_four_gametes_are_reported_unless_phase_could_explain_them(loci_reader):
    text = "1 1\n4\n4 A\na         AATT\nb         ACTT\nc         CATT\nd         CCTT\n"
    assert "1 of 1 loci fail the four-gamete test (locus1)" in loci_reader(text).notes[0]
    assert "four-gamete" not in str(loci_reader(text.replace("CCTT", "MMTT"), ploidy=2).notes)


def test_snps_accepted_as_sequence_produce_a_warning(loci_reader):
    fasta = ">a\nAAAAAA\n>b\nCCCCCC\n"
    population_map = {"a": "A", "b": "A"}
    assert "--marker snp" in loci_reader(fasta, population_map=population_map).notes[0]
    data = loci_reader(fasta, population_map=population_map, marker="unlinked-snp")
    assert ([locus.marker for locus in data.loci], data.notes) == (["snp"] * 6, ())


@pytest.mark.parametrize(
    "option", [{"marker": "allozyme"}, {"repeat_lengths": 2}, {"migrate_model": "JC"}, {"window": 5}]
)
def test_options_that_have_no_effect_are_rejected(loci_reader, option):
    with pytest.raises(InputError, match=next(iter(option)).replace("_", "-")):
        loci_reader(">a\nAC\n>b\nAT\n", population_map={"a": "A", "b": "A"}, **option)


@pytest.mark.parametrize(
    ("text", "ages"),
    [
        ("2 2 title\n2 A\nx         0\ny         1e3\n1 B\nz         20.5\n", [0, 1000, 20.5]),
        ("# remark\nF 2 2\n2 A\nx 2020\nw 1900\ny\t1020\n\n1 B\nz 1999,5\n", [0, 1000, 20.5]),
        ("z 3\ny 2\nx 1\n", [0, 1, 2]),
    ],
)
def test_date_file_layouts_are_parsed(loci_reader, write_input, text, ages):
    data = loci_reader(DIPLOID_INFILE, dates=write_input(text), ploidy=2)
    assert [locus.ages[::2].tolist() for locus in data.loci] == [ages, ages]


@given(
    st.lists(st.floats(0, 1e6), min_size=3, max_size=3), st.sampled_from(["z", "x", "a long name 2", "12"])
)
def test_dates_round_trip(loci_reader, write_input, ages, name):
    text = DIPLOID_INFILE.replace("z         ", name + "\t")
    data = loci_reader(text)
    dated_data = replace(data, loci=tuple(replace(locus, ages=np.array(ages)) for locus in data.loci))
    assert loci_reader(text, dates=write_input(format_dates(dated_data))).loci[1].ages.tolist() == [
        age - min(ages) for age in ages
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("t\nx 1\ny 2\n", "no date for 'z'"),
        ("t\nx 1\nx 2\n", "line 3: .* two dates"),
        ("t\nx old\n", "line 2: 'old'"),
    ],
)
def test_invalid_date_files_raise_input_error(loci_reader, write_input, text, message):
    with pytest.raises(InputError, match=message):
        loci_reader(DIPLOID_INFILE, dates=write_input(text))


def test_ages_are_read_from_the_population_map(loci_reader):
    def read_ages(population_map, **options):
        return loci_reader(">a\nAC\n>b\nAT\n", population_map=population_map, **options).loci[0].ages

    population_map = "sample;Age;population\na;10;A\nb;0,5;A\nc;?;B\n"
    assert read_ages(population_map, date_unit="generations").tolist() == [10, 0.5]
    assert read_ages(population_map) is None
    calendar_map = "sample,population,date\na,A,2001-01-01\nb,A,1990.5\n"
    assert read_ages(calendar_map, clock_prior="uniform(0,1)").tolist() == [0, 10.5]
    for text, unit, message in [
        (calendar_map, "generations", "holds years"),
        (calendar_map.replace("2001-01-01", "36892"), "years", "line 2: 36892 is not a year"),
        (calendar_map.replace("2001-01-01", "01/02/2001"), "years", "line 2: '01/02/2001' is not a date"),
        (population_map.replace("10", "1,500"), "years", "line 2: '1,500' is not an age"),
    ]:
        with pytest.raises(InputError, match=message):
            read_ages(text, date_unit=unit)


def test_genepop_repeat_lengths_are_inferred(loci_reader):
    for text in (GENEPOP_TEXT, GENEPOP_TEXT.replace("D1\nT2", "D1, T2")):
        data = loci_reader(text)
        assert (data.populations, [locus.name for locus in data.loci]) == (("north", "south"), ["D1", "T2"])
        assert [locus.alignment.values.tolist() for locus in data.loci] == [
            list(range(50, 61)),
            list(range(50, 60)),
        ]
        assert data.loci[1].populations.tolist() == [0] * 4 + [1] * 6
        assert "repeats of 2 and 3 bases" in data.notes[0] and "inferred" in data.notes[1]


def test_two_digit_genepop_alleles_require_a_marker_option(loci_reader):
    text = "title\na\nb\npop\nx, 0102 07\ny, 0300 09\npop\nx, 0404 00\n"
    with pytest.raises(InputError, match="--repeat-lengths 1 for counts"):
        loci_reader(text)
    data = loci_reader(text, repeat_lengths=1)
    assert [locus.alignment.values.tolist() for locus in data.loci] == [[1, 2, 3, 4, 4], [7, 9]]
    assert data.populations == ("pop1", "pop2")
    assert loci_reader(text, marker="allozyme").loci[1].alignment.values.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (GENEPOP_TEXT.replace("104106 ", ""), "line 6: sample 'north_2' has 1 genotypes"),
        (GENEPOP_TEXT.replace("104106", "98106"), "line 6: .* leading zeros"),
        (GENEPOP_TEXT.replace("POP", "Population 2"), "line 8: expected 'Pop'"),
    ],
)
def test_invalid_genepop_files_raise_input_error(loci_reader, text, message):
    with pytest.raises(InputError, match=message):
        loci_reader(text)


def test_repeat_length_is_not_inferred_from_few_alleles(loci_reader):
    rows = "".join(
        f"x, {100 + 4 * index}{102 + 4 * index} {150 + 6 * index}{153 + 6 * index} 200204\n"
        for index in range(9)
    )
    with pytest.raises(InputError, match=r"repeat at c\. Check and pass --repeat-lengths 2,3,4"):
        loci_reader("title\na,b,c\npop\n" + rows)


@given(
    st.lists(st.tuples(st.integers(0, 98), st.integers(0, 98)), min_size=1, max_size=8),
    st.sampled_from([2, 3]),
)
def test_genepop_repeat_counts_round_trip(loci_reader, genotypes, digit_count):
    rows = "".join(
        f"x, {first_allele:0{digit_count}}{second_allele:0{digit_count}}\n"
        for first_allele, second_allele in genotypes
    )
    (locus,) = loci_reader(f"title\nlocus\nPop\n{rows}", repeat_lengths=1).loci
    assert locus.alignment.values.tolist() == [allele for pair in genotypes for allele in pair if allele]


def test_files_are_merged_by_population_name(loci_reader):
    infile = DIPLOID_INFILE.replace("2 A", "2 South").replace("1 B", "1 North")
    data = loci_reader(infile, GENEPOP_TEXT, ">a\nAC\n>b\nAT\n", population_map={"a": "north", "b": "north"})
    assert data.populations == ("South", "North")
    assert [locus.marker[:3] for locus in data.loci] == ["seq", "seq", "mic", "mic", "seq"]
    assert [locus.populations.tolist() for locus in data.loci[3:]] == [[1] * 4 + [0] * 6, [1, 1]]
    assert [locus.name for locus in loci_reader(infile, infile, ploidy=1).loci][1:3] == [
        "data0:locus2",
        "data1:locus1",
    ]
    with pytest.raises(InputError, match="population 'north' is not among"):
        loci_reader(DIPLOID_INFILE, GENEPOP_TEXT)


def test_a_population_map_reassigns_genepop_samples(loci_reader):
    population_map = {f"{name}{number}": f"P{number}" for name in ("north_", "south") for number in (1, 2, 3)}
    assert loci_reader(GENEPOP_TEXT, population_map=population_map).loci[1].populations.tolist() == [
        0,
        0,
        2,
        2,
        0,
        0,
        1,
        1,
        2,
        2,
    ]
    with pytest.raises(InputError, match="lacks 'north_2'"):
        loci_reader(GENEPOP_TEXT, population_map={"north_1": "A"})


def test_snps_are_rejected_as_sequence_but_saturated_sequences_are_accepted(write_input):
    rng = np.random.default_rng(1)
    population_map = dict.fromkeys("abcdefgh", "A")

    def read_columns(columns, **options):
        rows = map("".join, zip(*columns, strict=True))
        text = "".join(f">{name}\n{row}\n" for name, row in zip(population_map, rows, strict=True))
        return read_loci([write_input(text)], population_map, ReaderOptions(**options))

    snps = [rng.permutation(list(rng.choice(["AAAAAAGG", "CCCCCCCY"]))) for _ in range(50)]
    with pytest.raises(InputError, match=r"50 of 50 sites have two bases.*--marker snp"):
        read_columns(snps)
    with pytest.raises(InputError, match="50 of 60 sites have two bases"):
        read_columns(snps + [["A"] * 8] * 10)
    for marker in ("snp", "sequence"):
        assert read_columns(snps, marker=marker).loci[0].marker == marker
    assert "50 of 50 sites vary" in read_columns(rng.choice(list("ACGT"), (50, 8))).notes[0]


def test_one_snp_locus_among_sequence_loci_is_rejected():
    with pytest.raises(InputError, match="50 of 50 sites of locus"):
        build_loci_from_sequences(
            {"sequence": {"a": "A" * 900, "b": "A" * 900}, "snps": {"a": "A" * 50, "b": "G" * 50}},
            {"a": "A", "b": "A"},
            ReaderOptions(),
        )
