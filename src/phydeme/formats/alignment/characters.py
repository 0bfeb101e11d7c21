"""Conversion of rows to an alignment of DNA, protein, morphological, binary or mixed data."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import or_

import numpy as np
from numpy.typing import NDArray

from phydeme.data.alignment import Alignment, DataType, Masks
from phydeme.errors import InputError
from phydeme.formats.alignment.rows import (
    DNA_MASK_TABLE,
    MATCH_MASK,
    Row,
    build_mask_table,
    encode_rows,
    infer_data_type,
    require_common_length,
    resolve_match_characters,
)
from phydeme.formats.text.decoding import FilePath

STATE_SET = re.compile(r"\{[^{}]*\}|\([^()]*\)")
_FIRST_PLACEHOLDER = 0xE000  # Unicode private-use code points are the placeholders for state sets
_WIDE_MATCH_MASK = 1 << 31  # the equivalent of MATCH_MASK in 32-bit masks
_AMINO_ACID_AMBIGUITY_CODES = {"B": ("N", "D"), "Z": ("Q", "E"), "J": ("I", "L")}


@dataclass
class Notation:
    """The symbols that a file declares or uses for its character states."""

    missing_symbols: str = ""  # in addition to ? and -
    match_symbol: str = ""
    symbols: str = DataType.STANDARD.symbols
    equates: dict[str, str] = field(default_factory=dict)
    placeholders: dict[str, str] = field(default_factory=dict)  # keyed by state set, such as {01} or (A,G)

    def replace_state_sets(self, text: str) -> str:
        """Replace each state set in `text` with a one-character placeholder."""
        if "{" not in text and "(" not in text:
            return text
        return STATE_SET.sub(
            lambda match: self.placeholders.setdefault(
                match[0], chr(_FIRST_PLACEHOLDER + len(self.placeholders))
            ),
            text,
        )

    def build_symbol_masks(self, data_type: DataType) -> dict[str, int]:
        symbols = self.symbols if data_type == DataType.STANDARD else data_type.symbols
        masks = {symbol: 1 << state for state, symbol in enumerate(symbols)}
        if data_type == DataType.DNA:
            masks = {chr(byte): mask for byte, mask in enumerate(DNA_MASK_TABLE) if mask}
        elif data_type == DataType.PROTEIN:
            for code, (first_symbol, second_symbol) in _AMINO_ACID_AMBIGUITY_CODES.items():
                masks[code] = masks[first_symbol] | masks[second_symbol]
            masks |= dict.fromkeys("XUO*~", data_type.missing_mask)
        masks = dict.fromkeys("?-", data_type.missing_mask) | masks
        masks |= dict.fromkeys(self.missing_symbols.upper(), data_type.missing_mask)
        state_sets = [(placeholder, state_set) for state_set, placeholder in self.placeholders.items()]
        for symbol, state_set in (*self.equates.items(), *state_sets):
            state_masks = [masks.get(state, 0) for state in re.sub(r"[\s{}(),]", "", state_set.upper())]
            masks[symbol.upper()] = 0 if 0 in state_masks else reduce(or_, state_masks, 0)
        masks |= dict.fromkeys(self.match_symbol.upper(), _WIDE_MATCH_MASK)
        return masks | {symbol.lower(): mask for symbol, mask in masks.items()}


def build_alignment(
    rows: Sequence[Row],
    file: FilePath | None,
    *,
    site_count: int | None = None,
    data_types: DataType | NDArray[np.uint8] | None = None,
    notation: Notation | None = None,
) -> Alignment:
    """Build an alignment from uniquely named rows. `site_count` and `data_types` are the declared values."""
    rows_by_name: dict[str, Row] = {}
    for row in rows:
        if not row.name.strip():
            raise InputError("a sequence has no name. Add a name.", file=file, line=row.line_number)
        first_row = rows_by_name.setdefault(row.name, row)
        if first_row is not row:
            raise InputError(
                f"the name {row.name!r} is already used on line {first_row.line_number}. "
                "Use a unique name for each taxon.",
                file=file,
                line=row.line_number,
            )
    taxa = tuple(rows_by_name)
    notation = notation or Notation()
    if data_types is None:
        data_types = infer_data_type(rows)
    is_dna_only = not np.any(data_types)
    if is_dna_only and not notation.placeholders:  # fast path: translate bytes
        symbol_masks = {
            symbol: MATCH_MASK if mask == _WIDE_MATCH_MASK else mask
            for symbol, mask in notation.build_symbol_masks(DataType.DNA).items()
        }
        return Alignment(
            taxa, encode_rows(rows, file, site_count=site_count, table=build_mask_table(symbol_masks))
        )
    length = require_common_length(rows, [row.site_count for row in rows], site_count, file)
    site_types = np.broadcast_to(data_types, length).astype(np.uint8)
    masks = _encode_typed_rows(rows, site_types, notation, file)
    if is_dna_only:
        return Alignment(taxa, masks.astype(np.uint8))
    return Alignment(taxa, masks, site_types)


def _encode_typed_rows(
    rows: Sequence[Row], site_types: NDArray[np.uint8], notation: Notation, file: FilePath | None
) -> Masks:
    tables = np.zeros((len(DataType), _FIRST_PLACEHOLDER + len(notation.placeholders) + 1), np.uint32)
    for data_type in DataType:
        for symbol, mask in notation.build_symbol_masks(data_type).items():
            if len(symbol) == 1 and ord(symbol) < tables.shape[1] - 1:
                tables[data_type, ord(symbol)] = mask
    masks = np.empty((len(rows), len(site_types)), np.uint32)
    for taxon_index, row in enumerate(rows):
        text = re.sub(r"[ \t\n\r]+", "", "".join(row.fragments))
        code_points = np.frombuffer(text.encode("utf-32-le", "replace"), np.uint32)
        masks[taxon_index] = tables[site_types, np.minimum(code_points, tables.shape[1] - 1)]
        if not masks[taxon_index].all():
            site_index = int(np.argmin(masks[taxon_index]))
            state_sets = {placeholder: state_set for state_set, placeholder in notation.placeholders.items()}
            character = state_sets.get(text[site_index], text[site_index])
            data_type = DataType(site_types[site_index])
            symbols = notation.symbols if data_type == DataType.STANDARD else data_type.symbols
            raise InputError(
                f"taxon {row.name!r} has the unknown character {character!r} at site {site_index + 1}, "
                f"which is {data_type.label}. Use {symbols}, '-' or '?'.",
                file=file,
                line=row.find_line_number(site_index),
            )
    resolve_match_characters(masks, _WIDE_MATCH_MASK, rows[0], file)
    return masks
