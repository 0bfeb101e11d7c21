"""The summary in plain text."""

import textwrap
from collections.abc import Sequence
from typing import Any

from phydeme.report.content import format_count
from phydeme.report.progress import format_duration
from phydeme.text_formatting import format_number, format_table

MAX_BRIEF_ROW_COUNT = 14  # of parameters, so that the brief summary fits one screen
_DIAGNOSTIC_TEMPLATES = {
    "topology_ess": "topology ESS {:.0f}",
    "asdsf": "ASDSF {:.4f}",
    "largest_split_mcse": "split error ≤ {:.3f}",
}


def format_recommendations(recommendations: Sequence[str]) -> list[str]:
    return [textwrap.fill(f"- {text}", 100, subsequent_indent="  ") for text in recommendations]


def format_parameter_rows(parameters: dict[str, Any]) -> list[list[str]]:
    rows = [["", "mode", "median", "mean", "50% HPD", "95% HPD", "ESS", "R-hat"]]
    for name, statistics in parameters.items():
        point_estimates = [format_number(statistics[key]) for key in ("mode", "median", "mean")]
        intervals = [
            " to ".join(format_number(bound, ".4g") for bound in statistics[key])
            for key in ("hpd50", "hpd95")
        ]
        diagnostics = [format_number(statistics["ess"], ".0f"), format_number(statistics["rhat"], ".3f")]
        rows.append([name, *point_estimates, *intervals, *diagnostics])
    return rows


def _format_brief_table(parameters: dict[str, Any]) -> list[str]:
    """Above `MAX_BRIEF_ROW_COUNT`, merge the rows of parameters with equal statistics, then truncate."""
    if len(parameters) <= MAX_BRIEF_ROW_COUNT + 1:
        return format_table(format_parameter_rows(parameters))
    names_by_statistics: dict[str, list[str]] = {}
    for name, statistics in parameters.items():
        names_by_statistics.setdefault(repr(statistics), []).append(name)
    displayed_groups = list(names_by_statistics.values())[:MAX_BRIEF_ROW_COUNT]
    rows = {}
    for name, *other_names in displayed_groups:
        label = f"{name} and {len(other_names)} more" if other_names else name
        rows[label] = parameters[name]
    lines = format_table(format_parameter_rows(rows))
    if omitted_count := len(parameters) - sum(map(len, displayed_groups)):
        lines.append(f"... and {omitted_count} more in summary.txt")
    return lines


def _format_status_line(summary: dict[str, Any]) -> str:
    runs = summary["runs"]
    status = "Converged" if summary["converged"] else "NOT CONVERGED"
    chain_counts = "/".join(sorted({str(len(run["temperatures"])) for run in runs}))
    chain_noun = "chain" if chain_counts == "1" else "chains"
    run_length = (
        f"{summary['steps']:,} steps" if summary["steps"] else f"{summary['warm_up_steps']:,} warm-up steps"
    )
    return (
        f"{status} after {format_duration(summary['seconds'])}: {format_count(len(runs), 'run')} of "
        f"{run_length} with {chain_counts} {chain_noun}, seed {summary['seed']}."
    )


def format_summary(summary: dict[str, Any], model_lines: Sequence[str], *, is_brief: bool) -> str:
    """Format summary.txt or, if `is_brief`, a shorter text that omits the already printed setup."""
    lines = [] if is_brief else [f"phydeme {summary['version']}", *summary["setup"], ""]
    lines.append(_format_status_line(summary))
    tree_diagnostics = [
        template.format(summary["diagnostics"][name]["value"])
        for name, template in _DIAGNOSTIC_TEMPLATES.items()
        if name in summary["diagnostics"]
    ]
    if tree_diagnostics:
        lines.append(f"Trees: {', '.join(tree_diagnostics)}.")
    if parameters := summary["parameters"]:
        lines += [
            "",
            *(
                _format_brief_table(parameters)
                if is_brief
                else format_table(format_parameter_rows(parameters))
            ),
        ]
    if model_lines:
        lines += ["", *model_lines]
    if summary["advice"]:
        lines += ["", *format_recommendations(summary["advice"])]
    return "\n".join(lines) + "\n"
