"""The marginal likelihood, from power posteriors between the posterior and a normalised reference.

Inverse temperatures are added in decreasing order. Each starts from the state of the previous one, at a
distance set by the SD of the log likelihood there. Then all are sampled in passes, with swaps between
neighbours, until the standard error meets its target. Intervals in which the two estimators disagree are
bisected, and sampling restarts.

A temperature stores only chain states, which any idle chain can restore. So the number of allocated chains
is independent of the number of temperatures, and temperatures are independent jobs.
"""

import copy
import math
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

import numpy as np

from phydeme.data.stored_keys import declare_keys, pack_fields, unpack_fields
from phydeme.jit.array_types import Floats
from phydeme.mcmc.checkpoints.file_format import CheckpointData
from phydeme.mcmc.draws import DrawBuffer, stack_draws
from phydeme.mcmc.model import Arrays, Chain, Model, ModelSummary, Task, Tuning
from phydeme.mcmc.moves import restore_tuning
from phydeme.mcmc.random import create_rng_state, derive_child_seed
from phydeme.mcmc.run import reset_acceptance_counts, verify_cached_likelihood
from phydeme.mcmc.sampler import BLOCK_COST
from phydeme.mcmc.tempering import propose_adjacent_swaps
from phydeme.mcmc.workers import run_in_parallel
from phydeme.model_selection.estimators import LogRatioEstimate, compute_temperature_means, estimate_log_ratio

REPLICATE_COUNT = 2  # independent, so that a chain that does not mix increases the standard error
TEMPERATURE_SPACING = 0.9  # in SDs of the log likelihood
# A target error of at least LOW_PRECISION_ERROR needs fewer temperatures, and half the passes.
LOW_PRECISION_ERROR, LOW_PRECISION_SPACING = 0.5, 1.3
MAX_RESTART_COUNT = 200  # of the warm-up at inverse temperature 1
MIN_BATCH_COUNT = 16  # each replicate retains between this number of batches and twice as many
# Without a target error, sampling reaches MIN_DEFAULT_ERROR if that costs at most MAX_PRECISE_COST. Otherwise
# it stops at MAX_DEFAULT_ERROR, or after DEFAULT_COST if that gives a lower error.
MIN_DEFAULT_ERROR, MAX_DEFAULT_ERROR = 0.03, 0.2
MAX_PRECISE_COST, DEFAULT_COST = 60e6, 15e6  # in nominal microseconds


class LogEvidenceOffset(NamedTuple):
    """The log marginal likelihood minus the log ratio of normalising constants, and its standard error."""

    log_value: float = 0.0
    standard_error: float = 0.0


@dataclass
class ReplicateChain:
    """The chain state of one replicate at one temperature."""

    state: Arrays
    tuning: Tuning
    warm_up_block_count: int = 0
    warm_up_draws: DrawBuffer = field(default_factory=DrawBuffer)  # since the last tuning update


declare_keys(
    ReplicateChain, state="state", tuning="tuning", warm_up_block_count="visits", warm_up_draws="history"
)


@dataclass
class SamplingProgress:
    next_temperature_index: int = 0  # in the current pass
    pass_count: int = 0
    passes_per_batch: int = 1
    next_check_pass: int = MIN_BATCH_COUNT
    used_seed_count: int = 0
    restart_count: int = 0  # of the warm-up at inverse temperature 1


declare_keys(
    SamplingProgress,
    next_temperature_index="cursor",
    pass_count="passes",
    passes_per_batch="passes_per_batch",
    next_check_pass="next_check",
    used_seed_count="seeds",
    restart_count="restarts",
)


class PowerPosteriorSampler(Task):
    """Samples the power posteriors of `model`, whose chains must start near the posterior.

    The density of `model` at inverse temperature 0 must be normalised. The warm-up at inverse temperature 1
    restarts while a replicate's mean log likelihood is below `min_log_likelihood`.
    """

    def __init__(
        self,
        model: Model,
        seed: np.random.SeedSequence,
        target_error: float | None,
        offset: LogEvidenceOffset,
        harmonic_mean_estimate: float,
        min_log_likelihood: float = -math.inf,
    ):
        self.model = model
        self.seed = seed
        self.target_error = target_error
        self.offset = offset
        self.harmonic_mean_estimate = harmonic_mean_estimate
        self.min_log_likelihood = min_log_likelihood
        self.is_low_precision = target_error is not None and target_error >= LOW_PRECISION_ERROR
        self.progress = SamplingProgress()
        self.is_finished = False
        self.model_summary = ModelSummary()
        self.rng_state = create_rng_state(self._create_seed())
        self.idle_chains = [model.create_chain(self._create_seed()) for _ in range(REPLICATE_COUNT)]
        # Compile the kernels before the timeout starts.
        self.idle_chains[0].advance(1.0, model.create_initial_tuning(), 0, 1)
        self.inverse_temperatures = [1.0]
        self.replicates = [  # [temperature][replicate]
            [
                ReplicateChain(copy.deepcopy(chain.get_state()), model.create_initial_tuning())
                for chain in self.idle_chains
            ]
        ]
        self.rounds_per_block = min(8, math.ceil(BLOCK_COST / model.round_cost))
        # The warm-up length is in blocks.
        self.warm_up_length = 2 * math.ceil(
            max(16, model.min_warm_up_stage_length / 8) / self.rounds_per_block
        )
        self.centers = np.zeros(1)  # the mean log likelihood in each temperature's warm-up
        self._reset_statistics()

    def _create_seed(self) -> np.random.SeedSequence:
        self.progress.used_seed_count += 1
        return derive_child_seed(self.seed, self.progress.used_seed_count)

    def _reset_statistics(self) -> None:
        self.progress = SamplingProgress(
            used_seed_count=self.progress.used_seed_count, restart_count=self.progress.restart_count
        )
        temperature_count = len(self.inverse_temperatures)
        self.batch_sums = np.zeros((REPLICATE_COUNT, 1, temperature_count, 4))
        self.latest_log_likelihoods = np.zeros((REPLICATE_COUNT, temperature_count))

    def _acquire_chain(self, state: Arrays) -> Chain:
        """Return an idle or new chain, restored to `state`. Append it to `idle_chains` after use."""
        try:
            chain = self.idle_chains.pop()
        except IndexError:
            chain = self.model.create_chain(self.seed)
        chain.restore(state)
        chain.refresh()
        return chain

    def _run_block(self, temperature_index: int, replicate: ReplicateChain, worker_count: int) -> Floats:
        """Advance `replicate` by `rounds_per_block` rounds, and return its log likelihood after each."""
        chain = self._acquire_chain(replicate.state)
        inverse_temperature = self.inverse_temperatures[temperature_index]
        log_likelihoods = []
        for _ in range(self.rounds_per_block):
            chain.advance(inverse_temperature, replicate.tuning, self.model.steps_per_round, worker_count)
            log_likelihoods.append(chain.compute_tempered_log_density())
            if replicate.warm_up_block_count < self.warm_up_length:
                replicate.warm_up_draws.append(chain.copy_draw() | {"heated": np.array(log_likelihoods[-1])})
        verify_cached_likelihood(chain)
        replicate.state = copy.deepcopy(chain.get_state())
        self.idle_chains.append(chain)
        return np.array(log_likelihoods)

    def advance(self, worker_count: int) -> None:
        for temperature_index, replicates in enumerate(self.replicates):
            if replicates[0].warm_up_block_count < self.warm_up_length:
                self._advance_warm_up(temperature_index, worker_count)
                return
        self._advance_sampling(worker_count)

    def _advance_warm_up(self, temperature_index: int, worker_count: int) -> None:
        replicates = self.replicates[temperature_index]
        for replicate in replicates:
            replicate.tuning.moves["is_adapting"] = True
        run_in_parallel(
            lambda replicate, thread_count: self._run_block(temperature_index, replicate, thread_count),
            replicates,
            worker_count,
        )
        for replicate in replicates:
            replicate.warm_up_block_count += 1
        if replicates[0].warm_up_block_count % (self.warm_up_length // 2) == 0:
            self._finish_warm_up_window(temperature_index)

    def _finish_warm_up_window(self, temperature_index: int) -> None:
        """Retune after each half of a warm-up. After the second half, add the next temperature if needed."""
        replicates = self.replicates[temperature_index]
        inverse_temperature = self.inverse_temperatures[temperature_index]
        draws = stack_draws([replicate.warm_up_draws.arrays for replicate in replicates])
        is_restartable = temperature_index == 0 and self.progress.restart_count < MAX_RESTART_COUNT
        if is_restartable and draws["log_likelihood"].mean(axis=1).min() < self.min_log_likelihood:
            self.progress.restart_count += 1
            for replicate in replicates:
                replicate.warm_up_block_count = 0
        for replicate in replicates:
            if temperature_index > 0:  # temperature 0 retains the tuning from the longer posterior run
                replicate.tuning = self.model.tune_proposals(
                    replicate.tuning, 0, [inverse_temperature], [replicate.warm_up_draws.arrays]
                )
            reset_acceptance_counts(replicate.tuning, is_adapting=False)
            replicate.warm_up_draws = DrawBuffer()
        self.centers[temperature_index] = draws["heated"].mean()
        is_complete = replicates[0].warm_up_block_count == self.warm_up_length
        is_last = temperature_index == len(self.inverse_temperatures) - 1
        if is_complete and is_last and inverse_temperature > 0:
            # The SD of the log likelihood is approximately proportional to 1 / inverse_temperature.
            spacing = LOW_PRECISION_SPACING if self.is_low_precision else TEMPERATURE_SPACING
            distance = inverse_temperature * float(draws["heated"].std()) / spacing
            next_value = inverse_temperature * distance / (distance + 1) if distance > 0.3 else 0.0
            self._insert_temperature(temperature_index + 1, next_value)

    def _insert_temperature(self, temperature_index: int, inverse_temperature: float) -> None:
        """Insert a temperature whose replicates start from those at `temperature_index - 1`."""
        replicates = []
        for source in self.replicates[temperature_index - 1]:
            chain = self._acquire_chain(source.state)
            chain.reseed(self._create_seed())
            replicates.append(ReplicateChain(copy.deepcopy(chain.get_state()), copy.deepcopy(source.tuning)))
            self.idle_chains.append(chain)
        self.inverse_temperatures.insert(temperature_index, inverse_temperature)
        self.replicates.insert(temperature_index, replicates)
        self.centers = np.insert(self.centers, temperature_index, 0.0)
        self._reset_statistics()

    def _advance_sampling(self, worker_count: int) -> None:
        inverse_temperatures = np.array(self.inverse_temperatures)
        # The number of temperatures per call does not affect the result, so it may depend on `worker_count`.
        temperature_cost = REPLICATE_COUNT * self.rounds_per_block * self.model.round_cost
        chunk_size = math.ceil(worker_count * BLOCK_COST / temperature_cost)
        start_index = self.progress.next_temperature_index
        stop_index = min(start_index + chunk_size, len(inverse_temperatures))

        def run_job(job: tuple[int, int], thread_count: int) -> None:
            temperature_index, replicate_index = job
            replicate = self.replicates[temperature_index][replicate_index]
            log_likelihoods = self._run_block(temperature_index, replicate, thread_count)
            self.batch_sums[replicate_index, -1, temperature_index] += compute_temperature_means(
                log_likelihoods - self.centers[temperature_index], inverse_temperatures, temperature_index
            )
            self.latest_log_likelihoods[replicate_index, temperature_index] = log_likelihoods[-1]

        run_in_parallel(
            run_job, list(product(range(start_index, stop_index), range(REPLICATE_COUNT))), worker_count
        )
        self.progress.next_temperature_index = stop_index % len(inverse_temperatures)
        if self.progress.next_temperature_index == 0:
            self._finish_pass()

    def _finish_pass(self) -> None:
        progress = self.progress
        progress.pass_count += 1
        for replicate_index in range(REPLICATE_COUNT):
            states = [replicates[replicate_index].state for replicates in self.replicates]
            log_likelihoods = self.latest_log_likelihoods[replicate_index].tolist()
            propose_adjacent_swaps(
                states, log_likelihoods, self.inverse_temperatures, progress.pass_count, self.rng_state
            )
            for replicates, state in zip(self.replicates, states, strict=True):
                replicates[replicate_index].state = state
        if progress.pass_count % progress.passes_per_batch:
            return
        if self.batch_sums.shape[1] == 2 * MIN_BATCH_COUNT:
            self.batch_sums = self.batch_sums[:, ::2] + self.batch_sums[:, 1::2]
            progress.passes_per_batch *= 2
        batches = self.batch_sums[:, 1:] / progress.passes_per_batch  # batch 0 is burn-in
        self.batch_sums = np.concatenate([self.batch_sums, np.zeros_like(self.batch_sums[:, :1])], axis=1)
        if progress.pass_count >= progress.next_check_pass:
            self._check_precision(
                estimate_log_ratio(np.array(self.inverse_temperatures), self.centers, batches)
            )

    def _select_target_error(self, standard_error: float) -> float:
        if self.target_error is not None:
            return self.target_error
        block_count = self.progress.pass_count * len(self.inverse_temperatures) * REPLICATE_COUNT
        cost = block_count * self.rounds_per_block * self.model.round_cost
        unit_error_cost = cost * standard_error**2
        if unit_error_cost <= MAX_PRECISE_COST * MIN_DEFAULT_ERROR**2:
            return MIN_DEFAULT_ERROR
        if cost < DEFAULT_COST:
            return min(math.sqrt(unit_error_cost / DEFAULT_COST), MAX_DEFAULT_ERROR)
        return MAX_DEFAULT_ERROR

    def _check_precision(self, estimate: LogRatioEstimate) -> None:
        """Update the summary, then finish, schedule the next check, or bisect the inaccurate intervals."""
        pass_count = self.progress.pass_count
        discretization_error = abs(estimate.thermodynamic - estimate.stepping_stone)
        error = math.hypot(estimate.standard_error, discretization_error)
        target_error = self._select_target_error(estimate.standard_error)
        max_error = math.sqrt(max(target_error**2 - self.offset.standard_error**2, target_error**2 / 4))
        min_pass_count = 0 if self.is_low_precision else 2 * MIN_BATCH_COUNT
        self.model_summary = self._summarize_estimate(estimate, math.hypot(error, self.offset.standard_error))
        self.is_finished = error <= max_error and not estimate.has_drift and pass_count >= min_pass_count
        # An error from few batches is itself uncertain, so `pass_count` at most doubles between checks.
        growth_factor = min(max(0.9 * (error / max_error) ** 2, 1.1), 2)
        self.progress.next_check_pass = max(min_pass_count, math.ceil(pass_count * growth_factor))
        max_discretization_error = max(max_error / 2, 2 * estimate.difference_standard_error)
        if not self.is_finished and discretization_error > max_discretization_error:
            interval_errors = abs(estimate.discretization_errors)
            for interval_index in np.flatnonzero(interval_errors >= interval_errors.max() / 4)[::-1].tolist():
                upper, lower = self.inverse_temperatures[interval_index : interval_index + 2]
                self._insert_temperature(interval_index + 1, math.sqrt(upper * lower) or upper / 4)

    def _summarize_estimate(self, estimate: LogRatioEstimate, standard_error: float) -> ModelSummary:
        log_evidence = estimate.stepping_stone + self.offset.log_value
        thermodynamic = estimate.thermodynamic + self.offset.log_value
        evidence = {
            "log": log_evidence,
            "se": standard_error,
            "methods": {
                "thermodynamic": thermodynamic,
                "stepping_stone": log_evidence,
                "harmonic_mean": self.harmonic_mean_estimate,
            },
            "unreliable": ["harmonic_mean"],
            "errors": {
                "monte_carlo": estimate.standard_error,
                "discretisation": abs(thermodynamic - log_evidence),
                "offset": self.offset.standard_error,
            },
            "ladder": {
                "powers": list(self.inverse_temperatures),
                "means": estimate.mean_log_likelihoods.tolist(),
                "offset": self.offset.log_value,
            },
        }
        lines = [
            f"Log evidence: {log_evidence:.2f} ± {standard_error:.2f} by stepping-stone "
            f"over {len(self.inverse_temperatures)} rungs",
            f"  (thermodynamic {thermodynamic:.2f}; harmonic mean {self.harmonic_mean_estimate:.1f}, "
            "which is unreliable).",
        ]
        summary: dict[str, object] = {"evidence": evidence}
        recommendations = []
        if self.offset.standard_error > 0.85 * (self.target_error or MAX_DEFAULT_ERROR):
            recommendations.append(
                "The posterior sample limits the evidence's precision. Resume with a higher --ess."
            )
        if self.progress.restart_count == MAX_RESTART_COUNT:
            summary["converged"] = False
            recommendations.append("The evidence's chains never reached the posterior. Do not rely on it.")
        return ModelSummary(summary, recommendations, lines)

    def format_status(self) -> str:
        status_line = f"Evidence: {len(self.inverse_temperatures)} rungs"
        evidence = self.model_summary.summary.get("evidence")
        if evidence:
            status_line += f", {evidence['log']:.2f} ± {evidence['se']:.2f}"
        return status_line

    def save(self) -> CheckpointData:
        packed_replicates = [
            [pack_fields(replicate) | {"history": replicate.warm_up_draws.arrays} for replicate in replicates]
            for replicates in self.replicates
        ]
        return {
            "finished": self.is_finished,
            "stream": self.rng_state,
            "powers": self.inverse_temperatures,
            "centres": self.centers,
            "sums": self.batch_sums,
            "latest": self.latest_log_likelihoods,
            "at": pack_fields(self.progress),
            "rungs": packed_replicates,
            "findings": pack_fields(self.model_summary),
        }

    def load(self, checkpoint: CheckpointData) -> None:
        default_tuning = self.replicates[0][0].tuning

        def unpack_replicate(packed: CheckpointData) -> ReplicateChain:
            nested_fields = {
                "tuning": restore_tuning(default_tuning, packed["tuning"]),
                "history": DrawBuffer(packed["history"]),
            }
            return unpack_fields(ReplicateChain, packed | nested_fields)

        self.is_finished = checkpoint["finished"]
        self.rng_state = checkpoint["stream"]
        self.inverse_temperatures = checkpoint["powers"]
        self.centers = checkpoint["centres"]
        self.batch_sums = checkpoint["sums"]
        self.latest_log_likelihoods = checkpoint["latest"]
        self.progress = unpack_fields(SamplingProgress, checkpoint["at"])
        self.model_summary = unpack_fields(ModelSummary, checkpoint["findings"])
        self.replicates = [[unpack_replicate(packed) for packed in row] for row in checkpoint["rungs"]]
