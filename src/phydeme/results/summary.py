"""The contents of summary.json, computed from a checkpoint. Nothing here needs compiled code."""

import math
from typing import Any

import numpy as np

from phydeme.config.options import Analysis
from phydeme.data.stored_keys import pack_fields, unpack_fields
from phydeme.errors import InputError
from phydeme.jit.array_types import Floats
from phydeme.mcmc.checkpoints.file_format import CheckpointData
from phydeme.mcmc.diagnostics import (
    MIN_DRAW_COUNT,
    compute_ess,
    compute_required_length_ratio,
    compute_rhat,
    find_burn_in,
    import_arviz_statistics,
    map_distinct_traces,
)
from phydeme.mcmc.draws import select_draws, split_single_run, stack_draws
from phydeme.mcmc.model import Arrays, ConvergenceCriterion, Model, ModelSummary
from phydeme.mcmc.moves import ACCEPTANCE_RATE_RANGE, is_poorly_tuned
from phydeme.mcmc.warning_codes import WARNING_CODES_KEY, WarningCode
from phydeme.report.plot_data import LOG_LIKELIHOOD
from phydeme.version import SUMMARY_FORMAT, __version__

MIN_RETAINED_DRAW_COUNT = 4  # per run, for parameters to be summarized
MIN_SWAP_PROPOSAL_COUNT = 50  # for a swap acceptance rate to be flagged
INPUT_WARNING_PREFIX = "Warning:"  # of the notes of a reader, which data.npz stores as text


def convert_to_json_types(value: Any) -> Any:
    """Convert `value` recursively to types that strict JSON supports. Non-finite floats become None."""
    if isinstance(value, dict):
        return {key: convert_to_json_types(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [convert_to_json_types(item) for item in value]
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value


def _estimate_mode(values: Floats) -> float:
    """The maximum of a kernel density estimate, fitted on the log scale to avoid oversmoothing by a tail."""
    is_degenerate = len(np.unique(values)) < MIN_DRAW_COUNT or not np.ptp(np.quantile(values, [0.25, 0.75]))
    if is_degenerate or values.min() <= 0:
        return float(np.median(values))
    log_values = np.log(values)
    grid, density, _ = import_arviz_statistics().kde(log_values, bw="silverman")
    is_reliable = grid >= np.quantile(log_values, 0.03)  # below that, a few draws can cause a spurious peak
    return float(np.exp(grid[is_reliable][np.argmax((density * np.exp(-grid))[is_reliable])]))


def describe_parameter(trace: Floats) -> dict[str, Any]:
    """Summary statistics of `trace[run, draw]`, which has at least two runs."""
    values = trace.ravel()
    has_diagnostics = trace.shape[1] >= MIN_DRAW_COUNT // 2
    ess_of_mean = compute_ess(trace, "mean") if has_diagnostics else 0
    return {
        "mean": values.mean(),
        "sd": values.std(ddof=1),
        "median": np.median(values),
        "mode": _estimate_mode(values),
        "hpd50": import_arviz_statistics().hdi(values, 0.5),
        "hpd95": import_arviz_statistics().hdi(values, 0.95),
        "ess": compute_ess(trace) if has_diagnostics else None,
        "rhat": compute_rhat(trace) if has_diagnostics else None,
        "mcse": values.std(ddof=1) / math.sqrt(ess_of_mean) if ess_of_mean else None,
    }


def _describe_moves(run: CheckpointData) -> dict[str, dict[str, Any]]:
    """The tuning and acceptance rate of each move in the cold chain of `run`, by name."""
    return {
        record["name"].decode(): {
            "weight": record["weight"],
            "width": record["step_size"] if record["max_step_size"] else None,
            "tries": record["proposal_count"],
            "acceptance": record["accepted_count"] / record["proposal_count"]
            if record["proposal_count"]
            else None,
            "flagged": is_poorly_tuned(record),
        }
        for record in run["tunings"][0]["moves"]
    }


def _add_run_statistics(model_summary: ModelSummary, runs: list[CheckpointData]) -> None:
    model_summary.summary["runs"] = []
    flagged_rates = {}
    for run in runs:
        moves = _describe_moves(run)
        for name, move in moves.items():
            if move["flagged"]:
                flagged_rates[f"the move {name}"] = move["acceptance"]
        swap_rates = []
        for proposal_count, acceptance_sum in run["swaps"]:
            rate = acceptance_sum / proposal_count if proposal_count else math.nan
            swap_rates.append(rate)
            is_in_range = ACCEPTANCE_RATE_RANGE[0] <= rate <= ACCEPTANCE_RATE_RANGE[1]
            if proposal_count >= MIN_SWAP_PROPOSAL_COUNT and not is_in_range:
                flagged_rates["swaps between two chains"] = rate
        temperatures = [1 / inverse_temperature for inverse_temperature in run["powers"]]
        model_summary.summary["runs"].append(
            {"temperatures": temperatures, "swap_acceptance": swap_rates, "moves": moves}
        )
    for label, rate in flagged_rates.items():
        model_summary.recommendations.append(
            f"The acceptance rate of {label} is {rate:.0%}, outside 10-70%. That costs only speed."
        )


def _list_convergence_recommendations(
    criteria: list[ConvergenceCriterion], is_warm_up: bool, has_fixed_length: bool
) -> list[str]:
    if is_warm_up:
        return ["The run stopped in warm-up, so any figures are rough. Go on with `phydeme resume`."]
    failed_criteria = [criterion for criterion in criteria if criterion.required_length_ratio > 1]
    if not failed_criteria:
        return []
    failed_criteria.sort(key=lambda criterion: -criterion.required_length_ratio)
    length_ratio = failed_criteria[0].required_length_ratio
    length_text = f"about {length_ratio:.1f} times as long" if length_ratio < 100 else "far longer"
    remedy = "raise --steps, or leave it out" if has_fixed_length else "go on with `phydeme resume`"
    return [
        *(criterion.recommendation for criterion in failed_criteria[:3]),
        f"The runs need to be {length_text}: {remedy}.",
    ]


def _select_draws(sampler: CheckpointData) -> tuple[Arrays, bool]:
    """Return the draws to summarize, and whether they count as warm-up.

    While there are too few draws after warm-up, the longer of the last two stages is used.
    """
    current_draws = [run["draws"][0] for run in sampler["runs"]]
    previous_draws = [run["earlier"] for run in sampler["runs"]]
    current_count = len(current_draws[0].get("log_likelihood", ()))
    previous_count = len(previous_draws[0].get("log_likelihood", ()))
    if not sampler["position"]["stage"] and (current_count >= MIN_DRAW_COUNT or sampler["finished"]):
        return stack_draws(current_draws), False
    return stack_draws(current_draws if current_count >= previous_count else previous_draws), True


def _count_steps(position: CheckpointData, steps_per_round: int) -> tuple[int, int]:
    """The step counts of one run during and after warm-up."""
    warm_up_step_count = position["warm_up_rounds"] * steps_per_round
    current_step_count = position["rounds"] * steps_per_round
    if position["stage"]:
        return warm_up_step_count + current_step_count, 0
    return warm_up_step_count, current_step_count


def _compute_traces(model: Model, draws: Arrays) -> dict[str, Floats]:
    return dict(
        zip(model.parameter_names, np.moveaxis(model.compute_parameter_values(draws), -1, 0), strict=True)
    )


def _describe_parameters(
    model: Model, draws: Arrays, independent_diagnostics: CheckpointData | None
) -> dict[str, dict[str, Any]]:
    descriptions = map_distinct_traces(describe_parameter, _compute_traces(model, split_single_run(draws)))
    parameters = {name: dict(statistics) for name, statistics in descriptions.items()}
    if independent_diagnostics:
        for name, diagnostics in independent_diagnostics["parameters"].items():
            parameters[name] |= diagnostics | {"mcse": diagnostics["mcse"] * parameters[name]["sd"]}
    return parameters


def _merge_model_summary(target: ModelSummary, source: ModelSummary) -> None:
    codes = [*target.summary[WARNING_CODES_KEY], *source.summary.get(WARNING_CODES_KEY, ())]
    target.summary |= source.summary | {WARNING_CODES_KEY: list(dict.fromkeys(codes))}
    target.recommendations += source.recommendations
    target.lines += source.lines
    target.files |= source.files
    target.plot_data |= source.plot_data


def _move_setup_warnings(model_summary: ModelSummary) -> None:
    """Add the readers' warnings to the recommendations, and remove all warnings from `setup`."""
    setup_lines = model_summary.summary["setup"]
    warnings = [line for line in setup_lines if line.startswith(INPUT_WARNING_PREFIX)]
    if warnings:
        model_summary.recommendations += warnings
        model_summary.summary[WARNING_CODES_KEY].append(WarningCode.INPUT_WARNING.value)
    model_summary.summary["setup"] = [
        line for line in setup_lines if line not in model_summary.recommendations
    ]


def build_summary(model: Model, analysis: Analysis, checkpoint: CheckpointData) -> ModelSummary:
    sampler = checkpoint["tasks"]["sampler"]
    draws, is_warm_up = _select_draws(sampler)
    draw_count = draws["log_likelihood"].shape[1] if draws else 0
    # Independent draws do not reveal their Monte Carlo error, so the sampler stores diagnostics with them.
    independent_diagnostics = sampler.get("independent")
    burn_in = 0
    criteria: list[ConvergenceCriterion] = []
    if independent_diagnostics:
        if analysis.burn_in is not None:
            raise InputError(
                "--burn-in: this analysis was sampled by rounds, so it has no burn-in. Omit the option."
            )
        criteria = [ConvergenceCriterion(*fields) for fields in independent_diagnostics["checks"]]
    elif draw_count:
        burn_in, criteria = find_burn_in(model, draws, analysis.ess, analysis.burn_in)
    has_sampler_converged = not is_warm_up and compute_required_length_ratio(criteria) <= 1
    warm_up_step_count, step_count = _count_steps(sampler["position"], model.steps_per_round)
    model_summary = ModelSummary(
        recommendations=_list_convergence_recommendations(criteria, is_warm_up, analysis.steps is not None)
    )
    model_summary.summary = {
        "format": SUMMARY_FORMAT,
        "version": __version__,
        "analysis": analysis.KIND,
        "seed": analysis.seed,
        "converged": has_sampler_converged and not checkpoint["pending"],
        "advice": model_summary.recommendations,
        WARNING_CODES_KEY: [],
        "setup": model.describe(),
        "seconds": checkpoint["seconds"],
        "warm_up_steps": warm_up_step_count,
        "steps": step_count,
        "rows": 0 if is_warm_up else draw_count,
        "burn_in_rows": 0 if is_warm_up else burn_in,
        "diagnostics": {criterion.name: criterion.summary for criterion in criteria},
        "parameters": {},
    }
    if draw_count - burn_in >= MIN_RETAINED_DRAW_COUNT:
        retained_draws = select_draws(draws, np.s_[:, burn_in:])
        model_summary.summary["parameters"] = _describe_parameters(
            model, retained_draws, independent_diagnostics
        )
        model_summary.plot_data["traces"] = _compute_traces(model, draws) | {
            LOG_LIKELIHOOD: draws["log_likelihood"]
        }
        _merge_model_summary(model_summary, model.summarize_draws(retained_draws))
    for task in checkpoint["tasks"].values():
        if "findings" in task:  # after a fallback from rounds, it has only the key "lines"
            _merge_model_summary(
                model_summary, unpack_fields(ModelSummary, pack_fields(ModelSummary()) | task["findings"])
            )
    _move_setup_warnings(model_summary)
    model_summary.plot_data |= {
        "burn_in": int(burn_in),
        "warming": is_warm_up,
        "independent": bool(independent_diagnostics),
        "prior_only": analysis.prior_only,
        "jobs": model_summary.files.get("jobs.tsv", ""),
    }
    if has_sampler_converged:
        for task_name in checkpoint["pending"]:
            model_summary.recommendations.append(f"Not finished: {task_name}. Go on with `phydeme resume`.")
    _add_run_statistics(model_summary, sampler["runs"])
    model_summary.summary = convert_to_json_types(model_summary.summary)
    return model_summary
