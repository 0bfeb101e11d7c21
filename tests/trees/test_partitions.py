"""Partitioned, constrained and model-averaged analyses: cached likelihoods, marginal likelihoods, maxima."""

import math
from itertools import combinations

import numpy as np
import oracles
import pytest
from five_taxon_oracle import SEQUENCES, compute_exact_posterior
from hypothesis import example, given, settings
from hypothesis import strategies as st

import phydeme
from phydeme.config.options import Partition, TreeAnalysis
from phydeme.config.substitution_model import AMINO_ACID_MATRICES, load_amino_acid_matrix
from phydeme.data.alignment import Alignment, DataType
from phydeme.data.tree import Tree
from phydeme.mcmc.draws import stack_draws
from phydeme.mcmc.moves import get_move
from phydeme.mcmc.run import verify_cached_likelihood
from phydeme.trees.analysis_model import TreeModel
from phydeme.trees.model.constraints import TopologyPrior, compute_split_lengths

RUN_OPTIONS = {"quiet": True, "report": False, "force": True, "seed": 1, "workers": 1}
JC_OPTIONS = {"model": "JC", "branch_prior": "exponential(rate=10)", **RUN_OPTIONS}
SIX_TAXON_SPLITS = st.sampled_from(
    [sum(1 << taxon for taxon in taxa) for size in (2, 3, 4) for taxa in combinations(range(1, 6), size)]
)
SIX_TAXON_MASK = 0b111111


def build_mixed_data_model(rng, **options):
    """Build a model of 8 taxa with 60 DNA, 10 protein and 10 morphological sites."""
    tree = oracles.draw_random_tree(rng, 8, 0.2)
    morphology_masks = 1 << rng.integers([2] * 5 + [3] * 5, size=(8, 10), dtype=np.uint32)
    morphology_masks[:2] = [[1] * 10, [2] * 5 + [4] * 5]
    protein_masks = 1 << rng.integers(6, 20, size=(8, 10), dtype=np.uint32)
    masks = np.hstack([oracles.simulate_jc_masks(rng, tree, 60), protein_masks, morphology_masks])
    kinds = np.repeat(np.uint8([DataType.DNA, DataType.PROTEIN, DataType.STANDARD]), [60, 10, 10])
    partitions = (
        Partition("odd", "1-60\\2", "MIXED+FQ+G4", links={"alpha": 1}),
        Partition("even", "2-60\\2", "K80+G4", links={"alpha": 1}),
        Partition("protein", "61-70", "MIXED20", multiplier_prior=0),
        Partition("morphology", "71-80", "MK+ASC"),
    )
    analysis = TreeAnalysis("", partitions=partitions, ordered="76-80", **options)
    return TreeModel(analysis, Alignment(tree.taxa, masks, kinds))


@settings(max_examples=8)
@given(seed=st.integers(0, 2**32), unlink=st.sampled_from([(), ("branches",)]))
def test_cached_likelihood_matches_oracle_after_all_moves(seed, unlink):
    model = build_mixed_data_model(np.random.default_rng(seed), unlink=unlink)
    chain = model.create_chain(np.random.SeedSequence(seed))
    tuning = model.create_initial_tuning()
    history = []
    for _ in range(12):
        chain.advance(0.5, tuning, 50, 1)
        history.append(chain.copy_draw())
    chain.advance(0.5, model.tune_proposals(tuning, 0, [0.5], [stack_draws(history)]), 500, 1)
    draw = chain.copy_draw()
    masks = model.alignment.masks
    values = dict(zip(model.parameter_names, model.compute_parameter_values(draw), strict=True))
    lengths_by_partition = np.resize(draw["lengths"].astype(float), (4, 14))

    def compute_log_likelihood(partition_number, site_masks, *process, **options):
        multiplier = values.get(f"multiplier{{{partition_number}}}", 1)
        tree = Tree(
            model.alignment.taxa, draw["parents"], lengths_by_partition[partition_number - 1] * multiplier
        )
        return oracles.compute_log_likelihood(site_masks, tree, *process, **options)

    rates = [value for name, value in values.items() if name.startswith("rate")]
    kappa = values["kappa{2}"]
    alpha = values["alpha{1,2}"]
    matrix_name = AMINO_ACID_MATRICES[int(draw["coordinates"][1])]
    expected = compute_log_likelihood(1, masks[:, :60:2], rates, alpha=alpha)
    expected += compute_log_likelihood(2, masks[:, 1:60:2], [1, kappa, 1, 1, kappa, 1], alpha=alpha)
    expected += compute_log_likelihood(3, masks[:, 60:70], *load_amino_acid_matrix(matrix_name))
    for site_masks, exchangeabilities, state_count in (
        (masks[:, 70:75], [1], 2),
        (masks[:, 75:], [1, 0, 1], 3),
    ):
        process = (exchangeabilities, [1 / state_count] * state_count)
        constant_probability = sum(
            np.exp(compute_log_likelihood(4, np.full((8, 1), 1 << state), *process))
            for state in range(state_count)
        )
        expected += compute_log_likelihood(4, site_masks, *process) - 5 * np.log(1 - constant_probability)
    assert chain.log_likelihood == pytest.approx(expected, abs=0.005)


def test_parameter_move_recomputes_only_its_partition():
    rng = np.random.default_rng(1)
    tree = oracles.draw_random_tree(rng, 6)
    partitions = tuple(Partition(str(position), f"{position}-.\\3", "HKY") for position in (1, 2, 3))
    model = TreeModel(
        TreeAnalysis("", partitions=partitions),
        Alignment(tree.taxa, oracles.simulate_jc_masks(rng, tree, 90)),
    )
    chain = model.create_chain(np.random.SeedSequence(1))
    tuning = model.create_initial_tuning()
    tuning.moves["weight"] = 0
    get_move(tuning.moves, "all_parameters")["weight"] = 1
    changed_part_counts = []
    for _ in range(100):
        previous_buffers = chain.tree.parts["buffer_parity"].copy()
        chain.advance(1.0, tuning, 1, 1)
        changed_part_counts.append(np.count_nonzero(chain.tree.parts["buffer_parity"] != previous_buffers))
    assert max(changed_part_counts) == 1
    verify_cached_likelihood(chain)


@pytest.fixture(scope="module")
def six_taxon_topologies():
    """All 105 topologies, each as a set of splits."""
    rng = np.random.default_rng(1)
    taxa = tuple("abcdef")
    trees = (Tree(taxa, *TopologyPrior(6).draw_tree({}, rng)) for _ in range(1500))
    topologies = {frozenset(compute_split_lengths(tree, taxa)) for tree in trees}
    assert len(topologies) == 105
    return topologies


def filter_topologies(topologies, required, forbidden):
    return [splits for splits in topologies if required <= splits and not forbidden & splits]


@given(st.sets(SIX_TAXON_SPLITS, max_size=2), st.sets(SIX_TAXON_SPLITS, max_size=4))
def test_topology_count_matches_enumeration(six_taxon_topologies, required, forbidden):
    prior = TopologyPrior(6, tuple(required), tuple(forbidden))
    actual_count = math.exp(prior.log_count) if prior.is_satisfiable else 0
    assert actual_count == pytest.approx(len(filter_topologies(six_taxon_topologies, required, forbidden)))


def compute_spr_keys(splits):
    """Return each clade with the forest left by pruning it. Trees with a common key are one SPR apart."""
    sides = {side for split in (*splits, 1, 2, 4, 8, 16, 32) for side in (split, SIX_TAXON_MASK ^ split)}
    keys = set()
    for clade in sides:
        forest = frozenset(side if side & clade == side else side & ~clade for side in sides)
        keys.add((clade, forest - {SIX_TAXON_MASK ^ clade}))
    return keys


@given(st.sets(SIX_TAXON_SPLITS, max_size=1), st.sets(SIX_TAXON_SPLITS, min_size=3, max_size=10))
@example(set(), {split for split in range(0, 64, 2) if split.bit_count() == 3})
@example({48}, {6, 10, 50, 60})
def test_disconnected_spr_graph_is_detected(six_taxon_topologies, required, forbidden):
    prior = TopologyPrior(6, tuple(required), tuple(forbidden))
    allowed_topologies = filter_topologies(six_taxon_topologies, required, forbidden)
    unvisited = [compute_spr_keys(splits) for splits in allowed_topologies]
    visited_keys = unvisited.pop() if unvisited else set()
    while neighbours := [keys for keys in unvisited if keys & visited_keys]:
        visited_keys = visited_keys.union(*neighbours)
        unvisited = [keys for keys in unvisited if keys not in neighbours]
    assert not unvisited or prior.is_possibly_disconnected


def test_disconnecting_constraints_are_rejected(tmp_path):
    sequences = dict.fromkeys("abcde", "ACGT")
    with pytest.raises(phydeme.InputError, match="may not connect"):
        phydeme.tree(sequences, not_monophyletic=["a,b", "a,c", "a,d", "a,e"], out=tmp_path)
    assert not TopologyPrior(5, (), (6, 10, 18)).is_possibly_disconnected


@pytest.mark.parametrize("option", ["monophyletic", "not_monophyletic"])
def test_monophyly_bayes_factor_equals_posterior_to_prior_ratio(tmp_path, option):
    exact = compute_exact_posterior()
    pair, probability = max(exact.pair_probabilities.items(), key=lambda item: item[1])
    ratio = probability / 0.2 if option == "monophyletic" else (1 - probability) / 0.8
    result = phydeme.tree(SEQUENCES, out=tmp_path, evidence=True, **{option: ",".join(pair)}, **JC_OPTIONS)
    assert result.summary["evidence"]["log"] == pytest.approx(exact.log_evidence + math.log(ratio), abs=0.1)


def test_priors_and_references_are_normalized(tmp_path):
    """A site that is observed in only one taxon has the likelihood 1/4 under every tree and model here."""
    sequences = {"a": "A???", "b": "?C??", "c": "??G?", "d": "???T", "e": "????"}
    partitions = [
        Partition("a", "1", "MIXED+FQ", multiplier_prior=2),
        Partition(
            "b", "2-3", "K80+I+G2", kappa_prior=(3, 2), alpha_prior="uniform(0.5,3)", pinvar_prior=(0.1, 0.6)
        ),
        Partition("c", "4", "JC", branch_prior="exponential(mean=0.2)"),
    ]
    options = {"branch_prior": "gammadir(6,4,3,1)", "not_monophyletic": "a,b", "evidence_se": 0.04}
    result = phydeme.tree(sequences, partitions=partitions, out=tmp_path, **options, **RUN_OPTIONS)
    evidence = result.summary["evidence"]
    assert evidence["log"] == pytest.approx(4 * math.log(1 / 4), abs=3.5 * evidence["se"])


@pytest.fixture(scope="module")
def alignment_path(tmp_path_factory):
    """A simulated alignment, with its tree in the same directory."""
    options = {"taxa": 5, "sites": 300, "model": "K80{4}", "branch_prior": "uniform(0.05,0.2)"}
    return phydeme.simulate_tree(out=tmp_path_factory.mktemp("data"), seed=1, **options) / "alignment.fasta"


def test_unlinked_partitions_on_fixed_topology_equal_separate_analyses(alignment_path, tmp_path):
    common_options = {
        **JC_OPTIONS,
        "model": "K80",
        "topology": alignment_path.with_name("tree.nwk"),
        "evidence_se": 0.05,
        "maximize": True,
    }

    def run_analysis(name, **options):
        return phydeme.tree(alignment_path, out=tmp_path / name, **common_options, **options)

    separate_results = [run_analysis("first", exclude="151-."), run_analysis("second", exclude="1-150")]
    partitions = [Partition("first", "1-150"), Partition("second", "151-.")]
    joint_summary = run_analysis("joint", partitions=partitions, unlink="branches").summary
    assert [split["probability"] for split in joint_summary["splits"]] == [1, 1]
    for section, key, tolerance in (
        ("evidence", "log", 0.3),
        ("maximum", "log_likelihood", 0.01),
        ("maximum", "free_parameters", 0),
    ):
        expected = sum(result.summary[section][key] for result in separate_results)
        assert joint_summary[section][key] == pytest.approx(expected, abs=tolerance)
    linked_result = run_analysis("linked", partitions=partitions, link=["rates", "multiplier"])
    unlinked_result = run_analysis("unlinked rates", partitions=partitions)
    (ratio_test,) = phydeme.compare(linked_result, unlinked_result).summary["tests"]
    assert ratio_test["degrees_of_freedom"] == 2
    with pytest.raises(phydeme.InputError, match="different data"):
        phydeme.compare(*separate_results)


def test_draws_are_independent_of_worker_count_and_resuming(alignment_path, tmp_path):
    options = {
        **RUN_OPTIONS,
        "model": "MIXED",
        "partitions": "codon",
        "monophyletic": "taxon1,taxon2",
        "steps": 30_000,
    }
    phydeme.tree(alignment_path, out=tmp_path / "uninterrupted", **options)
    phydeme.tree(alignment_path, out=tmp_path / "resumed", max_time=0.05, **options)
    phydeme.resume(tmp_path / "resumed", workers=3, quiet=True, report=False)
    for name in ("run1.p", "run2.t"):
        assert (tmp_path / "resumed" / name).read_text() == (tmp_path / "uninterrupted" / name).read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "MIXED", "maximize": True}, "`maximize=True` needs one model"),
        ({"model": "WAG"}, "is for protein data"),
        ({"monophyletic": ["taxon1,taxon2", "taxon2,taxon3"]}, "no tree meets"),
        (
            {"monophyletic": "taxon1,taxon2", "start_tree": "((taxon1,taxon3),taxon2,(taxon4,taxon5));"},
            "violates the topology constraints",
        ),
        ({"topology": "((taxon1,taxon3),taxon2,taxon4);"}, "lacks taxon 'taxon5'"),
        ({"partitions": [Partition("a", "1-200"), Partition("b", "200-.")]}, "site 200 is in both"),
        ({"partitions": [Partition("a", "1-200")]}, "'201-300' are in no partition"),
        ({"link": "shape"}, "cannot be linked"),
        ({"ordered": "1"}, "not morphological"),
        ({"exclude": "1-."}, "no site is left"),
        (
            {"partitions": "codon", "unlink": "branches", "moves": {"rebuild": {"weight": 1}}},
            "does not apply",
        ),
        ({"mrbayes_files": "../elsewhere"}, r"\.\./elsewhere"),
    ],
)
def test_invalid_options_raise_input_error(alignment_path, tmp_path, options, message):
    with pytest.raises(phydeme.InputError, match=message):
        phydeme.tree(alignment_path, out=tmp_path, **options)


def test_mixed20_recovers_simulated_matrix(tmp_path):
    data_directory = phydeme.simulate_tree(out=tmp_path, seed=1, taxa=5, sites=300, model="MTREV")
    options = {"model": "MIXED20", "ess": 50, **RUN_OPTIONS}
    summary = phydeme.tree(data_directory / "alignment.fasta", out=tmp_path / "result", **options).summary
    assert summary["converged"]
    assert summary["submodels"]["matrix"]["MTREV"] > 0.99
