"""The prior weights that make a comparison of constrained analyses agree with the unconstrained posterior.

The evidence of a constrained analysis is a mean over the topologies that it allows. Multiplied by their
fraction of all topologies, it is their contribution to the unconstrained evidence.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

from phydeme.config.options import TreeAnalysis
from phydeme.data.alignment import Alignment
from phydeme.model_selection.ranking import TopologyWeights
from phydeme.trees.model.constraints import TopologyPrior
from phydeme.trees.option_parsing import find_subsets, parse_constraints


class _Hypothesis(NamedTuple):
    model_key: list[Any]  # equal for analyses that differ only in their constraints
    topology_prior: TopologyPrior


def _build_hypothesis(analysis: TreeAnalysis, data: Alignment) -> _Hypothesis:
    model_key = [
        (
            subset.sites.tobytes(),
            [part.model for part in subset.parts],
            subset.multiplier_prior,
            subset.links,  # includes the prior on branch lengths
        )
        for subset in find_subsets(analysis, data)
    ]
    # The same data may list their taxa in another order.
    return _Hypothesis(model_key, parse_constraints(analysis, sorted(data.taxa)).topology_prior)


def _is_nested(inner: _Hypothesis, outer: _Hypothesis) -> bool:
    return (
        inner.model_key == outer.model_key
        and inner.topology_prior.is_subset_of(outer.topology_prior)
        and not outer.topology_prior.is_subset_of(inner.topology_prior)
    )


def _is_partition(priors: Sequence[TopologyPrior]) -> bool:
    total_fraction = sum(math.exp(prior.log_fraction) for prior in priors)
    return math.isclose(total_fraction, 1) and all(
        first.is_disjoint_from(second) for first, second in combinations(priors, 2)
    )


def compute_topology_weights(
    analyses: Mapping[str, tuple[TreeAnalysis, Alignment]],
) -> TopologyWeights | None:
    """Compute the weights of `analyses` of the same data. Return None if all allow the same topologies."""
    hypotheses = {name: _build_hypothesis(*inputs) for name, inputs in analyses.items()}
    first, *others = (hypothesis.topology_prior for hypothesis in hypotheses.values())
    if all(first.is_subset_of(other) and other.is_subset_of(first) for other in others):
        return None
    nested_names = frozenset(
        name
        for name, inner in hypotheses.items()
        if any(_is_nested(inner, outer) for outer in hypotheses.values())
    )
    outermost = [hypothesis for name, hypothesis in hypotheses.items() if name not in nested_names]
    is_partition = all(
        _is_partition(
            [other.topology_prior for other in outermost if other.model_key == hypothesis.model_key]
        )
        for hypothesis in outermost
    )
    log_fractions = {name: hypothesis.topology_prior.log_fraction for name, hypothesis in hypotheses.items()}
    return TopologyWeights(log_fractions, nested_names, is_partition)
