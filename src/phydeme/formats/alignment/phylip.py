"""PHYLIP alignments.

The file declares neither its name format (relaxed or strict) nor, usually, its layout (interleaved or
sequential). Each candidate parse is therefore validated against the counts in the header.
"""

import re
from collections.abc import Callable

from phydeme.data.alignment import Alignment
from phydeme.errors import InputError
from phydeme.formats.alignment.characters import build_alignment
from phydeme.formats.alignment.rows import Row, count_sites, is_sequence
from phydeme.formats.text.decoding import FilePath

HEADER = re.compile(r"\s*(\d{1,18})[ \t]+(\d{1,18})(?:[ \t]+([IS]))?[ \t]*$", re.IGNORECASE | re.MULTILINE)
NAME_WIDTH = 10
_MAX_TABBED_NAME_LENGTH = 200

_RowSplitter = Callable[[str], tuple[str, str]]


def split_relaxed_row(line: str) -> tuple[str, str]:
    """Return the name and the data of a row whose name ends at the first whitespace."""
    name, *remainder = line.split(None, 1)
    return name, "".join(remainder)


def split_strict_row(line: str, name_width: int = NAME_WIDTH) -> tuple[str, str]:
    """Return the name and the data of a row whose name occupies `name_width` columns or ends at a tab."""
    tab_offset = line.find("\t", 1, _MAX_TABBED_NAME_LENGTH)
    name_end = tab_offset if tab_offset > 0 and line[tab_offset:].strip() else name_width
    return line[:name_end].strip(), line[name_end:]


def parse_phylip(text: str, file: FilePath, first_line_number: int = 1) -> Alignment:
    """Parse one alignment. `first_line_number` is the line of `file` at which `text` starts."""
    header = HEADER.match(text)
    assert header
    taxon_count, site_count, layout = int(header[1]), int(header[2]), (header[3] or "").upper()
    all_lines = text.split("\n")
    header_line_number, *line_numbers = [
        line_number for line_number, line in enumerate(all_lines, first_line_number) if line.strip()
    ]
    lines = [all_lines[line_number - first_line_number] for line_number in line_numbers]
    if not 0 < taxon_count <= len(lines):
        raise _create_taxon_count_error(taxon_count, len(lines), file, header_line_number)

    def count_mismatches(rows: list[Row]) -> int:
        return max(taxon_count, len(rows)) - sum(row.site_count == site_count for row in rows)

    candidates = []
    for split_row in split_relaxed_row, split_strict_row:
        if layout != "S" or len(lines) == taxon_count:
            candidates.append(_parse_interleaved_rows(lines, line_numbers, taxon_count, split_row))
        if layout != "I" and len(lines) > taxon_count:
            candidates.append(_parse_sequential_rows(lines, line_numbers, site_count, split_row))
        valid_candidates = [rows for rows in candidates if not count_mismatches(rows)]
        if valid_candidates:
            break
    if len(valid_candidates) > 1:
        valid_candidates = list(filter(_has_only_bases, valid_candidates)) or valid_candidates
    if len(valid_candidates) > 1:
        raise InputError(
            "the rows can be read both as interleaved and as sequential. Add I or S to this line.",
            file=file,
            line=header_line_number,
        )
    if valid_candidates:
        rows = valid_candidates[0]
    else:  # the closest candidate yields the most specific error
        rows = min(candidates, key=lambda rows: (count_mismatches(rows), not _has_only_bases(rows)))
    alignment = build_alignment(rows, file, site_count=site_count)
    if len(rows) != taxon_count:
        raise _create_taxon_count_error(taxon_count, len(rows), file, header_line_number)
    return alignment


def _has_only_bases(rows: list[Row]) -> bool:
    return all(is_sequence("".join(row.fragments)) for row in rows)


def _parse_interleaved_rows(
    lines: list[str], line_numbers: list[int], taxon_count: int, split_row: _RowSplitter
) -> list[Row]:
    first_block = [split_row(line) for line in lines[:taxon_count]]
    # Some programs repeat the names in every block.
    has_repeated_names = all(
        split_row(line)[0] == first_block[line_index % taxon_count][0]
        for line_index, line in enumerate(lines)
    )
    rows = []
    for taxon_index, (name, data) in enumerate(first_block):
        continuations = lines[taxon_index + taxon_count :: taxon_count]
        if has_repeated_names:
            continuations = [split_row(line)[1] for line in continuations]
        rows.append(Row(name, [data, *continuations], line_numbers[taxon_index::taxon_count]))
    return rows


def _parse_sequential_rows(
    lines: list[str], line_numbers: list[int], site_count: int, split_row: _RowSplitter
) -> list[Row]:
    rows = []
    end = 0
    while end < len(lines):
        start = end
        name, data = split_row(lines[start])
        length = count_sites(data)
        end += 1
        while length < site_count and end < len(lines):
            length += count_sites(lines[end])
            if length > site_count and not is_sequence(lines[end]):
                break  # the current row is too short, and `lines[end]` starts the next row
            end += 1
        rows.append(Row(name, [data, *lines[start + 1 : end]], line_numbers[start:end]))
        if length != site_count:
            break
    return rows


def _create_taxon_count_error(
    taxon_count: int, row_count: int, file: FilePath, line_number: int
) -> InputError:
    return InputError(
        f"the header declares {taxon_count} taxa, but {row_count} rows follow. Correct the header.",
        file=file,
        line=line_number,
    )
