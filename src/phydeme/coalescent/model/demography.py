"""The rates of the structured coalescent, and the density of a genealogy under them.

Time runs backwards, in mutations per site. Rates and statistics have the same layout, [epoch, deme, deme]:

- entry (i, i) is coalescence in deme i. Its rate is 2 / theta[i], and its exposure the time that pairs of
  lineages spend there, divided by the locus' inheritance scalar;
- entry (i, j) is the migration of a lineage from i to j. Its rate is M[j->i], and its exposure the
  time that lineages spend in i.

Then log p(G | theta, M) is the sum over entries of events * log(rate) - exposure * rate, up to the constant
-(tips - 1) * log(inheritance). Statistics add over loci.
"""

import math
from typing import NamedTuple

import numpy as np

from phydeme.jit.array_types import Floats, Record, Records
from phydeme.jit.decorators import inline, kernel
from phydeme.phylo_likelihood.vector import LANE_COUNT

NULL_DEME = 255  # the null deme index, and the maximum deme count
MAX_EPOCH_COUNT = 32
# In expected jumps of the uniformized chain. Longer branches are split into segments.
MAX_SEGMENT_JUMP_COUNT = 8.0

STATISTIC = np.dtype([("events", np.float64), ("exposure", np.float64)])
MATRIX_ENTRY = np.dtype(
    [
        ("parameter", np.int64),  # the parameter index, or -1 if there is no migration
        ("is_scaled_by_theta", np.int64),  # the parameter is 4Nm, so M is its value / the receiver's theta
        ("inverse_distance", np.float64),  # the factor of M: 1 / distance
    ]
)
EPOCH = np.dtype(
    [
        ("end", np.float64),  # infinite for the oldest epoch
        ("max_exit_rate", np.float64),  # the maximum of the exit rates
        ("exit_rates", np.float64, NULL_DEME),  # the exit rate of a lineage from each deme
    ]
)


class Demography(NamedTuple):
    """The rates in each epoch, along the first axis of every field.

    With Q the migration generator of a lineage, q its maximum exit rate and R = I + Q / q, row n of `series`
    holds R**n / n!, padded to a multiple of LANE_COUNT. So

        exp(Q t) = exp(-q t) * sum of (q t)**n * series[n].
    """

    epochs: Records
    rates: Floats
    series: Floats


def compute_series_shape(deme_count: int) -> tuple[int, int]:
    term_count = compute_last_term_index.__wrapped__(MAX_SEGMENT_JUMP_COUNT, deme_count) + 1  # type: ignore[attr-defined]
    return term_count, math.ceil(deme_count * deme_count / LANE_COUNT) * LANE_COUNT


@inline
def compute_last_term_index(expected_jump_count: float, deme_count: int) -> int:
    """Return the term index after which the relative remainder is below 1e-12, and a path spans all demes."""
    return max(5 + int(9 * math.sqrt(expected_jump_count) + expected_jump_count), deme_count)


@inline
def find_epoch_index(epochs: Records, time: float) -> int:
    epoch_index = 0
    while time > epochs[epoch_index].end:
        epoch_index += 1
    return epoch_index


@inline
def _set_epoch(epoch: Record, rates: Floats, series: Floats, entries: Records, values: Floats) -> None:
    deme_count = len(rates)
    epoch.max_exit_rate = 0.0
    for i in range(deme_count):
        theta = values[entries[i, i].parameter]
        epoch.exit_rates[i] = 0.0
        for j in range(deme_count):
            entry = entries[i, j]
            if i == j:
                rates[i, j] = 2 / theta
            elif entry.parameter >= 0:
                rates[i, j] = (
                    values[entry.parameter]
                    * entry.inverse_distance
                    / (theta if entry.is_scaled_by_theta else 1.0)
                )
                epoch.exit_rates[i] += rates[i, j]
        epoch.max_exit_rate = max(epoch.max_exit_rate, epoch.exit_rates[i])
    uniformization_rate = epoch.max_exit_rate if epoch.max_exit_rate > 0 else 1.0
    for i in range(deme_count):
        for j in range(deme_count):
            jump_rate = uniformization_rate - epoch.exit_rates[i] if i == j else rates[i, j]
            series[0, i * deme_count + j] = 1.0 if i == j else 0.0
            series[1, i * deme_count + j] = jump_rate / uniformization_rate
    for term_index in range(2, len(series)):
        for i in range(deme_count):
            for j in range(deme_count):
                total = 0.0
                for k in range(deme_count):
                    total += series[term_index - 1, i * deme_count + k] * series[1, k * deme_count + j]
                series[term_index, i * deme_count + j] = total / term_index


@kernel
def set_demography(demography: Demography, entries: Records, values: Floats) -> None:
    """Compute the rates in `demography` from the MATRIX_ENTRY `entries` and the parameter `values`."""
    epochs, rates, series = demography.epochs, demography.rates, demography.series
    for epoch_index in range(len(epochs)):
        _set_epoch(epochs[epoch_index], rates[epoch_index], series[epoch_index], entries[epoch_index], values)


@kernel
def compute_log_genealogy_density(statistics: Records, rates: Floats) -> float:
    """Compute log p(G | theta, M) from `statistics` and `rates`, both by [epoch, deme, deme]."""
    log_density = 0.0
    for epoch_index in range(len(rates)):
        for i in range(rates.shape[1]):
            for j in range(rates.shape[1]):
                statistic, rate = statistics[epoch_index, i, j], rates[epoch_index, i, j]
                log_density -= statistic.exposure * rate
                if statistic.events:
                    log_density += statistic.events * math.log(rate)
    return log_density
