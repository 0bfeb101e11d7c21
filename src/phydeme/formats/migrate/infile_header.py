"""The header of a MIGRATE infile: its data type, its counts, and the division of its rows into loci."""

import re
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from phydeme.config.reader_options import UNLINKED_SNP
from phydeme.data.loci import ALLOZYME, MICROSATELLITE, SEQUENCE, SNP
from phydeme.errors import InputError
from phydeme.formats.alignment.phylip import NAME_WIDTH, split_relaxed_row
from phydeme.formats.alignment.rows import count_sites, is_sequence
from phydeme.formats.text.decoding import FilePath, format_excerpt

MAX_LOCUS_COUNT = 1_000_000
MAX_POPULATION_COUNT = 1000  # before pooling
MARKERS_BY_LETTER = {"s": SEQUENCE, "f": SEQUENCE, "b": MICROSATELLITE, "m": MICROSATELLITE, "a": ALLOZYME}
MARKERS_BY_LETTER |= dict.fromkeys("nuh", SNP)
UNKNOWN_GENOTYPE_LETTER = "?"  # microsatellites or allozymes, to be inferred from the rows
HAPMAP_ROW = re.compile(r"\s*(\S+)\s+([A-Za-z?-])\s+(\d{1,18})\s+([A-Za-z?-])\s+(\d{1,18})\s+(\d{1,18})\s*")

_COUNTS_LINE = re.compile(r"\s*+([abfhmnsu]?)\s*+(\d{1,18})\s+(\d{1,18})(?!\d)\s*([^\w\s]?)", re.IGNORECASE)
_CONTENT_LINE = re.compile(r"^[ \t]*[^#\s].*", re.MULTILINE)
_OLD_SITES_LINE = re.compile(r"[\d\s]+")
_NEW_SITES_LINE = re.compile(r"\s*(\[\d[^\]]*\]\s*)?\(")
_LOCUS_SPEC = re.compile(r"\s*(?:\[(\d{1,18})\]\s*)?\(([^()]+)\)")
_BLOCK_SPEC = re.compile(r"(?:([^=]+)=)?([abhmnsu]?)(\d{1,18})", re.IGNORECASE)


class Line(NamedTuple):
    number: int
    text: str


class LocusField(NamedTuple):
    """The field of one locus in a row: one genotype, or linked blocks with the site counts in `blocks`."""

    letter: str
    blocks: tuple[int, ...] = (1,)
    name: str = ""

    @property
    def is_genotype(self) -> bool:
        return self.letter in "abm" + UNKNOWN_GENOTYPE_LETTER

    @property
    def site_count(self) -> int:
        return sum(self.blocks)


class Header(NamedTuple):
    """The loci of a region are consecutive fields of the same rows. HapMap counts have one row per locus."""

    population_count: int
    regions: list[list[LocusField]]
    line_count: int  # 2 with a line of site counts, else 1
    delimiter: str = ""
    is_hapmap: bool = False


def is_infile(text: str) -> bool:
    """Distinguish an infile from PHYLIP, which also starts with two numbers but has a data row next."""
    first_lines = [match[0] for match in islice(_CONTENT_LINE.finditer(text), 3)]
    counts = _COUNTS_LINE.match(first_lines[0]) if len(first_lines) == 3 else None
    if not counts:
        return False
    if _NEW_SITES_LINE.match(first_lines[1]):
        return True
    if _OLD_SITES_LINE.fullmatch(first_lines[1]):
        return first_lines[2].split()[0].isdecimal() or bool(counts[1] or counts[4])
    # Other markers have no line of site counts. A population name may consist of nucleotide symbols, but is
    # shorter than a data row.
    count_text, name = split_relaxed_row(first_lines[1])
    is_data_row = is_sequence(name) and count_sites(name) >= min(10, int(counts[3]))
    is_data_row &= count_sites(name) >= 10 or is_sequence(first_lines[2].split()[-1][-1])
    return count_text.isdecimal() and (bool(counts[1]) or not is_data_row)


def parse_header(lines: Sequence[Line], file: FilePath, marker: str | None, has_invariants: bool) -> Header:
    """Parse the first one or two `lines`. Without a type letter, `marker` selects SNPs or sequences.

    With `has_invariants`, a locus may have 0 SNPs if another locus of its region has at least one.
    """
    if not lines:
        raise InputError("the file is empty.", file=file, line=1)
    counts = _COUNTS_LINE.match(lines[0].text)
    if not counts or not int(counts[2]) or not int(counts[3]):
        raise InputError(
            f"an infile starts with the numbers of populations and loci, such as '2 10 title', and not with "
            f"{format_excerpt(lines[0].text)}. Start any text above them with '#'.",
            file=file,
            line=lines[0].number,
        )
    if len(lines) < 3:
        raise InputError("the file ends before its first population.", file=file, line=lines[-1].number)
    letter, delimiter = counts[1].lower(), counts[4]
    population_count, declared_locus_count = int(counts[2]), int(counts[3])
    if population_count > MAX_POPULATION_COUNT:
        raise InputError(
            f"more than {MAX_POPULATION_COUNT:,} populations exceeds the limit.",
            file=file,
            line=lines[0].number,
        )
    sites_line = lines[1]
    default_letter = letter or {SNP: "n", UNLINKED_SNP: "u"}.get(marker or "", "s")
    if _NEW_SITES_LINE.match(sites_line.text):
        regions = _parse_regions(sites_line, default_letter, file)
    elif (letter := letter or _infer_type_letter(lines)) and letter in "abmh" + UNKNOWN_GENOTYPE_LETTER:
        _check_locus_count(declared_locus_count, file, lines[0])
        regions = [[LocusField(letter)] * declared_locus_count]
        return Header(population_count, regions, 1, delimiter, letter == "h")
    elif _OLD_SITES_LINE.fullmatch(sites_line.text):
        regions = [[LocusField(default_letter, (int(token[:18]),))] for token in sites_line.text.split()]
    else:
        raise InputError(
            f"expected the sites of each locus, such as '500 300' or '(s500) (s300)', but found "
            f"{format_excerpt(sites_line.text)}.",
            file=file,
            line=sites_line.number,
        )
    fields = [field for region in regions for field in region]
    # MIGRATE counts each block of a linked locus; many files count the locus once.
    if declared_locus_count not in (len(fields), sum(len(field.blocks) for field in fields)):
        raise InputError(
            f"line {lines[0].number} declares {declared_locus_count} loci, but this line has the sites of "
            f"{len(fields)}. Correct one of them.",
            file=file,
            line=sites_line.number,
        )
    has_empty_locus = not all(
        field.site_count or (has_invariants and field.letter == "n") for field in fields
    )
    if has_empty_locus or not all(any(field.site_count for field in region) for region in regions):
        raise InputError("a locus has 0 sites. Remove it.", file=file, line=sites_line.number)
    return Header(population_count, regions, 2, delimiter)


def _infer_type_letter(lines: Sequence[Line]) -> str:
    """Return "" for sequences and SNPs. Other markers have no site counts, so line 3 is a data row."""
    second_line, third_line = lines[1].text, lines[2].text
    if any(HAPMAP_ROW.fullmatch(line.text) or re.match(r"rs\d+\s+\S/\S\s", line.text) for line in lines[2:4]):
        return "h"
    is_population_line = re.match(r"\s*\d+(\s|$)", third_line)
    has_allele_pair = re.search(r"\d[./,:]\d", third_line[NAME_WIDTH:])
    if _OLD_SITES_LINE.fullmatch(second_line) and (is_population_line or not has_allele_pair):
        return ""
    last_tokens = (line.text.split()[-1] for line in lines[2 : 4 if is_population_line else 3])
    has_bases = any(len(token) > NAME_WIDTH + 2 and is_sequence(token[NAME_WIDTH:]) for token in last_tokens)
    return UNKNOWN_GENOTYPE_LETTER if second_line.split()[0].isdecimal() and not has_bases else ""


def _check_locus_count(locus_count: int, file: FilePath, line: Line) -> None:
    if locus_count > MAX_LOCUS_COUNT:
        raise InputError(
            f"more than {MAX_LOCUS_COUNT:,} loci exceeds the limit.", file=file, line=line.number
        )


def _parse_regions(line: Line, default_letter: str, file: FilePath) -> list[list[LocusField]]:
    """Return the regions of a line such as `(s200 s800), (s500) [2](s600) (m1)`."""
    regions = []
    total_block_count = 0
    for region_text in line.text.strip(", \t").split(","):
        fields: list[LocusField] = []
        offset, end = 0, len(region_text.rstrip())
        while offset < end or not fields:
            locus_spec = _LOCUS_SPEC.match(region_text, offset)
            tokens = locus_spec[2].split() if locus_spec else []
            blocks = [block for token in tokens if (block := _BLOCK_SPEC.fullmatch(token))]
            if not locus_spec or not blocks or len(blocks) < len(tokens) or not int(locus_spec[1] or 1):
                raise InputError(
                    f"{format_excerpt(region_text[offset:])} is not a supported locus specification. Write "
                    "(s500), (s200 s300) for linked blocks, or [2](s600) to split 600 sites into 2 loci.",
                    file=file,
                    line=line.number,
                )
            letters = [block[2].lower() or default_letter for block in blocks]
            field = LocusField(letters[0], tuple(int(block[3]) for block in blocks), blocks[0][1] or "")
            part_count = int(locus_spec[1] or 1)
            total_block_count += part_count * len(blocks)
            _check_locus_count(total_block_count, file, line)
            part_length, remainder = divmod(field.site_count, part_count)
            has_mixed_markers = len({MARKERS_BY_LETTER[letter] for letter in letters}) > 1
            if has_mixed_markers or (field.is_genotype and part_length + remainder > 1):
                raise InputError(
                    f"{format_excerpt(locus_spec[0])} links a microsatellite or allozyme to another marker, "
                    "or SNPs to a sequence, which phydeme cannot model. Keep one of the linked markers.",
                    file=file,
                    line=line.number,
                )
            if part_count > 1:
                fields += [LocusField(field.letter, (part_length,))] * (part_count - 1)
                fields.append(LocusField(field.letter, (part_length + remainder,)))
            else:
                fields.append(field)
            offset = locus_spec.end()
        regions.append(fields)
    return regions
