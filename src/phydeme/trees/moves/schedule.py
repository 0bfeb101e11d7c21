"""The order in which the focal edge traverses the tree, and the calls of the moves at each step.

The focal half-edge leaves an inner node by the next of its three branches, and reverses at tips. Each
directed branch is then entered as often as it is left, so the focal edge is uniform for every tree, and
the chain is exact. A step reorients one node, independently of the tree size.

The branches are ordered by their first taxa, an order that a change of topology mostly preserves. So the
focal edge visits every branch in sequence, whereas a random walk would visit the clades unevenly.
"""

from numba import types

from phydeme.jit.array_types import Records
from phydeme.jit.decorators import kernel
from phydeme.jit.indirect import define_indirect_call
from phydeme.mcmc.random import draw_uniform
from phydeme.phylo_likelihood.vector import flush_denormals
from phydeme.trees.moves.context import INNER_NODE, MoveContext, TreeTuning
from phydeme.trees.state.half_edges import get_next_half_edge, get_opposite_half_edge
from phydeme.trees.state.parsimony import ParsimonyWorkspace, orient_clades
from phydeme.trees.state.tree_state import TreeState

_call_move = define_indirect_call(types.none)


def count_traversal_steps(taxon_count: int) -> int:
    """Return the number of steps in which the focal edge traverses the tree once."""
    return 2 * (2 * taxon_count - 3)


@kernel
def advance_focal_edge(state: TreeState, parsimony: ParsimonyWorkspace) -> None:
    nodes, clades, half_edge = state.nodes, parsimony.clades, state.status.focal_edge
    if half_edge // 3 >= state.status.taxon_count:
        orient_clades(parsimony, nodes, half_edge, state.queue)
        opposite_taxon = clades[get_opposite_half_edge(nodes, half_edge) // 3].first_taxon
        left_taxon = clades[get_opposite_half_edge(nodes, get_next_half_edge(half_edge, 1)) // 3].first_taxon
        right_taxon = clades[get_opposite_half_edge(nodes, get_next_half_edge(half_edge, 2)) // 3].first_taxon
        # True if the three taxon indices are in cyclically ascending order.
        is_left_next = (
            (opposite_taxon < left_taxon) ^ (left_taxon < right_taxon) ^ (opposite_taxon < right_taxon)
        )
        half_edge = get_next_half_edge(half_edge, 1 if is_left_next else 2)
    state.status.focal_edge = get_opposite_half_edge(nodes, half_edge)


@kernel
def run_steps(
    context: MoveContext, tuning: TreeTuning, calls: Records, inverse_temperature: float, step_count: int
) -> None:
    """At each step, call each move a random number of times whose mean is its `weight`."""
    state = context.state
    flush_denormals(True)
    for _ in range(step_count):
        advance_focal_edge(state, context.parsimony)
        is_at_tip = state.status.focal_edge // 3 < state.status.taxon_count
        for move_index in range(len(calls)):
            move, call = tuning.moves[move_index], calls[move_index]
            proposal_count = int(move.weight + draw_uniform(state.rng_state))
            if is_at_tip and call.scope == INNER_NODE:
                continue
            for _ in range(proposal_count):
                _call_move(call, context, tuning, move, inverse_temperature)
    flush_denormals(False)
