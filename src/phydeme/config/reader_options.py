"""Options for reading population data, for properties that the input files do not specify."""

import re
from dataclasses import dataclass, fields
from pathlib import Path

from phydeme.errors import InputError

UNLINKED_SNP = "unlinked-snp"  # a marker that makes each site a locus


@dataclass(frozen=True, kw_only=True)
class ReaderOptions:
    """Each field has the meaning of the `DemesAnalysis` field of the same name."""

    marker: str | None = None
    repeat_lengths: str | float | tuple[float, ...] | None = None
    ploidy: int | None = None
    inheritance: str | float | tuple[float, ...] = 1.0
    dates: Path | str | None = None
    date_unit: str | None = None
    clock_prior: str | None = None
    name_length: int = 10
    regions: Path | str | None = None
    window: int | None = None
    window_step: int | None = None
    absent_sites: str | None = None
    locus_length: int | None = None
    subset: int | None = None
    subset_seed: int = 0
    migrate_model: str | None = None
    migrate_frequencies: str | float | tuple[float, ...] | None = None
    migrate_version: int | None = None
    total_sites: str | float | tuple[float, ...] | None = None

    @classmethod
    def from_analysis(cls, analysis: object) -> "ReaderOptions":
        return cls(**{field.name: getattr(analysis, field.name) for field in fields(cls)})


DEFAULT_READER_OPTIONS = ReaderOptions()


def tokenize_matrix(text: str) -> list[str]:
    """Split a migration matrix into numbers and single characters, skipping whitespace and `,;{}`."""
    tokens = re.findall(r"(?:\d{1,30}\.\d*|\.\d+|[1-9]\d*)(?:[eE][-+]?\d+)?|[^\s,;{}]", text)
    return ["0" if is_number(token) and float(token) == 0 else token for token in tokens]


def is_number(token: str) -> bool:
    return bool(re.search("[0-9]", token))


def parse_numbers(option_name: str, option_value: str | float | tuple[float, ...]) -> list[float]:
    """Parse `option_value` as a list of numbers. An error message names `option_name`."""
    if not isinstance(option_value, str):
        return list(option_value) if isinstance(option_value, tuple) else [option_value]
    try:
        return [float(token) for token in re.findall(r"[^\s,;]+", option_value) or [""]]
    except ValueError:
        raise InputError(f"{option_name} {option_value}: give numbers, separated by commas.") from None
