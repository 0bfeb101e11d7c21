"""A normalised approximation of the tree posterior, which shortens the path of power posteriors.

Its topology is uniform over the trees that contain a backbone of well-supported splits. Each branch length
has the gamma distribution of its split, the continuous coordinates are normal, and each submodel index is
categorical. The path gives the marginal likelihood of the trees with that backbone; dividing by their
posterior probability gives that of all trees.

The topology constraints apply to the reference as they do to the prior, and are also checked here.
"""

import math
from typing import NamedTuple

import numpy as np

from phydeme.jit.array_types import Floats, Integers, Records
from phydeme.jit.decorators import kernel
from phydeme.trees.state.half_edges import (
    find_key,
    get_branch_index,
    get_next_half_edge,
    get_opposite_half_edge,
    list_breadth_first,
)
from phydeme.trees.state.splits import Keys

SPLIT = np.dtype(
    [
        ("key", np.uint64),  # 0 in an empty entry, which holds the distribution of all unlisted splits
        ("is_backbone", np.int64),
        ("exponent", np.float64),  # log density = `log_constant` + `exponent` * log(length) - `rate` * length
        ("rate", np.float64),
        ("log_constant", np.float64),
    ]
)
CONSTRAINT = np.dtype([("key", np.uint64), ("is_required", np.int64)])  # a split is required or forbidden


class ReferenceDistribution(NamedTuple):
    splits: Records  # one hash table per length set, whose size is a power of two; empty without a reference
    backbone_split_count: int
    log_constant: float  # the log normalising constant of the topology and the coordinates
    keys: Keys  # the taxon keys, then scratch space for the inner nodes
    constraints: Records  # sorted by key


class CoordinateReference(NamedTuple):
    """The reference distribution of the coordinates."""

    mean: Floats
    whitening: Floats  # [free coordinate, coordinate]
    submodel_log_probabilities: Floats  # [coordinate, submodel]


EMPTY_COORDINATE_REFERENCE = CoordinateReference(np.zeros(0), np.zeros((0, 0)), np.zeros((0, 0)))


@kernel
def _list_splits(keys: Keys, nodes: Records, queue: Integers) -> int:
    """Queue one half-edge per branch, set its node's entry of `keys`, and return the branch count."""
    branch_count = list_breadth_first(nodes, queue)
    for queue_index in range(branch_count - 1, -1, -1):
        half_edge = queue[queue_index]
        if half_edge // 3 >= len(keys) // 2 + 1:
            left, right = (
                get_opposite_half_edge(nodes, get_next_half_edge(half_edge, 1)) // 3,
                get_opposite_half_edge(nodes, get_next_half_edge(half_edge, 2)) // 3,
            )
            keys[half_edge // 3] = keys[left] ^ keys[right]
    return branch_count


@kernel
def is_topology_allowed(reference: ReferenceDistribution, nodes: Records, queue: Integers) -> bool:
    """Return whether the tree has every required split and no forbidden split."""
    constraints, keys = reference.constraints, reference.keys
    _list_splits(keys, nodes, queue)
    missing_count = 0
    for constraint_index in range(len(constraints)):
        missing_count += constraints[constraint_index].is_required
    for node in range(len(keys) // 2 + 1, len(keys)):
        constraint_index = find_key(constraints, keys[node])
        if constraint_index >= 0:
            if not constraints[constraint_index].is_required:
                return False
            missing_count -= 1
    return missing_count == 0


@kernel
def compute_tree_log_density(
    reference: ReferenceDistribution, nodes: Records, branches: Records, queue: Integers
) -> float:
    """Return the log density of the topology and the branch lengths under `reference`."""
    splits, keys = reference.splits, reference.keys
    log_density = reference.log_constant
    backbone_count = 0
    set_count = len(branches) // 2 // len(keys)
    table_size = len(splits) // set_count
    for queue_index in range(_list_splits(keys, nodes, queue)):
        key = keys[queue[queue_index] // 3]
        branch_index = get_branch_index(nodes, queue[queue_index])
        entry_index = np.int64(key) & (table_size - 1)
        while splits[entry_index].key != 0 and splits[entry_index].key != key:
            entry_index = (entry_index + 1) & (table_size - 1)
        backbone_count += splits[entry_index].is_backbone
        for set_index in range(set_count):
            split = splits[set_index * table_size + entry_index]
            length = branches[set_index * len(keys) + branch_index].length
            log_density += split.log_constant + split.exponent * math.log(length) - split.rate * length
    return log_density if backbone_count == reference.backbone_split_count else -math.inf


@kernel
def compute_coordinate_log_density(reference: CoordinateReference, coordinates: Floats) -> float:
    """Return the log density of `coordinates` under `reference`, without the normalising constant."""
    log_density = 0.0
    for index in range(len(reference.submodel_log_probabilities)):
        log_density += reference.submodel_log_probabilities[index, int(coordinates[index])]
    for row in range(len(reference.whitening)):
        whitened = 0.0
        for column in range(len(reference.mean)):
            whitened += reference.whitening[row, column] * (coordinates[column] - reference.mean[column])
        log_density -= whitened * whitened / 2
    return log_density
