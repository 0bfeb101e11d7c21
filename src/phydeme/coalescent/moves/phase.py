"""Flip the phase of heterozygous sites. The proposal is symmetric."""

from phydeme.coalescent.genealogy.events import (
    Genealogy,
    commit_or_revert_proposal,
    copy_events_to_proposal,
)
from phydeme.coalescent.moves.context import LocusContext
from phydeme.coalescent.mutation.likelihood_update import LocusData, recompute_likelihood, update_likelihood
from phydeme.coalescent.mutation.sequence_state import set_phases
from phydeme.jit.array_types import Records
from phydeme.jit.decorators import inline, kernel
from phydeme.mcmc.moves import NoWorkspace
from phydeme.mcmc.random import draw_acceptance, draw_integer, draw_uniform


@inline
def _flip_phase(genealogy: Genealogy, locus_data: LocusData, phases: Records) -> bool:
    """Flip one site in one heterozygous individual, or in all of them. Each flip is its own inverse.

    The group flip moves a variant that several individuals carry from one haplotype background to the other.
    """
    rng_state, nodes = genealogy.locus.rng_state, genealogy.nodes
    phase_index = draw_integer(rng_state, len(phases))
    phase = phases[phase_index]
    is_group_flip = phase.site_phase_count > 1 and draw_uniform(rng_state) * 2 * phase.site_phase_count < 1
    if is_group_flip:
        start_index, flip_count = int(phase.site_phase_offset), int(phase.site_phase_count)
    else:
        start_index, flip_count = phase_index, 1
    set_phases(locus_data.arena, locus_data.part, phases[start_index : start_index + flip_count], 1)
    if is_group_flip:
        copy_events_to_proposal(genealogy)
        log_ratio = recompute_likelihood(genealogy, locus_data)
    else:
        log_ratio = update_likelihood(
            genealogy, locus_data, nodes[phase.row_index].parent, nodes[phase.row_index + 1].parent
        )
    is_accepted = draw_acceptance(rng_state, log_ratio)
    if not is_accepted:
        set_phases(locus_data.arena, locus_data.part, phases[start_index : start_index + flip_count], 1)
    elif not is_group_flip:
        copy_events_to_proposal(genealogy)
    commit_or_revert_proposal(genealogy, is_accepted)
    return is_accepted


@kernel
def flip_phases(
    context: LocusContext, step_size: float, proposal_count: int, workspace: NoWorkspace
) -> tuple[int, int]:
    accepted_count = 0
    for _ in range(proposal_count):
        accepted_count += _flip_phase(context.genealogy, context.locus_data, context.phases)
    return accepted_count, proposal_count
