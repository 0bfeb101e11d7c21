"""Sampling of one lineage's migrations, conditional on its start and end demes, by uniformization."""

from phydeme.coalescent.genealogy.events import add_event, draw_weighted_index
from phydeme.coalescent.model.demography import compute_last_term_index
from phydeme.jit.array_types import Floats, Record, Records
from phydeme.jit.decorators import inline
from phydeme.mcmc.random import RngState, draw_uniform
from phydeme.phylo_likelihood.vector import LANE_COUNT, load_vector, splat_scalar, store_vector


@inline
def sum_series(
    series: Floats, deme_count: int, expected_jump_count: float, matrices: Floats, matrix_offset: int
) -> None:
    """Store exp(Q t), without its factor exp(-`expected_jump_count`), in `matrices` at `matrix_offset`."""
    last_term_index = compute_last_term_index(expected_jump_count, deme_count)
    factor = splat_scalar(matrices, expected_jump_count)
    for entry_offset in range(0, series.shape[1], LANE_COUNT):
        partial_sum = load_vector(series[last_term_index], entry_offset)
        for term_index in range(last_term_index - 1, -1, -1):
            partial_sum = partial_sum * factor + load_vector(series[term_index], entry_offset)
        store_vector(matrices, matrix_offset + entry_offset, partial_sum)


@inline
def _draw_jump_count(
    rng_state: RngState, series: Floats, entry_index: int, expected_jump_count: float, total_weight: float
) -> int:
    """Draw a segment's jump count, including virtual jumps, conditional on its start and end demes.

    `entry_index` is the matrix entry of those demes, and `total_weight` is its value from `sum_series`.
    """
    remaining_weight = draw_uniform(rng_state) * total_weight * (1 - 1e-14) - series[0, entry_index]
    jump_count, term_factor = 0, 1.0
    while remaining_weight > 0 and jump_count + 1 < len(series):
        jump_count += 1
        term_factor *= expected_jump_count
        remaining_weight -= term_factor * series[jump_count, entry_index]
    return jump_count


@inline
def _draw_jump_times(rng_state: RngState, times: Floats, jump_count: int) -> None:
    """Fill `times` with `jump_count` sorted uniform draws from (0, 1)."""
    for jump_index in range(jump_count):
        time, insertion_index = draw_uniform(rng_state), jump_index
        while insertion_index > 0 and times[insertion_index - 1] > time:
            times[insertion_index] = times[insertion_index - 1]
            insertion_index -= 1
        times[insertion_index] = time


@inline
def _draw_next_deme(
    rng_state: RngState,
    workspace: Record,
    series: Floats,
    deme: int,
    end_deme: int,
    remaining_jump_count: int,
) -> int:
    """Draw the target of a jump from `deme`, given `end_deme` after `remaining_jump_count` further jumps."""
    if remaining_jump_count == 0:
        return end_deme
    deme_count = workspace.deme_count
    total_weight = 0.0
    for next_deme in range(deme_count):
        jump_weight = series[1, deme * deme_count + next_deme]
        total_weight += jump_weight * series[remaining_jump_count, next_deme * deme_count + end_deme]
        workspace.cumulative_weights[next_deme] = total_weight
    return draw_weighted_index(rng_state, workspace.cumulative_weights, deme_count)


@inline
def draw_path(
    rng_state: RngState,
    workspace: Record,
    new_events: Records,
    series: Floats,
    matrices: Floats,
    segment: Record,
    start_time: float,
    node: int,
    start_deme: int,
    end_deme: int,
) -> None:
    """Append to `new_events` the migrations of `node` on a segment from `start_deme` up to `end_deme`.

    `segment` begins at `start_time`, and has the fields `length`, `expected_jump_count` and `matrix_offset`.
    """
    entry_index = start_deme * workspace.deme_count + end_deme
    total_weight = matrices[segment.matrix_offset + entry_index]
    jump_count = _draw_jump_count(rng_state, series, entry_index, segment.expected_jump_count, total_weight)
    min_jump_count = 2 if start_deme == end_deme else 1  # a single jump between equal demes is virtual
    if jump_count >= min_jump_count:
        _draw_jump_times(rng_state, workspace.jump_times, jump_count)
        deme = start_deme
        for jump_index in range(jump_count):
            next_deme = _draw_next_deme(
                rng_state, workspace, series, deme, end_deme, jump_count - jump_index - 1
            )
            if next_deme != deme:
                time = start_time + workspace.jump_times[jump_index] * segment.length
                add_event(workspace, new_events, time, node, deme, next_deme)
            deme = next_deme
