"""Parsing of a partition's priors and links into typed values."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from phydeme.config.branch_prior import BranchPrior
from phydeme.config.options import LINKABLE_PARAMETERS, Partition
from phydeme.config.priors import NON_NEGATIVE, parse_prior
from phydeme.config.substitution_model import MODEL_FAMILIES, ModelPriors, SubstitutionModel
from phydeme.errors import InputError


class LinkOverrides(NamedTuple):
    """The parameters in `--link` and `--unlink`, which take precedence over a partition's `links`."""

    linked_names: Sequence[str]
    unlinked_names: Sequence[str]


def _validate_concentration_count(
    partition: Partition, key: str, concentrations: Sequence[float], expected_count: int
) -> None:
    if len(concentrations) not in (1, expected_count):
        raise InputError(
            f"partition {partition.name}: {key} has {len(concentrations)} values; "
            f"expected 1 or {expected_count}."
        )


def parse_model_priors(partition: Partition, model: SubstitutionModel, max_alpha: float) -> ModelPriors:
    """Parse the priors of `partition`, and validate them for `model`."""
    alpha_prior = parse_prior(partition.alpha_prior, "alpha", NON_NEGATIVE)
    if model.frequencies is None:
        _validate_concentration_count(
            partition, "frequency_prior", partition.frequency_prior, model.state_count
        )
    rate_classes = MODEL_FAMILIES[model.family].rate_classes
    class_count = max(rate_classes) + 1
    rate_prior = {2: partition.kappa_prior, 6: partition.rate_prior}.get(class_count, (1.0,))
    _validate_concentration_count(partition, "kappa_prior or rate_prior", rate_prior, class_count)
    if len(rate_prior) == 6:  # reorder from nucleotide pairs to rate classes
        rate_prior = tuple(rate_prior[rate_classes.index(rate_class)] for rate_class in range(6))
    if alpha_prior.kind == "fixed" or alpha_prior.compute_quantile(0.99) > max_alpha:
        raise InputError(
            f"the prior {alpha_prior} on alpha must be a distribution whose 99% quantile is at most "
            f"{max_alpha:g}."
        )
    if not 0 <= partition.pinvar_prior[0] < partition.pinvar_prior[1] <= 1:
        raise InputError(
            f"the prior on pinvar must have bounds with 0 <= low < high <= 1, not {partition.pinvar_prior}."
        )
    return ModelPriors(rate_prior, partition.frequency_prior, alpha_prior, partition.pinvar_prior)


def parse_link_keys(
    partition: Partition,
    partition_number: int,
    overrides: LinkOverrides,
    model: SubstitutionModel,
    branch_prior: BranchPrior,
) -> dict[str, Hashable]:
    """Return a key for each parameter. Partitions with equal keys have that parameter in common.

    As in MrBayes, parameters are linked only if they have the same link group, type and prior.
    """
    for name in (*overrides.linked_names, *overrides.unlinked_names, *partition.links):
        if name not in LINKABLE_PARAMETERS:
            raise InputError(
                f"'{name}' cannot be linked or unlinked. Choose from {', '.join(LINKABLE_PARAMETERS)}."
            )
    unique_group = -partition_number  # the groups in `partition.links` are non-negative
    groups = dict.fromkeys(LINKABLE_PARAMETERS, unique_group) | {"branches": 0} | dict(partition.links)
    groups |= dict.fromkeys(overrides.linked_names, 0)
    groups |= dict.fromkeys(overrides.unlinked_names, unique_group)
    signatures = {
        "rates": (MODEL_FAMILIES[model.family].rate_classes, model.family == "F84", model.priors.rates),
        "frequencies": (model.kind, model.has_empirical_frequencies, model.priors.frequencies),
        "alpha": (model.kind, model.category_count, model.priors.alpha),
        "pinvar": (model.kind, model.priors.pinvar),
        "matrix": model.family,
        "branches": branch_prior,
    }
    return {name: (groups[name], signature) for name, signature in signatures.items()}


def resolve_multiplier_prior(partition: Partition, overrides: LinkOverrides) -> float:
    """Return the Dirichlet concentration of the rate multiplier, or 0 if the multiplier is fixed at 1."""
    concentration = 0.0 if "multiplier" in overrides.linked_names else partition.multiplier_prior
    if concentration == 0 and "multiplier" in overrides.unlinked_names:
        return 1.0
    return concentration
