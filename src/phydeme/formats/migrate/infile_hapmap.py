"""HapMap allele counts in a MIGRATE infile."""

import re
from collections.abc import Sequence

import numpy as np

from phydeme.data.alignment import Alignment
from phydeme.data.loci import SNP, Locus
from phydeme.errors import InputError
from phydeme.formats.migrate.infile_header import HAPMAP_ROW, Line
from phydeme.formats.migrate.infile_rows import NUCLEOTIDE_TABLE, Population
from phydeme.formats.populations.phase import KNOWN_PHASE
from phydeme.formats.text.decoding import FilePath

MAX_COPY_COUNT = 20_000_000


def build_hapmap_loci(populations: Sequence[Population], file: FilePath) -> list[Locus]:
    """Return a single-site locus for each row of counts. Gene copies are named `<population>_<number>`."""
    sampled_populations = [
        (index, population) for index, population in enumerate(populations) if population.rows[0]
    ]
    names_by_population: list[list[str]] = [[] for _ in populations]
    loci = []
    total_copy_count = 0
    for lines in zip(*(population.rows[0] for _, population in sampled_populations), strict=True):
        position = bases = ""
        taxa: list[str] = []
        allele_counts: list[int] = []
        population_indices: list[int] = []
        for (population_index, population), line in zip(sampled_populations, lines, strict=True):
            assert isinstance(line, Line)
            row = HAPMAP_ROW.fullmatch(line.text)
            assert row
            position = position or row[1]
            copy_count = int(row[6])
            total_copy_count += copy_count
            if message := _find_row_error(row, position, total_copy_count):
                raise InputError(message, file=file, line=line.number)
            names = names_by_population[population_index]
            names += (f"{population.name}_{index + 1}" for index in range(len(names), copy_count))
            taxa += names[:copy_count]
            bases += row[2] + row[4]
            allele_counts += [int(row[3]), int(row[5])]
            population_indices += [population_index, population_index]
        masks = np.frombuffer(bases.encode().translate(NUCLEOTIDE_TABLE), np.uint8).repeat(allele_counts)
        loci.append(
            Locus(
                position,
                Alignment(tuple(taxa), masks[:, None]),
                np.array(population_indices, np.int32).repeat(allele_counts),
                SNP,
                unphased=KNOWN_PHASE,
            )
        )
    return loci


def _find_row_error(row: re.Match[str], expected_position: str, total_copy_count: int) -> str | None:
    """Return the error message for a match of `HAPMAP_ROW`, or None if `row` is valid."""
    first_count, second_count, copy_count = int(row[3]), int(row[5]), int(row[6])
    if first_count + second_count != copy_count:
        return f"the counts {first_count} and {second_count} do not add up to {copy_count}. Correct one."
    if row[1] != expected_position:
        return f"other populations have SNP {expected_position} here. Give all the same order."
    if 0 in (row[2] + row[4]).encode().translate(NUCLEOTIDE_TABLE):
        return "an allele must be A, C, G or T."
    if total_copy_count > MAX_COPY_COUNT:
        return f"more than {MAX_COPY_COUNT:,} copies in total exceeds the limit."
    return None
