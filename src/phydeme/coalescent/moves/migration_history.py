"""Redraw a locus' migration history, by vertex or by subtree. The tree is unchanged.

`node_migration_history` and `subtree_migration_history` derive the acceptance ratios. The header's hazard is
stale afterwards.
"""

from typing import NamedTuple

import numpy as np

from phydeme.coalescent.genealogy.event_pool import EventPool, create_event_pool
from phydeme.coalescent.genealogy.node_migration_history import (
    VERTEX,
    compute_max_vertex_count,
    resample_vertex_histories,
    should_resample_by_vertex,
)
from phydeme.coalescent.genealogy.subtree_migration_history import resample_subtree_histories
from phydeme.coalescent.moves.context import BufferSizes, LocusContext
from phydeme.jit.array_types import Records
from phydeme.jit.decorators import kernel
from phydeme.mcmc.random import draw_rounded

# Subtree passes per vertex pass. A vertex pass cannot change the deme of an entire clade in one proposal.
PATCH_PASS_RATIO = 0.1


class HistoryWorkspace(NamedTuple):
    event_pool: EventPool
    node_records: Records


def create_workspace(sizes: BufferSizes) -> HistoryWorkspace:
    vertices = np.zeros(compute_max_vertex_count(sizes.span_count), VERTEX)
    return HistoryWorkspace(create_event_pool(sizes.deme_count, sizes.event_capacity), vertices)


@kernel
def redraw_history(
    context: LocusContext, patch_size: float, pass_count: int, workspace: HistoryWorkspace
) -> tuple[int, int]:
    genealogy, demography = context.genealogy, context.demography
    subtree_pass_count, vertex_pass_count = pass_count, 0
    if should_resample_by_vertex(genealogy.nodes, demography):
        subtree_pass_count = draw_rounded(genealogy.locus.rng_state, PATCH_PASS_RATIO * pass_count)
        vertex_pass_count = pass_count
    total_accepted_count = total_proposal_count = 0
    for _ in range(subtree_pass_count):
        accepted_count, proposal_count = resample_subtree_histories(
            genealogy, demography, context.patch, patch_size
        )
        total_accepted_count += accepted_count
        total_proposal_count += proposal_count
    if vertex_pass_count and not genealogy.workspace.capacity_exceeded:
        accepted_count, proposal_count = resample_vertex_histories(
            genealogy,
            demography,
            context.patch.matrices,
            workspace.event_pool,
            workspace.node_records,
            vertex_pass_count,
        )
        total_accepted_count += accepted_count
        total_proposal_count += proposal_count
    return total_accepted_count, total_proposal_count
