"""Resolution of the +ASC default for filtered alignments, which is written into a new analysis' options."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from phydeme.config.options import AUTO, Partition, TreeAnalysis
from phydeme.data.alignment import Alignment, DataType, Masks
from phydeme.errors import InputError
from phydeme.formats.alignments import load_script
from phydeme.formats.nexus.site_sets import format_set
from phydeme.jit.array_types import Integers
from phydeme.phylo_likelihood.constant_sites import find_constant_sites
from phydeme.trees.model.ascertainment import count_sites, find_filtered_subsets
from phydeme.trees.model.partitions import Subset
from phydeme.trees.option_parsing import parse_sites, parse_subsets

# No +G: on variable sites alone, alpha is confounded with the tree length.
DEFAULT_ASC_MODELS = {DataType.DNA: "GTR+ASC", DataType.PROTEIN: "LG+ASC"}
MAX_LISTED_SITE_COUNT = 40


def _set_default_models(analysis: TreeAnalysis, data: Alignment, subsets: Sequence[Subset]) -> TreeAnalysis:
    """Replace AUTO by the +ASC default for `subsets`."""
    assert isinstance(analysis.partitions, tuple)
    sites_by_data_type = data.group_sites_by_data_type()
    if not analysis.partitions and len(sites_by_data_type) == 1:
        spec = DEFAULT_ASC_MODELS[subsets[0].kind]
        if isinstance(analysis.model, str):
            return replace(analysis, model=spec)
        return replace(analysis, model=tuple(spec if name == AUTO else name for name in analysis.model))
    partitions = list(analysis.partitions) or [
        Partition(data_type.label, format_set(sites)) for data_type, sites in sites_by_data_type.items()
    ]
    for subset in subsets:
        index = subset.number - 1
        partitions[index] = replace(partitions[index], model=DEFAULT_ASC_MODELS[subset.kind])
    return replace(analysis, partitions=tuple(partitions))


def _list_constant_sites(masks: Masks, subset: Subset) -> Integers:
    return subset.sites[find_constant_sites(masks[:, subset.sites], len(subset.kind.symbols))]


def _reject_constant_sites(subset: Subset, sites: Integers) -> None:
    if not len(sites):
        return
    remedy = "remove them from the alignment"
    if len(sites) <= MAX_LISTED_SITE_COUNT:
        remedy = f"exclude them with --exclude '{format_set(sites)}'"
    raise InputError(
        f"model '{subset.spec}' is for variable sites only, but {len(sites):,} of its {len(subset.sites):,} "
        f"sites are constant, starting with site {sites[0] + 1}. Use the model without +ASC or, if the "
        f"alignment was filtered for variable sites, {remedy}."
    )


def resolve_ascertainment(analysis: TreeAnalysis, data: Alignment) -> TreeAnalysis:
    """Add +ASC to the default models of filtered sequences, and reject an explicit +ASC on constant sites.

    This applies to new analyses only. In stored options AUTO always means a model without +ASC, so a resumed
    run keeps its posterior. The filter is detected on all taxa, since --delete makes some SNPs constant.
    """
    all_taxa_masks = load_script(analysis.alignment).alignment.masks if analysis.delete else data.masks
    default_subsets, explicit_asc_subsets = [], []
    for name in [analysis.model] if isinstance(analysis.model, str) else analysis.model:
        candidate = replace(analysis, model=name)
        subsets = [subset for subset in parse_subsets(candidate, data) if subset.kind < DataType.STANDARD]
        explicit_asc_subsets += [subset for subset in subsets if subset.model.coding != "all"]
        if any(subset.has_default_model for subset in subsets):
            counts = {subset: count_sites(all_taxa_masks[:, subset.sites], subset.kind) for subset in subsets}
            filtered_subsets = find_filtered_subsets(counts)
            default_subsets += [subset for subset in filtered_subsets if subset.has_default_model]
    for subset in explicit_asc_subsets:
        _reject_constant_sites(subset, _list_constant_sites(all_taxa_masks, subset))
    notes = []
    is_excluded = np.zeros(data.site_count, bool)
    if default_subsets:
        analysis = _set_default_models(analysis, data, default_subsets)
        notes.append("Constant sites are absent or rare, as in SNPs, so the default model has +ASC.")
    for subset in (*default_subsets, *explicit_asc_subsets):
        is_excluded[_list_constant_sites(data.masks, subset)] = True
    if is_excluded.any():
        notes.append(f"Constant sites excluded for +ASC: {np.count_nonzero(is_excluded):,}.")
        is_excluded[parse_sites(analysis.exclude, data.site_count, "--exclude")] = True
        analysis = replace(analysis, exclude=format_set(np.flatnonzero(is_excluded)))
    return replace(analysis, notes=(*analysis.notes, *notes))
