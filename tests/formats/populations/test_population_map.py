"""Parsing of population maps."""

import csv
from io import StringIO

import pytest
from hypothesis import given
from hypothesis import strategies as st

from phydeme.errors import InputError
from phydeme.formats.populations.population_map import read_population_map

SAMPLES = ["s1", "s2", "s3"]


@pytest.mark.parametrize(
    "text",
    [
        "s1,North\ns2,South\ns3,North\n",
        "Samples, spring 2020;;\n;;\nSample;Population;\ns1;North;\n;;\ns2; South ;\ns3;North;\n",
        "s1\tNorth\tx\ns2\tSouth\ty\ns3\tNorth\tz\n",
        "# remark\n  s1   North\ns2\tSouth\n\ns3 North",
        '"","id","depth","Pop ID"\n"1","s1","1,5","North"\n"2","s2","2","South"\n"3","s3","","North"\n',
        "where,who\nNorth,s1\nSouth,s2\nNorth,s3\n",
        "id sex population\ns1 f North\ns2 f South\ns3 m North\n",
        "s0,West\ns1,North\ns2,South\ns3,North\ns1,North\ns9,East\n",
    ],
)
def test_table_layouts_give_the_same_map(write_input, text):
    population_map = read_population_map(write_input(text), SAMPLES)
    assert population_map.populations == ("North", "South")
    assert population_map.population_indices == {"s1": 0, "s2": 1, "s3": 0}


def test_a_dash_declares_an_unsampled_population(write_input):
    assert read_population_map(write_input("-,Ghost\ns1,A\n-,Lost\n"), ["s1"]).populations == (
        "Ghost",
        "A",
        "Lost",
    )
    assert read_population_map({"s1": "A", "-": "Ghost"}, ["s1"]).populations == ("A", "Ghost")


def test_a_fasta_description_need_not_be_in_the_map(write_input):
    assert read_population_map(write_input("s1,A\ns2,B\n"), ["s1 COI gene", "s2"]).population_indices == {
        "s1 COI gene": 0,
        "s2": 1,
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no row holds a sample"),
        ("# A,s1\n", "no row holds a sample"),
        ("s1,A\ns2,B\n", "lacks 's3'"),
        ("s1,A\ns2,\ns3,A\n", "line 2: sample 's2' has no population"),
        ("s1,A\ns2,B\ns3,A\ns1,B\n", "line 4: sample 's1' is in both"),
        ("s1,North\ns2,north\ns3,B\n", "line 2: .* differ only in letter case"),
        ("s1,A\ns2,B\ns3,A\n,Ghost\n", "line 4: population 'Ghost' has an empty sample cell"),
        ("s1 North Sea\ns2 North Cape\ns3 North Sea\n", "column is ambiguous"),
        ("sample pop sex\ns1 North Sea f\ns2 South f\ns3 South m\n", "line 2: this row has 4 fields"),
        ("id,sex,island\ns1,f,A\ns2,f,B\ns3,m,A\n", "column is ambiguous"),
        ("id,population,depth\ns1,,1\ns2,,2\ns3,,2\n", "line 2: sample 's1' has no population"),
        ("id,depth\ns1,1.5\ns2,2\ns3,2\n", "column is ambiguous"),
        ("s1,1.5,A\ns2,1.5,B\ns3,2.5,A\n", "column is ambiguous"),
    ],
)
def test_invalid_tables_raise_input_error(write_input, text, message):
    with pytest.raises(InputError, match=message):
        read_population_map(write_input(text), SAMPLES)


@given(
    st.dictionaries(
        st.from_regex(r"s[a-z0-9,;\" é]{0,8}[0-9]", fullmatch=True),
        st.from_regex(r"P([a-z,;\"ü] ?){0,4}[a-z]", fullmatch=True),
        min_size=2,
    ),
    st.sampled_from(",;\t"),
    st.booleans(),
)
def test_csv_round_trip_preserves_the_mapping(write_input, mapping, separator, has_header):
    text = StringIO()
    writer = csv.writer(text, delimiter=separator)
    if has_header:
        writer.writerow(("sample", "population"))
    writer.writerows(mapping.items())
    population_map = read_population_map(write_input(text.getvalue()), mapping)
    indices = population_map.population_indices
    assert {sample: population_map.populations[index] for sample, index in indices.items()} == mapping


def test_an_empty_sample_list_is_rejected(write_input):
    with pytest.raises(InputError, match="no sample with a genotype"):
        read_population_map(write_input("s1,A\n"), [])
