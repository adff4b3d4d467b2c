"""This module turns a fitted model into JSON and flat arrays, and back.

Nothing is pickled, and a file can name no class but those of `names.py` and of `saved`.
"""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from sparkml_course.errors import InputError
from sparkml_course.format import names
from sparkml_course.numerics.matrices import Array

FORMAT_VERSION = 4

_NAMES_BY_CLASS_PATH = {names.class_path(name): name for name in names.SAVED_TYPES}
_USER_TYPES: dict[str, type] = {}

type Fields = dict[str, Any]

# By format and type name: a function from the saved fields in that format to those in the next.
# A type that gained a field needs `lambda old: old | {"field": value_that_keeps_predictions}`.
_MIGRATIONS: dict[int, dict[str, Callable[[Fields], Fields]]] = {
    1: {
        "Feature": lambda old: old | {"uses_position": False},
        "NaiveSettings": lambda old: old | {"variance_smoothing": 0.0},
        "Space": lambda old: old | {"tail_slopes": np.empty(0)},
    },
    2: {"Fitted": lambda old: old | {"has_fixed_columns": old["report"].solver == "refitting"}},
    3: {"FitReport": lambda old: old | {"sampleSizes": ()}},
}


def saved[T](cls: type[T]) -> type[T]:
    """Let a saved model hold this dataclass, under its own name and those of its fields.

    The model then loads wherever the module that defines the dataclass has been imported.
    """
    name = cls.__name__
    if name in names.SAVED_TYPES or _USER_TYPES.get(name, cls).__module__ != cls.__module__:
        raise TypeError(f"The saved format has a {name} already.")
    _USER_TYPES[name] = cls
    return cls


class UnknownType(Exception):
    """A saved model holds a type that this release does not know, as a later one may write."""


def _resolve(name: str) -> tuple[type, dict[str, str]]:
    """Return the dataclass of a saved type, and its attribute for each saved field."""
    if name in names.SAVED_TYPES:
        return pkgutil.resolve_name(names.class_path(name)), names.attributes(name)
    if cls := _USER_TYPES.get(name):
        return cls, {field.name: field.name for field in fields(cls)}
    raise UnknownType(name)


def _saved_name(cls: type) -> str:
    if name := _NAMES_BY_CLASS_PATH.get(f"{cls.__module__}:{cls.__name__}"):
        return name
    if cls.__name__ not in _USER_TYPES:
        raise TypeError(f"{cls.__name__} cannot be saved. Decorate it with @saved.")
    return cls.__name__


def encode(value: Any, buffers: list[bytes]) -> Any:
    """Return JSON data in which each array is a reference to what was appended to `buffers`."""
    if isinstance(value, np.ndarray):
        little: Array = value.astype(value.dtype.newbyteorder("<"), copy=False)
        buffers.append(little.tobytes())
        return {"array": len(buffers) - 1, "dtype": little.dtype.str, "shape": list(value.shape)}
    if is_dataclass(value):
        name = _saved_name(type(value))
        _, attributes = _resolve(name)
        values = {key: encode(getattr(value, attr), buffers) for key, attr in attributes.items()}
        return {"type": name, "format": FORMAT_VERSION, "fields": values}
    if isinstance(value, tuple):
        return [encode(item, buffers) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def decode(data: Any, buffers: Mapping[int, bytes]) -> Any:
    """Return the value that `encode` described, migrated from the format that wrote it."""
    if isinstance(data, list):
        return tuple(decode(item, buffers) for item in data)
    if not isinstance(data, dict):
        return data
    if "array" in data:
        if np.dtype(data["dtype"]).kind not in "biuf":
            raise InputError(f"An array has the type {data['dtype']}.")
        return np.frombuffer(buffers[data["array"]], data["dtype"]).reshape(data["shape"])
    cls, attributes = _resolve(data["type"])
    values = {name: decode(value, buffers) for name, value in data["fields"].items()}
    for version in range(data.get("format", 1), FORMAT_VERSION):  # format 1 did not name itself
        if migrate := _MIGRATIONS[version].get(data["type"]):
            values = migrate(values)
    return cls(**{attributes[field]: value for field, value in values.items()})
