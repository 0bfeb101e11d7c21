"""Epochs, ages and the times of events, through the public API."""

from dataclasses import replace

import msprime
import numpy as np
import pytest
from coalescent_harness import create_model_spec, create_sequence_loci
from scipy import stats

import phydeme
from phydeme.coalescent.arrays import CURRENT
from phydeme.coalescent.chain.coalescent_chain import CoalescentChain
from phydeme.data.loci import Loci
from phydeme.errors import InputError
from phydeme.formats.migrate.infile_output import format_infile
from validation.demes import DemesFamily, build_msprime_demography, simulate_locus

RUN_OPTIONS = {"seed": 1, "quiet": True, "report": False, "model": "JC"}
TWO_DEME_DATA = create_sequence_loci("AB", "A:AACG A:AACT B:ATCG")


def test_the_linked_prior_is_a_normal_series_of_scores():
    priors = {"theta_prior": "gamma(shape=2,scale=0.1,low=0.01,high=0.5)", "migration_prior": "uniform(1,50)"}
    chain = CoalescentChain(
        create_model_spec(TWO_DEME_DATA, model="JC", migration="island", epochs="0.1,0.2", **priors),
        np.random.SeedSequence(1),
    )
    chain.population_parameters.values[CURRENT] = [0.1, 0.3, 0.05, 40, 2, 20, 0.6, 0.3]
    gamma, lags = stats.gamma(2, scale=0.1), abs(np.arange(3)[:, None] - np.arange(3))
    mass, thetas = gamma.cdf(0.5) - gamma.cdf(0.01), np.array([0.1, 0.3, 0.05])
    expected = np.log(gamma.pdf(thetas) / mass).sum() - 3 * np.log(49) - 2 * np.log(0.99)
    for probabilities, rho in (
        ((gamma.cdf(thetas) - gamma.cdf(0.01)) / mass, 0.6),
        (np.array([39, 1, 19]) / 49, 0.3),
    ):
        scores = stats.norm.ppf(probabilities)
        expected += stats.multivariate_normal(cov=rho**lags).logpdf(scores) - stats.norm.logpdf(scores).sum()
    assert chain.copy_draw()["log_prior"] == pytest.approx(expected)


def test_event_times_match_msprime(tmp_path):
    infile = phydeme.simulate_demes(out=tmp_path, seed=1, samples=3, loci=40, sites=10) / "infile"
    fixed_priors = ("theta[A]=fixed(0.01)", "theta[B]=fixed(0.03)", "M[B->A]=fixed(200)", "M[A->B]=fixed(20)")
    units = {"mutation_rate": 1e-8, "generation_time": 5}
    options = {"prior": fixed_priors, "prior_only": True, "steps": 1200, **units, **RUN_OPTIONS}
    times = phydeme.demes(infile, out=tmp_path / "out", **options).summary["times"]
    demography, years = build_msprime_demography(np.array([[[0.01, 200], [20, 0.03]]])), 5e8
    trees = msprime.sim_ancestry(
        {0: 3, 1: 3},
        demography=demography,
        ploidy=1,
        record_migrations=True,
        num_replicates=3000,
        random_seed=1,
    )
    cutoff_time, rows, coalescence_times = times["edges"][25] / years, [], []
    for tree in trees:
        is_recent = tree.migrations_time < cutoff_time
        coalescence_times += tree.nodes_time[6:].tolist()
        is_recent_in_first_deme = (tree.nodes_population[6:] == 0) & (tree.nodes_time[6:] < cutoff_time)
        rows.append(
            [
                is_recent_in_first_deme.sum(),
                (is_recent & (tree.migrations_source == 0)).sum(),
                tree.nodes_population[-1],
                tree.nodes_time[-1],
            ]
        )
    actual = (
        sum(times["coalescences"]["A"][:25]),
        sum(times["migrations"]["B->A"][:25]),
        times["ancestor"]["populations"]["B"],
    )
    assert times["unit"] == "years"
    assert (abs(actual - np.mean(rows, axis=0)[:3]) < 5 * stats.sem(rows)[:3]).all()
    assert times["ancestor"]["median"] == pytest.approx(np.median(rows, axis=0)[3] * years, rel=0.07)
    assert times["reflects"] == pytest.approx(np.quantile(coalescence_times, [0.1, 0.9]) * years, rel=0.1)


def test_simulated_epochs_and_ages_are_read_back_and_an_empty_epoch_is_marked(tmp_path):
    history = {"theta": "0.004;0.02", "epochs": 0.002, "ages": "0,0.001", "samples": 6, "loci": 12}
    phydeme.simulate_demes(out=tmp_path, seed=2, **history)
    dated = {"dates": tmp_path / "dates", "date_unit": "mutations"}
    result = phydeme.demes(
        tmp_path / "infile", out=tmp_path / "out", epochs="0.002,5", ess=60, **dated, **RUN_OPTIONS
    )
    trajectory = result.summary["epochs"]["trajectories"]["theta[A]"]
    assert "Samples are up to 0.001 mutations per site old." in result.summary["setup"]
    assert trajectory["informed"] == [True, True, False]
    assert (
        trajectory["lower95"][0]
        < 0.004
        < trajectory["upper95"][0]
        < trajectory["lower95"][1]
        < 0.02
        < trajectory["upper95"][1]
    )
    assert {"theta[A]@0", "theta[A]@2", "smoothing[theta]"} <= set(result.parameters)


def test_the_evidence_of_two_epochs_matches_quadrature(tmp_path):
    """Loci of two sequences, whose likelihood is a single integral over the coalescence time."""
    differences = [0, 1, 1, 4, 7, 12]
    data = create_sequence_loci(
        "A",
        *(
            f"A:{'A' * 100} A:{'C' * difference_count}{'A' * (100 - difference_count)}"
            for difference_count in differences
        ),
    )
    (tmp_path / "infile").write_text(format_infile(data))
    priors = {"theta_prior": "lognormal(median=0.03,sigma=1)", "smoothing_prior": "uniform(0.5,0.9)"}
    options = {"epochs": 0.01, "ess": 100, "evidence_se": 0.1, **priors, **RUN_OPTIONS}
    evidence = phydeme.demes(tmp_path / "infile", out=tmp_path / "out", **options).summary["evidence"]
    scores, times = np.linspace(-5, 5, 81), (np.arange(4000) + 0.5) * 1e-4
    recent_rates, old_rates = (
        2 / (0.03 * np.exp(score_grid))[..., None] for score_grid in np.meshgrid(scores, scores)
    )
    recent_times = np.minimum(times, 0.01)
    density = (
        np.where(times < 0.01, recent_rates, old_rates)
        * np.exp(-recent_rates * recent_times - old_rates * (times - recent_times))
        * 1e-4
    )
    identity_probability = 0.25 + 0.75 * np.exp(-8 / 3 * times[:, None])
    difference_count = np.array(differences)
    likelihood = (
        density
        @ (
            (identity_probability / 4) ** (100 - difference_count)
            * ((1 - identity_probability) / 12) ** difference_count
            * 4.0**100
        )
    ).prod(axis=-1)
    grid = np.dstack(np.meshgrid(scores, scores))
    prior = np.mean(
        [stats.multivariate_normal(cov=[[1, r], [r, 1]]).pdf(grid) for r in np.arange(0.51, 0.9, 0.02)],
        axis=0,
    )
    expected = np.log((prior * likelihood).sum() / 64) - 600 * np.log(4)
    assert abs(evidence["log"] - expected) < 4 * evidence["se"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [({}, "Specify their unit"), ({"date_unit": "years", "mutation_rate": 1e-8}, "and --generation-time")],
)
def test_ages_need_their_unit_and_a_rate(options, cause):
    locus = replace(TWO_DEME_DATA.loci[0], ages=np.array([0, 10.0, 0]))
    with pytest.raises(InputError, match=cause):
        create_model_spec(Loci(TWO_DEME_DATA.populations, (locus,)), **options)


HISTORIES = {  # the matrix of each epoch, and what may vary
    "decline": ([[[0.004]], [[0.02]]], "sizes"),
    "expansion": ([[[0.02]], [[0.004]]], "sizes"),
    "constant": ([[[0.01]], [[0.01]]], "sizes"),
    "stopped": ([[[0.01, 0], [0, 0.01]], [[0.01, 200], [200, 0.01]]], "migration"),
}


@pytest.mark.long
@pytest.mark.parametrize("history", HISTORIES)
def test_a_change_is_recovered_from_fifty_loci_and_preferred_only_if_real(history, tmp_path):
    (matrices, vary), rng = HISTORIES[history], np.random.default_rng(1)
    deme_count = len(matrices[0])
    boundary = 0.002 if vary == "sizes" else 0.004
    family = DemesFamily((), 0, 1000, tuple(sorted(row % deme_count for row in range(10))), (0,) * 10)
    demography = build_msprime_demography(np.array(matrices, float), (boundary,))
    loci = tuple(simulate_locus(family, "sequence", demography, 1, 1, rng)[0] for _ in range(50))
    (tmp_path / "infile").write_text(format_infile(Loci(tuple("AB"[:deme_count]), loci)))
    options = {"migration": "symmetric", "ess": 100, "evidence_se": 0.7, **RUN_OPTIONS}
    changing = phydeme.demes(
        tmp_path / "infile", out=tmp_path / "changing", epochs=boundary, vary=vary, **options
    )
    constant = phydeme.demes(tmp_path / "infile", out=tmp_path / "constant", **options)
    log_bayes_factor = changing.summary["evidence"]["log"] - constant.summary["evidence"]["log"]
    means = {name: statistics["mean"] for name, statistics in changing.parameters.items()}
    print(
        history,
        "2 ln BF",
        2 * log_bayes_factor,
        means,
        changing.summary["epochs"]["trajectories"].get("M[B->A]"),
    )
    assert log_bayes_factor < 1 if history == "constant" else log_bayes_factor > 3
    for epoch, matrix in enumerate(matrices):
        assert means[f"theta[A]@{epoch}" if vary == "sizes" else "theta[A]"] == pytest.approx(
            matrix[0][0], rel=0.3
        )
    if history == "stopped":
        assert changing.summary["epochs"]["trajectories"]["M[B->A]"]["upper95"][0] < 200 / 5


def test_simulating_epochs_without_a_sample_of_age_zero_is_refused(tmp_path):
    with pytest.raises(phydeme.InputError, match="needs a sample of age 0"):
        phydeme.simulate_demes(ages="0.001,0.002", epochs="0.005", out=tmp_path / "data")
