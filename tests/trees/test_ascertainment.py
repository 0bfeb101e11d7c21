"""Alignments of variable sites: the default model, the input errors, the warnings and the posterior."""

import json
import tomllib

import numpy as np
import oracles
import pytest
from scipy import special

import phydeme
from phydeme.config.options import Partition, TreeAnalysis
from phydeme.data.tree import Tree
from phydeme.formats.alignments import load_alignment
from phydeme.workflow import candidates
from phydeme.workflow.analysis_file import validate_options
from phydeme.workflow.candidates import create_candidate_analyses

RUN_OPTIONS = {"seed": 1, "quiet": True, "report": False, "workers": 1}
WARNING = "THE MODEL CONTRADICTS THE DATA"


def simulate_sequences(site_count, is_filtered=True, taxon_count=6):
    rng = np.random.default_rng(3)
    tree = oracles.draw_random_tree(rng, taxon_count, 0.06)
    masks = oracles.simulate_jc_masks(rng, tree, 20 * site_count)
    if is_filtered:
        masks = masks[:, (masks != masks[0]).any(axis=0)]
    rows = ("".join("-AC-G---T"[mask] for mask in row[:site_count]) for row in masks)
    return dict(zip(tree.taxa, rows, strict=True))


def append_columns(sequences, *columns):
    return {
        name: row + "".join(column[index] for column in columns)
        for index, (name, row) in enumerate(sequences.items())
    }


def build_model(sequences, **options):
    (runner,) = create_candidate_analyses(
        validate_options(TreeAnalysis, {"alignment": sequences, **options})
    ).runners.values()
    return runner.model


def list_specs(model):
    return [subset.spec for subset in model.layout.subsets]


SNPS = simulate_sequences(200)
GENE = simulate_sequences(200, is_filtered=False)


@pytest.mark.parametrize(
    ("sequences", "expected_spec", "expected_site_count"),
    [
        (SNPS, "GTR+ASC", 200),
        (append_columns(SNPS, *["AARAAA", "A-NNNN", "------"] * 20, "AC-RNN"), "GTR+ASC", 201),
        (append_columns(SNPS, "AAAAAA", "CC-CCN"), "GTR+ASC", 200),
        (GENE, "GTR+G4", 200),
        (simulate_sequences(20), "GTR+G4", 20),
        ({name: row.translate(str.maketrans("ACGT", "LEIF")) for name, row in SNPS.items()}, "LG+ASC", 200),
    ],
    ids=["variable", "ambiguous", "few constant", "unfiltered", "short", "protein"],
)
def test_default_model_depends_on_constant_site_count(sequences, expected_spec, expected_site_count):
    (subset,) = build_model(sequences).layout.subsets
    assert (subset.spec, len(subset.sites)) == (expected_spec, expected_site_count)


@pytest.mark.parametrize("spec", ["auto", "GTR+ASC"])
def test_sites_that_deleted_taxa_made_constant_are_excluded(spec):
    (subset,) = build_model(SNPS, delete=["t0", "t1"], exclude="1-5", model=spec).layout.subsets
    columns = zip(*list(SNPS.values())[2:], strict=True)
    expected = [index for index, column in enumerate(columns) if len(set(column)) > 1 and index >= 5]
    assert len(expected) < 195
    assert (subset.spec, subset.sites.tolist()) == ("GTR+ASC", expected)


def test_only_the_filtered_partition_gets_asc():
    sequences = {name: GENE[name] + SNPS[name] for name in SNPS}
    partitions = [Partition("gene", "1-200"), Partition("snps", "201-400")]
    assert list_specs(build_model(sequences, partitions=partitions)) == ["GTR+G4", "GTR+ASC"]
    description = build_model(sequences, partitions=partitions, model="JC").describe()
    assert f"{WARNING}: 0 of 200 sites in partition snps" in description[-1]


def test_block_model_without_asc_is_retained_with_warning(tmp_path):
    matrix = "\n".join(f"{name} {row}" for name, row in SNPS.items())
    (tmp_path / "snps.nex").write_text(
        f"#NEXUS\nbegin data; dimensions ntax=6 nchar=200; format datatype=dna;\nmatrix\n{matrix}\n; end;\n"
        "begin mrbayes; lset nst=2 rates=invgamma; mcmc; end;\n"
    )
    model = build_model(tmp_path / "snps.nex")
    assert list_specs(model) == ["HKY+I+G4"]
    assert "Use --model 'HKY+ASC'" in model.describe()[-1]


def test_asc_is_rejected_on_constant_sites():
    with pytest.raises(phydeme.InputError, match=r"2 of its 202 sites are constant.*--exclude '201 202'"):
        build_model(append_columns(SNPS, "AAAAAA", "CC-CCN"), model="JC+ASC")


def test_posterior_evidence_and_maximum_match_quadrature(tmp_path):
    """With three taxa, JC has four classes of variable site, and the posterior has three dimensions."""
    class_counts = {"CAA": 20, "ACA": 30, "AAC": 40, "ACG": 12}
    columns = [column for column, count in class_counts.items() for _ in range(count)]
    sequences = append_columns(dict.fromkeys("abc", ""), *columns, *["AC-"] * 10)
    grid = (np.arange(100) + 0.5) / 100
    lengths = np.meshgrid(grid, grid, grid, indexing="ij")
    change_probabilities = [0.25 - 0.25 * np.exp(-4 / 3 * length) for length in lengths]

    def compute_probability(column):
        terms = [
            [
                change if base != root else 1 - 3 * change
                for base, change in zip(column, change_probabilities, strict=True)
            ]
            for root in "ACGT"
        ]
        return sum(first * second * third for first, second, third in terms) / 4

    # Given that two observed taxa differ, each of the 12 pairs of bases is equally probable.
    log_likelihood = -10 * np.log(12) - len(columns) * np.log(1 - 4 * compute_probability("AAA"))
    for column, count in class_counts.items():
        log_likelihood += count * np.log(compute_probability(column))
    options = {"model": "JC+ASC", "branch_prior": "uniform(0,1)", "evidence_se": 0.1, "maximize": True}
    summary = phydeme.tree(sequences, out=tmp_path, **options, **RUN_OPTIONS).summary
    tree_length, evidence = summary["parameters"]["tree_length"], summary["evidence"]
    expected_length = (special.softmax(log_likelihood) * sum(lengths)).sum()
    assert tree_length["mean"] == pytest.approx(expected_length, abs=4 * tree_length["mcse"])
    expected_evidence = special.logsumexp(log_likelihood) - np.log(log_likelihood.size)
    assert evidence["log"] == pytest.approx(expected_evidence, abs=4 * evidence["se"])
    assert summary["maximum"]["log_likelihood"] == pytest.approx(log_likelihood.max(), abs=0.02)


def test_a_partitioned_chain_caches_the_likelihood_of_the_oracle():
    snps = append_columns(SNPS, "AC-RNN", "A-CCCA")
    partitions = [Partition("gene", "1-200", "JC"), Partition("snps", "201-.", "JC+ASC+G4{.5}")]
    model = build_model(
        {name: GENE[name] + snps[name] for name in snps}, partitions=partitions, link="multiplier"
    )
    chain = model.create_chain(np.random.SeedSequence(1))
    chain.advance(1.0, model.create_initial_tuning(), 1000, 1)
    draw = chain.copy_draw()
    tree = Tree(model.alignment.taxa, draw["parents"], draw["lengths"].astype(float))
    gene_masks, snp_masks = np.hsplit(model.alignment.masks, [200])
    expected = oracles.compute_log_likelihood(gene_masks, tree) + oracles.compute_log_likelihood(
        snp_masks, tree, alpha=0.5
    )
    observed_sets, counts = np.unique(np.bitwise_count(snp_masks) == 1, axis=1, return_counts=True)
    for is_observed, count in zip(observed_sets.T, counts, strict=True):
        log_constant = oracles.compute_log_likelihood(np.where(is_observed, 1, 15)[:, None], tree, alpha=0.5)
        expected -= count * np.log1p(-4 * np.exp(log_constant))
    assert chain.log_likelihood == pytest.approx(expected, abs=1e-3)


def test_the_default_recovers_the_length_of_a_simulated_tree(tmp_path):
    directory = phydeme.simulate_tree(out=tmp_path / "data", taxa=6, sites=600, model="JC+ASC", seed=2)
    masks = load_alignment(directory / "alignment.fasta").masks
    assert masks.shape == (6, 600) and (masks != masks[0]).any(axis=0).all()
    expected = json.loads((directory / "truth.json").read_text())["parameters"]["tree_length"]
    result = phydeme.tree(directory / "alignment.fasta", out=tmp_path / "result", ess=50, **RUN_OPTIONS)
    tree_length = result.parameters["tree_length"]
    assert tree_length["mean"] == pytest.approx(expected, abs=3 * tree_length["sd"])
    assert tree_length["sd"] < 0.3 * expected
    assert tomllib.loads((result.folder / "analysis.toml").read_text())["model"] == "GTR+ASC"


def test_a_stored_auto_model_resumes_without_asc(tmp_path, monkeypatch):
    """Directories of version 0.1 store "auto" for such data, and their draws have no +ASC."""
    with monkeypatch.context() as patch:
        patch.setattr(candidates, "resolve_defaults", lambda analysis, data: analysis)
        phydeme.tree(SNPS, out=tmp_path, ess=10, max_time=0.001, **RUN_OPTIONS)
    summary = phydeme.resume(tmp_path, quiet=True, report=False, workers=1).summary
    assert "Model: GTR+G4" in summary["setup"]
    assert summary["advice"][0].startswith(WARNING)
