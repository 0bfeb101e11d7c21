"""MIGRATE infiles of every marker type.

Both layouts are parsed as regions: in the old layout, each sequence locus is a region with separate rows, and
all genotype loci form one region.
"""

import re
from itertools import accumulate
from typing import cast

import numpy as np

from phydeme.config.reader_options import UNLINKED_SNP, ReaderOptions
from phydeme.data.alignment import Alignment
from phydeme.data.loci import SNP, DeclaredModel, Loci, Locus
from phydeme.errors import InputError
from phydeme.formats.alignment.rows import Row, encode_rows
from phydeme.formats.migrate.infile_genotypes import GenotypeCollector
from phydeme.formats.migrate.infile_hapmap import build_hapmap_loci
from phydeme.formats.migrate.infile_header import MARKERS_BY_LETTER, Header, Line, parse_header
from phydeme.formats.migrate.infile_invariants import BASE_COUNT_LINE, add_invariant_sites
from phydeme.formats.migrate.infile_phase_masks import PHASE_MASK_LINE, check_phase_masks
from phydeme.formats.migrate.infile_rows import NUCLEOTIDE_TABLE, GenotypeRow, Population, read_populations
from phydeme.formats.migrate.mutation_models import assign_models
from phydeme.formats.populations.alleles import Individual
from phydeme.formats.text.decoding import FilePath

_OLD_REPEAT_LINE = re.compile(r"\s*#M\s+\d[\s\d]*")


def parse_infile(text: str, file: FilePath, reader_options: ReaderOptions) -> Loci:
    lines, declared_models, repeat_line = [], [], None
    count_lines, mask_lines = [], []
    for line_number, line in enumerate(text.split("\n"), 1):
        prefix = line.lstrip()[:3]
        if prefix.startswith("#$"):
            declared_models.append(DeclaredModel(line.strip(), line_number))
        elif prefix.upper() == "#@M":
            repeat_line = Line(line_number, line)
        elif _OLD_REPEAT_LINE.fullmatch(line):
            repeat_line = Line(line_number, line.replace("#M", "#@M"))
        elif BASE_COUNT_LINE.match(line):
            count_lines.append(Line(line_number, line))
        elif PHASE_MASK_LINE.match(line):
            mask_lines.append(Line(line_number, line))
        elif prefix and prefix[0] != "#":
            lines.append(Line(line_number, line))
    has_invariants = bool(count_lines) or reader_options.total_sites is not None
    marker = reader_options.marker
    if (count_lines and marker != UNLINKED_SNP) or (has_invariants and marker is None):
        marker = SNP
    header = parse_header(lines, file, marker, has_invariants)
    populations = read_populations(lines, header, reader_options.name_length, file)
    genotypes = GenotypeCollector(header.delimiter, repeat_line, reader_options, file)
    if header.is_hapmap:
        loci = build_hapmap_loci(populations, file)
    else:
        loci = _build_loci(header, populations, genotypes, file, lines[1].number, "\t" in text)
    fields = [field for region in header.regions for field in region]
    unlinked_letters = "nu" if reader_options.marker == UNLINKED_SNP else "u"
    if has_invariants and any(field.letter in unlinked_letters for field in fields):
        raise InputError(
            "invariant sites (#*freq lines, snp-invariants or --total-sites) cannot be added to unlinked "
            "SNPs. Declare the loci with the type letter n.",
            file=file,
        )
    loci, notes = add_invariant_sites(loci, count_lines, reader_options, file)
    if mask_lines and reader_options.ploidy == 2:
        check_phase_masks(loci, mask_lines, file)
    block_counts = [len(field.blocks) for field in fields]
    loci, unsupported_models = assign_models(loci, block_counts, declared_models, reader_options)
    independent_loci: list[Locus] = []
    for locus, field in zip(loci, fields, strict=False):
        independent_loci += locus.split_sites() if field.letter in unlinked_letters else [locus]
    population_names = tuple(population.name for population in populations)
    return Loci(population_names, tuple(independent_loci), unsupported_models, (*genotypes.notes, *notes))


def _build_loci(
    header: Header,
    populations: list[Population],
    genotypes: GenotypeCollector,
    file: FilePath,
    sites_line_number: int,
    has_tabs: bool,
) -> list[Locus]:
    loci: dict[int, Locus] = {}
    locus_offset = 0
    for region_index, region in enumerate(header.regions):
        rows = cast(
            list[Row | GenotypeRow],
            [row for population in populations for row in population.rows[region_index]],
        )
        if len(rows) < 2 and not region[0].is_genotype:
            raise InputError(
                f"locus {locus_offset + 1} has fewer than 2 sequences, and so no genealogy. Remove it.",
                file=file,
                line=sites_line_number,
            )
        sample_names = tuple(row.name for row in rows)
        row_counts = [population.row_counts[region_index] for population in populations]
        population_indices = np.repeat(np.arange(len(row_counts), dtype=np.int32), row_counts)
        sequence_indices = [index for index, field in enumerate(region) if not field.is_genotype]
        if any(field.is_genotype for field in region):
            genotype_rows = cast(list[GenotypeRow], rows)
            individuals = [
                Individual(row.name, int(population_indices[row_index]), row.line_numbers[0])
                for row_index, row in enumerate(genotype_rows)
            ]
            for field_index, field in enumerate(region):
                if field.is_genotype:
                    cells = [row.cells[field_index] for row in genotype_rows]
                    genotypes.add_locus(locus_offset + field_index, field, individuals, cells)
            rows = [
                Row(row.name, [row.cells[index] for index in sequence_indices], ()) for row in genotype_rows
            ]
        if sequence_indices:
            masks = encode_rows(cast(list[Row], rows), file, table=NUCLEOTIDE_TABLE)
            end_offsets = accumulate(region[index].site_count for index in sequence_indices)
            for field_index, end in zip(sequence_indices, end_offsets, strict=True):
                field = region[field_index]
                locus_index = locus_offset + field_index
                loci[locus_index] = Locus(
                    field.name or f"locus{locus_index + 1}",
                    Alignment(sample_names, np.ascontiguousarray(masks[:, end - field.site_count : end])),
                    population_indices,
                    MARKERS_BY_LETTER[field.letter],
                    block_lengths=field.blocks if len(field.blocks) > 1 else (),
                )
        locus_offset += len(region)
    if has_tabs:
        genotypes.check_trailing_zeros()
    loci |= genotypes.build_loci(locus_offset)
    return [loci[index] for index in range(locus_offset)]
