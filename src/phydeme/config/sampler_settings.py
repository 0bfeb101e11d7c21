"""The options that control sampling, parsed into typed values."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from phydeme.config.options import Analysis
from phydeme.errors import InputError

MAX_TEMPERATURE_COUNT = 64
MAX_TEMPERATURE = 1e100
_SECONDS_PER_UNIT = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


@dataclass(frozen=True, kw_only=True)
class SamplerSettings:
    """The settings of `Sampler`. None means that the sampler selects the value."""

    run_count: int
    ess: int
    step_count: int | None = None  # per run, after warm-up; replaces the stop rule
    burn_in: float | None = None  # the fraction of each trace to discard
    chain_count: int | None = None  # per run
    inverse_temperatures: tuple[float, ...] | None = None  # decreasing from 1

    @classmethod
    def from_analysis(cls, analysis: Analysis) -> "SamplerSettings":
        inverse_temperatures = None
        if analysis.temperatures is not None:
            inverse_temperatures = tuple(1 / value for value in _parse_temperatures(analysis.temperatures))
            if analysis.chains not in (None, len(inverse_temperatures)):
                raise InputError(
                    f"--chains {analysis.chains} differs from the number of --temperatures, which is "
                    f"{len(inverse_temperatures)}. Omit --chains."
                )
        return cls(
            run_count=analysis.runs,
            ess=analysis.ess,
            step_count=analysis.steps,
            burn_in=analysis.burn_in,
            chain_count=analysis.chains,
            inverse_temperatures=inverse_temperatures,
        )


def _parse_temperatures(temperatures: str | Sequence[float]) -> list[float]:
    entries = temperatures.split(",") if isinstance(temperatures, str) else temperatures
    try:
        values = [float(entry) for entry in entries]
    except ValueError:
        values = []
    is_increasing = all(lower < higher for lower, higher in pairwise([*values, MAX_TEMPERATURE]))
    if not 0 < len(values) <= MAX_TEMPERATURE_COUNT or values[0] != 1 or not is_increasing:
        raise InputError(
            f"--temperatures {','.join(map(str, entries))}: give up to {MAX_TEMPERATURE_COUNT} finite values "
            "that increase from 1, such as 1,1.5,3."
        )
    return values


def parse_max_time(max_time: str | float | None) -> float:
    """Return the timeout in seconds, which is infinite if `max_time` is None."""
    if max_time is None:
        return math.inf
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*([a-z]*)", str(max_time).strip().lower())
    if not match or match[2] not in _SECONDS_PER_UNIT:
        raise InputError(f"--max-time {max_time}: write a duration such as 30s, 10m, 2h or 1d.")
    return float(match[1]) * _SECONDS_PER_UNIT[match[2]]
