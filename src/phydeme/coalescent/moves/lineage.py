"""Beerli and Felsenstein's move: cut a branch, and resimulate its lineage's migrations and coalescence.

The root's lineage is treated as extending indefinitely, migrating under the prior. Given all other lineages,
the cut lineage is then drawn from its exact conditional prior. The other lineages are retained up to the old
root's time; only the root's lineage above that time is drawn.

The prior would select the partner uniformly among the branches in the deme, and the likelihood would reject
most of them. So partners are weighted by parsimony, and the acceptance ratio is the likelihood ratio times
the selection probability of the old partner over that of the new, each relative to a uniform selection.
Acceptance is delayed: the first of its two stages uses parsimony alone.

The cut is at any time on the branch, and the part below it is retained. Resimulating a long branch from its
lower end is rarely accepted, so this improves mixing near the root, where the tree is most informative
about migration.
"""

import math

from phydeme.coalescent.genealogy.events import (
    COALESCENCE,
    MIGRATION,
    Genealogy,
    add_event,
    commit_or_revert_proposal,
    draw_destination_deme,
    merge_events,
    reset_lineage_counts,
)
from phydeme.coalescent.genealogy.parsimony import (
    ParsimonyWorkspace,
    descend_to_time,
    initialize_fitch_sets,
    select_regraft_branch,
    start_descent,
    toggle_branch,
)
from phydeme.coalescent.model.demography import NULL_DEME, Demography, find_epoch_index
from phydeme.coalescent.moves.context import LocusContext
from phydeme.coalescent.mutation.likelihood_update import LocusData, update_branch_matrices, update_likelihood
from phydeme.jit.array_types import Records
from phydeme.jit.decorators import inline, kernel
from phydeme.mcmc.random import RngState, draw_acceptance, draw_exponential, draw_integer, draw_uniform

# Each additional parsimony change multiplies a partner's weight by the probability of a mutation on the cut
# branch, raised to this exponent.
PARSIMONY_EXPONENT = 0.7


@inline
def _draw_cut_point(rng_state: RngState, nodes: Records, tip_count: int) -> tuple[int, float]:
    """Draw the time of a random coalescence (of a tip, if the root is drawn), and a branch that spans it.

    Returns the branch's lower node and the time. The move changes nothing up to that time, so the reverse
    move has the same selection probability.
    """
    anchor_node = tip_count + draw_integer(rng_state, tip_count - 1)
    if nodes[anchor_node].parent < 0:
        anchor_node = draw_integer(rng_state, tip_count)
    cut_time = nodes[anchor_node].time
    while True:
        cut_node = draw_integer(rng_state, len(nodes))
        node_record = nodes[cut_node]
        # `&` does not short-circuit, which avoids an unpredictable conditional jump.
        if (node_record.time <= cut_time) & (cut_time < nodes[node_record.parent].time):
            return cut_node, cut_time


@inline
def _simulate_until_coalescence(
    genealogy: Genealogy, demography: Demography, cut_node: int, remainder_root: int, time: float
) -> tuple[float, int]:
    """Simulate the lineage of `cut_node` from `time` on. Returns the time and deme of its coalescence.

    All its migrations are added to `genealogy.new_events`. `remainder_root` is the root of the pruned tree.
    """
    workspace, events, event_count = genealogy.workspace, genealogy.events, genealogy.header.event_count
    rng_state, lineage_counts = genealogy.locus.rng_state, workspace.lineage_counts
    epoch_index = find_epoch_index(demography.epochs, time)
    deme, old_parent = int(genealogy.nodes[cut_node].deme), genealogy.nodes[cut_node].parent
    reset_lineage_counts(workspace)
    event_index = workspace.new_event_count = 0
    while event_index < event_count and events[event_index].time <= time:
        event = events[event_index]
        lineage_counts[event.source_deme] -= 1
        lineage_counts[event.destination_deme] += 1
        if event.node == cut_node and event.kind == MIGRATION:
            add_event(
                workspace, genealogy.new_events, event.time, cut_node, deme, int(event.destination_deme)
            )
            deme = int(event.destination_deme)
        event_index += 1
    lineage_counts[deme] -= 1
    root_deme = int(events[event_count - 1].source_deme)
    while not workspace.capacity_exceeded:
        remaining_hazard = draw_exponential(rng_state)
        exit_rates, epoch_end = (
            demography.epochs[epoch_index].exit_rates,
            workspace.epoch_end_times[epoch_index],
        )
        pair_rate = workspace.pair_rate[epoch_index, deme]
        while event_index < event_count and events[event_index].time <= epoch_end:
            event = events[event_index]
            interval_hazard = (exit_rates[deme] + lineage_counts[deme] * pair_rate) * (event.time - time)
            if interval_hazard > remaining_hazard:
                break
            remaining_hazard -= interval_hazard
            time = event.time
            event_index += 1
            # Branch-free on purpose: the cut lineage's old events change the counts by 0.
            is_retained = event.node != (old_parent if event.kind == COALESCENCE else cut_node)
            lineage_counts[event.source_deme] -= is_retained
            lineage_counts[event.destination_deme] += is_retained
        coalescence_rate = lineage_counts[deme] * pair_rate
        root_exit_rate = exit_rates[root_deme] if event_index == event_count else 0.0
        total_rate = coalescence_rate + exit_rates[deme] + root_exit_rate
        time += remaining_hazard / total_rate
        if time > epoch_end:  # the waiting time is memoryless, so it is redrawn at the next epoch's rates
            time = epoch_end
            epoch_index += 1
            continue
        rate_threshold = draw_uniform(rng_state) * total_rate
        if rate_threshold <= coalescence_rate:
            break
        if rate_threshold <= coalescence_rate + exit_rates[deme]:
            destination_deme = draw_destination_deme(
                rng_state, workspace, demography.rates[epoch_index], deme
            )
            add_event(workspace, genealogy.new_events, time, cut_node, deme, destination_deme)
            deme = destination_deme
        else:
            destination_deme = draw_destination_deme(
                rng_state, workspace, demography.rates[epoch_index], root_deme
            )
            add_event(workspace, genealogy.new_events, time, remainder_root, root_deme, destination_deme)
            lineage_counts[root_deme] = 0
            lineage_counts[destination_deme] = 1
            root_deme = destination_deme
    return time, deme


@inline
def _propose_partner(
    genealogy: Genealogy,
    locus_data: LocusData,
    parsimony_workspace: ParsimonyWorkspace,
    cut_node: int,
    sibling: int,
    new_time: float,
    new_deme: int,
) -> tuple[int, float, float]:
    """Draw the branch that `cut_node` coalesces with at `new_time` in `new_deme`.

    Returns that branch, the log Hastings ratio, and an approximation of the tempered log likelihood ratio.
    """
    nodes, word_count = genealogy.nodes, locus_data.marker.word_count
    mutation_rate = genealogy.header.rate * locus_data.relative_mutation_rate
    old_parent = nodes[nodes[cut_node].parent]
    partner = -1
    cost_change = 0
    log_hastings = 0.0
    min_penalty = math.inf
    start_descent(genealogy, parsimony_workspace, word_count, new_deme)
    # The traversal starts at the root, so the older of the two attachment points is evaluated first.
    for is_new_attachment in (new_time > old_parent.time, new_time <= old_parent.time):
        time = new_time if is_new_attachment else old_parent.time
        deme = new_deme if is_new_attachment else old_parent.deme
        required_partner = -1 if is_new_attachment else sibling
        branch_length = (time - nodes[cut_node].time) * mutation_rate
        penalty = PARSIMONY_EXPONENT * locus_data.inverse_temperature * math.log(1 + 1 / branch_length)
        descend_to_time(genealogy, parsimony_workspace, word_count, time)
        branch, cost, log_probability = select_regraft_branch(
            genealogy, parsimony_workspace, word_count, cut_node, deme, penalty, required_partner
        )
        min_penalty = min(min_penalty, penalty)
        if is_new_attachment:
            partner = branch
            cost_change += cost
            log_hastings -= log_probability
        else:
            cost_change -= cost
            log_hastings += log_probability
    return partner, log_hastings, -cost_change * min_penalty / 2


@inline
def _replace_child(nodes: Records, parent: int, old_child: int, new_child: int) -> None:
    nodes[new_child].parent = parent
    if parent >= 0:
        if nodes[parent].left == old_child:
            nodes[parent].left = new_child
        else:
            nodes[parent].right = new_child


@inline
def _propose_regraft(
    genealogy: Genealogy, locus_data: LocusData, cut_node: int, partner: int, time: float, deme: int
) -> float:
    """Regraft `cut_node` onto `partner` in the proposed tree. Returns the tempered log likelihood ratio."""
    nodes, proposed_nodes = genealogy.nodes, genealogy.proposed_nodes
    parent = nodes[cut_node].parent
    sibling = nodes[parent].left + nodes[parent].right - cut_node
    grandparent = nodes[parent].parent
    _replace_child(proposed_nodes, grandparent, parent, sibling)
    _replace_child(proposed_nodes, proposed_nodes[partner].parent, partner, parent)
    parent_record = proposed_nodes[parent]
    parent_record.time, parent_record.deme = time, deme
    parent_record.left, parent_record.right = cut_node, partner
    proposed_nodes[partner].parent = parent
    update_branch_matrices(genealogy, locus_data, cut_node)
    update_branch_matrices(genealogy, locus_data, parent)
    update_branch_matrices(genealogy, locus_data, partner)
    if sibling != partner:
        update_branch_matrices(genealogy, locus_data, sibling)
    return update_likelihood(genealogy, locus_data, parent, parent if grandparent < 0 else grandparent)


@inline
def _resimulate_lineage(
    genealogy: Genealogy,
    locus_data: LocusData,
    demography: Demography,
    parsimony_workspace: ParsimonyWorkspace,
) -> bool:
    nodes, node_workspace, workspace = genealogy.nodes, genealogy.node_workspace, genealogy.workspace
    rng_state, event_count = genealogy.locus.rng_state, genealogy.header.event_count
    root = genealogy.events[event_count - 1].node
    cut_node, cut_time = _draw_cut_point(rng_state, nodes, genealogy.locus.tip_count)
    parent = nodes[cut_node].parent  # this node moves with the cut branch
    sibling = nodes[parent].left + nodes[parent].right - cut_node
    remainder_root = sibling if parent == root else root

    time, deme = _simulate_until_coalescence(genealogy, demography, cut_node, remainder_root, cut_time)
    if workspace.capacity_exceeded or not cut_time < time < math.inf:
        return False
    toggle_branch(parsimony_workspace, nodes, locus_data.marker.word_count, cut_node)
    partner, log_ratio, approximate_log_ratio = _propose_partner(
        genealogy, locus_data, parsimony_workspace, cut_node, sibling, time, deme
    )
    if partner == parent:
        partner = sibling
    is_accepted = partner >= 0 and draw_acceptance(rng_state, approximate_log_ratio)
    if is_accepted:
        log_ratio += (
            _propose_regraft(genealogy, locus_data, cut_node, partner, time, deme) - approximate_log_ratio
        )
        is_accepted = draw_acceptance(rng_state, log_ratio)
        if is_accepted:
            # Reassign each migration to the branch that now contains it. Branch-free on purpose.
            for event_index in range(event_count):
                event = genealogy.events[event_index]
                branch = sibling if event.node == parent else event.node
                branch = parent if (branch == partner) & (event.time > time) else branch
                event.node = branch if event.kind == MIGRATION else event.node
            root = parent if partner == remainder_root else remainder_root
            node_workspace[cut_node].removed_event_kinds = MIGRATION
            node_workspace[root].removed_event_kinds = MIGRATION
            node_workspace[parent].removed_event_kinds |= COALESCENCE
            add_event(workspace, genealogy.new_events, time, parent, deme, NULL_DEME)
            merge_events(genealogy)
            node_workspace[cut_node].removed_event_kinds = 0
            node_workspace[root].removed_event_kinds = 0
            node_workspace[parent].removed_event_kinds = 0
        commit_or_revert_proposal(genealogy, is_accepted)
    toggle_branch(parsimony_workspace, nodes, locus_data.marker.word_count, cut_node)
    return is_accepted


@kernel
def resimulate_lineages(
    context: LocusContext, step_size: float, proposal_count: int, workspace: ParsimonyWorkspace
) -> tuple[int, int]:
    initialize_fitch_sets(
        context.genealogy, workspace, context.tip_state_sets, context.locus_data.marker.word_count
    )
    accepted_count = 0
    for _ in range(proposal_count):
        accepted_count += _resimulate_lineage(
            context.genealogy, context.locus_data, context.demography, workspace
        )
        if context.genealogy.workspace.capacity_exceeded:
            break
    return accepted_count, proposal_count
