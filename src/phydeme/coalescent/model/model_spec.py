"""The validated model and data of an analysis, in the form that a chain uses."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from phydeme.coalescent.model.epochs import (
    add_epochs,
    convert_sample_ages,
    create_clock_parameter,
    resolve_boundaries,
)
from phydeme.coalescent.model.markers import (
    MARKER_CLASSES,
    LocusSpec,
    build_locus_spec,
    estimate_pairwise_differences,
    estimate_watterson_theta,
    resolve_snp_loci,
)
from phydeme.coalescent.model.migration_model import MigrationModel, Parameter, build_migration_model
from phydeme.config.coalescent_options import DemesAnalysis
from phydeme.config.marker_settings import LocusRateSettings, MarkerSettings, parse_marker_settings
from phydeme.config.migration_settings import parse_migration_settings
from phydeme.config.priors import Prior
from phydeme.config.time_settings import parse_clock_prior, parse_epoch_settings, parse_time_units
from phydeme.data.alignment import Alignment
from phydeme.data.loci import ALLOZYME, MICROSATELLITE, SEQUENCE, SNP, Loci
from phydeme.errors import InputError
from phydeme.jit.array_types import Floats, Integers

DEFAULT_DIVERSITY = 0.01  # for data that do not determine the scale of theta, such as SNPs alone
MARKER_RATE_SIGMA = 1.5
SNP_TRUNCATION_PROBABILITY = 1e-4  # the lower tail that is removed from a prior of theta for unlinked SNPs


@dataclass(frozen=True, eq=False)
class CoalescentModelSpec:
    migration_model: MigrationModel
    loci: tuple[LocusSpec, ...]
    diversity: float  # the scale of theta, for default priors and initial values
    rate_prior: Prior | None = None  # set if the locus rates are estimated
    notes: tuple[str, ...] = ()
    site_classes: tuple[Floats, Floats] | None = None  # their rates, of mean 1, and their proportions
    error_rates: tuple[float, ...] = (0.0,) * 4  # the probability of a sequencing error, by true base

    @property
    def has_data(self) -> bool:
        return any(locus.has_data for locus in self.loci)

    @property
    def is_size_biased(self) -> bool:
        return any(locus.is_size_biased for locus in self.loci)


def _estimate_class_diversities(loci: Sequence[LocusSpec]) -> dict[str, float]:
    """Estimate theta for each marker class, assuming at least one difference. The first sets the scale."""
    diversities = {}
    for marker_class in (SEQUENCE, MICROSATELLITE, ALLOZYME):
        if not any(MARKER_CLASSES[locus.marker] == marker_class for locus in loci):
            continue
        locus_totals = [
            np.multiply(estimate_pairwise_differences(locus), (1, locus.inheritance * locus.rate))
            for locus in loci
            if locus.marker == marker_class
        ]
        difference_count, site_count = np.sum(locus_totals, axis=0) if locus_totals else (0, 0)
        if site_count:
            diversities[marker_class] = float(max(difference_count, 1.0) / site_count)
        else:
            diversities[marker_class] = DEFAULT_DIVERSITY
    return diversities


def _create_marker_rate_parameters(prior: Prior | None, diversities: dict[str, float]) -> list[Parameter]:
    (_, reference_diversity), *other_classes = diversities.items()
    if prior and len(other_classes) != 1:
        raise InputError("--marker-rate-prior needs exactly two classes of marker in the data.")
    parameters = []
    for marker_class, diversity in other_classes:
        default_prior = Prior("lognormal", float(f"{diversity / reference_diversity:.2g}"), MARKER_RATE_SIGMA)
        parameters.append(
            Parameter("marker_rate", (), prior or default_prior, prior is not None, label=marker_class)
        )
    return parameters


def _assign_locus_rates(loci: list[LocusSpec], settings: LocusRateSettings) -> list[LocusSpec]:
    """Set the inheritance scalar and the relative mutation rate of each locus."""
    if settings.mode != "fixed" and any(locus.marker == SNP for locus in loci):
        raise InputError(
            f"--locus-rates {settings.mode}: SNPs are ascertained as variable, so they cannot tell "
            "their rates."
        )
    rates = settings.rates.copy()
    if settings.mode == "data":
        for marker in (SEQUENCE, MICROSATELLITE, ALLOZYME):
            indices = [index for index, locus in enumerate(loci) if locus.marker == marker and locus.has_data]
            if indices:
                estimates = np.array([estimate_watterson_theta(loci[index]) for index in indices])
                estimates /= settings.inheritance[indices]
                rates[indices] = estimates * len(indices) / estimates.sum()
    return [
        locus._replace(inheritance=inheritance, rate=rate)
        for locus, inheritance, rate in zip(loci, settings.inheritance.tolist(), rates.tolist(), strict=True)
    ]


def _validate_markers_present(data: Loci, settings: MarkerSettings) -> None:
    """Raise InputError if `settings` has values for a marker class that `data` lacks."""
    marker_classes = {MARKER_CLASSES[locus.marker] for locus in data.loci}
    for marker_class, model in settings.models.items():
        if marker_class not in marker_classes:
            raise InputError(f"--model {model.name} is for {marker_class} loci, and the data have none.")
    if SEQUENCE not in marker_classes and (settings.error_rates.any() or settings.site_classes):
        raise InputError("--sequencing-error and --site-rates are for sequences, and the data have none.")


def _select_usable_loci(loci: list[LocusSpec], data: Loci) -> tuple[list[LocusSpec], list[str]]:
    """Return the loci with at least two samples and one site, and notes on the excluded data."""
    notes = []
    excluded_locus_count = sum(len(locus.samples) < 2 for locus in loci)
    if excluded_locus_count:
        noun = "locus" if excluded_locus_count == 1 else "loci"
        notes.append(f"Left out: {excluded_locus_count} {noun} with fewer than two samples.")
    input_site_count = sum(
        locus.alignment.site_count for locus in data.loci if isinstance(locus.alignment, Alignment)
    )
    retained_site_count = sum(locus.site_count for locus in loci if MARKER_CLASSES[locus.marker] == SEQUENCE)
    if excluded_site_count := input_site_count - retained_site_count:
        notes.append(f"Left out: {excluded_site_count} of the SNPs, which do not vary for certain.")
    loci = [locus for locus in loci if len(locus.samples) > 1 and locus.site_count]
    if len({locus.site_count for locus in loci if locus.marker == SNP}) > 1:
        notes.append(
            "The loci differ in their number of SNPs, which the model allows for only approximately. "
            "For an exact answer give their invariant sites too, or one SNP of each."
        )
    if not loci:
        raise InputError(" ".join(["no locus has two samples with data, so there is no genealogy.", *notes]))
    return loci, notes


def _build_loci(
    data: Loci, settings: MarkerSettings, deme_indices: Integers
) -> tuple[list[LocusSpec], list[str]]:
    """Return the usable loci with their mutation models and rates, and notes on the excluded data."""
    _validate_markers_present(data, settings)
    is_error_uniform = not np.ptp(settings.error_rates)
    loci = [build_locus_spec(locus, settings.models, deme_indices, is_error_uniform) for locus in data.loci]
    loci, notes = _select_usable_loci(_assign_locus_rates(loci, settings.locus_rates), data)
    loci = resolve_snp_loci(loci)
    has_invariant_class = any(locus.model.pinvar != 0 for locus in loci)
    if settings.site_classes:
        if has_invariant_class or any(locus.model.category_count > 1 for locus in loci):
            raise InputError("--site-rates takes the place of +G and +I. Remove those from --model.")
        category_count = len(settings.site_classes[0])
        loci = [locus._replace(model=replace(locus.model, category_count=category_count)) for locus in loci]
    if settings.error_rates.any() and has_invariant_class:
        raise InputError("--sequencing-error cannot go with +I. Use +G for rates that differ between sites.")
    return loci, notes


def _truncate_theta_prior(parameter: Parameter) -> Parameter:
    """Truncate a prior of theta above 0: simulating a SNP costs 1 / theta, whose mean can be infinite."""
    prior = parameter.prior
    if parameter.kind != "theta" or prior.kind in ("fixed", "lognormal") or prior.create_record()["low"][0]:
        return parameter
    lower_bound = float(prior.compute_quantile(SNP_TRUNCATION_PROBABILITY))
    if prior.kind != "normal":  # rounding up could remove most of the mass of a narrow normal prior
        lower_bound = float(f"{lower_bound:.1g}")
    if prior.kind == "uniform":
        return parameter._replace(prior=replace(prior, first_parameter=lower_bound))
    return parameter._replace(prior=replace(prior, low=lower_bound))


def build_model_spec(analysis: DemesAnalysis, data: Loci) -> CoalescentModelSpec:
    """Parse the options of `analysis` into typed settings, and build the model for `data` from them."""
    if data.declared_models and analysis.model is None:
        declared_model = data.declared_models[0]
        raise InputError(
            f"the file names a mutation model ('{declared_model.text}') that phydeme does not have, or that "
            "differs between linked blocks. Choose the model with --model.",
            file=analysis.data[0] if isinstance(analysis.data, tuple) else None,
            line=declared_model.line_number,
        )
    marker_settings = parse_marker_settings(analysis, len(data.loci))
    migration_settings = parse_migration_settings(analysis, data.populations)
    epoch_settings = parse_epoch_settings(analysis, len(migration_settings.pooling.populations))
    time_units = parse_time_units(analysis)
    clock_prior = parse_clock_prior(analysis.clock_prior)

    loci, notes = _build_loci(data, marker_settings, migration_settings.pooling.deme_indices)
    rate_prior = marker_settings.locus_rates.prior
    diversities = _estimate_class_diversities(loci)
    diversity = next(iter(diversities.values())) / (
        float(rate_prior.compute_quantile(0.5)) if rate_prior else 1.0
    )
    if not 0 < diversity < math.inf:
        raise InputError(f"--locus-rate-prior {rate_prior} has a median of 0. Choose a narrower prior.")

    migration_model = build_migration_model(migration_settings, diversity)
    for sampled_demes in sorted({tuple(np.unique(locus.demes).tolist()) for locus in loci}):
        migration_model.require_common_ancestor(sampled_demes)
    if any(locus.is_size_biased for locus in loci):
        truncated_parameters = tuple(map(_truncate_theta_prior, migration_model.parameters))
        migration_model = replace(migration_model, parameters=truncated_parameters)
    if epoch_settings:
        boundaries = resolve_boundaries(epoch_settings, loci, diversity)
        migration_model = add_epochs(migration_model, boundaries, epoch_settings)

    parameters = list(migration_model.parameters)
    parameters += _create_marker_rate_parameters(marker_settings.marker_rate_prior, diversities)
    if clock_prior:
        parameters.append(create_clock_parameter(clock_prior, time_units, loci))
    else:
        loci = convert_sample_ages(loci, time_units)
    if analysis.prior_only:
        loci = [locus.remove_data() for locus in loci]
    return CoalescentModelSpec(
        replace(migration_model, parameters=tuple(parameters)),
        tuple(loci),
        diversity,
        rate_prior,
        (*analysis.notes, *data.notes, *notes),
        marker_settings.site_classes,
        tuple(marker_settings.error_rates.tolist()),
    )
