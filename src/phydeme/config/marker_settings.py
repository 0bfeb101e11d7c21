"""Typed values of the options that define the mutation models and rates of a coalescent analysis."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phydeme.config.coalescent_options import DemesAnalysis, Numbers
from phydeme.config.number_lists import parse_positive_numbers
from phydeme.config.priors import NON_NEGATIVE, Prior, parse_prior
from phydeme.config.substitution_model import MAX_CATEGORY_COUNT, SubstitutionModel, parse_model
from phydeme.data.loci import ALLOZYME, MICROSATELLITE, SEQUENCE
from phydeme.errors import InputError

STEPWISE_MODEL, INFINITE_ALLELES_MODEL = "stepwise", "infinite-alleles"
BROWNIAN_MODEL = "brownian"  # MIGRATE's approximation of the stepwise model; here an alias of STEPWISE_MODEL
ALLELE_MODEL_CLASSES = {
    STEPWISE_MODEL: MICROSATELLITE,
    BROWNIAN_MODEL: MICROSATELLITE,
    INFINITE_ALLELES_MODEL: ALLOZYME,
}
DEFAULT_LOCUS_RATE_PRIOR = "gamma(shape=4,scale=0.25)"


class MutationModel(NamedTuple):
    name: str  # with an alias resolved
    substitution_model: SubstitutionModel  # JC, as a placeholder, for a model of alleles
    is_brownian_requested: bool


@dataclass(frozen=True, eq=False, kw_only=True)
class LocusRateSettings:
    mode: str  # "fixed", "estimate", or "data" for Watterson's estimates
    rates: NDArray[np.float64]  # [locus]; 1 unless the option lists numbers
    inheritance: NDArray[np.float64]  # [locus]
    prior: Prior | None  # set if `mode` is "estimate"


@dataclass(frozen=True, eq=False, kw_only=True)
class MarkerSettings:
    models: dict[str, MutationModel]  # by marker class
    error_rates: NDArray[np.float64]  # the probability of a sequencing error, by true base
    site_classes: tuple[NDArray[np.float64], NDArray[np.float64]] | None  # rates of mean 1, and proportions
    locus_rates: LocusRateSettings
    marker_rate_prior: Prior | None


def parse_mutation_model(name: str) -> MutationModel:
    if name not in ALLELE_MODEL_CLASSES:
        return MutationModel(name, parse_model(name), False)
    is_brownian = name == BROWNIAN_MODEL
    return MutationModel(STEPWISE_MODEL if is_brownian else name, parse_model("JC"), is_brownian)


def parse_mutation_models(text: str | None) -> dict[str, MutationModel]:
    """Parse the value of `--model` into a model for each marker class that it covers."""
    models: dict[str, MutationModel] = {}
    for name in filter(None, map(str.strip, (text or "").split(";"))):
        name = name.lower() if name.lower() in ALLELE_MODEL_CLASSES else name
        marker_class = ALLELE_MODEL_CLASSES.get(name, SEQUENCE)
        if marker_class in models:
            raise InputError(f"--model {text}: there are two models for {marker_class} loci. Give one.")
        models[marker_class] = parse_mutation_model(name)
    return models


def _parse_error_rates(sequencing_error: Numbers) -> NDArray[np.float64]:
    error_rates = parse_positive_numbers("--sequencing-error", sequencing_error, 4, should_allow_zero=True)
    if error_rates.max() >= 0.5:
        raise InputError(f"--sequencing-error {sequencing_error}: give a probability below 0.5.")
    return error_rates


def _parse_site_classes(
    site_rates: Numbers | None, site_proportions: Numbers | None
) -> tuple[NDArray[np.float64], NDArray[np.float64]] | None:
    if site_rates is None:
        if site_proportions is not None:
            raise InputError("--site-shares needs --site-rates.")
        return None
    rates = parse_positive_numbers("--site-rates", site_rates, should_allow_zero=True)
    weights = parse_positive_numbers("--site-shares", site_proportions or 1.0, len(rates))
    if len(rates) > MAX_CATEGORY_COUNT or not rates.any():
        raise InputError(f"--site-rates takes up to {MAX_CATEGORY_COUNT} rates, which cannot all be 0.")
    return rates * weights.sum() / (rates @ weights), weights / weights.sum()


def _parse_locus_rates(analysis: DemesAnalysis, locus_count: int) -> LocusRateSettings:
    text = str(analysis.locus_rates).strip().lower()
    if text in ("equal", "estimate", "data"):
        rates = np.ones(locus_count)
    elif any(map(str.isdigit, text)):
        rates = parse_positive_numbers("--locus-rates", analysis.locus_rates, locus_count)
    else:
        raise InputError(
            f"--locus-rates {analysis.locus_rates}: give equal, estimate, data, or a number for each locus."
        )
    inheritance = parse_positive_numbers("--inheritance", analysis.inheritance, locus_count)
    prior = None
    if text == "estimate":
        prior_text = analysis.locus_rate_prior or DEFAULT_LOCUS_RATE_PRIOR
        prior = parse_prior(prior_text, "a locus rate", NON_NEGATIVE)
    if analysis.locus_rate_prior is not None and (prior is None or prior.kind == "fixed"):
        raise InputError("--locus-rate-prior needs --locus-rates estimate, and a prior that is not fixed.")
    mode = text if text in ("estimate", "data") else "fixed"
    return LocusRateSettings(mode=mode, rates=rates, inheritance=inheritance, prior=prior)


def _parse_marker_rate_prior(text: str | None) -> Prior | None:
    if not text:
        return None
    prior = parse_prior(text, "marker_rate", NON_NEGATIVE)
    if not prior.compute_quantile(0.5) > 0:
        raise InputError("--marker-rate-prior: a mutation rate cannot be 0.")
    return prior


def parse_marker_settings(analysis: DemesAnalysis, locus_count: int) -> MarkerSettings:
    return MarkerSettings(
        models=parse_mutation_models(analysis.model),
        error_rates=_parse_error_rates(analysis.sequencing_error),
        site_classes=_parse_site_classes(analysis.site_rates, analysis.site_shares),
        locus_rates=_parse_locus_rates(analysis, locus_count),
        marker_rate_prior=_parse_marker_rate_prior(analysis.marker_rate_prior),
    )
