"""Warnings for a posterior of trees that is correct, but less informed by the data than it appears."""

from collections.abc import Sequence

import numpy as np

from phydeme.data.alignment import DataType
from phydeme.mcmc.warning_codes import CodedWarning, WarningCode
from phydeme.text_formatting import format_name_list
from phydeme.trees.model.ascertainment import add_asc_term, count_sites, find_filtered_subsets
from phydeme.trees.model.parameter_layout import ParameterLayout
from phydeme.trees.summary.tree_summary import TreeSample

SATURATION_BRANCH_LENGTH = 2.0  # substitutions per site; DNA retains 7% of its excess identity


def _compute_data_masks(layout: ParameterLayout) -> list[np.ndarray]:
    """For each of `layout.parts`, a boolean array [taxon, pattern] that is false for gaps."""
    return [part.patterns.masks != (1 << part.patterns.state_count) - 1 for part in layout.parts]


def _has_variable_sites(layout: ParameterLayout) -> bool:
    return not all(np.bitwise_and.reduce(part.patterns.masks, axis=0).all() for part in layout.parts)


def _list_ascertainment_warnings(layout: ParameterLayout) -> list[CodedWarning]:
    """A warning if sequences whose constant sites were removed have a model without +ASC."""
    site_counts = {
        subset: count_sites(part.patterns.masks, subset.kind, part.patterns.counts)
        for subset, part in zip(layout.subset_by_part, layout.parts, strict=True)
        if subset.kind < DataType.STANDARD and subset.model.coding == "all"
    }
    subsets = find_filtered_subsets(site_counts)
    if not subsets:
        return []
    constant_count = sum(site_counts[subset].constant_count for subset in subsets)
    site_count = sum(len(subset.sites) for subset in subsets)
    location = ""
    if layout.is_partitioned:
        location = f" in partition {format_name_list([subset.name for subset in subsets])}"
    remedy = f"Use --model '{add_asc_term(subsets[0].spec)}'"
    if len(subsets) < len(layout.subsets):
        remedy = "Add +ASC to the model there, or leave the model at its default"
    text = (
        f"THE MODEL CONTRADICTS THE DATA: {constant_count:,} of {site_count:,} sites{location} are constant, "
        f"as in SNPs, but {subsets[0].spec} assumes that constant sites were not removed. The branch lengths "
        f"are then too long, often severalfold, and the topology may be wrong. {remedy}."
    )
    return [CodedWarning(WarningCode.ASCERTAINMENT_BIAS, text)]


def _list_data_warnings(layout: ParameterLayout, taxa: Sequence[str]) -> list[CodedWarning]:
    """The warnings that do not depend on the draws."""
    data_masks = _compute_data_masks(layout)
    informative_subsets = {
        subset
        for subset, mask in zip(layout.subset_by_part, data_masks, strict=True)
        if (mask.sum(axis=0) > 1).any()
    }
    if not informative_subsets:
        text = "No site has data for two taxa, so the trees and their lengths are those of the prior."
        return [CodedWarning(WarningCode.NO_DATA, text)]
    warnings = _list_ascertainment_warnings(layout)
    if not _has_variable_sites(layout):
        text = (
            "No site varies, so the data favour no split, and give at most an upper limit for the branch "
            "lengths."
        )
        warnings.append(CodedWarning(WarningCode.NO_VARIATION, text))
    taxon_mask = np.any([mask.any(axis=1) for mask in data_masks], axis=0)
    if empty_taxa := [name for name, has_data in zip(taxa, taxon_mask, strict=True) if not has_data]:
        text = (
            f"There are only gaps for {format_name_list(empty_taxa)}. Such a taxon can go anywhere, "
            "which lowers the probability of every split: leave it out with --delete."
        )
        warnings.append(CodedWarning(WarningCode.EMPTY_SEQUENCES, text))
    if empty_subsets := [subset.name for subset in layout.subsets if subset not in informative_subsets]:
        text = (
            f"No site has data for two taxa in partition {format_name_list(empty_subsets)}. "
            "Such a partition's rate follows the prior, and can distort all branch lengths: "
            "leave its sites out with --exclude."
        )
        warnings.append(CodedWarning(WarningCode.EMPTY_PARTITION, text))
    return warnings


def describe_data_warnings(layout: ParameterLayout, taxa: Sequence[str]) -> list[str]:
    """The texts of the warnings that are printed before sampling."""
    return [warning.text for warning in _list_data_warnings(layout, taxa)]


def _list_saturation_warnings(layout: ParameterLayout, sample: TreeSample) -> list[CodedWarning]:
    """A warning if the median length of a consensus branch exceeds `SATURATION_BRANCH_LENGTH`."""
    tip_count = len(sample.taxa)
    saturated_branches = {
        branch_index
        for _, set_sample in sample.iterate_length_sets()
        for branch_index in range(tip_count + len(sample.majority_split_indices))
        if np.median(set_sample.get_branch_lengths(branch_index)) > SATURATION_BRANCH_LENGTH
    }
    if not saturated_branches or not _has_variable_sites(layout):
        return []
    names = [name for tip_index, name in enumerate(sample.taxa) if tip_index in saturated_branches]
    if max(saturated_branches) >= tip_count:
        names.append("a group of taxa")
    text = (
        f"There are over {SATURATION_BRANCH_LENGTH:g} changes a site on the branch to "
        f"{format_name_list(names)}. So long a branch is nearly saturated: its length and place depend on "
        "the model and the prior. Check that the data are aligned and homologous."
    )
    return [CodedWarning(WarningCode.SATURATION, text)]


def list_warnings(layout: ParameterLayout, sample: TreeSample) -> list[CodedWarning]:
    return _list_data_warnings(layout, sample.taxa) + _list_saturation_warnings(layout, sample)
