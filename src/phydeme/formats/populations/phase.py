"""Represent each diploid individual as two adjacent rows, with the sites at which its phase is unknown.

A reader whose rows are already gene copies sets `Locus.unphased` to an array and not None.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from phydeme.data.alignment import Alignment, Masks
from phydeme.data.loci import Locus
from phydeme.errors import InputError
from phydeme.formats.populations.heterozygotes import find_diploid_loci
from phydeme.text_formatting import format_name_list

KNOWN_PHASE = np.zeros((0, 2), np.int32)


def get_individual_name(row_name: str) -> str:
    """MIGRATE labels an individual's two rows `name:1` and `name:2`."""
    return row_name.partition(":")[0]


def discard_phase(
    masks: Masks, row_indices: NDArray[np.int64], site_indices: NDArray[np.int64]
) -> NDArray[np.int32]:
    """Sort the two bases of each heterozygote in `masks`, in place. Return the value of `Locus.unphased`."""
    genotype_masks = masks[row_indices, site_indices] | masks[row_indices + 1, site_indices]
    masks[row_indices, site_indices] = genotype_masks & -genotype_masks
    masks[row_indices + 1, site_indices] = genotype_masks & (genotype_masks - 1)
    return np.column_stack([row_indices, site_indices]).astype(np.int32)


def flag_unphased_sites(phase_sets: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Flag an individual's heterozygotes outside its largest phase set. -1 in `phase_sets` means no set.

    Phase can be represented within one set only. Discarding it in the others loses information without bias.
    """
    labels, sizes = np.unique(phase_sets[phase_sets >= 0], return_counts=True)
    return phase_sets != labels[sizes.argmax()] if len(labels) else np.ones(len(phase_sets), bool)


def _flag_two_base_codes(locus: Locus) -> NDArray[np.bool_]:
    assert isinstance(locus.alignment, Alignment)
    return np.bitwise_count(locus.alignment.masks) == 2


def resolve_phase(
    loci: Sequence[Locus], ploidy: int | None, is_haploid: Sequence[bool]
) -> tuple[list[Locus], list[str]]:
    """Return the loci with one row per gene copy, and notes on how the rows were interpreted."""
    resolved_loci = list(loci)
    notes = []
    # The loci whose rows can be either individuals or gene copies.
    candidates = {
        index: locus
        for index, locus in enumerate(loci)
        if isinstance(locus.alignment, Alignment) and locus.unphased is None and not is_haploid[index]
    }
    coded_row_count = sum(
        np.count_nonzero(_flag_two_base_codes(locus).any(axis=1)) for locus in candidates.values()
    )
    merged_count = 0
    for index, locus in enumerate(loci):
        if locus.unphased is not None and (is_haploid[index] or ploidy == 1):
            resolved_loci[index] = _merge_gene_copies(locus)
            if len(resolved_loci[index].populations) < len(locus.populations):
                merged_count += 1
    if merged_count:
        notes.append(
            f"At {merged_count:,} haploid loci, a diploid call is one copy, whose base may be uncertain."
        )

    if ploidy == 2:
        diploid_indices = list(candidates)
    elif ploidy == 1 or not coded_row_count:
        diploid_indices = []
    else:
        diploid_indices = find_diploid_loci(candidates)
        if diploid_indices and ploidy is not None:
            raise InputError(
                f"--ploidy {ploidy}: codes such as R and Y look like heterozygotes, whose allele dosage is "
                "unknown in polyploids. Give one row per haplotype, or pass --ploidy 2 for diploids."
            )
        if diploid_indices:
            notes += _describe_inferred_ploidy(candidates, diploid_indices)

    pairs_by_locus = {index: _find_named_pairs(loci[index]) for index in diploid_indices}
    if not diploid_indices:
        if coded_row_count:
            notes.append(
                f"Codes such as R and Y, in {coded_row_count:,} of the rows, are read as uncertain bases. If "
                "they are heterozygotes, pass --ploidy 2."
            )
    elif any(pairs_by_locus.values()):
        for index, pairs in pairs_by_locus.items():
            resolved_loci[index] = _pair_rows(loci[index], pairs)
        notes.append("Rows are haplotypes, and those named alike up to a colon are of one individual.")
    elif coded_row_count:
        for index in diploid_indices:
            resolved_loci[index] = _split_diploid_rows(loci[index])
        notes.append("Each row is a diploid individual, and counts as two gene copies.")
    else:
        notes.append("No row has a heterozygote such as R or Y, so each is taken as one phased haplotype.")
    return resolved_loci, notes


def _describe_inferred_ploidy(candidates: dict[int, Locus], diploid_indices: list[int]) -> list[str]:
    notes = [
        "Codes such as R and Y have the frequency of heterozygotes, so their phase is sampled. If they are "
        "uncertain bases, pass --ploidy 1."
    ]
    if haploid_indices := sorted(candidates.keys() - set(diploid_indices)):
        haploid_names = [candidates[index].name for index in haploid_indices]
        notes.append(
            f"Rows stay single gene copies at {format_name_list(haploid_names)}, where polymorphic sites "
            "lack heterozygotes. For mtDNA or Y, set --inheritance."
        )
    return notes


def _split_diploid_rows(locus: Locus) -> Locus:
    split_locus = locus.select_rows(np.arange(len(locus.populations)).repeat(2))
    assert isinstance(split_locus.alignment, Alignment)
    row_indices, site_indices = np.nonzero(_flag_two_base_codes(locus))
    unphased = discard_phase(split_locus.alignment.masks, 2 * row_indices, site_indices)
    return replace(split_locus, unphased=unphased)


def _find_named_pairs(locus: Locus) -> dict[int, int]:
    """Map the first row index to the second for each individual with exactly two differently named rows."""
    rows_by_individual: dict[tuple[int, str], list[int]] = {}
    taxa = locus.alignment.taxa
    for row_index, name in enumerate(taxa):
        if ":" in name:
            key = (int(locus.populations[row_index]), get_individual_name(name))
            rows_by_individual.setdefault(key, []).append(row_index)
    return {
        indices[0]: indices[1]
        for indices in rows_by_individual.values()
        if len(indices) == 2 and taxa[indices[0]] != taxa[indices[1]]
    }


def _pair_rows(locus: Locus, pairs: dict[int, int]) -> Locus:
    """Make the rows in `pairs` adjacent.

    As in MIGRATE, phase is known within a linked block. A two-base code in both rows is a heterozygote.
    """
    second_row_indices = set(pairs.values())
    row_order = []
    for row_index in range(len(locus.populations)):
        if row_index in pairs:
            row_order += [row_index, pairs[row_index]]
        elif row_index not in second_row_indices:
            row_order.append(row_index)
    paired_locus = locus.select_rows(np.array(row_order))
    assert isinstance(paired_locus.alignment, Alignment)
    masks = paired_locus.alignment.masks
    unphased = [KNOWN_PHASE]
    block_indices = np.arange(max(1, len(locus.block_lengths))).repeat(locus.block_lengths or masks.shape[1])
    for row_index, original_index in enumerate(row_order):
        if original_index not in pairs:
            continue
        first_row, second_row = masks[row_index], masks[row_index + 1]
        is_equal = first_row == second_row
        is_disjoint = first_row & second_row == 0
        has_two_bases = np.bitwise_count(first_row | second_row) == 2
        site_indices = np.flatnonzero(has_two_bases & (is_equal | is_disjoint))
        phase_sets = np.where(is_equal[site_indices], -1, block_indices[site_indices])
        site_indices = site_indices[flag_unphased_sites(phase_sets)]
        unphased.append(discard_phase(masks, np.full(len(site_indices), row_index), site_indices))
    return replace(paired_locus, unphased=np.concatenate(unphased))


def _merge_gene_copies(locus: Locus) -> Locus:
    """Return one row per individual, whose gene copies are at most two adjacent rows with the same name."""
    assert isinstance(locus.alignment, Alignment)
    run_lengths = [len(list(names)) for _, names in groupby(locus.alignment.taxa)]
    copy_counts = np.array(
        [min(2, remaining_count) for length in run_lengths for remaining_count in range(length, 0, -2)],
        np.int64,
    )
    first_row_indices = np.cumsum(copy_counts) - copy_counts
    first_masks = locus.alignment.masks[first_row_indices]
    last_masks = locus.alignment.masks[first_row_indices + copy_counts - 1]
    intersection = first_masks & last_masks
    merged_masks = np.where(intersection, intersection, first_masks | last_masks)
    merged_locus = replace(locus, unphased=KNOWN_PHASE).select_rows(first_row_indices)
    return replace(merged_locus, alignment=Alignment(merged_locus.alignment.taxa, merged_masks))
