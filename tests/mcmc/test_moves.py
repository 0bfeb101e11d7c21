"""Move weights that users may set, and the tuning of moves in checkpoints."""

import numpy as np
import pytest

import phydeme
from phydeme.coalescent.moves import table as coalescent_table
from phydeme.mcmc.moves import MoveDefinition, create_move_records, get_move, get_move_names, restore_moves
from phydeme.trees.moves import table as tree_table

ALIGNMENT = {"a": "ACGTACGT", "b": "ACGTACGA", "c": "ACGAACGA", "d": "TCGAACGA"}
POPULATIONS = {"a": "A", "b": "A", "c": "B", "d": "B"}


@pytest.mark.parametrize("table", [coalescent_table.MOVE_TABLE, tree_table.MOVE_TABLE])
def test_move_names_are_unique(table):
    assert len({row.name for row in table}) == len(table)


@pytest.mark.parametrize(
    ("disabled_moves", "options", "expected_message"),
    [
        (["lineage"], {}, "the genealogies.*weight to lineage"),
        (["slice", "joint"], {}, "the thetas and migration rates.*joint or slice"),
        (["substitution"], {"model": "HKY"}, "the substitution parameters"),
        (["rate"], {"locus_rates": "estimate"}, "mutation rates.*weight to rate"),
    ],
)
def test_coalescent_weights_that_make_the_chain_reducible_are_refused(
    tmp_path, disabled_moves, options, expected_message
):
    moves = {name: {"weight": 0} for name in disabled_moves}
    loci = {"first": ALIGNMENT, "second": ALIGNMENT}
    with pytest.raises(phydeme.InputError, match=expected_message):
        phydeme.demes(loci, populations=POPULATIONS, moves=moves, out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_tree_weights_that_fix_the_topology_are_refused(tmp_path):
    moves = {name: {"weight": 0} for name in ("nni", "near_spr", "far_spr")}
    with pytest.raises(phydeme.InputError, match=r"the topology.*nni or near_spr or far_spr"):
        phydeme.tree(ALIGNMENT, moves=moves, out=tmp_path / "out")


def test_a_stored_tuning_is_matched_by_name_and_a_newer_move_keeps_its_defaults():
    def create_records(*names):
        return create_move_records([MoveDefinition(name, print, 0, weight=1.0) for name in names], None)

    stored = create_records("removed", "second", "first")
    stored["weight"] = [7, 8, 9]
    restored = restore_moves(create_records("first", "newer", "second"), stored)
    assert get_move_names(restored) == ["first", "newer", "second"]
    assert np.array_equal(restored["weight"], [9, 1, 8])
    assert get_move(restored, "second")["weight"] == 8
