"""The structure of a NEXUS file: blocks of commands, each with its line number."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from phydeme.errors import InputError
from phydeme.formats.nexus.mrbayes_keywords import COMMANDS, SETTING_COMMANDS
from phydeme.formats.nexus.tokens import (
    count_lines,
    expand_abbreviation,
    split_statements,
    split_tokens,
    unquote,
)
from phydeme.formats.text.decoding import FilePath, format_excerpt

_NEXUS_START = re.compile(r"#nexus|\bbegin\s+\w+\s*[;\[]", re.IGNORECASE)
# A file of MrBayes commands without a block starts, after any comments, with one of these commands.
_COMMAND_FILE_START = re.compile(
    r"(?:\s++|#.*+|\[[^\]]*+\])*+"
    r"(?:exe(?:c|cu|cut|cute)?[ \t]++(?:[\"']|[^\s;]++[ \t]*+(?:;|$))"
    r"|(?:set|charset)[ \t]++[^\s=]++[ \t]*+=|log[ \t]++(?:start|file))",
    re.IGNORECASE | re.MULTILINE,
)
_BLOCK_START = re.compile(r"\bbegin\s+(\S+)\s*\Z", re.IGNORECASE)
_HASH_LINES = re.compile(r"(?:(?:#nexus\b|#.*)\s*)+", re.IGNORECASE)  # the signature, or comments
_COMMAND_NAME = re.compile(r"\w*")


class Command(NamedTuple):
    """A command's lowercase name, and the remainder of its statement, which starts on `line_number`."""

    name: str
    text: str
    line_number: int
    is_terminated: bool


class Block(NamedTuple):
    name: str
    line_number: int
    commands: list[Command]


def is_nexus(text: str) -> bool:
    return bool(_NEXUS_START.search(text) or _COMMAND_FILE_START.match(text))


def parse_blocks(text: str, file: FilePath) -> list[Block]:
    """Return the blocks in `text`. `#NEXUS` and a block's `end` are optional.

    MrBayes also executes commands outside a block, so each such command becomes a `mrbayes` block.
    """
    if ";" not in text and not _NEXUS_START.search(text):  # MrBayes' standard input has one command per line
        text = text.replace("\n", ";\n") + ";"
    blocks: list[Block] = []
    is_in_block = False
    for body, line_number, is_terminated in split_statements(text, file):
        if hash_lines := _HASH_LINES.match(body):
            if is_in_block or not _BLOCK_START.search(hash_lines[0].rstrip()):
                body = body[hash_lines.end() :]
                line_number += count_lines(hash_lines[0])
            if not body:
                continue
        name = _COMMAND_NAME.match(body)[0].lower()  # type: ignore[index]
        block_start = _BLOCK_START.search(body) if name in ("begin", "end") or not is_in_block else None
        command = Command(name, body[len(name) :], line_number, is_terminated)
        if block_start:
            if name in SETTING_COMMANDS and "#nexus" not in body.lower():
                raise InputError(
                    f"'{name}' has no ';' before the next block. Add it.", file=file, line=line_number
                )
            block_line_number = line_number + count_lines(body[: block_start.start()])
            blocks.append(Block(unquote(block_start[1]).lower(), block_line_number, []))
            is_in_block = True
        elif name in ("end", "endblock"):
            is_in_block = False
        elif is_in_block:
            blocks[-1].commands.append(command)
        elif name in (*SETTING_COMMANDS, "mcmc", "ss") or (
            is_terminated and expand_abbreviation(name, COMMANDS)
        ):
            blocks.append(Block("mrbayes", line_number, [command]))
        elif is_terminated:
            raise InputError(
                f"{format_excerpt(body)} is outside any block and is not a MrBayes command. Correct it, or "
                "put it between 'begin ...;' and 'end;'.",
                file=file,
                line=line_number,
            )
    return blocks


def select_commands(blocks: list[Block], *block_names: str) -> Iterator[Command]:
    """Yield the commands of all blocks whose name is in `block_names`."""
    return (command for block in blocks if block.name in block_names for command in block.commands)


def parse_options(command: Command) -> list[tuple[str, str]]:
    """Return the `key=value` pairs of `command`: the lowercase key, and the first token of the value.

    A key without `=` has the value ''.
    """
    pairs = []
    token_stack = split_tokens(command.text)[::-1]
    while token_stack:
        key, value = token_stack.pop().lower(), ""
        if len(token_stack) > 1 and token_stack[-1] == "=":
            token_stack.pop()
            value = unquote(token_stack.pop())
        pairs.append((key, value))
    return pairs
