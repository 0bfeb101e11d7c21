"""+ASC for DNA and protein: the likelihood of a site, given that its unambiguous characters vary.

A gap or an ambiguity code cannot show that a site varies. So the probability of varying depends on the site's
observed set, the taxa that have an unambiguous character there. Each distinct observed set adds one constant
pattern per state to the part, with weight 0, and the ordinary pruning computes their likelihoods.
"""

import numpy as np
from numpy.typing import NDArray

from phydeme.config.substitution_model import SubstitutionModel
from phydeme.data.alignment import DataType, Masks, build_state_masks
from phydeme.jit.array_types import Integers
from phydeme.phylo_likelihood.patterns import Patterns, find_patterns
from phydeme.phylo_likelihood.vector import LANE_COUNT


def has_constant_patterns(model: SubstitutionModel) -> bool:
    return model.kind < DataType.STANDARD and model.coding == "variable"


def _is_unambiguous(masks: Masks) -> NDArray[np.bool_]:
    return masks & (masks - 1) == 0


def count_observed_states(masks: Masks) -> Integers:
    """Return the number of distinct states among the unambiguous characters of each site."""
    union = np.bitwise_or.reduce(masks, axis=0, where=_is_unambiguous(masks), initial=0)
    return np.bitwise_count(union).astype(np.int64)


def find_constant_sites(masks: Masks, state_count: int) -> NDArray[np.bool_]:
    """Return, per site, whether two or more taxa have one unambiguous state and all others are missing.

    A site such as A, A, R or A, N, N is neither constant nor variable.
    """
    is_present = masks != (1 << state_count) - 1
    union = np.bitwise_or.reduce(masks, axis=0, where=is_present, initial=0)
    return _is_unambiguous(union) & (np.count_nonzero(is_present, axis=0) >= 2)


def append_constant_patterns(patterns: Patterns) -> tuple[Patterns, Integers]:
    """Return `patterns` followed by the constant patterns, and the site count of each observed set.

    The constant patterns start on a block boundary, ordered [block of observed sets][state][lane].
    The site counts are padded with zeros to complete blocks.
    """
    missing_mask = (1 << patterns.state_count) - 1
    is_observed = np.repeat(_is_unambiguous(patterns.masks), patterns.counts, axis=1)
    observed_sets = find_patterns(is_observed.view(np.uint8), 2)
    site_counts = np.pad(observed_sets.counts, (0, -len(observed_sets.counts) % LANE_COUNT))
    # Padding repeats real sets, so that every lane has a probability in (0, 1).
    set_indices = np.resize(np.arange(len(observed_sets.counts)), len(site_counts))
    blocks = observed_sets.masks[:, set_indices].reshape(patterns.taxon_count, -1, 1, LANE_COUNT)
    constant_masks = np.where(blocks, build_state_masks(patterns.state_count)[:, None], missing_mask)
    padding = np.full(
        (patterns.taxon_count, -len(patterns.counts) % LANE_COUNT), missing_mask, patterns.masks.dtype
    )
    masks = np.hstack([patterns.masks, padding, constant_masks.reshape(patterns.taxon_count, -1)])
    counts = np.pad(patterns.counts, (0, masks.shape[1] - len(patterns.counts)))
    return Patterns(masks, counts, patterns.state_count), site_counts
