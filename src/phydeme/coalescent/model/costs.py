"""Nominal costs of a step, which size the rounds and order the loci. They depend on the model spec alone."""

import math

from phydeme.coalescent.model.markers import STEPWISE
from phydeme.coalescent.model.model_spec import CoalescentModelSpec

MOVE_COST = 0.5  # nominal microseconds of one move on a small locus


def estimate_locus_costs(spec: CoalescentModelSpec) -> list[float]:
    """Estimate the nominal microseconds of a step at each locus."""
    costs = []
    epoch_count = len(spec.migration_model.boundaries) + 1
    for locus in spec.loci:
        tip_count = len(locus.samples)
        vector_count = math.ceil(len(locus.patterns.counts) / 16) * locus.model.category_count
        vector_count += 8 * len(locus.gap_counts)
        if locus.model_name == STEPWISE:
            vector_count += 16
        move_count = tip_count - 1 + len(locus.unphased) / 10
        if locus.is_size_biased:
            move_count += 3 * tip_count
        size_factor = 0.8 + 0.2 * epoch_count + tip_count / 100 + vector_count * math.log2(tip_count) / 80
        costs.append(0.5 + move_count * MOVE_COST * size_factor)
    return costs


def estimate_migration_cost_factor(spec: CoalescentModelSpec) -> float:
    """Estimate the cost factor of a step at the priors' 90% quantiles: moves iterate over every event."""
    migration_model = spec.migration_model
    tip_count = max(len(locus.samples) for locus in spec.loci)
    migration_count = sum(  # of a lineage in a time of theta, summed over populations
        len(parameter.matrix_entries)
        * float(parameter.prior.compute_quantile(0.9))
        * (spec.diversity if parameter.kind == "M" else 1.0)
        for parameter in migration_model.parameters
        if parameter.kind in ("M", "4Nm") and not parameter.epoch_index
    )
    event_count = migration_count / len(migration_model.populations) * (1 + math.log(tip_count))
    return 1 + min(event_count / 150, 1000)
