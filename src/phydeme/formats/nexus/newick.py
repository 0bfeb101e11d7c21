"""Conversion of one tree between Newick and arrays. The algorithms are iterative, so depth is unlimited."""

import re
from collections.abc import Mapping, Sequence
from math import inf, isnan, nan

import numpy as np
from numpy.typing import NDArray

from phydeme.data.tree import Tree
from phydeme.errors import InputError
from phydeme.formats.nexus.tokens import QUOTED_TOKEN, unquote
from phydeme.formats.text.decoding import format_excerpt

_UNQUOTED_NAME = re.compile(r"[A-Za-z0-9_.]+")
_LABEL_PREFIX_CHARACTERS = "( \t\n\r"
_UNBALANCED_MESSAGE = "the tree's brackets and commas are unbalanced. Is it truncated, or is a ';' missing?"


def quote_name(name: str) -> str:
    """Return `name` as a Newick or NEXUS token.

    As in MrBayes, a name of only letters, digits, dots and underscores is unquoted. Any other name is quoted;
    a space never becomes an underscore, so `a b` and `a_b` remain distinct.
    """
    return name if _UNQUOTED_NAME.fullmatch(name) else "'" + name.replace("'", "''") + "'"


def format_newick(
    parents: NDArray[np.integer],
    lengths: NDArray[np.floating],
    labels: Sequence[str],
    annotations: Sequence[str] | None = None,
) -> str:
    """Format the arrays of a `Tree`. `labels` are the tips' tokens, already quoted.

    `annotations[node]` follows the node's label or closing bracket. NaN lengths are omitted.
    """
    parent_indices = parents.tolist()
    tip_count, root = len(labels), len(parent_indices) - 1
    node_tokens = [*labels, *[")"] * (root + 1 - tip_count)]
    if annotations is not None:
        node_tokens = [token + annotations[node] for node, token in enumerate(node_tokens)]
    node_tokens = [
        token if isnan(length) else f"{token}:{length:.7g}"
        for token, length in zip(node_tokens, lengths.tolist(), strict=True)
    ]

    # Each node emits two tokens: a comma or, for a first child, the opening bracket, and its node token.
    subtree_token_counts = [2] * (root + 1)
    for node in range(root):
        subtree_token_counts[parent_indices[node]] += subtree_token_counts[node]
    tokens = [","] * subtree_token_counts[root]
    tokens[0], tokens[-1] = "", node_tokens[root] + ";"
    next_child_ends = [0] * root + [subtree_token_counts[root] - 2]  # children are emitted right to left
    if root >= tip_count:
        tokens[1] = "("
    for node in range(root - 1, -1, -1):
        parent = parent_indices[node]
        end = next_child_ends[parent]
        tokens[end] = node_tokens[node]
        next_child_ends[parent] = start = end - subtree_token_counts[node]
        if node >= tip_count:
            next_child_ends[node] = end - 1
            tokens[start + 2] = "("
    return "".join(tokens)


def parse_tip_labels(text: str) -> list[str]:
    """Return the tip labels from left to right. `text` must have no comments and no semicolon."""
    text, quoted_names = _mask_quoted_names(text)
    labels = []
    for segment in text.split(","):
        label = segment.partition(")")[0].partition(":")[0].lstrip(_LABEL_PREFIX_CHARACTERS).rstrip()
        if not label:
            raise InputError("a tip of the tree has no name. Name it, or remove the extra comma.")
        if "(" in label or "\n" in label:
            raise InputError(
                f"{format_excerpt(label)} is not a taxon name. Remove any text before the tree, and put "
                "names that contain brackets in 'single quotes'."
            )
        labels.append(_restore_quoted_names(label, quoted_names))
    return labels


def parse_newick(text: str, taxa: tuple[str, ...], tip_indices: Mapping[str, int]) -> Tree:
    """Parse a tree of exactly `taxa`. `tip_indices` maps each label to its index in `taxa`.

    `text` must have no comments and no semicolon. Internal labels are dropped. Errors carry no location.
    """
    masked_text, quoted_names = _mask_quoted_names(text)
    next_internal_node = len(taxa)
    node_count = next_internal_node + masked_text.count(")")
    parents = [-1] * node_count
    lengths = [nan] * node_count
    pending_nodes: list[int] = []  # nodes whose parent's bracket is still open
    child_offsets: list[int] = []  # for each open bracket, the offset of its first child in `pending_nodes`
    segments = masked_text.split(",")
    try:
        for segment in segments:
            tip_text, *internal_texts = segment.split(")")
            label, _, length = tip_text.partition(":")
            if "(" in label:
                child_offsets += [len(pending_nodes)] * label.count("(")
            label = label.lstrip(_LABEL_PREFIX_CHARACTERS).rstrip()
            node = tip_indices[_restore_quoted_names(label, quoted_names) if quoted_names else label]
            if length:
                lengths[node] = float(length)
            pending_nodes.append(node)
            for internal_text in internal_texts:
                child_offset = child_offsets.pop()
                for child in pending_nodes[child_offset:]:
                    parents[child] = next_internal_node
                pending_nodes[child_offset:] = (next_internal_node,)
                length = internal_text.partition(":")[2]
                if length:
                    lengths[next_internal_node] = float(length)
                next_internal_node += 1
    except KeyError:
        raise _create_taxon_mismatch_error(text, taxa, tip_indices) from None
    except IndexError:
        raise InputError(_UNBALANCED_MESSAGE) from None
    except ValueError:
        raise InputError(f"the branch length {format_excerpt(length)} is not a number.") from None
    if child_offsets or len(pending_nodes) > 1 or masked_text.count("(") != node_count - len(taxa):
        raise InputError(_UNBALANCED_MESSAGE)
    if len(segments) != len(taxa) or parents.count(-1) > 1:
        raise _create_taxon_mismatch_error(text, taxa, tip_indices)
    tree = Tree(taxa, np.array(parents, np.int32), np.array(lengths))
    for extremum in np.fmin.reduce(tree.lengths), np.fmax.reduce(tree.lengths):
        if extremum < 0 or extremum == inf:
            raise InputError(f"a branch has length {extremum:g}. Lengths must be finite and non-negative.")
    return tree


def _mask_quoted_names(text: str) -> tuple[str, list[str]]:
    """Replace each quoted name with an indexed placeholder, so that its punctuation is not parsed."""
    quoted_names: list[str] = []

    def create_placeholder(match: re.Match[str]) -> str:
        quoted_names.append(unquote(match[0]))
        return f"\0{len(quoted_names) - 1}\0"

    return QUOTED_TOKEN.sub(create_placeholder, text) if "'" in text else text, quoted_names


def _restore_quoted_names(label: str, quoted_names: list[str]) -> str:
    segments = label.split("\0")
    segments[1::2] = [quoted_names[int(index)] for index in segments[1::2]]
    return "".join(segments)


def _create_taxon_mismatch_error(
    text: str, taxa: tuple[str, ...], tip_indices: Mapping[str, int]
) -> InputError:
    visited_tips = set()
    for label in parse_tip_labels(text):
        if label not in tip_indices:
            return InputError(f"taxon {label!r} is not in the translate table or the first tree.")
        if tip_indices[label] in visited_tips:
            return InputError(
                f"taxon {taxa[tip_indices[label]]!r} is in the tree twice. Use a unique name for each tip."
            )
        visited_tips.add(tip_indices[label])
    missing_taxon = next(name for tip_index, name in enumerate(taxa) if tip_index not in visited_tips)
    return InputError(f"the tree lacks taxon {missing_taxon!r}. All trees in a file must have the same taxa.")
