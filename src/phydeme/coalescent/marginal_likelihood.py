"""The power posterior path for the marginal likelihood of a migration model, over all loci jointly.

At inverse temperature 0 the genealogies follow the coalescent, while theta, M and the substitution parameters
follow a reference: independent distributions fitted to their posterior. The inverse temperature is the
exponent of the data likelihood times the ratio of the prior to the reference. So the parameters stay near
their posterior along the entire path, and no density has to be estimated.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from phydeme.coalescent.arrays import CURRENT
from phydeme.coalescent.chain.coalescent_chain import CoalescentChain, Tuning
from phydeme.coalescent.chain.driven_chain import fix_parameters
from phydeme.coalescent.model.model_spec import CoalescentModelSpec
from phydeme.coalescent.model.smoothing import compute_log_smoothing_density
from phydeme.coalescent.posterior import CoalescentPosterior, PosteriorSettings
from phydeme.config.options import Analysis
from phydeme.config.priors import LINEAR_TERMS, Prior, compute_log_densities
from phydeme.jit.array_types import Floats, Records
from phydeme.mcmc.draws import pool_runs
from phydeme.mcmc.model import Arrays
from phydeme.mcmc.moves import get_move
from phydeme.model_selection.estimators import estimate_harmonic_mean
from phydeme.model_selection.power_posterior import LogEvidenceOffset, PowerPosteriorSampler

# The Monte Carlo error comes from the data likelihood, which does not depend on migration histories.
MOVE_WEIGHT_FACTORS = {"lineage": 7, "slide": 2, "history": 0.15, "stretch": 2, "joint": 0.1}


class ReferenceDistribution(NamedTuple):
    priors: Records  # for theta and M
    medians: Floats
    coordinate_means: Floats  # [locus, substitution coordinate], of normal distributions
    coordinate_scales: Floats  # their standard deviations


def _fit_lognormal(prior: Prior, values: Floats) -> Records:
    """Fit a lognormal distribution to `values`, truncated to the bounds of `prior` as the entire path is."""
    prior_record = prior.create_record()
    if prior.kind == "fixed":
        return prior_record
    log_values = np.log(values)
    mean = float(log_values.mean())
    standard_deviation = float(log_values.std()) + 1e-6
    fitted_record = Prior("lognormal", math.exp(mean), standard_deviation).create_record()
    low, high = prior_record["low"][0], prior_record["high"][0]
    fitted_record["low"], fitted_record["high"] = low, high
    lower_cdf, upper_cdf = special.ndtr((np.log([max(low, 1e-300), high]) - mean) / standard_deviation)
    fitted_record["log_constant"] -= math.log(upper_cdf - lower_cdf)
    return fitted_record


def fit_reference(spec: CoalescentModelSpec, pooled_draws: Arrays) -> ReferenceDistribution:
    priors = [parameter.prior for parameter in spec.migration_model.parameters]
    records = np.concatenate([prior.create_record() for prior in priors])
    values = np.clip(pooled_draws["values"], records["low"], records["high"])  # applies the fixed priors
    coordinates = pooled_draws.get("coordinates", np.zeros((1, len(spec.loci), 0))).astype(float)
    fitted_records = np.concatenate(
        [_fit_lognormal(prior, trace) for prior, trace in zip(priors, values.T, strict=True)]
    )
    return ReferenceDistribution(
        fitted_records, np.median(values, axis=0), coordinates.mean(axis=0), coordinates.std(axis=0) + 1e-3
    )


class PathChain(CoalescentChain):
    def __init__(
        self, spec: CoalescentModelSpec, seed: np.random.SeedSequence, reference: ReferenceDistribution
    ):
        self.reference = reference
        self.priors = np.concatenate(
            [parameter.prior.create_record() for parameter in spec.migration_model.parameters]
        )
        super().__init__(spec, seed, reference.medians)
        loci = self.genealogies.loci
        coordinate_count = reference.coordinate_means.shape[1]
        loci["coordinate_means"][:, :coordinate_count] = reference.coordinate_means
        loci["coordinates"][:, :coordinate_count] = reference.coordinate_means
        loci["coordinate_scales"][:, :coordinate_count] = reference.coordinate_scales
        is_free = np.arange(coordinate_count) < loci["free_coordinate_count"][:, None]
        log_normalizers = np.log(reference.coordinate_scales * math.sqrt(2 * math.pi))
        self._log_normalizer = float(log_normalizers[is_free].sum())
        self.refresh()

    def advance(self, inverse_temperature: float, tuning: Tuning, step_count: int, worker_count: int) -> None:
        reference_weight = 1 - inverse_temperature
        for term in LINEAR_TERMS:  # a weighted sum of two log densities is again a PRIOR record
            self.population_parameters.priors[term][:-1] = (
                inverse_temperature * self.priors[term] + reference_weight * self.reference.priors[term]
            )
        self.genealogies.loci["reference_weight"] = reference_weight
        self.population_parameters.links["weight"] = inverse_temperature
        super().advance(inverse_temperature, tuning, step_count, worker_count)

    def compute_tempered_log_density(self) -> float:
        reference = self.reference
        loci = self.genealogies.loci
        values = self.population_parameters.values[CURRENT]
        log_ratio = (
            compute_log_densities(self.priors, values) - compute_log_densities(reference.priors, values)
        ).sum()
        log_ratio += compute_log_smoothing_density(self.population_parameters.links, values)
        coordinates = loci["coordinates"][:, : reference.coordinate_means.shape[1]]
        z_scores = (coordinates - reference.coordinate_means) / reference.coordinate_scales
        log_ratio += loci["log_prior"].sum() + (z_scores**2).sum() / 2 + self._log_normalizer
        return self.log_likelihood + float(log_ratio)


class PathModel(CoalescentPosterior):
    def __init__(
        self,
        analysis: Analysis,
        spec: CoalescentModelSpec,
        settings: PosteriorSettings,
        reference: ReferenceDistribution,
    ):
        super().__init__(analysis, spec, settings)
        self.reference = reference
        for name, factor in MOVE_WEIGHT_FACTORS.items():
            get_move(self.default_moves, name)["weight"] *= factor
        step_count = math.ceil(self.steps_per_round / 2)
        self.round_cost = 1.5 * self.round_cost * step_count / self.steps_per_round
        self.steps_per_round = step_count

    def create_chain(self, seed: np.random.SeedSequence) -> PathChain:
        return PathChain(self.spec, seed, self.reference)


def create_power_posterior_task(
    model: CoalescentPosterior,
    draws: Arrays,
    seed: np.random.SeedSequence,
    fixed_values: Floats | None = None,
) -> PowerPosteriorSampler:
    """Create the task that estimates the marginal likelihood or, if set, the likelihood at `fixed_values`."""
    spec, analysis = model.spec, model.analysis
    pooled_draws = pool_runs(draws)
    if fixed_values is not None:
        spec = fix_parameters(spec, fixed_values)
        analysis = replace(analysis, moves={})
    settings = replace(model.settings, should_record_genealogies=False)
    path_model = PathModel(analysis, spec, settings, fit_reference(spec, pooled_draws))
    log_likelihoods = pooled_draws["log_likelihood"]
    threshold = float(log_likelihoods.mean() - log_likelihoods.std())
    return PowerPosteriorSampler(
        path_model,
        seed,
        analysis.evidence_se,
        LogEvidenceOffset(),
        estimate_harmonic_mean(log_likelihoods),
        threshold,
    )
