"""Conversion of a `TreeAnalysis` into the typed values that the model uses.

The parsers in `phydeme.config` do most of the work. This module adds what depends on the alignment or on a
format reader: site sets, Newick trees, and the selection of each partition's model.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from phydeme.config.branch_prior import parse_branch_prior
from phydeme.config.options import AUTO, Partition, TreeAnalysis
from phydeme.config.partition_options import (
    LinkOverrides,
    parse_link_keys,
    parse_model_priors,
    resolve_multiplier_prior,
)
from phydeme.config.substitution_model import parse_model
from phydeme.config.taxon_groups import parse_taxon_group
from phydeme.data.alignment import Alignment, DataType
from phydeme.errors import InputError
from phydeme.formats.nexus.site_sets import parse_set, require_cover
from phydeme.formats.nexus.tree_files import parse_trees
from phydeme.jit.array_types import Integers
from phydeme.phylo_likelihood.parameters import MAX_ALPHA
from phydeme.phylo_likelihood.parts import is_model_applicable
from phydeme.trees.model.constraints import (
    SplitLengths,
    TopologyPrior,
    build_topology_prior,
    compute_split_lengths,
    normalize_split,
)
from phydeme.trees.model.partitions import Subset, attach_site_patterns

DEFAULT_MODELS = {
    DataType.DNA: "GTR+G4",
    DataType.PROTEIN: "LG+G4",
    DataType.STANDARD: "MK+ASC+G4",
    DataType.BINARY: "GTR2+ASC_NOABSENCE+G4",
}


class TopologyConstraints(NamedTuple):
    topology_prior: TopologyPrior
    start_tree: SplitLengths  # empty without --start-tree


def parse_sites(text: str, site_count: int, option_name: str) -> Integers:
    """Parse a site set such as `1-100 205` into zero-based indices."""
    try:
        return parse_set(text, site_count, {})
    except InputError as error:
        raise InputError(f"{option_name}: {error}") from None


def _parse_partition_sites(
    partitions: Sequence[Partition], exclude: str, data: Alignment
) -> list[tuple[Partition, Integers]]:
    """Pair each partition with its included sites. The default is one partition for each data type."""
    excluded_sites = parse_sites(exclude, data.site_count, "--exclude")
    pairs = [
        (partition, parse_sites(partition.sites, data.site_count, f"partition {partition.name}"))
        for partition in partitions
    ]
    if not partitions:
        pairs = [
            (Partition(data_type.label, ""), sites)
            for data_type, sites in data.group_sites_by_data_type().items()
        ]
    sites_by_label = {
        f"{number} ({partition.name})": sites for number, (partition, sites) in enumerate(pairs, 1)
    }
    require_cover(sites_by_label, data.site_count, excluded_sites)
    return [(partition, sites[~np.isin(sites, excluded_sites)]) for partition, sites in pairs]


def _get_partition_data_type(partition_name: str, sites: Integers, data: Alignment) -> DataType:
    if data.data_types is None:
        return DataType.DNA
    data_types = [DataType(value) for value in np.unique(data.data_types[sites]).tolist()]
    if len(data_types) > 1:
        raise InputError(
            f"partition {partition_name} mixes {data_types[0].label} and {data_types[1].label} data. "
            "Split it."
        )
    return data_types[0]


def parse_subsets(analysis: TreeAnalysis, data: Alignment) -> list[Subset]:
    """Return a `Subset`, without site patterns, for each partition that has an included site.

    `--model` overrides the model of every partition whose data type it supports.
    """
    assert isinstance(analysis.model, str) and isinstance(analysis.partitions, tuple)
    partition_sites = _parse_partition_sites(analysis.partitions, analysis.exclude, data)
    global_model = None if analysis.model == AUTO else parse_model(analysis.model, None)
    overrides = LinkOverrides(analysis.link, analysis.unlink)
    subsets = []
    for number, (partition, sites) in enumerate(partition_sites, 1):
        if not len(sites):
            continue
        data_type = _get_partition_data_type(partition.name, sites, data)
        requested_spec = (
            analysis.model
            if global_model and is_model_applicable(global_model, data_type)
            else partition.model
        )
        spec = DEFAULT_MODELS[data_type] if requested_spec == AUTO else requested_spec
        model = parse_model(spec, None)
        if not is_model_applicable(model, data_type):
            raise InputError(
                f"model '{spec}' is for {model.kind.label} data, but {partition.name} is {data_type.label}."
            )
        model = replace(model, priors=parse_model_priors(partition, model, MAX_ALPHA))
        branch_prior = parse_branch_prior(partition.branch_prior or analysis.branch_prior)
        subset = Subset(
            number=number,
            name=partition.name,
            kind=data_type,
            sites=sites,
            spec=spec,
            model=model,
            branch_prior=branch_prior,
            multiplier_prior=resolve_multiplier_prior(partition, overrides),
            links=parse_link_keys(partition, number, overrides, model, branch_prior),
            has_default_model=requested_spec == AUTO,
            has_counted_frequencies=model.has_empirical_frequencies,
        )
        subsets.append(subset)
    if (
        global_model
        and subsets
        and not any(is_model_applicable(global_model, subset.kind) for subset in subsets)
    ):
        raise InputError(
            f"model '{analysis.model}' is for {global_model.kind.label} data, but these are "
            f"{subsets[0].kind.label}. Try {DEFAULT_MODELS[subsets[0].kind]}."
        )
    return subsets


def find_subsets(analysis: TreeAnalysis, data: Alignment) -> list[Subset]:
    """Return the subsets that contribute to the likelihood, with their site patterns."""
    subsets = parse_subsets(analysis, data)
    is_ordered = np.zeros(data.site_count, bool)
    is_ordered[parse_sites(analysis.ordered, data.site_count, "--ordered")] = True
    if is_ordered.any() and (
        data.data_types is None or (data.data_types[is_ordered] < DataType.STANDARD).any()
    ):
        raise InputError("--ordered names sites that are not morphological. Only those can be ordered.")
    return attach_site_patterns(subsets, data, is_ordered, analysis.prior_only)


def _parse_splits(groups: Sequence[str | Sequence[str]], taxa: Sequence[str], option_name: str) -> list[int]:
    return [normalize_split(parse_taxon_group(group, taxa, option_name), len(taxa)) for group in groups]


def _parse_newick(newick: str | Path | None, taxa: Sequence[str], option_name: str) -> SplitLengths:
    if not newick:
        return {}
    return compute_split_lengths(parse_trees(str(newick), option_name)[0], taxa)


def parse_constraints(analysis: TreeAnalysis, taxa: Sequence[str]) -> TopologyConstraints:
    forbidden_splits = _parse_splits(analysis.not_monophyletic, taxa, "--not-monophyletic")
    required_splits = _parse_splits(analysis.monophyletic, taxa, "--monophyletic")
    required_splits += _parse_newick(analysis.topology, taxa, "--topology").keys()
    prior = build_topology_prior(len(taxa), required_splits, set(forbidden_splits))
    start_tree = _parse_newick(analysis.start_tree, taxa, "--start-tree")
    if start_tree and not prior.require_splits(start_tree).is_satisfiable:
        raise InputError("--start-tree violates the topology constraints. Change the tree, or omit it.")
    return TopologyConstraints(prior, start_tree)


def validate_topology_connectivity(analysis: TreeAnalysis, taxa: Sequence[str]) -> None:
    """Reject constraints that may make the chain reducible.

    This is separate from `parse_constraints`, since an existing result directory must open regardless.
    """
    if parse_constraints(analysis, taxa).topology_prior.is_possibly_disconnected:
        raise InputError(
            "--not-monophyletic forbids so many groups that the moves may not connect the remaining "
            "topologies. Forbid fewer groups, or compare those topologies with --topology and --evidence."
        )
