"""Closed-form marginal priors of the reported parameters, for the report's plots."""

import numpy as np

from phydeme.config.branch_prior import BranchPrior, CompoundDirichlet
from phydeme.config.substitution_model import DNA_FAMILIES
from phydeme.phylo_likelihood.parameters import ALPHA, PINVAR, RATES
from phydeme.trees.model.parameter_layout import LinkedParameter, ParameterLayout

# A prior in option syntax, a `scipy.stats` distribution name followed by its arguments, or None if the
# marginal has no closed form.
MarginalPrior = str | list[str | float] | None


def _compute_tree_length_marginal(prior: BranchPrior, taxon_count: int) -> MarginalPrior:
    if isinstance(prior, CompoundDirichlet):
        return ["gamma", prior.shape, 0, 1 / prior.rate]
    distribution = prior.distribution
    if distribution.kind == "gamma" and distribution.mass == 1:
        branch_count = 2 * taxon_count - 3
        return ["gamma", distribution.first_parameter * branch_count, 0, distribution.second_parameter]
    return None


def _compute_dirichlet_marginals(concentrations: list[float], scales: list[float]) -> list[MarginalPrior]:
    total_concentration = sum(concentrations)
    return [
        ["beta", concentration, total_concentration - concentration, 0, scale]
        for concentration, scale in zip(concentrations, scales, strict=True)
    ]


def _compute_substitution_marginals(parameter: LinkedParameter) -> list[MarginalPrior]:
    priors = parameter.model.priors
    value_count = len(parameter.model.free_parameter_names)
    if parameter.role == ALPHA:
        return [str(priors.alpha)]
    if parameter.role == PINVAR:
        return [["uniform", priors.pinvar[0], priors.pinvar[1] - priors.pinvar[0]]]
    if parameter.role == RATES and parameter.model.family == "MIXED":
        return [None] * value_count
    provided_concentrations = priors.rates if parameter.role == RATES else priors.frequencies
    concentrations = np.resize(provided_concentrations, parameter.coordinate_count + 1).astype(float).tolist()
    if value_count == parameter.coordinate_count:
        # Each kappa is the ratio of one Dirichlet component to the last.
        return [["betaprime", concentration, concentrations[-1]] for concentration in concentrations[:-1]]
    if parameter.role == RATES:  # concentrations are per rate class, but rates are reported per base pair
        class_indices = DNA_FAMILIES[parameter.model.family].rate_classes
        concentrations = [concentrations[class_index] for class_index in class_indices]
    return _compute_dirichlet_marginals(concentrations, [1.0] * value_count)


def compute_marginal_priors(layout: ParameterLayout, taxon_count: int) -> dict[str, MarginalPrior]:
    """Return the marginal prior of each parameter in `layout.names`."""
    marginals = [
        _compute_tree_length_marginal(length_set.subsets[0].branch_prior, taxon_count)
        for length_set in layout.length_sets
    ]
    for parameter in layout.parameters:
        marginals += _compute_substitution_marginals(parameter)
    for length_set in layout.length_sets:
        if length_set.multiplier_subsets:
            marginals += _compute_dirichlet_marginals(
                [subset.multiplier_prior for subset in length_set.multiplier_subsets],
                (1 / length_set.site_fractions).tolist(),
            )
    return dict(zip(layout.names, marginals, strict=True))
