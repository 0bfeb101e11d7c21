"""Each move alone preserves its target distribution: msprime's coalescent, and a tempered posterior."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from coalescent_harness import (
    compute_features,
    compute_max_z_score,
    create_allele_locus,
    create_model_spec,
    create_restricted_tuning,
    create_sequence_loci,
    fix_epoch_matrices,
    simulate_msprime_features,
)

from phydeme.coalescent.arrays import CURRENT, get_demography, prepare_genealogy_view
from phydeme.coalescent.chain.coalescent_chain import CoalescentChain
from phydeme.coalescent.chain.initial_state import compute_prior_draw
from phydeme.coalescent.genealogy.events import compute_hazard
from phydeme.coalescent.genealogy.parsimony import pack_characters
from phydeme.coalescent.genealogy.subtree_migration_history import resample_subtree_histories
from phydeme.coalescent.moves.table import MOVE_TABLE
from phydeme.data.loci import Loci
from phydeme.jit.decorators import kernel
from phydeme.mcmc.moves import get_move
from phydeme.phylo_likelihood.parameters import draw_coordinates

MAX_Z_SCORE = 4.0
LOCUS_COUNT = 500
# Rates with theta on the diagonal, the samples' populations and times, and the inheritance scalar.
CASES = {
    "two_demes": ([[0.01, 60], [300, 0.004]], "AAABB", [0] * 5, 1.0),
    "three_demes": ([[0.01, 120, 0], [400, 0.004, 50], [30, 200, 0.02]], "AABBCC", [0] * 6, 1.0),
    "dated": ([[0.02, 150, 40], [0, 0.01, 90], [70, 0, 0.005]], "AABB", [0, 0.004, 0, 0.012], 0.5),
    "high_migration": ([[0.01, 900], [2500, 0.004]], "AAB", [0] * 3, 1.0),  # many segments per branch
    "epochs": (
        [[[0.004, 0], [0, 0.02]], [[0.03, 2500], [900, 0.005]], [[0.002, 40], [150, 0.01]]],
        "AAABB",
        [0, 0, 0.003, 0, 0.008],
        0.75,
    ),
}
EPOCH_BOUNDARIES = {"epochs": (0.002, 0.006)}
GENEALOGY_MOVE_WEIGHTS = {"restart": 0, "lineage": 3, "slide": 3, "history": 2, "waits": 4, "stretch": 6}


@cache
def simulate_reference_features(case, replicate_count):
    matrix, population_names, sample_times, inheritance = CASES[case]
    demes = ["ABC".index(name) for name in population_names]
    boundaries = EPOCH_BOUNDARIES.get(case, ())
    return simulate_msprime_features(matrix, demes, sample_times, inheritance, replicate_count, boundaries)


def create_prior_chain(case, matrix=None):
    """Create a chain of LOCUS_COUNT loci with no data. `matrix` overrides the rates of `case`."""
    rates, population_names, sample_times, inheritance = CASES[case]
    data = create_sequence_loci(
        "ABC"[: np.shape(rates)[-1]], " ".join(f"{name}:A" for name in population_names)
    )
    spec = create_model_spec(
        data, sample_times, LOCUS_COUNT, model="JC", prior_only=True, inheritance=inheritance
    )
    matrices = np.reshape(rates if matrix is None else matrix, (-1, *np.shape(rates)[-2:]))
    spec = fix_epoch_matrices(spec, EPOCH_BOUNDARIES.get(case, ()), matrices)
    return CoalescentChain(spec, np.random.SeedSequence(1))


def sample_features_after_move(case, move, round_count, matrix=None):
    """In each round, draw genealogies from the coalescent, apply `move` repeatedly, and record features."""
    chain = create_prior_chain(case, matrix)
    tuning = create_restricted_tuning(chain.spec, **{move: GENEALOGY_MOVE_WEIGHTS[move], "restart": 1})
    feature_batches = []
    for _ in range(round_count):
        chain.advance(1.0, tuning, 4, 1)
        feature_batches.append(compute_features(chain))
    assert move == "restart" or tuning.moves["accepted_count"].sum() > 2 * LOCUS_COUNT * round_count
    return np.concatenate(feature_batches)


@pytest.mark.parametrize("move", GENEALOGY_MOVE_WEIGHTS)
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(
    ("round_count", "replicate_count"), [(10, 5000), pytest.param(200, 150_000, marks=pytest.mark.long)]
)
def test_genealogies_match_msprime(case, move, round_count, replicate_count):
    actual = sample_features_after_move(case, move, round_count)
    expected = simulate_reference_features(case, replicate_count)
    assert compute_max_z_score(actual, expected) < MAX_Z_SCORE


@kernel
def run_patch_passes(chain):
    genealogies, scratch = chain.genealogies, chain.thread_workspace
    demography = get_demography(chain.population_parameters, CURRENT)
    for locus_index in range(len(genealogies.loci)):
        genealogy = prepare_genealogy_view(genealogies, scratch, locus_index, demography)
        genealogy.header.hazard = compute_hazard(
            genealogies.statistics[CURRENT, locus_index], demography.rates
        )
        for _ in range(8):
            resample_subtree_histories(genealogy, demography, scratch.pruning_workspace, 3.0)


@pytest.mark.parametrize("case", CASES)
def test_patch_passes_match_msprime(case):
    """In the move `history`, the node passes would mask an error in the patch passes."""
    chain = create_prior_chain(case)
    chain._set_capacity(2000)
    feature_batches = []
    for _ in range(10):
        chain.draw_genealogies()
        initial_features = compute_features(chain)
        run_patch_passes(chain.threads[0].chain)
        chain.refresh()
        feature_batches.append(compute_features(chain))
        assert (feature_batches[-1] != initial_features).any(axis=1).mean() > 0.5
    expected = simulate_reference_features(case, 5000)
    assert compute_max_z_score(np.concatenate(feature_batches), expected) < MAX_Z_SCORE


def sample_features_with_parsimony_weights(case, round_count):
    """Return the features before and after the move `lineage`, with whether tips 0 and 1 are siblings.

    The parsimony characters favour that pair, while the likelihood is constant.
    """
    chain = create_prior_chain(case)
    tip_count = int(chain.genealogies.loci["tip_count"][0])
    has_state_one = np.array([[tip < 2, tip < 2, tip in (2, 3)] for tip in range(tip_count)])
    chain.marker_data = chain.marker_data._replace(
        characters=pack_characters(~has_state_one, has_state_one).ravel()
    )
    chain.marker_data.markers["word_count"] = 1
    chain.genealogies.headers["rate"] = 100  # a high mutation rate gives a small parsimony penalty
    chain.reset_threads()
    feature_batches = []
    for _ in range(round_count):
        chain.draw_genealogies()
        for step_count in 0, 10:
            chain.advance(1.0, create_restricted_tuning(chain.spec, lineage=3), step_count, 1)
            parents = chain.genealogies.nodes["parent"][CURRENT].reshape(LOCUS_COUNT, -1)
            feature_batches.append(np.column_stack([compute_features(chain), parents[:, 0] == parents[:, 1]]))
    return np.concatenate(feature_batches[::2]), np.concatenate(feature_batches[1::2])


@pytest.mark.parametrize("case", ["two_demes", "three_demes", "dated", "epochs"])
@pytest.mark.parametrize("round_count", [20, pytest.param(400, marks=pytest.mark.long)])
def test_parsimony_weighted_partner_selection_preserves_the_coalescent(case, round_count):
    assert compute_max_z_score(*sample_features_with_parsimony_weights(case, round_count)) < MAX_Z_SCORE


def test_the_comparison_detects_a_transposed_migration_matrix():
    actual = sample_features_after_move("two_demes", "lineage", 4, np.transpose(CASES["two_demes"][0]))
    assert compute_max_z_score(actual, simulate_reference_features("two_demes", 5000)) > MAX_Z_SCORE


DATA = create_sequence_loci("ABC", "A:AACGTTAC A:AACGTTAC B:AACGTTGC C:ATCGTTGC", "A:CCGTA B:CCGTR B:CCGTG")
PRIORS = {
    "theta_prior": "gamma(shape=4,scale=0.02)",
    "migration_prior": "lognormal(median=15,sigma=0.6)",
    "prior": ("4Nm[C->B]=uniform(0.5,3)", "theta[C]=uniform(0.02,0.2)"),
    "migration": "ms* sm* 0**",
}


def compute_test_statistics(chain):
    """Compute scalar functions of the chain's state. The log likelihood is the first."""
    log_values = np.log(
        [*chain.population_parameters.values[CURRENT], *chain.genealogies.headers["rate"][CURRENT]]
    )
    coordinates = chain.genealogies.loci["coordinates"][:, 0]
    is_flipped = chain.marker_data.phases["is_flipped"]
    return [
        chain.log_likelihood,
        *log_values,
        *log_values**2,
        *log_values[1:] * log_values[:-1],
        *coordinates,
        *coordinates**2,
        *compute_features(chain).sum(axis=0),
        *(is_flipped[1:] == is_flipped[:-1]),
    ]


def measure_mean_shift(
    move,
    draw_count,
    inverse_temperature=0.6,
    inject_fault=None,
    move_inverse_temperature=None,
    priors=PRIORS,
    data=DATA,
    history_count=1,
):
    """Measure the maximum shift that `move` causes in the tempered posterior's means, in standard errors.

    Draws from the prior, weighted by their tempered likelihood, represent that posterior both before and
    after a correct move. `history_count` is the number of migration histories per locus in a global move.
    """
    spec = create_model_spec(
        data, **({"model": "K80", "locus_rates": "estimate", "inheritance": (1.0, 0.5)} | priors)
    )
    chain = CoalescentChain(spec, np.random.SeedSequence(2))
    rng = np.random.default_rng(3)
    tuning = create_restricted_tuning(spec, **{move: 2})
    parameter_count = len(spec.migration_model.parameters)
    for name in "joint", "mirror":
        get_move(tuning.moves, name)["step_size"] = history_count
    if inject_fault is not None:
        inject_fault(chain)

    initial_rows, final_rows = [], []
    for _ in range(draw_count):
        chain.population_parameters.values[CURRENT] = compute_prior_draw(
            spec.migration_model, rng.random(parameter_count)
        )
        chain.genealogies.headers["rate"][CURRENT] = spec.rate_prior.compute_quantile(rng.random(2))
        for record, locus in zip(chain.genealogies.loci, spec.loci, strict=True):
            record["coordinates"][: record["free_coordinate_count"]] = draw_coordinates(locus.model, rng)
        chain.marker_data.phases["is_flipped"] = rng.integers(2, size=len(chain.marker_data.phases))
        chain.draw_genealogies()
        initial_rows.append(compute_test_statistics(chain))
        chain.advance(move_inverse_temperature or inverse_temperature, tuning, 3, 1)
        final_rows.append(compute_test_statistics(chain))
    assert tuning.moves["accepted_count"].sum() > draw_count / 2
    log_likelihoods = np.array(initial_rows)[:, :1]
    weights = np.exp(inverse_temperature * (log_likelihoods - log_likelihoods.max()))
    shifts = weights * np.subtract(final_rows, initial_rows)
    return compute_max_z_score(shifts, np.zeros((1, shifts.shape[1])))


# These do not apply to DATA, or need other priors. Every other row of the table is tested on DATA.
SEPARATELY_TESTED_MOVES = {"phase", "speed", "mirror", "exchange", "restart"}


@pytest.mark.parametrize("move", [row.name for row in MOVE_TABLE if row.name not in SEPARATELY_TESTED_MOVES])
@pytest.mark.parametrize("draw_count", [2500, pytest.param(50_000, marks=pytest.mark.long)])
def test_a_move_preserves_the_tempered_posterior(move, draw_count):
    assert measure_mean_shift(move, draw_count) < MAX_Z_SCORE


@pytest.mark.parametrize("migration", ["full", "*aa b** b**"])
def test_the_population_swap_preserves_the_tempered_posterior(migration):
    priors = {
        "theta_prior": "lognormal(median=0.08,sigma=0.4)",
        "migration_prior": "lognormal(median=100,sigma=0.4)",
        "prior": ("theta[B]=lognormal(median=0.11,sigma=0.4)", "M[B->C]=lognormal(median=130,sigma=0.4)"),
        "migration": migration,
    }

    def overwrite_prior(chain):
        chain.population_parameters.priors[1] = chain.population_parameters.priors[2]

    assert measure_mean_shift("mirror", 4000, priors=priors) < MAX_Z_SCORE
    assert measure_mean_shift("mirror", 4000, priors=priors, inject_fault=overwrite_prior) > MAX_Z_SCORE


def test_the_harness_detects_a_missing_jacobian():
    def cancel_jacobian(chain):
        chain.population_parameters.priors["exponent"] -= 1

    assert measure_mean_shift("scale", 2500, inject_fault=cancel_jacobian) > MAX_Z_SCORE


def test_the_harness_detects_an_incorrect_inverse_temperature():
    assert measure_mean_shift("lineage", 2500, move_inverse_temperature=1.0) > MAX_Z_SCORE


def test_the_joint_move_with_several_histories_preserves_the_tempered_posterior():
    assert measure_mean_shift("joint", 2500, history_count=3) < MAX_Z_SCORE


# Two marker classes, unphased individuals, sample ages with an estimated clock rate, and epochs.
MIXED_DATA = Loci(
    tuple("AB"),
    (
        replace(
            create_sequence_loci("AB", "A:ACGTA A:ATGCA B:ACGTG B:ATGTA").loci[0],
            unphased=np.array([[0, 1], [0, 3], [2, 1], [2, 4]]),
            ages=np.array([0, 0, 30.0, 30.0]),
        ),
        replace(create_allele_locus("microsatellite", "A:10 A:11 B:13"), ages=np.array([10.0, 0, 50.0])),
    ),
)
MIXED_PRIORS = {
    "theta_prior": "gamma(shape=4,scale=0.04,high=0.4)",
    "migration_prior": "lognormal(median=15,sigma=0.6)",
    "prior": ("4Nm[A->B]=uniform(0.5,3)",),
    "epochs": "0.02,0.08",
    "smoothing_prior": "uniform(0,0.9)",
    "marker_rate_prior": "lognormal(median=20,sigma=0.5)",
    "clock_prior": "lognormal(median=0.001,sigma=0.5)",
    "date_unit": "years",
}


@pytest.mark.parametrize(
    "move",
    [
        "lineage",
        "slide",
        "history",
        "phase",
        "waits",
        "rate",
        "scale",
        "speed",
        "joint",
        "mirror",
        "slice",
        "reflect",
    ],
)
@pytest.mark.parametrize("draw_count", [1500, pytest.param(30_000, marks=pytest.mark.long)])
def test_a_move_preserves_a_posterior_with_epochs_ages_phases_and_two_markers(move, draw_count):
    priors = MIXED_PRIORS
    if move == "mirror":  # the populations need equal priors
        priors = MIXED_PRIORS | {"prior": (), "theta_prior": "gamma(shape=9,scale=0.02)"}
    z_score = measure_mean_shift(
        move, draw_count, inverse_temperature=0.2, priors=priors, data=MIXED_DATA, history_count=2
    )
    assert z_score < MAX_Z_SCORE


def test_the_harness_detects_a_missing_smoothing_prior():
    def disable_smoothing(chain):
        chain.population_parameters.links["weight"] = 0

    z_score = measure_mean_shift(
        "slice",
        1500,
        inverse_temperature=0.2,
        inject_fault=disable_smoothing,
        priors=MIXED_PRIORS,
        data=MIXED_DATA,
    )
    assert z_score > MAX_Z_SCORE


def test_the_harness_detects_phase_flips_at_an_incorrect_inverse_temperature():
    z_score = measure_mean_shift(
        "phase",
        1500,
        inverse_temperature=0.01,
        move_inverse_temperature=1.0,
        priors=MIXED_PRIORS,
        data=MIXED_DATA,
    )
    assert z_score > MAX_Z_SCORE
