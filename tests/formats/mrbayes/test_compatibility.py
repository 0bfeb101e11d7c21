"""Command files and spellings that MrBayes 3.2.7 accepts, with the models that its `showmodel` reports."""

import numpy as np
import pytest

import phydeme
from phydeme.data.stored import compute_data_digest, pack_data, unpack_data
from phydeme.errors import InputError
from phydeme.trees.model.partitions import group_linked_subsets
from phydeme.trees.option_parsing import find_subsets
from phydeme.workflow.analysis_file import read_analysis
from phydeme.workflow.tree_inputs import read_retained_alignment

DNA_ROWS = "a AACCGGTT\nb AACCGGTA\nc ATCCG-TA\nd TTCRGGTA\ne TTCAGGCA"
BINARY_ROWS = "a 00110101\nb 01110100\nc 11010010\nd 10001010\ne 10101001"
PROTEIN_ROWS = "a MKLVDEFG\nb MKLIDEFG\nc MRLIDEYG\nd MRLIQEYG\ne MRLVQEYS"
TWO_PARTITIONS = "partition halves = 2: 1-4, 5-8; set partition=halves;"


def format_data(datatype="dna", rows=DNA_ROWS):
    return (
        f"#NEXUS\nbegin data; dimensions ntax=5 nchar=8; format datatype={datatype}; matrix\n{rows};\nend;\n"
    )


@pytest.fixture
def read_block(write_input):
    def read_block(commands, datatype="dna", rows=DNA_ROWS):
        return read_analysis(
            write_input(f"{format_data(datatype, rows)}begin mrbayes;\n{commands}\nend;"), {}
        )

    return read_block


def get_subsets(analysis):
    return find_subsets(analysis, read_retained_alignment(analysis))


def test_each_mixed_range_is_a_partition_in_the_order_written(read_block):
    analysis = read_block(
        "lset nst=2; unlink tratio=(all); lset app=(1) rates=gamma;", "mixed(dna:4-8,dna:1-3)"
    )
    assert [(partition.sites, partition.model) for partition in analysis.partitions] == [
        ("4-8", "HKY+G4"),
        ("1-3", "HKY"),
    ]
    assert len(group_linked_subsets(get_subsets(analysis), "rates")) == 2


def test_mixed_ranges_are_partitions_without_a_block(write_input):
    analysis = read_analysis(write_input(format_data("mixed(dna:1-3,dna:4-8)")), {})
    assert [subset.sites.tolist() for subset in get_subsets(analysis)] == [[0, 1, 2], [3, 4, 5, 6, 7]]


def test_a_character_retains_the_states_of_deleted_taxa(read_block):
    rows = BINARY_ROWS.replace("e 101", "e 231")
    analysis = read_block("delete e; lset coding=all;", "standard", rows)
    data = read_retained_alignment(analysis)
    for alignment in (data, unpack_data(pack_data(data))):
        (subset,) = find_subsets(analysis, alignment)
        assert {part.model.state_count: part.patterns.counts.sum() for part in subset.parts} == {
            2: 6,
            3: 1,
            4: 1,
        }
    two_state_data = read_retained_alignment(
        read_block("delete e; lset coding=all;", "standard", BINARY_ROWS)
    )
    assert np.array_equal(data.masks, two_state_data.masks)
    assert compute_data_digest(data) != compute_data_digest(two_state_data)


@pytest.mark.parametrize(
    ("commands", "cause"),
    [
        ("prset applyto=(2) topologypr=constraints(k);", "'topologypr' differs"),
        ("prset topologypr=constraints(k) applyto=(1) topologypr=uniform;", "'topologypr' differs"),
        ("link topology=(1);", "separate topologies"),
        ("lset statefreqmodel=directional;", "non-stationary"),
        ("lset aamodel=wag;", r"aamodelpr=fixed\(wag\)"),
        ("mcmc data=no; mcmc data=yes;", "a second analysis"),
    ],
)
def test_unsupported_settings_are_rejected_at_their_line(read_block, commands, cause):
    with pytest.raises(InputError, match=f"line 11: .*{cause}"):
        read_block(f"{TWO_PARTITIONS} constraint k = a c;\n{commands}\nmcmc;")


def test_topology_priors_set_constraints_or_a_fixed_tree(read_block):
    prior = "topologypr=constraints(k)"
    definitions = f"constraint k exp(-1) = a c; {TWO_PARTITIONS}"
    assert read_block(f"{definitions} prset app=(1) {prior}; prset app=(2) {prior};").monophyletic == (
        ("a", "c"),
    )
    assert read_block(f"{definitions} prset {prior}; set partition=default;").monophyletic == ()
    trees = "end; begin trees; tree one = ((a,b),c,(d,e)); tree two = ((a,e),c,(d,b)); end; begin mrbayes;"
    assert "(a,e)" in read_block(f"{trees} prset topologypr=fixed(2);").topology


def test_numeric_taxon_names_take_precedence_over_indices(read_block):
    rows = DNA_ROWS.translate(str.maketrans("abcde", "54321"))
    analysis = read_block("outgroup 1; usertree = ((1,2),3,(4,5)); mcmc starttree=user;", rows=rows)
    assert (analysis.outgroup, analysis.start_tree) == (("1",), "(3,(1,2),(4,5));")


@pytest.mark.parametrize(
    ("commands", "datatype", "rows", "expected_model"),
    [
        ("prset aamodelpr=fixed(Blosum62);", "protein", PROTEIN_ROWS, "BLOSUM"),
        ("prset aamodelpr=fixed(blossum);", "protein", PROTEIN_ROWS, "BLOSUM"),
        ("prset aamodelpr=fixed(mtrev24);", "protein", PROTEIN_ROWS, "MTREV"),
        ("lset coding=noabsencesites|nopresencesites;", "restriction", BINARY_ROWS, "GTR2+ASC"),
        ("lset coding=noabs | nopres | nosingletons;", "restriction", BINARY_ROWS, "GTR2+ASC_INF"),
        ("lset coding=variable|nosingletons;", "standard", BINARY_ROWS, "MK+ASC_INF"),
        ("prset statefreqpr=fixed(equal); lset nucmodel=4by4;", "dna", DNA_ROWS, "F81"),
        ("lset nucmodel=4by4 statefrmod=stat; prset statefreqpr=fixed(equal);", "dna", DNA_ROWS, "JC"),
        ("prset ibrvarpr=exp(1) tree=fixed(1); unlink bmvar=(all) br=(all);", "dna", DNA_ROWS, "F81"),
        ("mcmc runidseed=3 starttree=nj; sump allruns=yes; sumt autocomplete=no;", "dna", DNA_ROWS, "F81"),
    ],
)
def test_alternative_spellings_select_the_model(read_block, commands, datatype, rows, expected_model):
    assert [partition.model for partition in read_block(commands, datatype, rows).partitions] == [
        expected_model
    ]


def test_a_single_dirichlet_value_is_the_sum_of_the_concentrations(read_block):
    (subset,) = get_subsets(read_block("lset nst=6; prset revmatpr=dirichlet(3) statefreqpr=dirichlet(3);"))
    assert (subset.model.priors.rates, subset.model.priors.frequencies) == ((0.5,) * 6, (0.75,))


def test_missambig_selects_sites_with_gaps_or_ambiguity_codes(read_block):
    assert read_block("exclude missambig;").exclude == "4 6"
    assert read_block("exclude 1-6; include MISS;").exclude == "1-3 5"


def test_unsupported_output_is_listed_in_a_note(read_block):
    (note,) = read_block("lset rates=gamma; report siterates=yes possel=no tratio=ratio;").notes
    assert note.startswith("Missing from phydeme's output: site rates (report siterates=yes).")


@pytest.mark.parametrize(
    "text",
    [
        "#NEXUS\nexecute data.nex;\nbegin mrbayes; lset nst=2; end;",
        "#NEXUS\nbegin mrbayes; execute data.nex; end;\nlset nst=2;\nmcmc;",
        "#NEXUS\nbegin mrbayes; execute data.nex; execute model.txt; end;",
        "[a comment]\nexe data.nex;\nlset\n nst=2;\nmcmc;",
        "set autoclose=yes nowarn=yes\r\nexecute data.nex\r\nlset nst=2\r\nmcmc\r\nquit",
        format_data() + "lset nst=2",
        format_data().replace("end;", "lset nst=2; end;"),
    ],
)
def test_commands_outside_a_mrbayes_block_are_executed(write_input, text):
    path = write_input(text, "commands.txt")
    path.with_name("data.nex").write_text(format_data())
    path.with_name("model.txt").write_text("lset nst=2;")
    assert [partition.model for partition in read_analysis(path, {}).partitions] == ["HKY"]
    assert "HKY" in phydeme.check(path)


@pytest.mark.parametrize(
    ("text", "cause"),
    [("lsett nst=2;", "not a MrBayes command"), ("lset nst=2\nbegin mrbayes; mcmc; end;", "has no ';'")],
)
def test_malformed_commands_outside_a_block_are_rejected(write_input, text, cause):
    with pytest.raises(InputError, match=f"line 9: .*{cause}"):
        read_analysis(write_input(format_data() + text), {})


def test_execute_searches_the_working_directory(write_input, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "input").mkdir()
    (tmp_path / "input" / "data.nex").write_text(format_data("protein", PROTEIN_ROWS))
    for text in ("execute input/data.nex; mcmc;", "set dir=input; execute data.nex; mcmc;"):
        assert read_analysis(write_input(text), {}).partitions[0].model == "POISSON"
    path = write_input("execute data.nex; mcmc;")
    path.with_name("data.nex").write_text(format_data())
    monkeypatch.chdir(tmp_path / "input")
    analysis = read_analysis(path, {})
    assert analysis.partitions[0].model == "F81"
    assert f"not {tmp_path.resolve() / 'input' / 'data.nex'}" in "".join(analysis.notes)


def test_unused_sets_are_reported_and_usable_with_the_partitions_option(write_input):
    sets = "begin sets; charset x=1-3; charset y=4-8; taxset far=d e; charpartition genes=1:x,2:y; end;"
    path = write_input(format_data() + sets)
    for text in (phydeme.check(path), "".join(read_analysis(path, {}).notes)):
        assert "charpartition genes" in text and "taxset far" in text and "--partitions" in text
    analysis = read_analysis(path, {"partitions": path})
    assert [partition.sites for partition in analysis.partitions] == ["1-3", "4-8"]
    assert "charpartition" not in "".join(analysis.notes)
