"""The tables, captions and header text of a tree analysis."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from phydeme.report.content import Cell, Plot, Table, format_count, format_probability
from phydeme.report.plot_data import PlotData, Summary
from phydeme.report.sections.tree_figures import (
    MAX_DETAILED_TAXON_COUNT,
    STRONG_SUPPORT,
    TreePlotData,
    draw_consensus,
    draw_split_convergence,
    draw_topologies,
)
from phydeme.text_formatting import format_name_list

MAX_SPLIT_COUNT = 500  # in the table of uncertain splits
MAX_SUBMODEL_COUNT = 10  # per averaged model


def _get_smaller_side(split: dict[str, Any], taxa: Sequence[str]) -> list[str]:
    side = set(split["taxa"])
    return split["taxa"] if 2 * len(side) <= len(taxa) else [name for name in taxa if name not in side]


def _build_split_table(summary: Summary, trees: TreePlotData) -> Table:
    uncertain_splits = [
        (split, run_frequencies.tolist())
        for split, run_frequencies in zip(summary["splits"], trees["by_run"], strict=False)
        if 1 - STRONG_SUPPORT <= split["probability"] < STRONG_SUPPORT
    ]
    rows = []
    for split, frequencies in uncertain_splits[:MAX_SPLIT_COUNT]:
        side = _get_smaller_side(split, trees["taxa"])
        taxa_cell = Cell(", ".join(side), format_name_list(side))
        rows.append([taxa_cell, split["probability"], split["mcse"], min(frequencies), max(frequencies)])
    caption = (
        "Groups that some trees split from the other taxa, with a probability from 0.05 to 0.95. Those under "
        "0.5 are the alternatives to the consensus."
    )
    if len(uncertain_splits) > len(rows):
        caption += f" Of {len(uncertain_splits):,}, these are the most probable."
    columns = {"Taxa": "s", **dict.fromkeys(["Probability", "MCSE", "Lowest run", "Highest run"], ".3f")}
    return Table("splits", "Splits in doubt", caption, columns, rows)


def _build_topology_table(summary: Summary, trees: TreePlotData) -> Table:
    rows = []
    cumulative_probability = 0.0
    for rank, topology in enumerate(trees["topologies"], 1):
        cumulative_probability += topology["probability"]
        rows.append([rank, topology["probability"], cumulative_probability, int(topology["new"].sum())])
    statistics = summary["topologies"]
    caption = f"The runs visited {format_count(statistics['sampled'], 'topology', 'topologies')}. "
    if statistics["seen_once"] > 0.5:
        caption += "Most were seen only once, so their ranks mean little: rely on the splits."
    else:
        caption += "The trees themselves are in topologies.tre."
    columns = {"Rank": "d", "Probability": ".3f", "Cumulative": ".3f", "Splits not in the first": "d"}
    return Table("topologies", "The most probable topologies", caption, columns, rows)


def _build_submodel_table(summary: Summary) -> Table:
    rows = [
        [indicator_name.replace("_", " "), model, probability]
        for indicator_name, probabilities in summary.get("submodels", {}).items()
        for model, probability in list(probabilities.items())[:MAX_SUBMODEL_COUNT]
    ]
    caption = "The most probable of the substitution models that were averaged over."
    return Table("submodels", "Submodels", caption, {"Choice": "s", "Model": "s", "Probability": ".3f"}, rows)


def build_tree_elements(summary: Summary, plot_data: PlotData) -> list[Plot | Table]:
    trees = plot_data.trees
    is_detailed = len(trees["taxa"]) <= MAX_DETAILED_TAXON_COUNT
    caption = (
        "Every split with a posterior probability over 0.5, with median branch lengths. The model has no "
        "root: the tree is drawn from the outgroup, or else from the first taxon."
    )
    if not is_detailed:
        caption += f" Only probabilities under {STRONG_SUPPORT} are written out."
    elements: list[Plot | Table] = [
        Plot("consensus", "Majority-rule consensus", caption, partial(draw_consensus, trees)),
        _build_split_table(summary, trees),
        _build_topology_table(summary, trees),
    ]
    if is_detailed and len(trees["topologies"]) > 1:
        caption = "A thick branch is a split that the first tree lacks. Branch lengths are not to scale."
        elements.append(
            Plot("topologies", "How the best topologies differ", caption, partial(draw_topologies, trees))
        )
    return [*elements, _build_submodel_table(summary)]


def build_split_plots(plot_data: PlotData) -> list[Plot]:
    frequencies = plot_data.trees["by_run"]  # [split, run]
    if not len(frequencies):
        return []
    caption = (
        "Left: the splits lie on the diagonal if the runs found the same trees. Right: each split has a line "
        "for each run, and these should level off and meet."
    )
    if frequencies.shape[1] > 2:
        caption += " The left panel has the two runs that differ most."
    if plot_data.has_single_run:
        caption += " The halves of the one run stand for two runs."
    draw_figure = partial(draw_split_convergence, plot_data.trees)
    return [Plot("splits", "Do the runs agree on the tree?", caption, draw_figure)]


def _describe_topologies(statistics: dict[str, Any]) -> str:
    if statistics["seen_once"] > 1 - STRONG_SUPPORT:
        return "Very many topologies are plausible, so rely on the splits and not on one whole tree."
    sentence = f"The best topology has probability {format_probability(statistics['best_probability'])}"
    if statistics["credible_95"] > 1:
        sentence += f", and {statistics['credible_95']:,} topologies hold 95% of the posterior"
    return f"{sentence}."


def describe_trees(summary: Summary, plot_data: PlotData) -> list[str]:
    taxa = plot_data.trees["taxa"]
    if len(taxa) == 3:
        return ["Three taxa have only one unrooted tree, so only its lengths are estimated."]
    majority_splits = [split for split in summary["splits"] if split["probability"] > 0.5]
    strong_count = sum(split["probability"] >= STRONG_SUPPORT for split in majority_splits)
    strong_text = f"{strong_count:,}" if strong_count else "none"
    sentences = [
        f"The consensus of {len(taxa):,} taxa has {len(majority_splits):,} of "
        f"{format_count(len(taxa) - 3, 'possible split')}, {strong_text} of them with a probability of "
        f"{STRONG_SUPPORT} or more."
    ]
    if strong_count < len(majority_splits):
        weakest_split = majority_splits[-1]
        sentences.append(
            f"The least certain one groups {format_name_list(_get_smaller_side(weakest_split, taxa))}, with "
            f"probability {format_probability(weakest_split['probability'])}."
        )
    return [*sentences, _describe_topologies(summary["topologies"])]
