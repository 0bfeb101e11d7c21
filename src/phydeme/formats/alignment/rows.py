"""Rows of characters, which every sequence parser produces, and their validated conversion to bit masks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from phydeme.data.alignment import ANY_NUCLEOTIDE, Alignment, DataType, Masks
from phydeme.errors import InputError
from phydeme.formats.text.decoding import FilePath, format_excerpt

IUPAC = "?ACMGRSVTWYHKDBN"  # indexed by mask; mask 0 does not occur
MATCH_MASK = 0xFF  # the mask table's value for the match character, which copies the first row's state
WHITESPACE = " \t\n\r"

_DNA_MASKS = {letter: mask for mask, letter in enumerate(IUPAC) if mask}
_DNA_MASKS |= {"U": _DNA_MASKS["T"]} | dict.fromkeys("X?-~", ANY_NUCLEOTIDE)
# A data type, its diagnostic symbols, and the fraction of the characters that they must exceed.
_DATA_TYPE_THRESHOLDS = ((DataType.PROTEIN, b"EFILPQ", 0.1), (DataType.STANDARD, b"0123456789", 0.5))


def build_mask_table(extra_masks: Mapping[str, int]) -> bytes:
    """Build a case-insensitive table from byte to DNA mask, with `extra_masks`. Unknown bytes map to 0."""
    masks = _DNA_MASKS | {symbol.upper(): mask for symbol, mask in extra_masks.items()}
    return bytes(masks.get(chr(byte).upper(), 0) if byte < 128 else 0 for byte in range(256))


DNA_MASK_TABLE = build_mask_table({})


def remove_whitespace(text: str) -> bytes:
    """Return the encoded characters of a sequence fragment, without whitespace."""
    return text.encode(errors="backslashreplace").translate(None, WHITESPACE.encode())


def count_sites(text: str) -> int:
    return len(text) - sum(text.count(character) for character in WHITESPACE if character in text)


def is_sequence(text: str, table: bytes = DNA_MASK_TABLE) -> bool:
    return 0 not in remove_whitespace(text).translate(table)


@dataclass(frozen=True)
class Row:
    """A named, unparsed sequence: its fragments, and the line number at which each fragment starts.

    The name is on the line of the first fragment.
    """

    name: str
    fragments: Sequence[str]
    line_numbers: Sequence[int]

    @property
    def line_number(self) -> int | None:
        return self.line_numbers[0] if self.line_numbers else None

    @cached_property
    def site_count(self) -> int:
        return count_sites("".join(self.fragments))

    def find_line_number(self, site_index: int) -> int | None:
        for fragment, first_line_number in zip(self.fragments, self.line_numbers, strict=False):
            for line_number, line in enumerate(fragment.split("\n"), first_line_number):
                site_index -= count_sites(line)
                if site_index < 0:
                    return line_number
        return None


def infer_data_type(rows: Sequence[Row]) -> DataType:
    """Infer the type from the non-DNA symbols in a sample of `rows`. Rare symbols count as typing errors."""
    sampled_rows = rows[:: 1 + len(rows) // 16]
    characters = b"".join(
        remove_whitespace("".join(row.fragments)).translate(None, b"?-Xx")[:10_000] for row in sampled_rows
    )
    for data_type, symbols, min_fraction in _DATA_TYPE_THRESHOLDS:
        symbol_count = len(characters) - len(characters.upper().translate(None, symbols))
        if symbol_count > max(2, min_fraction * len(characters)):
            return data_type
    return DataType.DNA


def encode_rows(
    rows: Sequence[Row],
    file: FilePath | None,
    *,
    site_count: int | None = None,
    table: bytes = DNA_MASK_TABLE,
) -> NDArray[np.uint8]:
    """Return the masks of `rows`, which must have equal lengths and contain only characters in `table`."""
    encoded_rows = []
    for row in rows:
        encoded_rows.append(remove_whitespace("".join(row.fragments)).translate(table))
        if 0 in encoded_rows[-1]:
            raise _create_unknown_character_error(row, file, table)
    length = require_common_length(rows, [len(codes) for codes in encoded_rows], site_count, file)
    masks = np.frombuffer(bytearray().join(encoded_rows), np.uint8).reshape(len(rows), length)
    if MATCH_MASK in table:
        resolve_match_characters(masks, MATCH_MASK, rows[0], file)
    return masks


def require_common_length(
    rows: Sequence[Row], lengths: list[int], declared_length: int | None, file: FilePath | None
) -> int:
    """Return the length of all rows, or raise an InputError that names the first row that differs."""
    if not rows:
        raise InputError("there are no sequences.", file=file)
    # Without a declared length, compare with the median, so that the error names the outlier.
    expected_length = sorted(lengths)[len(rows) // 2] if declared_length is None else declared_length
    for row, length in zip(rows, lengths, strict=True):
        if length != expected_length:
            if declared_length is None:
                reference_row = rows[lengths.index(expected_length)]
                cause = f"{reference_row.name!r} has {expected_length}. Align the sequences first."
            else:
                cause = f"the file declares {declared_length}. Correct the row or the declared length."
            raise InputError(
                f"taxon {row.name!r} has {length} sites, but {cause}", file=file, line=row.line_number
            )
    if not expected_length:
        raise InputError(f"taxon {rows[0].name!r} has no sequence.", file=file, line=rows[0].line_number)
    return expected_length


def resolve_match_characters(masks: Masks, match_mask: int, first_row: Row, file: FilePath | None) -> None:
    """Overwrite each `match_mask` in `masks` with the first row's mask at the same site."""
    if (masks[0] == match_mask).any():
        raise InputError(
            f"the first taxon, {first_row.name!r}, has a match character. Write its states explicitly.",
            file=file,
            line=first_row.line_number,
        )
    np.copyto(masks[1:], masks[0], where=masks[1:] == match_mask)


def format_sequences(alignment: Alignment) -> list[str]:
    """Return each row as text. DNA uses IUPAC codes; in other data, any ambiguous state is '?'."""
    if alignment.data_types is None:
        return [row.tobytes().translate(IUPAC.encode().ljust(256)).decode() for row in alignment.masks]
    letters = np.full(alignment.masks.shape, b"?")
    for data_type in alignment.group_sites_by_data_type():
        for state, symbol in enumerate(data_type.symbols):
            letters[(alignment.masks == 1 << state) & (alignment.data_types == data_type)] = symbol
    return [row.tobytes().decode() for row in letters]


def create_unsupported_data_error(
    type_label: str, file: FilePath | None, line_number: int | None
) -> InputError:
    return InputError(
        f"{type_label} data are not supported yet. Provide DNA or RNA sequences.", file=file, line=line_number
    )


def _create_unknown_character_error(row: Row, file: FilePath | None, table: bytes) -> InputError:
    if (data_type := infer_data_type([row])) != DataType.DNA:
        return InputError(
            f"taxon {row.name!r} looks like {data_type.label} data, where DNA or RNA is expected.",
            file=file,
            line=row.line_number,
        )
    site_index = remove_whitespace("".join(row.fragments)).upper().translate(table).index(0)
    valid_characters = WHITESPACE + "".join(chr(byte) for byte in range(128) if table[byte])
    fragment_index, fragment = next(
        (index, fragment) for index, fragment in enumerate(row.fragments) if not is_sequence(fragment, table)
    )
    offset = len(fragment) - len(fragment.lstrip(valid_characters))
    context = format_excerpt(fragment[max(0, offset - 5) : offset + 6])
    remedy = "Use A, C, G, T, U, an IUPAC code, '-' or '?'."
    if fragment[offset] == ".":
        remedy = "A dot can mean a gap or a match with the first row: write '-' or the base."
    return InputError(
        f"taxon {row.name!r} has the unknown character {fragment[offset]!r} at site {site_index + 1}, "
        f"in {context}. {remedy}",
        file=file,
        line=row.line_numbers[fragment_index] + fragment.count("\n", 0, offset) if row.line_numbers else None,
    )
