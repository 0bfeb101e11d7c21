"""Format-independent genotypes of microsatellites and allozymes, and their conversion to loci."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phydeme.config.reader_options import parse_numbers
from phydeme.data.loci import ALLOZYME, MICROSATELLITE, Alleles, Locus
from phydeme.errors import InputError
from phydeme.formats.populations.missing_alleles import (
    MISSING_TEXT,
    find_missing_allozymes,
    find_missing_sizes,
    find_outlier_size,
)
from phydeme.formats.text.decoding import FilePath, format_excerpt
from phydeme.text_formatting import format_name_list

MAX_INFERRED_REPEAT_LENGTH = 6
_ALLELE_SIZE = re.compile(r"\d{1,4}([.,]\d+)?")
_MAX_LOG_P_VALUE = math.log(1e-5)


class Individual(NamedTuple):
    name: str
    population_index: int
    line: int


class GenotypeColumn(NamedTuple):
    """One locus. `genotypes` has the labels of each individual's non-missing alleles."""

    name: str
    individuals: Sequence[Individual]
    genotypes: Sequence[Sequence[str]]


def build_allele_locus(column: GenotypeColumn, marker: str, file: FilePath, notes: list[str]) -> Locus:
    """Allozymes are numbered in label order. Missing-value codes are dropped, and reported in `notes`."""
    labels = sorted({label for genotype in column.genotypes for label in genotype})
    if marker == ALLOZYME:
        missing_labels = find_missing_allozymes(column.genotypes)
        labels = sorted((label for label in labels if label not in missing_labels), key=len)
        values_by_label = {label: index for index, label in enumerate(labels)}
    else:
        values_by_label, missing_labels = _parse_sizes(column, labels, file)
    for label in sorted(missing_labels):
        if (note := f"The allele {label} is read as a code for missing data.") not in notes:
            notes.append(note)
    copies = [
        (individual, values_by_label[label])
        for individual, genotype in zip(column.individuals, column.genotypes, strict=True)
        for label in genotype
        if label in values_by_label
    ]
    alleles = Alleles(
        tuple(individual.name for individual, _ in copies), np.array([value for _, value in copies], np.int32)
    )
    population_indices = np.array([individual.population_index for individual, _ in copies], np.int32)
    return Locus(column.name, alleles, population_indices, marker)


def _parse_sizes(
    column: GenotypeColumn, labels: list[str], file: FilePath
) -> tuple[dict[str, int], set[str]]:
    """Return the size of each microsatellite allele, and the missing-value codes other than 0."""

    def build_error(label: str, explanation: str) -> InputError:
        carrier = next(
            individual
            for individual, genotype in zip(column.individuals, column.genotypes, strict=True)
            if label in genotype
        )
        message = (
            f"sample {carrier.name!r} has the allele {format_excerpt(label)} at {column.name}. {explanation}"
        )
        return InputError(message, file=file, line=carrier.line)

    sizes, missing_labels = {}, set()
    for label in labels:
        if MISSING_TEXT.fullmatch(label):
            missing_labels.add(label)
        elif not _ALLELE_SIZE.fullmatch(label):
            raise build_error(
                label,
                "A microsatellite's allele is a number below 10,000, with 0 or ? if it is missing. For "
                "labels, pass --marker allozyme.",
            )
        elif size := round(float(label.replace(",", "."))):
            sizes[label] = size
    missing_labels |= find_missing_sizes(sizes, column.genotypes)
    sizes = {label: size for label, size in sizes.items() if label not in missing_labels}
    copy_sizes = [sizes[label] for genotype in column.genotypes for label in genotype if label in sizes]
    if outlier := find_outlier_size(copy_sizes):
        other_sizes = set(copy_sizes) - {outlier}
        raise build_error(
            next(label for label, size in sizes.items() if size == outlier),
            f"The other alleles are {min(other_sizes)} to {max(other_sizes)}, so this outlier would "
            "determine theta. Correct it, or write 0 if it is missing or did not arise by stepwise mutation.",
        )
    return sizes, missing_labels


def parse_repeat_lengths_option(option_value: str | float | tuple[float, ...], locus_count: int) -> list[int]:
    """Return one repeat length per locus from the value of --repeat-lengths."""
    lengths = parse_numbers("--repeat-lengths", option_value)
    is_valid = all(1 <= length <= 1000 and length % 1 == 0 for length in lengths)
    if len(lengths) not in (1, locus_count) or not is_valid:
        raise InputError(
            f"--repeat-lengths {option_value}: expected one integer from 1 to 1000 bases, or one for each of "
            f"the {locus_count} microsatellites. With 1, the alleles are counts of repeats."
        )
    return [int(length) for length in lengths] * (locus_count // len(lengths))


def _get_allele_sizes(locus: Locus) -> NDArray[np.int32]:
    assert isinstance(locus.alignment, Alleles) and locus.marker == MICROSATELLITE
    return locus.alignment.values


def convert_to_repeat_counts(
    loci: Sequence[Locus], repeat_lengths: Sequence[int]
) -> tuple[list[Locus], list[str]]:
    """Return the loci with fragment lengths converted to repeat counts, up to a constant, and notes.

    A locus' offset is the modal residue of its allele sizes modulo the repeat length. A size with another
    residue is rounded to the nearest repeat count, and down in a tie.
    """
    converted_loci, rounding_descriptions = [], []
    for locus, repeat_length in zip(loci, repeat_lengths, strict=True):
        sizes = _get_allele_sizes(locus)
        shifted_sizes = sizes - np.bincount(sizes % repeat_length, minlength=1).argmax()
        repeat_counts = ((2 * shifted_sizes + repeat_length - 1) // (2 * repeat_length)).astype(np.int32)
        converted_loci.append(replace(locus, alignment=Alleles(locus.alignment.taxa, repeat_counts)))
        if len(irregular_sizes := sizes[shifted_sizes % repeat_length != 0]):
            size_list = format_name_list([str(size) for size in np.unique(irregular_sizes)], 3)
            rounding_descriptions.append(
                f"{locus.name} ({len(irregular_sizes):,} of {len(sizes):,} copies: {size_list})"
            )
    if max(repeat_lengths, default=1) <= 1:
        return converted_loci, []
    length_list = format_name_list([str(length) for length in repeat_lengths], 20)
    notes = [f"Alleles are fragment lengths, with repeats of {length_list} bases."]
    if rounding_descriptions:
        locus_list = format_name_list(rounding_descriptions, 10)
        notes.append(f"Off-ladder alleles went to the nearest rung, or the lower one: {locus_list}.")
    return converted_loci, notes


class RepeatFit(NamedTuple):
    """An inferred repeat length. The null hypothesis of `log_p_value` is that alleles are repeat counts."""

    length: int
    log_p_value: float


def fit_repeat_length(locus: Locus) -> RepeatFit:
    """Return the longest repeat modulo which at least 90% of the gene copies are congruent, or length 1."""
    sizes = _get_allele_sizes(locus)
    distinct_sizes = np.unique(sizes)
    if len(distinct_sizes) <= 1:
        return RepeatFit(1, 0.0)
    for length in range(MAX_INFERRED_REPEAT_LENGTH, 1, -1):
        residue_counts = np.bincount(sizes % length)
        congruent_count = int(np.count_nonzero(distinct_sizes % length == residue_counts.argmax()))
        if residue_counts.max() >= 0.9 * len(sizes) and congruent_count > max(1, 0.7 * len(distinct_sizes)):
            log_subset_count = math.log(math.comb(len(distinct_sizes), congruent_count))
            return RepeatFit(length, min(0.0, log_subset_count - (congruent_count - 1) * math.log(length)))
    return RepeatFit(1, 0.0)


def has_fragment_lengths(fits: Sequence[RepeatFit], loci: Sequence[Locus]) -> bool:
    """Whether over half of the polymorphic loci fit a repeat length above 1, with joint significance."""
    polymorphic_count = sum(len(np.unique(_get_allele_sizes(locus))) > 1 for locus in loci)
    periodic_count = sum(fit.length > 1 for fit in fits)
    # Multiple-testing correction for the subset of loci, and for the repeat length of each.
    log_test_count = math.log(math.comb(polymorphic_count, periodic_count)) + periodic_count * math.log(2)
    log_p_value = sum(fit.log_p_value for fit in fits) + log_test_count
    return 2 * periodic_count > polymorphic_count and log_p_value < _MAX_LOG_P_VALUE
