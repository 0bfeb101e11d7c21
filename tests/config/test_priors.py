"""Priors compared with SciPy, the supports of parameters, and the samplers under each kind of prior."""

import numpy as np
import pytest
from coalescent_harness import (
    create_allele_locus,
    create_demes_analysis,
    create_model_spec,
    create_sequence_loci,
)
from scipy import integrate, stats

import phydeme
from phydeme.coalescent.analysis_model import DemesModel
from phydeme.coalescent.chain.initial_state import create_smoothing_links
from phydeme.coalescent.model.migration_model import Parameter
from phydeme.coalescent.model.model_spec import _truncate_theta_prior
from phydeme.coalescent.model.smoothing import compute_log_smoothing_density
from phydeme.coalescent.summary.data_warnings import list_prior_conflict_warnings
from phydeme.config.priors import REAL_LINE, compute_log_densities, parse_prior
from phydeme.data.loci import Loci
from phydeme.errors import InputError
from phydeme.mcmc.diagnostics import compute_ess
from phydeme.mcmc.priors import compute_prior_log_density
from validation.ranks import sample_posterior


def truncate_normal(mean, sd, low=-np.inf, high=np.inf):
    return stats.truncnorm((low - mean) / sd, (high - mean) / sd, mean, sd)


DISTRIBUTIONS = {
    "loguniform(0.002,0.05)": stats.loguniform(0.002, 0.05),
    "loguniform(5,200)": stats.loguniform(5, 200),
    "uniform(-3,2)": stats.uniform(-3, 5),
    "uniform(-3,-1)": stats.uniform(-3, 2),
    "normal(mean=0,sd=2)": stats.norm(0, 2),
    "normal(mean=-1000000,sd=0.5)": stats.norm(-1e6, 0.5),
    "normal(mean=1,sd=2,low=-1,high=0.5)": truncate_normal(1, 2, -1, 0.5),
    "normal(mean=1,sd=0.1,high=-1)": truncate_normal(1, 0.1, high=-1),
    "normal(mean=0.01,sd=0.01,low=0)": truncate_normal(0.01, 0.01, 0),
    "normal(mean=1,sd=0.5,low=0)": truncate_normal(1, 0.5, 0),
    "normal(mean=-1000,sd=100,low=0)": truncate_normal(-1000, 100, 0),
}
TWO_DEMES = create_sequence_loci("AB", "A:ACGT A:ACGA B:ACGT", "A:ACGT B:ACGA B:CCGT")
ALIGNMENT = {"a": "ACGT", "b": "ACGA", "c": "CCGA", "d": "ACTT"}
RUN_OPTIONS = {"seed": 1, "workers": 1, "quiet": True, "report": False}


@pytest.mark.parametrize(("text", "expected"), DISTRIBUTIONS.items())
def test_text_quantiles_and_density_match_scipy(text, expected):
    prior = parse_prior(text, support=REAL_LINE)
    probabilities = np.array([1e-4, 0.1, 0.5, 0.6, 0.9999])
    values = prior.compute_quantile(probabilities)
    (record,) = prior.create_record()
    assert str(prior) == text
    assert expected.cdf(values) == pytest.approx(probabilities)
    assert [compute_prior_log_density(record, value) for value in values] == pytest.approx(
        expected.logpdf(values)
    )
    assert compute_log_densities(record, values) == pytest.approx(expected.logpdf(values))
    low, high = expected.support()
    for value in {low - 0.001, high + 0.001} - {-np.inf, np.inf}:
        assert compute_prior_log_density(record, value) == -np.inf


@pytest.mark.parametrize(
    ("text", "value", "expected"),
    [
        ("uniform(-1,3)", 0.0, -np.log(4)),
        ("normal(mean=0,sd=1)", 0.0, stats.norm.logpdf(0)),
        ("fixed(-2)", -2.0, 0),
        ("fixed(0)", 0.0, 0),
        ("fixed(-2)", 2.0, -np.inf),
        ("uniform(0,1)", 0.0, -np.inf),
        ("lognormal(median=1,sigma=1)", 0.0, -np.inf),
    ],
)
def test_density_at_zero_and_at_fixed_values(text, value, expected):
    assert compute_prior_log_density(
        parse_prior(text, support=REAL_LINE).create_record()[0], value
    ) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("loguniform(0,1)", "must be above 0"),
        ("loguniform(2,1)", "lower bound must be below"),
        ("normal(mean=1,sd=-1)", "sd must be positive"),
        ("exponential(mean=-1)", "mean must be positive"),
        ("gamma(shape=2,scale=1,low=-1)", "low cannot be negative"),
        ("gamma(shape=2,scale=1,high=-1)", "low must be below high"),
        ("normal(mean=0,sd=1,low=50)", "some probability"),
    ],
)
def test_invalid_arguments_are_rejected(text, message):
    with pytest.raises(InputError, match=message):
        parse_prior(text, support=REAL_LINE)


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"theta_prior": "normal(mean=1,sd=0.01)"}, "theta"),
        ({"migration_prior": "uniform(-1,5)"}, "M"),
        ({"prior": ("4Nm[A->B]=fixed(-1)",)}, r"4Nm\[A->B\]"),
        ({"locus_rates": "estimate", "locus_rate_prior": "uniform(-1,5)"}, "a locus rate"),
        ({"epochs": "0.01", "smoothing_prior": "uniform(-0.5,0.5)"}, "--smoothing-prior"),
        ({"clock_prior": "normal(mean=1,sd=1,low=-1)"}, "the clock rate"),
    ],
)
def test_a_positive_parameter_rejects_mass_below_zero(options, name):
    with pytest.raises(InputError, match=f"{name} cannot be below 0"):
        create_model_spec(TWO_DEMES, **options)


@pytest.mark.parametrize(
    ("text", "message"),
    [("normal(mean=0.1,sd=0.01)", "branch length cannot be below 0"), ("gammadir(1,-1,1,1)", "positive")],
)
def test_branch_lengths_reject_mass_below_zero(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        phydeme.tree(ALIGNMENT, branch_prior=text, out=tmp_path, **RUN_OPTIONS)


def assert_mean_is_close(values, expected):
    """`values` is indexed by [run, draw]."""
    assert values.mean() == pytest.approx(expected, abs=4 * values.std() / np.sqrt(compute_ess(values)))


def assert_draws_match_prior(draws, text):
    probabilities = DISTRIBUTIONS[text].cdf(draws)
    assert_mean_is_close(probabilities, 1 / 2)
    assert_mean_is_close((probabilities - 1 / 2) ** 2, 1 / 12)


@pytest.mark.parametrize(
    ("theta_prior", "migration_prior", "options"),
    [
        ("normal(mean=0.01,sd=0.01,low=0)", "loguniform(5,200)", {"parameter_sampler": "metropolis"}),
        ("loguniform(0.002,0.05)", "normal(mean=-1000,sd=100,low=0)", {"epochs": "0.005"}),
    ],
)
def test_demes_recover_their_priors(theta_prior, migration_prior, options):
    rate_prior = "normal(mean=1,sd=0.5,low=0)"
    analysis = create_demes_analysis(
        model="JC",
        migration="island",
        theta_prior=theta_prior,
        migration_prior=migration_prior,
        locus_rates="estimate",
        locus_rate_prior=rate_prior,
        prior_only=True,
        seed=1,
        ess=120,
        **options,
    )
    model = DemesModel(analysis, TWO_DEMES)
    draws = sample_posterior(model, analysis)[0]
    for index, parameter in enumerate(model.spec.migration_model.parameters):
        if parameter.kind != "smoothing":
            text = theta_prior if parameter.kind == "theta" else migration_prior
            assert_draws_match_prior(draws["values"][..., index], text)
    assert_draws_match_prior(draws["locus_rates"][..., 0], rate_prior)


@pytest.mark.parametrize(
    "text", ["loguniform(5,200)", "normal(mean=1,sd=0.5,low=0)", "normal(mean=-1000,sd=100,low=0)"]
)
def test_epochs_are_linked_by_the_gaussian_copula(text):
    model_spec = create_model_spec(TWO_DEMES, migration="panmictic", theta_prior=text, epochs="0.01")
    scores = np.array([-0.7, 1.2])
    correlation = 0.6
    values = np.append(DISTRIBUTIONS[text].ppf(stats.norm.cdf(scores)), correlation)
    joint_distribution = stats.multivariate_normal(cov=[[1, correlation], [correlation, 1]])
    expected = joint_distribution.logpdf(scores) - stats.norm.logpdf(scores).sum()
    assert compute_log_smoothing_density(
        create_smoothing_links(model_spec.migration_model), values
    ) == pytest.approx(expected)


@pytest.mark.parametrize("text", ["normal(mean=0.01,sd=0.01,low=0)", "loguniform(0.002,0.05)"])
def test_trees_recover_their_branch_prior(tmp_path, text):
    options = {"model": "JC", "branch_prior": text, "prior_only": True, "chains": 1, "ess": 200}
    lengths = phydeme.tree(ALIGNMENT, out=tmp_path, **options, **RUN_OPTIONS).draws["tree_length"]
    mean = 5 * DISTRIBUTIONS[text].mean()
    variance = 5 * DISTRIBUTIONS[text].var()
    assert_mean_is_close(lengths, mean)
    assert_mean_is_close((lengths - mean) ** 2, variance)


def test_the_marginal_likelihood_under_a_normal_prior_matches_quadrature(tmp_path):
    """Two copies of an allozyme locus have the same allele with probability 1 / (1 + theta)."""
    infile = tmp_path / "infile"
    text = "normal(mean=1,sd=0.5,low=0)"
    infile.write_text("a 1 3 . pairs\n1 A\nindividual A.A A.A A.B\n")
    options = {"theta_prior": text, "evidence": True, "evidence_se": 0.1, "ess": 50}
    actual = phydeme.demes(infile, out=tmp_path / "result", **options, **RUN_OPTIONS).summary["evidence"]
    distribution = DISTRIBUTIONS[text]
    expected, _ = integrate.quad(lambda x: distribution.pdf(x) * x / (1 + x) ** 3, *distribution.support())
    assert actual["log"] == pytest.approx(np.log(expected), abs=4 * actual["se"])


@pytest.mark.parametrize(
    ("text", "median", "is_conflict"),
    [
        ("normal(mean=1,sd=0.1,low=0)", 0.5, True),
        ("normal(mean=1,sd=0.1,low=0)", 1.5, True),
        ("normal(mean=1,sd=0.1,low=0)", 1.1, False),
        ("normal(mean=0,sd=1,low=0)", 0.001, False),
    ],
)
def test_a_conflict_with_a_normal_prior_is_reported(text, median, is_conflict):
    data = Loci(("A",), (create_allele_locus("allozyme", "A:1 A:2"),))
    draws = median * np.random.default_rng(1).lognormal(sigma=0.3, size=(500, 1))
    assert (
        bool(list_prior_conflict_warnings(create_model_spec(data, theta_prior=text).migration_model, draws))
        == is_conflict
    )


def test_unlinked_snps_remove_only_the_lowest_tail_of_a_narrow_normal_prior():
    parameter = Parameter("theta", ((0, 0),), parse_prior("normal(mean=0.02,sd=0.001,low=0)"), True)
    assert stats.norm(0.02, 0.001).cdf(_truncate_theta_prior(parameter).prior.low) == pytest.approx(1e-4)
