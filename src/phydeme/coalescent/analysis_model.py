"""The model of an entire `phydeme demes` analysis: its posterior, sampling task and follow-up tasks."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from phydeme.coalescent.checkpoint_validation import validate_deme_tasks
from phydeme.coalescent.distributed.distributed_sampler import DistributedSampler
from phydeme.coalescent.marginal_likelihood import create_power_posterior_task
from phydeme.coalescent.maximum_likelihood.estimation import MaximumLikelihoodTask
from phydeme.coalescent.model.model_spec import CoalescentModelSpec, build_model_spec
from phydeme.coalescent.posterior import CoalescentPosterior, PosteriorSettings
from phydeme.coalescent.summary.per_locus import LocusPosteriorTask
from phydeme.config.coalescent_options import DemesAnalysis
from phydeme.config.time_settings import parse_time_units
from phydeme.data.loci import Loci
from phydeme.errors import InputError
from phydeme.mcmc.checkpoints.file_format import CheckpointData
from phydeme.mcmc.distributed.cluster import Cluster
from phydeme.mcmc.model import Arrays, SamplingTask, Task

MIN_LOCUS_COUNT_FOR_ROUNDS = 8
MAX_PARAMETER_COUNT_FOR_ROUNDS = 25
MAX_PARAMETER_COUNT_FOR_MAXIMIZE = 64  # each profile needs separate driving values, at a cubic total cost
LOCUS_ESS = 200  # sufficient to detect outliers

TaskFactory = Callable[[Arrays, np.random.SeedSequence], Task]


def _count_free_parameters(spec: CoalescentModelSpec) -> int:
    return sum(parameter.is_free for parameter in spec.migration_model.parameters)


def _find_surface_incompatibility(spec: CoalescentModelSpec) -> str | None:
    """Name a feature of `spec` under which the likelihood is no product of locus means of p(G | theta, M)."""
    free_kinds = {parameter.kind for parameter in spec.migration_model.parameters if parameter.is_free}
    if spec.migration_model.boundaries:
        return "epochs"
    if spec.is_size_biased:
        return "unlinked SNPs"
    if "clock" in free_kinds:
        return "an estimated clock"
    if "marker_rate" in free_kinds:
        return "an estimated marker rate"
    return None


def _find_rounds_incompatibility(analysis: DemesAnalysis, spec: CoalescentModelSpec) -> str | None:
    """Name the first option or feature that prevents sampling the loci as independent jobs."""
    if analysis.prior_only:
        return "--prior-only"
    if (analysis.chains or 1) > 1 or analysis.temperatures is not None:
        return "heating"
    if analysis.steps is not None:
        return "--steps"
    if analysis.burn_in is not None:
        return "--burn-in"
    if analysis.genealogies:
        return "--genealogies"
    if incompatibility := _find_surface_incompatibility(spec):
        return incompatibility
    if len({locus.model.free_parameter_names for locus in spec.loci}) > 1:
        return "loci with different parameters"
    parameter_count = _count_free_parameters(spec)
    if parameter_count == 0:
        return "a model with no free theta or M"
    if parameter_count > MAX_PARAMETER_COUNT_FOR_ROUNDS:
        return f"over {MAX_PARAMETER_COUNT_FOR_ROUNDS} free parameters"
    min_locus_count = max(MIN_LOCUS_COUNT_FOR_ROUNDS, parameter_count)
    if len(spec.loci) < min_locus_count:
        return f"fewer than {min_locus_count} loci"
    return None


def _validate_maximization(spec: CoalescentModelSpec) -> None:
    parameter_count = _count_free_parameters(spec)
    if parameter_count > MAX_PARAMETER_COUNT_FOR_MAXIMIZE:
        raise InputError(
            f"--maximize takes up to {MAX_PARAMETER_COUNT_FOR_MAXIMIZE} free parameters, and this model has "
            f"{parameter_count}. Use a simpler --migration, or compare models by --evidence."
        )
    if incompatibility := _find_surface_incompatibility(spec):
        raise InputError(f"--maximize does not support {incompatibility}. Compare models by --evidence.")


class DemesModel(CoalescentPosterior):
    analysis: DemesAnalysis

    def __init__(self, analysis: DemesAnalysis, data: Loci):
        spec = build_model_spec(analysis, data)
        settings = PosteriorSettings(
            parameter_sampler=analysis.parameter_sampler,
            should_record_genealogies=analysis.genealogies,
            time_units=parse_time_units(analysis),
            ploidy=analysis.ploidy or 2,
        )
        super().__init__(analysis, spec, settings)
        if analysis.maximize:
            _validate_maximization(spec)
        self._rounds_incompatibility = _find_rounds_incompatibility(analysis, spec)

    def describe(self) -> list[str]:
        lines = super().describe()
        if self.analysis.sampling != "rounds":
            return lines
        if reason := self._rounds_incompatibility:
            return [*lines, f"Loci are sampled by the joint chain, since rounds do not suit {reason}."]
        return [*lines, "Loci are sampled in rounds."]

    def create_sampling_task(
        self, seed: np.random.SeedSequence, cluster: Cluster, create_chain_sampler: Callable[[], SamplingTask]
    ) -> SamplingTask:
        if self.analysis.sampling == "rounds" and not self._rounds_incompatibility:
            return DistributedSampler(self, seed, cluster, create_chain_sampler)
        return create_chain_sampler()

    def validate_checkpoint(self, tasks: CheckpointData) -> None:
        validate_deme_tasks(tasks, self.spec)

    def get_task_factories(self) -> dict[str, TaskFactory]:
        task_factories: dict[str, TaskFactory] = {}
        if self.analysis.evidence:
            task_factories["the evidence"] = partial(create_power_posterior_task, self)
        if self.analysis.maximize:
            task_factories["the maximum"] = partial(MaximumLikelihoodTask, self)
        if self.analysis.per_locus and self.parameter_names:
            task_factories["each locus' own posterior"] = self._create_per_locus_factory()
        return task_factories

    def _create_per_locus_factory(self) -> TaskFactory:
        analysis = replace(self.analysis, ess=min(self.analysis.ess, LOCUS_ESS), chains=1, temperatures=None)
        settings = replace(self.settings, should_record_genealogies=False)
        locus_models = {
            locus.name: CoalescentPosterior(analysis, replace(self.spec, loci=(locus,)), settings)
            for locus in self.spec.loci
        }
        return partial(LocusPosteriorTask, locus_models, analysis)
