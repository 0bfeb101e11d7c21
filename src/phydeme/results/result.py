"""The objects that an analysis or a comparison returns to Python callers.

Importing Matplotlib is slow, so the report's modules are imported lazily.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from phydeme.config.option_errors import OptionSources, translate_error
from phydeme.errors import InputError
from phydeme.report.content import Plot, Table
from phydeme.report.plot_data import LOG_LIKELIHOOD, PlotData
from phydeme.results.storage.file_names import REPORT
from phydeme.results.storage.writing import write_standalone_files
from phydeme.text_formatting import format_name_list

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Element = TypeVar("Element", Plot, Table)


class ReportMixin:
    """Access to the figures and tables of a report."""

    summary: dict[str, Any]
    plot_data = PlotData()

    @property
    def converged(self) -> bool:
        return self.summary["converged"]

    def _collect_elements(
        self, element_type: type[Element], parameters: Sequence[str] | None = None
    ) -> dict[str, Element]:
        from phydeme.report.outline import build_sections

        return {
            element.name: element
            for section in build_sections(self.summary, self.plot_data, parameters)
            for element in section.elements
            if isinstance(element, element_type)
        }

    def _get_element(
        self, element_type: type[Element], name: str, parameters: Sequence[str] | None = None
    ) -> Element:
        elements = self._collect_elements(element_type, parameters)
        if name not in elements:
            raise InputError(
                f"this result has no {name!r}. It has {format_name_list(list(elements), 99) or 'none'}."
            )
        return elements[name]

    @property
    def figures(self) -> list[str]:
        """The names that `figure` accepts."""
        return list(self._collect_elements(Plot))

    @property
    def tables(self) -> list[str]:
        """The names that `table` accepts."""
        return list(self._collect_elements(Table))

    def figure(self, name: str, parameters: Sequence[str] | None = None) -> "Figure":
        """Draw the report's figure `name` as a new Matplotlib figure, restricted to any `parameters`."""
        from phydeme.report.canvas import draw_with_style

        selected_names = [parameters] if isinstance(parameters, str) else parameters
        valid_names = list(self.summary.get("parameters", {}))
        for parameter_name in selected_names or ():
            if parameter_name not in valid_names:
                raise InputError(
                    f"there is no parameter {parameter_name!r}. There are "
                    f"{format_name_list(valid_names) or 'none'}."
                )
        return draw_with_style(self._get_element(Plot, name, selected_names).draw)

    def table(self, name: str) -> list[dict[str, Any]]:
        """Return the report's table `name` at full precision, as rows that `pandas.DataFrame` accepts."""
        table = self._get_element(Table, name)
        return [dict(zip(table.columns, row, strict=True)) for row in table.get_values()]

    def export(self, out: Path | str, *, force: bool = False) -> Path:
        """Write every figure as SVG and PDF, and every table as CSV, into the directory `out`."""
        try:
            return self.write_export_files(Path(out), force)
        except InputError as error:
            raise translate_error(error, OptionSources()) from None

    def write_export_files(self, directory: Path, force: bool) -> Path:
        """As `export`, with options in error messages spelled as flags."""
        from phydeme.report.canvas import draw_with_style, encode_figure

        files = {f"{name}.csv": table.encode_csv() for name, table in self._collect_elements(Table).items()}
        for name, plot in self._collect_elements(Plot).items():
            figure = draw_with_style(plot.draw)
            for file_format in ("svg", "pdf"):
                files[f"{name}.{file_format}"] = encode_figure(figure, file_format)
        return write_standalone_files(directory, files, force)

    def _repr_html_(self) -> str:
        from phydeme.report.page import format_for_notebook

        return format_for_notebook(self.summary, self.plot_data)


@dataclass(frozen=True, repr=False)
class Comparison(ReportMixin):
    """Ranked models. Printing it shows the tables."""

    summary: dict[str, Any]
    """The values of the tables, as JSON-compatible types."""
    text: str

    def __repr__(self) -> str:
        return self.text.rstrip()


@dataclass(frozen=True, repr=False)
class Result(ReportMixin):
    """An analysis, or the comparison of several candidates. Printing it shows the final summary."""

    folder: Path
    summary: dict[str, Any]
    """The contents of summary.json."""
    text: str
    plot_data: PlotData = field(default_factory=PlotData, compare=False)
    _consensus: str | None = field(default=None, compare=False)
    # A comparison loads even if a candidate fails to load. `candidates` raises that candidate's error.
    _candidates: "Mapping[str, Result | InputError]" = field(default_factory=dict, compare=False)

    @property
    def parameters(self) -> dict[str, dict[str, Any]]:
        """Mean, intervals and diagnostics, by parameter name."""
        return self.summary["parameters"]

    @property
    def consensus(self) -> str:
        """A tree analysis' majority-rule consensus in Newick, labelled with split probabilities."""
        if self._consensus is None:
            raise InputError(
                "this result has no consensus tree. Only the tree analysis of a single model has one.",
                file=self.folder,
            )
        return self._consensus.strip()

    @property
    def candidates(self) -> dict[str, "Result"]:
        """The result of each model of a comparison, by name, in order of rank."""
        results = {}
        for name, result in self._candidates.items():
            if isinstance(result, InputError):
                raise result
            results[name] = result
        return results

    @property
    def draws(self) -> dict[str, NDArray[np.float64]]:
        """Each parameter and `log_likelihood` after burn-in, as arrays of [run, draw]."""
        if not self.plot_data.traces:
            remedy = (
                "Use one of its `candidates`." if "models" in self.summary else "Resume it, or summarize it."
            )
            raise InputError(f"this result has no draws of parameters. {remedy}", file=self.folder)
        return {name: trace.copy() for name, trace in self.plot_data.retained_traces.items()}

    def to_arviz(self) -> Any:
        """Return the draws for the installed ArviZ: an `xarray.DataTree` or, before 1.0, an `InferenceData`.

        A / in a name, which xarray forbids, becomes ∕.
        """
        try:
            import arviz
        except ImportError:
            raise InputError("to_arviz needs ArviZ. Install phydeme with its extra [arviz].") from None
        posterior = {name.replace("/", "∕"): values for name, values in self.draws.items()}
        groups = {"posterior": posterior}
        if LOG_LIKELIHOOD in posterior:  # ArviZ reserves that name for pointwise log likelihoods
            groups["sample_stats"] = {"total_log_likelihood": posterior.pop(LOG_LIKELIHOOD)}
        return arviz.from_dict(**groups) if arviz.__version__.startswith("0.") else arviz.from_dict(groups)

    def __repr__(self) -> str:
        lines = [self.text]
        report_path = self.folder / REPORT
        if report_path.exists():
            lines.append(f"The report is {report_path}")
        lines.append(f"Results are in {self.folder}")
        return "\n".join(lines)
