"""The ascertainment correction for unlinked SNPs, which are sampled conditional on being variable.

With v(G) the probability that a site is variable on a genealogy G, such a locus has the density

    p(G | values) v(G) / Z(values) * L(data | G) / v(G),

where Z, the mean of v, is the probability of a variable site given the parameter values. Z has no closed
form, but the exchange algorithm (Murray, Ghahramani and MacKay 2006) does not need it: for each locus, draw
an auxiliary genealogy exactly from p(G | proposed) v(G) / Z(proposed), and evaluate its density under the
current values too. The unknown Z terms then cancel.
"""

import math

from phydeme.coalescent.genealogy.direct_simulation import draw_genealogy
from phydeme.coalescent.genealogy.events import Genealogy, collect_statistics, commit_or_revert_proposal
from phydeme.coalescent.genealogy.time_scaling import scale_proposed_times
from phydeme.coalescent.model.demography import Demography, compute_log_genealogy_density
from phydeme.coalescent.mutation.likelihood_update import LocusData, recompute_likelihood
from phydeme.jit.array_types import Record, Records
from phydeme.jit.decorators import inline
from phydeme.mcmc.random import draw_uniform


@inline
def _compute_variability_bound(genealogy: Genealogy, marker: Record) -> float:
    """Return a site's expected count of mutations and errors on the proposal: a cheap upper bound on v."""
    nodes = genealogy.proposed_nodes
    tree_length = 0.0
    for node in range(len(nodes) - 1):  # `draw_genealogy` creates the root last
        tree_length += nodes[nodes[node].parent].time - nodes[node].time
    return tree_length * genealogy.proposed_header.rate + marker.error_probability_bound


@inline
def draw_ascertained_genealogy(genealogy: Genealogy, locus_data: LocusData, demography: Demography) -> None:
    """Draw the proposal conditional on a variable site, by rejection sampling."""
    while True:
        draw_genealogy(genealogy, demography)
        if genealogy.workspace.capacity_exceeded:
            return
        threshold = draw_uniform(genealogy.locus.rng_state)
        if threshold < _compute_variability_bound(genealogy, locus_data.marker):
            recompute_likelihood(genealogy, locus_data)
            if math.log(threshold) < genealogy.proposed_header.log_bias:
                return


@inline
def draw_log_exchange_ratio(
    genealogy: Genealogy,
    locus_data: LocusData,
    current_demography: Demography,
    proposed_demography: Demography,
    statistics: Records,
    log_time_factor: float,
) -> float:
    """Return the exchange algorithm's substitute for log Z(current) - log Z(proposed) at one locus.

    `genealogy` must be prepared for `proposed_demography`, and `locus_data` must have inverse temperature 0.
    If the move scales times by exp(`log_time_factor`), the auxiliary genealogy is scaled by the inverse.
    """
    draw_ascertained_genealogy(genealogy, locus_data, proposed_demography)
    if genealogy.workspace.capacity_exceeded:
        return -math.inf
    proposed_header = genealogy.proposed_header
    collect_statistics(
        genealogy.locus,
        genealogy.workspace,
        genealogy.proposed_events,
        proposed_header.event_count,
        statistics,
    )
    log_ratio = -compute_log_genealogy_density(statistics, proposed_demography.rates)
    if log_time_factor:
        # `recompute_likelihood` subtracts the current `log_bias`, but the unscaled draw's is required.
        log_ratio += genealogy.header.log_bias - proposed_header.log_bias
        log_jacobian = scale_proposed_times(genealogy, statistics, 0.0, -log_time_factor)
        log_ratio += log_jacobian + recompute_likelihood(genealogy, locus_data)
    commit_or_revert_proposal(genealogy, False)
    return log_ratio + compute_log_genealogy_density(statistics, current_demography.rates)
