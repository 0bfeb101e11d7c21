"""A reversible substitution process: its eigendecomposition, site rates and transition matrices."""

import math

import numpy as np

from phydeme.config.substitution_model import MAX_CATEGORY_COUNT
from phydeme.jit.array_types import Floats, Record
from phydeme.jit.decorators import inline, kernel, link_scipy_function
from phydeme.phylo_likelihood.arena import STATE_GROUP_SIZE, Arena, get_matrix_offset
from phydeme.phylo_likelihood.vector import (
    LANE_COUNT,
    load_scalar,
    load_vector,
    narrow_vector,
    select_max,
    splat_scalar,
    store_vector,
)

MIN_STATE_CAPACITY, STATE_CAPACITY_STEP = 20, 64
# Lower bounds on transition probabilities keep partial likelihoods positive, even on a branch of length 0.
MIN_PROBABILITY_FLOAT32, MIN_PROBABILITY_FLOAT64 = 1e-15, 1e-100


def get_state_capacity(state_count: int) -> int:
    """Return the length of per-state arrays in records that hold up to `state_count` states.

    Kernels are compiled once per capacity, so DNA, protein and morphology have the same capacity.
    """
    if state_count <= MIN_STATE_CAPACITY:
        return MIN_STATE_CAPACITY
    return math.ceil(state_count / STATE_CAPACITY_STEP) * STATE_CAPACITY_STEP


def build_process_dtype(state_count: int) -> np.dtype:
    """Return the record type of a process with up to `state_count` states."""
    capacity = get_state_capacity(state_count)
    return np.dtype(
        [
            ("state_count", np.int64),
            ("decomposed_matrix", np.int64),  # 1 + the index of the published matrix in use, or 0
            ("pinvar", np.float64),
            ("rates", np.float64, MAX_CATEGORY_COUNT),
            ("frequencies", np.float64, capacity),
            ("eigenvalues", np.float64, capacity),
            ("decay", np.float64, capacity),  # scratch for `set_matrices`: expm1(eigenvalue * time)
            ("scratch_row", np.float64, LANE_COUNT),
            # For 4 states: left[:, k] * right[k] for each k, then the identity matrix.
            ("projectors", np.float64, (STATE_GROUP_SIZE + 1) * LANE_COUNT),
            # Q = left @ diag(eigenvalues) @ right, each row-major in its first state_count**2 elements
            ("left", np.float64, capacity**2),
            ("right", np.float64, capacity**2 + LANE_COUNT),  # vector loads extend past the last row
        ]
    )


PROCESS = build_process_dtype(MIN_STATE_CAPACITY)

_compute_gamma_cdf = link_scipy_function("gammainc", 2)
_compute_gamma_quantile = link_scipy_function("gammaincinv", 2)


@kernel
def set_site_rates(process: Record, category_count: int, alpha: float, pinvar: float) -> None:
    """Set the rates to the means of equiprobable gamma intervals, scaled to a mean of 1 over all sites."""
    lower_cdf = 0.0
    for category_index in range(category_count):
        upper_cdf = 1.0
        if category_index < category_count - 1:
            boundary = _compute_gamma_quantile(alpha, (category_index + 1) / category_count, np.intc(0))
            upper_cdf = _compute_gamma_cdf(alpha + 1, boundary, np.intc(0))
        process.rates[category_index] = (upper_cdf - lower_cdf) * category_count / (1 - pinvar)
        lower_cdf = upper_cdf
    process.pinvar = pinvar


@inline
def _apply_rotation(
    matrix: Floats, first_offset: int, second_offset: int, stride: int, size: int, cos: float, sin: float
) -> None:
    """Apply a Givens rotation to two rows or columns of `size` elements."""
    for index in range(size):
        x, y = matrix[first_offset + index * stride], matrix[second_offset + index * stride]
        matrix[first_offset + index * stride] = cos * x - sin * y
        matrix[second_offset + index * stride] = sin * x + cos * y


@kernel
def _diagonalize_matrix(matrix: Floats, eigenvectors: Floats, size: int) -> None:
    """Run Jacobi's method, which leaves the eigenvalues on the diagonal and the `eigenvectors` in rows."""
    for index in range(size * size):
        eigenvectors[index] = 1.0 if index % (size + 1) == 0 else 0.0
    for _ in range(50):
        has_rotated = False
        for p in range(size):
            for q in range(p + 1, size):
                off_diagonal = matrix[p * size + q]
                if abs(off_diagonal) < 1e-16:
                    continue
                has_rotated = True
                difference = matrix[q * size + q] - matrix[p * size + p]
                hypotenuse = math.sqrt(difference * difference + 4 * off_diagonal * off_diagonal)
                tan = 2 * off_diagonal / (difference + math.copysign(hypotenuse, difference))
                cos = 1 / math.sqrt(1 + tan * tan)
                _apply_rotation(matrix, p, q, size, size, cos, tan * cos)
                _apply_rotation(matrix, p * size, q * size, 1, size, cos, tan * cos)
                _apply_rotation(eigenvectors, p * size, q * size, 1, size, cos, tan * cos)
                matrix[p * size + q] = matrix[q * size + p] = 0.0
        if not has_rotated:
            return


@kernel
def set_eigen_decomposition(process: Record, exchange_rates: Floats, frequencies: Floats) -> None:
    """Decompose the rate matrix, normalised to one substitution per unit time.

    `exchange_rates` lists the upper triangle by rows: AC, AG, AT, CG, CT, GT for DNA.
    """
    size = process.state_count = len(frequencies)
    symmetric_matrix, eigenvectors = process.left, process.right
    mean_rate = 0.0
    pair_index = 0
    for i in range(size):
        symmetric_matrix[i * size + i] = 0.0
    for i in range(size):
        process.frequencies[i] = frequencies[i]
        for j in range(i + 1, size):
            rate = exchange_rates[pair_index]
            symmetric_rate = rate * math.sqrt(frequencies[i] * frequencies[j])
            symmetric_matrix[i * size + j] = symmetric_matrix[j * size + i] = symmetric_rate
            symmetric_matrix[i * size + i] -= rate * frequencies[j]
            symmetric_matrix[j * size + j] -= rate * frequencies[i]
            mean_rate += 2 * rate * frequencies[i] * frequencies[j]
            pair_index += 1
    for index in range(size * size):
        symmetric_matrix[index] /= mean_rate
    _diagonalize_matrix(symmetric_matrix, eigenvectors, size)
    for k in range(size):
        # Exact zeros and ties avoid calls of expm1: JC needs only one.
        eigenvalue = symmetric_matrix[k * size + k] if symmetric_matrix[k * size + k] < -1e-13 else 0.0
        for previous_index in range(k):
            if abs(eigenvalue - process.eigenvalues[previous_index]) < 1e-13:
                eigenvalue = process.eigenvalues[previous_index]
        process.eigenvalues[k] = eigenvalue
    for i in range(size):
        sqrt_frequency = math.sqrt(frequencies[i])
        for k in range(size):
            process.left[i * size + k] = eigenvectors[k * size + i] / sqrt_frequency
            process.right[k * size + i] *= sqrt_frequency
    if size == STATE_GROUP_SIZE:
        for entry_index in range(LANE_COUNT):
            i, j = entry_index // STATE_GROUP_SIZE, entry_index % STATE_GROUP_SIZE
            process.projectors[STATE_GROUP_SIZE * LANE_COUNT + entry_index] = 1.0 if i == j else 0.0
            for k in range(STATE_GROUP_SIZE):
                process.projectors[k * LANE_COUNT + entry_index] = (
                    process.left[i * STATE_GROUP_SIZE + k] * process.right[k * STATE_GROUP_SIZE + j]
                )


@inline
def _fill_matrix(arena: Arena, size: int, stride: int, offset: int, process: Record, time: float) -> None:
    # I + left @ diag(expm1) @ right has full precision on short branches, where exp suffers cancellation.
    decay = process.decay
    cached_eigenvalue, cached_decay = 0.0, 0.0
    for k in range(size):
        eigenvalue = process.eigenvalues[k]
        if eigenvalue != 0 and eigenvalue != cached_eigenvalue:
            cached_eigenvalue, cached_decay = eigenvalue, math.expm1(eigenvalue * time)
        decay[k] = cached_decay if eigenvalue != 0 else 0.0
    min_probability = MIN_PROBABILITY_FLOAT32 if arena.itemsize == 4 else MIN_PROBABILITY_FLOAT64
    if size == STATE_GROUP_SIZE:  # the matrix fits in one vector
        matrix = load_vector(process.projectors, STATE_GROUP_SIZE * LANE_COUNT)
        for k in range(STATE_GROUP_SIZE):
            matrix = matrix + splat_scalar(matrix, decay[k]) * load_vector(process.projectors, k * LANE_COUNT)
        store_vector(
            arena, offset, narrow_vector(arena, select_max(matrix, splat_scalar(matrix, min_probability)))
        )
        return
    # The last vector of a row ends with the row, and may overlap the previous one.
    max_column = size - LANE_COUNT
    lower_bound = splat_scalar(decay, min_probability)
    for i in range(size):
        row_offset = offset + i * stride
        diagonal = 0.0
        for column in range(0, size, 2 * LANE_COUNT):  # two vectors per iteration
            low_column, high_column = max(0, min(column, max_column)), min(column + LANE_COUNT, max_column)
            low_entries, high_entries = splat_scalar(decay, 0.0), splat_scalar(decay, 0.0)
            diagonal = 0.0
            for k in range(size):
                weight = load_scalar(process.left, i * size + k) * load_scalar(decay, k)
                factor = splat_scalar(decay, weight)
                diagonal += weight * load_scalar(process.right, k * size + i)
                low_entries = low_entries + factor * load_vector(process.right, k * size + low_column)
                if max_column > 0:
                    high_entries = high_entries + factor * load_vector(process.right, k * size + high_column)
            low_entries = select_max(low_entries, lower_bound)
            if max_column > 0:
                high_entries = select_max(high_entries, lower_bound)
                store_vector(arena, row_offset + low_column, narrow_vector(arena, low_entries))
                store_vector(arena, row_offset + high_column, narrow_vector(arena, high_entries))
            else:
                store_vector(process.scratch_row, 0, low_entries)
                for j in range(size):
                    arena[row_offset + j] = process.scratch_row[j]
        arena[row_offset + i] = max(1 + diagonal, min_probability)


@kernel
def set_matrices(
    arena: Arena, part: Record, process: Record, matrix_index: int, branch_length: float
) -> None:
    """Set matrix `matrix_index` to the transition probabilities for `branch_length`, in each category."""
    for category_index in range(part.category_count):
        offset = get_matrix_offset(part, matrix_index, category_index)
        time = branch_length * process.rates[category_index]
        if process.state_count == STATE_GROUP_SIZE:
            _fill_matrix(arena, STATE_GROUP_SIZE, STATE_GROUP_SIZE, offset, process, time)
        else:
            _fill_matrix(arena, process.state_count, part.padded_state_count, offset, process, time)
