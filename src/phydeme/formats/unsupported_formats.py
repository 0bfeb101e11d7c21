"""Recognise formats that a command does not read, so that the error names the format."""

import re

from phydeme.errors import InputError
from phydeme.formats.alignment import phylip
from phydeme.formats.text.decoding import FilePath

_HEAD_CHARACTER_COUNT = 2_000_000
_HEAD_LINE_COUNT = 40
_SIGNATURE_CHARACTER_COUNT = 2_000
_FASTA_REMEDY = "Export the alignment as FASTA, PHYLIP or NEXUS."
_POPULATION_DATA_REMEDY = "Convert it to Genepop, VCF, a MIGRATE infile, or one FASTA file per locus."

# Each row has a format's name, a pattern for the start of one of its lines, and the remedy.
_SIGNATURES = [
    (name, re.compile(rf'^[ \t"]*+(?:{pattern})', re.IGNORECASE | re.MULTILINE), remedy)
    for name, pattern, remedy in (
        ("an Arlequin project", r'\[Profile\][ \t",;]*+$', _POPULATION_DATA_REMEDY),
        (
            "a Stacks FASTA file of consensus loci",
            r">CLocus_\d++[ \t\n]",
            "Use the output of `populations --fasta-samples`.",
        ),
        ("a Clustal alignment", r"CLUSTAL.{0,30} multiple sequence alignment.*+\s++[^>#\d]", _FASTA_REMEDY),
        ("a Stockholm alignment", r"# STOCKHOLM \d", _FASTA_REMEDY),
        ("a MEGA alignment", r"#mega[ \t]*+$", _FASTA_REMEDY),
        ("a GenBank record", r"LOCUS +\S++ +\d++ (?:bp|aa) ", "Align the sequences, and save them as FASTA."),
    )
]
_PYRAD_LOCUS_END = re.compile(r"\n//[ \t*-]{2,}+\|")
_VCF_SIGNATURE = re.compile(r'^"?##fileformat=VCF', re.IGNORECASE | re.MULTILINE)
_MAP_HEADER = re.compile(
    r'\s*+"?(?:sample|ind)[\w "]{0,20}+[\t,;](?:[\w "]{1,30}+[\t,;]){0,9}'
    r'"?pop(?:ulation)?[ _]?(?:id|name)?\b',
    re.IGNORECASE,
)
_FIELD = re.compile(r"[^\s,;]+")
_INTEGER = re.compile(r"-?\d{1,4}")


def refuse_unsupported_format(text: str, file: FilePath) -> None:
    """`text` is the file content before preprocessing. Callers that read VCF must handle it first."""
    prefix = text[:_HEAD_CHARACTER_COUNT]
    if _VCF_SIGNATURE.search(prefix, 0, _SIGNATURE_CHARACTER_COUNT):
        raise InputError("this is a VCF file. Give it to `phydeme demes` with --populations.", file=file)
    for name, signature, remedy in _SIGNATURES:
        if signature.search(prefix, 0, _SIGNATURE_CHARACTER_COUNT):
            raise _build_format_error(name, remedy, file)
    if _PYRAD_LOCUS_END.search(prefix):
        remedy = "Split it into one FASTA file per locus, or use the assembly's VCF output."
        raise _build_format_error("a pyRAD or ipyrad .loci file", remedy, file)
    lines = prefix.split("\n", _HEAD_LINE_COUNT)[:-1]
    rows = [row for line in lines if not line.startswith("#") and (row := _FIELD.findall(line))]
    if _is_structure(rows):
        raise _build_format_error("a STRUCTURE file", _POPULATION_DATA_REMEDY, file)
    if _MAP_HEADER.match(prefix) and len(rows) > 2 and all(len(row) == len(rows[0]) for row in rows):
        raise InputError("this is a population map. Pass it as --populations, with the data.", file=file)


def _build_format_error(name: str, remedy: str, file: FilePath) -> InputError:
    return InputError(f"this is {name}, a format that phydeme does not read yet. {remedy}", file=file)


def _is_structure(rows: list[list[str]]) -> bool:
    """Match optional locus names and map distances, then equal-length rows of labels and integers."""
    if len(rows) < 5 or phylip.HEADER.match(" ".join(rows[0])):
        return False
    column_count = len(rows[-1])
    header = [row for row in rows[:2] if len(row) != column_count]
    if len(header) == 2 and (len(header[0]) != len(header[1]) or not re.match(r"-?\d", header[1][-1])):
        return False
    return column_count >= 4 and all(
        len(row) == column_count and all(map(_INTEGER.fullmatch, row[2:])) for row in rows[len(header) :]
    )
