"""Initial genealogies that fit the data. From a large random genealogy, burn-in is very slow."""

import math

import numpy as np

from phydeme.coalescent.arrays import CURRENT, ChainContext, get_demography, prepare_genealogy_view
from phydeme.coalescent.genealogy.events import commit_or_revert_proposal
from phydeme.coalescent.genealogy.subtree_migration_history import (
    compute_subtree_log_normalizer,
    deselect_subtree,
    draw_subtree_history,
    select_subtree,
)
from phydeme.coalescent.model.markers import LocusSpec, count_bases
from phydeme.jit.array_types import Floats, Integers, Records
from phydeme.jit.decorators import kernel


def _sort_tips(locus: LocusSpec, tie_breakers: Floats) -> tuple[Integers, Integers]:
    """Return an order of the tips in which similar ones are adjacent, and each adjacent pair's divergence.

    Sequences are sorted by their most frequent variants first, which gives the perfect phylogeny if one
    exists.
    """
    if len(locus.alleles):
        tip_order = np.lexsort((tie_breakers, locus.alleles))
        return tip_order, np.diff(locus.alleles[tip_order])
    major_base_masks = (1 << count_bases(locus.patterns).argmax(axis=0)).astype(np.uint8)
    has_variant = (locus.patterns.masks & major_base_masks) == 0
    carrier_counts = has_variant.sum(axis=0)
    tip_order = np.lexsort((tie_breakers, *has_variant.T[np.argsort(carrier_counts, kind="stable")]))
    return tip_order, (np.diff(has_variant[tip_order], axis=0) * carrier_counts).max(axis=1)


def fit_tree(locus: LocusSpec, nodes: Records, shuffled_fraction: float, rng: np.random.Generator) -> None:
    """Rebuild the topology of `nodes` by ascending divergence, approximately preserving the node times.

    Tips with equal data are ordered by deme, except for a random `shuffled_fraction` of them.
    """
    tip_count = len(locus.samples)
    is_shuffled = rng.random(tip_count) < shuffled_fraction
    deme_indices = np.where(is_shuffled, rng.permutation(locus.demes), locus.demes)
    tip_order, divergences = _sort_tips(locus, deme_indices + rng.random(tip_count))
    # A clade is an interval of `tip_order`. Both endpoints store the opposite endpoint and the clade's root.
    opposite_endpoints = list(range(tip_count))
    clade_roots = tip_order.tolist()
    times = nodes["time"].tolist()
    children = []
    merge_order = np.lexsort((rng.random(tip_count - 1), divergences)).tolist()
    for node_index, pair_index in enumerate(merge_order, tip_count):
        first_index, last_index = opposite_endpoints[pair_index], opposite_endpoints[pair_index + 1]
        left_child, right_child = clade_roots[pair_index], clade_roots[pair_index + 1]
        opposite_endpoints[first_index], opposite_endpoints[last_index] = last_index, first_index
        clade_roots[first_index] = clade_roots[last_index] = node_index
        max_child_time = max(times[left_child], times[right_child])
        if max_child_time >= times[node_index]:  # a dated tip is older than the node
            times[node_index] = 1.01 * max_child_time
        children.append((left_child, right_child))
    nodes["time"] = times
    nodes["left"][tip_count:], nodes["right"][tip_count:] = np.transpose(children)
    nodes["parent"][children] = np.arange(tip_count, len(nodes))[:, None]


@kernel
def commit_proposed_trees(chain: ChainContext) -> None:
    """Draw a migration history for each proposed tree, and commit it unless the model allows none."""
    genealogies, thread_workspace = chain.genealogies, chain.thread_workspace
    demography = get_demography(chain.population_parameters, CURRENT)
    for locus_index in range(len(genealogies.loci)):
        genealogy = prepare_genealogy_view(genealogies, thread_workspace, locus_index, demography)
        select_subtree(genealogy, len(genealogy.proposed_nodes) - 1, genealogy.locus.tip_count)
        log_weight = compute_subtree_log_normalizer(
            genealogy, genealogy.proposed_nodes, demography, thread_workspace.pruning_workspace
        )
        log_weight = draw_subtree_history(
            genealogy, demography, thread_workspace.pruning_workspace, log_weight
        )
        deselect_subtree(genealogy)
        if genealogy.workspace.capacity_exceeded:
            return
        commit_or_revert_proposal(genealogy, log_weight > -math.inf)
