"""The likelihood surface, and the maxima and profile intervals derived from it, against exact likelihoods."""

import numpy as np
import pytest
from coalescent_harness import create_model_spec, create_sequence_loci
from pair_oracle import PAIR_PRIORS, build_exact_log_likelihood, compute_exact_posterior, write_pairs_infile
from scipy import optimize

import phydeme
from phydeme.coalescent.chain.driven_chain import DrivenChain, GenealogyDensity
from phydeme.coalescent.maximum_likelihood.profiles import PROFILE_DROP, ProfileSearch
from phydeme.coalescent.maximum_likelihood.surface import LocusSurface, Surface, combine_precisions
from phydeme.coalescent.model.nesting_form import build_nesting_form
from phydeme.formats.loci import read_loci
from phydeme.mcmc.checkpoints.file_format import read_checkpoint, write_checkpoint
from phydeme.model_selection.nesting import count_boundary_parameters

RUN_OPTIONS = {"model": "JC", "seed": 1, "workers": 1, "quiet": True, "report": False, "maximize": True}


@pytest.fixture(scope="module")
def infile(tmp_path_factory):
    return write_pairs_infile(tmp_path_factory.mktemp("pairs") / "infile", locus_count=12, seed=1)


@pytest.mark.parametrize("measure", ["M", "4Nm"])
def test_the_surface_is_the_exact_likelihood_within_its_stated_error(infile, measure):
    spec = create_model_spec(read_loci([infile], None), copy_count=4, model="JC", migration_prior_on=measure)
    driving_values = np.array([[0.01, 0.01, 150, 150], [0.02, 0.007, 250, 80], [0.006, 0.02, 80, 300]])
    points = np.array(
        [driving_values[0], driving_values[1], [0.015, 0.008, 100, 200], [0.007, 0.013, 170, 120]]
    )
    expected = np.array([build_exact_log_likelihood(infile)(*point) for point in points])
    if measure == "4Nm":
        for values in driving_values, points:
            values[:, 2:] *= values[:, :2]
    density, z_scores = GenealogyDensity(spec.migration_model), []
    chain = DrivenChain(spec, {}, np.log(driving_values[0]), np.random.SeedSequence(1))
    chain.set_adaptation(False)
    for _ in range(3):
        samples = []
        for log_values in np.log(driving_values):
            chain.set_driving_values(log_values)
            samples += [chain.sample_statistics(8) for _ in range(288)][32:]
        loci = [
            LocusSurface(statistics, density.compute_coefficients(np.log(driving_values)), [])
            for statistics in np.swapaxes(samples, 0, 1)
        ]
        for first_index in range(0, len(loci), 12):  # each copy of the data is a replicate
            surface = Surface(density, loci[first_index : first_index + 12])
            differences = np.array([surface(log_values)[0] for log_values in np.log(points)]) - expected
            precision = combine_precisions(
                [
                    locus.estimate_precision(density.compute_coefficients(np.log(points)))
                    for locus in surface.loci
                ]
            )
            z_scores.append((differences[1:] - differences[0]) / np.sqrt(precision.variances[1:]))
            assert precision.variances.max() < 0.3**2
    assert 0.6 < np.sqrt(np.mean(np.square(z_scores))) < 1.5
    expected_gradient = optimize.approx_fprime(
        np.log(points[2]), lambda log_values: surface(log_values)[0], 1e-6
    )
    assert surface(np.log(points[2]))[1] == pytest.approx(expected_gradient, abs=1e-4)
    distant_coefficients = density.compute_coefficients(np.log(points[:1] * [1, 1, 100, 100]))
    assert (
        combine_precisions(
            [locus.estimate_precision(distant_coefficients) for locus in loci]
        ).effective_sizes[0]
        < 10
    )


def test_estimates_intervals_and_maximum_match_the_exact_likelihood(infile, tmp_path):
    options = {"migration": "island", "theta_prior": "uniform(0,0.1)", "migration_prior": "uniform(0,400)"}
    result = phydeme.demes(infile, out=tmp_path, ess=50, evidence_se=0.15, **options, **RUN_OPTIONS)
    likelihood, maximum = build_exact_log_likelihood(infile), result.summary["maximum"]
    thetas, rates = np.geomspace(1e-3, 0.1, 90), np.geomspace(1, 400, 50)
    max_log_likelihood = max(likelihood(theta, theta, rate, rate) for theta in thetas[::2] for rate in rates)
    theta, rate = maximum["estimates"]["theta[A]"], maximum["estimates"]["M[B->A]"]
    assert likelihood(theta, theta, rate, rate) > max_log_likelihood - 0.05
    assert abs(maximum["log_likelihood"] - max_log_likelihood) < 4 * maximum["se"] + 0.05
    assert maximum["free_parameters"] == 2
    theta_interval, migration_interval = maximum["intervals"]["theta[A]"], maximum["intervals"]["M[B->A]"]
    for endpoint, error in zip(theta_interval["profile95"], theta_interval["log_likelihood_se"], strict=True):
        assert (
            abs(
                max_log_likelihood
                - max(likelihood(endpoint, endpoint, rate, rate) for rate in rates)
                - PROFILE_DROP
            )
            < 4 * error + 0.05
        )
    low, high = migration_interval["profile95"]
    profile = max(likelihood(theta, theta, low, low) for theta in thetas)
    assert (
        abs(max_log_likelihood - profile - PROFILE_DROP)
        < 4 * migration_interval["log_likelihood_se"][0] + 0.05
    )
    assert (
        high == pytest.approx(400)
        and "upper" in migration_interval["at_bound"]
        and not theta_interval["at_bound"]
    )
    assert "95% profile interval" in result.text


def test_the_search_resumes_from_a_checkpoint_bit_for_bit(infile, tmp_path):
    spec = create_model_spec(read_loci([infile], None), model="JC", migration="island")
    posterior = np.random.default_rng(1).normal(np.log([0.01, 100]), 0.3, (100, 2))
    bounds, directions = np.log([[1e-3, 1], [0.1, 400]]), np.array([[1.0, 0]])

    def run_search(checkpoint_interval):
        profiles, checkpoint_path = None, None
        while not (profiles and profiles.progress.is_finished):
            profiles = ProfileSearch(spec, {}, posterior, bounds, directions, np.random.SeedSequence(1))
            if checkpoint_path:
                profiles.load(read_checkpoint(checkpoint_path))
            for _ in range(checkpoint_interval):
                profiles.advance(1)
            with (checkpoint_path := tmp_path / "checkpoint.npz").open("wb") as file:
                write_checkpoint(file, profiles.save())
        return profiles.progress.targets.tolist()

    assert run_search(29) == run_search(1000)


@pytest.mark.parametrize(
    ("simple", "general", "boundary_count"),
    [
        ({"migration": "B->A"}, {}, 1),
        ({"migration": "symmetric"}, {}, 0),
        ({"migration": "island"}, {"migration": "symmetric"}, 0),
        ({"migration": "B->A", "migration_prior_on": "4Nm"}, {}, 1),
        ({"prior": ("M[B->A]=fixed(3)",)}, {}, 0),
        ({"migration": "B->A"}, {"migration": "symmetric"}, None),
        ({"migration": "B->A"}, {"migration": "A->B"}, None),
        ({"migration": "symmetric", "migration_prior_on": "4Nm"}, {"migration": "symmetric"}, None),
        ({"migration": "panmictic"}, {}, None),
        ({"migration": "B->A", "model": "JC"}, {}, None),
        ({"migration": "B->A", "inheritance": 0.25}, {}, None),
    ],
)
def test_nesting_forms_give_the_boundary_parameter_count(simple, general, boundary_count):
    data = create_sequence_loci("AB", "A:ACGT A:ACGA B:ACCA")
    forms = [build_nesting_form(create_model_spec(data, **options)) for options in (simple, general)]
    assert count_boundary_parameters(*forms) == boundary_count


@pytest.mark.long
@pytest.mark.parametrize("migration", ["full", "B->A"])
def test_maxima_for_sequence_pairs_match_the_exact_values(tmp_path, migration):
    infile = write_pairs_infile(tmp_path / "infile", locus_count=150, seed=1)
    result = phydeme.demes(
        infile, out=tmp_path / "result", migration=migration, ess=100, **PAIR_PRIORS | RUN_OPTIONS
    )
    maximum = result.summary["maximum"]
    expected = compute_exact_posterior(infile, migration, node_count=6).max_log_likelihood
    assert maximum["log_likelihood"] == pytest.approx(expected, abs=4 * maximum["se"] + 0.05)
    assert all(None not in interval["profile95"] for interval in maximum["intervals"].values())
