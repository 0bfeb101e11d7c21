"""Redraw a random subset of a locus' waiting times from the coalescent, preserving the order of events."""

import math

from phydeme.coalescent.genealogy.events import (
    COALESCENCE,
    Genealogy,
    collect_statistics,
    copy_events_to_proposal,
    reset_lineage_counts,
)
from phydeme.coalescent.model.demography import NULL_DEME, Demography, find_epoch_index
from phydeme.coalescent.moves.context import LocusContext
from phydeme.coalescent.moves.retiming import accept_or_reject_times
from phydeme.jit.array_types import Record, Records
from phydeme.jit.decorators import inline, kernel
from phydeme.mcmc.moves import NoWorkspace
from phydeme.mcmc.random import draw_exponential, draw_uniform


@inline
def _compute_total_rate(workspace: Record, demography: Demography, time: float) -> float:
    """Compute the total event rate for the counts in `workspace.lineage_counts`, in the epoch of `time`."""
    epoch_index = find_epoch_index(demography.epochs, time)
    total_rate = 0.0
    for deme in range(workspace.deme_count):
        lineage_count = workspace.lineage_counts[deme]
        total_rate += lineage_count * (
            demography.epochs[epoch_index].exit_rates[deme]
            + (lineage_count - 1) * workspace.pair_rate[epoch_index, deme] / 2
        )
    return total_rate


@inline
def _propose_waiting_times(
    genealogy: Genealogy, demography: Demography, proposed_statistics: Records, step_size: float
) -> float:
    """Redraw waiting times between the proposed events from the coalescent, preserving their order.

    All waiting times are equally informative about theta, but those among many lineages are short and barely
    affect the likelihood. So a waiting time among k of n lineages is redrawn with probability
    (step_size * k / n)**2, if it follows the oldest sample. Fills `proposed_statistics`, and returns the log
    Hastings ratio.
    """
    workspace, rng_state = genealogy.workspace, genealogy.locus.rng_state
    events, event_count = genealogy.proposed_events, genealogy.header.event_count
    tip_count = genealogy.locus.tip_count
    reset_lineage_counts(workspace)
    unsampled_count = lineage_count = tip_count
    old_time = new_time = 0.0  # of the previous event, in the current and in the proposed genealogy
    log_ratio = 0.0
    for deme in range(workspace.deme_count):
        unsampled_count -= workspace.initial_lineage_counts[deme]
    for event_index in range(event_count):
        event = events[event_index]
        waiting_time = event.time - old_time
        if unsampled_count == 0 and draw_uniform(rng_state) < (step_size * lineage_count / tip_count) ** 2:
            forward_rate = _compute_total_rate(workspace, demography, new_time)
            reverse_rate = _compute_total_rate(workspace, demography, old_time)
            if not (forward_rate > 0 and reverse_rate > 0):  # no event is possible before the next epoch
                return -math.inf
            hazard = draw_exponential(rng_state)
            log_rate_ratio = math.log(reverse_rate / forward_rate) if reverse_rate != forward_rate else 0.0
            log_ratio += hazard - reverse_rate * waiting_time + log_rate_ratio
            waiting_time = hazard / forward_rate
        old_time = event.time
        new_time = old_time if unsampled_count else new_time + waiting_time
        event.time = new_time
        if event.kind == COALESCENCE:
            genealogy.proposed_nodes[event.node].time = new_time
            lineage_count -= 1
        if event.source_deme == NULL_DEME:
            unsampled_count -= 1
        workspace.lineage_counts[event.source_deme] -= 1
        workspace.lineage_counts[event.destination_deme] += 1
    collect_statistics(genealogy.locus, workspace, events, event_count, proposed_statistics)
    return log_ratio


@kernel
def redraw_waiting_times(
    context: LocusContext, step_size: float, proposal_count: int, workspace: NoWorkspace
) -> tuple[int, int]:
    accepted_count = 0
    for _ in range(proposal_count):
        copy_events_to_proposal(context.genealogy)
        log_hastings = _propose_waiting_times(
            context.genealogy, context.demography, context.proposed_statistics, step_size
        )
        accepted_count += accept_or_reject_times(context, log_hastings)
    return accepted_count, proposal_count
