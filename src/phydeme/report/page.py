"""The report as a self-contained HTML file, and an excerpt of it for notebooks."""

import base64
import hashlib
from functools import cache
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup, escape

from phydeme.report import canvas
from phydeme.report.content import Plot, Table
from phydeme.report.outline import build_header, build_sections
from phydeme.report.plot_data import PlotData, Summary
from phydeme.report.sections.methods import build_methods
from phydeme.version import __version__

MAX_DISPLAYED_ROW_COUNT = 400  # of a table on the page
MAX_CSV_ROW_COUNT = 5000  # of the CSV that is embedded in a table's download link
_RESUME_COMMAND = "phydeme resume"
_NOTEBOOK_TABLE_NAMES = ("parameters", "ranking", "aic")


def _read_template(name: str) -> str:
    return (resources.files("phydeme.report") / "templates" / name).read_text(encoding="utf-8")


def _encode_base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def _render_plot(plot: Plot) -> Markup:
    """The SVG is safe markup, because Matplotlib escapes all text in it."""
    return Markup(canvas.render_svg(canvas.draw_with_style(plot.draw)))


def _encode_svg_url(plot: Plot) -> str:
    return f"data:image/svg+xml;base64,{_encode_base64(_render_plot(plot).encode())}"


def _encode_csv_url(table: Table) -> str:
    truncated_table = table._replace(rows=table.rows[:MAX_CSV_ROW_COUNT])
    return f"data:text/csv;base64,{_encode_base64(truncated_table.encode_csv())}"


def _mark_up_commands(text: str) -> Markup:
    return escape(text).replace(f"`{_RESUME_COMMAND}`", Markup(f"<code>{_RESUME_COMMAND}</code>"))


@cache
def _get_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_read_template),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.tests["plot"] = lambda element: isinstance(element, Plot)
    environment.filters |= {
        "render_plot": _render_plot,
        "encode_svg_url": _encode_svg_url,
        "encode_csv_url": _encode_csv_url,
        "mark_up_commands": _mark_up_commands,
    }
    environment.globals |= {
        "max_displayed_row_count": MAX_DISPLAYED_ROW_COUNT,
        "max_csv_row_count": MAX_CSV_ROW_COUNT,
        "version": __version__,
    }
    return environment


def _render_template(template_name: str, summary: Summary, plot_data: PlotData, **context: Any) -> str:
    template = _get_environment().get_template(template_name)
    return template.render(summary=summary, header=build_header(summary, plot_data), **context)


def format_page(name: str, summary: Summary, plot_data: PlotData) -> str:
    script = _read_template("page.js")
    return _render_template(
        "page.html",
        summary,
        plot_data,
        name=name,
        sections=build_sections(summary, plot_data),
        methods=build_methods(summary, plot_data),
        style=Markup(_read_template("page.css")),
        script=Markup(script),
        script_digest=_encode_base64(hashlib.sha256(script.encode()).digest()),
    )


def format_for_notebook(summary: Summary, plot_data: PlotData) -> str:
    """Render the header, the first figure and the main tables as an HTML fragment."""
    elements = [element for section in build_sections(summary, plot_data) for element in section.elements]
    plots = [element for element in elements if isinstance(element, Plot)]
    tables = [
        element
        for element in elements
        if isinstance(element, Table) and element.name in _NOTEBOOK_TABLE_NAMES
    ]
    return _render_template("notebook.html", summary, plot_data, plots=plots, tables=tables)
