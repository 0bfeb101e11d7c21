"""A description of the data, model and priors as they were parsed, which is printed before sampling."""

from collections.abc import Sequence

import numpy as np

from phydeme.coalescent.model.epochs import get_mutation_unit
from phydeme.coalescent.model.markers import MARKER_CLASSES, LocusSpec
from phydeme.coalescent.model.migration_model import MigrationModel, Parameter
from phydeme.coalescent.model.model_spec import CoalescentModelSpec
from phydeme.data.loci import SEQUENCE, SNP


def format_parameter_names(migration_model: MigrationModel, parameter: Parameter) -> str:
    """Join the names of the matrix entries that `parameter` sets, abbreviating more than four."""
    names = migration_model.format_names(parameter)
    return " = ".join(names if len(names) <= 4 else [*names[:3], f"{len(names) - 3} more"])


def _format_range(values: Sequence[float]) -> str:
    return f"{min(values):g}" if min(values) == max(values) else f"{min(values):g} to {max(values):g}"


def _format_locus_values(loci: Sequence[LocusSpec], values: Sequence[float]) -> str:
    """Label `values` with locus names, so that the user can verify their positional assignment."""
    if len(set(values)) == 1:
        return f"{values[0]:g} at every locus"
    labels = [f"{locus.name} {value:g}" for locus, value in zip(loci, values, strict=True) if value != 1]
    text = ", ".join(labels[:8])
    if len(labels) > 8:
        text += f" and {len(labels) - 8} more"
    if len(labels) < len(loci):
        text += "; 1 at the others"
    return text


def _describe_marker(marker: str, loci: Sequence[LocusSpec]) -> list[str]:
    noun = "locus" if len(loci) == 1 else "loci"
    site_counts = [locus.site_count for locus in loci]
    if marker == SEQUENCE:
        locus_description = f"{noun} of {_format_range(site_counts)} sites"
    elif marker != SNP:
        locus_description = f"{marker} {noun}"
    elif max(site_counts) > 1:
        locus_description = f"{noun} of {_format_range(site_counts)} linked SNPs"
    else:
        locus_description = "unlinked SNPs"
    model_description = ", ".join(dict.fromkeys(locus.model_name for locus in loci))
    if any(locus.model.free_parameter_names for locus in loci):
        model_description += ", estimated for each locus"
    if marker == SNP:
        model_description += ", given that each site varies"
    lines = [f"{len(loci)} {locus_description}", f"Mutation model: {model_description}"]
    if any(locus.is_brownian_requested for locus in loci):
        lines.append(
            "The exact stepwise model replaces the requested Brownian motion, which approximates it."
        )
    return lines


def _describe_data(spec: CoalescentModelSpec) -> list[str]:
    loci, populations = spec.loci, spec.migration_model.populations
    lines = []
    for marker in dict.fromkeys(locus.marker for locus in loci):
        lines += _describe_marker(marker, [locus for locus in loci if locus.marker == marker])
    sample_counts = np.array([np.bincount(locus.demes, minlength=len(populations)) for locus in loci])
    population_labels = (
        f"{name} ({_format_range(counts.tolist())})"
        for name, counts in zip(populations, sample_counts.T, strict=True)
    )
    lines.append(f"Populations (gene copies a locus): {', '.join(population_labels)}")
    if unphased_count := sum(len(locus.unphased) for locus in loci):
        lines.append(f"Phase is sampled at {unphased_count:,} heterozygous genotypes.")
    if max_age := max(locus.times.max() for locus in loci):
        has_clock = spec.migration_model.parameters[-1].kind == "clock"
        unit = "units of the clock" if has_clock else get_mutation_unit(loci)
        lines.append(f"Samples are up to {max_age:.4g} {unit} old.")
    return lines


def _describe_rates(spec: CoalescentModelSpec) -> list[str]:
    loci = spec.loci
    lines = []
    if spec.site_classes:
        class_labels = (
            f"{rate:.3g} ({proportion:.1%})" for rate, proportion in zip(*spec.site_classes, strict=True)
        )
        lines.append(f"Relative rates of sites: {', '.join(class_labels)}")
    if any(spec.error_rates):
        lines.append(f"Sequencing error: {_format_range(spec.error_rates)} a base")
    if spec.rate_prior:
        lines.append(f"Mutation rates of loci: estimated, each ~ {spec.rate_prior}")
    elif any(locus.rate != 1 for locus in loci):
        lines.append(f"Mutation rates of loci: {_format_locus_values(loci, [locus.rate for locus in loci])}")
    if any(locus.inheritance != 1 for locus in loci):
        scalars = _format_locus_values(loci, [locus.inheritance for locus in loci])
        lines.append(f"Inheritance, which multiplies theta: {scalars}")
    scaled_classes = {
        parameter.label for parameter in spec.migration_model.parameters if parameter.kind == "marker_rate"
    }
    if scaled_classes:
        (reference_class,) = {MARKER_CLASSES[locus.marker] for locus in loci} - scaled_classes
        lines.append(
            f"Theta and M are on the scale of the {reference_class} loci, and marker_rate is relative to "
            "those."
        )
    return lines


def _describe_priors(spec: CoalescentModelSpec) -> list[str]:
    migration_model = spec.migration_model
    lines = ["Parameters and priors (B->A is gene flow from B into A, forward in time):"]
    # A parameter that varies over epochs is listed once, for epoch 0.
    parameters = [parameter for parameter in migration_model.parameters if not parameter.epoch_index]
    names = [
        format_parameter_names(migration_model, parameter._replace(epoch_index=None))
        for parameter in parameters
    ]
    for name, parameter in zip(names, parameters, strict=True):
        line = f"  {name:{max(map(len, names))}} ~ {parameter.prior}"
        if parameter.epoch_index == 0:
            line += " in each epoch"
        if not parameter.is_prior_provided:
            line += ", the default"
        lines.append(line)
    if not all(
        parameter.is_prior_provided for parameter in migration_model.parameters if parameter.matrix_entries
    ):
        markers = {locus.marker for locus in spec.loci}
        is_diversity_estimated = SEQUENCE in markers or SNP not in markers
        source = "the pooled" if is_diversity_estimated else "an assumed"
        lines.append(f"Default priors are scaled to {source} diversity of {spec.diversity:.2g}.")
    return lines


def describe_model_spec(spec: CoalescentModelSpec) -> list[str]:
    lines = [*_describe_data(spec), *spec.notes, *_describe_rates(spec)]
    if spec.migration_model.distances is not None:
        lines.append("M and 4Nm are per unit of distance: lineages migrate at M divided by the distance.")
    if boundaries := spec.migration_model.boundaries:
        times = ", ".join(f"{time:g}" for time in boundaries)
        unit = get_mutation_unit(spec.loci)
        lines.append(f"Epochs 0 (the most recent) to {len(boundaries)} meet at {times} {unit}.")
    return lines + _describe_priors(spec)
