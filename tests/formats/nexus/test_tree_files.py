from unicodedata import normalize

import dendropy
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from phydeme.data.tree import Tree
from phydeme.errors import InputError
from phydeme.formats.nexus.newick import format_newick, quote_name
from phydeme.formats.nexus.tree_files import read_trees

SAMPLES = """#NEXUS
[ID: 123]
begin trees;
   translate
      1 c,
      2 'a (b), it''s',
      3 d_e;
   tree gen.0 = [&U] (3:3e-01,2:0.2,1:0.1);
   tree gen.1 [p = 0.5] = [&U] ((1:0.1,2:0.2):0.4,3:0.3);
"""


def get_branch_lengths(tree):
    """Return the branch length of each clade, or None where it is missing."""
    clades = [{name} for name in tree.taxa] + [set() for _ in tree.parents[len(tree.taxa) :]]
    assert tree.parents[-1] == -1
    for node, parent in enumerate(tree.parents[:-1]):
        assert parent > node
        clades[parent] |= clades[node]
    return {
        frozenset(clade): None if np.isnan(length) else length
        for clade, length in zip(clades, tree.lengths, strict=True)
    }


def test_newick_with_labels_comments_and_a_polytomy(write_input):
    text = "[&R] ( (b:1, a[&x={1,2}]:[y]2e-1 ,O'Neil)'9,5':0.5,\n'c:d' )root;\n(a,b,'c:d',O'Neil)"
    first_tree, second_tree = read_trees(write_input(text))
    assert first_tree.taxa == ("b", "a", "O'Neil", "c:d")
    assert second_tree.taxa is first_tree.taxa
    assert first_tree.parents.tolist() == [4, 4, 4, 5, 5, -1]
    np.testing.assert_array_equal(first_tree.lengths, [1, 0.2, np.nan, np.nan, 0.5, np.nan])
    assert second_tree.parents.tolist() == [4, 4, 4, 4, -1]


def test_translate_table_defines_the_taxon_order(write_input):
    first_tree, second_tree = read_trees(write_input(SAMPLES + "end;"))
    assert first_tree.taxa == second_tree.taxa == ("c", "a (b), it's", "d_e")
    assert first_tree.lengths[:3].tolist() == [0.1, 0.2, 0.3]
    assert second_tree.parents.tolist() == [3, 3, 4, 4, -1]


def test_a_file_truncated_in_its_last_tree_omits_that_tree(write_input):
    line = "   tree gen.2 = [&U] (1:0.15,2:0.25,3:0.35);"
    for end in range(len(line)):
        assert len(read_trees(write_input(SAMPLES + line[:end]))) == 2
    assert len(read_trees(write_input(SAMPLES + line))) == 3


def test_tip_labels_may_be_taxon_numbers(write_input):
    (tree,) = read_trees(
        write_input("begin taxa; taxlabels a b c; end; begin trees; tree * t = (3,1,b); end;")
    )
    assert tree.taxa == ("c", "a", "b")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no complete tree"),
        (">a\nACGT\n", "line 1: .* is not a tree"),
        ("My tree\nof 2019\n(a,b,c);", "Remove any text before"),
        ("(a,b,c);\n((a,b,c);", "line 2: the tree's brackets"),
        ("(a,b,c));", "brackets"),
        ("(a,b),c;", "brackets"),
        ("(a,b,c)\n(a,b,c)", "';' missing"),
        ("(a,b,a);", "'a' is in the tree twice"),
        ("(a,,c);", "has no name"),
        ("(a,b,c);\n(a,b,d);", "line 2: taxon 'd' is not"),
        ("(a,b,c);\n(a,b);", "line 2: the tree lacks taxon 'c'"),
        ("(a:x,b,c);", "length 'x' is not a number"),
        ("(a:-1,b,c);", "length -1"),
        ("(a:1e999,b,c);", "length inf"),
        pytest.param("(" * 10**6, "no name", id="a million brackets"),
        (SAMPLES.replace("1 c,", "1 c"), "line 4: the translate table"),
    ],
)
def test_errors_name_the_cause(write_input, text, message):
    with pytest.raises(InputError, match=message):
        read_trees(write_input(text))


def test_format_newick_writes_lengths_and_annotations():
    parents, lengths = np.array([3, 4, 3, 4, -1]), np.array([1 / 3, 2e-9, np.nan, 4, np.nan])
    assert format_newick(parents, lengths, "abc") == "(b:2e-09,(a:0.3333333,c):4);"
    annotations = ["[0]", "", "", "[3]", "[4]"]
    assert format_newick(parents, lengths, "abc", annotations) == "(b:2e-09,(a[0]:0.3333333,c)[3]:4)[4];"


def test_a_caterpillar_tree_of_5000_taxa_round_trips(write_input):
    text = "(t0,t1)"
    for tip in range(2, 5000):
        text = f"(t{tip},{text})"
    (tree,) = read_trees(write_input(text + ";"))
    assert len(tree.parents) == 9999
    assert format_newick(tree.parents, tree.lengths, tree.taxa) == text + ";"


TAXON_NAMES = st.text(
    st.characters(categories=["L", "N", "P", "S"]) | st.sampled_from(" '[];_(),:"), min_size=1
).map(lambda name: normalize("NFC", name))


@given(st.lists(TAXON_NAMES, min_size=2, max_size=12, unique=True), st.randoms(use_true_random=False))
def test_random_trees_round_trip(write_input, taxa, random):
    parents, pending_nodes = [-1] * len(taxa), list(range(len(taxa)))
    while len(pending_nodes) > 1:
        for child in random.sample(pending_nodes, random.randint(2, min(3, len(pending_nodes)))):
            parents[child] = len(parents)
            pending_nodes.remove(child)
        pending_nodes.append(len(parents))
        parents.append(-1)
    lengths = [random.choice([np.nan, random.randrange(10**6) / 1000]) for _ in parents]
    tree = Tree(tuple(taxa), np.array(parents), np.array(lengths))
    text = format_newick(tree.parents, tree.lengths, [quote_name(name) for name in taxa])
    assert get_branch_lengths(read_trees(write_input(text))[0]) == get_branch_lengths(tree)


def test_dendropy_reads_quoted_names():
    taxa = ["Homo_sapiens", "Homo sapiens", "it's", "a-b", "x[1];", "(a,b):c", "Zürich", "a=b/c"]
    parents = np.array([len(taxa)] * len(taxa) + [-1])
    text = format_newick(parents, np.ones(len(parents)), [quote_name(name) for name in taxa])
    tree = dendropy.Tree.get(data=text, schema="newick", preserve_underscores=True)
    assert [leaf.taxon.label for leaf in tree.leaf_node_iter()] == taxa
    assert text.startswith("(Homo_sapiens:")
