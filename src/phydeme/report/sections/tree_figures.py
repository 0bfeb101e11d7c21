"""The figures of the consensus tree, the most probable topologies and the convergence of splits."""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from phydeme.report import canvas
from phydeme.report.canvas import BLACK, BLUE, FIGURE_WIDTH, GREY, RED, RUN_COLORS, FloatArray
from phydeme.report.content import format_compact
from phydeme.report.sections.mixing import build_run_legend

STRONG_SUPPORT = 0.95
MAX_DETAILED_TAXON_COUNT = 40  # with more taxa, strong support has no label, and topologies are not drawn
TreePlotData = dict[str, Any]


def _compute_y_positions(parents: Sequence[int], tip_count: int) -> FloatArray:
    """The y of each node, with small clades above large ones. In `parents`, children precede their parent."""
    node_count = len(parents)
    clade_sizes = [1] * tip_count + [0] * (node_count - tip_count)
    first_tips = list(range(node_count))
    children: list[list[int]] = [[] for _ in parents]
    for node, parent in enumerate(parents[:-1]):
        clade_sizes[parent] += clade_sizes[node]
        first_tips[parent] = min(first_tips[parent], first_tips[node])
        children[parent].append(node)
    y = np.zeros(node_count)  # after the first pass, the position of the top tip of each clade
    for node in reversed(range(tip_count, node_count)):
        children[node].sort(key=lambda child: (clade_sizes[child], first_tips[child]))
        y[children[node]] = y[node] + np.cumsum([0, *(clade_sizes[child] for child in children[node][:-1])])
    for node in range(tip_count, node_count):
        y[node] = (y[children[node][0]] + y[children[node][-1]]) / 2
    return y


def _draw_tree(
    axes: Axes,
    taxa: Sequence[str],
    parents: Sequence[int],
    depths: FloatArray,
    font_size: float,
    **line_style: Any,
) -> FloatArray:
    """Draw a rectangular tree with nodes at x = `depths`, and return their y positions."""
    y = _compute_y_positions(parents, len(taxa))
    max_depth = depths.max() or 1
    branches = [
        [(depths[parent], y[parent]), (depths[parent], y[node]), (depths[node], y[node])]
        for node, parent in enumerate(parents[:-1])
    ]
    axes.add_collection(
        LineCollection(branches, capstyle="projecting", joinstyle="miter", clip_on=False, **line_style)
    )
    label_offset = 0.05 * max_depth / (axes.bbox.width / axes.figure.dpi)
    for tip, name in enumerate(taxa):
        axes.text(depths[tip] + label_offset, y[tip], name, size=font_size, va="center_baseline")
    axes.set(xlim=(0, max_depth), ylim=(len(taxa) - 0.5, -0.5))
    axes.set_axis_off()
    return y


def _draw_scale_bar(axes: Axes, max_depth: float, y: float) -> None:
    magnitude = 10.0 ** math.floor(math.log10(max_depth / 4))
    length = max(mantissa * magnitude for mantissa in (1, 2, 5) if mantissa * magnitude <= max_depth / 3.99)
    axes.plot([0, length], [y, y], color=BLACK, marker="|", markersize=5, clip_on=False)
    label = f"{format_compact(length)} substitutions per site"
    axes.annotate(label, (length, y), (6, 0), textcoords="offset points", va="center", annotation_clip=False)


def _choose_tip_spacing(tip_count: int) -> tuple[int, float]:
    """The font size in points, and the row height in inches."""
    if tip_count <= 15:
        return 10, 0.3
    if tip_count <= MAX_DETAILED_TAXON_COUNT:
        return 9, 0.2
    return 8, 0.15


def _format_support(support: float) -> str:
    """A `support` below `STRONG_SUPPORT` is never rounded up to it."""
    if support < STRONG_SUPPORT:
        support = min(support, STRONG_SUPPORT - 0.01)
    return f"{support:.2f}"


def draw_consensus(trees: TreePlotData) -> Figure:
    taxa, consensus = trees["taxa"], trees["consensus"]
    parents = consensus["parents"].tolist()
    support = consensus["support"]
    tip_count = len(taxa)
    is_detailed = tip_count <= MAX_DETAILED_TAXON_COUNT
    depths = np.zeros(len(parents))
    for node in reversed(range(len(parents) - 1)):
        depths[node] = depths[parents[node]] + consensus["lengths"][node]
    font_size, row_height = _choose_tip_spacing(tip_count)
    label_width = canvas.estimate_text_width(taxa, font_size) + 0.2
    figure = canvas.StyledFigure(
        figsize=(max(FIGURE_WIDTH, label_width + 4.4), tip_count * row_height + 0.55)
    )
    axes = canvas.add_axes(
        figure, 0.4, 0.45, figure.get_figwidth() - label_width - 0.4, tip_count * row_height
    )
    y = _draw_tree(
        axes, taxa, parents, depths, font_size, colors=BLACK, linewidths=1.1 if is_detailed else 0.8
    )
    _draw_scale_bar(axes, depths.max() or 1, -0.5 - 0.29 / row_height)
    internal_nodes = np.arange(tip_count, len(parents) - 1)
    is_strong = support[internal_nodes] >= STRONG_SUPPORT
    markers = {}
    for label, nodes, color, face_color, has_labels in (
        (f"Probability {STRONG_SUPPORT} or more", internal_nodes[is_strong], BLUE, BLUE, is_detailed),
        ("Less", internal_nodes[~is_strong], RED, "white", True),
    ):
        (markers[label],) = axes.plot(
            depths[nodes],
            y[nodes],
            "o",
            color=color,
            markerfacecolor=face_color,
            markersize=font_size / 2,
            clip_on=False,
        )
        if not has_labels:
            continue
        for node in nodes:
            is_above = y[node] <= y[parents[node]]  # no branch is on the side opposite the parent
            axes.annotate(
                _format_support(support[node]),
                (depths[node], y[node]),
                (-3, 2.5 if is_above else -2.5),
                textcoords="offset points",
                annotation_clip=False,
                gid=f"support-{node}",  # page.css gives these labels a white outline
                size=font_size - 1.5,
                color=color,
                ha="right",
                va="baseline" if is_above else "top",
            )
    figure.legend(
        list(markers.values()), list(markers), loc="upper right", ncols=2, borderaxespad=0.1, handletextpad=0
    )
    return figure


def draw_topologies(trees: TreePlotData) -> Figure:
    taxa = trees["taxa"]
    label_width = canvas.estimate_text_width(taxa, 8) + 0.1
    column_count = 3 if label_width < 1.5 else 2
    topologies = trees["topologies"][:column_count]
    cell_width = max(FIGURE_WIDTH / column_count, label_width + 1.5)
    height = 0.17 * len(taxa)
    figure = canvas.StyledFigure(figsize=(max(FIGURE_WIDTH, cell_width * len(topologies)), height + 0.4))
    for index, topology in enumerate(topologies):
        axes = canvas.add_axes(figure, index * cell_width + 0.1, 0.3, cell_width - label_width - 0.3, height)
        parents = topology["parents"].tolist()
        node_heights = np.zeros(len(parents))  # in branches above the deepest tip
        for node, parent in enumerate(parents[:-1]):
            node_heights[parent] = max(node_heights[parent], node_heights[node] + 1)
        colors = np.where(topology["new"], RED, BLACK)
        line_widths = np.where(topology["new"], 2.6, 0.9)
        _draw_tree(
            axes, taxa, parents, node_heights[-1] - node_heights, 8, colors=colors, linewidths=line_widths
        )
        axes.set_title(f"{index + 1}. Probability {topology['probability']:.3f}")
    return figure


def _draw_run_comparison(axes: Axes, frequencies: FloatArray) -> None:
    """Plot `frequencies[split, run]` of the two runs that differ most against each other."""
    run_count = frequencies.shape[1]
    if run_count < 2:
        axes.text(0.5, 0.5, "There is only one run.", ha="center", color=GREY)
        return
    run_pairs = combinations(range(min(run_count, len(RUN_COLORS))), 2)
    first, second = max(
        run_pairs, key=lambda pair: np.abs(frequencies[:, pair[0]] - frequencies[:, pair[1]]).max(initial=0)
    )
    points = np.unique(frequencies[:, [first, second]].round(3), axis=0)
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.6)
    axes.plot(*points.T, "o", color=BLUE, markersize=4, alpha=0.7, markeredgewidth=0, clip_on=False)
    axes.set(xlim=(0, 1), xlabel=f"Probability in run {first + 1}", ylabel=f"Probability in run {second + 1}")


def _draw_running_frequencies(axes: Axes, batch_frequencies: FloatArray) -> None:
    """Plot the cumulative means of `batch_frequencies[split, run, batch]`."""
    batch_counts = np.arange(1, batch_frequencies.shape[2] + 1)
    running_means = batch_frequencies.cumsum(axis=2) / batch_counts
    for run_index, curves in enumerate(np.moveaxis(running_means, 1, 0)):
        lines = [np.column_stack([100 * batch_counts / len(batch_counts), curve]) for curve in curves]
        axes.add_collection(LineCollection(lines, colors=RUN_COLORS[run_index], linewidths=1))
    if not len(batch_frequencies):
        axes.text(50, 0.5, "No split is in doubt.", ha="center", color=GREY)
    axes.set(xlim=(0, 100), xlabel="Percent of the draws after burn-in", ylabel="Probability so far")


def draw_split_convergence(trees: TreePlotData) -> Figure:
    titles = ["Run against run", "The least certain splits, as the runs go on"]
    figure, panels = canvas.create_panels(
        titles, 2, 2.6, left_margin=0.75, bottom_margin=0.5, has_legend=True
    )
    batch_frequencies = trees["stretches"][:, : len(RUN_COLORS)]
    _draw_run_comparison(panels[0], trees["by_run"])
    _draw_running_frequencies(panels[1], batch_frequencies)
    for axes in panels:
        axes.set_ylim(0, 1)
        canvas.configure_axis(axes.xaxis, 2)
        canvas.configure_axis(axes.yaxis, 2)
    legend: dict[str, Any] = {"A split": Line2D([], [], linestyle="", marker="o", markersize=4, color=BLUE)}
    canvas.add_legend(figure, legend | build_run_legend(batch_frequencies.shape[1]))
    return figure
