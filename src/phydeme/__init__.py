"""Bayesian phylogenies, population sizes and gene flow."""

from phydeme.api import (
    check,
    compare,
    demes,
    examples,
    export,
    likelihood,
    load,
    resume,
    run,
    simulate_demes,
    simulate_tree,
    summarize,
    tree,
)
from phydeme.errors import InputError
from phydeme.model_selection.criteria import (
    aic,
    akaike_weights,
    kass_raftery,
    likelihood_ratio_test,
    model_probabilities,
    two_ln_bayes_factor,
)
from phydeme.version import __version__

__all__ = [
    "InputError",
    "__version__",
    "aic",
    "akaike_weights",
    "check",
    "compare",
    "demes",
    "examples",
    "export",
    "kass_raftery",
    "likelihood",
    "likelihood_ratio_test",
    "load",
    "model_probabilities",
    "resume",
    "run",
    "simulate_demes",
    "simulate_tree",
    "summarize",
    "tree",
    "two_ln_bayes_factor",
]
