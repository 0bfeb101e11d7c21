"""Validated, immutable data: alignments, trees, loci and populations."""
