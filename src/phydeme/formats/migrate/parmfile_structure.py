"""The population model of a MIGRATE parmfile: pooling, the migration matrix, priors and distances.

MIGRATE orders pooled populations by label, and phydeme by first member, so matrices are reordered.
"""

import re
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from phydeme.config.priors import parse_prior
from phydeme.config.reader_options import is_number, tokenize_matrix
from phydeme.formats.migrate.geofile import read_distances
from phydeme.formats.migrate.parmfile_priors import MatrixEntry, Priors, parse_priors
from phydeme.formats.migrate.parmfile_settings import Setting, Settings

_DEFAULT_PRIORS = {"T": "uniform(0,0.1)", "M": "uniform(0,1000)"}
_UNBOUNDED_RATE = 1e10  # the upper bound that MIGRATE writes if the user set no prior for rates


class StructureParser:
    """Parses the population model. MIGRATE's default priors are scaled for DNA, and need `has_sequences`."""

    def __init__(self, settings: Settings, populations: Sequence[str], has_sequences: bool):
        self._settings = settings
        labels = self._parse_labels(populations)
        self._label_order = list(dict.fromkeys(labels))
        self.population_count = len(self._label_order)
        self._members_by_label = [
            [name for name, member_label in zip(populations, labels, strict=True) if member_label == label]
            for label in range(self.population_count)
        ]
        if settings.get_all("use-nm"):
            self._measure = "4Nm" if settings.get_last("use-nm").is_enabled else "M"
        else:
            self._measure = "M" if settings.get_last("use-m", "YES").is_enabled else "4Nm"
        self._is_bayesian = settings.get_last("bayes-update", "YES").is_enabled
        defaults = Priors(_DEFAULT_PRIORS if has_sequences and self._is_bayesian else {}, [])
        sampling_priors, joint_priors = (
            parse_priors(settings.get_all(key) if self._is_bayesian else (), self.population_count)
            for key in ("bayes-priors", "joint-priors")
        )
        self._sampling_priors = defaults.apply_overrides(sampling_priors)
        self._priors = self._sampling_priors.apply_overrides(joint_priors)
        if settings.get_all("joint-priors") and self._is_bayesian:
            settings.notes.append("joint-priors replace bayes-priors, since all loci are sampled jointly.")

    def parse_options(self) -> dict[str, Any]:
        matrix = self._parse_matrix(self._settings.get_last("custom-migration", "*"))
        test_matrices = [
            self._parse_test_matrix(setting)
            for setting in self._settings.get_all("l-ratio")
            if setting.first_letter not in "NF"
        ]
        candidates = tuple(dict.fromkeys(map(self.format_matrix, [matrix, *test_matrices])))
        groups = [self._members_by_label[label] for label in self._label_order]
        pools = ["+".join(members) for members in groups if len(members) > 1]
        if not self._is_bayesian:
            self._settings.notes.append(
                "bayes-update=NO asks for maximum likelihood. It comes with a posterior under phydeme's "
                "own priors."
            )
        return {
            "migration": candidates,
            "maximize": bool(test_matrices) or not self._is_bayesian,
            "pool": ",".join(pools) or None,
            "theta_prior": self._priors.by_kind.get("T"),
            "migration_prior": self._priors.by_kind.get("M"),
            "migration_prior_on": self._measure,
            "prior": self._format_parameter_priors(matrix),
            "distances": self._read_distances(),
        }

    @property
    def rate_prior(self) -> str | None:
        prior = self._priors.by_kind.get("R")
        return None if prior and parse_prior(prior).compute_quantile(1.0) == _UNBOUNDED_RATE else prior

    def _parse_labels(self, populations: Sequence[str]) -> list[int]:
        """Return each population's zero-based label. An unlisted population's label is its index."""
        setting = self._settings.get_last("population-relabel", "1")
        labels = [label - 1 for label in setting.parse_integers()]
        labels += range(len(labels), len(populations))
        if labels == list(range(len(labels))):
            return labels[: len(populations)]
        if len(labels) > len(populations) or set(labels) != set(range(len(set(labels)))):
            raise setting.create_error(
                f"give each of the infile's {len(populations)} populations a label, counting from 1 without "
                "gaps."
            )
        for name, label in zip(populations, labels, strict=True):
            if labels.count(label) > 1 and not set(name).isdisjoint("+,="):
                raise setting.create_error(
                    f"{name!r} cannot be pooled with + , or = in its name. Rename it in the infile."
                )
        return labels

    def _format_parameter_name(self, entry: MatrixEntry, letter: str = "*") -> str:
        """Return the name of the parameter at `entry`, where the matrix has `letter`."""
        receiver, sender = ("+".join(self._members_by_label[label]) for label in entry)
        measure = "4Nm" if letter in "MS" else self._measure
        return f"theta[{receiver}]" if entry[0] == entry[1] else f"{measure}[{sender}->{receiver}]"

    def _parse_matrix(self, setting: Setting, text: str | None = None) -> list[list[str]]:
        """Return the rows. Only `*` entries, in any number (MIGRATE's `{**}`), select the full model."""
        size = self.population_count
        tokens = tokenize_matrix(setting.value if text is None else text)
        letters = [token if token in "MS" else token.lower().replace("x", "*") for token in tokens]
        if set(letters) == {"*"}:
            letters = ["*"] * size**2
        if not all(re.fullmatch(r"[A-Za-z*0]", letter) or (text and is_number(letter)) for letter in letters):
            raise setting.create_error("a migration matrix may contain only letters, * and 0.")
        if len(letters) != size**2:
            raise setting.create_error(
                f"the matrix has {len(letters)} entries, but {size} populations need {size**2}."
            )
        rows = [list(letters[start : start + size]) for start in range(0, len(letters), size)]
        # With a migration prior, MIGRATE constrains the measure that has the prior, regardless of the
        # letter's case. In version 6, M and S always constrain 4Nm.
        convertible_letters = "ms" if self._settings.is_version_6 else "mMsS"
        convert_case = str.lower if self._measure == "M" else str.upper
        has_changed = False
        for i, j in np.ndindex(size, size):
            if i == j and rows[i][i] in "MSs":
                rows[i][i] = "m"
            elif i != j and "M" in self._priors.by_kind and rows[i][j] in convertible_letters:
                has_changed |= rows[i][j] != convert_case(rows[i][j])
                rows[i][j] = convert_case(rows[i][j])
        if has_changed:
            self._settings.notes.append(
                f"The matrix on line {setting.line} shares {self._measure}, since use-M puts the prior on "
                "that."
            )
        return rows

    def _parse_test_matrix(self, setting: Setting) -> list[list[str]]:
        """Return the matrix of a likelihood ratio test."""
        if re.search(r"[cCdDtT]", setting.argument):
            raise setting.create_error(
                "phydeme tests matrices of *, numbers and shared values. Write c as its number."
            )
        return self._parse_matrix(setting, setting.argument)

    def format_matrix(self, matrix: list[list[str]]) -> str:
        """Return `matrix`, whose rows are in the order of MIGRATE's labels, as a value of --migration."""
        has_numbers = any(token != "0" and is_number(token) for row in matrix for token in row)
        separator = "," if has_numbers else ""
        rows = [separator.join(matrix[i][j] for j in self._label_order) for i in self._label_order]
        return "full" if set("".join(rows)) == {"*"} else "{" + " ".join(rows) + "}"

    def _format_parameter_priors(self, matrix: list[list[str]]) -> tuple[str, ...]:
        """Return the values of --prior."""
        priors: dict[Hashable, tuple[MatrixEntry, str]] = {}
        for (i, j), prior, setting in self._priors.by_entry:
            if matrix[i][j] == "0":
                continue
            _, group_prior = priors.setdefault(_get_group(matrix, i, j), ((i, j), prior))
            if group_prior != prior:
                raise setting.create_error(
                    f"{self._format_parameter_name((i, j), matrix[i][j])}, or a parameter constrained to "
                    "equal it, already has another prior."
                )
        for i, j in np.ndindex(self.population_count, self.population_count):
            if matrix[i][j] == "c":
                start_value = self._parse_start_value((i, j), self._sampling_priors.get_prior((i, j)))
                priors[i, j] = (i, j), f"fixed({start_value:.12g})"
            elif matrix[i][j] in "MS" and self._measure == "M" and "M" in self._priors.by_kind:
                priors.setdefault(_get_group(matrix, i, j), ((i, j), self._priors.by_kind["M"]))
        return tuple(
            f"{self._format_parameter_name((i, j), matrix[i][j])}={prior}"
            for (i, j), prior in priors.values()
        )

    def _parse_start_value(self, entry: MatrixEntry, prior: str | None) -> float:
        """Return the value at which `c` fixes `entry`. The last value of a list applies to later entries."""
        receiver, sender = entry
        setting = self._settings.get_last("theta" if receiver == sender else "migration", "RANDOM")
        if setting.first_letter == "P" and prior:
            percentile = setting.parse_numbers(setting.argument)[0]
            if 0 < percentile < 100:
                return float(parse_prior(prior).compute_quantile(percentile / 100))
        if setting.first_letter not in ("O", "0"):
            raise self._settings.get_last("custom-migration").create_error(
                f"c fixes {self._format_parameter_name(entry)} at its start value. Give that with "
                f"{setting.key}=OWN:{{...}}."
            )
        values = setting.parse_numbers(re.sub(r"(?<![eE])-(?![\d.])", " ", setting.argument))
        if receiver == sender:
            index = receiver
        elif len(values) == self.population_count**2:
            index = receiver * self.population_count + sender
        else:  # the list omits the diagonal
            index = receiver * (self.population_count - 1) + (sender - 1 if sender > receiver else sender)
        return values[min(index, len(values) - 1)]

    def _read_distances(self) -> tuple[tuple[float, ...], ...] | None:
        """Return the transposed geofile matrix: its rows are senders, and those of --distances receivers."""
        setting = self._settings.get_last("geo")
        if not setting.is_enabled:
            return None
        distances = read_distances(setting.resolve_path(setting.argument or "geofile"), self.population_count)
        return tuple(map(tuple, distances.T[np.ix_(self._label_order, self._label_order)].tolist()))


def _get_group(matrix: list[list[str]], row_index: int, column_index: int) -> Hashable:
    """Return a key that is equal for entries of `matrix` that share a parameter."""
    letter = matrix[row_index][column_index]
    if letter in "*c":
        return row_index, column_index
    return frozenset((row_index, column_index)) if letter in "sS" else (letter, row_index == column_index)
