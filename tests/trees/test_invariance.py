"""Each move in isolation must leave the prior invariant.

Chains start from independent prior draws. If the move is correct, their final states are independent prior
draws too, so the tests are exact. The likelihood is constant, but parsimony scores use simulated data.
"""

from dataclasses import replace

import numpy as np
import oracles
import pytest
from scipy import stats

from phydeme.config.options import Partition, TreeAnalysis
from phydeme.data.alignment import Alignment
from phydeme.mcmc.draws import stack_draws
from phydeme.mcmc.random import create_rng_state
from phydeme.phylo_likelihood.parameters import draw_coordinates
from phydeme.phylo_likelihood.patterns import find_patterns
from phydeme.trees.analysis_model import TreeModel
from phydeme.trees.chain import TreeChain
from phydeme.trees.model.model_choice import RATE_CLASSES
from phydeme.trees.moves.conditional_clade_distribution import fit_clade_distribution
from phydeme.trees.moves.table import MOVE_TABLE
from phydeme.trees.moves.tuning import refit_blocks
from phydeme.trees.state.parsimony import build_tip_sets
from phydeme.trees.state.splits import Splits

STEP_COUNT = 60
SIGNIFICANCE_LEVEL = 1e-4
TREE_LENGTH_SHAPE = 6.0
TREE_LENGTH_RATE = 4.0
TIP_CONCENTRATION = 3.0
INTERNAL_CONCENTRATION = 1.5
BRANCH_PRIOR = (
    f"gammadir({TREE_LENGTH_SHAPE},{TREE_LENGTH_RATE},{TIP_CONCENTRATION},"
    f"{INTERNAL_CONCENTRATION / TIP_CONCENTRATION})"
)
TREE_LENGTH_DISTRIBUTION = stats.gamma(TREE_LENGTH_SHAPE, scale=1 / TREE_LENGTH_RATE)
MOVE_NAMES = [row.name for row in MOVE_TABLE]
STEP_SIZE_OVERRIDES = {"branch_step": 0.2, "all_parameters": 0.7}


def draw_randomized_state(chain, rng):
    """Copy the state of `chain` with a uniform focal edge, as at stationarity, and shuffled half-edges."""
    state = {name: array.copy() for name, array in chain.get_state().items()}
    taxon_count = len(state["across"]) // 2 + 1
    for node_index in taxon_count + np.flatnonzero(rng.random(taxon_count - 2) < 0.5):
        for name in ("across", "branch"):
            state[name][node_index, 1:] = state[name][node_index, :0:-1]
        state["across"].ravel()[state["across"][node_index]] = 3 * node_index + np.arange(3)
    tip_half_edges = range(0, 3 * taxon_count, 3)
    internal_half_edges = range(3 * taxon_count, 6 * taxon_count - 6)
    state["focus"][:] = rng.choice([*tip_half_edges, *internal_half_edges])
    return state


def count_topologies(draws):
    """Return the number of draws of each distinct topology."""
    return np.unique(Splits(draws["parents"][None]).topology_keys, return_counts=True)[1]


def compute_ks_p_values(marginals):
    """Return the Kolmogorov-Smirnov p-value of each (sample, distribution) pair in `marginals`."""
    return {
        name: stats.kstest(sample, distribution.cdf).pvalue
        for name, (sample, distribution) in marginals.items()
    }


class InvarianceHarness:
    chain_count = 8000

    def __init__(self, taxon_count):
        rng = np.random.default_rng(taxon_count)
        tree = oracles.draw_random_tree(rng, taxon_count, 0.15)
        alignment = Alignment(tree.taxa, oracles.simulate_jc_masks(rng, tree, 25))
        self.taxon_count = taxon_count
        self.model = model = self.build_model(alignment)
        model_spec = replace(model.model_spec, tip_sets=build_tip_sets([find_patterns(alignment.masks)]))
        self.initial_states = []
        draws = []
        for seed in np.random.SeedSequence(1).spawn(self.chain_count):
            lengths = [
                [*length_set.subsets[0].branch_prior.draw_lengths(taxon_count, rng), 0]
                for length_set in model.layout.length_sets
            ]
            parents, _ = model.topology_prior.draw_tree({}, rng)
            self.chain = TreeChain(
                model_spec,
                parents,
                np.ravel(lengths),
                self.draw_prior_coordinates(rng),
                create_rng_state(seed),
            )
            self.initial_states.append(draw_randomized_state(self.chain, rng))
            draws.append(self.chain.copy_draw())
        self.initial_draws = stack_draws(draws)
        # Fit the proposals to a distribution other than the target: non-uniform weights, with coupled and
        # unobserved subsplits.
        training_count = 12 * taxon_count
        training_draws = {name: array[:training_count] for name, array in self.initial_draws.items()}
        training_weights = rng.exponential(size=training_count) ** 2
        tuning = model.create_initial_tuning()
        self.tuning = tuning._replace(
            fit=refit_blocks(tuning.fit, model.layout.blocks, 0.8 * training_draws["coordinates"] + 0.2),
            clade_distribution=fit_clade_distribution(
                training_draws["parents"], 1.2 * training_draws["lengths"], training_weights
            ),
        )

    def build_model(self, alignment):
        analysis = TreeAnalysis("", model="HKY+I+G2", branch_prior=BRANCH_PRIOR, prior_only=True)
        return TreeModel(analysis, alignment)

    def draw_prior_coordinates(self, rng):
        return np.append(draw_coordinates(self.model.layout.subsets[0].model, rng), 0)

    def run_move(self, move_name, tuning=None):
        """Apply only the move `move_name` from each initial state, and return the final draws."""
        tuning = tuning or self.tuning
        move_index = MOVE_NAMES.index(move_name)
        moves = tuning.moves.copy()
        moves["weight"] = 0
        moves["weight"][move_index] = 3 if move_name == "rebuild" else 1
        if move_name in STEP_SIZE_OVERRIDES:
            moves["step_size"][move_index] = STEP_SIZE_OVERRIDES[move_name]
        is_substitution_move = "param" in move_name or "model" in move_name
        step_count = STEP_COUNT // 3 if is_substitution_move else STEP_COUNT
        draws = []
        for initial_state in self.initial_states:
            self.chain.restore(initial_state)
            self.chain.refresh()
            self.chain.advance(1.0, tuning._replace(moves=moves), step_count, 1)
            draws.append({**self.chain.copy_draw(), "focus": self.chain.get_state()["focus"].copy()})
        assert moves["accepted_count"][move_index] > self.chain_count
        return stack_draws(draws)

    def compute_p_values(self, draws):
        taxon_count = self.taxon_count
        values = dict(
            zip(self.model.parameter_names, self.model.compute_parameter_values(draws).T, strict=True)
        )
        proportions = draws["lengths"] / values["tree_length"][:, None]
        total_internal_concentration = (taxon_count - 3) * INTERNAL_CONCENTRATION
        total_concentration = taxon_count * TIP_CONCENTRATION + total_internal_concentration

        def create_beta_marginal(concentration):
            return stats.beta(concentration, total_concentration - concentration)

        marginals = {
            "tree_length": (values["tree_length"], TREE_LENGTH_DISTRIBUTION),
            "first tip": (proportions[:, 0], create_beta_marginal(TIP_CONCENTRATION)),
            "last tip": (proportions[:, taxon_count - 1], create_beta_marginal(TIP_CONCENTRATION)),
            "internal branch": (proportions[:, taxon_count], create_beta_marginal(INTERNAL_CONCENTRATION)),
            "all internal branches": (
                proportions[:, taxon_count:-1].sum(axis=1),
                create_beta_marginal(total_internal_concentration),
            ),
            "kappa": (values["kappa"] / (1 + values["kappa"]), stats.uniform()),
            "freq[A]": (values["freq[A]"], stats.beta(1, 3)),
            "freq[T]": (values["freq[T]"], stats.beta(1, 3)),
            "alpha": (values["alpha"], stats.expon()),
            "pinvar": (values["pinvar"], stats.uniform()),
        }
        p_values = compute_ks_p_values(marginals)
        topology_counts = count_topologies(draws)
        unobserved_count = {6: 105, 7: 945}[taxon_count] - len(topology_counts)
        p_values["topology"] = stats.chisquare(np.pad(topology_counts, (0, unobserved_count))).pvalue
        if "focus" in draws:
            tip_edge_count = np.count_nonzero(draws["focus"] < 3 * taxon_count)
            tip_probability = taxon_count / (4 * taxon_count - 6)
            p_values["focal edge"] = stats.binomtest(tip_edge_count, self.chain_count, tip_probability).pvalue
        return p_values


class PartitionedHarness(InvarianceHarness):
    """DNA and protein submodels, asymmetric priors, rate multipliers, two length sets, and constraints."""

    chain_count = 2500

    def build_model(self, alignment):
        site_kinds = np.repeat(np.uint8([0, 1]), [22, 3])
        alignment = Alignment(alignment.taxa, alignment.masks.astype(np.uint32), site_kinds)
        priors = {"alpha_prior": "uniform(0.5,3)", "pinvar_prior": (0.1, 0.6), "kappa_prior": (3, 2)}
        partitions = (
            Partition("a", "1-4", "MIXED+FQ", multiplier_prior=2),
            Partition("b", "5-16", "HKY+I+G2", frequency_prior=(2, 3, 4, 5), multiplier_prior=3, **priors),
            Partition("c", "17-22", "JC", branch_prior="exponential(mean=0.2)"),
            Partition("d", "23-25", "MIXED20", multiplier_prior=0),
        )
        constraints = {"monophyletic": ("t0,t1,t2",), "not_monophyletic": ("t3,t4",)}
        analysis = TreeAnalysis(
            "", partitions=partitions, branch_prior=BRANCH_PRIOR, prior_only=True, **constraints
        )
        return TreeModel(analysis, alignment)

    def draw_prior_coordinates(self, rng):
        submodel_index = rng.integers(203)
        class_indices = RATE_CLASSES[submodel_index]
        class_sizes = np.bincount(class_indices)
        noise = rng.normal(size=6)
        log_class_rates = np.log(rng.dirichlet(class_sizes) / class_sizes)
        mean_class_noise = np.bincount(class_indices, noise) / class_sizes
        log_rates = (log_class_rates - mean_class_noise)[class_indices] + noise
        log_rate_ratios = log_rates[:5] - log_rates[5]
        hky_coordinates = draw_coordinates(self.model.layout.subsets[1].model, rng)
        log_multipliers = np.log(rng.dirichlet([2, 3]) / [0.25, 0.75])
        matrix_index = rng.integers(10)
        return np.array(
            [submodel_index, matrix_index, *log_rate_ratios, *hky_coordinates, *log_multipliers, 0]
        )

    def compute_p_values(self, draws):
        values = dict(
            zip(self.model.parameter_names, self.model.compute_parameter_values(draws).T, strict=True)
        )
        submodel_indices, matrix_indices = draws["coordinates"][:, :2].astype(int).T
        ac_class_sizes = (RATE_CLASSES[submodel_indices] == 0).sum(axis=1)
        has_multiple_classes = ac_class_sizes < 6
        ac_class_quantiles = stats.beta.cdf(
            values["rate[AC]{1}"] * ac_class_sizes, ac_class_sizes, 6 - ac_class_sizes
        )
        marginals = {
            "first tree length": (values["tree_length{1,2,4}"], TREE_LENGTH_DISTRIBUTION),
            "second tree length": (values["tree_length{3}"], stats.gamma(9, scale=0.2)),
            "branch of the second length set": (draws["lengths"][:, 10 + 7], stats.expon(scale=0.2)),
            "multiplier": (values["multiplier{1}"] / 4, stats.beta(2, 3)),
            "kappa": (values["kappa{2}"] / (1 + values["kappa{2}"]), stats.beta(3, 2)),
            "freq[C]": (values["freq[C]{2}"], stats.beta(3, 11)),
            "alpha": (values["alpha{2}"], stats.uniform(0.5, 2.5)),
            "pinvar": (values["pinvar{2}"], stats.uniform(0.1, 0.5)),
            "rate class of AC": (ac_class_quantiles[has_multiple_classes], stats.uniform()),
        }
        p_values = compute_ks_p_values(marginals)
        actual_counts = np.bincount(RATE_CLASSES[submodel_indices].max(axis=1), minlength=6)
        expected_counts = np.array([1, 31, 90, 65, 15, 1]) / 203 * len(submodel_indices)
        p_values["rate class count"] = stats.chisquare(actual_counts, expected_counts).pvalue
        p_values["matrix"] = stats.chisquare(np.bincount(matrix_indices, minlength=10)).pvalue
        topology_counts = count_topologies(draws)
        assert len(topology_counts) == 3 * 2
        p_values["topology"] = stats.chisquare(topology_counts).pvalue
        return p_values


class ConstrainedHarness(InvarianceHarness):
    """Constraints with a single length set, which the `rebuild` move requires."""

    chain_count = 2500

    def build_model(self, alignment):
        constraints = {"monophyletic": ("t1,t2",), "not_monophyletic": ("t3,t4", "t1,t2,t3")}
        analysis = TreeAnalysis("", model="JC", branch_prior=BRANCH_PRIOR, prior_only=True, **constraints)
        return TreeModel(analysis, alignment)


@pytest.fixture(scope="module")
def partitioned_harness():
    return PartitionedHarness(6)


@pytest.mark.parametrize("move_name", [name for name in MOVE_NAMES if name != "rebuild"])
def test_move_leaves_the_prior_of_a_partitioned_model_invariant(partitioned_harness, move_name):
    p_values = partitioned_harness.compute_p_values(partitioned_harness.run_move(move_name))
    assert min(p_values.values()) > SIGNIFICANCE_LEVEL, p_values


def test_rebuild_move_satisfies_the_constraints():
    harness = ConstrainedHarness(6)
    topology_counts = count_topologies(harness.run_move("rebuild"))
    assert len(topology_counts) == round(np.exp(harness.model.topology_prior.log_count)) == 9
    assert stats.chisquare(topology_counts).pvalue > SIGNIFICANCE_LEVEL


def test_harness_rejects_an_incorrect_reversible_jump_density(partitioned_harness):
    deviation_sd = partitioned_harness.chain.substitution.parameters["deviation_sd"]
    deviation_sd *= 0.6
    p_values = partitioned_harness.compute_p_values(partitioned_harness.run_move("switch_model"))
    deviation_sd /= 0.6
    assert p_values["rate class count"] < SIGNIFICANCE_LEVEL


@pytest.fixture(scope="module")
def six_taxon_harness():
    return InvarianceHarness(6)


def test_initial_states_follow_the_prior(six_taxon_harness):
    p_values = six_taxon_harness.compute_p_values(six_taxon_harness.initial_draws)
    assert min(p_values.values()) > SIGNIFICANCE_LEVEL
    assert 0 < six_taxon_harness.tuning.clade_distribution.clades["is_coupled"].mean() < 1


@pytest.mark.parametrize("move_name", [name for name in MOVE_NAMES if name != "switch_model"])
def test_move_leaves_the_prior_invariant(six_taxon_harness, move_name):
    p_values = six_taxon_harness.compute_p_values(six_taxon_harness.run_move(move_name))
    assert min(p_values.values()) > SIGNIFICANCE_LEVEL, p_values


def test_prior_is_invariant_when_the_spr_radius_and_clade_distribution_exclude_many_topologies():
    harness = InvarianceHarness(7)
    for move_name in ("near_spr", "rebuild"):
        p_values = harness.compute_p_values(harness.run_move(move_name))
        assert min(p_values.values()) > SIGNIFICANCE_LEVEL, p_values


def test_harness_rejects_an_incorrect_hastings_ratio_for_topologies(six_taxon_harness):
    tuning = six_taxon_harness.tuning
    subsplits = tuning.clade_distribution.subsplits.copy()
    subsplits["probability"] **= 0.7  # now differs from the probability with which a subsplit is proposed
    corrupted_tuning = tuning._replace(
        clade_distribution=tuning.clade_distribution._replace(subsplits=subsplits)
    )
    p_values = six_taxon_harness.compute_p_values(six_taxon_harness.run_move("rebuild", corrupted_tuning))
    assert p_values["topology"] < SIGNIFICANCE_LEVEL


def test_harness_rejects_an_incorrect_hastings_ratio_for_parameters(six_taxon_harness):
    tuning = six_taxon_harness.tuning
    corrupted_tuning = tuning._replace(
        fit=tuning.fit._replace(whitening_matrix=1.1 * tuning.fit.whitening_matrix)
    )
    draws = six_taxon_harness.run_move("all_parameters", corrupted_tuning)
    assert min(six_taxon_harness.compute_p_values(draws).values()) < SIGNIFICANCE_LEVEL
