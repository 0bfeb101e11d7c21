"""Migration models: the populations, their parameters, and the priors of those parameters."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from phydeme.coalescent.model.conditionals import CLOCK, MARKER_RATE, MIGRATION_RATE, SMOOTHING, THETA
from phydeme.coalescent.model.demography import MATRIX_ENTRY, NULL_DEME
from phydeme.config.migration_patterns import MatrixEntry, ParameterGroup
from phydeme.config.migration_settings import MigrationSettings
from phydeme.config.priors import Prior
from phydeme.errors import InputError
from phydeme.jit.array_types import Floats, Records

PARAMETER_KINDS = {  # the role of each kind of parameter, and the exponent of time in its unit
    "theta": (THETA, 1),
    "M": (MIGRATION_RATE, -1),
    "4Nm": (MIGRATION_RATE, 0),
    "smoothing": (SMOOTHING, 0),
    "marker_rate": (MARKER_RATE, 0),
    "clock": (CLOCK, 1),
}
DEFAULT_SIGMA, DEFAULT_4NM = 1.5, 2.0


class Parameter(NamedTuple):
    kind: str
    matrix_entries: tuple[MatrixEntry, ...]
    prior: Prior
    is_prior_provided: bool  # whether an option sets the prior
    epoch_index: int | None = None  # set if it applies to one epoch; the parameters of older epochs follow it
    label: str = ""  # the subscript in the name of a parameter without matrix entries

    @property
    def smoothing_label(self) -> str:
        """The label of the smoothing parameter that would link its epochs."""
        return "theta" if self.kind == "theta" else "M"

    @property
    def is_free(self) -> bool:
        return self.prior.kind != "fixed"


@dataclass(frozen=True, eq=False)
class MigrationModel:
    populations: tuple[str, ...]
    parameters: tuple[Parameter, ...]  # an estimated clock rate is last
    boundaries: tuple[float, ...] = ()  # between the epochs
    distances: Floats | None = None  # [receiver, sender]

    def format_name(self, kind: str, entry: MatrixEntry, epoch_index: int | None = None) -> str:
        receiver, sender = (self.populations[index] for index in entry)
        name = f"{kind}[{receiver}]" if entry[0] == entry[1] else f"{kind}[{sender}->{receiver}]"
        return name if epoch_index is None else f"{name}@{epoch_index}"

    def format_names(self, parameter: Parameter) -> list[str]:
        """Return a name for each matrix entry of `parameter`, or a single name if it has none."""
        if parameter.matrix_entries:
            return [
                self.format_name(parameter.kind, entry, parameter.epoch_index)
                for entry in parameter.matrix_entries
            ]
        return [f"{parameter.kind}[{parameter.label}]" if parameter.label else parameter.kind]

    def create_matrix_entries(self) -> Records:
        """Return MATRIX_ENTRY records by [epoch, receiver, sender]."""
        deme_count = len(self.populations)
        records = np.zeros((len(self.boundaries) + 1, deme_count, deme_count), MATRIX_ENTRY)
        records["parameter"] = -1
        records["inverse_distance"] = 1 if self.distances is None else 1 / self.distances
        for index, parameter in enumerate(self.parameters):
            epoch_indices = slice(None) if parameter.epoch_index is None else parameter.epoch_index
            for entry in parameter.matrix_entries:
                records["parameter"][epoch_indices, *entry] = index
                records["is_scaled_by_theta"][epoch_indices, *entry] = parameter.kind == "4Nm"
        return records

    def require_common_ancestor(self, sampled_demes: Sequence[int]) -> None:
        """Raise InputError if lineages from `sampled_demes` might never coalesce."""
        ancestral_demes = np.array(sampled_demes)
        for is_reachable in self.create_matrix_entries()["parameter"] >= 0:
            for _ in range(len(is_reachable).bit_length()):
                is_reachable = is_reachable @ is_reachable
            ancestral_demes = np.flatnonzero(is_reachable[ancestral_demes].any(axis=0))
        if is_reachable[ancestral_demes].all(axis=0).any():
            return
        has_common_source = is_reachable[ancestral_demes] @ is_reachable[ancestral_demes].T
        first_deme, second_deme = ancestral_demes[np.argwhere(~has_common_source)[0]]
        raise InputError(
            f"in this model the ancestors of {self.populations[first_deme]} and "
            f"{self.populations[second_deme]} can never meet: neither receives migrants from the other, "
            "or from a common source. Add an arrow to --migration."
        )


def compute_default_median(kind: str, diversity: float) -> float:
    """Return the median of the default prior of a parameter of `kind`."""
    value = {"theta": diversity, "M": DEFAULT_4NM / diversity, "4Nm": DEFAULT_4NM}[kind]
    return float(f"{value:.2g}")


def build_migration_model(settings: MigrationSettings, diversity: float) -> MigrationModel:
    """Create a parameter for each group in `settings`. `diversity` sets the scale of the default priors."""
    populations = settings.pooling.populations
    if len(populations) > NULL_DEME:
        raise InputError(
            f"there are {len(populations)} populations, and the limit is {NULL_DEME}. Merge some with --pool."
        )
    entries_by_group: dict[ParameterGroup, list[MatrixEntry]] = {}
    for entry, group in settings.groups.items():
        entries_by_group.setdefault(group, []).append(entry)
    parameters = []
    for group, entries in entries_by_group.items():
        common_prior = settings.theta_prior if group.kind == "theta" else settings.migration_prior
        kind, prior = settings.group_priors.get(group, (group.kind, common_prior))
        name = MigrationModel(populations, ()).format_name(kind, entries[0])
        if group.is_value_required and not (prior and prior.kind == "fixed"):
            raise InputError(f"the matrix fixes {name}. Give its value, as in --prior '{name}=fixed(1)'.")
        if prior and group not in settings.group_priors and kind not in ("theta", settings.measure):
            raise InputError(
                f"the matrix constrains {name}, but --migration-prior is on {settings.measure}. "
                f"Use --migration-prior-on {kind}, or give {name} a separate --prior."
            )
        if prior and prior.kind == "fixed" and prior.first_parameter == 0:
            if kind == "theta":
                raise InputError(f"{name} cannot be fixed at 0.")
            continue
        default_prior = Prior("lognormal", compute_default_median(kind, diversity), DEFAULT_SIGMA)
        parameters.append(Parameter(kind, tuple(entries), prior or default_prior, prior is not None))
    return MigrationModel(populations, tuple(parameters), distances=settings.distances)
