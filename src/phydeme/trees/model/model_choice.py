"""The submodels of MIXED and MIXED20, their posterior probabilities, and the convergence of those."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from phydeme.config.substitution_model import AMINO_ACID_MATRICES
from phydeme.jit.array_types import Floats, Integers
from phydeme.mcmc.diagnostics import compute_ess, create_max_error_criterion
from phydeme.mcmc.model import ConvergenceCriterion


def _normalize_labels(rate_classes: Sequence[int]) -> tuple[int, ...]:
    """Renumber `rate_classes` in order of first occurrence."""
    distinct_labels = list(dict.fromkeys(rate_classes))
    return tuple(map(distinct_labels.index, rate_classes))


_SUBMODELS = [labels for labels in product(*map(range, range(1, 7))) if labels == _normalize_labels(labels)]
RATE_CLASSES = np.array(_SUBMODELS)  # [submodel, rate], in the order of MrBayes' `gtrsubmodel`


def _build_neighbour_table() -> Integers:
    """Tabulate the other submodels that differ only in the class of one rate.

    The row `[submodel, rate]` has their count, followed by their indices.
    """
    table = np.zeros((len(_SUBMODELS), 6, 6), np.int64)
    index_by_labels = {labels: index for index, labels in enumerate(_SUBMODELS)}
    for (submodel_index, labels), rate_index in product(enumerate(_SUBMODELS), range(6)):
        variants = [(*labels[:rate_index], label, *labels[rate_index + 1 :]) for label in range(6)]
        neighbours = {index_by_labels[_normalize_labels(variant)] for variant in variants} - {submodel_index}
        table[submodel_index, rate_index, : len(neighbours) + 1] = len(neighbours), *sorted(neighbours)
    return table


NEIGHBOURING_SUBMODELS = _build_neighbour_table()


def compute_mixed_rates(coordinates: Floats, submodel_indices: Floats) -> Floats:
    """Compute the six rates of MIXED, which sum to 1, from its five `coordinates`."""
    log_rates = np.concatenate([coordinates, np.zeros_like(coordinates[..., :1])], axis=-1)
    rate_classes = RATE_CLASSES[submodel_indices.astype(int)]
    is_same_class = rate_classes[..., :, None] == rate_classes[..., None, :]
    class_sums = np.where(is_same_class, log_rates[..., None, :], 0).sum(axis=-1)
    rates = np.exp(class_sums / is_same_class.sum(axis=-1))
    return rates / rates.sum(axis=-1, keepdims=True)


def _format_submodel(family: str, submodel_index: int) -> str:
    """Rate classes are named as in MrBayes: HKY is 121121."""
    if family == "MIXED":
        return "".join(map(str, RATE_CLASSES[submodel_index] + 1))
    return AMINO_ACID_MATRICES[submodel_index]


def compute_submodel_probabilities(family: str, submodel_indices: Floats) -> dict[str, float]:
    """Return the frequency of each submodel in `submodel_indices`, by name, in descending order."""
    sampled_indices, counts = np.unique(submodel_indices.astype(int), return_counts=True)
    names = [_format_submodel(family, index) for index in sampled_indices]
    order = np.argsort(-counts, kind="stable")
    return {names[index]: counts[index] / submodel_indices.size for index in order}


def compute_submodel_criteria(submodel_indices: Floats, target_ess: float) -> list[ConvergenceCriterion]:
    """Bound the MCSE of the modal submodel's probability. The input is indexed by [run, draw, group]."""
    standard_errors = []
    for trace in np.moveaxis(submodel_indices.astype(int), -1, 0):
        indicator = (trace == np.bincount(trace.ravel()).argmax()).astype(float)
        standard_errors.append(indicator.std() / np.sqrt(compute_ess(indicator, "mean") or 1))
    if not standard_errors:
        return []
    max_error = float(max(standard_errors))
    message = f"A substitution model's probability is still uncertain by ±{max_error:.3f}."
    return [create_max_error_criterion("largest_model_mcse", max_error, 0.5 / target_ess**0.5, message)]
