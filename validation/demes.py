"""Families of population data sets. msprime simulates genealogies and mutations, and SciPy the priors."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msprime
import numpy as np
from scipy import stats

from phydeme.coalescent.analysis_model import DemesModel
from phydeme.coalescent.arrays import CURRENT
from phydeme.coalescent.chain.coalescent_chain import CoalescentChain
from phydeme.coalescent.genealogy.events import COALESCENCE
from phydeme.config.coalescent_options import DemesAnalysis
from phydeme.data.alignment import Alignment
from phydeme.data.loci import ALLOZYME, MICROSATELLITE, SEQUENCE, SNP, Alleles, Loci, Locus
from phydeme.jit.array_types import Floats
from validation.ranks import TARGET_ESS, CalibrationOutcome, rank_true_value, sample_posterior

LOGNORMAL_SIGMA = 0.7  # of every lognormal prior
MAX_CORRELATION = 0.9  # between adjacent epochs
LOCUS_RATE_SHAPE = 4
LINKED_SNP_SEQUENCE_LENGTH = 200
POPULATION_NAMES = "ABC"
_MUTATION_MODELS = {
    SEQUENCE: msprime.JC69(),
    SNP: msprime.JC69(),
    MICROSATELLITE: msprime.SMM(1, 121, root_distribution=np.eye(121)[60]),
    ALLOZYME: msprime.InfiniteAlleles(),
}


def _format_lognormal_prior(median: float) -> str:
    return f"lognormal(median={median},sigma={LOGNORMAL_SIGMA})"


@dataclass(frozen=True)
class DemesFamily:
    marker_types: tuple[str, ...]  # per locus
    median_theta: float  # of its prior; the prior median of M is the reciprocal
    site_count: int = 100
    sample_demes: tuple[int, ...] = (0, 0, 0, 1, 1, 1)
    sample_ages: tuple[float, ...] = (0,) * 6  # in mutations per site or, with a clock, in years
    epoch_boundaries: tuple[float, ...] = ()
    has_locus_rates: bool = False
    is_unphased: bool = False
    sampling: str = "chain"
    rate_medians: dict[str, float] = field(default_factory=dict)  # of the clock and marker rate priors

    def build_options(self) -> dict[str, Any]:
        options: dict[str, Any] = {
            "theta_prior": _format_lognormal_prior(self.median_theta),
            "migration_prior": _format_lognormal_prior(1 / self.median_theta),
            "model": "JC" if {SEQUENCE, SNP} & set(self.marker_types) else None,
            "date_unit": "years" if "clock" in self.rate_medians else "mutations",
            "sampling": self.sampling,
            "locus_rates": "estimate" if self.has_locus_rates else "equal",
        }
        for name, median in self.rate_medians.items():
            options[f"{name.partition('[')[0]}_prior"] = _format_lognormal_prior(median)
        if self.epoch_boundaries:
            options["epochs"] = self.epoch_boundaries
            options["smoothing_prior"] = f"uniform(0,{MAX_CORRELATION})"
        return options


FAMILIES = {
    "sequences": DemesFamily((SEQUENCE,) * 3, 0.03, sample_demes=(0, 0, 1, 1, 2, 2), has_locus_rates=True),
    "microsatellites": DemesFamily((MICROSATELLITE,) * 4, 5),
    "allozymes": DemesFamily((ALLOZYME,) * 5, 1),
    "unlinked-snps": DemesFamily((SNP,) * 5, 0.1, site_count=1),
    "linked-snps": DemesFamily((SNP,) * 3, 0.03, site_count=5),
    "unphased": DemesFamily((SEQUENCE,) * 3, 0.02, sample_demes=(0, 0, 0, 0, 1, 1), is_unphased=True),
    "epochs": DemesFamily(
        (SEQUENCE,) * 4, 0.03, sample_ages=(0, 0, 0.004, 0, 0.02, 0), epoch_boundaries=(0.008, 0.03)
    ),
    "clock-and-markers": DemesFamily(
        (SEQUENCE, SEQUENCE, MICROSATELLITE),
        0.03,
        sample_ages=(0, 0, 50, 0, 200, 100),
        rate_medians={"clock": 1e-4, "marker_rate[microsatellite]": 100},
    ),
    "rounds": DemesFamily(
        (SEQUENCE,) * 8,
        0.03,
        site_count=40,
        sample_demes=(0, 0, 1, 1),
        sample_ages=(0,) * 4,
        sampling="rounds",
    ),
}
INJECTED_ERROR_OPTIONS = {"inheritance": 0.5}


def _draw_parameters(family: DemesFamily, rng: np.random.Generator) -> tuple[dict[str, float], Floats]:
    """Return the true values by name, and as [epoch, receiver, sender] with theta on the diagonal."""
    true_values = {
        name: median * rng.lognormal(sigma=LOGNORMAL_SIGMA) for name, median in family.rate_medians.items()
    }
    epoch_count = len(family.epoch_boundaries) + 1
    deme_count = max(family.sample_demes) + 1
    correlations = {kind: rng.uniform(0, MAX_CORRELATION) for kind in ("theta", "M")}
    if epoch_count > 1:
        true_values |= {f"smoothing[{kind}]": correlation for kind, correlation in correlations.items()}
    matrices = np.zeros((epoch_count, deme_count, deme_count))
    lags = abs(np.arange(epoch_count)[:, None] - np.arange(epoch_count))
    for receiver, sender in np.ndindex(deme_count, deme_count):
        if receiver == sender:
            kind, median = "theta", family.median_theta
            name = f"theta[{POPULATION_NAMES[receiver]}]"
        else:
            kind, median = "M", family.median_theta**-1
            name = f"M[{POPULATION_NAMES[sender]}->{POPULATION_NAMES[receiver]}]"
        z_scores = stats.multivariate_normal(cov=correlations[kind] ** lags).rvs(random_state=rng)
        matrices[:, receiver, sender] = median * np.exp(LOGNORMAL_SIGMA * z_scores)
        for epoch_index, value in enumerate(matrices[:, receiver, sender]):
            true_values[f"{name}@{epoch_index}" if epoch_count > 1 else name] = value
    return true_values, matrices


def build_msprime_demography(
    matrices: Floats, boundaries: tuple[float, ...] = (), inheritance: float = 1.0
) -> Any:
    """For haploid samples, from `matrices[epoch, receiver, sender]` with theta on the diagonal."""
    demography = msprime.Demography.isolated_model(np.diag(matrices[0]) * inheritance / 2)
    demography.migration_matrix = matrices[0] - np.diag(np.diag(matrices[0]))
    for time, matrix in zip(boundaries, matrices[1:], strict=True):
        for (receiver, sender), value in np.ndenumerate(matrix):
            if receiver == sender:
                demography.add_population_parameters_change(
                    time, initial_size=value * inheritance / 2, population=receiver
                )
            else:
                demography.add_migration_rate_change(time, rate=value, source=receiver, dest=sender)
    return demography


def _simulate_mutations(tree: Any, marker_type: str, rate: float, rng: np.random.Generator) -> np.ndarray:
    """Return the states as [sample, site]: base masks, repeat counts or allele indices."""
    mutated_tree = msprime.sim_mutations(
        tree, rate, model=_MUTATION_MODELS[marker_type], random_seed=rng.integers(1, 2**31)
    )
    is_dna = marker_type in (SEQUENCE, SNP)
    states = np.tile(1 << rng.integers(4, size=int(tree.sequence_length)), (tree.num_samples, 1))
    for variant in mutated_tree.variants():
        codes = [1 << "ACGT".index(allele) if is_dna else int(allele) for allele in variant.alleles]
        states[:, int(variant.site.position)] = np.array(codes)[variant.genotypes]
    return states.astype(np.uint8 if is_dna else np.int32)


def simulate_locus(
    family: DemesFamily,
    marker_type: str,
    demography: Any,
    clock_rate: float,
    rate: float,
    rng: np.random.Generator,
) -> tuple[Locus, Any]:
    """Return a locus and its true tree. An unlinked SNP is redrawn, with its tree, until it is variable."""
    sample_sets = [
        msprime.SampleSet(1, deme, age * clock_rate)
        for deme, age in zip(family.sample_demes, family.sample_ages, strict=True)
    ]
    is_linked_snp = marker_type == SNP and family.site_count > 1
    if is_linked_snp:
        sequence_length = LINKED_SNP_SEQUENCE_LENGTH
    elif marker_type == SEQUENCE:
        sequence_length = family.site_count
    else:
        sequence_length = 1
    min_column_count = family.site_count if marker_type == SNP else 1
    states: np.ndarray = np.zeros((len(sample_sets), 0), np.uint8)
    tree = None
    while states.shape[1] < min_column_count:
        if tree is None or not is_linked_snp:
            seed = rng.integers(1, 2**31)
            tree = msprime.sim_ancestry(
                sample_sets,
                demography=demography,
                ploidy=1,
                sequence_length=sequence_length,
                random_seed=seed,
            )
        new_states = _simulate_mutations(tree, marker_type, rate, rng)
        if marker_type == SNP:
            new_states = new_states[:, np.ptp(new_states, axis=0) > 0]
        states = np.hstack([states, new_states])
    names = tuple(f"s{sample_index}" for sample_index in range(len(sample_sets)))
    data = (
        Alignment(names, states[:, : family.site_count])
        if marker_type in (SEQUENCE, SNP)
        else Alleles(names, states[:, 0])
    )
    unphased_sites = np.argwhere(states[::2] != states[1::2]) * (2, 1) if family.is_unphased else None
    ages = np.array(family.sample_ages, float) if any(family.sample_ages) else None
    sample_demes = np.array(family.sample_demes, np.int32)
    return Locus("", data, sample_demes, marker_type, unphased=unphased_sites, ages=ages), tree


def _compute_true_log_likelihood(
    model: DemesModel, true_values: dict[str, float], locus_rates: Floats, trees: list[Any]
) -> float:
    """Evaluate the true trees and phases with phydeme's kernels, which other tests check against oracles."""
    chain = CoalescentChain(model.spec, np.random.SeedSequence(0))
    migration_model = model.spec.migration_model
    chain.population_parameters.values[CURRENT] = [
        true_values[migration_model.format_names(parameter)[0]] for parameter in migration_model.parameters
    ]
    chain.marker_data.phases["is_flipped"] = 0
    chain.genealogies.headers["rate"][CURRENT] = locus_rates
    chain.genealogies.headers["event_count"][CURRENT] = chain.genealogies.loci["tip_count"] - 1
    for locus_index, tree in enumerate(trees):
        nodes, events = chain.get_genealogy(locus_index)
        topology = tree.first()
        tip_count = tree.num_samples
        nodes["time"] = tree.nodes_time
        nodes["parent"] = topology.parent_array[:-1]
        nodes["left"] = topology.left_child_array[:-1]
        nodes["right"] = topology.right_child_array[:-1]
        events["time"] = nodes["time"][tip_count:]
        events["node"] = range(tip_count, len(nodes))
        events["kind"] = COALESCENCE
    chain.refresh()
    return chain.log_likelihood


def calibrate_data_set(family: DemesFamily, seed: int, **option_overrides: Any) -> CalibrationOutcome:
    """Simulate one data set from the prior, and rank its true values. `option_overrides` inject an error."""
    rng = np.random.default_rng(seed)
    true_values, matrices = _draw_parameters(family, rng)
    demography = build_msprime_demography(matrices, family.epoch_boundaries)
    locus_count = len(family.marker_types)
    if family.has_locus_rates:
        locus_rates = rng.gamma(LOCUS_RATE_SHAPE, 1 / LOCUS_RATE_SHAPE, locus_count)
    else:
        locus_rates = np.ones(locus_count)
    clock_rate = true_values.get("clock", 1)
    loci, trees = [], []
    for locus_index, marker_type in enumerate(family.marker_types):
        rate = locus_rates[locus_index] * true_values.get(f"marker_rate[{marker_type}]", 1)
        locus, tree = simulate_locus(family, marker_type, demography, clock_rate, rate, rng)
        loci.append(replace(locus, name=str(locus_index)))
        trees.append(tree)
    options = family.build_options() | option_overrides
    analysis = DemesAnalysis((Path("simulated"),), seed=seed, ess=TARGET_ESS, **options)
    model = DemesModel(analysis, Loci(tuple(POPULATION_NAMES[: len(matrices[0])]), tuple(loci)))
    draws, is_from_rounds = sample_posterior(model, analysis)
    traces = dict(
        zip(model.parameter_names, np.moveaxis(model.compute_parameter_values(draws), -1, 0), strict=True)
    )
    traces["log likelihood"] = draws["log_likelihood"]
    true_values["log likelihood"] = _compute_true_log_likelihood(model, true_values, locus_rates, trees)
    if family.has_locus_rates:
        traces["locus rate"] = draws["locus_rates"][..., 0]
        true_values["locus rate"] = locus_rates[0]
    ranks = {name: rank_true_value(value, traces[name], rng) for name, value in true_values.items()}
    return CalibrationOutcome(ranks, is_fallback=family.sampling == "rounds" and not is_from_rounds)
