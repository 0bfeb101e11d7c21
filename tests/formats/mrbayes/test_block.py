import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import phydeme
from phydeme.config.options import MrBayesFiles, TreeAnalysis
from phydeme.config.substitution_model import parse_model
from phydeme.errors import InputError
from phydeme.formats.mrbayes.partition_files import read_partitions
from phydeme.formats.nexus.site_sets import format_set, parse_set
from phydeme.workflow.analysis_file import validate_options

DATA = """#NEXUS
begin data; dimensions ntax=5 nchar=12; format datatype=mixed(dna:1-6,protein:7-9,standard:10-12);
matrix a ACGTAC MKV 002\nb ACGTAA MKL 011\nc ACTTAA MRL 110\nd GCTTAA MRL 112\n'e f' GCTTNN LRL 100;
end; begin trees; tree guess = ((1,2),3,(4,5)); end;
begin mrbayes;
"""


@pytest.fixture
def read_block(write_input):
    def read_block(commands, **options):
        return validate_options(
            TreeAnalysis, {"alignment": write_input(f"{DATA}{commands}\nend;", "data.nex"), **options}
        )

    return read_block


@pytest.mark.parametrize(
    ("commands", "models"),
    [
        ("mcmc;", ["F81", "POISSON", "MK+ASC"]),
        (
            "ls nst=6 ra=invg ngammacat=6; prset aamodelpr=fix(jones);",
            ["GTR+I+G6", "JONES+I+G6", "MK+ASC"],
        ),
        (
            "lset app=(1) nst=mix app=(3) coding=inf; prset aamodelpr=mixed;",
            ["MIXED", "MIXED20", "MK+ASC_INF"],
        ),
        (
            "lset nst=2 coding=all; lset applyto=(1 - 2) rates=gamma; prset tratiopr=fixed(3) "
            "statefreqpr=fixed(empirical) shapepr=fixed(0.5) aamodelpr=fixed(equalin);",
            ["HKY{3}+F+G4{0.5}", "POISSON+F+G4{0.5}", "MK"],
        ),
        ("prset statefreqpr=fixed(equal) aamodelpr=fixed(wag); mcmc; lset nst=6;", ["JC", "WAG", "MK+ASC"]),
        ("lset nst=6; set partition=default; quit; lset nst=2;", ["F81", "POISSON", "MK+ASC"]),
    ],
)
def test_commands_select_the_partition_models(read_block, commands, models):
    assert [partition.model for partition in read_block(commands).partitions] == models


def test_sets_links_and_priors_appear_in_the_description(write_input):
    commands = """charset 1st = 1 - 6 \\ 3; charset 12s-rest = 2-6\\3 3-6\\3; taxset far = d 'e f';
        partition p = 4: 1ST, 12s-rest, 7-9, 10-.; set part=p; exclude 5-6; include 6; delete far; restore 5;
        ctype ord: 12; lset nst=2 rates=gamma; unlink shape=(all) statefreq=(all); link shape=(1,2,3);
        prset applyto=(1,2,4) ratepr=dirichlet(1,2,3) tratiopr=beta(2,1); prset brlenspr=uncons:exp(100);"""
    assert phydeme.check(write_input(DATA + commands)).split("\n\n")[1].splitlines() == [
        "Data: 4 taxa, 11 of 12 sites, 11 patterns",
        "Partition 1, 1ST: 2 DNA sites, HKY+G4",
        "Partition 2, 12s-rest: 3 DNA sites, HKY+G4",
        "Partition 3, 7-9: 3 protein sites, POISSON+G4",
        "Partition 4, 10-.: 3 morphological sites, MK+ASC+G4, 1 ordered",
        "Linked: branch lengths {all}; rates {1,2}; alpha {1,2}",
        "Priors: uniform topology; exponential(mean=0.01) on each branch; "
        "Dirichlet(2,1) on the rate classes; flat Dirichlet on the frequencies; "
        "exponential(mean=1) on alpha; Dirichlet(1,2,3) on the rate multipliers {1,2,4}",
    ]


def test_run_settings_are_applied_and_options_override_them(read_block):
    commands = """set seed=7 usebeagle=yes; outgroup 2; constraint c -1 = 1-2;
        constraint n negative = c e_f;
        prset topologypr=constraints(c,n) brlenspr=unconstrained:exp(5) omegapr=fixed(1);
        startvals tau=guess;
        ss ng=100 nruns=1 file=C:\\runs\\mine; sumt burninfrac=0.4 contype=allcompat
        outputname=trees;"""
    analysis = read_block(commands)
    assert (analysis.seed, analysis.runs, analysis.burn_in, analysis.evidence) == (7, 2, 0.4, True)
    assert (analysis.monophyletic, analysis.not_monophyletic) == ((("a", "b"),), (("c", "e f"),))
    assert (analysis.outgroup, analysis.start_tree) == (("b",), "(c,(a,b),(d,'e f'));")
    assert analysis.mrbayes_files == MrBayesFiles("mine", "trees", all_compatible=True)
    for fragment in ("BEAGLE, ngen", "nruns=1", "omegapr"):
        assert fragment in "".join(analysis.notes)
    overridden_analysis = read_block(commands, seed=1, runs=3, branch_prior="uniform(0,1)")
    assert (
        overridden_analysis.seed,
        overridden_analysis.runs,
        overridden_analysis.partitions[0].branch_prior,
    ) == (1, 3, None)
    assert read_block(commands, ignore_block=True).partitions == ()


def test_usertree_is_used_only_with_startingtree_user(read_block):
    assert read_block("usertree = ((a,c),b,(d,e_f)); mcmc;").start_tree is None
    assert (
        read_block("usertree = ((a,c),b,(d,e_f)); mcmc startingtree=user;").start_tree
        == "(b,(a,c),(d,'e f'));"
    )


@pytest.mark.parametrize(
    ("commands", "cause"),
    [
        ("prset brlenspr=clock:uniform;", "a clock"),
        ("lset nucmodel=codon;", "a codon model"),
        ("lset nucmodel=doub;", "a doublet model"),
        ("lset covarion=yes;", "a covarion model"),
        ("prset topologypr=speciestree;", "a species tree"),
        ("unlink topology=(all);", "species trees"),
        ("report ancstates=yes;", "ancestral states"),
        ("lset rates=lnorm;", "lnorm"),
        ("prset symdirihyperpr=exp(1);", "unequal frequencies"),
        ("constraint p partial = a b : c; prset topologypr=constraints(p);", "partial"),
        ("lset nst=5;", "not one of 1, 2, 6, mixed"),
        ("lset applyto=(4) nst=2;", "partitions 1 to 3"),
        ("prset shapepr=exp(-1);", "non-negative"),
        ("prset shapepr=exp(1;", "never closes"),
        ("mcmc ngen=10 sumt;", "'sumt' is not an option of mcmc"),
        ("partition p = 2: 1-3, 4-11;", "'12' are in no partition"),
        ("exclude nothing;", "'nothing' is not a site"),
        ("mcmc; lset nst=2; mcmc;", "a second analysis"),
        ("execute data.nex;", "executes itself"),
        ("execute absent.nex;", "no file"),
    ],
)
def test_errors_name_the_feature_and_the_line(read_block, commands, cause):
    with pytest.raises(InputError, match=f"line 10: .*{cause}"):
        read_block(commands)


TOKENS = """
    lset prset link unlink mcmc sumt set charset partition constraint ctype outgroup startvals usertree
    delete exclude applyto nst ngammacat statefreqpr brlenspr topologypr ratepr aamodelpr pinvarpr shape seed
    nruns tau fixed uniform dirichlet constraints unconstrained guess all a 0 1 2 1e400 . - ( ) ,
    = = = : ; ;"""


@given(
    st.lists(st.sampled_from(TOKENS.split()), max_size=10).map(" ".join), st.sampled_from(TOKENS.split()[:16])
)
def test_any_commands_give_an_analysis_or_an_input_error(write_input, text, command_name):
    try:
        assert "Data: " in phydeme.check(write_input(f"{DATA}{command_name} {text}; end;"))
    except InputError as error:
        assert str(error).endswith(".")


@given(st.sets(st.integers(0, 60)))
def test_sets_round_trip(members):
    members = np.array(sorted(members), int)
    assert parse_set(format_set(members), 61, {}).tolist() == members.tolist()


@pytest.mark.parametrize(
    ("text", "models"),
    [
        ("DNA, one = 1-9\\3, 2-9/3\n\nWAGF, two=3-9\\3\n", ["auto", "WAG+F"]),
        ("GTR{1,2,3,4,5}+G, one = 1-9\\3 2-9\\3\nLG+I, two = 3-9\\3;", ["GTR{1,2,3,4,5}+G", "LG+I"]),
        ("#nexus\nbegin sets; charset one = 1-.\\3, 2-.\\3; charset two = 3-.\\3; end;", ["auto", "auto"]),
        ("begin sets; charpartition p = one: 1-9\\3 2-9\\3, two: 3-9\\3; end;", ["auto", "auto"]),
        (
            "begin sets; charset one = 1 2 4 5 7 8; charset two = 3 6 9;"
            "charpartition mine = HKY+G:one, GTR+F{.1,.2,.3,.4}: two; end;",
            ["HKY+G", "GTR+F{.1,.2,.3,.4}"],
        ),
    ],
)
def test_partition_file_formats_give_the_same_partitions(write_input, text, models):
    partitions = read_partitions(write_input(text), 9, lambda spec: parse_model(spec, None)).partitions
    actual = [(partition.name, partition.sites, partition.model) for partition in partitions]
    assert actual == [("one", "1 2 4 5 7 8", models[0]), ("two", "3-9\\3", models[1])]


EXPECTED_ERRORS = {
    "COII.nex": "already used",
    "bglobin.nex": "line 37: .* a codon model",
    "complete.nxs": "line 156: .* a doublet model",
    "retio_dating.nex": "line 125: .* a clock",
    "seabor_msa.mb.nex": "line 4: .* a clock",
    "part-looseid.nex": "line 97: .* a clock",
    "run.mb": "line 22: .* a clock",
    "dates_shift.nex": "does not start a FASTA",  # only a `calibrate` command, for another file to execute
    "2023-04-06-protein-NHA-orthologs-mb.nex": "line 8: .* 885 sites, but the file declares 714",
}


def test_real_files_are_parsed_or_rejected_with_the_expected_error(reference_data):
    files = sorted(path for path in reference_data.glob("mrbayes/*/*") if path.is_file())
    assert len(files) > len(EXPECTED_ERRORS)
    for file in files:
        if file.name in EXPECTED_ERRORS:
            with pytest.raises(InputError, match=EXPECTED_ERRORS[file.name]):
                phydeme.check(file)
        else:
            description = phydeme.check(file)
            taxon_count = int(re.search(r"(\d[\d,]*) taxa", description)[1].replace(",", ""))
            if declaration := re.search(r"(?i)ntax\s*=\s*(\d+)", file.read_text("latin-1")):
                assert taxon_count == int(declaration[1]), file.name
            else:
                assert taxon_count >= 3, file.name
