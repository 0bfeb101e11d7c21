"""Genealogies sampled at fixed driving values of the parameters, and their densities at other values.

log p(G | values) is the dot product of a genealogy's statistics with coefficients that depend only on the
values. A likelihood surface therefore stores only these sufficient statistics of each genealogy.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from phydeme.coalescent.arrays import CURRENT
from phydeme.coalescent.chain.coalescent_chain import CoalescentChain, Tuning
from phydeme.coalescent.model.costs import estimate_locus_costs
from phydeme.coalescent.model.migration_model import MigrationModel
from phydeme.coalescent.model.model_spec import CoalescentModelSpec
from phydeme.coalescent.moves.table import MOVE_TABLE, MoveSpec
from phydeme.config.options import MoveSetting
from phydeme.config.priors import Prior
from phydeme.jit.array_types import Floats
from phydeme.mcmc.checkpoints.file_format import CheckpointData
from phydeme.mcmc.moves import apply_move_settings, create_move_records, get_move, restore_moves
from phydeme.mcmc.run import reset_acceptance_counts

# The maximum change of a log parameter per round, since importance weights are only locally reliable.
MAX_LOG_STEP = np.log(2)


def fix_parameters(spec: CoalescentModelSpec, values: Floats) -> CoalescentModelSpec:
    """Return a copy of `spec` with every parameter fixed at its entry in `values`."""
    fixed_parameters = tuple(
        parameter._replace(prior=Prior("fixed", value, value))
        for parameter, value in zip(spec.migration_model.parameters, np.asarray(values).tolist(), strict=True)
    )
    return replace(spec, migration_model=replace(spec.migration_model, parameters=fixed_parameters))


class GenealogyDensity:
    """The coefficients of log p(G | values). `log_values` has the parameters along its last axis."""

    def __init__(self, migration_model: MigrationModel):
        entries = migration_model.create_matrix_entries()[0]
        self.has_parameter = entries["parameter"] >= 0
        # The log rate of each matrix entry (2 / theta, M, or 4Nm / theta) is linear in the log values.
        self.slopes = np.zeros((self.has_parameter.sum(), len(migration_model.parameters)))
        self.intercepts = np.log(np.where(np.eye(len(entries)), 2, entries["inverse_distance"]))[
            self.has_parameter
        ]
        for slopes, (source, destination) in zip(self.slopes, np.argwhere(self.has_parameter), strict=True):
            if source != destination:
                slopes[entries["parameter"][source, destination]] += 1
            if source == destination or entries["is_scaled_by_theta"][source, destination]:
                slopes[entries["parameter"][source, source]] -= 1

    def compute_coefficients(self, log_values: Floats) -> Floats:
        """Compute the coefficients of the event counts, followed by those of the exposures."""
        log_rates = log_values @ self.slopes.T + self.intercepts
        return np.concatenate([log_rates, -np.exp(log_rates)], axis=-1)

    def compute_gradient(self, log_values: Floats, statistics: Floats) -> Floats:
        """Compute the gradient of the log density with respect to `log_values`."""
        event_counts, exposures = np.split(statistics, 2)
        return (event_counts - exposures * np.exp(self.slopes @ log_values + self.intercepts)) @ self.slopes


class DrivenChain:
    """A chain whose parameters the caller sets, so that its loci are independent."""

    def __init__(
        self,
        spec: CoalescentModelSpec,
        move_settings: Mapping[str, MoveSetting],
        log_values: Floats,
        seed: np.random.SeedSequence,
    ):
        spec = fix_parameters(spec, np.exp(log_values))
        default_moves = create_move_records(MOVE_TABLE, MoveSpec(spec))
        self.tuning = Tuning(apply_move_settings(default_moves, move_settings))
        self.tuning.moves["weight"][default_moves["weight"] == 0] = 0
        # At a locus without data, this move would reset the driving values to the initial `log_values`.
        get_move(self.tuning.moves, "restart")["weight"] = 0
        self.chain = CoalescentChain(spec, seed)
        self._has_parameter = GenealogyDensity(spec.migration_model).has_parameter
        self.step_cost = sum(estimate_locus_costs(spec))
        self.set_adaptation(True)

    def set_adaptation(self, is_adapting: bool) -> None:
        """Reset the acceptance counts, and enable or disable step size adaptation."""
        reset_acceptance_counts(self.tuning, is_adapting)

    def set_driving_values(self, log_values: Floats) -> None:
        self.chain.population_parameters.values[CURRENT] = np.exp(log_values)
        self.chain.refresh()

    def sample_statistics(self, step_count: int, worker_count: int = 1) -> Floats:
        """Advance by `step_count` steps, and return the statistics as [locus, statistic]."""
        self.chain.advance(1.0, self.tuning, step_count, worker_count)
        statistics = self.chain.genealogies.statistics[CURRENT, :, 0][:, self._has_parameter]
        return np.concatenate([statistics["events"], statistics["exposure"]], axis=1)

    def save(self) -> CheckpointData:
        return {"state": self.chain.get_state(), "moves": self.tuning.moves.copy()}

    def load(self, checkpoint: CheckpointData) -> None:
        self.tuning = Tuning(restore_moves(self.tuning.moves, checkpoint["moves"]))
        self.chain.restore(checkpoint["state"])
        self.chain.refresh()


def compute_max_autocorrelation(statistics: Floats) -> float:
    """Average the lag-1 autocorrelations of `statistics[sample, locus, statistic]` over loci.

    Return the maximum over the statistics. Loci at which a statistic is constant are excluded.
    """
    deviations = statistics - statistics.mean(axis=0)
    sums_of_squares = (deviations**2).sum(axis=0)
    is_variable = np.ptp(statistics, axis=0) > 0
    lagged_products = (deviations[1:] * deviations[:-1]).sum(axis=0)
    correlations = lagged_products / np.where(is_variable, sums_of_squares, np.inf)
    return float((correlations.sum(axis=0) / np.maximum(is_variable.sum(axis=0), 1)).max())
