"""The structure of a report: a header with the convergence status and main results, then the sections."""

from collections.abc import Sequence
from typing import NamedTuple

from phydeme.report.content import Plot, Section, Table, format_count
from phydeme.report.plot_data import PlotData, Summary
from phydeme.report.progress import format_duration
from phydeme.report.sections.evidence import build_fit_elements, describe_model_fit
from phydeme.report.sections.joint_posterior import build_joint_plots
from phydeme.report.sections.loci import build_locus_elements
from phydeme.report.sections.mixing import build_mixing_plots
from phydeme.report.sections.parameters import (
    DERIVED_PREFIXES,
    RESCALED_PREFIXES,
    build_density_plot,
    build_parameter_table,
    select_parameters,
)
from phydeme.report.sections.populations import build_population_elements, describe_populations
from phydeme.report.sections.ranking import build_curve_plots, build_ranking_elements, describe_ranking
from phydeme.report.sections.sampling import (
    build_criteria_table,
    build_move_table,
    build_swap_table,
    build_worker_plots,
)
from phydeme.report.sections.times import build_time_elements, describe_time_range
from phydeme.report.sections.trees import build_split_plots, build_tree_elements, describe_trees

MIN_PRECISE_ESS = 200  # with a lower --ess, the header reports the estimates as imprecise
_ANALYSIS_TITLES = {"tree": "Phylogeny", "demes": "Population sizes and gene flow"}


class Header(NamedTuple):
    analysis_title: str
    status: str
    status_reason: str
    main_results: list[str]  # sentences


def _describe_comparison_status(summary: Summary) -> tuple[str, str]:
    if summary["converged"]:
        return "Converged", "Every model met all of its checks."
    return "Not converged", "Some models are not finished, so do not rely on the ranking yet."


def _describe_convergence(summary: Summary, plot_data: PlotData) -> str:
    if not summary["diagnostics"]:
        return ""
    agreement = (
        "The halves of the one run agree" if plot_data.has_single_run else "The independent runs agree"
    )
    required_ess = summary["diagnostics"].get("smallest_ess", {}).get("limit", MIN_PRECISE_ESS)
    if required_ess >= MIN_PRECISE_ESS:
        return f"{agreement}, and the sample is large enough."
    return f"{agreement}, and the sample meets --ess {required_ess:.0f}, which gives only rough figures."


def _describe_analysis_status(summary: Summary, plot_data: PlotData) -> tuple[str, str]:
    duration = f" Sampling took {format_duration(summary['seconds'])}." if "seconds" in summary else ""
    if summary["converged"]:
        return "Converged", _describe_convergence(summary, plot_data) + duration
    criteria = summary["diagnostics"].values()
    failed_count = sum(not criterion["met"] for criterion in criteria)
    if plot_data.is_warm_up:
        cause = "It stopped in warm-up"
    elif criteria and not failed_count:
        return "Not finished", f"The posterior has converged, but what was to follow it has not.{duration}"
    else:
        cause = f"It fails {format_count(failed_count, 'check')}"
    return "Not converged", f"{cause}, so do not rely on the figures below yet.{duration}"


def build_header(summary: Summary, plot_data: PlotData) -> Header:
    if "models" in summary:
        return Header(
            "Comparison of models", *_describe_comparison_status(summary), describe_ranking(summary)
        )
    sentences = []
    if plot_data.is_prior_only:
        sentences.append("The data were ignored (--prior-only), so all of this describes the prior.")
    if plot_data.trees:
        sentences += describe_trees(summary, plot_data)
    if "populations" in summary:
        sentences += describe_populations(summary, plot_data) + describe_time_range(summary)
    sentences += describe_model_fit(summary)
    title = _ANALYSIS_TITLES.get(summary.get("analysis", ""), "Samples from MrBayes")
    return Header(title, *_describe_analysis_status(summary, plot_data), sentences)


def _build_analysis_sections(
    summary: Summary, plot_data: PlotData, selected_names: Sequence[str] | None
) -> list[Section]:
    has_populations = "populations" in summary
    density_names = list(selected_names or select_parameters(summary)) if plot_data.traces else []
    if selected_names:
        primary_names = trace_names = list(selected_names)
    else:
        primary_names = [name for name in density_names if not name.startswith(DERIVED_PREFIXES)]
        trace_names = [name for name in density_names if not name.startswith(RESCALED_PREFIXES)]

    parameter_elements: list[Plot | Table] = [build_parameter_table(summary)]
    if density_names:
        parameter_elements.append(build_density_plot(summary, plot_data, density_names))
    if has_populations or selected_names:
        parameter_elements += build_joint_plots(plot_data, primary_names)

    convergence_elements: list[Plot | Table] = [build_criteria_table(summary)]
    convergence_elements += build_mixing_plots(summary, plot_data, trace_names)
    if plot_data.trees:
        convergence_elements += build_split_plots(plot_data)

    rate_tables = [build_move_table(summary), build_swap_table(summary)] if summary.get("runs") else []
    return [
        Section("The tree", build_tree_elements(summary, plot_data) if plot_data.trees else []),
        Section("The populations", build_population_elements(summary) if has_populations else []),
        Section("Through time", build_time_elements(summary)),
        Section("Parameters", parameter_elements),
        Section("Loci", build_locus_elements(summary, primary_names)),
        Section("Fit of the model", build_fit_elements(summary)),
        Section("Convergence", convergence_elements),
        Section("The sampler", [*rate_tables, *build_worker_plots(summary, plot_data)]),
    ]


def build_sections(
    summary: Summary, plot_data: PlotData, selected_names: Sequence[str] | None = None
) -> list[Section]:
    """Build the non-empty sections. If provided, `selected_names` are the parameters that figures show."""
    if "models" in summary:
        all_sections = [
            Section("Ranking", build_ranking_elements(summary)),
            Section("The evidence", build_curve_plots(summary)),
        ]
    else:
        all_sections = _build_analysis_sections(summary, plot_data, selected_names)
    non_empty_sections = []
    for section in all_sections:
        if elements := [element for element in section.elements if isinstance(element, Plot) or element.rows]:
            non_empty_sections.append(Section(section.title, elements))
    return non_empty_sections
