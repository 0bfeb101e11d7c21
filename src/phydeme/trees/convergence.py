"""The convergence criteria for a sample of topologies."""

import math

import numpy as np

from phydeme.jit.array_types import Floats
from phydeme.mcmc.diagnostics import compute_ess, create_max_error_criterion, create_min_size_criterion
from phydeme.mcmc.model import ConvergenceCriterion
from phydeme.trees.state.splits import Splits

MAX_SPLIT_MCSE_AT_UNIT_ESS = 0.25  # the MCSE of a split probability must be below this value / sqrt(--ess)
MAX_BATCH_COUNT = 256  # resolves slow drift, at an acceptable cost for thousands of splits
REFERENCE_TREE_COUNT = 8
_HEATING_RECOMMENDATION = "If this lasts, the trees form islands, and more --chains would help."


def compute_split_mcse(splits: Splits, split_count: int) -> Floats:
    """Compute the MCSE of the first `split_count` split probabilities, including between-run variance."""
    probabilities = splits.probabilities[:split_count]
    tree_count = len(splits.parents)
    errors = np.sqrt(probabilities * (1 - probabilities) / tree_count)  # for independent draws
    errors = np.maximum(errors, 1 / tree_count)  # a split that is in every draw still has an error
    for split_index, trace in enumerate(
        splits.compute_batch_frequencies(split_count, min(MAX_BATCH_COUNT, splits.draw_count))
    ):
        if 0 < probabilities[split_index] < 1:
            ess = compute_ess(trace, "mean") or 1.0
            errors[split_index] = max(errors[split_index], trace.std() / math.sqrt(ess))
    return errors


def compute_topology_ess(splits: Splits) -> float | None:
    """Return the median ESS of the distances to reference draws, or None if there is only one topology."""
    if not (splits.probabilities < 1).any():
        return None
    tree_indices = np.linspace(0, len(splits.parents) - 1, REFERENCE_TREE_COUNT).astype(int)
    return float(
        np.median([compute_ess(splits.compute_split_distances(index), "mean") for index in tree_indices])
    )


def compute_split_criteria(splits: Splits, target_ess: float) -> list[ConvergenceCriterion]:
    topology_ess = compute_topology_ess(splits)
    if topology_ess is None:
        return []
    target_mcse = MAX_SPLIT_MCSE_AT_UNIT_ESS / math.sqrt(target_ess)
    between_run_sd = target_mcse * math.sqrt(splits.run_count)  # of a split whose MCSE equals `target_mcse`
    max_mcse = float(compute_split_mcse(splits, splits.count_frequent_splits(0.01)).max(initial=0))
    frequent_splits = splits.run_frequencies[splits.run_frequencies.max(axis=1) >= 0.1]  # as in MrBayes
    asdsf = float(frequent_splits.std(axis=1, ddof=1).mean()) if len(frequent_splits) else 0.0
    max_difference = float(np.ptp(splits.run_frequencies, axis=1).max())
    difference_limit = (3.5 + math.log(splits.run_count)) * between_run_sd
    ess_message = f"The topology's effective sample size is {topology_ess:.0f} of {target_ess:.0f}."
    mcse_message = f"A split's probability is still uncertain by ±{max_mcse:.3f}."
    asdsf_message = f"The runs' split probabilities differ (ASDSF {asdsf:.3f})."
    difference_message = f"The runs differ by {max_difference:.2f} on a split's probability."
    if max_difference > 0.2:
        difference_message += f" {_HEATING_RECOMMENDATION}"
    return [
        create_min_size_criterion("topology_ess", topology_ess, target_ess, ess_message),
        create_max_error_criterion("largest_split_mcse", max_mcse, target_mcse, mcse_message),
        create_max_error_criterion("asdsf", asdsf, 0.6 * between_run_sd, asdsf_message),
        create_max_error_criterion(
            "largest_split_difference", max_difference, difference_limit, difference_message
        ),
    ]
