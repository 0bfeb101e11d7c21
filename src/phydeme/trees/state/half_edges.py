"""Traversal of an unrooted tree by half-edges.

Nodes 0 to taxon_count - 1 are the tips. Half-edge 3 * node + k is the end of the k-th branch of a node; a tip
has only k = 0. Branch i < taxon_count is always the terminal branch of tip i.
"""

from phydeme.jit.array_types import Integers, Records
from phydeme.jit.decorators import inline, kernel


@inline
def get_next_half_edge(half_edge: int, offset: int) -> int:
    """Return the half-edge of the same inner node that follows `half_edge` cyclically by `offset`."""
    return half_edge - half_edge % 3 + (half_edge + offset) % 3


@inline
def get_opposite_half_edge(nodes: Records, half_edge: int) -> int:
    # Adding 0 widens the value to 64 bits, so that callers have one specialization.
    return nodes[half_edge // 3].opposite[half_edge % 3] + 0


@inline
def get_branch_index(nodes: Records, half_edge: int) -> int:
    return nodes[half_edge // 3].branch_indices[half_edge % 3] + 0


@kernel
def list_breadth_first(nodes: Records, queue: Integers) -> int:
    """Fill `queue` breadth first with each node's half-edge towards taxon 0, and return their count.

    Taxon 0 itself is omitted.
    """
    queue[0] = get_opposite_half_edge(nodes, 0)
    queued_count = 1
    taxon_count = len(queue) // 2 + 1
    for queue_index in range(len(queue) - 1):
        half_edge = queue[queue_index]
        if half_edge // 3 >= taxon_count:
            queue[queued_count] = get_opposite_half_edge(nodes, get_next_half_edge(half_edge, 1))
            queue[queued_count + 1] = get_opposite_half_edge(nodes, get_next_half_edge(half_edge, 2))
            queued_count += 2
    return queued_count


@inline
def find_key(records: Records, key: int) -> int:
    """Return the index of `key` in `records`, which are sorted by key, or -1 if it is absent."""
    low, high = 0, len(records)
    while low < high:
        middle = (low + high) // 2
        if records[middle].key < key:
            low = middle + 1
        else:
            high = middle
    return low if low < len(records) and records[low].key == key else -1
