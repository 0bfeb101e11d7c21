"""Formatting of population data as MIGRATE's infile and date file."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from phydeme.data.alignment import Alignment
from phydeme.data.loci import ALLOZYME, MICROSATELLITE, SEQUENCE, SNP, Alleles, Loci, Locus
from phydeme.formats.alignment.phylip import NAME_WIDTH
from phydeme.formats.alignment.rows import format_sequences


def format_infile(data: Loci) -> str:
    """Return an infile, in the old layout (which every MIGRATE version reads) if all loci have one type.

    Rows are grouped by population. Sequences are written in their stored phase. If a locus has repeat counts
    below 1, all its counts are shifted so that the minimum is 1.
    """
    letters = [_get_type_letter(locus) for locus in data.loci]
    cells_by_locus = [_format_cells(locus) for locus in data.loci]
    counts_text = f"{len(data.populations)} {len(data.loci)}"
    has_mixed_types = len(set(letters)) > 1
    if not has_mixed_types and letters[0] in "abm":
        should_omit_letter = all(
            locus.marker == MICROSATELLITE and locus.model is None for locus in data.loci
        )
        prefix = "" if should_omit_letter else letters[0] + " "
        lines = [f"{prefix}{counts_text} . {data.loci[0].marker}s"]
        for population_index, population in enumerate(data.populations):
            rows = _format_genotype_rows(data.loci, cells_by_locus, population_index)
            lines += [f"{len(rows)} {population}", *rows]
        return "\n".join(lines) + "\n"

    site_counts = [
        locus.alignment.site_count if isinstance(locus.alignment, Alignment) else 1 for locus in data.loci
    ]
    if has_mixed_types:
        locus_specs = (f"({letter}{count})" for letter, count in zip(letters, site_counts, strict=True))
        lines = [f"{counts_text} markers", ", ".join(locus_specs)]
    else:
        lines = [
            f"n {counts_text} SNPs" if letters[0] == "n" else f"{counts_text} sequences",
            " ".join(map(str, site_counts)),
        ]
    for population_index, population in enumerate(data.populations):
        indices_by_locus = [np.flatnonzero(locus.populations == population_index) for locus in data.loci]
        lines.append(" ".join([*(str(len(row_indices)) for row_indices in indices_by_locus), population]))
        for locus, cells, row_indices in zip(data.loci, cells_by_locus, indices_by_locus, strict=True):
            lines += (_format_row(locus.alignment.taxa[index], cells[index]) for index in row_indices)
    return "\n".join(lines) + "\n"


def _format_row(name: str, data: str) -> str:
    return (name + "\t" if len(name) > NAME_WIDTH else name.ljust(NAME_WIDTH)) + data


def _get_type_letter(locus: Locus) -> str:
    letters = {
        SEQUENCE: "s",
        SNP: "n",
        ALLOZYME: "a",
        MICROSATELLITE: "b" if locus.model == "brownian" else "m",
    }
    return letters[locus.marker]


def _format_cells(locus: Locus) -> list[str]:
    if not isinstance(locus.alignment, Alleles):
        return format_sequences(locus.alignment)
    values = locus.alignment.values
    return [str(value) for value in (values + 1 - values.min(initial=1)).tolist()]


def _format_genotype_rows(
    loci: Sequence[Locus], cells_by_locus: list[list[str]], population_index: int
) -> list[str]:
    """Return one row per pair of gene copies with the same name. An unpaired copy is padded with `?`."""
    genotypes_by_row: dict[tuple[str, int], list[list[str]]] = {}
    for locus_index, (locus, cells) in enumerate(zip(loci, cells_by_locus, strict=True)):
        copy_counts: Counter[str] = Counter()
        for copy_index in np.flatnonzero(locus.populations == population_index).tolist():
            name = locus.alignment.taxa[copy_index]
            pair_index, allele_index = divmod(copy_counts[name], 2)
            if (name, pair_index) not in genotypes_by_row:
                genotypes_by_row[name, pair_index] = [["?", "?"] for _ in loci]
            genotypes_by_row[name, pair_index][locus_index][allele_index] = cells[copy_index]
            copy_counts[name] += 1
    # Extending a name of exactly NAME_WIDTH characters makes `_format_row` put a tab before the first allele.
    return [
        _format_row(name + " " if len(name) == NAME_WIDTH else name, " ".join(map(".".join, genotypes)))
        for (name, _), genotypes in genotypes_by_row.items()
    ]


def format_dates(data: Loci) -> str:
    """Return MIGRATE's date file, with ages counted backward. A sample has the same age at all loci."""
    ages_by_population: list[dict[str, float]] = [{} for _ in data.populations]
    for locus in data.loci:
        assert locus.ages is not None
        for population_index, name, age in zip(
            locus.populations, locus.alignment.taxa, locus.ages.tolist(), strict=True
        ):
            ages_by_population[population_index][name] = age
    lines = [f"B {len(data.populations)} {len(data.loci)} ages"]
    for population, ages in zip(data.populations, ages_by_population, strict=True):
        lines += [
            f"{len(ages)} {population}",
            *(_format_row(name, f" {age!r}") for name, age in ages.items()),
        ]
    return "\n".join(lines) + "\n"
