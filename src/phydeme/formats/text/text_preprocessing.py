"""Removal of titles and normalization of spreadsheet cells. Line numbers are preserved."""

import csv
import re
from contextlib import suppress

from phydeme.formats.text.decoding import FilePath, read_text

_NONBLANK_LINE = re.compile(r"\S.*")
_REMOVABLE_LINE = re.compile(r"^(?![ \t]*#[$@]).+", re.MULTILINE)  # an infile's #$ and #@M are not comments
# The first line of a PHYLIP file, an infile or a date file. Group 1 is the separator between the counts.
_COUNT_HEADER = r'"?(?:(?:forward|backward|[a-z])[\s,;"]{0,9})?\d++"? *+([\t,;]|(?<= )) *+"?\d'
_DATA_START = re.compile(rf"[>;]|#nexus|{_COUNT_HEADER}", re.IGNORECASE)
# Sequence data without a header line, a NEXUS command, or the time direction of a date file.
_NON_TITLE = re.compile(
    r"[acgturyswkmbdhvnx?~\s-]++$|[a-z01*?-]{21,}+\s*$|\[|begin\s|([fb](?!\.)|forward|backward)\b",
    re.IGNORECASE,
)


def read_preprocessed_text(path: FilePath) -> str:
    """Return the preprocessed text of an alignment, an infile or a date file."""
    return preprocess_text(read_text(path))


def preprocess_text(text: str) -> str:
    """Remove a title and convert cell separators to tabs. Text in other formats is returned unchanged."""
    data_start = _find_data_start(text, _DATA_START, _NON_TITLE)
    if not data_start or data_start[0][0] == "#":
        return text
    text = _clear_lines_before(text, data_start.start())
    separator = data_start[1]
    if separator and (separator != "\t" or '"' in text):
        return convert_to_tab_separated(text, separator)
    return text


def strip_title(text: str, data_pattern: re.Pattern[str], non_title_pattern: re.Pattern[str]) -> str:
    """Remove one title line, and any comments, above the first line that matches `data_pattern`.

    A line that matches `non_title_pattern` may be malformed data, and is retained for the parser to reject.
    """
    data_start = _find_data_start(text, data_pattern, non_title_pattern)
    return _clear_lines_before(text, data_start.start()) if data_start else text


def _find_data_start(
    text: str, data_pattern: re.Pattern[str], non_title_pattern: re.Pattern[str]
) -> re.Match[str] | None:
    has_title = False
    for line in _NONBLANK_LINE.finditer(text):
        if not line[0].strip(",; \t"):  # an empty spreadsheet row
            continue
        if data_start := data_pattern.match(text, line.start()):
            return data_start
        if not line[0].startswith(("#", '"#')):
            if has_title or non_title_pattern.match(line[0]):
                break
            has_title = True
    return None


def _clear_lines_before(text: str, offset: int) -> str:
    return _REMOVABLE_LINE.sub("", text[:offset]) + text[offset:] if text[:offset].strip() else text


def split_cells(line: str, separator: str) -> list[str]:
    """Split a spreadsheet row at `separator`, and drop trailing empty cells."""
    values = line.split(separator)
    if '"' in line:
        with suppress(csv.Error):  # a cell above csv's field size limit is a sequence, with no separator
            values = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    values = [value.strip(' \t"') for value in values]
    while values and not values[-1]:
        values.pop()
    return values


def convert_to_tab_separated(text: str, separator: str) -> str:
    return "\n".join("\t".join(split_cells(line, separator)) for line in text.split("\n"))
