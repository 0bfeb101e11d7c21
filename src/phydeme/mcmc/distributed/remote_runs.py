"""Executes each run as a cluster job. The draws are bit-identical to those of a local analysis."""

import copy

import numpy as np

from phydeme.config.sampler_settings import SamplerSettings
from phydeme.data.stored_keys import pack_fields
from phydeme.mcmc.checkpoints.file_format import CheckpointData
from phydeme.mcmc.distributed.cluster import Cluster, JobQueue
from phydeme.mcmc.model import Model
from phydeme.mcmc.run import Run
from phydeme.mcmc.sampler import Sampler

BLOCKS_PER_JOB = 20


def advance_run(
    model: Model,
    seed: np.random.SeedSequence,
    checkpoint: CheckpointData,
    rounds: range,
    rounds_per_block: int,
    draw_interval: int,
) -> CheckpointData:
    run = Run(model, seed, checkpoint["powers"])
    run.load(copy.deepcopy(checkpoint))  # an executor may pass the caller's arrays, or read-only ones
    for offset in range(0, len(rounds), rounds_per_block):
        run.advance(rounds[offset : offset + rounds_per_block], draw_interval, 1)
    return run.save()


class RemoteRuns(Sampler):
    def __init__(
        self, model: Model, settings: SamplerSettings, seed: np.random.SeedSequence, cluster: Cluster
    ):
        super().__init__(model, settings, seed)
        self.queue = JobQueue(cluster)
        # Applied once all jobs finish, so that the runs stay synchronized.
        self.job_results: dict[int, CheckpointData] = {}

    def advance(self, worker_count: int) -> None:
        rounds = self.plan_rounds(BLOCKS_PER_JOB)
        with self.queue.time_coordinator():
            if not self.queue.pending_jobs:
                for index, run in enumerate(self.runs):
                    arguments = (
                        self.model,
                        run.seed,
                        run.save(),
                        rounds,
                        self.rounds_per_block,
                        self.position.draw_interval,
                    )
                    self.queue.submit_job(index, f"run {index + 1}", advance_run, *arguments)
            self.job_results |= {index: checkpoint for index, checkpoint, _ in self.queue.collect_results()}
            if not self.queue.pending_jobs:
                for index, run in enumerate(self.runs):
                    run.load(copy.deepcopy(self.job_results.pop(index)))
                self.complete_rounds(rounds[-1], worker_count)

    def save(self) -> CheckpointData:
        return super().save() | {
            "queue": self.queue.save(),
            "findings": pack_fields(self.queue.summarize_timings()),
        }

    def load(self, checkpoint: CheckpointData) -> None:
        super().load(checkpoint)
        if "queue" in checkpoint:  # absent if the analysis started without a cluster
            self.queue.load(checkpoint["queue"])
