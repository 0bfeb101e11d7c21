"""Assign samples to populations, and optionally ages, from a table or a mapping."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from phydeme.config.reader_options import DEFAULT_READER_OPTIONS, ReaderOptions
from phydeme.errors import InputError
from phydeme.formats.populations.dates import parse_time
from phydeme.formats.populations.population_table import MapEntry, read_population_table
from phydeme.formats.populations.unknown_origin import find_unknown_labels
from phydeme.formats.text.decoding import FilePath
from phydeme.text_formatting import format_name_list, normalize_name

_UNSAMPLED_PLACEHOLDER = re.compile(r"-+")
_MAX_YEAR = 2500


@dataclass(frozen=True)
class PopulationMap:
    """`population_indices[sample]` is an index into `populations`, which are in table order."""

    populations: tuple[str, ...]
    population_indices: dict[str, int]
    ages: dict[str, float] | None = None
    notes: tuple[str, ...] = ()
    unassigned: frozenset[str] = frozenset()  # samples of unknown origin, absent from `population_indices`


def read_population_map(
    source: FilePath | Mapping[str, str],
    required_samples: Collection[str],
    optional_samples: Collection[str] = (),
    options: ReaderOptions = DEFAULT_READER_OPTIONS,
) -> PopulationMap:
    """Look up each sample in `source` under the aliases from `_list_aliases`.

    Entries for other samples are ignored. A dash as the sample name declares an unsampled population.
    """
    if isinstance(source, Mapping):
        entries = [MapEntry(str(sample), str(population), None) for sample, population in source.items()]
        return _build_map(entries, _resolve_aliases(entries, required_samples, optional_samples, None), None)
    aliases = {alias for sample in (*required_samples, *optional_samples) for alias in _list_aliases(sample)}
    entries, time_headings = read_population_table(source, aliases)
    keys_by_sample = _resolve_aliases(entries, required_samples, optional_samples, source)
    population_map = _build_map(entries, keys_by_sample, source)
    if not time_headings or options.dates is not None:
        return population_map
    # The column often contains an animal's age or a field season's year, so tip dating requires an option.
    if options.date_unit is None and options.clock_prior is None:
        note = f"The map's column {time_headings[0]!r} dates the samples only with --date-unit."
        return replace(population_map, notes=(*population_map.notes, note))
    if len(time_headings) > 1:
        raise InputError(
            f"both {time_headings[0]!r} and {time_headings[1]!r} could date the samples. Remove one column.",
            file=source,
        )
    keys_by_sample = {
        sample: key for sample, key in keys_by_sample.items() if sample in population_map.population_indices
    }
    ages = _parse_ages(entries, keys_by_sample, time_headings[0], options.date_unit, source)
    return replace(population_map, ages=ages)


def _parse_ages(
    entries: list[MapEntry], keys_by_sample: dict[str, str], heading: str, unit: str | None, file: FilePath
) -> dict[str, float]:
    """Return each sample's age. Calendar dates are converted to years before the latest date."""
    is_calendar = not re.search(r"age|bp", heading, re.IGNORECASE)
    if is_calendar and unit not in (None, "years"):
        raise InputError(
            f"the column {heading!r} holds years, not {unit}. Name a column of ages 'age'.", file=file
        )
    required_keys = set(keys_by_sample.values())
    times: dict[str, float] = {}
    for entry in entries:
        if entry.sample in required_keys:
            time = parse_time(entry.time_text, is_calendar, file, entry.line_number)
            if is_calendar and time > _MAX_YEAR:
                raise InputError(
                    f"{entry.time_text} is not a year. If it is a spreadsheet's serial date, write it in the "
                    "format 2019-06-30.",
                    file=file,
                    line=entry.line_number,
                )
            if times.setdefault(entry.sample, time) != time:
                raise InputError(
                    f"sample {entry.sample!r} has two dates. Keep one row.", file=file, line=entry.line_number
                )
    latest_time = max(times.values())
    return {
        sample: latest_time - times[key] if is_calendar else times[key]
        for sample, key in keys_by_sample.items()
    }


def _list_aliases(sample: str) -> list[str]:
    """Return the full name, its first token, and the individual's tag in BPP's `sequence^tag`."""
    first_token = (sample.split() or [sample])[0]
    return [sample, first_token, first_token.rpartition("^")[2] or first_token]


def _resolve_aliases(
    entries: list[MapEntry],
    required_samples: Collection[str],
    optional_samples: Collection[str],
    file: FilePath | None,
) -> dict[str, str]:
    """Map each sample that has an entry to its name in `entries`."""
    entry_names = {entry.sample for entry in entries}
    keys_by_sample = {
        sample: next((alias for alias in _list_aliases(sample) if alias in entry_names), sample)
        for sample in (*required_samples, *optional_samples)
    }
    unused_names = {
        normalize_name(name): name for name in entry_names - {*keys_by_sample, *keys_by_sample.values()}
    }
    for sample, key in keys_by_sample.items():
        # Without this check, a misspelled optional sample would be excluded.
        if key not in entry_names and (similar_name := unused_names.get(normalize_name(sample))):
            raise InputError(
                f"{similar_name!r} is spelled {sample!r} in the data. Use the same spelling.", file=file
            )
    missing_names = [repr(sample) for sample in required_samples if keys_by_sample[sample] not in entry_names]
    if missing_names:
        raise InputError(
            f"the population map lacks {format_name_list(missing_names)}. "
            "Give every sample a row, with its name spelled as in the alignment.",
            file=file,
        )
    return {sample: key for sample, key in keys_by_sample.items() if key in entry_names}


def _build_map(
    entries: list[MapEntry], keys_by_sample: dict[str, str], file: FilePath | None
) -> PopulationMap:
    required_keys = set(keys_by_sample.values())
    spellings: dict[str, str] = {}
    populations_by_key: dict[str, str] = {}
    entries = [entry._replace(population=" ".join(entry.population.split())) for entry in entries]
    used_entries = [
        entry
        for entry in entries
        if entry.sample in required_keys or _UNSAMPLED_PLACEHOLDER.fullmatch(entry.sample)
    ]
    if empty_entry := next((entry for entry in used_entries if not entry.population), None):
        raise InputError(
            f"sample {empty_entry.sample!r} has no population. Assign one, or write ? to exclude the sample.",
            file=file,
            line=empty_entry.line_number,
        )
    unknown_labels = find_unknown_labels(Counter(entry.population for entry in used_entries), file)
    for key, population, line_number, _ in used_entries:
        if population in unknown_labels:
            continue
        if (first_spelling := spellings.setdefault(population.casefold(), population)) != population:
            raise InputError(
                f"populations {first_spelling!r} and {population!r} differ only in letter case. "
                "Use the same spelling, or rename one.",
                file=file,
                line=line_number,
            )
        if key in required_keys and populations_by_key.setdefault(key, population) != population:
            raise InputError(
                f"sample {key!r} is in both {populations_by_key[key]!r} and {population!r}. Keep one row.",
                file=file,
                line=line_number,
            )
    indices_by_population = {population: index for index, population in enumerate(spellings.values())}
    populations = tuple(indices_by_population)
    population_indices = {
        sample: indices_by_population[populations_by_key[key]]
        for sample, key in keys_by_sample.items()
        if key in populations_by_key
    }
    unassigned = [sample for sample in keys_by_sample if sample not in population_indices]
    if not unassigned:
        return PopulationMap(populations, population_indices)
    labels = format_name_list(sorted(unknown_labels))
    if not population_indices:
        raise InputError(f"every sample has an unknown population ({labels}). Assign them.", file=file)
    note = (
        f"Samples of unknown origin ({labels} in the population map) are "
        f"excluded: {format_name_list(unassigned)}."
    )
    return PopulationMap(populations, population_indices, notes=(note,), unassigned=frozenset(unassigned))
