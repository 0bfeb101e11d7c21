"""The comparison of finished analyses of the same data."""

import math
from collections.abc import Mapping
from itertools import combinations, permutations
from typing import Any, NamedTuple

from phydeme.data.stored_keys import declare_keys, pack_fields
from phydeme.errors import InputError
from phydeme.model_selection.criteria import (
    LikelihoodRatioTest,
    akaike_weights,
    compute_weighted_probabilities,
    kass_raftery,
    likelihood_ratio_test,
    model_probabilities,
    two_ln_bayes_factor,
)
from phydeme.model_selection.nesting import count_boundary_parameters
from phydeme.version import SUMMARY_FORMAT

Summary = Mapping[str, Any]

# Declared here because `import phydeme` loads `criteria`, and must not load NumPy.
declare_keys(
    LikelihoodRatioTest,
    statistic="statistic",
    degrees_of_freedom="degrees_of_freedom",
    p_value="p_value",
    boundary_p_value="boundary_p_value",
)


class TopologyWeights(NamedTuple):
    """The prior weights of tree analyses whose constraints differ, by analysis name."""

    log_fractions: Mapping[str, float]  # the log of the fraction of topologies that the constraints allow
    nested_names: frozenset[str]  # another analysis has the same model and a superset of the topologies
    is_partition: bool  # for each model, the other analyses allow every topology exactly once


def _validate_summaries(summaries: Mapping[str, Summary]) -> None:
    if len(summaries) < 2:
        raise InputError("a comparison needs two or more different result directories.")
    first_name, *other_names = summaries
    for name in other_names:
        if summaries[name]["data_digest"] != summaries[first_name]["data_digest"]:
            raise InputError(
                f"{first_name} and {name} are analyses of different data, and cannot be compared."
            )


def _find_close_pairs(rows: list[dict[str, Any]], score_key: str, error_key: str, scale: float) -> list[str]:
    """Name the pairs of `rows` within two standard errors. A score's error is `scale * row[error_key]`."""
    return [
        f"{first['name']} and {second['name']}"
        for first, second in combinations(rows, 2)
        if abs(first[score_key] - second[score_key])
        < 2 * scale * math.hypot(first[error_key], second[error_key])
    ]


def _rank_by_evidence(rows: list[dict[str, Any]], summaries: Mapping[str, Summary]) -> list[str]:
    """Add the marginal likelihood columns to `rows`, sort by them, and return warnings."""
    for row in rows:
        evidence = summaries[row["name"]]["evidence"]
        row |= {"log_evidence": evidence["log"], "se": evidence["se"], "ladder": evidence["ladder"]}
    rows.sort(key=lambda row: -row["log_evidence"])
    best_row = rows[0]
    probabilities = model_probabilities([row["log_evidence"] for row in rows])
    for row, probability in zip(rows, probabilities, strict=True):
        two_ln_bf = two_ln_bayes_factor(row["log_evidence"], best_row["log_evidence"])
        label = "best" if row is best_row else kass_raftery(two_ln_bf)
        row |= {"two_ln_bf": two_ln_bf, "reading": label, "probability": probability}
    return [
        f"Monte Carlo error could swap {pair}. To tell, run them again with a lower --evidence-se."
        for pair in _find_close_pairs(rows, "log_evidence", "se", 1)
    ]


def _apply_topology_weights(rows: list[dict[str, Any]], weights: TopologyWeights) -> str:
    """Replace the probabilities in `rows`, and return the explanation."""
    for row in rows:
        row["log_topology_fraction"] = weights.log_fractions[row["name"]]
    probabilities = compute_weighted_probabilities(
        [row["log_evidence"] for row in rows],
        [row["log_topology_fraction"] for row in rows],
        [row["name"] in weights.nested_names for row in rows],
    )
    for row, probability in zip(rows, probabilities, strict=True):
        row["probability"] = probability
    explanation = (
        "Unlike the Bayes factor, a probability weighs the evidence by the fraction of all topologies that "
        "its constraints allow, so "
    )
    if weights.is_partition:
        return explanation + "it agrees with the unconstrained posterior."
    return explanation + (
        "their ratios agree with the unconstrained posterior. These constraints overlap or omit topologies: "
        "for absolute probabilities, add an unconstrained analysis to the comparison."
    )


def _rank_by_aic(rows: list[dict[str, Any]], maxima: Mapping[str, Summary]) -> list[str]:
    """Add the maximum likelihood columns to `rows`, sort by AIC, and return warnings."""
    weights = akaike_weights([maxima[row["name"]]["aic"] for row in rows])
    for row, weight in zip(rows, weights, strict=True):
        maximum = maxima[row["name"]]
        row |= {"max_log_likelihood": maximum["log_likelihood"], "max_log_likelihood_se": maximum["se"]}
        row |= {"free_parameters": maximum["free_parameters"], "aic": maximum["aic"], "aic_weight": weight}
    rows.sort(key=lambda row: row["aic"])
    close_pairs = _find_close_pairs(rows, "aic", "max_log_likelihood_se", 2)
    return [f"Monte Carlo error could swap the AIC of {pair}." for pair in close_pairs]


def _test_nested_pairs(maxima: Mapping[str, Summary]) -> list[dict[str, Any]]:
    """Return a likelihood ratio test for each nested pair whose maxima are both resolved."""
    resolved_maxima = {name: maximum for name, maximum in maxima.items() if maximum.get("resolved", True)}
    tests = []
    for (simple_name, simple), (general_name, general) in permutations(resolved_maxima.items(), 2):
        degrees_of_freedom = general["free_parameters"] - simple["free_parameters"]
        boundary_count = count_boundary_parameters(simple["form"], general["form"])
        if degrees_of_freedom > 0 and boundary_count is not None:
            log_likelihoods = simple["log_likelihood"], general["log_likelihood"]
            test = pack_fields(likelihood_ratio_test(*log_likelihoods, degrees_of_freedom, boundary_count))
            test["se"] = 2 * math.hypot(simple["se"], general["se"])
            tests.append(
                {"simple": simple_name, "general": general_name, "on_boundary": boundary_count, **test}
            )
    return tests


def rank_models(
    summaries: Mapping[str, Summary], topology_weights: TopologyWeights | None = None
) -> dict[str, Any]:
    """Compare `summaries`, the summary.json of each model by name, on the criteria that all of them have.

    Without `topology_weights`, all models have the same prior probability.
    """
    _validate_summaries(summaries)
    names_by_missing_key = {
        key: [name for name in summaries if key not in summaries[name]] for key in ("evidence", "maximum")
    }
    if all(names_by_missing_key.values()):
        raise InputError(
            f"{names_by_missing_key['evidence'][0]} has no evidence to compare. Run it with --evidence."
        )
    rows = [
        {"name": name} | {key: summary[key] for key in ("converged", "version", "seed")}
        for name, summary in summaries.items()
    ]
    messages = [
        f"{row['name']} has not converged, so its figures are rough." for row in rows if not row["converged"]
    ]
    comparison = {"format": SUMMARY_FORMAT, "converged": not messages, "advice": messages, "models": rows}
    messages += [f"{name}: {text}" for name, summary in summaries.items() for text in summary["advice"]]
    if not names_by_missing_key["maximum"]:
        maxima = {name: summary["maximum"] for name, summary in summaries.items()}
        messages += _rank_by_aic(rows, maxima)
        comparison["tests"] = _test_nested_pairs(maxima)
        if not comparison["tests"]:
            messages.append(
                "There is no likelihood ratio test: no maximum is of a special case of another's model."
            )
    if not names_by_missing_key["evidence"]:
        messages += _rank_by_evidence(rows, summaries)
        if topology_weights is not None:
            messages.insert(0, _apply_topology_weights(rows, topology_weights))
    for key, names in names_by_missing_key.items():
        if 0 < len(names) < len(rows):
            messages.append(f"The {key} is not compared, since {', '.join(names)} came without one.")
    return comparison
