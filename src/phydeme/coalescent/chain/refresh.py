"""Recomputation of a chain's caches from its state."""

from phydeme.coalescent.arrays import (
    CURRENT,
    ChainContext,
    get_demography,
    get_locus_data,
    get_locus_phases,
    prepare_genealogy_view,
)
from phydeme.coalescent.genealogy.direct_simulation import draw_genealogy
from phydeme.coalescent.genealogy.events import (
    collect_statistics,
    commit_or_revert_proposal,
    copy_events_to_proposal,
)
from phydeme.coalescent.model.demography import set_demography
from phydeme.coalescent.mutation.likelihood_update import recompute_likelihood
from phydeme.coalescent.mutation.sequence_state import set_phases, set_substitution_model
from phydeme.jit.decorators import kernel
from phydeme.phylo_likelihood.vector import flush_denormals


@kernel
def recompute_caches(chain: ChainContext, should_redraw: bool) -> None:
    """With `should_redraw`, first replace each genealogy by a draw from the coalescent."""
    genealogies, marker_data, parameters = chain.genealogies, chain.marker_data, chain.population_parameters
    flush_denormals(True)
    demography = get_demography(parameters, CURRENT)
    set_demography(demography, parameters.matrix_entries, parameters.values[CURRENT])
    for locus_index in range(len(genealogies.loci)):
        genealogy = prepare_genealogy_view(genealogies, chain.thread_workspace, locus_index, demography)
        locus = genealogy.locus
        locus_data = get_locus_data(marker_data, locus_index, parameters.values[CURRENT], 1.0)
        locus.log_prior = set_substitution_model(locus, locus_data)
        set_phases(locus_data.arena, locus_data.part, get_locus_phases(marker_data, locus_index), 0)
        commit_or_revert_proposal(genealogy, False)
        if should_redraw:
            draw_genealogy(genealogy, demography)
        else:
            copy_events_to_proposal(genealogy)
        if genealogy.workspace.capacity_exceeded:
            break
        recompute_likelihood(genealogy, locus_data)
        commit_or_revert_proposal(genealogy, True)
        statistics = genealogies.statistics[CURRENT, locus_index]
        collect_statistics(
            locus, genealogy.workspace, genealogy.events, genealogy.header.event_count, statistics
        )
    flush_denormals(False)
