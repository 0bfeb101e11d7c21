"""The figures of population sizes and migration rates, and their description in the header."""

import math
from functools import partial
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.patches import ArrowStyle, Circle, FancyArrowPatch

from phydeme.mcmc.warning_codes import WarningCode, has_warning
from phydeme.report import canvas
from phydeme.report.canvas import BLACK, BLUE, BLUE_SHADES, FIGURE_WIDTH, GREY, ORANGE, FloatArray
from phydeme.report.content import Plot, Table, format_interval, format_probability, format_significant
from phydeme.report.plot_data import PlotData, Summary

MAX_POPULATIONS_WITH_ARROW_LABELS = 3  # with more, a matrix shows the migration rates
MAX_POPULATIONS_WITH_VALUE_LABELS = 16
MAX_ARROW_COUNT = 20
ARROW_CURVATURE = 0.16


class Estimate(NamedTuple):
    name: str
    median: float
    interval: list[float] | None  # None for a fixed value

    @property
    def interval_text(self) -> str:
        return format_interval(self.interval) if self.interval else "fixed"

    def __str__(self) -> str:
        uncertainty = f"95% interval {self.interval_text}" if self.interval else self.interval_text
        return f"{format_significant(self.median)} ({uncertainty})"


class Network(NamedTuple):
    """The populations in the most recent epoch. Keys are indices into `names`."""

    names: list[str]
    sizes: dict[int, Estimate]
    rate_name: str  # "4Nm" or "M"
    rates: dict[tuple[int, int], Estimate]  # by source and destination, forward in time


def _find_estimate(summary: Summary, base_name: str) -> Estimate | None:
    """The estimate of `base_name`, in the most recent epoch if it varies through time."""
    for name in (base_name, f"{base_name}@0"):
        if statistics := summary["parameters"].get(name):
            return Estimate(name, statistics["median"], statistics["hpd95"])
        if value := summary.get("fixed", {}).get(name):
            return Estimate(name, value, None)
    return None


def _find_sizes(summary: Summary, size_name: str) -> dict[int, Estimate]:
    return {
        index: size
        for index, population in enumerate(summary["populations"])
        if (size := _find_estimate(summary, f"{size_name}[{population}]"))
    }


def build_network(summary: Summary) -> Network:
    names = summary["populations"]
    for rate_name in ("4Nm", "M"):
        rates = {
            (source, destination): rate
            for source, destination in permutations(range(len(names)), 2)
            if (rate := _find_estimate(summary, f"{rate_name}[{names[source]}->{names[destination]}]"))
        }
        if rates:
            break
    return Network(names, _find_sizes(summary, "theta"), rate_name, rates)


def _label_arrow(axes: Axes, start: FloatArray, end: FloatArray, rate_name: str, rate: Estimate) -> None:
    normal = np.array([end[1] - start[1], start[0] - end[0]])
    unit_normal = normal / np.hypot(*normal)
    center = (start + end) / 2 + normal * ARROW_CURVATURE / 2 + 0.26 * unit_normal
    # The label is parallel to the arrow, and never upside down.
    up_vector = unit_normal * np.sign(unit_normal[1])
    alignment: Any = {
        "ha": "center",
        "va": "center",
        "rotation": math.degrees(math.atan2(-up_vector[0], up_vector[1])),
    }
    x, y = center + 0.07 * up_vector
    axes.text(x, y, f"{rate_name} {format_significant(rate.median)}", **alignment)
    x, y = center - 0.08 * up_vector
    axes.text(x, y, rate.interval_text, size=7.5, color=GREY, **alignment)


def _draw_arrows(axes: Axes, network: Network, centers: FloatArray, radii: FloatArray) -> None:
    largest_rates = sorted(network.rates.items(), key=lambda item: -item[1].median)[:MAX_ARROW_COUNT]
    has_labels = len(network.names) <= MAX_POPULATIONS_WITH_ARROW_LABELS
    max_width = 9 if has_labels else 5
    for (source, destination), rate in largest_rates:
        width = max(0.5, max_width * rate.median / largest_rates[0][1].median)
        start, end = centers[source], centers[destination]
        arrow = FancyArrowPatch(
            tuple(start),
            tuple(end),
            connectionstyle=f"arc3,rad={ARROW_CURVATURE}",
            arrowstyle=ArrowStyle(
                "simple", tail_width=width, head_width=6 + 1.5 * width, head_length=8 + width
            ),
            shrinkA=72 * radii[source] + 4,
            shrinkB=72 * radii[destination] + 4,
            color=ORANGE,
            linewidth=0,
            alpha=1 if has_labels else 0.85,
        )
        axes.add_patch(arrow)
        if has_labels:
            _label_arrow(axes, start, end, network.rate_name, rate)


class _RingLayout(NamedTuple):
    """The ellipse on which the populations lie. Lengths are in inches."""

    start_angle: float
    radius: float
    axis_scales: tuple[float, float]
    top_margin: float
    bottom_margin: float


def _choose_ring_layout(population_count: int) -> _RingLayout:
    if population_count == 1:
        return _RingLayout(math.pi / 2, 0, (1, 1), 0.75, 0.1)
    if population_count == 2:
        return _RingLayout(math.pi, 1.9, (1, 1), 0.3, 0.3)
    if population_count == 3:
        return _RingLayout(math.pi / 2, 2.6, (1, 0.85), 0.75, 0.3)
    return _RingLayout(math.pi / 2, max(1.9, 0.07 * population_count), (1.25, 1), 0.75, 0.75)


def _label_population(
    axes: Axes, name: str, size: Estimate | None, anchor: FloatArray, direction: FloatArray
) -> None:
    """Write `name` and `size` at `anchor`, extending in the unit vector `direction`."""
    x, y = anchor
    dx, dy = direction
    if abs(dx) < 0.6:  # above or below the circle, which the text must not overlap
        y += 0.28 * dy
    alignment = "left" if dx > 0 else "right"
    if abs(dx) < 0.1:
        alignment = "center"
    axes.text(x, y + 0.1, name, ha=alignment, va="baseline", size=11, weight="bold")
    if size:
        axes.text(x, y - 0.07, f"theta {format_significant(size.median)}", ha=alignment, va="baseline")
        axes.text(x, y - 0.22, size.interval_text, ha=alignment, va="baseline", size=7.5, color=GREY)


def draw_populations(network: Network) -> Figure:
    population_count = len(network.names)
    layout = _choose_ring_layout(population_count)
    angles = layout.start_angle - 2 * math.pi * np.arange(population_count) / population_count
    directions = np.column_stack([np.cos(angles), np.sin(angles)]).round(9)
    centers = directions * layout.radius * layout.axis_scales
    max_radius = min(0.55, 2.2 * max(layout.radius, 1) / (population_count + 1))
    sizes = np.zeros(population_count)
    for index, estimate in network.sizes.items():
        sizes[index] = estimate.median
    radii = np.maximum(max_radius * np.sqrt(sizes / (sizes.max() or 1)), 0.04)
    label_width = max(canvas.estimate_text_width(network.names, 11), 1.3)
    half_width = max(FIGURE_WIDTH / 2, centers[:, 0].max() + max_radius + 0.2 + label_width)
    top = (centers[:, 1] + radii).max() + layout.top_margin
    bottom = (centers[:, 1] - radii).min() - layout.bottom_margin
    figure = canvas.StyledFigure(figsize=(2 * half_width, top - bottom))
    axes = canvas.add_axes(figure, 0, 0, 2 * half_width, top - bottom)
    axes.set(xlim=(-half_width, half_width), ylim=(bottom, top))
    axes.set_axis_off()
    for index, name in enumerate(network.names):
        center, radius, direction = centers[index], radii[index], directions[index]
        axes.add_patch(Circle(tuple(center), radius, facecolor=BLUE_SHADES[1], edgecolor=BLUE))
        size = network.sizes.get(index) if population_count <= MAX_POPULATIONS_WITH_VALUE_LABELS else None
        _label_population(axes, name, size, center + (radius + 0.1) * direction, direction)
    _draw_arrows(axes, network, centers, radii)
    return figure


def draw_migration_matrix(network: Network) -> Figure:
    population_count = len(network.names)
    medians = np.full((population_count, population_count), np.nan)
    for (source, destination), rate in network.rates.items():
        medians[destination, source] = rate.median
    label_width = canvas.estimate_text_width(network.names)
    has_value_labels = population_count <= MAX_POPULATIONS_WITH_VALUE_LABELS
    has_vertical_labels = label_width > 0.5 or not has_value_labels
    cell_width = max(min(0.6, 7 / population_count), 0.14)
    width = cell_width * population_count
    height = min(cell_width, 0.32) * population_count
    top_margin = 0.4 + (label_width if has_vertical_labels else 0.15)
    figure = canvas.StyledFigure(
        figsize=(max(FIGURE_WIDTH, label_width + 1.8 + width), top_margin + height + 0.1)
    )
    axes = canvas.add_axes(figure, label_width + 0.6, top_margin, width, height)
    edges = np.arange(population_count + 1) - 0.5
    colormap = LinearSegmentedColormap.from_list("", ["#f5f9fc", BLUE])
    is_rasterized = population_count > 2 * MAX_POPULATIONS_WITH_VALUE_LABELS
    mesh = axes.pcolormesh(edges, edges, medians, cmap=colormap, vmin=0, rasterized=is_rasterized)
    axes.set_ylim(population_count - 0.5, -0.5)
    axes.set_axis_off()
    canvas.label_rows(axes, network.names)
    for column_index, name in enumerate(network.names):
        axes.text(
            column_index, -0.7, name, ha="center", va="bottom", rotation=90 if has_vertical_labels else 0
        )
    if has_value_labels:
        for (source, destination), rate in network.rates.items():
            color = "white" if rate.median > 0.65 * np.nanmax(medians) else BLACK
            label = format_significant(rate.median, 2)
            axes.text(source, destination, label, ha="center", va="center", size=8, color=color)
    box = axes.get_position()
    title_y = 1 - 0.05 / figure.get_figheight()
    figure.text((box.x0 + box.x1) / 2, title_y, "From", ha="center", va="top", weight="bold")
    figure.text(0.01, (box.y0 + box.y1) / 2, "Into", rotation=90, va="center", weight="bold")
    colorbar = figure.colorbar(
        mesh, canvas.add_axes(figure, label_width + 0.85 + width, top_margin, 0.12, height)
    )
    colorbar.solids.set(rasterized=False, edgecolor="face")  # type: ignore[union-attr]
    colorbar.ax.set_title(network.rate_name)
    canvas.configure_axis(colorbar.ax.yaxis, 4)
    return figure


def build_population_elements(summary: Summary) -> list[Plot | Table]:
    network = build_network(summary)
    epoch_text = " in the most recent epoch" if "epochs" in summary else ""
    caption = f"A circle's area is the median theta{epoch_text}, with its 95% interval in grey."
    if network.rates:
        definition = "four times the migrants a generation" if network.rate_name == "4Nm" else "m/mu"
        caption += (
            f" Arrows point the way that migrants go, and are as wide as {network.rate_name}, {definition}."
        )
    if len(network.rates) > MAX_ARROW_COUNT:
        caption += f" Only the {MAX_ARROW_COUNT} strongest of {len(network.rates):,} are drawn."
    title = ("Sizes and gene flow" if network.rates else "Size") + epoch_text
    elements: list[Plot | Table] = [Plot("populations", title, caption, partial(draw_populations, network))]
    if network.rates and len(network.names) > MAX_POPULATIONS_WITH_ARROW_LABELS:
        caption = (
            f"The median {network.rate_name}{epoch_text}. A blank is no migration. The estimates below have "
            "the intervals."
        )
        elements.append(
            Plot(
                "migration", "Gene flow in every direction", caption, partial(draw_migration_matrix, network)
            )
        )
    rows = list(summary.get("fixed", {}).items())
    columns = {"Parameter": "s", "Value": ""}
    return [*elements, Table("fixed", "Fixed values", "These were not estimated.", columns, rows)]


def _get_draws(plot_data: PlotData, estimate: Estimate) -> FloatArray:
    return plot_data.retained_traces.get(estimate.name, np.array(estimate.median))


def _format_exceedance_probability(plot_data: PlotData, first: Estimate, second: Estimate) -> str:
    """The posterior probability that `first` is greater than `second`."""
    return format_probability(float(np.mean(_get_draws(plot_data, first) > _get_draws(plot_data, second))))


def _describe_sizes(summary: Summary, plot_data: PlotData, network: Network) -> list[str]:
    """Describe Ne if a mutation rate determines it, and theta otherwise."""
    effective_sizes = _find_sizes(summary, "Ne")
    sizes = effective_sizes or network.sizes
    size_name = "Ne" if effective_sizes else "theta"
    ranked_indices = sorted(sizes, key=lambda index: -sizes[index].median)
    is_scale_unidentified = has_warning(summary, WarningCode.UNIDENTIFIED_SCALE)
    if len({size.median for size in sizes.values()}) < 2:
        if is_scale_unidentified or not sizes:
            return []
        subject = "The population" if len(sizes) == 1 else "Each population"
        return [f"{subject} has a size ({size_name}) of {sizes[ranked_indices[0]]}."]
    largest_name, largest = network.names[ranked_indices[0]], sizes[ranked_indices[0]]
    smallest_name, smallest = network.names[ranked_indices[-1]], sizes[ranked_indices[-1]]
    if is_scale_unidentified:
        ratio = np.median(_get_draws(plot_data, largest) / _get_draws(plot_data, smallest))
        sentence = (
            f"SNPs tell only relative sizes: {largest_name} is about {format_significant(ratio, 2)} times as "
            f"large as {smallest_name}."
        )
    elif len(sizes) == 2:
        sentence = (
            f"Population size, as {size_name}, is {largest} in {largest_name}, and {smallest} in "
            f"{smallest_name}."
        )
    else:
        sentence = (
            f"Population size, as {size_name}, ranges from {smallest} in {smallest_name} to {largest} in "
            f"{largest_name}."
        )
    probability = _format_exceedance_probability(plot_data, largest, smallest)
    return [sentence, f"The probability that {largest_name} is larger than {smallest_name} is {probability}."]


def _describe_migration(plot_data: PlotData, network: Network) -> list[str]:
    (source, destination), max_rate = max(network.rates.items(), key=lambda item: item[1].median)
    direction = f"from {network.names[source]} into {network.names[destination]}"
    if len(network.rates) == 1:
        clause = f"Gene flow goes {direction}"
    elif len({rate.median for rate in network.rates.values()}) == 1:
        clause = "Gene flow goes in every direction"
    else:
        clause = f"The highest estimate of gene flow is {direction}"
    sentences = [f"{clause}: {network.rate_name} is {max_rate}."]
    reverse_rate = network.rates.get((destination, source))
    if reverse_rate and reverse_rate.median != max_rate.median:
        probability = _format_exceedance_probability(plot_data, max_rate, reverse_rate)
        sentences.append(f"It exceeds the flow the other way with probability {probability}.")
    return sentences


def describe_populations(summary: Summary, plot_data: PlotData) -> list[str]:
    network = build_network(summary)
    sentences = ["These figures are for the most recent epoch."] if "epochs" in summary else []
    sentences += _describe_sizes(summary, plot_data, network)
    if network.rates:
        sentences += _describe_migration(plot_data, network)
    return sentences
