"""The figures, tables and sections of a report, shared by the HTML page, the Python API and `export`."""

import csv
import io
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from phydeme.text_formatting import escape_spreadsheet_formula

if TYPE_CHECKING:
    from matplotlib.figure import Figure

REPORT_FILE_NAME = "report.html"


def format_significant(value: float, digit_count: int = 3) -> str:
    """Format `value` to `digit_count` significant digits. Large values under 1e9 get no exponent."""
    rounded = float(f"{value:.{digit_count}g}")
    if 10 ** (digit_count - 1) <= abs(rounded) < 1e9 or not rounded:
        return f"{rounded + 0:,.0f}"  # adding 0 normalizes -0.0
    return f"{rounded:#.{digit_count}g}"


def format_interval(bounds: Sequence[float]) -> str:
    return " to ".join(map(format_significant, bounds))


def format_compact(value: float) -> str:
    """Format a round `value`, such as a tick, without trailing zeros."""
    return f"{value + 0:,.10g}"


def format_count(count: int, noun: str, plural: str = "") -> str:
    """Format `count` with `noun` or its `plural`, which defaults to the noun with an "s"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def format_probability(probability: float) -> str:
    """Format a Monte Carlo estimate, which cannot establish a `probability` of exactly 0 or 1."""
    if probability > 0.995:
        return "over 0.99"
    if probability < 0.005:
        return "under 0.01"
    return f"{probability:.2f}"


def _format_value(value: Any, format_spec: str) -> str:
    if value is None:
        return "–"
    return format(value, format_spec) if format_spec else format_significant(value)


class Cell(NamedTuple):
    """A table value with a custom display `text`, a highlight or a `link`."""

    value: Any
    text: str | None = None
    is_highlighted: bool = False
    link: str = ""


class Plot(NamedTuple):
    name: str
    title: str
    caption: str
    draw: Callable[[], "Figure"]


class Table(NamedTuple):
    name: str
    title: str
    caption: str
    columns: dict[str, str]  # heading to format spec: "" for `format_significant`, "s" for text
    rows: Sequence[Sequence[Any]]

    def get_values(self) -> list[list[Any]]:
        return [[cell.value if isinstance(cell, Cell) else cell for cell in row] for row in self.rows]

    def format_row(self, row: Sequence[Any]) -> list[Cell]:
        """Return the cells of `row`, each with its `text` set."""
        cells = (cell if isinstance(cell, Cell) else Cell(cell) for cell in row)
        return [
            cell._replace(text=cell.text or _format_value(cell.value, format_spec))
            for cell, format_spec in zip(cells, self.columns.values(), strict=True)
        ]

    def encode_csv(self) -> bytes:
        """Encode at full precision, with the byte-order mark that Excel needs to detect UTF-8."""
        buffer = io.StringIO()
        rows = [list(self.columns), *self.get_values()]
        csv.writer(buffer).writerows(
            [escape_spreadsheet_formula(cell) if isinstance(cell, str) else cell for cell in row]
            for row in rows
        )
        return buffer.getvalue().encode("utf-8-sig")


class Section(NamedTuple):
    title: str
    elements: Sequence[Plot | Table]
