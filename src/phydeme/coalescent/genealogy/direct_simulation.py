"""Direct simulation of genealogies from the structured coalescent."""

import math

from phydeme.coalescent.genealogy.events import (
    Genealogy,
    add_event,
    draw_destination_deme,
    draw_weighted_index,
    reset_lineage_counts,
)
from phydeme.coalescent.model.demography import NULL_DEME, Demography
from phydeme.jit.array_types import Record, Records
from phydeme.jit.decorators import kernel
from phydeme.mcmc.random import draw_exponential, draw_integer, draw_uniform


@kernel
def _draw_lineage(locus: Record, node_workspace: Records, active_count: int, deme: int) -> int:
    """Draw a lineage in `deme`, swap it to the end of the `active_count` listed lineages, and return it."""
    while True:
        list_index = draw_integer(locus.rng_state, active_count)
        node = node_workspace[list_index].listed_node
        if node_workspace[node].deme == deme:
            node_workspace[list_index].listed_node = node_workspace[active_count - 1].listed_node
            node_workspace[active_count - 1].listed_node = node
            return node


@kernel
def draw_genealogy(genealogy: Genealogy, demography: Demography) -> None:
    """Simulate a genealogy for the tips by Gillespie's algorithm, and store it as the proposal."""
    locus, workspace, node_workspace = genealogy.locus, genealogy.workspace, genealogy.node_workspace
    nodes, events = genealogy.proposed_nodes, genealogy.proposed_events
    lineage_counts = workspace.lineage_counts
    reset_lineage_counts(workspace)
    workspace.new_event_count = 0
    time = next_sampling_time = 0.0
    active_count = epoch_index = 0
    new_node = locus.tip_count
    while new_node < len(nodes) and not workspace.capacity_exceeded:
        if time == next_sampling_time:
            next_sampling_time = math.inf
            for tip in range(locus.tip_count):
                if nodes[tip].time > time:
                    next_sampling_time = min(next_sampling_time, nodes[tip].time)
                elif nodes[tip].time == time:
                    node_workspace[active_count].listed_node = tip
                    node_workspace[tip].deme = nodes[tip].deme
                    active_count += 1
                    if time > 0:
                        lineage_counts[nodes[tip].deme] += 1
                        add_event(workspace, events, time, tip, NULL_DEME, nodes[tip].deme)
        if time == workspace.epoch_end_times[epoch_index]:
            epoch_index += 1
        exit_rates, pair_rates = demography.epochs[epoch_index].exit_rates, workspace.pair_rate[epoch_index]
        total_rate = 0.0
        for deme in range(workspace.deme_count):
            coalescence_rate = max(lineage_counts[deme] - 1, 0) * pair_rates[deme] / 2
            total_rate += lineage_counts[deme] * (exit_rates[deme] + coalescence_rate)
            workspace.cumulative_weights[deme] = total_rate
        rate_change_time = min(next_sampling_time, workspace.epoch_end_times[epoch_index])
        time = min(time + draw_exponential(locus.rng_state) / total_rate, rate_change_time)
        if time == rate_change_time:
            continue
        deme = draw_weighted_index(locus.rng_state, workspace.cumulative_weights, workspace.deme_count)
        lineage = _draw_lineage(locus, node_workspace, active_count, deme)
        lineage_counts[deme] -= 1
        coalescence_rate = lineage_counts[deme] * pair_rates[deme] / 2
        if draw_uniform(locus.rng_state) * (coalescence_rate + exit_rates[deme]) <= coalescence_rate:
            active_count -= 1
            sibling = _draw_lineage(locus, node_workspace, active_count, deme)
            ancestor = nodes[new_node]
            ancestor.time, ancestor.deme = time, deme
            ancestor.left, ancestor.right, ancestor.parent = lineage, sibling, -1
            nodes[lineage].parent = nodes[sibling].parent = new_node
            node_workspace[active_count - 1].listed_node = new_node
            node_workspace[new_node].deme = deme
            add_event(workspace, events, time, new_node, deme, NULL_DEME)
            new_node += 1
        else:
            destination_deme = draw_destination_deme(
                locus.rng_state, workspace, demography.rates[epoch_index], deme
            )
            node_workspace[lineage].deme = destination_deme
            lineage_counts[destination_deme] += 1
            add_event(workspace, events, time, lineage, deme, destination_deme)
    genealogy.proposed_header.event_count = workspace.new_event_count
