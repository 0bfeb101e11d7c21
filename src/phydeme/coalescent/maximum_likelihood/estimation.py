"""Maximum-likelihood estimates of theta and M, their profile intervals, and the likelihood at the maximum."""

from typing import Any

import numpy as np

from phydeme.coalescent.marginal_likelihood import create_power_posterior_task
from phydeme.coalescent.maximum_likelihood.profiles import ProfileSearch
from phydeme.coalescent.model.migration_model import compute_default_median
from phydeme.coalescent.model.model_spec import CoalescentModelSpec
from phydeme.coalescent.model.nesting_form import build_nesting_form
from phydeme.coalescent.model.quantities import Quantity, evaluate_quantities
from phydeme.coalescent.posterior import CoalescentPosterior
from phydeme.data.stored_keys import pack_fields
from phydeme.jit.array_types import Floats
from phydeme.mcmc.checkpoints.file_format import CheckpointData
from phydeme.mcmc.draws import pool_runs
from phydeme.mcmc.model import Arrays, ModelSummary, Task
from phydeme.mcmc.random import derive_child_seed
from phydeme.model_selection.maximum_summary import summarize_maximum_likelihood
from phydeme.model_selection.power_posterior import PowerPosteriorSampler
from phydeme.text_formatting import format_number, format_table

TAIL_PROBABILITY = 1e-3
BOUND_TOLERANCE = 0.01  # on the log scale


def compute_search_bounds(spec: CoalescentModelSpec, values: Floats) -> Floats:
    """Return [side, parameter] bounds: those of the prior, or else beyond its quantiles and all `values`."""
    bounds = []
    for parameter, trace in zip(spec.migration_model.parameters, values.T, strict=True):
        prior = parameter.prior
        scale = (
            compute_default_median(parameter.kind, spec.diversity)
            if parameter.matrix_entries
            else prior.first_parameter
        )
        lower_quantile, upper_quantile = prior.compute_quantile(
            np.array([TAIL_PROBABILITY, 1 - TAIL_PROBABILITY])
        )
        low, high = prior.create_record()[["low", "high"]].item()
        if low == 0:
            low = max(min(lower_quantile, TAIL_PROBABILITY * scale, trace.min() / 2), 1e-12 * scale)
        if high == np.inf:
            high = max(upper_quantile, 2 * trace.max())
        bounds.append((low, high))
    return np.transpose(bounds)


class MaximumLikelihoodTask(Task):
    """Locate the maximum on the likelihood surface, then estimate its log likelihood by a power posterior."""

    def __init__(self, model: CoalescentPosterior, draws: Arrays, seed: np.random.SeedSequence):
        self.model, self.draws, self.seed = model, draws, seed
        self.is_finished = False
        spec = model.spec
        values = pool_runs(draws)["values"]
        self.quantities = model.variable_quantities
        # Row i is the unit vector of parameter i if it is free, and otherwise 0.
        self.free_basis = np.diag([float(parameter.is_free) for parameter in spec.migration_model.parameters])
        # Each theta and M has an interval, as does any quantity proportional to one or to a parameter.
        profiled_quantities = (quantity for quantity in self.quantities if quantity.theta_power <= 0)
        self.directions = list(dict.fromkeys(map(self._compute_direction, profiled_quantities)))
        signed_directions = np.reshape(
            [[np.negative(direction), direction] for direction in self.directions], (-1, len(self.free_basis))
        )
        self.log_bounds = np.log(compute_search_bounds(spec, values))
        self.search = ProfileSearch(
            spec,
            model.analysis.moves,
            np.log(values),
            self.log_bounds,
            signed_directions,
            derive_child_seed(seed, 0),
        )
        if not self.directions:
            self.search.progress.is_finished = True
            self.search.progress.is_resolved[0] = True
        self.power_posterior: PowerPosteriorSampler | None = None

    def _compute_direction(self, quantity: Quantity) -> tuple[float, ...]:
        """Compute the gradient of log `quantity` with respect to the logarithms of the free parameters."""
        basis = self.free_basis
        return tuple(basis[quantity.parameter_index] + quantity.theta_power * basis[quantity.theta_index])

    def _create_power_posterior(self) -> PowerPosteriorSampler:
        estimates = np.exp(self.search.progress.targets[0])
        return create_power_posterior_task(self.model, self.draws, derive_child_seed(self.seed, 1), estimates)

    def advance(self, worker_count: int) -> None:
        if not self.search.progress.is_finished:
            self.search.advance(worker_count)
            return
        self.power_posterior = self.power_posterior or self._create_power_posterior()
        self.power_posterior.advance(worker_count)
        self.is_finished = self.power_posterior.is_finished

    def format_status(self) -> str:
        progress = self.search.progress
        if self.power_posterior:
            return f"Maximising: the log likelihood at the maximum. {self.power_posterior.format_status()}"
        return (
            f"Maximising: round {progress.round_count + 1}, driving value {len(progress.sample_sets)} of "
            f"{len(progress.driving_values)}, {progress.is_resolved.sum()} of {len(progress.is_resolved)} "
            "points resolved"
        )

    def _summarize_interval(self, quantity: Quantity) -> dict[str, Any]:
        progress = self.search.progress
        direction = self._compute_direction(quantity)
        lower_index = 1 + 2 * self.directions.index(direction)
        endpoint_indices = (lower_index, lower_index + 1)
        target_indices = dict(zip(("estimate", "lower", "upper"), (0, *endpoint_indices), strict=True))
        values = evaluate_quantities([quantity], np.exp(progress.targets))[:, 0]
        log_extremes = np.sort(self.log_bounds * direction, axis=0).sum(axis=1)
        is_resolved = progress.is_resolved & progress.is_resolved[0]
        return {
            "profile95": [values[index] if is_resolved[index] else None for index in endpoint_indices],
            "log_likelihood_se": [
                progress.standard_errors[index] if is_resolved[index] else None for index in endpoint_indices
            ],
            "at_bound": [
                name
                for name, index in target_indices.items()
                if is_resolved[index]
                and abs(progress.targets[index] @ direction - log_extremes).min() < BOUND_TOLERANCE
            ],
        }

    def _summarize_maximum(self) -> ModelSummary:
        assert self.power_posterior is not None
        progress = self.search.progress
        likelihood = self.power_posterior.model_summary.summary["evidence"]
        names = [quantity.name for quantity in self.quantities]
        values = evaluate_quantities(self.quantities, np.exp(progress.targets[0])).tolist()
        estimates = dict(zip(names, values, strict=True))
        free_parameter_count = int(self.free_basis.sum())
        model_summary = summarize_maximum_likelihood(
            likelihood["log"],
            likelihood["se"],
            free_parameter_count,
            estimates,
            build_nesting_form(self.model.spec),
        )
        intervals = {
            quantity.name: self._summarize_interval(quantity)
            for quantity in self.quantities
            if self._compute_direction(quantity) in self.directions
        }
        model_summary.summary["maximum"] |= {
            "intervals": intervals,
            "resolved": bool(progress.is_resolved[0]),
        }
        if intervals:
            rows = [["", "maximum", "95% profile interval", "at a bound"]]
            for name, interval in intervals.items():
                endpoints = " to ".join(map(format_number, interval["profile95"]))
                rows.append(
                    [name, format_number(estimates[name]), endpoints, ", ".join(interval["at_bound"])]
                )
            model_summary.lines += format_table(rows)
        bounded_names = [name for name, interval in intervals.items() if "estimate" in interval["at_bound"]]
        unresolved_names = [name for name, interval in intervals.items() if None in interval["profile95"]]
        if bounded_names:
            model_summary.recommendations.append(
                f"The likelihood is highest at a bound of the search for {', '.join(bounded_names)}. "
                "The maximum holds only within the priors' range."
            )
        if not progress.is_resolved[0]:
            model_summary.recommendations.append(
                "The likelihood is too flat or too rough to find its peak, so the maximum is only the best "
                "value found, and there are no intervals. Narrow the priors, or fit fewer parameters."
            )
        elif unresolved_names:
            model_summary.recommendations.append(
                f"An end of the profile interval could not be resolved for {', '.join(unresolved_names)}. "
                "The likelihood is likely to be flat that way."
            )
        return model_summary

    def save(self) -> CheckpointData:
        return {
            "profiles": self.search.save(),
            "ladder": self.power_posterior.save() if self.power_posterior else None,
            "findings": pack_fields(self._summarize_maximum() if self.is_finished else ModelSummary()),
        }

    def load(self, checkpoint: CheckpointData) -> None:
        self.search.load(checkpoint["profiles"])
        if checkpoint["ladder"]:
            self.power_posterior = self._create_power_posterior()
            self.power_posterior.load(checkpoint["ladder"])
            self.is_finished = self.power_posterior.is_finished
