"""The memory layout of the pruning kernels.

One flat array, the arena, holds any number of parts: the loci of a sample or the partitions of an
alignment. A PART record gives the dimensions and offsets of each part, which consists of

- a weight per pattern;
- buffers of partial likelihoods, with one row per rate category. The first buffers are the tips, which have
  one row for all categories; the caller assigns the subsequent buffer indices to inner nodes;
- transition matrices, [matrix index][category][source state][destination state].

A row is a header vector, whose first lane is nonzero if the row is rescaled; then [block][state][lane]
values, where a block is 16 patterns; then [block][lane] binary exponents, valid only in a rescaled row.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from phydeme.jit.array_types import Record, Records
from phydeme.jit.decorators import inline
from phydeme.phylo_likelihood.patterns import Patterns
from phydeme.phylo_likelihood.vector import LANE_COUNT, allocate_aligned_zeros

Arena = NDArray[np.floating[Any]]
# The states per kernel iteration. State counts are padded to a multiple of it with impossible states.
STATE_GROUP_SIZE = 4

PART = np.dtype(
    [
        ("tip_count", np.int64),
        ("padded_state_count", np.int64),
        ("category_count", np.int64),
        ("block_count", np.int64),
        ("unit_weight_block_count", np.int64),  # leading blocks whose patterns all have weight 1
        ("row_size", np.int64),
        ("weight_offset", np.int64),  # this and the following fields are offsets in the arena
        ("invariant_row_offset", np.int64),  # the row of states that all tips allow, for invariant sites
        ("row_offset", np.int64),
        ("matrix_offset", np.int64),
        ("end_offset", np.int64),
    ]
)


class BufferRequirements(NamedTuple):
    """The dimensions of one part. `buffer_count` excludes the tips."""

    patterns: Patterns
    category_count: int
    buffer_count: int
    matrix_count: int


def select_precision(patterns: Patterns) -> type[np.floating[Any]]:
    """Return float32, or float64 if the float32 rounding error of the log likelihood could reach 0.1."""
    rounding_error = 2.0**-24 * patterns.counts.sum() * math.sqrt(patterns.taxon_count)
    return np.float32 if rounding_error < 0.1 else np.float64


def compute_arena_layout(requirements: Sequence[BufferRequirements]) -> Records:
    """Return a PART record for each of `requirements`. The last record ends at the size of the arena."""
    parts, start_offset = [], 0
    for patterns, category_count, buffer_count, matrix_count in requirements:
        padded_state_count = math.ceil(patterns.state_count / STATE_GROUP_SIZE) * STATE_GROUP_SIZE
        block_count = math.ceil(len(patterns.counts) / LANE_COUNT)
        unit_weight_block_count = np.count_nonzero(patterns.counts == 1) // LANE_COUNT
        row_size = LANE_COUNT * (1 + block_count * (padded_state_count + 1))
        invariant_row_offset = start_offset + block_count * LANE_COUNT
        row_offset = invariant_row_offset + row_size
        matrix_offset = row_offset + row_size * (patterns.taxon_count + buffer_count * category_count)
        end_offset = matrix_offset + matrix_count * category_count * padded_state_count**2
        parts.append(
            (
                patterns.taxon_count,
                padded_state_count,
                category_count,
                block_count,
                unit_weight_block_count,
                row_size,
                start_offset,
                invariant_row_offset,
                row_offset,
                matrix_offset,
                end_offset,
            )
        )
        start_offset = end_offset
    return np.array(parts, PART)


def create_arena(
    requirements: Sequence[BufferRequirements], dtype: DTypeLike, extra_capacity: int = 0
) -> tuple[Arena, Records]:
    """Return an arena with initialised weights and tips, and its PART records.

    `extra_capacity` unused elements follow the last part.
    """
    parts = compute_arena_layout(requirements)
    arena = allocate_aligned_zeros(int(parts[-1]["end_offset"]) + extra_capacity, dtype)
    for part, (patterns, *_) in zip(parts, requirements, strict=True):
        pattern_count, block_count = len(patterns.counts), part["block_count"]
        state_stride = part["padded_state_count"]
        arena[part["weight_offset"] :][:pattern_count] = patterns.counts
        row_count = patterns.taxon_count + 1  # the invariant row, then the tips
        masks = np.full(
            (row_count, block_count * LANE_COUNT), (1 << patterns.state_count) - 1, patterns.masks.dtype
        )
        masks[0, :pattern_count] = np.bitwise_and.reduce(patterns.masks, axis=0)
        masks[1:, :pattern_count] = patterns.masks
        rows = arena[part["invariant_row_offset"] :][: row_count * part["row_size"]]
        row_vectors = rows.reshape(row_count, -1, LANE_COUNT)
        for state in range(patterns.state_count):
            is_allowed = (masks >> state & 1).reshape(row_count, block_count, LANE_COUNT)
            row_vectors[:, 1 + state : 1 + block_count * state_stride : state_stride] = is_allowed
    return arena, parts


@inline
def get_row_offset(part: Record, buffer_index: int, category_index: int) -> int:
    """Return the offset of the first value in a buffer's row. The header vector precedes that offset."""
    if buffer_index < part.tip_count:
        row_index = buffer_index
    else:
        row_index = part.tip_count + (buffer_index - part.tip_count) * part.category_count + category_index
    return part.row_offset + row_index * part.row_size + LANE_COUNT


@inline
def get_exponent_offset(part: Record, row_offset: int) -> int:
    return row_offset + part.block_count * part.padded_state_count * LANE_COUNT


@inline
def get_matrix_offset(part: Record, matrix_index: int, category_index: int) -> int:
    state_count = part.padded_state_count
    return (
        part.matrix_offset + (matrix_index * part.category_count + category_index) * state_count * state_count
    )
