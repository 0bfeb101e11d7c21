"""The conditional clade distribution of the warm-up trees: each clade's subsplits, and their branch lengths.

A tripartition is an inner node, identified by the taxa on each of its three incident branches. The clade that
excludes one branch is divided between the other two, so subsplit 3 * tripartition + branch is the
tripartition oriented to that branch. Tree islands differ on both sides of a branch at once, so the
distribution also records which subsplits were adjacent, at the two ends of one branch.
"""

from typing import NamedTuple

import numpy as np

from phydeme.data.stored_keys import declare_keys
from phydeme.jit.array_types import Floats, Integers, Records
from phydeme.trees.state.splits import (
    Keys,
    Parents,
    compute_clade_keys,
    find_first_taxa,
    generate_taxon_keys,
    hash_keys,
)

FREQUENCY_EXPONENT = 0.7  # flattens the frequencies, since a short warm-up underestimates some subsplits
PRIOR_TREE_COUNT = 4.0  # the pseudo-count, in trees, with which each estimate shrinks to a pooled estimate
COUPLING_THRESHOLD = 0.03  # mutual information, in nats, above which adjacent subsplits are drawn jointly

OBSERVED_CLADE = np.dtype(
    [
        ("key", np.uint64),
        ("member_taxon", np.int64),  # any one of its taxa
        ("is_coupled", np.int64),
        ("choice_offset", np.int64),
        ("choice_count", np.int64),
    ]
)
declare_keys(
    OBSERVED_CLADE,
    key="key",
    member_taxon="member",
    is_coupled="coupled",
    choice_offset="first_choice",
    choice_count="choices",
)
SUBSPLIT = np.dtype(
    [
        ("clade_index", np.int64),  # the clade that the subsplit divides
        ("complement_index", np.int64),  # the clade at the other end of the incident branch
        ("probability", np.float64),  # conditional on the divided clade
        ("shape", np.float64),  # of the gamma distribution of the incident branch's length
        ("scale", np.float64),
        # The range of the adjacent subsplits, whose probabilities sum to 1 - `fallback_probability`.
        ("choice_offset", np.int64),
        ("choice_count", np.int64),
        # The probability of drawing the adjacent subsplit from its clade alone.
        ("fallback_probability", np.float64),
    ]
)
declare_keys(
    SUBSPLIT,
    clade_index="clade",
    complement_index="beyond",
    probability="probability",
    shape="shape",
    scale="scale",
    choice_offset="first_choice",
    choice_count="choices",
    fallback_probability="doubt",
)
SUBSPLIT_CHOICE = np.dtype([("subsplit_index", np.int64), ("probability", np.float64)])
declare_keys(SUBSPLIT_CHOICE, subsplit_index="fork", probability="probability")


class CladeDistribution(NamedTuple):
    clades: Records  # sorted by key
    subsplits: Records
    choices: Records


declare_keys(CladeDistribution, clades="clades", subsplits="forks", choices="choices")


def create_empty_distribution() -> CladeDistribution:
    return CladeDistribution(np.zeros(0, OBSERVED_CLADE), np.zeros(0, SUBSPLIT), np.zeros(0, SUBSPLIT_CHOICE))


def _list_incident_branches(parents: Parents, lengths: Floats) -> tuple[Keys, Integers, Floats]:
    """Return each incident branch's clade key, a member taxon of that clade, and its length.

    The axes are [tree, inner node, incident branch], and the last is sorted by key.
    """
    tree_count, node_count = parents.shape
    taxon_count = node_count // 2 + 1
    node_keys = compute_clade_keys(parents)
    tree_indices = np.arange(tree_count)[:, None, None]
    # A node's two children, then its parent branch or, at the root, a third child.
    children = np.argsort(parents[:, :-1], axis=1, kind="stable")
    branch_indices = np.empty((tree_count, taxon_count - 2, 3), np.int64)
    branch_indices[:, :-1, :2] = children[:, :-3].reshape(tree_count, taxon_count - 3, 2)
    branch_indices[:, -1] = children[:, -3:]
    branch_indices[:, :-1, 2] = np.arange(taxon_count, node_count - 1)
    keys = node_keys[tree_indices, branch_indices]
    member_taxa = find_first_taxa(parents)[tree_indices, branch_indices]
    keys[:, :-1, 2] ^= node_keys[:, -1:]
    member_taxa[:, :-1, 2] = 0  # taxon 0 is a child of the root, so it is outside every other node's clade
    order = np.argsort(keys, axis=2)
    branch_lengths = lengths[tree_indices, np.take_along_axis(branch_indices, order, 2)].astype(np.float64)
    return np.take_along_axis(keys, order, 2), np.take_along_axis(member_taxa, order, 2), branch_lengths


def _fit_lengths(subsplits: Records, subsplit_indices: Integers, lengths: Floats, weights: Floats) -> None:
    """Fit a gamma distribution to each subsplit's `lengths`, with shrinkage to all lengths of its split."""

    def compute_means(group_indices: Integers, values: Floats) -> Floats:
        return np.bincount(group_indices, weights * values) / np.bincount(group_indices, weights)

    def shrink_estimates(
        estimates: Floats, tree_counts: Integers, pooled_estimates: Floats | float
    ) -> Floats:
        return (tree_counts * estimates + PRIOR_TREE_COUNT * pooled_estimates) / (
            tree_counts + PRIOR_TREE_COUNT
        )

    split_by_subsplit = np.unique(
        np.minimum(subsplits["clade_index"], subsplits["complement_index"]), return_inverse=True
    )[1]
    split_indices = split_by_subsplit[subsplit_indices]
    split_means = compute_means(split_indices, lengths)
    split_counts = np.bincount(split_indices)
    scales = compute_means(split_indices, (lengths - split_means[split_indices]) ** 2) / split_means
    scales = shrink_estimates(scales, split_counts // 2, np.average(scales, weights=split_counts) + 1e-12)
    means = shrink_estimates(
        compute_means(subsplit_indices, lengths),
        np.bincount(subsplit_indices),
        split_means[split_by_subsplit],
    )
    # The shape is at least 1, since a smaller one would concentrate the proposals at zero.
    subsplits["scale"] = np.minimum(scales[split_by_subsplit], means)
    subsplits["shape"] = means / subsplits["scale"]


def _build_choices(
    owners: Records, owner_indices: Integers, subsplit_indices: Integers, probabilities: Floats, offset: int
) -> Records:
    """Build SUBSPLIT_CHOICE records, sorted by owner and descending probability.

    This sets their ranges in `owners`. The caller must store the records at `offset`.
    """
    owners["choice_count"] = np.bincount(owner_indices, minlength=len(owners))
    owners["choice_offset"] = offset + np.cumsum(owners["choice_count"]) - owners["choice_count"]
    choices = np.zeros(len(subsplit_indices), SUBSPLIT_CHOICE)
    choices["subsplit_index"] = subsplit_indices
    choices["probability"] = probabilities
    return choices[np.lexsort((-probabilities, owner_indices))]


def _fit_adjacent_subsplits(
    clades: Records, subsplits: Records, subsplit_indices: Integers, weights: Floats
) -> Records:
    """Build the choices conditional on the adjacent subsplit, from `subsplit_indices[tree, half-edge]`.

    In one tree, two subsplits are adjacent if their incident branches have the same split.
    """
    subsplit_count = len(subsplits)
    split_indices = np.minimum(subsplits["clade_index"], subsplits["complement_index"])[subsplit_indices]
    order = np.argsort(split_indices, axis=1)
    split_indices = np.take_along_axis(split_indices, order, 1)
    subsplit_indices = np.take_along_axis(subsplit_indices, order, 1)
    tree_indices, column_indices = np.nonzero(split_indices[:, 1:] == split_indices[:, :-1])
    left = subsplit_indices[tree_indices, column_indices]
    right = subsplit_indices[tree_indices, column_indices + 1]
    pair_keys = np.concatenate([left * subsplit_count + right, right * subsplit_count + left])
    distinct_pairs, pair_indices, pair_counts = np.unique(pair_keys, return_inverse=True, return_counts=True)
    sources, targets = np.divmod(distinct_pairs, subsplit_count)
    joint_weights = np.bincount(pair_indices, np.tile(weights[tree_indices], 2))
    marginal_weights = np.bincount(sources, joint_weights)
    clade_indices = subsplits["clade_index"][targets]
    joint_probabilities = joint_weights / np.bincount(clade_indices, joint_weights)[clade_indices]
    information_terms = joint_probabilities * np.log(
        joint_weights
        / marginal_weights[sources]
        * joint_weights
        / marginal_weights[targets]
        / joint_probabilities
    )
    clades["is_coupled"] = np.bincount(clade_indices, information_terms, len(clades)) > COUPLING_THRESHOLD
    subsplits["fallback_probability"] = PRIOR_TREE_COUNT / (
        PRIOR_TREE_COUNT + np.bincount(sources, pair_counts, subsplit_count)
    )
    flattened_weights = joint_weights**FREQUENCY_EXPONENT
    probabilities = (
        (1 - subsplits["fallback_probability"][sources])
        * flattened_weights
        / np.bincount(sources, flattened_weights)[sources]
    )
    return _build_choices(subsplits, sources, targets, probabilities, subsplit_count)


def fit_clade_distribution(parents: Parents, lengths: Floats, weights: Floats) -> CladeDistribution:
    """Fit the distribution to the trees `parents[tree, node]`, `lengths[tree, node]` and `weights[tree]`."""
    keys, member_taxa, branch_lengths = _list_incident_branches(parents, lengths)
    tree_count = len(parents)
    taxon_count = parents.shape[1] // 2 + 1
    _, first_occurrences, tripartition_indices = np.unique(
        hash_keys(keys).sum(axis=2).ravel(), return_index=True, return_inverse=True
    )
    subsplit_indices = (3 * tripartition_indices[:, None] + np.arange(3)).ravel()
    subsplit_weights = np.repeat(weights, 3 * (taxon_count - 2))
    complement_keys = keys.reshape(-1, 3)[first_occurrences].ravel()
    member_taxa = member_taxa.reshape(-1, 3)[first_occurrences].ravel()
    divided_keys = complement_keys ^ np.bitwise_xor.reduce(generate_taxon_keys(taxon_count))

    distinct_keys = np.unique(np.concatenate([divided_keys, complement_keys]))
    subsplits = np.zeros(len(divided_keys), SUBSPLIT)
    subsplits["clade_index"] = np.searchsorted(distinct_keys, divided_keys)
    subsplits["complement_index"] = np.searchsorted(distinct_keys, complement_keys)
    clades = np.zeros(len(distinct_keys), OBSERVED_CLADE)
    clades["key"] = distinct_keys
    clades["member_taxon"][subsplits["complement_index"]] = member_taxa
    flattened_weights = np.bincount(subsplit_indices, subsplit_weights) ** FREQUENCY_EXPONENT
    clade_weights = np.bincount(subsplits["clade_index"], flattened_weights)
    subsplits["probability"] = flattened_weights / clade_weights[subsplits["clade_index"]]
    _fit_lengths(subsplits, subsplit_indices, branch_lengths.ravel(), subsplit_weights)
    clade_choices = _build_choices(
        clades, subsplits["clade_index"], np.arange(len(subsplits)), subsplits["probability"], 0
    )
    adjacent_choices = _fit_adjacent_subsplits(
        clades, subsplits, subsplit_indices.reshape(tree_count, -1), weights
    )
    return CladeDistribution(clades, subsplits, np.concatenate([clade_choices, adjacent_choices]))
