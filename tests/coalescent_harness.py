"""Small model specs for the structured coalescent, and oracles that share no code with its kernels."""

from dataclasses import replace
from pathlib import Path

import msprime
import numpy as np

from phydeme.coalescent.arrays import CURRENT
from phydeme.coalescent.chain.coalescent_chain import Tuning
from phydeme.coalescent.genealogy.events import COALESCENCE, MIGRATION
from phydeme.coalescent.model.migration_model import MigrationModel, Parameter
from phydeme.coalescent.model.model_spec import build_model_spec
from phydeme.coalescent.moves.table import MOVE_TABLE, MoveSpec
from phydeme.config.coalescent_options import DemesAnalysis
from phydeme.config.priors import Prior
from phydeme.data.alignment import Alignment
from phydeme.data.loci import Alleles, Loci, Locus
from phydeme.mcmc.moves import create_move_records, get_move
from validation.demes import build_msprime_demography


def create_sequence_loci(populations, *locus_texts):
    """Create loci from texts such as "A:ACGT B:ACGA", which give each sample's population and sequence."""
    loci = []
    for locus_number, text in enumerate(locus_texts, 1):
        population_names, sequences = zip(*(token.split(":") for token in text.split()), strict=True)
        masks = np.array(
            [["-ACMGRSVTWYHKDBN".index(base) for base in sequence] for sequence in sequences], np.uint8
        )
        alignment = Alignment(tuple(f"s{index}" for index in range(len(sequences))), masks)
        population_indices = np.array([populations.index(name) for name in population_names], np.int32)
        loci.append(Locus(str(locus_number), alignment, population_indices))
    return Loci(tuple(populations), tuple(loci))


def create_allele_locus(marker, text, name="1"):
    """Create a locus from a `text` such as "A:10 B:12", whose populations are A, B and C."""
    population_names, values = zip(*(token.split(":") for token in text.split()), strict=True)
    alleles = Alleles(tuple(f"s{index}" for index in range(len(values))), np.array(values, np.int32))
    population_indices = np.array(["ABC".index(population) for population in population_names], np.int32)
    return Locus(name, alleles, population_indices, marker)


def create_demes_analysis(**options):
    return DemesAnalysis((Path("infile"),), **options)


def create_model_spec(data, sample_times=None, copy_count=1, **options):
    spec = build_model_spec(create_demes_analysis(**options), data)
    loci = spec.loci
    if sample_times is not None:
        loci = [locus._replace(times=np.array(sample_times)) for locus in loci]
    return replace(spec, loci=tuple(loci) * copy_count)


def fix_epoch_matrices(spec, boundaries, matrices):
    """Return `spec` with a fixed matrix for each epoch, which has theta on its diagonal and M elsewhere."""
    parameters = (
        Parameter(
            "theta" if row == column else "M",
            ((row, column),),
            Prior("fixed", value, value),
            True,
            epoch_index,
        )
        for (epoch_index, row, column), value in np.ndenumerate(np.array(matrices, float))
        if value
    )
    return replace(
        spec, migration_model=MigrationModel(spec.migration_model.populations, tuple(parameters), boundaries)
    )


def create_default_tuning(spec):
    return Tuning(create_move_records(MOVE_TABLE, MoveSpec(spec)))


def create_restricted_tuning(spec, **weights):
    """Create a tuning in which every move that is not in `weights` has weight 0."""
    tuning = create_default_tuning(spec)
    tuning.moves["weight"] = 0
    for name, weight in weights.items():
        get_move(tuning.moves, name)["weight"] = weight
    return tuning


def compute_features(chain):
    """Compute each locus' root time, total length, and event counts by kind and epoch."""
    statistics = chain.genealogies.statistics[CURRENT]
    event_counts = chain.genealogies.headers["event_count"][CURRENT]
    locus_count = len(event_counts)
    root_times = chain.genealogies.events["time"][CURRENT, np.arange(locus_count), event_counts - 1]
    demes = np.arange(statistics.shape[2])
    total_lengths = statistics["exposure"][:, :, demes, demes - 1].sum(axis=(1, 2))
    return np.column_stack([root_times, total_lengths, statistics["events"].reshape(locus_count, -1)])


def simulate_msprime_features(matrices, demes, sample_times, inheritance, replicate_count, boundaries=()):
    """Simulate the columns of `compute_features` with msprime, one row per replicate."""
    deme_count = np.shape(matrices)[-1]
    demography = build_msprime_demography(
        np.reshape(matrices, (-1, deme_count, deme_count)).astype(float), boundaries, inheritance
    )
    samples = [msprime.SampleSet(1, int(deme), time) for deme, time in zip(demes, sample_times, strict=True)]
    rows = []
    for ancestry in msprime.sim_ancestry(
        samples,
        demography=demography,
        ploidy=1,
        record_migrations=True,
        num_replicates=replicate_count,
        random_seed=1,
    ):
        node_times = ancestry.nodes_time
        coalescence_entries = ancestry.nodes_population[len(samples) :] * (deme_count + 1)
        migration_entries = ancestry.migrations_source * deme_count + ancestry.migrations_dest
        event_times = np.append(node_times[len(samples) :], ancestry.migrations_time)
        epoch_offsets = deme_count**2 * np.searchsorted(boundaries, event_times)
        entry_indices = np.append(coalescence_entries, migration_entries) + epoch_offsets
        total_length = (node_times[ancestry.edges_parent] - node_times[ancestry.edges_child]).sum()
        rows.append(
            [node_times.max(), total_length, *np.bincount(entry_indices, minlength=np.size(matrices))]
        )
    return np.array(rows)


def compute_max_z_score(first_sample, second_sample):
    """Compute the maximum difference between the two samples' column means, in standard errors."""
    standard_errors = np.sqrt(
        first_sample.var(axis=0) / len(first_sample) + second_sample.var(axis=0) / len(second_sample)
    )
    differences = np.abs(first_sample.mean(axis=0) - second_sample.mean(axis=0))
    return (differences / np.maximum(standard_errors, 1e-300)).max()


def compute_reference_log_density(nodes, events, matrices, inheritance, boundaries=()):
    """Compute a genealogy's log density by tracking each lineage, and assert that `events` match `nodes`."""
    matrices = np.array(matrices, float)
    tip_count = (len(nodes) + 1) // 2
    lineage_demes = {tip: nodes["deme"][tip] for tip in range(tip_count) if nodes["time"][tip] == 0}
    log_density = previous_time = 0.0
    boundary_events = [(time, 0, None, 0, 0) for time in boundaries if time < events["time"][-1]]
    assert (np.diff(events["time"]) >= 0).all()
    sorted_events = sorted(events.tolist() + boundary_events, key=lambda event: event[0])
    for time, node, kind, source_deme, destination_deme in sorted_events:
        matrix = matrices[np.searchsorted(boundaries, time)]
        thetas = np.diag(matrix) * inheritance
        migration_rates = matrix - np.diag(np.diag(matrix))
        lineage_counts = np.bincount(list(lineage_demes.values()), minlength=len(matrix))
        deme_rates = lineage_counts * (lineage_counts - 1) / thetas + lineage_counts * migration_rates.sum(
            axis=1
        )
        log_density -= (time - previous_time) * deme_rates.sum()
        previous_time = time
        if kind is None:
            continue
        if kind == MIGRATION:
            assert lineage_demes[node] == source_deme
            lineage_demes[node] = destination_deme
            log_density += np.log(migration_rates[source_deme, destination_deme])
            continue
        assert nodes["time"][node] == time
        lineage_demes[node] = nodes["deme"][node]
        if kind == COALESCENCE:
            for child in nodes["left"][node], nodes["right"][node]:
                assert nodes["parent"][child] == node
                assert lineage_demes.pop(child) == lineage_demes[node] == source_deme
            log_density += np.log(2 / thetas[source_deme])
    assert [nodes["parent"][node] for node in lineage_demes] == [-1]
    return log_density
