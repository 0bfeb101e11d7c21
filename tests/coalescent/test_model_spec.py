"""Valid options build the specified model, and invalid ones raise an error that names the cause."""

from dataclasses import replace

import numpy as np
import pytest
from coalescent_harness import create_demes_analysis, create_model_spec, create_sequence_loci
from hypothesis import given
from hypothesis import strategies as st

from phydeme.coalescent.analysis_model import DemesModel
from phydeme.coalescent.summary.population_summary import list_prior_warnings
from phydeme.config.options import MoveSetting
from phydeme.data.loci import DeclaredModel
from phydeme.errors import InputError

DATA = create_sequence_loci(
    "ABC", "A:AAAAAAAAAA B:AAAAAAAAAC C:AAAAAAAACC", "A:GGGGGGGGGG C:GGGGGGGGGG", "B:ACGT"
)


def list_parameter_names(**options):
    migration_model = create_model_spec(DATA, **options).migration_model
    return [
        "=".join(migration_model.format_name(parameter.kind, entry) for entry in parameter.matrix_entries)
        for parameter in migration_model.parameters
    ]


THETA_NAMES = ["theta[A]", "theta[B]", "theta[C]"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"migration": "b -> a, A<-C, B<->C"}, [*THETA_NAMES, "M[B->A]", "M[C->A]", "M[C->B]", "M[B->C]"]),
        ({"migration": "Stepping stone"}, [*THETA_NAMES, "M[B->A]", "M[A->B]", "M[C->B]", "M[B->C]"]),
        ({"migration": "symmetric"}, [*THETA_NAMES, "M[B->A]=M[A->B]", "M[C->A]=M[A->C]", "M[C->B]=M[B->C]"]),
        ({"migration": "{**0 0** 00*}"}, [*THETA_NAMES, "M[B->A]", "M[C->B]"]),
        (
            {"migration": "mS0 Sma 0a*"},
            ["theta[A]=theta[B]", "theta[C]", "4Nm[B->A]=4Nm[A->B]", "M[C->B]=M[B->C]"],
        ),
        ({"migration": "panmictic"}, ["theta[all]"]),
        ({"migration": "island", "pool": "N=A+B"}, ["theta[N]=theta[C]", "M[C->N]=M[N->C]"]),
        (
            {"pool": "A+C", "migration_prior_on": "4Nm"},
            ["theta[A+C]", "theta[B]", "4Nm[B->A+C]", "4Nm[A+C->B]"],
        ),
        ({"pool": "N=A+B", "prior": ("M[C->N]=fixed(0)",)}, ["theta[N]", "theta[C]", "M[N->C]"]),
    ],
)
def test_migration_patterns_define_the_expected_parameters(options, expected):
    assert list_parameter_names(**options) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"migration": "A->B,C->B"}, "ancestors of A and C can never meet"),
        ({"migration": "A->D"}, "no population 'D'"),
        ({"migration": "A->A"}, "two different"),
        ({"migration": "**0*"}, "4 entries, but 3 populations need 9"),
        ({"migration": "symetrics"}, "cannot read --migration"),
        ({"migration": "*d*******"}, "population splits"),
        ({"migration": "*s*******"}, "requires another s in row 2, column 1"),
        ({"migration": "0********"}, "cannot be 0"),
        ({"migration": "*c*******"}, r"fixes M\[B->A\]"),
        ({"migration": "*S*S*****", "migration_prior": "uniform(0,100)"}, "--migration-prior-on 4Nm"),
        ({"migration": "A->B,A->C", "prior": ("M[B->A]=fixed(1)",)}, "no such arrow"),
        ({"migration": "island", "prior": ("theta[A]=fixed(1)", "theta[B]=fixed(2)")}, "has a prior already"),
        ({"prior": ("theta=fixed(1)",)}, "cannot read --prior"),
        ({"theta_prior": "fixed(0)"}, "cannot be fixed at 0"),
        ({"pool": "A+B,B+C"}, "named twice"),
        ({"pool": "C=A+B"}, "already in use"),
        ({"inheritance": "1,2"}, "Give one, or 3"),
        ({"locus_rates": "estimated"}, "equal, estimate"),
        ({"locus_rate_prior": "uniform(0,2)"}, "needs --locus-rates estimate"),
        ({"epochs": "0.01,0.002"}, "from recent to old"),
        ({"epochs": "0.01", "epoch_count": 2}, "not both"),
        ({"epoch_count": 33}, "--epoch-count defines 33 epochs, and the limit is 32"),
        ({"vary": "sizes"}, "need --epochs"),
        ({"epochs": "0.01", "vary": "migration", "migration": "panmictic"}, "nothing can change"),
        ({"epochs": "0.01", "smoothing_prior": "uniform(0,1)"}, "correlation .* cannot be above 0.9999"),
        ({"epochs": "0.01", "maximize": True}, "does not support epochs"),
        ({"clock_prior": "uniform(0,1)"}, "samples of different ages"),
        ({"generation_time": 5}, "needs --mutation-rate"),
        ({"moves": {"rate": MoveSetting(1)}}, "the move 'rate' does not apply"),
    ],
)
def test_invalid_options_raise_an_error_with_the_cause(options, message):
    with pytest.raises(InputError, match=message):
        DemesModel(create_demes_analysis(**options), DATA)


def test_a_model_named_in_the_file_is_not_ignored():
    data = replace(DATA, declared_models=(DeclaredModel("#$ 1 s F84 2.0", 3),))
    with pytest.raises(InputError, match=r"line 3.*F84"):
        create_model_spec(data)
    assert create_model_spec(data, model="F84").loci[0].model.family == "F84"


@given(st.lists(st.booleans(), min_size=6, max_size=6))
def test_a_model_is_refused_exactly_if_no_population_is_ancestral_to_all(has_arrow):
    arrows = np.eye(3, dtype=int)
    arrows[~np.eye(3, dtype=bool)] = has_arrow
    matrix = "".join("0*"[arrow] for arrow in arrows.ravel())
    if np.linalg.matrix_power(arrows, 3).all(axis=0).any():
        assert len(list_parameter_names(migration=matrix)) == arrows.sum()
    else:
        with pytest.raises(InputError, match="can never meet"):
            list_parameter_names(migration=matrix)


@pytest.mark.parametrize("migration", ["full", "panmictic", "A->B,A->C"])
def test_default_priors_follow_the_pooled_diversity_in_every_model(migration):
    spec = create_model_spec(DATA, migration=migration, prior_only=True)
    assert spec.diversity == pytest.approx((4 / 3) / 20)
    expected = {"theta": "lognormal(median=0.067,sigma=1.5)", "M": "lognormal(median=30,sigma=1.5)"}
    assert all(
        str(parameter.prior) == expected[parameter.kind] for parameter in spec.migration_model.parameters
    )


def test_reported_quantities_are_derived_from_the_parameters():
    options = {"pool": "N=A+B", "prior": ("4Nm[N->C]=fixed(3)",), "mutation_rate": 1e-8, "ploidy": 1}
    model = DemesModel(create_demes_analysis(**options), DATA)
    actual = dict(
        zip(
            model.parameter_names,
            model.compute_parameter_values({"values": np.array([0.02, 0.01, 50, 3])}),
            strict=True,
        )
    )
    expected_sizes = {"theta[N]": 0.02, "theta[C]": 0.01, "Ne[N]": 1e6, "Ne[C]": 5e5}
    expected_rates = {"M[C->N]": 50, "M[N->C]": 300, "4Nm[C->N]": 1, "m[C->N]": 5e-7, "m[N->C]": 3e-6}
    assert actual == pytest.approx(expected_sizes | expected_rates)
    text = "\n".join(model.describe())
    assert "4Nm[N->C] ~ fixed(3)" in text
    assert "1 locus with fewer than two samples" in text


def test_warnings_name_truncating_bounds_and_prior_dominated_parameters():
    migration_model = create_model_spec(
        DATA, migration="A->B,A->C", theta_prior="uniform(1e-6,0.1)"
    ).migration_model
    rng = np.random.default_rng(1)
    values = rng.lognormal(np.log([0.002, 0.02, 0.02, 30, 300]), [0.2, 0.2, 0.2, 1.5, 0.3], (2000, 5))
    values[:, 1] = 0.1 - rng.exponential(0.01, 2000)
    bound_warning, uninformative_warning = list_prior_warnings(migration_model, values, False)
    assert "theta[B] presses on the upper bound" in bound_warning.text
    assert "say little about M[A->B]:" in uninformative_warning.text


def test_numbers_in_a_matrix_fix_their_parameters():
    data = create_sequence_loci("AB", "A:AC B:AT")
    spec = create_model_spec(data, migration="{1e-2, 100; 0.0 *}", prior=("theta[A]=uniform(0,1)",))
    actual = {
        spec.migration_model.format_names(parameter)[0]: str(parameter.prior)
        for parameter in spec.migration_model.parameters
        if not parameter.is_free
    }
    assert actual == {"theta[A]": "fixed(0.01)", "M[B->A]": "fixed(100)"}
    assert len(spec.migration_model.parameters) == 3
