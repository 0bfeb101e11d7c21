"""The `bayes-priors` and `joint-priors` lines of a MIGRATE parmfile."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from phydeme.config.priors import parse_prior
from phydeme.errors import locate_errors
from phydeme.formats.migrate.parmfile_settings import Setting

MatrixEntry = tuple[int, int]  # MIGRATE's labels of the receiver and the sender, zero-based
_PRIOR = re.compile(r"([A-Za-z]+)((?:\s+(?:[*xX]|-?\d+)){0,2})\s+([A-Za-z]+)(.*)")
_WILDCARDS = {"*", "x", "X", "-1"}
# SKYLINE is checked with the skyline key. The others belong to features that are refused if enabled.
_UNUSED_KINDS = ("S", "G", "MLF")


class Priors(NamedTuple):
    by_kind: dict[str, str]  # T for theta, M for migration and R for locus rates
    by_entry: list[tuple[MatrixEntry, str, Setting]]

    def apply_overrides(self, other: "Priors") -> "Priors":
        """Return priors in which `other` applies to every parameter that one of its lines matches."""
        overridden_entries = {entry for entry, _, _ in other.by_entry}
        retained_entries = [
            (entry, prior, setting)
            for entry, prior, setting in self.by_entry
            if entry not in overridden_entries and _get_kind(entry) not in other.by_kind
        ]
        return Priors(self.by_kind | other.by_kind, retained_entries + other.by_entry)

    def get_prior(self, entry: MatrixEntry) -> str | None:
        matches = (prior for prior_entry, prior, _ in self.by_entry if prior_entry == entry)
        return next(matches, self.by_kind.get(_get_kind(entry)))


def _get_kind(entry: MatrixEntry) -> str:
    return "T" if entry[0] == entry[1] else "M"


def parse_priors(settings: Sequence[Setting], population_count: int) -> Priors:
    priors = Priors({}, [])
    for setting in settings:
        match = _PRIOR.fullmatch(setting.value)
        if match and match[1].upper().startswith(_UNUSED_KINDS):
            continue
        if not match or (kind := match[1][0].upper()) not in "TMR":
            raise setting.create_error(
                "write a prior like THETA * * UNIFORMPRIOR: 0 0.1 0.01, for THETA, MIG or RATE."
            )
        prior = _parse_distribution(setting, match[3], setting.parse_numbers(match[4]))
        labels = match[2].split()
        if kind == "R" or set(labels) <= _WILDCARDS:
            if priors.by_kind.setdefault(kind, prior) != prior:
                raise setting.create_error(f"an earlier line gives {match[1]} another prior. Keep one.")
            continue
        indices = [int(label[:9]) - 1 if label.isdecimal() else -1 for label in labels]
        required_count = 1 if kind == "T" else 2
        if not all(0 <= index < population_count for index in indices) or len(set(indices)) != required_count:
            raise setting.create_error(
                f"name {'a population' if kind == 'T' else 'the sender and the receiver'} by number, from 1 "
                f"to {population_count}, or write * * for all."
            )
        priors.by_entry.append(((indices[-1], indices[0]), prior, setting))
    return priors


def _parse_distribution(setting: Setting, name: str, numbers: list[float]) -> str:
    """Return the prior in --prior syntax. MIGRATE's mean is that of the untruncated distribution.

    A W (windowed) prefix, MULTPRIOR and SLICE select only MIGRATE's proposal.
    """
    match re.sub(r"^W(?=[BGN])", "", name.upper())[0], numbers:
        case "U" | "Z" | "S" | "M", [low, high, *_]:
            text = f"uniform({low!r},{high!r})"
        case "L", [low, high, *_]:
            text = f"loguniform({low!r},{high!r})"
        case "E" | "W", [low, mean, high, *_]:
            text = f"exponential(mean={mean!r},low={low!r},high={high!r})"
        case "G", [low, mean, high, shape, *_] if shape:
            text = f"gamma(shape={shape!r},scale={mean / shape!r},low={low!r},high={high!r})"
        case "N", [low, mean, high, standard_deviation, *_]:
            text = f"normal(mean={mean!r},sd={standard_deviation!r},low={low!r},high={high!r})"
        case "B", _:
            raise setting.create_error(
                f"phydeme has no {name}. Use UNIFORMPRIOR, LOGUNIFORMPRIOR, EXPPRIOR, GAMMAPRIOR or "
                "NORMALPRIOR."
            )
        case _:
            raise setting.create_error(
                "write UNIFORMPRIOR: min max delta, LOGUNIFORMPRIOR: min max delta, EXPPRIOR: min mean max, "
                "GAMMAPRIOR: min mean max alpha, or NORMALPRIOR: min mean max sd."
            )
    with locate_errors(setting.file, setting.line):
        return str(parse_prior(text))
