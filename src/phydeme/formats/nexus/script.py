"""A NEXUS file and the files that it executes: one matrix, any trees, and MrBayes commands."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from phydeme.data.alignment import Alignment
from phydeme.errors import InputError, locate_errors
from phydeme.formats.nexus.blocks import Block, Command, parse_blocks
from phydeme.formats.nexus.matrix import (
    DATA_BLOCKS,
    TypedRange,
    has_mixed_datatype,
    parse_nexus_alignment,
    read_typed_ranges,
)
from phydeme.formats.nexus.settings import (
    describe_unused_definitions,
    extract_mrbayes_commands,
    refuse_foreign_settings,
)
from phydeme.formats.nexus.tokens import QUOTED_TOKEN, unquote
from phydeme.formats.nexus.tree_files import TreeStatement, extract_tree_statements
from phydeme.formats.text.decoding import FilePath, read_text
from phydeme.formats.text.paths import find_file

MAX_EXECUTED_FILE_COUNT = 100
_SET_DIRECTORY = re.compile(
    rf"""(?<!\S)d(?:ir?)?\s*=\s*({QUOTED_TOKEN.pattern}|"[^"]*"|\S+)""", re.IGNORECASE
)


@dataclass(eq=False)
class Script:
    alignment: Alignment
    data_file: FilePath
    commands: list[tuple[FilePath, Command]] = field(default_factory=list)  # with unabbreviated names
    trees: list[TreeStatement] = field(default_factory=list)
    typed_ranges: list[TypedRange] = field(default_factory=list)  # of datatype=mixed(...)
    notes: list[str] = field(default_factory=list)


@dataclass
class _ScriptReader:
    has_partitions: bool = False
    directory_prefix: str = ""  # the value of `set dir`
    notes: list[str] = field(default_factory=list)
    matrices: list[tuple[list[Block], FilePath]] = field(default_factory=list)
    commands: list[tuple[FilePath, Command]] = field(default_factory=list)
    trees: list[TreeStatement] = field(default_factory=list)
    executed_file_count: int = 0
    has_quit: bool = False

    def read_file(self, text: str, file: FilePath, call_stack: tuple[Path, ...]) -> None:
        blocks = parse_blocks(text, file)
        refuse_foreign_settings(blocks, file)
        if any(block.name in DATA_BLOCKS for block in blocks):
            self.matrices.append((blocks, file))
        self.trees += extract_tree_statements(blocks, file)
        self.notes += describe_unused_definitions(blocks, has_partitions=self.has_partitions)
        for command in extract_mrbayes_commands(blocks, file):
            if command.name == "quit":
                self.has_quit = True
            if self.has_quit:
                return
            if command.name == "execute":
                self.execute_file(command, file, (*call_stack, Path(file).resolve()))
                continue
            if command.name == "set" and (directory := _SET_DIRECTORY.search(command.text)):
                self.directory_prefix = unquote(directory[1])
                command = command._replace(text=_SET_DIRECTORY.sub("", command.text))
            self.commands.append((file, command))

    def find_executed_file(self, name: str, caller: FilePath) -> Path:
        """Search the directory of `caller` and then, as MrBayes does, the working directory."""
        relative_paths = [f"{self.directory_prefix}/{name}", name] if self.directory_prefix else [name]
        candidates = [
            find_file(directory, relative_path)
            for relative_path in relative_paths
            for directory in (Path(caller).parent, Path())
        ]
        matches: dict[Path, Path] = {}
        for candidate in filter(Path.is_file, candidates):
            matches.setdefault(candidate.resolve(), candidate)
        if not matches:
            raise InputError(
                f"there is no file {relative_paths[0]} to execute, in {Path(caller).resolve().parent} or "
                "in the working directory. Correct its path."
            )
        path, *shadowed_paths = matches.values()
        if shadowed_paths:
            self.notes.append(f"'execute {name}' reads {path}, not {shadowed_paths[0].resolve()}.")
        return path

    def execute_file(self, command: Command, file: FilePath, call_stack: tuple[Path, ...]) -> None:
        with locate_errors(file, command.line_number):
            path = self.find_executed_file(unquote(command.text.strip()), file)
            self.executed_file_count += 1
            if self.executed_file_count > MAX_EXECUTED_FILE_COUNT:
                raise InputError(
                    f"more than {MAX_EXECUTED_FILE_COUNT} files are executed. Remove this command."
                )
            if path.resolve() in call_stack:
                raise InputError(f"{path.name} executes itself. Remove this command.")
        self.read_file(read_text(path), path, call_stack)
        if len(self.matrices) > 1:
            raise InputError(
                "this reads a second matrix. Use one matrix per analysis.",
                file=file,
                line=command.line_number,
            )

    def build_script(self, file: FilePath) -> Script:
        blocks, data_file = self.matrices[0] if self.matrices else ([], file)
        alignment = parse_nexus_alignment(blocks, data_file)
        typed_ranges = read_typed_ranges(blocks, alignment.site_count, data_file)
        return Script(alignment, data_file, self.commands, self.trees, typed_ranges, self.notes)


def read_script(text: str, file: FilePath) -> Script:
    reader = _ScriptReader()
    reader.read_file(text, file, ())
    return reader.build_script(file)


def read_script_with_settings(text: str, file: FilePath, *, has_partitions: bool) -> Script | None:
    """Like `read_script`, but return None without parsing the matrix if there are no settings or notes."""
    reader = _ScriptReader(has_partitions)
    reader.read_file(text, file, ())
    if reader.commands or reader.notes or any(has_mixed_datatype(*matrix) for matrix in reader.matrices):
        return reader.build_script(file)
    return None
