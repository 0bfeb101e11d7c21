"""The form of a migration model, by which `model_selection.nesting` tests whether models are nested.

The frame is a digest that is compared with those in existing summary.json files. The digested text is
therefore a stored format: its labels are literals, and must not follow the names in Python.
"""

import hashlib
from typing import Any

import numpy as np

from phydeme.coalescent.model.markers import LocusSpec
from phydeme.coalescent.model.model_spec import CoalescentModelSpec
from phydeme.config.priors import Prior
from phydeme.config.substitution_model import SubstitutionModel
from phydeme.model_selection.nesting import BOUNDARY, format_fixed_label


def serialize_prior(prior: Prior) -> str:
    return (
        f"Prior(kind={prior.kind!r}, first={prior.first_parameter!r}, second={prior.second_parameter!r}, "
        f"low={prior.low!r}, high={prior.high!r})"
    )


def serialize_substitution_model(model: SubstitutionModel) -> str:
    priors = model.priors
    return (
        f"SubstitutionModel(family={model.family!r}, rates={model.rates!r}, "
        f"frequencies={model.frequencies!r}, empirical={model.has_empirical_frequencies!r}, "
        f"categories={model.category_count!r}, "
        f"alpha={model.alpha!r}, pinvar={model.pinvar!r}, states={model.state_count!r}, "
        f"exchange={model.exchangeabilities!r}, coding={model.coding!r}, "
        f"priors=ModelPriors(rates={priors.rates!r}, frequencies={priors.frequencies!r}, "
        f"alpha={serialize_prior(priors.alpha)}, pinvar={priors.pinvar!r}))"
    )


def _describe_locus(locus: LocusSpec, populations: tuple[str, ...]) -> tuple[Any, ...]:
    assignments = sorted(zip(locus.samples, np.array(populations)[locus.demes].tolist(), strict=True))
    description = (assignments, serialize_substitution_model(locus.model), locus.inheritance, locus.rate)
    if len(locus.alleles) or locus.times.any():
        sample_times = ", ".join(f"np.float64({time!r})" for time in sorted(locus.times.tolist()))
        return (*description, f"{locus.model_name} [{sample_times}]")
    return description


def _compute_frame_digest(spec: CoalescentModelSpec) -> str:
    migration_model = spec.migration_model
    loci = sorted(_describe_locus(locus, migration_model.populations) for locus in spec.loci)
    error_rates = spec.error_rates if any(spec.error_rates) else None
    arrays = (spec.site_classes, migration_model.distances, error_rates)
    items = [
        repr(loci),
        repr(str(spec.rate_prior)),
        *(repr(np.asarray(array).tolist()) for array in arrays if array is not None),
        *(
            serialize_prior(parameter.prior)
            for parameter in migration_model.parameters
            if not parameter.matrix_entries
        ),
    ]
    return hashlib.sha256(f"({', '.join(items)})".encode()).hexdigest()[:16]


def build_nesting_form(spec: CoalescentModelSpec) -> dict[str, Any]:
    """Two models can be nested only if their sample assignments and locus models are equal."""
    migration_model = spec.migration_model
    constraints = {}
    for (i, j), parameter_index in np.ndenumerate(migration_model.create_matrix_entries()[0]["parameter"]):
        name = migration_model.format_name("theta" if i == j else "M", (i, j))
        # A constraint on M differs from the same constraint on 4Nm, so each entry also records its measure.
        measure_key = f"measure of {name}"
        if parameter_index < 0:
            constraints[name] = BOUNDARY
            constraints[measure_key] = format_fixed_label("M")
            continue
        parameter = migration_model.parameters[parameter_index]
        constraints[name] = (
            f"parameter {parameter_index}"
            if parameter.is_free
            else format_fixed_label(parameter.prior.first_parameter)
        )
        is_unconstrained = parameter.is_free and len(parameter.matrix_entries) == 1
        constraints[measure_key] = (
            f"any for {parameter_index}" if is_unconstrained else format_fixed_label(parameter.kind)
        )
    return {"frame": f"demes {_compute_frame_digest(spec)}", "slots": constraints}
