"""FASTA alignments."""

import re

from phydeme.data.alignment import Alignment
from phydeme.formats.alignment.characters import build_alignment
from phydeme.formats.alignment.rows import Row, format_sequences
from phydeme.formats.text.decoding import FilePath

_COMMENT = re.compile(r"^[ \t]*;.*", re.MULTILINE)


def parse_fasta(text: str, file: FilePath) -> Alignment:
    return build_alignment(parse_fasta_rows(text), file)


def parse_fasta_rows(text: str) -> list[Row]:
    """Use the entire header line as the taxon name. Lines that start with a semicolon are comments."""
    if ";" in text:
        text = _COMMENT.sub("", text)
    rows = []
    start = text.find(">")
    line_number = text.count("\n", 0, start) + 1
    while start >= 0:
        header_end = text.find("\n", start)
        if header_end < 0:
            header_end = len(text)
        next_start = text.find(">", header_end)
        sequence = text[header_end : next_start if next_start >= 0 else None]
        rows.append(Row(text[start + 1 : header_end].strip(), [sequence], [line_number]))
        line_number += sequence.count("\n")
        start = next_start
    return rows


def format_fasta(alignment: Alignment) -> str:
    """Format `alignment` with each sequence on a single line."""
    sequences = format_sequences(alignment)
    return "".join(f">{name}\n{sequence}\n" for name, sequence in zip(alignment.taxa, sequences, strict=True))
