"""Compare one long run of the joint chain with ten short runs, with and without burn-in, on `two_pop`.

PHYDEME_DATA=... python -m benchmarks.replicates
"""

import json
import os
from pathlib import Path

import numpy as np

from phydeme.coalescent.analysis_model import DemesModel
from phydeme.config.coalescent_options import DemesAnalysis
from phydeme.data.loci import Loci
from phydeme.mcmc.run import Run
from phydeme.workflow.model_factory import read_data

RETAINED_STEP_COUNT = 3000  # summed over all runs
BURN_IN_STEP_COUNT = 600  # per run
TRIAL_COUNT = 10


def compute_errors(
    model: DemesModel, expected: dict[str, dict[str, float]], run_count: int, trial_index: int
) -> np.ndarray:
    """Return the errors of the posterior means in posterior SDs, as [without and with burn-in, parameter]."""
    retained_round_count = RETAINED_STEP_COUNT // run_count // model.steps_per_round
    burn_in_round_count = BURN_IN_STEP_COUNT // model.steps_per_round
    parameter_indices = [model.parameter_names.index(name) for name in expected]
    means = []
    for seed in np.random.SeedSequence([run_count, trial_index]).spawn(run_count):
        run = Run(model, seed, [1.0])
        run.advance(range(retained_round_count + burn_in_round_count), 1, 1)
        values = model.compute_parameter_values(run.draws[0].arrays)[:, parameter_indices]
        means.append([values[:retained_round_count].mean(axis=0), values[burn_in_round_count:].mean(axis=0)])
    expected_means = [statistics["mean"] for statistics in expected.values()]
    expected_sds = [statistics["sd"] for statistics in expected.values()]
    return (np.mean(means, axis=0) - expected_means) / expected_sds


def main() -> None:
    directory = Path(os.environ["PHYDEME_DATA"]) / "demes"
    analysis = DemesAnalysis(
        (directory / "two_pop.infile",),
        model="JC",
        theta_prior="uniform(0,0.1)",
        migration_prior="uniform(0,2000)",
    )
    loci = read_data(analysis)
    assert isinstance(loci, Loci)
    model = DemesModel(analysis, loci)
    expected = json.loads((directory / "expected.json").read_text())["two_pop"]["parameters"]
    print("| Runs | Burn-in | Steps in all | Steps of a run | Error | Largest bias |\n" + "| --- " * 6 + "|")
    for run_count in 1, 10:
        trials = np.array([compute_errors(model, expected, run_count, index) for index in range(TRIAL_COUNT)])
        for burn_in_count, errors in zip((0, BURN_IN_STEP_COUNT), np.swapaxes(trials, 0, 1), strict=True):
            steps_per_run = RETAINED_STEP_COUNT // run_count + burn_in_count
            rms_error = np.sqrt((errors**2).mean())
            max_bias = abs(errors.mean(axis=0)).max()
            print(
                f"| {run_count} | {burn_in_count} | {run_count * steps_per_run:,} | {steps_per_run:,} "
                f"| {rms_error:.2f} | {max_bias:.2f} |"
            )


if __name__ == "__main__":
    main()
