"""Scaling of the times and the mutation rate of a proposed genealogy."""

import math

from phydeme.coalescent.genealogy.events import SAMPLING, Genealogy, collect_statistics
from phydeme.jit.array_types import Record, Records
from phydeme.jit.decorators import inline, kernel
from phydeme.mcmc.priors import compute_prior_log_density


@inline
def _scale_time(time: float, oldest_tip_time: float, recent_factor: float, ancient_factor: float) -> float:
    if time > oldest_tip_time:
        return oldest_tip_time * recent_factor + (time - oldest_tip_time) * ancient_factor
    return time * recent_factor


@kernel
def scale_proposed_times(
    genealogy: Genealogy, statistics: Records, log_recent_factor: float, log_ancient_factor: float
) -> float:
    """Scale proposed time by exp(`log_recent_factor`) up to the oldest tip, exp(`log_ancient_factor`) beyond.

    Fill `statistics`. Return the log Jacobian, which has one term per migration or coalescence.
    """
    nodes, events, event_count = (
        genealogy.proposed_nodes,
        genealogy.proposed_events,
        genealogy.proposed_header.event_count,
    )
    recent_factor, ancient_factor = math.exp(log_recent_factor), math.exp(log_ancient_factor)
    oldest_tip_time = log_jacobian = 0.0
    for tip in range(genealogy.locus.tip_count):
        oldest_tip_time = max(oldest_tip_time, nodes[tip].time)
    for node in range(len(nodes)):
        nodes[node].time = _scale_time(nodes[node].time, oldest_tip_time, recent_factor, ancient_factor)
    for event_index in range(event_count):
        event = events[event_index]
        if event.time > oldest_tip_time:
            log_jacobian += log_ancient_factor
        elif event.kind != SAMPLING:
            log_jacobian += log_recent_factor
        event.time = _scale_time(event.time, oldest_tip_time, recent_factor, ancient_factor)
    collect_statistics(genealogy.locus, genealogy.workspace, events, event_count, statistics)
    return log_jacobian


@inline
def propose_mutation_rate(genealogy: Genealogy, prior: Record, log_factor: float) -> float:
    """Propose the locus's mutation rate times exp(`log_factor`). Return log(prior ratio * Jacobian)."""
    proposed_rate = genealogy.proposed_header.rate = genealogy.header.rate * math.exp(log_factor)
    return (
        compute_prior_log_density(prior, proposed_rate)
        - compute_prior_log_density(prior, genealogy.header.rate)
        + log_factor
    )
