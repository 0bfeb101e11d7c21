"""The interface between the sampler and a model. Trees and demes each implement `Chain` and `Model`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from phydeme.data.stored_keys import declare_keys
from phydeme.mcmc.checkpoints.file_format import CheckpointData

Arrays = dict[str, NDArray[Any]]
"""Named arrays. One draw has at least "log_likelihood" and "log_prior"; the draws of a run add a leading
axis to each array, and the draws of all runs add two: [run, draw, ...]."""

Tuning = Any
"""The proposals of one temperature: a NamedTuple of arrays (or of such tuples), with MOVE records in its
field `moves`. It stays with the temperature when chains swap, and is checkpointed under the keys that
`declare_keys` assigns."""


class ConvergenceCriterion(NamedTuple):
    """One condition of the stop rule."""

    name: str
    value: float
    limit: float
    required_length_ratio: float  # the required run length over the current one; at most 1 once it is met
    recommendation: str  # the message for the user if the run ends without meeting it

    @property
    def summary(self) -> dict[str, Any]:
        return {"value": self.value, "limit": self.limit, "met": self.required_length_ratio <= 1}


class TraceFile(NamedTuple):
    """A file with a line for each draw of a run."""

    header: str
    format_lines: Callable[[Sequence[int], Arrays], Iterable[str]]  # from step numbers and a run's draws
    footer: str = ""


@dataclass
class ModelSummary:
    """A model's additions to the results that are common to all analyses."""

    summary: dict[str, Any] = field(default_factory=dict)  # additional keys for summary.json
    recommendations: list[str] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)  # for the final text summary
    files: dict[str, str] = field(default_factory=dict)  # text by file name
    plot_data: CheckpointData = field(default_factory=dict)  # figure data that `summary` lacks


declare_keys(
    ModelSummary,
    summary="summary",
    recommendations="advice",
    lines="lines",
    files="files",
    plot_data="plotted",
)


class Task(ABC):
    """A part of an analysis that runs in short, resumable increments: sampling, or a later computation."""

    is_finished: bool

    @abstractmethod
    def advance(self, worker_count: int) -> None:
        """Work for a fraction of a second. The result depends on neither the clock nor `worker_count`."""

    @abstractmethod
    def format_status(self) -> str:
        """Format the progress as one line."""

    @abstractmethod
    def save(self) -> CheckpointData:
        """Return the state from which `load` continues bit-identically.

        Tasks after sampling store their current `ModelSummary`, packed, under "findings".
        """

    @abstractmethod
    def load(self, checkpoint: CheckpointData) -> None:
        """Restore the state that `save` returned."""


class SamplingTask(Task):
    """The task that draws from the posterior."""

    @abstractmethod
    def get_retained_draws(self) -> Arrays:
        """Return the draws after burn-in, as [run, draw]."""

    @abstractmethod
    def get_traces(self) -> tuple[list[Arrays], int]:
        """Return each run's draws since warm-up, and the steps per draw: 0 if updates replace all draws."""


class Chain(ABC):
    """The state of one Markov chain, with its random number generators."""

    @property
    @abstractmethod
    def log_likelihood(self) -> float:
        """The cached, untempered log likelihood of the data."""

    def compute_tempered_log_density(self) -> float:
        """Return the log density that the inverse temperature multiplies.

        On a path from a reference distribution it has terms in addition to the log likelihood.
        """
        return self.log_likelihood

    def estimate_relative_cost(self) -> float:
        """Return a round's cost relative to `Model.round_cost`. Above 1 only if `refresh` changes no draw."""
        return 1.0

    @abstractmethod
    def reseed(self, seed: np.random.SeedSequence) -> None:
        """Reseed every random number generator, so that a copied chain diverges from its source."""

    @abstractmethod
    def advance(self, inverse_temperature: float, tuning: Tuning, step_count: int, worker_count: int) -> None:
        """Take steps that leave prior * likelihood**inverse_temperature invariant, for any `worker_count`."""

    @abstractmethod
    def copy_draw(self) -> Arrays:
        """Copy the values to record, with constant shapes. It is called often, so it derives nothing."""

    @abstractmethod
    def get_state(self) -> Arrays:
        """Return the arrays from which `restore` and `refresh` continue the chain bit-identically."""

    @abstractmethod
    def restore(self, state: Arrays) -> None:
        """Copy `state`, which may be that of another chain, into this chain."""

    @abstractmethod
    def refresh(self) -> float:
        """Rebuild every cache from the state. Return the expected rounding error of the log likelihood."""


class Model(ABC):
    """A posterior distribution, with its sampling parameters and its summaries."""

    parameter_names: tuple[str, ...]  # of the free parameters, which the stop rule monitors
    steps_per_round: int  # a round ends with swap proposals, and possibly a draw
    round_cost: float  # of one chain, in nominal microseconds; depends only on the problem size
    chain_bytes: int  # memory for one chain
    # The target of automatic heating, if `max_chain_count` chains can reach it.
    target_inverse_temperature: float = 1.0
    max_chain_count: int = 1
    heated_step_fraction: float = 1.0  # a heated chain's step count, as a fraction of the cold chain's
    # The length of an initial stage, in which `optimize_start` optimizes the cold chain.
    start_optimization_round_count: int = 0
    min_warm_up_stage_length: int = 256  # the minimum length of the last warm-up stage
    max_tuning_stage_length: int = 1024  # from this stage length, a stationary log likelihood ends warm-up
    data_variant: str = ""  # distinguishes models of different subsets of the data, which are not comparable
    draws_per_ess: int = 4  # the minimum number of retained draws per requested effective sample

    @abstractmethod
    def describe(self) -> list[str]:
        """Describe the data, model and priors as they were parsed, without compiling a kernel."""

    @abstractmethod
    def create_chain(self, seed: np.random.SeedSequence) -> Chain:
        """Create a refreshed chain at an overdispersed starting point."""

    @abstractmethod
    def create_initial_tuning(self) -> Tuning:
        """Create the tuning with which warm-up starts."""

    def create_sampling_task(
        self, seed: np.random.SeedSequence, cluster: Any, create_chain_sampler: Callable[[], SamplingTask]
    ) -> SamplingTask:
        """Create the task that samples the posterior.

        `create_chain_sampler` creates the generic sampler. An override may submit jobs to `cluster`, a
        `Cluster`, whose module imports this one.
        """
        return create_chain_sampler()

    def validate_checkpoint(self, tasks: CheckpointData) -> None:
        """Validate the model-specific arrays in the `tasks` of a checkpoint, within `report_corruption`."""
        return None

    def compile_kernels(self, chain: Chain) -> None:
        """Compile the kernels that sampling needs, without changing `chain`."""
        chain.advance(1.0, self.create_initial_tuning(), 0, 1)

    def optimize_start(self, chain: Chain, tuning: Tuning, round_number: int) -> Tuning:
        """Optimize `chain` before each round of the initial stage. This need not preserve the posterior."""
        return tuning

    @abstractmethod
    def tune_proposals(
        self,
        tuning: Tuning,
        temperature_index: int,
        inverse_temperatures: Sequence[float],
        history: Sequence[Arrays],
    ) -> Tuning:
        """Return an improved tuning for `inverse_temperatures[temperature_index]`.

        `history` has one run's draws of the last stage at each temperature, optionally followed by the cold
        draws of the previous stage. Step sizes adapt separately, whenever a move records its acceptance.
        """

    @abstractmethod
    def compute_parameter_values(self, draws: Arrays) -> NDArray[np.float64]:
        """Compute the values of `parameter_names`, along a new last axis."""

    def compute_convergence_criteria(self, draws: Arrays, target_ess: float) -> list[ConvergenceCriterion]:
        """Compute the model-specific convergence criteria, on the draws of all runs after burn-in."""
        return []

    def get_task_factories(self) -> dict[str, Callable[[Arrays, np.random.SeedSequence], Task]]:
        """Return a factory for each task after sampling. Each takes the retained draws and a seed."""
        return {}

    def get_revisions(self) -> dict[str, str]:
        """Changes to this posterior since version 0.1.0: the key that checkpoints store, and the reason."""
        return {}

    def get_trace_files(self) -> dict[str, TraceFile]:
        """Return the files to write beside each `runN.p`, keyed by suffix or by a name with * for the run."""
        return {}

    @abstractmethod
    def summarize_draws(self, draws: Arrays) -> ModelSummary:
        """Summarize the draws of all runs after burn-in."""
