from unicodedata import normalize

import dendropy
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from phydeme.errors import InputError
from phydeme.formats.alignment.fasta import format_fasta
from phydeme.formats.alignments import build_alignment_from_sequences, read_alignment
from phydeme.formats.loci import read_loci
from phydeme.formats.nexus.blocks import parse_blocks
from phydeme.formats.nexus.matrix import parse_nexus_alignment
from phydeme.formats.nexus.newick import quote_name
from phydeme.formats.text.decoding import read_text

EXPECTED_MASKS = [[1, 2, 4, 8, 5, 15], [1, 2, 4, 4, 1, 15], [8, 2, 15, 8, 1, 1]]
ROWS = "one ACGTR-\ntwo ACGGAN\nsix TC?TAA"


def format_nexus(matrix=ROWS, format_options="", suffix="", taxon_count=3, site_count=6):
    return (
        f"#NEXUS\nbegin data;\ndimensions ntax={taxon_count} nchar={site_count};\n"
        f"format datatype=dna {format_options};\n"
        f"matrix\n{matrix}\n;\nend;\n{suffix}"
    )


def assert_alignments_equal(actual, expected):
    assert actual.taxa == expected.taxa
    np.testing.assert_array_equal(actual.masks, expected.masks)


@pytest.mark.parametrize(
    "text",
    [
        "\n; remark\n>one\nacg\n\nur-\n> two \nACG GAN\n;remark > this\n>six\nTC?UAA",
        f" 3 6\n{ROWS}\n",
        "3 6\none       ACG\ntwo       ACG\nsix       TC?\n\nTR-\nGAN\nTAA\n",
        "3 6\none ACG\ntwo ACG\nsix TC?\n\none TR-\ntwo GAN\nsix TAA\n",
        "3 6\none ACG\nTR-\ntwo ACGG\nAN\nsix TC?TAA\n",
        "3 6\none\nACGTR-\ntwo\nACGGAN\nsix\nTC?TAA\n",
        format_nexus(),
        format_nexus().removeprefix("#NEXUS").replace("begin", "A title\nBEGIN"),
        format_nexus().replace("\n;\nend;", "\nend;"),
        format_nexus("one ACG[it's; [nested]\nhere]T{AG}-\n'two' ACG\nGAN\nsix\nTC?TAA"),
        format_nexus("one ACGT(A,G)-\ntwo ...GA*\nsix T.0.AA", "matchchar=. gap = 0 missing='*'"),
        format_nexus("one ACG\ntwo AC[a\nb]G\nsix TC?\n\nTWO GAN\none TR-\nsix TAA", "int=y"),
        format_nexus("one ACG\ntwo ACG\nsix TC?\none TR-\ntwo GAN\nsix TAA"),
        format_nexus(ROWS.replace("R", "Z"), 'equate="Z={AG}" symbols="A C G T"'),
        "begin taxa; title 'a;b'; dim ntax=3; taxlabels one two six; endblock;\n"
        f"begin characters; link taxa=x; dim nchar=6; format data=RNA; matrix {ROWS}; end;\n"
        "begin notes; text=it's; end;",
    ],
)
def test_all_layouts_give_the_same_alignment(write_input, text):
    alignment = read_alignment(write_input(text))
    assert alignment.taxa == ("one", "two", "six")
    assert alignment.masks.tolist() == EXPECTED_MASKS


def test_strict_names_may_contain_spaces_and_adjoin_the_data(write_input):
    alignment = read_alignment(write_input("3 6\nH. sapiensACGTR-\nPan  t.   ACG GAN\nGattacagatTC?TAA\n"))
    assert alignment.taxa == ("H. sapiens", "Pan  t.", "Gattacagat")
    assert alignment.masks.tolist() == EXPECTED_MASKS


def test_mixed_data_types_are_encoded_per_site(write_input):
    rows = "a 0{01}2 1 MB* AR\nb (1,0)?A 0 .Z- .{CT}\nc 1-0 ? wJX a-"
    datatype = "=mixed(Standard:1-3, restriction:4, Protein:5-7,DNA:8-.) matchchar=."
    alignment = read_alignment(write_input(format_nexus(rows, site_count=9).replace("=dna", datatype)))
    missing_mask, methionine_mask = 2**20 - 1, 1 << 12
    assert alignment.data_types.tolist() == [2, 2, 2, 3, 1, 1, 1, 0, 0]
    assert alignment.masks.tolist() == [
        [1, 3, 4, 2, methionine_mask, 0b1100, missing_mask, 1, 5],
        [3, missing_mask, 1 << 10, 1, methionine_mask, 0b1100000, missing_mask, 1, 10],
        [2, missing_mask, 1, 3, 1 << 17, 0b11 << 9, missing_mask, 1, 15],
    ]


@pytest.mark.parametrize(("row", "kind"), [("MEEPQSDPSVEPPLSQETF", "protein"), ("0101?201", "morphological")])
def test_data_type_is_inferred_and_rejected_for_demes(write_input, row, kind):
    for text in (f">a\n{row}\n>b\n{row}\n>c\n{row}\n", f"3 {len(row)}\na {row}\nb {row}\nc {row}\n"):
        alignment = read_alignment(write_input(text))
        assert [data_type.label for data_type in alignment.group_sites_by_data_type()] == [kind]
        assert_alignments_equal(read_alignment(write_input(format_fasta(alignment))), alignment)
    with pytest.raises(InputError, match=f"{kind} data are not supported"):
        read_loci([write_input(text, "locus.phy")], write_input("a,A\nb,A\nc,B\n", "map.csv"))


def test_iupac_codes_map_to_base_masks():
    codes = dict(R="AG", Y="CT", S="CG", W="AT", K="GT", M="AC", B="CGT", D="AGT", H="ACT", V="ACG", N="ACGT")
    masks = build_alignment_from_sequences({"a": "".join(codes)}, min_taxa=1).masks
    assert masks[0].tolist() == [sum(1 << "ACGT".index(base) for base in bases) for bases in codes.values()]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("\nMy data\n>a\nAC\n", "line 2: 'My data' does not start"),
        (">a\nACG\n>b\nACGT\n>c\nACGT\n", "line 1: taxon 'a' has 3 sites, but 'b' has 4"),
        (">a\nAC\n>b\nAC\n>a\nAC\n", "line 5: the name 'a' is already used on line 1"),
        (">a\nACGT\n>b\nAC\nG!\n>c\nACGT\n", "line 5: taxon 'b' has the unknown character '!' at site 4"),
        (">a\nAC\n>b\nAé\n>c\nAC\n", "line 4: taxon 'b' has the unknown character 'é'"),
        (">a\nAC\n>b\nA.\n>c\nAC\n", "A dot can mean"),
        (">a\nAC\n>\nAC\n>c\nAC\n", "line 3: a sequence has no name"),
        (">a\nAC\n>b\nAC\n", "at least 3 taxa"),
        (">a\n>b\n>c\n", "'a' has no sequence"),
        (
            ">a\nMEEPQSDPSVEPPLSQETF\n>b\nMEEPQSDPSV\nEPPLSQ!TF\n",
            "line 5: .* '!' at site 17, which is protein",
        ),
        ("3 6\n" + ROWS.replace("GAN", "GA"), "line 3: taxon 'two' has 5 sites"),
        ("3 7\n" + ROWS, "line 2: taxon 'one' has 6 sites"),
        ("2 6\n" + ROWS, "line 1: the header declares 2 taxa, but 3"),
        ("1000000000 6\n" + ROWS, "line 1: the header declares 1000000000 taxa"),
        (format_nexus(taxon_count=10**9), "line 3: ntax=1000000000, but the matrix has 3"),
        (format_nexus(taxon_count=2), "line 3: ntax=2"),
        (format_nexus(ROWS.replace("GAN", "GA")), "line 7: taxon 'two' has 5 sites"),
        (
            format_nexus("[\n\n]" + ROWS.replace("GAN", "GAJ")),
            "line 9: taxon 'two' has the unknown character 'J'",
        ),
        (format_nexus(ROWS.replace("six", "two"), "interleave"), "line 8: the name 'two'"),
        (format_nexus(ROWS.replace("R", "."), "matchchar=."), "line 6: the first taxon"),
        (format_nexus(format_options="transpose"), "line 4: the format option 'transpose'"),
        (format_nexus().replace("=dna", "=mixed(standard:1-2,dna:3-6)"), "line 8: .* which is morphological"),
        (format_nexus().replace("=dna", "=mixed(dna:1-2,dna:4-6)"), "line 4: sites '3' are in no partition"),
        (format_nexus().replace("=dna", "=continuous"), "line 4: 'continuous' data"),
        (format_nexus("[open\n" + ROWS), "line 6: a comment opens"),
        (format_nexus() + format_nexus(), "line 15: this is a second matrix"),
        (format_nexus(suffix="lsett nst=6;"), "line 11: 'lsett nst=6' is outside any block"),
    ],
)
def test_errors_name_the_location_and_cause(write_input, text, message):
    with pytest.raises(InputError, match=message):
        read_alignment(write_input(text))


def test_a_phylip_file_with_ambiguous_rows_requires_its_layout(write_input):
    rows = "2 5\nA CC\nG TT\nC AA\nT GG\n"
    with pytest.raises(InputError, match="Add I or S"):
        read_alignment(write_input(rows), min_taxa=2)
    assert read_alignment(write_input(rows.replace("2 5", "2 5 I")), min_taxa=2).taxa == ("A", "G")
    assert read_alignment(write_input(rows.replace("2 5", "2 5 S")), min_taxa=2).taxa == ("A", "C")


@pytest.mark.parametrize(
    ("block", "commands", "name"),
    [
        ("mrbayes", "ls nst=6;", "lset"),
        ("MrBayes", "PRSET topologypr=constraints(a);", "prset"),
        ("mrbayes", "exc 1-3;", "exclude"),
        ("mrbayes", "del one;", "delete"),
        ("mrbayes", "set nowarn=yes part = genes;", "set partition"),
        ("mrbayes", "unlink shape=(all);", "unlink"),
        ("mrbayes", "ctype ordered: 1;", "ctype"),
        ("mrbayes", "exe other.nex;", "execute"),
        ("mrbayes", "mcmcp ng=10 data=no;", "mcmc data=no"),
        ("mrbayes", "usemagic;", "usemagic"),
        ("assumptions", "exset * gaps = 1-2;", "exset"),
        ("assumptions", "wtset * w = 1: 1-3, 2: 4-6;", "wtset"),
    ],
)
def test_settings_that_change_the_analysis_are_rejected(write_input, block, commands, name):
    with pytest.raises(InputError, match=f"line 12: '{name}'"):
        read_alignment(write_input(format_nexus(suffix=f"begin {block};\n{commands}\nend;")))


def test_a_missing_semicolon_before_a_setting_is_rejected(write_input):
    with pytest.raises(InputError, match="line 13: 'lset'"):
        read_alignment(write_input(format_nexus(suffix="begin mrbayes;\noutgroup one\nlset nst=6;\nend;")))


def test_settings_without_effect_are_accepted(write_input):
    blocks = """begin mrbayes; set autoclose=yes nowarn=yes; log start; charset 28S = 1-.\\3; taxset t = 1 2;
        constraint c = 1 2; partition p = 1: 28S; [lset nst=6;]] mcmc ngen=10; sumt;
        #sump;
        end; begin assumptions; exset * none = ; exset unused = 1; wtset * even = 1: 1-6; end;"""
    assert read_alignment(write_input(format_nexus(suffix=blocks))).masks.tolist() == EXPECTED_MASKS


TAXON_NAMES = st.text(
    st.characters(categories=["L", "N", "P", "S"]) | st.sampled_from(" '[];_>"), min_size=1
).map(lambda name: normalize("NFC", name))


@st.composite
def generate_sequences(draw, names):
    site_count = draw(st.integers(1, 40))
    rows = st.text("ACGTUacgtRYKMSWBDHVN?-", min_size=site_count, max_size=site_count)
    return draw(st.dictionaries(names.filter(lambda name: name == name.strip()), rows, min_size=3))


@given(generate_sequences(TAXON_NAMES))
def test_fasta_round_trip(write_input, rows):
    alignment = build_alignment_from_sequences(rows)
    assert_alignments_equal(read_alignment(write_input(format_fasta(alignment))), alignment)


@given(generate_sequences(TAXON_NAMES), st.integers(1, 50))
def test_interleaved_nexus_round_trip(write_input, rows, width):
    alignment = build_alignment_from_sequences(rows)
    offsets = range(0, alignment.site_count, width)
    lines = [
        f"{quote_name(name)} {row[offset : offset + width]}"
        for offset in offsets
        for name, row in rows.items()
    ]
    text = format_nexus(
        "\n".join(lines), "interleave", taxon_count=len(rows), site_count=alignment.site_count
    )
    assert_alignments_equal(read_alignment(write_input(text)), alignment)


@given(
    generate_sequences(st.from_regex(r"[a-z]{1,20}_[0-9]", fullmatch=True)), st.integers(1, 50), st.booleans()
)
def test_phylip_round_trip(write_input, rows, width, is_interleaved):
    alignment = build_alignment_from_sequences(rows)
    offsets = range(0, alignment.site_count, width)
    fragments = [
        [(f"{name} " if offset == 0 else "") + row[offset : offset + width] for offset in offsets]
        for name, row in rows.items()
    ]
    lines = [
        line for group in (zip(*fragments, strict=True) if is_interleaved else fragments) for line in group
    ]
    assert_alignments_equal(
        read_alignment(write_input("\n".join([f"{len(rows)} {alignment.site_count}", *lines]))), alignment
    )


def test_a_row_of_six_million_sites_is_read(write_input):
    matrix = "\n".join(f"{name} {'ACGT' * 1_500_000}" for name in "abc")
    masks = read_alignment(write_input(format_nexus(matrix, site_count=6_000_000))).masks
    assert masks.shape == (3, 6_000_000)
    assert masks[2, -4:].tolist() == [1, 2, 4, 8]


@pytest.mark.parametrize(
    "name", ["ncl/anolis.nex", "ncl/adh.nex", "execute/data.nex", "mesquite/07.mergedMatrix.nex"]
)
def test_real_matrices_agree_with_dendropy(reference_data, name):
    path = reference_data / "mrbayes" / name
    alignment = parse_nexus_alignment(parse_blocks(read_text(path), path), path)
    matrix = dendropy.DnaCharacterMatrix.get(path=path, schema="nexus", preserve_underscores=True)
    rows = {taxon.label: row.symbols_as_string() for taxon, row in matrix.items()}
    assert_alignments_equal(alignment, build_alignment_from_sequences(rows))
