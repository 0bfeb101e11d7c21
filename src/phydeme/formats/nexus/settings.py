"""Extraction of MrBayes commands from NEXUS blocks, and rejection of settings that would be ignored."""

import re
from collections.abc import Iterator

from phydeme.errors import InputError
from phydeme.formats.nexus.blocks import Block, Command, parse_options, select_commands
from phydeme.formats.nexus.matrix import DATA_BLOCKS
from phydeme.formats.nexus.mrbayes_keywords import COMMANDS, SETTING_COMMANDS
from phydeme.formats.nexus.tokens import count_lines, expand_abbreviation, split_tokens, unquote
from phydeme.formats.text.decoding import FilePath, format_excerpt
from phydeme.text_formatting import format_name_list

# MrBayes executes its commands in these blocks too. There, LINK is NEXUS' reference to another block.
_PARSED_BLOCKS = (*DATA_BLOCKS, "taxa", "trees")
# A setting command inside the text of a preceding command that has no semicolon.
_MERGED_COMMAND = re.compile(rf"\n[ \t]*({'|'.join(SETTING_COMMANDS)})\s+[^\s=]", re.IGNORECASE)
_WEIGHT = re.compile(r"(?<![\d.])([\d.]++)\s*+:")


def refuse_foreign_settings(blocks: list[Block], file: FilePath) -> None:
    """Reject other programs' commands that exclude, weight or order characters."""
    for command in select_commands(blocks, "assumptions", "sets", *DATA_BLOCKS):
        if command.name == "eliminate" or _is_active_set(command):
            raise InputError(
                f"'{command.name}' excludes, weights or orders characters, and phydeme does not support it. "
                "Remove it or put it in [brackets], and use --exclude or --ordered, or edit the matrix.",
                file=file,
                line=command.line_number,
            )


def describe_unused_definitions(blocks: list[Block], *, has_partitions: bool) -> list[str]:
    """Return notes on the partitions, sets and exclusions in blocks that MrBayes skips.

    With `has_partitions`, the user has specified the partitions, so site sets are not listed.
    """

    def format_command_list(block_names: tuple[str, ...], command_names: tuple[str, ...]) -> str:
        commands = [
            command for command in select_commands(blocks, *block_names) if command.name in command_names
        ]
        commands.sort(key=lambda command: command_names.index(command.name))
        arguments = [split_tokens(command.text.replace("*", " "))[:1] for command in commands]
        return format_name_list(
            [
                " ".join([command.name, *map(unquote, argument)])
                for command, argument in zip(commands, arguments, strict=True)
            ]
        )

    notes = []
    set_blocks = ("sets", "assumptions")
    if not has_partitions and (names := format_command_list(set_blocks, ("charpartition", "charset"))):
        notes.append(
            f"Not used, as in MrBayes: {names} of the sets block. "
            "To partition the sites, also pass that file to --partitions."
        )
    if names := format_command_list(set_blocks, ("taxset", "taxpartition")):
        notes.append(
            f"Not used, as in MrBayes: {names} of the sets block. "
            "To use those taxa, pass them to --outgroup, --monophyletic or --delete."
        )
    if names := format_command_list(("paup",), ("exclude", "delete", "ctype", "weights")):
        notes.append(
            f"Not used, as in MrBayes: {names} of the paup block. Use --exclude, --delete or --ordered."
        )
    return notes


def _select_mrbayes_commands(blocks: list[Block]) -> Iterator[Command]:
    for block in blocks:
        for command in block.commands:
            is_embedded = block.name in _PARSED_BLOCKS and command.name in COMMANDS and command.name != "link"
            if block.name == "mrbayes" or is_embedded:
                yield command


def extract_mrbayes_commands(blocks: list[Block], file: FilePath) -> Iterator[Command]:
    """Yield the MrBayes commands in `blocks`, with abbreviated names expanded."""
    for command in _select_mrbayes_commands(blocks):
        name = expand_abbreviation(command.name, COMMANDS)
        if name is None:
            raise InputError(
                f"{format_excerpt(command.name + command.text)} is not a MrBayes command, or is an ambiguous "
                "abbreviation. Correct or remove it.",
                file=file,
                line=command.line_number,
            )
        if match := _MERGED_COMMAND.search(command.text):
            line_number = command.line_number + count_lines(command.text[: match.end(1)])
            raise InputError(
                f"'{match[1]}' follows a command that has no ';'. Add it.", file=file, line=line_number
            )
        yield command._replace(name=name)


def refuse_settings(blocks: list[Block], file: FilePath) -> None:
    """Raise an InputError for the first setting that an analysis of the matrix alone would ignore."""
    refuse_foreign_settings(blocks, file)
    for command in extract_mrbayes_commands(blocks, file):
        name = command.name
        if name in SETTING_COMMANDS:
            raise _create_setting_error(name, file, command.line_number)
        for key, value in parse_options(command):
            if name == "set" and expand_abbreviation(key, ["partition", "precision"]) == "partition":
                if value.lower() not in ("default", "1"):
                    raise _create_setting_error("set partition", file, command.line_number)
            elif name in ("mcmc", "mcmcp", "ss", "ssp") and key in ("da", "dat", "data"):  # noqa: SIM102
                if expand_abbreviation(value, ["yes", "no"]) != "yes":
                    raise _create_setting_error("mcmc data=no", file, command.line_number)


def _is_active_set(command: Command) -> bool:
    """Whether `command` is a starred (active) set that has an effect.

    Editors also write starred sets that exclude no site, or whose weights are all 1.
    """
    if command.name not in ("exset", "wtset", "typeset") or not command.text.lstrip().startswith("*"):
        return False
    header, _, members = command.text.partition("=")
    if command.name == "typeset":
        return bool(re.search(r"(?i)\b(ord|irrev|dollo)[\w.]*\s*:", members))
    if command.name == "exset":
        return "1" in members if "vector" in header.lower() else bool(members.strip())
    weights = _WEIGHT.findall(members) or members.split()
    return not all(re.fullmatch(r"1(\.0*)?", weight) for weight in weights)


def _create_setting_error(setting: str, file: FilePath, line_number: int) -> InputError:
    return InputError(
        f"'{setting}' changes the data or the model, and only `phydeme tree` and `phydeme run` support it. "
        "Remove the command or put it in [brackets].",
        file=file,
        line=line_number,
    )
