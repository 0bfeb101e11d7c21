"""Small-sample tests of `python -m validation`."""

from collections import Counter

import numpy as np
import pytest
from scipy import stats

from phydeme.trees.state.splits import Splits
from validation import demes, trees
from validation.__main__ import main
from validation.ranks import CalibrationOutcome, compute_verdict, rank_true_value
from validation.splits import compute_band_scores, count_splits_by_band


@pytest.mark.parametrize(
    ("shift", "scale", "should_pass"), [(0, 1, True), (0.4, 1, False), (0, 0.6, False), (0, 1.6, False)]
)
def test_the_verdict_detects_a_biased_underdispersed_or_overdispersed_posterior(shift, scale, should_pass):
    rng = np.random.default_rng(1)
    ranks = (rank_true_value(rng.normal(), rng.normal(shift, scale, 400), rng) for _ in range(200))
    outcomes = [CalibrationOutcome({"x": rank}) for rank in ranks]
    assert compute_verdict(outcomes).has_passed == should_pass
    assert not compute_verdict([outcome._replace(is_fallback=True) for outcome in outcomes]).has_passed


@pytest.fixture(scope="module")
def topologies():
    rng = np.random.default_rng(1)
    return [trees.draw_tree(6, rng) for _ in range(3000)]


def test_topologies_are_drawn_uniformly(topologies):
    counts = Counter(frozenset(splits) for _, splits in topologies)
    assert len(counts) == 105
    assert stats.chisquare(list(counts.values())).pvalue > 0.001


@pytest.mark.parametrize(("exponent", "should_pass"), [(1, True), (2, False), (0.5, False)])
def test_band_scores_detect_miscalibrated_split_probabilities(topologies, exponent, should_pass):
    rng = np.random.default_rng(2)
    distinct_trees = list({frozenset(splits): (tree.parents, splits) for tree, splits in topologies}.values())
    parents = np.array([tree_parents for tree_parents, _ in distinct_trees])
    tree_count = len(distinct_trees)
    bands_by_data_set = []
    for _ in range(200):
        probabilities = rng.dirichlet([0.03] * tree_count)
        _, true_splits = distinct_trees[rng.choice(tree_count, p=probabilities)]
        weights = probabilities**exponent
        tree_indices = rng.choice(tree_count, (2, 300), p=weights / weights.sum())
        bands = count_splits_by_band(Splits(parents[tree_indices]), true_splits)
        assert sum(band.split_count for band in bands) == 25
        assert sum(band.true_split_count for band in bands) == 3
        bands_by_data_set.append(bands)
    assert (max(map(abs, compute_band_scores(bands_by_data_set).values())) < 4) == should_pass


@pytest.mark.parametrize(("incorrect_options", "should_pass"), [({}, True), ({"inheritance": 0.2}, False)])
def test_a_coalescent_family_passes_unless_an_error_is_injected(incorrect_options, should_pass):
    outcomes = [
        demes.calibrate_data_set(demes.FAMILIES["epochs"], seed, **incorrect_options) for seed in range(10)
    ]
    assert compute_verdict(outcomes).has_passed == should_pass


def test_the_command_resumes_and_fails_on_an_injected_error(tmp_path, monkeypatch, capsys):
    arguments = ["partitioned", "--work", str(tmp_path), "--sets"]
    original_function = trees.calibrate_data_set
    seeds = []

    def record_seed(family, seed, **incorrect_options):
        seeds.append(seed)
        return original_function(family, seed, **incorrect_options)

    monkeypatch.setattr(trees, original_function.__name__, record_seed)
    main([*arguments, "2"])
    assert main([*arguments, "7"]) == 0
    assert seeds == list(range(7))
    assert "| `partitioned` | 7 | 20 |" in capsys.readouterr().out
    # The error is large, so that 7 data sets detect it.
    monkeypatch.setattr(trees, "INJECTED_ERROR_OPTIONS", {"branch_prior": "gammadir(5,60,1.5,0.6)"})
    assert main([*arguments, "7", "--planted"]) == 1
