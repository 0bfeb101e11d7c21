"""The style and layout of all figures.

Rendering dominates the time to build a report, mostly through ticks and automatic text layout. Panels are
therefore positioned explicitly, in inches, and have few ticks.
"""

import io
import math
import threading
import unicodedata
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib import ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from numpy.typing import NDArray

from phydeme.report.content import format_compact

# The Okabe-Ito palette, which is distinguishable under all common colour vision deficiencies.
BLUE, ORANGE, GREEN, RED, SKY_BLUE, PURPLE = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#56B4E9", "#CC79A7"
BLACK, GREY, LIGHT_GREY = "#222222", "#6b6b6b", "#e8e8e8"
BLUE_SHADES = ("#dcebf5", "#a3cae3", "#4d9cc9")
RUN_COLORS = (BLUE, ORANGE, GREEN, PURPLE, SKY_BLUE, RED, BLACK, GREY)
FIGURE_WIDTH = 9.0  # inches
FONT_SIZE = 9.0  # points
STYLE: Any = {
    "font.size": FONT_SIZE,
    "text.parse_math": False,  # a name may contain dollar signs
    "text.usetex": False,
    "text.color": BLACK,
    "svg.fonttype": "none",  # keeps text searchable and editable
    "svg.hashsalt": "phydeme",
    "axes.titlesize": FONT_SIZE,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,
    "axes.titlepad": 4,
    "axes.facecolor": "none",
    "axes.edgecolor": GREY,
    "axes.labelcolor": BLACK,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.xmargin": 0,
    "legend.frameon": False,
    "lines.linewidth": 1.2,
    **{f"{axis}tick.{key}": value for axis in "xy" for key, value in {"color": GREY, "labelsize": 8}.items()},
    **{f"{axis}tick.major.{key}": 2.5 for axis in "xy" for key in ("size", "pad")},
}
FloatArray = NDArray[np.float64]
_STYLE_LOCK = threading.RLock()


@contextmanager
def _apply_styles(*styles: Any) -> Iterator[None]:
    """Set rcParams for the duration of the block.

    They are process-wide, and each block restores those that it started with. Without the lock, blocks that
    overlap in two threads would draw with the wrong settings, and leave `styles` set instead of the user's.
    """
    with _STYLE_LOCK, matplotlib.style.context(list(styles)):
        yield


class StyledFigure(Figure):
    """A figure that applies `STYLE` whenever it is rendered, and that a notebook displays without pyplot."""

    def draw(self, renderer: Any) -> None:
        with _apply_styles(STYLE):
            super().draw(renderer)

    def _repr_svg_(self) -> str:
        return render_svg(self)


def draw_with_style(draw_figure: Callable[[], Figure]) -> Figure:
    """Call `draw_figure` under `STYLE`, ignoring the user's Matplotlib settings."""
    with _apply_styles("default", STYLE):
        return draw_figure()


def encode_figure(figure: Figure, file_format: str) -> bytes:
    """Encode `figure` as "svg" or "pdf", without timestamps so that the bytes are reproducible."""
    buffer = io.BytesIO()
    omitted_keys = ["Date", "Creator", "Format", "Type"] if file_format == "svg" else ["CreationDate"]
    with _apply_styles("default", {"pdf.fonttype": 42}, STYLE), warnings.catch_warnings():
        if file_format == "svg":  # the viewer supplies the glyphs
            warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        figure.savefig(buffer, format=file_format, metadata=dict.fromkeys(omitted_keys))
    return buffer.getvalue()


def render_svg(figure: Figure) -> str:
    """The `<svg>` element of `figure`, without the XML prolog."""
    document = encode_figure(figure, "svg").decode()
    return document[document.index("<svg") :]


def _estimate_em_width(character: str) -> float:
    if unicodedata.east_asian_width(character) in "WF" or character in "MWmw@":
        return 1.0
    return 0.72 if character.isupper() else 0.62


def estimate_text_width(texts: Iterable[str], font_size: float = FONT_SIZE) -> float:
    """The approximate width of the widest of `texts`, in inches."""
    return max((sum(map(_estimate_em_width, text)) for text in texts), default=0) * font_size / 72


def add_axes(figure: Figure, left: float, top: float, width: float, height: float) -> Axes:
    """All arguments are in inches, with `left` and `top` measured from the top left corner of `figure`."""
    figure_width, figure_height = figure.get_size_inches()
    axes = figure.add_axes(
        (
            left / figure_width,
            1 - (top + height) / figure_height,
            width / figure_width,
            height / figure_height,
        )
    )
    axes.xaxis.set_label_coords(0.5, -0.25 / height)
    axes.yaxis.set_label_coords(-0.52 / width, 0.5)
    return axes


def create_panels(
    titles: Sequence[str],
    max_column_count: int,
    height: float,
    *,
    left_margin: float,
    bottom_margin: float,
    has_legend: bool = False,
) -> tuple[Figure, list[Axes]]:
    """Create a grid with one panel per title. Lengths are in inches; long titles reduce the column count."""
    min_cell_width = left_margin + estimate_text_width(titles) + 0.1
    column_count = max(1, min(max_column_count, int(FIGURE_WIDTH / min_cell_width)))
    row_count = math.ceil(len(titles) / column_count)
    cell_width = max(FIGURE_WIDTH / column_count, min_cell_width)
    cell_height = 0.26 + height + bottom_margin
    legend_height = 0.3 if has_legend else 0.0
    figure = StyledFigure(figsize=(cell_width * column_count, legend_height + cell_height * row_count))
    panels = []
    for index, title in enumerate(titles):
        row_index, column_index = divmod(index, column_count)
        left = column_index * cell_width + left_margin
        top = legend_height + row_index * cell_height + 0.26
        axes = add_axes(figure, left, top, cell_width - left_margin - 0.2, height)
        axes.set_title(title)
        panels.append(axes)
    return figure, panels


def add_legend(figure: Figure, entries: dict[str, Artist]) -> None:
    """Add a single-row legend at the top of `figure`."""
    handles, labels = list(entries.values()), list(entries)
    figure.legend(handles, labels, loc="upper left", ncols=len(labels), borderaxespad=0.1, columnspacing=1.4)


class _SparseLogLocator(ticker.Locator):
    """Locates about `max_tick_count` ticks at round values on a log axis of any range."""

    def __init__(self, max_tick_count: int):
        self.max_tick_count = max_tick_count

    def __call__(self) -> Sequence[float]:
        assert self.axis is not None
        lower, upper = sorted(self.axis.get_view_interval())
        exponents = np.arange(math.floor(math.log10(lower)), math.ceil(math.log10(upper)) + 1)
        for mantissas in ((1, 2, 5), (1, 3), (1,)):
            ticks = [tick for tick in np.outer(10.0**exponents, mantissas).ravel() if lower <= tick <= upper]
            if len(ticks) <= self.max_tick_count:
                break
        if len(ticks) < 2:
            linear_ticks = ticker.MaxNLocator(self.max_tick_count).tick_values(lower, upper)
            return [tick for tick in linear_ticks if lower <= tick <= upper]
        return ticks[:: math.ceil(len(ticks) / self.max_tick_count)]


def configure_axis(axis: Axis, max_tick_count: int, is_log: bool = False) -> None:
    """Set the scale of `axis`, and label about `max_tick_count` ticks in decimal notation."""
    if is_log:
        getattr(axis.axes, f"set_{axis.axis_name}scale")("log")  # type: ignore[attr-defined]
        axis.set_minor_locator(ticker.NullLocator())
        axis.set_major_locator(_SparseLogLocator(max_tick_count))
    else:
        axis.set_major_locator(ticker.MaxNLocator(max_tick_count, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(ticker.FuncFormatter(lambda value, _: format_compact(value).replace("-", "−")))


def is_skewed(values: FloatArray) -> bool:
    """Whether `values` are positive and right-skewed enough to need a log scale."""
    lower, median, upper = np.quantile(values, [0.005, 0.5, 0.995])
    return bool(values.min() > 0 and upper - median > 3.5 * (median - lower))


def hide_y_axis(axes: Axes) -> None:
    axes.yaxis.set_visible(False)
    axes.spines["left"].set_visible(False)


def label_rows(axes: Axes, names: Sequence[str], font_size: float = FONT_SIZE) -> None:
    """Write `names` left of y = 0, 1, 2 and so on, as text artists, which render far faster than ticks."""
    transform = axes.get_yaxis_transform()
    for row_index, name in enumerate(names):
        axes.text(-0.015, row_index, name, size=font_size, ha="right", va="center", transform=transform)
