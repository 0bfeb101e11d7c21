"""Parse sample ages from MIGRATE's date files and from table cells."""

import re
from collections.abc import Iterator
from dataclasses import replace
from datetime import date

import numpy as np

from phydeme.config.reader_options import ReaderOptions
from phydeme.data.loci import Loci, Locus
from phydeme.errors import InputError
from phydeme.formats.alignment.phylip import split_relaxed_row, split_strict_row
from phydeme.formats.text.decoding import FilePath, format_excerpt, list_content_lines
from phydeme.formats.text.text_preprocessing import read_preprocessed_text
from phydeme.text_formatting import format_name_list

# Does not match 1,500, whose comma can be a decimal or a thousands separator.
_NUMBER = re.compile(r"[-+]?(\d++\.?\d*+|\.\d++|\d++,(\d\d?|\d{4,}))([eE](\+?\d\d?|-\d{1,3}))?")
_CALENDAR_DATE = re.compile(r"(\d{4})[-/](\d\d?)[-/](\d\d?)([ T]00:00(:00)?)?")


def parse_time(text: str, is_calendar: bool, file: FilePath, line_number: int | None) -> float:
    """Parse a non-negative age or, if `is_calendar`, a year or a calendar date as a decimal year."""
    if _NUMBER.fullmatch(text) and len(text) < 100:
        value = float(text.replace(",", "."))
        if is_calendar or value >= 0:
            return value
    if is_calendar and (match := _CALENDAR_DATE.fullmatch(text)):
        try:
            day = date(int(match[1]), int(match[2]), int(match[3]))
            return day.year + (day.timetuple().tm_yday - 1) / date(day.year, 12, 31).timetuple().tm_yday
        except ValueError:
            pass
    if is_calendar:
        explanation = "is not a date. Give every sample a year, such as 2019.5, or a day, such as 2019-06-30."
    else:
        explanation = "is not an age. Give every sample a number such as 0 or 1500."
    raise InputError(f"{format_excerpt(text)} {explanation}", file=file, line=line_number)


def apply_date_file(data: Loci, file: FilePath, options: ReaderOptions) -> Loci:
    """Return `data` with the ages in `file`. As in MIGRATE, the youngest sample has age 0."""
    sample_keys = dict.fromkeys(key for locus in data.loci for key in _list_sample_keys(locus))
    sample_names = {name for _, name in sample_keys}
    times_by_name, is_forward = _read_date_file(file, sample_names, data.populations, options.name_length)
    times = {}
    for population_index, name in sample_keys:
        times_by_population = times_by_name.get(name, {})
        if population_index in times_by_population:
            times[population_index, name] = times_by_population[population_index]
        elif len(set(times_by_population.values())) == 1:
            times[population_index, name] = next(iter(times_by_population.values()))
    if undated_names := [repr(name) for index, name in sample_keys if (index, name) not in times]:
        raise InputError(
            f"there is no date for {format_name_list(undated_names)}. Give every sample a row, with its name "
            "as in the data.",
            file=file,
        )
    origin = max(times.values()) if is_forward else min(times.values())
    ages = {key: abs(time - origin) for key, time in times.items()}
    notes = []
    if is_forward:
        notes.append("The date file counts forward, since its first line starts with F.")
    elif origin:
        notes.append(f"As in MIGRATE, all times count from the youngest sample, whose date is {origin:g}.")
    loci = (
        replace(locus, ages=np.array([ages[key] for key in _list_sample_keys(locus)])) for locus in data.loci
    )
    return replace(data, loci=tuple(loci), notes=(*data.notes, *notes))


def _list_sample_keys(locus: Locus) -> list[tuple[int, str]]:
    """Return the population index and the name of each row."""
    return list(zip(locus.populations.tolist(), locus.alignment.taxa, strict=True))


def _read_date_file(
    file: FilePath, sample_names: set[str], population_names: tuple[str, ...], name_length: int
) -> tuple[dict[str, dict[int, float]], bool]:
    """Return the times by sample name and population index, and whether they increase toward the present.

    The file has a title, then a header line for each population followed by rows of name and date. Time runs
    backward unless the title starts with F.
    """
    lines = list_content_lines(read_preprocessed_text(file))
    is_forward = bool(lines and re.match(r"\s*(F|f(orward)?\b)", lines[0][1]))
    times_by_name: dict[str, dict[int, float]] = {}
    population_index = 0
    has_rows = False
    for line_number, line in lines:
        candidates = [
            (name, text.strip())
            for name, text in _generate_row_splits(line, name_length)
            if name in sample_names
        ]
        candidates.sort(key=lambda candidate: not _NUMBER.fullmatch(candidate[1]))
        if not candidates or (candidates[0][0].isdecimal() and not _NUMBER.fullmatch(candidates[0][1])):
            first_token, *name_tokens = line.split()
            population_name = " ".join(name_tokens)
            if population_name in population_names:
                population_index = population_names.index(population_name)
            elif has_rows and first_token.isdecimal():
                population_index += 1
            if first_token.isdecimal():
                has_rows = False
            continue
        name, text = candidates[0]
        has_rows = True
        if line_number == lines[0][0]:  # the file has no title
            is_forward = False
        time = parse_time(text, is_forward, file, line_number)
        if times_by_name.setdefault(name, {}).setdefault(population_index, time) != time:
            raise InputError(
                f"sample {name!r} has two dates. Give each sample a unique name.", file=file, line=line_number
            )
    return times_by_name, is_forward


def _generate_row_splits(line: str, name_length: int) -> Iterator[tuple[str, str]]:
    """Yield each possible split of `line` into a name and a date."""
    yield split_relaxed_row(line)
    yield split_strict_row(line, name_length)
    name, _, last_token = line.strip().rpartition(" ")
    yield name.strip(), last_token


def parse_date_file_values(text: str) -> list[float]:
    """Return the dates if `text` has the layout of a multilocus infile with one number per row, else []."""
    rows = [line.split() for _, line in list_content_lines(text)]
    if not rows or not re.match(r"[BF]? ?\d+ (?!1\b)\d+\b(?! ?[./])", " ".join(rows[0])):
        return []
    dates = []
    remaining_row_count = 0
    for tokens in rows[1:]:
        if not remaining_row_count and re.fullmatch(r"\d{1,9}", tokens[0]):
            remaining_row_count = int(tokens[0])
        elif remaining_row_count and len(tokens) == 2 and _NUMBER.fullmatch(tokens[1]):
            dates.append(float(tokens[1].replace(",", ".")))
            remaining_row_count -= 1
        else:
            return []
    return dates
