"""Model selection criteria. All marginal and maximum likelihoods are natural logarithms."""

import math
from collections.abc import Sequence
from typing import NamedTuple

# The Kass-Raftery scale: the minimum 2 ln BF of each category, and its label.
KASS_RAFTERY_SCALE = ((2, "positive"), (6, "strong"), (math.nextafter(10, 11), "very strong"))


class LikelihoodRatioTest(NamedTuple):
    statistic: float
    degrees_of_freedom: int
    p_value: float
    """From the uncorrected chi-square distribution."""
    boundary_p_value: float
    """Corrected for parameters that the simpler model fixes on the boundary of their range."""


def two_ln_bayes_factor(log_evidence: float, other_log_evidence: float) -> float:
    """Return 2 ln BF, which is positive if the data favour the first model."""
    return 2 * (log_evidence - other_log_evidence)


def kass_raftery(two_ln_bf: float) -> str:
    """Return the Kass-Raftery label for the absolute value of `two_ln_bf`."""
    labels = [label for threshold, label in KASS_RAFTERY_SCALE if abs(two_ln_bf) >= threshold]
    return labels[-1] if labels else "no real difference"


def model_probabilities(log_evidences: Sequence[float]) -> list[float]:
    """Return the posterior probabilities of models with equal prior probabilities."""
    ratios = [math.exp(log_evidence - max(log_evidences)) for log_evidence in log_evidences]
    return [ratio / sum(ratios) for ratio in ratios]


def compute_weighted_probabilities(
    log_evidences: Sequence[float], log_prior_weights: Sequence[float], is_nested: Sequence[bool]
) -> list[float]:
    """Return the posterior probabilities of hypotheses with unequal prior weights.

    A nested hypothesis is a subset of another in the list, so it is excluded from the normalising sum. Monte
    Carlo error can raise its probability above 1, so probabilities are clipped.
    """
    log_weights = [evidence + prior for evidence, prior in zip(log_evidences, log_prior_weights, strict=True)]
    outer_weights = [weight for weight, nested in zip(log_weights, is_nested, strict=True) if not nested]
    max_weight = max(outer_weights)
    log_total = max_weight + math.log(sum(math.exp(weight - max_weight) for weight in outer_weights))
    return [math.exp(min(0.0, weight - log_total)) for weight in log_weights]


def aic(max_log_likelihood: float, free_parameters: int) -> float:
    return 2 * free_parameters - 2 * max_log_likelihood


def akaike_weights(aics: Sequence[float]) -> list[float]:
    return model_probabilities([-value / 2 for value in aics])


def likelihood_ratio_test(
    simple: float, general: float, degrees_of_freedom: int, on_boundary: int = 0
) -> LikelihoodRatioTest:
    """Test a nested model, of maximum log likelihood `simple`, against a general one, of maximum `general`.

    The nested model fixes `degrees_of_freedom` parameters, `on_boundary` of them on the boundary of their
    range, such as a rate at 0. If their estimates are uncorrelated, each of these contributes its degree of
    freedom with probability 1/2.
    """
    from scipy.special import chdtrc

    statistic = max(0.0, 2 * (general - simple))

    def compute_p_value(degree_count: int) -> float:
        return float(chdtrc(degree_count, statistic)) if degree_count else float(statistic == 0)

    boundary_p_value = sum(
        math.comb(on_boundary, active_count)
        / 2**on_boundary
        * compute_p_value(degrees_of_freedom - active_count)
        for active_count in range(on_boundary + 1)
    )
    return LikelihoodRatioTest(
        statistic, degrees_of_freedom, compute_p_value(degrees_of_freedom), boundary_p_value
    )
