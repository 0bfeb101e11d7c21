"""Parsing of options whose value is a list of positive numbers."""

import numpy as np
from numpy.typing import NDArray

from phydeme.config.coalescent_options import Numbers
from phydeme.config.reader_options import parse_numbers
from phydeme.errors import InputError


def parse_positive_numbers(
    option_name: str, option_value: Numbers, count: int | None = None, should_allow_zero: bool = False
) -> NDArray[np.float64]:
    """Parse `option_value`. If `count` is set, require that many numbers, or broadcast a single number."""
    values = np.array(parse_numbers(option_name, option_value), float)
    is_valid = (values > 1e-12) & (values < 1e12)
    if should_allow_zero:
        is_valid |= values == 0
    if not len(values) or not is_valid.all():
        raise InputError(
            f"{option_name} {option_value}: give positive numbers between 1e-12 and 1e12, "
            "separated by commas."
        )
    if count is not None and len(values) not in (1, count):
        raise InputError(f"{option_name} has {len(values)} numbers. Give one, or {count}.")
    return np.resize(values, count or len(values))
