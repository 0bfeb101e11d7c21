"""Reading of alignments in any supported format, which is detected from the content."""

import re
from collections.abc import Mapping

from phydeme.data.alignment import Alignment
from phydeme.errors import InputError
from phydeme.formats.alignment import phylip
from phydeme.formats.alignment.characters import build_alignment
from phydeme.formats.alignment.fasta import parse_fasta
from phydeme.formats.alignment.multilocus import parse_multilocus
from phydeme.formats.alignment.rows import Row
from phydeme.formats.nexus.blocks import is_nexus, parse_blocks
from phydeme.formats.nexus.matrix import DATA_BLOCKS, parse_nexus_alignment
from phydeme.formats.nexus.script import Script, read_script
from phydeme.formats.nexus.settings import refuse_settings
from phydeme.formats.text.decoding import FilePath, format_excerpt, read_text
from phydeme.formats.text.text_preprocessing import preprocess_text
from phydeme.formats.unsupported_formats import refuse_unsupported_format

_FASTA_START = re.compile(r"\s*+(?:;.*\s*+)*+>")
_FIRST_LINE = re.compile(r"\S.{0,80}")


def read_alignment(path: FilePath, *, min_taxa: int = 3) -> Alignment:
    """Read a FASTA, PHYLIP or NEXUS file that contains no analysis settings."""
    return parse_alignment(_read_single_locus_text(path), path, min_taxa=min_taxa)


def load_alignment(source: FilePath | Mapping[str, str], *, min_taxa: int = 3) -> Alignment:
    """Load an alignment from a path, or from a mapping of taxon names to sequences."""
    if isinstance(source, Mapping):
        return build_alignment_from_sequences(source, min_taxa=min_taxa)
    return read_alignment(source, min_taxa=min_taxa)


def load_script(source: FilePath | Mapping[str, str]) -> Script:
    """Load an alignment together with any MrBayes commands in its file."""
    if isinstance(source, Mapping):
        return Script(build_alignment_from_sequences(source, min_taxa=1), "")
    text = _read_single_locus_text(source)
    if is_nexus_alignment(text):
        return read_script(text, source)
    return Script(parse_alignment(text, source, min_taxa=1), source)


def _read_single_locus_text(path: FilePath) -> str:
    text = read_text(path)
    refuse_unsupported_format(text, path)
    text = preprocess_text(text)
    multilocus = parse_multilocus(text, path)
    if multilocus and len(multilocus.alignments) > 1:
        raise InputError(
            f"this is a {multilocus.format_name} file of {len(multilocus.alignments):,} loci, and a tree "
            "needs one alignment. Extract one locus or concatenate them, or pass the file to `phydeme demes` "
            "with --populations.",
            file=path,
        )
    return text


def is_nexus_alignment(text: str) -> bool:
    return not (_FASTA_START.match(text) or phylip.HEADER.match(text)) and is_nexus(text)


def is_alignment(text: str) -> bool:
    return bool(_FASTA_START.match(text) or phylip.HEADER.match(text) or is_nexus(text))


def parse_alignment(text: str, file: FilePath, *, min_taxa: int) -> Alignment:
    if _FASTA_START.match(text):
        alignment = parse_fasta(text, file)
    elif phylip.HEADER.match(text):
        alignment = phylip.parse_phylip(text, file)
    elif is_nexus(text):
        alignment = _parse_nexus(text, file)
    elif first_line := _FIRST_LINE.search(text):
        raise InputError(
            f"{format_excerpt(first_line[0])} does not start a FASTA ('>name'), PHYLIP ('taxa sites') or "
            "NEXUS alignment. Keep at most one line of title, or save it in one of these formats.",
            file=file,
            line=text.count("\n", 0, first_line.start()) + 1,
        )
    else:
        raise InputError("the file is empty.", file=file, line=1)
    return require_taxa(alignment, min_taxa, file)


def build_alignment_from_sequences(sequences: Mapping[str, str], *, min_taxa: int = 3) -> Alignment:
    """Build an alignment from a mapping of taxon names to sequences."""
    for name, sequence in sequences.items():
        if not isinstance(name, str) or not isinstance(sequence, str) or not name.isprintable():
            raise InputError(f"taxon {name!r} needs a printable string as its name and a string of bases.")
    rows = [Row(name, [sequence], []) for name, sequence in sequences.items()]
    return require_taxa(build_alignment(rows, None), min_taxa, None)


def _parse_nexus(text: str, file: FilePath) -> Alignment:
    blocks = parse_blocks(text, file)
    if not any(block.name in DATA_BLOCKS for block in blocks):
        refuse_settings(blocks, file)  # an error about `execute` is more specific than "no matrix"
    alignment = parse_nexus_alignment(blocks, file)
    refuse_settings(blocks, file)
    return alignment


def require_taxa(alignment: Alignment, min_taxa: int, file: FilePath | None) -> Alignment:
    if len(alignment.taxa) < min_taxa:
        raise InputError(
            f"at least {min_taxa} taxa are required, and the alignment has only "
            f"{' and '.join(map(repr, alignment.taxa)) or 'none'}. Add sequences.",
            file=file,
        )
    return alignment
