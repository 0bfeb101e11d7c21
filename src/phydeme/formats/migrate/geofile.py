"""MIGRATE's file of distances between populations."""

import re

import numpy as np
from numpy.typing import NDArray

from phydeme.errors import InputError
from phydeme.formats.alignment.phylip import split_relaxed_row, split_strict_row
from phydeme.formats.text.decoding import FilePath, format_excerpt, list_content_lines, read_text
from phydeme.formats.text.text_preprocessing import convert_to_tab_separated, strip_title

_NUMBER = re.compile(r"[-+]?(\d++\.?\d*+|\.\d++)([eE][-+]?\d++)?")
_COUNT_LINE = re.compile(r"\d++[ \t]*+$", re.MULTILINE)


def read_distances(file: FilePath, population_count: int) -> NDArray[np.float64]:
    """Read a header line, then one row per sender with its name and its distance to each receiver."""
    text = read_text(file)
    # Require two consecutive numbers, since a comma before a single number may be a decimal comma.
    if delimiter_match := re.search(r'([;,])[ "]*+[\d.][^\s;,]*+\1[ "]*+[\d.]', text):
        text = convert_to_tab_separated(text, delimiter_match[1])
    rows: list[list[float]] = []
    for line_number, line in list_content_lines(strip_title(text, _COUNT_LINE, _COUNT_LINE))[1:]:
        if rows and len(rows[-1]) < population_count and all(map(_NUMBER.fullmatch, line.split())):
            rows[-1] += map(float, line.split())
            continue
        candidates = [split_name(line)[1].split() for split_name in (split_relaxed_row, split_strict_row)]
        candidates = [tokens for tokens in candidates if all(map(_NUMBER.fullmatch, tokens))]
        if not candidates:
            raise InputError(
                f"expected a name and distances, but found {format_excerpt(line)}.",
                file=file,
                line=line_number,
            )
        rows.append(list(map(float, min(candidates, key=lambda tokens: abs(len(tokens) - population_count)))))
    if [len(row) for row in rows] != [population_count] * population_count:
        raise InputError(
            f"after its first line, a geofile needs {population_count} rows of a name and {population_count} "
            "distances, with a point for decimals: one for each population, after any pooling.",
            file=file,
        )
    distances = np.array(rows)
    off_diagonal = distances[~np.eye(population_count, dtype=bool)]
    if not ((off_diagonal > 0) & np.isfinite(off_diagonal)).all():
        raise InputError("every distance between two populations must be above 0.", file=file)
    np.fill_diagonal(distances, 0)
    return distances
