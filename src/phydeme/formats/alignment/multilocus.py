"""Files with several alignments: concatenated PHYLIP as BPP reads it, and Stacks' FASTA of samples."""

import re
from itertools import pairwise
from typing import NamedTuple

from phydeme.data.alignment import Alignment
from phydeme.errors import InputError
from phydeme.formats.alignment import phylip
from phydeme.formats.alignment.fasta import parse_fasta_rows
from phydeme.formats.alignment.rows import Row, encode_rows, remove_whitespace
from phydeme.formats.text.decoding import FilePath, format_excerpt

_PHYLIP_HEADER = re.compile(r"^[ \t]*+\d++[ \t]++\d++(?:[ \t]++[IS])?[ \t]*+$", re.IGNORECASE | re.MULTILINE)
_STACKS_START = re.compile(r"\s*+>[ \t]*+CLocus_\d++_Sample_", re.IGNORECASE)
# The brackets contain the sample's name and, after a semicolon, the position in a reference genome.
_STACKS_HEADER = re.compile(
    r"(CLocus_\d++)_Sample_(\d++)_Locus_\d++_Allele_\d++(?:\s*+\[([^;\]]++).*+)?", re.IGNORECASE
)


class MultilocusFile(NamedTuple):
    format_name: str
    alignments: dict[str, Alignment]
    has_gene_copy_rows: bool  # an individual's haplotypes are adjacent rows with one name
    notes: tuple[str, ...] = ()


def parse_multilocus(text: str, file: FilePath) -> MultilocusFile | None:
    """Return None if `text` is in neither format."""
    if _STACKS_START.match(text):
        return _parse_stacks_fasta(text, file)
    if phylip.HEADER.match(text):
        return _parse_concatenated_phylip(text, file)
    return None


def _parse_concatenated_phylip(text: str, file: FilePath) -> MultilocusFile | None:
    offsets = [match.start() for match in _PHYLIP_HEADER.finditer(text)]
    if len(offsets) < 2:
        return None
    alignments: dict[str, Alignment] = {}
    first_line_number = 1
    for start, end in pairwise([0, *offsets[1:], len(text)]):
        try:
            alignment = phylip.parse_phylip(text[start:end], file, first_line_number)
        except InputError:
            # Rows of morphological states resemble headers. Those of bases or amino acids do not.
            if not alignments and not re.search(r"[A-Za-z]{4}[?-]*+\s*+\Z", text[max(0, end - 200) : end]):
                return None
            raise
        alignments[f"locus{len(alignments) + 1}"] = alignment
        first_line_number += text.count("\n", start, end)
    return MultilocusFile("multi-locus PHYLIP", alignments, has_gene_copy_rows=False)


def _parse_stacks_fasta(text: str, file: FilePath) -> MultilocusFile:
    loci: dict[str, dict[str, list[Row]]] = {}
    for row in parse_fasta_rows(text):
        header = _STACKS_HEADER.fullmatch(row.name)
        if not header:
            raise InputError(
                f"the header {format_excerpt(row.name)} is not in Stacks' form "
                "'CLocus_1_Sample_2_Locus_1_Allele_0 [name]', unlike the first header. Correct it.",
                file=file,
                line=row.line_number,
            )
        sample = (header[3] or header[2]).strip()
        haplotypes = loci.setdefault(header[1], {}).setdefault(sample, [])
        haplotypes.append(Row(sample, row.fragments, row.line_numbers))
        if len(haplotypes) > 2:
            raise InputError(
                f"sample {sample!r} has more than 2 alleles at {header[1]}. Remove the sample from this "
                "locus, or export with Stacks' --fasta-samples or --fasta_strict.",
                file=file,
                line=row.line_number,
            )

    genotypes = [haplotypes for samples in loci.values() for haplotypes in samples.values()]
    pairs = [
        [remove_whitespace(row.fragments[0]).upper() for row in rows] for rows in genotypes if len(rows) == 2
    ]
    notes = []
    # An export that lists only distinct haplotypes contains no identical pair.
    if 0 < len(pairs) < len(genotypes) and all(first != second for first, second in pairs):
        notes.append("A sample with one allele at a Stacks locus is a homozygote, and has two gene copies.")
        for haplotypes in genotypes:
            if len(haplotypes) == 1:
                haplotypes.append(haplotypes[0])
    alignments = {}
    for name, samples in loci.items():
        rows = [row for haplotypes in samples.values() for row in haplotypes]
        alignments[name] = Alignment(tuple(row.name for row in rows), encode_rows(rows, file))
    return MultilocusFile("Stacks FASTA", alignments, has_gene_copy_rows=True, notes=tuple(notes))
