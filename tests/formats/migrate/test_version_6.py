"""Parmfile keys and infile directives of MIGRATE 6, and settings whose meaning depends on the version."""

import re

import numpy as np
import pytest
from scipy import special

from phydeme.coalescent.model.model_spec import build_model_spec
from phydeme.config.reader_options import ReaderOptions
from phydeme.errors import InputError
from phydeme.formats.loci import read_loci
from phydeme.workflow.analysis_file import format_analysis, read_analysis
from phydeme.workflow.model_factory import read_data

POPULATIONS = "2 A\nA1        ACGTAC\nA2        GCGAAT\n2 B\nB1        ATGTCC\nB2        ACAAAT\n"
SEQUENCES = "2 2\n(s4) (s2)\n" + POPULATIONS
SNPS = "2 2\n(n4) (n2)\n" + POPULATIONS
BASE_COUNTS = (
    "#*freq: 1 chr1 0 ACGT=99 All=99 A=90 C=3 G=3 T=3 ?=0\n"
    "#*freq: 2 chr1 1 ACGT=10 All=12 A=1 C=2 G=3 T=4 ?=2\n"
    "#*freq: 3 chr1 2 ACGT=20 All=20 A=5 C=0 G=9 T=6 ?=0\n"
)
DATES = "2 2\n2 A\nA1        10\nA2        15\n2 B\nB1        30\nB2        10\n"
SKYLINE = "skyline=PARAM:9:0.5:file", "skyline-times={0.001 0.01}"


@pytest.fixture(scope="session")
def parse_parmfile(write_input):
    def parse_parmfile(*lines, version="6.1.141", infile=SEQUENCES):
        path = write_input(
            "\n".join([f"# Parmfile for Migrate {version}-December", *lines, "end"]), "parmfile"
        )
        (path.parent / "infile").write_text(infile)
        (path.parent / "datefile").write_text(DATES)
        return read_analysis(path, {})

    return parse_parmfile


def get_priors(analysis):
    migration_model = build_model_spec(analysis, read_data(analysis)).migration_model
    return {
        " ".join(migration_model.format_names(parameter)): str(parameter.prior)
        for parameter in migration_model.parameters
    }


def insert_directives(infile, directives):
    return infile.replace("2 A\n", directives + "2 A\n")


def format_infile(letter, loci):
    lengths = " ".join(f"({letter}{locus.shape[1]})" for locus in loci)
    rows = [f"{f's{index}':10}{''.join(row)}" for index, row in enumerate(np.hstack(loci))]
    return "\n".join([f"1 {len(loci)}", lengths, f"{len(rows)} A", *rows, ""])


def test_keys_that_only_tune_migrate_have_no_effect(parse_parmfile):
    text = """joint-samples=AUTO joint-ess=400 joint-block=NO scaler-delta=0.2 window-delta=0.3 window-size=4
    divergence-order=TREE splitstd-cv=NO mittag-leffler-scale=INVARIANT population-mlalpha={0}
    mittag-leffler-alpha=YES:{1.0,1} phased-infile=NO print-all-variable-sites=YES snp-invariants=NO
    freqs-from-data=YES:locus skyline-times={1} skyline-model={g}"""
    priors = "bayes-priors= MLF * * UNIFORMPRIOR: 0.3 1 0.1", "bayes-priors= SKYLINE * * RANDOMWALK: 1"
    actual, expected = (
        re.sub(r"seed = .*|\S*infile", "", format_analysis(analysis))
        for analysis in (parse_parmfile(*text.split(), *priors), parse_parmfile())
    )
    assert actual == expected


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["some-future-key=YES"], "'some-future-key' is unknown"),
        (["population-mlalpha={1 1}"], "Mittag-Leffler"),
        (["mittag-leffler-alpha=YES:{1 0.7}"], "Mittag-Leffler"),
        (["mutation=ESTIMATE"], "one rate modifier"),
        (["bayes-priors= THETA * * WBETAPRIOR: 0 0.01 0.1 2 0.01"], "no WBETAPRIOR"),
        (["bayes-priors= SKYLINE * * RANDOMWALK: 2", *SKYLINE], "SKYLINE priors"),
        (["skyline-model={g c c *}", *SKYLINE], "population growth"),
        (["skyline-model={* c c * c}", *SKYLINE], "4 entries"),
        (["skyline-times={0.01 0.001}", SKYLINE[0]], "increasing"),
        (["prob-rates=equal:0.5", "rates=4"], "laguerre"),
        (["prob-rates=laguerre:0.5"], "rates=N"),
    ],
)
def test_unsupported_settings_are_rejected_by_name(parse_parmfile, lines, message):
    with pytest.raises(InputError, match=f"parmfile, line 2: .*{message}"):
        parse_parmfile(*lines)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("* * LOGUNIFORMPRIOR: 0.001 0.1 1", "loguniform(0.001,0.1)"),
        ("x x WGAMMAPRIOR: 0 0.02 0.1 2 0.01", "gamma(shape=2,scale=0.01,high=0.1)"),
        ("WNORMALPRIOR: 0 0.02 0.1 0.03 0.01", "normal(mean=0.02,sd=0.03,low=0,high=0.1)"),
        ("WEXPPRIOR: 0 0.02 0.1 0.01", "exponential(mean=0.02,high=0.1)"),
        ("MULTPRIOR: 0.001 0.2 2", "uniform(0.001,0.2)"),
    ],
)
def test_prior_distributions_are_translated(parse_parmfile, value, expected):
    assert parse_parmfile(f"bayes-priors= THETA {value}").theta_prior == expected


def test_joint_priors_override_the_parameters_that_they_match(parse_parmfile):
    analysis = parse_parmfile(
        "joint-priors= THETA * * UNIFORMPRIOR: 0 1 1",
        "joint-priors= MIG 1 2 UNIFORMPRIOR: 0 2 1",
        "bayes-priors= THETA 1 1 UNIFORMPRIOR: 0 3 1",
        "bayes-priors= MIG 1 2 UNIFORMPRIOR: 0 4 1",
        "bayes-priors= MIG 2 1 UNIFORMPRIOR: 0 5 1",
    )
    assert get_priors(analysis) == {
        "theta[A]": "uniform(0,1)",
        "theta[B]": "uniform(0,1)",
        "M[A->B]": "uniform(0,2)",
        "M[B->A]": "uniform(0,5)",
    }


@pytest.mark.parametrize("letter", "SM")
@pytest.mark.parametrize(("version", "measure"), [("5.0.7", "M"), ("6.1.141", "4Nm")])
def test_uppercase_letters_constrain_the_measure_of_the_version(parse_parmfile, letter, version, measure):
    lines = f"custom-migration={{*{letter}{letter}*}}", "bayes-priors= MIG * * UNIFORMPRIOR: 0 7 1"
    priors = get_priors(parse_parmfile(*lines, version=version))
    assert priors[f"{measure}[B->A] {measure}[A->B]"] == "uniform(0,7)"


@pytest.mark.parametrize(("category_count", "shape"), [(4, 0.5), (9, 3)])
def test_laguerre_rates_match_scipy(parse_parmfile, category_count, shape):
    analysis = parse_parmfile(f"rates={category_count}", f"prob-rates=laguerre:{shape}")
    nodes, weights = special.roots_genlaguerre(category_count, shape - 1)
    assert analysis.site_rates == pytest.approx(nodes / shape)
    assert analysis.site_shares == pytest.approx(weights / weights.sum())


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["skyline-model={* 0 0 *}"], {"theta[A]", "theta[B]"}),
        (["skyline-model={c**c}"], {"M[A->B]", "M[B->A]"}),
        (["skyline-model={* c}"], {"theta[A]"}),
        (["skyline-model={c*c*}"], {"M[B->A]", "theta[B]"}),
        (["skyline-model={c*c*}", "population-relabel={2 1}"], {"M[A->B]", "theta[A]"}),
        (["skyline-model={c}"], set()),
    ],
)
def test_skyline_model_selects_the_varying_parameters(parse_parmfile, lines, expected):
    analysis = parse_parmfile(*SKYLINE, *lines)
    assert {name.removesuffix("@2") for name in get_priors(analysis) if "@2" in name} == expected
    assert analysis.epochs == ((0.001, 0.01) if expected else None)


def test_a_shared_parameter_must_vary_in_all_or_no_entries(parse_parmfile):
    with pytest.raises(InputError, match="share one value"):
        get_priors(parse_parmfile(*SKYLINE, "skyline-model={**c*}", "custom-migration={*ss*}"))


@pytest.mark.parametrize(
    ("version", "ambiguous", "quarter", "fourfold"),
    [("3.6.11", "{1 0.25}", "{1 4}", "{4 1}"), ("6.1.141", "{1 4}", "{1 0.25}", "{0.25 1}")],
)
def test_ambiguous_inheritance_reports_both_interpretations(
    parse_parmfile, version, ambiguous, quarter, fourfold
):
    with pytest.raises(InputError, match=re.escape(f"{quarter} for the first meaning, or {fourfold} for")):
        parse_parmfile(f"inheritance-scalars={ambiguous}", version=version)
    assert parse_parmfile(f"inheritance-scalars={quarter}", version=version).inheritance == (1, 0.25)
    assert parse_parmfile(f"inheritance-scalars={fourfold}", version=version).inheritance == (0.25, 1)


@pytest.mark.parametrize(
    ("version", "line", "expected"),
    [
        # With equal frequencies, a transition/transversion ratio R gives kappa = R - 1/2.
        ("5.0.7", "menu=NO", ["F84{2.5}", "F84{3.5}"]),
        ("6.1.141", "menu=NO", ["F84{3}", "F84{4}"]),
        ("5.0.7", "snp-invariants=NO", ["F84{3}", "F84{4}"]),
        ("5.0.7", "bayes-priors= MIG LOGUNIFORMPRIOR: 1 9 1", ["F84{3}", "F84{4}"]),
        ("6.1.141", "datamodel=TN", ["TN93{3,3}", "F84{4}"]),
    ],
)
def test_the_interpretation_of_ttratio_depends_on_the_version(parse_parmfile, version, line, expected):
    infile = insert_directives(SEQUENCES, "#$ 2 s F84 4\n")
    data = read_data(parse_parmfile("ttratio=3", "freqs-from-data=NO", line, version=version, infile=infile))
    assert [locus.model.partition("+")[0] for locus in data.loci] == expected


def test_the_transversion_rate_of_tn_divides_both_kappas(parse_parmfile):
    data = read_data(parse_parmfile(infile=insert_directives(SEQUENCES, "#$ 1 s TN 3 5 2\n")))
    assert data.loci[0].model == "TN93{1.5,2.5}+F"


@pytest.mark.parametrize(
    ("version", "unit", "rate_per_year"),
    [("5.0.7", "year", 4e-6), ("6.1.141", "year", 1e-6), ("6.1.141", "generation", 4e-6)],
)
def test_dates_count_from_the_youngest_sample(parse_parmfile, version, unit, rate_per_year):
    lines = "tipdate-file=YES", "generation-per-year=4", f"mutationrate-per-{unit}={{1e-6}}"
    analysis = parse_parmfile(*lines, version=version)
    times = build_model_spec(analysis, read_data(analysis)).loci[0].times
    assert times == pytest.approx(np.array([0, 5, 20, 0]) * rate_per_year)


@pytest.mark.parametrize("line", ["snp-invariants={300}", "freqs-from-data=YES:[300]"])
def test_snps_with_total_sites_have_the_likelihood_of_the_full_sequences(parse_parmfile, line):
    """Under JC, equal site patterns and counts imply an equal likelihood on every genealogy."""
    rng = np.random.default_rng(1)
    loci = []
    for snp_count in (7, 0, 3):
        locus = np.tile(rng.choice(list("ACGT"), 300), (6, 1))
        for site in rng.choice(300, snp_count, replace=False):
            locus[rng.choice(6, 2, replace=False), site] = "C" if locus[0, site] == "A" else "A"
        loci.append(locus)
    snps = [locus[:, (locus != locus[0]).any(axis=0)] for locus in loci]
    loci[2][0] = snps[2][0] = "?"
    analyses = (
        parse_parmfile("datamodel=JC69", line, infile=format_infile("n", snps)),
        parse_parmfile("datamodel=JC69", infile=format_infile("s", loci)),
    )
    actual, expected = (
        [
            (locus.marker, dict(zip(map(bytes, locus.patterns.masks.T), locus.patterns.counts, strict=True)))
            for locus in build_model_spec(analysis, read_data(analysis)).loci
        ]
        for analysis in analyses
    )
    assert actual == expected


def test_invariant_sites_follow_the_specified_frequencies(parse_parmfile):
    infile = "1 1\n2\n2 A\nA1        AC\nA2        GT\n"
    lines = "datatype=NucleotidePolymorphismData", "freqs-from-data=NO:0.1,0.2,0.3,0.4 [102]"
    (locus,) = read_data(parse_parmfile(*lines, infile=infile)).loci
    assert np.unique(locus.alignment.masks[0, 2:], return_counts=True)[1].tolist() == [10, 20, 30, 40]


def test_base_count_lines_override_snp_invariants(parse_parmfile):
    data = read_data(
        parse_parmfile("snp-invariants={500}", infile=insert_directives(SNPS, "#*****\n" + BASE_COUNTS))
    )
    invariant_sites = data.loci[0].alignment.masks[0, 4:], data.loci[1].alignment.masks[0, 2:]
    actual = [np.bincount(masks)[[1, 2, 4, 8]].tolist() for masks in invariant_sites]
    assert actual == [[1, 2, 3, 4], [5, 0, 9, 6]]


@pytest.mark.parametrize(
    ("infile", "total_sites", "message"),
    [
        (SNPS, 3, "locus 1 a total of 3 sites, but it has 4 SNPs"),
        (SNPS, "9,9,9", "one for each of the 2 loci"),
        (SNPS, 1e9, "the limit"),
        (SEQUENCES, 9, "for SNP loci"),
        (SNPS.replace("(n", "(u"), 9, "unlinked"),
        (insert_directives(SNPS, BASE_COUNTS.replace("chr1 2", "chr2 0")), None, "line 3: .* of 1 loci"),
        (insert_directives(SNPS, BASE_COUNTS.splitlines(True)[0]), None, "line 3: .* only totals"),
        (insert_directives(SNPS, BASE_COUNTS.replace("G=9", "G=x")), None, "line 5: expected base counts"),
    ],
)
def test_invalid_invariant_sites_are_rejected(write_input, infile, total_sites, message):
    with pytest.raises(InputError, match=message):
        read_loci([write_input(infile)], None, ReaderOptions(total_sites=total_sites))


def test_total_sites_is_rejected_for_other_formats(write_input):
    with pytest.raises(InputError, match="--total-sites"):
        read_loci([write_input(">a\nAC\n>b\nAT\n")], {"a": "A", "b": "A"}, ReaderOptions(total_sites=9))


def test_phasing_masks_are_accepted_only_if_they_phase_every_linked_block(parse_parmfile):
    rows = "4 A\nx:1       ACGTAC\nx:2       GCGAAT\ny:1       ATGTCC\ny:2       ACAAAT\n"

    def read_with_masks(masks, haplotyping="YES"):
        return read_data(
            parse_parmfile(f"haplotyping={haplotyping}", infile=f"1 2\n(s2 s2) (s2)\n{masks}{rows}")
        )

    assert len(read_with_masks("#% x: * 0\n#% y:\n").loci[0].unphased) == 2
    assert read_with_masks("#% x: 0\n", "NO").loci[0].unphased is None
    with pytest.raises(InputError, match=r"line 4: the #% mask '0\*'"):
        read_with_masks("#% x: *\n#% y: 0* *\n")
    with pytest.raises(InputError, match="no #% line for 'y'"):
        read_with_masks("#% x: *\n")


def test_the_old_repeat_length_directive_converts_fragment_lengths(write_input):
    path = write_input("1 1 .\n#M 3\n2 A\nx         100.103\ny         109.103\n")
    assert np.ptp(read_loci([path], None).loci[0].alignment.values) == 3
