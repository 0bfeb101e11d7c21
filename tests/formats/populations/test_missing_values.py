"""Codes for a missing allele, and for an unknown population."""

import pytest

from phydeme.config.reader_options import ReaderOptions
from phydeme.errors import InputError
from phydeme.formats.loci import read_loci
from phydeme.formats.loci_in_memory import build_loci_from_sequences
from phydeme.formats.populations.population_map import read_population_map


@pytest.fixture
def allele_reader(write_input):
    def read_alleles(datatype_letter, *genotypes):
        rows = "".join(f"s{index:<9}{genotype}\n" for index, genotype in enumerate(genotypes))
        data = read_loci([write_input(f"{datatype_letter} 1 1 . title\n{len(genotypes)} A\n{rows}")], None)
        return data.loci[0].alignment.values.tolist(), data.notes

    return read_alleles


@pytest.mark.parametrize("code", ["999", "9999", "99", "-9", "-99", "-1", "NA", "-"])
def test_microsatellite_codes_are_missing(allele_reader, code):
    values, notes = allele_reader("m", "20.21", f"{code}.{code}", f"22.{code}", "20.20")
    assert values == [20, 21, 22, 20, 20]
    assert notes == (f"The allele {code} is read as a code for missing data.",)


def test_code_values_near_other_allele_sizes_are_retained(allele_reader):
    assert allele_reader("m", "97.98", "99.99")[0] == [97, 98, 99, 99]
    assert allele_reader("m", "998.999", "1000.1001")[0] == [998, 999, 1000, 1001]
    assert allele_reader("m", "70.71", "71.99")[0] == [70, 71, 71, 99]
    assert allele_reader("m", "70.71", "99.99")[0] == [70, 71]


@pytest.mark.parametrize("outlier", ["888.888", "151.1510", "1.1"])
def test_an_outlier_allele_is_rejected(allele_reader, outlier):
    with pytest.raises(InputError, match=r"line 5: sample 's2' .* other alleles are 150 to 153"):
        allele_reader("m", "150.151", "152.153", outlier)


def test_allozyme_codes_are_missing_unless_they_form_heterozygotes(allele_reader):
    for code in ("0", "999", "-9", "NA"):
        assert allele_reader("a", "1.2", f"{code}.{code}", "2.2")[0] == [0, 1, 1, 1]
    assert allele_reader("a", "0.1", "0.0")[0] == [0, 1, 0, 0]


def test_genepop_codes_are_missing(write_input):
    text = "title\nlocus\nPop\na, 020021\nb, 999999\nc, NA\nd, 022999\n"
    (locus,) = read_loci([write_input(text)], None, ReaderOptions(repeat_lengths=1)).loci
    assert locus.alignment.values.tolist() == [20, 21, 22]


def read_map_with_labels(write_input, labels):
    samples = [f"s{index}" for index in range(len(labels.split()))]
    text = "".join(f"{sample},{label}\n" for sample, label in zip(samples, labels.split(), strict=True))
    return read_population_map(write_input(text), samples)


@pytest.mark.parametrize("label", ["NA", "na", "N/A", "#N/A", "?", "NaN", "unknown"])
def test_an_unknown_origin_is_not_a_population(write_input, label):
    population_map = read_map_with_labels(write_input, f"A A B B {label}")
    assert (population_map.populations, population_map.unassigned) == (("A", "B"), {"s4"})
    assert population_map.notes[0].endswith("are excluded: s4.")


@pytest.mark.parametrize("labels", ["EU EU EU NA", "Europe Europe NA NA", "NP NP NA NA", "NA NA"])
def test_na_among_region_labels_is_a_population(write_input, labels):
    assert read_map_with_labels(write_input, labels).populations == tuple(dict.fromkeys(labels.split()))


@pytest.mark.parametrize("labels", ["Japan Japan NA NA", "CA CA CA OR OR OR NA"])
def test_an_ambiguous_na_is_rejected(write_input, labels):
    with pytest.raises(InputError, match=r"'NA' .* can be a name or a missing value"):
        read_map_with_labels(write_input, labels)


@pytest.mark.parametrize("label", [None, float("nan"), "NA"])
def test_rows_of_unknown_origin_are_excluded(label):
    loci = {"gene": {"a": "AC", "x": "GG", "b": "AT"}}
    (locus,) = build_loci_from_sequences(loci, {"a": "A", "b": "A", "x": label}).loci
    assert (locus.alignment.taxa, locus.populations.tolist()) == (("a", "b"), [0, 0])
