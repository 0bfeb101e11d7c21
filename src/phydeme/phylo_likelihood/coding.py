"""The correction for ascertainment bias: each character's likelihood is divided by P(observable).

An unobservable character has one common state and, under informative coding, a set of singleton states,
which occur in one taxon each. A node therefore has a partial likelihood for each common state and each set of
singleton states in its subtree, and combining two nodes sums over the partitions of that set between them.
There is no rescaling: a probability that underflows is negligible in 1 - P(unobservable).

The buffers, [category][common state][singleton set][state], and the matrices have the indices of the part's
ordinary buffers and matrices.

This convention is that of MrBayes, and ignores missing data. DNA and protein use `constant_sites` instead.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from phydeme.config.substitution_model import SubstitutionModel
from phydeme.data.alignment import Masks
from phydeme.errors import InputError
from phydeme.jit.array_types import Floats, Record
from phydeme.jit.decorators import inline, kernel
from phydeme.phylo_likelihood.arena import PART, Arena, get_matrix_offset
from phydeme.phylo_likelihood.constant_sites import count_observed_states, has_constant_patterns
from phydeme.phylo_likelihood.pruning import compute_block_likelihood, compute_vector_log
from phydeme.phylo_likelihood.vector import (
    LANE_COUNT,
    has_lane_below,
    load_vector,
    splat_scalar,
    sum_lanes,
    widen_vector,
)

MAX_INFORMATIVE_STATE_COUNT = 10  # the cost is proportional to 3 ** state_count
# Below these limits, rounding error dominates 1 - P(unobservable), so the tree gets likelihood 0.
MIN_OBSERVABLE_PROBABILITY_FLOAT32 = 1e-4
MIN_OBSERVABLE_PROBABILITY_FLOAT64 = 1e-11
# The codings under which a known list of states cannot be constant. Under the others, no state can.
_UNOBSERVABLE_CONSTANT_STATES = {"all": [], "noabsencesites": [0], "nopresencesites": [1]}
_TIP_ROW_INDEX, _FIRST_INNER_ROW_INDEX = 2, 3  # rows 0 and 1 are scratch

CODED_PART = np.dtype(
    [
        # The number of characters to correct; 0 if there is no correction.
        ("corrected_site_count", np.float64),
        ("unpadded_state_count", np.int64),
        ("common_state_count", np.int64),
        ("singleton_set_count", np.int64),
        ("unobservable_offset", np.int64),  # in the arena: the weights, then the scratch, tip and inner rows
        ("observed_set_block_count", np.int64),  # 0 unless the part has constant patterns
        ("observed_set_offset", np.int64),  # in the arena: the site count of each observed set
        ("observable_probability", np.float64),  # P(observable) at the latest evaluation
        *PART.descr,  # last, or Numba would warn that this is a subtype
    ]
)


def find_observable_characters(masks: Masks, model: SubstitutionModel) -> NDArray[np.bool_]:
    """Return whether `model.coding` allows each character. Ambiguity does not make a character variable."""
    if has_constant_patterns(model):
        return count_observed_states(masks) >= 2
    if model.coding != "informative":
        constant_masks = np.bitwise_and.reduce(masks, axis=0)
        if model.coding in _UNOBSERVABLE_CONSTANT_STATES:
            constant_masks &= sum(1 << state for state in _UNOBSERVABLE_CONSTANT_STATES[model.coding])
        return constant_masks == 0
    counts = np.array([np.count_nonzero(masks == 1 << state, axis=0) for state in range(model.state_count)])
    if model.family != "ORDERED":
        return (counts >= 2).sum(axis=0) >= 2
    cumulative_counts = counts.cumsum(axis=0)
    return ((cumulative_counts >= 2) & (cumulative_counts[-1] - cumulative_counts >= 2)).any(axis=0)


@dataclass(frozen=True, eq=False)
class UnobservablePatterns:
    """The classes of characters that a coding excludes."""

    weights: Floats  # [common state, singleton set]: the multiplicity of the class
    tip_partials: Floats  # [common state, singleton set, state]: the partials of every tip

    def compute_size(self, category_count: int, buffer_count: int) -> int:
        return self.weights.size + self.tip_partials.size * (
            _FIRST_INNER_ROW_INDEX + category_count * buffer_count
        )

    def write_to_arena(self, arena: Arena, part: Record, offset: int) -> None:
        part["common_state_count"], part["singleton_set_count"], part["unpadded_state_count"] = (
            self.tip_partials.shape
        )
        part["unobservable_offset"] = offset
        arena[offset:][: self.weights.size] = self.weights.ravel()
        tip_offset = offset + self.weights.size + _TIP_ROW_INDEX * self.tip_partials.size
        arena[tip_offset:][: self.tip_partials.size] = self.tip_partials.ravel()


def _list_common_states(model: SubstitutionModel) -> list[int]:
    if has_constant_patterns(model):
        return []
    if model.coding in _UNOBSERVABLE_CONSTANT_STATES:
        return _UNOBSERVABLE_CONSTANT_STATES[model.coding]
    if model.family == "MK":  # by symmetry, one common state represents all
        return [0]
    return list(range(model.state_count))


def find_unobservable_patterns(model: SubstitutionModel, taxon_count: int) -> UnobservablePatterns:
    state_count = model.state_count
    is_informative_coding = model.coding == "informative"
    if is_informative_coding and state_count > MAX_INFORMATIVE_STATE_COUNT:
        raise InputError(
            f"a character has {state_count} states, and informative coding supports at most "
            f"{MAX_INFORMATIVE_STATE_COUNT}. Exclude the character, or use variable coding."
        )
    is_ordered = model.family == "ORDERED"
    multiplicity = state_count if model.family == "MK" else 1
    common_states = _list_common_states(model)
    singleton_set_count = 1 << (state_count - 1) if is_informative_coding else 1
    weights = np.zeros((len(common_states), singleton_set_count))
    tip_partials = np.zeros((*weights.shape, state_count))
    for common_index, common_state in enumerate(common_states):
        other_states = [state for state in range(state_count) if state != common_state]
        for set_mask in range(singleton_set_count):
            singletons = [state for bit_index, state in enumerate(other_states) if set_mask >> bit_index & 1]
            if len(singletons) <= 1:
                tip_partials[common_index, set_mask, singletons[0] if singletons else common_state] = 1
            higher_count = sum(state > common_state for state in singletons)
            is_informative = is_ordered and max(higher_count, len(singletons) - higher_count) > 1
            if is_informative or len(singletons) >= taxon_count:
                continue
            # If all taxa differ, the character is enumerated once with each of their states as common state.
            duplicate_count = taxon_count if len(singletons) == taxon_count - 1 and not is_ordered else 1
            weights[common_index, set_mask] = multiplicity / duplicate_count
    return UnobservablePatterns(weights, tip_partials)


@inline
def _count_patterns(part: Record) -> int:
    return part.common_state_count * part.singleton_set_count


@inline
def _get_row_offset(part: Record, row_index: int) -> int:
    return part.unobservable_offset + _count_patterns(part) * (1 + row_index * part.unpadded_state_count)


@inline
def _get_buffer_offset(part: Record, buffer_index: int, category_index: int) -> int:
    if buffer_index < part.tip_count:
        return _get_row_offset(part, _TIP_ROW_INDEX)
    inner_row_index = (buffer_index - part.tip_count) * part.category_count + category_index
    return _get_row_offset(part, _FIRST_INNER_ROW_INDEX + inner_row_index)


@kernel
def _propagate_partials(
    arena: Arena, part: Record, output_offset: int, buffer_index: int, matrix_index: int, category_index: int
) -> None:
    """Write the product of a transition matrix and a buffer's row at `output_offset`."""
    state_count = part.unpadded_state_count
    input_offset = _get_buffer_offset(part, buffer_index, category_index)
    matrix_offset = get_matrix_offset(part, matrix_index, category_index)
    for pattern_index in range(_count_patterns(part)):
        for i in range(state_count):
            dot_product = 0.0
            for j in range(state_count):
                probability = arena[matrix_offset + i * part.padded_state_count + j]
                dot_product += probability * arena[input_offset + pattern_index * state_count + j]
            arena[output_offset + pattern_index * state_count + i] = dot_product


@inline
def _convolve_subsets(
    arena: Arena, part: Record, left_offset: int, right_offset: int, pattern_index: int, state: int
) -> float:
    """Sum the product of two rows over all partitions of a pattern's singleton set between them."""
    set_mask = pattern_index & (part.singleton_set_count - 1)
    subset_mask = set_mask
    convolution = 0.0
    while True:
        left_index, right_index = pattern_index - subset_mask, pattern_index - set_mask + subset_mask
        left_partial = arena[left_offset + left_index * part.unpadded_state_count + state]
        right_partial = arena[right_offset + right_index * part.unpadded_state_count + state]
        convolution += left_partial * right_partial
        if subset_mask == 0:
            return convolution
        subset_mask = (subset_mask - 1) & set_mask


@kernel
def combine_unobservable_partials(
    arena: Arena,
    part: Record,
    output_buffer: int,
    left_buffer: int,
    left_matrix_index: int,
    right_buffer: int,
    right_matrix_index: int,
) -> None:
    """Compute the partials of the unobservable patterns in `output_buffer` from those of its children."""
    left_offset, right_offset = _get_row_offset(part, 0), _get_row_offset(part, 1)
    for category_index in range(part.category_count):
        _propagate_partials(arena, part, left_offset, left_buffer, left_matrix_index, category_index)
        _propagate_partials(arena, part, right_offset, right_buffer, right_matrix_index, category_index)
        output_offset = _get_buffer_offset(part, output_buffer, category_index)
        for pattern_index in range(_count_patterns(part)):
            for state in range(part.unpadded_state_count):
                partial = _convolve_subsets(arena, part, left_offset, right_offset, pattern_index, state)
                arena[output_offset + pattern_index * part.unpadded_state_count + state] = partial


@inline
def _correct_for_constant_sites(
    arena: Arena,
    part: Record,
    process: Record,
    near_buffer: int,
    far_buffer: int,
    matrix_index: int,
    min_probability: float,
) -> float:
    """Return minus the sum over sites of log P(the site's observed set varies)."""
    block_index = part.block_count - part.observed_set_block_count * process.state_count
    correction, inverse_probability_sum = 0.0, 0.0
    for set_block_index in range(part.observed_set_block_count):
        probability = splat_scalar(arena, 1.0)
        for _ in range(process.state_count):
            probability = probability - compute_block_likelihood(
                arena, part, process, near_buffer, far_buffer, matrix_index, block_index
            )
            block_index += 1
        if has_lane_below(probability, splat_scalar(arena, min_probability)):
            return -math.inf
        site_counts = widen_vector(
            load_vector(arena, part.observed_set_offset + set_block_index * LANE_COUNT)
        )
        correction -= sum_lanes(site_counts * compute_vector_log(probability))
        inverse_probability_sum += sum_lanes(site_counts / widen_vector(probability))
    # The harmonic mean, which bounds the rounding error.
    part.observable_probability = part.corrected_site_count / inverse_probability_sum
    return correction


@kernel
def compute_coding_correction(
    arena: Arena, part: Record, process: Record, near_buffer: int, far_buffer: int, matrix_index: int
) -> float:
    """Return the term to add to the log likelihood, from the buffers at the two ends of a branch."""
    min_probability = (
        MIN_OBSERVABLE_PROBABILITY_FLOAT32 if arena.itemsize == 4 else MIN_OBSERVABLE_PROBABILITY_FLOAT64
    )
    if part.observed_set_block_count:
        return _correct_for_constant_sites(
            arena, part, process, near_buffer, far_buffer, matrix_index, min_probability
        )
    far_offset = _get_row_offset(part, 0)
    unobservable_sum = 0.0
    for category_index in range(part.category_count):
        _propagate_partials(arena, part, far_offset, far_buffer, matrix_index, category_index)
        near_offset = _get_buffer_offset(part, near_buffer, category_index)
        for pattern_index in range(_count_patterns(part)):
            for state in range(part.unpadded_state_count):
                weight = arena[part.unobservable_offset + pattern_index] * process.frequencies[state]
                partial = _convolve_subsets(arena, part, near_offset, far_offset, pattern_index, state)
                unobservable_sum += weight * partial
    part.observable_probability = 1 - unobservable_sum / part.category_count
    if part.observable_probability < min_probability:
        return -math.inf
    return -part.corrected_site_count * math.log(part.observable_probability)
