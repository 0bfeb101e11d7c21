"""Effective sample size, R-hat, and the model-independent part of the stop rule."""

import math
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from phydeme.jit.array_types import Floats
from phydeme.mcmc.draws import select_draws, split_single_run
from phydeme.mcmc.model import Arrays, ConvergenceCriterion, Model

MIN_DRAW_COUNT = 16  # per run, for any estimate
BURN_IN_FRACTIONS = (0.1, 0.25, 0.5)

Statistic = TypeVar("Statistic")


def import_arviz_statistics() -> Any:
    """Import ArviZ's array functions. The import takes nearly a second, so it is deferred."""
    from arviz_stats.base import array_stats

    return array_stats


def compute_ess(trace: Floats, method: str = "bulk") -> float:
    """Compute the ESS of `trace[run, draw]`. It is 0 for constant runs, where ArviZ gives the draw count."""
    if not np.ptp(trace, axis=1).any():
        return 0.0
    return float(np.nan_to_num(import_arviz_statistics().ess(trace, method=method)))


def compute_rhat(trace: Floats) -> float:
    """Compute the rank-normalised split R-hat of `trace[run, draw]`."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(np.nan_to_num(import_arviz_statistics().rhat(trace), nan=math.inf, posinf=math.inf))


def map_distinct_traces(
    compute_statistic: Callable[[Floats], Statistic], traces: Mapping[str, Floats]
) -> dict[str, Statistic]:
    """Call `compute_statistic` once per distinct trace: tied parameters have identical traces."""
    cache: dict[bytes, Statistic] = {}
    statistics = {}
    for name, trace in traces.items():
        key = trace.tobytes()
        if key not in cache:
            cache[key] = compute_statistic(trace)
        statistics[name] = cache[key]
    return statistics


def create_max_error_criterion(
    name: str, value: float, limit: float, recommendation: str
) -> ConvergenceCriterion:
    """Create the criterion `value <= limit`, for an error that falls as the square root of the run length."""
    return ConvergenceCriterion(name, value, limit, (value / limit) ** 2, recommendation)


def create_min_size_criterion(
    name: str, value: float, limit: float, recommendation: str
) -> ConvergenceCriterion:
    """Create the criterion `value >= limit`, for a sample size that is proportional to the run length."""
    return ConvergenceCriterion(name, value, limit, limit / value if value else math.inf, recommendation)


def _collect_monitored_traces(model: Model, draws: Arrays) -> dict[str, Floats]:
    """Return the trace of every parameter, and that of the log likelihood unless it is constant."""
    traces = dict(
        zip(model.parameter_names, np.moveaxis(model.compute_parameter_values(draws), -1, 0), strict=True)
    )
    if np.ptp(draws["log_likelihood"]) > 0:
        traces["log_likelihood"] = draws["log_likelihood"]
    return traces


def create_ess_criterion(ess_by_name: Mapping[str, float], target_ess: float) -> ConvergenceCriterion:
    name = min(ess_by_name, key=ess_by_name.__getitem__)
    min_ess = ess_by_name[name]
    recommendation = f"The smallest effective sample size is {min_ess:.0f} of {target_ess:.0f}, for {name}."
    if min_ess < np.median(list(ess_by_name.values())) / 5:
        recommendation += (
            " It mixes far worse than the rest: if the data say little about it, a tighter prior would help."
        )
    return create_min_size_criterion("smallest_ess", min_ess, target_ess, recommendation)


def compute_trace_criteria(traces: Mapping[str, Floats], target_ess: float) -> list[ConvergenceCriterion]:
    if not traces:
        return []
    ess_by_name = map_distinct_traces(compute_ess, traces)
    rhat_by_name = map_distinct_traces(compute_rhat, traces)
    name = max(rhat_by_name, key=rhat_by_name.__getitem__)
    max_rhat = rhat_by_name[name]
    # Even for converged runs, R-hat exceeds 1 by about the run count divided by the ESS.
    tolerance = max(0.01, 2 * len(traces[name]) / target_ess)
    recommendation = f"The runs do not yet agree on {name} (R-hat {max_rhat:.3f})."
    return [
        create_ess_criterion(ess_by_name, target_ess),
        ConvergenceCriterion(
            "largest_rhat", max_rhat, 1 + tolerance, (max_rhat - 1) / tolerance, recommendation
        ),
    ]


def evaluate_stop_rule(model: Model, draws: Arrays, target_ess: float) -> list[ConvergenceCriterion]:
    """Compute all convergence criteria on `draws[run, draw]`, which exclude burn-in."""
    draw_count = draws["log_likelihood"].shape[1]
    if draw_count < MIN_DRAW_COUNT:
        return [
            create_min_size_criterion(
                "draws", draw_count, MIN_DRAW_COUNT, "There are too few draws to judge."
            )
        ]
    draws = split_single_run(draws)
    traces = _collect_monitored_traces(model, draws)
    return compute_trace_criteria(traces, target_ess) + model.compute_convergence_criteria(draws, target_ess)


def compute_required_length_ratio(criteria: list[ConvergenceCriterion]) -> float:
    """Return the factor by which the run must be lengthened. At most 1 means that it has converged."""
    return max((criterion.required_length_ratio for criterion in criteria), default=0.0)


def _has_initial_transient(trace: Floats, start: int, stop: int) -> bool:
    """Whether `trace[:start]` and `trace[start:stop]` both average over one SD below the second half."""
    second_half = trace[len(trace) // 2 :]
    threshold = second_half.mean() - second_half.std()
    return bool(0 < start < stop and max(trace[:start].mean(), trace[start:stop].mean()) < threshold)


def find_burn_in(
    model: Model, draws: Arrays, target_ess: float, fixed_fraction: float | None
) -> tuple[int, list[ConvergenceCriterion]]:
    """Return the number of draws to discard from each run, and the criteria on the remaining draws.

    More than the minimum is discarded only if a run's log likelihood was still increasing. Better criteria
    are no reason to discard more: the early draws may be the only ones from another mode.
    """
    traces = draws["log_likelihood"]
    draw_count = traces.shape[1]
    if fixed_fraction is not None:
        burn_in_count = int(fixed_fraction * draw_count)
    else:
        burn_in_count = int(BURN_IN_FRACTIONS[0] * draw_count)
        for fraction in BURN_IN_FRACTIONS[1:]:
            candidate_count = int(fraction * draw_count)
            if any(_has_initial_transient(trace, burn_in_count, candidate_count) for trace in traces):
                burn_in_count = candidate_count
    return burn_in_count, evaluate_stop_rule(model, select_draws(draws, np.s_[:, burn_in_count:]), target_ess)


def is_stationary(trace: Floats) -> bool:
    """Whether the mean of the second half of `trace` exceeds that of the first by at most its own SD."""
    first_half, second_half = np.array_split(trace, 2)
    return bool(second_half.mean() - first_half.mean() <= second_half.std())
