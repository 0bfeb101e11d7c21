"""The marginal likelihood and the maximum likelihood of one analysis."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from phydeme.report import canvas
from phydeme.report.canvas import BLUE, BLUE_SHADES, ORANGE
from phydeme.report.content import Plot, Table
from phydeme.report.plot_data import Summary

Record = dict[str, Any]


def draw_thermodynamic_curves(models: Mapping[str, Record]) -> Figure:
    """Draw one panel for each of `models`, which have the keys `ladder`, `log_evidence` and `se`."""
    figure, panels = canvas.create_panels(
        list(models), 2, 1.8, left_margin=1.05, bottom_margin=0.5, has_legend=True
    )
    for axes, model in zip(panels, models.values(), strict=True):
        inverse_temperatures = np.array(model["ladder"]["powers"][::-1])
        mean_log_ratios = np.array(model["ladder"]["means"][::-1]) + model["ladder"]["offset"]
        log_evidence = model["log_evidence"]
        # Below an inverse temperature of 0.02 the curve drops steeply, over a range too narrow to display.
        lower = min(float(np.interp(0.02, inverse_temperatures, mean_log_ratios)), log_evidence)
        upper = max(mean_log_ratios.max(), log_evidence)
        y_range = max(upper - lower, 1)
        axes.fill_between(inverse_temperatures, mean_log_ratios, 0, color=BLUE_SHADES[0], linewidth=0)
        axes.plot(inverse_temperatures, mean_log_ratios, "o-", color=BLUE, markersize=3)
        axes.axhline(log_evidence, color=ORANGE, linestyle="--")
        label = f"Log evidence {log_evidence:,.2f} ± {model['se']:.2f}".replace("-", "−")
        axes.text(0.97, 0.06, label, ha="right", transform=axes.transAxes)
        y_limits = (lower - 0.1 * y_range, upper + 0.25 * y_range)
        axes.set(xlim=(0, 1), ylim=y_limits, xlabel="Power", ylabel="Mean log ratio")
        axes.yaxis.set_label_coords(-0.8 / (axes.bbox.width / figure.dpi), 0.5)
        canvas.configure_axis(axes.xaxis, 5)
        canvas.configure_axis(axes.yaxis, 4)
    legend = {
        "Rungs of the ladder": Line2D([], [], color=BLUE, marker="o", markersize=3),
        "Area up to zero: the log evidence": Patch(color=BLUE_SHADES[0]),
        "The level with the same area": Line2D([], [], color=ORANGE, linestyle="--"),
    }
    canvas.add_legend(figure, legend)
    return figure


def build_thermodynamic_plot(models: Mapping[str, Record]) -> Plot:
    caption = (
        "Chains run from a reference distribution (power 0) to the posterior (power 1). The curve is their "
        "mean log of likelihood × prior / reference, and its integral is the log evidence. It should rise "
        "smoothly."
    )
    return Plot(
        "thermodynamic", "The thermodynamic curve", caption, partial(draw_thermodynamic_curves, models)
    )


def _build_evidence_table(evidence: Record) -> Table:
    rows = [
        ["Stepping-stone, the one to report", evidence["log"], evidence["se"]],
        ["Thermodynamic integration", evidence["methods"]["thermodynamic"], None],
        ["Harmonic mean, which is unreliable", evidence["methods"]["harmonic_mean"], None],
    ]
    caption = (
        "The log probability of the data under this model. It means something only beside another model's."
    )
    columns = {"Method": "s", "Log evidence": ",.2f", "SE": ".2f"}
    return Table("evidence", "Marginal likelihood", caption, columns, rows)


def _describe_maximum(maximum: Record) -> str:
    error_text = f" ± {maximum['se']:.2f}" if maximum["se"] else ""
    return (
        f"The maximum log likelihood is {maximum['log_likelihood']:,.2f}{error_text} with "
        f"{maximum['free_parameters']} free parameters, so AIC is {maximum['aic']:,.2f}."
    )


def _build_maximum_table(maximum: Record) -> Table:
    columns = {"Parameter": "s", "Estimate": ""}
    rows = [[name, value] for name, value in maximum["estimates"].items()]
    if intervals := maximum.get("intervals"):
        columns |= {"95% profile from": "", "95% profile to": ""}
        for name, row in zip(maximum["estimates"], rows, strict=True):
            row.extend(intervals[name]["profile95"] if name in intervals else [None, None])
    return Table("maximum", "Maximum likelihood", _describe_maximum(maximum), columns, rows)


def build_fit_elements(summary: Summary) -> list[Plot | Table]:
    elements: list[Plot | Table] = []
    if evidence := summary.get("evidence"):
        elements.append(_build_evidence_table(evidence))
        elements.append(build_thermodynamic_plot({"": evidence | {"log_evidence": evidence["log"]}}))
    if maximum := summary.get("maximum"):
        elements.append(_build_maximum_table(maximum))
    return elements


def describe_model_fit(summary: Summary) -> list[str]:
    sentences = []
    if evidence := summary.get("evidence"):
        sentences.append(f"The log evidence is {evidence['log']:,.2f} ± {evidence['se']:.2f}.")
    if "maximum" in summary:
        sentences.append(_describe_maximum(summary["maximum"]))
    return sentences
