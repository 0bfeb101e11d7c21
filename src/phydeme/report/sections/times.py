"""Sizes and migration rates by epoch, and the times of the events in the genealogies."""

from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from phydeme.mcmc.warning_codes import WarningCode, has_warning
from phydeme.report import canvas
from phydeme.report.canvas import BLACK, BLUE, BLUE_SHADES, GREY, LIGHT_GREY, ORANGE
from phydeme.report.content import Plot, Table, format_interval, format_probability, format_significant
from phydeme.report.plot_data import Summary
from phydeme.report.sections.parameters import choose_column_count

MAX_PANEL_COUNT = 24
_INFORMED_STYLE: dict[str, Any] = {"color": BLUE_SHADES[1], "linewidth": 0}
_UNINFORMED_STYLE: dict[str, Any] = {
    "facecolor": "white",
    "edgecolor": "#aaaaaa",
    "hatch": "////",
    "linewidth": 0,
}


def draw_trajectories(epochs: dict[str, Any]) -> Figure:
    boundaries = np.array(epochs["boundaries"], float)
    names = list(epochs["trajectories"])[:MAX_PANEL_COUNT]
    is_log = bool(boundaries[-1] > 8 * boundaries[0])
    # The first epoch starts at 0 and the last is unbounded, so the outer edges are chosen for display.
    if is_log:
        edges = np.array([boundaries[0] / 3, *boundaries, boundaries[-1] * 3])
    else:
        edges = np.array([0, *boundaries, boundaries[-1] * (1 + 1 / len(boundaries))])
    figure, panels = canvas.create_panels(
        names, choose_column_count(len(names)), 1.4, left_margin=0.7, bottom_margin=0.5, has_legend=True
    )
    for axes, name in zip(panels, names, strict=True):
        trajectory = epochs["trajectories"][name]
        lower, median, upper = (np.array(trajectory[key], float) for key in ("lower95", "median", "upper95"))
        is_informed = np.array(trajectory["informed"], bool)
        canvas.configure_axis(axes.xaxis, 4, is_log)
        canvas.configure_axis(axes.yaxis, 4, is_log=bool(lower.min() > 0))
        for epoch_index, time_range in enumerate(pairwise(edges)):
            style = _INFORMED_STYLE if is_informed[epoch_index] else _UNINFORMED_STYLE
            axes.fill_between(time_range, lower[epoch_index], upper[epoch_index], **style)
        axes.stairs(median, edges, baseline=None, color=GREY, linestyle=":")
        axes.stairs(np.where(is_informed, median, np.nan), edges, baseline=None, color=BLUE, linewidth=1.8)
        axes.set(xlim=edges[[0, -1]], xlabel=f"Time ago, in {epochs['unit']}")
    legend = {
        "Median": Line2D([], [], color=BLUE, linewidth=1.8),
        "95% interval": Patch(color=BLUE_SHADES[1]),
        "Not informed by the data": Patch(**_UNINFORMED_STYLE),
    }
    canvas.add_legend(figure, legend)
    return figure


def _build_trajectory_table(epochs: dict[str, Any]) -> Table:
    time_ranges = list(pairwise([0, *epochs["boundaries"], None]))
    rows = []
    for name, trajectory in epochs["trajectories"].items():
        for epoch_index, time_range in enumerate(time_ranges):
            estimates = [trajectory[key][epoch_index] for key in ("median", "lower95", "upper95")]
            is_informed = trajectory["informed"][epoch_index]
            rows.append([name, epoch_index, *time_range, *estimates, "yes" if is_informed else "no"])
    numeric_columns = dict.fromkeys(["From", "To", "Median", "95% from", "95% to"], "")
    columns = {"Parameter": "s", "Epoch": "d", **numeric_columns, "Informed": "s"}
    caption = f"Times are in {epochs['unit']} ago. Intervals have equal tails."
    return Table("trajectories", "Each epoch", caption, columns, rows)


def draw_event_times(times: dict[str, Any]) -> Figure:
    histograms = {f"Coalescences in {name}": (counts, BLUE) for name, counts in times["coalescences"].items()}
    migrations = times["migrations"]
    ranked_directions = sorted(migrations, key=lambda direction: -sum(migrations[direction]))
    plotted_directions = set(ranked_directions[: max(MAX_PANEL_COUNT - len(histograms), 0)])
    for direction, counts in migrations.items():
        if direction in plotted_directions:
            histograms[f"Migrations {direction}"] = (counts, ORANGE)
    titles = list(histograms)[:MAX_PANEL_COUNT]
    edges = times["edges"]
    figure, panels = canvas.create_panels(
        titles, choose_column_count(len(titles)), 1.1, left_margin=0.75, bottom_margin=0.5, has_legend=True
    )
    for axes, (counts, color) in zip(panels, histograms.values(), strict=False):
        canvas.configure_axis(axes.xaxis, 4, is_log=True)
        canvas.configure_axis(axes.yaxis, 3)
        axes.axvspan(*times["reflects"], color=LIGHT_GREY, linewidth=0, zorder=0)
        axes.stairs(counts, edges, fill=True, color=color, linewidth=0)
        axes.axvline(times["ancestor"]["median"], color=BLACK, linestyle="--", linewidth=0.9)
        axes.set(xlim=(edges[0], edges[-1]), xlabel=f"Time ago, in {times['unit']}", ylabel="Events a locus")
    legend = {
        "The time that the estimates mostly reflect": Patch(color=LIGHT_GREY),
        "Common ancestor of a locus, median": Line2D([], [], color=BLACK, linestyle="--", linewidth=0.9),
    }
    canvas.add_legend(figure, legend)
    return figure


def _describe_omitted_panels(panel_count: int) -> str:
    if panel_count <= MAX_PANEL_COUNT:
        return ""
    return f" Of {panel_count:,} panels, {MAX_PANEL_COUNT} are shown."


def _build_event_time_plot(times: dict[str, Any]) -> Plot:
    ancestor = times["ancestor"]
    caption = (
        "When the sampled lineages met and moved. The common ancestor of a locus lived "
        f"{format_significant(ancestor['median'])} {times['unit']} ago (95% interval "
        f"{format_interval(ancestor['interval95'])})"
    )
    probabilities = ancestor["populations"]
    if len(probabilities) > 1:
        population = max(probabilities, key=probabilities.get)
        caption += (
            f", most probably in {population} (probability {format_probability(probabilities[population])})"
        )
    caption += "." + _describe_omitted_panels(len(times["coalescences"]) + len(times["migrations"]))
    return Plot("times", "Times of events", caption, partial(draw_event_times, times))


def build_time_elements(summary: Summary) -> list[Plot | Table]:
    elements: list[Plot | Table] = []
    epochs = summary.get("epochs")
    if epochs and epochs["trajectories"]:
        caption = (
            "The present is on the left, and the oldest epoch goes on without end. In a hatched epoch the "
            "data say little or nothing, and the value comes from the prior and the epochs beside it."
        ) + _describe_omitted_panels(len(epochs["trajectories"]))
        elements.append(Plot("trajectories", "Trajectories", caption, partial(draw_trajectories, epochs)))
        elements.append(_build_trajectory_table(epochs))
    if times := summary.get("times"):
        elements.append(_build_event_time_plot(times))
    return elements


def describe_time_range(summary: Summary) -> list[str]:
    times = summary.get("times")
    if not times or "epochs" in summary or has_warning(summary, WarningCode.UNIDENTIFIED_SCALE):
        return []
    return [f"The estimates mostly reflect {format_interval(times['reflects'])} {times['unit']} ago."]
