"""The reported quantities, computed for each draw: theta, M, 4Nm, Ne and m of each matrix entry."""

from typing import NamedTuple

import numpy as np

from phydeme.coalescent.model.migration_model import MigrationModel
from phydeme.jit.array_types import Floats


class Quantity(NamedTuple):
    """factor * values[parameter_index] * values[theta_index]**theta_power, with the receiver's theta."""

    name: str
    parameter_index: int
    theta_index: int = 0
    theta_power: int = 0
    factor: float = 1.0
    epoch_index: int | None = None

    def is_variable(self, migration_model: MigrationModel) -> bool:
        parameters = migration_model.parameters
        return parameters[self.parameter_index].is_free or (
            self.theta_power != 0 and parameters[self.theta_index].is_free
        )


def list_quantities(
    migration_model: MigrationModel, mutation_rate: float | None = None, ploidy: int = 2
) -> list[Quantity]:
    """A quantity that is equal in all epochs is listed once, without an epoch suffix."""
    parameter_indices = migration_model.create_matrix_entries()["parameter"]
    parameters = migration_model.parameters
    quantities_by_kind: dict[str, dict[str, Quantity]] = {
        kind: {} for kind in ("theta", "M", "4Nm", "Ne", "m")
    }
    for i, j, epoch_index in np.argwhere(np.moveaxis(parameter_indices, 0, -1) >= 0).tolist():
        parameter_index = int(parameter_indices[epoch_index, i, j])
        theta_index = int(parameter_indices[epoch_index, i, i])
        if i == j:
            formulas = [("theta", 0, 1.0)]
            if mutation_rate:
                formulas.append(("Ne", 0, 1 / (2 * ploidy * mutation_rate)))
        else:
            rate_power = -1 if parameters[parameter_index].kind == "4Nm" else 0
            formulas = [("M", rate_power, 1.0), ("4Nm", rate_power + 1, 1.0)]
            if mutation_rate:
                formulas.append(("m", rate_power, mutation_rate))
        for kind, theta_power, factor in formulas:
            is_epoch_specific = parameters[parameter_index].epoch_index is not None or (
                theta_power != 0 and parameters[theta_index].epoch_index is not None
            )
            epoch_suffix = epoch_index if is_epoch_specific else None
            name = migration_model.format_name(kind, (i, j), epoch_suffix)
            quantity = Quantity(name, parameter_index, theta_index, theta_power, factor, epoch_suffix)
            quantities_by_kind[kind].setdefault(name, quantity)
    quantities = [quantity for by_name in quantities_by_kind.values() for quantity in by_name.values()]
    for index, parameter in enumerate(parameters):
        if not parameter.matrix_entries:
            quantities.append(Quantity(migration_model.format_names(parameter)[0], index))
    return quantities


def evaluate_quantities(quantities: list[Quantity], values: Floats) -> Floats:
    """Map `values[..., parameter]` to an array `[..., quantity]`."""
    parameter_indices = [quantity.parameter_index for quantity in quantities]
    theta_indices = [quantity.theta_index for quantity in quantities]
    theta_powers = np.array([quantity.theta_power for quantity in quantities])
    factors = np.array([quantity.factor for quantity in quantities])
    return values[..., parameter_indices] * values[..., theta_indices] ** theta_powers * factors
