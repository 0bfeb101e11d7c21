"""Pruning for loci with one allele per gene copy: microsatellites and allozymes.

Like sequences, they have buffers of partials and transition matrices in the arena, at the offsets
in their `MARKER` record. Every buffer starts with the log of a scale factor that its partials omit.

- STEPWISE: a change of d repeats in time t has probability exp(-t) I_|d|(t). The states are a range of repeat
  counts wider than the sample's. A buffer stores its range of non-negligible states. A matrix depends on d
  only, and is stored as one row, preceded by its bandwidth: the largest non-negligible |d|.
- INFINITE_ALLELES: every mutation creates a new allele. This is the limit of many equiprobable alleles. The
  states are the sampled alleles, followed by one state for any other allele. A matrix is stored as the
  probability of a mutation.

STEPWISE has a flat measure on the root's allele, so its likelihood is that of the repeat count differences.
"""

import math

from phydeme.jit.array_types import Record
from phydeme.jit.decorators import inline, kernel
from phydeme.phylo_likelihood.arena import Arena
from phydeme.phylo_likelihood.vector import LANE_COUNT, Vector, load_vector, splat_scalar, store_vector

NO_DATA, NUCLEOTIDES, STEPWISE, INFINITE_ALLELES = range(4)  # the values of a marker's `kind`

# Offsets in a buffer: its log scale factor, its half-open range of states, and its partials.
LOG_SCALE, RANGE_START, RANGE_END, PARTIALS = 0, 1, 2, LANE_COUNT
NEGLIGIBLE_RATIO = 1e-30  # relative to the maximum of a buffer or matrix
RESCALE_THRESHOLD = 1e-100
# The log likelihood penalty when the product of two children's partials underflows. It increases with the gap
# between their state ranges, so that a chain with a poor start moves toward the mode.
UNDERFLOW_PENALTY, PENALTY_PER_REPEAT = 300.0, 10.0
POSSIBLE_ALLELE_COUNT = 1e12
NORMAL_APPROXIMATION_TIME = 1e4  # above this time, the stepwise distribution is normal to five digits


def compute_buffer_and_matrix_sizes(kind: int, state_count: int) -> tuple[int, int]:
    matrix_size = 2 * state_count + LANE_COUNT if kind == STEPWISE else 1
    return PARTIALS + state_count, matrix_size


@inline
def _set_stepwise_matrix(arena: Arena, state_count: int, matrix_offset: int, time: float) -> None:
    """Store the bandwidth at `matrix_offset`, and the probability of a change of d at `centre_offset` + d."""
    centre_offset = matrix_offset + state_count + LANE_COUNT // 2
    max_change = 10 + 13 * math.sqrt(time)
    for offset in range(matrix_offset, matrix_offset + 2 * state_count + LANE_COUNT, LANE_COUNT):
        store_vector(arena, offset, splat_scalar(arena, 0.0))
    bandwidth = int(min(max_change, state_count - 1))
    if time > NORMAL_APPROXIMATION_TIME:
        normalizer = math.sqrt(2 * math.pi * time)
        for change in range(bandwidth + 1):
            arena[centre_offset + change] = math.exp(-change * change / (2 * time))
    else:  # Miller's downward recurrence for the Bessel functions, from an order where they are negligible
        previous_value, value = 0.0, 1.0
        normalizer = 0.0
        factor = 2 / max(time, 1e-20)
        for change in range(int(max_change), 0, -1):
            arena[centre_offset + min(change, bandwidth)] = value
            normalizer += 2 * value
            previous_value, value = value, previous_value + change * factor * value
        arena[centre_offset] = value
        normalizer += value
    for change in range(bandwidth + 1):
        probability = arena[centre_offset + change] * (1 / normalizer)
        arena[centre_offset + change] = arena[centre_offset - change] = probability
    arena[matrix_offset] = bandwidth


@kernel
def set_allele_matrix(arena: Arena, marker: Record, matrix_index: int, time: float) -> None:
    """Store the transition probabilities for a branch with `time` expected mutations at `matrix_index`."""
    matrix_offset = marker.matrix_offset + matrix_index * marker.matrix_size
    if marker.kind == STEPWISE:
        _set_stepwise_matrix(arena, marker.state_count, matrix_offset, time)
    else:
        arena[matrix_offset] = -math.expm1(-time)


@inline
def _propagate_stepwise_partials(
    arena: Arena, state_count: int, buffer_offset: int, matrix_offset: int, first_state: int
) -> Vector:
    """Return a buffer's partials at the top of its branch, for `LANE_COUNT` states from `first_state`."""
    bandwidth = int(arena[matrix_offset])
    centre_offset = matrix_offset + state_count + LANE_COUNT // 2
    start_state = max(int(arena[buffer_offset + RANGE_START]), first_state - bandwidth)
    end_state = min(int(arena[buffer_offset + RANGE_END]), first_state + LANE_COUNT + bandwidth)
    partials = splat_scalar(arena, 0.0)
    for state in range(start_state, end_state):
        child_partial = splat_scalar(arena, arena[buffer_offset + PARTIALS + state])
        partials = partials + child_partial * load_vector(arena, centre_offset + first_state - state)
    return partials


@inline
def _find_max_partial(arena: Arena, buffer_offset: int, start_state: int, end_state: int) -> float:
    max_partial = 0.0
    for state in range(start_state, end_state):
        max_partial = max(max_partial, arena[buffer_offset + PARTIALS + state])
    return max_partial


@inline
def _combine_stepwise_partials(
    arena: Arena,
    state_count: int,
    parent_offset: int,
    left_offset: int,
    left_matrix_offset: int,
    right_offset: int,
    right_matrix_offset: int,
) -> float:
    """Fill the buffer at `parent_offset` and set its state range. Return its maximum partial."""
    left_bandwidth, right_bandwidth = arena[left_matrix_offset], arena[right_matrix_offset]
    left_start = arena[left_offset + RANGE_START] - left_bandwidth
    right_start = arena[right_offset + RANGE_START] - right_bandwidth
    left_end = arena[left_offset + RANGE_END] + left_bandwidth
    right_end = arena[right_offset + RANGE_END] + right_bandwidth
    start_state = int(max(left_start, right_start, 0))
    end_state = int(min(left_end, right_end, state_count))
    for block_start in range(start_state, end_state, LANE_COUNT):
        first_state = min(block_start, state_count - LANE_COUNT)
        left_partials = _propagate_stepwise_partials(
            arena, state_count, left_offset, left_matrix_offset, first_state
        )
        right_partials = _propagate_stepwise_partials(
            arena, state_count, right_offset, right_matrix_offset, first_state
        )
        store_vector(arena, parent_offset + PARTIALS + first_state, left_partials * right_partials)
    max_partial = _find_max_partial(arena, parent_offset, start_state, end_state)
    if not max_partial > 1e-290:
        gap = start_state - end_state
        start_state = (start_state + end_state) // 2
        end_state = start_state + 1
        arena[parent_offset + LOG_SCALE] -= UNDERFLOW_PENALTY + PENALTY_PER_REPEAT * max(gap, 0)
        for child_offset in (left_offset, right_offset):
            child_start, child_end = (
                int(arena[child_offset + RANGE_START]),
                int(arena[child_offset + RANGE_END]),
            )
            max_child_partial = _find_max_partial(arena, child_offset, child_start, child_end)
            arena[parent_offset + LOG_SCALE] += math.log(max_child_partial)
        arena[parent_offset + PARTIALS + start_state] = max_partial = 1.0
    while arena[parent_offset + PARTIALS + start_state] < NEGLIGIBLE_RATIO * max_partial:
        start_state += 1
    while arena[parent_offset + PARTIALS + end_state - 1] < NEGLIGIBLE_RATIO * max_partial:
        end_state -= 1
    arena[parent_offset + RANGE_START], arena[parent_offset + RANGE_END] = start_state, end_state
    return max_partial


@inline
def _compute_mean_partial(arena: Arena, state_count: int, buffer_offset: int) -> float:
    """Return the mean of a buffer's partials over all `POSSIBLE_ALLELE_COUNT` alleles."""
    sampled_total = 0.0
    for state in range(state_count - 1):
        sampled_total += arena[buffer_offset + PARTIALS + state]
    unsampled_count = POSSIBLE_ALLELE_COUNT - state_count + 1
    unsampled_partial = arena[buffer_offset + PARTIALS + state_count - 1]
    return (sampled_total + unsampled_count * unsampled_partial) / POSSIBLE_ALLELE_COUNT


@inline
def _combine_infinite_allele_partials(
    arena: Arena,
    state_count: int,
    parent_offset: int,
    left_offset: int,
    left_matrix_offset: int,
    right_offset: int,
    right_matrix_offset: int,
) -> float:
    """Fill the buffer at `parent_offset` and set its state range. Return its maximum partial."""
    left_mutation_term = arena[left_matrix_offset] * _compute_mean_partial(arena, state_count, left_offset)
    right_mutation_term = arena[right_matrix_offset] * _compute_mean_partial(arena, state_count, right_offset)
    max_partial = 0.0
    for state_offset in range(PARTIALS, PARTIALS + state_count):
        partial = left_mutation_term + (1 - arena[left_matrix_offset]) * arena[left_offset + state_offset]
        partial *= right_mutation_term + (1 - arena[right_matrix_offset]) * arena[right_offset + state_offset]
        arena[parent_offset + state_offset] = partial
        max_partial = max(max_partial, partial)
    arena[parent_offset + RANGE_START], arena[parent_offset + RANGE_END] = 0, state_count
    return max_partial


@kernel
def combine_allele_partials(
    arena: Arena,
    marker: Record,
    parent_buffer_index: int,
    left_buffer_index: int,
    left_matrix_index: int,
    right_buffer_index: int,
    right_matrix_index: int,
) -> None:
    """Fill the buffer at `parent_buffer_index` from the buffers and matrices of the two children."""
    state_count = marker.state_count
    parent_offset = marker.buffer_offset + parent_buffer_index * marker.buffer_size
    left_offset = marker.buffer_offset + left_buffer_index * marker.buffer_size
    right_offset = marker.buffer_offset + right_buffer_index * marker.buffer_size
    left_matrix_offset = marker.matrix_offset + left_matrix_index * marker.matrix_size
    right_matrix_offset = marker.matrix_offset + right_matrix_index * marker.matrix_size
    arena[parent_offset + LOG_SCALE] = arena[left_offset + LOG_SCALE] + arena[right_offset + LOG_SCALE]
    if marker.kind == STEPWISE:
        max_partial = _combine_stepwise_partials(
            arena,
            state_count,
            parent_offset,
            left_offset,
            left_matrix_offset,
            right_offset,
            right_matrix_offset,
        )
    else:
        max_partial = _combine_infinite_allele_partials(
            arena,
            state_count,
            parent_offset,
            left_offset,
            left_matrix_offset,
            right_offset,
            right_matrix_offset,
        )
    if max_partial < RESCALE_THRESHOLD:
        arena[parent_offset + LOG_SCALE] += math.log(max_partial)
        for state in range(int(arena[parent_offset + RANGE_START]), int(arena[parent_offset + RANGE_END])):
            arena[parent_offset + PARTIALS + state] /= max_partial


@kernel
def compute_allele_log_likelihood(
    arena: Arena, marker: Record, left_buffer_index: int, right_buffer_index: int, matrix_index: int
) -> float:
    """Return the tree's log likelihood from the buffers at the two ends of the branch with `matrix_index`.

    The marker's last buffer is overwritten. Its last matrix is the identity.
    """
    root_buffer_index, identity_matrix_index = marker.buffer_count - 1, marker.matrix_count - 1
    combine_allele_partials(
        arena,
        marker,
        root_buffer_index,
        left_buffer_index,
        identity_matrix_index,
        right_buffer_index,
        matrix_index,
    )
    root_offset = marker.buffer_offset + root_buffer_index * marker.buffer_size
    log_scale = arena[root_offset + LOG_SCALE]
    if marker.kind == INFINITE_ALLELES:
        return log_scale + math.log(_compute_mean_partial(arena, marker.state_count, root_offset))
    likelihood = 0.0
    for state in range(int(arena[root_offset + RANGE_START]), int(arena[root_offset + RANGE_END])):
        likelihood += arena[root_offset + PARTIALS + state]
    return log_scale + math.log(likelihood)
