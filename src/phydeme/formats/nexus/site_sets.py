r"""Sets of sites or taxa in the syntax of NEXUS and RAxML: `1-100\3 205 300-. named_set`."""

import re
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from phydeme.errors import InputError
from phydeme.formats.nexus.tokens import QUOTED_TOKEN, unquote
from phydeme.formats.text.decoding import format_excerpt

Indices = NDArray[np.int64]
_SET_ITEM = re.compile(
    r"(?:(?P<first>\d{1,18}|\.)(?:\s*-\s*(?P<last>\d{1,18}|\.))?(?:\s*[\\/]\s*(?P<step>\d{1,18}))?(?![^\s,]))"
    rf"|(?P<name>{QUOTED_TOKEN.pattern}|[^\s,]+)"
)


def normalize_identifier(name: str) -> str:
    """Return the lookup key of `name`. NEXUS ignores letter case, and treats an underscore as a space."""
    return name.casefold().replace(" ", "_")


def parse_set(
    text: str, element_count: int, named_sets: Mapping[str, Indices], element_label: str = "site"
) -> Indices:
    """Return the sorted, zero-based indices of the members. Errors carry no location.

    `named_sets` is keyed by `normalize_identifier`.
    """
    index_arrays = [np.zeros(0, np.int64)]
    unmerged_count = 0
    unique_items = {item[0]: item for item in _SET_ITEM.finditer(text)}
    for item in unique_items.values():
        name = normalize_identifier(unquote(item[0]))
        if not item["name"]:
            indices = _parse_range(item, element_count, element_label)
        elif name in named_sets:
            indices = named_sets[name]
        elif name == "all":
            indices = np.arange(element_count)
        else:
            raise InputError(
                f"{format_excerpt(item[0])} is not a {element_label}, a range, or a set that has been "
                "defined."
            )
        index_arrays.append(indices)
        unmerged_count += len(indices)
        if unmerged_count > 2 * element_count:  # bounds the memory that overlapping ranges use
            index_arrays = [_compute_union(index_arrays)]
            unmerged_count = 0
    return _compute_union(index_arrays)


def _parse_range(item: re.Match[str], element_count: int, element_label: str) -> Indices:
    bounds = item["first"], item["last"] or item["first"]
    first, last = (element_count if bound == "." else int(bound) for bound in bounds)
    step = int(item["step"] or 1)
    if not 1 <= first <= last <= element_count or step < 1:
        raise InputError(
            f"{format_excerpt(item[0])} is not an ascending range within "
            f"{element_label}s 1 to {element_count:,}."
        )
    return np.arange(first - 1, last, step)


def _compute_union(index_arrays: list[Indices]) -> Indices:
    members = np.sort(np.concatenate(index_arrays), kind="stable")  # merges ascending runs in linear time
    return members[np.diff(members, prepend=-1) > 0]


def format_set(members: Indices) -> str:
    """Format `members` as ranges of constant step. This is the inverse of `parse_set`."""
    steps = np.diff(members)
    range_ends = np.append(np.flatnonzero(np.diff(steps)) + 1, len(steps))  # where the step changes
    items, start = [], 0
    while start < len(members):
        end = int(range_ends[np.searchsorted(range_ends, start, "right")]) if start < len(steps) else start
        if end - start < 2:
            end = start
            items.append(f"{members[start] + 1}")
        else:
            step_suffix = f"\\{steps[start]}" if steps[start] > 1 else ""
            items.append(f"{members[start] + 1}-{members[end] + 1}{step_suffix}")
        start = end + 1
    return " ".join(items)


def require_cover(subsets: Mapping[str, Indices], site_count: int, excluded_sites: Indices) -> None:
    """Raise an InputError unless every site outside `excluded_sites` is in exactly one of `subsets`."""
    membership_counts = np.bincount(np.concatenate(list(subsets.values())), minlength=site_count)
    membership_counts[excluded_sites] = 1
    if (membership_counts > 1).any():
        site_index = int(np.argmax(membership_counts > 1))
        first_name, second_name, *_ = (name for name, members in subsets.items() if site_index in members)
        raise InputError(
            f"site {site_index + 1} is in both {first_name} and {second_name}. "
            "Put each site in one partition."
        )
    if not membership_counts.all():
        raise InputError(
            f"sites {format_excerpt(format_set(np.flatnonzero(membership_counts == 0)))} are in no "
            "partition. Add them to a partition, or exclude them."
        )
