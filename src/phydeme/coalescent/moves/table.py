"""The table of moves on genealogies and parameters. `context` gives the kernel's signature in each scope."""

import math
from dataclasses import dataclass
from functools import cached_property

from phydeme.coalescent.genealogy.parsimony import create_parsimony_workspace
from phydeme.coalescent.model.markers import LocusSpec
from phydeme.coalescent.model.model_spec import CoalescentModelSpec
from phydeme.coalescent.moves import (
    conditional,
    exchange,
    lineage,
    locus_rate,
    migration_history,
    node_time,
    parameter_and_histories,
    phase,
    relative_mutation_rate,
    restart,
    scale_times,
    scale_times_and_parameters,
    substitution,
    swap_populations,
    waiting_times,
)
from phydeme.coalescent.moves.context import GLOBAL, LOCUS, PARAMETER, ROUND
from phydeme.mcmc.moves import MoveDefinition, StepSize
from phydeme.phylo_likelihood.parameters import count_role_coordinates

GENEALOGIES, DEMOGRAPHY, SMOOTHING = "genealogies", "thetas and migration rates", "smoothing of the epochs"
SUBSTITUTION, PHASES = "substitution parameters", "phases of heterozygotes"
LOCUS_RATES, MUTATION_RATES = "loci's mutation rates", "marker rates and the clock"


@dataclass(frozen=True)
class MoveSpec:
    model_spec: CoalescentModelSpec
    parameter_sampler: str = "slice"

    def count_parameters(self, *kinds: str) -> int:
        return sum(
            parameter.is_free
            for parameter in self.model_spec.migration_model.parameters
            if parameter.kind in kinds
        )

    @property
    def locus_count(self) -> int:
        return len(self.model_spec.loci)

    @property
    def demographic_parameter_count(self) -> int:
        return self.count_parameters("theta", "M", "4Nm")

    @property
    def mutation_rate_count(self) -> int:
        return self.count_parameters("marker_rate", "clock")

    @cached_property
    def coordinate_count(self) -> int:
        """The maximum number of substitution parameters at a locus."""
        return max(sum(count_role_coordinates(locus.model)) for locus in self.model_spec.loci)

    @property
    def has_migration(self) -> bool:
        return any(parameter.kind in ("M", "4Nm") for parameter in self.model_spec.migration_model.parameters)

    @property
    def has_smoothing(self) -> bool:
        return any(parameter.kind == "smoothing" for parameter in self.model_spec.migration_model.parameters)

    @property
    def has_unphased_sites(self) -> bool:
        return any(len(locus.unphased) for locus in self.model_spec.loci)

    @property
    def should_use_exchange(self) -> bool:
        return self.model_spec.is_size_biased and self.demographic_parameter_count > 0

    @property
    def has_conditionals(self) -> bool:
        """Whether any parameter has a known conditional distribution given the genealogies."""
        return self.has_smoothing or (self.demographic_parameter_count > 0 and not self.should_use_exchange)

    @property
    def should_use_slice_sampler(self) -> bool:
        return self.has_conditionals and self.parameter_sampler == "slice"

    @property
    def history_count(self) -> int:
        """The number of migration histories per locus in a global move. Their variance sums over the loci."""
        return min(4, math.ceil(self.locus_count / 5))

    @property
    def scaling_step_size(self) -> float:
        return min(1.0, 2 / math.sqrt(sum(map(_count_internal_nodes, self.model_spec.loci))))

    @property
    def free_parts(self) -> list[str]:
        is_free = {
            GENEALOGIES: True,
            DEMOGRAPHY: self.demographic_parameter_count > 0,
            SMOOTHING: self.count_parameters("smoothing") > 0,
            SUBSTITUTION: self.coordinate_count > 0,
            PHASES: self.has_unphased_sites,
            LOCUS_RATES: self.model_spec.rate_prior is not None,
            MUTATION_RATES: self.mutation_rate_count > 0,
        }
        return [part for part in is_free if is_free[part]]


def _count_internal_nodes(locus: LocusSpec) -> int:
    return len(locus.samples) - 1


def _list_conditional_parts(spec: MoveSpec) -> tuple[str, ...]:
    return (SMOOTHING,) if spec.should_use_exchange else (DEMOGRAPHY, SMOOTHING)


# `count_units` receives a LocusSpec in the scope LOCUS, and a Parameter in the scope PARAMETER.
# The header's hazard is stale after "history", so a LOCUS move that reads it must come before that row.
MOVE_TABLE: tuple[MoveDefinition[MoveSpec], ...] = (
    MoveDefinition(
        "lineage",
        lineage.resimulate_lineages,
        LOCUS,
        weight=0.3,
        count_units=_count_internal_nodes,
        create_workspace=lambda sizes: create_parsimony_workspace(sizes.node_count, sizes.word_count),
        explored_components=(GENEALOGIES,),
    ),
    MoveDefinition(
        "slide",
        node_time.slide_nodes,
        LOCUS,
        weight=0.03,
        step_size=StepSize(0.7, 1e-4, 1.0, target_acceptance=0.4),
        count_units=_count_internal_nodes,
    ),
    MoveDefinition(
        "history",
        migration_history.redraw_history,
        LOCUS,
        weight=1.3,
        step_size=StepSize(3.0, 1.0, 64.0),
        is_applicable=lambda spec: spec.has_migration,
        create_workspace=migration_history.create_workspace,
    ),
    MoveDefinition(
        "substitution",
        substitution.step_coordinates,
        LOCUS,
        weight=lambda spec: 0.05 * spec.coordinate_count,
        step_size=StepSize(2.4, 0.01, 30.0, target_acceptance=0.4),
        is_applicable=lambda spec: spec.coordinate_count > 0,
        count_units=lambda locus: int(any(count_role_coordinates(locus.model))),
        explored_components=(SUBSTITUTION,),
    ),
    MoveDefinition(
        "phase",
        phase.flip_phases,
        LOCUS,
        weight=0.1,
        is_applicable=lambda spec: spec.has_unphased_sites,
        count_units=lambda locus: len(locus.unphased),
        explored_components=(PHASES,),
    ),
    MoveDefinition(
        "waits",
        waiting_times.redraw_waiting_times,
        LOCUS,
        weight=0.3,
        step_size=StepSize(2.0, 0.05, 3.0, target_acceptance=0.35),
    ),
    MoveDefinition(
        "stretch",
        scale_times.scale_times,
        LOCUS,
        weight=0.1,
        step_size=StepSize(1.5, 1e-3, 6.0, target_acceptance=0.4),
    ),
    MoveDefinition(
        "rate",
        locus_rate.scale_locus_rate,
        LOCUS,
        weight=0.3,
        step_size=StepSize(1.5, 1e-3, 6.0, target_acceptance=0.4),
        is_applicable=lambda spec: spec.model_spec.rate_prior is not None,
        explored_components=(LOCUS_RATES,),
    ),
    MoveDefinition(
        "scale",
        scale_times_and_parameters.scale_times_and_parameters,
        GLOBAL,
        weight=lambda spec: 0.2 / math.sqrt(spec.locus_count),
        step_size=lambda spec: StepSize(
            spec.scaling_step_size, 1e-5, 1.0 if spec.should_use_exchange else 3.0, 0.4
        ),
        is_applicable=lambda spec: spec.demographic_parameter_count > 0,
    ),
    MoveDefinition(
        "speed",
        relative_mutation_rate.scale_mutation_rate,
        GLOBAL,
        weight=lambda spec: 0.3 * spec.mutation_rate_count,
        step_size=lambda spec: StepSize(spec.scaling_step_size, 1e-5, 3.0, target_acceptance=0.4),
        is_applicable=lambda spec: spec.mutation_rate_count > 0,
        explored_components=(MUTATION_RATES,),
    ),
    MoveDefinition(
        "joint",
        parameter_and_histories.step_parameter_and_histories,
        GLOBAL,
        weight=lambda spec: min(1, 24 / spec.locus_count) / spec.history_count,
        step_size=lambda spec: StepSize(spec.history_count, 1.0, 64.0),
        is_applicable=lambda spec: spec.has_migration and spec.demographic_parameter_count > 0,
        explored_components=(DEMOGRAPHY,),
    ),
    MoveDefinition(
        "mirror",
        swap_populations.swap_populations,
        GLOBAL,
        weight=lambda spec: min(0.05, 1 / spec.locus_count),
        step_size=StepSize(1.0, 1.0, 64.0),
        is_applicable=lambda spec: spec.has_migration and spec.demographic_parameter_count > 0,
    ),
    MoveDefinition(
        "exchange",
        exchange.step_all_parameters,
        GLOBAL,
        weight=lambda spec: 0.2 * spec.demographic_parameter_count,
        step_size=lambda spec: StepSize(
            1.5 / math.sqrt(spec.demographic_parameter_count or 1), 1e-3, 30.0, 0.25
        ),
        is_applicable=lambda spec: spec.should_use_exchange,
        explored_components=(DEMOGRAPHY,),
    ),
    MoveDefinition(
        "slice",
        conditional.draw_by_slice,
        PARAMETER,
        weight=lambda spec: 0.6 if spec.has_smoothing else 0.15,
        is_applicable=lambda spec: spec.should_use_slice_sampler,
        explored_components=_list_conditional_parts,
    ),
    MoveDefinition(
        "metropolis",
        conditional.draw_by_random_walk,
        PARAMETER,
        weight=2.0,
        step_size=StepSize(2.4, 0.01, 100.0, target_acceptance=0.4),
        is_applicable=lambda spec: spec.has_conditionals and not spec.should_use_slice_sampler,
        explored_components=_list_conditional_parts,
    ),
    MoveDefinition(
        "reflect",
        conditional.draw_by_reflection,
        PARAMETER,
        weight=1.0,
        is_applicable=lambda spec: spec.should_use_slice_sampler and not spec.should_use_exchange,
        count_units=lambda parameter: int(parameter.kind != "smoothing"),
    ),
    MoveDefinition(
        "restart",
        restart.draw_from_prior,
        ROUND,
        weight=1.0,
        is_applicable=lambda spec: not spec.model_spec.has_data,
        explored_components=(GENEALOGIES, DEMOGRAPHY, SMOOTHING, MUTATION_RATES),
    ),
)
