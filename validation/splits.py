"""The test that a fraction p of the splits with posterior probability p are in the true tree.

The splits of a tree are correlated, so they are not counted as independent trials. With a correct sampler the
true tree is distributed as a posterior draw, and so is the count of its splits in a probability band. Data
sets are independent, so the distribution of the total is the convolution of those distributions.
"""

from collections.abc import Collection, Sequence
from functools import reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import stats

from phydeme.trees.state.splits import Splits

BAND_EDGES = (0, 0.1, 0.3, 0.5, 0.7, 0.9, 1)
BAND_LABELS = tuple(f"{lower} to {upper}" for lower, upper in pairwise(BAND_EDGES))


class Band(NamedTuple):
    """The splits of one data set whose probabilities are between two adjacent `BAND_EDGES`."""

    split_count: int
    true_split_count: int
    count_probabilities: list[float]  # that a posterior draw has 0, 1, 2... of these splits


def count_splits_by_band(splits: Splits, true_splits: Collection[int]) -> list[Band]:
    """A split is the bitmask of its side without the first taxon. Unsampled splits are in the first band."""
    band_indices = np.digitize(splits.probabilities, BAND_EDGES[1:-1])
    band_index_by_split = dict(
        zip(splits.compute_split_masks(len(band_indices)), band_indices.tolist(), strict=True)
    )
    split_counts = np.bincount(band_indices, minlength=len(BAND_LABELS))
    split_counts[0] += 2 ** (splits.taxon_count - 1) - splits.taxon_count - 1 - len(band_indices)
    bands = []
    for band_index, split_count in enumerate(split_counts):
        true_count = sum(band_index_by_split.get(split, 0) == band_index for split in true_splits)
        counts_by_draw = (band_indices[splits.split_indices] == band_index).sum(axis=1)
        count_probabilities = np.bincount(counts_by_draw) / len(counts_by_draw)
        bands.append(Band(int(split_count), true_count, count_probabilities.tolist()))
    return bands


def compute_band_scores(bands_by_data_set: Sequence[Sequence[Band]]) -> dict[str, float]:
    """For each band, return the z-score with the same tail probability as its count of true splits."""
    z_scores = {}
    bands: Sequence[Band]
    for label, bands in zip(BAND_LABELS, zip(*bands_by_data_set, strict=True), strict=False):
        probabilities = reduce(np.convolve, (np.array(band.count_probabilities) for band in bands))
        true_count = sum(band.true_split_count for band in bands)
        tail_probabilities = [probabilities[: true_count + 1].sum(), probabilities[true_count:].sum()]
        deficit_z_score, excess_z_score = stats.norm.isf(np.minimum(tail_probabilities, 0.5))
        z_scores[f"true splits at {label}"] = float(excess_z_score - deficit_z_score)
    return z_scores


def format_band_cells(bands_by_data_set: Sequence[Sequence[Band]]) -> list[str]:
    """For each band, format the fraction of true splits, the mean probability, and the split count."""
    cells = []
    bands: Sequence[Band]
    for bands in zip(*bands_by_data_set, strict=True):
        split_count = sum(band.split_count for band in bands)
        if not split_count:
            cells.append("-")
            continue
        true_count = sum(band.true_split_count for band in bands)
        expected_count = sum(
            np.arange(len(band.count_probabilities)) @ band.count_probabilities for band in bands
        )
        cells.append(f"{true_count / split_count:.3f}, {expected_count / split_count:.3f} ({split_count:,})")
    return cells
