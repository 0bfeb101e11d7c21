"""Labels in a population map that mean "origin unknown" and not a population."""

import re
from collections.abc import Mapping

from phydeme.errors import InputError
from phydeme.formats.text.decoding import FilePath

_UNKNOWN_LABEL = re.compile(
    r"\?+|-+|\.|#?n/a|n\.a\.|<na>|nan|null|none|unknown|missing|unassigned", re.IGNORECASE
)
# If a map has one of these labels, NA means North America or the North Atlantic.
_REGION_LABEL = re.compile(
    r"eur?|europe|eurasia|sa|as|asia|afr?|africa|oc|oceania|aus?|australia|emea|apac|latam", re.IGNORECASE
)
_ABBREVIATION = re.compile(r"[A-Z]{2,3}")


def find_unknown_labels(sample_counts: Mapping[str, int], file: FilePath | None) -> set[str]:
    """`sample_counts` has the number of rows with each population label."""
    unknown_labels = {label for label in sample_counts if _UNKNOWN_LABEL.fullmatch(label)}
    na_labels = {label for label in sample_counts if label.casefold() == "na"}
    other_counts = {
        label: count for label, count in sample_counts.items() if label not in unknown_labels | na_labels
    }
    if not na_labels or not other_counts or any(map(_REGION_LABEL.fullmatch, other_counts)):
        return unknown_labels
    na_count = sum(sample_counts[label] for label in na_labels)
    is_rare = 2 * na_count <= sum(other_counts.values()) / len(other_counts)
    is_abbreviation = [bool(_ABBREVIATION.fullmatch(label)) for label in other_counts]
    if is_rare and not any(is_abbreviation):
        return unknown_labels | na_labels
    if not is_rare and all(is_abbreviation):
        return unknown_labels
    raise InputError(
        f"the population {min(na_labels)!r} of {na_count:,} sample(s) can be a name or a missing value. "
        "Write ? for samples of unknown origin, which are excluded, or rename the population, as in 'NAm'.",
        file=file,
    )
