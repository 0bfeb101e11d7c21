"""The identity of a checkpoint: its data, and the settings that determine its posterior and its draws.

Both are taken from the stored files, so neither depends on Python names or on options added later.
"""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from phydeme.config.option_errors import PER_CALL_OPTIONS
from phydeme.errors import InputError
from phydeme.results.storage.file_names import ANALYSIS, DATA, SUMMARY
from phydeme.results.storage.output_names import Settings

# Keys of analysis.toml that may change between calls. All others, including any new one, may not.
_PRECISION_AND_OUTPUT_KEYS = {"ess", "burn_in", "notes", "outgroup", "mrbayes_files"}
_DATA_PATH_KEYS = {"alignment", "data", "populations", "dates", "regions"}  # data.npz has their content
MUTABLE_KEYS = PER_CALL_OPTIONS | _PRECISION_AND_OUTPUT_KEYS | _DATA_PATH_KEYS
# The lines of `setup` in summary.json that state the model. Others are notes, whose wording may change.
_MODEL_LINE_PREFIXES = (
    *("Data:", "Model:", "Partition ", "Linked:", "Priors:", "Mutation model:", "Mutation rates of loci:"),
    *("Populations (", "Relative rates of sites:", "Sequencing error:", "Inheritance,", "Epochs 0 "),
    *("Samples are up to ", "M and 4Nm are per unit of distance"),
)
_REMEDY = "Draws of different analyses cannot be pooled: revert the change, or restart with another --out."


class CheckpointIdentity(NamedTuple):
    data_checksum: str  # SHA-256 of data.npz
    settings: Settings

    def to_dict(self) -> dict[str, Any]:
        settings = {key: value for key, value in self.settings.items() if key not in MUTABLE_KEYS}
        return {"data_sha256": self.data_checksum, "settings": settings}

    def require_match(self, recorded: dict[str, Any], path: Path) -> None:
        """Raise InputError unless `recorded`, the `to_dict` of the identity in `path`, equals this one."""
        if recorded["data_sha256"] != self.data_checksum:
            raise InputError(f"this belongs to other data than the analysis' {DATA}. {_REMEDY}", file=path)
        changes = [
            f"{key} is {_format_value(self.settings.get(key))} in {ANALYSIS}, "
            f"but was {_format_value(recorded['settings'].get(key))}"
            for key in sorted({*self.settings, *recorded["settings"]} - MUTABLE_KEYS)
            if self.settings.get(key) != recorded["settings"].get(key)
        ]
        if changes:
            raise InputError(f"this belongs to other settings: {'; '.join(changes)}. {_REMEDY}", file=path)


def _format_value(value: Any) -> str:
    return "unset" if value is None else json.dumps(value, ensure_ascii=False, default=str)


def _select_model_lines(setup: Iterable[str]) -> set[str]:
    return {
        " ".join(line.split())
        for line in setup
        if line.startswith(_MODEL_LINE_PREFIXES) or (line.startswith("  ") and " ~ " in line)
    }


def require_legacy_match(summary: dict[str, Any], digest: str, setup: list[str], directory: Path) -> None:
    """Check a checkpoint of version 0.1, which has no identity, by the `summary` that was written from it.

    `digest` and `setup` are the data digest and the description of the analysis that would continue it.
    """
    if summary["data_digest"] != digest:
        raise InputError(f"{SUMMARY} records other data than are analysed now. {_REMEDY}", file=directory)
    recorded, expected = _select_model_lines(summary["setup"]), _select_model_lines(setup)
    if recorded != expected:
        raise InputError(
            f"{ANALYSIS} now gives {sorted(expected - recorded)}, but {SUMMARY} records "
            f"{sorted(recorded - expected)}. {_REMEDY}",
            file=directory,
        )
