"""Infer whether two-base IUPAC codes are heterozygotes of diploid rows or uncertain bases of haploid rows.

Diploid rows have about as many codes at polymorphic sites as Hardy-Weinberg proportions predict. Haploid rows
have far fewer, and most of their codes are the only variation at a site.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from phydeme.data.alignment import Alignment
from phydeme.data.loci import Locus
from phydeme.errors import InputError

# Thresholds on observed / expected heterozygotes. Between them, the ploidy is ambiguous.
MAX_HAPLOID_RATIO = 0.15
MIN_DIPLOID_RATIO = 0.5
# Expected heterozygotes at one site, above which their absence has a probability below about 1%.
MIN_EXPECTED_COUNT = 3.5
MAX_SPORADIC_CODE_COUNT = 5
MIN_HETEROZYGOTE_COUNT = 4
MIN_HETEROZYGOUS_SITE_COUNT = 3
MAX_THREE_BASE_CODE_RATIO = 0.2  # to two-base codes. B, D, H and V are not diploid genotypes.
MIN_POLYMORPHIC_CODE_FRACTION = 0.2  # neutral samples of two individuals have 1/3, and larger ones more


class CodeStatistics(NamedTuple):
    """A site is polymorphic if its second most frequent base has 2 or more copies, with diploid rows."""

    code_count: int  # two-base codes at all sites
    three_base_code_count: int
    observed_count: int  # two-base codes at polymorphic sites
    expected_count: float  # its expectation under Hardy-Weinberg proportions within each population
    max_site_expected_count: float
    heterozygous_site_count: int  # polymorphic sites with a code

    @property
    def is_haploid(self) -> bool:
        return (
            self.max_site_expected_count >= MIN_EXPECTED_COUNT
            and self.observed_count < MAX_HAPLOID_RATIO * self.expected_count
        )


def compute_code_statistics(locus: Locus) -> CodeStatistics:
    assert isinstance(locus.alignment, Alignment)
    masks = locus.alignment.masks
    three_base_code_count = int(np.count_nonzero(np.bitwise_count(masks) == 3))
    masks = masks[:, np.bitwise_count(np.bitwise_or.reduce(masks, where=np.bitwise_count(masks) <= 2)) > 1]
    base_counts = np.bitwise_count(masks)
    copies_per_base = np.array([0, 2, 1, 0, 0], np.uint8)[base_counts]
    dosages = np.stack([(masks >> base_index & 1) * copies_per_base for base_index in range(4)], axis=-1)
    is_polymorphic = np.sort(dosages.sum(axis=0), axis=1)[:, -2] >= 2
    dosages = dosages[:, is_polymorphic]
    is_code = base_counts[:, is_polymorphic] == 2

    observed_counts = np.zeros(is_code.shape[1], np.int64)
    expected_counts = np.zeros(is_code.shape[1])
    for population_index in np.unique(locus.populations):
        is_member = locus.populations == population_index
        allele_counts = dosages[is_member].sum(axis=0, dtype=np.int64)
        copy_counts = allele_counts.sum(axis=1)
        is_informative = copy_counts >= 4  # with one individual, observed always equals expected
        unequal_pair_counts = (copy_counts**2 - (allele_counts**2).sum(axis=1)) / 2
        expected_counts[is_informative] += unequal_pair_counts[is_informative] / (
            copy_counts[is_informative] - 1
        )
        observed_counts[is_informative] += is_code[is_member].sum(axis=0)[is_informative]
    return CodeStatistics(
        int(np.count_nonzero(base_counts == 2)),
        three_base_code_count,
        int(observed_counts.sum()),
        float(expected_counts.sum()),
        float(expected_counts.max(initial=0)),
        int(np.count_nonzero(observed_counts)),
    )


def find_diploid_loci(loci: Mapping[int, Locus]) -> list[int]:
    """Return the keys of the loci whose rows are diploid individuals. Raise InputError if that is ambiguous.

    A locus that clearly lacks heterozygotes, such as mtDNA among nuclear loci, is haploid. The others are
    classified together, because one short locus often has no heterozygote by chance.
    """
    statistics = {index: compute_code_statistics(locus) for index, locus in loci.items()}
    candidates = {index: entry for index, entry in statistics.items() if not entry.is_haploid}
    code_count = sum(entry.code_count for entry in candidates.values())
    three_base_code_count = sum(entry.three_base_code_count for entry in candidates.values())
    observed_count = sum(entry.observed_count for entry in candidates.values())
    expected_count = sum(entry.expected_count for entry in candidates.values())
    site_count = sum(entry.heterozygous_site_count for entry in candidates.values())
    row_count = max((len(locus.populations) for locus in loci.values()), default=0)

    if expected_count >= MIN_EXPECTED_COUNT and observed_count < MAX_HAPLOID_RATIO * expected_count:
        return []
    is_diploid_frequency = observed_count >= max(MIN_HETEROZYGOTE_COUNT, MIN_DIPLOID_RATIO * expected_count)
    if not is_diploid_frequency and code_count <= max(MAX_SPORADIC_CODE_COUNT, row_count / 4):
        return []
    if (
        is_diploid_frequency
        and observed_count > MAX_SPORADIC_CODE_COUNT
        and site_count >= MIN_HETEROZYGOUS_SITE_COUNT
        and observed_count >= MIN_POLYMORPHIC_CODE_FRACTION * code_count
        and three_base_code_count <= MAX_THREE_BASE_CODE_RATIO * code_count
    ):
        return list(candidates)
    raise InputError(
        f"the sequences have {code_count:,} two-base codes such as R and Y, and their meaning is ambiguous: "
        f"{observed_count:,} are at polymorphic sites, where diploid individuals would have about "
        f"{expected_count:,.0f}. Pass --ploidy 2 if each row is a diploid individual and the codes are "
        "heterozygotes, or --ploidy 1 if each row is one gene copy and the codes are uncertain bases."
    )
