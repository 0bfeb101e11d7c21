"""One chain over trees: its construction, its recorded draws, and the recomputation of its caches."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from phydeme.config.branch_prior import INNER, TIP, TOTAL
from phydeme.jit.array_types import Floats, Integers, Records
from phydeme.jit.decorators import kernel
from phydeme.jit.indirect import get_parameter_types
from phydeme.jit.parallel import CompileRequest
from phydeme.jit.references import PinnedTuple
from phydeme.mcmc.model import Arrays, Chain
from phydeme.mcmc.move_dispatch import MoveDispatcher
from phydeme.mcmc.priors import compute_prior_log_density
from phydeme.mcmc.random import RngState, create_rng_state
from phydeme.phylo_likelihood.coding import MIN_OBSERVABLE_PROBABILITY_FLOAT64
from phydeme.phylo_likelihood.parameters import compute_coordinate_log_jacobian
from phydeme.phylo_likelihood.parts import fill_arena
from phydeme.phylo_likelihood.process import build_process_dtype
from phydeme.trees.model.parameter_layout import ParameterLayout
from phydeme.trees.moves.context import EVERY_EDGE, INNER_NODE, MoveContext, TreeTuning
from phydeme.trees.moves.coordinates import compute_log_tree_length, propose_coordinates, synchronize_scales
from phydeme.trees.moves.schedule import run_steps
from phydeme.trees.moves.table import MOVE_TABLE
from phydeme.trees.state.half_edges import get_branch_index, list_breadth_first
from phydeme.trees.state.likelihood_update import compute_log_posterior_ratio
from phydeme.trees.state.parsimony import StateSets, create_parsimony_workspace
from phydeme.trees.state.reference_distribution import (
    EMPTY_COORDINATE_REFERENCE,
    CoordinateReference,
    ReferenceDistribution,
)
from phydeme.trees.state.splits import Parents
from phydeme.trees.state.tree_state import (
    ACCEPTED,
    BRANCH,
    NODE,
    NULL_INDEX,
    PROPOSED,
    STATUS,
    TREE_PART,
    TreeState,
    commit_or_revert_proposal,
    compute_log_prior,
    compute_tempered_term,
)


@dataclass(frozen=True, eq=False)
class TreeModelSpec:
    """The immutable inputs of all chains of an analysis."""

    layout: ParameterLayout
    tip_sets: StateSets
    priors: Records  # TIP, INNER and TOTAL for each length set
    precision: DTypeLike
    log_topology_count: float  # of the topologies that the prior allows
    reference: ReferenceDistribution
    coordinate_reference: CoordinateReference = EMPTY_COORDINATE_REFERENCE


def compute_buffer_requirements(taxon_count: int) -> tuple[int, int]:
    """Return the numbers of partials buffers and of transition matrix buffers that each part needs."""
    return 2 * (taxon_count - 2), 2 * (2 * taxon_count - 3)


@kernel
def _recompute_caches(context: MoveContext) -> None:
    state, substitution = context.state, context.substitution
    status = state.status
    tree_length = branch_log_prior = 0.0
    for branch_index in range(len(state.branches) // 2):
        branch = state.branches[branch_index]
        if branch_index == branch.total_index:
            branch.length = tree_length
            tree_length = 0.0
        else:
            tree_length += branch.length
        branch_log_prior += compute_prior_log_density(state.priors[branch.prior_index], branch.length)
    status.branch_log_prior[PROPOSED] = branch_log_prior
    propose_coordinates(state, substitution, substitution.coordinates[ACCEPTED])
    status.log_likelihood[PROPOSED] = -math.inf  # overwritten if the prior allows the state
    compute_log_posterior_ratio(state, 1.0)
    commit_or_revert_proposal(state, True)


@kernel
def _compute_accepted_tempered_term(context: MoveContext) -> float:
    return compute_tempered_term(context.state, ACCEPTED)


@kernel
def _record_draw(
    context: MoveContext, parents: Parents, lengths: NDArray[np.float32], coordinates: Floats
) -> float:
    """Write the tree to `parents` and `lengths`, and synchronize the scales in `coordinates`, a copy.

    The format is that of `state.splits`, with consecutive length sets. Returns the log prior density of the
    branch lengths and the parameter values.
    """
    state, substitution = context.state, context.substitution
    nodes, queue, taxon_count = state.nodes, state.queue, state.status.taxon_count
    root = len(parents) - 1
    parents[0] = root
    parents[root] = -1
    inner_count = 0  # the children of the k-th inner node are at indices 2k + 1 and 2k + 2 of `queue`
    for queue_index in range(list_breadth_first(nodes, queue)):
        recorded_node = queue[queue_index] // 3
        if recorded_node >= taxon_count:
            recorded_node = root - inner_count
            inner_count += 1
        if queue_index > 0:
            parents[recorded_node] = root - (queue_index - 1) // 2
        length_index = recorded_node if queue_index > 0 else 0  # the first branch is that of taxon 0
        for offset in range(0, len(lengths), len(parents)):
            lengths[offset + length_index] = state.branches[
                offset + get_branch_index(nodes, queue[queue_index])
            ].length
            lengths[offset + root] = math.nan
    synchronize_scales(state, substitution, coordinates)
    log_prior = compute_log_prior(state.status, ACCEPTED)
    for part_index in range(len(state.parts)):
        log_prior -= compute_coordinate_log_jacobian(substitution.parameters[part_index], coordinates)
    for set_index in range(len(substitution.length_sets)):
        length_set = substitution.length_sets[set_index]
        log_tree_length = compute_log_tree_length(length_set, substitution.layout, coordinates)
        for index in range(length_set.start_index, length_set.end_index):
            log_prior -= (
                math.log(substitution.layout[index].site_fraction) + coordinates[index] - log_tree_length
            )
    return log_prior


def _create_branches(taxon_count: int, set_count: int, lengths: Floats) -> Records:
    node_count = 2 * taxon_count - 2
    records = np.zeros(2 * set_count * node_count, BRANCH)
    branches = records[: set_count * node_count]  # without the undo log
    set_indices, node_indices = np.divmod(np.arange(set_count * node_count), node_count)
    branches["branch_index"] = range(len(branches))
    branches["matrix_index"] = 2 * node_indices
    branches["has_valid_matrices"] = True
    branches["length"] = lengths
    prior_roles = np.select([node_indices < taxon_count, node_indices < node_count - 1], [TIP, INNER], TOTAL)
    branches["prior_index"] = 3 * set_indices + prior_roles
    branches["total_index"] = (set_indices + 1) * node_count - 1
    return records


def _create_nodes(parents: Integers) -> Records:
    node_count = len(parents)
    taxon_count = node_count // 2 + 1
    node_indices = np.arange(node_count)
    records = np.zeros(2 * node_count, NODE)
    nodes = records[:node_count]  # without the undo log
    nodes["node_index"] = node_indices
    nodes["orientation"] = 3 * node_indices
    nodes["buffer_index"] = np.where(node_indices < taxon_count, node_indices, 2 * node_indices - taxon_count)
    child_counts = np.zeros(node_count, int)
    for node, parent in enumerate(parents[:-1]):
        child_counts[parent] += 1
        side = child_counts[parent] % 3  # side 0 is the parent branch, or the root's third child
        nodes["opposite"][node, 0] = 3 * parent + side
        nodes["opposite"][parent, side] = 3 * node
        nodes["branch_indices"][node, 0] = nodes["branch_indices"][parent, side] = node
    return records


class TreeChain(Chain):
    def __init__(
        self,
        model_spec: TreeModelSpec,
        parents: Integers,
        lengths: Floats,
        coordinates: Floats,
        rng_state: RngState,
        should_refresh: bool = True,
    ):
        """Start from the recorded tree `parents`, its length sets `lengths`, and `coordinates`."""
        layout = model_spec.layout
        node_count = len(parents)
        taxon_count = node_count // 2 + 1
        self.status = np.zeros(1, STATUS)
        self.status["taxon_count"] = taxon_count
        arena, parts = fill_arena(
            layout.parts, *compute_buffer_requirements(taxon_count), model_spec.precision, TREE_PART
        )
        layout.connect_parts(parts, node_count)
        self.tree = TreeState(
            status=self.status[0],
            nodes=_create_nodes(parents),
            branches=_create_branches(taxon_count, len(layout.length_sets), lengths),
            priors=model_spec.priors,
            rng_state=rng_state,
            queue=np.zeros(node_count, np.int64),
            arena=arena,
            parts=parts,
            processes=np.zeros(2 * len(parts), build_process_dtype(layout.max_state_count)),
            reference=model_spec.reference._replace(keys=model_spec.reference.keys.copy()),
        )
        template = layout.substitution
        self.substitution = template._replace(
            parameters=template.parameters.copy(),
            coordinates=np.tile(coordinates, (len(template.coordinates), 1)),
            length_sets=template.length_sets.copy(),
            reference=model_spec.coordinate_reference,
        )
        self.parsimony = create_parsimony_workspace(model_spec.tip_sets)
        self.context: Any = PinnedTuple(MoveContext(self.tree, self.substitution, self.parsimony))
        self._dispatcher: MoveDispatcher | None = None
        self._log_likelihood = self.status["log_likelihood"][0]
        self._log_topology_count = model_spec.log_topology_count
        self._site_count = sum(part.patterns.counts.sum() for part in layout.parts)
        if should_refresh:
            self.refresh()

    @property
    def log_likelihood(self) -> float:
        """With a reference distribution, the log ratio of the unnormalised posterior density to it."""
        if len(self.tree.reference.splits):
            return _compute_accepted_tempered_term(self.context) - self._log_topology_count
        return float(self._log_likelihood[ACCEPTED])

    def reseed(self, seed: np.random.SeedSequence) -> None:
        self.tree.rng_state[:] = create_rng_state(seed)

    def list_compile_requests(self) -> list[CompileRequest]:
        draw_arrays = np.empty(1, np.int32), np.empty(1, np.float32), np.empty(1)
        return [
            (_recompute_caches, get_parameter_types(self.context)),
            (_record_draw, get_parameter_types(self.context, *draw_arrays)),
        ]

    def compile_moves(self, tuning: TreeTuning, other_requests: Sequence[CompileRequest] = ()) -> Records:
        """Compile the moves that have a weight in `tuning`, and return the table of their addresses."""
        if self._dispatcher is None:
            parameter_types = get_parameter_types(self.context, tuning, tuning.moves[0], 1.0)
            types_by_scope = dict.fromkeys((EVERY_EDGE, INNER_NODE), parameter_types)
            self._dispatcher = MoveDispatcher(
                MOVE_TABLE, types_by_scope, int(self.tree.status["taxon_count"])
            )
        self._dispatcher.bind_moves(tuning.moves, other_requests)
        return self._dispatcher.calls

    def advance(
        self, inverse_temperature: float, tuning: TreeTuning, step_count: int, worker_count: int
    ) -> None:
        run_steps(self.context, tuning, self.compile_moves(tuning), float(inverse_temperature), step_count)

    def copy_draw(self) -> Arrays:
        parents = np.empty(len(self.tree.queue), np.int32)
        lengths = np.empty(len(self.tree.branches) // 2, np.float32)
        coordinates = self.substitution.coordinates[ACCEPTED].copy()
        log_prior = _record_draw(self.context, parents, lengths, coordinates) - self._log_topology_count
        return {
            "log_likelihood": np.array(self.log_likelihood),
            "log_prior": np.array(log_prior),
            "coordinates": coordinates,
            "parents": parents,
            "lengths": lengths,
        }

    def get_state(self) -> Arrays:
        node_count = len(self.tree.queue)
        # The keys are part of the checkpoint format.
        return {
            "across": self.tree.nodes["opposite"][:node_count],
            "branch": self.tree.nodes["branch_indices"][:node_count],
            "lengths": self.tree.branches["length"][: len(self.tree.branches) // 2],
            "focus": self.status["focal_edge"],
            "coordinates": self.substitution.coordinates[ACCEPTED],
            "stream": self.tree.rng_state,
        }

    def restore(self, state: Arrays) -> None:
        for name, array in self.get_state().items():
            array[...] = state[name]

    def refresh(self) -> float:
        self.parsimony.clades["orientation"][self.tree.status["taxon_count"] :] = NULL_INDEX
        _recompute_caches(self.context)
        parts = self.tree.parts
        machine_epsilon = float(np.finfo(self.tree.arena.dtype).eps)
        correction_weight = (
            parts["corrected_site_count"]
            / np.maximum(parts["observable_probability"], MIN_OBSERVABLE_PROBABILITY_FLOAT64)
        ).sum()
        return (
            machine_epsilon
            * (self._site_count + correction_weight)
            * math.sqrt(self.tree.status["taxon_count"])
        )
