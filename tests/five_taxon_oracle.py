"""The exact posterior of five taxa under JC, with an exponential(rate=10) prior on each branch length.

A site's likelihood is linear in x = exp(-4/3 * length) of each branch, and x has a Beta(3/4 * rate, 1) prior.
Gauss-Jacobi quadrature with 6 nodes per branch is therefore exact for up to 11 sites.
"""

from functools import cache
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import special

SEQUENCES = {
    "A": "ACGTACATCAG",
    "B": "ACGTACATTGG",
    "C": "ACGTATGTCGG",
    "D": "ACGTGTGTCAG",
    "E": "ACGTACGCCAG",
}
BRANCH_RATE, BRANCH_COUNT, NODE_COUNT = 10.0, 7, 6
TOPOLOGIES = [
    pairs for pairs in combinations(combinations(SEQUENCES, 2), 2) if len({*pairs[0], *pairs[1]}) == 4
]


class ExactPosterior(NamedTuple):
    log_evidence: float
    pair_probabilities: dict[tuple[str, str], float]
    mean_tree_length: float


def compute_topology_evidence(topology, branch_rate):
    """Return the marginal likelihood of the tree that has the two cherries in `topology`."""
    roots, weights = special.roots_jacobi(NODE_COUNT, 0, 0.75 * branch_rate - 1)
    x = (roots[:, None, None] + 1) / 2
    transitions = x * np.eye(4) + (1 - x) / 4  # [quadrature node, state, state]
    (middle_taxon,) = set(SEQUENCES).difference(*topology)
    likelihoods = 1.0
    for column in zip(*SEQUENCES.values(), strict=True):
        tips = {
            taxon: transitions[:, "ACGT".index(base)] for taxon, base in zip(SEQUENCES, column, strict=True)
        }
        left, right = (
            np.einsum("ai,bi,cij->abcj", tips[first], tips[second], transitions).reshape(-1, 4)
            for first, second in topology
        )
        likelihoods = likelihoods * ((left[:, None] * tips[middle_taxon]).reshape(-1, 4) @ right.T / 4)
    likelihoods = np.reshape(likelihoods, [NODE_COUNT] * BRANCH_COUNT)
    for _ in range(BRANCH_COUNT):
        likelihoods = likelihoods @ (weights / weights.sum())
    return float(likelihoods)


@cache
def compute_exact_posterior():
    rate_step = 1e-3
    lower_evidences, evidences, upper_evidences = (
        np.array([compute_topology_evidence(topology, BRANCH_RATE + offset) for topology in TOPOLOGIES])
        for offset in (-rate_step, 0, rate_step)
    )
    pair_probabilities = {
        pair: evidences[[pair in topology for topology in TOPOLOGIES]].sum() / evidences.sum()
        for pair in combinations(SEQUENCES, 2)
    }
    # d log(evidence) / d rate = BRANCH_COUNT / rate - E[tree length]
    slope = np.log(upper_evidences.sum() / lower_evidences.sum()) / (2 * rate_step)
    return ExactPosterior(np.log(evidences.mean()), pair_probabilities, BRANCH_COUNT / BRANCH_RATE - slope)
