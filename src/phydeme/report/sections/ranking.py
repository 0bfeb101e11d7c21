"""The ranking of several models."""

import math
from collections.abc import Sequence
from functools import partial
from urllib.parse import quote

import numpy as np
from matplotlib.figure import Figure

from phydeme.model_selection.criteria import KASS_RAFTERY_SCALE
from phydeme.report import canvas
from phydeme.report.canvas import BLACK, BLUE, FIGURE_WIDTH, GREY
from phydeme.report.content import REPORT_FILE_NAME, Cell, Plot, Table, format_probability
from phydeme.report.plot_data import Summary
from phydeme.report.sections.evidence import Record, build_thermodynamic_plot

Columns = dict[str, tuple[str, str]]  # key in the summary to heading and format spec

_BAYES_FACTOR_COLUMNS: Columns = {
    "log_evidence": ("Log evidence", ",.2f"),
    "se": ("SE", ".2f"),
    "two_ln_bf": ("2 ln BF against the best", ",.2f"),
    "probability": ("Probability", ".3f"),
    "reading": ("Evidence against it", "s"),
}
_AIC_COLUMNS: Columns = {
    "max_log_likelihood": ("Maximum log likelihood", ",.2f"),
    "max_log_likelihood_se": ("SE", ".2f"),
    "free_parameters": ("Parameters", "d"),
    "aic": ("AIC", ",.2f"),
    "aic_weight": ("Weight", ".3f"),
}
_TEST_COLUMNS: Columns = {
    "simple": ("Simpler model", "s"),
    "general": ("Within", "s"),
    "statistic": ("LRT", ".2f"),
    "se": ("SE", ".2f"),
    "degrees_of_freedom": ("df", "d"),
    "p_value": ("p", ""),
    "boundary_p_value": ("p, corrected", ""),
}
_CATEGORY_COLORS = ("#f6f6f6", "#ededed", "#e2e2e2")  # for the Kass-Raftery categories


def draw_ranking(models: Sequence[Record]) -> Figure:
    best = models[0]
    has_evidence = "log_evidence" in best
    error_key = "se" if has_evidence else "max_log_likelihood_se"
    differences = np.array(
        [-model["two_ln_bf"] if has_evidence else model["aic"] - best["aic"] for model in models]
    )
    differences = differences + 0.0  # normalizes -0.0
    errors = np.array([0, *(4 * math.hypot(model[error_key], best[error_key]) for model in models[1:])])
    names = [model["name"] for model in models]
    left_margin = canvas.estimate_text_width(names, 10) + 0.3
    height = 0.36 * len(models) + 0.1
    figure = canvas.StyledFigure(figsize=(max(FIGURE_WIDTH, left_margin + 5), height + 0.85))
    axes = canvas.add_axes(figure, left_margin, 0.3, figure.get_figwidth() - left_margin - 0.6, height)
    # Linear over the thresholds of the Kass-Raftery categories, and logarithmic beyond.
    axes.set_xscale("symlog", linthresh=10, linscale=2)
    x_max = max(25, 1.3 * (differences + errors).max())
    ticks = [0, 2, 6, 10, *(10**exponent for exponent in range(2, int(math.log10(x_max)) + 1))]
    axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
    axes.set_xticks([], minor=True)
    if has_evidence:
        for color, (threshold, category) in zip(_CATEGORY_COLORS, KASS_RAFTERY_SCALE, strict=False):
            axes.axvspan(threshold, x_max, color=color, linewidth=0)
            axes.text(
                threshold, 1.03, f" {category}", size=8, color=GREY, transform=axes.get_xaxis_transform()
            )
    axes.errorbar(
        differences, np.arange(len(models)), xerr=errors, fmt="o", color=BLUE, capsize=3, markersize=6
    )
    for row_index, difference in enumerate(differences):
        label = f"{difference:,.1f}" if row_index else "best"
        position = (difference, row_index)
        axes.annotate(label, position, (0, 6), textcoords="offset points", ha="center", size=8, color=BLACK)
    axes.set(xlim=(min(-0.6, (differences - errors).min() - 0.3), x_max), ylim=(len(models) - 0.5, -0.75))
    axes.set_xlabel("2 ln BF of the best model against this one" if has_evidence else "AIC above the best")
    canvas.hide_y_axis(axes)
    canvas.label_rows(axes, names, 10)
    return figure


def _build_model_cell(model: Record) -> Cell:
    link = f"./{quote(model['folder'])}/{REPORT_FILE_NAME}" if "folder" in model else ""
    return Cell(model["name"], is_highlighted=not model["converged"], link=link)


def _build_model_table(
    models: Sequence[Record], name: str, title: str, caption: str, columns: Columns
) -> Table:
    """A row for each of `models` that has all keys of `columns`."""
    rows = [
        [_build_model_cell(model), *(model[key] for key in columns)]
        for model in models
        if columns.keys() <= model.keys()
    ]
    return Table(name, title, caption, {"Model": "s"} | dict(columns.values()), rows)


def _build_test_table(tests: Sequence[Record]) -> Table:
    caption = (
        "A small p rejects the simpler model. The corrected one allows for parameters on an edge, such as no "
        "migration."
    )
    rows = [[test[key] for key in _TEST_COLUMNS] for test in tests]
    return Table("tests", "Likelihood ratio tests", caption, dict(_TEST_COLUMNS.values()), rows)


def build_ranking_elements(summary: Summary) -> list[Plot | Table]:
    models = summary["models"]
    if not models:
        return []
    caption = "Further right is worse. A bar is two Monte Carlo standard errors of the difference, each way."
    prior_caption = "Probabilities take all candidates as equally probable beforehand."
    if "log_topology_fraction" in models[0]:
        prior_caption = (
            "Probabilities weigh each evidence by the fraction of all topologies that its constraints allow; "
            "Bayes factors do not."
        )
    bayes_factor_caption = f"{prior_caption} A name leads to that model's report."
    aic_caption = "Lower is better. AIC uses the best fit, and charges 2 for each parameter."
    return [
        Plot("ranking", "How far each model is behind the best", caption, partial(draw_ranking, models)),
        _build_model_table(models, "ranking", "Bayes factors", bayes_factor_caption, _BAYES_FACTOR_COLUMNS),
        _build_model_table(models, "aic", "AIC", aic_caption, _AIC_COLUMNS),
        _build_test_table(summary.get("tests", ())),
    ]


def build_curve_plots(summary: Summary) -> list[Plot]:
    models = {model["name"]: model for model in summary["models"] if "ladder" in model}
    return [build_thermodynamic_plot(models)] if models else []


def describe_ranking(summary: Summary) -> list[str]:
    models = summary["models"]
    if not models:
        return []
    best, second = models[:2]
    prefix = f"Of {len(models)} models, {best['name']} has the"
    if "log_evidence" not in best:
        return [f"{prefix} lowest AIC, by {second['aic'] - best['aic']:,.1f} against {second['name']}."]
    two_ln_bf = abs(second["two_ln_bf"])
    interpretation = (
        "no real difference"
        if two_ln_bf < KASS_RAFTERY_SCALE[0][0]
        else f"{second['reading']} evidence for the first"
    )
    sentences = [
        f"{prefix} highest evidence, and a probability of {format_probability(best['probability'])}.",
        f"Against the next, {second['name']}, 2 ln BF is {two_ln_bf:,.1f}, which is {interpretation}.",
    ]
    most_probable = max(models, key=lambda model: model["probability"])
    if most_probable["probability"] > best["probability"]:
        sentences.append(
            f"But {most_probable['name']} allows more topologies, and has the highest probability: "
            f"{format_probability(most_probable['probability'])}."
        )
    return sentences
