"""Translation of a MIGRATE parmfile into the options of `phydeme demes`."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phydeme.config.reader_options import UNLINKED_SNP, ReaderOptions
from phydeme.data.loci import MICROSATELLITE, SEQUENCE, SNP, Loci
from phydeme.errors import InputError
from phydeme.formats.migrate.infile import parse_infile
from phydeme.formats.migrate.parmfile_settings import Setting, Settings
from phydeme.formats.migrate.parmfile_structure import StructureParser
from phydeme.formats.migrate.parmfile_time import parse_dates, parse_skyline
from phydeme.formats.text.decoding import format_excerpt, read_text
from phydeme.formats.text.text_preprocessing import read_preprocessed_text
from phydeme.text_formatting import format_name_list

MAX_LAGUERRE_CATEGORY_COUNT = 9  # as in MIGRATE
_MARKERS = {"A": "allozyme", "B": MICROSATELLITE, "M": MICROSATELLITE, "N": SNP, "H": SNP, "U": UNLINKED_SNP}
_MARKERS |= {"S": SEQUENCE, "F": SEQUENCE, "*": SEQUENCE, "@": SEQUENCE}
_MODELS = {"J": "JC", "K": "K2P", "D": "F81", "F": "F84", "H": "HKY", "T": "TN"}
Options = dict[str, Any]


def parse_parmfile(text: str, file: Path) -> Options:
    """Return the options of a parmfile. Its infile is read too, since most settings depend on the data."""
    settings = Settings(text, file)
    options, data = _read_data(settings)
    has_sequences = any(locus.marker in (SEQUENCE, SNP) for locus in data.loci)
    structure = StructureParser(settings, data.populations, has_sequences)
    options |= structure.parse_options() | _parse_locus_scales(settings, len(data.loci), structure.rate_prior)
    if has_sequences:
        options |= _parse_sequence_model(settings)
    options |= parse_skyline(settings, structure) | parse_dates(settings) | _parse_run_options(settings)
    if settings.is_version_6:
        settings.notes.append("The parmfile is read with the meanings of MIGRATE 6.1.")
    if options.get("prior_only"):
        options |= {"evidence": False}
    settings.notes.append(
        "The parmfile's chain lengths, proposals and temperatures give way to phydeme's tuning and stop "
        "rule (--ess)."
    )
    options |= {"out": f"{file.name}.phydeme", "notes": tuple(settings.notes)}
    return {name: value for name, value in options.items() if value is not None}


def _read_data(settings: Settings) -> tuple[Options, Loci]:
    """Return the reader options and the loci. As in MIGRATE, an infile type letter overrides `datatype`."""
    infile = settings.get_last("infile", "infile")
    datatype = settings.get_last("datatype", "SequenceData")
    if datatype.first_letter not in _MARKERS:
        raise datatype.create_error(
            "write Sequence, NucleotidePolymorphism, Brownian, Microsatellite or Allelic."
        )
    name_length_setting = settings.get_last("nmlength", "10")
    name_length = name_length_setting.parse_integers()[0]
    if not 0 < name_length <= 100:
        raise name_length_setting.create_error("the name length must be from 1 to 100 characters.")
    path = infile.resolve_path(infile.value)
    marker = _MARKERS[datatype.first_letter]
    total_sites = _parse_total_sites(settings)
    ploidy = 2 if settings.get_last("haplotyping").is_enabled else None
    version = 6 if settings.is_version_6 else None
    reader_options = ReaderOptions(
        marker=marker,
        name_length=name_length,
        total_sites=total_sites,
        ploidy=ploidy,
        migrate_version=version,
    )
    data = parse_infile(read_preprocessed_text(path), path, reader_options)
    if data.declared_models:
        declaration = data.declared_models[0]
        raise InputError(
            f"phydeme does not support the model of {format_excerpt(declaration.text)} for this locus. "
            "Specify JC, K2P, F81, F84, HKY, TN, SSM or BM, and the same for all of its linked blocks.",
            file=path,
            line=declaration.line_number,
        )
    options: Options = {"data": [path], "name_length": name_length, "total_sites": total_sites}
    if marker != SEQUENCE and any(locus.marker == marker.removeprefix("unlinked-") for locus in data.loci):
        options["marker"] = marker
    if marker == MICROSATELLITE and any(
        locus.marker == marker and locus.model is None for locus in data.loci
    ):
        options["model"] = "brownian" if datatype.first_letter == "B" else "stepwise"
    subset = settings.get_last("random-subset")
    if subset.first_letter != "N":
        subset_size, *seeds = subset.parse_integers()
        options |= {"subset": subset_size or None, "subset_seed": seeds[0] if seeds else 0}
    return options | {"ploidy": ploidy, "migrate_version": version}, data


def _parse_total_sites(settings: Settings) -> tuple[float, ...] | None:
    """Return the totals of `snp-invariants`, or of the older `freqs-from-data=...[total]` if it is later."""
    invariants, frequencies = settings.get_last("snp-invariants"), settings.get_last("freqs-from-data")
    totals_match = re.search(r"\[([^\]]*\d[^\]]*)", frequencies.value)
    if totals_match and (frequencies.line or 0) > (invariants.line or 0):
        totals = frequencies.parse_integers(totals_match[1])
    elif invariants.first_letter == "N":
        return None
    else:
        totals = invariants.parse_integers(invariants.argument if invariants.first_letter == "Y" else None)
    return tuple(totals) if any(totals) else None


def _parse_sequence_model(settings: Settings) -> Options:
    datamodel, ttratio = settings.get_last("datamodel", "F84"), settings.get_last("ttratio", "2")
    ratios = ttratio.parse_numbers()
    if datamodel.first_letter not in (*_MODELS, *"BSI"):  # B, S and I are models of other markers
        raise datamodel.create_error("write JC69, K2P, F81, F84, HKY or TN.")
    name = "F81" if datamodel.value.upper().startswith("F81") else _MODELS.get(datamodel.first_letter, "F84")
    if name in ("JC", "F81"):
        model = name
    elif not ratios[0]:
        raise ttratio.create_error("the ratio must be above 0.")
    elif name == "TN":
        default_kappa = ratios[0] if settings.is_version_6 else 1
        model = f"TN {ratios[0]:g} {ratios[1] if ratios[1:] and ratios[1] else default_kappa:g}"
    else:  # version 3 has no datamodel, and one ratio per locus
        ratios = ratios[:1] if datamodel.line or settings.is_version_6 else ratios
        model = "; ".join(f"{name} {ratio:g}" for ratio in ratios if ratio)
    options: Options = {"migrate_model": model}

    frequency_setting = settings.get_last("freqs-from-data", "YES")
    if not frequency_setting.is_enabled:
        frequency_text = frequency_setting.argument.partition("[")[0]
        frequencies = frequency_setting.parse_numbers(frequency_text) if frequency_text else [0.0] * 4
        if len(frequencies) != 4 or (all(frequencies) and abs(sum(frequencies) - 1) > 0.02):
            raise frequency_setting.create_error(
                "give the frequencies of A, C, G and T, which must sum to 1."
            )
        # As in MIGRATE, a frequency of 0 selects equal frequencies.
        options["migrate_frequencies"] = tuple(frequencies) if all(frequencies) else (0.25,) * 4

    error_setting = settings.get_last("seqerror-rate", "0")
    error_rates = error_setting.parse_numbers()
    if len(error_rates) not in (1, 4) or max(error_rates) >= 0.75:
        raise error_setting.create_error("give one probability below 0.75, or one each for A, C, G and T.")
    options["sequencing_error"] = tuple(error_rates) if len(set(error_rates)) > 1 else error_rates[0]
    return options | _parse_site_rates(settings)


def _parse_category_values(setting: Setting) -> list[float]:
    """Return the values of `count: value value ...`."""
    category_count, *values = setting.parse_numbers()
    if category_count <= 1:
        return [1.0]
    if len(values) != category_count or not all(values):
        raise setting.create_error(f"give {category_count:g} positive values after the colon.")
    return values


def _compute_laguerre_rates(rates: Setting, probabilities: Setting) -> tuple[list[float], list[float]]:
    """Return the Gauss-Laguerre nodes and weights for gamma rates of mean 1 (Golub and Welsch 1969)."""
    category_count, *values = rates.parse_numbers()
    if values or category_count not in range(2, MAX_LAGUERRE_CATEGORY_COUNT + 1):
        raise probabilities.create_error(
            f"this needs rates=N with no values, for N from 2 to {MAX_LAGUERRE_CATEGORY_COUNT}."
        )
    shape = probabilities.parse_numbers(probabilities.argument)[0]
    if not 1e-3 <= shape <= 1e6:
        raise probabilities.create_error("the gamma shape must be between 0.001 and 1e6.")
    degrees = np.arange(category_count)
    jacobi_matrix = np.diag(2 * degrees + shape) + np.diag(np.sqrt(degrees[1:] * (degrees[:-1] + shape)), -1)
    nodes, eigenvectors = np.linalg.eigh(jacobi_matrix)
    # Rounding keeps the recorded analysis independent of the LAPACK build.
    weights = [float(f"{component**2:.10g}") for component in eigenvectors[0]]
    return [float(f"{node / shape:.10g}") for node in nodes], weights


def _parse_site_rates(settings: Settings) -> Options:
    rate_setting, weight_setting = settings.get_last("rates", "1"), settings.get_last("prob-rates", "1")
    if weight_setting.first_letter == "E":
        raise weight_setting.create_error("MIGRATE has not implemented equal:ALPHA. Write laguerre:ALPHA.")
    if weight_setting.first_letter == "L":
        rates, weights = _compute_laguerre_rates(rate_setting, weight_setting)
    else:
        rates, weights = _parse_category_values(rate_setting), _parse_category_values(weight_setting)
    if len(rates) != len(weights):
        explicit_setting = weight_setting if weight_setting.line else rate_setting
        raise explicit_setting.create_error("rates and prob-rates need the same number of categories.")
    if len(rates) == 1:
        return {}
    proportions = [weight / sum(weights) for weight in weights]
    mean = sum(rate * proportion for rate, proportion in zip(rates, proportions, strict=True))
    if abs(mean - 1) > 0.01:
        settings.notes.append(
            f"The site rates on line {rate_setting.line} average {mean:.3g}. phydeme scales them to average "
            f"1 and MIGRATE 5 does not, which makes its theta {1 / mean:.3g} times ours, and its M "
            f"{mean:.3g} times."
        )
    return {"site_rates": tuple(rate / mean for rate in rates), "site_shares": tuple(proportions)}


def _extend_to_all_loci(setting: Setting, values: list[float], locus_count: int) -> list[float]:
    """Return `locus_count` values. As in MIGRATE, the last of `values` also applies to all later loci."""
    if not all(values) or (len(values) > locus_count and len(set(values)) > 1):
        raise setting.create_error(f"give a positive value for each of the infile's {locus_count} loci.")
    return (values + values[-1:] * locus_count)[:locus_count]


def _parse_inheritance(settings: Settings, locus_count: int) -> tuple[float, ...] | None:
    """Return the factors of theta at each locus.

    MIGRATE 5 divides theta by a scalar and MIGRATE 6.1 multiplies it, while their manuals show both usages.
    So only the interpretation that lowers theta, as for mtDNA or X relative to autosomes, is unambiguous.
    """
    setting = settings.get_last("inheritance-scalars")
    if setting.first_letter in "NF":
        return None
    scalars = setting.parse_numbers(setting.argument if setting.first_letter in "YT" else None)
    if not any(scalars) or set(scalars) == {1}:  # version 3 writes 0 for none
        return None
    version, exponent = ("6.1", 1) if settings.is_version_6 else ("5", -1)
    factors = np.array(_extend_to_all_loci(setting, scalars, locus_count)) ** exponent
    if factors.max() <= 1:
        settings.notes.append(
            f"As in MIGRATE {version}, the inheritance scalars give the loci these fractions of theta: "
            f"{format_name_list([f'{factor:.3g}' for factor in factors], 20)}."
        )
        return tuple(factors.tolist())

    def format_scalars(relative_thetas: NDArray[np.float64]) -> str:
        values = (relative_thetas / relative_thetas.max()) ** exponent
        return "{" + " ".join(f"{value:.4g}" for value in values[: len(scalars)]) + "}"

    index, factor = int(factors.argmax()), float(factors.max())
    raise setting.create_error(
        f"the scalar of locus {index + 1} is ambiguous: it can mean {1 / factor:.3g} times theta, as for "
        f"mtDNA or X beside autosomes, or {factor:.3g} times theta, as MIGRATE {version} computes. Write "
        f"{format_scalars(1 / factors)} for the first meaning, or {format_scalars(factors)} for the second. "
        "Theta is then that of the loci with scalar 1."
    )


def _parse_locus_scales(settings: Settings, locus_count: int, rate_prior: str | None) -> Options:
    options: Options = {"inheritance": _parse_inheritance(settings, locus_count)}
    mutation = settings.get_last("mutation", "CONSTANT")
    if mutation.first_letter == "O":
        declared_count, *rates = mutation.parse_numbers(mutation.argument)
        if not rates or declared_count != locus_count:
            raise mutation.create_error(
                f"write OWN:{locus_count}: and then the rates of the infile's {locus_count} loci."
            )
        rates = _extend_to_all_loci(mutation, rates, locus_count)
        mean = sum(rates) / locus_count
        options["locus_rates"] = tuple(rate / mean for rate in rates)
    elif mutation.first_letter in "EA" and settings.is_version_6:
        raise mutation.create_error(
            "in MIGRATE 6.1 this estimates one rate modifier for all loci from the sampling dates, which "
            "phydeme does not have. Write CONSTANT, and set clock_prior (--clock-prior) to estimate the rate."
        )
    elif mutation.first_letter in "EA":
        options |= {"locus_rates": "estimate", "locus_rate_prior": rate_prior}
    elif mutation.first_letter == "D":
        options["locus_rates"] = "data"
    elif mutation.first_letter not in "CN":
        raise mutation.create_error("write CONSTANT, OWN, DATA or ESTIMATE.")
    return options


def _parse_run_options(settings: Settings) -> Options:
    options: Options = {
        "evidence": settings.get_last("heating").first_letter not in "NF",
        "prior_only": settings.get_last("nodata").is_enabled,
        "genealogies": settings.get_last("print-tree").first_letter in "ABL",
    }
    seed = settings.get_last("random-seed", "AUTO")
    if seed.first_letter == "S" or seed.value == "1" or seed.argument[:1].isalpha():
        tokens = read_text(seed.resolve_path(seed.argument or "seedfile")).split()
        options["seed"] = seed.parse_integers(tokens[0] if tokens else "")[0]
    elif seed.first_letter != "A" and seed.value != "0":
        options["seed"] = seed.parse_integers(seed.argument or seed.value)[0]
    replicates = settings.get_last("replicate")
    if replicates.is_enabled and replicates.argument[:1].upper() not in ("", "L"):
        options["runs"] = max(2, replicates.parse_integers(replicates.argument)[0])
    if (model_search := settings.get_last("aic-modeltest")).is_enabled:
        settings.notes.append(
            f"Warning: phydeme does not search through models, as line {model_search.line} asks. Name them "
            "with l-ratio."
        )
    return options
