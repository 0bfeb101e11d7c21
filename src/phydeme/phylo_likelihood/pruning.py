"""Felsenstein's pruning, 16 patterns at a time, for any number of states.

Each rate category is rescaled separately, by exact powers of two and only when a value nears underflow: with
a common factor, float32 would underflow in a category that is negligible in one clade but dominates the site.

A parameter named `*_buffer` is a buffer index, and one named `*_offset` is an offset in the arena.
"""

import math

from phydeme.jit.array_types import Record
from phydeme.jit.decorators import inline, kernel
from phydeme.phylo_likelihood.arena import (
    STATE_GROUP_SIZE,
    Arena,
    get_exponent_offset,
    get_matrix_offset,
    get_row_offset,
)
from phydeme.phylo_likelihood.vector import (
    LANE_COUNT,
    Vector,
    compute_exp2,
    extract_exponent,
    extract_mantissa,
    has_lane_below,
    load_scalar,
    load_vector,
    select_max,
    select_min,
    splat_scalar,
    store_vector,
    sum_lanes,
    widen_vector,
)

RESCALE_THRESHOLD = 2.0**-32  # two such values times the minimum transition probability fit in float32
LOG_2 = math.log(2)
SQRT_2 = math.sqrt(2)


@inline
def _propagate_block(
    arena: Arena, state_count: int, matrix_offset: int, block_offset: int
) -> tuple[Vector, Vector, Vector, Vector]:
    """Multiply four rows of a transition matrix by one block of partials."""
    partials = load_vector(arena, block_offset)
    sum_0 = splat_scalar(partials, load_scalar(arena, matrix_offset)) * partials
    sum_1 = splat_scalar(partials, load_scalar(arena, matrix_offset + state_count)) * partials
    sum_2 = splat_scalar(partials, load_scalar(arena, matrix_offset + 2 * state_count)) * partials
    sum_3 = splat_scalar(partials, load_scalar(arena, matrix_offset + 3 * state_count)) * partials
    for state in range(1, state_count):
        partials = load_vector(arena, block_offset + state * LANE_COUNT)
        sum_0 = sum_0 + splat_scalar(partials, load_scalar(arena, matrix_offset + state)) * partials
        sum_1 = (
            sum_1 + splat_scalar(partials, load_scalar(arena, matrix_offset + state_count + state)) * partials
        )
        sum_2 = (
            sum_2
            + splat_scalar(partials, load_scalar(arena, matrix_offset + 2 * state_count + state)) * partials
        )
        sum_3 = (
            sum_3
            + splat_scalar(partials, load_scalar(arena, matrix_offset + 3 * state_count + state)) * partials
        )
    return sum_0, sum_1, sum_2, sum_3


@inline
def _combine_row(
    arena: Arena,
    state_count: int,
    block_count: int,
    output_offset: int,
    left_offset: int,
    left_matrix_offset: int,
    right_offset: int,
    right_matrix_offset: int,
) -> bool:
    """Compute the row at `output_offset`, and return whether it is near underflow.

    The test uses the sum over states: unlike their maximum, it does not occupy the processor's multipliers.
    """
    min_state_sum = splat_scalar(arena, 1.0)
    for block_index in range(block_count):
        block_offset = block_index * state_count * LANE_COUNT
        state_sum = splat_scalar(arena, -0.0)  # the additive identity, so LLVM removes the first addition
        for group_index in range(state_count // STATE_GROUP_SIZE):
            state = group_index * STATE_GROUP_SIZE
            left = _propagate_block(
                arena, state_count, left_matrix_offset + state * state_count, left_offset + block_offset
            )
            right = _propagate_block(
                arena, state_count, right_matrix_offset + state * state_count, right_offset + block_offset
            )
            product_0, product_1 = left[0] * right[0], left[1] * right[1]
            product_2, product_3 = left[2] * right[2], left[3] * right[3]
            group_offset = output_offset + block_offset + state * LANE_COUNT
            store_vector(arena, group_offset, product_0)
            store_vector(arena, group_offset + LANE_COUNT, product_1)
            store_vector(arena, group_offset + 2 * LANE_COUNT, product_2)
            store_vector(arena, group_offset + 3 * LANE_COUNT, product_3)
            state_sum = state_sum + ((product_0 + product_1) + (product_2 + product_3))
        min_state_sum = select_min(min_state_sum, state_sum)
    return has_lane_below(min_state_sum, splat_scalar(arena, state_count * RESCALE_THRESHOLD))


@inline
def _sum_exponents(
    arena: Arena, part: Record, first_offset: int, second_offset: int, block_index: int
) -> Vector:
    """Return the sum of the exponents of two rows in one block."""
    exponents = splat_scalar(arena, 0.0)
    if arena[first_offset - LANE_COUNT]:
        exponents = load_vector(arena, get_exponent_offset(part, first_offset) + block_index * LANE_COUNT)
    if arena[second_offset - LANE_COUNT]:
        exponents = exponents + load_vector(
            arena, get_exponent_offset(part, second_offset) + block_index * LANE_COUNT
        )
    return exponents


@kernel
def _rescale_row(
    arena: Arena,
    part: Record,
    output_offset: int,
    left_offset: int,
    right_offset: int,
    should_normalize: bool,
) -> None:
    """Set a row's exponents from its children's. If `should_normalize`, scale each maximum into [1, 2)."""
    for block_index in range(part.block_count):
        exponents = _sum_exponents(arena, part, left_offset, right_offset, block_index)
        if should_normalize:
            block_offset = output_offset + block_index * part.padded_state_count * LANE_COUNT
            max_partial = load_vector(arena, block_offset)
            for state in range(1, part.padded_state_count):
                max_partial = select_max(max_partial, load_vector(arena, block_offset + state * LANE_COUNT))
            shift = extract_exponent(max_partial)
            factor = compute_exp2(splat_scalar(arena, 0.0) - shift)
            for state in range(part.padded_state_count):
                state_offset = block_offset + state * LANE_COUNT
                store_vector(arena, state_offset, load_vector(arena, state_offset) * factor)
            exponents = exponents + shift
        store_vector(arena, get_exponent_offset(part, output_offset) + block_index * LANE_COUNT, exponents)


@kernel
def combine_partials(
    arena: Arena,
    part: Record,
    output_buffer: int,
    left_buffer: int,
    left_matrix_index: int,
    right_buffer: int,
    right_matrix_index: int,
) -> None:
    """Compute `output_buffer` from the buffers of its two children and the matrices of their branches."""
    for category_index in range(part.category_count):
        output_offset = get_row_offset(part, output_buffer, category_index)
        left_offset = get_row_offset(part, left_buffer, category_index)
        left_matrix_offset = get_matrix_offset(part, left_matrix_index, category_index)
        right_offset = get_row_offset(part, right_buffer, category_index)
        right_matrix_offset = get_matrix_offset(part, right_matrix_index, category_index)
        offsets = (output_offset, left_offset, left_matrix_offset, right_offset, right_matrix_offset)
        if part.padded_state_count == STATE_GROUP_SIZE:  # the constant lets LLVM unroll the loops for DNA
            is_near_underflow = _combine_row(arena, STATE_GROUP_SIZE, part.block_count, *offsets)
        else:
            is_near_underflow = _combine_row(arena, part.padded_state_count, part.block_count, *offsets)
        is_scaled = (
            is_near_underflow or arena[left_offset - LANE_COUNT] != 0 or arena[right_offset - LANE_COUNT] != 0
        )
        arena[output_offset - LANE_COUNT] = is_scaled
        if is_scaled:
            _rescale_row(arena, part, output_offset, left_offset, right_offset, is_near_underflow)


@inline
def _compute_mantissa_log(mantissa: Vector) -> Vector:
    """Return the natural logarithm of values in [1, 2), to 1e-12, by the series of atanh around sqrt(2)."""
    center = splat_scalar(mantissa, SQRT_2)
    ratio = (mantissa - center) / (mantissa + center)
    squared_ratio = ratio * ratio
    series = splat_scalar(mantissa, 2 / 13)
    for degree in (11, 9, 7, 5, 3, 1):
        series = series * squared_ratio + splat_scalar(mantissa, 2 / degree)
    return series * ratio + splat_scalar(mantissa, LOG_2 / 2)


@inline
def _compute_category_likelihood(
    arena: Arena, state_count: int, process: Record, near_offset: int, far_offset: int, matrix_offset: int
) -> Vector:
    """Return the likelihood of one block in one category: the sum of frequency * near * (matrix @ far)."""
    likelihood = splat_scalar(arena, 0.0)
    for group_index in range(state_count // STATE_GROUP_SIZE):
        first_state = group_index * STATE_GROUP_SIZE
        propagated = _propagate_block(
            arena, state_count, matrix_offset + first_state * state_count, far_offset
        )
        for index in range(STATE_GROUP_SIZE):
            state = first_state + index
            frequency = splat_scalar(arena, load_scalar(process.frequencies, state))
            likelihood = (
                likelihood
                + frequency * load_vector(arena, near_offset + state * LANE_COUNT) * propagated[index]
            )
    return likelihood


@inline
def _add_scaled_values(
    value: Vector, value_exponent: Vector, term: Vector, term_exponent: Vector
) -> tuple[Vector, Vector]:
    """Return `value * 2**value_exponent + term * 2**term_exponent`, as a value and an exponent."""
    max_exponent = select_max(value_exponent, term_exponent)
    return (
        value * compute_exp2(value_exponent - max_exponent)
        + term * compute_exp2(term_exponent - max_exponent),
        max_exponent,
    )


@inline
def _sum_patterns(
    arena: Arena,
    state_count: int,
    part: Record,
    process: Record,
    near_buffer: int,
    far_buffer: int,
    matrix_index: int,
) -> float:
    """Return the weighted sum of the patterns' log likelihoods."""
    is_scaled = False
    for category_index in range(part.category_count):
        for buffer_index in (near_buffer, far_buffer):
            is_scaled = (
                is_scaled or arena[get_row_offset(part, buffer_index, category_index) - LANE_COUNT] != 0
            )
    zeros, ones = splat_scalar(arena, 0.0), splat_scalar(arena, 1.0)
    zero_term_exponent = splat_scalar(arena, -1e9)
    category_weight = splat_scalar(arena, (1 - process.pinvar) / part.category_count)
    product = ones
    log_sum, exponent_sum = widen_vector(zeros), widen_vector(zeros)
    for block_index in range(part.block_count):
        block_offset = block_index * state_count * LANE_COUNT
        likelihood = zeros
        exponent = zero_term_exponent if is_scaled else zeros
        for category_index in range(part.category_count):
            near_offset = get_row_offset(part, near_buffer, category_index)
            far_offset = get_row_offset(part, far_buffer, category_index)
            matrix_offset = get_matrix_offset(part, matrix_index, category_index)
            term = _compute_category_likelihood(
                arena,
                state_count,
                process,
                near_offset + block_offset,
                far_offset + block_offset,
                matrix_offset,
            )
            if is_scaled:
                term_exponent = _sum_exponents(arena, part, near_offset, far_offset, block_index)
                likelihood, exponent = _add_scaled_values(likelihood, exponent, term, term_exponent)
            else:
                likelihood = likelihood + term
        likelihood = likelihood * category_weight
        if process.pinvar > 0:
            # The lanes hold 0 or 1, which are factors because vector code cannot branch per lane.
            term, is_invariant = zeros, zeros
            for state in range(state_count):
                is_allowed = load_vector(
                    arena, part.invariant_row_offset + LANE_COUNT + block_offset + state * LANE_COUNT
                )
                term = term + is_allowed * splat_scalar(arena, process.pinvar * process.frequencies[state])
                is_invariant = select_max(is_invariant, is_allowed)
            term_exponent = (ones - is_invariant) * zero_term_exponent
            likelihood, exponent = _add_scaled_values(likelihood, exponent, term, term_exponent)
        if block_index < part.unit_weight_block_count:  # one logarithm suffices for the product of these
            product = product * likelihood
            exponent_sum = exponent_sum + widen_vector(exponent + extract_exponent(product))
            product = extract_mantissa(product)
        else:
            weight = widen_vector(load_vector(arena, part.weight_offset + block_index * LANE_COUNT))
            exponent_sum = exponent_sum + weight * widen_vector(exponent + extract_exponent(likelihood))
            log_sum = log_sum + weight * _compute_mantissa_log(widen_vector(extract_mantissa(likelihood)))
    if part.unit_weight_block_count:
        log_sum = log_sum + _compute_mantissa_log(widen_vector(product))
    return sum_lanes(log_sum) + LOG_2 * sum_lanes(exponent_sum)


@inline
def compute_block_likelihood(
    arena: Arena,
    part: Record,
    process: Record,
    near_buffer: int,
    far_buffer: int,
    matrix_index: int,
    block_index: int,
) -> Vector:
    """Return the unscaled likelihoods of one block, without invariant sites. They may underflow to 0."""
    state_count = part.padded_state_count
    block_offset = block_index * state_count * LANE_COUNT
    likelihood = splat_scalar(arena, 0.0)
    for category_index in range(part.category_count):
        near_offset = get_row_offset(part, near_buffer, category_index)
        far_offset = get_row_offset(part, far_buffer, category_index)
        matrix_offset = get_matrix_offset(part, matrix_index, category_index)
        term = _compute_category_likelihood(
            arena, state_count, process, near_offset + block_offset, far_offset + block_offset, matrix_offset
        )
        exponents = _sum_exponents(arena, part, near_offset, far_offset, block_index)
        likelihood = likelihood + term * compute_exp2(exponents)
    return likelihood / splat_scalar(arena, part.category_count)


@inline
def compute_vector_log(values: Vector) -> Vector:
    """Return the natural logarithm of positive `values`, in float64."""
    mantissa_log = _compute_mantissa_log(widen_vector(extract_mantissa(values)))
    return mantissa_log + widen_vector(extract_exponent(values)) * splat_scalar(mantissa_log, LOG_2)


@kernel
def compute_branch_log_likelihood(
    arena: Arena, part: Record, process: Record, near_buffer: int, far_buffer: int, matrix_index: int
) -> float:
    """Return the log likelihood of the tree, from the matrix of one branch and the buffers at its ends.

    The process is reversible, so the two branches at a root are equivalent to one of their total length.
    """
    if part.padded_state_count == STATE_GROUP_SIZE:
        return _sum_patterns(arena, STATE_GROUP_SIZE, part, process, near_buffer, far_buffer, matrix_index)
    return _sum_patterns(arena, part.padded_state_count, part, process, near_buffer, far_buffer, matrix_index)
