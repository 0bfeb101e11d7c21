"""The likelihood of the data of a locus on its proposed genealogy.

Every internal node has two buffers, and every branch two sets of transition matrices. The proposal writes to
those that the current genealogy does not use, so that a rejection requires no recomputation.

SNPs are conditioned on being variable: each site's likelihood is divided by the probability v that a site is
variable on this genealogy. For an unlinked SNP, v also multiplies the genealogy's prior, and that factor is
not tempered (see `ascertainment`).
"""

import math
from typing import NamedTuple

import numpy as np

from phydeme.coalescent.genealogy.events import COALESCENCE, Genealogy
from phydeme.coalescent.mutation.alleles import (
    NO_DATA,
    NUCLEOTIDES,
    combine_allele_partials,
    compute_allele_log_likelihood,
    set_allele_matrix,
)
from phydeme.config.substitution_model import MAX_CATEGORY_COUNT
from phydeme.jit.array_types import Record
from phydeme.jit.decorators import inline, kernel
from phydeme.phylo_likelihood.arena import (
    STATE_GROUP_SIZE,
    Arena,
    get_exponent_offset,
    get_matrix_offset,
    get_row_offset,
)
from phydeme.phylo_likelihood.process import set_matrices
from phydeme.phylo_likelihood.pruning import combine_partials, compute_branch_log_likelihood
from phydeme.phylo_likelihood.vector import LANE_COUNT, load_vector, splat_scalar, store_vector

# In delayed acceptance, the first stage tests the part of a log ratio that exceeds this in absolute value.
MAX_DEFERRED_LOG_RATIO = 1.5

MARKER = np.dtype(
    [
        ("kind", np.int64),
        ("log_likelihood_constant", np.float64),  # added to the log likelihood
        ("rate_parameter_index", np.int64),  # index of the mutation rate parameter of the marker class, or -1
        ("state_count", np.int64),  # this field and the next six apply to allele data
        ("buffer_offset", np.int64),
        ("buffer_size", np.int64),
        ("buffer_count", np.int64),
        ("matrix_offset", np.int64),
        ("matrix_size", np.int64),
        ("matrix_count", np.int64),
        ("word_offset", np.int64),  # offset of the tips' parsimony characters
        ("word_count", np.int64),  # per tip
        ("phase_offset", np.int64),
        ("phase_count", np.int64),
        ("gap_set_count", np.int64),  # SNPs: the number of distinct sets of samples called at a site
        ("constant_pattern_offset", np.int64),  # each gap set has four constant patterns, of weight 0
        ("gap_count_offset", np.int64),  # arena offset of the site counts of the gap sets
        ("is_size_biased", np.int64),  # true for an unlinked SNP
        ("error_probability_bound", np.float64),  # on a site being variable through sequencing error
        ("has_fixed_classes", np.int64),  # whether the following rate classes replace the gamma categories
        ("class_rates", np.float64, MAX_CATEGORY_COUNT),
        ("class_proportions", np.float64, MAX_CATEGORY_COUNT),
    ]
)


class LocusData(NamedTuple):
    """The data of one locus, the mutation rate of its marker class, and the chain's inverse temperature."""

    arena: Arena
    marker: Record
    part: Record
    process: Record
    parameters: Record
    relative_mutation_rate: float
    inverse_temperature: float


@kernel
def _set_branch_matrices(
    genealogy: Genealogy, locus_data: LocusData, matrix_index: int, duration: float
) -> None:
    branch_length = duration * genealogy.proposed_header.rate * locus_data.relative_mutation_rate
    if locus_data.marker.kind == NUCLEOTIDES:
        set_matrices(locus_data.arena, locus_data.part, locus_data.process, matrix_index, branch_length)
    else:
        set_allele_matrix(locus_data.arena, locus_data.marker, matrix_index, branch_length)


@kernel
def update_branch_matrices(genealogy: Genealogy, locus_data: LocusData, node: int) -> None:
    """Recompute the transition matrices of the branch of `node` from its length in the proposal."""
    child = genealogy.proposed_nodes[node]
    if child.parent >= 0 and locus_data.marker.kind != NO_DATA:
        child.matrix_index = genealogy.nodes[node].matrix_index ^ 1
        _set_branch_matrices(
            genealogy,
            locus_data,
            child.matrix_index,
            genealogy.proposed_nodes[child.parent].time - child.time,
        )


@kernel
def _update_partials(genealogy: Genealogy, locus_data: LocusData, node: int) -> None:
    nodes, tip_count = genealogy.proposed_nodes, genealogy.locus.tip_count
    arena, marker = locus_data.arena, locus_data.marker
    left, right = nodes[nodes[node].left], nodes[nodes[node].right]
    buffer_index = nodes[node].buffer_index = tip_count + (
        (genealogy.nodes[node].buffer_index - tip_count) ^ 1
    )
    if marker.kind == NUCLEOTIDES:
        combine_partials(
            arena,
            locus_data.part,
            buffer_index,
            left.buffer_index,
            left.matrix_index,
            right.buffer_index,
            right.matrix_index,
        )
    else:
        combine_allele_partials(
            arena,
            marker,
            buffer_index,
            left.buffer_index,
            left.matrix_index,
            right.buffer_index,
            right.matrix_index,
        )


@kernel
def _compute_log_variable_probability(
    arena: Arena,
    marker: Record,
    part: Record,
    process: Record,
    left_buffer_index: int,
    right_buffer_index: int,
    matrix_index: int,
) -> float:
    """Return the sum of log v over a locus's SNPs, from the root's children and the branch between them."""
    log_probability = 0.0
    for gap_set_index in range(marker.gap_set_count):
        variable_probability = 1.0
        for base in range(STATE_GROUP_SIZE):
            block_index, lane = divmod(
                marker.constant_pattern_offset + STATE_GROUP_SIZE * gap_set_index + base, LANE_COUNT
            )
            pattern_offset = block_index * STATE_GROUP_SIZE * LANE_COUNT + lane
            for category in range(part.category_count):
                left_offset = get_row_offset(part, left_buffer_index, category)
                right_offset = get_row_offset(part, right_buffer_index, category)
                matrix_offset = get_matrix_offset(part, matrix_index, category)
                constant_probability = 0.0
                for entry_index in range(STATE_GROUP_SIZE * STATE_GROUP_SIZE):
                    left_state, right_state = divmod(entry_index, STATE_GROUP_SIZE)
                    partial_product = (
                        arena[left_offset + pattern_offset + left_state * LANE_COUNT]
                        * arena[right_offset + pattern_offset + right_state * LANE_COUNT]
                    )
                    joint_probability = process.frequencies[left_state] * arena[matrix_offset + entry_index]
                    constant_probability += joint_probability * partial_product
                for row_offset in (left_offset, right_offset):
                    if arena[row_offset - LANE_COUNT]:  # the row has been rescaled
                        exponent = arena[
                            get_exponent_offset(part, row_offset) + block_index * LANE_COUNT + lane
                        ]
                        constant_probability *= math.exp2(exponent)
                variable_probability -= constant_probability / part.category_count
        site_count = arena[marker.gap_count_offset + gap_set_index]
        log_probability += site_count * math.log(max(variable_probability, 1e-15))
    return log_probability


@inline
def _compute_root_log_likelihood(genealogy: Genealogy, locus_data: LocusData, root: int) -> float:
    """The root has no partials: its two branches are treated as one, with an extra matrix index."""
    arena, marker, part, process = locus_data.arena, locus_data.marker, locus_data.part, locus_data.process
    nodes = genealogy.proposed_nodes
    left, right = nodes[nodes[root].left], nodes[nodes[root].right]
    root_matrix_index = 2 * len(nodes)
    _set_branch_matrices(
        genealogy, locus_data, root_matrix_index, 2 * nodes[root].time - left.time - right.time
    )
    if marker.kind != NUCLEOTIDES:
        return compute_allele_log_likelihood(
            arena, marker, left.buffer_index, right.buffer_index, root_matrix_index
        )
    if marker.has_fixed_classes:  # pruning assumes equiprobable categories, so reweight their matrices
        for category in range(part.category_count):
            matrix_offset = get_matrix_offset(part, root_matrix_index, category)
            class_weight = splat_scalar(arena, marker.class_proportions[category] * part.category_count)
            store_vector(arena, matrix_offset, load_vector(arena, matrix_offset) * class_weight)
    log_likelihood = compute_branch_log_likelihood(
        arena, part, process, left.buffer_index, right.buffer_index, root_matrix_index
    )
    if marker.gap_set_count:
        log_variable_probability = _compute_log_variable_probability(
            arena, marker, part, process, left.buffer_index, right.buffer_index, root_matrix_index
        )
        log_likelihood -= log_variable_probability
        genealogy.proposed_header.log_bias = log_variable_probability if marker.is_size_biased else 0.0
    return log_likelihood


@kernel
def update_likelihood(
    genealogy: Genealogy, locus_data: LocusData, first_node: int, second_node: int
) -> float:
    """Update the partials on the paths from the internal nodes `first_node` and `second_node` to the root.

    Return the tempered log likelihood ratio, plus the change in `log_bias`.
    """
    if locus_data.marker.kind == NO_DATA:
        return 0.0
    nodes, header, proposed_header = genealogy.proposed_nodes, genealogy.header, genealogy.proposed_header
    while True:
        if nodes[first_node].time > nodes[second_node].time:
            first_node, second_node = second_node, first_node
        parent = nodes[first_node].parent
        if parent < 0:
            break
        _update_partials(genealogy, locus_data, first_node)
        if first_node == second_node:
            second_node = parent
        first_node = parent
    root_log_likelihood = _compute_root_log_likelihood(genealogy, locus_data, first_node)
    proposed_header.log_likelihood = root_log_likelihood + locus_data.marker.log_likelihood_constant
    log_likelihood_ratio = proposed_header.log_likelihood - header.log_likelihood
    return locus_data.inverse_temperature * log_likelihood_ratio + proposed_header.log_bias - header.log_bias


@kernel
def recompute_likelihood(genealogy: Genealogy, locus_data: LocusData) -> float:
    """Recompute all matrices and partials of the proposal. Return the log ratio of `update_likelihood`."""
    if locus_data.marker.kind == NO_DATA:
        return 0.0
    events, root_event_index = genealogy.proposed_events, genealogy.proposed_header.event_count - 1
    for node in range(len(genealogy.proposed_nodes)):
        update_branch_matrices(genealogy, locus_data, node)
    for event_index in range(root_event_index):
        if events[event_index].kind == COALESCENCE:
            _update_partials(genealogy, locus_data, events[event_index].node)
    root = events[root_event_index].node
    return update_likelihood(genealogy, locus_data, root, root)
