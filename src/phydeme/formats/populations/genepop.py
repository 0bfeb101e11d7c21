"""Parse Genepop files of microsatellites, allozymes or SNPs."""

import re
from collections.abc import Sequence
from os.path import commonprefix

import numpy as np

from phydeme.config.reader_options import UNLINKED_SNP, ReaderOptions
from phydeme.data.loci import ALLOZYME, MICROSATELLITE, SNP, Alleles, Loci, Locus
from phydeme.errors import InputError
from phydeme.formats.populations.alleles import (
    GenotypeColumn,
    Individual,
    build_allele_locus,
    convert_to_repeat_counts,
    fit_repeat_length,
    has_fragment_lengths,
    parse_repeat_lengths_option,
)
from phydeme.formats.populations.genepop_snps import build_snp_loci, is_stacks_snp_export
from phydeme.formats.populations.missing_alleles import MISSING_TEXT
from phydeme.formats.text.decoding import FilePath, format_excerpt
from phydeme.text_formatting import format_name_list

_POP_LINE = re.compile(r"[ \t]*+pop\b([^,\n]*+)[, \t]*+", re.IGNORECASE)
_SIGNATURE = re.compile(
    rf"^{_POP_LINE.pattern}\n(?:[, \t]*+\n)*+[^,\n]*+,[\s,]*+\d++\b", re.IGNORECASE | re.MULTILINE
)
_SEMICOLON_POP_LINE = re.compile(r"^pop;", re.IGNORECASE | re.MULTILINE)
_QUOTED_NAME = re.compile(r'^"([^"\n]*+)"', re.MULTILINE)


def _normalize_spreadsheet_export(text: str) -> str:
    """A spreadsheet may delimit cells with semicolons, and quotes a name cell that contains the comma."""
    text = text.replace(";", ",") if ";" in text and _SEMICOLON_POP_LINE.search(text) else text
    return _QUOTED_NAME.sub(r"\1", text) if '"' in text else text


def is_genepop(text: str) -> bool:
    has_delimiter = "," in text or ";" in text
    if not has_delimiter or re.match(r"\s*>", text):
        return False
    return bool(_SIGNATURE.search(_normalize_spreadsheet_export(text)))


def parse_genepop(text: str, file: FilePath, options: ReaderOptions) -> Loci:
    """Parse a title, the locus names, and for each population `Pop` and rows like `name, 120124 0000`."""
    text = _normalize_spreadsheet_export(text)
    lines = list(enumerate(text.split("\n"), 1))
    body_start_index = _find_first_population(text)
    header = [line for _, line in lines[:body_start_index]]
    body = lines[body_start_index:]
    population_titles, columns = _parse_body(body, _parse_header(header, body), file)
    population_names = _infer_population_names(population_titles, columns[0].individuals)

    notes: list[str] = []
    is_stacks = is_stacks_snp_export(header, columns)
    has_allele_options = options.marker in (MICROSATELLITE, ALLOZYME) or options.repeat_lengths is not None
    if options.marker in (SNP, UNLINKED_SNP) or (is_stacks and not has_allele_options):
        is_linked = is_stacks and options.marker != UNLINKED_SNP
        notes.append("Genepop alleles are SNPs, with 01 to 04 as A, C, G and T.")
        if is_linked:
            notes.append("The SNPs of one Stacks locus are linked, and their phase is sampled.")
        loci = build_snp_loci(columns, is_linked, file)
    elif options.marker == ALLOZYME:
        loci = [build_allele_locus(column, ALLOZYME, file, notes) for column in columns]
    else:
        loci = [build_allele_locus(column, MICROSATELLITE, file, notes) for column in columns]
        if options.repeat_lengths is None:
            repeat_lengths = _infer_repeat_lengths(loci, file)
        else:
            repeat_lengths = parse_repeat_lengths_option(options.repeat_lengths, len(loci))
        loci, repeat_notes = convert_to_repeat_counts(loci, repeat_lengths)
        notes += repeat_notes
        if options.repeat_lengths is None:
            notes.append(
                "The repeat lengths were inferred from the alleles. Set others with --repeat-lengths."
            )
    return Loci(population_names, tuple(loci), (), tuple(notes))


def _find_first_population(text: str) -> int:
    """Return the index of the first `Pop` line. A locus named like `Pop-1` has no sample row below it."""
    match = _SIGNATURE.search(text, 1)
    header = text[: match.start()].split("\n")[:-1] if match else []
    # An earlier line that is exactly `Pop` starts a population without samples.
    empty_population_indices = (
        index for index, line in enumerate(header) if index and line.strip(", \t").lower() == "pop"
    )
    return next(empty_population_indices, len(header))


def _parse_header(header: Sequence[str], body: Sequence[tuple[int, str]]) -> list[str]:
    """Return the locus names.

    The title is either a leading empty line or comment, or the first line after those. The genotype count of
    the first sample row selects between these interpretations.
    """
    content = [line for line in header if line.strip(", \t")[:1] not in ("", "#")]
    genotype_counts = (len(line.partition(",")[2].replace(",", " ").split()) for _, line in body)
    genotype_count = next(filter(None, genotype_counts), 0)
    candidates = [_split_locus_names(content[1:])]
    if any(line.startswith("#") for line in header):
        candidates.append(_split_locus_names(content))
    for locus_names in candidates:
        if len(locus_names) == genotype_count:
            return locus_names
    return _split_locus_names(header[1:])


def _split_locus_names(lines: Sequence[str]) -> list[str]:
    return [name.strip() for line in lines for name in re.split("[,\t]", line) if name.strip()]


def _parse_body(
    body: Sequence[tuple[int, str]], locus_names: list[str], file: FilePath
) -> tuple[list[str], list[GenotypeColumn]]:
    """Return the text after each `Pop`, and one column per locus. `body` has line numbers and lines."""
    population_titles: list[str] = []
    individuals: list[Individual] = []
    rows: list[list[str]] = []
    for line_number, line in body:
        name, comma, genotype_text = line.partition(",")
        if (pop_match := _POP_LINE.fullmatch(line)) and not (comma and pop_match[1].strip()):
            population_titles.append(" ".join(pop_match[1].split()))
        elif comma and line.strip(", \t"):
            sample_name = name.strip() or f"row{line_number}"
            individuals.append(Individual(sample_name, len(population_titles) - 1, line_number))
            rows.append(genotype_text.replace(",", " ").split())
        elif rows and len(rows[-1]) < len(locus_names):
            rows[-1] += line.replace(",", " ").split()
        elif line.strip(", \t"):
            raise InputError(
                f"expected 'Pop', or a name, a comma and genotypes, but found {format_excerpt(line)}.",
                file=file,
                line=line_number,
            )
    if not locus_names or not rows:
        raise InputError(
            "a Genepop file has a title, then the names of its loci, then 'Pop'.", file=file, line=1
        )
    for individual, row in zip(individuals, rows, strict=True):
        if len(row) != len(locus_names):
            raise InputError(
                f"sample {individual.name!r} has {len(row)} genotypes, but the file names {len(locus_names)} "
                f"loci below its one line of title: {format_name_list(locus_names)}. Write zeros for a "
                "missing genotype.",
                file=file,
                line=individual.line,
            )
    columns = [
        GenotypeColumn(locus_name, individuals, _parse_genotypes(locus_name, cells, individuals, file))
        for locus_name, cells in zip(locus_names, zip(*rows, strict=True), strict=True)
    ]
    return population_titles, columns


def _parse_genotypes(
    locus_name: str, cells: Sequence[str], individuals: Sequence[Individual], file: FilePath
) -> list[list[str]]:
    """A cell of two or three digits is one allele, and a longer cell is two. Zeros are missing data."""
    cells = ["0" if MISSING_TEXT.fullmatch(cell) or not cell.strip("?") else cell for cell in cells]
    cell_lengths = sorted(len(cell) for cell in cells if cell.strip("0"))
    median_length = cell_lengths[len(cell_lengths) // 2] if cell_lengths else 4
    digit_count = 3 if median_length % 3 == 0 else 2
    for cell, individual in zip(cells, individuals, strict=True):
        if cell.strip("0") and not (cell.isdecimal() and len(cell) in (digit_count, 2 * digit_count)):
            raise InputError(
                f"sample {individual.name!r} has {format_excerpt(cell)} at {locus_name}. The alleles of a "
                "locus must all have two digits, or all three. A spreadsheet may have dropped leading zeros.",
                file=file,
                line=individual.line,
            )
    return [
        [label for label in (cell[:digit_count], cell[digit_count:]) if label.strip("0")] for cell in cells
    ]


def _infer_repeat_lengths(loci: Sequence[Locus], file: FilePath) -> list[int]:
    """Raise InputError unless the alleles are fragment lengths and each polymorphic locus has a clear fit."""
    fits = [fit_repeat_length(locus) for locus in loci]
    ambiguous_names = []
    for locus, fit in zip(loci, fits, strict=True):
        assert isinstance(locus.alignment, Alleles)
        allele_count = len(np.unique(locus.alignment.values))
        # A few alleles spaced by 4 or 6 bases are also consistent with a divisor of that repeat length.
        min_allele_count = 6 if fit.length in (4, 6) else 3
        if allele_count > 1 and (fit.length == 1 or allele_count < min_allele_count):
            ambiguous_names.append(locus.name)
    if not has_fragment_lengths(fits, loci):
        raise InputError(
            "the file does not specify its marker type. Pass --repeat-lengths 1 for counts of repeats, the "
            "bases in each locus' repeat (such as --repeat-lengths 2,4,3) for fragment lengths, --marker "
            "unlinked-snp for SNPs, or --marker allozyme for unordered labels.",
            file=file,
        )
    if ambiguous_names:
        raise InputError(
            "the alleles are fragment lengths, but they do not determine the length of the repeat at "
            f"{format_name_list(ambiguous_names)}. Check and pass --repeat-lengths "
            f"{','.join(str(fit.length) for fit in fits[:200])}.",
            file=file,
        )
    return [fit.length for fit in fits]


def _infer_population_names(titles: list[str], individuals: Sequence[Individual]) -> tuple[str, ...]:
    """Use the text after `Pop`, or the samples' common prefix. Use numbers if any is empty or duplicated."""
    names_by_population: list[list[str]] = [[] for _ in titles]
    for individual in individuals:
        names_by_population[individual.population_index].append(individual.name)
    population_names = []
    for title, sample_names in zip(titles, names_by_population, strict=True):
        prefix = commonprefix(sample_names)  # noqa: RUF071 (these are not paths)
        if len(set(sample_names)) > 1 or len(sample_names) == 1:
            prefix = prefix.rstrip("0123456789").rstrip(" _.-")
        population_names.append(title or prefix)
    if all(population_names) and len(set(population_names)) == len(population_names):
        return tuple(population_names)
    return tuple(f"pop{number}" for number in range(1, len(titles) + 1))
