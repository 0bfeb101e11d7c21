"""Conversion of genealogies to trees, and to Newick text with their migration events."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from phydeme.coalescent.genealogy.events import COALESCENCE, EVENT, MIGRATION, SAMPLING
from phydeme.coalescent.model.model_spec import CoalescentModelSpec
from phydeme.data.tree import Tree
from phydeme.formats.nexus.newick import format_newick, quote_name
from phydeme.jit.array_types import Integers, Records
from phydeme.mcmc.model import Arrays
from phydeme.text_formatting import escape_spreadsheet_formula

LOCI_PER_DRAW = 10  # bounds the memory of a draw, independently of the locus count
GENEALOGY_FILE_HEADER = "step\tlocus\tgenealogy\n"


def build_event_tree(
    sample_names: tuple[str, ...],
    tip_demes: Integers,
    tip_times: Sequence[float],
    parents: NDArray[np.int32],
    events: Records,
) -> tuple[Tree, list[int]]:
    """Build a tree with a node per tip, coalescence and migration. Also return the deme above each node."""
    tip_count = len(sample_names)
    events = events[events["kind"] != SAMPLING]
    last_tree_nodes = list(range(len(parents)))  # the last tree node added on each branch of the genealogy
    children = np.argsort(parents, kind="stable")[1:].reshape(-1, 2).tolist()
    tree_parents = np.full(tip_count + len(events), -1, np.int32)
    for tree_node, (genealogy_node, kind) in enumerate(events[["node", "kind"]].tolist(), tip_count):
        branches = children[genealogy_node - tip_count] if kind == COALESCENCE else [genealogy_node]
        for branch in branches:
            tree_parents[last_tree_nodes[branch]] = tree_node
        last_tree_nodes[genealogy_node] = tree_node
    heights = np.append(tip_times, events["time"])
    branch_lengths = np.where(tree_parents >= 0, heights[tree_parents] - heights, np.nan)
    event_demes = np.where(events["kind"] == MIGRATION, events["destination_deme"], events["source_deme"])
    return Tree(sample_names, tree_parents, branch_lengths), [*tip_demes.tolist(), *event_demes.tolist()]


def pack_genealogy(locus_index: int, nodes: Records, events: Records) -> bytes:
    """Serialize `locus_index`, the parents and the events as raw bytes, since few draws are ever formatted.

    A terminator byte is appended, because NumPy strips trailing null bytes.
    """
    return np.append(locus_index, nodes["parent"]).astype(np.int32).tobytes() + events.tobytes() + b"."


def format_genealogy_lines(
    spec: CoalescentModelSpec, step_numbers: Sequence[int], draws: Arrays
) -> Iterator[str]:
    """Yield a Newick line for each genealogy of each draw. A node with one child is a migration."""
    deme_labels = [
        f"[&population={quote_name(name.replace('[', '(').replace(']', ')'))}]"
        for name in spec.migration_model.populations
    ]
    for step_number, packed_genealogies in zip(step_numbers, draws["genealogies"], strict=True):
        for buffer in packed_genealogies:
            locus = spec.loci[np.frombuffer(buffer, np.int32, 1)[0]]
            parents = np.frombuffer(buffer, np.int32, 2 * len(locus.samples) - 1, 4)
            events = np.frombuffer(buffer[4 + parents.nbytes : -1], EVENT)
            tree, demes = build_event_tree(locus.samples, locus.demes, locus.times.tolist(), parents, events)
            tip_names = [quote_name(sample) for sample in locus.samples]
            node_labels = [deme_labels[deme] for deme in demes]
            newick = format_newick(tree.parents, tree.lengths, tip_names, node_labels)
            yield f"{step_number}\t{escape_spreadsheet_formula(' '.join(locus.name.split()))}\t{newick}\n"
