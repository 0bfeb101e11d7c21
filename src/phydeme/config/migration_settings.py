"""Typed values of the options that define the migration model and the priors of its parameters."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from phydeme.config.coalescent_options import DemesAnalysis
from phydeme.config.migration_patterns import (
    MatrixEntry,
    ParameterGroup,
    Pooling,
    find_population_index,
    parse_arrow,
    parse_migration_pattern,
    parse_pooling,
)
from phydeme.config.number_lists import parse_positive_numbers
from phydeme.config.priors import NON_NEGATIVE, Prior, parse_prior
from phydeme.errors import InputError


@dataclass(frozen=True, eq=False, kw_only=True)
class MigrationSettings:
    pooling: Pooling
    groups: dict[MatrixEntry, ParameterGroup]
    group_priors: dict[ParameterGroup, tuple[str, Prior]]  # kind and prior, from --prior or a matrix number
    theta_prior: Prior | None
    migration_prior: Prior | None
    measure: str  # "M" or "4Nm": the kind that `migration_prior` applies to
    distances: NDArray[np.float64] | None  # [receiver, sender]


def _parse_group_priors(
    texts: Sequence[str], groups: dict[MatrixEntry, ParameterGroup], populations: Sequence[str]
) -> dict[ParameterGroup, tuple[str, Prior]]:
    """Return the kind and prior of each group that a value of `--prior` names."""
    group_priors: dict[ParameterGroup, tuple[str, Prior]] = {}
    for text in texts:
        match = re.fullmatch(r"\s*((?i:theta|4Nm)|M)\s*\[(.*)\]\s*=(.*)", text)
        if not match:
            raise InputError(
                f"cannot read --prior '{text}'. Write it like 'M[B->A]=uniform(0,50)' or 'theta[A]=fixed(1)'."
            )
        kind = {"t": "theta", "4": "4Nm", "m": "M"}[match[1][0].lower()]
        prior = parse_prior(match[3], f"{kind}[{match[2]}]", NON_NEGATIVE)
        if kind == "theta":
            index = find_population_index(match[2], populations)
            entries = [(index, index)]
        else:
            entries = parse_arrow(match[2], populations)
        if any(entry not in groups for entry in entries):
            raise InputError(f"--prior '{text}': the migration model has no such arrow.")
        for group in {groups[entry] for entry in entries}:
            if group in group_priors:
                raise InputError(
                    f"--prior '{text}': that parameter, or one constrained to equal it, has a prior already."
                )
            if kind != group.kind and list(groups.values()).count(group) > 1:
                raise InputError(
                    f"--prior '{text}': this arrow shares its {group.kind} with another. "
                    f"Give the prior of {group.kind}."
                )
            group_priors[group] = kind, prior
    return group_priors


def _parse_distances(
    option_value: str | tuple[tuple[float, ...], ...] | None, population_count: int
) -> NDArray[np.float64] | None:
    if option_value is None or population_count == 1:
        return None
    flattened = option_value if isinstance(option_value, str) else sum(option_value, ())
    distances = parse_positive_numbers("--distances", flattened, should_allow_zero=True)
    if len(distances) != population_count**2:
        raise InputError(
            f"--distances has {len(distances)} numbers, but {population_count} populations need "
            f"{population_count**2}."
        )
    distances = distances.reshape(population_count, population_count)
    np.fill_diagonal(distances, 1.0)
    if not distances.all():
        raise InputError("--distances: two populations are at distance 0. Give one above 0, or --pool them.")
    return distances


def parse_migration_settings(analysis: DemesAnalysis, data_populations: Sequence[str]) -> MigrationSettings:
    """Parse the options, and resolve the population names in them against `data_populations`."""
    measure = analysis.migration_prior_on
    pooling = parse_pooling(analysis.pool, str(analysis.migration), data_populations)
    groups = parse_migration_pattern(str(analysis.migration), pooling.populations, measure)
    group_priors = _parse_group_priors(analysis.prior, groups, pooling.populations)
    group_priors |= {group: (group.kind, group.fixed_prior) for group in groups.values() if group.fixed_prior}
    theta_prior = migration_prior = None
    if analysis.theta_prior:
        theta_prior = parse_prior(analysis.theta_prior, "theta", NON_NEGATIVE)
    if analysis.migration_prior:
        migration_prior = parse_prior(analysis.migration_prior, measure, NON_NEGATIVE)
    return MigrationSettings(
        pooling=pooling,
        groups=groups,
        group_priors=group_priors,
        theta_prior=theta_prior,
        migration_prior=migration_prior,
        measure=measure,
        distances=_parse_distances(analysis.distances, len(pooling.populations)),
    )
