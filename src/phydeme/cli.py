"""The command line: the Python API, with exceptions mapped to messages and exit statuses."""

import inspect
import io
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import docstring_parser
from cyclopts import App, CycloptsError, Parameter

from phydeme import api
from phydeme.errors import ClusterError, InputError, SamplerError
from phydeme.report.progress import write_line
from phydeme.version import __version__
from phydeme.workflow.error_translation import call_with_translated_errors

EXIT_INTERNAL_ERROR = 1
EXIT_INPUT_ERROR = 2
EXIT_NOT_CONVERGED = 3
EXIT_INTERRUPTED = 130
COMMANDS: dict[str, Callable[..., Any]] = {
    "tree": api.tree,
    "demes": api.demes,
    "run": api.run,
    "check": api.check,
    "resume": api.resume,
    "summarize": api.summarize,
    "compare": api.compare,
    "export": api.export,
    "examples": api.examples,
    "likelihood": api.likelihood,
}
NOT_ON_COMMAND_LINE = ("moves", "notes", "executor")  # set only in files and in Python
SIMULATION_COMMANDS: dict[str, Callable[..., Any]] = {"tree": api.simulate_tree, "demes": api.simulate_demes}


def _get_command_line_type(annotation: Any) -> Any:
    """Return the type that the command line parses for an option: the first member of its union."""
    while get_origin(annotation) in (Union, UnionType, Annotated):
        annotation = get_args(annotation)[0]
    return list[get_args(annotation)[0]] if get_origin(annotation) is tuple else annotation  # type: ignore[misc]


def read_option_help(function: Callable[..., Any]) -> dict[str, str]:
    """Return each option's help, from the docstring of `function` or else from its options class."""
    options_classes = reversed(getattr(function, "options_class", api.Analysis).__mro__[:-1])
    return {
        entry.arg_name: " ".join((entry.description or "").split())
        for documented_object in (*options_classes, function)
        for entry in docstring_parser.parse_from_object(documented_object).params
    }


def _convert_parameter(parameter: inspect.Parameter, help_text: str | None) -> inspect.Parameter:
    """Convert a parameter of a Python function into one that Cyclopts can parse and display."""
    value_type, default = _get_command_line_type(parameter.annotation), parameter.default
    if default in ((), ""):  # the help omits an empty default
        default = None
    if value_type is str and isinstance(default, float):  # the option also accepts a list of numbers
        default = f"{default:g}"
    if get_origin(value_type) is list and default is not parameter.empty:
        default = [default] if isinstance(default, str) else None
    if default is None:
        value_type = value_type | None
    settings = Parameter(help=help_text, negative=f"--no-{parameter.name}" if default is True else ())
    if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
        parameter = parameter.replace(kind=parameter.POSITIONAL_ONLY)
    return parameter.replace(annotation=Annotated[value_type, settings], default=default)


def _create_command(function: Callable[..., Any], should_read_help: bool) -> Callable[..., Any]:
    def run_command(*args: Any, **kwargs: Any) -> Any:
        return call_with_translated_errors(inspect.unwrap(function), args, kwargs, is_command_line=True)

    help_texts = read_option_help(function) if should_read_help else {}
    parameters = [
        _convert_parameter(parameter, help_texts.get(name))
        for name, parameter in inspect.signature(function).parameters.items()
        if name not in NOT_ON_COMMAND_LINE
    ]
    vars(run_command)["__signature__"] = inspect.Signature(parameters)
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    run_command.__doc__ = function.__doc__
    return run_command


def build_app(arguments: Sequence[str]) -> App:
    app = App(
        name="phydeme",
        help="Bayesian phylogenies, population sizes and gene flow, from one command that stops by itself.",
        version=__version__,
        help_format="plaintext",
        default_parameter=Parameter(negative=()),
    )
    simulate_app = App(name="simulate", help="Simulate data, and write the true values beside them.")
    # Parsing docstrings is slow, so it is done only for the command whose help is requested.
    is_help_requested = "-h" in arguments or "--help" in arguments
    for group, functions in ((app, COMMANDS), (simulate_app, SIMULATION_COMMANDS)):
        for name, function in functions.items():
            group.command(_create_command(function, is_help_requested and name in arguments), name=name)
    app.command(simulate_app)
    return app


def _report_result(result: Any) -> int:
    """Print `result`, and return the exit status."""
    if isinstance(result, float):
        write_line(f"{result:.4f}", sys.stdout)
    elif isinstance(result, Path):
        write_line(f"The files are in {result}", sys.stdout)
    elif result is not None:
        write_line(str(result), sys.stdout)
    return 0 if getattr(result, "converged", True) else EXIT_NOT_CONVERGED


def _report_error(message: str, status: int = EXIT_INPUT_ERROR) -> int:
    write_line(f"phydeme: {message}", sys.stderr)
    return status


def execute_command(arguments: Sequence[str]) -> int:
    """Run the command line `arguments`, and return its exit status."""
    try:
        app = build_app(arguments)
        command, bound_arguments, _ = app.parse_args(list(arguments), print_error=False, exit_on_error=False)
        return _report_result(command(*bound_arguments.args, **bound_arguments.kwargs))
    except CycloptsError as error:
        return _report_error(f"{error} See `phydeme --help`.")
    except InputError as error:
        return _report_error(str(error))
    except OSError as error:
        location = f"{error.filename}: " if error.filename else ""
        return _report_error(
            f"{location}{error.strerror}. Any checkpoint is intact: fix this error, then run or resume."
        )
    except MemoryError:
        return _report_error("out of memory. Any checkpoint is intact: run or resume with more memory.")
    except ClusterError as error:
        return _report_error(f"{error} Any checkpoint is intact: fix this error, then resume.")
    except SamplerError as error:
        return _report_error(
            f"{error} This is a bug in phydeme; please report it with the analysis.toml.", EXIT_INTERNAL_ERROR
        )
    except KeyboardInterrupt as interrupt:
        return _report_error(f"interrupted. {interrupt}".strip(), EXIT_INTERRUPTED)


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # idle BLAS threads would busy-wait on the cores
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for names that the terminal cannot encode
    sys.exit(execute_command(sys.argv[1:]))
