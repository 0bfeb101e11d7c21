"""Parsing and validation of the `key=value` lines of a MIGRATE parmfile, versions 3 to 6."""

import difflib
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from phydeme.errors import InputError, locate_errors
from phydeme.formats.nexus.tokens import unquote
from phydeme.formats.text.decoding import MAX_NESTING, format_excerpt
from phydeme.formats.text.paths import find_file

MAX_LINE_COUNT = 100_000

_SIGNATURE = re.compile(
    r"^[ \t]*(#\s*Parmfile for Migrate|(infile|datatype|custom-migration|menu)[ \t]*=)", re.I | re.M
)
_VERSION = re.compile(r"^[ \t]*#\s*Parmfile for Migrate[^\d\n]{0,20}(\d{1,4})\.(\d{1,4})", re.I | re.M)
_VERSION_6_VALUES = {"bayes-priors": "loguniform", "prob-rates": "laguerre", "freqs-from-data": ":locus"}
_ALIASES = {"bayes-prior": "bayes-priors", "use-4nm": "use-nm"}
_SUPPORTED_KEYS = """
aic-modeltest assign bayes-priors bayes-update custom-migration datamodel datatype freqs-from-data
generation-per-year geo haplotyping heating infile inheritance-scalars l-ratio migration mutation
mutationrate-per-year nmlength nodata population-relabel print-tree prob-rates random-seed random-subset
rates replicate seqerror-rate skyline theta tipdate-file ttratio use-m use-nm
"""
# These control MIGRATE's search, its menu or its output files. None changes the posterior.
_IGNORED_KEYS = """
auto-tune bayes-all-posteriors bayes-allfile bayes-allfileinterval bayes-file bayes-posteriorbins
bayes-posteriormaxtype bayes-proposal bayes-proposals bayes-updatefreq bayesfile burn-in cpu delimiter
distfile divergence-distrib fast-likelihood fst-type gelman-convergence heated-swap include-unknown logfile
long-chain-epsilon long-chains long-inc long-sample long-steps mathfile menu micro-max micro-threshold
mig-histogram mixfile moving-steps outfile pdf-outfile pdf-terse plot print-data print-fst profile progress
randomtree rate recover resistance short-chains short-inc short-sample short-steps smoothing split splitstd
sumfile title uep-bases uep-rates updatefreq useroldtree usertree write-summary
"""
# Keys that are new in version 6.1. The ignored ones tune MIGRATE's sampler or output, or modify a feature
# that is refused through another key.
_VERSION_6_SUPPORTED_KEYS = """
joint-priors mutationrate-per-generation population-mlalpha skyline-model skyline-times snp-invariants
"""
_VERSION_6_IGNORED_KEYS = """
divergence-order joint-block joint-ess joint-samples mittag-leffler-scale phased-infile
print-all-variable-sites scaler-delta splitstd-cv window-delta window-size
"""


class Setting(NamedTuple):
    key: str
    value: str
    file: Path
    line: int | None = None

    def create_error(self, message: str) -> InputError:
        return InputError(
            f"{self.key}={format_excerpt(self.value)[1:-1]}: {message}", file=self.file, line=self.line
        )

    @property
    def first_letter(self) -> str:
        """The uppercase first letter of `value`, by which MIGRATE identifies most values."""
        return self.value[:1].upper()

    @property
    def is_enabled(self) -> bool:
        if self.first_letter not in ("Y", "T", "N", "F"):
            raise self.create_error("write YES or NO.")
        return self.first_letter in "YT"

    @property
    def argument(self) -> str:
        """The text after the first colon of `value`."""
        return self.value.partition(":")[2].strip()

    def parse_numbers(self, text: str | None = None) -> list[float]:
        """Return the non-negative numbers in `text`, which defaults to `value`."""
        tokens = re.findall(r"[^\s,;:{}]+", self.value if text is None else text)
        try:
            numbers = [float(token) for token in tokens]
        except ValueError:
            raise self.create_error("expected numbers, with a point for decimals.") from None
        if not numbers or not all(0 <= number < math.inf for number in numbers):
            raise self.create_error("expected non-negative numbers.")
        return numbers

    def parse_integers(self, text: str | None = None) -> list[int]:
        numbers = self.parse_numbers(text)
        if any(number % 1 for number in numbers):
            raise self.create_error("expected integers.")
        return [int(number) for number in numbers]

    def resolve_path(self, name: str) -> Path:
        """Find `name` in the parmfile's directory, or else, like MIGRATE, in the working directory."""
        with locate_errors(self.file, self.line):
            candidates = [find_file(directory, unquote(name)) for directory in (self.file.parent, Path())]
        for path in candidates:
            if path.is_file():
                return path
        raise self.create_error(
            f"there is no file {format_excerpt(name)} in the parmfile's directory. Correct its path."
        )


def _is_enabled(setting: Setting) -> bool:
    return setting.is_enabled


def _is_not_disabled(setting: Setting) -> bool:
    return setting.first_letter != "N"


def _has_splits(setting: Setting) -> bool:
    return not set(setting.value).isdisjoint("dDtT")


def _has_mittag_leffler(setting: Setting) -> bool:
    return setting.first_letter not in "NF" and not re.fullmatch(
        r"([A-Za-z]+\s*:)?([\s,{]*+1(\.0*+)?(?![\d.]))+[\s}]*", setting.value
    )


def _has_nonzero_label(setting: Setting) -> bool:
    return setting.first_letter != "N" and any(setting.parse_numbers())


def _has_multiple_categories(setting: Setting) -> bool:
    return not re.match(r"N|[01](?!\d)", setting.value.upper())


def _match_first_letter(letter: str) -> Callable[[Setting], bool]:
    return lambda setting: setting.first_letter == letter


# By key: the description of the feature, and a predicate that is true if a setting requests it.
_UNSUPPORTED_FEATURES: dict[str, tuple[str, Callable[[Setting], bool]]] = {
    "custom-migration": ("population splits (divergence: d, D, t and T)", _has_splits),
    "divergence-times": ("population splits", _is_enabled),
    "population-growth": ("population growth", _has_nonzero_label),
    "population-mlalpha": ("the Mittag-Leffler model", _has_nonzero_label),
    "fluctuate": ("fluctuating population sizes (see --epochs)", _is_enabled),
    "assign": ("the assignment of individuals to populations", _is_enabled),
    "mittag-leffler-alpha": ("the Mittag-Leffler model", _has_mittag_leffler),
    "bayes-hyperpriors": ("hyperpriors", _is_enabled),
    "analyze-loci": ("excluding invariant loci, which inflates theta", _match_first_letter("V")),
    "autocorrelation": ("rates that are correlated along the sequence", _is_enabled),
    "categories": ("sites in known categories", _has_multiple_categories),
    "weights": ("weighted sites", _is_enabled),
    "interleaved": ("interleaved sequences", _is_enabled),
    "rates-gamma": ("a gamma shape for each locus", _is_not_disabled),
    "mu-rates": ("locus rates in this obsolete syntax (see mutation=OWN)", _is_not_disabled),
    "sequence-submodel": ("a model in this obsolete syntax (see datamodel)", _is_not_disabled),
    "micro-submodel": ("the multistep model of microsatellites", lambda setting: setting.first_letter != "1"),
    "datamodel": ("the multistep model of microsatellites", _match_first_letter("M")),
    "seqerror-rate": ("an estimated rate of sequencing error", _match_first_letter("E")),
    "mutation": ("an estimated gamma shape of locus rates (see ESTIMATE)", _match_first_letter("G")),
    "datatype": ("genealogies saved by an earlier run", _match_first_letter("G")),
    "read-summary": ("genealogies saved by an earlier run", _is_enabled),
    "simulation": ("MIGRATE's simulation mode", _is_enabled),
    "uep": ("unique-event polymorphisms", _is_enabled),
}
_INTERPRETED_KEYS = {*_SUPPORTED_KEYS.split(), *_VERSION_6_SUPPORTED_KEYS.split(), *_UNSUPPORTED_FEATURES}
_VERSION_6_KEYS = {*_VERSION_6_SUPPORTED_KEYS.split(), *_VERSION_6_IGNORED_KEYS.split()}
_VALID_KEYS = sorted({*_INTERPRETED_KEYS, *_IGNORED_KEYS.split(), *_VERSION_6_KEYS})


def is_parmfile(text: str) -> bool:
    return bool(_SIGNATURE.search(text, 0, 100_000))


class Settings:
    """A parmfile's settings by key. `notes` collects messages for the user about their interpretation.

    `is_version_6` selects the semantics of MIGRATE 6.1. Its new keys and values imply it regardless of the
    header, since users add them to older parmfiles.
    """

    def __init__(self, text: str, file: Path):
        self.file = file
        self.notes: list[str] = []
        self._settings_by_key: dict[str, list[Setting]] = {}
        for setting in self._parse_lines(text):
            if setting.key not in _VALID_KEYS:
                nearest_key = difflib.get_close_matches(setting.key[:40], _VALID_KEYS, 1, 0.0)[0]
                raise InputError(
                    f"the key {format_excerpt(setting.key)} is unknown, and may be meant to change the "
                    f"model. The nearest known key is {nearest_key}. Correct the key, or start the line with "
                    "#.",
                    file=file,
                    line=setting.line,
                )
            self._settings_by_key.setdefault(setting.key, []).append(setting)
        header = _VERSION.search(text, 0, 100_000)
        version = (int(header[1]), int(header[2])) if header else (0, 0)
        has_new_value = any(
            token in setting.value.lower()
            for key, token in _VERSION_6_VALUES.items()
            for setting in self.get_all(key)
        )
        has_new_key = not _VERSION_6_KEYS.isdisjoint(self._settings_by_key)
        self.is_version_6 = version >= (6, 1) or has_new_value or has_new_key
        self._reject_unsupported_features()

    def get_all(self, key: str) -> list[Setting]:
        return self._settings_by_key.get(key, [])

    def get_last(self, key: str, default: str = "NO") -> Setting:
        """Return the last setting of `key`, which MIGRATE uses, or one with `default` and no line number."""
        return (self.get_all(key) or [Setting(key, default, self.file)])[-1]

    def _parse_lines(self, text: str) -> list[Setting]:
        lines = text.split("\n")
        if len(lines) > MAX_LINE_COUNT:
            raise InputError(
                f"more than {MAX_LINE_COUNT:,} lines exceeds the limit of a parmfile.", file=self.file
            )
        entries: list[tuple[str, list[str], int]] = []
        is_in_braces = False
        for line_number, line in enumerate(lines, 1):
            content = line.partition("#")[0].strip()
            key, separator, value = content.partition("=")
            if content.lower() == "end":
                break
            if not content or content[0] == ";" or (content == "}" and not is_in_braces):
                continue
            if entries and not separator and (is_in_braces or content[0] == "{"):
                entries[-1][1].append(content)
            else:
                key = re.sub(r"[\s_]+", "-", key.strip().lower())
                is_in_braces = False
                first_token = re.split(r"[\s:{]", content.lower())[0]
                if not separator and first_token in _INTERPRETED_KEYS:
                    key = first_token  # reported below as a key without a value, not as an unknown key
                elif not separator and not entries and "{" not in content:
                    continue  # a title line
                entries.append((_ALIASES.get(key, key), [value], line_number))
            is_in_braces = (is_in_braces or "{" in content) and "}" not in content
        settings = [
            Setting(key, " ".join(parts).strip(), self.file, line_number)
            for key, parts, line_number in entries
        ]
        for setting in settings:
            if not setting.value and setting.key in _INTERPRETED_KEYS:
                raise InputError(
                    f"{setting.key} has no value. Write {setting.key}=value.",
                    file=self.file,
                    line=setting.line,
                )
            if setting.value.count("{") - setting.value.count("}") > MAX_NESTING:
                raise setting.create_error(f"more than {MAX_NESTING} open braces exceeds the limit.")
        return settings

    def _reject_unsupported_features(self) -> None:
        requests = sorted(
            (self.get_last(key).line, key, feature)
            for key, (feature, is_requested) in _UNSUPPORTED_FEATURES.items()
            if self.get_all(key) and is_requested(self.get_last(key))
        )
        if requests:
            (line_number, key, feature), *other_requests = requests
            details = "".join(
                f" So does {key} on line {line_number}: {feature}."
                for line_number, key, feature in other_requests
            )
            raise InputError(
                f"{key} requests a feature that phydeme does not support: {feature}.{details} Disable it to "
                "run the analysis.",
                file=self.file,
                line=line_number,
            )
