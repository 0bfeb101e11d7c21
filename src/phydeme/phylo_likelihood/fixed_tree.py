"""The likelihood of a fixed tree."""

import numpy as np
from numpy.typing import DTypeLike

from phydeme.config.substitution_model import SUBMODEL_COUNTS, SubstitutionModel, parse_model
from phydeme.data.alignment import Alignment
from phydeme.data.tree import Tree
from phydeme.errors import InputError
from phydeme.jit.array_types import Floats, Integers, Record, Records
from phydeme.jit.decorators import kernel
from phydeme.phylo_likelihood.arena import Arena
from phydeme.phylo_likelihood.coding import (
    CODED_PART,
    combine_unobservable_partials,
    compute_coding_correction,
)
from phydeme.phylo_likelihood.constant_sites import has_constant_patterns
from phydeme.phylo_likelihood.parameters import create_substitution_parameters, set_parameters
from phydeme.phylo_likelihood.parts import Part, fill_arena, find_parts, is_model_applicable
from phydeme.phylo_likelihood.process import build_process_dtype, set_matrices
from phydeme.phylo_likelihood.pruning import combine_partials, compute_branch_log_likelihood


def create_process(model: SubstitutionModel, coordinates: Floats | None = None) -> Records:
    """Return one process record for `model`. `coordinates` provides its free parameters, if it has any."""
    process = np.zeros(1, build_process_dtype(model.state_count))
    set_parameters(
        process[0],
        create_substitution_parameters(model)[0],
        np.zeros(0) if coordinates is None else coordinates,
    )
    return process


def _list_operations(tree: Tree) -> tuple[Integers, Floats]:
    """Return the (output, left, right) buffers of each pruning operation, and its two branch lengths.

    A polytomy becomes several operations, separated by branches of length 0. Inner buffers are reused.
    """
    tip_count = len(tree.taxa)
    pending_children: dict[int, tuple[int, float]] = {}  # buffer index and branch length, by parent
    free_buffers: list[int] = []
    operations, branch_lengths = [], []
    buffer_count = tip_count
    for node_index, parent_index in enumerate(tree.parents[:-1].tolist()):
        buffer, length = (node_index, 0.0) if node_index < tip_count else pending_children.pop(node_index)
        length += tree.lengths[node_index]
        if parent_index in pending_children:
            sibling_buffer, sibling_length = pending_children[parent_index]
            if not free_buffers:
                free_buffers.append(buffer_count)
                buffer_count += 1
            output_buffer = free_buffers.pop()
            operations.append((output_buffer, buffer, sibling_buffer))
            branch_lengths.append((length, sibling_length))
            free_buffers += [index for index in (buffer, sibling_buffer) if index >= tip_count]
            buffer, length = output_buffer, 0.0
        pending_children[parent_index] = buffer, length
    return np.array(operations), np.array(branch_lengths)


@kernel
def _prune_tree(arena: Arena, part: Record, process: Record, operations: Integers, lengths: Floats) -> float:
    root_index = len(operations) - 1
    for index in range(root_index):
        output_buffer = operations[index, 0]
        left_buffer, right_buffer = operations[index, 1], operations[index, 2]
        set_matrices(arena, part, process, 0, lengths[index, 0])
        set_matrices(arena, part, process, 1, lengths[index, 1])
        combine_partials(arena, part, output_buffer, left_buffer, 0, right_buffer, 1)
        if part.corrected_site_count:
            combine_unobservable_partials(arena, part, output_buffer, left_buffer, 0, right_buffer, 1)
    left_buffer, right_buffer = operations[root_index, 1], operations[root_index, 2]
    set_matrices(arena, part, process, 0, lengths[root_index, 0] + lengths[root_index, 1])
    log_likelihood = compute_branch_log_likelihood(arena, part, process, left_buffer, right_buffer, 0)
    if part.corrected_site_count:
        log_likelihood += compute_coding_correction(arena, part, process, left_buffer, right_buffer, 0)
    return log_likelihood


def compute_tree_log_likelihood(part: Part, tree: Tree, dtype: DTypeLike = np.float64) -> float:
    """Return the log likelihood of `tree`, whose tips are in the order of the rows of `part.patterns`."""
    operations, branch_lengths = _list_operations(tree)
    patterns = part.patterns
    process = create_process(part.model)
    buffer_count = int(operations.max()) + 1 - patterns.taxon_count
    row_count = patterns.taxon_count + buffer_count * part.model.category_count
    if has_constant_patterns(part.model):
        row_count *= 1 + patterns.state_count
    chunk_size = max(1024, 2**24 // row_count // patterns.state_count)  # in patterns; bounds the arena size
    log_likelihood = 0.0
    for start_index in range(0, len(patterns.counts), chunk_size):
        chunk = part.select_patterns(slice(start_index, start_index + chunk_size))
        arena, records = fill_arena([chunk], buffer_count, 2, dtype, CODED_PART)
        log_likelihood += _prune_tree(arena, records[0], process[0], operations, branch_lengths)
    return log_likelihood


def compute_alignment_log_likelihood(alignment: Alignment, tree: Tree, spec: str) -> float:
    """Return the log likelihood under the model `spec`, which must have no free parameters.

    The tips of `tree` may be in any order.
    """
    model = parse_model(spec, None).resolve_frequencies(alignment.masks)
    data_type, *other_data_types = alignment.group_sites_by_data_type()
    if other_data_types or not is_model_applicable(model, data_type):
        labels = " and ".join(site_type.label for site_type in alignment.group_sites_by_data_type())
        raise InputError(f"model '{spec}' is for {model.kind.label} data, but the alignment has {labels}.")
    if model.family in SUBMODEL_COUNTS:
        raise InputError(f"model '{spec}' averages over several models. Specify one of them.")
    if model.free_parameter_names:
        raise InputError(
            f"model '{spec}' has the free parameters {', '.join(model.free_parameter_names)}. "
            "Fix every value in braces, as in HKY{2.5}+F{.3,.2,.2,.3}+G4{0.5}."
        )
    row_indices = {name: row_index for row_index, name in enumerate(alignment.taxa)}
    unmatched_names = row_indices.keys() ^ set(tree.taxa)
    if unmatched_names:
        name = min(unmatched_names)
        present_in, absent_from = ("alignment", "tree") if name in row_indices else ("tree", "alignment")
        raise InputError(
            f"taxon '{name}' is in the {present_in} but not in the {absent_from}. "
            "Both must have the same taxa."
        )
    masks = alignment.masks[[row_indices[name] for name in tree.taxa]]
    parts, is_retained = find_parts(masks, data_type, model, np.zeros(alignment.site_count, bool))
    if not is_retained.all():
        raise InputError(
            f"model '{spec}' excludes character {np.argmin(is_retained) + 1}. Remove it, or change the +ASC."
        )
    return sum(compute_tree_log_likelihood(part, tree) for part in parts)
