import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

from benchmarks import metrics
from benchmarks.cases import DS1
from benchmarks.coalescent_comparisons import compute_migrate_cost
from benchmarks.runs import BenchmarkError, BenchmarkJob, RunCache, measure_command
from benchmarks.tree_comparisons import EvidenceComparison

split_tables = st.dictionaries(st.sampled_from(["B,C", "B,D", "C,D", "D,E"]), st.floats(0, 1))


def test_split_error_includes_splits_absent_from_either_table():
    error = metrics.compute_squared_split_error({"B,C": 0.9, "B,D": 0.1}, {"B,C": 0.7, "C,D": 0.3})
    assert error == pytest.approx(0.2**2 + 0.1**2 + 0.3**2)


@given(split_tables, split_tables)
def test_pooled_table_is_the_midpoint_of_two_tables(first_table, second_table):
    pooled_table = metrics.pool_split_tables([first_table, second_table])
    expected = metrics.compute_squared_split_error(first_table, second_table) / 4
    assert metrics.compute_squared_split_error(pooled_table, first_table) == pytest.approx(expected)
    assert metrics.compute_squared_split_error(pooled_table, second_table) == pytest.approx(expected)


def test_trace_ess_after_burn_in_matches_the_ar1_formula(tmp_path):
    rng = np.random.default_rng(1)
    burn_in_count = 2000
    retained_count = 10_000
    correlation = 0.8
    paths = [tmp_path / "run1.p", tmp_path / "run2.p"]
    for path in paths:
        values = lfilter([1], [1, -correlation], rng.normal(size=burn_in_count + retained_count))
        values[:burn_in_count] += 50
        generations = np.arange(values.size)
        rows = np.column_stack([generations, -generations, generations, values])
        np.savetxt(path, rows, delimiter="\t", header="[ID: 1]\nGen\tLnL\tLnPr\tTL", comments="")
    expected = 2 * retained_count * (1 - correlation) / (1 + correlation)
    # The relative standard error of the estimator is about 6% here.
    assert metrics.compute_trace_ess(paths, burn_in_count) == {"TL": pytest.approx(expected, rel=0.2)}


def test_migrate_cost_is_that_of_the_slowest_locus_at_its_optimal_burn_in():
    fast_scores = [{"burn_in": 0, "ess": 100}, {"burn_in": 0.5, "ess": 50}]
    slow_scores = [{"burn_in": 0, "ess": 2}, {"burn_in": 0.5, "ess": 25}]
    cost = compute_migrate_cost([{"cpu": 10, "loci": [fast_scores, slow_scores]}], locus_count=100)
    assert cost.value == pytest.approx(100 * (2.5 + 2.5 * 200 / 25))
    assert "1,625 s if each locus" in cost.derivation


def test_evidence_cost_is_proportional_to_cpu_time_and_squared_error():
    case = EvidenceComparison(DS1, generation_count=100_000, log_evidence=-100, published_sd=0.5)
    short_cost, published_cost = case.compute_peer_costs([{"cpu": 60, "evidence": [-101, -107]}])
    assert short_cost.value == pytest.approx(30 * 25 * 16)
    assert published_cost.value == pytest.approx(30 * 100 * 4)
    assert case.compute_phydeme_cost([{"cpu": 8, "evidence": -100.1, "se": 0.25}]).value == pytest.approx(8)
    assert case.compute_phydeme_cost([{"cpu": 8, "evidence": -100.5, "se": 0.25}]).value == pytest.approx(32)


def test_cache_reuses_a_run_only_with_equal_settings(tmp_path):
    def collect_cpu_seconds(cache, settings, measured_seconds):
        job = BenchmarkJob("seed1", settings, lambda _: {"cpu": measured_seconds})
        return [record["cpu"] for record in cache.collect_records([job])]

    assert collect_cpu_seconds(RunCache(tmp_path), "short", 1) == [1]
    assert collect_cpu_seconds(RunCache(tmp_path), "short", 2) == [1]
    assert collect_cpu_seconds(RunCache(tmp_path, should_run=False), "long", 3) == []
    assert collect_cpu_seconds(RunCache(tmp_path), "long", 4) == [4]
    assert collect_cpu_seconds(RunCache(tmp_path, should_rerun=True), "long", 5) == [5]
    assert collect_cpu_seconds(RunCache(tmp_path, should_run=False, should_rerun=True), "long", 6) == [5]


def test_unexpected_exit_status_raises_an_error_with_the_log(tmp_path):
    with pytest.raises(BenchmarkError, match="status 1:\nfailure"):
        measure_command([sys.executable, "-c", "raise SystemExit('failure')"], tmp_path)
