"""Summaries after sampling: warnings about priors, trajectories over epochs, and locus parameters."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from phydeme.coalescent.model.migration_model import MigrationModel, Parameter
from phydeme.coalescent.model.model_spec import CoalescentModelSpec
from phydeme.coalescent.model.quantities import Quantity, evaluate_quantities
from phydeme.coalescent.summary.description import format_parameter_names
from phydeme.jit.array_types import Floats
from phydeme.mcmc.model import Arrays
from phydeme.mcmc.warning_codes import CodedWarning, WarningCode
from phydeme.phylo_likelihood.parameters import compute_reported_values, count_role_coordinates
from phydeme.text_formatting import escape_spreadsheet_formula, format_name_list, format_number

MAX_BOUND_FRACTION = 0.02  # a larger fraction of draws near a prior's bound indicates truncation
MIN_CDF_DISTANCE = 0.12  # a posterior whose CDF is everywhere closer to its prior's is uninformative
SUMMARY_COLUMNS = ("mean", "sd", "median", "lower95", "upper95")

LocusSummary = dict[str, dict[str, float]]


def _is_close_to_prior(parameter: Parameter, draws: Floats) -> bool:
    probabilities = np.linspace(0.05, 0.95, 19)
    posterior_cdf = (draws[:, None] < parameter.prior.compute_quantile(probabilities)).mean(axis=0)
    return bool(np.abs(posterior_cdf - probabilities).max() < MIN_CDF_DISTANCE)


def _list_truncating_bounds(parameter: Parameter, draws: Floats) -> list[str]:
    """List the sides ("upper", "lower") on which the prior's bound truncates the posterior."""
    lower_bound, upper_bound = parameter.prior.create_record()[["low", "high"]].item()
    margin = min(upper_bound - lower_bound, upper_bound) / 20
    sides = []
    if upper_bound < np.inf and np.mean(draws > upper_bound - margin) > MAX_BOUND_FRACTION:
        sides.append("upper")
    if np.mean(draws < lower_bound + min(margin, lower_bound / 10)) > MAX_BOUND_FRACTION:
        sides.append("lower")
    return sides


def list_prior_warnings(
    migration_model: MigrationModel, values: Floats, has_only_snps: bool
) -> list[CodedWarning]:
    """List warnings for the parameters in `values[draw, parameter]` whose posterior the prior dominates.

    With `has_only_snps` only 4Nm is checked, since the data do not identify the scale of the others.
    """
    warnings, uninformed_names = [], []
    for parameter, draws in zip(migration_model.parameters, values.T, strict=True):
        if not parameter.is_free or parameter.kind == "smoothing":
            continue
        if has_only_snps and parameter.kind != "4Nm":
            continue
        name = format_parameter_names(migration_model, parameter)
        if parameter.epoch_index is None and _is_close_to_prior(parameter, draws):
            uninformed_names.append(name)
        warnings += [
            CodedWarning(
                WarningCode.POSTERIOR_AT_PRIOR_BOUND,
                f"The posterior of {name} presses on the {side} bound of its prior, {parameter.prior}. "
                "The estimate depends on that bound: widen it, or leave the prior at its default.",
            )
            for side in _list_truncating_bounds(parameter, draws)
        ]
    if uninformed_names:
        warnings.append(
            CodedWarning(
                WarningCode.POSTERIOR_MATCHES_PRIOR,
                f"The data say little about {format_name_list(uninformed_names, 12)}: "
                "the posterior is hardly different from the prior. "
                "More loci or a model with fewer parameters would help.",
            )
        )
    return warnings


def summarize_trajectories(
    migration_model: MigrationModel,
    quantities: Sequence[Quantity],
    values: Floats,
    coalescence_counts: Floats,
) -> dict[str, dict[str, list[Any]]]:
    """Summarize the quantities that vary over epochs. `coalescence_counts[epoch, deme]` sums over loci.

    An epoch's value is "informed" if it differs from its prior, and not only through smoothing: at least one
    coalescence must be expected in that epoch, and for a theta also in its populations.
    """
    summaries: dict[str, dict[str, list[Any]]] = {}
    for quantity, draws in zip(quantities, evaluate_quantities(list(quantities), values).T, strict=True):
        if quantity.epoch_index is None:
            continue
        parameter = migration_model.parameters[quantity.parameter_index]
        counts = coalescence_counts[quantity.epoch_index]
        if parameter.kind == "theta":
            counts = counts[[deme for deme, _ in parameter.matrix_entries]]
        is_informed = counts.sum() >= 1 and not _is_close_to_prior(
            parameter, values[:, quantity.parameter_index]
        )
        row = (*np.quantile(draws, [0.5, 0.025, 0.975]).tolist(), bool(is_informed))
        trajectory = summaries.setdefault(quantity.name.rpartition("@")[0], {})
        for key, value in zip(("median", "lower95", "upper95", "informed"), row, strict=True):
            trajectory.setdefault(key, []).append(value)
    return summaries


def format_time_lines(time_summary: Mapping[str, Any]) -> list[str]:
    min_time, max_time = map(format_number, time_summary["reflects"])
    ancestor, unit = time_summary["ancestor"], time_summary["unit"]
    location_clause = ""
    if len(ancestor["populations"]) > 1:
        population, probability = max(ancestor["populations"].items(), key=lambda item: item[1])
        location_clause = f", most often in {population} ({probability:.0%})"
    return [
        f"The estimates mostly reflect the time from {min_time} to {max_time} {unit} ago.",
        (
            f"A locus' common ancestor lived about {format_number(ancestor['median'])} "
            f"{unit} ago{location_clause}."
        ),
    ]


def format_epoch_lines(epoch_summary: Mapping[str, Any]) -> list[str]:
    uninformed_names = [
        f"{name}@{epoch_index}"
        for name, trajectory in epoch_summary["trajectories"].items()
        for epoch_index, is_informed in enumerate(trajectory["informed"])
        if not is_informed and name.startswith(("theta", "M"))
    ]
    boundaries = ", ".join(map(format_number, epoch_summary["boundaries"]))
    lines = [f"Epochs meet at {boundaries} {epoch_summary['unit']} ago."]
    if uninformed_names:
        lines.append(f"The data say little or nothing about {format_name_list(uninformed_names, 12)}.")
    return lines


def summarize_locus_mutation(spec: CoalescentModelSpec, pooled_draws: Arrays) -> dict[str, LocusSummary]:
    """Summarize the free substitution parameters and the estimated rate of each locus that has any."""
    summaries = {}
    for locus_index, locus in enumerate(spec.loci):
        names = list(locus.model.free_parameter_names)
        columns = []
        if names:
            coordinates = pooled_draws["coordinates"][
                :, locus_index, : sum(count_role_coordinates(locus.model))
            ]
            columns.append(compute_reported_values(locus.model, coordinates.astype(float)))
        if spec.rate_prior:
            names.append("locus_rate")
            columns.append(pooled_draws["locus_rates"][:, locus_index, None])
        if names:
            summaries[locus.name] = summarize_locus(names, np.concatenate(columns, axis=1))
    return summaries


def summarize_locus(names: Sequence[str], values: Floats) -> LocusSummary:
    """Compute SUMMARY_COLUMNS from `values[draw, parameter]`, with an equal-tailed interval."""
    columns = values.mean(axis=0), values.std(axis=0), *np.quantile(values, [0.5, 0.025, 0.975], axis=0)
    rows = np.transpose(columns).tolist()
    return {name: dict(zip(SUMMARY_COLUMNS, row, strict=True)) for name, row in zip(names, rows, strict=True)}


def format_locus_table(summaries: Mapping[str, LocusSummary]) -> str:
    """Format `summaries` as TSV, with a row per locus and parameter."""
    rows = [["locus", "parameter", *SUMMARY_COLUMNS]]
    for locus_name, summary in summaries.items():
        locus_label = escape_spreadsheet_formula(" ".join(locus_name.split()))
        for name, statistics in summary.items():
            rows.append([locus_label, name, *(f"{statistics[column]:.6g}" for column in SUMMARY_COLUMNS)])
    return "".join("\t".join(row) + "\n" for row in rows)
