"""Warnings for a posterior of theta and M that is correct, but less informed by the data than it appears."""

from collections.abc import Mapping
from itertools import combinations

import numpy as np
from scipy import special

from phydeme.coalescent.model.markers import LocusSpec, estimate_pairwise_differences
from phydeme.coalescent.model.migration_model import MigrationModel, Parameter
from phydeme.coalescent.model.model_spec import CoalescentModelSpec
from phydeme.coalescent.summary.description import format_parameter_names
from phydeme.coalescent.summary.population_summary import list_prior_warnings
from phydeme.data.alignment import ANY_NUCLEOTIDE
from phydeme.data.loci import SEQUENCE, SNP
from phydeme.jit.array_types import Floats
from phydeme.mcmc.warning_codes import CodedWarning, WarningCode
from phydeme.text_formatting import format_name_list

SATURATION_DISTANCE = 0.5  # fraction of differing sites; 0.75 for unrelated sequences
MIN_COMPARED_SITE_COUNT = 20  # for a locus to be tested for saturation
PRIOR_TAIL_PROBABILITY = 0.01  # prior mass beyond an estimate that is in the tail
MAX_PRIOR_SHIFT = 0.25  # of the estimate by the prior, in posterior standard deviations
PANMIXIA_4NM = 20  # summed over both directions
PANMIXIA_UPPER_LIMIT_RATIO = 3  # of the 97.5% quantile of that sum to its median


def _compute_data_mask(locus: LocusSpec) -> np.ndarray:
    """For each sample of `locus`, whether it has alleles or any site that is not a gap."""
    return (locus.patterns.masks != ANY_NUCLEOTIDE).any(axis=1) | bool(len(locus.alleles))


def _is_polymorphic(locus: LocusSpec) -> bool:
    return bool(np.ptp(locus.alleles) if len(locus.alleles) else estimate_pairwise_differences(locus)[0])


def _is_saturated(locus: LocusSpec) -> bool:
    if locus.marker != SEQUENCE:
        return False
    difference_count, site_count = estimate_pairwise_differences(locus)
    return site_count >= MIN_COMPARED_SITE_COUNT and difference_count > SATURATION_DISTANCE * site_count


def _list_data_warnings(model_spec: CoalescentModelSpec) -> list[CodedWarning]:
    """The warnings that do not depend on the draws."""
    if not model_spec.has_data:
        return [
            CodedWarning(WarningCode.NO_DATA, "The samples have only gaps, so the posterior is the prior.")
        ]
    loci = model_spec.loci
    warnings = []
    if not any(map(_is_polymorphic, loci)):
        text = (
            "No locus varies, so the data give only an upper limit for theta, and nothing on gene flow. The "
            "estimates and their lower limits come from the priors: theta may be far smaller."
        )
        warnings.append(CodedWarning(WarningCode.NO_VARIATION, text))
    if saturated_loci := [locus.name for locus in loci if _is_saturated(locus)]:
        text = (
            "Two sequences differ at over half of their sites in locus "
            f"{format_name_list(saturated_loci)}. Check that they are aligned. "
            "Saturated sequences give only a lower limit for theta, and sample slowly."
        )
        warnings.append(CodedWarning(WarningCode.SATURATION, text))
    sample_names = dict.fromkeys(name for locus in loci for name in locus.samples)
    samples_with_data = {
        locus.samples[index] for locus in loci for index in np.flatnonzero(_compute_data_mask(locus))
    }
    if empty_samples := [name for name in sample_names if name not in samples_with_data]:
        text = (
            f"There are only gaps for {format_name_list(empty_samples)}. "
            "Such samples are counted, but add nothing about their population."
        )
        warnings.append(CodedWarning(WarningCode.EMPTY_SEQUENCES, text))
    return warnings


def describe_data_warnings(model_spec: CoalescentModelSpec) -> list[str]:
    """The texts of the warnings that are printed before sampling."""
    return [warning.text for warning in _list_data_warnings(model_spec)]


def _has_prior_conflict(parameter: Parameter, draws: Floats) -> bool:
    """Whether the median of `draws` is in the prior's tail and shifted by more than `MAX_PRIOR_SHIFT`.

    On the log scale, a prior shifts the mean by about the slope of its log density times the posterior
    variance. A uniform prior, a gamma prior near 0 and a normal prior whose mean is near 0 do not penalize
    small values, however little mass they have there.
    """
    prior = parameter.prior
    median = float(np.median(draws))
    lower, upper = prior.compute_quantile(np.array([PRIOR_TAIL_PROBABILITY, 1 - PRIOR_TAIL_PROBABILITY]))
    untruncated_lower = prior.first_parameter + special.ndtri(PRIOR_TAIL_PROBABILITY) * prior.second_parameter
    is_in_tail = {
        "lognormal": not lower < median < upper,
        "gamma": median > upper,
        "normal": median > upper or median < untruncated_lower,
    }
    if not is_in_tail.get(prior.kind):
        return False
    terms = prior.create_record()[0]
    slope = terms["exponent"] + 1 - terms["rate"] * median - 2 * terms["curvature"] * np.log(median)
    slope -= terms["precision"] * (median - terms["mean"]) * median
    return bool(abs(slope) * np.log(draws).std() > MAX_PRIOR_SHIFT)


def list_prior_conflict_warnings(migration_model: MigrationModel, values: Floats) -> list[CodedWarning]:
    """A warning if any column of `values[draw, parameter]` conflicts with its prior."""
    conflicting_names = [
        format_parameter_names(migration_model, parameter)
        for parameter, draws in zip(migration_model.parameters, values.T, strict=True)
        if _has_prior_conflict(parameter, draws)
    ]
    if not conflicting_names:
        return []
    text = (
        f"The data put {format_name_list(conflicting_names)} far out in the prior's tail, "
        "and the prior pulls the estimate back. Run again with a wider prior, to see by how much."
    )
    return [CodedWarning(WarningCode.PRIOR_DATA_CONFLICT, text)]


def _list_panmixia_warnings(
    model_spec: CoalescentModelSpec, traces: Mapping[str, Floats]
) -> list[CodedWarning]:
    """A warning if 4Nm between two sampled populations is high and has no clear upper limit."""
    migration_model = model_spec.migration_model
    sampled_demes = np.unique(
        np.concatenate([locus.demes[_compute_data_mask(locus)] for locus in model_spec.loci])
    )
    distance_factors = migration_model.create_matrix_entries()["inverse_distance"][0]
    pair_names = []
    for first_deme, second_deme in combinations(sampled_demes.tolist(), 2):
        total_4nm = sum(
            traces.get(migration_model.format_name("4Nm", entry), 0.0) * distance_factors[entry]
            for entry in ((first_deme, second_deme), (second_deme, first_deme))
        )
        median, upper = np.quantile(total_4nm, [0.5, 0.975])
        if median > PANMIXIA_4NM and upper > PANMIXIA_UPPER_LIMIT_RATIO * median:
            pair_names.append(
                f"{migration_model.populations[first_deme]}+{migration_model.populations[second_deme]}"
            )
    if not pair_names:
        return []
    text = (
        f"Gene flow may be so high within {format_name_list(pair_names)} that it is nearly one population. "
        "Then the upper limits of M come from the priors, and its direction is hard to tell. "
        "Compare with --pool or --migration panmictic."
    )
    return [CodedWarning(WarningCode.NEAR_PANMIXIA, text)]


def list_warnings(
    model_spec: CoalescentModelSpec, values: Floats, traces: Mapping[str, Floats]
) -> list[CodedWarning]:
    """All warnings, given `values[draw, parameter]` and the `traces` of the reported quantities by name."""
    warnings = []
    has_only_snps = {locus.marker for locus in model_spec.loci} == {SNP}
    if has_only_snps:
        text = (
            "SNPs alone cannot tell the scale of theta and M, which therefore follows the priors. "
            "Read 4Nm, and the thetas' ratios to each other."
        )
        warnings.append(CodedWarning(WarningCode.UNIDENTIFIED_SCALE, text))
    warnings += list_prior_warnings(model_spec.migration_model, values, has_only_snps)
    warnings += _list_data_warnings(model_spec)
    warnings += list_prior_conflict_warnings(model_spec.migration_model, values)
    warnings += _list_panmixia_warnings(model_spec, traces)
    return warnings
