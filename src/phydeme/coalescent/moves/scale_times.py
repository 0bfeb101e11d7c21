"""Multiply a locus' times, beyond its oldest sample, by a lognormal factor.

The Hastings ratio is the Jacobian: that factor once for each scaled event.
"""

import math

from phydeme.coalescent.genealogy.events import (
    copy_events_to_proposal,
)
from phydeme.coalescent.genealogy.time_scaling import scale_proposed_times
from phydeme.coalescent.moves.context import LocusContext
from phydeme.coalescent.moves.retiming import accept_or_reject_times
from phydeme.jit.decorators import kernel
from phydeme.mcmc.moves import NoWorkspace
from phydeme.mcmc.random import draw_normal


@kernel
def scale_times(
    context: LocusContext, step_size: float, proposal_count: int, workspace: NoWorkspace
) -> tuple[int, int]:
    genealogy, locus = context.genealogy, context.genealogy.locus
    accepted_count = 0
    for _ in range(proposal_count):
        copy_events_to_proposal(genealogy)
        log_factor = step_size * draw_normal(locus.rng_state) / math.sqrt(locus.tip_count - 1)
        log_jacobian = scale_proposed_times(genealogy, context.proposed_statistics, 0.0, log_factor)
        accepted_count += accept_or_reject_times(context, log_jacobian)
    return accepted_count, proposal_count
