"""Time in an analysis: the epochs and their parameters, the sample ages, and the reporting unit."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from phydeme.coalescent.model.demography import MAX_EPOCH_COUNT
from phydeme.coalescent.model.markers import MARKER_CLASSES, LocusSpec
from phydeme.coalescent.model.migration_model import MigrationModel, Parameter
from phydeme.config.priors import Prior
from phydeme.config.time_settings import EpochSettings, TimeUnits
from phydeme.data.loci import SEQUENCE
from phydeme.errors import InputError


def validate_epoch_count(option_name: str, epoch_count: int) -> None:
    if epoch_count > MAX_EPOCH_COUNT:
        raise InputError(f"{option_name} defines {epoch_count} epochs, and the limit is {MAX_EPOCH_COUNT}.")


def resolve_boundaries(
    settings: EpochSettings, loci: Sequence[LocusSpec], diversity: float
) -> tuple[float, ...]:
    """Automatic boundaries are evenly spaced in log time, from about the first mutation to about the root."""
    validate_epoch_count("--epochs" if settings.boundaries else "--epoch-count", settings.epoch_count)
    if settings.boundaries:
        return settings.boundaries
    sample_count = float(np.median([len(locus.samples) for locus in loci]))
    site_counts = [locus.site_count for locus in loci if MARKER_CLASSES[locus.marker] == SEQUENCE] or [1]
    first_mutation_time = 1 / (sample_count * float(np.median(site_counts)))  # on any lineage of a locus
    start_time = max(diversity / sample_count, min(first_mutation_time, diversity / 4))
    times = np.geomspace(start_time, 1.5 * diversity, settings.epoch_count + 1)[1:-1]
    digit_count = 3 if settings.epoch_count > 8 else 2
    return tuple(float(f"{time:.{digit_count}g}") for time in times)


def add_epochs(
    migration_model: MigrationModel, boundaries: tuple[float, ...], settings: EpochSettings
) -> MigrationModel:
    """Replicate each varying parameter for every epoch, and add a smoothing parameter for each kind."""
    parameters = []
    for parameter in migration_model.parameters:
        if not parameter.is_free or settings.varying_entries.isdisjoint(parameter.matrix_entries):
            parameters.append(parameter)
            continue
        if not settings.varying_entries.issuperset(parameter.matrix_entries):
            raise InputError(
                f"--vary (skyline-model): {' and '.join(migration_model.format_names(parameter)[:2])} "
                "share one value. Let all entries that share it vary, or none."
            )
        if parameter.prior.low and parameter.prior.mass < 1e-9:
            raise InputError(
                f"epochs cannot be linked under {parameter.prior}, whose bounds contain less than 1e-9 of "
                "the untruncated distribution. Move its median towards the bounds."
            )
        parameters += [parameter._replace(epoch_index=index) for index in range(len(boundaries) + 1)]
    varying_labels = {
        parameter.smoothing_label for parameter in parameters if parameter.epoch_index is not None
    }
    if not varying_labels:
        raise InputError("nothing can change between the epochs: --vary names no free parameter.")
    if settings.smoothing_prior.compute_quantile(0.5) > 0:
        parameters += [
            Parameter(
                "smoothing", (), settings.smoothing_prior, settings.is_smoothing_prior_provided, label=label
            )
            for label in ("theta", "M")
            if label in varying_labels
        ]
    return replace(migration_model, parameters=tuple(parameters), boundaries=boundaries)


def create_clock_parameter(prior: Prior, units: TimeUnits, loci: Sequence[LocusSpec]) -> Parameter:
    """Create the parameter for the mutation rate per `units.date_unit`, if `loci` can identify it."""
    if not any(np.ptp(locus.times) for locus in loci):
        raise InputError("--clock-prior needs samples of different ages. Give them with --dates.")
    if (
        units.mutation_rate
        or units.date_unit not in ("generations", "years")
        or not prior.compute_quantile(0.5) > 0
    ):
        raise InputError(
            "--clock-prior takes the place of --mutation-rate. It needs a rate above 0, and --date-unit "
            "generations or years."
        )
    if any(locus.is_size_biased for locus in loci):
        raise InputError("--clock-prior: unlinked SNPs cannot tell the mutation rate. Give --mutation-rate.")
    return Parameter("clock", (), prior, True)


def convert_sample_ages(loci: list[LocusSpec], units: TimeUnits) -> list[LocusSpec]:
    """Convert the sample ages of `loci` from `units.date_unit` to mutations per site."""
    if not any(locus.times.any() for locus in loci):
        return loci
    if units.date_unit is None:
        raise InputError(
            "the samples have ages. Specify their unit: --date-unit years, generations or mutations."
        )
    mutations_per_unit = units.get_mutations_per_unit(units.date_unit)
    if not mutations_per_unit:
        required_options = "--mutation-rate"
        if units.date_unit == "years":
            required_options += " and --generation-time"
        raise InputError(
            f"ages in {units.date_unit} need {required_options}, or --clock-prior to estimate the rate."
        )
    return [locus._replace(times=locus.times * mutations_per_unit) for locus in loci]


def get_mutation_unit(loci: Sequence[LocusSpec]) -> str:
    return (
        "mutations per site"
        if any(MARKER_CLASSES[locus.marker] == SEQUENCE for locus in loci)
        else "mutations"
    )


def select_reporting_unit(units: TimeUnits, loci: Sequence[LocusSpec]) -> tuple[str, float]:
    """Return the unit in which times are reported, and the mutations per site in that unit."""
    for unit in ("years", "generations"):
        if mutations_per_unit := units.get_mutations_per_unit(unit):
            return unit, mutations_per_unit
    return get_mutation_unit(loci), 1.0
