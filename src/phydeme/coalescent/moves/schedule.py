"""A step of the sampler: the moves on each locus, then the global moves, then those on each parameter.

Within a scope, moves are called in the order of their rows. A locus uses only its own arrays and random
number generator, and sums over loci have a fixed order, so the result of a step is bitwise identical for any
thread count.
"""

from typing import NamedTuple

import numpy as np
from numba import types

from phydeme.coalescent.arrays import (
    CURRENT,
    ChainContext,
    PopulationParameters,
    get_demography,
    has_unlinked_snps,
)
from phydeme.coalescent.genealogy.events import collect_statistics, compute_hazard, prepare_workspace
from phydeme.coalescent.model.conditionals import (
    MIGRATION_RATE,
    SMOOTHING,
    THETA,
    set_conditionals,
    set_link_statistics,
)
from phydeme.coalescent.model.demography import set_demography
from phydeme.coalescent.moves.context import (
    GLOBAL,
    LOCUS,
    PARAMETER,
    get_locus_context,
    get_parameter_context,
)
from phydeme.coalescent.moves.global_proposal import sum_statistics
from phydeme.jit.array_types import Integers, Records
from phydeme.jit.decorators import inline, kernel
from phydeme.jit.indirect import define_indirect_call
from phydeme.jit.references import make_reference
from phydeme.mcmc.moves import record_acceptance, record_acceptance_batch
from phydeme.mcmc.random import draw_rounded
from phydeme.mcmc.work_queue import WorkQueue, complete_item, end_step, take_next_item
from phydeme.phylo_likelihood.vector import flush_denormals

MOVE_COUNTS = np.dtype(
    [
        ("unit_count", np.int64),  # the result of the row's `count_units`
        ("accepted_count", np.int64),  # at one locus, in the latest step
        ("proposal_count", np.int64),
    ]
)

_call_locus_move = define_indirect_call(types.UniTuple(types.int64, 2))
_call_global_move = define_indirect_call(types.boolean)
_call_parameter_move = define_indirect_call(types.float64)


class Schedule(NamedTuple):
    calls: Records  # one thread's MOVE_CALL records
    locus_counts: Records  # MOVE_COUNTS by [locus, move]
    parameter_unit_counts: Integers  # [parameter, move]


@kernel
def _update_locus(
    chain: ChainContext, schedule: Schedule, moves: Records, locus_index: int, inverse_temperature: float
) -> None:
    context = make_reference(get_locus_context(chain, locus_index, inverse_temperature))
    genealogy = context.genealogy
    prepare_workspace(genealogy, context.demography)
    genealogy.header.hazard = genealogy.proposed_header.hazard = compute_hazard(
        context.statistics, context.demography.rates
    )
    for move_index in range(len(moves)):
        move, call = moves[move_index], schedule.calls[move_index]
        counts = schedule.locus_counts[locus_index, move_index]
        if call.scope != LOCUS:
            continue
        counts.accepted_count = counts.proposal_count = 0
        proposal_count = draw_rounded(genealogy.locus.rng_state, move.weight * counts.unit_count)
        if proposal_count:
            counts.accepted_count, counts.proposal_count = _call_locus_move(
                call, context, move.step_size, proposal_count
            )
        if genealogy.workspace.capacity_exceeded:
            return
    collect_statistics(
        genealogy.locus,
        genealogy.workspace,
        genealogy.events,
        genealogy.header.event_count,
        context.statistics,
    )


@inline
def _record_locus_acceptances(schedule: Schedule, moves: Records) -> None:
    for move_index in range(len(moves)):
        if schedule.calls[move_index].scope != LOCUS:
            continue
        accepted_count = proposal_count = 0
        for locus_index in range(len(schedule.locus_counts)):
            accepted_count += schedule.locus_counts[locus_index, move_index].accepted_count
            proposal_count += schedule.locus_counts[locus_index, move_index].proposal_count
        record_acceptance_batch(moves[move_index], accepted_count, proposal_count)


@inline
def _run_global_moves(
    chain: ChainContext, schedule: Schedule, moves: Records, inverse_temperature: float
) -> None:
    for move_index in range(len(moves)):
        move, call = moves[move_index], schedule.calls[move_index]
        if call.scope != GLOBAL:
            continue
        for _ in range(draw_rounded(chain.population_parameters.rng_state, move.weight)):
            record_acceptance(move, _call_global_move(call, chain, move.step_size, inverse_temperature))
            if chain.thread_workspace.workspace[0].capacity_exceeded:
                return


@inline
def _update_parameter(
    population_parameters: PopulationParameters, schedule: Schedule, moves: Records, parameter_index: int
) -> None:
    context = make_reference(get_parameter_context(population_parameters, parameter_index))
    values = population_parameters.values[CURRENT]
    set_link_statistics(context.parameter, parameter_index, population_parameters.links, values)
    for move_index in range(len(moves)):
        move, call = moves[move_index], schedule.calls[move_index]
        if call.scope != PARAMETER:
            continue
        mean_count = move.weight * schedule.parameter_unit_counts[parameter_index, move_index]
        for _ in range(draw_rounded(population_parameters.rng_state, mean_count)):
            old_value = values[parameter_index]
            values[parameter_index] = _call_parameter_move(call, context, old_value, move.step_size)
            record_acceptance(move, values[parameter_index] != old_value)


@inline
def _update_parameters(chain: ChainContext, schedule: Schedule, moves: Records) -> None:
    population_parameters = chain.population_parameters
    sum_statistics(chain)
    # With unlinked SNPs the conditional distributions of theta and M are unknown.
    first_role = SMOOTHING if has_unlinked_snps(chain.marker_data) else THETA
    for role in range(first_role, SMOOTHING + 1):
        if role == MIGRATION_RATE:  # the terms of a 4Nm depend on the thetas just drawn
            set_conditionals(
                population_parameters.parameters,
                population_parameters.values[CURRENT],
                population_parameters.matrix_entries,
                population_parameters.total_statistics,
            )
        for parameter_index in range(len(population_parameters.parameters)):
            parameter = population_parameters.parameters[parameter_index]
            if parameter.is_free and parameter.role == role:
                _update_parameter(population_parameters, schedule, moves, parameter_index)
    set_demography(
        get_demography(population_parameters, CURRENT),
        population_parameters.matrix_entries,
        population_parameters.values[CURRENT],
    )


@kernel
def run_steps(
    chain: ChainContext, schedule: Schedule, moves: Records, inverse_temperature: float, queue: WorkQueue
) -> None:
    """Update the loci that this thread takes from `queue`.

    The thread that completes the last locus of a step also runs the global and the parameter moves.
    """
    workspace = chain.thread_workspace.workspace[0]
    flush_denormals(True)
    while not workspace.capacity_exceeded:
        locus_index = take_next_item(queue)
        if locus_index < 0:
            break
        _update_locus(chain, schedule, moves, locus_index, inverse_temperature)
        if workspace.capacity_exceeded or not complete_item(queue):
            continue
        _record_locus_acceptances(schedule, moves)
        _run_global_moves(chain, schedule, moves, inverse_temperature)
        if not workspace.capacity_exceeded:
            _update_parameters(chain, schedule, moves)
            end_step(queue)
    flush_denormals(False)
