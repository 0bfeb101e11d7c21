"""Calls a public function, and translates the option names in its errors for the caller's interface."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from phydeme.config.option_errors import OptionFile, OptionSources, translate_error, translate_message
from phydeme.errors import ClusterError, InputError

MAX_PROBED_FILE_BYTES = 10**6  # a larger file without the suffix .toml is a data file

ReturnValue = TypeVar("ReturnValue")


def _read_option_file(arguments: Mapping[str, Any]) -> OptionFile | None:
    """Read the TOML file that the argument `file` names, or that the result directory `folder` contains."""
    from phydeme.formats.text.decoding import read_text
    from phydeme.formats.text.toml_file import is_toml, parse_toml
    from phydeme.results.storage.file_names import ANALYSIS

    if "file" in arguments:
        path = Path(arguments["file"])
    elif "folder" in arguments:
        path = Path(arguments["folder"]) / ANALYSIS
    else:
        return None
    try:
        if not path.is_file() or (path.suffix != ".toml" and path.stat().st_size > MAX_PROBED_FILE_BYTES):
            return None
        text = read_text(path)
        return OptionFile(path, parse_toml(text, path), text.split("\n")) if is_toml(text, path) else None
    except (InputError, OSError):  # the error that is being translated already reports this
        return None


def call_with_translated_errors(
    function: Callable[..., ReturnValue],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    is_command_line: bool,
) -> ReturnValue:
    try:
        return function(*args, **kwargs)
    except (InputError, ClusterError) as error:
        parameters = inspect.signature(function).parameters.values()
        names = [parameter.name for parameter in parameters if parameter.kind is not parameter.KEYWORD_ONLY]
        arguments = {**dict(zip(names, args, strict=False)), **kwargs}
        provided = {name: value for name, value in arguments.items() if value is not None}
        sources = OptionSources(is_command_line, provided, _read_option_file(provided))
        if isinstance(error, ClusterError):
            error.args = (translate_message(str(error), sources),)
            raise
        raise translate_error(error, sources).with_traceback(error.__traceback__) from None
