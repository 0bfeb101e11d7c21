"""Parse a population map's table. The data's sample names determine its separator and its sample column."""

import csv
import re
from collections.abc import Iterable
from io import StringIO
from typing import NamedTuple

from phydeme.errors import InputError
from phydeme.formats.text.decoding import FilePath, read_text

_SEPARATORS = "\t;,| "
_POPULATION_HEADINGS = (  # in order of precedence
    re.compile(r"(pop(ulation)?|deme)s?([ _.-]?(name|id|code|label))?", re.IGNORECASE),
    re.compile(r"(location|locality|site|group)s?([ _.-]?(name|id|code|label))?", re.IGNORECASE),
)
_TIME_HEADING = re.compile(
    r"(?:(?:sampl(?:e|ing)|collection)[ _.-]?)?(age|date|year)s?([ _.-]?(bp|\(.*\)))?", re.IGNORECASE
)


class MapEntry(NamedTuple):
    sample: str
    population: str
    line_number: int | None
    time_text: str = ""


class _Row(NamedTuple):
    line_number: int
    cells: list[str]

    def get_cell(self, column_index: int) -> str:
        return self.cells[column_index] if column_index < len(self.cells) else ""


def read_population_table(file: FilePath, sample_names: set[str]) -> tuple[list[MapEntry], list[str]]:
    """Return one entry per row, and the headings of the columns of ages or dates."""
    if not sample_names:
        raise InputError("the data have no sample with a genotype to look up in this file.", file=file)
    text = read_text(file)
    raw_tables = {separator: _parse_rows(text, separator) for separator in _SEPARATORS if separator in text}
    tables = {
        separator: [row for row in raw_tables.get(separator, []) if not _is_comment(row, sample_names)]
        for separator in _SEPARATORS
    }
    matches = {separator: _find_sample_column(rows, sample_names) for separator, rows in tables.items()}
    separator = max(matches, key=lambda separator: matches[separator][0])
    match_count, sample_column_index = matches[separator]
    if not match_count:
        raise InputError(
            f"no row holds a sample of the data, such as {min(sample_names)!r}, and a population. "
            "Give a table with one column of samples and one of populations.",
            file=file,
        )
    rows = tables[separator]
    sample_rows = [row for row in rows if row.get_cell(sample_column_index) in sample_names]
    header_rows = [row for row in raw_tables[separator] if row.line_number < sample_rows[0].line_number]
    population_column_index = _find_population_column(
        header_rows, sample_rows, sample_column_index, separator == " ", file
    )
    headings = next(
        (row.cells for row in reversed(header_rows) if any(map(_TIME_HEADING.fullmatch, row.cells))), []
    )
    time_column_indices = [
        index
        for index, heading in enumerate(headings)
        if _TIME_HEADING.fullmatch(heading) and index not in (sample_column_index, population_column_index)
    ]
    entries = []
    for row in rows:
        sample = row.get_cell(sample_column_index)
        population = row.get_cell(population_column_index)
        if population and not sample and row.line_number >= sample_rows[0].line_number:
            raise InputError(
                f"population {population!r} has an empty sample cell. Name the sample, or write '-' there to "
                "declare an unsampled population.",
                file=file,
                line=row.line_number,
            )
        time_text = row.get_cell(time_column_indices[0]) if time_column_indices else ""
        entries.append(MapEntry(sample, population, row.line_number, time_text))
    return entries, [headings[index] for index in time_column_indices]


def _is_comment(row: _Row, sample_names: set[str]) -> bool:
    """Whether `row` starts with # and is not a sample, or consists only of dashes."""
    has_comment_prefix = row.cells[0].startswith("#") and row.cells[0] not in sample_names
    return has_comment_prefix or not "".join(row.cells).strip("-")


def _parse_rows(text: str, separator: str) -> list[_Row]:
    """Return the non-empty rows, or [] if `text` cannot be parsed with `separator`."""
    lines: Iterable[str] = StringIO(text)
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        rows = [_Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader if cells]
    except csv.Error:
        return []
    return [row for row in rows if any(row.cells)]


def _find_sample_column(rows: list[_Row], sample_names: set[str]) -> tuple[int, int]:
    """Return the maximum count of distinct `sample_names` in one column, and that column's index."""
    names_by_column: dict[int, set[str]] = {0: set()}
    for row in rows:
        if len(row.cells) > 1:
            for column_index, cell in enumerate(row.cells):
                if cell in sample_names:
                    names_by_column.setdefault(column_index, set()).add(cell)
    column_index = max(sorted(names_by_column), key=lambda column_index: len(names_by_column[column_index]))
    return len(names_by_column[column_index]), column_index


def _find_population_column(
    header_rows: list[_Row],
    sample_rows: list[_Row],
    sample_column_index: int,
    is_space_separated: bool,
    file: FilePath,
) -> int:
    """Return the index of the column with a population heading, or of the first candidate if unambiguous."""
    nonempty_indices = {index for row in sample_rows for index, cell in enumerate(row.cells) if cell}
    candidate_indices = sorted(nonempty_indices - {sample_column_index})
    # The tokens of a space-separated title can match a heading, so skip the search if there is one candidate.
    if len(candidate_indices) > 1 or not is_space_separated:
        for pattern in _POPULATION_HEADINGS:
            for header_row in reversed(header_rows):
                matching_indices = [
                    index
                    for index, cell in enumerate(header_row.cells)
                    if index != sample_column_index and pattern.fullmatch(cell)
                ]
                if len(matching_indices) == 1:
                    if is_space_separated:
                        _check_column_count(sample_rows, len(header_row.cells), file)
                    return matching_indices[0]
    if not candidate_indices:
        return sample_column_index + 1

    column_index = candidate_indices[0]
    values = {row.get_cell(column_index) for row in sample_rows}
    is_ambiguous = any(re.fullmatch(r"-?\d+[.,]\d+", value) for value in values)
    if len(candidate_indices) > 1:
        has_header = any(
            row.get_cell(candidate_indices[-1]) and row.get_cell(column_index) not in values
            for row in header_rows
        )
        # With space separators, "North Sea" and "North Cape" must not be truncated to one population "North".
        suffixes = {tuple(row.cells[column_index:]) for row in sample_rows}
        has_truncated_names = is_space_separated and len(suffixes) > len(values)
        has_unique_values = len(values) == len(sample_rows)
        if has_header or has_truncated_names or has_unique_values or column_index < sample_column_index:
            is_ambiguous = True
    if is_ambiguous:
        remedy = "Add a header that names one column 'population'"
        if is_space_separated:
            remedy += ', and put names that contain spaces in "quotes"'
        raise InputError(
            f"the population column is ambiguous. {remedy}.", file=file, line=sample_rows[0].line_number
        )
    return column_index


def _check_column_count(rows: list[_Row], column_count: int, file: FilePath) -> None:
    for row in rows:
        if len(row.cells) != column_count:
            raise InputError(
                f"this row has {len(row.cells)} fields, but the header has {column_count}. "
                'Put names that contain spaces in "quotes", or separate the columns with commas.',
                file=file,
                line=row.line_number,
            )
