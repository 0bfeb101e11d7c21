"""Partition files as IQ-TREE, RAxML-NG and MrBayes users write them."""

import pytest

from phydeme.config.substitution_model import parse_model
from phydeme.errors import InputError
from phydeme.formats.mrbayes.partition_files import read_partitions

CHARSETS = "charset x = 1-4;\ncharset y = 5-9;\n"


@pytest.fixture
def read_file(write_input):
    return lambda text: read_partitions(
        write_input(text), 9, lambda spec: parse_model(spec, None), "in/genes.phy"
    )


def format_sets_block(commands):
    return f"#nexus\nbegin sets;\n{commands}\nend;"


@pytest.mark.parametrize(
    ("spec", "expected_spec"),
    [
        ("GTR+FC+G", "GTR+F+G4"),
        ("gtr+fe+io+g8m+b", "SYM+I+G8"),
        ("HKY+FU{0.4/0.1/0.2/0.3}+IU{0.2}+G4m{0.7}", "HKY+F{.4,.1,.2,.3}+I{.2}+G4{.7}"),
        ("HKY{0.5/2.0}+FO", "HKY{4}"),
        ("TN93{2/4/10}", "TN93{2,5}"),
        ("TN{2,5}", "TN93{2,5}"),
        ("TNe+G4", "TN93+FQ+G4"),
        ("TN93ef{1/2/3}", "TN93{2,3}+FQ"),
        ("BIN+ASC_LEWIS", "GTR2+ASC"),
    ],
)
def test_model_spellings_are_translated(read_file, spec, expected_spec):
    (partition,) = read_file(f"{spec}, gene = 1-9").partitions
    actual, expected = parse_model(partition.model, None), parse_model(expected_spec, None)
    assert vars(actual) | {"family": ""} == vars(expected) | {"family": ""}


def test_typed_charsets_fixed_values_and_initial_rates(read_file):
    commands = """charset x = DNA, 1-4; charset y = data/genes.phy: DNA, 5-7 8-9;
        charpartition mine = HKY{2.5}+F{0.3,0.2,0.2,0.3}: x{1.5}, JC+G4: y{5e-01};"""
    content = read_file(format_sets_block(commands))
    assert [(partition.name, partition.sites, partition.model) for partition in content.partitions] == [
        ("x", "1-4", "HKY{2.5}+F{0.3,0.2,0.2,0.3}"),
        ("y", "5-9", "JC+G4"),
    ]
    assert "rate multipliers are estimated" in content.notes[0]


@pytest.mark.parametrize(
    ("commands", "cause"),
    [
        ("charpartition p = K3Pu: x, TVMe: y;", "K3Pu"),
        ("charpartition p = Q.plant: x, mtZOA: y;", "Q.plant"),
        ("charpartition p = HKY: x, Unheard: y;", "Unheard"),
        ("charpartition p = HKY+R3: x, JC: y;", r"\+R3 is not supported"),
        ("charpartition p = HKY+G4a: x, JC: y;", r"\+G4A is not supported"),
        ("charpartition p = HKY+BU{2}: x, JC: y;", "fixes the partition's rate multiplier"),
        ("charset z = CODON5, 1-9;", "codon data"),
        ("charset z = other.phy: 1-9;", "another alignment, 'other.phy'"),
        ("end; begin mrbayes; lset nst=6;", "'lset' changes"),
    ],
)
def test_unsupported_settings_are_rejected_by_name(read_file, commands, cause):
    with pytest.raises(InputError, match=f"line 5: .*{cause}"):
        read_file(format_sets_block(CHARSETS + commands))


def test_labels_that_are_not_models_are_names(read_file):
    content = read_file(format_sets_block(f"{CHARSETS}charpartition p = COI: x, 16S: y;"))
    assert [(partition.name, partition.model) for partition in content.partitions] == [
        ("COI", "auto"),
        ("16S", "auto"),
    ]


def test_the_active_mrbayes_partition_is_used(read_file):
    text = f"{CHARSETS}charset z = 1-2; partition a = 2: x, y; partition b = 2: z, 3-9; set partition=b;"
    assert [partition.sites for partition in read_file(text).partitions] == ["1 2", "3-9"]
