"""Process parsed population data of any format: validation, dates, phase and subsampling."""

from dataclasses import replace

import numpy as np

from phydeme.config.reader_options import UNLINKED_SNP, ReaderOptions, parse_numbers
from phydeme.data.loci import MICROSATELLITE, SEQUENCE, SNP, Alleles, Loci, Locus
from phydeme.errors import InputError
from phydeme.formats.populations.dates import apply_date_file
from phydeme.formats.populations.model_fit import collect_model_fit_warnings, refuse_snps_as_sequence
from phydeme.formats.populations.phase import get_individual_name, resolve_phase

HAPLOID_INHERITANCE_SCALAR = 0.25  # theta of mtDNA or Y relative to an autosome


def prepare_samples(data: Loci, options: ReaderOptions) -> Loci:
    _refuse_inapplicable_options(data, options)
    if options.marker != SEQUENCE:
        refuse_snps_as_sequence(data.loci)
    if options.dates is not None:
        data = apply_date_file(data, options.dates, options)
    loci, notes = resolve_phase(data.loci, options.ploidy, _flag_haploid_loci(options, len(data.loci)))
    if options.subset is not None:
        rng = np.random.default_rng(options.subset_seed)
        loci = [_subsample_locus(locus, options.subset, rng) for locus in loci]
        notes.append(
            f"Each locus keeps at most {options.subset:,} individuals of each population, drawn with the "
            f"seed {options.subset_seed}."
        )
    loci = [
        locus if locus.unphased is None or len(locus.unphased) else replace(locus, unphased=None)
        for locus in loci
    ]
    return replace(data, loci=tuple(loci), notes=(*data.notes, *notes, *collect_model_fit_warnings(loci)))


def _refuse_inapplicable_options(data: Loci, options: ReaderOptions) -> None:
    expected_marker = SNP if options.marker == UNLINKED_SNP else options.marker
    if expected_marker and all(locus.marker != expected_marker for locus in data.loci):
        raise InputError(
            f"--marker {options.marker}: the data are of the type {data.loci[0].marker}. Omit the option."
        )
    if options.repeat_lengths is not None and all(locus.marker != MICROSATELLITE for locus in data.loci):
        raise InputError("--repeat-lengths is for microsatellites, and there are none. Omit the option.")
    has_model = [locus.model is not None for locus in data.loci if locus.marker in (SEQUENCE, SNP)]
    is_model_unused = options.migrate_model and not (has_model and all(has_model))
    is_frequency_option_unused = options.migrate_frequencies and not any(has_model)
    if (is_model_unused or is_frequency_option_unused) and not data.declared_models:
        raise InputError(
            "--migrate-model and --migrate-frequencies are for sequences in an infile. Use --model."
        )


def _flag_haploid_loci(options: ReaderOptions, locus_count: int) -> list[bool]:
    scalars = parse_numbers("--inheritance", options.inheritance)
    if len(scalars) not in (1, locus_count):
        raise InputError(
            f"--inheritance has {len(scalars)} numbers. Give one, or one for each of the {locus_count} loci."
        )
    # The scalars may be relative to mtDNA, which then has 1 while autosomes have 4.
    threshold = HAPLOID_INHERITANCE_SCALAR * max(1, *scalars) * (1 + 1e-9)
    return [scalar <= threshold for scalar in scalars] * (locus_count // len(scalars))


def _subsample_locus(locus: Locus, max_individual_count: int, rng: np.random.Generator) -> Locus:
    """Retain up to `max_individual_count` individuals per population, each with both of its adjacent rows."""
    has_paired_rows = isinstance(locus.alignment, Alleles) or locus.unphased is not None
    keys = list(zip(locus.populations.tolist(), map(get_individual_name, locus.alignment.taxa), strict=True))
    is_first_copy = np.ones(len(keys), bool)
    if has_paired_rows:
        for row_index in range(1, len(keys)):
            if is_first_copy[row_index - 1] and keys[row_index] == keys[row_index - 1]:
                is_first_copy[row_index] = False
    population_indices = locus.populations[is_first_copy]
    is_retained = np.zeros(len(population_indices), bool)
    for population_index in np.unique(population_indices):
        member_indices = np.flatnonzero(population_indices == population_index)
        is_retained[rng.permutation(member_indices)[:max_individual_count]] = True
    return locus.select_rows(np.flatnonzero(is_retained[np.cumsum(is_first_copy) - 1]))
