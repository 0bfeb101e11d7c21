"""The text that `phydeme check` prints about input files."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from phydeme.config.coalescent_options import DemesAnalysis
from phydeme.config.reader_options import ReaderOptions
from phydeme.data.alignment import Alignment, DataType
from phydeme.data.loci import ALLOZYME, MICROSATELLITE, SEQUENCE, SNP, Alleles, Loci
from phydeme.data.tree import Tree
from phydeme.errors import locate_errors
from phydeme.formats.alignment.multilocus import MultilocusFile, parse_multilocus
from phydeme.formats.alignments import is_alignment, load_script, require_taxa
from phydeme.formats.loci import read_loci
from phydeme.formats.migrate.infile_header import is_infile
from phydeme.formats.migrate.parmfile_settings import is_parmfile
from phydeme.formats.nexus.tree_files import is_tree_file, parse_trees
from phydeme.formats.populations.dates import parse_date_file_values
from phydeme.formats.populations.genepop import is_genepop
from phydeme.formats.text.decoding import read_text
from phydeme.formats.text.text_preprocessing import preprocess_text
from phydeme.formats.text.toml_file import is_toml
from phydeme.formats.unsupported_formats import refuse_unsupported_format
from phydeme.formats.vcf.records import is_vcf

MAX_LISTED_NAME_COUNT = 12
_MARKER_TITLES = {
    SEQUENCE: "Population data",
    SNP: "SNPs",
    MICROSATELLITE: "Microsatellites",
    ALLOZYME: "Allozymes",
}


def describe_files(files: Sequence[Path], options: Mapping[str, Any]) -> list[str]:
    """Describe `files`. `options` are the reader options of `demes`, and override an analysis file's."""
    file = files[0]
    if len(files) > 1 or file.is_dir() or is_vcf(file):
        return _describe_population_data(files, options)
    raw_text = read_text(file)
    if not is_genepop(raw_text):
        refuse_unsupported_format(raw_text, file)
    text = preprocess_text(raw_text)
    if is_toml(raw_text, file) or (is_parmfile(text) and not is_alignment(text)):
        return _describe_analysis(file, options)
    if not options and is_infile(text) and (dates := parse_date_file_values(text)):
        return [
            f"MIGRATE date file, for --dates: {len(dates):,} samples, from {min(dates):g} to {max(dates):g}"
        ]
    if options or is_infile(text) or is_genepop(raw_text):
        return _describe_population_data(files, options)
    if multilocus := parse_multilocus(text, file):
        return _describe_multilocus(multilocus)
    if is_tree_file(raw_text, file):
        return _describe_trees(parse_trees(raw_text, file))
    script = load_script(file)
    lines = _describe_alignment(require_taxa(script.alignment, 3, file))
    if script.commands or len(script.typed_ranges) > len(script.alignment.group_sites_by_data_type()):
        return [*lines, "", *_describe_analysis(file, {})]
    return [*lines, *script.notes]


def _describe_analysis(file: Path, options: Mapping[str, Any]) -> list[str]:
    from phydeme.workflow.analysis_file import read_analysis
    from phydeme.workflow.candidates import create_candidate_analyses

    with locate_errors(file, None):
        return create_candidate_analyses(read_analysis(file, options)).describe()


def _describe_population_data(files: Sequence[Path], options: Mapping[str, Any]) -> list[str]:
    from phydeme.workflow.analysis_file import validate_options

    analysis = validate_options(DemesAnalysis, {"data": files, **options})
    return _describe_loci(read_loci(files, analysis.populations, ReaderOptions.from_analysis(analysis)))


def _describe_multilocus(multilocus: MultilocusFile) -> list[str]:
    alignments = multilocus.alignments.values()
    samples = tuple(dict.fromkeys(name for alignment in alignments for name in alignment.taxa))
    site_count = sum(alignment.site_count for alignment in alignments)
    return [
        f"{multilocus.format_name} file, for `demes` with --populations: {len(alignments):,} loci, "
        f"{len(samples):,} samples, {site_count:,} sites in total",
        f"Samples: {_format_names(samples)}",
        *multilocus.notes,
    ]


def _describe_trees(trees: list[Tree]) -> list[str]:
    has_branch_lengths = not any(np.isnan(tree.lengths[:-1]).any() for tree in trees)
    noun = "trees" if len(trees) > 1 else "tree"
    return [
        f"{len(trees):,} {noun} of {len(trees[0].taxa):,} taxa, "
        f"{'with' if has_branch_lengths else 'without'} branch lengths",
        f"Taxa: {_format_names(trees[0].taxa)}",
    ]


def _format_names(names: tuple[str, ...]) -> str:
    text = ", ".join(names[:MAX_LISTED_NAME_COUNT])
    if len(names) > MAX_LISTED_NAME_COUNT:
        text += f" and {len(names) - MAX_LISTED_NAME_COUNT:,} more"
    return text


def _format_range(values: list[int]) -> str:
    if min(values) == max(values):
        return f"{min(values):,}"
    return f"{min(values):,} to {max(values):,}"


def _describe_alignment(alignment: Alignment) -> list[str]:
    taxon_count = len(alignment.taxa)
    has_data = np.zeros(taxon_count, bool)
    lines = []
    for kind, sites in alignment.group_sites_by_data_type().items():
        masks = alignment.masks if len(sites) == alignment.site_count else alignment.masks[:, sites]
        state_counts = np.array([np.count_nonzero(masks == 1 << state) for state in range(len(kind.symbols))])
        frequencies = ", ".join(
            f"{symbol} {count / max(1, state_counts.sum()):.1%}"
            for symbol, count in zip(kind.symbols, state_counts, strict=True)
            if count or kind != DataType.STANDARD
        )
        is_missing = masks == kind.missing_mask
        has_data |= ~is_missing.all(axis=1)
        missing_count = np.count_nonzero(is_missing)
        variable_count = np.count_nonzero(np.bitwise_and.reduce(masks, axis=0) == 0)
        title = kind.label[0].upper() + kind.label[1:]
        lines += [
            f"{title} alignment: {taxon_count:,} taxa, {len(sites):,} sites, {variable_count:,} variable",
            f"{'Bases' if kind == DataType.DNA else 'States'}: {frequencies}; "
            f"{missing_count:,} gaps or missing, "
            f"{masks.size - missing_count - state_counts.sum():,} ambiguous",
        ]
    lines.append(f"Taxa: {_format_names(alignment.taxa)}")
    if empty_taxa := tuple(alignment.taxa[index] for index in np.flatnonzero(~has_data)):
        lines.append(f"Without any data: {_format_names(empty_taxa)}")
    distinct_count = len({hashlib.sha1(row.tobytes()).digest() for row in alignment.masks})
    if distinct_count < taxon_count:
        lines.append(f"Sequences that repeat another: {taxon_count - distinct_count:,}")
    return lines


def _describe_marker(title: str, locus_data: Sequence[Alignment | Alleles]) -> str:
    prefix = f"{title}: {len(locus_data):,} loci of"
    if allele_counts := [len(np.unique(data.values)) for data in locus_data if isinstance(data, Alleles)]:
        return f"{prefix} {_format_range(allele_counts)} alleles"
    locus_masks = [data.masks for data in locus_data if isinstance(data, Alignment)]
    variable_count = sum(
        np.count_nonzero(np.bitwise_and.reduce(masks, initial=15) == 0) for masks in locus_masks
    )
    site_counts = [masks.shape[1] for masks in locus_masks]
    return f"{prefix} {_format_range(site_counts)} sites, {variable_count:,} variable sites in all"


def _describe_loci(data: Loci) -> list[str]:
    lines = []
    for marker, title in _MARKER_TITLES.items():
        if locus_data := [locus.alignment for locus in data.loci if locus.marker == marker]:
            lines.append(_describe_marker(title, locus_data))
    sample_counts = [Counter(locus.populations.tolist()) for locus in data.loci]
    unit = "sequences" if all(locus.marker == SEQUENCE for locus in data.loci) else "gene copies"
    for population_index, name in enumerate(data.populations):
        count_range = _format_range([counts[population_index] for counts in sample_counts])
        lines.append(f"{name}: {count_range} {unit} a locus")
    if unphased_count := sum(len(locus.unphased) for locus in data.loci if locus.unphased is not None):
        lines.append(f"Heterozygotes whose phase is sampled: {unphased_count:,}")
    if ages := [age for locus in data.loci if locus.ages is not None for age in locus.ages.tolist()]:
        lines.append(f"Ages of the samples: {min(ages):g} to {max(ages):g}")
    if models := tuple(dict.fromkeys(locus.model for locus in data.loci if locus.model)):
        lines.append(f"Mutation models: {_format_names(models)}")
    for model in data.declared_models:
        lines.append(f"Line {model.line_number} names a model that needs --model in its place: {model.text}")
    return [*lines, *data.notes]
