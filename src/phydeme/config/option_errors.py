"""Translates the option names in an error message into the syntax of the interface that set the option.

All other modules spell an option as its flag, `--theta-prior`. `translate_error` retains the flag for the
command line, and substitutes the keyword for Python, or the key and its line for a TOML file.
"""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from phydeme.config.coalescent_options import DemesAnalysis, DemesSimulation
from phydeme.config.options import TreeAnalysis, TreeSimulation
from phydeme.errors import InputError

# These options change no draw, and analysis.toml does not record them.
PER_CALL_OPTIONS = {"out", "force", "workers", "cluster", "executor", "quiet", "max_time", "report"}
# A message that quotes part of one of these arguments does not refer to an option's value.
_UNATTRIBUTED_ARGUMENTS = PER_CALL_OPTIONS | {"alignment", "data", "populations", "file", "folder", "notes"}
_OPTION_TYPES: dict[str, Any] = {
    option.name: option.type
    for options_class in (TreeSimulation, DemesSimulation, TreeAnalysis, DemesAnalysis)
    for option in fields(options_class)
}
# A quote that follows a letter, or a closing quote that precedes one, is an apostrophe.
_QUOTED_TEXT = r"""`[^`]*`|(?<!\w)'.*?'(?!\w)|(?<!\w)".*?"(?!\w)"""
_NUMBER = r"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?"


@dataclass(frozen=True)
class OptionFile:
    """The options in a TOML analysis file."""

    path: Path
    values: Mapping[str, Any]
    lines: list[str]

    def find_line(self, name: str, value_text: str = "") -> int | None:
        """Return the line number of the top-level key `name`, or of `value_text` within that key's value."""
        key = re.escape(name).replace("_", "[-_]")
        key_pattern = re.compile(rf"""\s*\[*\s*["']?{key}["']?\s*[=.\]]""", re.IGNORECASE)
        for key_index, line in enumerate(self.lines):
            if key_pattern.match(line):
                for value_index in range(key_index, len(self.lines)):
                    if value_text in self.lines[value_index]:
                        return value_index + 1
                return key_index + 1
        return None


@dataclass(frozen=True)
class OptionSources:
    """The origin of the options of one call. `arguments` override `file`."""

    is_command_line: bool = False
    arguments: Mapping[str, Any] = field(default_factory=dict)
    file: OptionFile | None = None

    @property
    def values(self) -> dict[str, Any]:
        return {**(self.file.values if self.file else {}), **self.arguments}

    def find_line(self, name: str, value_text: str = "") -> int | None:
        """Return the line of `file` that sets the option `name`, unless an argument overrides it."""
        if self.file is None or name in self.arguments or name not in self.file.values:
            return None
        return self.file.find_line(name, value_text)

    def is_file_key(self, name: str) -> bool:
        """Whether `name` is set in `file` or, if it is unset, would be set there."""
        if self.file is None or name in self.arguments:
            return False
        return name in self.file.values or name not in PER_CALL_OPTIONS


def format_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _list_choices(name: str) -> list[str]:
    annotation = _OPTION_TYPES.get(name)
    literals = [member for member in (annotation, *get_args(annotation)) if get_origin(member) is Literal]
    return [choice for literal in literals for choice in get_args(literal)]


def _find_mentions(message: str, sources: OptionSources) -> Iterator[tuple[str, str | None, slice]]:
    """Yield the name, the value that follows it, and the span of each flag outside quoted text."""
    values = sources.values
    names_by_flag = {format_flag(name): name for name in (*_OPTION_TYPES, *values)}
    flags = "|".join(map(re.escape, sorted(names_by_flag, key=len, reverse=True)))
    pattern = re.compile(rf"{_QUOTED_TEXT}|(?<![^\s(])(?P<flag>{flags})(?![\w/-]|\.\w)")
    offset = 0
    while match := pattern.search(message, offset):
        offset = match.end()
        if match["flag"] is None:
            continue
        name = names_by_flag[match["flag"]]
        value_patterns = [r"'.*?'", rf"{_NUMBER}(?:,{_NUMBER})*", *map(re.escape, _list_choices(name))]
        if isinstance(values.get(name), str) and values[name]:
            value_patterns.insert(0, re.escape(values[name]))
        value_match = re.match(rf" ({'|'.join(value_patterns)})(?![\w-]|[.,]\w)", message[offset:])
        if value_match:
            offset += value_match.end()
        yield name, value_match[1] if value_match else None, slice(match.start(), offset)


def _format_option(name: str, value: str | None, is_file_key: bool) -> str:
    """Format `name` and `value` as a TOML assignment or as a Python keyword argument."""
    if value is None:
        return f"`{name}`"
    if value == "true":
        value = "true" if is_file_key else "True"
    elif not value.startswith("'") and not re.fullmatch(_NUMBER, value):
        value = f"'{value}'"
    return f"`{name} = {value}`" if is_file_key else f"`{name}={value}`"


def translate_message(message: str, sources: OptionSources, error_line: int | None = None) -> str:
    """Replace the flags in `message`. `error_line` is the line of `sources.file` that its prefix names."""
    parts, offset = [], 0
    for name, value, span in _find_mentions(message, sources):
        is_file_key = sources.is_file_key(name)
        if sources.is_command_line and not is_file_key:
            continue
        if _OPTION_TYPES.get(name) is bool and value is None and not message.startswith(":", span.stop):
            value = "true"
        parts += [message[offset : span.start], _format_option(name, value, is_file_key)]
        offset = span.stop
        line = sources.find_line(name)
        if sources.file is None or line is None:
            continue
        if error_line is None:
            parts.append(f" ({sources.file.path}, line {line})")
        elif line != error_line and span.start > 0:
            parts.append(f" (line {line})")
    return "".join([*parts, message[offset:]])


def _list_value_parts(value: Any) -> Iterator[str]:
    """Yield each string in `value`, and those substrings that a parser may quote alone."""
    if isinstance(value, str):
        yield value.strip()
        yield value.partition("=")[2].strip()  # PARAMETER=PRIOR
        for separator in ";,":
            yield from map(str.strip, value.split(separator))
    elif isinstance(value, Mapping):
        yield from _list_value_parts([*value, *value.values()])
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _list_value_parts(item)


def _find_quoted_options(message: str, sources: OptionSources) -> dict[str, str]:
    """Return the options whose value `message` quotes first, each with the quoted text."""
    quotation = re.search(r"(?<!\w)'", message)
    if quotation is None:
        return {}
    matches = {}
    for name, value in sources.values.items():
        if name in _OPTION_TYPES and name not in _UNATTRIBUTED_ARGUMENTS:
            for part in _list_value_parts(value):
                if (part or part == value) and message.startswith(f"'{part}'", quotation.start()):
                    matches[name] = part
    return matches


def _find_path_option(path: Path, sources: OptionSources) -> str | None:
    """Return the option, other than a positional argument, whose value has the file name of `path`."""
    for name, value in sources.values.items():
        is_positional = name in ("alignment", "data") and name in sources.arguments
        if name not in _OPTION_TYPES or name in PER_CALL_OPTIONS or is_positional:
            continue
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, str | Path) and Path(item).name == path.name:
                return name
    return None


def translate_error(error: InputError, sources: OptionSources) -> InputError:
    """Return `error` with its options named, and located, according to `sources`."""
    message, file, line = error.message, error.file, error.line
    if file is not None and not os.path.lexists(file) and (name := _find_path_option(Path(file), sources)):
        message, file = f"{format_flag(name)}: {error}", None
    is_in_option_file = sources.file is not None and file is not None and Path(file) == sources.file.path
    if line is not None or (file is not None and not is_in_option_file):
        return InputError(translate_message(message, sources), file=file, line=line)

    mentioned_names = [name for name, _, _ in _find_mentions(message, sources)]
    quoted_options = {} if message.startswith("--") else _find_quoted_options(message, sources)
    if quoted_options and quoted_options.keys().isdisjoint(mentioned_names):
        message = f"{' or '.join(map(format_flag, quoted_options))}: {message}"
        mentioned_names = [*quoted_options, *mentioned_names]
    provided_names = [name for name in mentioned_names if name in sources.values]
    if provided_names and sources.file is not None:
        name = provided_names[0]
        line = sources.find_line(name, quoted_options.get(name, ""))
        file = None if name in sources.arguments else sources.file.path
    return InputError(translate_message(message, sources, line), file=file, line=line)
