"""A slow, direct float64 likelihood that has no code in common with the kernels."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, special, stats

from phydeme.data.tree import Tree


def build_rate_matrix(exchange_rates: ArrayLike, frequencies: np.ndarray) -> np.ndarray:
    """Return the reversible generator with mean rate 1. `exchange_rates` is its upper triangle, by row."""
    state_count = len(frequencies)
    rates = np.zeros((state_count, state_count))
    rates[np.triu_indices(state_count, 1)] = exchange_rates
    rates = (rates + rates.T) * frequencies
    rates -= np.diag(rates.sum(axis=1))
    return rates / -(np.diag(rates) @ frequencies)


def compute_gamma_rates(alpha: float, category_count: int) -> np.ndarray:
    """Return the mean rate of each of `category_count` equiprobable categories."""
    boundaries = stats.gamma.ppf(np.linspace(0, 1, category_count + 1), alpha, scale=1 / alpha)
    return np.diff(stats.gamma.cdf(boundaries, alpha + 1, scale=1 / alpha)) * category_count


def expand_bits(masks: np.ndarray, bit_indices: np.ndarray) -> np.ndarray:
    """Return [site, state] indicators. Masks of more than 63 states must be Python integers."""
    return (masks[:, None] >> bit_indices & 1).astype(float)


def compute_log_likelihood(
    masks: np.ndarray,
    tree: Tree,
    exchange_rates: ArrayLike = (1,) * 6,
    frequencies: ArrayLike = (0.25,) * 4,
    alpha: float | None = None,
    category_count: int = 4,
    pinvar: float = 0,
) -> float:
    """Apply the pruning algorithm with matrix exponentials, and rescale the partials at every node."""
    frequencies = np.asarray(frequencies)
    bit_indices = np.arange(len(frequencies))
    generator = build_rate_matrix(exchange_rates, frequencies)
    rates = (np.ones(1) if alpha is None else compute_gamma_rates(alpha, category_count)) / (1 - pinvar)
    log_terms = []
    for rate in rates:
        partials: dict[int, np.ndarray] = {}
        log_scales = np.zeros(masks.shape[1])
        for node, parent in enumerate(tree.parents[:-1]):
            node_partials = expand_bits(masks[node], bit_indices) if node < len(masks) else partials.pop(node)
            transitions = linalg.expm(generator * rate * tree.lengths[node])
            parent_partials = partials.get(parent, 1.0) * (node_partials @ transitions.T)
            scales = parent_partials.max(axis=1, keepdims=True)
            partials[parent] = parent_partials / scales
            log_scales += np.log(scales[:, 0])
        log_terms.append(log_scales + np.log(partials[parent] @ frequencies * (1 - pinvar) / len(rates)))
    with np.errstate(divide="ignore"):
        constant_states = expand_bits(np.bitwise_and.reduce(masks), bit_indices)
        log_terms.append(np.log(pinvar * constant_states @ frequencies))
    return special.logsumexp(log_terms, axis=0).sum()
