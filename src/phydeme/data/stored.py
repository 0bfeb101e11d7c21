"""Serialization of the data for a result directory, and the digest that identifies a data set."""

import hashlib
from collections.abc import Iterable
from typing import Any

from phydeme.data.alignment import Alignment
from phydeme.data.loci import SEQUENCE, Alleles, DeclaredModel, Loci, Locus
from phydeme.data.stored_keys import declare_keys, pack_fields, unpack_fields

Data = Alignment | Loci

declare_keys(Alignment, taxa="taxa", masks="masks", data_types="kinds", state_counts="state_counts")
declare_keys(Alleles, taxa="taxa", values="values")
declare_keys(
    Locus,
    name="name",
    alignment="alignment",
    populations="populations",
    marker="marker",
    model="model",
    unphased="unphased",
    ages="ages",
    block_lengths="blocks",
)
declare_keys(DeclaredModel, text="text", line_number="line")
declare_keys(Loci, populations="populations", loci="loci", declared_models="declared_models", notes="notes")


def _get_digest_dtype(alignment: Alignment) -> str:
    """Return the dtype in which masks are hashed, which must be independent of their dtype in memory."""
    if alignment.data_types is None:
        return "u1"
    return "<u4" if int(alignment.masks.max(initial=0)) < 2**32 else "<u8"


def _hash_multiset(elements: Iterable[bytes]) -> bytes:
    """Return a SHA-256 digest that is independent of the order of `elements`."""
    return hashlib.sha256(b"".join(sorted(hashlib.sha256(element).digest() for element in elements))).digest()


def _encode_rows(rows: Alignment | Alleles) -> list[bytes]:
    states = (
        rows.values.astype("<i4") if isinstance(rows, Alleles) else rows.masks.astype(_get_digest_dtype(rows))
    )
    return [row.tobytes() + b"\0" + name.encode() for name, row in zip(rows.taxa, states, strict=True)]


def _encode_locus(locus: Locus) -> list[bytes]:
    """Encode the rows, and also the unphased sites and the marker, which change their likelihood."""
    elements = _encode_rows(locus.alignment)
    if locus.unphased is not None:
        for row_index, site_index in locus.unphased.tolist():
            elements.append(f"{site_index} {locus.alignment.taxa[row_index]}".encode())
    if locus.marker != SEQUENCE:
        elements.append(locus.marker.encode())
    return elements


def compute_data_digest(data: Data) -> str:
    """Hash the named sequences, independently of their order and of their assignment to populations."""
    if isinstance(data, Loci):
        prefix = "loci"
        multisets = [_encode_locus(locus) for locus in data.loci]
    else:
        prefix = "alignment"
        multisets = [_encode_rows(data)]
        if data.state_counts is not None:
            multisets.append([data.state_counts.tobytes()])
    return f"{prefix}:{_hash_multiset(map(_hash_multiset, multisets)).hex()[:32]}"


def pack_data(data: Data) -> dict[str, Any]:
    return pack_fields(data)


def _unpack_rows(packed: dict[str, Any]) -> Alignment | Alleles:
    packed = packed | {"taxa": tuple(packed["taxa"])}
    return unpack_fields(Alleles, packed) if "values" in packed else unpack_fields(Alignment, packed)


def _unpack_locus(packed: dict[str, Any]) -> Locus:
    nested_fields = {"alignment": _unpack_rows(packed["alignment"]), "blocks": tuple(packed["blocks"])}
    return unpack_fields(Locus, packed | nested_fields)


def unpack_data(packed: dict[str, Any]) -> Data:
    if "loci" not in packed:
        return unpack_fields(Alignment, packed | {"taxa": tuple(packed["taxa"])})
    nested_fields = {
        "populations": tuple(packed["populations"]),
        "loci": tuple(_unpack_locus(locus) for locus in packed["loci"]),
        "declared_models": tuple(unpack_fields(DeclaredModel, model) for model in packed["declared_models"]),
        "notes": tuple(packed["notes"]),
    }
    return unpack_fields(Loci, packed | nested_fields)
