"""The mixing of the runs: traces and autocorrelation."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from phydeme.mcmc.diagnostics import import_arviz_statistics
from phydeme.report import canvas
from phydeme.report.canvas import BLACK, BLUE, GREY, LIGHT_GREY, ORANGE, RUN_COLORS, FloatArray
from phydeme.report.content import Plot
from phydeme.report.plot_data import LOG_LIKELIHOOD, PlotData, Summary
from phydeme.report.sections.parameters import describe_omitted_parameters

MAX_TRACE_POINT_COUNT = 800  # per panel, over all runs
_HIGHLIGHT_STYLES = ((BLUE, "-"), (ORANGE, "--"), (BLACK, ":"))  # for the most autocorrelated parameters
_UNLABELED_COLOR = "#bbbbbb"


def build_run_legend(run_count: int) -> dict[str, Any]:
    return {
        f"Run {number}": Line2D([], [], color=color) for number, color in enumerate(RUN_COLORS[:run_count], 1)
    }


def _draw_trace(axes: Axes, trace: FloatArray, burn_in: int) -> None:
    run_count, draw_count = trace[: len(RUN_COLORS)].shape
    draw_indices = np.arange(0, draw_count, math.ceil(draw_count * run_count / MAX_TRACE_POINT_COUNT))
    thinned = trace[:run_count, draw_indices]
    is_log = canvas.is_skewed(trace)
    canvas.configure_axis(axes.yaxis, 3, is_log)
    lines = [np.column_stack([draw_indices + 1, values]) for values in thinned]
    axes.add_collection(LineCollection(lines, colors=list(RUN_COLORS[:run_count]), linewidths=0.5, alpha=0.8))
    if burn_in:
        axes.axvspan(0, burn_in, color=LIGHT_GREY, linewidth=0, zorder=0)
    # Clip extreme values in the burn-in, which would compress the retained draws into a flat line.
    retained = trace[:, burn_in:]
    retained_range = np.ptp(retained) or 1e-3 * abs(retained.max()) or 1
    lower = max(thinned.min(), retained.min() - 2 * retained_range)
    upper = min(thinned.max(), retained.max() + 2 * retained_range)
    margin = 0.04 * ((upper - lower) or retained_range)
    y_limits = (lower / 1.1, upper * 1.1) if is_log else (lower - margin, upper + margin)
    axes.set(xlim=(0, draw_count), ylim=y_limits)


def draw_traces(plot_data: PlotData, names: Sequence[str]) -> Figure:
    figure, panels = canvas.create_panels(
        names, 3 if len(names) > 4 else 2, 0.85, left_margin=0.72, bottom_margin=0.2, has_legend=True
    )
    column_count = len({axes.get_position().x0 for axes in panels})
    for index, (axes, name) in enumerate(zip(panels, names, strict=True)):
        _draw_trace(axes, plot_data.traces[name], plot_data.burn_in)
        canvas.configure_axis(axes.xaxis, 3)
        axes.xaxis.set_visible(index >= len(names) - column_count)
    legend = build_run_legend(len(plot_data.traces[names[0]]))
    if plot_data.burn_in:
        legend["Burn-in, discarded"] = Patch(color=LIGHT_GREY)
    canvas.add_legend(figure, legend)
    return figure


def draw_autocorrelation(plot_data: PlotData, names: Sequence[str]) -> Figure:
    traces = plot_data.retained_traces
    curves = {
        name: import_arviz_statistics().autocorr(traces[name]).mean(axis=0)
        for name in names
        if np.ptp(traces[name], axis=1).all()
    }
    figure, (axes,) = canvas.create_panels([""], 1, 1.6, left_margin=0.75, bottom_margin=0.5)
    draw_count = traces[names[0]].shape[1]
    decay_lag = max((int(np.argmax(curve < 0.05)) for curve in curves.values()), default=0)
    lags = np.unique(np.linspace(0, min(max(2 * decay_lag, 20), draw_count // 2), 80).astype(int))
    ranked_names = sorted(curves, key=lambda name: -curves[name][lags].sum())
    labels = ranked_names[: len(_HIGHLIGHT_STYLES)]
    unlabeled_lines = [np.column_stack([lags, curves[name][lags]]) for name in ranked_names[len(labels) :]]
    axes.add_collection(LineCollection(unlabeled_lines, colors=_UNLABELED_COLOR, linewidths=0.7))
    handles = [
        axes.plot(lags, curves[name][lags], color=color, linestyle=line_style, linewidth=1.6)[0]
        for name, (color, line_style) in zip(labels, _HIGHLIGHT_STYLES, strict=False)
    ]
    if unlabeled_lines:
        handles.append(Line2D([], [], color=_UNLABELED_COLOR))
        labels.append("All others")
    if handles:
        axes.legend(handles, labels, loc="upper right")
    axes.axhline(0, color=GREY, linewidth=0.6)
    axes.set(xlim=(0, lags[-1]), ylim=(-0.25, 1), xlabel="Draws apart", ylabel="Autocorrelation")
    canvas.configure_axis(axes.xaxis, 6)
    canvas.configure_axis(axes.yaxis, 3)
    return figure


def _format_trace_caption(plot_data: PlotData, run_count: int) -> str:
    if plot_data.is_independent:
        return (
            "This analysis went by rounds, so these are independent draws from its likelihood surface, and "
            "always look well mixed. Judge it by the checks above."
        )
    caption = (
        "Each value against the number of the draw. Good runs lie on top of each other, like one level, "
        "fuzzy band. A trend, a slow wave or runs that keep apart mean that more sampling is needed."
    )
    if plot_data.is_warm_up:
        caption += " These draws are from warm-up."
    if run_count > len(RUN_COLORS):
        caption += f" Of {run_count} runs, the first {len(RUN_COLORS)} are shown."
    return caption


def build_mixing_plots(summary: Summary, plot_data: PlotData, names: Sequence[str]) -> list[Plot]:
    trace_names = list(names)
    if LOG_LIKELIHOOD in plot_data.traces and np.ptp(plot_data.traces[LOG_LIKELIHOOD]):
        trace_names.insert(0, LOG_LIKELIHOOD)
    if not trace_names:
        return []
    run_count = len(plot_data.traces[trace_names[0]])
    caption = _format_trace_caption(plot_data, run_count) + describe_omitted_parameters(summary, names)
    return [
        Plot("traces", "Traces", caption, partial(draw_traces, plot_data, trace_names)),
        Plot(
            "autocorrelation",
            "Autocorrelation",
            "How alike two draws of a run are, with the slowest parameters named. It should soon fall to "
            "zero.",
            partial(draw_autocorrelation, plot_data, trace_names),
        ),
    ]
