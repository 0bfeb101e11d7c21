"""The invariant sites of an infile's SNP loci, from its `#*freq` lines or from --total-sites.

A SNP locus to which they are added is a sequence locus, with no ascertainment correction.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from phydeme.config.reader_options import ReaderOptions, parse_numbers
from phydeme.data.alignment import ANY_NUCLEOTIDE, NUCLEOTIDES, Alignment
from phydeme.data.loci import SEQUENCE, SNP, Locus
from phydeme.errors import InputError
from phydeme.formats.migrate.infile_header import Line
from phydeme.formats.migrate.mutation_models import get_snp_frequencies
from phydeme.formats.text.decoding import FilePath, format_excerpt
from phydeme.formats.vcf.sites import MAX_GENOTYPES

# Other lines that start with #*, such as rows of asterisks, are comments.
BASE_COUNT_LINE = re.compile(r"\s*#\*(\s*freq:|.*\bACGT=)", re.IGNORECASE)
_BASE_COUNTS = re.compile(
    r"\s*#\*freq:\s*\d+\s+\S+\s+(?:(?P<group>\d{1,18})\s+)?ACGT[=:]\d+\s+All[=:]\d+"
    + "".join(rf"\s+{base}[=:](?P<{base}>\d{{1,18}})" for base in NUCLEOTIDES)
    + r"(\s|$)",
    re.IGNORECASE,
)

BaseCounts = tuple[int, ...]  # invariant sites with A, C, G and T


def add_invariant_sites(
    loci: Sequence[Locus], count_lines: Sequence[Line], reader_options: ReaderOptions, file: FilePath
) -> tuple[list[Locus], list[str]]:
    """Return the loci and notes for the user. As in MIGRATE, `count_lines` override --total-sites."""
    if all(locus.marker != SNP for locus in loci):
        if reader_options.total_sites is not None:
            raise InputError(
                "snp-invariants (--total-sites) is for SNP loci, and the infile has none. Mark them with the "
                "type letter n, or remove the setting.",
                file=file,
            )
        return list(loci), []
    counts = _parse_base_counts(count_lines, len(loci), file)
    if not counts and reader_options.total_sites is not None:
        counts = _distribute_total_sites(
            loci, reader_options.total_sites, get_snp_frequencies(loci, reader_options), file
        )
    if not counts and count_lines:
        raise InputError(
            "the #*freq lines have only totals of contigs (group 0 or none), and no counts of single loci. "
            "Give each locus' length with snp-invariants (--total-sites), or remove these lines.",
            file=file,
            line=count_lines[0].number,
        )
    counts_by_index = {
        index: base_counts for index, base_counts in counts.items() if loci[index].marker == SNP
    }
    if not counts_by_index:
        return list(loci), []
    if sum(sum(row) * len(loci[index].populations) for index, row in counts_by_index.items()) > MAX_GENOTYPES:
        raise InputError(
            f"with their invariant sites the loci have more than {MAX_GENOTYPES:,} bases over all samples, "
            "which is the limit. Use fewer or shorter loci.",
            file=file,
        )
    note = (
        f"{sum(map(sum, counts_by_index.values())):,} invariant sites are added to {len(counts_by_index):,} "
        "SNP loci, which are then sequences. If loci without a SNP were omitted, theta is biased upward."
    )
    return [
        _append_invariant_sites(locus, counts_by_index[index]) if index in counts_by_index else locus
        for index, locus in enumerate(loci)
    ], [note]


def _parse_base_counts(lines: Sequence[Line], locus_count: int, file: FilePath) -> dict[int, BaseCounts]:
    """Return the counts by locus index. Lines with a group above 0 belong to the loci in order."""
    rows = []
    for line in lines:
        match = _BASE_COUNTS.match(line.text)
        if not match:
            raise InputError(
                "expected base counts such as '#*freq: 2 chr1 1 ACGT=10 All=10 A=3 C=2 G=4 T=1 ?=0', but "
                f"found {format_excerpt(line.text)}.",
                file=file,
                line=line.number,
            )
        if int(match["group"] or 0):
            rows.append(tuple(int(match[base]) for base in NUCLEOTIDES))
    if rows and len(rows) != locus_count:
        raise InputError(
            f"the #*freq lines count the invariant bases of {len(rows)} loci, but the infile has "
            f"{locus_count}. Give one line for each locus.",
            file=file,
            line=lines[0].number,
        )
    return dict(enumerate(rows))


def _distribute_total_sites(
    loci: Sequence[Locus],
    total_sites: str | float | tuple[float, ...],
    frequencies: Sequence[float],
    file: FilePath,
) -> dict[int, BaseCounts]:
    """Split each locus' invariant sites by `frequencies`. The last total repeats, and 0 adds no sites."""
    totals = parse_numbers("--total-sites", total_sites)
    if not 0 < len(totals) <= len(loci) or not all(0 <= total < 1e15 and total % 1 == 0 for total in totals):
        raise InputError(
            f"snp-invariants (--total-sites) needs one integer, or one for each of the {len(loci)} loci.",
            file=file,
        )
    cumulative_frequencies = np.cumsum([0, *frequencies])
    counts = {}
    for index, locus in enumerate(loci):
        total = int(totals[min(index, len(totals) - 1)])
        if not total or locus.marker != SNP:
            continue
        assert isinstance(locus.alignment, Alignment)
        if total < locus.alignment.site_count:
            raise InputError(
                f"snp-invariants (--total-sites) gives locus {index + 1} a total of {total} sites, but it "
                f"has {locus.alignment.site_count} SNPs. Give its full length, SNPs included.",
                file=file,
            )
        cumulative_counts = np.rint(cumulative_frequencies * (total - locus.alignment.site_count))
        counts[index] = tuple(np.diff(cumulative_counts).astype(np.int64).tolist())
    return counts


def _append_invariant_sites(locus: Locus, counts: BaseCounts) -> Locus:
    """A sample that is missing at every SNP was not sequenced at the locus, so it is missing at all sites."""
    assert isinstance(locus.alignment, Alignment)
    taxa = locus.alignment.taxa
    row = np.array([1, 2, 4, 8], np.uint8).repeat(counts)
    masks = np.hstack([locus.alignment.masks, np.broadcast_to(row, (len(taxa), len(row)))])
    if locus.alignment.site_count:
        masks[(locus.alignment.masks == ANY_NUCLEOTIDE).all(axis=1)] = ANY_NUCLEOTIDE
    blocks = (*locus.block_lengths[:-1], locus.block_lengths[-1] + len(row)) if locus.block_lengths else ()
    return replace(locus, alignment=Alignment(taxa, masks), marker=SEQUENCE, block_lengths=blocks)
