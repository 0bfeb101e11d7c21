"""Convert the genotypes of a Genepop file to SNP loci."""

import re
from collections.abc import Sequence

import numpy as np

from phydeme.data.alignment import ANY_NUCLEOTIDE, Alignment
from phydeme.data.loci import SNP, Locus
from phydeme.errors import InputError
from phydeme.formats.populations.alleles import GenotypeColumn
from phydeme.formats.populations.phase import discard_phase
from phydeme.formats.text.decoding import FilePath

_STACKS_SNP_NAME = re.compile(r"(\d+)_\d+")  # the catalog locus, and the SNP's column in it


def is_stacks_snp_export(header: Sequence[str], columns: Sequence[GenotypeColumn]) -> bool:
    return any("stacks" in line.lower() for line in header) and all(
        _STACKS_SNP_NAME.fullmatch(column.name) and _get_codes(column) <= {1, 2, 3, 4} for column in columns
    )


def build_snp_loci(columns: Sequence[GenotypeColumn], is_linked: bool, file: FilePath) -> list[Locus]:
    """Return one locus per column or, if `is_linked`, one per Stacks locus with its SNPs as linked sites."""
    if not is_linked:
        return [_build_locus(column.name, [column], file) for column in columns]
    groups: dict[str, list[GenotypeColumn]] = {}
    for column in columns:
        groups.setdefault(column.name.partition("_")[0], []).append(column)
    return [_build_locus(name, group, file) for name, group in groups.items()]


def _get_codes(column: GenotypeColumn) -> set[int]:
    return {int(label) for genotype in column.genotypes for label in genotype}


def _get_base_masks(column: GenotypeColumn, file: FilePath) -> dict[int, int]:
    """Codes 1 to 4 are A, C, G and T, as in Stacks. Other codes take the bases in ascending order."""
    codes = sorted(_get_codes(column))
    if len(codes) > 4:
        raise InputError(
            f"locus {column.name} has {len(codes)} alleles, and a SNP has at most 4. Pass --marker "
            "microsatellite or --marker allozyme.",
            file=file,
        )
    if max(codes, default=0) <= 4:
        codes = [1, 2, 3, 4]
    return {code: 1 << index for index, code in enumerate(codes)}


def _build_locus(name: str, columns: Sequence[GenotypeColumn], file: FilePath) -> Locus:
    """An individual has one row for each allele of its longest genotype at this locus."""
    individuals = columns[0].individuals
    copy_counts = np.max([[len(genotype) for genotype in column.genotypes] for column in columns], axis=0)
    first_row_indices = np.cumsum(copy_counts) - copy_counts
    masks = np.full((copy_counts.sum(), len(columns)), ANY_NUCLEOTIDE, np.uint8)
    heterozygotes = []
    for site_index, column in enumerate(columns):
        base_masks = _get_base_masks(column, file)
        for row_index, copy_count, genotype in zip(
            first_row_indices, copy_counts, column.genotypes, strict=True
        ):
            if len(genotype) == copy_count:  # a partial genotype has no known row
                genotype_masks = [base_masks[int(label)] for label in genotype]
                masks[row_index : row_index + copy_count, site_index] = genotype_masks
                if len(set(genotype)) == 2 and len(columns) > 1:
                    heterozygotes.append((row_index, site_index))
    unphased = discard_phase(masks, *np.array(heterozygotes, np.int64).reshape(-1, 2).T)
    row_individuals = [
        individuals[index] for index in np.arange(len(individuals)).repeat(copy_counts).tolist()
    ]
    alignment = Alignment(tuple(individual.name for individual in row_individuals), masks)
    population_indices = np.array([individual.population_index for individual in row_individuals], np.int32)
    return Locus(name, alignment, population_indices, SNP, unphased=unphased)
