"""Consensus trees, and rooting for display. A split or clade is a bit mask of taxa."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from phydeme.jit.array_types import Integers


class RootedTree(NamedTuple):
    """A tree of compatible splits. The node order is: the tips, one node per split, the root."""

    parents: Integers
    branches: list[int]  # per non-root node: its taxon index, or the taxon count plus its split index


def is_compatible_pair(split: int, other: int) -> bool:
    """Return whether one tree can contain both `split` and `other`."""
    return split & other in (0, split, other)


def select_compatible_splits(split_masks: Sequence[int], taxon_count: int) -> list[int]:
    """Greedily select the indices of the `split_masks` that are compatible with all earlier selections."""
    # The nodes of the partial tree: the tips, the root, then the selected splits.
    clades = [*(1 << taxon for taxon in range(taxon_count)), (1 << taxon_count) - 1]
    parents = [taxon_count] * (taxon_count + 1)
    children = {taxon_count: list(range(taxon_count))}
    selected_indices = []
    for split_index, clade in enumerate(split_masks):
        ancestor = parents[(clade & -clade).bit_length() - 1]
        while clade & clades[ancestor] != clade:
            ancestor = parents[ancestor]
        overlapping_children = [child for child in children[ancestor] if clades[child] & clade]
        if sum(clades[child] for child in overlapping_children) == clade:
            node = len(clades)
            for child in overlapping_children:
                parents[child] = node
            children[ancestor] = [
                node,
                *(child for child in children[ancestor] if parents[child] == ancestor),
            ]
            children[node] = overlapping_children
            clades.append(clade)
            parents.append(ancestor)
            selected_indices.append(split_index)
    return selected_indices


def build_rooted_tree(
    split_masks: Sequence[int], split_indices: Sequence[int], taxon_count: int, outgroup_mask: int
) -> RootedTree:
    """Build the tree of the compatible splits `split_indices`, with the outgroup adjacent to the root.

    The root is the node to which the largest clade disjoint from `outgroup_mask` is attached.
    """
    full_mask = (1 << taxon_count) - 1
    sides = [side for index in split_indices for side in (split_masks[index], full_mask ^ split_masks[index])]
    sides += [side for taxon in range(taxon_count) for side in (1 << taxon, full_mask ^ 1 << taxon)]
    ingroup = max((side for side in sides if not side & outgroup_mask), key=int.bit_count)

    def get_descendant_side(clade: int) -> int:
        """Return the side of a split that does not contain the root."""
        complement = full_mask ^ clade
        if clade | ingroup == ingroup or complement | ingroup == ingroup:
            ingroup_side = clade if clade | ingroup == ingroup else complement
            return full_mask ^ ingroup_side if ingroup_side == ingroup else ingroup_side
        return complement if clade & ingroup else clade

    clades = sorted(
        ((get_descendant_side(split_masks[index]), index) for index in split_indices),
        key=lambda item: item[0].bit_count(),
    )
    root = taxon_count + len(clades)
    parents = np.full(root + 1, root)
    parents[root] = -1
    # The node and mask of each subtree that has no parent yet, keyed by the mask's lowest bit.
    subtrees = {1 << taxon: (taxon, 1 << taxon) for taxon in range(taxon_count)}
    for node, (clade, _) in enumerate(clades, taxon_count):
        remaining_mask = clade
        while remaining_mask:
            child, child_mask = subtrees.pop(remaining_mask & -remaining_mask)
            parents[child] = node
            remaining_mask ^= child_mask
        subtrees[clade & -clade] = node, clade
    return RootedTree(parents, [*range(taxon_count), *(taxon_count + index for _, index in clades)])
