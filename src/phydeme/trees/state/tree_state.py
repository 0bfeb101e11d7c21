"""The state of a chain over trees, and the undo log that reverts a proposal.

The focal edge is a half-edge. Moves act on its branch, on the subtree at its opposite half-edge, or on the
focal clade, which is the subtree that starts at its own node.

An inner node caches one partial likelihood. Its `orientation` is a half-edge, and the partial covers the
subtrees at the other two. Before a move changes anything, every node is oriented towards the focal edge, so
that only the nodes that the move modifies become stale. Those nodes, and changed branches, swap to their
second buffer, and a rejection swaps them back.

All parts of the data use the same nodes. A part whose parameters change inverts the parity of its two
buffers, so that only that part is recomputed. Parts may have separate sets of branch lengths: the sets are
consecutive in `branches`, and each ends in a record whose `length` is the set's total.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phydeme.jit.array_types import Floats, Integers, Record, Records
from phydeme.jit.decorators import inline, kernel
from phydeme.mcmc.priors import compute_prior_log_density
from phydeme.mcmc.random import RngState
from phydeme.phylo_likelihood.arena import Arena
from phydeme.phylo_likelihood.coding import CODED_PART
from phydeme.trees.state.reference_distribution import CoordinateReference, ReferenceDistribution

NULL_INDEX = -1
MIN_LENGTH, MAX_LENGTH = 1e-30, 1e30  # only to keep the arithmetic finite

NODE = np.dtype(
    [
        ("opposite", np.int32, 3),  # the half-edge at the other end of each branch
        ("branch_indices", np.int32, 3),
        # The half-edge that the partial likelihood excludes, or NULL_INDEX if it is stale.
        ("orientation", np.int32),
        ("buffer_index", np.int32),
        ("node_index", np.int32),
        ("is_logged", np.int16),
        ("is_buffer_swapped", np.int16),
    ]
)
BRANCH = np.dtype(
    [
        ("length", np.float64),
        ("matrix_index", np.int32),
        ("has_valid_matrices", np.int32),
        ("branch_index", np.int32),
        ("is_logged", np.int32),
        ("prior_index", np.int32),
        ("total_index", np.int32),  # the record that holds the total of its length set
    ]
)
STATUS = np.dtype(
    [
        ("taxon_count", np.int64),
        ("focal_edge", np.int64),
        ("is_full_update", np.int64),  # the proposal recomputes every node of the parts that it changes
        ("logged_node_count", np.int64),
        ("logged_branch_count", np.int64),
        # The following fields are indexed by ACCEPTED or PROPOSED.
        ("log_likelihood", np.float64, 2),
        ("branch_log_prior", np.float64, 2),
        ("parameter_log_prior", np.float64, 2),
        # The terms of the reference distribution's log density, if there is a reference.
        ("tree_log_reference", np.float64, 2),
        ("parameter_log_reference", np.float64, 2),
    ]
)
ACCEPTED, PROPOSED = 0, 1
TREE_PART = np.dtype(
    [
        ("set_index", np.int64),  # the index of its length set
        ("branch_offset", np.int64),
        ("is_last_in_set", np.int64),  # no later part has the same length set
        ("scale_index", np.int64),  # a coordinate index, or NULL_INDEX
        ("submodel_index", np.int64),  # a coordinate index, or NULL_INDEX
        ("buffer_parity", np.int64),
        ("is_unchanged", np.int64),  # the proposal does not change its likelihood
        ("rate", np.float64, 2),
        ("log_likelihood", np.float64, 2),
        ("log_prior", np.float64, 2),
        *CODED_PART.descr,
    ]
)
COORDINATE = np.dtype(
    [
        ("block_index", np.int64),
        ("member_index", np.int64),  # the index within the block
        ("submodel_count", np.int64),  # for a submodel coordinate, the number of submodels
        ("site_fraction", np.float64),  # for a scale coordinate, its fraction of the sites
        ("concentration", np.float64),  # for a scale coordinate, its Dirichlet prior parameter
    ]
)
# The index range of a length set's scale coordinates, and the log tree length that they imply.
LENGTH_SET = np.dtype([("start_index", np.int64), ("end_index", np.int64), ("log_total", np.float64)])


class TreeState(NamedTuple):
    status: Record
    nodes: Records  # the second half is the undo log
    branches: Records  # the second half is the undo log
    priors: Records
    rng_state: RngState
    queue: Integers  # scratch space, one element per node
    arena: Arena
    parts: Records
    processes: Records  # two per part
    reference: ReferenceDistribution


class SubstitutionState(NamedTuple):
    """The free parameters of all parts, in the order of `parameter_layout`."""

    parameters: Records  # one per part
    coordinates: Floats  # [ACCEPTED or PROPOSED, coordinate], then two scratch rows
    layout: Records
    block_members: Integers  # [block, member], padded with NULL_INDEX
    length_sets: Records
    dependency_mask: NDArray[np.bool_]  # [coordinate, part]
    matrices: Floats  # the exchange rates and frequencies of each MIXED20 submodel
    submodel_coordinate_count: int
    log_prior_constant: float
    reference: CoordinateReference


@inline
def _append_node_to_undo_log(status: Record, nodes: Records, node: int) -> None:
    if not nodes[node].is_logged:
        nodes[len(nodes) // 2 + status.logged_node_count] = nodes[node]
        nodes[node].is_logged = True
        status.logged_node_count += 1


@kernel
def connect_half_edges(
    status: Record, nodes: Records, first_edge: int, second_edge: int, branch_index: int
) -> None:
    """Make `first_edge` and `second_edge` the two ends of the branch `branch_index`."""
    for half_edge, opposite in ((first_edge, second_edge), (second_edge, first_edge)):
        _append_node_to_undo_log(status, nodes, half_edge // 3)
        nodes[half_edge // 3].opposite[half_edge % 3] = opposite
        nodes[half_edge // 3].branch_indices[half_edge % 3] = branch_index


@kernel
def mark_stale(status: Record, nodes: Records, node: int) -> None:
    """Invalidate the partial likelihood of the inner node `node`."""
    _append_node_to_undo_log(status, nodes, node)
    record = nodes[node]
    if not record.is_buffer_swapped:
        record.buffer_index = status.taxon_count + ((record.buffer_index - status.taxon_count) ^ 1)
    record.is_buffer_swapped = True
    record.orientation = NULL_INDEX


@inline
def _update_length(
    status: Record, branches: Records, priors: Records, branch_index: int, length: float
) -> None:
    """Append the branch to the undo log, set its `length`, and update the proposed log prior."""
    branch = branches[branch_index]
    if not branch.is_logged:
        branches[len(branches) // 2 + status.logged_branch_count] = branch
        status.logged_branch_count += 1
        branch.is_logged = True
    prior = priors[branch.prior_index]
    log_prior_change = compute_prior_log_density(prior, length) - compute_prior_log_density(
        prior, branch.length
    )
    status.branch_log_prior[PROPOSED] += log_prior_change if MIN_LENGTH < length < MAX_LENGTH else -np.inf
    branch.length = length


@kernel
def set_length(status: Record, branches: Records, priors: Records, branch_index: int, length: float) -> None:
    branch = branches[branch_index]
    is_first_change = not branch.is_logged
    total_length = branches[branch.total_index].length + (length - branch.length)
    _update_length(status, branches, priors, branch_index, length)
    _update_length(status, branches, priors, branch.total_index + 0, total_length)
    if is_first_change:
        branch.matrix_index ^= 1
    branch.has_valid_matrices = False


@kernel
def scale_lengths(
    status: Record, branches: Records, priors: Records, branch_offset: int, factor: float
) -> None:
    """Multiply the length set that starts at `branch_offset` by `factor`.

    Each of its parts must either be fully recomputed or have its rate divided by `factor`.
    """
    total_index = branches[branch_offset].total_index + 0
    total_length = 0.0  # recomputed: an incremental total would retain the rounding error of a longer tree
    for branch_index in range(branch_offset, total_index):
        _update_length(status, branches, priors, branch_index, factor * branches[branch_index].length)
        total_length += branches[branch_index].length
    _update_length(status, branches, priors, total_index, total_length)


@inline
def compute_log_prior(status: Record, version: int) -> float:
    """Return the log prior of the branch lengths and the coordinates. `version` is ACCEPTED or PROPOSED."""
    return status.branch_log_prior[version] + status.parameter_log_prior[version]


@inline
def compute_base_log_density(state: TreeState, version: int) -> float:
    """Return the untempered term of the log density: the reference if there is one, otherwise the prior."""
    if len(state.reference.splits):
        return state.status.tree_log_reference[version] + state.status.parameter_log_reference[version]
    return compute_log_prior(state.status, version)


@inline
def compute_tempered_term(state: TreeState, version: int) -> float:
    """Return the log posterior density minus the base term. Without a reference it is the log likelihood."""
    log_prior_ratio = compute_log_prior(state.status, version) - compute_base_log_density(state, version)
    return state.status.log_likelihood[version] + log_prior_ratio


@kernel
def _resolve_undo_log(
    status: Record, nodes: Records, branches: Records, parts: Records, is_accepted: bool
) -> None:
    for log_index in range(status.logged_node_count):
        entry = nodes[len(nodes) // 2 + log_index]
        if is_accepted:
            nodes[entry.node_index].is_logged = nodes[entry.node_index].is_buffer_swapped = False
        else:
            nodes[entry.node_index] = entry
    for log_index in range(status.logged_branch_count):
        entry = branches[len(branches) // 2 + log_index]
        if is_accepted:
            branches[entry.branch_index].is_logged = False
        else:
            branches[entry.branch_index] = entry
    status.logged_node_count = status.logged_branch_count = 0
    retained = PROPOSED if is_accepted else ACCEPTED
    discarded = 1 - retained
    status.log_likelihood[discarded] = status.log_likelihood[retained]
    status.branch_log_prior[discarded] = status.branch_log_prior[retained]
    status.parameter_log_prior[discarded] = status.parameter_log_prior[retained]
    status.tree_log_reference[discarded] = status.tree_log_reference[retained]
    status.parameter_log_reference[discarded] = status.parameter_log_reference[retained]
    for part_index in range(len(parts)):
        part = parts[part_index]
        if status.is_full_update and not is_accepted and not part.is_unchanged:
            part.buffer_parity ^= 1
        part.is_unchanged = False
        part.rate[discarded] = part.rate[retained]
        part.log_likelihood[discarded] = part.log_likelihood[retained]
        part.log_prior[discarded] = part.log_prior[retained]
    status.is_full_update = False


@inline
def commit_or_revert_proposal(state: TreeState, is_accepted: bool) -> None:
    """Commit the proposal if `is_accepted`, otherwise revert it."""
    _resolve_undo_log(state.status, state.nodes, state.branches, state.parts, is_accepted)
