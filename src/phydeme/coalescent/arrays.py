"""The arrays of a chain, and the single-locus views on which moves operate.

A first axis of length 2 is indexed by `CURRENT` and `PROPOSED`: the current state and the proposed state.
"""

from typing import NamedTuple

from phydeme.coalescent.genealogy.events import Genealogy, prepare_workspace
from phydeme.coalescent.genealogy.subtree_migration_history import PruningWorkspace
from phydeme.coalescent.model.demography import Demography
from phydeme.coalescent.mutation.likelihood_update import LocusData
from phydeme.coalescent.mutation.marker_data import MarkerData
from phydeme.jit.array_types import Floats, Records
from phydeme.jit.decorators import inline_ir, kernel
from phydeme.jit.references import make_reference
from phydeme.mcmc.random import RngState

CURRENT, PROPOSED = 0, 1


class GenealogyArrays(NamedTuple):
    """The genealogies of all loci."""

    loci: Records
    headers: Records  # [2, locus]
    nodes: Records  # [2, node], concatenated over loci
    events: Records  # [2, locus, event]
    statistics: Records  # [2, locus, epoch, deme, deme]


class PopulationParameters(NamedTuple):
    """The parameters common to all loci, with their priors and the arrays derived from them."""

    rng_state: RngState
    values: Floats  # [2, parameter]
    parameters: Records
    priors: Records  # one per parameter, followed by the prior of the locus mutation rates
    links: Records  # one per parameter: its smoothing links to the adjacent epochs
    matrix_entries: Records  # [epoch, deme, deme]
    total_statistics: Records  # the sufficient statistics summed over loci
    epochs: Records  # [2, epoch]
    rates: Floats  # [2, epoch, deme, deme]
    series: Floats  # [2, epoch, term, matrix entry]


class ThreadWorkspace(NamedTuple):
    """The temporary arrays of one worker thread."""

    workspace: Records
    node_workspace: Records
    new_events: Records
    pruning_workspace: PruningWorkspace


class ChainContext(NamedTuple):
    """The arrays of a chain, with the workspace of one thread."""

    genealogies: GenealogyArrays
    marker_data: MarkerData
    population_parameters: PopulationParameters
    thread_workspace: ThreadWorkspace


@inline_ir
def get_demography(population_parameters: PopulationParameters, state_index: int) -> Demography:
    """Return the demography at `state_index`, which is `CURRENT` or `PROPOSED`."""
    return Demography(
        population_parameters.epochs[state_index],
        population_parameters.rates[state_index],
        population_parameters.series[state_index],
    )


@inline_ir
def get_genealogy_view(
    genealogies: GenealogyArrays, thread_workspace: ThreadWorkspace, locus_index: int
) -> Genealogy:
    """Return the view of a locus without preparing the workspace."""
    locus = genealogies.loci[locus_index]
    start_index = locus["node_offset"]
    end_index = start_index + 2 * locus["tip_count"] - 1
    return Genealogy(
        locus,
        genealogies.headers[CURRENT, locus_index],
        genealogies.nodes[CURRENT][start_index:end_index],
        genealogies.events[CURRENT, locus_index],
        genealogies.headers[PROPOSED, locus_index],
        genealogies.nodes[PROPOSED][start_index:end_index],
        genealogies.events[PROPOSED, locus_index],
        thread_workspace.workspace[0],
        thread_workspace.node_workspace,
        thread_workspace.new_events,
    )


@inline_ir
def prepare_genealogy_view(
    genealogies: GenealogyArrays, thread_workspace: ThreadWorkspace, locus_index: int, demography: Demography
) -> Genealogy:
    """Return the view of a locus, with the workspace prepared for that locus and `demography`."""
    genealogy = make_reference(get_genealogy_view(genealogies, thread_workspace, locus_index))
    prepare_workspace(genealogy, demography)
    return genealogy


@inline_ir
def get_locus_data(
    marker_data: MarkerData, locus_index: int, parameter_values: Floats, inverse_temperature: float
) -> LocusData:
    """Return the data of a locus, with its marker class's mutation rate read from `parameter_values`."""
    marker = marker_data.markers[locus_index]
    relative_mutation_rate = (
        parameter_values[marker["rate_parameter_index"]] if marker["rate_parameter_index"] >= 0 else 1.0
    )
    return LocusData(
        marker_data.arena,
        marker,
        marker_data.parts[locus_index],
        marker_data.processes[locus_index],
        marker_data.parameters[locus_index],
        relative_mutation_rate,
        inverse_temperature,
    )


@inline_ir
def get_locus_phases(marker_data: MarkerData, locus_index: int) -> Records:
    marker = marker_data.markers[locus_index]
    return marker_data.phases[marker["phase_offset"] : marker["phase_offset"] + marker["phase_count"]]


@kernel
def has_unlinked_snps(marker_data: MarkerData) -> bool:
    has_size_biased_locus = False
    for locus_index in range(len(marker_data.markers)):
        has_size_biased_locus |= marker_data.markers[locus_index].is_size_biased != 0
    return has_size_biased_locus
