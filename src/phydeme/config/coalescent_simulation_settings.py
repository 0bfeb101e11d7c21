"""Typed values of the options of `phydeme simulate demes`."""

import string
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from phydeme.config.coalescent_options import DemesSimulation, Numbers
from phydeme.config.marker_settings import (
    INFINITE_ALLELES_MODEL,
    STEPWISE_MODEL,
    MutationModel,
    parse_mutation_model,
    parse_mutation_models,
)
from phydeme.config.migration_patterns import MatrixEntry, parse_arrow
from phydeme.config.number_lists import parse_positive_numbers
from phydeme.config.time_settings import parse_epoch_boundaries
from phydeme.data.loci import ALLOZYME, MICROSATELLITE, SEQUENCE, SNP
from phydeme.errors import InputError

MAX_BASE_COUNT = 10**9
MIN_SNP_THETA = 1e-4  # below it, thousands of genealogies would be drawn for each SNP
_DEFAULT_MODEL_NAMES = {SEQUENCE: "JC", MICROSATELLITE: STEPWISE_MODEL, ALLOZYME: INFINITE_ALLELES_MODEL}
_POPULATION_NAMES = (
    *string.ascii_uppercase,
    *(first + second for first in string.ascii_uppercase for second in string.ascii_uppercase),
)


class ParameterValue(NamedTuple):
    entry: MatrixEntry
    epoch_index: int | None  # None if the value applies to all epochs
    value: float


@dataclass(frozen=True, eq=False, kw_only=True)
class CoalescentSimulationSettings:
    populations: tuple[str, ...]
    boundaries: tuple[float, ...]
    parameter_values: tuple[ParameterValue, ...]  # thetas, then the nonzero migration rates
    marker: str
    model: MutationModel
    ploidy: int
    site_count: int
    sample_counts: NDArray[np.int64]  # gene copies, by population
    ages: NDArray[np.float64]  # assigned cyclically to the individuals of each population
    inheritance: NDArray[np.float64]  # [locus]
    locus_rates: NDArray[np.float64]  # [locus]


def _split_by_epoch(option_name: str, option_value: Any, epoch_count: int) -> dict[int | None, Any]:
    """Split `option_value` at semicolons, by epoch index. A single value has the key None."""
    parts = option_value.split(";") if isinstance(option_value, str) else [option_value]
    if len(parts) not in (1, epoch_count):
        raise InputError(
            f"{option_name} {option_value} has values for {len(parts)} epochs, but --epochs defines "
            f"{epoch_count}."
        )
    return dict(enumerate(parts)) if len(parts) > 1 else {None: option_value}


def _parse_migration_rate(option_name: str, option_value: Numbers) -> float:
    return float(parse_positive_numbers(option_name, option_value, 1, should_allow_zero=True)[0])


def _parse_migration_rates(migration: str | float, populations: tuple[str, ...]) -> dict[MatrixEntry, float]:
    if "=" not in str(migration):
        rate = _parse_migration_rate("--migration", migration)
        indices = range(len(populations))
        return {(i, j): rate for i in indices for j in indices if i != j}
    rates = {}
    for item in filter(str.strip, str(migration).split(",")):
        arrow, _, value = item.partition("=")
        for entry in parse_arrow(arrow, populations):
            if entry in rates:
                raise InputError(f"--migration {migration}: the arrow {arrow.strip()} is given twice.")
            rates[entry] = _parse_migration_rate(f"--migration {arrow.strip()} =", value)
    return rates


def _parse_parameter_values(
    options: DemesSimulation, epoch_count: int, max_population_count: int
) -> tuple[tuple[str, ...], tuple[ParameterValue, ...]]:
    """Return the population names, and the values of `--theta` and `--migration`."""
    thetas_by_epoch = _split_by_epoch("--theta", options.theta, epoch_count)
    migration_by_epoch = _split_by_epoch("--migration", options.migration, epoch_count)
    population_count = len(parse_positive_numbers("--theta", next(iter(thetas_by_epoch.values()))))
    if population_count > max_population_count:
        raise InputError(
            f"--theta has {population_count} populations, and the limit is {max_population_count}."
        )
    populations = _POPULATION_NAMES[:population_count]
    values = []
    for epoch_index, thetas in thetas_by_epoch.items():
        for index, theta in enumerate(parse_positive_numbers("--theta", thetas, population_count).tolist()):
            values.append(ParameterValue((index, index), epoch_index, theta))
    for epoch_index, migration in migration_by_epoch.items():
        for entry, rate in _parse_migration_rates(migration, populations).items():
            if rate > 0:
                values.append(ParameterValue(entry, epoch_index, rate))
    return populations, tuple(values)


def _parse_simulated_model(options: DemesSimulation) -> MutationModel:
    models = parse_mutation_models(options.model)
    marker_class = SEQUENCE if options.marker == SNP else options.marker
    if models.keys() - {marker_class}:
        raise InputError(f"--model {options.model} is not a model for --marker {options.marker}.")
    if marker_class != SEQUENCE and options.sites is not None:
        raise InputError(f"--marker {options.marker} takes no --sites.")
    model = models.get(marker_class) or parse_mutation_model(_DEFAULT_MODEL_NAMES[marker_class])
    if model.substitution_model.has_empirical_frequencies:
        raise InputError(f"model '{model.name}': there are no data to count +F in. Give +F{{.3,.2,.2,.3}}.")
    return model


def parse_simulation_settings(
    options: DemesSimulation, max_population_count: int
) -> CoalescentSimulationSettings:
    boundaries = parse_epoch_boundaries(options.epochs)
    populations, values = _parse_parameter_values(options, len(boundaries) + 1, max_population_count)
    model = _parse_simulated_model(options)
    max_theta = max(value for (i, j), _, value in values if i == j)
    if options.marker == SNP and max_theta < MIN_SNP_THETA:
        raise InputError(
            f"--marker snp: variable sites are too rare at theta {max_theta:g}. "
            f"Use a --theta of {MIN_SNP_THETA} or more."
        )
    sample_counts = parse_positive_numbers(
        "--samples", options.samples, len(populations), should_allow_zero=True
    )
    if (sample_counts % options.ploidy).any() or sample_counts.sum() < 2:
        number_type = "even numbers" if options.ploidy == 2 else "whole numbers"
        raise InputError(f"--samples {options.samples}: give {number_type} whose sum is at least 2.")
    site_count = options.sites or (1000 if options.marker == SEQUENCE else 1)
    if sample_counts.sum() * options.loci * max(site_count, 100) > MAX_BASE_COUNT:
        raise InputError(
            f"the data would have over {MAX_BASE_COUNT:,} bases. Reduce --samples, --loci or --sites."
        )
    return CoalescentSimulationSettings(
        populations=populations,
        boundaries=boundaries,
        parameter_values=values,
        marker=options.marker,
        model=model,
        ploidy=options.ploidy,
        site_count=site_count,
        sample_counts=sample_counts.astype(np.int64),
        ages=parse_positive_numbers("--ages", options.ages, should_allow_zero=True),
        inheritance=parse_positive_numbers("--inheritance", options.inheritance, options.loci),
        locus_rates=parse_positive_numbers("--locus-rates", options.locus_rates, options.loci),
    )
