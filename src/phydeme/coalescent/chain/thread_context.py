"""One thread's workspace, and its dispatch table of move kernels."""

from typing import Any

import numpy as np

from phydeme.coalescent.arrays import (
    CURRENT,
    ChainContext,
    GenealogyArrays,
    MarkerData,
    PopulationParameters,
    ThreadWorkspace,
)
from phydeme.coalescent.genealogy.events import EVENT, NODE_WORKSPACE, WORKSPACE
from phydeme.coalescent.genealogy.subtree_migration_history import BRANCH_INTERVAL, PruningWorkspace
from phydeme.coalescent.model.model_spec import CoalescentModelSpec
from phydeme.coalescent.moves.context import (
    GLOBAL,
    LOCUS,
    PARAMETER,
    BufferSizes,
    get_locus_context,
    get_parameter_context,
)
from phydeme.coalescent.moves.schedule import MOVE_COUNTS, Schedule
from phydeme.coalescent.moves.table import MOVE_TABLE
from phydeme.jit.array_types import Integers, Records
from phydeme.jit.indirect import get_parameter_types
from phydeme.jit.references import PinnedTuple
from phydeme.mcmc.move_dispatch import MoveDispatcher


def count_move_units(spec: CoalescentModelSpec) -> tuple[Records, Integers]:
    """Create the `locus_counts` and `parameter_unit_counts` of a Schedule, shared by a chain's threads."""
    locus_counts = np.zeros((len(spec.loci), len(MOVE_TABLE)), MOVE_COUNTS)
    parameter_unit_counts = np.zeros((len(spec.migration_model.parameters), len(MOVE_TABLE)), np.int64)
    for move_index, definition in enumerate(MOVE_TABLE):
        if definition.scope == LOCUS:
            locus_counts["unit_count"][:, move_index] = list(map(definition.count_units, spec.loci))
        elif definition.scope == PARAMETER:
            parameter_unit_counts[:, move_index] = list(
                map(definition.count_units, spec.migration_model.parameters)
            )
    return locus_counts, parameter_unit_counts


def _compute_buffer_sizes(
    genealogies: GenealogyArrays, marker_data: MarkerData, parameters: PopulationParameters
) -> BufferSizes:
    epoch_count, deme_count, _ = parameters.matrix_entries.shape
    node_count = 2 * int(genealogies.loci["tip_count"].max())
    # An epoch boundary intersects at most one branch per tip.
    interval_count = node_count + (epoch_count - 1) * node_count // 2
    event_capacity = genealogies.events.shape[2]
    word_count = int(marker_data.markers["word_count"].max())
    return BufferSizes(node_count, interval_count, deme_count, event_capacity, word_count)


def _create_thread_workspace(sizes: BufferSizes, parameters: PopulationParameters) -> ThreadWorkspace:
    workspace = np.zeros(1, WORKSPACE)
    workspace["deme_count"] = sizes.deme_count
    workspace["epoch_end_times"][0, : len(parameters.matrix_entries)] = parameters.epochs["end"][CURRENT]
    pruning_workspace = PruningWorkspace(
        np.zeros(sizes.span_count, BRANCH_INTERVAL),
        np.zeros(sizes.span_count * parameters.series.shape[-1]),
        np.zeros((sizes.node_count + sizes.span_count + sizes.event_capacity, sizes.deme_count)),
    )
    return ThreadWorkspace(
        workspace,
        np.zeros(sizes.node_count, NODE_WORKSPACE),
        np.zeros(sizes.event_capacity, EVENT),
        pruning_workspace,
    )


class ThreadContext:
    """It holds pointers to the chain's arrays, so it must be recreated whenever an array is replaced."""

    def __init__(
        self,
        genealogies: GenealogyArrays,
        marker_data: MarkerData,
        parameters: PopulationParameters,
        move_units: tuple[Records, Integers],
    ):
        sizes = _compute_buffer_sizes(genealogies, marker_data, parameters)
        self.scratch = _create_thread_workspace(sizes, parameters)
        chain = ChainContext(genealogies, marker_data, parameters, self.scratch)
        self.chain: Any = PinnedTuple(chain)
        parameter_types_by_scope = {
            LOCUS: get_parameter_types(get_locus_context(chain, 0, 1.0), 1.0, 1),
            GLOBAL: get_parameter_types(self.chain, 1.0, 1.0),
            PARAMETER: get_parameter_types(get_parameter_context(parameters, 0), 1.0, 1.0),
        }
        self.dispatcher = MoveDispatcher(MOVE_TABLE, parameter_types_by_scope, sizes)
        self.schedule: Any = PinnedTuple(Schedule(self.dispatcher.calls, *move_units))

    @property
    def has_exceeded_capacity(self) -> bool:
        return bool(self.scratch.workspace["capacity_exceeded"][0])
