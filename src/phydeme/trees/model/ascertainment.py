"""Detection of DNA and protein alignments whose constant sites were removed, such as SNPs."""

import re
from typing import NamedTuple

import numpy as np

from phydeme.data.alignment import DataType, Masks
from phydeme.jit.array_types import Integers
from phydeme.phylo_likelihood.constant_sites import count_observed_states, find_constant_sites
from phydeme.trees.model.partitions import Subset

MIN_TWO_STATE_SITE_COUNT = 30
# Unfiltered sequences fall below this ratio only where constant sites are so improbable that +ASC has almost
# no effect.
MAX_CONSTANT_TO_TWO_STATE_RATIO = 0.1


class SiteCounts(NamedTuple):
    constant_count: int
    two_state_count: int

    @property
    def has_too_few_constant_sites(self) -> bool:
        return (
            self.two_state_count >= MIN_TWO_STATE_SITE_COUNT
            and self.constant_count <= MAX_CONSTANT_TO_TWO_STATE_RATIO * self.two_state_count
        )


def count_sites(masks: Masks, kind: DataType, weights: Integers | int = 1) -> SiteCounts:
    """Count the constant and two-state sites. `weights` is the site count of each column of `masks`."""
    is_constant = find_constant_sites(masks, len(kind.symbols))
    has_two_states = count_observed_states(masks) == 2
    return SiteCounts(
        int(np.where(is_constant, weights, 0).sum()), int(np.where(has_two_states, weights, 0).sum())
    )


def find_filtered_subsets(site_counts: dict[Subset, SiteCounts]) -> list[Subset]:
    """Return the subsets whose constant sites must have been removed.

    A few constant sites are tolerated in all subsets of a data type together, but not in one alone: third
    codon positions often have few.
    """
    filtered_subsets = []
    for subset, counts in site_counts.items():
        same_type_counts = [
            other_counts for other, other_counts in site_counts.items() if other.kind == subset.kind
        ]
        pooled_counts = SiteCounts(*map(sum, zip(*same_type_counts, strict=True)))
        if pooled_counts.has_too_few_constant_sites or (
            counts.has_too_few_constant_sites and not counts.constant_count
        ):
            filtered_subsets.append(subset)
    return filtered_subsets


def add_asc_term(spec: str) -> str:
    """Return the model `spec` with +ASC in place of +I and +G, which variable sites cannot inform."""
    return re.sub(r"\+\s*(I|G\d*)\s*(\{[^}]*\})?", "", spec, flags=re.IGNORECASE) + "+ASC"
