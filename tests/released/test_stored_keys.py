"""Stored keys and digests do not depend on names or dtypes in Python."""

from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import numpy as np
import pytest
from coalescent_harness import create_model_spec, create_sequence_loci

from phydeme.coalescent.model.nesting_form import (
    build_nesting_form,
    serialize_prior,
    serialize_substitution_model,
)
from phydeme.config.priors import Prior
from phydeme.config.substitution_model import parse_model
from phydeme.data.alignment import Alignment, DataType
from phydeme.data.stored import compute_data_digest
from phydeme.data.stored_keys import declare_keys, pack_fields, unpack_fields
from phydeme.errors import InputError
from phydeme.mcmc.checkpoints import file_format as checkpoint


class Inner(NamedTuple):
    step_size: float


@dataclass
class Outer:
    inner: Inner
    proposal_count: int = 0


RECORD = np.dtype([("source_index", np.uint8), ("rng_state", np.uint64, 2)])
declare_keys(Inner, step_size="old_step")
declare_keys(Outer, inner="old_inner", proposal_count="old_count")
declare_keys(RECORD, source_index="old_source", rng_state="old_state")


def write_and_read_checkpoint(path, content):
    with path.open("wb") as file:
        checkpoint.write_checkpoint(file, content)
    return checkpoint.read_checkpoint(path)


def test_fields_are_stored_under_their_declared_keys():
    packed = {"old_inner": {"old_step": 0.5}, "old_count": 3}
    assert pack_fields(Outer(Inner(0.5), 3)) == packed
    assert unpack_fields(Outer, packed) == Outer(Inner(0.5), 3)


@pytest.mark.parametrize("other_items", [{}, {"proposal_count": 3}, {"old_count": 3, "unknown": 1}])
def test_unpack_rejects_missing_and_unknown_keys(other_items):
    with pytest.raises(InputError, match="old_count"):
        unpack_fields(Outer, {"old_inner": {"old_step": 0.5}, **other_items})


@pytest.mark.parametrize("stored_type", [Inner, Outer, RECORD])
def test_a_declaration_must_list_exactly_the_fields(stored_type):
    with pytest.raises(TypeError, match="one distinct key"):
        declare_keys(stored_type, renamed="old_step")


def test_pack_rejects_an_undeclared_class():
    class Undeclared(NamedTuple):
        value: int

    with pytest.raises(TypeError, match="declare_keys"):
        pack_fields([Undeclared(1)])


def test_record_fields_are_stored_under_their_declared_keys(tmp_path):
    records = np.array([(7, (1, 2))], RECORD)
    actual = write_and_read_checkpoint(tmp_path / "checkpoint.npz", {"records": records})["records"]
    assert (actual.dtype, actual.tobytes()) == (RECORD, records.tobytes())
    with np.load(tmp_path / "checkpoint.npz") as arrays:
        assert arrays["array0"].dtype.names == ("old_source", "old_state")


def test_record_fields_are_matched_by_key_and_not_by_position(tmp_path):
    reordered_records = np.array([((1, 2), 7)], [("old_state", np.uint64, 2), ("old_source", np.uint8)])
    actual = write_and_read_checkpoint(tmp_path / "checkpoint.npz", {"records": reordered_records})["records"]
    assert (actual["source_index"].tolist(), actual["rng_state"].tolist()) == ([7], [[1, 2]])


def test_checkpoint_format_1_is_refused(tmp_path):
    np.savez(tmp_path / "checkpoint.npz", index=np.frombuffer(b'{"format": 1, "content": {}}', np.uint8))
    with pytest.raises(InputError, match="format 1 is older than the supported format"):
        checkpoint.read_checkpoint(tmp_path / "checkpoint.npz")


@pytest.mark.parametrize("dtype", [np.uint8, np.uint32, np.uint64])
@pytest.mark.parametrize(
    ("kinds", "expected"),
    [
        (None, "alignment:002886f9c17dfba562643273f2a72808"),
        (np.full(2, DataType.PROTEIN, np.uint8), "alignment:ff7d3bb2c32a9187d2279c8036238924"),
    ],
)
def test_the_data_digest_matches_the_released_value_for_any_mask_dtype(dtype, kinds, expected):
    assert compute_data_digest(Alignment(("a", "b"), np.array([[1, 2], [1, 4]], dtype), kinds)) == expected


def test_the_data_digest_includes_states_beyond_32():
    kinds = np.full(1, DataType.STANDARD, np.uint8)
    first_alignment, second_alignment = (
        Alignment(("a",), np.array([[1 << state]], np.uint64), kinds) for state in (40, 41)
    )
    assert compute_data_digest(first_alignment) != compute_data_digest(second_alignment)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "demes 167b2556a0aece1c"),
        ({"model": "HKY{2.5}+F+G4{0.5}", "inheritance": 0.25}, "demes 274dcf265f0a1d35"),
        ({"site_rates": "0.5,2", "sequencing_error": 0.01, "distances": "0,2;2,0"}, "demes a2cad4f862660ca1"),
        ({"locus_rates": "estimate"}, "demes 33a5dbf332c61cd4"),
        ({"epochs": 0.01}, "demes b7cee2606273892e"),
        ({"sample_times": [0, 0.002, 0.001]}, "demes 62d930b6e7fcfbf1"),
    ],
)
def test_the_frame_matches_the_released_value(options, expected):
    spec = create_model_spec(create_sequence_loci("AB", "A:ACGT A:ACGA B:ACCA"), **options)
    assert build_nesting_form(spec)["frame"] == expected


@pytest.mark.parametrize(
    ("serialize", "value"),
    [(serialize_prior, Prior("gamma", 2.0, 3.0)), (serialize_substitution_model, parse_model("HKY"))],
)
def test_the_form_covers_every_field(serialize, value):
    """Fails for a new field. Serialize it only if it is not the default, to preserve released frames."""
    for field in fields(value):
        changed_value = value.priors._replace(rates=(2.0,)) if field.name == "priors" else 99
        assert serialize(replace(value, **{field.name: changed_value})) != serialize(value), field.name
