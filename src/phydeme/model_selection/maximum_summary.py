"""The summary of a maximum likelihood estimate, for both tree and coalescent models."""

from collections.abc import Mapping
from typing import Any

from phydeme.mcmc.model import ModelSummary
from phydeme.model_selection.criteria import aic


def summarize_maximum_likelihood(
    log_likelihood: float,
    standard_error: float,
    free_parameter_count: int,
    estimates: Mapping[str, float],
    form: Mapping[str, Any],
) -> ModelSummary:
    """Return the summary entry and text line of a maximum. The module `nesting` documents `form`."""
    aic_score = aic(log_likelihood, free_parameter_count)
    maximum = {
        "log_likelihood": log_likelihood,
        "se": standard_error,
        "free_parameters": free_parameter_count,
        "aic": aic_score,
        "estimates": dict(estimates),
        "form": dict(form),
    }
    value_text = f"{log_likelihood:.2f}"
    if standard_error > 0:
        value_text += f" ± {standard_error:.2f}"
    line = (
        f"Maximum log likelihood: {value_text} with {free_parameter_count} free parameters; "
        f"AIC {aic_score:.2f}."
    )
    return ModelSummary({"maximum": maximum}, lines=[line])
