"""The alignment in a NEXUS DATA or CHARACTERS block."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phydeme.data.alignment import Alignment, DataType
from phydeme.errors import InputError, locate_errors
from phydeme.formats.alignment.characters import STATE_SET, Notation, build_alignment
from phydeme.formats.alignment.rows import Row, count_sites, is_sequence
from phydeme.formats.nexus.blocks import Block, Command, parse_options, select_commands
from phydeme.formats.nexus.site_sets import Indices, normalize_identifier, parse_set, require_cover
from phydeme.formats.nexus.tokens import QUOTED_TOKEN, expand_abbreviation, unquote
from phydeme.formats.text.decoding import FilePath

DATA_BLOCKS = ("data", "characters")

_DATA_TYPES = dict.fromkeys(("dna", "rna", "nucleotide"), DataType.DNA)
_DATA_TYPES |= {"protein": DataType.PROTEIN, "standard": DataType.STANDARD, "restriction": DataType.BINARY}
_FORMAT_OPTIONS = (
    *("datatype", "gap", "missing", "matchchar", "equate", "interleaved"),
    *("symbols", "respectcase", "labels", "notokens"),
)
_EQUATE = re.compile(rf"(\S)\s*=\s*({STATE_SET.pattern}|\S)")
_MIXED_DATATYPE = re.compile(r"(?<==)\s*mi\w*\s*\(([^()]*)\)", re.IGNORECASE)


class TypedRange(NamedTuple):
    """One `type:sites` item of `datatype=mixed(...)`."""

    data_type: DataType
    site_indices: Indices


@dataclass
class _MatrixFormat:
    is_interleaved: bool = False
    data_type: DataType | None = None
    mixed_datatype: Command | None = None  # its text is the content of mixed(...)
    notation: Notation = field(default_factory=Notation)


def parse_nexus_alignment(blocks: list[Block], file: FilePath) -> Alignment:
    """Parse the single matrix in `blocks`, ignoring any analysis settings."""
    matrices = [
        command
        for command in select_commands(blocks, *DATA_BLOCKS)
        if expand_abbreviation(command.name, ["matrix"])
    ]
    if not matrices:
        raise InputError("the file has no DATA or CHARACTERS block with a MATRIX.", file=file)
    if len(matrices) > 1:
        raise InputError(
            "this is a second matrix. Concatenate the matrices, or put each in a separate file.",
            file=file,
            line=matrices[1].line_number,
        )
    matrix = matrices[0]
    matrix_format = _read_matrix_format(blocks, file)
    taxon_count, ntax_line_number = _read_dimension(blocks, "ntax", matrix, file)
    site_count, _ = _read_dimension(blocks, "nchar", matrix, file)

    lines = _split_matrix_lines(matrix)
    if matrix_format.is_interleaved or _has_interleaved_layout(lines, taxon_count):
        rows = _parse_interleaved_rows(lines, taxon_count, matrix_format.notation)
    else:
        rows = _parse_sequential_rows(lines, site_count, matrix_format.notation)
    if rows and rows[-1].name.lower() == "end" and not rows[-1].site_count:
        rows.pop()  # the matrix has no terminating semicolon
    data_types: DataType | NDArray[np.uint8] | None = matrix_format.data_type
    # If the first row's length is not `site_count`, `build_alignment` rejects the rows.
    if matrix_format.mixed_datatype and rows and rows[0].site_count == site_count:
        data_types = _parse_site_types(matrix_format.mixed_datatype, site_count, file)
    alignment = build_alignment(
        rows, file, site_count=site_count, data_types=data_types, notation=matrix_format.notation
    )
    if len(rows) != taxon_count:
        raise InputError(
            f"ntax={taxon_count}, but the matrix has {len(rows)} taxa, the last being {rows[-1].name!r}. "
            "Correct ntax or the matrix.",
            file=file,
            line=ntax_line_number,
        )
    return alignment


def has_mixed_datatype(blocks: list[Block], file: FilePath) -> bool:
    return _read_matrix_format(blocks, file).mixed_datatype is not None


def read_typed_ranges(blocks: list[Block], site_count: int, file: FilePath) -> list[TypedRange]:
    """Return the items of `datatype=mixed(...)` in file order, or an empty list for any other datatype."""
    mixed_datatype = _read_matrix_format(blocks, file).mixed_datatype
    return _parse_typed_ranges(mixed_datatype, site_count, file) if mixed_datatype else []


def _read_matrix_format(blocks: list[Block], file: FilePath) -> _MatrixFormat:
    matrix_format = _MatrixFormat()
    for command in select_commands(blocks, *DATA_BLOCKS):
        if expand_abbreviation(command.name, ["format"]):
            _apply_format_command(command, matrix_format, file)
    return matrix_format


def _read_dimension(blocks: list[Block], key: str, matrix: Command, file: FilePath) -> tuple[int, int]:
    """Return the value of `key` and its line number. A data block takes precedence over a TAXA block."""
    for command in (*select_commands(blocks, *DATA_BLOCKS), *select_commands(blocks, "taxa")):
        if expand_abbreviation(command.name, ["dimensions"]):
            for name, value in parse_options(command):
                if expand_abbreviation(name[: len(key)], ["ntax", "nchar"]) == key:
                    if not re.fullmatch(r"0*[1-9]\d{0,17}", value):
                        raise InputError(
                            f"{key} must be a positive number, not {value!r}.",
                            file=file,
                            line=command.line_number,
                        )
                    return int(value), command.line_number
    raise InputError(
        f"the matrix has no {key}. Add 'dimensions {key}=...;'.", file=file, line=matrix.line_number
    )


def _parse_data_type(name: str, file: FilePath, line_number: int) -> DataType:
    if (full_name := expand_abbreviation(name, _DATA_TYPES)) is None:
        raise InputError(
            f"{name!r} data are not supported. The types are {', '.join(_DATA_TYPES)} and mixed(...).",
            file=file,
            line=line_number,
        )
    return _DATA_TYPES[full_name]


def _parse_typed_ranges(mixed_datatype: Command, site_count: int, file: FilePath) -> list[TypedRange]:
    _, *fields = re.split(r"([A-Za-z]+)\s*:", mixed_datatype.text)
    no_sites = np.zeros(0, np.int64)
    typed_ranges, subsets = {}, {"": no_sites}
    with locate_errors(file, mixed_datatype.line_number):
        for name, ranges in zip(fields[::2], fields[1::2], strict=True):
            data_type = _parse_data_type(name, file, mixed_datatype.line_number)
            label = f"{name}:{ranges.strip(', ')}"
            subsets[label] = parse_set(ranges, site_count, {})
            typed_ranges[label] = TypedRange(data_type, subsets[label])
        require_cover(subsets, site_count, no_sites)
    return [typed_range for typed_range in typed_ranges.values() if len(typed_range.site_indices)]


def _parse_site_types(mixed_datatype: Command, site_count: int, file: FilePath) -> NDArray[np.uint8]:
    site_types = np.zeros(site_count, np.uint8)
    for typed_range in _parse_typed_ranges(mixed_datatype, site_count, file):
        site_types[typed_range.site_indices] = typed_range.data_type
    return site_types


def _apply_format_command(command: Command, matrix_format: _MatrixFormat, file: FilePath) -> None:
    notation = matrix_format.notation
    if match := _MIXED_DATATYPE.search(command.text):
        matrix_format.mixed_datatype = command._replace(text=match[1])
        command = command._replace(text=_MIXED_DATATYPE.sub("standard ", command.text))
    for name, value in parse_options(command):
        key = expand_abbreviation(name, _FORMAT_OPTIONS)
        if key == "datatype":
            matrix_format.data_type = _parse_data_type(value, file, command.line_number)
        elif key == "symbols":
            # As in MrBayes, a digit is its own state index; other symbols are indexed in declaration order.
            if (symbols := "".join(value.upper().split())) and not symbols[0].isdigit():
                notation.symbols = symbols[: len(DataType.STANDARD.symbols)]
        elif key == "interleaved":
            matrix_format.is_interleaved = expand_abbreviation(value, ["yes", "no"]) != "no"
        elif key in ("gap", "missing", "matchchar"):
            if len(value) != 1 or not value.isascii() or value.upper() in "ACGTU":
                raise InputError(
                    f"{key}={value} must name one symbol that is not a base.",
                    file=file,
                    line=command.line_number,
                )
            if key == "matchchar":
                notation.match_symbol = value
            else:
                notation.missing_symbols += value
        elif key == "equate":
            notation.equates |= dict(_EQUATE.findall(value))
        elif key is None or (key == "labels" and value.lower() == "no"):
            raise InputError(
                f"the format option {name!r} is not supported. Save the matrix with one named row per taxon.",
                file=file,
                line=command.line_number,
            )


def _split_matrix_lines(matrix: Command) -> list[tuple[int, str]]:
    lines = []
    line_number = matrix.line_number
    for line in matrix.text.split("\n"):
        if line and not line.isspace():
            lines.append((line_number, line))
        line_number += 1
        if "\r" in line:  # line endings inside comments; the membership test is faster than `count`
            line_number += line.count("\r")
    return lines


def _split_name(line: str) -> tuple[str, str]:
    if "'" in line:
        line = line.lstrip()
        if quoted_name := QUOTED_TOKEN.match(line):
            return unquote(quoted_name[0]), line[quoted_name.end() :]
    name, *remainder = line.split(None, 1)
    return name, "".join(remainder)


def _has_interleaved_layout(lines: list[tuple[int, str]], taxon_count: int) -> bool:
    """Whether `lines` form blocks of `taxon_count` lines, and the second block repeats the first name."""
    if not 1 < taxon_count < len(lines) or len(lines) % taxon_count != 0:
        return False
    return _split_name(lines[taxon_count][1])[0] == _split_name(lines[0][1])[0]


def _parse_interleaved_rows(lines: list[tuple[int, str]], taxon_count: int, notation: Notation) -> list[Row]:
    rows: list[Row] = []
    contents_by_name: dict[str, tuple[list[str], list[int]]] = {}
    names_by_identifier: dict[str, str] = {}
    for line_index, (line_number, line) in enumerate(lines):
        name, data = _split_name(line)
        # Names with the same normalized identifier are one taxon, unless the first block contains both.
        key = name
        if line_index >= taxon_count and name not in contents_by_name:
            key = names_by_identifier.get(normalize_identifier(name), name)
        # A name that recurs within the first block gets a second row, which is then rejected as a duplicate.
        is_in_first_block = line_index == len(rows) < taxon_count
        if key not in contents_by_name or (is_in_first_block and name != rows[0].name):
            contents_by_name[key] = [], []
            names_by_identifier[normalize_identifier(name)] = name
            rows.append(Row(name, *contents_by_name[key]))
        fragments, line_numbers = contents_by_name[key]
        fragments.append(notation.replace_state_sets(data))
        line_numbers.append(line_number)
    return rows


def _parse_sequential_rows(lines: list[tuple[int, str]], site_count: int, notation: Notation) -> list[Row]:
    rows = []
    fragments: list[str] = []
    line_numbers: list[int] = []
    remaining_site_count = 0
    for line_number, line in lines:
        if remaining_site_count > 0:
            data = notation.replace_state_sets(line)
            length = count_sites(data)
            if length <= remaining_site_count or (length <= site_count and is_sequence(data)):
                fragments.append(data)
                line_numbers.append(line_number)
                remaining_site_count -= length
                continue
        name, data = _split_name(line)
        fragments, line_numbers = [notation.replace_state_sets(data)], [line_number]
        rows.append(Row(name, fragments, line_numbers))
        remaining_site_count = site_count - count_sites(fragments[0])
    return rows
