"""Maximum likelihood branch lengths and parameters on the most probable topology."""

import hashlib
import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import optimize

from phydeme.config.priors import Prior
from phydeme.config.substitution_model import MODEL_FAMILIES, NUCLEOTIDE_PAIRS
from phydeme.data.stored_keys import pack_fields
from phydeme.formats.nexus.newick import format_newick, quote_name
from phydeme.jit.array_types import Floats
from phydeme.jit.decorators import kernel
from phydeme.mcmc.checkpoints.file_format import CheckpointData
from phydeme.mcmc.draws import pool_runs
from phydeme.mcmc.model import Arrays, ModelSummary, Task
from phydeme.mcmc.random import create_rng_state
from phydeme.mcmc.sampler import BLOCK_COST
from phydeme.model_selection.maximum_summary import summarize_maximum_likelihood
from phydeme.model_selection.nesting import BOUNDARY, format_fixed_label
from phydeme.trees.chain import TreeChain
from phydeme.trees.model.parameter_layout import ParameterLayout
from phydeme.trees.model.partitions import Subset, group_linked_subsets
from phydeme.trees.posterior import TreePosterior
from phydeme.trees.state.half_edges import get_branch_index, get_next_half_edge, get_opposite_half_edge
from phydeme.trees.state.likelihood_update import compute_log_posterior_ratio, orient_partials
from phydeme.trees.state.splits import Splits
from phydeme.trees.state.tree_state import (
    ACCEPTED,
    PROPOSED,
    TreeState,
    commit_or_revert_proposal,
    set_length,
)

BRANCH_LENGTH_BOUNDS = (1e-10, 100.0)
COORDINATE_BOUNDS = (-15.0, 15.0)
COORDINATE_STEP = 1e-4  # for central differences
LOG_LIKELIHOOD_TOLERANCE = 1e-4


@kernel
def _compute_length_gradient(state: TreeState, gradient: Floats) -> None:
    """Fill `gradient` with central differences in each branch length, in one traversal per length set."""
    status = state.status
    node_count = len(state.queue)
    for branch_index in range(len(gradient)):
        gradient[branch_index] = math.nan
    for step_index in range(2 * len(gradient)):
        is_inner_node = status.focal_edge // 3 >= status.taxon_count
        outgoing_half_edge = get_next_half_edge(status.focal_edge, 1) if is_inner_node else status.focal_edge
        status.focal_edge = get_opposite_half_edge(state.nodes, outgoing_half_edge)
        set_index = step_index // (2 * node_count)
        branch_index = set_index * node_count + get_branch_index(state.nodes, status.focal_edge)
        if math.isnan(gradient[branch_index]):
            orient_partials(state)
            length = state.branches[branch_index].length
            step = 1e-4 * length + 1e-8
            lower_length = max(length - step, length / 2)
            upper_length = length + step
            difference = 0.0
            for sign in range(-1, 2, 2):
                trial_length = upper_length if sign > 0 else lower_length
                set_length(status, state.branches, state.priors, branch_index, trial_length)
                for part_index in range(len(state.parts)):
                    state.parts[part_index].is_unchanged = state.parts[part_index].set_index != set_index
                compute_log_posterior_ratio(state, 1.0)
                difference += sign * status.log_likelihood[PROPOSED]
                commit_or_revert_proposal(state, False)
            gradient[branch_index] = difference / (upper_length - lower_length)


def _build_parameter_labels(layout: ParameterLayout, subset: Subset) -> dict[str, str]:
    """Label each parameter of `subset` as free, fixed or on a boundary, for the test of model nesting.

    The label of a free parameter has the number of the first subset that it is linked across.
    """

    def format_free_label(name: str) -> str:
        first_subset = next(other for other in layout.subsets if other.links[name] == subset.links[name])
        return f"{name} {first_subset.number}"

    model = subset.model
    rate_classes = MODEL_FAMILIES[model.family].rate_classes
    if model.rates:
        rate_labels = [format_fixed_label(rate) for rate in (*model.rates, 1.0)]
    else:
        rate_labels = [f"{format_free_label('rates')}/{rate_class}" for rate_class in range(6)]
    alpha_label = format_free_label("alpha") if model.alpha is None else format_fixed_label(model.alpha)
    if model.pinvar is None:
        pinvar_label = format_free_label("pinvar")
    else:
        pinvar_label = format_fixed_label(model.pinvar) if model.pinvar else BOUNDARY
    has_multiplier = any(subset in length_set.multiplier_subsets for length_set in layout.length_sets)
    labels = {
        **{pair: rate_labels[index] for pair, index in zip(NUCLEOTIDE_PAIRS, rate_classes, strict=True)},
        # F84 and HKY impose different constraints on the two transition rates.
        "tie": f"tie {subset.number}" if max(rate_classes) > 1 else format_fixed_label(model.family == "F84"),
        "process": format_fixed_label(
            [hash(part.model.exchangeabilities) for part in subset.parts] + [model.coding]
        ),
        "frequencies": (
            format_free_label("frequencies")
            if model.frequencies is None
            else format_fixed_label(model.frequencies)
        ),
        "alpha": BOUNDARY if model.category_count == 1 else alpha_label,
        "categories": format_fixed_label(4 if model.category_count == 1 else model.category_count),
        "pinvar": pinvar_label,
        "branches": format_free_label("branches"),
        "multiplier": f"multiplier {subset.number}" if has_multiplier else format_fixed_label(1),
    }
    site_digest = hashlib.sha256(subset.sites.tobytes()).hexdigest()[:8]
    return {f"{name} of {site_digest}": label for name, label in labels.items()}


def _count_empirical_frequencies(layout: ParameterLayout) -> int:
    """Count the degrees of freedom of the +F frequencies, which are computed and not optimized."""
    subsets = [subset for subset in layout.subsets if subset.has_counted_frequencies]
    return sum(group[0].model.state_count - 1 for group in group_linked_subsets(subsets, "frequencies"))


class MaximumLikelihoodTask(Task):
    """L-BFGS-B from the best posterior draw, with each variable scaled by its approximate posterior SD.

    A point has the branch lengths, followed by the free coordinates.
    """

    def __init__(self, posterior: TreePosterior, draws: Arrays, seed: np.random.SeedSequence):
        self.is_finished = False
        self._posterior = posterior
        self._max_log_likelihood = -math.inf
        splits = Splits(draws["parents"])
        pooled_draws = pool_runs(draws)
        self._topology_key = splits.find_best_topology()
        has_topology = splits.topology_keys == self._topology_key
        draw_index = np.argmax(np.where(has_topology, pooled_draws["log_likelihood"], -math.inf))
        parents = pooled_draws["parents"][draw_index]
        lengths = pooled_draws["lengths"][draw_index].astype(float)
        coordinates = pooled_draws["coordinates"][draw_index]
        flat_priors = np.repeat(Prior("uniform", 0, 1e100).create_record(), len(posterior.model_spec.priors))
        model_spec = replace(posterior.model_spec, priors=flat_priors, precision=np.float64)
        self._chain = TreeChain(model_spec, parents, lengths, coordinates, create_rng_state(seed))
        self._branch_indices = np.flatnonzero(~np.isnan(lengths))  # the other entries are the tree lengths
        self._branch_count = len(self._branch_indices)
        self._coordinate_indices = posterior.layout.free_coordinate_indices
        self._point = np.append(lengths[self._branch_indices], coordinates[self._coordinate_indices])
        self._coordinate_scales = pooled_draws["coordinates"][:, self._coordinate_indices].std(axis=0) + 1e-6
        self._compute_value_and_gradient(self._point)  # compiles the kernels before --max-time is counted

    def _compute_log_likelihood(self, point: Floats) -> float:
        """Move the chain to `point`, and return its log likelihood."""
        state = self._chain.get_state()
        state["lengths"][self._branch_indices] = point[: self._branch_count]
        state["coordinates"][self._coordinate_indices] = point[self._branch_count :]
        state["focus"][:] = 0
        self._chain.refresh()
        return float(self._chain.status["log_likelihood"][0, ACCEPTED])

    def _compute_value_and_gradient(self, point: Floats) -> tuple[float, Floats]:
        gradient = np.empty(len(point))
        for index in range(self._branch_count, len(point)):
            step = np.zeros(len(point))
            step[index] = COORDINATE_STEP
            upper_value = self._compute_log_likelihood(point + step)
            lower_value = self._compute_log_likelihood(point - step)
            gradient[index] = (upper_value - lower_value) / (2 * COORDINATE_STEP)
        log_likelihood = self._compute_log_likelihood(point)
        length_gradient = np.empty(len(self._chain.tree.branches) // 2)
        _compute_length_gradient(self._chain.tree, length_gradient)
        gradient[: self._branch_count] = length_gradient[self._branch_indices]
        return log_likelihood, gradient

    def advance(self, worker_count: int) -> None:
        layout = self._posterior.layout
        site_count = sum(part.patterns.counts.sum() for part in layout.parts) / len(layout.length_sets) + 1
        length_scales = np.sqrt((self._point[: self._branch_count] + 1 / site_count) / site_count)
        scales = np.append(length_scales, self._coordinate_scales)
        margins = [2 * COORDINATE_STEP, -2 * COORDINATE_STEP]
        coordinate_bounds = np.clip(layout.bounds[self._coordinate_indices] + margins, *COORDINATE_BOUNDS)
        bounds = np.vstack([[BRANCH_LENGTH_BOUNDS] * self._branch_count, coordinate_bounds])

        def compute_loss(scaled_point: Floats) -> tuple[float, Floats]:
            log_likelihood, gradient = self._compute_value_and_gradient(scaled_point * scales)
            return -log_likelihood, -gradient * scales

        max_iteration_count = max(20, int(BLOCK_COST / self._posterior.round_cost / 4))
        result = optimize.minimize(
            compute_loss,
            self._point / scales,
            jac=True,
            method="L-BFGS-B",
            bounds=bounds / scales[:, None],
            options={"maxiter": max_iteration_count, "ftol": 1e-14, "gtol": 1e-5},
        )
        self.is_finished = bool(-result.fun < self._max_log_likelihood + LOG_LIKELIHOOD_TOLERANCE)
        self._point = result.x * scales
        self._max_log_likelihood = float(-result.fun)

    def _summarize_maximum(self) -> ModelSummary:
        layout = self._posterior.layout
        log_likelihood = self._compute_log_likelihood(self._point)
        draw = self._chain.copy_draw()
        estimates = dict(zip(layout.names, layout.compute_values(draw["coordinates"]).tolist(), strict=True))
        parameter_count = len(self._point) + _count_empirical_frequencies(layout)
        parameter_labels: dict[str, str] = {}
        for subset in layout.subsets:
            parameter_labels |= _build_parameter_labels(layout, subset)
        nesting_form: dict[str, Any] = {
            "frame": f"topology {self._topology_key:x}",
            "slots": parameter_labels,
        }
        model_summary = summarize_maximum_likelihood(
            log_likelihood, 0.0, parameter_count, estimates, nesting_form
        )
        taxon_labels = [quote_name(name) for name in self._posterior.taxa]
        model_summary.files["maximum.nwk"] = "".join(
            format_newick(draw["parents"], lengths, taxon_labels) + "\n"
            for lengths in draw["lengths"].reshape(len(layout.length_sets), -1)
        )
        return model_summary

    def format_status(self) -> str:
        return f"Maximising: log likelihood {self._max_log_likelihood:.3f}"

    def save(self) -> CheckpointData:
        model_summary = self._summarize_maximum() if self.is_finished else ModelSummary()
        return {
            "point": self._point,
            "best": self._max_log_likelihood,
            "finished": self.is_finished,
            "findings": pack_fields(model_summary),
        }

    def load(self, checkpoint: CheckpointData) -> None:
        self._point = checkpoint["point"]
        self._max_log_likelihood = checkpoint["best"]
        self.is_finished = checkpoint["finished"]
