"""The symbol table of a MrBayes script: taxa, sets, schemes, constraints, trees. Errors carry no location."""

import re
from collections import ChainMap, Counter

import numpy as np

from phydeme.errors import InputError
from phydeme.formats.mrbayes.values import SettingValue
from phydeme.formats.nexus.newick import format_newick, parse_newick, parse_tip_labels, quote_name
from phydeme.formats.nexus.script import Script
from phydeme.formats.nexus.site_sets import (
    Indices,
    format_set,
    normalize_identifier,
    parse_set,
    require_cover,
)
from phydeme.formats.nexus.tokens import split_tokens, unquote
from phydeme.formats.text.decoding import format_excerpt


def _build_default_scheme(script: Script) -> dict[str, Indices]:
    """As in MrBayes, each item of `datatype=mixed(...)` is a partition, numbered in file order."""
    if not script.typed_ranges:
        return {
            data_type.label: sites for data_type, sites in script.alignment.group_sites_by_data_type().items()
        }
    range_counts = Counter(data_type for data_type, _ in script.typed_ranges)
    return {
        data_type.label if range_counts[data_type] == 1 else f"{data_type.label} {format_set(sites)}": sites
        for data_type, sites in script.typed_ranges
    }


def _split_definition(text: str) -> tuple[list[str], str]:
    """Return the normalized tokens before the `=` of a definition, and the text after it."""
    header, separator, body = text.partition("=")
    if not separator or not header.strip():
        raise InputError(f"{format_excerpt(text)} needs a name, '=' and its members.")
    return [normalize_identifier(unquote(token)) for token in split_tokens(header)], body


class SymbolTable:
    """Every dictionary is keyed by `normalize_identifier`."""

    def __init__(self, script: Script):
        self.alignment = script.alignment
        self.charsets: dict[str, Indices] = {}
        self.taxsets: dict[str, Indices] = {}
        self.schemes = {"default": _build_default_scheme(script)}
        self.constraints: dict[str, tuple[str, Indices]] = {}  # the constraint type and the taxon indices
        self.taxa = {
            normalize_identifier(name): np.array([index]) for index, name in enumerate(self.alignment.taxa)
        }
        self.trees = {
            normalize_identifier(tree.name): (tree.newick, tree.translation.names_by_label)
            for tree in script.trees
        }

    def define_charset(self, text: str) -> None:
        (name, *_), body = _split_definition(text)
        self.charsets[name] = self.parse_sites(body)

    def define_taxset(self, text: str) -> None:
        (name, *_), body = _split_definition(text)
        self.taxsets[name] = self.parse_taxa(body)

    def define_scheme(self, text: str, excluded_sites: Indices) -> None:
        """Store the partitioning scheme of a `partition` command."""
        (name, *_), body = _split_definition(text)
        declared_count, _, subset_list = body.partition(":")
        subset_texts = [" ".join(subset_text.split()) for subset_text in subset_list.split(",")]
        if declared_count.strip() != str(len(subset_texts)):
            raise InputError(
                f"partition {name} must start with its number of subsets, as in '= {len(subset_texts)}: ...'."
            )
        labels = [
            subset_text if len(subset_text) <= 40 else f"part {number}"
            for number, subset_text in enumerate(subset_texts, 1)
        ]
        scheme = dict(zip(labels, map(self.parse_sites, subset_texts), strict=True))
        if len(scheme) < len(subset_texts) or not all(map(len, scheme.values())):
            raise InputError(f"partition {name} has an empty or a duplicate subset. Remove it.")
        require_cover(scheme, self.alignment.site_count, excluded_sites)
        self.schemes[name] = scheme

    def define_constraint(self, text: str) -> None:
        (name, *modifiers), body = _split_definition(text)
        # Files for MrBayes 3.1 specify a probability, such as -1 or exp(-1), which has no effect.
        type_names = [token for token in modifiers if not re.fullmatch(r"-?[\d.]+|exp|[()]", token)]
        constraint_type = SettingValue(type_names or ["hard"]).parse_choice(("hard", "negative", "partial"))
        if constraint_type == "partial":
            body = body.partition(":")[0]
        self.constraints[name] = constraint_type, self.parse_taxa(body)

    def parse_taxa(self, text: str) -> Indices:
        return parse_set(text, len(self.alignment.taxa), ChainMap(self.taxa, self.taxsets), "taxon")

    def parse_taxon_label(self, text: str) -> Indices:
        """In a tree and in `outgroup`, a number is a taxon's name if there is one, and otherwise an index."""
        name = normalize_identifier(unquote(text.strip()))
        return self.taxa[name] if name in self.taxa else self.parse_taxa(text)

    def parse_sites(self, text: str) -> Indices:
        return parse_set(text, self.alignment.site_count, self.charsets)

    def parse_site_selection(self, text: str) -> Indices:
        """Parse the sites of `exclude` or `include`. `missambig` is every site with an uncertain state."""
        keyword_sets: dict[str, Indices] = {}
        if keywords := {token for token in split_tokens(text.lower()) if "missambig".startswith(token)}:
            is_uncertain = (np.bitwise_count(self.alignment.masks) > 1).any(axis=0)
            keyword_sets = dict.fromkeys(keywords, np.flatnonzero(is_uncertain))
        return parse_set(text, self.alignment.site_count, ChainMap(self.charsets, keyword_sets))

    def format_tree(self, name: str) -> str:
        """Return the tree with this name or number as Newick, with the taxon names as its labels."""
        if normalize_identifier(name) not in self.trees and name in map(str, range(1, len(self.trees) + 1)):
            name = list(self.trees)[int(name) - 1]
        if normalize_identifier(name) not in self.trees:
            raise InputError(f"there is no tree {format_excerpt(name)}. Define it in a trees block.")
        text, translation = self.trees[normalize_identifier(name)]
        labels = parse_tip_labels(text)
        tree = parse_newick(text, tuple(labels), {label: index for index, label in enumerate(labels)})
        indices = [self.parse_taxon_label(quote_name(translation.get(label, label)))[0] for label in labels]
        names = [quote_name(self.alignment.taxa[index]) for index in indices]
        return format_newick(tree.parents, tree.lengths, names)
