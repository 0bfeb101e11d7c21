"""Writes reference.md from the options in the code. Run it after changing one: a test compares the two."""

import dataclasses
import inspect
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from phydeme.cli import COMMANDS, NOT_ON_COMMAND_LINE, SIMULATION_COMMANDS, read_option_help
from phydeme.config.option_errors import PER_CALL_OPTIONS, format_flag
from phydeme.config.options import Analysis, MoveSetting, MrBayesFiles, Partition

REFERENCE_PATH = Path(__file__).with_name("reference.md")
INTRODUCTION = """# Reference of commands and options

`python docs/make_reference.py` writes this page from the code, as `phydeme COMMAND --help` does its own.
An option such as `--burn-in 0.3` is `burn_in=0.3` in [Python](python.md) and `burn_in = 0.3` in an
[analysis file](#analysis-files). `--no-report` is `report=False`. One that may be repeated takes a list.
"""


def _format_default(value: Any) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, tuple):
        return f"`{list(value)}`" if value else ""
    return f"`{value}`" if isinstance(value, str | int | float) and value != "" else ""


def _format_option_name(parameter: inspect.Parameter) -> str:
    if parameter.kind is not parameter.KEYWORD_ONLY:
        return f"`{parameter.name.upper()}`"
    if parameter.name in NOT_ON_COMMAND_LINE:
        return f"`{parameter.name}`, not on the command line"
    if parameter.default is True:
        return f"`{format_flag(parameter.name)}`, `--no-{parameter.name}`"
    return f"`{format_flag(parameter.name)}`"


def _format_option_table(function: Callable[..., Any], names: Collection[str]) -> Iterator[str]:
    help_texts = read_option_help(function)
    yield "| Option | Default | Meaning |\n| --- | --- | --- |"
    for name, parameter in inspect.signature(function).parameters.items():
        if name not in names:
            continue
        help_text = help_texts.get(name, "").replace("|", "\\|").replace("*", "\\*")
        for annotation in (parameter.annotation, *get_args(parameter.annotation)):
            if get_origin(annotation) is Literal:
                help_text += f" One of {', '.join(f'`{choice}`' for choice in get_args(annotation))}."
        yield f"| {_format_option_name(parameter)} | {_format_default(parameter.default)} | {help_text} |"
    yield ""


def _format_command_sections() -> Iterator[str]:
    common_names = {field.name for field in dataclasses.fields(Analysis)}
    yield "## Every analysis\n\n`tree` and `demes` take these.\n"
    yield from _format_option_table(COMMANDS["tree"], common_names)
    simulation_commands = {f"simulate {name}": function for name, function in SIMULATION_COMMANDS.items()}
    for command, function in (COMMANDS | simulation_commands).items():
        parameters = inspect.signature(function).parameters
        positional_names = [
            name for name, parameter in parameters.items() if parameter.kind is not parameter.KEYWORD_ONLY
        ]
        yield f"## {' '.join(['phydeme', command, *map(str.upper, positional_names)])}\n"
        yield (inspect.getdoc(function) or "").partition("\n\nArgs:")[0] + "\n"
        help_texts = read_option_help(function)
        table_names = {name for name in parameters if name not in positional_names or name in help_texts}
        if command in ("tree", "demes"):
            table_names -= common_names
        if table_names:
            yield from _format_option_table(function, table_names)


def _format_analysis_file_section() -> Iterator[str]:
    yield "## Analysis files\n"
    yield 'A TOML file has `analysis = "tree"` or `"demes"`, and any options of that command, its input among'
    yield "them. These change no sample, so a result's `analysis.toml` leaves them out:"
    yield ", ".join(f"`{name}`" for name in sorted(PER_CALL_OPTIONS)) + ".\n"
    yield "| Table | Keys, with their defaults |\n| --- | --- |"
    for table, options_class in {
        "[[partitions]]": Partition,
        "[moves.NAME]": MoveSetting,
        "[mrbayes_files]": MrBayesFiles,
    }.items():
        keys = []
        for field in dataclasses.fields(options_class):
            default = _format_default(field.default)
            keys.append(f"`{field.name}` ({default})" if default else f"`{field.name}`")
        yield f"| `{table}` | {', '.join(keys)} |"


def format_reference() -> str:
    return "\n".join([INTRODUCTION, *_format_command_sections(), *_format_analysis_file_section(), ""])


if __name__ == "__main__":
    REFERENCE_PATH.write_text(format_reference(), encoding="utf-8")
