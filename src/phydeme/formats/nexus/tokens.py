"""The lexical syntax shared by Newick and NEXUS: semicolons, nested [comments] and 'quoted names'."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from phydeme.errors import InputError
from phydeme.formats.text.decoding import FilePath

# An apostrophe inside a token (O'Brien, 5'UTR) does not open a quotation.
QUOTED_TOKEN = re.compile(r"(?<![^\s(),=:;\]])'[^']*+(?:''[^']*+)*+'")
_TOKEN = re.compile(QUOTED_TOKEN.pattern + r"""|"[^"]*"|[(),=:]|[^\s(),=:]+""")
_BRACKET = re.compile(r"[\[\]]")


class Statement(NamedTuple):
    """The text from a statement's first token, which is on `line_number`, up to its semicolon.

    A comment is replaced by a space, and each line feed inside it by a carriage return: lines can still be
    counted, and the comment does not end a matrix row. Only the last statement can be unterminated.
    """

    text: str
    line_number: int
    is_terminated: bool


def count_lines(text: str) -> int:
    """Count the line endings in the text of a statement."""
    return sum(text.count(line_ending) for line_ending in "\n\r" if line_ending in text)


def split_tokens(text: str) -> list[str]:
    """Return the tokens of a statement, including punctuation. Quoted tokens retain their quotes."""
    return _TOKEN.findall(text)


def unquote(token: str) -> str:
    if len(token) > 1 and token[0] == token[-1] and token[0] in "'\"":
        return token[1:-1].replace(token[0] * 2, token[0])
    return token


def expand_abbreviation(token: str, choices: Collection[str]) -> str | None:
    """Return the choice that `token` equals or uniquely abbreviates, ignoring letter case, or None."""
    token = token.lower()
    if token in choices:
        return token
    matches = [choice for choice in choices if choice.startswith(token)]
    return matches[0] if len(matches) == 1 else None


def split_statements(text: str, file: FilePath) -> Iterator[Statement]:
    """Yield the non-empty statements in `text`."""
    length = len(text)
    fragments: list[str] = []
    offset, line_number = 0, 1
    # The next offset of each delimiter is cached, because str.find is much faster than a regular expression.
    # The modulo maps find's -1 to `length`.
    semicolon_offset = bracket_offset = quote_offset = -1
    while True:
        if semicolon_offset < offset:
            semicolon_offset = text.find(";", offset) % (length + 1)
        if bracket_offset < offset:
            bracket_offset = text.find("[", offset) % (length + 1)
        if quote_offset < offset:
            quote_offset = text.find("'", offset) % (length + 1)
        delimiter_offset = min(semicolon_offset, bracket_offset, quote_offset)
        fragments.append(text[offset:delimiter_offset])
        if delimiter_offset == semicolon_offset:
            full_text = "".join(fragments)
            stripped_text = full_text.lstrip("] \t\n\r")  # tolerate a comment that is closed twice
            if stripped_text and not stripped_text.isspace():
                leading_line_count = count_lines(full_text[: -len(stripped_text)])
                yield Statement(stripped_text, line_number + leading_line_count, delimiter_offset < length)
            if delimiter_offset == length:
                return
            line_number += count_lines(full_text)
            fragments, offset = [], delimiter_offset + 1
        elif delimiter_offset == bracket_offset:
            offset = _find_comment_end(text, delimiter_offset, file)
            fragments.append(" " + "\r" * text.count("\n", delimiter_offset, offset))
        else:
            quoted_token = QUOTED_TOKEN.match(text, delimiter_offset)
            offset = quoted_token.end() if quoted_token else delimiter_offset + 1
            fragments.append(text[delimiter_offset:offset])


def _find_comment_end(text: str, start: int, file: FilePath) -> int:
    depth = 0
    for bracket in _BRACKET.finditer(text, start):
        depth += 1 if bracket[0] == "[" else -1
        if not depth:
            return bracket.end()
    if text.find("\n", start) < 0 and text.find(";", start) < 0:
        return len(text)  # a file that is still being written
    raise InputError(
        "a comment opens here and never closes. Add its ']'.", file=file, line=text.count("\n", 0, start) + 1
    )
