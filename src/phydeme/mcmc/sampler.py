"""The sampler: warm-up in stages of doubling length, then sampling until the stop rule is met.

Every decision depends on round counts, never on the clock or the worker count, so a seed gives the same
draws however the work is parallelized or interrupted.
"""

import math
from dataclasses import dataclass

import numpy as np

from phydeme.config.sampler_settings import SamplerSettings
from phydeme.data.stored_keys import declare_keys, pack_fields, unpack_fields
from phydeme.mcmc.checkpoints.file_format import CheckpointData
from phydeme.mcmc.diagnostics import (
    MIN_DRAW_COUNT,
    compute_required_length_ratio,
    evaluate_stop_rule,
    find_burn_in,
    import_arviz_statistics,
    is_stationary,
)
from phydeme.mcmc.draws import select_draws, stack_draws
from phydeme.mcmc.model import Arrays, ConvergenceCriterion, Model, SamplingTask
from phydeme.mcmc.moves import is_poorly_tuned
from phydeme.mcmc.random import derive_child_seed
from phydeme.mcmc.run import Run
from phydeme.mcmc.workers import count_foreground_workers, run_in_parallel, submit_background_task

FIRST_STAGE_ROUND_COUNT = 16
WARM_UP_ESS = 25  # warm-up ends when a stage meets the stop rule at this effective sample size
MAX_WARM_UP_DRAW_COUNT = 1024  # per chain and stage
BLOCK_COST = 200_000  # nominal microseconds of a run's work between checks of the clock
BLOCK_COST_PER_BYTE = 0.0005  # a lower bound by chain size: ten times the refresh at the end of a block


@dataclass
class SamplerPosition:
    """The progress that all runs have in common."""

    stage_round_count: int = FIRST_STAGE_ROUND_COUNT  # the length of this warm-up stage, or 0 after warm-up
    round_count: int = 0  # completed in this stage, or since warm-up
    draw_interval: int = 1  # rounds between draws
    warm_up_round_count: int = 0  # in completed stages
    next_check_round: int = 0  # the round after which the stop rule is evaluated next


declare_keys(
    SamplerPosition,
    stage_round_count="stage",
    round_count="rounds",
    draw_interval="interval",
    warm_up_round_count="warm_up_rounds",
    next_check_round="next_check",
)


def get_initial_inverse_temperatures(model: Model, settings: SamplerSettings) -> list[float]:
    """Return the inverse temperatures with which each run starts."""
    if settings.inverse_temperatures is not None:
        return list(settings.inverse_temperatures)
    return [0.85**index for index in range(settings.chain_count or model.max_chain_count)]


class Sampler(SamplingTask):
    def __init__(self, model: Model, settings: SamplerSettings, seed: np.random.SeedSequence):
        self.model, self.settings = model, settings
        self.position = SamplerPosition(model.start_optimization_round_count or FIRST_STAGE_ROUND_COUNT)
        self.is_finished = False
        self.achieved_ess = 0  # the highest target at which the stop rule was met
        inverse_temperatures = get_initial_inverse_temperatures(model, settings)
        self.runs = [
            Run(model, derive_child_seed(seed, run_index), inverse_temperatures)
            for run_index in range(settings.run_count)
        ]
        self.criteria: list[ConvergenceCriterion] = []  # of the latest evaluation, for the progress line
        model.compile_kernels(self.runs[0].chains[0])  # outside the timed work

    def format_status(self) -> str:
        if self.position.stage_round_count:
            step_count = (
                self.position.warm_up_round_count + self.position.round_count
            ) * self.model.steps_per_round
            log_likelihood = self.runs[0].chains[0].log_likelihood
            return f"Warming up: {step_count:,} steps, log likelihood {log_likelihood:.1f}"
        step_count = self.position.round_count * self.model.steps_per_round
        if not self.criteria:
            return f"Sampling: {step_count:,} steps"
        limiting_criterion = max(self.criteria, key=lambda criterion: criterion.required_length_ratio)
        name = limiting_criterion.name.replace("_", " ")
        return (
            f"Sampling: {step_count:,} steps; "
            f"{name} {limiting_criterion.value:.4g}, aim {limiting_criterion.limit:.4g}"
        )

    @property
    def rounds_per_block(self) -> int:
        """The number of rounds between checks of the clock."""
        chain_count = max(len(run.chains) for run in self.runs)
        cost = max(BLOCK_COST / chain_count, BLOCK_COST_PER_BYTE * self.model.chain_bytes)
        return math.ceil(
            cost / self.model.round_cost / max(run.chains[0].estimate_relative_cost() for run in self.runs)
        )

    def plan_rounds(self, block_count: int) -> range:
        """Return the next rounds: up to `block_count` blocks, ending at the next decision or thinning."""
        position = self.position
        thinning_round = max(self._compute_draw_capacity() * position.draw_interval, position.round_count + 1)
        decision_round = position.stage_round_count or position.next_check_round
        last_round = min(
            decision_round, thinning_round, position.round_count + block_count * self.rounds_per_block
        )
        return range(position.round_count + 1, last_round + 1)

    def advance(self, worker_count: int) -> None:
        if worker_count > 1:
            submit_background_task(import_arviz_statistics)
        rounds = self.plan_rounds(1)
        worker_count = count_foreground_workers(worker_count)

        def advance_run(run: Run, run_worker_count: int) -> None:
            run.advance(rounds, self.position.draw_interval, run_worker_count)

        run_in_parallel(advance_run, self.runs, worker_count)
        self.complete_rounds(rounds[-1], worker_count)

    def complete_rounds(self, last_round: int, worker_count: int) -> None:
        """End the stage, evaluate the stop rule or thin the draws, once all runs have done `last_round`."""
        position = self.position
        draw_capacity = self._compute_draw_capacity()
        position.round_count = last_round
        if position.stage_round_count:
            if last_round == position.stage_round_count:
                self._end_stage(worker_count)
        elif last_round == position.next_check_round:
            self._check_convergence()
        if len(self.runs[0].draws[0]) >= draw_capacity and not self.is_finished:
            position.draw_interval *= 2
            for run in self.runs:
                run.draws = [draws.thin_by_two() for draws in run.draws]

    def _compute_draw_capacity(self) -> int:
        """Return the draw count per run at which draws are thinned, so output size follows the target ESS."""
        if self.position.stage_round_count:
            return MAX_WARM_UP_DRAW_COUNT
        required_count = self.model.draws_per_ess * self.settings.ess / (1 - (self.settings.burn_in or 0))
        return 2 * max(256, math.ceil(required_count / len(self.runs)))

    def _end_stage(self, worker_count: int) -> None:
        position, settings = self.position, self.settings
        is_warming_up = not self._is_warm_up_complete()
        tunable_runs = [run for run in self.runs if not run.is_optimizing_start]
        run_in_parallel(lambda run, _: run.tune_proposals(), tunable_runs, worker_count)
        for run in self.runs:
            if run.is_optimizing_start:
                run.end_start_optimization()
            elif settings.inverse_temperatures is None:
                run.tune_temperatures(
                    settings.chain_count or 1, settings.chain_count or self.model.max_chain_count
                )
            run.begin_stage(is_warming_up)
        self.position = SamplerPosition(
            stage_round_count=2 * position.stage_round_count if is_warming_up else 0,
            warm_up_round_count=position.warm_up_round_count + position.round_count,
        )
        if settings.step_count is None:
            self.position.next_check_round = max(4 * MIN_DRAW_COUNT, math.ceil(settings.ess / len(self.runs)))
        else:
            self.position.next_check_round = math.ceil(settings.step_count / self.model.steps_per_round)

    def _is_warm_up_complete(self) -> bool:
        stage_length = self.position.stage_round_count
        warm_up_step_count = (self.position.warm_up_round_count + stage_length) * self.model.steps_per_round
        if warm_up_step_count >= (self.settings.step_count or math.inf):
            return True  # with a fixed step count, warm-up ends once it is as long as the sampling
        if stage_length < self.model.min_warm_up_stage_length:
            return False
        if not all(is_stationary(run.draws[0].arrays["log_likelihood"]) for run in self.runs):
            return False
        if stage_length >= self.model.max_tuning_stage_length:
            return True
        if any(is_poorly_tuned(move) for run in self.runs for move in run.tunings[0].moves):
            return False
        return (
            compute_required_length_ratio(evaluate_stop_rule(self.model, self.get_cold_draws(), WARM_UP_ESS))
            <= 1
        )

    def _check_convergence(self) -> None:
        _, self.criteria = find_burn_in(
            self.model, self.get_cold_draws(), self.settings.ess, self.settings.burn_in
        )
        length_ratio = compute_required_length_ratio(self.criteria)
        self.is_finished = length_ratio <= 1 or self.settings.step_count is not None
        if self.is_finished:
            self.achieved_ess = self.settings.ess
        # The maximum over many noisy criteria overestimates the ratio, so extend by its square root only.
        self.position.next_check_round = math.ceil(
            self.position.round_count * min(max(math.sqrt(length_ratio), 1.15), 2)
        )

    def get_cold_draws(self) -> Arrays:
        """Return the cold chains' draws of this stage, or since warm-up, as [run, draw]."""
        return stack_draws([run.draws[0].arrays for run in self.runs])

    def get_retained_draws(self) -> Arrays:
        burn_in_count, _ = find_burn_in(
            self.model, self.get_cold_draws(), self.settings.ess, self.settings.burn_in
        )
        return select_draws(self.get_cold_draws(), np.s_[:, burn_in_count:])

    def get_traces(self) -> tuple[list[Arrays], int]:
        steps_per_draw = self.position.draw_interval * self.model.steps_per_round
        return [
            {} if self.position.stage_round_count else run.draws[0].arrays for run in self.runs
        ], steps_per_draw

    def save(self) -> CheckpointData:
        return {
            "position": pack_fields(self.position),
            "finished": self.is_finished,
            "ess": self.achieved_ess,
            "runs": [run.save() for run in self.runs],
        }

    def load(self, checkpoint: CheckpointData) -> None:
        self.position = unpack_fields(SamplerPosition, checkpoint["position"])
        self.achieved_ess = checkpoint["ess"]
        self.is_finished = checkpoint["finished"] and (
            self.settings.step_count is not None or self.settings.ess <= self.achieved_ess
        )
        for run, run_checkpoint in zip(self.runs, checkpoint["runs"], strict=True):
            run.load(run_checkpoint)
