"""With no data, draw the parameters and all genealogies directly from the prior."""

from typing import Any

import numpy as np

from phydeme.coalescent.arrays import CURRENT
from phydeme.coalescent.chain.initial_state import compute_prior_draw
from phydeme.mcmc.random import draw_uniform


def draw_from_prior(chain: Any) -> None:
    probabilities = np.array(
        [draw_uniform(chain.population_parameters.rng_state) for _ in chain.population_parameters.links]
    )
    chain.population_parameters.values[CURRENT] = compute_prior_draw(
        chain.spec.migration_model, probabilities
    )
    chain.try_draw_genealogies()
