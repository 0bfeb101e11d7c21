"""Figure data that the summary lacks, collected in `ModelSummary.plot_data` and stored in draws.npz."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phydeme.data.stored_keys import declare_keys, pack_fields, unpack_fields

LOG_LIKELIHOOD = "log_likelihood"
Summary = dict[str, Any]


@dataclass(frozen=True)
class PlotData:
    traces: dict[str, NDArray[np.float64]] = field(default_factory=dict)  # [run, draw], including burn-in
    burn_in: int = 0
    is_warm_up: bool = False  # the draws are from warm-up
    is_independent: bool = False  # the draws are from the likelihood surface of the rounds, not from a chain
    is_prior_only: bool = False
    priors: dict[str, Any] = field(default_factory=dict)  # a tree model's marginal priors, by parameter
    trees: dict[str, Any] = field(default_factory=dict)  # taxa, consensus, topologies and split frequencies
    jobs_tsv: str = ""  # the contents of jobs.tsv

    @cached_property
    def retained_traces(self) -> dict[str, NDArray[np.float64]]:
        """The traces without the burn-in."""
        return {name: trace[:, self.burn_in :] for name, trace in self.traces.items()}

    @property
    def has_single_run(self) -> bool:
        return any(len(trace) == 1 for trace in self.traces.values())


declare_keys(
    PlotData,
    traces="traces",
    burn_in="burn_in",
    is_warm_up="warming",
    is_independent="independent",
    is_prior_only="prior_only",
    priors="priors",
    trees="trees",
    jobs_tsv="jobs",
)


def unpack_plot_data(packed: dict[str, Any]) -> PlotData:
    """Each kind of result stores only the keys that apply to it, so the other fields take their defaults."""
    return unpack_fields(PlotData, pack_fields(PlotData()) | packed)
