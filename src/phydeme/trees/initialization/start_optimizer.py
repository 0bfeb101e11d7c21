"""Optimisation from a random start towards the posterior. None of these steps leaves the posterior invariant.

Taxa, and then subtrees, are regrafted to their most parsimonious branches. Then Newton's method alternates
between the branch lengths and the coordinate blocks; its curvature is also the initial fit of the joint
proposal. Each run has an independent taxon order and initial parameters, so it may reach a different local
optimum.

With many sites, parsimony gives every run the same tree, which may be wrong, and parsimony-guided SPR never
leaves it. This phase therefore proposes more unguided nearest-neighbour interchanges.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import combinations

import numpy as np

from phydeme.jit.array_types import Floats
from phydeme.jit.decorators import inline, kernel
from phydeme.jit.indirect import get_parameter_types
from phydeme.jit.parallel import CompileRequest
from phydeme.mcmc.multivariate_proposal import ProposalFit, create_fit_from_covariance
from phydeme.mcmc.random import draw_uniform
from phydeme.trees.chain import TreeChain
from phydeme.trees.moves.context import MoveContext
from phydeme.trees.moves.coordinates import (
    apply_proposed_coordinates,
    begin_coordinate_proposal,
    commit_or_revert_coordinates,
)
from phydeme.trees.moves.schedule import advance_focal_edge
from phydeme.trees.moves.spr import FIRST_CANDIDATE_INDEX, list_regraft_candidates, move_subtree
from phydeme.trees.state.half_edges import get_branch_index
from phydeme.trees.state.likelihood_update import compute_log_posterior_ratio, orient_partials
from phydeme.trees.state.parsimony import ParsimonyWorkspace, invalidate_stale_clades, orient_clades
from phydeme.trees.state.reference_distribution import is_topology_allowed
from phydeme.trees.state.tree_state import (
    ACCEPTED,
    NULL_INDEX,
    PROPOSED,
    TreeState,
    commit_or_revert_proposal,
    set_length,
)

START_TRAVERSAL_COUNT = 16
PARSIMONY_TRAVERSAL_COUNT = 2
LOG_LENGTH_STEP = 0.25  # for finite differences in a log branch length
# For finite differences, in SDs of the current fit. It is large enough for single-precision likelihoods.
COORDINATE_STEP = 0.5
MIN_CURVATURE = 0.1  # in the same units, so that one iteration multiplies an SD by at most about 3
CURVATURE_TOLERANCE = 0.2  # if every axis is within this of the fit's curvature, its cross terms are retained
MAX_FULL_HESSIAN_SIZE = 4  # up to this number of axes, the cross terms are always recomputed
START_NNI_WEIGHT = 0.3  # the weight of the "nni" move


@inline
def _regraft_at_min_cost(state: TreeState, parsimony: ParsimonyWorkspace) -> None:
    status, nodes, reference = state.status, state.nodes, state.reference
    candidates = parsimony.regraft_candidates
    orient_clades(parsimony, nodes, status.focal_edge, state.queue)
    best_index = 0
    min_cost = math.inf
    for index in range(list_regraft_candidates(parsimony, nodes, status.focal_edge, status.taxon_count)):
        cost = candidates[index].cost + draw_uniform(state.rng_state)  # breaks ties
        if cost < min_cost:
            best_index = index
            min_cost = cost
    if best_index >= FIRST_CANDIDATE_INDEX:
        move_subtree(status, nodes, candidates, best_index)
        invalidate_stale_clades(parsimony.clades, status, nodes)
        commit_or_revert_proposal(
            state, not len(reference.constraints) or is_topology_allowed(reference, nodes, state.queue)
        )


@kernel
def _run_parsimony_steps(context: MoveContext, step_count: int) -> None:
    """Regraft greedily at `step_count` focal edges. The cached likelihood is stale afterwards."""
    state, parsimony = context.state, context.parsimony
    for _ in range(step_count):
        if state.status.focal_edge // 3 >= state.status.taxon_count:
            _regraft_at_min_cost(state, parsimony)
        advance_focal_edge(state, parsimony)


@inline
def _optimize_length(state: TreeState, branch_index: int) -> None:
    """Take one Newton step in the log length, by central differences, if it increases the density."""
    length = state.branches[branch_index].length
    previous_gain = gain = 0.0
    # Trials 0 and 1 evaluate the differences, and trial 2 the Newton step.
    for trial_index in range(3):
        step = (2 * trial_index - 1) * LOG_LENGTH_STEP
        if trial_index == 2:
            step = LOG_LENGTH_STEP * (gain - previous_gain) / 2 / max(-gain - previous_gain, 1e-9)
            step = min(max(step, -1.5), 1.5)
        for part_index in range(len(state.parts)):
            state.parts[part_index].is_unchanged = state.parts[part_index].set_index != branch_index // len(
                state.queue
            )
        set_length(state.status, state.branches, state.priors, branch_index, length * math.exp(step))
        previous_gain = gain
        gain = compute_log_posterior_ratio(state, 1.0) + step
        commit_or_revert_proposal(state, trial_index == 2 and gain > 0)


@kernel
def _run_length_steps(context: MoveContext, step_count: int) -> None:
    state, parsimony = context.state, context.parsimony
    for _ in range(step_count):
        advance_focal_edge(state, parsimony)
        orient_partials(state)
        for branch_offset in range(0, len(state.branches) // 2, len(state.queue)):
            _optimize_length(state, branch_offset + get_branch_index(state.nodes, state.status.focal_edge))


@kernel
def _shift_block(context: MoveContext, block_index: int, should_commit: bool, shift: Floats) -> float:
    """Return the log density gain of `shift`. If `should_commit`, commit a shift with a positive gain."""
    state, substitution = context.state, context.substitution
    begin_coordinate_proposal(state, substitution)
    proposed = substitution.coordinates[PROPOSED]
    for member_index in range(len(shift)):
        proposed[substitution.block_members[block_index, member_index]] += shift[member_index]
    orient_partials(state)
    gain = apply_proposed_coordinates(state, substitution)
    gain += compute_log_posterior_ratio(state, 1.0)
    commit_or_revert_coordinates(state, substitution, should_commit and gain > 0)
    return gain


def compute_newton_step(
    compute_gain: Callable[[Floats], float], factor: Floats
) -> tuple[Floats, Floats] | None:
    """Return the Newton step and the covariance at the maximum, or None if a shift leaves the support.

    The finite differences are along the columns of `factor`, a factor of the current covariance.
    """
    shifts = COORDINATE_STEP * np.ascontiguousarray(factor.T)
    forward_gains = np.array([compute_gain(shift) for shift in shifts])
    backward_gains = np.array([compute_gain(-shift) for shift in shifts])
    if not np.isfinite([forward_gains, backward_gains]).all():
        return None
    curvature = np.diag(-forward_gains - backward_gains)
    is_converged = (abs(np.diag(curvature) / COORDINATE_STEP**2 - 1) < CURVATURE_TOLERANCE).all()
    if len(shifts) <= MAX_FULL_HESSIAN_SIZE or not is_converged:
        for row, column in combinations(range(len(shifts)), 2):
            joint_gain = compute_gain(shifts[row] + shifts[column])
            curvature[row, column] = forward_gains[row] + forward_gains[column] - joint_gain
            curvature[column, row] = curvature[row, column]
    if not np.isfinite(curvature).all():
        return None
    eigenvalues, eigenvectors = np.linalg.eigh(curvature / COORDINATE_STEP**2)
    inverse = eigenvectors / np.maximum(abs(eigenvalues), MIN_CURVATURE) @ eigenvectors.T
    step = factor @ inverse @ (forward_gains - backward_gains) / (2 * COORDINATE_STEP)
    return step / max(1, abs(step).max()), factor @ inverse @ factor.T


def _optimize_block(
    chain: TreeChain, block_index: int, block: Sequence[int], fit: ProposalFit
) -> ProposalFit:
    apply_shift = partial(_shift_block, chain.context, block_index)
    solution = compute_newton_step(partial(apply_shift, False), fit.cholesky_factor)
    if solution is None:
        return fit
    step, covariance = solution
    for halving_count in range(6):
        if apply_shift(True, step / 2**halving_count) > 0:
            break
    return create_fit_from_covariance(
        chain.substitution.coordinates[ACCEPTED, block], fit.box_cox_lambda, covariance
    )


def list_compile_requests(chain: TreeChain) -> list[CompileRequest]:
    return [
        (_run_parsimony_steps, get_parameter_types(chain.context, 0)),
        (_run_length_steps, get_parameter_types(chain.context, 0)),
        (_shift_block, get_parameter_types(chain.context, 0, False, np.zeros(1))),
    ]


def add_taxa_by_parsimony(chain: TreeChain) -> None:
    """Run stepwise addition in random order. A taxon not yet added is in the tree, with all states set."""
    tree, parsimony = chain.tree, chain.parsimony
    taxon_count = chain.tree.status["taxon_count"]
    tip_rows = parsimony.state_sets[: taxon_count * parsimony.row_size].reshape(
        taxon_count, parsimony.row_size
    )
    observed_rows = tip_rows.copy()
    tip_rows[:] = np.iinfo(tip_rows.dtype).max
    parsimony.clades["orientation"][taxon_count:] = NULL_INDEX
    for taxon in np.random.default_rng(tree.rng_state).permutation(taxon_count):
        # The state sets that include `taxon` are misoriented, so they are recomputed before use.
        tip_rows[taxon] = observed_rows[taxon]
        chain.status["focal_edge"] = tree.nodes["opposite"][taxon, 0]
        _run_parsimony_steps(chain.context, 1)


def minimize_parsimony_score(chain: TreeChain, step_count: int) -> None:
    _run_parsimony_steps(chain.context, step_count)
    chain.refresh()


def optimize_branch_lengths(chain: TreeChain, step_count: int) -> None:
    _run_length_steps(chain.context, step_count)


def optimize_coordinates(
    chain: TreeChain, blocks: Sequence[list[int]], fits: Sequence[ProposalFit]
) -> list[ProposalFit]:
    return [_optimize_block(chain, index, block, fits[index]) for index, block in enumerate(blocks)]
