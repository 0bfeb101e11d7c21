"""The parameters of any analysis: their table and their densities."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from scipy import stats

from phydeme.config.priors import REAL_LINE, compute_log_densities, parse_prior
from phydeme.errors import InputError
from phydeme.mcmc.diagnostics import import_arviz_statistics
from phydeme.report import canvas
from phydeme.report.canvas import BLUE, BLUE_SHADES, ORANGE, FloatArray
from phydeme.report.content import Cell, Plot, Table, format_significant
from phydeme.report.plot_data import PlotData, Summary

MAX_PANEL_COUNT = 110
RESCALED_PREFIXES = ("Ne[", "m[")  # theta and M in other units
DERIVED_PREFIXES = ("4Nm[", *RESCALED_PREFIXES)
PARAMETER_DEFINITIONS = {
    "tree_length": "the sum of all branch lengths, in substitutions per site",
    "kappa": "how many times faster transitions are than transversions",
    "rate": "the share of a pair of bases in the six exchange rates",
    "freq": "the frequency of a state",
    "alpha": "the shape of rate variation among sites, which is strong below 1",
    "pinvar": "the share of sites that never change",
    "multiplier": "a partition's rate against the mean",
    "theta": "4·Ne·mu, the size of a population scaled by the mutation rate",
    "M": "m/mu, migration scaled by the mutation rate",
    "4Nm": "theta times M, or four times the migrants a generation",
    "Ne": "the effective population size",
    "smoothing": "the correlation between neighbouring epochs, of which @0 is the most recent",
    "marker_rate": "the relative mutation rate of a kind of marker",
    "clock": "the mutation rate per unit of the samples' ages",
    "m": "the share of a population that arrives in each generation",
}


def _get_base_name(name: str) -> str:
    """`name` without the suffix for a population, state or partition."""
    return name.split("[")[0].split("{")[0]


def select_parameters(summary: Summary) -> list[str]:
    """All parameter names or, above `MAX_PANEL_COUNT`, the non-derived ones with the lowest ESS."""
    parameters = summary["parameters"]
    if len(parameters) <= MAX_PANEL_COUNT:
        return list(parameters)
    primary_names = [name for name in parameters if not name.startswith(DERIVED_PREFIXES)]
    selected_names = sorted(primary_names, key=lambda name: parameters[name]["ess"] or 0)[:MAX_PANEL_COUNT]
    return [name for name in parameters if name in selected_names]


def describe_omitted_parameters(summary: Summary, plotted_names: Sequence[str]) -> str:
    parameter_count = len(summary["parameters"])
    if len(plotted_names) >= parameter_count:
        return ""
    return f" Of {parameter_count:,} parameters, {len(plotted_names)} are shown."


def _build_estimate_cell(value: float | None, standard_deviation: float | None) -> Cell:
    """Display `value` with 3 to 9 significant digits, as needed to resolve `standard_deviation`."""
    if not value or not standard_deviation:
        return Cell(value)
    digit_count = int(np.clip(2 + math.log10(abs(value) / standard_deviation), 3, 9))
    return Cell(value, format_significant(value, digit_count))


def build_parameter_table(summary: Summary) -> Table:
    limits = {name: criterion["limit"] for name, criterion in summary["diagnostics"].items()}
    rows = []
    for name, statistics in summary["parameters"].items():
        ess, rhat, standard_deviation = statistics["ess"], statistics["rhat"], statistics["sd"]
        rows.append(
            [
                name,
                *(
                    _build_estimate_cell(statistics[key], standard_deviation)
                    for key in ("median", "mean", "mode")
                ),
                standard_deviation,
                *(_build_estimate_cell(bound, standard_deviation) for bound in statistics["hpd95"]),
                statistics["mcse"],
                Cell(ess, is_highlighted=ess is not None and ess < limits.get("smallest_ess", 0)),
                Cell(rhat, is_highlighted=rhat is not None and rhat > limits.get("largest_rhat", math.inf)),
            ]
        )
    base_names = dict.fromkeys(map(_get_base_name, summary["parameters"]))
    definitions = [
        f"{name}: {PARAMETER_DEFINITIONS[name]}." for name in base_names if name in PARAMETER_DEFINITIONS
    ]
    caption = (
        "The 95% interval is the shortest that holds 95% of the posterior. MCSE is the error of the mean "
        "that comes from stopping the run, ESS the number of independent draws that the sample is worth, "
        "and R-hat is 1 when the runs agree.\n"
    ) + " ".join(definitions)
    numeric_columns = dict.fromkeys(["Median", "Mean", "Mode", "SD", "95% from", "95% to", "MCSE"], "")
    columns = {"Parameter": "s", **numeric_columns, "ESS": ",.0f", "R-hat": ".3f"}
    return Table("parameters", "Estimates", caption, columns, rows)


def create_prior_density(prior: Any) -> Callable[[FloatArray], FloatArray] | None:
    """The density function of `prior` within its bounds, or None if it is unknown.

    `prior` is a prior's text, or a list with the name and arguments of a `scipy.stats` distribution.
    """
    if isinstance(prior, list):
        return lambda grid: getattr(stats, prior[0]).pdf(grid, *prior[1:])
    try:
        record = parse_prior(prior or "", support=REAL_LINE).create_record()
    except InputError:
        return None
    return lambda grid: np.exp(compute_log_densities(record, grid))


def estimate_density(values: FloatArray, is_log: bool) -> tuple[FloatArray, FloatArray]:
    """Return a grid and a kernel density estimate on it: of `values`, or if `is_log` of their logarithm."""
    grid, density, _ = import_arviz_statistics().kde(
        np.log(values) if is_log else values, bw="silverman", grid_len=128
    )
    return np.exp(grid) if is_log else grid, density


def _draw_density(
    axes: Axes,
    values: FloatArray,
    interval: Sequence[float],
    prior_density: Callable[[FloatArray], FloatArray] | None,
) -> None:
    canvas.hide_y_axis(axes)
    if len(np.unique(values)) < 3:  # too few distinct values for a kernel density
        axes.vlines(np.unique(values), 0, 1, color=BLUE)
        axes.margins(x=0.2)
        canvas.configure_axis(axes.xaxis, 2)
        return
    is_log = canvas.is_skewed(values)
    canvas.configure_axis(axes.xaxis, 4 if is_log else 3, is_log)
    grid, density = estimate_density(values, is_log)
    lower, upper = interval
    interval_grid = np.concatenate([[lower], grid[(grid > lower) & (grid < upper)], [upper]])
    polygon_x = np.concatenate([[lower], interval_grid, [upper]])
    polygon_y = np.concatenate([[0], np.interp(interval_grid, grid, density), [0]])
    axes.fill(polygon_x, polygon_y, color=BLUE_SHADES[1], linewidth=0)
    axes.plot(grid, density, color=BLUE)
    y_max = density.max()
    if prior_density:
        prior_curve = prior_density(grid)
        if is_log:
            prior_curve = prior_curve * grid  # the Jacobian of the logarithm
        axes.plot(grid, prior_curve, color=ORANGE, linestyle=(0, (3, 1.5)), linewidth=1.6, zorder=3)
        y_max = np.clip(np.quantile(prior_curve, 0.97), y_max, 2 * y_max)
    axes.set(xlim=grid[[0, -1]], ylim=(-0.03 * y_max, 1.1 * y_max))


def choose_column_count(panel_count: int) -> int:
    return 2 if panel_count in (1, 2, 4) else 3


def draw_densities(summary: Summary, plot_data: PlotData, names: Sequence[str]) -> Figure:
    column_count = 4 if len(names) > 6 else choose_column_count(len(names))
    height = 1.0 if column_count > 2 else 1.3
    figure, panels = canvas.create_panels(
        names, column_count, height, left_margin=0.2, bottom_margin=0.32, has_legend=True
    )
    priors = summary.get("priors", {}) | plot_data.priors
    prior_densities = [create_prior_density(priors.get(name)) for name in names]
    for axes, name, prior_density in zip(panels, names, prior_densities, strict=True):
        _draw_density(
            axes, plot_data.retained_traces[name].ravel(), summary["parameters"][name]["hpd95"], prior_density
        )
    legend = {"Posterior": Line2D([], [], color=BLUE), "95% interval": Patch(color=BLUE_SHADES[1])}
    if any(prior_densities):
        legend["Prior"] = Line2D([], [], color=ORANGE, linestyle=(0, (3, 1.5)), linewidth=1.6)
    canvas.add_legend(figure, legend)
    return figure


def build_density_plot(summary: Summary, plot_data: PlotData, names: Sequence[str]) -> Plot:
    if plot_data.priors or summary.get("priors"):
        title = "Posterior and prior"
        caption = (
            "Each posterior with its prior, on one scale. A prior that lies flat along the bottom means that "
            "the data decide; a posterior that follows its prior means that they do not. A long tail is "
            "drawn on a log scale. A prior is drawn only where it is known in closed form."
        )
    else:
        title = "Posteriors"
        caption = "A long tail is drawn on a log scale."
    caption += describe_omitted_parameters(summary, names)
    return Plot("densities", title, caption, partial(draw_densities, summary, plot_data, names))
