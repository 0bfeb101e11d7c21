"""The data of a locus in the form that its likelihood uses, and moment estimates of theta from them."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phydeme.config.marker_settings import (
    INFINITE_ALLELES_MODEL,
    STEPWISE_MODEL,
    MutationModel,
    parse_mutation_model,
)
from phydeme.config.substitution_model import SubstitutionModel
from phydeme.data.alignment import ANY_NUCLEOTIDE, Alignment, Masks
from phydeme.data.loci import ALLOZYME, MICROSATELLITE, SEQUENCE, SNP, Locus
from phydeme.errors import InputError
from phydeme.jit.array_types import Floats, Integers
from phydeme.phylo_likelihood.patterns import Patterns, find_patterns

STEPWISE, INFINITE_ALLELES = STEPWISE_MODEL, INFINITE_ALLELES_MODEL  # the values of `model_name` for alleles
DEFAULT_MODEL_NAMES = {SEQUENCE: "HKY", SNP: "JC", MICROSATELLITE: STEPWISE, ALLOZYME: INFINITE_ALLELES}
MARKER_CLASSES = {SEQUENCE: SEQUENCE, SNP: SEQUENCE, MICROSATELLITE: MICROSATELLITE, ALLOZYME: ALLOZYME}
MAX_REPEAT_RANGE = 1000  # of the repeat counts at a microsatellite locus
_EMPTY_INTEGERS = np.zeros(0, np.int64)


class LocusSpec(NamedTuple):
    name: str
    samples: tuple[str, ...]
    demes: Integers  # [sample]
    times: Floats  # [sample], in mutations per site or, with an estimated clock, in the unit of the dates
    site_count: int
    patterns: Patterns
    model: SubstitutionModel
    inheritance: float = 1.0
    rate: float = 1.0
    marker: str = SEQUENCE
    model_name: str = "JC"
    alleles: Integers = _EMPTY_INTEGERS  # [sample], numbered from 0
    unphased: Integers = _EMPTY_INTEGERS.reshape(0, 2)  # (row index, pattern index), sorted by pattern
    gap_counts: Integers = _EMPTY_INTEGERS  # SNPs: the site count of each four trailing constant patterns
    is_size_biased: bool = False  # true for an unlinked SNP
    is_brownian_requested: bool = False  # the options or the input file named the model by that alias

    @property
    def has_data(self) -> bool:
        return bool(len(self.patterns.counts) or len(self.alleles))

    def remove_data(self) -> "LocusSpec":
        """Return a copy whose likelihood is 1."""
        return self._replace(
            patterns=create_empty_patterns(len(self.samples)),
            alleles=_EMPTY_INTEGERS,
            unphased=self.unphased[:0],
            gap_counts=_EMPTY_INTEGERS,
            is_size_biased=False,
        )


def create_empty_patterns(sample_count: int) -> Patterns:
    return Patterns(np.zeros((sample_count, 0), np.uint8), np.zeros(0, np.int64), 4)


def _canonicalize_patterns(patterns: Patterns) -> Patterns:
    """Relabel bases by first occurrence. This halves the pattern count of a model symmetric in the bases."""
    is_allowed = np.array([patterns.masks >> base & 1 for base in range(4)])  # [base, sample, pattern]
    is_informative = is_allowed & (patterns.masks != ANY_NUCLEOTIDE)
    first_rows = np.where(is_informative.any(axis=1), is_informative.argmax(axis=1), patterns.taxon_count)
    ranks = first_rows.argsort(axis=0, kind="stable").argsort(axis=0).astype(np.uint8)
    relabeled_masks = np.bitwise_or.reduce(is_allowed << ranks[:, None, :], axis=0)
    return find_patterns(np.repeat(relabeled_masks, patterns.counts, axis=1))


def _create_constant_patterns(masks: Masks) -> tuple[Masks, Integers]:
    """For each pattern of missing data in `masks`, return a constant column per base, and the site count."""
    is_missing, site_counts = np.unique(masks == ANY_NUCLEOTIDE, axis=1, return_counts=True)
    bases = np.tile(1 << np.arange(4, dtype=np.uint8), len(site_counts))
    return np.where(np.repeat(is_missing, 4, axis=1), np.uint8(ANY_NUCLEOTIDE), bases), site_counts


def _add_patterns(locus_spec: LocusSpec, locus: Locus, masks: Masks, is_error_uniform: bool) -> LocusSpec:
    unphased = locus_spec.unphased if locus.unphased is None else locus.unphased.astype(np.int64)
    if locus.marker == SNP:
        is_retained = np.bitwise_and.reduce(masks, axis=0) == 0
        constant_masks, missing_site_counts = _create_constant_patterns(masks[:, is_retained])
    else:
        is_retained = np.ones(locus_spec.site_count, bool)
        constant_masks, missing_site_counts = masks[:, :0], _EMPTY_INTEGERS
    unphased = unphased[is_retained[unphased[:, 1]]]
    unphased_sites, pattern_indices = np.unique(unphased[:, 1], return_inverse=True)
    is_mergeable = is_retained.copy()
    is_mergeable[unphased_sites] = False  # such a site changes with the phase, so it is a separate pattern
    merged_patterns = find_patterns(masks[:, is_mergeable])
    model = locus_spec.model
    is_symmetric = is_error_uniform and model.family == "JC" and model.frequencies == (0.25,) * 4
    if is_symmetric and len(merged_patterns.counts):
        merged_patterns = _canonicalize_patterns(merged_patterns)
    constant_counts = np.zeros(constant_masks.shape[1], np.int64)
    patterns = Patterns(
        np.concatenate([masks[:, unphased_sites], merged_patterns.masks, constant_masks], axis=1),
        np.concatenate([np.ones_like(unphased_sites), merged_patterns.counts, constant_counts]),
        4,
    )
    unphased = np.column_stack([unphased[:, 0], pattern_indices])[np.argsort(pattern_indices, kind="stable")]
    return locus_spec._replace(
        site_count=int(is_retained.sum()),
        patterns=patterns,
        unphased=unphased,
        gap_counts=missing_site_counts,
    )


def build_locus_spec(
    locus: Locus, models: Mapping[str, MutationModel], deme_indices: Integers, is_error_uniform: bool
) -> LocusSpec:
    """`models` is keyed by marker class, and overrides the model that the input file names.

    `deme_indices` maps the populations of the data to demes. `is_error_uniform` is true if all bases have
    the same sequencing error. The +F of a SNP locus is resolved later, by `resolve_snp_loci`.
    """
    model = models.get(MARKER_CLASSES[locus.marker])
    if model is None:
        model = parse_mutation_model(locus.model or DEFAULT_MODEL_NAMES[locus.marker])
    data, sample_count = locus.alignment, len(locus.populations)
    locus_spec = LocusSpec(
        locus.name,
        data.taxa,
        deme_indices[locus.populations],
        np.zeros(sample_count) if locus.ages is None else locus.ages,
        data.site_count if isinstance(data, Alignment) else 1,
        create_empty_patterns(sample_count),
        model.substitution_model,
        marker=locus.marker,
        model_name=model.name,
        is_brownian_requested=model.is_brownian_requested,
    )
    if sample_count < 2:
        return locus_spec
    if isinstance(data, Alignment):
        locus_spec = _add_patterns(locus_spec, locus, data.masks, is_error_uniform)
        if locus.marker == SNP:
            return locus_spec
        return locus_spec._replace(model=locus_spec.model.resolve_frequencies(data.masks))
    if locus.marker == ALLOZYME:
        return locus_spec._replace(alleles=np.unique(data.values, return_inverse=True)[1])
    if np.ptp(data.values) > MAX_REPEAT_RANGE:
        raise InputError(
            f"the alleles of locus {locus.name} span {np.ptp(data.values)} repeats, and the limit is "
            f"{MAX_REPEAT_RANGE}. Look for a mistyped allele."
        )
    return locus_spec._replace(alleles=(data.values - data.values.min()).astype(np.int64))


def resolve_snp_loci(loci: list[LocusSpec]) -> list[LocusSpec]:
    """Set the +F frequencies of SNP loci from their pooled base counts, and mark the unlinked SNPs."""
    total_counts = np.full(4, 0.5)
    for locus in loci:
        if locus.marker != SNP:
            continue
        if locus.model.free_parameter_names or locus.model.pinvar:
            raise InputError(
                f"model '{locus.model_name}': SNPs need a model with no +I and no value to estimate, "
                "such as JC or HKY{4}+F."
            )
        total_counts += count_bases(locus.patterns) @ locus.patterns.counts
    frequencies = tuple((total_counts / total_counts.sum()).tolist())
    resolved_loci = []
    for locus in loci:
        if locus.marker == SNP:
            model = locus.model
            if model.has_empirical_frequencies:
                model = replace(model, frequencies=frequencies, has_empirical_frequencies=False)
            locus = locus._replace(model=model, is_size_biased=locus.site_count == 1)
        resolved_loci.append(locus)
    return resolved_loci


def count_bases(patterns: Patterns) -> NDArray[np.int64]:
    """Count the unambiguous occurrences of each base, by [base, pattern]."""
    return np.array([np.count_nonzero(patterns.masks == 1 << base, axis=0) for base in range(4)])


def count_variable_sites(patterns: Patterns) -> int:
    return int(patterns.counts[np.bitwise_and.reduce(patterns.masks, axis=0) == 0].sum())


def estimate_pairwise_differences(locus: LocusSpec) -> tuple[float, float]:
    """Estimate the mutations between two samples from any demes. Also return the number of sites used."""
    sample_count = len(locus.samples)
    if locus.marker == MICROSATELLITE:  # each step adds 1 to the expected squared difference
        return 2 * float(locus.alleles.var(ddof=1)), 1.0
    if locus.marker == ALLOZYME:  # two copies are identical with probability 1 / (1 + theta)
        copy_counts = np.bincount(locus.alleles)
        return (sample_count * (sample_count - 1) + 1) / float(copy_counts @ (copy_counts - 1) + 1) - 1, 1.0
    counts_by_base = count_bases(locus.patterns)
    called_counts = counts_by_base.sum(axis=0)
    pair_counts = np.maximum(called_counts * (called_counts - 1), 1)
    heterozygosities = (called_counts**2 - (counts_by_base**2).sum(axis=0)) / pair_counts
    site_counts = locus.patterns.counts
    return float(heterozygosities @ site_counts), float(site_counts[called_counts > 1].sum())


def estimate_watterson_theta(locus: LocusSpec) -> float:
    """Estimate theta from the count of variable sites or of alleles, with a minimum of half a mutation."""
    if len(locus.alleles):
        mutation_count = len(np.unique(locus.alleles)) - 1
    else:
        mutation_count = count_variable_sites(locus.patterns)
    harmonic_number = math.fsum(1 / k for k in range(1, len(locus.samples)))
    return max(mutation_count, 0.5) / (locus.site_count * harmonic_number)
