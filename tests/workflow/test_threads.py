"""Calls from several threads or a forked process, and the process-wide state that they share."""

import io
import multiprocessing
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import matplotlib
import numpy as np
import pytest

import phydeme
from phydeme.mcmc.workers import run_in_parallel, submit_background_task
from phydeme.report import canvas
from phydeme.report.progress import open_progress_display


class FakeTerminal(io.StringIO):
    def isatty(self):
        return True


def test_concurrent_analyses_match_the_draws_of_sequential_analyses(tmp_path):
    infile = phydeme.simulate_demes(out=tmp_path, seed=1, theta=0.01, samples=4, loci=2, sites=100) / "infile"

    def sample_theta(name, seed):
        options = {"model": "JC", "ess": 30, "workers": 2, "quiet": True, "report": False}
        return phydeme.demes(infile, out=tmp_path / f"{name}{seed}", seed=seed, **options).draws["theta[A]"]

    with ThreadPoolExecutor(3) as executor:
        concurrent_draws = list(executor.map(sample_theta, ["concurrent"] * 3, range(3)))
    for seed, actual in enumerate(concurrent_draws):
        np.testing.assert_array_equal(actual, sample_theta("sequential", seed))


def test_concurrent_figures_use_the_report_style_and_restore_rcparams():
    """Without serialization, the first thread to enter would also be the first to exit."""
    first_entered, second_entered, first_exited = (threading.Event() for _ in range(3))

    def draw_first_figure():
        first_entered.set()
        second_entered.wait(0.3)
        return matplotlib.rcParams["font.size"]

    def draw_second_figure():
        second_entered.set()
        assert first_exited.wait(30)
        return matplotlib.rcParams["font.size"]

    with matplotlib.rc_context({"font.size": 23}), ThreadPoolExecutor(2) as executor:
        first_future = executor.submit(canvas.draw_with_style, draw_first_figure)
        first_future.add_done_callback(lambda _: first_exited.set())
        assert first_entered.wait(30)
        second_future = executor.submit(canvas.draw_with_style, draw_second_figure)
        assert (first_future.result(), second_future.result()) == (canvas.FONT_SIZE, canvas.FONT_SIZE)
        assert matplotlib.rcParams["font.size"] == 23


def test_one_analysis_has_the_live_line_and_piped_output_is_not_redirected(monkeypatch):
    terminal = FakeTerminal()
    pipe = io.StringIO()
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setattr(sys, "stdout", pipe)
    with (
        open_progress_display(is_quiet=False) as first_display,
        open_progress_display(is_quiet=False) as second_display,
    ):
        first_display.show_status("first status")
        second_display.show_status("second status")
        print("the caller's output")
        assert first_display.update_live_line and not second_display.update_live_line
    assert "first status" in terminal.getvalue() and "second status" in terminal.getvalue()
    assert pipe.getvalue() == "the caller's output\n"
    assert sys.stderr is terminal
    with open_progress_display(is_quiet=False) as third_display:
        assert third_display.update_live_line


def test_a_switch_interval_set_during_a_background_task_is_preserved():
    original_interval = sys.getswitchinterval()
    try:
        submit_background_task(lambda: sys.setswitchinterval(0.25)).result()
        assert sys.getswitchinterval() == pytest.approx(0.25)
    finally:
        sys.setswitchinterval(original_interval)


@pytest.mark.skipif(sys.platform != "linux", reason="forking is safe only on Linux")
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
def test_a_forked_child_creates_a_new_thread_pool():
    def run_two_jobs():
        barrier = threading.Barrier(2, timeout=10)
        run_in_parallel(lambda *_: barrier.wait(), range(2), 2)

    run_two_jobs()
    child = multiprocessing.get_context("fork").Process(target=run_two_jobs)
    child.start()
    child.join(20)
    exit_code = child.exitcode
    child.kill()
    assert exit_code == 0
