"""The genealogy of a locus: a tree, and a list of its events sorted by time.

A locus has a current genealogy and a proposed genealogy. Between moves their trees are equal. A move edits
the proposal, and then commits or reverts it. Tips have the lowest node indices, and a branch has the index of
its child node. The last event is the coalescence at the root.

Kernels cannot allocate. A kernel that exceeds an array's capacity sets `workspace.capacity_exceeded`, and the
chain then repeats its round.
"""

import math
from typing import NamedTuple

import numpy as np

from phydeme.coalescent.model.demography import MAX_EPOCH_COUNT, NULL_DEME, Demography
from phydeme.data.stored_keys import declare_keys
from phydeme.jit.array_types import Floats, Record, Records
from phydeme.jit.decorators import inline, kernel
from phydeme.mcmc.random import RngState, draw_uniform

SAMPLING, MIGRATION, COALESCENCE = 0, 1, 2  # event kinds; the last two are also used as bit flags
MAX_COORDINATE_COUNT = 10  # the free coordinates of GTR+I+G

NODE = np.dtype(
    [
        ("time", np.float64),
        ("parent", np.int32),  # -1 at the root
        ("left", np.int32),
        ("right", np.int32),
        ("deme", np.int32),
        ("buffer_index", np.int32),  # index of the node's partials
        ("matrix_index", np.int32),  # index of the transition matrices of the node's branch
    ]
)
declare_keys(
    NODE,
    time="time",
    parent="parent",
    left="left",
    right="right",
    deme="deme",
    buffer_index="buffer",
    matrix_index="slot",
)
# Source and destination are backward in time. A coalescence removes one lineage from its source deme, and its
# destination is NULL_DEME. Tips at time 0 have no event.
EVENT = np.dtype(
    [
        ("time", np.float64),
        ("node", np.int32),
        ("kind", np.int16),
        ("source_deme", np.uint8),
        ("destination_deme", np.uint8),
    ],
)
declare_keys(EVENT, time="time", node="node", kind="kind", source_deme="leaves", destination_deme="enters")
HEADER = np.dtype(
    [
        ("event_count", np.int64),
        ("log_likelihood", np.float64),
        ("hazard", np.float64),  # cumulative coalescence hazard, over all pairs of lineages and all time
        ("rate", np.float64),  # mutation rate relative to the other loci
        ("log_bias", np.float64),  # unlinked SNPs: the log probability that a site is variable on this tree
    ]
)
declare_keys(
    HEADER,
    event_count="events",
    log_likelihood="log_likelihood",
    hazard="hazard",
    rate="rate",
    log_bias="log_bias",
)
LOCUS = np.dtype(
    [
        ("node_offset", np.int64),
        ("tip_count", np.int64),
        ("inheritance", np.float64),
        ("rng_state", np.uint64, 4),
        ("free_coordinate_count", np.int64),  # this field and the next three describe the substitution model
        ("coordinates", np.float64, MAX_COORDINATE_COUNT),
        ("coordinate_scales", np.float64, MAX_COORDINATE_COUNT),
        ("log_prior", np.float64),
        # Marginal likelihood estimation: the weight of a normal reference density that replaces the prior,
        # and its means. Its standard deviations are `coordinate_scales`.
        ("reference_weight", np.float64),
        ("coordinate_means", np.float64, MAX_COORDINATE_COUNT),
    ]
)
declare_keys(
    LOCUS,
    node_offset="first_node",
    tip_count="tips",
    inheritance="inheritance",
    rng_state="stream",
    free_coordinate_count="free_coordinates",
    coordinates="coordinates",
    coordinate_scales="spreads",
    log_prior="log_prior",
    reference_weight="reference_share",
    coordinate_means="centres",
)
WORKSPACE = np.dtype(
    [
        ("capacity_exceeded", np.int64),
        ("deme_count", np.int64),
        ("new_event_count", np.int64),  # number of events added by `add_event`
        ("branch_count", np.int64),  # length of the list in the `listed_node` fields
        ("descent_event_index", np.int64),  # the most recent event visited by a descent from the root
        ("root_node", np.int64),  # this field and the next two describe the event pool
        ("pool_size", np.int64),  # entries allocated so far, including freed entries
        ("pool_free_index", np.int64),  # first entry of the free list, or -1
        ("initial_lineage_counts", np.int64, NULL_DEME + 1),  # lineages per deme at time 0
        ("lineage_counts", np.int64, NULL_DEME + 1),
        ("cumulative_weights", np.float64, NULL_DEME + 1),
        ("jump_times", np.float64, NULL_DEME + 1),
        ("rng_state_backup", np.uint64, 4),
        ("epoch_end_times", np.float64, MAX_EPOCH_COUNT),
        # The coalescence rate of a pair of lineages by [epoch, deme]; 0 for NULL_DEME. Its integral from 0 to
        # a time in that epoch is pair_offset + pair_rate * time.
        ("pair_rate", np.float64, (MAX_EPOCH_COUNT, NULL_DEME + 1)),
        ("pair_offset", np.float64, (MAX_EPOCH_COUNT, NULL_DEME + 1)),
    ]
)
NODE_WORKSPACE = np.dtype(
    [
        ("removed_event_kinds", np.int32),  # bit flags: the event kinds that `merge_events` removes
        ("deme", np.int32),  # of the node's branch, at the time that a traversal has reached
        ("listed_node", np.int32),  # this column is a list of nodes, and is not indexed by node
        ("top_index", np.int32),  # the highest message row, or vertex, reached on the node's branch
        ("last_interval_index", np.int32),  # epoch boundaries split the node's branch into intervals
        ("interval_count", np.int32),
        ("pending_node", np.int32),  # this column is a stack of the roots of subtrees not yet resampled
    ]
)


class Genealogy(NamedTuple):
    """The current and proposed genealogy of one locus, with the workspace of one thread."""

    locus: Record
    header: Record
    nodes: Records
    events: Records
    proposed_header: Record
    proposed_nodes: Records
    proposed_events: Records
    workspace: Record
    node_workspace: Records
    new_events: Records  # events that `merge_events` adds to the proposal


@kernel
def prepare_workspace(genealogy: Genealogy, demography: Demography) -> None:
    """Set the workspace's pair rates and initial lineage counts for this locus and `demography`."""
    workspace, nodes = genealogy.workspace, genealogy.nodes
    for deme in range(workspace.deme_count):
        workspace.initial_lineage_counts[deme] = 0
        start_time = integral = 0.0
        for epoch_index in range(len(demography.epochs)):
            rate = demography.rates[epoch_index, deme, deme] / genealogy.locus.inheritance
            workspace.pair_rate[epoch_index, deme] = rate
            workspace.pair_offset[epoch_index, deme] = integral - rate * start_time
            integral += rate * (workspace.epoch_end_times[epoch_index] - start_time)
            start_time = workspace.epoch_end_times[epoch_index]
    for tip in range(genealogy.locus.tip_count):
        if nodes[tip].time == 0:
            workspace.initial_lineage_counts[nodes[tip].deme] += 1


@inline
def _copy_tree(
    source_header: Record, source_nodes: Records, target_header: Record, target_nodes: Records
) -> None:
    target_header.event_count = source_header.event_count
    target_header.log_likelihood = source_header.log_likelihood
    target_header.hazard = source_header.hazard
    target_header.rate = source_header.rate
    target_header.log_bias = source_header.log_bias
    for node in range(len(source_nodes)):
        target_nodes[node] = source_nodes[node]


@kernel
def commit_or_revert_proposal(genealogy: Genealogy, is_accepted: bool) -> None:
    """Commit the proposal if `is_accepted`, and revert it otherwise."""
    if is_accepted:
        _copy_tree(genealogy.proposed_header, genealogy.proposed_nodes, genealogy.header, genealogy.nodes)
        for event_index in range(genealogy.header.event_count):
            genealogy.events[event_index] = genealogy.proposed_events[event_index]
    else:
        _copy_tree(genealogy.header, genealogy.nodes, genealogy.proposed_header, genealogy.proposed_nodes)


@inline
def copy_events_to_proposal(genealogy: Genealogy) -> None:
    for event_index in range(genealogy.header.event_count):
        genealogy.proposed_events[event_index] = genealogy.events[event_index]


@inline
def draw_weighted_index(rng_state: RngState, cumulative_weights: Floats, weight_count: int) -> int:
    """Draw an index below `weight_count`, in proportion to its increment in `cumulative_weights`."""
    threshold = draw_uniform(rng_state) * cumulative_weights[weight_count - 1]
    selected_index = 0
    for index in range(weight_count - 1):
        selected_index += cumulative_weights[index] < threshold  # branch-free: the outcome is random
    return selected_index


@inline
def draw_destination_deme(rng_state: RngState, workspace: Record, rates: Floats, source_deme: int) -> int:
    """Draw the destination of a migration from `source_deme`, in proportion to its row of `rates`."""
    total_rate = 0.0
    for deme in range(workspace.deme_count):
        total_rate += rates[source_deme, deme] if deme != source_deme else 0.0
        workspace.cumulative_weights[deme] = total_rate
    return draw_weighted_index(rng_state, workspace.cumulative_weights, workspace.deme_count)


@inline
def add_event(
    workspace: Record, new_events: Records, time: float, node: int, source_deme: int, destination_deme: int
) -> None:
    """Append an event to `new_events`. Its kind follows from which of the two demes is `NULL_DEME`."""
    # The last element is reserved for the sentinel of `merge_events`.
    if workspace.new_event_count + 1 >= len(new_events):
        workspace.capacity_exceeded = True
        return
    event = new_events[workspace.new_event_count]
    event.time, event.node = time, node
    event.source_deme, event.destination_deme = source_deme, destination_deme
    if destination_deme == NULL_DEME:
        event.kind = COALESCENCE
    elif source_deme == NULL_DEME:
        event.kind = SAMPLING
    else:
        event.kind = MIGRATION
    workspace.new_event_count += 1


@inline
def sort_by_time(workspace: Record, events: Records, event_count: int, max_displacement: int) -> None:
    """Shellsort `events`, which are at most about `max_displacement` from their sorted indices.

    `events[event_count]` is overwritten as a temporary.
    """
    gap = 1
    while gap < max_displacement // 9:
        gap = 3 * gap + 1
    while gap and not workspace.capacity_exceeded:
        for event_index in range(gap, event_count):
            events[event_count] = events[event_index]
            time, insertion_index = events[event_index].time, event_index
            while insertion_index >= gap and events[insertion_index - gap].time > time:
                events[insertion_index] = events[insertion_index - gap]
                insertion_index -= gap
            events[insertion_index] = events[event_count]
        gap //= 3


@inline
def reset_lineage_counts(workspace: Record) -> None:
    """Reset the lineage count of every deme to its value at time 0."""
    for deme in range(workspace.deme_count):
        workspace.lineage_counts[deme] = workspace.initial_lineage_counts[deme]


@inline
def _apply_event(workspace: Record, event: Record, multiplicity: int, has_multiple_epochs: bool) -> float:
    """Apply `event` to the lineage counts, and return its term of the hazard.

    `multiplicity` is 1 for a retained event and 0 for a removed event, which makes `merge_events`
    branch-free.

    The integral of a step function is minus the sum of its steps times their times. The pair count decreases
    by k - 1 when one of k lineages exits a deme, and increases by k when a lineage enters a deme that has k.
    """
    source_deme, destination_deme = event.source_deme, event.destination_deme
    lost_pair_count = workspace.lineage_counts[source_deme] - multiplicity
    gained_pair_count = workspace.lineage_counts[destination_deme]
    workspace.lineage_counts[source_deme] = lost_pair_count
    workspace.lineage_counts[destination_deme] = gained_pair_count + multiplicity
    epoch_index, term = 0, 0.0
    if has_multiple_epochs:
        while event.time > workspace.epoch_end_times[epoch_index]:
            epoch_index += 1
        term = (
            lost_pair_count * workspace.pair_offset[epoch_index, source_deme]
            - gained_pair_count * workspace.pair_offset[epoch_index, destination_deme]
        )
    term += event.time * (
        lost_pair_count * workspace.pair_rate[epoch_index, source_deme]
        - gained_pair_count * workspace.pair_rate[epoch_index, destination_deme]
    )
    return multiplicity * term


@kernel
def merge_events(genealogy: Genealogy) -> None:
    """Merge the retained current events and the new events into the proposal, and compute its hazard.

    The new events must be sorted by time. A current event is removed if its kind is in its node's
    `removed_event_kinds`.
    """
    workspace, new_events, merged_events = (
        genealogy.workspace,
        genealogy.new_events,
        genealogy.proposed_events,
    )
    if genealogy.header.event_count + workspace.new_event_count >= len(merged_events):
        workspace.capacity_exceeded = True
        return
    new_events[workspace.new_event_count].time = math.inf
    reset_lineage_counts(workspace)
    merged_count = new_event_index = 0
    hazard = 0.0
    has_multiple_epochs = workspace.epoch_end_times[0] < math.inf
    for event_index in range(genealogy.header.event_count):
        event = genealogy.events[event_index]
        while new_events[new_event_index].time < event.time:
            hazard += _apply_event(workspace, new_events[new_event_index], 1, has_multiple_epochs)
            merged_events[merged_count] = new_events[new_event_index]
            merged_count += 1
            new_event_index += 1
        multiplicity = 0 if genealogy.node_workspace[event.node].removed_event_kinds & event.kind else 1
        hazard += _apply_event(workspace, event, multiplicity, has_multiple_epochs)
        merged_events[merged_count] = event
        merged_count += multiplicity
    for event_index in range(new_event_index, workspace.new_event_count):
        hazard += _apply_event(workspace, new_events[event_index], 1, has_multiple_epochs)
        merged_events[merged_count] = new_events[event_index]
        merged_count += 1
    genealogy.proposed_header.event_count = merged_count
    genealogy.proposed_header.hazard = hazard


@kernel
def collect_statistics(
    locus: Record, workspace: Record, events: Records, event_count: int, statistics: Records
) -> None:
    """Fill `statistics`, by [epoch, deme, deme], from `events`. Integrals are summed as in `_apply_event`."""
    lineage_counts, lineage_times = workspace.lineage_counts, workspace.cumulative_weights
    reset_lineage_counts(workspace)
    event_index, start_time = 0, 0.0
    root_time = events[event_count - 1].time
    for epoch_index in range(len(statistics)):
        epoch_statistics = statistics[epoch_index]
        end_time = min(workspace.epoch_end_times[epoch_index], root_time)
        for deme in range(workspace.deme_count):
            lineage_times[deme] = 0.0
            for other_deme in range(workspace.deme_count):
                epoch_statistics[deme, other_deme].events = epoch_statistics[deme, other_deme].exposure = 0.0
        while event_index < event_count and events[event_index].time <= end_time:
            time = events[event_index].time - start_time
            source_deme, destination_deme = (
                events[event_index].source_deme,
                events[event_index].destination_deme,
            )
            if source_deme != NULL_DEME:
                lineage_counts[source_deme] -= 1
                epoch_statistics[source_deme, source_deme].exposure += time * lineage_counts[source_deme]
                column_index = source_deme if destination_deme == NULL_DEME else destination_deme
                epoch_statistics[source_deme, column_index].events += 1
                lineage_times[source_deme] += time
            if destination_deme != NULL_DEME:
                diagonal_entry = epoch_statistics[destination_deme, destination_deme]
                diagonal_entry.exposure -= time * lineage_counts[destination_deme]
                lineage_counts[destination_deme] += 1
                lineage_times[destination_deme] -= time
            event_index += 1
        duration = end_time - start_time
        # The remaining lineages, including the root's, end at `end_time`.
        for deme in range(workspace.deme_count):
            lineage_count = lineage_counts[deme]
            pair_time = (
                epoch_statistics[deme, deme].exposure + duration * lineage_count * (lineage_count - 1) / 2
            )
            lineage_time = lineage_times[deme] + duration * lineage_count
            for other_deme in range(workspace.deme_count):
                exposure = pair_time / locus.inheritance if deme == other_deme else lineage_time
                epoch_statistics[deme, other_deme].exposure = exposure
        start_time = end_time


@inline
def compute_hazard(statistics: Records, rates: Floats) -> float:
    """Return the cumulative coalescence hazard from `statistics` and `rates`, both [epoch, deme, deme]."""
    hazard = 0.0
    for epoch_index in range(len(rates)):
        for deme in range(rates.shape[1]):
            hazard += statistics[epoch_index, deme, deme].exposure * rates[epoch_index, deme, deme]
    return hazard
