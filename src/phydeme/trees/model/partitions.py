"""The subsets of an alignment, each with its sites, model, priors and site patterns."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from phydeme.config.branch_prior import BranchPrior
from phydeme.config.substitution_model import SubstitutionModel
from phydeme.data.alignment import Alignment, DataType, Masks
from phydeme.errors import InputError
from phydeme.jit.array_types import Integers
from phydeme.phylo_likelihood.parts import Part, find_parts


@dataclass(eq=False)
class Subset:
    """A parsed partition. Subsets with equal `links[name]` have the parameter `name` in common."""

    number: int  # one-based, as in the output
    name: str
    kind: DataType
    sites: Integers
    spec: str  # the text form of `model`, for messages
    model: SubstitutionModel
    branch_prior: BranchPrior
    multiplier_prior: float  # the Dirichlet concentration of the rate multiplier; 0 if that is fixed
    links: dict[str, Hashable]
    has_default_model: bool
    # +F. Unlike `model.has_empirical_frequencies`, it stays set after the frequencies are computed.
    has_counted_frequencies: bool
    parts: list[Part] = field(default_factory=list)
    dropped_site_count: int = 0  # the number of sites dropped because `model.coding` excludes them


def group_linked_subsets(subsets: Sequence[Subset], parameter_name: str) -> list[list[Subset]]:
    """Group `subsets` by their link key for `parameter_name`."""
    groups: dict[Hashable, list[Subset]] = {}
    for subset in subsets:
        groups.setdefault(subset.links[parameter_name], []).append(subset)
    return list(groups.values())


def _select_columns(data: Alignment, sites: Integers) -> Masks:
    """Return the masks of `sites`, without a copy if they are all sites."""
    return data.masks if len(sites) == data.site_count else data.masks[:, sites]


def attach_site_patterns(
    subsets: Sequence[Subset], data: Alignment, is_ordered: NDArray[np.bool_], is_prior_only: bool
) -> list[Subset]:
    """Set the empirical frequencies and the `parts` of `subsets`, and return the subsets that have a part.

    `is_ordered` is indexed by site. If `is_prior_only`, the parts have no patterns.
    """
    for group in group_linked_subsets(
        [subset for subset in subsets if subset.has_counted_frequencies], "frequencies"
    ):
        group_masks = _select_columns(data, np.concatenate([subset.sites for subset in group]))
        for subset in group:
            subset.model = subset.model.resolve_frequencies(group_masks)
    for subset in subsets:
        masks = _select_columns(data, subset.sites)
        state_counts = None if data.state_counts is None else data.state_counts[subset.sites]
        parts, is_retained = find_parts(
            masks, subset.kind, subset.model, is_ordered[subset.sites], state_counts
        )
        subset.parts = [part.select_patterns(slice(0)) for part in parts] if is_prior_only else parts
        subset.sites = subset.sites[is_retained]
        subset.dropped_site_count = int(np.count_nonzero(~is_retained))
    if not any(subset.parts for subset in subsets):
        raise InputError("no site is left: all are excluded by --exclude or by the model's coding (+ASC).")
    return [subset for subset in subsets if subset.parts]
