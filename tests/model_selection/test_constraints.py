"""Comparisons of constrained tree analyses against sums over all 15 topologies of five taxa."""

import json
import shutil
from itertools import combinations, product

import numpy as np
import pytest

import phydeme
from phydeme.config.options import TreeAnalysis
from phydeme.data.stored import pack_data
from phydeme.mcmc.checkpoints.file_format import write_checkpoint
from phydeme.report.sections.ranking import describe_ranking
from phydeme.trees.analysis_model import TreeModel
from phydeme.trees.model.constraints import TopologyPrior
from phydeme.workflow.analysis_file import format_analysis, validate_options
from phydeme.workflow.model_factory import read_data

SEQUENCES = {"A": "AACGTACA", "B": "AACGTACC", "C": "GACGTTCA", "D": "AATGTTCA", "E": "AATGCACC"}
PAIRS = ["A,B", "A,C", "A,D", "A,E", "B,C", "B,D", "B,E", "C,D", "C,E", "D,E"]
TOPOLOGIES = [{first, second} for first, second in combinations(PAIRS, 2) if len({*first, *second}) == 5]
POSTERIOR = np.random.default_rng(1).dirichlet([1] * 15)
HYPOTHESES = {  # the options, and the predicate of an allowed topology
    "unconstrained": ({}, lambda cherries: True),
    "ab": ({"monophyletic": "A,B"}, lambda cherries: "A,B" in cherries),
    "not_ab": ({"not_monophyletic": "C,D,E"}, lambda cherries: "A,B" not in cherries),
    "ac": ({"monophyletic": "A,C"}, lambda cherries: "A,C" in cherries),
    "cd": ({"monophyletic": "C,D"}, lambda cherries: "C,D" in cherries),
    "fixed": ({"topology": "((A,B),E,(C,D));"}, lambda cherries: cherries == {"A,B", "C,D"}),
    "neither": ({"not_monophyletic": ["A,B", "A,C"]}, lambda cherries: not cherries & {"A,B", "A,C"}),
}


def find_allowed_topologies(name):
    return np.array([HYPOTHESES[name][1](cherries) for cherries in TOPOLOGIES])


def write_result(parent_directory, name, model="JC", is_reversed=False):
    """Write a result directory whose evidence is exact for a likelihood proportional to POSTERIOR."""
    sequences = dict(reversed(SEQUENCES.items())) if is_reversed else SEQUENCES
    analysis = validate_options(TreeAnalysis, {"alignment": sequences, "model": model, **HYPOTHESES[name][0]})
    data = read_data(analysis)
    directory = parent_directory / f"{name}-{model}"
    directory.mkdir()
    (directory / "analysis.toml").write_text(format_analysis(analysis))
    with (directory / "data.npz").open("wb") as file:
        write_checkpoint(file, pack_data(data))
    summary = {
        "analysis": "tree",
        "data_digest": "",
        "converged": True,
        "version": "",
        "seed": 1,
        "advice": [],
    }
    summary["setup"] = TreeModel(analysis, data).describe()
    summary["evidence"] = {
        "log": np.log(POSTERIOR[find_allowed_topologies(name)].mean()) - 900,
        "se": 0,
        "ladder": {},
    }
    (directory / "summary.json").write_text(json.dumps(summary))
    return directory


def get_probabilities(comparison, directories):
    probabilities = {row["name"]: row["probability"] for row in comparison.summary["models"]}
    return [probabilities[str(directory)] for directory in directories]


@pytest.mark.parametrize(
    ("names", "is_absolute"),
    [
        (["ab", "not_ab"], True),
        (["ab", "ac", "neither"], True),
        (["unconstrained", "ab"], True),
        (["unconstrained", "ab", "cd", "fixed", "not_ab"], True),
        (["ab", "not_ab", "fixed"], True),
        (["fixed", "ac"], False),
        (["cd", "not_ab"], False),  # their fractions sum to 1, but they overlap
    ],
)
def test_probabilities_agree_with_the_unconstrained_posterior(tmp_path, names, is_absolute):
    directories = [write_result(tmp_path, name, is_reversed=index % 2) for index, name in enumerate(names)]
    comparison = phydeme.compare(*directories)
    expected = np.array([POSTERIOR[find_allowed_topologies(name)].sum() for name in names])
    assert get_probabilities(comparison, directories) == pytest.approx(
        expected if is_absolute else expected / expected.sum()
    )
    assert ("their ratios agree" not in comparison.summary["advice"][0]) == is_absolute
    assert "Unlike the Bayes factor" in comparison.text


def test_substitution_models_are_equally_probable_and_never_nested(tmp_path):
    directories = [
        write_result(tmp_path, *pair)
        for pair in [("unconstrained", "JC"), ("unconstrained", "K80"), ("ab", "K80")]
    ]
    expected = [0.5, 0.5, POSTERIOR[find_allowed_topologies("ab")].sum() / 2]
    assert get_probabilities(phydeme.compare(*directories), directories) == pytest.approx(expected)


def test_equal_constraints_need_no_weights(tmp_path):
    comparison = phydeme.compare(write_result(tmp_path, "ab"), write_result(tmp_path, "ab", "K80"))
    assert [row["probability"] for row in comparison.summary["models"]] == [0.5, 0.5]
    assert "Unlike the Bayes factor" not in comparison.text


def test_the_report_names_the_most_probable_hypothesis_if_another_has_more_evidence():
    best_row = {"name": "ab", "log_evidence": 0, "probability": 0.4}
    second_row = {"name": "not_ab", "two_ln_bf": -2, "reading": "positive", "probability": 0.6}
    assert describe_ranking({"models": [best_row, second_row]})[-1].startswith(
        "But not_ab allows more topologies"
    )


def test_constrained_summary_without_data_file_is_rejected(tmp_path):
    directories = [write_result(tmp_path, "ab"), write_result(tmp_path, "not_ab")]
    shutil.move(directories[0] / "data.npz", tmp_path)
    with pytest.raises(phydeme.InputError, match=r"data\.npz is missing"):
        phydeme.compare(*directories)


def test_subset_relation_accounts_for_splits_implied_by_forbidden_splits():
    """Four taxa have three topologies, so forbidding two requires the third."""
    splits = (0b0110, 0b1010, 0b1100)
    priors = {(split,): TopologyPrior(4, (split,)) for split in splits}
    priors |= {splits[:2]: TopologyPrior(4, (), splits[2:]), splits[2:] * 2: TopologyPrior(4, (), splits[:2])}
    for (first_trees, first), (second_trees, second) in product(priors.items(), repeat=2):
        assert first.is_subset_of(second) == (set(first_trees) <= set(second_trees))
        assert first.is_disjoint_from(second) == set(first_trees).isdisjoint(second_trees)


@pytest.mark.long
def test_sampled_evidence_gives_the_sampled_split_probability(tmp_path):
    options = {"model": "JC", "seed": 1, "quiet": True, "report": False, "workers": 1, "chains": 1}
    splits = phydeme.tree(SEQUENCES, out=tmp_path / "unconstrained", ess=100, **options).summary["splits"]
    (split,) = [split for split in splits if split["taxa"] == ["C", "D", "E"]]
    results = [
        phydeme.tree(
            SEQUENCES, out=tmp_path / name, ess=30, evidence_se=0.15, **HYPOTHESES[name][0], **options
        )
        for name in ("ab", "not_ab")
    ]
    actual, _ = get_probabilities(phydeme.compare(*results), [result.folder for result in results])
    log_odds_error = np.hypot(*(result.summary["evidence"]["se"] for result in results))
    error = np.hypot(split["mcse"], actual * (1 - actual) * log_odds_error)
    assert actual == pytest.approx(split["probability"], abs=4 * error)
    assert 4 * actual / (1 + 3 * actual) > split["probability"] + 4 * error  # the value at equal prior odds
