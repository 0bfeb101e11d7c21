"""Alignments: FASTA, PHYLIP, and the characters of every format."""
