"""Read locus regions from BED files."""

import re
from itertools import pairwise
from typing import NamedTuple

from phydeme.errors import InputError
from phydeme.formats.text.decoding import FilePath, format_excerpt, list_content_lines, read_text
from phydeme.formats.text.text_preprocessing import split_cells

_SEPARATOR = re.compile(r'^[^#\s,;][^\s,;]*+([\t,;]) ?"?\d[^\s,;]*+\1 ?"?\d', re.MULTILINE)
# Matches R's 1e+05. Rejects a spreadsheet's 1.23E+07, which is rounded, and 1.000, which can mean 1000.
_POSITION = re.compile(r"\d{1,15}(\.0)?|\d(\.\d{1,12})?e\+(0\d|1[0-4])")


class Region(NamedTuple):
    """The zero-based, half-open interval [`start`, `end`) of `contig`, as in a BED file."""

    contig: str
    start: int
    end: int
    name: str


def read_bed(file: FilePath) -> list[Region]:
    """Return the regions in file order. Raise InputError if any overlap."""
    text = read_text(file)
    numbered_regions: list[tuple[Region, int]] = []
    separator_match = _SEPARATOR.search(text)
    separator = separator_match[1] if separator_match else "\t"
    for line_number, line in list_content_lines(text):
        fields = split_cells(line.strip(), separator)
        if len(fields) <= 2 and separator == "\t":
            fields = line.split()
        if not fields or fields[0] in ("track", "browser"):
            continue
        positions = [float(field) for field in fields[1:3] if _POSITION.fullmatch(field)]
        if len(positions) < 2 or any(position % 1 for position in positions):
            is_undelimited = separator_match and separator not in line
            position_fields = fields[1:2] if is_undelimited else fields[1:3]
            has_number = any(field.lstrip("-")[:1].isdecimal() for field in position_fields)
            if not numbered_regions and not has_number:
                continue  # a title or a header
            raise InputError(
                f"expected a contig, a start from 0 and an end, but found {format_excerpt(line)}.",
                file=file,
                line=line_number,
            )
        start, end = map(int, positions)
        if end <= start:
            raise InputError(
                f"the end must be above the start, which is zero-based, but they are {end} and {start}.",
                file=file,
                line=line_number,
            )
        has_name = len(fields) > 3 and fields[3] not in ("", ".")
        name = fields[3] if has_name else f"{fields[0]}:{start + 1}-{end}"
        numbered_regions.append((Region(fields[0], start, end, name), line_number))
    if not numbered_regions:
        raise InputError("there is no region. Give rows of a contig, a start and an end.", file=file)
    for (previous_region, _), (region, line_number) in pairwise(sorted(numbered_regions)):
        if previous_region.contig == region.contig and region.start < previous_region.end:
            raise InputError(
                f"{region.name} overlaps {previous_region.name}, so sites would count twice. Merge them.",
                file=file,
                line=line_number,
            )
    return [region for region, _ in numbered_regions]
