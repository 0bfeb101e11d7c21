"""The public Python functions. Each defers its imports until it is called, so `import phydeme` is fast."""

import functools
import inspect
import os
from collections.abc import Callable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, Union

from phydeme.config.coalescent_options import DemesAnalysis, DemesSimulation
from phydeme.config.options import Analysis, Simulation, TreeAnalysis, TreeSimulation
from phydeme.config.reader_options import ReaderOptions
from phydeme.errors import InputError, locate_errors
from phydeme.workflow.error_translation import call_with_translated_errors

if TYPE_CHECKING:
    from phydeme.results.result import Comparison, Result

Parameters = ParamSpec("Parameters")
Options = TypeVar("Options")
ReturnValue = TypeVar("ReturnValue")


def _translate_errors(function: Callable[Parameters, ReturnValue]) -> Callable[Parameters, ReturnValue]:
    """Make the errors of `function` name Python keywords. The command line calls `__wrapped__` instead."""

    @functools.wraps(function)
    def call_function(*args: Parameters.args, **kwargs: Parameters.kwargs) -> ReturnValue:
        return call_with_translated_errors(function, args, kwargs, is_command_line=False)

    return call_function


def _create_public_function(
    name: str, options_class: Callable[Parameters, Options], handler: Callable[[Options], ReturnValue]
) -> Callable[Parameters, ReturnValue]:
    """Create a function that validates the fields of `options_class` and passes the instance to `handler`."""
    signature = inspect.signature(options_class)

    def call_handler(*args: Parameters.args, **kwargs: Parameters.kwargs) -> ReturnValue:
        from phydeme.workflow.analysis_file import validate_options

        values = signature.bind_partial(*args).arguments | kwargs
        return handler(validate_options(options_class, values))  # type: ignore[arg-type, type-var]

    call_handler.__name__ = call_handler.__qualname__ = name
    call_handler.__doc__ = options_class.__doc__
    vars(call_handler).update(
        __signature__=signature.replace(return_annotation=signature.empty), options_class=options_class
    )
    return _translate_errors(call_handler)


def _run_analysis(analysis: Analysis) -> "Result":
    from phydeme.workflow.candidates import create_candidate_analyses

    return create_candidate_analyses(analysis).start()


def _run_simulation(options: Simulation) -> Path:
    from phydeme.results.storage.writing import write_standalone_files

    if isinstance(options, DemesSimulation):
        from phydeme.coalescent.simulate import simulate_demes as simulate_loci

        files = simulate_loci(options)
    else:
        from phydeme.trees.simulate import simulate_tree as simulate_alignment

        assert isinstance(options, TreeSimulation)
        files = simulate_alignment(options)
    return write_standalone_files(
        Path(options.out), {name: text.encode() for name, text in files.items()}, options.force
    )


tree = _create_public_function("tree", TreeAnalysis, _run_analysis)
demes = _create_public_function("demes", DemesAnalysis, _run_analysis)
simulate_tree = _create_public_function("simulate_tree", TreeSimulation, _run_simulation)
simulate_demes = _create_public_function("simulate_demes", DemesSimulation, _run_simulation)


@_translate_errors
def run(
    file: Path | str,
    *,
    out: Path | str | None = None,
    force: bool = False,
    seed: int | None = None,
    ess: int | None = None,
    max_time: str | float | None = None,
    workers: int | None = None,
    cluster: str | Path | None = None,
    executor: Any = None,
    quiet: bool = False,
    report: bool = True,
) -> "Result":
    """Run a NEXUS file's mrbayes block, or a TOML file such as analysis.toml. Options override the file."""
    from phydeme.workflow.candidates import read_analysis_file

    overrides = {
        "out": out,
        "force": force or None,
        "seed": seed,
        "ess": ess,
        "max_time": max_time,
        "workers": workers,
        "cluster": cluster,
        "executor": executor,
        "quiet": quiet or None,
        "report": None if report else False,
    }
    with locate_errors(file, None):
        return _run_analysis(read_analysis_file(Path(file), overrides))


@_translate_errors
def resume(
    folder: Path | str,
    *,
    ess: int | None = None,
    max_time: str | float | None = None,
    workers: int | None = None,
    cluster: str | Path | None = None,
    executor: Any = None,
    quiet: bool = False,
    report: bool = True,
) -> "Result":
    """Continue an interrupted run, or extend a finished one with a higher --ess."""
    from phydeme.workflow.candidates import open_candidate_analyses

    overrides = {
        "ess": ess,
        "max_time": max_time,
        "workers": workers,
        "cluster": cluster,
        "executor": executor,
        "quiet": quiet,
        "report": report,
    }
    return open_candidate_analyses(Path(folder), overrides).resume()


@_translate_errors
def summarize(
    folder: Path | str,
    *more: Path | str,
    burn_in: float | None = None,
    out: Path | str | None = None,
    force: bool = False,
    report: bool = True,
) -> "Result":
    """Rebuild a result folder's summaries and report from its samples, also while the run is still going.

    MrBayes' .t and .p files, their prefix or their folder are summarized into --out.

    Args:
        out: Folder for the summaries of MrBayes' samples. By default it is named after them.
    """
    from phydeme.results.storage.file_names import ANALYSIS
    from phydeme.workflow.candidates import open_candidate_analyses

    if more or not (Path(folder) / ANALYSIS).is_file():
        from phydeme.workflow.mrbayes_summary import summarize_samples

        return summarize_samples([Path(source) for source in (folder, *more)], burn_in, out, force, report)
    if out is not None:
        raise InputError("--out applies only to MrBayes' samples. A result directory is summarized in place.")
    return open_candidate_analyses(Path(folder), {"burn_in": burn_in, "report": report}).summarize()


@_translate_errors
def load(folder: Path | str) -> "Result":
    """Load the result in a directory, as the analysis returned it. Nothing is sampled or written."""
    from phydeme.results.summary_files import load_result

    return load_result(Path(folder))


@_translate_errors
def export(folder: Path | str, *, out: Path | str | None = None, force: bool = False) -> Path:
    """Write each figure of a report as SVG and PDF, and each table as CSV.

    Args:
        out: Folder for the files. By default `export`, inside the result folder.
        force: Replace the files in that folder.
    """
    from phydeme.results.storage.file_names import refuse_symlink
    from phydeme.results.summary_files import load_result

    if not out:
        out = Path(folder) / "export"
        refuse_symlink(out)
    return load_result(Path(folder)).write_export_files(Path(out), force)


@_translate_errors
def examples(*, out: Path | str = "examples", force: bool = False) -> Path:
    """Copy the simulated data that the manual uses into a folder.

    Args:
        out: Folder for the files.
        force: Replace the files in that folder.
    """
    from phydeme.results.storage.writing import write_standalone_files

    package_directory = Path(__file__).parent
    source_directory = package_directory / "example_data"  # in an installed wheel
    if not source_directory.is_dir():
        source_directory = package_directory.parents[1] / "examples"  # in a clone
    files = {path.name: path.read_bytes() for path in source_directory.glob("[!.]*") if path.is_file()}
    return write_standalone_files(Path(out), files, force)


@_translate_errors
def compare(
    *folders: Union[Path, str, "Result"],
    json: bool = False,
    out: Path | str | None = None,
    force: bool = False,
) -> "Comparison":
    """Rank finished analyses of the same data: Bayes factors, model probabilities, AIC and LRT.

    Args:
        json: Print the figures as JSON.
        out: Folder for the comparison's report.html and summaries. Without it nothing is written.
    """
    from phydeme.model_selection.ranking import rank_models
    from phydeme.report.comparison import format_comparison
    from phydeme.results.result import Comparison, Result
    from phydeme.results.storage.manifest import read_manifest
    from phydeme.results.storage.output_names import list_summary_files
    from phydeme.results.storage.transaction import replace_results
    from phydeme.results.summary_files import format_json, read_summaries, write_comparison
    from phydeme.workflow.topology_weights import read_topology_weights

    summaries: dict[str, dict[str, Any]] = {}
    for result in folders:
        for name, summary in read_summaries(result if isinstance(result, Result) else Path(result)).items():
            if summaries.setdefault(name, summary) != summary:
                raise InputError(
                    "two of the results were written to this directory. Give each a different --out.",
                    file=name,
                )
    comparison = rank_models(summaries, read_topology_weights(summaries))
    if out is not None:
        directory = Path(out).resolve()
        replaced_directories = [
            directory,
            *(directory / name for name in read_manifest(directory).candidates),
        ]
        for row in comparison["models"]:
            source_directory = Path(row["name"]).resolve()
            if source_directory in replaced_directories:
                raise InputError(
                    "this directory holds results that are compared. Choose another --out.", file=out
                )
            row["folder"] = Path(os.path.relpath(source_directory, directory)).as_posix()
        with replace_results(
            directory, {directory: list_summary_files(has_report=True)}, force
        ) as transaction:
            write_comparison(directory, comparison, True, transaction.write_files)
    return Comparison(comparison, format_json(comparison) if json else format_comparison(comparison))


@_translate_errors
def likelihood(alignment: Path | str | Mapping[str, str], *, tree: Path | str, model: str) -> float:
    """The log likelihood of a fixed tree, under a model with every value fixed in braces.

    Args:
        tree: A Newick or NEXUS file with branch lengths.
        model: Such as JC, or HKY{4}+F{.3,.2,.2,.3}+G4{0.5}.
    """
    from phydeme.formats.alignments import load_alignment
    from phydeme.formats.nexus.tree_files import read_tree_with_lengths
    from phydeme.phylo_likelihood.fixed_tree import compute_alignment_log_likelihood

    return compute_alignment_log_likelihood(
        load_alignment(alignment, min_taxa=2), read_tree_with_lengths(tree), model
    )


@_translate_errors
def check(file: Path | str, *more: Path | str, **reader_options: Any) -> str:
    """Read data, trees or an analysis file, and say what was understood. Nothing is sampled or compiled.

    With several files or any option, the data are read as `demes` would read them.
    """
    from phydeme.workflow.input_summary import describe_files

    inspect.signature(check).bind(file, *more, **reader_options)
    provided_options = {name: value for name, value in reader_options.items() if value is not None}
    return "\n".join(describe_files([Path(path) for path in (file, *more)], provided_options))


def _declare_reader_options(function: Callable[..., Any]) -> None:
    """Replace `**reader_options` in the signature of `function` with those parameters of `demes`."""
    signature = inspect.signature(function)
    names = {"populations", *(field.name for field in fields(ReaderOptions))}
    demes_parameters = inspect.signature(DemesAnalysis).parameters
    keyword_parameters = [parameter for name, parameter in demes_parameters.items() if name in names]
    positional_parameters = list(signature.parameters.values())[:-1]
    vars(function).update(
        __signature__=signature.replace(parameters=[*positional_parameters, *keyword_parameters]),
        options_class=DemesAnalysis,
    )


_declare_reader_options(check)
