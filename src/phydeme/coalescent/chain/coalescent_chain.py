"""One Markov chain on the genealogies of all loci and their shared population parameters."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from phydeme.cancellation import current_token
from phydeme.coalescent.arrays import CURRENT, PROPOSED
from phydeme.coalescent.chain.initial_genealogy import commit_proposed_trees, fit_tree
from phydeme.coalescent.chain.initial_state import create_genealogy_arrays, create_population_parameters
from phydeme.coalescent.chain.refresh import recompute_caches
from phydeme.coalescent.chain.thread_context import ThreadContext, count_move_units
from phydeme.coalescent.genealogy.events import EVENT
from phydeme.coalescent.model.costs import estimate_locus_costs, estimate_migration_cost_factor
from phydeme.coalescent.model.model_spec import CoalescentModelSpec
from phydeme.coalescent.model.smoothing import compute_log_smoothing_density
from phydeme.coalescent.moves.context import ROUND
from phydeme.coalescent.moves.schedule import run_steps
from phydeme.coalescent.moves.table import MOVE_TABLE, MoveSpec
from phydeme.coalescent.mutation.marker_data import create_marker_data
from phydeme.coalescent.summary.event_times import EVENT_SAMPLE_SIZE, SAMPLED_EVENT, sample_events
from phydeme.config.priors import compute_log_densities
from phydeme.data.stored_keys import declare_keys
from phydeme.errors import InputError
from phydeme.jit.array_types import Floats, Records
from phydeme.jit.indirect import get_parameter_types
from phydeme.mcmc.model import Arrays, Chain
from phydeme.mcmc.moves import create_move_records, get_move
from phydeme.mcmc.random import create_rng_state, derive_child_seed, draw_uniform
from phydeme.mcmc.work_queue import WorkQueue, run_work_queue

MAX_EVENT_CAPACITY = 2**26  # maximum event capacity summed over loci; an event takes 32 bytes
MIN_THREAD_STEP_COST = 50  # minimum work per thread and step, in nominal microseconds
MIN_THREAD_ROUND_COST = 1000  # minimum work per thread and round, in nominal microseconds
MIGRATIONS_PER_STEP_COST = 50  # this many migrations at a locus cost as much as a step without migration
EQUILIBRATION_SWEEP_COUNT = 20  # lineage re-simulations per node that equilibrate the initial state
MAX_EQUILIBRATION_COST = 5e5  # nominal microseconds, counting each sweep as one regular step
EQUILIBRATION_STEP_COUNT = 10
ROUND_MOVE_INDICES = [index for index, definition in enumerate(MOVE_TABLE) if definition.scope == ROUND]


class Tuning(NamedTuple):
    moves: Records


declare_keys(Tuning, moves="moves")


def _copy_records(records: Records) -> Records:
    """Copy `records` as raw bytes, since NumPy's field-by-field copy is many times slower."""
    return records.view(f"V{records.itemsize}").copy().view(records.dtype)


class CoalescentChain(Chain):
    """Between rounds, the genealogy arrays cache each locus' log likelihood and sufficient statistics."""

    def __init__(
        self, spec: CoalescentModelSpec, seed: np.random.SeedSequence, initial_values: Floats | None = None
    ):
        self.spec = spec
        rng = np.random.default_rng(derive_child_seed(seed, 0))
        self.genealogies = create_genealogy_arrays(spec)
        self.population_parameters = create_population_parameters(spec, rng)
        self.marker_data = create_marker_data(spec)
        self.marker_data.phases["is_flipped"] = rng.integers(2, size=len(self.marker_data.phases))
        if initial_values is not None:
            self.population_parameters.values[:] = initial_values
        self._locus_costs = np.array(estimate_locus_costs(spec))
        self._move_units = count_move_units(spec)
        self.reset_threads()
        self._compile_kernels()
        self.reseed(seed)
        self.draw_genealogies()
        if spec.has_data:
            self._fit_trees(rng)
            self._equilibrate_genealogies()

    def reset_threads(self) -> None:
        """Recreate the thread contexts. Required after replacing any array that they reference."""
        self.threads = [self._create_thread_context()]

    def _create_thread_context(self) -> ThreadContext:
        return ThreadContext(self.genealogies, self.marker_data, self.population_parameters, self._move_units)

    def _compile_kernels(self) -> None:
        """Compile all kernels in one request, so that several processes can divide the work."""
        thread = self.threads[0]
        moves = create_move_records(MOVE_TABLE, MoveSpec(self.spec))
        queue = WorkQueue(np.zeros(1, np.int64), np.zeros(1, np.int64))
        requests = [
            (recompute_caches, get_parameter_types(thread.chain, True)),
            (run_steps, get_parameter_types(thread.chain, thread.schedule, moves, 1.0, queue)),
        ]
        thread.dispatcher.bind_moves(moves, requests)

    def _fit_trees(self, rng: np.random.Generator) -> None:
        """Replace the genealogy of each locus that has data by one whose topology fits the data."""
        initial_state = self.get_state()
        proposed_nodes = self.genealogies.nodes[CURRENT].copy()
        shuffled_fraction = rng.random()
        for offset, locus in zip(self.genealogies.loci["node_offset"].tolist(), self.spec.loci, strict=True):
            if locus.has_data:
                node_count = 2 * len(locus.samples) - 1
                fit_tree(locus, proposed_nodes[offset : offset + node_count], shuffled_fraction, rng)
        while True:
            self.genealogies.nodes[PROPOSED] = proposed_nodes
            with current_token.get().register(self._stop_kernels):
                commit_proposed_trees(self.threads[0].chain)
            if self._is_within_capacity():
                break
            self._double_capacity(initial_state)
        self.refresh()

    def _equilibrate_genealogies(self) -> None:
        """Run one round of genealogy and phase moves, with the parameters constant."""
        moves = create_move_records(MOVE_TABLE, MoveSpec(self.spec))
        fraction = min(1, MAX_EQUILIBRATION_COST / self._locus_costs.sum() / EQUILIBRATION_SWEEP_COUNT)
        weights = {"lineage": EQUILIBRATION_SWEEP_COUNT / EQUILIBRATION_STEP_COUNT, "slide": 1, "phase": 1}
        weights = {name: weight for name, weight in weights.items() if get_move(moves, name)["weight"]}
        moves["weight"] = 0
        for name, weight in weights.items():
            get_move(moves, name)["weight"] = fraction * weight
        self.advance(1.0, Tuning(moves), EQUILIBRATION_STEP_COUNT, 1)

    def draw_genealogies(self) -> None:
        """Replace every genealogy by a draw from the coalescent at the current parameters."""
        self._set_tip_times()
        initial_state = self.get_state()
        while not self._try_recompute_caches(should_redraw=True):
            self._double_capacity(initial_state)

    def try_draw_genealogies(self) -> None:
        """As `draw_genealogies`, within a round, which is repeated if the capacity is exceeded."""
        self._set_tip_times()
        self._try_recompute_caches(should_redraw=True)

    def _set_tip_times(self) -> None:
        has_clock = self.spec.migration_model.parameters[-1].kind == "clock"
        clock_rate = self.population_parameters.values[CURRENT, -1] if has_clock else 1.0
        for offset, locus in zip(self.genealogies.loci["node_offset"].tolist(), self.spec.loci, strict=True):
            self.genealogies.nodes["time"][CURRENT, offset : offset + len(locus.times)] = (
                locus.times * clock_rate
            )

    def _set_capacity(self, capacity: int) -> None:
        """Replace the event buffers by empty ones for `capacity` events per locus."""
        locus_count = len(self.genealogies.loci)
        if capacity * locus_count > MAX_EVENT_CAPACITY:
            raise InputError(
                f"a genealogy requires over {capacity // 2:,} migration events, and the event buffers are "
                f"limited to {MAX_EVENT_CAPACITY // locus_count:,} events per locus. "
                "Narrow the priors of theta and M, or pool populations that are nearly panmictic."
            )
        self.genealogies = self.genealogies._replace(events=np.zeros((2, locus_count, capacity), EVENT))
        self.reset_threads()

    def _double_capacity(self, state: Arrays) -> None:
        """Double the event capacity, and restore `state`."""
        self._set_capacity(2 * self.genealogies.events.shape[2])
        self.restore(state)

    def _stop_kernels(self) -> None:
        """Make running kernels return, as they do from any loop once a buffer's capacity is exceeded."""
        for thread in self.threads:
            thread.scratch.workspace["capacity_exceeded"] = True

    def _is_within_capacity(self) -> bool:
        return not any(thread.has_exceeded_capacity for thread in self.threads)

    def _try_recompute_caches(self, should_redraw: bool) -> bool:
        """Return False if the capacity was exceeded."""
        with current_token.get().register(self._stop_kernels):
            recompute_caches(self.threads[0].chain, should_redraw)
        return self._is_within_capacity()

    @property
    def log_likelihood(self) -> float:
        return float(self.genealogies.headers["log_likelihood"][CURRENT].sum())

    @cached_property
    def _prior_cost_factor(self) -> float:
        return estimate_migration_cost_factor(self.spec)

    def estimate_relative_cost(self) -> float:
        """Estimate the cost from the migration count, which can far exceed its prior expectation."""
        if not self.spec.has_data:
            return 1.0
        mean_migration_count = (
            self.genealogies.headers["event_count"][CURRENT] - self.genealogies.loci["tip_count"]
        ).mean()
        return max(1.0, float(mean_migration_count) / MIGRATIONS_PER_STEP_COST / self._prior_cost_factor)

    def reseed(self, seed: np.random.SeedSequence) -> None:
        self.population_parameters.rng_state[:] = create_rng_state(derive_child_seed(seed, 1))
        self.genealogies.loci["rng_state"] = [
            create_rng_state(derive_child_seed(seed, 2, locus_index))
            for locus_index in range(len(self.genealogies.loci))
        ]

    def advance(self, inverse_temperature: float, tuning: Tuning, step_count: int, worker_count: int) -> None:
        """A round that exceeds the capacity is repeated from its start, so the capacity changes no result."""
        initial_state, initial_moves = self.get_state(), tuning.moves.copy()
        while not self._try_round(float(inverse_temperature), tuning, step_count, worker_count):
            self._double_capacity(initial_state)
            self.refresh()
            tuning.moves[:] = initial_moves

    def _try_round(
        self, inverse_temperature: float, tuning: Tuning, step_count: int, worker_count: int
    ) -> bool:
        """Return False if the capacity was exceeded."""
        if step_count and not self._run_round_moves(tuning.moves):
            return False
        step_cost, locus_count = self._locus_costs.sum(), len(self._locus_costs)
        max_thread_count = int(
            min(step_cost / MIN_THREAD_STEP_COST, step_count * step_cost / MIN_THREAD_ROUND_COST)
        )
        thread_count = max(1, min(worker_count, locus_count, max_thread_count))
        self.threads += [self._create_thread_context() for _ in range(len(self.threads), thread_count)]
        for thread in self.threads[:thread_count]:
            thread.dispatcher.bind_moves(tuning.moves)
        locus_order = np.arange(locus_count)
        if thread_count > 1:
            # Sort by descending cost, and separate adjacent loci, which share cache lines.
            loci_per_thread = math.ceil(locus_count / thread_count)
            locus_order = np.lexsort((locus_order % loci_per_thread, -np.log2(self._locus_costs).round()))

        def run_thread(thread_index: int, queue: WorkQueue) -> bool:
            thread = self.threads[thread_index]
            run_steps(thread.chain, thread.schedule, tuning.moves, inverse_temperature, queue)
            return not thread.has_exceeded_capacity

        with current_token.get().register(self._stop_kernels):
            run_work_queue(run_thread, locus_order, step_count, thread_count)
        return self._is_within_capacity()

    def _run_round_moves(self, moves: Records) -> bool:
        """Return False if the capacity was exceeded. The weight of a ROUND move is its probability."""
        for move_index in ROUND_MOVE_INDICES:
            move = moves[move_index]
            if move["weight"] and draw_uniform(self.population_parameters.rng_state) <= move["weight"]:
                MOVE_TABLE[move_index].kernel(self)
                move["proposal_count"] += 1
                move["accepted_count"] += 1
                if not self._is_within_capacity():
                    return False
        return True

    def get_genealogy(self, locus_index: int) -> tuple[Records, Records]:
        """Return the NODE and EVENT records of a locus."""
        locus = self.genealogies.loci[locus_index]
        event_count = self.genealogies.headers["event_count"][CURRENT, locus_index]
        nodes = self.genealogies.nodes[CURRENT, locus["node_offset"] :][: 2 * locus["tip_count"] - 1]
        return nodes, self.genealogies.events[CURRENT, locus_index, :event_count]

    def copy_draw(self) -> Arrays:
        """The log prior covers the population and locus parameters, and excludes the genealogies."""
        loci, values = self.genealogies.loci, self.population_parameters.values[CURRENT]
        log_prior = (
            compute_log_densities(self.population_parameters.priors[:-1], values).sum()
            + loci["log_prior"].sum()
        )
        log_prior += compute_log_smoothing_density(self.population_parameters.links, values)
        events = np.zeros((3, EVENT_SAMPLE_SIZE), SAMPLED_EVENT)
        # A uniform number in [0, 1) that is read from the generator's state without advancing it.
        offset = math.ldexp(int(self.population_parameters.rng_state[0]) >> 11, -53)
        sample_events(self.genealogies.headers[CURRENT], self.genealogies.events[CURRENT], offset, events)
        draw = {"log_likelihood": np.array(self.log_likelihood), "values": values.copy(), "events": events}
        if coordinate_count := loci["free_coordinate_count"].max():
            draw["coordinates"] = loci["coordinates"][:, :coordinate_count].astype(np.float32)
        if self.spec.rate_prior:
            draw["locus_rates"] = self.genealogies.headers["rate"][CURRENT].copy()
            log_prior += compute_log_densities(
                self.population_parameters.priors[-1:], draw["locus_rates"]
            ).sum()
        return draw | {"log_prior": np.array(log_prior)}

    def get_state(self) -> Arrays:
        max_event_count = self.genealogies.headers["event_count"][CURRENT].max()
        return {
            "loci": _copy_records(self.genealogies.loci),
            "heads": _copy_records(self.genealogies.headers[CURRENT]),
            "nodes": _copy_records(self.genealogies.nodes[CURRENT]),
            "events": _copy_records(self.genealogies.events[CURRENT, :, :max_event_count]),
            "values": self.population_parameters.values[CURRENT].copy(),
            "stream": self.population_parameters.rng_state.copy(),
            "flipped": self.marker_data.phases["is_flipped"].astype(bool),
        }

    def restore(self, state: Arrays) -> None:
        max_event_count = state["events"].shape[1]
        if max_event_count >= self.genealogies.events.shape[2]:  # sorting requires one extra element
            self._set_capacity(max_event_count + 1)
        self.genealogies.loci[:] = state["loci"]
        self.genealogies.headers[CURRENT] = state["heads"]
        self.genealogies.nodes[CURRENT] = state["nodes"]
        self.genealogies.events[CURRENT, :, :max_event_count] = state["events"]
        self.population_parameters.values[CURRENT] = state["values"]
        self.population_parameters.rng_state[:] = state["stream"]
        self.marker_data.phases["is_flipped"] = state["flipped"]

    def refresh(self) -> float:
        """Every cache is a pure function of the state, so no rounding error accumulates."""
        self._try_recompute_caches(should_redraw=False)
        return 0.0
