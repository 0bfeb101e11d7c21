"""Checkpoints: nested lists and dictionaries of JSON values and arrays, in one .npz file without pickle."""

import json
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np

from phydeme.data.stored_keys import pack_records, unpack_records
from phydeme.errors import InputError
from phydeme.mcmc.checkpoints import format_2 as checkpoint_format_2

CHECKPOINT_FORMAT = 3
MIN_CHECKPOINT_FORMAT = 2
CheckpointData = dict[str, Any]


def write_checkpoint(file: IO[bytes], checkpoint: CheckpointData) -> None:
    arrays: dict[str, Any] = {}

    def register_array(array: np.ndarray) -> dict[str, str]:
        name = f"array{len(arrays)}"
        arrays[name] = pack_records(array)
        return {"$array": name}

    index = json.dumps({"format": CHECKPOINT_FORMAT, "content": checkpoint}, default=register_array)
    np.savez(file, index=np.frombuffer(index.encode(), np.uint8), allow_pickle=False, **arrays)


def _validate_format_version(format_version: int, path: Path) -> None:
    if format_version > CHECKPOINT_FORMAT:
        raise InputError(
            f"checkpoint format {format_version} is newer than the supported format {CHECKPOINT_FORMAT}. "
            "Upgrade phydeme.",
            file=path,
        )
    if format_version < MIN_CHECKPOINT_FORMAT:
        raise InputError(
            f"checkpoint format {format_version} is older than the supported format {MIN_CHECKPOINT_FORMAT}. "
            "Run the analysis again with `phydeme run` on its analysis.toml.",
            file=path,
        )


def _decode_value(value: Any, arrays: Any, format_version: int) -> Any:
    """Replace each reference in `value` by its array, and migrate both to the current format."""
    if isinstance(value, list):
        return [_decode_value(element, arrays, format_version) for element in value]
    if not isinstance(value, dict):
        return value
    if list(value) == ["$array"]:
        array = arrays[value["$array"]]
        return unpack_records(checkpoint_format_2.migrate_array(array) if format_version == 2 else array)
    dictionary = {key: _decode_value(element, arrays, format_version) for key, element in value.items()}
    return checkpoint_format_2.migrate_dictionary(dictionary) if format_version == 2 else dictionary


def read_checkpoint(path: Path) -> CheckpointData:
    try:
        with np.load(path, allow_pickle=False) as arrays:
            index = json.loads(arrays["index"].tobytes())
            _validate_format_version(index["format"], path)
            return _decode_value(index["content"], arrays, index["format"])
    except InputError:
        raise
    except (ValueError, TypeError, KeyError, EOFError, RecursionError, zipfile.BadZipFile):
        raise InputError(
            "the file is damaged. Restore it from a backup, or run the analysis again.", file=path
        ) from None
