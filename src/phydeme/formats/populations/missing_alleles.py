"""Detect missing-value codes in microsatellite and allozyme genotypes."""

import re
from collections.abc import Sequence

Genotypes = Sequence[Sequence[str]]

MISSING_TEXT = re.compile(r"-9+|-1|n/?a|#n/a|nan|-+|\*+", re.IGNORECASE)
_MISSING_ALLOZYME = re.compile(r"-9+|9{3,}|n/?a|#n/a|nan", re.IGNORECASE)
_AMBIGUOUS_ALLOZYME = re.compile(r"0+|99|-1|-+|\*+")
# Each code is a missing value if its distance from all other allele sizes exceeds this threshold.
_MIN_CODE_DISTANCES = {9999: 100, 999: 100, 99: 40}
_MIN_UNPAIRED_CODE_DISTANCE = 10
_MIN_OUTLIER_DISTANCE = 100
_MIN_OUTLIER_RANGE_RATIO = 5


def find_missing_allozymes(genotypes: Genotypes) -> set[str]:
    """A label such as 0 can be an allele. It is a code if only the other labels form heterozygotes."""
    labels = {label for genotype in genotypes for label in genotype}
    return {
        label
        for label in labels
        if _MISSING_ALLOZYME.fullmatch(label)
        or (_AMBIGUOUS_ALLOZYME.fullmatch(label) and _is_unpaired({label}, genotypes))
    }


def find_missing_sizes(sizes: dict[str, int], genotypes: Genotypes) -> set[str]:
    """Return the labels in `sizes` whose value is 99, 999 or 9999 and is far from the other alleles."""
    missing_labels: set[str] = set()
    for code, min_distance in _MIN_CODE_DISTANCES.items():
        code_labels = {label for label, size in sizes.items() if size == code}
        if not code_labels:
            continue
        other_sizes = [size for size in sizes.values() if size not in _MIN_CODE_DISTANCES]
        if other_sizes:
            distance = min(abs(size - code) for size in other_sizes)
            is_code = distance > min_distance or (
                distance > _MIN_UNPAIRED_CODE_DISTANCE and _is_unpaired(code_labels, genotypes)
            )
        else:
            is_code = code >= 999
        if is_code:
            missing_labels |= code_labels
    return missing_labels


def find_outlier_size(sizes: Sequence[int]) -> int | None:
    """Return an extreme allele that stepwise mutation cannot connect to the other gene copies, if any."""
    if not sizes:
        return None
    for extreme in (max(sizes), min(sizes)):
        other_sizes = [size for size in sizes if size != extreme]
        if len(other_sizes) >= max(4, len(sizes) / 2):
            distance = min(abs(size - extreme) for size in other_sizes)
            size_range = max(other_sizes) - min(other_sizes)
            if distance > max(_MIN_OUTLIER_DISTANCE, _MIN_OUTLIER_RANGE_RATIO * size_range):
                return extreme
    return None


def _is_unpaired(labels: set[str], genotypes: Genotypes) -> bool:
    """Whether the locus has heterozygotes, and none of them has one of `labels`."""
    heterozygotes = [genotype for genotype in genotypes if len(set(genotype)) > 1]
    return bool(heterozygotes) and all(labels.isdisjoint(genotype) for genotype in heterozygotes)
