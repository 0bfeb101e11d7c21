"""A comparison of models in plain text."""

from typing import Any

from phydeme.report.text import format_recommendations
from phydeme.text_formatting import format_table

# Each column is a heading and a format template. A table is shown if the models have its key.
_COLUMNS_BY_CRITERION = {
    "log_evidence": [
        ("log evidence", "{log_evidence:.2f} ± {se:.2f}"),
        ("2 ln BF", "{two_ln_bf:.2f}"),
        ("against the best", "{reading}"),
        ("probability", "{probability:.3f}"),
    ],
    "aic": [
        ("max log likelihood", "{max_log_likelihood:.2f} ± {max_log_likelihood_se:.2f}"),
        ("parameters", "{free_parameters}"),
        ("AIC", "{aic:.2f}"),
        ("weight", "{aic_weight:.3f}"),
    ],
}
_TEST_COLUMNS = [
    ("likelihood ratio test", "{simple} within {general}"),
    ("LRT", "{statistic:.2f} ± {se:.2f}"),
    ("df", "{degrees_of_freedom}"),
    ("p", "{p_value:.3g}"),
    ("p, boundary corrected", "{boundary_p_value:.3g}"),
]


def _format_records(columns: list[tuple[str, str]], records: list[dict[str, Any]]) -> list[str]:
    headings, templates = zip(*columns, strict=True)
    rows = [[template.format(**record) for template in templates] for record in records]
    return [*format_table([headings, *rows]), ""]


def format_comparison(comparison: dict[str, Any]) -> str:
    lines = []
    models = comparison["models"]
    for key, columns in _COLUMNS_BY_CRITERION.items():
        if models and key in models[0]:
            lines += _format_records([("model", "{name}"), *columns], models)
    if comparison.get("tests"):
        lines += _format_records(_TEST_COLUMNS, comparison["tests"])
    return "\n".join(lines + format_recommendations(comparison["advice"])).rstrip() + "\n"
