import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from phydeme import api
from phydeme.coalescent.model.migration_model import build_migration_model
from phydeme.config.migration_settings import parse_migration_settings
from phydeme.errors import InputError
from phydeme.workflow.analysis_file import format_analysis, read_analysis
from phydeme.workflow.model_factory import read_data

POPULATION_TEMPLATE = "2 {0}\n{0}1        ACGTAC\n{0}2        ACGAAT\n"
INFILE = "3 2\n(s4) (s2)\n" + "".join(map(POPULATION_TEMPLATE.format, "ABC"))
DEFAULT_DNA_PRIORS = {"theta_prior": "uniform(0,0.1)", "migration_prior": "uniform(0,1000)"}


@pytest.fixture(scope="session")
def parse_parmfile(write_input):
    def parse_parmfile(*lines, infile=INFILE, **files):
        path = write_input("\n".join(["# Parmfile for Migrate", *lines, "end", "assign=YES"]), "parmfile")
        for name, text in {"infile": infile, **files}.items():
            (path.parent / name).write_text(text)
        return read_analysis(path, {})

    return parse_parmfile


def get_priors(analysis):
    """Return each parameter's prior, keyed by the names of all its matrix entries."""
    migration_model = build_migration_model(parse_migration_settings(analysis, "ABC"), 0.01)
    return {
        " ".join(
            sorted(migration_model.format_name(parameter.kind, entry) for entry in parameter.matrix_entries)
        ): str(parameter.prior)
        for parameter in migration_model.parameters
    }


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (
            [],
            DEFAULT_DNA_PRIORS
            | {"migration": "full", "migrate_model": "F84 2", "runs": 2, "evidence": False},
        ),
        (["random-seed=OWN:17 # why", "replicate=YES:5"], {"seed": 17, "runs": 5}),
        (["random-seed=1234"], {"seed": 1234}),
        (["replicate=YES:1", " Heating = yes:1:{1,1.5}"], {"runs": 2, "evidence": True}),
        (["use-M=NO"], {"migration_prior_on": "4Nm"}),
        (["use-M=NO", "custom-migration={mmm mmm mmm}"], {"migration": "{mMM MmM MMm}"}),
        (["custom-migration={", "x00", "# comment", "xX0", "0xx", "}"], {"migration": "{*00 **0 0**}"}),
        (["bayes-priors= THETA EXPPRIOR: 0 0.01 0.1"], {"theta_prior": "exponential(mean=0.01,high=0.1)"}),
        (
            ["bayes-priors= MIG * * GAMMAPRIOR: 1 100 900 2"],
            {"migration_prior": "gamma(shape=2,scale=50,low=1,high=900)"},
        ),
        (["inheritance-scalars=YES:{1 4}"], {"inheritance": (1, 0.25)}),
        (["inheritance-scalars={4}"], {"inheritance": (0.25, 0.25)}),
        (["inheritance-scalars={0.000}"], {"inheritance": 1}),
        (["mutation=OWN:2: 1 3"], {"locus_rates": (0.5, 1.5)}),
        (["mutation=DATA"], {"locus_rates": "data"}),
        (
            ["mutation=ESTIMATE", "bayes-priors= RATE * * UNIFORMPRIOR: 0.1 10 1"],
            {"locus_rates": "estimate", "locus_rate_prior": "uniform(0.1,10)"},
        ),
        (["mutation=ESTIMATE", "bayes-priors= RATE UNIFORMPRIOR: 0 1e10 1"], {"locus_rate_prior": None}),
        (["rates=2: 1 3", "prob-rates=2: 0.5 0.5"], {"site_rates": (0.5, 1.5), "site_shares": (0.5, 0.5)}),
        (["seqerror-rate={0.1,0.2,0,0}"], {"sequencing_error": (0.1, 0.2, 0, 0)}),
        (["random-subset=1:13", "haplotyping=YES:no-report"], {"subset": 1, "subset_seed": 13, "ploidy": 2}),
        (
            ["l-ratio=YES: *,s,0.0, s,*,s, 0,s,*,", "l-ratio=YES:{mmm mmm mmm"],
            {"migration": ("full", "{*s0 s*s 0s*}", "{mmm mmm mmm}"), "maximize": True},
        ),
        (["l-ratio=YES: 0.01,*,100, *,*,0.0, *,*,*"], {"migration": ("full", "{0.01,*,100 *,*,0 *,*,*}")}),
        (["bayes-update=NO"], {"maximize": True, "theta_prior": None}),
        (["skyline=YES:0.001:file", "mig-histogram=ALL:0.001:file"], {"epoch_count": 5}),
        (["skyline=PARAM:3:0.001:file"], {"epochs": (0.001, 0.002)}),
        (["skyline=PARAM:3"], {"epoch_count": 3}),
        (["skyline=PARAM:{0,0.002,0.01}"], {"epochs": (0.002, 0.01)}),
        (["NODATA=YES", "heating=YES"], {"prior_only": True, "evidence": False}),
        (["datatype=UnlinkedSNPData"], {"marker": None}),
        (["mittag-leffler-alpha=1.0", "population-growth={0 0}", "categories=1 #none"], {"runs": 2}),
    ],
)
def test_settings_translate_to_options(parse_parmfile, lines, expected):
    analysis = parse_parmfile(*lines)
    assert {name: getattr(analysis, name) for name in expected} == expected
    assert sum("stop rule" in note for note in analysis.notes) == 1


@pytest.mark.parametrize(
    ("lines", "models"),
    [
        (["datamodel=JC69", "ttratio=2"], ["JC", "JC"]),
        (["datamodel=K2P", "ttratio=3 1 1"], ["K80{3}", "K80{3}"]),
        (["datamodel=TN", "ttratio=3 5"], ["TN93{3,5}+F"] * 2),
        (["datamodel=HKY", "freqs-from-data=NO:.1,.2, .3, .4"], ["HKY{2}+F{0.1,0.2,0.3,0.4}"] * 2),
        # With equal frequencies a ratio R is K80's kappa 2R, which is 1 + 2K in F84.
        (
            ["ttratio=2 3", "freqs-from-data=NO"],
            [f"F84{{{kappa}}}+F{{0.25,0.25,0.25,0.25}}" for kappa in (1.5, 2.5)],
        ),
    ],
)
def test_datamodel_and_ttratio_set_the_locus_models(parse_parmfile, lines, models):
    assert [locus.model for locus in read_data(parse_parmfile(*lines)).loci] == models


def test_infile_models_override_datamodel(parse_parmfile):
    analysis = parse_parmfile("datamodel=JC69", infile=INFILE.replace("2 A", "#$ 2 s K2P 4\n2 A"))
    assert ([locus.model for locus in read_data(analysis).loci], analysis.model) == (["JC", "K80{4}"], None)


def test_linked_blocks_of_two_models_are_rejected(parse_parmfile):
    with pytest.raises(InputError, match=r"infile, line 3: .* linked blocks"):
        parse_parmfile(infile=INFILE.replace("(s4) (s2)", "(s4 s2)\n#$ 1 s JC\n#$ 2 s K2P 2"))


def test_datatype_selects_microsatellites_and_unlinked_snps(parse_parmfile):
    microsatellite_infile = "1 1 .\n2 A\nlong name 1210.11\nlong name 1312.12\n"
    analysis = parse_parmfile(
        "datatype=Brownian", "nmlength=12", "datamodel=BM (BROWNIAN MOTION)", infile=microsatellite_infile
    )
    assert (analysis.model, analysis.theta_prior) == ("brownian", None)
    assert read_data(analysis).loci[0].alignment.values.tolist() == [10, 11, 12, 12]
    assert parse_parmfile("datatype=Brownian", infile="m " + microsatellite_infile).model is None
    assert (
        len(
            read_data(
                parse_parmfile("datatype=Unlinked", infile="1 1\n6\n" + POPULATION_TEMPLATE.format("A"))
            ).loci
        )
        == 6
    )


def test_parameter_priors_override_wildcards_and_list_the_source_first(parse_parmfile):
    actual = get_priors(
        parse_parmfile(
            "custom-migration={**0 **s 0s*}",
            "bayes-priors= MIG * * UNIFORMPRIOR: 0 50 5",
            "bayes-priors= MIG 1 2 UNIFORMPRIOR: 0 7 1",
            "bayes-priors= MIG 1 3 UNIFORMPRIOR: 0 8 1",
            "bayes-priors= MIG 2 3 UNIFORMPRIOR: 0 9 1",
            "bayes-priors= MIG 3 2 UNIFORMPRIOR: 0 9 1",
            "bayes-priors= THETA 3 3 UNIFORMPRIOR: 0 1 1",
        )
    )
    assert actual == {
        "theta[A]": "uniform(0,0.1)",
        "theta[B]": "uniform(0,0.1)",
        "theta[C]": "uniform(0,1)",
        "M[A->B]": "uniform(0,7)",
        "M[B->A]": "uniform(0,50)",
        "M[B->C] M[C->B]": "uniform(0,9)",
    }


@pytest.mark.parametrize(
    "start", ["OWN:{- 1 2\n3 - 4\n5 6 -}", "own:{1,2,3,4,5,6}", "OWN:{0 1 2 3 0 4 5 6 0}"]
)
def test_c_fixes_the_start_value(parse_parmfile, start):
    actual = get_priors(
        parse_parmfile("custom-migration={**c *cc *c*}", f"migration={start}", "theta=PRIOR:25")
    )
    fixed_priors = {name: prior for name, prior in actual.items() if "fixed" in prior}
    assert fixed_priors == {
        "M[C->A]": "fixed(2)",
        "M[C->B]": "fixed(4)",
        "M[B->C]": "fixed(6)",
        "theta[B]": "fixed(0.025)",
    }


def test_labels_order_the_matrix_and_the_distances(parse_parmfile):
    lines = (
        "population-relabel={2 1 2}",
        "custom-migration={**0*}",
        "geo=YES",
        "bayes-priors= THETA 1 UNIFORM 0 1 1",
    )
    analysis = parse_parmfile(*lines, geofile="2\nthe B     0 3\nAC 5\n 0\n")
    assert get_priors(analysis) == {
        "theta[A+C]": "uniform(0,0.1)",
        "theta[B]": "uniform(0,1)",
        "M[A+C->B]": "uniform(0,1000)",
    }
    assert analysis.distances == ((0, 3), (5, 0))  # row 0 is the destination A+C, at distance 3 from B


def test_tipdate_file_sets_ages_and_time_units(parse_parmfile):
    dates = "3 2\n" + "".join(
        f"2 {name}\n{name}1        0\n{name}2        {age}\n" for name, age in zip("ABC", "579", strict=True)
    )
    lines = "tipdate-file=YES:ages", "mutationrate-per-year={1e-6, 1e-6}", "generation-per-year=0.5"
    analysis = parse_parmfile(*lines, ages=dates)
    assert (analysis.date_unit, analysis.mutation_rate, analysis.generation_time) == ("years", 1e-6, 2)
    assert read_data(analysis).loci[1].ages.tolist() == [0, 5, 0, 7, 0, 9]
    assert parse_parmfile(lines[0], ages=dates).date_unit == "mutations"


@pytest.mark.parametrize("line", ["custom-migrtion={*}", "custom-migrtion {*}", "Custom_Migrtion = {*}"])
def test_an_unknown_key_is_rejected_with_the_nearest_known_key(parse_parmfile, line):
    with pytest.raises(
        InputError, match=r"line 2: .*custom-migrtion.* nearest known key is custom-migration"
    ):
        parse_parmfile(line)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("custom-migration={*00 D*0 0d*}", "population splits"),
        ("population-growth={0 1}", "population growth"),
        ("assign=YES:FREQ", "assignment"),
        ("mittag-leffler-alpha=YES:0.8", "Mittag-Leffler"),
        ("micro-submodel=2:{0.5,0.5}", "multistep"),
        ("categories=3:catfile", "known categories"),
        ("seqerror-rate=Estimate:1", "estimated rate of sequencing error"),
        ("analyze-loci=V", "invariant loci"),
        ("weights=perhaps", "YES or NO"),
        ("use-M=", "no value"),
        ("custom-migration={**0*}", "4 entries, but 3 populations need 9"),
        ("custom-migration={c** *** ***}", r"theta\[A\] at its start value"),
        ("population-relabel={1 1}", "without gaps"),
        ("bayes-priors= THETA BETAPRIOR: 0 1 2 1", "no BETAPRIOR"),
        ("bayes-priors= THETA UNIFORMPRIOR: 1 0.1 1", "lower bound"),
        ("bayes-priors= MIG 0 1 UNIFORMPRIOR: 0 1 1", "from 1 to 3"),
        ("inheritance-scalars={1 1 4}", "2 loci"),
        ("rates=3: 1 2", "3 positive values"),
        ("l-ratio=YES: c,*,*, *,*,*, *,*,*", "Write c as its number"),
        ("infile=other", "no file 'other'"),
    ],
)
def test_invalid_settings_are_rejected_with_the_line_number(parse_parmfile, line, message):
    with pytest.raises(InputError, match=f"parmfile, line 3: .*{message}"):
        parse_parmfile("menu=NO", line)


@given(st.permutations([1, 2, 3]), st.lists(st.sampled_from("*0"), min_size=9, max_size=9))
def test_relabeled_matrices_preserve_directions_and_round_trip_through_toml(
    parse_parmfile, write_input, labels, letters
):
    letters[::4] = "***"
    analysis = parse_parmfile(
        f"population-relabel={{{' '.join(map(str, labels))}}}", f"custom-migration={{{''.join(letters)}}}"
    )
    names = dict(zip(labels, "ABC", strict=True))
    expected = {
        f"M[{names[i % 3 + 1]}->{names[i // 3 + 1]}]" for i in range(9) if i % 4 and letters[i] == "*"
    }
    assert {name for name in get_priors(analysis) if name[0] == "M"} == expected
    assert read_analysis(write_input(format_analysis(analysis), "analysis.toml"), {}) == replace(
        analysis, out=None
    )


EXPECTED_ERRORS = {
    "influenza/parmfile": "line 38: .*population growth",
    "damselfish/models/splits/parmfile": "population splits",
    "tutorial/parmfile_model2": "line 40: .*population splits",
    "v5/3pop/parmfile": "line 40: .*population splits",
    "v5/parmfile.msat": "line 32: .*population splits.* line 33: population growth",
    "v5/parmfile.assign": "line 28: .*Mittag-Leffler.* line 66: the assignment",
    "v5/parmfile.twoswisstowns": "line 68: .*assignment",
    "v5/parmfile.gap": "infile.gap, line 12: .* locus 4 has 460 instead of 459",
    "v5/infile.gap": "line 12: .* locus 4 has 460 instead of 459",
}


def test_reference_files_are_described_or_rejected(reference_data, write_input):
    directory = reference_data / "migrate"
    files = [file for file in directory.rglob("*") if file.is_file()]
    assert len(files) > 25
    for file in [*files, *(reference_data / "messy/valid").iterdir()]:
        if message := EXPECTED_ERRORS.get(str(file).removeprefix(f"{directory}/")):
            with pytest.raises(InputError, match=message):
                api.check(file)
        elif "parmfile" in file.name:
            assert "stop rule" in api.check(file), file
        elif file.name == "datefile":
            assert "30 samples" in api.check(file)
        else:
            # The description has one line per population declared in the header.
            header = re.search(
                r"^[ \t]*[A-Za-z]?\s*(\d+)\s+\d+", file.read_text("utf-8-sig", "replace"), re.M
            )
            population_lines = re.findall(r"(?:sequences|gene copies) a locus$", api.check(file), re.M)
            assert len(population_lines) == int(header[1]), file
            analysis_text = f"analysis = 'demes'\ndata = '{file}'\n"
            if file.name.startswith("twoswisstowns"):  # its linked blocks declare different models
                analysis_text += 'model = "HKY"'
            assert "theta[" in api.check(write_input(analysis_text, "demes.toml")), file
