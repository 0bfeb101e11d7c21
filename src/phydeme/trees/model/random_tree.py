"""The uniform distribution on unrooted binary topologies."""

import math

import numpy as np

from phydeme.jit.array_types import Integers


def compute_log_topology_count(taxon_count: int) -> float:
    """Return the log of (2 * taxon_count - 5)!!."""
    return math.lgamma(2 * taxon_count - 4) - math.lgamma(taxon_count - 2) - (taxon_count - 3) * math.log(2)


def draw_random_topology(taxon_count: int, rng: np.random.Generator) -> Integers:
    """Draw a `parents` array by stepwise addition of each taxon to a uniformly selected branch."""
    root = 2 * taxon_count - 3
    parent_by_node = dict.fromkeys(range(3), root)
    for new_node, taxon in enumerate(range(3, taxon_count), taxon_count):
        branch_index = int(rng.integers(2 * taxon - 4))  # among all branches except that of taxon 0
        if rng.random() < 1 / (2 * taxon - 3):  # the branch of taxon 0, which must stay a child of the root
            parent_by_node |= {
                node: new_node for node, parent in parent_by_node.items() if parent == root and node != 0
            }
            parent_by_node[new_node] = parent_by_node[taxon] = root
        else:
            sibling = branch_index + 1
            if sibling >= taxon:  # an inner node
                sibling += taxon_count - taxon
            parent_by_node[new_node] = parent_by_node[sibling]
            parent_by_node[sibling] = parent_by_node[taxon] = new_node
    # Renumber the inner nodes in reverse breadth-first order, so that children precede their parent.
    inner_children: dict[int, list[int]] = {}
    for node in range(taxon_count, root):
        inner_children.setdefault(parent_by_node[node], []).append(node)
    queue = [root]
    for node in queue:
        queue += inner_children.get(node, [])
    new_indices = {node: root - queue_index for queue_index, node in enumerate(queue)}
    parents = np.full(root + 1, -1)
    for node, parent in parent_by_node.items():
        parents[new_indices.get(node, node)] = new_indices[parent]
    return parents
