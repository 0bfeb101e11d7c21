"""The scopes of moves, and what a move's kernel receives in each. Its last argument is its row's workspace.

- LOCUS: `(context: LocusContext, step_size, proposal_count, workspace) -> (accepted_count, proposal_count)`.
  It changes one locus at fixed parameters, and may run in parallel with other loci.
- GLOBAL: `(chain: ChainContext, step_size, inverse_temperature, workspace) -> is_accepted`. It makes one
  proposal, which may change the parameters and every genealogy.
- PARAMETER: `(context: ParameterContext, value, step_size, workspace) -> new_value`. It updates one free
  theta, migration rate or smoothing parameter from its conditional distribution given the genealogies.
- ROUND: a Python function `(chain: CoalescentChain) -> None`, which is called before a round of steps.

A kernel that sets `workspace.capacity_exceeded` must return immediately. The chain then enlarges its buffers
and repeats the round.
"""

from typing import NamedTuple

from phydeme.coalescent.arrays import (
    CURRENT,
    PROPOSED,
    ChainContext,
    PopulationParameters,
    get_demography,
    get_genealogy_view,
    get_locus_data,
    get_locus_phases,
)
from phydeme.coalescent.genealogy.events import Genealogy
from phydeme.coalescent.genealogy.parsimony import WordArray
from phydeme.coalescent.genealogy.subtree_migration_history import PruningWorkspace
from phydeme.coalescent.model.demography import Demography
from phydeme.coalescent.mutation.likelihood_update import LocusData
from phydeme.jit.array_types import Record, Records
from phydeme.jit.decorators import inline_ir
from phydeme.mcmc.random import RngState

LOCUS, GLOBAL, PARAMETER, ROUND = range(4)


class BufferSizes(NamedTuple):
    """The argument of a row's `create_workspace`. Each count is the maximum over the loci."""

    node_count: int
    span_count: int  # of the intervals into which the epoch boundaries divide the branches
    deme_count: int
    event_capacity: int
    word_count: int  # of a parsimony set


class LocusContext(NamedTuple):
    genealogy: Genealogy
    locus_data: LocusData
    demography: Demography
    statistics: Records  # temporary storage for the sufficient statistics of the current genealogy
    proposed_statistics: Records
    phases: Records
    tip_state_sets: WordArray  # a view that starts at this locus' parsimony sets
    rate_prior: Record  # of the locus' mutation rate
    patch: PruningWorkspace


class ParameterContext(NamedTuple):
    rng_state: RngState
    parameter: Record  # with the terms of its conditional density
    prior: Record
    link: Record


# These two are inlined as source, so they also run in Python, where they give the moves' parameter types.
@inline_ir
def get_locus_context(chain: ChainContext, locus_index: int, inverse_temperature: float) -> LocusContext:
    genealogies, marker_data = chain.genealogies, chain.marker_data
    population_parameters = chain.population_parameters
    pruning_workspace = chain.thread_workspace.pruning_workspace
    return LocusContext(
        get_genealogy_view(genealogies, chain.thread_workspace, locus_index),
        get_locus_data(marker_data, locus_index, population_parameters.values[CURRENT], inverse_temperature),
        get_demography(population_parameters, CURRENT),
        genealogies.statistics[CURRENT, locus_index],
        genealogies.statistics[PROPOSED, locus_index],
        get_locus_phases(marker_data, locus_index),
        marker_data.characters[marker_data.markers[locus_index]["word_offset"] :],
        population_parameters.priors[-1],
        # Copied by value to match the type in Python, since the compiled field is a reference.
        PruningWorkspace(pruning_workspace.intervals, pruning_workspace.matrices, pruning_workspace.messages),
    )


@inline_ir
def get_parameter_context(
    population_parameters: PopulationParameters, parameter_index: int
) -> ParameterContext:
    return ParameterContext(
        population_parameters.rng_state,
        population_parameters.parameters[parameter_index],
        population_parameters.priors[parameter_index],
        population_parameters.links[parameter_index],
    )
