"""An unordered pool of a genealogy's events, in which events are replaced without sorting or merging.

In each deme, let an event f have a step s (1 in its source deme, -1 in its destination deme, 2 at the root)
and a pair hazard u, the cumulative coalescence hazard of one pair of lineages in that deme at the event's
time. The lineage count at any time is the sum of the later steps. So the coalescence hazard is the sum over
demes of

    (sum over e and f of s[e] s[f] min(u[e], u[f]) - sum over e of s[e] u[e]) / 2,

and the change due to one event is computed in one vectorized pass over the pool.
"""

import math
from typing import NamedTuple

import numpy as np

from phydeme.coalescent.genealogy.events import EVENT, Genealogy, sort_by_time
from phydeme.jit.array_types import Floats, Record, Records
from phydeme.jit.decorators import inline
from phydeme.phylo_likelihood.vector import (
    LANE_COUNT,
    allocate_aligned_zeros,
    load_vector,
    select_min,
    splat_scalar,
    sum_lanes,
)

POOL_ENTRY = np.dtype(
    [
        ("next_index", np.int32),  # in a linked list of the caller's, or in the free list; -1 terminates it
        ("changed_index", np.int32),  # this column lists the old events of a proposal, then its new events
    ]
)


class EventPool(NamedTuple):
    """The pool's arrays. A free entry has steps of 0, and the last deme row represents `NULL_DEME`."""

    events: Records
    entries: Records
    steps: Floats  # [deme, pool index]
    pair_hazards: Floats  # [deme, pool index]


def create_event_pool(deme_count: int, capacity: int) -> EventPool:
    entry_count = LANE_COUNT * (capacity // LANE_COUNT + 1)
    shape = (2, deme_count + 1, entry_count)
    steps, pair_hazards = allocate_aligned_zeros(math.prod(shape), float).reshape(shape)
    return EventPool(np.zeros(entry_count, EVENT), np.zeros(entry_count, POOL_ENTRY), steps, pair_hazards)


@inline
def _get_step_magnitude(workspace: Record, event: Record) -> float:
    return 2.0 if event.node == workspace.root_node else 1.0


@inline
def _set_event_weight(workspace: Record, pool: EventPool, pool_index: int, weight: float) -> None:
    """Set the steps of the event at `pool_index` to `weight` times their full values."""
    event = pool.events[pool_index]
    step = weight * _get_step_magnitude(workspace, event)
    pool.steps[min(event.source_deme, workspace.deme_count), pool_index] = step
    pool.steps[min(event.destination_deme, workspace.deme_count), pool_index] = -step


@inline
def insert_event(workspace: Record, pool: EventPool, event: Record, weight: float) -> int:
    """Copy `event` into a free entry with steps scaled by `weight`, and return its pool index."""
    if workspace.pool_free_index >= 0:
        pool_index = workspace.pool_free_index
        workspace.pool_free_index = pool.entries[pool_index].next_index
    else:
        pool_index = workspace.pool_size
        workspace.pool_size += 1
    pool.events[pool_index] = event
    epoch_index = 0
    while event.time > workspace.epoch_end_times[epoch_index]:
        epoch_index += 1
    for deme in (event.source_deme, event.destination_deme):
        pair_hazard = (
            workspace.pair_offset[epoch_index, deme] + event.time * workspace.pair_rate[epoch_index, deme]
        )
        pool.pair_hazards[min(deme, workspace.deme_count), pool_index] = pair_hazard
    _set_event_weight(workspace, pool, pool_index, weight)
    return pool_index


@inline
def propose_replacement(genealogy: Genealogy, pool: EventPool, old_event_count: int) -> float:
    """Return the change in hazard if the new events replace the `old_event_count` events in `changed_index`.

    Both sets have weight 1/2 until `commit_or_revert_replacement`, because b^2 - a^2 = 2 (b - a) (a + b) / 2.
    """
    workspace, entries = genealogy.workspace, pool.entries
    steps, pair_hazards = pool.steps, pool.pair_hazards
    for index in range(old_event_count):
        _set_event_weight(workspace, pool, entries[index].changed_index, 0.5)
    for index in range(workspace.new_event_count):
        entries[old_event_count + index].changed_index = insert_event(
            workspace, pool, genealogy.new_events[index], 0.5
        )
    quadratic_term, linear_term = splat_scalar(steps, 0.0), 0.0
    for index in range(old_event_count + workspace.new_event_count):
        pool_index = entries[index].changed_index
        event = pool.events[pool_index]
        source_row, destination_row = (
            min(event.source_deme, workspace.deme_count),
            min(event.destination_deme, workspace.deme_count),
        )
        step_change = _get_step_magnitude(workspace, event) * (1 if index >= old_event_count else -1)
        source_hazard = pair_hazards[source_row, pool_index]
        destination_hazard = pair_hazards[destination_row, pool_index]
        linear_term += step_change * (source_hazard - destination_hazard)
        for offset in range(0, workspace.pool_size, LANE_COUNT):
            source_minima = select_min(
                splat_scalar(steps, source_hazard), load_vector(pair_hazards[source_row], offset)
            )
            source_terms = source_minima * load_vector(steps[source_row], offset)
            destination_minima = select_min(
                splat_scalar(steps, destination_hazard), load_vector(pair_hazards[destination_row], offset)
            )
            destination_terms = destination_minima * load_vector(steps[destination_row], offset)
            quadratic_term = quadratic_term + splat_scalar(steps, step_change) * (
                source_terms - destination_terms
            )
    return sum_lanes(quadratic_term) - linear_term / 2


@inline
def commit_or_revert_replacement(
    workspace: Record, pool: EventPool, old_event_count: int, is_accepted: bool
) -> None:
    """Retain the proposal's new events if `is_accepted`, or else its old events, and free the other set."""
    changed_count = old_event_count + workspace.new_event_count
    if is_accepted:
        retained_start, retained_end = old_event_count, changed_count
        freed_start, freed_end = 0, old_event_count
    else:
        retained_start, retained_end = 0, old_event_count
        freed_start, freed_end = old_event_count, changed_count
    for index in range(retained_start, retained_end):
        _set_event_weight(workspace, pool, pool.entries[index].changed_index, 1.0)
    for index in range(freed_start, freed_end):
        pool_index = pool.entries[index].changed_index
        _set_event_weight(workspace, pool, pool_index, 0.0)
        pool.entries[pool_index].next_index = workspace.pool_free_index
        workspace.pool_free_index = pool_index


@inline
def flush_pool(genealogy: Genealogy, pool: EventPool) -> None:
    """Move all events from `pool` to the proposal's event list, sorted by time.

    A bucket sort on the square root of the time, which is roughly uniform, precedes an insertion sort. It
    reuses `next_index` for an event's bucket, and `changed_index` for a bucket's size and then its offset.
    """
    workspace, events, entries = genealogy.workspace, pool.events, pool.entries
    pool_size = workspace.pool_size  # also the bucket of the root, which is the last bucket
    time_scale = pool_size * pool_size / genealogy.proposed_nodes[workspace.root_node].time
    for bucket_index in range(pool_size + 1):
        entries[bucket_index].changed_index = 0
    for pool_index in range(pool_size):
        entries[pool_index].next_index = -1
        if pool.steps[min(events[pool_index].source_deme, workspace.deme_count), pool_index]:
            bucket_index = int(math.sqrt(time_scale * events[pool_index].time))
            entries[pool_index].next_index = bucket_index
            entries[bucket_index].changed_index += 1
            _set_event_weight(workspace, pool, pool_index, 0.0)
    event_count = 0
    for bucket_index in range(pool_size + 1):
        bucket_size = entries[bucket_index].changed_index
        entries[bucket_index].changed_index = event_count
        event_count += bucket_size
    for pool_index in range(pool_size):
        if entries[pool_index].next_index >= 0:
            bucket = entries[entries[pool_index].next_index]
            genealogy.proposed_events[bucket.changed_index] = events[pool_index]
            bucket.changed_index += 1
    sort_by_time(workspace, genealogy.proposed_events, event_count, 1)
    genealogy.proposed_header.event_count = event_count
