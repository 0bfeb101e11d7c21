"""Translation of MIGRATE's mutation models, such as `F84 2.0`, into the syntax of --model."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np

from phydeme.config.reader_options import ReaderOptions, is_number, parse_numbers
from phydeme.data.alignment import Alignment
from phydeme.data.loci import ALLOZYME, MICROSATELLITE, SEQUENCE, SNP, DeclaredModel, Locus
from phydeme.errors import InputError

INFINITE_ALLELES = ""  # the only allozyme model, so it needs no name
# The --model family and its parameter count, by the first letter of the name, as in MIGRATE.
_FAMILIES = {"J": ("JC", 0), "K": ("K80", 1), "H": ("HKY", 1), "T": ("TN93", 2), "F": ("F84", 1)}


def assign_models(
    loci: Sequence[Locus],
    block_counts: Sequence[int],
    declarations: Sequence[DeclaredModel],
    reader_options: ReaderOptions,
) -> tuple[list[Locus], tuple[DeclaredModel, ...]]:
    """Return `loci` with the models of the `#$ block scaling model values` lines, and the unsupported lines.

    A locus has one model, so its linked blocks must agree. The default is `reader_options.migrate_model`.
    """
    frequencies = {
        SEQUENCE: _parse_frequencies(reader_options),
        SNP: get_snp_frequencies(loci, reader_options),
    }
    total_block_count = sum(block_counts)
    declarations_by_block = {}
    unsupported_declarations = []
    for declaration in declarations:
        tokens = declaration.text[2:].split()
        has_block_number = bool(tokens) and tokens[0].isdecimal() and len(tokens[0]) < 10
        if has_block_number and 1 <= int(tokens[0]) <= total_block_count:
            declarations_by_block[int(tokens[0])] = declaration
        else:
            unsupported_declarations.append(declaration)
    updated_loci: list[Locus] = []
    default_specs = (reader_options.migrate_model or "").split(";")
    version = reader_options.migrate_version
    for locus, block_count, last_block in zip(loci, block_counts, accumulate(block_counts), strict=False):
        block_numbers = range(last_block - block_count + 1, last_block + 1)
        locus_declarations = [declarations_by_block.get(number) for number in block_numbers]
        default_model = None
        if reader_options.migrate_model and locus.marker in frequencies:
            tokens = default_specs[min(len(updated_loci), len(default_specs) - 1)].split()
            default_model = _translate_model(tokens, locus, frequencies[locus.marker], version)
            if default_model is None:
                raise InputError(
                    f"--migrate-model {reader_options.migrate_model}: write JC, K2P 2, F81, F84 2, HKY 2 or "
                    "TN 2 3."
                )
        models = {
            _translate_model(declaration.text[2:].split()[2:], locus, frequencies.get(locus.marker), version)
            if declaration
            else default_model
            for declaration in locus_declarations
        }
        if len(models) > 1 or None in models:
            unsupported_declarations += filter(None, locus_declarations)
            updated_loci.append(locus)
        else:
            updated_loci.append(replace(locus, model=models.pop() or None))
    return updated_loci, tuple(
        sorted(unsupported_declarations, key=lambda declaration: declaration.line_number)
    )


def get_snp_frequencies(loci: Sequence[Locus], reader_options: ReaderOptions) -> list[float]:
    """Return --migrate-frequencies, or else the base frequencies pooled over all SNP loci."""
    alignments = [
        locus.alignment for locus in loci if locus.marker == SNP and isinstance(locus.alignment, Alignment)
    ]
    return _parse_frequencies(reader_options) or _compute_base_frequencies(alignments)


def _parse_frequencies(reader_options: ReaderOptions) -> list[float] | None:
    if reader_options.migrate_frequencies is None:
        return None
    values = parse_numbers("--migrate-frequencies", reader_options.migrate_frequencies)
    if len(values) != 4 or not (min(values) > 0 and abs(sum(values) - 1) <= 0.02):
        raise InputError("the frequencies of A, C, G and T must be positive, and sum to 1.")
    return [value / sum(values) for value in values]


def _translate_model(
    tokens: Sequence[str], locus: Locus, frequencies: Sequence[float] | None, version: int | None
) -> str | None:
    """Return the --model value, or None if the model is unsupported or invalid for `locus.marker`.

    Without `frequencies`, the empirical frequencies of `locus` apply.
    """
    name = tokens[0].upper() if tokens else " "
    if locus.marker == MICROSATELLITE:
        return {"S": "stepwise", "B": "brownian"}.get(name[0])
    if locus.marker == ALLOZYME:
        return INFINITE_ALLELES if name[0] == "I" else None
    if name[0] not in _FAMILIES:
        return None
    family, parameter_count = ("F81", 0) if name == "F81" else _FAMILIES[name[0]]
    try:
        values = [float(token) for token in tokens[1 : 1 + parameter_count]]
        if family == "TN93":  # a third value is the transversion rate
            transversion_rate = float(tokens[3]) if tokens[3:] and is_number(tokens[3]) else 0
            values = [value / (transversion_rate or 1) for value in (values + values)[:2]]
    except ValueError:
        return None
    if len(values) != parameter_count or not all(0 < value < math.inf for value in values):
        return None
    if family == "F84" and version != 6:  # MIGRATE 6 interprets the value as kappa
        assert isinstance(locus.alignment, Alignment)
        frequencies = frequencies or _compute_base_frequencies([locus.alignment])
        kappa = _compute_f84_kappa(values[0], frequencies)
        family, values = ("F84", [kappa]) if kappa > 1e-9 else ("F81", [])
    frequency_suffix = "" if family in ("JC", "K80") else "+F" + _format_parameters(frequencies or ())
    return family + _format_parameters(values) + frequency_suffix


def _compute_base_frequencies(alignments: Sequence[Alignment]) -> list[float]:
    """Count as +F does: ignore ambiguous bases, and give an absent base a pseudocount of 0.5."""
    counts = sum(
        (np.bincount(alignment.masks.ravel(), minlength=16)[[1, 2, 4, 8]] for alignment in alignments),
        np.zeros(4),
    )
    positive_counts = np.maximum(counts, 0.5)
    return list(positive_counts / positive_counts.sum())


def _compute_f84_kappa(ratio: float, frequencies: Sequence[float]) -> float:
    """Convert `ratio`, the expected number of transitions per transversion. Its minimum is that of F81."""
    a, c, g, t = frequencies
    return (ratio * (a + g) * (c + t) - a * g - c * t) / (a * g / (a + g) + c * t / (c + t))


def _format_parameters(values: Sequence[float]) -> str:
    return "{" + ",".join(f"{value:.6g}" for value in values) + "}" if len(values) else ""
