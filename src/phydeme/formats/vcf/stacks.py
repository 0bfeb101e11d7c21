"""RAD loci in the VCF files that Stacks writes.

The ID column has `locus:column` or `locus:column:strand` in Stacks 2, with one-based columns. Stacks 1 writes
`locus_column` with zero-based columns, or only `locus`, and puts all de novo loci on the contig `un`.
"""

import re
from typing import Any

from phydeme.formats.vcf.regions import MAX_LOCUS_LENGTH

_SOURCE_HEADER = re.compile(r'^##source="?Stacks', re.IGNORECASE | re.MULTILINE)
_RECORD_ID = re.compile(r"(\d{1,18})(?::([1-9]\d{0,8})(?::[+-])?|_(\d{1,9}))?")
_DE_NOVO_CONTIG = "un"


class StacksLoci:
    """Maps records to Stacks loci if `should_use_locus_ids`. Other records keep their contigs."""

    def __init__(self, header: str, should_use_locus_ids: bool, locus_length: int | None):
        self._should_use_locus_ids = should_use_locus_ids
        self._locus_length = locus_length or MAX_LOCUS_LENGTH
        self.is_stacks = bool(_SOURCE_HEADER.search(header))
        self.has_locus_ids = False

    def locate_record(self, record: Any) -> tuple[str, int]:
        """Return the name of the record's contig or Stacks locus, and its zero-based position there."""
        contig = record.CHROM
        match = _RECORD_ID.fullmatch(record.ID or "") if self.is_stacks or contig == _DE_NOVO_CONTIG else None
        self.is_stacks |= match is not None
        if not match or not self._should_use_locus_ids:
            return contig, record.start
        # If CHROM is already the locus ID, keep it, because a ##contig line can specify its length.
        if match[1] == contig and match[2] and int(match[2]) == record.POS:
            return contig, record.start
        self.has_locus_ids = True
        name = f"CLocus_{match[1]}"
        if match[2]:
            return name, int(match[2]) - 1
        if match[3]:
            return name, int(match[3])
        if len(record.REF) > 1:
            return name, 0
        # The column is unknown. The model needs only distinct positions within the locus.
        return name, record.start % self._locus_length

    def is_haplotype_record(self, record: Any) -> bool:
        """In `populations.haps.vcf`, each allele contains all SNPs of a locus, so their phase is known."""
        return self.is_stacks and record.INFO.get("snp_columns") is not None
