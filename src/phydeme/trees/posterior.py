"""The posterior of an unrooted tree, its branch lengths and its substitution model, and how to sample it."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from phydeme.config.branch_prior import IndependentBranches
from phydeme.config.options import MoveSetting
from phydeme.jit.array_types import Floats
from phydeme.mcmc.draws import select_draws
from phydeme.mcmc.model import Arrays, Chain, ConvergenceCriterion, Model
from phydeme.mcmc.moves import apply_move_settings, create_move_records, get_move, validate_move_weights
from phydeme.mcmc.random import create_rng_state, derive_child_seed
from phydeme.phylo_likelihood.arena import select_precision
from phydeme.phylo_likelihood.constant_sites import has_constant_patterns
from phydeme.phylo_likelihood.parts import Part, compute_arena_size
from phydeme.phylo_likelihood.patterns import Patterns
from phydeme.trees.chain import TreeChain, TreeModelSpec, compute_buffer_requirements
from phydeme.trees.convergence import compute_split_criteria
from phydeme.trees.initialization.start_optimizer import (
    PARSIMONY_TRAVERSAL_COUNT,
    START_NNI_WEIGHT,
    START_TRAVERSAL_COUNT,
    add_taxa_by_parsimony,
    list_compile_requests,
    minimize_parsimony_score,
    optimize_branch_lengths,
    optimize_coordinates,
)
from phydeme.trees.model.constraints import SplitLengths, TopologyPrior
from phydeme.trees.model.model_choice import compute_submodel_criteria
from phydeme.trees.model.parameter_layout import ParameterLayout
from phydeme.trees.moves.context import TreeTuning
from phydeme.trees.moves.schedule import count_traversal_steps
from phydeme.trees.moves.table import MOVE_TABLE, MoveSpec
from phydeme.trees.moves.tuning import (
    create_default_tuning,
    rebalance_block_weights,
    stack_fits,
    tune_proposals,
    unstack_fits,
)
from phydeme.trees.state.parsimony import build_tip_sets
from phydeme.trees.state.reference_distribution import SPLIT, ReferenceDistribution
from phydeme.trees.state.splits import Splits, generate_taxon_keys

# Adjacent chains swap well at about 1.3 / sqrt(dimension) apart in log inverse temperature. Above this
# dimension, four chains would not reach below 0.82, which does not improve mixing between modes.
MAX_HEATED_DIMENSION = 400
MAX_ROUND_COST = 100_000  # nominal microseconds; bounds the latency of an interrupt
WARM_UP_COST = 125_000  # nominal microseconds; if 256 traversals cost more, the last stage may be shorter


def _estimate_step_cost(part: Part) -> float:
    """Return the cost of `part` in one step, in nominal microseconds."""
    state_count = max(4, part.model.state_count)
    pattern_count = len(part.expand_patterns()[0].counts)
    pruning_cost = (
        0.002 * pattern_count * (state_count / 4) ** 2 + 0.005 * part.unobservable_patterns.tip_partials.size
    )
    return 0.5 + part.model.category_count * (pruning_cost + (state_count**3 - 64) / 8000)


class TreePosterior(Model):
    """The sampling methods of `Model`. The subclass `TreeModel` adds the outputs and the follow-up tasks."""

    target_inverse_temperature = 0.4
    heated_step_fraction = 1 / 3
    draws_per_ess = 8  # a split with a probability near 0.5 needs four effective draws per unit of --ess
    pilot_draws: Arrays | None = None  # posterior draws that provide the initial states and the tuning

    def __init__(
        self,
        taxa: Sequence[str],
        layout: ParameterLayout,
        topology_prior: TopologyPrior,
        start_tree: SplitLengths,
        move_settings: Mapping[str, MoveSetting],
    ):
        self.taxa = taxa
        self.layout = layout
        self.topology_prior = topology_prior
        self.start_tree = start_tree
        self.parameter_names = layout.names
        taxon_count = len(taxa)
        has_free_topology = not topology_prior.is_fixed or taxon_count == 3
        move_spec = MoveSpec(taxon_count, layout, has_free_topology=has_free_topology)
        self._move_records = apply_move_settings(create_move_records(MOVE_TABLE, move_spec), move_settings)
        validate_move_weights(MOVE_TABLE, move_spec, self._move_records, move_spec.free_parts)
        dimension = len(layout.length_sets) * (2 * taxon_count - 3) + len(layout.free_coordinate_indices)
        self.max_chain_count = 4 if dimension <= MAX_HEATED_DIMENSION else 1
        self._set_round_counts()
        item_size = np.dtype(self.model_spec.precision).itemsize
        self.chain_bytes = (
            compute_arena_size(layout.parts, *compute_buffer_requirements(taxon_count)) * item_size
        )

    def _set_round_counts(self) -> None:
        """Derive the lengths of a round and of the warm-up stages from the nominal cost of a step."""
        step_cost = 0.5 + sum(map(_estimate_step_cost, self.layout.parts))
        steps_per_traversal = max(count_traversal_steps(len(self.taxa)), math.ceil(150 / step_cost))
        self.steps_per_round = min(steps_per_traversal, math.ceil(MAX_ROUND_COST / step_cost))
        self.round_cost = self.steps_per_round * step_cost
        self._rounds_per_traversal = round(steps_per_traversal / self.steps_per_round)
        traversal_budget = WARM_UP_COST / (steps_per_traversal * step_cost)
        self.start_optimization_round_count = START_TRAVERSAL_COUNT * self._rounds_per_traversal
        self.min_warm_up_stage_length = int(np.clip(traversal_budget, 64, 256)) * self._rounds_per_traversal
        min_traversal_count = 128 if self.max_chain_count > 1 else 64  # tuning the temperatures takes a stage
        traversal_limit = int(np.clip(2 * traversal_budget, min_traversal_count, 4096))
        self.max_tuning_stage_length = traversal_limit * self._rounds_per_traversal

    @cached_property
    def model_spec(self) -> TreeModelSpec:
        taxon_count = len(self.taxa)
        parts = self.layout.parts
        branch_priors = np.concatenate(
            [
                length_set.subsets[0].branch_prior.create_records(taxon_count)
                for length_set in self.layout.length_sets
            ]
        )
        patterns = [part.patterns for part in parts]
        all_patterns = Patterns(
            patterns[0].masks, np.concatenate([part.patterns.counts for part in parts]), 0
        )
        # The ascertainment correction loses precision on short trees, and float64 is cheap for morphology
        # alone. Sequences with +ASC always need it, since a site may be observed in only two close taxa.
        is_fully_corrected = all(part.model.coding != "all" for part in parts)
        has_corrected_sequences = any(has_constant_patterns(part.model) for part in parts)
        precision = (
            np.float64 if is_fully_corrected or has_corrected_sequences else select_precision(all_patterns)
        )
        node_keys = np.append(generate_taxon_keys(taxon_count), np.zeros(taxon_count - 2, np.uint64))
        reference = ReferenceDistribution(
            np.zeros(0, SPLIT), 0, 0.0, node_keys, self.topology_prior.create_records()
        )
        return TreeModelSpec(
            self.layout,
            build_tip_sets(patterns),
            branch_priors,
            precision,
            self.topology_prior.log_count,
            reference,
        )

    def create_chain(self, seed: np.random.SeedSequence) -> TreeChain:
        rng = np.random.default_rng(derive_child_seed(seed, 0))
        rng_state = create_rng_state(derive_child_seed(seed, 1))
        if self.pilot_draws is not None:
            draw = select_draws(self.pilot_draws, rng.integers(len(self.pilot_draws["parents"])))
            return TreeChain(
                self.model_spec, draw["parents"], draw["lengths"], draw["coordinates"], rng_state
            )
        parents, provided_lengths = self.topology_prior.draw_tree(self.start_tree, rng)
        lengths_by_set = []
        for length_set in self.layout.length_sets:
            # Dispersed, but far from saturation, where the likelihood is nearly flat.
            random_lengths = rng.uniform(0.002, 0.05, len(provided_lengths))
            lengths = np.where(np.isnan(provided_lengths), random_lengths, provided_lengths.clip(1e-4, 10))
            prior = length_set.subsets[0].branch_prior
            if isinstance(prior, IndependentBranches):
                lengths = np.clip(lengths, *prior.distribution.compute_quantile(np.array([0.001, 0.999])))
            lengths_by_set.append(lengths)
        coordinates = self.layout.draw_initial_coordinates(rng)
        lengths = np.concatenate(lengths_by_set)
        chain = TreeChain(self.model_spec, parents, lengths, coordinates, rng_state, should_refresh=False)
        # One request for all kernels, before the first call, lets several processes compile in parallel.
        requests = chain.list_compile_requests() + list_compile_requests(chain)
        chain.compile_moves(self.create_initial_tuning(), requests)
        chain.refresh()
        return chain

    def create_initial_tuning(self) -> TreeTuning:
        tuning = create_default_tuning(self._move_records, self.layout.blocks, self.layout.box_cox_lambdas)
        if self.pilot_draws is None:
            return tuning
        return tune_proposals(tuning, self._move_records, self.layout.blocks, 0, [1.0], [self.pilot_draws])

    def optimize_start(self, chain: Chain, tuning: TreeTuning, round_number: int) -> TreeTuning:
        assert isinstance(chain, TreeChain)
        traversal_count = round_number / self._rounds_per_traversal
        is_parsimony_stage = traversal_count <= PARSIMONY_TRAVERSAL_COUNT
        configured_nni = get_move(self._move_records, "nni")
        if configured_nni["weight"] and not configured_nni["is_weight_fixed"]:
            is_likelihood_search = PARSIMONY_TRAVERSAL_COUNT < traversal_count < START_TRAVERSAL_COUNT
            nni_weight = START_NNI_WEIGHT if is_likelihood_search else configured_nni["weight"]
            get_move(tuning.moves, "nni")["weight"] = nni_weight
        focal_edge = chain.status["focal_edge"].item()
        if not is_parsimony_stage:
            optimize_branch_lengths(chain, self.steps_per_round)
        elif not self.start_tree and not self.topology_prior.is_fixed:
            if round_number == 1:
                add_taxa_by_parsimony(chain)
            minimize_parsimony_score(chain, self.steps_per_round)
        # Without this reset, the optimizer and the moves might each visit only half of the tree.
        chain.status["focal_edge"] = focal_edge
        if is_parsimony_stage or traversal_count % 2 != 0:
            return tuning
        blocks = self.layout.blocks
        block_fits = optimize_coordinates(chain, blocks, unstack_fits(tuning.fit, blocks))
        return tuning._replace(fit=stack_fits(block_fits))

    def tune_proposals(
        self,
        tuning: TreeTuning,
        temperature_index: int,
        inverse_temperatures: Sequence[float],
        history: Sequence[Arrays],
    ) -> TreeTuning:
        blocks = self.layout.blocks
        new_tuning = tune_proposals(
            tuning, self._move_records, blocks, temperature_index, inverse_temperatures, history
        )
        if inverse_temperatures[temperature_index] == 1:
            rebalance_block_weights(new_tuning, self._move_records, blocks, history[temperature_index])
        return new_tuning

    def compute_parameter_values(self, draws: Arrays) -> Floats:
        return self.layout.compute_values(draws["coordinates"])

    def compute_convergence_criteria(self, draws: Arrays, ess: float) -> list[ConvergenceCriterion]:
        submodel_indices = draws["coordinates"][..., : len(self.layout.submodel_groups)]
        return compute_split_criteria(Splits(draws["parents"]), ess) + compute_submodel_criteria(
            submodel_indices, ess
        )
