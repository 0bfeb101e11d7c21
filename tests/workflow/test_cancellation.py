"""A piece of work that would last far beyond the time limit or a signal is cancelled, and nothing is lost."""

import os
import signal
import threading

import numpy as np
import pytest

import phydeme
from phydeme.coalescent.chain.coalescent_chain import CoalescentChain
from phydeme.trees.chain import TreeChain
from phydeme.workflow import run_loop

ALIGNMENT = {"a": "ACGTACGT", "b": "ACGTACGA", "c": "ACGAACGA", "d": "TCGAACGA"}
POPULATIONS = {"a": "A", "b": "A", "c": "B", "d": "B"}
OPTIONS = {"model": "JC", "seed": 1, "steps": 4000, "workers": 2, "quiet": True, "report": False}


def run_demes(**options):
    return phydeme.demes({"locus": ALIGNMENT}, populations=POPULATIONS, **OPTIONS | options)


def run_tree(**options):
    return phydeme.tree(ALIGNMENT, **OPTIONS | options)


def make_rounds_endless(patch, chain_class, first_call_index, on_endless_round=lambda: None):
    """A round of a coalescent chain becomes one endless kernel call, and a tree's an endless series."""
    advance, call_indices = chain_class.advance, iter(range(10**9))

    def advance_endlessly(chain, inverse_temperature, tuning, step_count, worker_count):
        if next(call_indices) < first_call_index:
            return advance(chain, inverse_temperature, tuning, step_count, worker_count)
        on_endless_round()
        while True:
            endless_count = 10**12 if chain_class is CoalescentChain else step_count
            advance(chain, inverse_temperature, tuning, endless_count, worker_count)

    patch.setattr(chain_class, "advance", advance_endlessly)
    patch.setattr(run_loop, "ADVANCE_GRACE_SECONDS", 0.1)
    patch.setattr(run_loop, "SETUP_GRACE_SECONDS", 2)


def assert_resumes_to(directory, expected):
    actual = phydeme.resume(directory, quiet=True, report=False)
    assert actual.draws.keys() == expected.draws.keys()
    assert all(np.array_equal(actual.draws[name], expected.draws[name]) for name in expected.draws)


@pytest.mark.parametrize(
    ("run_analysis", "chain_class"), [(run_demes, CoalescentChain), (run_tree, TreeChain)]
)
def test_the_time_limit_cancels_an_endless_piece(tmp_path, monkeypatch, run_analysis, chain_class):
    expected = run_analysis(out=tmp_path / "expected")
    with monkeypatch.context() as patch:
        make_rounds_endless(patch, chain_class, first_call_index=8)
        assert not run_analysis(out=tmp_path / "cancelled", max_time=0.5).converged
    assert_resumes_to(tmp_path / "cancelled", expected)


def test_sigterm_cancels_an_endless_piece_after_a_checkpoint(tmp_path, monkeypatch):
    expected, signal_lock = run_demes(out=tmp_path / "expected"), threading.Lock()

    def send_one_signal():
        if signal_lock.acquire(blocking=False):
            os.kill(os.getpid(), signal.SIGTERM)

    with monkeypatch.context() as patch:
        patch.setattr("phydeme.workflow.analysis_runner.CHECKPOINT_SECONDS", (0, 0))
        patch.setattr(run_loop, "SLICE_SECONDS", 1e-3)
        make_rounds_endless(patch, CoalescentChain, 20, send_one_signal)
        with pytest.raises(KeyboardInterrupt, match="saved"):
            run_demes(out=tmp_path / "cancelled")
    assert_resumes_to(tmp_path / "cancelled", expected)


def test_an_endless_setup_is_refused_with_the_remedy_and_leaves_no_result(tmp_path, monkeypatch):
    make_rounds_endless(monkeypatch, CoalescentChain, first_call_index=0)
    with pytest.raises(phydeme.InputError, match="expired before the chains were initialized"):
        run_demes(out=tmp_path / "out", max_time=0.1)
    assert not list(tmp_path.glob("out/*.npz"))
