"""Joint posteriors of pairs of parameters, as contours."""

from collections.abc import Sequence
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from scipy import interpolate, stats

from phydeme.report import canvas
from phydeme.report.canvas import BLUE, BLUE_SHADES, FloatArray
from phydeme.report.content import Plot
from phydeme.report.plot_data import PlotData

CONTOUR_PROBABILITIES = (0.99, 0.95, 0.5)
MAX_PAIR_COUNT = 6
MIN_DISTINCT_DRAW_COUNT = 50
TARGET_KERNEL_COUNT = 1000
GRID_SIZE = 45  # points per axis


class ParameterPair(NamedTuple):
    names: tuple[str, str]
    rank_correlation: float


def compute_contours(points: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray, FloatArray]:
    """Return grids x and y, a kernel density [y, x] of `points[2, draw]`, and its contour levels.

    The levels enclose the fractions `CONTOUR_PROBABILITIES` of the points.
    """
    stride = max(2, points.shape[1] // TARGET_KERNEL_COUNT)
    kde = stats.gaussian_kde(points[:, ::stride])
    margins = 2.5 * np.sqrt(np.diag(kde.covariance))
    x, y = (
        np.linspace(values.min() - margin, values.max() + margin, GRID_SIZE)
        for values, margin in zip(points, margins, strict=True)
    )
    density = kde(np.reshape(np.meshgrid(x, y, indexing="ij"), (2, -1))).reshape(GRID_SIZE, GRID_SIZE)
    # The levels come from held-out points, since a kernel biases the density upward at its centre.
    held_out_points = np.delete(points, np.s_[::stride], axis=1)
    held_out_densities = interpolate.interpn((x, y), density, held_out_points.T)
    levels = np.quantile(held_out_densities, 1 - np.array(CONTOUR_PROBABILITIES))
    return x, y, density.T, levels


def find_correlated_pairs(plot_data: PlotData, names: Sequence[str]) -> list[ParameterPair]:
    """The pairs with the largest absolute rank correlation. Of tied parameters, only the first is used."""
    varying_names = [
        name for name in names if len(np.unique(plot_data.retained_traces[name])) >= MIN_DISTINCT_DRAW_COUNT
    ]
    if len(varying_names) < 2:
        return []
    correlations = np.corrcoef([stats.rankdata(plot_data.retained_traces[name]) for name in varying_names])
    is_duplicate = np.tril(abs(correlations) > 0.9999, -1).any(axis=1)
    pairs = [
        ParameterPair((varying_names[i], varying_names[j]), float(correlations[i, j]))
        for i, j in combinations(np.flatnonzero(~is_duplicate), 2)
    ]
    return sorted(pairs, key=lambda pair: -abs(pair.rank_correlation))[:MAX_PAIR_COUNT]


def _choose_column_count(label_width: float) -> int:
    if label_width < 2:
        return 3
    return 2 if label_width < 3.5 else 1


def draw_joint_posteriors(plot_data: PlotData, pairs: Sequence[ParameterPair]) -> Figure:
    label_width = canvas.estimate_text_width(name for pair in pairs for name in pair.names)
    titles = [f"Rank correlation {pair.rank_correlation:.2f}".replace("-", "−") for pair in pairs]
    column_count = _choose_column_count(label_width)
    figure, panels = canvas.create_panels(
        titles, column_count, max(1.7, label_width), left_margin=0.8, bottom_margin=0.55, has_legend=True
    )
    for axes, pair in zip(panels, pairs, strict=True):
        values = np.array([plot_data.retained_traces[name].ravel() for name in pair.names])
        # On a log scale, sizes and rates are far closer to normal, and the contours stay positive.
        is_log = bool(values.min() > 0)
        x, y, density, levels = compute_contours(np.log(values) if is_log else values)
        if is_log:
            x, y = np.exp([x, y])
        levels = np.maximum(levels, 1e-6 * density.max())
        levels *= 1 + 1e-9 * np.arange(len(levels))  # Matplotlib requires strictly increasing levels
        canvas.configure_axis(axes.xaxis, 3, is_log)
        canvas.configure_axis(axes.yaxis, 3, is_log)
        axes.contourf(x, y, density, [*levels, 2 * density.max()], colors=BLUE_SHADES)
        axes.contour(x, y, density, levels, colors=BLUE, linewidths=0.5)
        axes.set(xlabel=pair.names[0], ylabel=pair.names[1])
    entries = zip(CONTOUR_PROBABILITIES[::-1], BLUE_SHADES[::-1], strict=True)
    canvas.add_legend(figure, {f"{probability:.0%}": Patch(color=color) for probability, color in entries})
    return figure


def build_joint_plots(plot_data: PlotData, names: Sequence[str]) -> list[Plot]:
    pairs = find_correlated_pairs(plot_data, names)
    if not pairs:
        return []
    caption = (
        "The most correlated pairs, on log scales, with the smallest regions that hold 50%, 95% and 99% of "
        "the posterior. Along a slanted ridge the data cannot tell one parameter from the other."
    )
    return [Plot("joint", "Joint posteriors", caption, partial(draw_joint_posteriors, plot_data, pairs))]
