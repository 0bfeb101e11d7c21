"""Text descriptions of a parameter layout, and its values under MrBayes' column names."""

import re

import numpy as np

from phydeme.data.alignment import Alignment
from phydeme.jit.array_types import Floats
from phydeme.mcmc.model import ModelSummary
from phydeme.phylo_likelihood.parameters import ALPHA, PINVAR, RATES, ROLES
from phydeme.trees.model.model_choice import RATE_CLASSES, compute_submodel_probabilities
from phydeme.trees.model.parameter_layout import LinkedParameter, ParameterLayout
from phydeme.trees.model.partitions import Subset

_AMINO_ACID_NAMES = "Ala Arg Asn Asp Cys Gln Glu Gly His Ile Leu Lys Met Phe Pro Ser Thr Trp Tyr Val"
MAX_DISPLAYED_SUBMODEL_COUNT = 4


def _describe_dirichlet(concentrations: tuple[float, ...]) -> str:
    if set(concentrations) == {1}:
        return "flat Dirichlet"
    return f"Dirichlet({','.join(f'{value:g}' for value in concentrations)})"


def _describe_parameter_prior(parameter: LinkedParameter) -> str:
    priors = parameter.model.priors
    if parameter.role == ALPHA:
        return f"{priors.alpha} on alpha"
    if parameter.role == PINVAR:
        return "uniform({:g},{:g}) on pinvar".format(*priors.pinvar)
    if parameter.role == RATES:
        has_rate_classes = parameter.model.family == "MIXED" or len(parameter.model.free_parameter_names) < 6
        return f"{_describe_dirichlet(priors.rates)} on the {'rate classes' if has_rate_classes else 'rates'}"
    return f"{_describe_dirichlet(priors.frequencies)} on the frequencies"


def _describe_subset_model(subset: Subset) -> str:
    description = re.sub(r"\{[^}]{100,}\}", "{...}", subset.spec)
    ordered_site_count = sum(
        part.patterns.counts.sum() for part in subset.parts if part.model.family == "ORDERED"
    )
    if ordered_site_count:
        description += f", {ordered_site_count:,} ordered"
    if subset.dropped_site_count:
        description += f", leaving out {subset.dropped_site_count:,} that are not {subset.model.coding}"
    return description


def _describe_data(layout: ParameterLayout, alignment: Alignment, is_prior_only: bool) -> str:
    included_site_count = sum(len(subset.sites) for subset in layout.subsets)
    site_text = f"{included_site_count:,}"
    if included_site_count < alignment.site_count:
        site_text += f" of {alignment.site_count:,}"
    pattern_count = sum(len(part.patterns.counts) for part in layout.parts)
    pattern_text = "ignored (--prior-only)" if is_prior_only else f"{pattern_count:,} patterns"
    return f"Data: {len(alignment.taxa):,} taxa, {site_text} sites, {pattern_text}"


def _describe_linked_parameters(layout: ParameterLayout) -> str:
    groups = [("branch lengths", length_set.subsets) for length_set in layout.length_sets]
    groups += [(ROLES[parameter.role], parameter.subsets) for parameter in layout.parameters]
    groups += [("submodel", subsets) for subsets in layout.submodel_groups]
    linked_names = [f"{name} {layout.format_suffix(subsets)}" for name, subsets in groups if len(subsets) > 1]
    return f"Linked: {'; '.join(linked_names) or 'only the topology'}"


def describe_parameter_layout(
    layout: ParameterLayout, alignment: Alignment, is_prior_only: bool, topology_prior_text: str
) -> list[str]:
    """Return the setup lines that describe the data, the substitution models and the priors."""
    data_line = _describe_data(layout, alignment, is_prior_only)
    priors = [
        topology_prior_text,
        *(str(length_set.subsets[0].branch_prior) for length_set in layout.length_sets),
    ]
    priors += [_describe_parameter_prior(parameter) for parameter in layout.parameters]
    if layout.submodel_groups:
        priors.append("all submodels equally likely")
    if not layout.is_partitioned:
        model_line = f"Model: {_describe_subset_model(layout.subsets[0])}"
        return [data_line, model_line, f"Priors: {'; '.join(priors)}"]
    partition_lines = [
        f"Partition {subset.number}, {subset.name}: {len(subset.sites):,} {subset.kind.label} sites, "
        f"{_describe_subset_model(subset)}"
        for subset in layout.subsets
    ]
    for length_set in layout.length_sets:
        if length_set.multiplier_subsets:
            prior = _describe_dirichlet(
                tuple(subset.multiplier_prior for subset in length_set.multiplier_subsets)
            )
            priors.append(
                f"{prior} on the rate multipliers {layout.format_suffix(length_set.multiplier_subsets)}"
            )
    return [
        data_line,
        *partition_lines,
        _describe_linked_parameters(layout),
        f"Priors: {'; '.join(dict.fromkeys(priors))}",
    ]


def compute_mrbayes_columns(layout: ParameterLayout, coordinates: Floats) -> dict[str, Floats]:
    """Return parameter values and submodel indices, keyed by their column names in MrBayes' `.p` files."""
    column_names = ["TL" + layout.format_suffix(length_set.subsets) for length_set in layout.length_sets]
    for parameter in layout.parameters:
        names = [
            re.sub(r"rate\[(.)(.)\]", r"r(\1<->\2)", name) for name in parameter.model.free_parameter_names
        ]
        names = [re.sub(r"freq\[(.)\]", r"pi(\1)", name) for name in names]
        if len(names) == 20:
            names = [f"pi({name})" for name in _AMINO_ACID_NAMES.split()]
        column_names += [name + layout.format_suffix(parameter.subsets) for name in names]
    column_names += [name.replace("multiplier", "m") for name in layout.names[len(column_names) :]]
    values_by_column = dict(
        zip(column_names, np.moveaxis(layout.compute_values(coordinates), -1, 0), strict=True)
    )
    for group_index, subsets in enumerate(layout.submodel_groups):
        submodel_indices = coordinates[..., group_index]
        suffix = layout.format_suffix(subsets)
        if subsets[0].model.family == "MIXED":
            rate_class_counts = RATE_CLASSES.max(axis=1)[submodel_indices.astype(int)] + 1.0
            values_by_column[f"gtrsubmodel{suffix}"] = submodel_indices
            values_by_column[f"k_revmat{suffix}"] = rate_class_counts
        else:
            values_by_column[f"aamodel{suffix}"] = submodel_indices
    return values_by_column


def add_submodel_summary(layout: ParameterLayout, coordinates: Floats, model_summary: ModelSummary) -> None:
    """Add the posterior probabilities of the sampled submodels to `model_summary`."""
    for group_index, subsets in enumerate(layout.submodel_groups):
        family = subsets[0].model.family
        name = ("rate_classes" if family == "MIXED" else "matrix") + layout.format_suffix(subsets)
        probabilities = compute_submodel_probabilities(family, coordinates[..., group_index])
        model_summary.summary.setdefault("submodels", {})[name] = probabilities
        ranking_text = ", ".join(
            f"{submodel} {probability:.3f}"
            for submodel, probability in list(probabilities.items())[:MAX_DISPLAYED_SUBMODEL_COUNT]
        )
        model_summary.lines.append(f"Most probable {name.replace('_', ' ')}: {ranking_text}.")
