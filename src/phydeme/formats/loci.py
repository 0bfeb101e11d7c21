"""Read population data: MIGRATE infiles, Genepop files, and alignments or VCF files with a population map."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from phydeme.config.reader_options import DEFAULT_READER_OPTIONS, UNLINKED_SNP, ReaderOptions
from phydeme.data.alignment import Alignment
from phydeme.data.loci import SEQUENCE, SNP, Loci, Locus
from phydeme.errors import InputError, locate_errors
from phydeme.formats.alignment.multilocus import MultilocusFile, parse_multilocus
from phydeme.formats.alignment.rows import create_unsupported_data_error
from phydeme.formats.alignments import is_alignment, parse_alignment
from phydeme.formats.migrate.infile import parse_infile
from phydeme.formats.migrate.infile_header import is_infile
from phydeme.formats.migrate.parmfile_settings import is_parmfile
from phydeme.formats.populations.genepop import is_genepop, parse_genepop
from phydeme.formats.populations.locus_files import Source, get_stem, list_data_files, remove_copies
from phydeme.formats.populations.phase import KNOWN_PHASE
from phydeme.formats.populations.population_map import PopulationMap, read_population_map
from phydeme.formats.populations.sample_preparation import prepare_samples
from phydeme.formats.text.decoding import FilePath, read_text
from phydeme.formats.text.text_preprocessing import preprocess_text
from phydeme.formats.unsupported_formats import refuse_unsupported_format
from phydeme.formats.vcf.reader import read_vcf, read_vcf_samples
from phydeme.formats.vcf.records import is_vcf
from phydeme.text_formatting import format_name_list, normalize_name

PopulationMapSource = FilePath | Mapping[str, str]

_MISSING_MAP_MESSAGE = "files need --populations, a table of sample and population."


class _GenepopLoci(Loci):
    """Genepop's population names are inferred, so a population map may reassign the samples."""


def read_loci(
    paths: Sequence[FilePath],
    populations: PopulationMapSource | None,
    options: ReaderOptions = DEFAULT_READER_OPTIONS,
) -> Loci:
    """Read the loci in the order of `paths`. The files of a directory are read in natural sort order."""
    auxiliary_files = [
        Path(source)
        for source in (populations, options.dates, options.regions)
        if source is not None and not isinstance(source, Mapping)
    ]
    files, backup_notes = list_data_files(paths, auxiliary_files)
    sources, copy_notes = remove_copies(
        {file: _read_file(file, populations is not None, options) for file in files}
    )
    files = list(sources)
    if not any(isinstance(source, Path) for source in sources.values()):
        _refuse_vcf_options(options)
    has_only_infiles = all(type(source) is Loci for source in sources.values())
    if not has_only_infiles:
        _refuse_total_sites(options)
    population_map = None
    if populations is not None:
        if has_only_infiles:
            raise InputError("a MIGRATE infile defines its populations. Omit --populations.", file=files[0])
        population_map = read_population_map(populations, *_list_samples(list(sources.values())), options)
    datasets = [
        _convert_source(sources[file], file, name, population_map, options)
        for file, name in zip(files, _derive_locus_names(files), strict=True)
    ]
    with locate_errors(paths[0], None):
        data = _merge_datasets(datasets, files)
        return prepare_samples(replace(data, notes=(*backup_notes, *copy_notes, *data.notes)), options)


def build_loci_from_alignments(
    alignments: Mapping[str, Alignment], populations: PopulationMapSource, options: ReaderOptions
) -> Loci:
    _refuse_vcf_options(options)
    _refuse_total_sites(options)
    samples = dict.fromkeys(name for alignment in alignments.values() for name in alignment.taxa)
    population_map = read_population_map(populations, samples, (), options)
    loci = _build_loci(alignments, population_map, options)
    return prepare_samples(_collect_loci(loci, population_map, options, ()), options)


def _list_samples(sources: Sequence[Source]) -> tuple[list[str], list[str]]:
    """Return the samples that are required in the population map, and those that are optional."""
    required_samples: list[str] = []
    optional_samples: list[str] = []
    for source in sources:
        if isinstance(source, Alignment):
            required_samples += source.taxa
        elif isinstance(source, MultilocusFile):
            required_samples += (name for alignment in source.alignments.values() for name in alignment.taxa)
        elif isinstance(source, Path):
            optional_samples += read_vcf_samples(source)
        elif isinstance(source, _GenepopLoci):
            optional_samples += sorted(_get_sample_names(source))
    return list(dict.fromkeys(required_samples)), list(dict.fromkeys(optional_samples))


def _convert_source(
    source: Source, file: Path, name: str, population_map: PopulationMap | None, options: ReaderOptions
) -> Loci:
    if isinstance(source, Loci):
        if population_map and isinstance(source, _GenepopLoci):
            return _regroup_genepop(source, population_map, file)
        return source
    assert population_map
    notes: Sequence[str] = ()
    if isinstance(source, Path):
        loci, notes = read_vcf(source, population_map, options)
    elif isinstance(source, MultilocusFile):
        loci = _build_loci(source.alignments, population_map, options)
        notes = source.notes
        if source.has_gene_copy_rows:
            loci = [replace(locus, unphased=KNOWN_PHASE) for locus in loci]
    else:
        loci = _build_loci({name: source}, population_map, options)
    return _collect_loci(loci, population_map, options, notes)


def _read_file(file: Path, has_map: bool, options: ReaderOptions) -> Source:
    """Return the parsed file, or the path of a VCF file, which is parsed after the population map."""
    if is_vcf(file):
        if not has_map:
            raise InputError(f"VCF {_MISSING_MAP_MESSAGE}", file=file)
        return file
    text = read_text(file)
    if is_genepop(text):
        return _GenepopLoci(**vars(parse_genepop(text, file, options)))
    refuse_unsupported_format(text, file)
    text = preprocess_text(text)
    if is_parmfile(text) and not is_alignment(text):
        raise InputError("this is a MIGRATE parmfile. Give it to `phydeme run`.", file=file)
    if is_infile(text) or not (has_map or is_alignment(text)):
        return parse_infile(text, file, options)
    if not has_map:
        raise InputError(f"alignment {_MISSING_MAP_MESSAGE}", file=file)
    source = parse_multilocus(text, file) or parse_alignment(text, file, min_taxa=2)
    alignments = [source] if isinstance(source, Alignment) else source.alignments.values()
    for alignment in alignments:
        if alignment.data_types is not None:
            raise create_unsupported_data_error(
                " and ".join(data_type.label for data_type in alignment.group_sites_by_data_type()),
                file,
                None,
            )
    return source


def _refuse_vcf_options(options: ReaderOptions) -> None:
    for name in ("regions", "window", "window_step", "absent_sites", "locus_length"):
        if getattr(options, name) is not None:
            raise InputError(
                f"--{name.replace('_', '-')} is for VCF files, and there is none. Omit the option."
            )


def _refuse_total_sites(options: ReaderOptions) -> None:
    if options.total_sites is not None:
        raise InputError("--total-sites is for MIGRATE infiles only. Omit the option.")


def _get_sample_names(data: Loci) -> set[str]:
    return {name for locus in data.loci for name in locus.alignment.taxa}


def _build_loci(
    alignments: Mapping[str, Alignment], population_map: PopulationMap, options: ReaderOptions
) -> list[Locus]:
    marker = SNP if options.marker in (SNP, UNLINKED_SNP) else SEQUENCE
    loci = [
        Locus(name, alignment, np.zeros(len(alignment.taxa), np.int32), marker)
        for name, alignment in alignments.items()
    ]
    return _assign_populations(loci, population_map)


def _assign_populations(loci: Sequence[Locus], population_map: PopulationMap) -> list[Locus]:
    """Drop the rows of samples of unknown origin, and the loci that have no other row."""
    assigned_loci = []
    for locus in loci:
        population_indices = np.array(
            [population_map.population_indices.get(name, -1) for name in locus.alignment.taxa], np.int32
        )
        assigned_locus = replace(locus, populations=population_indices)
        if (population_indices >= 0).all():
            assigned_loci.append(assigned_locus)
        elif (population_indices >= 0).any():
            assigned_loci.append(assigned_locus.select_rows(np.flatnonzero(population_indices >= 0)))
    return assigned_loci


def _collect_loci(
    loci: Sequence[Locus], population_map: PopulationMap, options: ReaderOptions, notes: Sequence[str]
) -> Loci:
    if options.marker == UNLINKED_SNP:
        loci = [site for locus in loci for site in locus.split_sites()]
    dated_loci = tuple(_assign_ages(locus, population_map) for locus in loci)
    return Loci(population_map.populations, dated_loci, (), (*population_map.notes, *notes))


def _assign_ages(locus: Locus, population_map: PopulationMap) -> Locus:
    if population_map.ages is None:
        return locus
    return replace(locus, ages=np.array([population_map.ages[name] for name in locus.alignment.taxa]))


def _regroup_genepop(data: Loci, population_map: PopulationMap, file: Path) -> Loci:
    """Reassign the samples by `population_map`. Return `data` unchanged if the map has none of them."""
    samples = _get_sample_names(data)
    missing_samples = sorted(samples - population_map.population_indices.keys() - population_map.unassigned)
    if len(missing_samples) == len(samples):
        return data
    if missing_samples:
        raise InputError(
            f"the population map lacks {format_name_list(list(map(repr, missing_samples)))}. "
            "Give every sample a row.",
            file=file,
        )
    loci = _assign_populations(data.loci, population_map)
    return _collect_loci(loci, population_map, DEFAULT_READER_OPTIONS, data.notes)


def _merge_datasets(datasets: list[Loci], files: list[Path]) -> Loci:
    """Merge by population name. One file must declare all populations, so that misspellings are detected."""
    reference_index = max(range(len(datasets)), key=lambda index: len(datasets[index].populations))
    populations = datasets[reference_index].populations
    indices_by_name = {normalize_name(name): index for index, name in enumerate(populations)}
    indices_by_name |= {name: index for index, name in enumerate(populations)}
    locus_name_counts = Counter(
        name for dataset in datasets for name in {locus.name for locus in dataset.loci}
    )
    loci = []
    for dataset, file in zip(datasets, files, strict=True):
        population_indices = [
            indices_by_name.get(name, indices_by_name.get(normalize_name(name), -1))
            for name in dataset.populations
        ]
        if -1 in population_indices:
            raise InputError(
                f"its population {dataset.populations[population_indices.index(-1)]!r} is not among those of "
                f"{files[reference_index]} ({format_name_list(list(populations))}). Use the same spelling, "
                "and declare every population in one file.",
                file=file,
            )
        for locus in dataset.loci:
            name = f"{file.name}:{locus.name}" if locus_name_counts[locus.name] > 1 else locus.name
            row_populations = np.array(population_indices, np.int32)[locus.populations]
            loci.append(replace(locus, name=name, populations=row_populations))
    has_ages = [locus.ages is not None for locus in loci]
    if any(has_ages) and not all(has_ages):
        raise InputError("the population map cannot date a file that defines its populations. Use --dates.")
    models = tuple(model for dataset in datasets for model in dataset.declared_models)
    notes = tuple(dict.fromkeys(note for dataset in datasets for note in dataset.notes))
    return Loci(populations, tuple(loci), models, notes)


def _derive_locus_names(files: list[Path]) -> list[str]:
    """Return the file stems, or the full paths if the stems are not unique."""
    stems = [get_stem(file) for file in files]
    return stems if len(set(stems)) == len(stems) else [str(file) for file in files]
