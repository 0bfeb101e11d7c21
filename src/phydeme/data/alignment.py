"""An alignment of characters."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

NUCLEOTIDES = "ACGT"
ANY_NUCLEOTIDE = 0b1111
Masks = NDArray[np.unsignedinteger[Any]]


def build_state_masks(state_count: int) -> Masks:
    """Return the bit mask of each state, in the dtype of masks for `state_count` states.

    Above 64 states the elements are Python integers.
    """
    dtype = np.promote_types(np.min_scalar_type((1 << state_count) - 1), np.uint32)
    if state_count == len(NUCLEOTIDES):
        dtype = np.dtype(np.uint8)
    return np.array([1 << state for state in range(state_count)], dtype)


class DataType(IntEnum):
    """A type of data."""

    DNA = 0
    PROTEIN = 1
    STANDARD = 2  # morphology, whose states are labels of no fixed meaning
    BINARY = 3  # absent or present

    @property
    def label(self) -> str:
        return ("DNA", "protein", "morphological", "binary")[self]

    @property
    def symbols(self) -> str:
        return (NUCLEOTIDES, "ARNDCQEGHILKMFPSTWYV", "0123456789ABCDEFGHIJ", "01")[self]

    @property
    def missing_mask(self) -> int:
        return (1 << len(self.symbols)) - 1


def count_states(masks: Masks, data_type: DataType) -> NDArray[np.uint8]:
    """Return each character's state count: as in MrBayes, the rank of its highest symbol, and at least 2."""
    highest_masks = np.where(masks == data_type.missing_mask, 0, masks).max(axis=0, initial=0)
    state_counts: NDArray[np.uint8] = np.maximum(2, np.frexp(highest_masks)[1]).astype(np.uint8)
    return state_counts


@dataclass(frozen=True, eq=False)
class Alignment:
    """Named rows of equal length.

    `masks[taxon, site]` has one bit for each state that the character allows, in the order of the data type's
    `symbols`: A, C, G and T are 1, 2, 4 and 8, an IUPAC code is their union, and a gap or a missing character
    has all four. `data_types` holds each site's `DataType`. It is None for pure DNA, whose masks have one
    byte each. `state_counts` holds each morphological character's state count, if `masks` no longer implies
    it.
    """

    taxa: tuple[str, ...]
    masks: Masks
    data_types: NDArray[np.uint8] | None = None
    state_counts: NDArray[np.uint8] | None = None

    @property
    def site_count(self) -> int:
        return self.masks.shape[1]

    def select_taxa(self, row_indices: list[int]) -> "Alignment":
        """As in MrBayes, a morphological character retains the states that only excluded taxa have."""
        masks = self.masks[row_indices]
        state_counts = self.state_counts
        if self.data_types is not None and state_counts is None:
            original_counts = count_states(self.masks, DataType.STANDARD)
            has_lost_states = original_counts != count_states(masks, DataType.STANDARD)
            if has_lost_states[self.data_types == DataType.STANDARD].any():
                state_counts = original_counts
        return Alignment(
            tuple(self.taxa[index] for index in row_indices), masks, self.data_types, state_counts
        )

    def group_sites_by_data_type(self) -> dict[DataType, NDArray[np.int64]]:
        """Map each data type to its site indices, in order of first occurrence."""
        if self.data_types is None:
            return {DataType.DNA: np.arange(self.site_count)}
        site_indices_by_type = {
            DataType(type_code): np.flatnonzero(self.data_types == type_code)
            for type_code in np.unique(self.data_types).tolist()
        }
        return dict(sorted(site_indices_by_type.items(), key=lambda item: item[1][0]))
