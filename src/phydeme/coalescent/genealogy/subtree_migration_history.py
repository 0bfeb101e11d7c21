"""Resampling of the migration history of a subtree, which leaves the likelihood unchanged.

Here a subtree is a connected set of internal nodes with all their incident branches. The density of its
history is Z * q(history) * exp(-hazard), where lineages migrate independently under q, with a factor
2 / theta at each node, and Z is the normalizer of q. Pruning computes Z, and q is then sampled: the demes of
the nodes in preorder, and the paths between them by uniformization. So the acceptance ratio is
exp(-change in hazard), times the ratio of the two Z if the proposal also changes times or parameters.
"""

import math
from typing import NamedTuple

import numpy as np

from phydeme.coalescent.genealogy.events import (
    COALESCENCE,
    MIGRATION,
    Genealogy,
    add_event,
    commit_or_revert_proposal,
    draw_weighted_index,
    merge_events,
    sort_by_time,
)
from phydeme.coalescent.genealogy.uniformization import draw_path, sum_series
from phydeme.coalescent.model.demography import (
    MAX_SEGMENT_JUMP_COUNT,
    NULL_DEME,
    Demography,
    find_epoch_index,
)
from phydeme.jit.array_types import Floats, Records
from phydeme.jit.decorators import inline, kernel
from phydeme.mcmc.random import draw_acceptance, draw_integer, draw_uniform

# A subtree is resampled with probability sqrt(length / (SELECTION_LENGTH_RATIO * tree height)), capped at 1.
SELECTION_LENGTH_RATIO = 2.0

# The part of a branch that lies in one epoch, divided into segments of equal length.
BRANCH_INTERVAL = np.dtype(
    [
        ("epoch_index", np.int32),
        ("segment_count", np.int32),
        ("matrix_offset", np.int64),  # of the transition matrix of one segment
        ("start_time", np.float64),
        ("length", np.float64),  # of one segment
        ("expected_jump_count", np.float64),  # on one segment, including virtual jumps
    ]
)


class PruningWorkspace(NamedTuple):
    """The temporary arrays for pruning over demes."""

    intervals: Records
    matrices: Floats  # per interval, exp(Q t) of one segment, without the factor exp(-expected_jump_count)
    messages: Floats  # [row, deme]: the weight of all descendants, at a node and at the top of each segment


@kernel
def select_subtree(genealogy: Genealogy, subtree_root: int, max_node_count: int) -> None:
    """Select up to `max_node_count` connected internal nodes at random, starting at `subtree_root`.

    List their incident branches, parents first, and flag the events on those branches for removal.
    """
    node_workspace, nodes = genealogy.node_workspace, genealogy.proposed_nodes
    node_workspace[0].listed_node = subtree_root
    visited_count, branch_count = 0, 1
    remaining_count = max_node_count
    while visited_count < branch_count:
        list_index = visited_count
        if remaining_count:
            list_index += draw_integer(genealogy.locus.rng_state, branch_count - visited_count)
        node = node_workspace[list_index].listed_node
        node_workspace[list_index].listed_node = node_workspace[visited_count].listed_node
        node_workspace[visited_count].listed_node = node
        node_workspace[node].removed_event_kinds = MIGRATION
        if remaining_count and node >= genealogy.locus.tip_count:
            node_workspace[node].removed_event_kinds = MIGRATION | COALESCENCE
            node_workspace[branch_count].listed_node = nodes[node].left
            node_workspace[branch_count + 1].listed_node = nodes[node].right
            remaining_count -= 1
            branch_count += 2
        visited_count += 1
    genealogy.workspace.branch_count = branch_count


@inline
def deselect_subtree(genealogy: Genealogy) -> None:
    """Clear the removal flags that `select_subtree` set."""
    for list_index in range(genealogy.workspace.branch_count):
        genealogy.node_workspace[genealogy.node_workspace[list_index].listed_node].removed_event_kinds = 0


@inline
def _propagate_message(
    demography: Demography,
    pruning_workspace: PruningWorkspace,
    deme_count: int,
    interval_index: int,
    start_row: int,
) -> float:
    """Propagate the message in `start_row` up an interval's segments. Return the log of an omitted factor."""
    matrices, messages = pruning_workspace.matrices, pruning_workspace.messages
    interval = pruning_workspace.intervals[interval_index]
    matrix_offset = interval_index * demography.series.shape[2]
    segment_factor = 1.0
    if interval.segment_count > 1:  # without this factor, a product over many segments would overflow
        segment_factor = math.exp(-interval.expected_jump_count)
    interval.matrix_offset = matrix_offset
    series = demography.series[interval.epoch_index]
    sum_series(series, deme_count, interval.expected_jump_count, matrices, matrix_offset)
    for row_index in range(start_row, start_row + interval.segment_count):
        for end_deme in range(deme_count):
            total_weight = 0.0
            for deme in range(deme_count):
                total_weight += (
                    messages[row_index, deme] * matrices[matrix_offset + deme * deme_count + end_deme]
                )
            messages[row_index + 1, end_deme] = total_weight * segment_factor
    return -interval.expected_jump_count if interval.segment_count == 1 else 0.0


@kernel
def compute_subtree_log_normalizer(
    genealogy: Genealogy, nodes: Records, demography: Demography, pruning_workspace: PruningWorkspace
) -> float:
    """Prune the selected subtree on `nodes`, the current or the proposed tree, and return log Z."""
    workspace, node_workspace, messages = (
        genealogy.workspace,
        genealogy.node_workspace,
        pruning_workspace.messages,
    )
    deme_count = workspace.deme_count
    row_index = interval_count = 0
    scale_product, log_normalizer = 1.0, 0.0
    for list_index in range(workspace.branch_count - 1, -1, -1):
        node = node_workspace[list_index].listed_node
        node_state, child = node_workspace[node], nodes[node]
        epoch_index = find_epoch_index(demography.epochs, child.time)
        if node_state.removed_event_kinds & COALESCENCE:
            left_row, right_row = node_workspace[child.left].top_index, node_workspace[child.right].top_index
            total_weight = 0.0
            for deme in range(deme_count):
                pair_rate = workspace.pair_rate[epoch_index, deme]
                messages[row_index, deme] = messages[left_row, deme] * messages[right_row, deme] * pair_rate
                total_weight += messages[row_index, deme]
            for deme in range(deme_count):
                messages[row_index, deme] *= 1 / total_weight
            scale_product *= total_weight
            if not 1e-100 < scale_product < 1e100:
                log_normalizer += math.log(scale_product)
                scale_product = 1.0
        else:
            for deme in range(deme_count):
                messages[row_index, deme] = 1.0 if deme == child.deme else 0.0
        start_time = child.time
        parent_time = nodes[child.parent].time if child.parent >= 0 else child.time
        first_interval_index = interval_count
        while start_time < parent_time:
            interval = pruning_workspace.intervals[interval_count]
            end_time = min(parent_time, workspace.epoch_end_times[epoch_index])
            expected_jump_count = demography.epochs[epoch_index].max_exit_rate * (end_time - start_time)
            if not row_index + expected_jump_count / MAX_SEGMENT_JUMP_COUNT + 3 < len(messages):
                workspace.capacity_exceeded = True
                return math.nan
            interval.epoch_index, interval.start_time = epoch_index, start_time
            interval.length, interval.expected_jump_count = end_time - start_time, expected_jump_count
            interval.segment_count = int(expected_jump_count / MAX_SEGMENT_JUMP_COUNT) + 1
            if interval.segment_count > 1:
                interval.length /= interval.segment_count
                interval.expected_jump_count /= interval.segment_count
            log_normalizer += _propagate_message(
                demography, pruning_workspace, deme_count, interval_count, row_index
            )
            start_time = end_time
            epoch_index += 1
            interval_count += 1
            row_index += interval.segment_count
        node_state.top_index = row_index
        node_state.last_interval_index = interval_count - 1
        node_state.interval_count = interval_count - first_interval_index
        row_index += 1
    parent = nodes[node_workspace[0].listed_node].parent
    root_weight = messages[row_index - 1, nodes[parent].deme] if parent >= 0 else 1.0
    return log_normalizer + math.log(scale_product * root_weight)


@inline
def _draw_branch_history(
    genealogy: Genealogy, demography: Demography, pruning_workspace: PruningWorkspace, node: int
) -> int:
    """Draw the path on the branch of `node`, from the parent downward, and return the deme of `node`."""
    workspace, node_state, child = (
        genealogy.workspace,
        genealogy.node_workspace[node],
        genealogy.proposed_nodes[node],
    )
    rng_state, deme_count = genealogy.locus.rng_state, workspace.deme_count
    matrices, messages = pruning_workspace.matrices, pruning_workspace.messages
    row_index = node_state.top_index
    if child.parent < 0:  # the root has a deme to draw, but no path
        total_weight = 0.0
        for deme in range(deme_count):
            total_weight += messages[row_index, deme]
            workspace.cumulative_weights[deme] = total_weight
        return draw_weighted_index(rng_state, workspace.cumulative_weights, deme_count)
    end_deme = int(genealogy.proposed_nodes[child.parent].deme)
    first_interval_index = node_state.last_interval_index - node_state.interval_count + 1
    for interval_index in range(node_state.last_interval_index, first_interval_index - 1, -1):
        interval = pruning_workspace.intervals[interval_index]
        series = demography.series[interval.epoch_index]
        for segment_index in range(interval.segment_count - 1, -1, -1):
            row_index -= 1
            start_deme = int(child.deme)
            is_above_node = segment_index > 0 or interval_index > first_interval_index
            if is_above_node or node_state.removed_event_kinds & COALESCENCE:
                total_weight = 0.0
                for deme in range(deme_count):
                    transition_weight = matrices[interval.matrix_offset + deme * deme_count + end_deme]
                    total_weight += messages[row_index, deme] * transition_weight
                    workspace.cumulative_weights[deme] = total_weight
                start_deme = draw_weighted_index(rng_state, workspace.cumulative_weights, deme_count)
            start_time = interval.start_time + segment_index * interval.length
            draw_path(
                rng_state,
                workspace,
                genealogy.new_events,
                series,
                matrices,
                interval,
                start_time,
                node,
                start_deme,
                end_deme,
            )
            end_deme = start_deme
    return end_deme


@kernel
def draw_subtree_history(
    genealogy: Genealogy, demography: Demography, pruning_workspace: PruningWorkspace, log_normalizer: float
) -> float:
    """Propose a history for the subtree that `compute_subtree_log_normalizer` has just pruned.

    Return `log_normalizer` minus the proposal's hazard.
    """
    if not log_normalizer > -math.inf:
        return -math.inf
    workspace, node_workspace, nodes = genealogy.workspace, genealogy.node_workspace, genealogy.proposed_nodes
    workspace.new_event_count = 0
    for list_index in range(workspace.branch_count):
        node = node_workspace[list_index].listed_node
        deme = _draw_branch_history(genealogy, demography, pruning_workspace, node)
        if workspace.capacity_exceeded:
            return -math.inf
        if node_workspace[node].removed_event_kinds & COALESCENCE:
            nodes[node].deme = deme
            add_event(workspace, genealogy.new_events, nodes[node].time, node, deme, NULL_DEME)
    sort_by_time(workspace, genealogy.new_events, workspace.new_event_count, workspace.new_event_count)
    if workspace.capacity_exceeded:
        return -math.inf
    merge_events(genealogy)
    return log_normalizer - genealogy.proposed_header.hazard


@inline
def resample_subtree_histories(
    genealogy: Genealogy, demography: Demography, pruning_workspace: PruningWorkspace, mean_node_count: float
) -> tuple[int, int]:
    """Partition the tree into subtrees of about `mean_node_count` nodes, and resample each history in turn.

    Return the accepted count and the proposal count. Short subtrees have few migrations, and are often
    skipped. These choices depend only on the tree, which the move does not change.
    """
    rng_state, nodes = genealogy.locus.rng_state, genealogy.nodes
    workspace, node_workspace = genealogy.workspace, genealogy.node_workspace
    root = node_workspace[0].pending_node = genealogy.events[genealogy.header.event_count - 1].node
    pending_count = 1
    accepted_count = proposal_count = 0
    while pending_count and not workspace.capacity_exceeded:
        pending_count -= 1
        subtree_root = node_workspace[pending_count].pending_node
        select_subtree(genealogy, subtree_root, 1 + int((2 * mean_node_count - 1) * draw_uniform(rng_state)))
        subtree_length = 0.0
        for list_index in range(workspace.branch_count):
            node = node_workspace[list_index].listed_node
            if node != root:
                subtree_length += nodes[nodes[node].parent].time - nodes[node].time
            # Branch-free push: `node` stays on the stack if it is an internal node that was not selected.
            node_workspace[pending_count].pending_node = node
            pending_count += (node >= genealogy.locus.tip_count) & (
                node_workspace[node].removed_event_kinds == MIGRATION
            )
        if draw_uniform(rng_state) ** 2 * SELECTION_LENGTH_RATIO * nodes[root].time > subtree_length:
            deselect_subtree(genealogy)
            continue
        log_normalizer = compute_subtree_log_normalizer(genealogy, nodes, demography, pruning_workspace)
        proposed_log_weight = draw_subtree_history(genealogy, demography, pruning_workspace, log_normalizer)
        log_ratio = proposed_log_weight - log_normalizer + genealogy.header.hazard
        deselect_subtree(genealogy)
        is_accepted = draw_acceptance(rng_state, log_ratio)
        commit_or_revert_proposal(genealogy, is_accepted)
        if is_accepted:
            accepted_count += 1
        proposal_count += 1
    return accepted_count, proposal_count
