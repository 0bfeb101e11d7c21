"""A model's sites as parts of an arena: one part for sequences, and one per state count for morphology."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib import recfunctions
from numpy.typing import DTypeLike, NDArray

from phydeme.config.substitution_model import SubstitutionModel
from phydeme.data.alignment import DataType, Masks, count_states
from phydeme.errors import InputError
from phydeme.jit.array_types import Integers, Records
from phydeme.phylo_likelihood.arena import Arena, BufferRequirements, compute_arena_layout, create_arena
from phydeme.phylo_likelihood.coding import (
    UnobservablePatterns,
    find_observable_characters,
    find_unobservable_patterns,
)
from phydeme.phylo_likelihood.constant_sites import append_constant_patterns, has_constant_patterns
from phydeme.phylo_likelihood.patterns import Patterns, find_patterns
from phydeme.phylo_likelihood.vector import LANE_COUNT


class Part(NamedTuple):
    model: SubstitutionModel
    patterns: Patterns
    unobservable_patterns: UnobservablePatterns

    def select_patterns(self, selection: slice) -> "Part":
        """Return a copy that has only the patterns in `selection`."""
        patterns = self.patterns
        selected_patterns = Patterns(
            patterns.masks[:, selection], patterns.counts[selection], patterns.state_count
        )
        return self._replace(patterns=selected_patterns)

    def expand_patterns(self) -> tuple[Patterns, Integers]:
        """Return the patterns that pruning computes, and the site counts of `append_constant_patterns`."""
        if has_constant_patterns(self.model) and len(self.patterns.counts):
            return append_constant_patterns(self.patterns)
        return self.patterns, np.zeros(0, np.int64)


def is_model_applicable(model: SubstitutionModel, kind: DataType) -> bool:
    """Return whether `model` applies to data of `kind`. Binary and morphological data are interchangeable."""
    return model.kind == kind or min(model.kind, kind) >= DataType.STANDARD


def create_part(model: SubstitutionModel, masks: Masks) -> Part:
    return Part(model, find_patterns(masks, model.state_count), find_unobservable_patterns(model, len(masks)))


def find_parts(
    masks: Masks,
    kind: DataType,
    model: SubstitutionModel,
    is_ordered: NDArray[np.bool_],
    state_counts: NDArray[np.uint8] | None = None,
) -> tuple[list[Part], NDArray[np.bool_]]:
    """Return the parts, and whether each site is retained. Sites that the coding excludes are dropped."""
    is_retained = np.ones(masks.shape[1], bool)
    if kind < DataType.STANDARD:
        masks = masks.astype(np.uint8, copy=False) if kind == DataType.DNA else masks
        if has_constant_patterns(model):
            is_retained = find_observable_characters(masks, model)
            masks = masks[:, is_retained]
        if not is_retained.any():
            return [], is_retained
        return [create_part(model, masks)], is_retained
    if state_counts is None or model.kind == DataType.BINARY:
        state_counts = count_states(masks, kind)
    if model.kind == DataType.BINARY and state_counts.max() > 2:
        raise InputError(
            f"{model.family} is for two states, but a character has {state_counts.max()}. Use MK."
        )
    is_ordered = (is_ordered | (model.family == "ORDERED")) & (state_counts > 2)
    site_classes = sorted(set(zip(state_counts.tolist(), is_ordered.tolist(), strict=True)))
    parts = []
    for state_count, is_part_ordered in site_classes:
        site_indices = np.flatnonzero((state_counts == state_count) & (is_ordered == is_part_ordered))
        part_model = (
            model if model.kind == DataType.BINARY else model.create_mk_model(state_count, is_part_ordered)
        )
        part_masks = masks[:, site_indices] & (1 << state_count) - 1
        is_retained[site_indices] = find_observable_characters(part_masks, part_model)
        if is_retained[site_indices].any():
            parts.append(create_part(part_model, part_masks[:, is_retained[site_indices]]))
    return parts, is_retained


def _list_requirements(
    parts: Sequence[Part], buffer_count: int, matrix_count: int
) -> tuple[list[BufferRequirements], list[Integers], list[int]]:
    """Return, per part, its dimensions, the site counts of its observed sets and its coding's arena size."""
    requirements, site_counts, extra_sizes = [], [], []
    for part in parts:
        patterns, counts = part.expand_patterns()
        requirements.append(
            BufferRequirements(patterns, part.model.category_count, buffer_count, matrix_count)
        )
        site_counts.append(counts)
        extra_sizes.append(
            len(counts) + part.unobservable_patterns.compute_size(part.model.category_count, buffer_count)
        )
    return requirements, site_counts, extra_sizes


def compute_arena_size(parts: Sequence[Part], buffer_count: int, matrix_count: int) -> int:
    requirements, _, extra_sizes = _list_requirements(parts, buffer_count, matrix_count)
    return int(compute_arena_layout(requirements)["end_offset"][-1]) + sum(extra_sizes)


def fill_arena(
    parts: Sequence[Part], buffer_count: int, matrix_count: int, precision: DTypeLike, record_dtype: np.dtype
) -> tuple[Arena, Records]:
    """Return an arena for `parts`, and their records. `record_dtype` includes the fields of CODED_PART."""
    requirements, site_counts, extra_sizes = _list_requirements(parts, buffer_count, matrix_count)
    arena, layout = create_arena(requirements, precision, sum(extra_sizes))
    records = recfunctions.require_fields(layout, record_dtype)
    offset = int(layout["end_offset"][-1])
    for record, part, counts, extra_size in zip(records, parts, site_counts, extra_sizes, strict=True):
        arena[offset : offset + len(counts)] = counts
        record["observed_set_offset"] = offset
        record["observed_set_block_count"] = len(counts) // LANE_COUNT
        part.unobservable_patterns.write_to_arena(arena, record, offset + len(counts))
        record["corrected_site_count"] = 0 if part.model.coding == "all" else part.patterns.counts.sum()
        offset += extra_size
    return arena, records
