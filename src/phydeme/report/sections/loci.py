"""The posterior of each locus, compared with the joint posterior of all loci."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from phydeme.report import canvas
from phydeme.report.canvas import BLUE, BLUE_SHADES, FIGURE_WIDTH, GREY, RED
from phydeme.report.content import Plot, Table
from phydeme.report.plot_data import Summary

MAX_LOCUS_COUNT = 60
MAX_PARAMETER_COUNT = 12
MAX_COLUMN_COUNT = 4
_HEADINGS = {"median": "Median", "mean": "Mean", "sd": "SD", "lower95": "95% from", "upper95": "95% to"}


def _select_loci(summary: Summary, names: Sequence[str]) -> list[str]:
    """The `MAX_LOCUS_COUNT` loci that deviate most from the joint medians, in their original order."""
    loci, joint_estimates = summary["loci"], summary["parameters"]

    def compute_max_deviation(locus: str) -> float:
        estimates = loci[locus]
        return max(
            abs(estimates[name]["median"] - joint_estimates[name]["median"]) / (estimates[name]["sd"] or 1)
            for name in names
        )

    selected_loci = set(sorted(loci, key=compute_max_deviation)[-MAX_LOCUS_COUNT:])
    return [locus for locus in loci if locus in selected_loci]


def _draw_locus_intervals(axes: Axes, summary: Summary, name: str, loci: Sequence[str]) -> None:
    joint_estimate = summary["parameters"][name]
    lower, median, upper = (
        np.array([summary["loci"][locus][name][key] for locus in loci])
        for key in ("lower95", "median", "upper95")
    )
    y = np.arange(len(loci))
    canvas.configure_axis(axes.xaxis, 3, is_log=bool(min(lower.min(), joint_estimate["hpd95"][0]) > 0))
    axes.axvspan(*joint_estimate["hpd95"], color=BLUE_SHADES[0], linewidth=0)
    axes.axvline(joint_estimate["median"], color=BLUE, linewidth=0.8)
    is_outlier = (upper < joint_estimate["median"]) | (lower > joint_estimate["median"])
    segments = np.stack([np.column_stack([lower, y]), np.column_stack([upper, y])], axis=1)
    axes.add_collection(LineCollection(list(segments), colors=np.where(is_outlier, RED, GREY), linewidths=1))
    axes.plot(median[~is_outlier], y[~is_outlier], "o", color=GREY, markersize=3)
    axes.plot(median[is_outlier], y[is_outlier], "D", color=RED, markersize=4)
    axes.margins(x=0.05)
    axes.set(title=name, ylim=(len(loci) - 0.4, -0.6))
    canvas.hide_y_axis(axes)


def draw_loci(summary: Summary, names: Sequence[str]) -> Figure:
    loci = _select_loci(summary, names)
    left_margin = canvas.estimate_text_width(loci, 8) + 0.2
    available_width = FIGURE_WIDTH - left_margin
    min_cell_width = max(1.7, canvas.estimate_text_width(names) + 0.2)
    column_count = max(1, min(MAX_COLUMN_COUNT, len(names), int(available_width / min_cell_width)))
    row_count = math.ceil(len(names) / column_count)
    cell_width = max(available_width / column_count, min_cell_width)
    panel_height = 0.16 * len(loci) + 0.1
    cell_height = panel_height + 0.65
    figure = canvas.StyledFigure(
        figsize=(left_margin + cell_width * column_count, 0.3 + cell_height * row_count)
    )
    for index, name in enumerate(names):
        row_index, column_index = divmod(index, column_count)
        left = left_margin + column_index * cell_width
        axes = canvas.add_axes(figure, left, 0.56 + row_index * cell_height, cell_width - 0.3, panel_height)
        _draw_locus_intervals(axes, summary, name, loci)
        if column_index == 0:
            canvas.label_rows(axes, loci, 8)
    legend = {
        "All loci together": Patch(facecolor=BLUE_SHADES[0], edgecolor=BLUE),
        "One locus alone": Line2D([], [], color=GREY, marker="o", markersize=3),
        "Misses the joint median": Line2D([], [], color=RED, marker="D", markersize=4),
    }
    canvas.add_legend(figure, legend)
    return figure


def _build_locus_table(summary: Summary, key: str, title: str) -> Table:
    rows = [
        [locus, name, *(statistics.get(statistic_name) for statistic_name in _HEADINGS)]
        for locus, estimates in summary.get(key, {}).items()
        for name, statistics in estimates.items()
    ]
    columns = {"Locus": "s", "Parameter": "s"} | dict.fromkeys(_HEADINGS.values(), "")
    return Table(key, title, "Intervals have equal tails.", columns, rows)


def build_locus_elements(summary: Summary, names: Sequence[str]) -> list[Plot | Table]:
    loci = summary.get("loci", {})
    common_names = [name for name in names if all(name in estimates for estimates in loci.values())]
    plotted_names = common_names[:MAX_PARAMETER_COUNT]
    elements: list[Plot | Table] = []
    if loci and plotted_names:
        caption = (
            "Medians and 95% intervals. One locus in twenty may miss by chance; one that misses by far may "
            "be under selection, misaligned or mutating at another rate."
        )
        if len(loci) > MAX_LOCUS_COUNT:
            caption += f" Of {len(loci):,} loci, the {MAX_LOCUS_COUNT} furthest out are shown."
        if len(plotted_names) < len(names):
            caption += f" Only the first {len(plotted_names)} parameters are shown."
        elements.append(Plot("loci", "Each locus alone", caption, partial(draw_loci, summary, plotted_names)))
    elements.append(_build_locus_table(summary, "loci", "Estimates from each locus alone"))
    elements.append(_build_locus_table(summary, "locus_mutation", "Mutation at each locus"))
    return elements
