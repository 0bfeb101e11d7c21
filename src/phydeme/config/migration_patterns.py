"""Parsing of population names, pools, arrows, and the patterns and matrices of `--migration`."""

import re
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phydeme.config.priors import NON_NEGATIVE, Prior, parse_prior
from phydeme.config.reader_options import is_number, tokenize_matrix
from phydeme.errors import InputError

_PATTERNS = "full, symmetric, island, stepping-stone, panmictic, arrows ('B->A,A->C') or a matrix ('**0*')"

MatrixEntry = tuple[int, int]  # the indices of the receiver and the sender; equal for a theta


class ParameterGroup(NamedTuple):
    """Matrix entries with equal groups have a common parameter."""

    kind: str
    label: Hashable
    is_value_required: bool = False  # from a `c` in a matrix
    fixed_prior: Prior | None = None  # from a number in a matrix


class Pooling(NamedTuple):
    populations: tuple[str, ...]  # of the model
    deme_indices: NDArray[np.int64]  # the index in `populations` of each population of the data


def _normalize_population_name(name: str) -> str:
    return re.sub(r"[\s_]+", "", name).casefold()


def find_population_index(name: str, populations: Sequence[str]) -> int:
    """Match `name` exactly, or else uniquely, ignoring letter case, whitespace and underscores."""
    name = name.strip()
    if name in populations:
        return populations.index(name)
    normalized_names = [_normalize_population_name(population) for population in populations]
    if normalized_names.count(_normalize_population_name(name)) != 1:
        raise InputError(f"there is no population '{name}'. The populations are {', '.join(populations)}.")
    return normalized_names.index(_normalize_population_name(name))


def parse_pooling(pool: str | None, migration: str, populations: Sequence[str]) -> Pooling:
    """Map the `populations` of the data to those of the model. A panmictic `migration` pools them all."""
    if migration.strip().lower() == "panmictic":
        name = "all" if len(populations) > 1 else populations[0]
        return Pooling((name,), np.zeros(len(populations), np.int64))
    labels = list(populations)
    pooled_indices: set[int] = set()
    for item in filter(str.strip, (pool or "").split(",")):
        name, _, members = item.rpartition("=")
        member_indices = [find_population_index(member, populations) for member in members.split("+")]
        name = name.strip() or "+".join(populations[index] for index in member_indices)
        if pooled_indices.intersection(member_indices) or len(set(member_indices)) < len(member_indices):
            raise InputError(f"--pool {pool}: a population is named twice.")
        if any(label == name and index not in member_indices for index, label in enumerate(labels)):
            raise InputError(f"--pool {pool}: the name '{name}' is already in use. Choose another.")
        pooled_indices.update(member_indices)
        for index in member_indices:
            labels[index] = name
    names = tuple(dict.fromkeys(labels))
    return Pooling(names, np.array([names.index(label) for label in labels]))


def parse_arrow(text: str, populations: Sequence[str]) -> list[MatrixEntry]:
    """Return the matrix entries of `B->A`, `A<-B` or `A<->B`."""
    tokens = re.split(r"(<->|->|<-)", text)
    if len(tokens) != 3:
        raise InputError(
            f"cannot read the arrow '{text.strip()}'. Write one like B->A, with commas between arrows."
        )
    left_index = find_population_index(tokens[0], populations)
    right_index = find_population_index(tokens[2], populations)
    if left_index == right_index:
        raise InputError(f"the arrow '{text.strip()}' must join two different populations.")
    entries = []
    if tokens[1].endswith(">"):
        entries.append((right_index, left_index))
    if tokens[1].startswith("<"):
        entries.append((left_index, right_index))
    return entries


def _tokenize_matrix(text: str, population_count: int) -> list[str]:
    tokens = tokenize_matrix(text)
    has_valid_tokens = all(re.fullmatch(r"[A-Za-z*]", token) or is_number(token) for token in tokens)
    is_matrix = bool(re.search(r"[*0{]", text)) or set(tokens) <= set("mMsScx")  # not a misspelled name
    if not (has_valid_tokens and is_matrix):
        raise InputError(f"cannot read --migration '{text}'. Give {_PATTERNS}.")
    if len(tokens) != population_count**2:
        raise InputError(
            f"--migration '{text}' has {len(tokens)} entries, but {population_count} populations need "
            f"{population_count**2}."
        )
    if set(tokens) & set("dDtT"):
        raise InputError(
            f"--migration '{text}': d, D, t and T specify population splits, which phydeme does not support."
        )
    return tokens


def _create_matrix_group(token: str, entry: MatrixEntry, measure: str) -> ParameterGroup:
    if entry[0] == entry[1]:
        kind = "theta"
    elif token in ("m", "s"):
        kind = "M"
    elif token in ("M", "S"):
        kind = "4Nm"
    else:
        kind = measure
    if is_number(token):
        return ParameterGroup(kind, entry, fixed_prior=parse_prior(f"fixed({token})", kind, NON_NEGATIVE))
    if token in ("*", "x", "c"):
        return ParameterGroup(kind, entry, is_value_required=token == "c")
    if token in ("s", "S"):
        return ParameterGroup(kind, frozenset(entry))
    return ParameterGroup(kind, token)


def _parse_matrix(text: str, population_count: int, measure: str) -> dict[MatrixEntry, ParameterGroup]:
    """Parse MIGRATE's matrix: the row is the receiver, the column the sender, and the diagonal is theta."""
    tokens = _tokenize_matrix(text, population_count)
    groups = {}
    for (i, j), token in zip(np.ndindex(population_count, population_count), tokens, strict=True):
        if token == "0" and i == j:
            raise InputError(
                f"--migration '{text}': the diagonal holds each population's theta, which cannot be 0."
            )
        if token in ("s", "S") and tokens[j * population_count + i] != token:
            raise InputError(
                f"--migration '{text}': the {token} in row {i + 1}, column {j + 1} requires another "
                f"{token} in row {j + 1}, column {i + 1}."
            )
        if token != "0":
            groups[i, j] = _create_matrix_group(token, (i, j), measure)
    return groups


def parse_migration_pattern(
    text: str, populations: Sequence[str], measure: str
) -> dict[MatrixEntry, ParameterGroup]:
    """Return the group of each nonzero matrix entry, thetas first. `measure` is "M" or "4Nm"."""
    indices = range(len(populations))
    name = re.sub(r"[\s_]", "-", text.strip().lower())
    arrows = [(i, j) for i in indices for j in indices if i != j]
    thetas = {(i, i): ParameterGroup("theta", None if name == "island" else i) for i in indices}
    if name == "island":
        return thetas | {entry: ParameterGroup(measure, None) for entry in arrows}
    if name == "symmetric":
        return thetas | {entry: ParameterGroup(measure, frozenset(entry)) for entry in arrows}
    if name == "stepping-stone":
        arrows = [(i, j) for i, j in arrows if abs(i - j) == 1]
    elif "->" in text or "<-" in text:
        items = filter(str.strip, text.split(","))
        arrows = sorted({entry for item in items for entry in parse_arrow(item, populations)})
    elif name not in ("full", "panmictic"):
        groups = _parse_matrix(text, len(populations), measure)
        return dict(sorted(groups.items(), key=lambda item: item[1].kind != "theta"))
    return thetas | {entry: ParameterGroup(measure, entry) for entry in arrows}
