"""Priors on one real number: their text form, their quantiles, and the record that kernels read."""

import math
import re
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from phydeme.errors import InputError

# Every kind of prior is a case of
#     log density = log_constant + exponent * log(x) - rate * x - curvature * log(x)**2
#                   - precision * (x - mean)**2 / 2
# on [low, high]. `exponent` and `curvature` are 0 wherever `low` is negative.
# The log density is linear in LINEAR_TERMS.
LINEAR_TERMS = ("log_constant", "exponent", "rate", "curvature", "precision")
PRIOR = np.dtype([(name, np.float64) for name in ("low", "high", *LINEAR_TERMS, "mean")])
_TRUNCATABLE_KINDS = ("gamma", "lognormal", "normal")
_PRIOR_EXAMPLES = (
    "uniform(0,0.1), loguniform(0.0001,0.1), exponential(mean=0.1), exponential(rate=10), "
    "gamma(shape=2,scale=0.01), lognormal(median=0.01,sigma=1.5), normal(mean=0.01,sd=0.002,low=0) "
    "or fixed(0.01)"
)


class Support(NamedTuple):
    """The closed interval of values that a parameter can take."""

    low: float
    high: float


REAL_LINE = Support(-math.inf, math.inf)
NON_NEGATIVE = Support(0.0, math.inf)


def create_prior_record(low: float, high: float, **terms: float) -> NDArray[np.void]:
    """Create a PRIOR record, in which the fields that `terms` omits are 0."""
    record = np.zeros(1, PRIOR)
    for name, value in {"low": low, "high": high, **terms}.items():
        record[name] = value
    return record


def compute_log_densities(priors: NDArray[np.void], values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Evaluate the PRIOR records `priors` at `values`, with broadcasting. The bounds are not checked."""
    log_values = np.log(np.where(values > 0, values, 1e-300))
    return (
        priors["log_constant"]
        - priors["rate"] * values
        + (priors["exponent"] - priors["curvature"] * log_values) * log_values
        - priors["precision"] * (values - priors["mean"]) ** 2 / 2
    )


@dataclass(frozen=True)
class Prior:
    """A distribution with the parameters `first_parameter` and `second_parameter`.

    They are (low, high) for uniform and loguniform, (shape, scale) for gamma, (median, sigma) for lognormal,
    (mean, sd) for normal, and (value, value) for fixed. The fields `low` and `high` truncate a gamma,
    lognormal or normal prior; an untruncated normal prior has `low` = -inf.
    """

    kind: str
    first_parameter: float
    second_parameter: float
    low: float = 0.0
    high: float = math.inf

    def __str__(self) -> str:
        first, second = f"{self.first_parameter:.12g}", f"{self.second_parameter:.12g}"
        bounds = ""
        if self.low > (-math.inf if self.kind == "normal" else 0):
            bounds += f",low={self.low:.12g}"
        if self.high < math.inf:
            bounds += f",high={self.high:.12g}"
        match self.kind:
            case "gamma" if self.first_parameter == 1:
                return f"exponential(mean={second}{bounds})"
            case "gamma":
                return f"gamma(shape={first},scale={second}{bounds})"
            case "lognormal":
                return f"lognormal(median={first},sigma={second}{bounds})"
            case "normal":
                return f"normal(mean={first},sd={second}{bounds})"
            case "fixed":
                return f"fixed({first})"
        return f"{self.kind}({first},{second})"

    @property
    def support(self) -> Support:
        if self.kind in _TRUNCATABLE_KINDS:
            return Support(self.low, self.high)
        return Support(self.first_parameter, self.second_parameter)

    def compute_quantile(self, probability: NDArray[np.float64] | float) -> NDArray[np.float64]:
        """Evaluate the inverse of the cumulative distribution function."""
        probability = np.asarray(probability)
        if self.kind == "loguniform":
            return np.clip(
                self.first_parameter * (self.second_parameter / self.first_parameter) ** probability,
                *self.support,
            )
        if self.kind not in _TRUNCATABLE_KINDS:
            return self.first_parameter + (self.second_parameter - self.first_parameter) * probability
        start, end = self._compute_tail_probabilities()
        tail_probability = start + (end - start) * probability
        is_upper_tail = start > end
        if self.kind == "gamma":
            invert_tail = special.gammainccinv if is_upper_tail else special.gammaincinv
            value = invert_tail(self.first_parameter, tail_probability) * self.second_parameter
        else:
            deviation = (-self.second_parameter if is_upper_tail else self.second_parameter) * special.ndtri(
                tail_probability
            )
            value = (
                self.first_parameter + deviation
                if self.kind == "normal"
                else self.first_parameter * np.exp(deviation)
            )
        return np.clip(value, *self.support)

    @property
    def mass(self) -> float:
        """The probability of [low, high] under the untruncated gamma, lognormal or normal distribution."""
        start, end = self._compute_tail_probabilities()
        return abs(end - start)

    def _compute_tail_probabilities(self) -> tuple[float, float]:
        """Return the CDF at the bounds or, for precision if both exceed the median, its complement."""
        bounds = np.array([self.low, self.high])
        if self.kind == "gamma":
            cdf = special.gammainc(self.first_parameter, bounds / self.second_parameter)
            survival = special.gammaincc(self.first_parameter, bounds / self.second_parameter)
        else:
            with np.errstate(divide="ignore"):
                deviations = (
                    bounds - self.first_parameter
                    if self.kind == "normal"
                    else np.log(bounds / self.first_parameter)
                )
            cdf = special.ndtr(deviations / self.second_parameter)
            survival = special.ndtr(-deviations / self.second_parameter)
        start, end = survival if cdf[0] > 0.5 else cdf
        return float(start), float(end)

    def create_record(self) -> NDArray[np.void]:
        """Create the PRIOR record. A fixed value has log density 0, and equal bounds."""
        first, second = self.first_parameter, self.second_parameter
        terms: dict[str, float] = {}
        if self.kind == "gamma":
            constant = -math.lgamma(first) - first * math.log(second)
            terms = {"exponent": first - 1, "rate": 1 / second}
        elif self.kind == "lognormal":
            log_median = math.log(first)
            curvature = 1 / (2 * second**2)
            constant = -math.log(second * math.sqrt(2 * math.pi)) - curvature * log_median**2
            terms = {"exponent": 2 * curvature * log_median - 1, "curvature": curvature}
        elif self.kind == "normal":
            constant = -math.log(second * math.sqrt(2 * math.pi))
            terms = {"mean": first, "precision": 1 / second**2}
        elif self.kind == "loguniform":
            constant = -math.log(math.log(second / first))
            terms = {"exponent": -1}
        else:
            constant = -math.log(second - first or 1)
        if self.kind in _TRUNCATABLE_KINDS:
            constant -= math.log(self.mass)
        return create_prior_record(*self.support, log_constant=constant, **terms)


def parse_call(text: str) -> tuple[str, list[float], dict[str, float]]:
    """Return the name, positional arguments and keyword arguments of `name(1, key=2)`."""
    match = re.fullmatch(r"(\w+)\((.*)\)", "".join(text.lower().split()))
    try:
        arguments = [argument.rpartition("=") for argument in match[2].split(",")] if match else []
        positional = [float(value) for key, _, value in arguments if not key]
        keywords = {key: float(value) for key, _, value in arguments if key}
    except ValueError:
        match = None
    if not match or len(positional) + len(keywords) < len(arguments):
        raise InputError(f"cannot read the prior '{text}'. Write one like {_PRIOR_EXAMPLES}.")
    if not all(value == 0 or 1e-100 < abs(value) < 1e100 for value in (*positional, *keywords.values())):
        raise InputError(
            f"prior '{text}': its numbers must be finite, and either 0 or between 1e-100 and 1e100 in "
            "magnitude."
        )
    return match[1], positional, keywords


def parse_prior(text: str, parameter_name: str = "the parameter", support: Support = NON_NEGATIVE) -> Prior:
    """Parse `text` as a prior on `parameter_name`, and reject it if it has mass outside `support`."""
    kind, positional, keywords = parse_call(text)
    bounds = {key: keywords.pop(key) for key in ("low", "high") if key in keywords}
    prior = _create_untruncated_prior(text, kind, positional, keywords)
    if bounds:
        prior = _truncate_prior(text, prior, bounds.get("low", prior.low), bounds.get("high", prior.high))
    if prior.support.low < support.low:
        key, side, limit = "low", "below", support.low
    elif prior.support.high > support.high:
        key, side, limit = "high", "above", support.high
    else:
        return prior
    remedy = f"Set {key}={limit:g}" if prior.kind in _TRUNCATABLE_KINDS else "Change its arguments"
    raise InputError(
        f"prior '{text}' has mass {side} {limit:g}, but {parameter_name} cannot be {side} {limit:g}. "
        f"{remedy}."
    )


def _truncate_prior(text: str, prior: Prior, low: float, high: float) -> Prior:
    if prior.kind not in _TRUNCATABLE_KINDS:
        raise InputError(
            f"prior '{text}': only exponential, gamma, lognormal and normal priors take low and high."
        )
    if low < prior.low:
        raise InputError(f"prior '{text}': low cannot be negative, since the distribution starts at 0.")
    truncated = replace(prior, low=low, high=high)
    if low >= high or truncated.mass < 1e-200:
        raise InputError(f"prior '{text}': low must be below high, with some probability between them.")
    return truncated


def _create_untruncated_prior(
    text: str, kind: str, positional: list[float], keywords: dict[str, float]
) -> Prior:
    for key, value in keywords.items():
        if value <= 0 and (kind, key) != ("normal", "mean"):
            raise InputError(f"prior '{text}': {key} must be positive.")
    match kind, positional, sorted(keywords):
        case "uniform" | "loguniform", [low, high], []:
            if low >= high:
                raise InputError(f"prior '{text}': the lower bound must be below the upper one.")
            if kind == "loguniform" and low <= 0:
                raise InputError(f"prior '{text}': the lower bound of a loguniform prior must be above 0.")
            return Prior(kind, low, high)
        case "fixed", [value], []:
            return Prior("fixed", value, value)
        case "exponential" | "exp", [value], []:
            raise InputError(
                f"prior '{text}' is ambiguous: MrBayes means a rate by it, and MIGRATE a mean. "
                f"Write exponential(rate={value:g}) or exponential(mean={value:g})."
            )
        case "exponential" | "exp", [], ["mean"] | ["rate"]:
            return Prior("gamma", 1.0, keywords.get("mean") or 1 / keywords["rate"])
        case "gamma", [], ["scale", "shape"] | ["rate", "shape"]:
            return Prior("gamma", keywords["shape"], keywords.get("scale") or 1 / keywords["rate"])
        case "lognormal", [], ["median", "sigma"]:
            return Prior("lognormal", keywords["median"], keywords["sigma"])
        case "normal", [], ["mean", "sd"]:
            return Prior("normal", keywords["mean"], keywords["sd"], low=-math.inf)
    raise InputError(f"cannot read the prior '{text}'. Write one like {_PRIOR_EXAMPLES}.")
