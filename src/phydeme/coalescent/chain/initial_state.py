"""The arrays of a new chain, at an overdispersed starting point."""

import math

import numpy as np
from scipy import special

from phydeme.coalescent.arrays import CURRENT, GenealogyArrays, PopulationParameters
from phydeme.coalescent.genealogy.events import EVENT, HEADER, LOCUS, NODE
from phydeme.coalescent.model.conditionals import PARAMETER
from phydeme.coalescent.model.demography import EPOCH, STATISTIC, compute_series_shape
from phydeme.coalescent.model.markers import LocusSpec, count_bases, count_variable_sites
from phydeme.coalescent.model.migration_model import (
    PARAMETER_KINDS,
    MigrationModel,
    Parameter,
    compute_default_median,
)
from phydeme.coalescent.model.model_spec import CoalescentModelSpec
from phydeme.coalescent.model.smoothing import FAMILIES, LINK
from phydeme.config.priors import Prior
from phydeme.jit.array_types import Floats, Records
from phydeme.phylo_likelihood.parameters import count_role_coordinates


def _compute_initial_coordinates(locus: LocusSpec) -> tuple[Floats, Floats]:
    """Return the substitution model's initial coordinates, and their approximate posterior SDs."""
    role_sizes = count_role_coordinates(locus.model)
    exchange_count, frequency_count = role_sizes[0], role_sizes[1]
    base_totals = count_bases(locus.patterns) @ locus.patterns.counts + 1.0
    coordinates = np.zeros(sum(role_sizes))
    coordinates[exchange_count:][:frequency_count] = np.log(base_totals[:frequency_count] / base_totals[-1])
    variable_site_count, site_count = count_variable_sites(locus.patterns), locus.patterns.counts.sum()
    variances = [
        (3 + exchange_count) / (variable_site_count + 1),
        5 / (site_count + 2),
        1 / (1 + variable_site_count / 50),
        2 / (1 + variable_site_count / 50),
    ]
    return coordinates, np.sqrt(np.repeat(variances, role_sizes))


def create_genealogy_arrays(spec: CoalescentModelSpec) -> GenealogyArrays:
    """Create the genealogy arrays with the tips initialized, but without topologies or node times."""
    locus_count = len(spec.loci)
    loci = np.zeros(locus_count, LOCUS)
    headers = np.zeros((2, locus_count), HEADER)
    loci["tip_count"] = [len(locus.samples) for locus in spec.loci]
    node_counts = 2 * loci["tip_count"] - 1
    loci["node_offset"] = np.cumsum(node_counts) - node_counts
    nodes = np.zeros((2, node_counts.sum()), NODE)
    for locus_index, (locus, record) in enumerate(zip(spec.loci, loci, strict=True)):
        coordinates, standard_deviations = _compute_initial_coordinates(locus)
        record["inheritance"] = locus.inheritance
        record["free_coordinate_count"] = len(coordinates)
        record["coordinates"][: len(coordinates)] = coordinates
        record["coordinate_scales"][: len(coordinates)] = standard_deviations
        headers["rate"][:, locus_index] = (
            spec.rate_prior.compute_quantile(0.5) if spec.rate_prior else locus.rate
        )
        locus_nodes = nodes[CURRENT, record["node_offset"] :][: node_counts[locus_index]]
        tip_count = record["tip_count"]
        locus_nodes["deme"][:tip_count] = locus.demes
        locus_nodes["buffer_index"] = np.append(
            np.arange(tip_count), tip_count + 2 * np.arange(tip_count - 1)
        )
        locus_nodes["matrix_index"] = 2 * np.arange(len(locus_nodes))
    events = np.zeros((2, locus_count, _compute_initial_capacity(node_counts.max())), EVENT)
    statistics = np.zeros((2, locus_count, *spec.migration_model.create_matrix_entries().shape), STATISTIC)
    return GenealogyArrays(loci, headers, nodes, events, statistics)


def compute_genealogy_bytes(spec: CoalescentModelSpec) -> int:
    """Compute the initial size of the genealogy arrays. The event buffers grow with the migration count."""
    node_counts = [2 * len(locus.samples) - 1 for locus in spec.loci]
    event_bytes = _compute_initial_capacity(max(node_counts)) * EVENT.itemsize
    statistic_bytes = spec.migration_model.create_matrix_entries().size * STATISTIC.itemsize
    locus_bytes = LOCUS.itemsize + 2 * (HEADER.itemsize + event_bytes + statistic_bytes)
    return len(node_counts) * locus_bytes + 2 * sum(node_counts) * NODE.itemsize


def _compute_initial_capacity(node_count: int) -> int:
    return 2 * node_count + 32


def create_smoothing_links(migration_model: MigrationModel) -> Records:
    """Create a LINK record for each parameter, which refers to its values in the adjacent epochs."""
    parameters = migration_model.parameters
    links = np.zeros(len(parameters), LINK)
    links["recent_index"] = links["older_index"] = links["correlation_index"] = -1
    links["weight"] = 1
    correlation_indices = {
        parameter.label: index for index, parameter in enumerate(parameters) if parameter.kind == "smoothing"
    }
    for index, (link, parameter) in enumerate(zip(links, parameters, strict=True)):
        if parameter.epoch_index is not None and parameter.smoothing_label in correlation_indices:
            prior, prior_record = parameter.prior, parameter.prior.create_record()[0]
            link["recent_index"] = index - 1 if parameter.epoch_index else -1
            link["older_index"] = index + 1 if parameter.epoch_index < len(migration_model.boundaries) else -1
            link["correlation_index"] = correlation_indices[parameter.smoothing_label]
            link["family"] = FAMILIES.index(prior.kind)
            link["first_parameter"], link["second_parameter"] = prior.first_parameter, prior.second_parameter
            link["low"], link["high"] = prior_record["low"], prior_record["high"]
    return links


def compute_prior_draw(migration_model: MigrationModel, probabilities: Floats) -> Floats:
    """Transform `probabilities`, one uniform random number per parameter, into a draw from the prior."""
    priors = [parameter.prior for parameter in migration_model.parameters]
    values = np.array(
        [
            float(prior.compute_quantile(probability))
            for prior, probability in zip(priors, probabilities, strict=True)
        ]
    )
    if migration_model.boundaries:
        scores = special.ndtri(probabilities)
        link_indices = create_smoothing_links(migration_model)[["recent_index", "correlation_index"]].tolist()
        for index, (recent_index, correlation_index) in enumerate(link_indices):
            if recent_index >= 0:
                correlation = values[correlation_index]
                innovation = math.sqrt(1 - correlation**2) * scores[index]
                scores[index] = correlation * scores[recent_index] + innovation
                values[index] = priors[index].compute_quantile(special.ndtr(scores[index]))
    return np.maximum(values, 1e-99)


def _draw_initial_value(parameter: Parameter, spec: CoalescentModelSpec, rng: np.random.Generator) -> float:
    """Draw a value on the scale of the data, clipped to the interior of the prior."""
    median = (
        compute_default_median(parameter.kind, spec.diversity)
        if parameter.matrix_entries
        else parameter.prior.compute_quantile(0.5)
    )
    if parameter.kind == "clock":  # avoid initial tip times that exceed the expected root time
        median = min(median, spec.diversity / max(1, *(locus.times.max() for locus in spec.loci)))
    value = median * rng.lognormal(sigma=0.7)
    lower_bound, upper_bound = parameter.prior.compute_quantile(rng.uniform([0.001, 0.7], [0.01, 0.99]))
    return max(float(np.clip(value, lower_bound, upper_bound)), 1e-99)


def create_population_parameters(spec: CoalescentModelSpec, rng: np.random.Generator) -> PopulationParameters:
    """Create the parameter arrays with random initial values. A free parameter starts constant in time."""
    migration_model = spec.migration_model
    matrix_entries = migration_model.create_matrix_entries()
    records = np.zeros(len(migration_model.parameters), PARAMETER)
    values = np.zeros((2, len(migration_model.parameters)))
    for index, (record, parameter) in enumerate(zip(records, migration_model.parameters, strict=True)):
        record["is_free"] = parameter.is_free
        record["role"], record["dimension"] = PARAMETER_KINDS[parameter.kind]
        if parameter.epoch_index and parameter.is_free:
            values[:, index] = values[0, index - 1]
        else:
            values[:, index] = _draw_initial_value(parameter, spec, rng)
    priors = [
        *(parameter.prior for parameter in migration_model.parameters),
        spec.rate_prior or Prior("fixed", 1, 1),
    ]
    epochs = np.zeros((2, len(matrix_entries)), EPOCH)
    epochs["end"] = *migration_model.boundaries, math.inf
    return PopulationParameters(
        np.zeros(4, np.uint64),
        values,
        records,
        np.concatenate([prior.create_record() for prior in priors]),
        create_smoothing_links(migration_model),
        matrix_entries,
        np.zeros(matrix_entries.shape, STATISTIC),
        epochs,
        np.zeros((2, *matrix_entries.shape)),
        np.zeros((2, len(matrix_entries), *compute_series_shape(matrix_entries.shape[1]))),
    )
