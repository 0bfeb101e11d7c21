"""The figures and text of a report agree with the results."""

import copy
import csv
import io
import re
import warnings
from dataclasses import replace

import dendropy
import numpy as np
import pytest
from edge_case_names import POPULATIONS, TAXA
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.patches import FancyArrowPatch
from scipy import integrate, interpolate, stats

import phydeme
from phydeme.mcmc.model import ModelSummary
from phydeme.report.content import Table, format_significant
from phydeme.report.outline import build_header
from phydeme.report.page import format_page
from phydeme.report.plot_data import PlotData
from phydeme.report.sections.joint_posterior import CONTOUR_PROBABILITIES, compute_contours
from phydeme.report.sections.methods import build_methods
from phydeme.report.sections.parameters import create_prior_density, estimate_density
from phydeme.results.result import Result
from phydeme.results.summary import convert_to_json_types, describe_parameter
from phydeme.trees.summary.tree_summary import TreeSample, summarize_trees


def get_texts(figure):
    return [text.get_text() for axes in figure.axes for text in axes.texts]


def create_result(traces, model_summary=None, **summary):
    """Create a result from synthetic `traces`, with the keyword arguments as additional summary entries."""
    model_summary = model_summary or ModelSummary()
    parameters = {name: describe_parameter(trace) for name, trace in traces.items()}
    base_summary = {
        "version": "0",
        "converged": False,
        "advice": [],
        "diagnostics": {},
        "parameters": parameters,
    }
    return Result(
        None,
        convert_to_json_types(base_summary | model_summary.summary | summary),
        "",
        PlotData(traces, **model_summary.plot_data),
    )


def test_consensus_figure_matches_the_newick_file(tree):
    expected_tree = dendropy.Tree.get(data=tree.consensus, schema="newick", preserve_underscores=True)
    (axes,) = tree.figure("consensus").axes
    depth_by_y = {round(y, 6): x for *_, (x, y) in reversed(axes.collections[0].get_segments())}
    y_by_taxon = {text.get_text(): text.get_position()[1] for text in axes.texts if text.get_text() in TAXA}
    assert sorted(y_by_taxon.values()) == list(range(len(TAXA)))
    for leaf in expected_tree.leaf_nodes():
        assert depth_by_y[y_by_taxon[leaf.taxon.label]] == pytest.approx(leaf.distance_from_root(), rel=1e-4)
    supports = sorted(float(text.get_text()) for text in axes.texts if text.get_gid())
    internal_nodes = expected_tree.internal_nodes(exclude_seed_node=True)
    assert supports == pytest.approx(sorted(float(node.label) for node in internal_nodes), abs=0.011)
    for node in internal_nodes:
        assert (
            np.ptp([y_by_taxon[leaf.taxon.label] for leaf in node.leaf_nodes()]) == len(node.leaf_nodes()) - 1
        )


def test_trace_figure_shows_each_run_and_the_burn_in(tree):
    axes = next(axes for axes in tree.figure("traces").axes if axes.get_title("left") == "kappa")
    (lines,), (burn_in,) = axes.collections, axes.patches
    assert len(np.unique(lines.get_colors(), axis=0)) == 2
    assert burn_in.get_width() == tree.summary["burn_in_rows"]
    for run, line in enumerate(lines.get_segments(), 1):
        expected = np.loadtxt(tree.folder / f"run{run}.p", skiprows=2, usecols=4)
        np.testing.assert_allclose(line[:, 1], expected[line[:, 0].astype(int) - 1], rtol=1e-5)


def test_thermodynamic_curve_integrates_to_the_log_marginal_likelihood(tree):
    inverse_temperatures, mean_log_ratios = tree.figure("thermodynamic").axes[0].lines[0].get_data()
    assert (inverse_temperatures[0], inverse_temperatures[-1]) == (0, 1)
    # The trapezoidal rule lacks the estimator's correction for curvature.
    assert integrate.trapezoid(mean_log_ratios, inverse_temperatures) == pytest.approx(
        tree.summary["evidence"]["log"], abs=0.5
    )


def test_arrows_and_header_give_the_forward_direction_of_migration():
    noise = np.random.default_rng(1).lognormal(0, 0.1, (3, 2, 100))
    traces = {"theta[A]": 0.01 * noise[0], "theta[B]": 0.04 * noise[1], "4Nm[B->A]": 3 * noise[2]}
    result = create_result(traces, populations=["A", "B"])
    (axes,) = result.figure("populations").axes
    first_circle, second_circle, arrow = axes.patches
    assert isinstance(arrow, FancyArrowPatch)
    assert [tuple(end) for end in arrow._posA_posB] == [second_circle.center, first_circle.center]
    assert second_circle.radius / first_circle.radius == pytest.approx(2, rel=0.03)
    header_text = " ".join(build_header(result.summary, result.plot_data).main_results)
    assert "from B into A" in header_text
    assert "B is larger than A is over 0.99" in header_text
    snp_summary = result.summary | {"warning_codes": ["unidentified_scale"]}
    snp_header_text = " ".join(build_header(snp_summary, result.plot_data).main_results)
    assert "times as large as A" in snp_header_text
    assert "theta" not in snp_header_text


def test_migration_matrix_has_destinations_in_rows():
    traces = {"4Nm[B->D]": np.random.default_rng(1).normal(7, 0.01, (2, 50))}
    axes = create_result(traces, populations=list("ABCD")).figure("migration").axes[0]
    assert [text.get_position() for text in axes.texts if text.get_text() == "7.0"] == [(1, 3)]


def test_contours_have_nominal_coverage_of_held_out_draws():
    rng = np.random.default_rng(1)
    points, held_out_points = (
        rng.multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]], size).T for size in (2000, 50_000)
    )
    x, y, density, levels = compute_contours(points)
    test_densities = interpolate.interpn(
        (x, y), density.T, held_out_points.T, bounds_error=False, fill_value=0
    )
    for probability, level in zip(CONTOUR_PROBABILITIES, levels, strict=True):
        assert np.mean(test_densities > level) == pytest.approx(
            probability, abs=4 * np.sqrt(probability * (1 - probability) / 1000)
        )


@pytest.mark.parametrize(
    ("text", "oracle"),
    [
        ("uniform(0,4)", stats.uniform(0, 4)),
        ("gamma(shape=2,scale=0.5)", stats.gamma(2, scale=0.5)),
        ("lognormal(median=2,sigma=1.5)", stats.lognorm(1.5, scale=2)),
        ("exponential(mean=1,high=3)", stats.truncexpon(3)),
    ],
)
def test_posterior_curve_matches_the_prior_curve_for_prior_draws(text, oracle):
    draws = oracle.ppf(np.linspace(0, 1, 4002)[1:-1])
    np.testing.assert_allclose(create_prior_density(text)(draws), oracle.pdf(draws))
    posterior, prior = (
        create_result({"x": draws.reshape(2, -1)}, priors={"x": text}).figure("densities").axes[0].lines
    )
    absolute_errors = np.abs(posterior.get_ydata() - prior.get_ydata())
    assert absolute_errors.mean() < 0.04 * prior.get_ydata().max()


def test_plotted_tree_priors_match_prior_only_draws(sequences, tmp_path):
    first_partition = {
        "name": "a",
        "sites": "1-15",
        "model": "GTR+I",
        "rate_prior": [1, 2, 3, 4, 5, 6],
        "pinvar_prior": [0.1, 0.6],
    }
    second_partition = {
        "name": "b",
        "sites": "16-.",
        "model": "HKY+G4",
        "kappa_prior": [5, 2],
        "multiplier_prior": 3,
    }
    second_partition |= {"frequency_prior": [1, 2, 4, 8], "alpha_prior": "gamma(shape=3,scale=1)"}
    options = {"seed": 1, "ess": 200, "workers": 1, "quiet": True, "report": False, "out": tmp_path}
    result = phydeme.tree(
        sequences,
        partitions=[first_partition, second_partition],
        branch_prior="exponential(rate=10)",
        prior_only=True,
        **options,
    )
    assert len(result.parameters) == 20
    for name, statistics in result.parameters.items():
        grid = np.linspace(*np.quantile(result.draws[name], [0.05, 0.5]), 200)
        mass = integrate.trapezoid(create_prior_density(result.plot_data.priors[name])(grid), grid)
        assert mass == pytest.approx(0.45, abs=4 * 0.5 / np.sqrt(statistics["ess"])), name


def test_log_scale_density_integrates_to_one_over_the_logarithm():
    grid, density = estimate_density(np.random.default_rng(1).lognormal(0, 2, 4000), is_log=True)
    assert integrate.trapezoid(density, np.log(grid)) == pytest.approx(1, abs=0.02)


@settings(max_examples=8)
@given(
    run_count=st.sampled_from([2, 9]),
    draw_count=st.sampled_from([2, 5, 60]),
    distinct_count=st.sampled_from([1, 2, 3, 1000]),
    scale=st.sampled_from([1e-12, 1.0, -1e7]),
)
def test_short_or_constant_traces_give_a_report_without_nan(run_count, draw_count, distinct_count, scale):
    values = scale * (1 + np.random.default_rng(1).integers(distinct_count, size=(2, run_count, draw_count)))
    result = create_result({"theta[A]": np.abs(values[0]), "x": values[1]}, populations=["A"])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        page = format_page("degenerate", result.summary, result.plot_data)
    assert "Not converged" in page
    assert not re.search(r"\b(nan|inf)\b", re.sub(r'base64,[^"]*', "", page))


def test_report_of_500_taxa_has_all_names_and_is_under_3_mb():
    tip_count = 500
    caterpillar_parents = np.array(
        [
            2 * tip_count - 3,
            tip_count,
            *range(tip_count, 2 * tip_count - 2),
            *range(tip_count + 1, 2 * tip_count - 2),
            -1,
        ],
        np.int32,
    )
    draws = {
        "parents": np.tile(caterpillar_parents, (2, 4, 1)),
        "lengths": np.full((2, 4, len(caterpillar_parents)), 0.1),
    }
    taxa = [f"Genus species {number}" for number in range(tip_count)]
    result = create_result({}, summarize_trees(TreeSample(draws, taxa, 1)))
    page = format_page("large", result.summary, result.plot_data)
    assert all(f">{name}</text>" in page for name in taxa)
    assert len(page.encode()) < 3e6


def test_epochs_and_event_times_are_plotted_and_the_diagram_uses_epoch_0():
    noise = np.random.default_rng(1).lognormal(0, 0.001, (2, 2, 50))
    theta = {"median": [0.02, 0.5], "lower95": [0.01, 0.1], "upper95": [0.03, 0.9], "informed": [True, False]}
    ancestor = {"median": 50, "interval95": [20, 90], "populations": {"A": 1.0}}
    result = create_result(
        {"theta[A]@0": 0.02 * noise[0], "theta[A]@1": 0.5 * noise[1]},
        populations=["A"],
        epochs={"unit": "years", "boundaries": [30], "trajectories": {"theta[A]": theta}},
        times={"unit": "years", "edges": [1, 10, 100], "coalescences": {"A": [3, 1]}, "migrations": {}}
        | {"ancestor": ancestor, "reflects": [2, 40]},
    )
    assert "theta 0.0200" in get_texts(result.figure("populations"))
    assert [band.get_hatch() for band in result.figure("trajectories").axes[0].collections] == [None, "////"]
    assert result.figure("times").axes[0].patches[-1].get_data().values.tolist() == [3, 1]
    assert "Size in the most recent epoch" in format_page("epochs", result.summary, result.plot_data)


def test_worker_figure_sums_job_seconds_by_worker_and_round(demes):
    jobs = (
        "round\tjob\tworker\tseconds\tcpu_seconds\n"
        "1\ta\tx\t1\t1\n1\tb\ty\t4\t4\n1\tcoordinator\t\t9\t9\n2\ta\tx\t2\t2\n"
    )
    summary = demes.summary | {"cluster": {"rounds": 2, "jobs": 3, "workers": 2, "worker_use": 0.6}}
    figure = replace(demes, summary=summary, plot_data=replace(demes.plot_data, jobs_tsv=jobs)).figure(
        "workers"
    )
    assert [[bar.get_height() for bar in axes.patches] for axes in figure.axes] == [[4, 3], [5, 2]]


def test_methods_describe_the_analysis_and_cite_only_methods_in_use(tree, demes):
    text, references = build_methods(tree.summary, tree.plot_data)
    for fragment in (
        f"phydeme {phydeme.__version__}",
        "seed 1",
        "K80",
        "gammadir(1,0.1,1,1)",
        "R-hat",
        "stepping-stone",
    ):
        assert fragment in text
    cited_authors = {entry.split()[0] for entry in references}
    assert {"Felsenstein", "Vehtari", "Xie"} <= cited_authors
    assert not {"Beerli", "Yang"} & cited_authors
    text, _ = build_methods(demes.summary, demes.plot_data)
    assert all(fragment in text for fragment in (*POPULATIONS, *demes.summary["priors"].values()))
    unconverged_summary = copy.deepcopy(tree.summary) | {"converged": False}
    unconverged_summary["diagnostics"]["smallest_ess"]["met"] = False
    assert "NOT met" in build_methods(unconverged_summary, tree.plot_data).paragraph
    assert build_header(unconverged_summary, tree.plot_data).status == "Not converged"


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0")), st.floats(allow_nan=False))
def test_csv_round_trips_values_and_escapes_formulas(name, value):
    csv_text = Table("", "", "", {"Name": "s", "Value": ""}, [[name, value]]).encode_csv().decode("utf-8-sig")
    _, (cell, number) = csv.reader(io.StringIO(csv_text, newline=""))
    assert cell in (name, f"'{name}")
    assert not cell.lstrip().startswith(tuple("=+-@"))
    assert float(number) == value


@given(st.floats(-1e30, 1e30, allow_subnormal=False))
def test_format_significant_is_accurate_to_three_digits(value):
    assert float(format_significant(value).replace(",", "")) == pytest.approx(value, rel=0.00501, abs=0)
