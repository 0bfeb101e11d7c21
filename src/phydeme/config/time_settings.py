"""Typed values of the options that define epochs, time units and the clock of a coalescent analysis."""

from dataclasses import dataclass

import numpy as np

from phydeme.config.coalescent_options import DemesAnalysis, Numbers
from phydeme.config.migration_patterns import MatrixEntry
from phydeme.config.number_lists import parse_positive_numbers
from phydeme.config.priors import NON_NEGATIVE, Prior, Support, parse_prior
from phydeme.config.reader_options import tokenize_matrix
from phydeme.errors import InputError

DEFAULT_SMOOTHING_PRIOR = "uniform(0,0.99)"
CORRELATION_SUPPORT = Support(0.0, 0.9999)


@dataclass(frozen=True, kw_only=True)
class EpochSettings:
    """The settings of two or more epochs."""

    epoch_count: int
    boundaries: tuple[float, ...]  # empty if they are to be derived from the data
    varying_entries: frozenset[MatrixEntry]  # may differ between epochs
    smoothing_prior: Prior
    is_smoothing_prior_provided: bool


@dataclass(frozen=True, kw_only=True)
class TimeUnits:
    mutation_rate: float | None  # per site and generation
    generation_time: float | None  # in years
    date_unit: str | None  # of the sample ages

    def get_mutations_per_unit(self, unit: str) -> float | None:
        """Return the mutations per site in one `unit`, or None if a required rate is not set."""
        if unit == "mutations":
            return 1.0
        if unit == "generations":
            return self.mutation_rate
        if self.mutation_rate and self.generation_time:
            return self.mutation_rate / self.generation_time
        return None


def parse_epoch_boundaries(epochs: Numbers | None) -> tuple[float, ...]:
    if epochs is None:
        return ()
    boundaries = parse_positive_numbers("--epochs", epochs)
    if (np.diff(boundaries) <= 0).any():
        raise InputError(f"--epochs {epochs}: give increasing times, from recent to old.")
    return tuple(boundaries.tolist())


def _parse_varying_entries(vary: str | None, population_count: int) -> frozenset[MatrixEntry]:
    """Return the matrix entries that `vary` allows to differ between epochs."""
    entries = [(i, j) for i in range(population_count) for j in range(population_count)]
    match (vary or "both").strip().lower():
        case "both":
            return frozenset(entries)
        case "sizes":
            return frozenset((i, j) for i, j in entries if i == j)
        case "migration":
            return frozenset((i, j) for i, j in entries if i != j)
        case text:
            tokens = tokenize_matrix(text)
    if len(tokens) != len(entries) or not set(tokens) <= {"*", "0"}:
        raise InputError(
            f"--vary {vary}: give sizes, migration, both, or a matrix of {len(entries)} entries, each * or 0."
        )
    return frozenset(entry for entry, token in zip(entries, tokens, strict=True) if token == "*")


def parse_epoch_settings(analysis: DemesAnalysis, population_count: int) -> EpochSettings | None:
    """Return None if the analysis has a single epoch."""
    if analysis.epoch_count is not None and analysis.epochs is not None:
        raise InputError("give --epochs or --epoch-count, and not both.")
    boundaries = parse_epoch_boundaries(analysis.epochs)
    epoch_count = analysis.epoch_count or len(boundaries) + 1
    if epoch_count == 1:
        if analysis.epoch_count is None and (analysis.vary or analysis.smoothing_prior):
            raise InputError("--vary and --smoothing-prior need --epochs or --epoch-count.")
        return None
    return EpochSettings(
        epoch_count=epoch_count,
        boundaries=boundaries,
        varying_entries=_parse_varying_entries(analysis.vary, population_count),
        smoothing_prior=parse_prior(
            analysis.smoothing_prior or DEFAULT_SMOOTHING_PRIOR,
            "the correlation of --smoothing-prior",
            CORRELATION_SUPPORT,
        ),
        is_smoothing_prior_provided=analysis.smoothing_prior is not None,
    )


def parse_time_units(analysis: DemesAnalysis) -> TimeUnits:
    if analysis.generation_time and not analysis.mutation_rate:
        raise InputError("--generation-time converts generations to years, which needs --mutation-rate.")
    return TimeUnits(
        mutation_rate=analysis.mutation_rate,
        generation_time=analysis.generation_time,
        date_unit=analysis.date_unit,
    )


def parse_clock_prior(text: str | None) -> Prior | None:
    return parse_prior(text, "the clock rate", NON_NEGATIVE) if text else None
