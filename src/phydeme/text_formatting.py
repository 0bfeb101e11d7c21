"""Formatting of names, numbers and tables, for both the models and the report."""

import re
from collections.abc import Sequence


def format_name_list(names: Sequence[str], max_count: int = 6) -> str:
    """Format `names` as `a, b and c`. With over `max_count` names, the last item counts the omitted ones."""
    items = list(names)
    if len(names) > max_count:
        items[max_count - 1 :] = [f"{len(names) - max_count + 1:,} more"]
    if len(items) < 2:
        return "".join(items)
    return f"{', '.join(items[:-1])} and {items[-1]}"


def normalize_name(name: str) -> str:
    """Return `name` case-folded, without whitespace and underscores."""
    return re.sub(r"[\s_]+", "", name).casefold()


def escape_spreadsheet_formula(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def format_table(rows: Sequence[Sequence[str]]) -> list[str]:
    """Format `rows` as lines, with the first column left-aligned and the others right-aligned."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in rows
    ]


def format_number(value: float | None, format_spec: str = ".4g") -> str:
    return "-" if value is None else format(value, format_spec)
