"""Build population data from the mappings passed to the Python API."""

from collections.abc import Mapping

from phydeme.config.reader_options import DEFAULT_READER_OPTIONS, ReaderOptions
from phydeme.data.alignment import Alignment
from phydeme.data.loci import Loci
from phydeme.errors import InputError, locate_errors
from phydeme.formats.alignments import build_alignment_from_sequences
from phydeme.formats.loci import PopulationMapSource, build_loci_from_alignments

_USAGE_MESSAGE = "Give the data as {locus: {sample: sequence}}, and populations as {sample: population}."


def _build_alignment(locus_name: str, sequences: Mapping[str, str]) -> Alignment:
    with locate_errors(f"locus {locus_name!r}", None):
        if (
            not isinstance(locus_name, str)
            or not locus_name.isprintable()
            or not isinstance(sequences, Mapping)
        ):
            raise InputError(f"this is not a name with samples and their sequences. {_USAGE_MESSAGE}")
        if not sequences:
            raise InputError("it has no sequences. Remove the locus.")
        alignment = build_alignment_from_sequences(sequences, min_taxa=2)
        if alignment.data_types is not None:
            raise InputError("these are not DNA sequences. Give other markers in a file.")
        return alignment


def build_loci_from_sequences(
    loci: Mapping[str, Mapping[str, str]],
    populations: PopulationMapSource | None,
    options: ReaderOptions = DEFAULT_READER_OPTIONS,
) -> Loci:
    if not loci:
        raise InputError(f"there are no loci. {_USAGE_MESSAGE}")
    if populations is None:
        raise InputError(f"there are no populations. {_USAGE_MESSAGE}")
    alignments = {name: _build_alignment(name, sequences) for name, sequences in loci.items()}
    return build_loci_from_alignments(alignments, populations, options)
