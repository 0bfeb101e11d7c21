"""End-to-end analyses: output files, recovery of the prior, and reference posteriors."""

import io
import json

import dendropy
import numpy as np
import pytest
from pair_oracle import PAIR_PRIORS, compute_exact_posterior, write_pairs_infile

import phydeme
from phydeme.errors import InputError
from phydeme.formats.loci import read_loci

REFERENCE_OPTIONS = {"model": "JC", "theta_prior": "uniform(0,0.1)", "migration_prior": "uniform(0,2000)"}


@pytest.fixture(scope="module")
def infile(tmp_path_factory):
    directory = phydeme.simulate_demes(
        out=tmp_path_factory.mktemp("simulated"),
        seed=1,
        theta="0.01,0.02",
        migration="B->A=100,A->B=20",
        samples="3,2",
        loci=3,
        sites=400,
    )
    return directory / "infile"


def run_analysis(infile, parent_directory, **options):
    default_options = {"seed": 1, "workers": 1, "quiet": True, "report": False}
    return phydeme.demes(infile, out=parent_directory / "result", **(default_options | options))


def test_simulated_pairwise_differences_have_the_expected_mean(tmp_path):
    directory = phydeme.simulate_demes(
        out=tmp_path,
        seed=1,
        loci=1500,
        sites=200,
        theta="0.01,0.002",
        migration="A->B=250",
        samples="2,1",
        inheritance=0.5,
        locus_rates=2,
    )
    masks = np.array([locus.alignment.masks for locus in read_loci([directory / "infile"], None).loci])
    # The mean of exp(-4/3 * rate * 2 t), for a coalescence time t with mean theta * 0.5 / 2.
    within_deme_decay = 1 / (1 + 16 / 3 * 0.005 / 2)
    between_deme_decay = within_deme_decay / (1 + 16 / 3 / 250)
    for sequence_index, decay in (1, within_deme_decay), (2, between_deme_decay):
        differences = (masks[:, 0] != masks[:, sequence_index]).mean(axis=1)
        assert abs(differences.mean() - 0.75 * (1 - decay)) < 4 * differences.std() / np.sqrt(len(masks))
    true_values = json.loads((directory / "truth.json").read_text())["parameters"]
    assert true_values == {"theta[A]": 0.01, "theta[B]": 0.002, "M[A->B]": 250, "4Nm[A->B]": 0.5}


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"migration": 0}, "can never meet"),
        ({"migration": "A->C=5"}, "no population 'C'"),
        ({"samples": "1.5"}, "whole numbers"),
        ({"model": "HKY+F"}, "no data to count"),
    ],
)
def test_simulation_rejects_invalid_options(tmp_path, options, expected_message):
    with pytest.raises(InputError, match=expected_message):
        phydeme.simulate_demes(out=tmp_path, **options)


def test_analysis_writes_all_optional_outputs(infile, tmp_path):
    options = {"per_locus": True, "genealogies": True, "locus_rates": "estimate", "mutation_rate": 1e-8}
    result = run_analysis(infile, tmp_path, ess=50, prior=("theta[B]=fixed(0.02)",), **options)
    assert result.converged
    assert result.summary["fixed"] == pytest.approx({"theta[B]": 0.02, "Ne[B]": 5e5})
    assert result.parameters["Ne[A]"]["mean"] == pytest.approx(result.parameters["theta[A]"]["mean"] / 4e-8)
    locus_names = ["locus1", "locus2", "locus3"]
    assert list(result.summary["loci"]) == locus_names
    assert list(result.summary["locus_mutation"]) == locus_names
    assert {"kappa", "freq[A]", "locus_rate"} < set(result.summary["locus_mutation"]["locus1"])
    _, *rows = (result.folder / "run1.genealogies.tsv").read_text().splitlines()
    assert len(rows) == 3 * result.summary["rows"]
    for row in rows[:30]:
        tree = dendropy.Tree.get(file=io.StringIO(row.split("\t")[2]), schema="newick")
        assert np.ptp([leaf.distance_from_root() for leaf in tree.leaf_node_iter()]) < 1e-6
        for node in tree.postorder_internal_node_iter():
            child_populations = {child.annotations.get_value("population") for child in node.child_nodes()}
            assert len(child_populations) == 1
            is_coalescence = len(node.child_nodes()) == 2
            assert (node.annotations.get_value("population") in child_populations) == is_coalescence


def test_per_locus_posterior_identifies_the_outlier_locus(tmp_path):
    options = {"theta": 0.005, "samples": 8, "loci": 12, "locus_rates": "1,1,1,15" + ",1" * 8}
    infile = phydeme.simulate_demes(out=tmp_path, seed=2, **options) / "infile"
    result = run_analysis(infile, tmp_path, model="JC", ess=100, per_locus=True)
    assert "  locus4: theta[A] high" in result.text


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"moves": {"restart": {"weight": 0}}},
        {"moves": {"restart": {"weight": 0}}, "parameter_sampler": "metropolis"},
    ],
)
@pytest.mark.parametrize(
    ("ess", "max_relative_mcse"), [(300, 0.05), pytest.param(16_000, 0.005, marks=pytest.mark.long)]
)
def test_prior_only_analysis_recovers_the_prior_means(infile, tmp_path, options, ess, max_relative_mcse):
    priors = {"theta_prior": "uniform(0,0.02)", "migration_prior": "gamma(shape=4,scale=50)"}
    result = run_analysis(infile, tmp_path, model="JC", prior_only=True, ess=ess, **priors, **options)
    for name, expected_mean in {"theta[A]": 0.01, "theta[B]": 0.01, "M[B->A]": 200, "M[A->B]": 200}.items():
        actual = result.parameters[name]
        assert actual["mcse"] < max_relative_mcse * expected_mean
        assert abs(actual["mean"] - expected_mean) < 3 * actual["mcse"]


@pytest.mark.parametrize(
    ("migration", "locus_count", "node_count", "ess", "temperatures"),
    [
        ("B->A", 24, 12, 400, None),
        *(
            pytest.param(migration, 150, 20, 4000, temperatures, marks=pytest.mark.long)
            for migration in ("full", "B->A")
            for temperatures in (None, "1,1.05")
        ),
    ],
)
def test_sequence_pairs_match_the_exact_posterior(
    tmp_path, migration, locus_count, node_count, ess, temperatures
):
    infile = write_pairs_infile(tmp_path / "infile", locus_count=locus_count, seed=1)
    result = run_analysis(
        infile, tmp_path, migration=migration, ess=ess, temperatures=temperatures, **PAIR_PRIORS
    )
    for name, expected in compute_exact_posterior(infile, migration, node_count).moments.items():
        tolerance = 4 * expected["sd"] / np.sqrt(ess)
        for moment in "mean", "sd":
            assert result.parameters[name][moment] == pytest.approx(expected[moment], abs=tolerance), name


@pytest.mark.parametrize(
    "dataset_name",
    ["tiny_locus", *(pytest.param(name, marks=pytest.mark.long) for name in ("two_pop", "three_pop_100"))],
)
def test_posterior_matches_the_reference_values(reference_data, tmp_path, dataset_name):
    result = run_analysis(reference_data / f"demes/{dataset_name}.infile", tmp_path, **REFERENCE_OPTIONS)
    reference = json.loads((reference_data / "demes/expected.json").read_text())[dataset_name]
    for name, expected in reference["parameters"].items():
        for moment in "mean", "sd":
            assert abs(result.parameters[name][moment] - expected[moment]) < 0.3 * expected["sd"]


@pytest.mark.long
@pytest.mark.parametrize("glob_pattern", ["tutorial/infile", "reef/*.mig"])
def test_empirical_datasets_converge_with_default_options(reference_data, tmp_path, glob_pattern):
    (infile,) = (reference_data / "migrate").glob(glob_pattern)
    assert run_analysis(infile, tmp_path, max_time="1h").converged


def test_infile_fasta_and_vcf_with_invariant_sites_give_identical_posteriors(tmp_path):
    pytest.importorskip("cyvcf2", reason="cyvcf2 is not installed")
    infile = phydeme.simulate_demes(out=tmp_path, seed=1, samples=3, loci=2, sites=200) / "infile"
    loci = read_loci([infile], None).loci
    fasta_paths = [tmp_path / "1.fasta", tmp_path / "2.fasta"]
    vcf_path = tmp_path / "all.vcf"
    names = loci[0].alignment.taxa
    vcf_lines = ["##fileformat=VCFv4.2", " ".join(["#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT", *names])]
    for locus, fasta_path in zip(loci, fasta_paths, strict=True):
        rows = ["".join("-AC-G---T"[mask] for mask in masks) for masks in locus.alignment.masks]
        fasta_path.write_text("".join(f">{name}\n{row}\n" for name, row in zip(names, rows, strict=True)))
        for position, column in enumerate(zip(*rows, strict=True), 1):
            alleles = sorted(set(column))
            alternate_field = ",".join(alleles[1:]) or "."
            calls = " ".join(str(alleles.index(base)) for base in column)
            vcf_lines.append(f"{locus.name} {position} . {alleles[0]} {alternate_field} . PASS . GT {calls}")
    vcf_path.write_text("\n".join(vcf_lines).replace(" ", "\t") + "\n")
    population_map = {name: name[0] for name in names}
    options = {"out": tmp_path / "out", "force": True, "seed": 1, "steps": 500}
    options |= {"quiet": True, "report": False}
    expected = phydeme.demes(infile, **options).parameters
    assert phydeme.demes(fasta_paths, populations=population_map, **options).parameters == expected
    assert phydeme.demes(vcf_path, populations=population_map, **options).parameters == expected
