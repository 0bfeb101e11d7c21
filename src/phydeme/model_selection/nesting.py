"""Whether one model is nested in another, from a description that is independent of the model type.

The "form" of a maximum has a "frame", which is equal in nested models, and "slots", which maps each quantity
of the frame to a label. Quantities with equal labels are constrained to be equal. A label is the name of a
free parameter, the result of `format_fixed_label`, or BOUNDARY for a value on the boundary of the parameter
range.
"""

from collections.abc import Mapping
from typing import Any

BOUNDARY = "=boundary"


def format_fixed_label(value: object) -> str:
    """Return the label of a quantity that is fixed at `value`."""
    return f"={value}"


def count_boundary_parameters(simple_form: Mapping[str, Any], general_form: Mapping[str, Any]) -> int | None:
    """Count the parameters of `general_form` that are BOUNDARY in `simple_form`; None if it is not nested."""
    simple_labels, general_labels = simple_form["slots"], general_form["slots"]
    if simple_form["frame"] != general_form["frame"] or simple_labels.keys() != general_labels.keys():
        return None
    substitutions: dict[str, str] = {}
    for quantity, label in general_labels.items():
        is_fixed = label.startswith("=")
        required_label = label if is_fixed else substitutions.setdefault(label, simple_labels[quantity])
        if simple_labels[quantity] != required_label:
            return None
    return list(substitutions.values()).count(BOUNDARY)
