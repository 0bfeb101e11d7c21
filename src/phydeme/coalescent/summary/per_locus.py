"""Single-locus posteriors, from a separate analysis of each locus under the same model and priors."""

from collections.abc import Mapping

import numpy as np

from phydeme.coalescent.summary.population_summary import LocusSummary, format_locus_table, summarize_locus
from phydeme.config.options import Analysis
from phydeme.config.sampler_settings import SamplerSettings
from phydeme.data.stored_keys import pack_fields
from phydeme.mcmc.checkpoints.file_format import CheckpointData
from phydeme.mcmc.model import Arrays, Model, ModelSummary, Task
from phydeme.mcmc.random import derive_child_seed
from phydeme.mcmc.sampler import Sampler
from phydeme.mcmc.workers import run_in_parallel

MAX_ACTIVE_LOCUS_COUNT = 4  # sampled concurrently, independently of the worker count


class LocusPosteriorTask(Task):
    """Samples each locus separately, and lists the loci that are inconsistent with the joint posterior."""

    def __init__(
        self,
        models_by_locus: Mapping[str, Model],
        analysis: Analysis,
        joint_draws: Arrays,
        seed: np.random.SeedSequence,
    ):
        self.locus_names = list(models_by_locus)
        self.models = list(models_by_locus.values())
        self.analysis = analysis
        self.seed = seed
        self.joint_medians = np.median(self.models[0].compute_parameter_values(joint_draws), axis=(0, 1))
        self.active_samplers: dict[int, Sampler] = {}  # by locus index
        self.summaries: dict[str, LocusSummary] = {}
        self.outliers: dict[str, list[str]] = {}
        self.is_finished = False

    def _create_sampler(self, locus_index: int) -> Sampler:
        settings = SamplerSettings.from_analysis(self.analysis)
        return Sampler(self.models[locus_index], settings, derive_child_seed(self.seed, locus_index))

    def advance(self, worker_count: int) -> None:
        samplers = self.active_samplers
        completed_count = len(self.summaries)
        end_index = min(completed_count + MAX_ACTIVE_LOCUS_COUNT, len(self.locus_names))
        for locus_index in range(completed_count + len(samplers), end_index):
            samplers[locus_index] = self._create_sampler(locus_index)
        run_in_parallel(
            lambda sampler, thread_count: sampler.advance(thread_count), list(samplers.values()), worker_count
        )
        finished_indices = [locus_index for locus_index, sampler in samplers.items() if sampler.is_finished]
        for locus_index in finished_indices:
            self._record_summary(locus_index, samplers.pop(locus_index).get_retained_draws())
        self.is_finished = len(self.summaries) == len(self.locus_names)

    def _record_summary(self, locus_index: int, draws: Arrays) -> None:
        locus_name, model = self.locus_names[locus_index], self.models[locus_index]
        values = model.compute_parameter_values(draws).reshape(-1, len(model.parameter_names))
        self.summaries[locus_name] = summarize_locus(model.parameter_names, values)
        fractions_below_median = (values < self.joint_medians).mean(axis=0)
        self.outliers[locus_name] = [
            f"{name} {'low' if fraction > 0.5 else 'high'}"
            for name, fraction in zip(model.parameter_names, fractions_below_median, strict=True)
            if not 0.005 < fraction < 0.995
        ]

    def format_status(self) -> str:
        return f"Each locus alone: {len(self.summaries)} of {len(self.locus_names)} done"

    def save(self) -> CheckpointData:
        summaries = {name: self.summaries[name] for name in self.locus_names if name in self.summaries}
        outlier_lines = [
            f"  {name}: {', '.join(self.outliers[name])}" for name in summaries if self.outliers[name]
        ]
        heading = "Loci whose own 99% interval misses the joint median:"
        model_summary = ModelSummary(
            summary={"loci": summaries},
            lines=[heading, *outlier_lines] if outlier_lines else [f"{heading} none"],
            files={"loci.tsv": format_locus_table(summaries)},
        )
        sampler_checkpoints = [[index, sampler.save()] for index, sampler in self.active_samplers.items()]
        return {
            "findings": pack_fields(model_summary),
            "outliers": self.outliers,
            "running": sampler_checkpoints,
        }

    def load(self, checkpoint: CheckpointData) -> None:
        self.summaries = checkpoint["findings"]["summary"]["loci"]
        self.outliers = checkpoint["outliers"]
        for locus_index, sampler_checkpoint in checkpoint["running"]:
            self.active_samplers[locus_index] = self._create_sampler(locus_index)
            self.active_samplers[locus_index].load(sampler_checkpoint)
        self.is_finished = len(self.summaries) == len(self.locus_names)
