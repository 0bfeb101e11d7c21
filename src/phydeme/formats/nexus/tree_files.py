"""Reading of tree files in Newick or NEXUS format."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from phydeme.data.tree import Tree
from phydeme.errors import InputError
from phydeme.formats.nexus.blocks import Block, Command, is_nexus, parse_blocks, select_commands
from phydeme.formats.nexus.matrix import DATA_BLOCKS
from phydeme.formats.nexus.newick import parse_newick, parse_tip_labels
from phydeme.formats.nexus.tokens import (
    QUOTED_TOKEN,
    expand_abbreviation,
    split_statements,
    split_tokens,
    unquote,
)
from phydeme.formats.text.decoding import FilePath, format_excerpt, read_text
from phydeme.formats.text.text_preprocessing import strip_title

_NEWICK_START = re.compile(r"\s*(?:\[[^\[\]]*\]\s*)?\(")
_NON_TITLE = re.compile(r".*(;\s*$|:[\d.])|\[")  # the end of a tree, or a comment, which the tokenizer skips
_TREE_NAME = re.compile(rf"(?:{QUOTED_TOKEN.pattern}|[^=(])*+=")


class _Translation(NamedTuple):
    """The taxon name of each tip label, and the order of the taxa if a translate table defines it."""

    names_by_label: dict[str, str]
    taxon_order: tuple[str, ...]


class TreeStatement(NamedTuple):
    name: str
    newick: str
    line_number: int
    translation: _Translation


def read_trees(path: FilePath) -> list[Tree]:
    """Return the trees of a file, which must contain at least one.

    They share one `taxa` tuple, in the order of the translate table or, without one, of the first tree.
    """
    return parse_trees(read_text(path), path)


def parse_trees(text: str, path: FilePath) -> list[Tree]:
    if not _NEWICK_START.match(text) and is_nexus(text):
        statements = extract_tree_statements(parse_blocks(text, path), path)
    else:
        statements = _split_newick_statements(strip_title(text, _NEWICK_START, _NON_TITLE), path)
    trees: list[Tree] = []
    taxa: tuple[str, ...] = ()
    current_translation = None
    for _, newick, line_number, translation in statements:
        try:
            if "(" not in newick:
                raise InputError(f"{format_excerpt(newick)} is not a tree. Provide trees in Newick or NEXUS.")
            if translation is not current_translation:
                current_translation = translation
                names_by_label = translation.names_by_label
                taxa = taxa or translation.taxon_order
                if not taxa:
                    taxa = tuple(names_by_label.get(label, label) for label in parse_tip_labels(newick))
                tip_indices = {name: tip_index for tip_index, name in enumerate(taxa)}
                tip_indices |= {
                    label: tip_indices[name] for label, name in names_by_label.items() if name in tip_indices
                }
            trees.append(parse_newick(newick, taxa, tip_indices))
        except InputError as error:
            raise InputError(str(error), file=path, line=line_number) from None
    if not trees:
        raise InputError("the file contains no complete tree.", file=path)
    return trees


def is_tree_file(text: str, file: FilePath) -> bool:
    """Whether `text` is Newick, or NEXUS with a trees block but no data block and no `execute` command."""
    if _NEWICK_START.match(text) or not is_nexus(text):
        return bool(_NEWICK_START.match(strip_title(text, _NEWICK_START, _NON_TITLE)))
    blocks = parse_blocks(text, file)
    block_names = {block.name for block in blocks}
    has_execute_command = any(
        expand_abbreviation(command.name, ("execute", "exclude")) == "execute"
        for command in select_commands(blocks, "mrbayes")
    )
    return "trees" in block_names and block_names.isdisjoint(DATA_BLOCKS) and not has_execute_command


def read_single_tree(path: FilePath) -> Tree:
    trees = read_trees(path)
    if len(trees) > 1:
        raise InputError(f"the file contains {len(trees)} trees. Provide a file with one tree.", file=path)
    return trees[0]


def read_tree_with_lengths(path: FilePath) -> Tree:
    """Return the single tree of a file, which must have a length on every branch."""
    tree = read_single_tree(path)
    if len(tree.taxa) < 2 or np.isnan(tree.lengths[:-1]).any():
        raise InputError("the tree needs two or more taxa and a length on every branch. Add them.", file=path)
    return tree


def _split_newick_statements(text: str, file: FilePath) -> Iterator[TreeStatement]:
    translation = _Translation({}, ())
    return (
        TreeStatement("", statement.text, statement.line_number, translation)
        for statement in split_statements(text, file)
    )


def extract_tree_statements(blocks: list[Block], file: FilePath) -> Iterator[TreeStatement]:
    taxlabels = [command for command in select_commands(blocks, "taxa") if command.name == "taxlabels"]
    taxa = [unquote(token) for token in split_tokens(taxlabels[0].text)] if len(taxlabels) == 1 else []
    # Without a translate table, a tip label may be the taxon's number in the TAXA block.
    default_names = {str(number): name for number, name in enumerate(taxa, 1)} | {name: name for name in taxa}
    for block in blocks:
        if block.name != "trees":
            continue
        translation = _Translation(default_names, ())
        for command in block.commands:
            if not command.is_terminated:
                return  # the file is still being written
            if command.name == "translate":
                translation = _parse_translate_table(command, file)
            elif command.name in ("tree", "utree"):
                name_match = _TREE_NAME.match(command.text)
                newick_offset = name_match.end() if name_match else 0
                yield TreeStatement(
                    unquote(command.text[:newick_offset].strip("=* \t\r\n")),
                    command.text[newick_offset:],
                    command.line_number,
                    translation,
                )


def _parse_translate_table(command: Command, file: FilePath) -> _Translation:
    entries: list[list[str]] = [[]]
    for token in split_tokens(command.text):
        if token == ",":
            entries.append([])
        else:
            entries[-1].append(unquote(token))
    names_by_label: dict[str, str] = {}
    used_names = set()
    for entry in filter(None, entries):
        if len(entry) != 2 or entry[0] in names_by_label or entry[1] in used_names:
            raise InputError(
                f"the translate table's entry {format_excerpt(' '.join(entry))} is not a unique label and a "
                "unique name. Separate entries with commas, and put names that contain spaces in 'single "
                "quotes'.",
                file=file,
                line=command.line_number,
            )
        names_by_label[entry[0]] = entry[1]
        used_names.add(entry[1])
    return _Translation(names_by_label, tuple(names_by_label.values()))
