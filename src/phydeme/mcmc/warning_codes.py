"""Warnings about the data or the model. Each has a text for the user and a stable code for programs."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

from phydeme.mcmc.model import ModelSummary

WARNING_CODES_KEY = "warning_codes"  # in summary.json


class WarningCode(StrEnum):
    """The values are stored in summary.json and listed in docs/output.md, so they must not change."""

    NO_DATA = "no_data"
    NO_VARIATION = "no_variation"
    EMPTY_SEQUENCES = "empty_sequences"
    EMPTY_PARTITION = "empty_partition"
    SATURATION = "saturation"
    ASCERTAINMENT_BIAS = "ascertainment_bias"
    OUTGROUP_NOT_MONOPHYLETIC = "outgroup_not_monophyletic"
    UNIDENTIFIED_SCALE = "unidentified_scale"
    POSTERIOR_AT_PRIOR_BOUND = "posterior_at_prior_bound"
    POSTERIOR_MATCHES_PRIOR = "posterior_matches_prior"
    PRIOR_DATA_CONFLICT = "prior_data_conflict"
    NEAR_PANMIXIA = "near_panmixia"
    INPUT_WARNING = "input_warning"


class CodedWarning(NamedTuple):
    code: WarningCode
    text: str


def prepend_warnings(model_summary: ModelSummary, warnings: Sequence[CodedWarning]) -> None:
    """Insert the texts of `warnings` before the existing recommendations, and their codes into the
    summary."""
    model_summary.recommendations[:0] = [warning.text for warning in warnings]
    codes = model_summary.summary.setdefault(WARNING_CODES_KEY, [])
    codes[:0] = [warning.code.value for warning in warnings]


def has_warning(summary: Mapping[str, Any], code: WarningCode) -> bool:
    return code in summary.get(WARNING_CODES_KEY, ())
