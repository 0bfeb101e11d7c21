"""The ranks of true values among posterior draws, and the test of their uniformity.

If the parameters are drawn from the prior and the data from the model, the true value is distributed as a
posterior draw. So its rank among independent draws is uniform for any data (Talts et al. 2018).
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import stats

from phydeme.config.options import Analysis
from phydeme.config.sampler_settings import SamplerSettings
from phydeme.jit.array_types import Floats
from phydeme.mcmc.distributed.cluster import connect_cluster
from phydeme.mcmc.model import Arrays, Model
from phydeme.workflow.model_factory import start_sampling
from validation.splits import Band, compute_band_scores

TARGET_ESS = 40  # for phydeme's stop rule
RANKED_DRAW_COUNT = 15  # thinned until they are nearly independent
FALSE_POSITIVE_RATE = 0.002  # the probability that a family fails with a correct sampler
MAX_FALLBACK_FRACTION = 0.1


class RankStatistic(NamedTuple):
    rank: int
    is_covered: bool  # by the central 95% interval of all draws


class CalibrationOutcome(NamedTuple):
    """The result of calibrating one data set."""

    ranks: dict[str, RankStatistic]
    bands: Sequence[Band] = ()
    is_fallback: bool = False  # the joint chain replaced the rounds, so this data set does not test them


class Verdict(NamedTuple):
    quantity_count: int
    coverage: float
    worst_statistic: str
    worst_z_score: float
    has_passed: bool


def sample_posterior(model: Model, analysis: Analysis) -> tuple[Arrays, bool]:
    """Sample on one thread until the stop rule is met. Return the draws, and whether they are from rounds."""
    with connect_cluster(replace(analysis, workers=1)) as cluster:
        task = start_sampling(
            model, SamplerSettings.from_analysis(analysis), np.random.SeedSequence(analysis.seed), cluster
        )
        while not task.is_finished:
            task.advance(1)
    return task.get_retained_draws(), "independent" in task.save()


def rank_true_value(true_value: float, draws: Floats, rng: np.random.Generator) -> RankStatistic:
    """Rank `true_value` among `RANKED_DRAW_COUNT` evenly spaced `draws`, and break ties at random."""
    draws = draws.ravel()
    thinned_draws = draws[np.linspace(0, len(draws) - 1, RANKED_DRAW_COUNT).astype(int)]
    rank = (thinned_draws < true_value).sum() + rng.integers((thinned_draws == true_value).sum() + 1)
    lower_bound, upper_bound = np.quantile(draws, [0.025, 0.975], method="weibull")
    return RankStatistic(int(rank), bool(lower_bound <= true_value <= upper_bound))


def compute_verdict(outcomes: Sequence[CalibrationOutcome]) -> Verdict:
    """Test the ranks' mean, for bias, and their variance, for a posterior that is too narrow or too wide."""
    uniform_ranks = np.arange(RANKED_DRAW_COUNT + 1) - RANKED_DRAW_COUNT / 2
    z_scores = compute_band_scores([outcome.bands for outcome in outcomes])
    for name in outcomes[0].ranks:
        centred_ranks = np.array([outcome.ranks[name].rank for outcome in outcomes]) - RANKED_DRAW_COUNT / 2
        for moment_name, order in ("mean", 1), ("spread", 2):
            standard_error = (uniform_ranks**order).std() / np.sqrt(len(outcomes))
            difference = (centred_ranks**order).mean() - (uniform_ranks**order).mean()
            z_scores[f"{moment_name} of {name}"] = float(difference / standard_error)
    worst_statistic = max(z_scores, key=lambda name: abs(z_scores[name]))
    is_uniform = abs(z_scores[worst_statistic]) < stats.norm.isf(FALSE_POSITIVE_RATE / 2 / len(z_scores))
    fallback_fraction = np.mean([outcome.is_fallback for outcome in outcomes])
    coverage = np.mean([rank.is_covered for outcome in outcomes for rank in outcome.ranks.values()])
    return Verdict(
        len(outcomes[0].ranks),
        float(coverage),
        worst_statistic,
        z_scores[worst_statistic],
        bool(is_uniform and fallback_fraction <= MAX_FALLBACK_FRACTION),
    )
