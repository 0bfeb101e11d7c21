"""Samples from populations, at one or more loci."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from phydeme.data.alignment import Alignment

SEQUENCE, SNP, MICROSATELLITE, ALLOZYME = "sequence", "snp", "microsatellite", "allozyme"


@dataclass(frozen=True, eq=False)
class Alleles:
    """One allele for each named gene copy: a repeat count, or the index of an allozyme's label.

    Copies whose allele is missing are omitted.
    """

    taxa: tuple[str, ...]
    values: NDArray[np.int32]


@dataclass(frozen=True, eq=False)
class Locus:
    """Gene copies that share one genealogy. `populations[row]` indexes `Loci.populations`.

    Row names need not be unique. Sequences and SNPs have an `Alignment`, and other markers `Alleles`.
    SNPs are sites that were ascertained because they are variable.
    """

    name: str
    alignment: Alignment | Alleles
    populations: NDArray[np.int32]
    marker: str = SEQUENCE
    model: str | None = None  # the mutation model that the data file declares, in the syntax of --model
    # [heterozygote, (row, site)]: the phase of the bases of `row` and `row + 1` at `site` is unknown.
    unphased: NDArray[np.int32] | None = None
    # Each row's age before a reference time, in the unit of the user's dates.
    ages: NDArray[np.float64] | None = None
    block_lengths: tuple[int, ...] = ()  # the site count of each linked block, if an infile has several

    def select_rows(self, row_indices: NDArray[np.int64]) -> "Locus":
        """Copy the rows `row_indices`, which must include both or neither of two rows with unphased sites."""
        taxa = tuple(self.alignment.taxa[row_index] for row_index in row_indices.tolist())
        alignment: Alignment | Alleles
        if isinstance(self.alignment, Alleles):
            alignment = Alleles(taxa, self.alignment.values[row_indices])
        else:
            alignment = Alignment(taxa, self.alignment.masks[row_indices])
        unphased = self.unphased
        if unphased is not None:
            new_row_indices = np.full(len(self.populations), -1, np.int32)
            new_row_indices[row_indices] = np.arange(len(row_indices))
            unphased_row_indices = new_row_indices[unphased[:, 0]]
            unphased = np.column_stack([unphased_row_indices, unphased[:, 1]])[unphased_row_indices >= 0]
        ages = None if self.ages is None else self.ages[row_indices]
        return replace(
            self, alignment=alignment, populations=self.populations[row_indices], unphased=unphased, ages=ages
        )

    def split_sites(self) -> list["Locus"]:
        """Return one locus per site. A single site has no phase ambiguity."""
        assert isinstance(self.alignment, Alignment)
        columns = self.alignment.masks.T
        unphased = None if self.unphased is None else self.unphased[:0]
        return [
            replace(
                self,
                name=f"{self.name}.{site_index + 1}" if len(columns) > 1 else self.name,
                alignment=Alignment(self.alignment.taxa, column[:, None].copy()),
                unphased=unphased,
                block_lengths=(),
            )
            for site_index, column in enumerate(columns)
        ]


@dataclass(frozen=True)
class DeclaredModel:
    """A mutation model that a data file declares and that phydeme does not implement, verbatim."""

    text: str
    line_number: int


@dataclass(frozen=True, eq=False)
class Loci:
    """Unlinked loci. A population may have no sample at a locus, or at any locus.

    An analysis must reject `declared_models` unless the user specifies another model.
    """

    populations: tuple[str, ...]
    loci: tuple[Locus, ...]
    declared_models: tuple[DeclaredModel, ...] = ()
    notes: tuple[str, ...] = ()  # the reader's messages to the user about how it interpreted the data
