"""The body of a MIGRATE infile: for each population, a line of row counts followed by the rows."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import NamedTuple

from phydeme.data.alignment import ANY_NUCLEOTIDE
from phydeme.errors import InputError
from phydeme.formats.alignment.phylip import split_relaxed_row, split_strict_row
from phydeme.formats.alignment.rows import Row, build_mask_table, count_sites, encode_rows, is_sequence
from phydeme.formats.migrate.infile_header import HAPMAP_ROW, MAX_POPULATION_COUNT, Header, Line, LocusField
from phydeme.formats.text.decoding import FilePath, format_excerpt

NUCLEOTIDE_TABLE = build_mask_table({"O": ANY_NUCLEOTIDE})  # MIGRATE allows O for a deletion
_COUNT = re.compile(r"\d{1,18}")
_NUMERIC_GENOTYPE = re.compile(r"(\d{1,4}|\?+)([^\w\s?](\d{1,4}|\?+))*")


class GenotypeRow(NamedTuple):
    """A row that contains genotypes, split into one cell per locus. It spans `line_numbers`."""

    name: str
    cells: list[str]
    line_numbers: list[int]


@dataclass
class Population:
    """`rows` is indexed by region. A nucleotide row is a `Row`, and a HapMap row is a `Line`."""

    name: str
    line_number: int
    row_counts: list[int]
    rows: list[list[Row | GenotypeRow | Line]]


def read_populations(lines: list[Line], header: Header, name_length: int, file: FilePath) -> list[Population]:
    reader = _RowReader(lines, header, name_length, file)
    populations: dict[str, Population] = {}
    while not reader.is_finished and len(populations) <= MAX_POPULATION_COUNT:
        population = reader.read_population_line(len(populations) + 1)
        if population.name in populations:
            raise InputError(
                f"a second population is named {population.name!r}. Give each population a unique name.",
                file=file,
                line=population.line_number,
            )
        populations[population.name] = population
        reader.read_population_rows(population)
    if len(populations) != header.population_count:
        raise InputError(
            f"the header declares {header.population_count} populations, but the file has "
            f"{len(populations) if reader.is_finished else 'more'}. Correct the header.",
            file=file,
            line=lines[0].number,
        )
    if not any(rows for population in populations.values() for rows in population.rows):
        raise InputError("no population has a sample.", file=file, line=lines[0].number)
    return list(populations.values())


def _split_into_cells(tokens: list[str], region: list[LocusField]) -> list[str] | None:
    """Return one cell per locus, or None unless `tokens` match `region` exactly.

    Whitespace separates genotypes, and is ignored between nucleotides.
    """
    stack = tokens[::-1]
    cells = []
    for field in region:
        remaining_count = field.site_count
        parts = []
        while stack and remaining_count > 0:
            parts.append(stack.pop())
            remaining_count -= 1 if field.is_genotype else len(parts[-1])
        if remaining_count < 0:
            stack.append(parts[-1][remaining_count:])
            parts[-1] = parts[-1][:remaining_count]
        cells.append("".join(parts))
        if remaining_count > 0 or not (field.is_genotype or is_sequence(cells[-1], NUCLEOTIDE_TABLE)):
            return None
    return None if stack else cells


class _RowReader:
    """Reads population lines and rows sequentially from the lines below the header."""

    def __init__(self, lines: list[Line], header: Header, name_length: int, file: FilePath):
        self._lines = lines
        self._header = header
        self._file = file
        self._line_index = header.line_count
        self._genotype_counts = [sum(field.is_genotype for field in region) for region in header.regions]
        self._site_counts = [sum(field.site_count for field in region) for region in header.regions]
        self._has_genotypes = any(self._genotype_counts)
        self._split_strict = partial(split_strict_row, name_width=name_length)
        self._name_splitters: list[Callable[[str], tuple[str, str]]] = [split_relaxed_row, self._split_strict]

    @property
    def is_finished(self) -> bool:
        return self._line_index == len(self._lines)

    @property
    def _current_line(self) -> Line:
        return self._lines[self._line_index]

    def read_population_line(self, ordinal: int) -> Population:
        """Read a line with the row counts (one, or one per region) and the population name."""
        line = self._current_line
        region_count = len(self._site_counts)
        tokens = list(takewhile(lambda token: token != "#", line.text.split()))
        row_counts = [int(token) for token in takewhile(_COUNT.fullmatch, tokens[:region_count])]
        if len(row_counts) == len(tokens) == 2 and region_count > 2:
            row_counts.pop()  # the second number is the population name
        if len(row_counts) not in (1, region_count):
            raise InputError(
                f"expected a population's number of rows (one, or one for each of {region_count} loci "
                f"or regions) and its name, but found {format_excerpt(line.text)}.",
                file=self._file,
                line=line.number,
            )
        self._line_index += 1
        name = " ".join(tokens[len(row_counts) :]) or f"pop{ordinal}"
        return Population(name, line.number, row_counts * (region_count // len(row_counts)), [])

    def read_population_rows(self, population: Population) -> None:
        """Append the rows of each region to `population.rows`."""
        if self._header.is_hapmap:
            population.rows.append(self._read_hapmap_rows(population))
            return
        for region_index, row_count in enumerate(population.row_counts):
            population.rows.append([])
            has_genotypes = self._genotype_counts[region_index] > 0
            parse_row = self._parse_genotype_row if has_genotypes else self._parse_sequence_row
            for _ in range(row_count):
                row = None if self.is_finished else parse_row(region_index)
                if row is None:
                    if self.is_finished or self._is_at_population_line():
                        actual_count = sum(map(len, population.rows))
                        raise self._create_row_count_error(population, f"only {actual_count} follow")
                    raise self._create_row_length_error(population, region_index)
                population.rows[-1].append(row)
                self._line_index += len(row.line_numbers)
        if not self.is_finished and not self._is_at_population_line():
            line = self._current_line
            raise self._create_row_count_error(
                population, f"line {line.number} holds more: {format_excerpt(line.text)}"
            )

    def _read_hapmap_rows(self, population: Population) -> list[Row | GenotypeRow | Line]:
        start_index = self._line_index
        while not self.is_finished and HAPMAP_ROW.fullmatch(self._current_line.text):
            self._line_index += 1
        row_count = self._line_index - start_index
        is_unsampled = row_count == 0 and population.row_counts[0] == 0
        if row_count == self._site_counts[0] or is_unsampled:
            return list(self._lines[start_index : self._line_index])
        if not self.is_finished and (len(self._current_line.text.split()) > 4 or not row_count):
            line = self._current_line
            raise InputError(
                "expected a SNP's position, allele, count, allele, count and total, but found "
                f"{format_excerpt(line.text)}. HapMap's rows of genotypes are not read: give counts, or a "
                "VCF file.",
                file=self._file,
                line=line.number,
            )
        raise InputError(
            f"the header declares {self._site_counts[0]} SNPs, but population {population.name!r} has "
            f"{row_count}. Give every population a row for every SNP.",
            file=self._file,
            line=population.line_number,
        )

    def _is_at_population_line(self) -> bool:
        """A sample row may also start with a number, as its name, but genotypes or a sequence follow it."""
        first_token, remainder = split_relaxed_row(self._current_line.text)
        if not _COUNT.fullmatch(first_token):
            return False
        tokens = remainder.split()
        has_only_genotypes = bool(tokens) and all(map(_NUMERIC_GENOTYPE.fullmatch, tokens))
        if self._has_genotypes and has_only_genotypes and not remainder.isdecimal():
            return all(map(str.isdecimal, tokens))
        return not (count_sites(remainder) > 20 and is_sequence(remainder, NUCLEOTIDE_TABLE))

    def _parse_genotype_row(self, region_index: int) -> GenotypeRow | None:
        """Return the next row, if a name ending at whitespace or at `name_length` leaves one cell per locus.

        If both splitters match, prefer the most recent unique match, since a file follows one convention.
        """
        region = self._header.regions[region_index]
        line = self._current_line
        candidates = {}
        for split_name in self._name_splitters:
            name, data = split_name(line.text)
            tokens = data.split()
            line_numbers = [line.number]
            while True:
                has_enough_tokens = len(tokens) >= self._genotype_counts[region_index]
                cells = _split_into_cells(tokens, region) if has_enough_tokens else None
                is_short = cells is None and len(tokens) < self._site_counts[region_index]
                if not is_short or not self._is_continuation_line(len(line_numbers)):
                    break
                line_number, text = self._lines[self._line_index + len(line_numbers)]
                tokens += text.split()
                line_numbers.append(line_number)
            if cells is not None:
                candidates[split_name] = GenotypeRow(name, cells, line_numbers)
        numeric_candidates = {
            split_name: row
            for split_name, row in candidates.items()
            if _NUMERIC_GENOTYPE.fullmatch(row.cells[0])
        }
        candidates = numeric_candidates or candidates
        if len(candidates) == 1 and self._name_splitters[0] not in candidates:
            self._name_splitters.reverse()
        return next(iter(candidates.values()), None)

    def _is_continuation_line(self, line_offset: int) -> bool:
        """Return whether the line at `line_offset` from the current line has only genotypes, and no name."""
        if self._line_index + line_offset == len(self._lines):
            return False
        tokens = self._lines[self._line_index + line_offset].text.split()
        return all(_NUMERIC_GENOTYPE.fullmatch(token) and not token.isdecimal() for token in tokens)

    def _parse_sequence_row(self, region_index: int) -> Row | None:
        """Return the next row, if a name ending at `name_length` or whitespace leaves the region's sites."""
        site_count = self._site_counts[region_index]
        candidates = [
            row
            for row in self._list_candidate_rows(site_count)
            if row.site_count == site_count and is_sequence(row.fragments[0], NUCLEOTIDE_TABLE)
        ]
        return min(candidates, key=lambda row: len(row.line_numbers), default=None)

    def _list_candidate_rows(self, site_count: int) -> list[Row]:
        text = self._current_line.text
        return [
            self._join_continuation_lines(*split_name(text), site_count)
            for split_name in (self._split_strict, split_relaxed_row)
        ]

    def _join_continuation_lines(self, name: str, data: str, site_count: int) -> Row:
        """Return a row of `data`, extended by sequence-only lines up to `site_count` sites."""
        fragments = [data]
        line_numbers = [self._current_line.number]
        length = count_sites(data)
        while length < site_count and self._line_index + len(fragments) < len(self._lines):
            line_number, text = self._lines[self._line_index + len(fragments)]
            length += count_sites(text)
            if not is_sequence(text, NUCLEOTIDE_TABLE) or (length > site_count and len(text.split()) > 1):
                break  # the row is too short, and `text` starts the next row
            fragments.append(text)
            line_numbers.append(line_number)
        return Row(name, fragments, line_numbers)

    def _create_row_count_error(self, population: Population, mismatch: str) -> InputError:
        return InputError(
            f"population {population.name!r} declares {sum(population.row_counts)} rows over all loci, but "
            f"{mismatch}. Correct its count.",
            file=self._file,
            line=population.line_number,
        )

    def _create_row_length_error(self, population: Population, region_index: int) -> InputError:
        region = self._header.regions[region_index]
        site_count = self._site_counts[region_index]
        line = self._current_line
        declaration = f"line {self._lines[self._header.line_count - 1].number} declares"
        if self._genotype_counts[region_index]:
            name, data = self._name_splitters[0](line.text)
            entry_count = len(data.split())
            mismatch = (
                f"has {entry_count} entries, which do not fit the {len(region)} loci that {declaration}"
            )
        else:
            row = min(
                self._list_candidate_rows(site_count),
                key=lambda row: (
                    row.site_count != site_count,
                    not is_sequence(row.fragments[0], NUCLEOTIDE_TABLE),
                    abs(row.site_count - site_count),
                ),
            )
            encode_rows([row], self._file, table=NUCLEOTIDE_TABLE)  # raises on an invalid character
            name = row.name
            mismatch = f"has {row.site_count} sites, but {declaration} {site_count}"
            # If whitespace separates the loci, the token lengths identify the locus with the wrong length.
            lengths = [len(token) for token in " ".join(row.fragments).split()]
            if len(region) > 1 and len(lengths) == len(region):
                index = next(
                    index for index, field in enumerate(region) if field.site_count != lengths[index]
                )
                mismatch += (
                    f": its locus {index + 1} has {lengths[index]} instead of {region[index].site_count}"
                )
        return InputError(
            f"sample {name!r} {mismatch}. Correct the row, that line, or the counts of population "
            f"{population.name!r} on line {population.line_number}.",
            file=self._file,
            line=line.number,
        )
