"""The topology prior: uniform over the trees that have all required splits and no forbidden split.

A split is a bit set of the taxa on the side that does not contain taxon 0.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, combinations

import numpy as np

from phydeme.data.tree import Tree
from phydeme.errors import InputError
from phydeme.jit.array_types import Floats, Integers, Records
from phydeme.trees.model.random_tree import compute_log_topology_count, draw_random_topology
from phydeme.trees.state.consensus import build_rooted_tree, is_compatible_pair
from phydeme.trees.state.reference_distribution import CONSTRAINT
from phydeme.trees.state.splits import generate_taxon_keys

MAX_FORBIDDEN_SPLIT_COUNT = 10  # inclusion-exclusion has a term for each subset of the forbidden splits

SplitLengths = dict[int, float]
"""An unrooted tree, as the branch length of each split. An unspecified length is NaN."""


def normalize_split(clade: int, taxon_count: int) -> int:
    """Return the bit set `clade`, or its complement if it contains taxon 0."""
    all_taxa = (1 << taxon_count) - 1
    return clade ^ all_taxa if clade & 1 else clade


def _select_nontrivial_splits(splits: Iterable[int], taxon_count: int) -> tuple[int, ...]:
    """Return the distinct `splits` with at least two taxa on each side, sorted."""
    return tuple(sorted({split for split in splits if 1 < split.bit_count() < taxon_count - 1}))


def _is_compatible(splits: Sequence[int]) -> bool:
    return all(is_compatible_pair(*pair) for pair in combinations(splits, 2))


def compute_split_lengths(tree: Tree, taxa: Sequence[str]) -> SplitLengths:
    """Return the length of each split of `tree`, after unrooting it and pruning it to `taxa`."""
    taxon_bits = {name: 1 << index for index, name in enumerate(taxa)}
    if missing_taxa := taxon_bits.keys() - set(tree.taxa):
        raise InputError(
            f"the tree lacks taxon '{min(missing_taxa)}'. Add it to the tree, or delete it from the "
            "alignment."
        )
    clades = [taxon_bits.get(name, 0) for name in tree.taxa] + [0] * (len(tree.parents) - len(tree.taxa))
    lengths: SplitLengths = {}
    edges = zip(tree.parents[:-1].tolist(), tree.lengths.tolist(), strict=False)
    for node, (parent, length) in enumerate(edges):
        clades[parent] |= clades[node]
        split = normalize_split(clades[node], len(taxa))
        lengths[split] = lengths.get(split, 0) + length
    return lengths


def resolve_polytomies(
    split_lengths: SplitLengths, taxon_count: int, rng: np.random.Generator
) -> tuple[Integers, Floats]:
    """Draw uniformly among the binary trees that have the splits in `split_lengths`.

    Return the `parents` and `lengths` arrays of a draw. The added branches have the length NaN.
    """
    inner_splits = _select_nontrivial_splits(split_lengths, taxon_count)
    unresolved_tree = build_rooted_tree(inner_splits, range(len(inner_splits)), taxon_count, 1)
    tip_splits = [normalize_split(1 << taxon, taxon_count) for taxon in range(taxon_count)]
    split_by_branch = [*tip_splits, *inner_splits]
    children_by_node: list[list[int]] = [[] for _ in unresolved_tree.parents]
    node_count = 2 * taxon_count - 2
    parents = np.full(node_count, node_count - 1)
    lengths = np.full(node_count, np.nan)
    next_inner_node = taxon_count
    for node, parent in enumerate(unresolved_tree.parents.tolist()):
        children = children_by_node[node]
        if len(children) > 2:
            # Resolve the polytomy by a random tree whose tip 0 represents the parent.
            local_parents = draw_random_topology(len(children) + 1, rng)
            node_map = np.array([0, *children, *range(next_inner_node, next_inner_node + len(children) - 1)])
            parents[node_map[1:-1]] = node_map[local_parents[1:-1]]
        elif children:
            parents[children] = next_inner_node
        resolved_node = node
        if children:
            next_inner_node += len(children) - 1
            resolved_node = next_inner_node - 1
        if parent >= 0:
            if node > 0:  # taxon 0 stays attached to the root
                children_by_node[parent].append(resolved_node)
            lengths[resolved_node] = split_lengths.get(
                split_by_branch[unresolved_tree.branches[node]], np.nan
            )
    parents[-1] = -1
    return parents, lengths


def _compute_log_resolution_count(splits: Sequence[int], taxon_count: int) -> float:
    """Return the log of the number of binary trees that have the compatible `splits`."""
    parents = build_rooted_tree(splits, range(len(splits)), taxon_count, 1).parents
    degrees = np.bincount(parents[:-1])[taxon_count:] + 1
    degrees[-1] -= 1
    return sum(map(compute_log_topology_count, degrees.tolist()))


@dataclass(frozen=True)
class TopologyPrior:
    taxon_count: int
    required: tuple[int, ...] = ()
    forbidden: tuple[int, ...] = ()

    def __str__(self) -> str:
        if self.is_fixed and self.required:
            return "fixed topology"
        phrases = ["uniform topology"]
        for label, splits in (("required", self.required), ("forbidden", self.forbidden)):
            if splits:
                noun = "split" if len(splits) == 1 else "splits"
                phrases.append(f"{len(splits)} {label} {noun}")
        return ", ".join(phrases)

    @property
    def is_fixed(self) -> bool:
        return len(self.required) == self.taxon_count - 3

    def require_splits(self, splits: Iterable[int]) -> "TopologyPrior":
        """Return a copy that also requires `splits`."""
        return replace(self, required=_select_nontrivial_splits((*self.required, *splits), self.taxon_count))

    def forbid_splits(self, splits: Iterable[int]) -> "TopologyPrior":
        """Return a copy that also forbids `splits`."""
        forbidden = _select_nontrivial_splits((*self.forbidden, *splits), self.taxon_count)
        return replace(self, forbidden=forbidden)

    @cached_property
    def _active_forbidden_splits(self) -> list[int]:
        """The forbidden splits that are compatible with all required splits."""
        return [
            split
            for split in self.forbidden
            if all(is_compatible_pair(split, other) for other in self.required)
        ]

    @cached_property
    def log_count(self) -> float:
        """The log of the number of allowed trees, by inclusion-exclusion over the forbidden splits."""
        log_total = _compute_log_resolution_count(self.required, self.taxon_count)
        allowed_fraction = 1.0
        for split_count in range(1, len(self._active_forbidden_splits) + 1):
            for splits in combinations(self._active_forbidden_splits, split_count):
                if _is_compatible(splits):
                    all_splits = self.require_splits(splits).required
                    log_term = _compute_log_resolution_count(all_splits, self.taxon_count)
                    allowed_fraction += (-1) ** split_count * math.exp(log_term - log_total)
        return log_total + math.log(allowed_fraction) if allowed_fraction > 1e-9 else -math.inf

    @property
    def is_satisfiable(self) -> bool:
        return _is_compatible(self.required) and self.log_count > -math.inf

    @property
    def log_fraction(self) -> float:
        """The log of the fraction of all topologies that are allowed."""
        return self.log_count - _compute_log_resolution_count((), self.taxon_count)

    def is_subset_of(self, other: "TopologyPrior") -> bool:
        """Whether `other` allows every tree that this prior allows."""
        without_required = (
            self.forbid_splits([split]) for split in other.required if split not in self.required
        )
        with_forbidden = (self.require_splits([split]) for split in other.forbidden)
        return not any(prior.is_satisfiable for prior in chain(without_required, with_forbidden))

    def is_disjoint_from(self, other: "TopologyPrior") -> bool:
        return not self.require_splits(other.required).forbid_splits(other.forbidden).is_satisfiable

    @property
    def is_possibly_disconnected(self) -> bool:
        """Whether SPR moves might not connect the allowed trees.

        Every SPR move creates a split that some NNI move also creates. In a polytomy of degree n > 4,
        2(n - 3) forbidden splits can therefore isolate a tree.
        """
        forbidden_counts = Counter(map(self._find_polytomy, self._active_forbidden_splits))
        return any(
            len(polytomy) > 4 and count >= 2 * (len(polytomy) - 3)
            for polytomy, count in forbidden_counts.items()
        )

    def _find_polytomy(self, split: int) -> frozenset[int]:
        """Return the clades incident to the polytomy of the required splits that `split` would resolve."""
        all_taxa = (1 << self.taxon_count) - 1
        clades = [*self.required, *(all_taxa ^ side for side in self.required)]
        clades += [1 << taxon for taxon in range(self.taxon_count)]
        incident_clades = []
        covered_taxa = 0
        for clade in sorted(clades, key=int.bit_count)[::-1]:
            if not clade & covered_taxa and (clade & split) in (0, clade):
                incident_clades.append(clade)
                covered_taxa |= clade
        return frozenset(incident_clades)

    def create_records(self) -> Records:
        """Create the CONSTRAINT records, sorted by key."""
        keys = generate_taxon_keys(self.taxon_count)
        splits = (*self.required, *self.forbidden)
        records = np.zeros(len(splits), CONSTRAINT)
        for record, split in zip(records, splits, strict=True):
            taxon_indices = [taxon for taxon in range(self.taxon_count) if split >> taxon & 1]
            record["key"] = np.bitwise_xor.reduce(keys[taxon_indices])
        records["is_required"][: len(self.required)] = True
        return np.sort(records, order="key")

    def draw_tree(self, start_tree: SplitLengths, rng: np.random.Generator) -> tuple[Integers, Floats]:
        """Draw the `parents` and `lengths` of an allowed tree that has the branches of `start_tree`."""
        taxa = tuple(map(str, range(self.taxon_count)))
        split_lengths = dict.fromkeys(self.required, math.nan) | start_tree
        while True:
            parents, lengths = resolve_polytomies(split_lengths, self.taxon_count, rng)
            tree = Tree(taxa, parents.astype(np.int32), lengths)
            if not self.forbidden or compute_split_lengths(tree, taxa).keys().isdisjoint(self.forbidden):
                return parents, lengths


def build_topology_prior(
    taxon_count: int, required_splits: Iterable[int], forbidden_splits: Collection[int]
) -> TopologyPrior:
    """Build a prior that allows at least one tree. `forbidden_splits` must be distinct."""
    if len(forbidden_splits) > MAX_FORBIDDEN_SPLIT_COUNT:
        raise InputError(
            f"--not-monophyletic has {len(forbidden_splits)} groups, but at most "
            f"{MAX_FORBIDDEN_SPLIT_COUNT} are supported."
        )
    prior = TopologyPrior(taxon_count).forbid_splits(forbidden_splits).require_splits(required_splits)
    has_forbidden_trivial_split = len(prior.forbidden) < len(forbidden_splits)
    if has_forbidden_trivial_split or not prior.is_satisfiable:
        raise InputError("no tree meets all the constraints. Remove those that contradict each other.")
    return prior
