"""The time to compute one node's DNA partials, against BEAGLE (Debian's libhmsbeagle, through ctypes)."""

import ctypes
import ctypes.util
import time
from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks.comparisons import CaseContext, Cost, Row
from benchmarks.runs import BenchmarkError
from phydeme.jit.array_types import Floats, Record
from phydeme.jit.decorators import kernel
from phydeme.phylo_likelihood.arena import Arena, BufferRequirements, create_arena
from phydeme.phylo_likelihood.patterns import Patterns
from phydeme.phylo_likelihood.pruning import combine_partials
from phydeme.phylo_likelihood.vector import LANE_COUNT, flush_denormals

PATTERN_COUNTS = 32, 944, 9600
CATEGORY_COUNT = 4
STATE_COUNT = 4
ELEMENTS_PER_TIMING = 5_000_000  # nodes x patterns x categories
TIMING_COUNT = 9  # the minimum over the timings is reported
SIBLING_BUFFER, FIRST_BUFFER, SECOND_BUFFER = range(1, 4)  # buffer 0 is an unused tip
# From libhmsbeagle/beagle.h
PRECISION_SINGLE = 1
PRECISION_DOUBLE = 1 << 1
VECTOR_SSE = 1 << 11
THREADING_NONE = 1 << 14
PROCESSOR_CPU = 1 << 15
NO_BUFFER = -1
BEAGLE_FLAGS = {
    "single precision": PRECISION_SINGLE,
    "double precision with SSE": PRECISION_DOUBLE | VECTOR_SSE,
}

NodeFunction = Callable[[int, bool], object]
"""Computes `node_count` nodes. If `is_chained`, each is a child of the next, so they need rescaling."""


@kernel
def _compute_phydeme_nodes(arena: Arena, part: Record, node_count: int, is_chained: bool) -> None:
    flush_denormals(True)
    for node_index in range(node_count):
        output_buffer = SECOND_BUFFER - node_index % 2 if is_chained else SECOND_BUFFER
        combine_partials(
            arena, part, output_buffer, FIRST_BUFFER + SECOND_BUFFER - output_buffer, 0, SIBLING_BUFFER, 1
        )
    flush_denormals(False)


def create_phydeme_function(partials: Floats, matrices: Floats) -> tuple[NodeFunction, Floats]:
    """Return the node function for `partials[2, category, pattern, state]`, and the first node's partials."""
    pattern_count = partials.shape[2]
    patterns = Patterns(np.ones((1, pattern_count), np.uint8), np.ones(pattern_count, np.int64), STATE_COUNT)
    arena, parts = create_arena([BufferRequirements(patterns, CATEGORY_COUNT, 3, 2)], np.float32)
    part = parts[0]
    rows = arena[part["row_offset"] + part["row_size"] : part["matrix_offset"]].reshape(3, CATEGORY_COUNT, -1)
    row_values = rows[:, :, LANE_COUNT : LANE_COUNT + pattern_count * STATE_COUNT]
    blocks = row_values.reshape(3, CATEGORY_COUNT, -1, STATE_COUNT, LANE_COUNT)
    blocks[:2] = partials.reshape(2, CATEGORY_COUNT, -1, LANE_COUNT, STATE_COUNT).swapaxes(3, 4)
    arena[part["matrix_offset"] :] = matrices.ravel()
    compute_nodes = partial(_compute_phydeme_nodes, arena, part)
    compute_nodes(1, False)
    return compute_nodes, blocks[2].swapaxes(2, 3).reshape(partials.shape[1:])


def create_beagle_function(partials: Floats, matrices: Floats, flags: int) -> tuple[NodeFunction, Floats]:
    """As `create_phydeme_function`, for BEAGLE. It rescales every node if `is_chained`, and else none."""
    library_name = ctypes.util.find_library("hmsbeagle")
    if not library_name:
        raise BenchmarkError("libhmsbeagle is not installed")
    library = ctypes.CDLL(library_name, ctypes.RTLD_GLOBAL)

    def call_beagle(function_name: str, *arguments: object) -> int:
        c_arguments = (value.ctypes if isinstance(value, np.ndarray) else value for value in arguments)
        status: int = library[function_name](*c_arguments)
        if status < 0:
            raise BenchmarkError(f"{function_name} returned {status}")
        return status

    dimensions = 1, 4, 0, STATE_COUNT, partials.shape[2], 1, 2, CATEGORY_COUNT, 1
    preferred_flags = ctypes.c_long(0)
    required_flags = ctypes.c_long(flags | PROCESSOR_CPU | THREADING_NONE)
    details = (ctypes.c_long * 5)()
    instance = call_beagle(
        "beagleCreateInstance", *dimensions, None, 0, preferred_flags, required_flags, details
    )
    for index in range(2):
        call_beagle("beagleSetPartials", instance, SIBLING_BUFFER + index, partials[index])
        call_beagle("beagleSetTransitionMatrix", instance, index, matrices[index], ctypes.c_double(1))

    def compute_nodes(node_count: int, is_chained: bool) -> None:
        output_buffers = np.full(node_count, SECOND_BUFFER)
        if is_chained:
            output_buffers[1::2] = FIRST_BUFFER
        child_buffers = FIRST_BUFFER + SECOND_BUFFER - output_buffers
        scale_buffer = 0 if is_chained else NO_BUFFER
        columns = output_buffers, scale_buffer, NO_BUFFER, child_buffers, 0, SIBLING_BUFFER, 1
        operations = np.stack(np.broadcast_arrays(*columns), axis=1, dtype=np.intc)
        call_beagle("beagleUpdatePartials", instance, operations, node_count, NO_BUFFER)

    compute_nodes(1, False)
    first_partials = np.empty(partials.shape[1:])
    call_beagle("beagleGetPartials", instance, SECOND_BUFFER, NO_BUFFER, first_partials)
    return compute_nodes, first_partials


def _measure_nanoseconds(compute_nodes: NodeFunction, pattern_count: int, is_chained: bool) -> float:
    """Return the CPU nanoseconds per node, pattern and category."""
    node_count = 2 * (ELEMENTS_PER_TIMING // (2 * pattern_count * CATEGORY_COUNT))
    durations = []
    for _ in range(TIMING_COUNT):
        start_time = time.process_time()
        compute_nodes(node_count, is_chained)
        durations.append(time.process_time() - start_time)
    return 1e9 * min(durations) / (node_count * pattern_count * CATEGORY_COUNT)


class KernelComparison:
    """Both children are internal nodes. The case takes seconds, so its results are not cached."""

    def compute_rows(self, context: CaseContext) -> list[Row]:
        rng = np.random.default_rng(1)
        random_matrices = rng.dirichlet([5] * STATE_COUNT, (2, CATEGORY_COUNT, STATE_COUNT))
        matrices = 0.8 * np.eye(STATE_COUNT) + 0.2 * random_matrices
        flags_by_name = BEAGLE_FLAGS if context.peer.cache.should_run else {}
        rows = []
        for pattern_count in PATTERN_COUNTS:
            partials = rng.dirichlet([1] * STATE_COUNT, (2, CATEGORY_COUNT, pattern_count))
            phydeme_function, phydeme_partials = create_phydeme_function(partials, matrices)
            beagle_functions = {}
            for name, flags in flags_by_name.items():
                beagle_functions[name], beagle_partials = create_beagle_function(partials, matrices, flags)
                if not np.allclose(beagle_partials, phydeme_partials, rtol=1e-5, atol=0):
                    raise BenchmarkError(f"the partials of BEAGLE in {name} differ from those of phydeme")
            for is_chained, suffix in (False, ""), (True, ", rescaled"):
                peer_costs = [
                    Cost(_measure_nanoseconds(function, pattern_count, is_chained), f"BEAGLE in {name}")
                    for name, function in beagle_functions.items()
                ]
                peer_cost = min(peer_costs, key=lambda cost: cost.value, default=None)
                nanoseconds = _measure_nanoseconds(phydeme_function, pattern_count, is_chained)
                metric = f"ns per pattern and category, {pattern_count} patterns{suffix}"
                rows.append(
                    Row(metric, peer_cost, Cost(nanoseconds, f"the minimum of {TIMING_COUNT} timings"))
                )
        return rows
