"""The keys under which fields are stored in result directories, independent of their names in Python.

Each stored dataclass, NamedTuple and structured dtype calls `declare_keys` beside its definition. To rename
a field, rename the keyword in that call and keep the string. A call that does not list exactly the fields
raises at import.
"""

from dataclasses import fields, is_dataclass
from typing import Any, TypeVar, get_type_hints

import numpy as np
from numpy.typing import NDArray

from phydeme.errors import InputError

Instance = TypeVar("Instance")

_CLASS_KEYS: dict[type, dict[str, str]] = {}  # field name to stored key
_DTYPE_KEYS: dict[np.dtype[Any], dict[str, str]] = {}


def declare_keys(stored_type: type | np.dtype[Any], /, **keys: str) -> None:
    """Register the stored key of every field of `stored_type`, as `field_name="stored_key"`."""
    if isinstance(stored_type, np.dtype):
        _DTYPE_KEYS[stored_type] = _order_keys(stored_type, list(stored_type.names or ()), keys)
    elif is_dataclass(stored_type):
        field_names = [field.name for field in fields(stored_type)]
        _CLASS_KEYS[stored_type] = _order_keys(stored_type, field_names, keys)
    else:
        _CLASS_KEYS[stored_type] = _order_keys(stored_type, list(vars(stored_type)["_fields"]), keys)


def _order_keys(stored_type: object, field_names: list[str], keys: dict[str, str]) -> dict[str, str]:
    if keys.keys() != set(field_names) or len(set(keys.values())) != len(keys):
        raise TypeError(f"{stored_type} needs one distinct key for each of {field_names}, but has {keys}.")
    return {name: keys[name] for name in field_names}


def pack_fields(value: Any) -> Any:
    """Replace instances of declared classes by dictionaries. Containers are copied; arrays are not."""
    if type(value) in _CLASS_KEYS:
        return {key: pack_fields(getattr(value, name)) for name, key in _CLASS_KEYS[type(value)].items()}
    if is_dataclass(value) or hasattr(value, "_fields"):
        raise TypeError(f"{type(value)} has no stored keys. Call declare_keys beside its definition.")
    if isinstance(value, dict):
        return {key: pack_fields(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [pack_fields(item) for item in value]
    return value


def unpack_fields(stored_type: type[Instance], packed: dict[str, Any]) -> Instance:
    """Invert `pack_fields`, also for fields annotated with a declared class. No field takes its default."""
    keys = _CLASS_KEYS[stored_type]
    if packed.keys() != set(keys.values()):
        raise InputError(
            f"a stored record has the keys {sorted(packed)}, but {sorted(keys.values())} are required. "
            "Restore the result directory from a backup, or run the analysis again."
        )
    values = {name: packed[key] for name, key in keys.items()}
    for name, field_type in get_type_hints(stored_type).items():
        if field_type in _CLASS_KEYS:
            values[name] = unpack_fields(field_type, values[name])
    return stored_type(**values)


def pack_records(array: NDArray[Any]) -> NDArray[Any]:
    """Rename the fields of `array` to their stored keys, if its dtype is declared."""
    if array.dtype not in _DTYPE_KEYS:
        return array
    keys = _DTYPE_KEYS[array.dtype]
    return array.astype([(key, array.dtype[name]) for name, key in keys.items()], copy=False)


def unpack_records(array: NDArray[Any]) -> NDArray[Any]:
    """Invert `pack_records`. Fields are matched by stored key, so their order may change between versions."""
    for dtype, keys in _DTYPE_KEYS.items():
        if set(array.dtype.names or ()) == set(keys.values()):
            return array[list(keys.values())].astype(dtype)  # a structured cast is by position
    return array
