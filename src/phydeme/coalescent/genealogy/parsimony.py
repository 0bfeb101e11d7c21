"""Parsimony scores that weight the branches onto which a pruned lineage may be regrafted.

The data of any marker are reduced to binary characters, 32 per 64-bit word: the low half flags those that may
be 0, and the high half those that may be 1. The Fitch `downpass_sets` are updated as the tree changes. While
a branch is pruned, its set is swapped with `ALL_STATES`, which is equivalent to removing the branch.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import int64
from numba.extending import intrinsic
from numpy.typing import NDArray

from phydeme.coalescent.genealogy.events import COALESCENCE, Genealogy
from phydeme.coalescent.model.demography import NULL_DEME
from phydeme.jit.array_types import Records
from phydeme.jit.decorators import inline
from phydeme.mcmc.random import draw_uniform

WordArray = NDArray[np.uint64]
CHARACTERS_PER_WORD = 32
MAX_WORD_COUNT = 16
ALL_STATES = np.uint64(2**64 - 1)
REGRAFT_CANDIDATE = np.dtype([("node", np.int32), ("cost", np.int32), ("cumulative_weight", np.float64)])


class ParsimonyWorkspace(NamedTuple):
    """Fitch sets by [node, word], flattened. One extra set after the last node's holds the pruned set."""

    downpass_sets: WordArray  # of the clade below each node
    uppass_sets: WordArray  # of the remainder of the tree, at the top of each branch
    regraft_candidates: Records


def create_parsimony_workspace(node_count: int, word_count: int) -> ParsimonyWorkspace:
    downpass_sets, uppass_sets = np.zeros((2, (node_count + 1) * word_count), np.uint64)
    return ParsimonyWorkspace(downpass_sets, uppass_sets, np.zeros(node_count, REGRAFT_CANDIDATE))


def pack_characters(is_zero_allowed: NDArray[np.bool_], is_one_allowed: NDArray[np.bool_]) -> WordArray:
    """Pack two boolean arrays by [sample, character] into words by [sample, word].

    Only parsimony-informative characters are retained: those with two unambiguous samples in each state.
    """
    is_informative = ((~is_zero_allowed).sum(axis=0) > 1) & ((~is_one_allowed).sum(axis=0) > 1)
    informative_indices = np.flatnonzero(is_informative)
    stride = max(1, math.ceil(len(informative_indices) / (CHARACTERS_PER_WORD * MAX_WORD_COUNT)))
    retained_indices = informative_indices[::stride]
    word_count = math.ceil(len(retained_indices) / CHARACTERS_PER_WORD)
    bits = np.ones((2, len(is_zero_allowed), word_count * CHARACTERS_PER_WORD), bool)
    bits[0, :, : len(retained_indices)] = is_zero_allowed[:, retained_indices]
    bits[1, :, : len(retained_indices)] = is_one_allowed[:, retained_indices]
    low_halves, high_halves = np.packbits(bits, axis=2).view(np.uint32).astype(np.uint64)
    return low_halves | high_halves << np.uint64(CHARACTERS_PER_WORD)


@intrinsic
def _count_bits(_: Any, word: Any) -> Any:
    return int64(word), lambda context, builder, signature, arguments: builder.ctpop(arguments[0])


@inline
def _compute_conflict_mask(first_set: np.uint64, second_set: np.uint64) -> np.uint64:
    """Return a word with both bits set for every character at which the two sets are disjoint."""
    intersection = first_set & second_set
    shift = np.uint64(CHARACTERS_PER_WORD)
    return ~(intersection | intersection << shift | intersection >> shift)


@inline
def _combine_sets(first_set: np.uint64, second_set: np.uint64) -> np.uint64:
    """Apply Fitch's rule: the intersection of the two sets, or their union where they are disjoint."""
    return first_set & second_set | _compute_conflict_mask(first_set, second_set)


@inline
def _update_downpass_set(parsimony: ParsimonyWorkspace, nodes: Records, word_count: int, node: int) -> bool:
    """Recompute the set of `node` from its children, and return whether it has changed."""
    downpass_sets = parsimony.downpass_sets
    has_changed = False
    for word_index in range(word_count):
        new_set = _combine_sets(
            downpass_sets[nodes[node].left * word_count + word_index],
            downpass_sets[nodes[node].right * word_count + word_index],
        )
        has_changed |= new_set != downpass_sets[node * word_count + word_index]
        downpass_sets[node * word_count + word_index] = new_set
    return has_changed


@inline
def initialize_fitch_sets(
    genealogy: Genealogy, parsimony: ParsimonyWorkspace, tip_sets: WordArray, word_count: int
) -> None:
    """Compute the downpass sets of the current tree from `tip_sets`."""
    for offset in range(genealogy.locus.tip_count * word_count):
        parsimony.downpass_sets[offset] = tip_sets[offset]
    for word_index in range(word_count):
        parsimony.downpass_sets[len(genealogy.nodes) * word_count + word_index] = ALL_STATES
    for event_index in range(genealogy.header.event_count):
        if genealogy.events[event_index].kind == COALESCENCE:
            _update_downpass_set(parsimony, genealogy.nodes, word_count, genealogy.events[event_index].node)


@inline
def toggle_branch(parsimony: ParsimonyWorkspace, nodes: Records, word_count: int, pruned_node: int) -> None:
    """Swap the set of `pruned_node` with the extra set, to remove or restore it, and update its ancestors."""
    downpass_sets = parsimony.downpass_sets
    for word_index in range(word_count):
        node_offset = pruned_node * word_count + word_index
        extra_offset = len(nodes) * word_count + word_index
        node_set = downpass_sets[node_offset]
        downpass_sets[node_offset] = downpass_sets[extra_offset]
        downpass_sets[extra_offset] = node_set
    ancestor = parent = nodes[pruned_node].parent
    while ancestor >= 0:
        has_changed = _update_downpass_set(parsimony, nodes, word_count, ancestor)
        if not has_changed and ancestor != parent:  # `parent` may have been regrafted under a new ancestor
            break
        ancestor = nodes[ancestor].parent


@inline
def start_descent(
    genealogy: Genealogy, parsimony: ParsimonyWorkspace, word_count: int, root_deme: int
) -> None:
    """Start a descent above the root, where the root's lineage is in `root_deme`."""
    workspace, root = genealogy.workspace, genealogy.events[genealogy.header.event_count - 1].node
    genealogy.node_workspace[0].listed_node = root
    genealogy.node_workspace[root].deme = root_deme
    workspace.branch_count = 1
    workspace.descent_event_index = genealogy.header.event_count
    for word_index in range(word_count):
        parsimony.uppass_sets[root * word_count + word_index] = ALL_STATES


@inline
def descend_to_time(
    genealogy: Genealogy, parsimony: ParsimonyWorkspace, word_count: int, time: float
) -> None:
    """Visit the events down to `time`. List each branch reached, and record its deme and its uppass set."""
    workspace, node_workspace = genealogy.workspace, genealogy.node_workspace
    downpass_sets, uppass_sets = parsimony.downpass_sets, parsimony.uppass_sets
    event_index, branch_count = workspace.descent_event_index, workspace.branch_count
    while event_index > 0 and genealogy.events[event_index - 1].time >= time:
        event_index -= 1
        event = genealogy.events[event_index]
        node_workspace[event.node].deme = event.source_deme
        if event.kind == COALESCENCE:
            left, right = genealogy.nodes[event.node].left, genealogy.nodes[event.node].right
            node_workspace[event.node].deme = NULL_DEME
            node_workspace[left].deme = node_workspace[right].deme = event.source_deme
            node_workspace[branch_count].listed_node = left
            node_workspace[branch_count + 1].listed_node = right
            branch_count += 2
            for word_index in range(word_count):
                parent_set = uppass_sets[event.node * word_count + word_index]
                left_offset, right_offset = left * word_count + word_index, right * word_count + word_index
                uppass_sets[left_offset] = _combine_sets(parent_set, downpass_sets[right_offset])
                uppass_sets[right_offset] = _combine_sets(parent_set, downpass_sets[left_offset])
    workspace.descent_event_index, workspace.branch_count = event_index, branch_count


@inline
def select_regraft_branch(
    genealogy: Genealogy,
    parsimony: ParsimonyWorkspace,
    word_count: int,
    pruned_node: int,
    deme: int,
    penalty: float,
    required_branch: int,
) -> tuple[int, int, float]:
    """Draw a listed branch in `deme` with weight exp(-`penalty` * cost), the cost being the added changes.

    If `required_branch` is not -1, select that branch instead. Return the branch (-1 if rounding left no
    candidate), its cost, and the log of its probability relative to a uniform draw.
    """
    node_workspace, candidates = genealogy.node_workspace, parsimony.regraft_candidates
    downpass_sets, uppass_sets = parsimony.downpass_sets, parsimony.uppass_sets
    pruned_offset = len(genealogy.nodes) * word_count
    node_workspace[pruned_node].deme = NULL_DEME
    candidate_count = 0
    for list_index in range(genealogy.workspace.branch_count):
        node = candidates[candidate_count].node = node_workspace[list_index].listed_node
        candidate_count += node_workspace[node].deme == deme  # branch-free filter
    if candidate_count == 0:
        return -1, 0, 0.0
    min_cost = CHARACTERS_PER_WORD * MAX_WORD_COUNT
    for candidate_index in range(candidate_count):
        node_offset = candidates[candidate_index].node * word_count
        cost = 0
        for word_index in range(word_count):
            branch_set = _combine_sets(
                downpass_sets[node_offset + word_index], uppass_sets[node_offset + word_index]
            )
            conflict_mask = _compute_conflict_mask(branch_set, downpass_sets[pruned_offset + word_index])
            cost += _count_bits(conflict_mask) // 2
        candidates[candidate_index].cost = cost
        min_cost = min(min_cost, cost)
    total_weight = 0.0
    for candidate_index in range(candidate_count):
        total_weight += math.exp(penalty * (min_cost - candidates[candidate_index].cost))
        candidates[candidate_index].cumulative_weight = total_weight
    threshold = draw_uniform(genealogy.locus.rng_state) * total_weight
    selected_index = 0
    for candidate_index in range(candidate_count):
        if required_branch < 0:
            selected_index += candidates[candidate_index].cumulative_weight < threshold  # branch-free search
        elif candidates[candidate_index].node == required_branch:
            selected_index = candidate_index
    candidate = candidates[selected_index]
    log_probability_ratio = penalty * (min_cost - candidate.cost) + math.log(candidate_count / total_weight)
    return candidate.node, candidate.cost, log_probability_ratio
