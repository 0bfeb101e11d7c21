"""Data simulated under the structured coalescent, with the true values."""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from phydeme.coalescent.arrays import CURRENT
from phydeme.coalescent.chain.coalescent_chain import CoalescentChain
from phydeme.coalescent.genealogy.events import MIGRATION
from phydeme.coalescent.model.demography import NULL_DEME
from phydeme.coalescent.model.epochs import validate_epoch_count
from phydeme.coalescent.model.markers import MARKER_CLASSES, LocusSpec, create_empty_patterns
from phydeme.coalescent.model.migration_model import MigrationModel, Parameter
from phydeme.coalescent.model.model_spec import CoalescentModelSpec
from phydeme.coalescent.model.quantities import evaluate_quantities, list_quantities
from phydeme.coalescent.summary.genealogy_export import build_event_tree
from phydeme.config.coalescent_options import DemesSimulation
from phydeme.config.coalescent_simulation_settings import (
    CoalescentSimulationSettings,
    parse_simulation_settings,
)
from phydeme.config.priors import Prior
from phydeme.data.alignment import Alignment
from phydeme.data.loci import MICROSATELLITE, SEQUENCE, Alleles, Loci, Locus
from phydeme.data.tree import Tree
from phydeme.errors import InputError
from phydeme.formats.migrate.infile_output import format_dates, format_infile
from phydeme.jit.array_types import Floats
from phydeme.mcmc.random import derive_child_seed
from phydeme.phylo_likelihood.fixed_tree import create_process
from phydeme.phylo_likelihood.parameters import compute_reported_values, draw_coordinates
from phydeme.phylo_likelihood.simulate import simulate_masks

MIN_REPEAT_COUNT = 10  # of the shortest simulated microsatellite allele


def _build_simulation_spec(settings: CoalescentSimulationSettings) -> CoalescentModelSpec:
    validate_epoch_count("--epochs", len(settings.boundaries) + 1)
    parameters = tuple(
        Parameter("theta" if i == j else "M", ((i, j),), Prior("fixed", value, value), True, epoch_index)
        for (i, j), epoch_index, value in settings.parameter_values
    )
    migration_model = MigrationModel(settings.populations, parameters, settings.boundaries)
    demes = np.repeat(np.arange(len(settings.populations)), settings.sample_counts)
    migration_model.require_common_ancestor(np.unique(demes).tolist())
    individual_indices = (np.arange(len(demes)) - np.searchsorted(demes, demes)) // settings.ploidy
    sample_names = tuple(
        f"{settings.populations[deme]}{index + 1}"
        for deme, index in zip(demes, individual_indices, strict=True)
    )
    loci = tuple(
        LocusSpec(
            f"locus{index + 1}",
            sample_names,
            demes,
            settings.ages[individual_indices % len(settings.ages)],
            settings.site_count,
            create_empty_patterns(len(demes)),
            settings.model.substitution_model,
            float(settings.inheritance[index]),
            float(settings.locus_rates[index]),
            settings.marker,
            settings.model.name,
        )
        for index in range(len(settings.locus_rates))
    )
    return CoalescentModelSpec(migration_model, loci, diversity=1.0)


def _evolve_alleles(tree: Tree, locus: LocusSpec, rng: np.random.Generator) -> Alleles:
    branch_lengths = np.nan_to_num(tree.lengths)
    net_steps = rng.poisson(branch_lengths / 2) - rng.poisson(branch_lengths / 2).astype(float)
    node_values = np.full(len(branch_lengths), rng.random() - 0.5)
    has_mutation = rng.exponential(size=len(branch_lengths)) < branch_lengths
    for node in reversed(range(len(node_values) - 1)):
        parent_value = node_values[tree.parents[node]]
        if locus.marker == MICROSATELLITE:
            node_values[node] = parent_value + net_steps[node]
        elif has_mutation[node]:
            node_values[node] = node + 1
        else:
            node_values[node] = parent_value
    alleles = node_values[: len(tree.taxa)].round()
    if locus.marker == MICROSATELLITE:
        return Alleles(tree.taxa, (alleles - alleles.min() + MIN_REPEAT_COUNT).astype(np.int32))
    return Alleles(tree.taxa, np.unique(alleles, return_inverse=True)[1].astype(np.int32))


def _evolve_bases(
    tree: Tree, locus: LocusSpec, coordinates: Floats, rng: np.random.Generator
) -> Alignment | None:
    """Return None for an invariant unlinked SNP. Linked SNPs are drawn until the site count is reached."""
    process = create_process(locus.model, coordinates)
    category_count = locus.model.category_count
    if locus.marker == SEQUENCE:
        return Alignment(tree.taxa, simulate_masks(tree, process, category_count, locus.site_count, rng))
    variable_masks = np.zeros((len(tree.taxa), 0), np.uint8)
    while variable_masks.shape[1] < locus.site_count:
        masks = simulate_masks(tree, process, category_count, 1 if locus.site_count == 1 else 10_000, rng)
        variable_masks = np.append(variable_masks, masks[:, (masks != masks[0]).any(axis=0)], axis=1)
        if locus.site_count == 1 and not variable_masks.size:
            return None
    return Alignment(tree.taxa, variable_masks[:, : locus.site_count])


def _simulate_locus(
    chain: CoalescentChain, locus_index: int, rng: np.random.Generator
) -> tuple[Locus, dict[str, Any]] | None:
    """Return the data and true values on the current genealogy, or None for an invariant unlinked SNP."""
    locus = chain.spec.loci[locus_index]
    nodes, events = chain.get_genealogy(locus_index)
    is_migration = events["kind"] == MIGRATION
    tree, _ = build_event_tree(
        locus.samples, locus.demes, locus.times.tolist(), nodes["parent"], events[~is_migration]
    )
    tree.lengths[:] *= locus.rate
    coordinates = draw_coordinates(locus.model, rng)
    data: Alignment | Alleles | None
    if MARKER_CLASSES[locus.marker] == SEQUENCE:
        data = _evolve_bases(tree, locus, coordinates, rng)
    else:
        data = _evolve_alleles(tree, locus, rng)
    if data is None:
        return None
    true_values = {
        "inheritance": locus.inheritance,
        "locus_rate": locus.rate,
        "root_time": float(events["time"][-1]),
        "migrations": int(is_migration.sum()),
        **dict(
            zip(
                locus.model.free_parameter_names,
                compute_reported_values(locus.model, coordinates).tolist(),
                strict=True,
            )
        ),
    }
    model_name = locus.model_name if locus.marker == MICROSATELLITE else None
    ages = locus.times if locus.times.any() else None
    return Locus(
        locus.name, data, locus.demes.astype(np.int32), locus.marker, model_name, ages=ages
    ), true_values


def _merge_into_genotypes(locus: Locus) -> Locus:
    """Merge each two rows of an alignment into IUPAC codes. An infile already lists alleles in pairs."""
    data = locus.alignment
    if isinstance(data, Alleles):
        return locus
    genotypes = Alignment(data.taxa[::2], data.masks[::2] | data.masks[1::2])
    ages = None if locus.ages is None else locus.ages[::2]
    return replace(locus, alignment=genotypes, populations=locus.populations[::2], ages=ages)


def simulate_demes(options: DemesSimulation) -> dict[str, str]:
    """Return the text of the infile, truth.json and, if samples have ages, the date file, by file name."""
    spec = _build_simulation_spec(parse_simulation_settings(options, NULL_DEME))
    youngest_age = min(locus.times.min() for locus in spec.loci)
    if spec.migration_model.boundaries and youngest_age > 0:
        raise InputError(
            "--epochs needs a sample of age 0, since times in a date file count from the youngest sample. "
            "Subtract the youngest age from both --ages and --epochs."
        )
    # The initial state of a chain with no data and fixed parameters is a draw from the coalescent.
    chain = CoalescentChain(spec, derive_child_seed(np.random.SeedSequence(options.seed), 0))
    rng = np.random.default_rng(derive_child_seed(np.random.SeedSequence(options.seed), 1))
    results = [_simulate_locus(chain, index, rng) for index in range(options.loci)]
    while None in results:
        chain.draw_genealogies()
        results = [result or _simulate_locus(chain, index, rng) for index, result in enumerate(results)]
    loci, locus_values = zip(*filter(None, results), strict=True)
    quantities = list_quantities(spec.migration_model)
    values = evaluate_quantities(quantities, chain.population_parameters.values[CURRENT]).tolist()
    true_values = {
        "seed": options.seed,
        "model": spec.loci[0].model_name,
        "parameters": {quantity.name: value for quantity, value in zip(quantities, values, strict=True)},
        "loci": dict(zip((locus.name for locus in loci), locus_values, strict=True)),
    }
    if options.ploidy == 2:
        loci = tuple(map(_merge_into_genotypes, loci))
    data = Loci(spec.migration_model.populations, loci)
    files = {"infile": format_infile(data), "truth.json": json.dumps(true_values, indent=1) + "\n"}
    if spec.loci[0].times.any():
        files["dates"] = format_dates(data)
    return files
