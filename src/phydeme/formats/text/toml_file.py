"""Parsing of a TOML analysis file into a dictionary of options."""

import re
import tomllib
from pathlib import Path
from typing import Any

from phydeme.errors import InputError
from phydeme.formats.text.decoding import MAX_NESTING

_SIGNATURE = re.compile(r"""^[ \t]*+analysis[ \t]*+=[ \t]*+["']""", re.IGNORECASE | re.MULTILINE)
_KEY = r"""[ \t]*+(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+"""
_DEEP_KEY = re.compile(rf"(?:\.{_KEY}){{{MAX_NESTING}}}")  # tomllib's run time is quadratic in key depth
_NESTING_MESSAGE = f"tables or lists are nested more than {MAX_NESTING} deep, which is the limit."


def is_toml(text: str, file: Path) -> bool:
    """Detect TOML by suffix or by content, since an editor may have appended `.txt` to the file name."""
    return file.suffix.lower() == ".toml" or bool(_SIGNATURE.search(text, 0, 10_000))


def parse_toml(text: str, file: Path) -> dict[str, Any]:
    """Return the options in `text`, with top-level keys normalized to Python keyword names."""
    if deep_key := _DEEP_KEY.search(text):
        raise InputError(_NESTING_MESSAGE, file=file, line=text.count("\n", 0, deep_key.start()) + 1)
    try:
        document = tomllib.loads(text)
    except RecursionError:
        raise InputError(_NESTING_MESSAGE, file=file) from None
    except ValueError as error:
        raise _create_syntax_error(str(error), text, file) from None
    values: dict[str, Any] = {}
    for key, value in document.items():
        if (name := key.lower().replace("-", "_")) in values:
            raise InputError(f"the key {name} is defined twice. Remove one definition.", file=file)
        values[name] = value
    return values


def _create_syntax_error(parser_message: str, text: str, file: Path) -> InputError:
    location = re.search(r" \(at line (\d+), column \d+\)$", parser_message)
    if not location:
        return InputError(f"this is not valid TOML: {parser_message}.", file=file)
    line_number = int(location[1])
    line = text.split("\n")[line_number - 1]
    if not set(line).isdisjoint("“”‘’„"):
        remedy = "Use straight quotes."
    elif "\\" in line:
        remedy = "Put a path that contains backslashes in 'single quotes'."
    else:
        remedy = 'Write lines like name = "text", name = 2 or name = true, and start comments with #.'
    return InputError(
        f"this is not valid TOML: {parser_message[: location.start()]}. {remedy}", file=file, line=line_number
    )
