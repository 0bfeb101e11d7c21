"""One independent run: Metropolis-coupled chains, with their tunings and draws."""

import copy
import math
from collections.abc import Sequence

import numpy as np

from phydeme.data.stored_keys import pack_fields
from phydeme.errors import SamplerError
from phydeme.mcmc.checkpoints.file_format import CheckpointData
from phydeme.mcmc.draws import DrawBuffer
from phydeme.mcmc.model import Chain, Model, Tuning
from phydeme.mcmc.moves import restore_tuning
from phydeme.mcmc.random import create_rng_state, derive_child_seed
from phydeme.mcmc.tempering import propose_adjacent_swaps, tune_inverse_temperatures
from phydeme.mcmc.workers import run_in_parallel

MIN_PARALLEL_ROUND_COST = 2000  # nominal microseconds; below this, thread overhead exceeds the gain


def verify_cached_likelihood(chain: Chain) -> None:
    """Rebuild the caches of `chain`. Raise SamplerError if its cached log likelihood was wrong."""
    cached_value = chain.log_likelihood
    tolerance = 0.01 + 10 * chain.refresh()
    if not abs(cached_value - chain.log_likelihood) <= tolerance:
        raise SamplerError(
            f"the cached log likelihood {cached_value:.4f} differs from the recomputed "
            f"{chain.log_likelihood:.4f}."
        )


def reset_acceptance_counts(tuning: Tuning, is_adapting: bool) -> None:
    """Reset the proposal and acceptance counts of every move, and enable or disable its adaptation."""
    tuning.moves["proposal_count"] = 0
    tuning.moves["accepted_count"] = 0
    tuning.moves["is_adapting"] = is_adapting


class Run:
    """Lists are indexed by temperature, cold first. A swap exchanges chains, but not tunings or draws."""

    def __init__(self, model: Model, seed: np.random.SeedSequence, inverse_temperatures: Sequence[float]):
        self.model, self.seed = model, seed
        self.inverse_temperatures = list(inverse_temperatures)
        self.rng_state = create_rng_state(derive_child_seed(seed, 0))
        self.created_chain_count = 0  # also the index of the latest chain's seed
        # During start optimization only the cold chain exists.
        self.is_optimizing_start = model.start_optimization_round_count > 0
        chain_count = 1 if self.is_optimizing_start else len(inverse_temperatures)
        self.chains = [self._create_chain() for _ in range(chain_count)]
        self.tunings = [model.create_initial_tuning() for _ in self.chains]
        self.draws = [DrawBuffer()]
        self.begin_stage(is_warming_up=True)

    def _create_chain(self) -> Chain:
        self.created_chain_count += 1
        return self.model.create_chain(derive_child_seed(self.seed, self.created_chain_count))

    def begin_stage(self, is_warming_up: bool) -> None:
        """Reset the draws and acceptance counts. After warm-up only the cold chain is recorded."""
        self.previous_stage_draws = self.draws[0]
        self.draws = [DrawBuffer() for _ in range(len(self.chains) if is_warming_up else 1)]
        # For each adjacent pair: the proposal count, and the sum of the acceptance probabilities.
        self.swap_statistics = np.zeros((len(self.inverse_temperatures) - 1, 2))
        for tuning in self.tunings:
            reset_acceptance_counts(tuning, is_warming_up)

    def advance(self, rounds: range, draw_interval: int, worker_count: int) -> None:
        """Run `rounds`, and record a draw after each one whose number is a multiple of `draw_interval`."""
        temperature_indices = range(len(self.chains))
        cold_step_count = 0
        heated_step_count = math.ceil(self.model.steps_per_round * self.model.heated_step_fraction)

        def advance_chain(index: int, chain_worker_count: int) -> None:
            step_count = cold_step_count if index == 0 else heated_step_count
            self.chains[index].advance(
                self.inverse_temperatures[index], self.tunings[index], step_count, chain_worker_count
            )

        for round_number in rounds:
            cold_step_count += self.model.steps_per_round
            should_record = round_number % draw_interval == 0
            if self.is_optimizing_start:
                self.tunings[0] = self.model.optimize_start(self.chains[0], self.tunings[0], round_number)
            elif len(self.chains) == 1 and not should_record and round_number != rounds[-1]:
                continue  # with no swap and no draw, merge the steps into the next round's call
            if worker_count > 1 and self.model.round_cost > MIN_PARALLEL_ROUND_COST:
                run_in_parallel(advance_chain, temperature_indices, worker_count)
            else:
                for index in temperature_indices:
                    advance_chain(index, 1)
            cold_step_count = 0
            self._propose_swaps(round_number)
            if should_record:
                for draws, chain in zip(self.draws, self.chains, strict=False):
                    draws.append(chain.copy_draw())
        for chain in self.chains:
            verify_cached_likelihood(chain)

    def _propose_swaps(self, round_number: int) -> None:
        log_likelihoods = [chain.log_likelihood for chain in self.chains]
        for index, probability in propose_adjacent_swaps(
            self.chains, log_likelihoods, self.inverse_temperatures, round_number, self.rng_state
        ):
            self.swap_statistics[index, 0] += 1
            self.swap_statistics[index, 1] += probability

    def end_start_optimization(self) -> None:
        """Create the heated chains as copies of the cold chain."""
        self.is_optimizing_start = False
        self._add_heated_chains()

    @property
    def swap_acceptance_rates(self) -> list[float]:
        return [
            probability_sum / proposal_count if proposal_count else math.nan
            for proposal_count, probability_sum in self.swap_statistics.tolist()
        ]

    def tune_proposals(self) -> None:
        history = [draws.arrays for draws in (*self.draws, self.previous_stage_draws) if len(draws)]
        self.tunings = [
            self.model.tune_proposals(tuning, index, self.inverse_temperatures, history)
            for index, tuning in enumerate(self.tunings)
        ]

    def tune_temperatures(self, min_chain_count: int, max_chain_count: int) -> None:
        if len(self.inverse_temperatures) > 1:
            self.inverse_temperatures = tune_inverse_temperatures(
                self.inverse_temperatures,
                np.array(self.swap_acceptance_rates),
                self.model.target_inverse_temperature,
                min_chain_count,
                max_chain_count,
            )
        chain_count = len(self.inverse_temperatures)
        del self.chains[chain_count:], self.tunings[chain_count:]
        self._add_heated_chains()

    def _add_heated_chains(self) -> None:
        while len(self.chains) < len(self.inverse_temperatures):
            chain = self._create_chain()
            # The remaining warm-up may not suffice for a random start.
            chain.restore(self.chains[-1].get_state())
            chain.reseed(derive_child_seed(self.seed, self.created_chain_count))
            chain.refresh()
            self.chains.append(chain)
            self.tunings.append(copy.deepcopy(self.tunings[-1]))

    def save(self) -> CheckpointData:
        return {
            "powers": self.inverse_temperatures,
            "stream": self.rng_state,
            "started": self.created_chain_count,
            "alone": self.is_optimizing_start,
            "chains": [chain.get_state() for chain in self.chains],
            "tunings": [pack_fields(tuning) for tuning in self.tunings],
            "draws": [draws.arrays for draws in self.draws],
            "earlier": self.previous_stage_draws.arrays,
            "swaps": self.swap_statistics,
        }

    def load(self, checkpoint: CheckpointData) -> None:
        self.inverse_temperatures = checkpoint["powers"]
        self.rng_state = checkpoint["stream"]
        self.swap_statistics = checkpoint["swaps"]
        self.tunings = [restore_tuning(self.tunings[0], tuning) for tuning in checkpoint["tunings"]]
        self.draws = [DrawBuffer(draws) for draws in checkpoint["draws"]]
        self.previous_stage_draws = DrawBuffer(checkpoint["earlier"])
        self.chains = [
            self.chains.pop() if self.chains else self._create_chain() for _ in checkpoint["chains"]
        ]
        self.created_chain_count = checkpoint["started"]
        self.is_optimizing_start = checkpoint["alone"]
        for chain, state in zip(self.chains, checkpoint["chains"], strict=True):
            chain.restore(state)
            chain.refresh()
