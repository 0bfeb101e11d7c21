"""Named tuples by reference, calls through addresses, and compilation in other processes."""

import copy
from typing import NamedTuple

import numpy as np
import pytest
from numba import types

from phydeme.jit import cache, parallel
from phydeme.jit.decorators import kernel
from phydeme.jit.indirect import INDIRECT_CALL, bind_call, define_indirect_call, get_parameter_types
from phydeme.jit.references import PinnedTuple
from phydeme.mcmc.random import draw_gamma, draw_normal


class Inner(NamedTuple):
    matrix: np.ndarray
    factor: float


class Outer(NamedTuple):
    record: np.void
    inner: Inner
    row_index: int


def create_outer():
    records = np.array([(1.5, 2), (2.5, 7)], [("value", float), ("call_count", int)])
    return Outer(records[1], Inner(np.arange(12.0).reshape(3, 4)[:, ::2], 0.5), 2)


@kernel
def read_fields(outer):
    outer.record.call_count += 1
    return outer.record.value + outer.inner.factor * outer.inner.matrix[outer.row_index, 1]


@pytest.mark.parametrize("convert", [lambda outer: outer, PinnedTuple])
def test_a_kernel_reads_and_writes_through_a_nested_tuple(convert):
    outer = create_outer()
    assert read_fields(convert(outer)) == 2.5 + 0.5 * 10
    assert outer.record["call_count"] == 8


@kernel
def scale_entry(index, workspace):
    return workspace.factor * workspace.matrix[index, 0]


def test_a_copy_of_a_pinned_tuple_references_the_copied_arrays():
    original = PinnedTuple(Inner(np.ones((1, 1)), 2.0))
    duplicate = copy.deepcopy(original)
    original.named_tuple.matrix[:] = 5
    assert (scale_entry(0, original), scale_entry(0, duplicate)) == (10, 2)


call_for_float = define_indirect_call(types.float64)


@kernel
def call_first(calls, argument):
    return call_for_float(calls[0], argument)


def test_an_indirect_call_checks_its_signature():
    calls, workspace = np.zeros(1, INDIRECT_CALL), PinnedTuple(create_outer().inner)
    with pytest.raises(TypeError, match="bound kernel"):
        call_first(calls, 1)
    bind_call(calls[0], scale_entry, get_parameter_types(1), workspace)
    assert call_first(calls, 1) == 0.5 * 4
    with pytest.raises(TypeError, match="bound kernel"):
        call_first(calls, 1.0)


def test_a_child_process_populates_the_cache(tmp_path, monkeypatch):
    rng_state = np.ones(4, np.uint64)
    requests = [
        (draw_normal, get_parameter_types(rng_state)),
        (draw_gamma, get_parameter_types(rng_state, 1.0)),
    ]
    directory = tmp_path / cache.get_cache_directory().name
    monkeypatch.setenv("PHYDEME_CACHE", str(tmp_path))
    with parallel.start_compile_process(requests) as process:
        assert process.wait(120) == 0
    for requested_kernel, parameter_types in requests:
        assert (directory / f"{requested_kernel.get_symbol(parameter_types)}.pickle").exists()
