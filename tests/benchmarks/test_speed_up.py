import pytest

from benchmarks.speed_up import compute_speed_up


def test_load_balancing_parallelizes_the_replicates_of_a_slow_locus():
    times = {"a/1": 1, "b/1": 1, "c/1": 4, "c/2": 4, "coordinator": 1}
    assert compute_speed_up([times], 3, is_balanced=False) == pytest.approx(11 / 9)
    # The jobs of locus c are scheduled first only in the second round, when their times are available.
    assert compute_speed_up([times, times], 3, is_balanced=True) == pytest.approx(22 / (6 + 5))
