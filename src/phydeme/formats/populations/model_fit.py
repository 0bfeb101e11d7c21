"""Detect population data that violate the model's assumptions."""

from collections.abc import Sequence

import numpy as np

from phydeme.data.alignment import ANY_NUCLEOTIDE, Alignment
from phydeme.data.loci import SEQUENCE, Locus
from phydeme.errors import InputError
from phydeme.text_formatting import format_name_list

_SITE_BLOCK_SIZE = 128
_MIN_SNP_COUNT = 40
_MAX_TOTAL_BIALLELIC_FRACTION = 0.8
_MAX_LOCUS_BIALLELIC_FRACTION = 0.95


def refuse_snps_as_sequence(loci: Sequence[Locus]) -> None:
    """For any theta, at most 3/4 of the sites are expected to be biallelic. One locus can exceed that."""
    total_site_count = total_biallelic_count = 0
    for locus in loci:
        if isinstance(locus.alignment, Alignment) and locus.marker == SEQUENCE:
            masks = locus.alignment.masks
            base_counts = np.bitwise_count(np.bitwise_or.reduce(masks, where=np.bitwise_count(masks) <= 2))
            site_count = int(np.count_nonzero(base_counts))
            biallelic_count = int(np.count_nonzero(base_counts == 2))
            location = f" of locus {locus.name}" if len(loci) > 1 else ""
            _check_biallelic_fraction(biallelic_count, site_count, _MAX_LOCUS_BIALLELIC_FRACTION, location)
            total_site_count += site_count
            total_biallelic_count += biallelic_count
    _check_biallelic_fraction(total_biallelic_count, total_site_count, _MAX_TOTAL_BIALLELIC_FRACTION, "")


def _check_biallelic_fraction(
    biallelic_count: int, site_count: int, max_fraction: float, location: str
) -> None:
    if biallelic_count >= max(_MIN_SNP_COUNT, max_fraction * site_count):
        raise InputError(
            f"{biallelic_count:,} of {site_count:,} sites{location} have two bases each. These seem to be "
            "SNPs, and analysing them as sequence would overestimate theta. Restore the invariant sites, or "
            "pass --marker snp or --marker unlinked-snp (in an infile, the letter n or u). If they are "
            "sequence, pass --marker sequence."
        )


def collect_model_fit_warnings(loci: Sequence[Locus]) -> list[str]:
    """Return warnings about data that may violate the model but can be valid."""
    site_count = variable_count = 0
    recombinant_names = []
    for locus in loci:
        if isinstance(locus.alignment, Alignment):
            is_variable = np.bitwise_and.reduce(locus.alignment.masks, initial=ANY_NUCLEOTIDE) == 0
            if locus.marker == SEQUENCE:
                site_count += len(is_variable)
                variable_count += int(np.count_nonzero(is_variable))
            if np.count_nonzero(is_variable) > 1 and has_four_gametes(locus):
                recombinant_names.append(locus.name)
    warnings = []
    if variable_count >= max(5, 0.7 * site_count):
        warnings.append(
            f"Warning: {variable_count:,} of {site_count:,} sites vary. If invariant sites were left out, "
            "theta will be far too high: put them back, or pass --marker snp or --marker unlinked-snp."
        )
    if recombinant_names:
        warnings.append(
            f"{len(recombinant_names):,} of {len(loci):,} loci fail the four-gamete test "
            f"({format_name_list(recombinant_names)}). That takes repeated mutation, which the model allows, "
            "or recombination within a locus, which it does not."
        )
    return warnings


def has_four_gametes(locus: Locus) -> bool:
    """Whether two biallelic sites have all four haplotypes, among the bases whose phase is known.

    For linear cost, a site is compared only with nearby distinct informative sites: at least the next
    `_SITE_BLOCK_SIZE`.
    """
    assert isinstance(locus.alignment, Alignment)
    is_variable = np.bitwise_and.reduce(locus.alignment.masks) == 0
    masks = locus.alignment.masks[:, is_variable]
    masks = np.where(np.bitwise_count(masks) == 1, masks, 0).astype(np.uint8)
    if locus.unphased is not None:
        row_indices, site_indices = locus.unphased[is_variable[locus.unphased[:, 1]]].T
        column_indices = (np.cumsum(is_variable) - 1)[site_indices]
        masks[row_indices, column_indices] = masks[row_indices + 1, column_indices] = 0
    site_masks = np.bitwise_or.reduce(masks)
    has_first_base = (masks == site_masks & -site_masks).T
    has_second_base = (masks == site_masks & (site_masks - 1)).T
    is_informative = (
        (np.bitwise_count(site_masks) == 2)
        & (has_first_base.sum(axis=1) > 1)
        & (has_second_base.sum(axis=1) > 1)
    )
    # Indexed by [site, base, row].
    patterns = np.stack([has_first_base[is_informative], has_second_base[is_informative]], axis=1)
    distinct_indices = list({pattern.tobytes(): index for index, pattern in enumerate(patterns)}.values())
    for start_index in range(0, len(distinct_indices), _SITE_BLOCK_SIZE):
        window_indices = distinct_indices[start_index : start_index + 2 * _SITE_BLOCK_SIZE]
        window = patterns[window_indices].reshape(-1, len(masks)).astype(np.float32)
        if (window @ window.T).reshape(len(window) // 2, 2, -1, 2).all(axis=(1, 3)).any():
            return True
    return False
