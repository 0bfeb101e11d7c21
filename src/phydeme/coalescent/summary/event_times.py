"""Event times: a systematic sample of each draw's events, and their histograms over all draws."""

from typing import Any

import numpy as np

from phydeme.coalescent.genealogy.events import COALESCENCE, MIGRATION
from phydeme.coalescent.model.demography import NULL_DEME
from phydeme.coalescent.model.migration_model import MigrationModel
from phydeme.data.stored_keys import declare_keys
from phydeme.jit.array_types import Floats, Records
from phydeme.jit.decorators import inline, kernel

ROOT = 0  # with MIGRATION and COALESCENCE, an index on the first axis of a draw's events
EVENT_SAMPLE_SIZE = 32  # per event kind and draw
BIN_COUNT = 40  # per histogram
SAMPLED_EVENT = np.dtype(
    [
        ("time", np.float32),
        ("weight", np.float32),  # the number of events per locus that this one represents
        ("source_deme", np.uint8),  # backward in time
        ("destination_deme", np.uint8),
    ]
)
declare_keys(SAMPLED_EVENT, time="time", weight="weight", source_deme="leaves", destination_deme="enters")


@inline
def _store_event(event: np.void, sampled_events: Records, index: int, weight: float) -> None:
    if index < len(sampled_events):
        record = sampled_events[index]
        record.time = event.time  # type: ignore[attr-defined]
        record.source_deme = event.source_deme  # type: ignore[attr-defined]
        record.destination_deme = event.destination_deme  # type: ignore[attr-defined]
        record.weight = weight


@kernel
def sample_events(headers: Records, events: Records, offset: float, sampled_events: Records) -> None:
    """Fill `sampled_events[kind]` at a constant stride over all loci, from `offset` in [0, 1) strides."""
    locus_count = len(headers)
    for kind in (ROOT, MIGRATION, COALESCENCE):
        if kind == ROOT:
            total_count = locus_count
        else:
            total_count = 0
            for locus_index in range(locus_count):
                for event_index in range(headers[locus_index].event_count):
                    if events[locus_index, event_index].kind == kind:
                        total_count += 1
        stride = max(total_count / sampled_events.shape[1], 1.0)
        visited_count = sampled_count = 0
        for locus_index in range(locus_count):
            event_count = headers[locus_index].event_count
            first_index = event_count - 1 if kind == ROOT else 0  # the root is the last event
            for event_index in range(first_index, event_count):
                event = events[locus_index, event_index]
                if kind == ROOT or event.kind == kind:
                    visited_count += 1
                if visited_count > (offset + sampled_count) * stride:
                    _store_event(event, sampled_events[kind], sampled_count, stride / locus_count)
                    sampled_count += 1


def _compute_time_quantiles(events: Records, probabilities: list[float]) -> Floats:
    quantiles = np.quantile(events["time"], probabilities, weights=events["weight"], method="inverted_cdf")
    return quantiles.astype(float)


def _count_draws(sampled_events: Records) -> np.intp:
    """Count the draws that have a sample of events."""
    return np.count_nonzero(sampled_events["weight"][:, ROOT, 0])


def describe_times(
    migration_model: MigrationModel, sampled_events: Records, unit: str, mutations_per_unit: float
) -> dict[str, Any]:
    """Summarize `sampled_events[draw, kind, event]`. One `unit` is `mutations_per_unit` per site."""
    roots, migrations, coalescences = (
        events[events["weight"] > 0] for events in np.moveaxis(sampled_events, 1, 0)
    )
    draw_count = _count_draws(sampled_events)
    names = migration_model.populations
    min_time = _compute_time_quantiles(coalescences, [0.01])[0]
    max_time = _compute_time_quantiles(roots, [0.995])[0]
    bin_edges = np.geomspace(min_time, max(max_time, 2 * min_time), BIN_COUNT + 1)

    def compute_histograms(events: Records) -> Floats:
        """Return counts as [source deme, destination deme, bin]. The outer bins include the tails."""
        bin_indices = np.clip(np.searchsorted(bin_edges, events["time"]) - 1, 0, BIN_COUNT - 1)
        sources = events["source_deme"]
        destinations = np.where(events["destination_deme"] == NULL_DEME, sources, events["destination_deme"])
        counts = np.zeros((len(names), len(names), BIN_COUNT))
        np.add.at(counts, (sources, destinations, bin_indices), events["weight"] / draw_count)
        return counts.round(6)

    counts = compute_histograms(coalescences) + compute_histograms(migrations)
    has_parameter = (migration_model.create_matrix_entries()["parameter"] >= 0).any(axis=0)
    root_weights = np.bincount(roots["source_deme"], roots["weight"], len(names))
    root_probabilities = root_weights / roots["weight"].sum()
    median, *interval = (_compute_time_quantiles(roots, [0.5, 0.025, 0.975]) / mutations_per_unit).tolist()
    return {
        "unit": unit,
        "edges": bin_edges / mutations_per_unit,
        "coalescences": {name: counts[deme, deme] for deme, name in enumerate(names)},
        "migrations": {  # the labels are forward in time
            f"{names[destination]}->{names[source]}": counts[source, destination]
            for source, destination in np.argwhere(has_parameter)
            if source != destination
        },
        "ancestor": {
            "median": median,
            "interval95": interval,
            "populations": dict(zip(names, root_probabilities.tolist(), strict=True)),
        },
        "reflects": (_compute_time_quantiles(coalescences, [0.1, 0.9]) / mutations_per_unit).tolist(),
    }


def count_coalescences_by_epoch(migration_model: MigrationModel, sampled_events: Records) -> Floats:
    """Compute the posterior mean number of coalescences per locus, as [epoch, deme]."""
    coalescences = sampled_events[:, COALESCENCE].ravel()
    epoch_indices = np.searchsorted(migration_model.boundaries, coalescences["time"])
    counts = np.zeros((len(migration_model.boundaries) + 1, len(migration_model.populations)))
    np.add.at(counts, (epoch_indices, coalescences["source_deme"]), coalescences["weight"])
    return counts / _count_draws(sampled_events)
