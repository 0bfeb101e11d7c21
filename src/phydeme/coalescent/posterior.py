"""The joint posterior of population sizes, migration rates and the genealogies of all loci."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from phydeme.coalescent.chain.coalescent_chain import CoalescentChain, Tuning
from phydeme.coalescent.chain.initial_state import compute_genealogy_bytes
from phydeme.coalescent.model.costs import estimate_locus_costs, estimate_migration_cost_factor
from phydeme.coalescent.model.epochs import select_reporting_unit
from phydeme.coalescent.model.model_spec import CoalescentModelSpec
from phydeme.coalescent.model.quantities import evaluate_quantities, list_quantities
from phydeme.coalescent.moves.parameter_and_histories import adapt_weight
from phydeme.coalescent.moves.table import MOVE_TABLE, MoveSpec
from phydeme.coalescent.mutation.marker_data import compute_marker_data_bytes
from phydeme.coalescent.summary.data_warnings import describe_data_warnings, list_warnings
from phydeme.coalescent.summary.description import describe_model_spec
from phydeme.coalescent.summary.event_times import count_coalescences_by_epoch, describe_times
from phydeme.coalescent.summary.genealogy_export import (
    GENEALOGY_FILE_HEADER,
    LOCI_PER_DRAW,
    format_genealogy_lines,
    pack_genealogy,
)
from phydeme.coalescent.summary.population_summary import (
    format_epoch_lines,
    format_locus_table,
    format_time_lines,
    summarize_locus_mutation,
    summarize_trajectories,
)
from phydeme.config.options import Analysis
from phydeme.config.time_settings import TimeUnits
from phydeme.jit.array_types import Floats
from phydeme.mcmc.diagnostics import compute_ess, create_min_size_criterion
from phydeme.mcmc.model import Arrays, Chain, ConvergenceCriterion, Model, ModelSummary, TraceFile
from phydeme.mcmc.moves import apply_move_settings, create_move_records, get_move, validate_move_weights
from phydeme.mcmc.warning_codes import prepend_warnings
from phydeme.phylo_likelihood.parameters import count_role_coordinates

MIN_ROUND_COST = 1000  # nominal microseconds; the Python overhead of a round is about 60
LONG_STEP_COST = 100_000  # from this cost on a round is a single step, so that the run can stop promptly
MONITORED_LOCUS_COUNT = 7


@dataclass(frozen=True, kw_only=True)
class PosteriorSettings:
    """The coalescent options that affect sampling and reporting, but not the posterior distribution."""

    parameter_sampler: str
    should_record_genealogies: bool
    time_units: TimeUnits
    ploidy: int  # for Ne


class _RecordingChain(CoalescentChain):
    """A chain whose draws include the genealogies of up to LOCI_PER_DRAW consecutive loci."""

    def copy_draw(self) -> Arrays:
        locus_count = len(self.spec.loci)
        first_index = (
            int(self.population_parameters.rng_state[0]) % locus_count if locus_count > LOCI_PER_DRAW else 0
        )
        offsets = range(min(locus_count, LOCI_PER_DRAW))
        locus_indices = sorted((first_index + offset) % locus_count for offset in offsets)
        genealogies = [pack_genealogy(index, *self.get_genealogy(index)) for index in locus_indices]
        return super().copy_draw() | {"genealogies": np.array(genealogies)}


class CoalescentPosterior(Model):
    """The posterior of a model spec: that of an entire analysis, or of a subset such as one locus.

    `analysis` supplies only the sampler options that all kinds of analysis have.
    """

    min_warm_up_stage_length = 64  # short, because there is little to tune and burn-in follows
    max_tuning_stage_length = 256

    def __init__(self, analysis: Analysis, spec: CoalescentModelSpec, settings: PosteriorSettings):
        self.analysis = analysis
        self.spec = spec
        self.settings = settings
        migration_model = spec.migration_model
        quantities = list_quantities(migration_model, settings.time_units.mutation_rate, settings.ploidy)
        self.variable_quantities = [
            quantity for quantity in quantities if quantity.is_variable(migration_model)
        ]
        self._fixed_quantities = [
            quantity for quantity in quantities if not quantity.is_variable(migration_model)
        ]
        self.parameter_names = tuple(quantity.name for quantity in self.variable_quantities)
        move_spec = MoveSpec(spec, settings.parameter_sampler)
        self.default_moves = create_move_records(MOVE_TABLE, move_spec)
        validate_move_weights(MOVE_TABLE, move_spec, self.create_initial_tuning().moves, move_spec.free_parts)
        step_cost = sum(estimate_locus_costs(spec)) + len(migration_model.parameters) / 4
        min_step_count = 4 if step_cost < LONG_STEP_COST else 1
        self.steps_per_round = max(math.ceil(MIN_ROUND_COST / step_cost), min_step_count)
        self.round_cost = self.steps_per_round * step_cost * estimate_migration_cost_factor(spec)
        self.chain_bytes = compute_marker_data_bytes(spec) + compute_genealogy_bytes(spec)

    def describe(self) -> list[str]:
        lines = describe_model_spec(self.spec)
        if not self.analysis.prior_only:
            lines += describe_data_warnings(self.spec)
        return lines

    def create_chain(self, seed: np.random.SeedSequence) -> Chain:
        if self.settings.should_record_genealogies:
            return _RecordingChain(self.spec, seed)
        return CoalescentChain(self.spec, seed)

    def create_initial_tuning(self) -> Tuning:
        return Tuning(apply_move_settings(self.default_moves, self.analysis.moves))

    def tune_proposals(
        self,
        tuning: Tuning,
        temperature_index: int,
        inverse_temperatures: Sequence[float],
        history: Sequence[Arrays],
    ) -> Tuning:
        moves = tuning.moves.copy()
        adapt_weight(get_move(moves, "joint"), get_move(self.default_moves, "joint")["weight"])
        return Tuning(moves)

    def compute_parameter_values(self, draws: Arrays) -> Floats:
        return evaluate_quantities(self.variable_quantities, draws["values"])

    def compute_convergence_criteria(self, draws: Arrays, ess: float) -> list[ConvergenceCriterion]:
        """Require a quarter of `ess` for each per-locus parameter, as the median over a subset of loci."""
        parameter_counts = np.array([sum(count_role_coordinates(locus.model)) for locus in self.spec.loci])
        locus_indices_by_key = {
            "coordinates": np.flatnonzero(parameter_counts == parameter_counts.max()),
            "locus_rates": np.arange(len(parameter_counts)),
        }
        median_sizes = []
        for key, locus_indices in locus_indices_by_key.items():
            if key not in draws:
                continue
            locus_draws = draws[key][:, :, locus_indices[:MONITORED_LOCUS_COUNT]]
            for traces in np.moveaxis(locus_draws.reshape(*locus_draws.shape[:3], -1), 3, 0):
                median_sizes.append(np.median([compute_ess(trace) for trace in np.moveaxis(traces, 2, 0)]))
        if not median_sizes:
            return []
        recommendation = "The mutation parameters of the loci have too few effective draws."
        return [create_min_size_criterion("locus_ess", float(min(median_sizes)), ess / 4, recommendation)]

    def get_revisions(self) -> dict[str, str]:
        if not any(locus.is_brownian_requested and locus.has_data for locus in self.spec.loci):
            return {}
        return {
            "stepwise_for_brownian": "the draws are from the Brownian approximation, which underestimates "
            "theta and has been replaced by the exact stepwise model"
        }

    def get_trace_files(self) -> dict[str, TraceFile]:
        if not self.settings.should_record_genealogies:
            return {}
        return {
            "genealogies.tsv": TraceFile(GENEALOGY_FILE_HEADER, partial(format_genealogy_lines, self.spec))
        }

    def summarize_draws(self, draws: Arrays) -> ModelSummary:
        spec = self.spec
        migration_model = spec.migration_model
        pooled_draws = {name: array.reshape(-1, *array.shape[2:]) for name, array in draws.items()}
        values = pooled_draws["values"]
        model_summary = ModelSummary({"populations": list(migration_model.populations)})
        model_summary.summary["priors"] = {
            name: str(parameter.prior)
            for parameter in migration_model.parameters
            for name in migration_model.format_names(parameter)
        }
        if self._fixed_quantities:
            fixed_names = [quantity.name for quantity in self._fixed_quantities]
            fixed_values = evaluate_quantities(self._fixed_quantities, values[0]).tolist()
            model_summary.summary["fixed"] = dict(zip(fixed_names, fixed_values, strict=True))
        if not self.analysis.prior_only:
            traces = dict(
                zip(self.parameter_names, self.compute_parameter_values(pooled_draws).T, strict=True)
            )
            prepend_warnings(model_summary, list_warnings(spec, values, traces))
        if pooled_draws["events"]["weight"].any():
            self._add_event_times(model_summary, pooled_draws)
        if locus_summaries := summarize_locus_mutation(spec, pooled_draws):
            model_summary.summary["locus_mutation"] = locus_summaries
            model_summary.files["locus_mutation.tsv"] = format_locus_table(locus_summaries)
        return model_summary

    def _add_event_times(self, model_summary: ModelSummary, pooled_draws: Arrays) -> None:
        migration_model = self.spec.migration_model
        unit, mutations_per_unit = select_reporting_unit(self.settings.time_units, self.spec.loci)
        events, values = pooled_draws["events"], pooled_draws["values"]
        if migration_model.parameters[-1].kind == "clock":  # the rate differs between draws
            unit = str(self.settings.time_units.date_unit)
            mutations_per_unit = float(np.median(values[:, -1]))
            events = events.copy()
            events["time"] *= mutations_per_unit / values[:, -1, None, None]
        model_summary.summary["times"] = describe_times(migration_model, events, unit, mutations_per_unit)
        model_summary.lines += format_time_lines(model_summary.summary["times"])
        if migration_model.boundaries:
            counts_per_locus = count_coalescences_by_epoch(migration_model, pooled_draws["events"])
            coalescence_counts = counts_per_locus * len(self.spec.loci)
            model_summary.summary["epochs"] = {
                "unit": unit,
                "boundaries": [time / mutations_per_unit for time in migration_model.boundaries],
                "trajectories": summarize_trajectories(
                    migration_model, self.variable_quantities, values, coalescence_counts
                ),
            }
            model_summary.lines += format_epoch_lines(model_summary.summary["epochs"])
