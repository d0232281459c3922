"""The fields of models, attrs classes, namespaces and database rows, for showing a value or turning it into JSON."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from .hints import is_attrs


def attrs_fields(cls: Any) -> dict[str, Any]:
    """The fields of an attrs class, by the names that its constructor takes, which have no leading underscore."""
    return {getattr(field, "alias", None) or field.name: field for field in cls.__attrs_attrs__}


def model_fields(model: Any) -> dict[str, Any]:
    """Returns the fields of a pydantic model by name, with its extra ones.

    `dict(model)` would fail for a model that has its own `__iter__`, or a field named `keys`.
    """
    fields = {name: part for name, part in vars(model).items() if not name.startswith("_")}
    return fields | (model.__pydantic_extra__ or {})


def record_fields(value: Any) -> dict[str, Any] | None:
    """Returns the fields of an attrs instance, a namespace or a row by name, and None for any other value."""
    if is_attrs(type(value)):
        fields = attrs_fields(type(value)).items()
        return {name: getattr(value, field.name) for name, field in fields if hasattr(value, field.name)}
    if isinstance(value, SimpleNamespace):
        return dict(vars(value))
    if is_a(value, "sqlite3", "Row"):
        return _by_column(value.keys(), value)
    if is_a(value, "sqlalchemy.engine", "Row", "RowMapping"):
        return _by_column(value._parent.keys, value._data)
    return None


def _by_column(columns: Sequence[str | None], values: Sequence[Any]) -> dict[str, Any]:
    """Pairs columns with values. A repeated name gets a number, as in `id` and `id_2`, so that no value is lost."""
    fields: dict[str, Any] = {}
    for column, value in zip(map(str, columns), values, strict=True):
        name, number = column, 1
        while name in fields or (number > 1 and name in columns):
            number += 1
            name = f"{column}_{number}"
        fields[name] = value
    return fields


def is_a(value: Any, library: str, *class_names: str) -> bool:
    # A library that was never imported has made no values.
    module = sys.modules.get(library)
    return any(isinstance(value, getattr(module, name, ())) for name in class_names)
