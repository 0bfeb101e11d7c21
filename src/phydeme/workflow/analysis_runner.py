"""Running the tasks of one analysis in sequence, and writing its checkpoints and result."""

import copy
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from phydeme.cancellation import CancelledError
from phydeme.config.options import Analysis
from phydeme.config.sampler_settings import SamplerSettings
from phydeme.data.stored import Data, compute_data_digest
from phydeme.errors import InputError
from phydeme.mcmc.checkpoints.file_format import CheckpointData, read_checkpoint, write_checkpoint
from phydeme.mcmc.checkpoints.validation import add_checksum, pop_checksum, report_corruption, validate_tasks
from phydeme.mcmc.distributed.cluster import Cluster
from phydeme.mcmc.model import Arrays, ModelSummary, SamplingTask, Task
from phydeme.mcmc.random import derive_child_seed
from phydeme.mcmc.sampler import get_initial_inverse_temperatures
from phydeme.report.text import format_summary
from phydeme.results.result import Result
from phydeme.results.storage.file_names import CHECKPOINT, SUMMARY, FileContent, Files
from phydeme.results.storage.writing import write_files
from phydeme.results.summary import build_summary
from phydeme.results.summary_files import read_summary, write_result
from phydeme.results.traces import TraceWriter
from phydeme.workflow.checkpoint_identity import CheckpointIdentity, require_legacy_match
from phydeme.workflow.model_factory import build_model, start_sampling

SAMPLER_TASK_NAME = "sampler"
# Bounds on the interval between checkpoints. Within them, writing checkpoints takes 2% of the run time.
CHECKPOINT_SECONDS = (1, 45)


class AnalysisRunner:
    """Runs one analysis in `directory`. The constructor validates it, and neither compiles nor writes."""

    def __init__(self, directory: Path, analysis: Analysis, data: Data):
        self.directory = directory
        self.analysis = analysis
        self.digest = compute_data_digest(data)
        # The model is pickled for the workers, so it must not refer to the executor.
        self.model = build_model(replace(analysis, executor=None), data)
        self.sampler_settings = SamplerSettings.from_analysis(analysis)
        chain_count = len(get_initial_inverse_temperatures(self.model, self.sampler_settings))
        self.memory_bytes = self.model.chain_bytes * chain_count * analysis.runs
        self.task_factories = self.model.get_task_factories()
        self.checkpoint: CheckpointData = {
            "tasks": {},
            "seconds": 0.0,
            "pending": list(self.task_factories),
            "revisions": list(self.model.get_revisions()),
        }
        self.trace_writer = TraceWriter(directory, self.model, analysis.seed)
        self.task_name = SAMPLER_TASK_NAME
        self.task: Task | None = None
        self.is_finished = False
        self.retained_draws: Arrays = {}
        self._initial_checkpoint: CheckpointData | None = None  # of a new task, until a checkpoint is written
        self.seconds_until_checkpoint: float = CHECKPOINT_SECONDS[0]
        self.write_checkpoint_files: Callable[[Files], None] = partial(write_files, directory)

    def set_identity(self, identity: CheckpointIdentity) -> None:
        self.checkpoint["identity"] = identity.to_dict()

    def load_checkpoint(self, identity: CheckpointIdentity) -> bool:
        """Load the checkpoint, which must be intact and match `identity`. Return whether it exists."""
        path = self.directory / CHECKPOINT
        has_checkpoint = path.exists()
        if has_checkpoint:
            with report_corruption(path):
                self._read_and_validate_checkpoint(path, identity)
        elif any((self.directory / name).exists() for name in (SUMMARY, "run1.p", "run2.p")):
            raise InputError(
                "the checkpoint is missing, and a restart would overwrite the results in this directory. "
                "Restore it, or repeat the analysis with `phydeme run` and another --out.",
                file=path,
            )
        self.set_identity(identity)
        return has_checkpoint

    def _read_and_validate_checkpoint(self, path: Path, identity: CheckpointIdentity) -> None:
        self.checkpoint = read_checkpoint(path)
        has_checksum = pop_checksum(self.checkpoint)
        for key, reason in self.model.get_revisions().items():
            if key not in self.checkpoint.get("revisions", ()):
                raise InputError(
                    f"{reason}. This result can be loaded, exported and compared, but not resumed or "
                    "summarized again. Run the analysis again, with another --out.",
                    file=self.directory,
                )
        if "identity" in self.checkpoint:
            identity.require_match(self.checkpoint["identity"], path)
        elif (self.directory / SUMMARY).exists():
            summary = read_summary(self.directory, "setup", "data_digest")
            digest = self.digest + self.model.data_variant
            require_legacy_match(summary, digest, self.model.describe(), self.directory)
        validate_tasks(self.checkpoint, list(self.task_factories), self.analysis.runs)
        self.model.validate_checkpoint(self.checkpoint["tasks"])
        if not has_checksum:
            self._build_model_summary()  # reads the remaining keys inside `report_corruption`

    def prepare_task(self, cluster: Cluster) -> None:
        """Create the next task. This may compile kernels, so it is separate from `advance_task`."""
        if self.task is not None or self.is_finished:
            return
        task_index = [SAMPLER_TASK_NAME, *self.task_factories].index(self.task_name)
        seed = derive_child_seed(np.random.SeedSequence(self.analysis.seed), task_index)
        is_sampler = self.task_name == SAMPLER_TASK_NAME
        task: Task
        if is_sampler:
            task = start_sampling(self.model, self.sampler_settings, seed, cluster)
        else:
            task = self.task_factories[self.task_name](self.retained_draws, seed)
        if self.task_name in self.checkpoint["tasks"]:
            with report_corruption(self.directory / CHECKPOINT):
                task.load(self.checkpoint["tasks"][self.task_name])
        if is_sampler and not task.is_finished:  # new draws invalidate the later tasks
            self.checkpoint["tasks"] = {}
            self.checkpoint["pending"] = list(self.task_factories)
        if self.task_name not in self.checkpoint["tasks"]:
            task_states = self.checkpoint["tasks"] | {self.task_name: task.save()}
            self._initial_checkpoint = copy.deepcopy(self.checkpoint | {"tasks": task_states})
        self.task = task

    def _discard_task(self) -> None:
        """Roll back to the latest checkpoint. `self.checkpoint` is stale: it shares the task's arrays."""
        self.task = None
        if self._initial_checkpoint is None:
            self.checkpoint = read_checkpoint(self.directory / CHECKPOINT)
            pop_checksum(self.checkpoint)
        else:
            self.checkpoint = self._initial_checkpoint
            self._write_checkpoint({})

    def _write_checkpoint(self, trace_files: Files) -> None:
        files: dict[str, FileContent] = {
            CHECKPOINT: lambda file: write_checkpoint(file, add_checksum(self.checkpoint))
        }
        self.write_checkpoint_files(files | dict(trace_files))
        self._initial_checkpoint = None

    def advance_task(self, worker_count: int, should_continue: Callable[[], bool]) -> None:
        """Advance the prepared task while `should_continue()` is true. If it finishes, select the next."""
        try:
            self._advance_and_checkpoint(worker_count, should_continue)
        except CancelledError:
            self._discard_task()
            raise
        except Exception:
            self.task = None  # its state is inconsistent, and must not reach a checkpoint
            raise

    def _advance_and_checkpoint(self, worker_count: int, should_continue: Callable[[], bool]) -> None:
        assert self.task is not None
        while not self.task.is_finished and should_continue():
            start_time = time.monotonic()
            self.task.advance(worker_count)
            elapsed_seconds = time.monotonic() - start_time
            self.checkpoint["seconds"] += elapsed_seconds
            self.seconds_until_checkpoint -= elapsed_seconds
        if self.task.is_finished or self.seconds_until_checkpoint <= 0:
            self.save_checkpoint()
        if not self.task.is_finished:
            return
        pending_task_names = self.checkpoint["pending"]
        if isinstance(self.task, SamplingTask) and pending_task_names:
            self.retained_draws = self.task.get_retained_draws()
            # Written now, so that the posterior summary is available even if a later task fails.
            self.write_summaries(report=False)
        self.task = None
        if pending_task_names:
            self.task_name = pending_task_names[0]
        else:
            self.is_finished = True

    def save_checkpoint(self) -> None:
        """Write the checkpoint and the trace files of the current task, if there is one."""
        if self.task is None:
            return
        start_time = time.monotonic()
        self.checkpoint["tasks"][self.task_name] = self.task.save()
        if self.task.is_finished and self.task_name in self.checkpoint["pending"]:
            self.checkpoint["pending"].remove(self.task_name)
        trace_files: Files = {}
        if isinstance(self.task, SamplingTask):
            trace_files = self.trace_writer.prepare_update(*self.task.get_traces())
        self._write_checkpoint(trace_files)
        write_seconds = time.monotonic() - start_time
        self.seconds_until_checkpoint = float(np.clip(50 * write_seconds, *CHECKPOINT_SECONDS))

    def _build_model_summary(self) -> ModelSummary:
        model_summary = build_summary(self.model, self.analysis, self.checkpoint)
        model_summary.summary["data_digest"] = self.digest + self.model.data_variant
        return model_summary

    def write_summaries(self, report: bool) -> Result:
        """Summarize the checkpoint and write the summary files, with report.html if `report` is true."""
        model_summary = self._build_model_summary()
        full_text = format_summary(model_summary.summary, model_summary.lines, is_brief=False)
        brief_text = format_summary(model_summary.summary, model_summary.lines, is_brief=True)
        return write_result(self.directory, model_summary, full_text, brief_text, report)
