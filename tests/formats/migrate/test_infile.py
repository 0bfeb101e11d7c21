import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from phydeme.config.reader_options import ReaderOptions
from phydeme.config.substitution_model import parse_model
from phydeme.data.alignment import Alignment
from phydeme.data.loci import DeclaredModel, Loci, Locus
from phydeme.errors import InputError
from phydeme.formats.loci import read_loci
from phydeme.formats.migrate.infile_header import is_infile
from phydeme.formats.migrate.infile_output import format_infile

OLD_LAYOUT = """2 2 title
4 3
2 2 North Sea
x         ACGT
x         ACGA
x         TTC
x         TTG
1 1 South
y         AC?T
y         TAC
"""
NEW_LAYOUT = "2 2\n(s4) (s3)\n2 North Sea\nx         ACGTTTC\nx         ACGATTG\n1 South\ny         AC?TTAC\n"
EXPECTED_CONTENT = [
    ([[1, 2, 4, 8], [1, 2, 4, 1], [1, 2, 15, 8]], [0, 0, 1]),
    ([[8, 8, 2], [8, 8, 4], [8, 1, 2]], [0, 0, 1]),
]


def get_content(loci):
    return [(locus.alignment.masks.tolist(), locus.populations.tolist()) for locus in loci.loci]


@pytest.mark.parametrize(
    "text",
    [
        OLD_LAYOUT,
        "# comment\ns " + OLD_LAYOUT.replace("2 2 North", "# comment\n\n2 North"),
        OLD_LAYOUT.replace(" " * 9, " "),
        OLD_LAYOUT.replace(" " * 9, "\t"),
        OLD_LAYOUT.replace(" " * 9, "_a_very_long_name "),
        OLD_LAYOUT.replace(" " * 9, " GATTACA1"),
        OLD_LAYOUT.replace("ACGT", "AC\nGT").replace("AC?T", "\nA C?\nT"),
        OLD_LAYOUT.replace("4 3", "(s4), (s3)"),
        NEW_LAYOUT,
        NEW_LAYOUT.replace("(s4)", "(s1 s3)"),
        NEW_LAYOUT.replace("(s4)", "(s1 s3)").replace("2 2", "2 3"),
    ],
)
def test_equivalent_layouts_parse_to_the_same_loci(write_input, text):
    path = write_input(text)
    loci = read_loci([path], None)
    assert is_infile(text)
    assert loci.populations == ("North Sea", "South")
    assert get_content(loci) == EXPECTED_CONTENT


def test_the_last_part_of_a_split_locus_includes_the_remainder(write_input):
    loci = read_loci([write_input(NEW_LAYOUT.replace("(s4) (s3)", "[2](s7)"))], None)
    assert [locus.alignment.site_count for locus in loci.loci] == [3, 4]


@pytest.mark.parametrize(
    ("declaration", "model"),
    [
        ("JC", "JC"),
        ("K2P 3", "K80{3}"),
        ("F81", "F81+F"),
        ("HKY 4", "HKY{4}+F"),
        ("TN 1.5 3", "TN93{1.5,3}+F"),
    ],
)
def test_a_model_declaration_sets_the_locus_model(write_input, declaration, model):
    loci = read_loci([write_input(NEW_LAYOUT.replace("2 North", f"#$ 2 s {declaration}\n2 North"))], None)
    assert ([locus.model for locus in loci.loci], loci.declared_models) == ([None, model], ())


def test_the_ratio_of_f84_is_that_of_transitions_to_transversions(write_input):
    reader_options = ReaderOptions(migrate_model="F84 2.5", migrate_frequencies=(0.1, 0.2, 0.3, 0.4))
    loci = read_loci(
        [write_input(NEW_LAYOUT.replace("2 North", "#$ 2 s JC\n2 North"))], None, reader_options
    ).loci
    model = parse_model(loci[0].model)
    (a, c, g, t), (kappa,) = model.frequencies, model.rates
    transitions = a * g * (1 + kappa / (a + g)) + c * t * (1 + kappa / (c + t))
    assert transitions / ((a + g) * (c + t)) == pytest.approx(2.5, rel=1e-5)
    assert (a, loci[1].model) == (0.1, "JC")


@pytest.mark.parametrize(
    "lines", [["#$ 1 s GTR"], ["#$ 9 s JC"], ["#$ 1 s JC"], ["#$ 1 s JC", "#$ 2 s K2P 2"], ["#$ 3 s HKY"]]
)
def test_unsupported_model_declarations_are_returned_verbatim(write_input, lines):
    text = NEW_LAYOUT.replace("(s4)", "(s1 s3)").replace("2 North", "\n".join([*lines, "2 North"]))
    expected = tuple(DeclaredModel(line, line_number) for line_number, line in enumerate(lines, 3))
    assert read_loci([write_input(text)], None).declared_models == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("My data\n" + OLD_LAYOUT, "line 1: an infile starts"),
        (OLD_LAYOUT.replace("2 2 title", "1000000000 2"), "line 1: more than 1,000 populations"),
        (OLD_LAYOUT.replace("2 2 title", "2 3"), "line 2: line 1 declares 3 loci"),
        (OLD_LAYOUT.replace("4 3", "5 3"), "line 4: sample 'x' has 4 sites, but line 2 declares 5"),
        (OLD_LAYOUT.replace("2 2 North", "2 3 North"), "line 3: .* declares 5 rows .* only 4"),
        (OLD_LAYOUT.replace("2 2 North", "2 1 North"), "line 3: .* declares 3 rows .* line 7 holds more"),
        (OLD_LAYOUT.replace("ACGA", "AC!A"), "line 5: .* unknown character '!'"),
        (OLD_LAYOUT.replace("South", "North Sea"), "line 8: a second population"),
        (NEW_LAYOUT.replace("(s4)", "[2r1](s4)"), "line 2: .* not a supported locus specification"),
        (NEW_LAYOUT.replace("(s4)", "[999999999](s4)"), "line 2: more than 1,000,000 loci"),
        ("1 1\n4\n1 a\nx         ACGT\n", "locus 1 has fewer than 2"),
    ],
)
def test_invalid_infiles_are_rejected_with_the_cause(write_input, text, message):
    with pytest.raises(InputError, match=message):
        read_loci([write_input(text)], None)


@pytest.mark.parametrize(
    "text", ["2 4\na ACGT\nb ACGT\n", "2 4\n1 ACGT\n2 ACGT\n", "2 4\n1\nACGT\n2\nACGT\n"]
)
def test_phylip_is_not_detected_as_an_infile(text):
    assert not is_infile(text)


@given(st.data())
def test_formatted_infiles_round_trip(write_input, data):
    names = st.from_regex(r"[A-Za-z0-9_]{1,8}( ?[A-Za-z0-9_]{1,8})?", fullmatch=True)
    populations = data.draw(st.lists(names, min_size=1, max_size=4, unique=True))
    loci = []
    for _ in range(data.draw(st.integers(1, 3))):
        population_indices = sorted(
            data.draw(st.lists(st.integers(0, len(populations) - 1), min_size=2, max_size=6))
        )
        rng = np.random.default_rng(data.draw(st.integers(0, 1000)))
        masks = rng.integers(1, 16, (len(population_indices), rng.integers(1, 60)), np.uint8)
        loci.append(
            Locus(
                "",
                Alignment(tuple(data.draw(names) for _ in population_indices), masks),
                np.array(population_indices),
            )
        )
    expected = Loci(tuple(populations), tuple(loci))
    actual = read_loci([write_input(format_infile(expected))], None, ReaderOptions(ploidy=1))
    assert actual.populations == expected.populations
    assert get_content(actual) == get_content(expected)
    assert [locus.alignment.taxa for locus in actual.loci] == [locus.alignment.taxa for locus in loci]


def test_formatting_variants_parse_like_the_base_file(reference_data):
    base = read_loci([reference_data / "messy/base.infile"], None)
    variant_paths = [
        *(reference_data / "messy/same").iterdir(),
        reference_data / "messy/valid/new_split.infile",
    ]
    assert len(variant_paths) > 10
    for path in variant_paths:
        loci = read_loci([path], None)
        assert (loci.populations, get_content(loci)) == (base.populations, get_content(base)), path


def test_incorrect_counts_are_rejected(reference_data):
    paths = list((reference_data / "messy/refuse").iterdir())
    assert len(paths) > 10
    for path in paths:
        with pytest.raises(InputError, match=r"line \d+: .*(declares|empty)"):
            read_loci([path], None)


@pytest.mark.parametrize(
    ("name", "population_count", "locus_count"),
    [
        ("demes/three_pop_100.infile", 3, 100),
        ("exact/pairs.infile", 2, 150),
        ("messy/valid/ghost.infile", 2, 2),
        ("messy/valid/new_linked.infile", 2, 1),
        ("migrate/reef/ajaponicus_trimmed_renamedmigrate2.mig", 4, 1),
        ("migrate/stacks/infile", 1, 100),
        ("migrate/tutorial/infile", 3, 10),
        ("migrate/v3/infile.seq", 4, 2),
        ("migrate/v5/twoswisstowns", 2, 3),
    ],
)
def test_reference_infiles_have_the_expected_dimensions(reference_data, name, population_count, locus_count):
    actual = read_loci([reference_data / name], None)
    assert (len(actual.populations), len(actual.loci)) == (population_count, locus_count)
