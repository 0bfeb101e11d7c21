"""Families of alignments. NumPy draws the trees and parameters from the priors, and then the characters."""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from phydeme.config.options import Partition, TreeAnalysis
from phydeme.data.alignment import Alignment, DataType
from phydeme.data.tree import Tree
from phydeme.jit.array_types import Floats
from phydeme.trees.analysis_model import TreeModel
from phydeme.trees.state.splits import Splits
from validation.pruning import build_rate_matrix, compute_gamma_rates, compute_log_likelihood
from validation.ranks import TARGET_ESS, CalibrationOutcome, rank_true_value, sample_posterior
from validation.splits import count_splits_by_band

# No prior is symmetric, so that the test detects two swapped parameters.
LENGTH_SHAPE, LENGTH_RATE = 5, 4
TIP_CONCENTRATION = 1.5
INTERNAL_RATIO = 0.6
EXCHANGE_RATE_PRIOR = (2, 6, 1.5, 3, 5, 2.5)
KAPPA_PRIOR = (6, 2)
FREQUENCY_PRIOR = (4, 3, 5, 6)
ALPHA_SHAPE, ALPHA_SCALE = 4, 0.25
PINVAR_BOUNDS = (0.1, 0.6)
BASE_PAIRS = tuple(map("".join, combinations("ACGT", 2)))
INJECTED_ERROR_OPTIONS = {
    "branch_prior": f"gammadir({LENGTH_SHAPE},{2 * LENGTH_RATE},{TIP_CONCENTRATION},{INTERNAL_RATIO})"
}


class SubsetSpec(NamedTuple):
    """One subset of the sites of a partitioned alignment."""

    model: str
    site_count: int
    multiplier_prior: float = 1


@dataclass(frozen=True)
class TreeFamily:
    taxon_count: int
    subsets: tuple[SubsetSpec, ...]
    chain_count: int | None = None  # by default selected in warm-up, which doubles the CPU time

    @property
    def is_morphological(self) -> bool:
        return self.subsets[0].model.startswith("MK")


FAMILIES = {
    "gtr-i-g": TreeFamily(6, (SubsetSpec("GTR+I+G4", 80),)),
    "partitioned": TreeFamily(
        6, (SubsetSpec("HKY+G4", 20, 3), SubsetSpec("HKY+G4", 30, 5), SubsetSpec("K80+I", 45, 4)), 2
    ),
    "nst-mixed": TreeFamily(5, (SubsetSpec("MIXED", 120),), 2),
    # Binary, three-state unordered and three-state ordered characters, in equal proportions.
    "mk-variable": TreeFamily(6, (SubsetSpec("MK+ASC+G4", 30),), 1),
}


def _list_set_partitions(item_count: int) -> list[tuple[int, ...]]:
    """Return all partitions of `item_count` items, each as the class index of every item."""
    prefixes = _list_set_partitions(item_count - 1) if item_count > 1 else [()]
    return [
        (*prefix, class_index) for prefix in prefixes for class_index in range(max(prefix, default=-1) + 2)
    ]


def draw_tree(taxon_count: int, rng: np.random.Generator) -> tuple[Tree, list[int]]:
    """Return a tree and its splits. Each taxon is added on a random branch, so the topology is uniform."""
    clades = [0b10]  # for each branch, the bitmask of the side without the first taxon
    for taxon_index in range(2, taxon_count):
        tip_mask = 1 << taxon_index
        sibling = clades[rng.integers(len(clades))]
        clades = [clade | tip_mask if clade & sibling == sibling else clade for clade in clades]
        clades += [sibling, tip_mask]
    internal_clades = sorted((clade for clade in clades if clade.bit_count() > 1), key=int.bit_count)
    nodes = [1 << taxon_index for taxon_index in range(taxon_count)] + internal_clades
    parents = []
    for clade in nodes[:-1]:
        ancestors = [other for other in internal_clades if other != clade and other & clade == clade]
        parents.append(nodes.index(ancestors[0]) if ancestors else len(nodes) - 1)
    proportions = rng.dirichlet(
        [TIP_CONCENTRATION] * taxon_count + [TIP_CONCENTRATION * INTERNAL_RATIO] * (taxon_count - 3)
    )
    lengths = np.append(rng.gamma(LENGTH_SHAPE, 1 / LENGTH_RATE) * proportions, 0)
    names = tuple(f"t{taxon_index}" for taxon_index in range(taxon_count))
    return Tree(names, np.array([*parents, -1], np.int32), lengths), internal_clades[:-1]


def _draw_process(model: str, rng: np.random.Generator) -> tuple[dict[str, float], dict[str, Any]]:
    """Return the true values by parameter name, and as keyword arguments of the reference likelihood."""
    name, *modifiers = model.split("+")
    true_values: dict[str, float] = {}
    process: dict[str, Any] = {"exchange_rates": np.ones(6), "frequencies": np.full(4, 0.25)}
    if name in ("GTR", "MIXED"):
        submodels = _list_set_partitions(6)
        classes = np.array(submodels[rng.integers(len(submodels))]) if name == "MIXED" else np.arange(6)
        class_rates = rng.dirichlet(np.bincount(classes, EXCHANGE_RATE_PRIOR)) / np.bincount(classes)
        process["exchange_rates"] = class_rates[classes]
        for pair, rate in zip(BASE_PAIRS, process["exchange_rates"], strict=True):
            true_values[f"rate[{pair}]"] = rate
    if name in ("HKY", "K80"):
        true_values["kappa"] = process["exchange_rates"][[1, 4]] = 1 / (1 / rng.beta(*KAPPA_PRIOR) - 1)
    if name in ("GTR", "MIXED", "HKY"):
        process["frequencies"] = rng.dirichlet(FREQUENCY_PRIOR)
        for base, frequency in zip("ACGT", process["frequencies"], strict=True):
            true_values[f"freq[{base}]"] = frequency
    if "G4" in modifiers:
        true_values["alpha"] = process["alpha"] = rng.gamma(ALPHA_SHAPE, ALPHA_SCALE)
    if "I" in modifiers:
        true_values["pinvar"] = process["pinvar"] = rng.uniform(*PINVAR_BOUNDS)
    return true_values, process


def simulate_states(
    tree: Tree,
    site_count: int,
    rng: np.random.Generator,
    exchange_rates: Floats,
    frequencies: Floats,
    alpha: float | None = None,
    pinvar: float = 0.0,
) -> np.ndarray:
    """Return the state indices as [taxon, site]."""
    variable_rates = np.ones(1) if alpha is None else compute_gamma_rates(alpha, 4)
    rates = np.append(variable_rates / (1 - pinvar), 0)
    generator = build_rate_matrix(exchange_rates, frequencies)
    is_invariant = rng.random(site_count) < pinvar
    category_indices = np.where(is_invariant, -1, rng.integers(len(variable_rates), size=site_count))
    states = np.tile(rng.choice(len(frequencies), site_count, p=frequencies), (len(tree.parents), 1))
    for node in reversed(range(len(tree.parents) - 1)):
        transitions = linalg.expm(generator * rates[:, None, None] * tree.lengths[node])
        cumulative_probabilities = transitions[category_indices, states[tree.parents[node]], :-1].cumsum(
            axis=1
        )
        states[node] = (rng.random((site_count, 1)) > cumulative_probabilities).sum(axis=1)
    return states[: len(tree.taxa)]


def _simulate_sequences(
    tree: Tree, site_count: int, process: dict[str, Any], rng: np.random.Generator
) -> tuple[np.ndarray, float]:
    """Return the masks and their log likelihood."""
    masks = (1 << simulate_states(tree, site_count, rng, **process)).astype(np.uint8)
    return masks, compute_log_likelihood(masks, tree, **process)


def _simulate_morphology(
    tree: Tree, site_count: int, process: dict[str, Any], rng: np.random.Generator
) -> tuple[np.ndarray, float]:
    """Return the masks of variable characters, and their log likelihood conditional on being variable."""
    mask_blocks = []
    total_log_likelihood = 0.0
    block_size = site_count // 3
    for state_count, exchange_rates in (2, [1]), (3, [1, 1, 1]), (3, [1, 0, 1]):
        frequencies = np.full(state_count, 1 / state_count)
        block_process: dict[str, Any] = process | {
            "exchange_rates": exchange_rates,
            "frequencies": frequencies,
        }
        states = np.zeros((len(tree.taxa), 0), int)
        while states.shape[1] < block_size:
            new_states = simulate_states(tree, 100, rng, **block_process)
            states = np.hstack([states, new_states[:, np.ptp(new_states, axis=0) > 0]])[:, :block_size]
        # The highest symbol determines the state count. Reversing the labels preserves the likelihood.
        masks = 1 << np.where(states.max(axis=0) < state_count - 1, state_count - 1 - states, states)
        mask_blocks.append(masks)
        constant_columns = (np.full((len(states), 1), 1 << state) for state in range(state_count))
        constant_probability = sum(
            np.exp(compute_log_likelihood(column, tree, **block_process)) for column in constant_columns
        )
        correction = block_size * np.log1p(-constant_probability)
        total_log_likelihood += compute_log_likelihood(masks, tree, **block_process) - correction
    return np.hstack(mask_blocks).astype(np.uint32), total_log_likelihood


def _build_options(family: TreeFamily) -> dict[str, Any]:
    last_sites = np.cumsum([subset.site_count for subset in family.subsets])
    alpha_prior = f"gamma(shape={ALPHA_SHAPE},scale={ALPHA_SCALE})"
    priors = KAPPA_PRIOR, EXCHANGE_RATE_PRIOR, FREQUENCY_PRIOR, alpha_prior, PINVAR_BOUNDS
    partitions = []
    for subset, last_site in zip(family.subsets, last_sites, strict=True):
        site_range = f"{last_site - subset.site_count + 1}-{last_site}"
        partitions.append(
            Partition(f"to {last_site}", site_range, subset.model, *priors, subset.multiplier_prior)
        )
    return {
        "partitions": tuple(partitions),
        "chains": family.chain_count,
        "branch_prior": f"gammadir({LENGTH_SHAPE},{LENGTH_RATE},{TIP_CONCENTRATION},{INTERNAL_RATIO})",
        "ordered": f"{last_sites[-1] // 3 * 2 + 1}-." if family.is_morphological else "",
    }


def _compute_submodel_statistics(values: dict[str, Any]) -> dict[str, Any]:
    sorted_rates = np.sort([values[f"rate[{pair}]"] for pair in BASE_PAIRS], axis=0)
    has_equal_transitions = abs(values["rate[AG]"] - values["rate[CT]"]) < 1e-12
    return {
        "rate classes": 1 + (np.diff(sorted_rates, axis=0) > 1e-12).sum(axis=0),
        "equal transitions": np.asarray(has_equal_transitions, float),
    }


def calibrate_data_set(family: TreeFamily, seed: int, **option_overrides: Any) -> CalibrationOutcome:
    """Simulate one data set from the prior, and rank its true values. `option_overrides` inject an error."""
    rng = np.random.default_rng(seed)
    tree, true_splits = draw_tree(family.taxon_count, rng)
    true_values = {"tree_length": tree.lengths.sum(), "first branch": tree.lengths[0], "log likelihood": 0.0}
    site_counts = np.array([subset.site_count for subset in family.subsets])
    proportions = rng.dirichlet([subset.multiplier_prior for subset in family.subsets])
    multipliers = proportions * site_counts.sum() / site_counts
    simulate_masks = _simulate_morphology if family.is_morphological else _simulate_sequences
    mask_blocks = []
    for subset_number, (subset, multiplier) in enumerate(zip(family.subsets, multipliers, strict=True), 1):
        subset_values, process = _draw_process(subset.model, rng)
        scaled_tree = replace(tree, lengths=tree.lengths * multiplier)
        masks, subset_log_likelihood = simulate_masks(scaled_tree, subset.site_count, process, rng)
        mask_blocks.append(masks)
        if len(family.subsets) > 1:
            subset_values["multiplier"] = multiplier
            subset_values = {f"{name}{{{subset_number}}}": value for name, value in subset_values.items()}
        true_values |= subset_values
        true_values["log likelihood"] += subset_log_likelihood
    site_kinds = np.full(site_counts.sum(), DataType.STANDARD, np.uint8) if family.is_morphological else None
    analysis = TreeAnalysis(
        "simulated", seed=seed, ess=TARGET_ESS, **_build_options(family) | option_overrides
    )
    model = TreeModel(analysis, Alignment(tree.taxa, np.hstack(mask_blocks), site_kinds))
    draws, _ = sample_posterior(model, analysis)
    traces = dict(
        zip(model.parameter_names, np.moveaxis(model.compute_parameter_values(draws), -1, 0), strict=True)
    )
    traces |= {"first branch": draws["lengths"][..., 0], "log likelihood": draws["log_likelihood"]}
    if family.subsets[0].model == "MIXED":
        true_values |= _compute_submodel_statistics(true_values)
        traces |= _compute_submodel_statistics(traces)
    ranks = {name: rank_true_value(true_values[name], trace, rng) for name, trace in traces.items()}
    return CalibrationOutcome(ranks, count_splits_by_band(Splits(draws["parents"]), true_splits))
