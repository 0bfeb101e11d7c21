"""Resampling of the migration history around one vertex of the tree at a time.

Branches are subdivided at epoch boundaries, and into segments with a small expected jump count. A vertex is
an end of a segment: a node, or a subdivision point. Each internal vertex in turn draws its deme and the paths
on its incident segments, as a subtree does in `subtree_migration_history`, and accepts them with probability
min(1, exp(-change in hazard)). An undivided long branch would rarely be accepted, because it shares demes
with too many other lineages.

The subdivision and the selection of vertices depend on nothing that the move changes.
"""

import numpy as np

from phydeme.coalescent.genealogy.event_pool import (
    EventPool,
    commit_or_revert_replacement,
    flush_pool,
    insert_event,
    propose_replacement,
)
from phydeme.coalescent.genealogy.events import (
    MIGRATION,
    Genealogy,
    add_event,
    commit_or_revert_proposal,
    draw_weighted_index,
)
from phydeme.coalescent.genealogy.uniformization import draw_path, sum_series
from phydeme.coalescent.model.demography import NULL_DEME, Demography, find_epoch_index
from phydeme.jit.array_types import Floats, Record, Records
from phydeme.jit.decorators import inline, kernel
from phydeme.mcmc.random import RngState, draw_acceptance, draw_uniform

# The limit on a segment's expected jump count is drawn between these bounds, so that the subdivision varies.
MIN_SEGMENT_JUMP_LIMIT, MAX_SEGMENT_JUMP_LIMIT = 2.8, 4.0
# The cost is quadratic in a tree's expected jump count. Above this, resampling by subtree is more efficient.
MAX_TREE_JUMP_COUNT = 1500
# A vertex is selected with probability (expected jump count of its segments) / SELECTION_JUMP_COUNT, capped
# at 1. It is always selected if its neighbours are in different demes.
SELECTION_JUMP_COUNT = 2.0

# A vertex, with the segment above it. Nodes keep their indices, and the subdivision points follow them.
VERTEX = np.dtype(
    [
        ("time", np.float64),
        ("length", np.float64),
        ("expected_jump_count", np.float64),  # includes virtual jumps
        ("epoch_index", np.int32),
        ("matrix_offset", np.int32),
        ("branch", np.int32),
        ("deme", np.int32),
        ("parent", np.int32),
        ("left", np.int64),  # the child vertices, which are equal at a subdivision point
        ("right", np.int64),
        ("last_migration_index", np.int32),  # pool index of the migration linked last, or -1
        ("coalescence_index", np.int32),  # pool index
    ]
)


def compute_max_vertex_count(interval_count: int) -> int:
    return interval_count + int(MAX_TREE_JUMP_COUNT / MIN_SEGMENT_JUMP_LIMIT)


@inline
def should_resample_by_vertex(nodes: Records, demography: Demography) -> bool:
    """Return whether an upper bound on the tree's expected jump count is below `MAX_TREE_JUMP_COUNT`."""
    tree_length = max_exit_rate = 0.0
    for node in range(len(nodes)):
        if nodes[node].parent >= 0:
            tree_length += nodes[nodes[node].parent].time - nodes[node].time
    for epoch_index in range(len(demography.epochs)):
        max_exit_rate = max(max_exit_rate, demography.epochs[epoch_index].max_exit_rate)
    return tree_length * max_exit_rate < MAX_TREE_JUMP_COUNT


@inline
def _subdivide_branches(
    genealogy: Genealogy, demography: Demography, matrices: Floats, vertices: Records
) -> int:
    """Initialize `vertices`, except for the demes of the subdivision points, and return the vertex count."""
    nodes, workspace = genealogy.nodes, genealogy.workspace
    jump_limit_range = MAX_SEGMENT_JUMP_LIMIT - MIN_SEGMENT_JUMP_LIMIT
    jump_limit = MIN_SEGMENT_JUMP_LIMIT + jump_limit_range * draw_uniform(genealogy.locus.rng_state)
    vertex_count, matrix_offset = len(nodes), 0
    for node in range(len(nodes)):
        child, vertex = nodes[node], vertices[node]
        start_time, epoch_index = child.time, find_epoch_index(demography.epochs, child.time)
        vertex.time, vertex.epoch_index, vertex.deme = start_time, epoch_index, child.deme
        vertex.branch = vertex.parent = node
        vertex.last_migration_index = -1
        vertex.expected_jump_count = 0.0
        genealogy.node_workspace[node].top_index = node
        if child.parent < 0:
            continue
        parent_time = nodes[child.parent].time
        last_vertex_index = node
        while True:
            end_time = min(parent_time, workspace.epoch_end_times[epoch_index])
            length = end_time - start_time
            expected_jump_count = demography.epochs[epoch_index].max_exit_rate * length
            segment_count = 1
            if expected_jump_count > jump_limit:
                segment_count = int(expected_jump_count / jump_limit) + 1
                length /= segment_count
                expected_jump_count /= segment_count
            sum_series(
                demography.series[epoch_index],
                workspace.deme_count,
                expected_jump_count,
                matrices,
                matrix_offset,
            )
            for segment_number in range(1, segment_count + 1):
                vertex = vertices[last_vertex_index]
                vertex.length, vertex.expected_jump_count = length, expected_jump_count
                vertex.epoch_index, vertex.matrix_offset = epoch_index, matrix_offset
                if segment_number < segment_count or end_time < parent_time:
                    vertex.parent = vertex_count
                    new_vertex = vertices[vertex_count]
                    new_vertex.time = start_time + segment_number * length
                    new_vertex.branch = node
                    new_vertex.last_migration_index = -1
                    new_vertex.left = new_vertex.right = last_vertex_index
                    last_vertex_index = vertex_count
                    vertex_count += 1
            start_time = end_time
            epoch_index += 1
            matrix_offset += demography.series.shape[2]
            if end_time == parent_time:
                break
        vertices[last_vertex_index].parent = child.parent
        if nodes[child.parent].left == node:
            vertices[child.parent].left = last_vertex_index
        else:
            vertices[child.parent].right = last_vertex_index
    return vertex_count


@inline
def _link_event(pool: EventPool, vertices: Records, pool_index: int) -> None:
    """Link the event at `pool_index` to its vertex. In the pool, an event's `node` is a vertex index."""
    vertex = vertices[pool.events[pool_index].node]
    if pool.events[pool_index].kind == MIGRATION:
        pool.entries[pool_index].next_index = vertex.last_migration_index
        vertex.last_migration_index = pool_index
    else:
        vertex.coalescence_index = pool_index


@inline
def _fill_pool(genealogy: Genealogy, pool: EventPool, vertices: Records, vertex_count: int) -> None:
    """Insert the current events, each linked to its segment, and set the demes of the subdivision points."""
    workspace, node_count = genealogy.workspace, len(genealogy.nodes)
    workspace.pool_size, workspace.pool_free_index = 0, -1
    for event_index in range(genealogy.header.event_count):
        event = genealogy.events[event_index]
        # `top_index` is the last vertex reached on this branch.
        node_state = genealogy.node_workspace[event.node]
        parent_index = vertices[node_state.top_index].parent
        while parent_index >= node_count and vertices[parent_index].time < event.time:
            node_state.top_index = parent_index
            parent_index = vertices[parent_index].parent
        insert_event(workspace, pool, event, 1.0)  # the pool started empty, so its index is `event_index`
        pool.events[event_index].node = node_state.top_index
        _link_event(pool, vertices, event_index)
    for vertex_index in range(node_count, vertex_count):
        child = vertices[vertices[vertex_index].left]
        if child.last_migration_index >= 0:
            vertices[vertex_index].deme = pool.events[child.last_migration_index].destination_deme
        else:
            vertices[vertex_index].deme = child.deme


@inline
def _draw_deme(
    rng_state: RngState, workspace: Record, matrices: Floats, vertices: Records, vertex_index: int
) -> int:
    """Draw the deme of the vertex at `vertex_index`, conditional on the demes of its neighbours."""
    vertex, deme_count = vertices[vertex_index], workspace.deme_count
    left, right = vertices[vertex.left], vertices[vertex.right]
    total_weight = 0.0
    for deme in range(deme_count):
        weight = matrices[left.matrix_offset + left.deme * deme_count + deme]
        if vertex.left != vertex.right:
            right_weight = matrices[right.matrix_offset + right.deme * deme_count + deme]
            weight *= right_weight * workspace.pair_rate[vertex.epoch_index, deme]
        if vertex_index != workspace.root_node:
            weight *= matrices[vertex.matrix_offset + deme * deme_count + vertices[vertex.parent].deme]
        total_weight += weight
        workspace.cumulative_weights[deme] = total_weight
    return draw_weighted_index(rng_state, workspace.cumulative_weights, deme_count)


@inline
def _resample_vertex(
    genealogy: Genealogy,
    demography: Demography,
    matrices: Floats,
    pool: EventPool,
    vertices: Records,
    vertex_index: int,
) -> bool:
    """Propose a deme for the vertex and paths on its incident segments. Return whether they are accepted."""
    rng_state, workspace, new_events = genealogy.locus.rng_state, genealogy.workspace, genealogy.new_events
    vertex = vertices[vertex_index]
    is_coalescence = vertex.left != vertex.right
    is_root = vertex_index == workspace.root_node
    old_deme = vertex.deme
    vertex.deme = _draw_deme(rng_state, workspace, matrices, vertices, vertex_index)
    # A segment has the index of its lower vertex. Only the first `segment_count` of these apply.
    segment_indices = (vertex.left, vertex.right if is_root else vertex_index, vertex.right)
    segment_count = 3 if is_coalescence and not is_root else 2
    workspace.new_event_count = old_event_count = 0
    for index in range(segment_count):
        segment_index = segment_indices[index]
        segment = vertices[segment_index]
        series, end_deme = demography.series[segment.epoch_index], vertices[segment.parent].deme
        draw_path(
            rng_state,
            workspace,
            new_events,
            series,
            matrices,
            segment,
            segment.time,
            segment_index,
            segment.deme,
            end_deme,
        )
        pool_index = segment.last_migration_index
        while pool_index >= 0:
            pool.entries[old_event_count].changed_index = pool_index
            old_event_count += 1
            pool_index = pool.entries[pool_index].next_index
    if old_event_count + workspace.new_event_count == 0:
        return True
    if is_coalescence and vertex.deme != old_deme:
        pool.entries[old_event_count].changed_index = vertex.coalescence_index
        old_event_count += 1
        add_event(workspace, new_events, vertex.time, vertex_index, vertex.deme, NULL_DEME)
    if workspace.pool_size + workspace.new_event_count >= len(genealogy.events):
        workspace.capacity_exceeded = True
    if workspace.capacity_exceeded:
        return False
    is_accepted = draw_acceptance(rng_state, -propose_replacement(genealogy, pool, old_event_count))
    commit_or_revert_replacement(workspace, pool, old_event_count, is_accepted)
    if not is_accepted:
        vertex.deme = old_deme
        return False
    for index in range(segment_count):
        vertices[segment_indices[index]].last_migration_index = -1
    for index in range(old_event_count, old_event_count + workspace.new_event_count):
        _link_event(pool, vertices, pool.entries[index].changed_index)
    return True


@kernel
def resample_vertex_histories(
    genealogy: Genealogy,
    demography: Demography,
    matrices: Floats,
    pool: EventPool,
    vertices: Records,
    pass_count: int,
) -> tuple[int, int]:
    """Make `pass_count` passes over the internal vertices. Return the accepted count and the proposal count.

    The header's `hazard` is stale afterwards.
    """
    workspace = genealogy.workspace
    accepted_count = proposal_count = 0
    workspace.root_node = genealogy.events[genealogy.header.event_count - 1].node
    vertex_count = _subdivide_branches(genealogy, demography, matrices, vertices)
    _fill_pool(genealogy, pool, vertices, vertex_count)
    for _ in range(pass_count):
        for vertex_index in range(genealogy.locus.tip_count, vertex_count):
            vertex = vertices[vertex_index]
            left, right, parent = vertices[vertex.left], vertices[vertex.right], vertices[vertex.parent]
            # The bitwise operators keep these unpredictable comparisons branch-free.
            has_different_parent_deme = (left.deme != parent.deme) & (vertex_index != workspace.root_node)
            is_jump_required = (left.deme != right.deme) | has_different_parent_deme
            expected_jump_count = (
                vertex.expected_jump_count + left.expected_jump_count + right.expected_jump_count
            )
            is_selected = draw_uniform(genealogy.locus.rng_state) * SELECTION_JUMP_COUNT < expected_jump_count
            if is_jump_required | is_selected:
                accepted_count += _resample_vertex(
                    genealogy, demography, matrices, pool, vertices, vertex_index
                )
                proposal_count += 1
                if workspace.capacity_exceeded:
                    return accepted_count, proposal_count
    flush_pool(genealogy, pool)
    for event_index in range(genealogy.proposed_header.event_count):
        event = genealogy.proposed_events[event_index]
        event.node = vertices[event.node].branch
    for node in range(len(genealogy.proposed_nodes)):
        genealogy.proposed_nodes[node].deme = vertices[node].deme
    commit_or_revert_proposal(genealogy, True)
    return accepted_count, proposal_count
