"""Microsatellites and allozymes in a MIGRATE infile."""

import re
from collections.abc import Sequence
from dataclasses import replace

from phydeme.config.reader_options import ReaderOptions
from phydeme.data.loci import ALLOZYME, MICROSATELLITE, Locus
from phydeme.errors import InputError
from phydeme.formats.migrate.infile_header import MARKERS_BY_LETTER, Line, LocusField
from phydeme.formats.populations.alleles import (
    GenotypeColumn,
    Individual,
    build_allele_locus,
    convert_to_repeat_counts,
    fit_repeat_length,
    has_fragment_lengths,
    parse_repeat_lengths_option,
)
from phydeme.formats.text.decoding import FilePath, format_excerpt
from phydeme.text_formatting import format_name_list

_MODELS_BY_LETTER = {"b": "brownian", "m": "stepwise"}
_DELIMITERS = "/|.,:"


class GenotypeCollector:
    """Collects the genotype loci of a file, since the delimiter and marker are inferred from all of them."""

    def __init__(
        self, delimiter: str, repeat_line: Line | None, reader_options: ReaderOptions, file: FilePath
    ):
        self._declared_delimiter = delimiter
        self._repeat_line = repeat_line
        self._reader_options = reader_options
        self._file = file
        self._columns: dict[int, tuple[LocusField, Sequence[Individual], Sequence[str]]] = {}
        self.notes: list[str] = []

    def add_locus(
        self, locus_index: int, field: LocusField, individuals: Sequence[Individual], cells: Sequence[str]
    ) -> None:
        self._columns[locus_index] = field, individuals, cells

    def check_trailing_zeros(self) -> None:
        """Raise InputError if a spreadsheet parsed genotypes as numbers, and so saved 18.20 as 18.2."""
        columns = [
            (individuals, [re.fullmatch(r"(\d{1,4})\.(\d{1,4})", cell) for cell in cells])
            for field, individuals, cells in self._columns.values()
            if field.letter != "a" and self._reader_options.marker != ALLOZYME
        ]
        if any(pair and pair[2].endswith("0") for _, pairs in columns for pair in pairs):
            return
        for individuals, pairs in columns:
            first_alleles = [int(pair[1]) for pair in pairs if pair and int(pair[1])] or [0]
            min_allele, max_allele = min(first_alleles), max(first_alleles)
            for individual, pair in zip(individuals, pairs, strict=True):
                if not pair or pair[2][0] == "0":
                    continue
                allele = int(pair[2])
                if 4 * allele < min_allele and any(
                    min_allele / 2 <= allele * scale <= 2 * max_allele for scale in (10, 100)
                ):
                    raise InputError(
                        f"sample {individual.name!r} has the allele {allele}, where others have {min_allele} "
                        "or more: a spreadsheet seems to have dropped its last zeros. Format the cells as "
                        f"text, or write 0{allele} if the value is correct.",
                        file=self._file,
                        line=individual.line,
                    )

    def build_loci(self, total_locus_count: int) -> dict[int, Locus]:
        """Return the genotype loci by their indices among the file's `total_locus_count` loci."""
        unique_cells = {cell for _, _, cells in self._columns.values() for cell in cells}
        symbols = set("".join(unique_cells)) - {"?"}
        delimiter = next(
            (symbol for symbol in self._declared_delimiter + _DELIMITERS if symbol in symbols), ""
        )
        has_type_letters = all(field.letter in MARKERS_BY_LETTER for field, _, _ in self._columns.values())
        default_marker = "" if has_type_letters else self._infer_marker(unique_cells, delimiter)
        loci = {}
        haploid_names, homozygote_names = [], []
        for locus_index, (field, individuals, cells) in self._columns.items():
            marker = MARKERS_BY_LETTER.get(field.letter, default_marker)
            name = field.name or f"locus{locus_index + 1}"
            alleles = {cell: self._split_genotype(cell, delimiter, marker) for cell in set(cells)}
            if invalid_cells := [cell for cell, labels in alleles.items() if len(labels) > 2 or "" in labels]:
                row_index = min(map(cells.index, invalid_cells))
                raise InputError(
                    f"sample {individuals[row_index].name!r} has {format_excerpt(cells[row_index])} at "
                    f"{name}, which is not one or two alleles. Write 16.19, or 16.? if one is missing, and "
                    "declare the delimiter on the first line.",
                    file=self._file,
                    line=individuals[row_index].line,
                )
            has_single_allele = any(len(labels) == 1 and labels[0].strip("?0") for labels in alleles.values())
            has_allele_pair = any(len(labels) == 2 and labels[1].strip("?") for labels in alleles.values())
            if has_allele_pair and self._reader_options.ploidy != 1:
                alleles = {cell: labels * (2 // len(labels)) for cell, labels in alleles.items()}
                if has_single_allele:
                    homozygote_names.append(name)
            elif has_single_allele:
                haploid_names.append(name)
            copies = {
                cell: [label for label in labels if label.strip("?")] for cell, labels in alleles.items()
            }
            locus = build_allele_locus(
                GenotypeColumn(name, individuals, [copies[cell] for cell in cells]),
                marker,
                self._file,
                self.notes,
            )
            loci[locus_index] = replace(locus, model=_MODELS_BY_LETTER.get(field.letter))
        if haploid_names:
            self.notes.append(
                f"An allele that stands alone is one haploid copy at {format_name_list(haploid_names)}."
            )
        if homozygote_names:
            self.notes.append(
                f"An allele that stands alone is a homozygote at {format_name_list(homozygote_names)}, as in "
                "MIGRATE. For one copy, write ? as the other."
            )
        microsatellites = {index: locus for index, locus in loci.items() if locus.marker == MICROSATELLITE}
        return loci | self._convert_to_repeat_counts(microsatellites, total_locus_count)

    @staticmethod
    def _split_genotype(cell: str, delimiter: str, marker: str) -> list[str]:
        """Return the alleles of `cell`. Without a `delimiter`, each character of an allozyme is an allele."""
        if delimiter:
            return cell.split(delimiter)
        return list(cell) if marker == ALLOZYME else [cell]

    def _infer_marker(self, cells: set[str], delimiter: str) -> str:
        if self._reader_options.marker in (MICROSATELLITE, ALLOZYME):
            return self._reader_options.marker
        if self._repeat_line or self._reader_options.repeat_lengths is not None:
            return MICROSATELLITE
        alphabetic_count = sum(any(map(str.isalpha, cell)) for cell in cells)
        alphanumeric_count = sum(any(map(str.isalnum, cell)) for cell in cells)
        if 2 * alphabetic_count > alphanumeric_count:
            return ALLOZYME
        if delimiter:
            self.notes.append(
                "The alleles are taken as microsatellites. If they are labels, pass --marker allozyme."
            )
            return MICROSATELLITE
        raise InputError(
            "numbers without a delimiter can be haploid microsatellites, or pairs of allozymes. Pass "
            "--marker microsatellite or --marker allozyme, or start the first line with m or a.",
            file=self._file,
        )

    def _convert_to_repeat_counts(self, loci: dict[int, Locus], total_locus_count: int) -> dict[int, Locus]:
        """Return the microsatellite `loci` with their alleles as repeat counts."""
        if not loci:
            return {}
        if self._reader_options.repeat_lengths is not None:
            repeat_lengths = parse_repeat_lengths_option(self._reader_options.repeat_lengths, len(loci))
        elif self._repeat_line:
            repeat_lengths = self._parse_repeat_lengths(self._repeat_line, list(loci), total_locus_count)
        else:
            repeat_fits = [fit_repeat_length(locus) for locus in loci.values()]
            if has_fragment_lengths(repeat_fits, list(loci.values())):
                inferred_lengths = format_name_list([str(fit.length) for fit in repeat_fits], 20)
                raise InputError(
                    "without a #@M line the alleles are counts of repeats, but they look like fragment "
                    f"lengths, with repeats of {inferred_lengths} bases. Give those on a #@M line or with "
                    "--repeat-lengths, or give 1 there for counts.",
                    file=self._file,
                )
            return loci
        converted_loci, notes = convert_to_repeat_counts(list(loci.values()), repeat_lengths)
        self.notes += notes
        return dict(zip(loci, converted_loci, strict=True))

    def _parse_repeat_lengths(
        self, line: Line, locus_indices: list[int], total_locus_count: int
    ) -> list[int]:
        """Parse a `#@M` line. As in MIGRATE, its last length also applies to all later loci."""
        tokens = re.findall(r"[^\s,;]+", line.text.strip()[3:])
        has_valid_lengths = all(re.fullmatch(r"0*[1-9]\d{0,2}", token) for token in tokens)
        if not 0 < len(tokens) <= total_locus_count or not has_valid_lengths:
            raise InputError(
                f"#@M takes the length of a repeat, in bases, for each of the {total_locus_count} loci, and "
                f"not {format_excerpt(line.text)}.",
                file=self._file,
                line=line.number,
            )
        token_indices = range(len(locus_indices)) if len(tokens) == len(locus_indices) else locus_indices
        return [int(tokens[min(index, len(tokens) - 1)]) for index in token_indices]
