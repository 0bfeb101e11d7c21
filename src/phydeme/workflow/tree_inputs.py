"""Converts the settings in a tree analysis' input files into options, so results are self-contained."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from phydeme.config.options import AUTO, CODON, MrBayesFiles, Partition, TreeAnalysis
from phydeme.data.alignment import Alignment
from phydeme.errors import InputError
from phydeme.formats.alignments import is_nexus_alignment, load_script, require_taxa
from phydeme.formats.mrbayes.block import compute_block_options
from phydeme.formats.mrbayes.partition_files import PartitionFile, read_partitions
from phydeme.formats.nexus.newick import format_newick, quote_name
from phydeme.formats.nexus.script import read_script_with_settings
from phydeme.formats.nexus.tree_files import read_single_tree
from phydeme.formats.text.decoding import read_text


def is_inline(value: object) -> bool:
    """Whether the `value` of a path option is a Newick string or `codon`, and not a path."""
    return isinstance(value, str) and (value.lstrip().startswith("(") or value.lower() == CODON)


def _read_as_newick(source: str | Path) -> str:
    tree = read_single_tree(source)
    return format_newick(tree.parents, tree.lengths, [quote_name(name) for name in tree.taxa])


def _read_partition_option(source: str | Path, alignment: str | Path | Mapping[str, str]) -> PartitionFile:
    from phydeme.config.substitution_model import parse_model  # deferred: it imports Numba

    if is_inline(source):
        return PartitionFile([Partition(f"position {site}", f"{site}-.\\3") for site in (1, 2, 3)])
    site_count = load_script(alignment).alignment.site_count
    alignment_path = None if isinstance(alignment, Mapping) else alignment
    return read_partitions(source, site_count, lambda spec: parse_model(spec, None), alignment_path)


def _inherit_block_model(partitions: list[Partition], block_partitions: list[Partition]) -> list[Partition]:
    """If the mrbayes block defines a single model, apply it to those `partitions` that specify none."""
    if len(block_partitions) != 1:
        return partitions
    template = replace(block_partitions[0], links={}, multiplier_prior=1.0)
    return [
        replace(
            template,
            name=partition.name,
            sites=partition.sites,
            model=template.model if partition.model == AUTO else partition.model,
        )
        for partition in partitions
    ]


def _validate_prefixes(files: MrBayesFiles) -> None:
    for prefix in (files.prefix, files.trees_prefix, files.parameters_prefix):
        if prefix is not None and not re.fullmatch(r"[^/\\*\x00-\x1f]{1,200}", prefix):
            raise InputError(
                f"{prefix!r} is not a valid file name prefix. Use 1 to 200 characters, without /, \\ or *, "
                "and set the directory with --out."
            )


def _read_block_options(analysis: TreeAnalysis) -> dict[str, Any]:
    if analysis.ignore_block or not isinstance(analysis.alignment, Path | str):
        return {}
    text = read_text(analysis.alignment)
    if not is_nexus_alignment(text):
        return {}
    script = read_script_with_settings(text, analysis.alignment, has_partitions=bool(analysis.partitions))
    return compute_block_options(script) if script else {}


def read_options_from_files(analysis: TreeAnalysis, provided_names: Collection[str]) -> dict[str, Any]:
    """Return the changes that the input files make to `analysis`. `provided_names` override the block."""
    block = _read_block_options(analysis)
    if "branch_prior" in provided_names and "partitions" in block:
        block["partitions"] = [replace(partition, branch_prior=None) for partition in block["partitions"]]
    changes = {name: value for name, value in block.items() if name not in provided_names}
    if not isinstance(analysis.partitions, tuple):
        partition_file = _read_partition_option(analysis.partitions, analysis.alignment)
        block_partitions = block.get("partitions", [])
        changes["partitions"] = _inherit_block_model(partition_file.partitions, block_partitions)
        changes["notes"] = [*changes.get("notes", analysis.notes), *partition_file.notes]
        if len(block_partitions) > 1:
            changes["notes"].append("--partitions replaces the block's partitions, models and priors.")
    for name in ("topology", "start_tree"):
        if (source := getattr(analysis, name)) and not is_inline(source):
            changes[name] = _read_as_newick(source)
    files = changes.get("mrbayes_files", analysis.mrbayes_files)
    if isinstance(files, str):
        files = changes["mrbayes_files"] = replace(block.get("mrbayes_files", MrBayesFiles("")), prefix=files)
    if files:
        _validate_prefixes(files)
    if not analysis.ignore_block:
        changes["ignore_block"] = True
    return changes


def read_retained_alignment(analysis: TreeAnalysis) -> Alignment:
    """Read the alignment, without the taxa in `analysis.delete`."""
    alignment = load_script(analysis.alignment).alignment
    if unknown_taxa := [name for name in analysis.delete if name not in alignment.taxa]:
        raise InputError(
            f"--delete: there is no taxon '{unknown_taxa[0]}'. "
            f"The first taxa are {', '.join(alignment.taxa[:4])}."
        )
    if analysis.delete:
        retained_indices = [index for index, name in enumerate(alignment.taxa) if name not in analysis.delete]
        alignment = alignment.select_taxa(retained_indices)
    file = analysis.alignment if isinstance(analysis.alignment, Path | str) else None
    return require_taxa(alignment, 3, file)
