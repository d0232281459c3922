"""The markers with which frames and arrays fill an empty cell."""

from __future__ import annotations

import sys
from typing import Any

from .hints import is_named_tuple
from .records import is_a


def is_missing(value: Any) -> bool:
    """Whether the value is a NaN, a NaT or `pandas.NA`. None is not one of these markers."""
    if isinstance(value, float):
        return bool(value != value)
    if value is None or isinstance(value, str | int):
        return False
    if is_a(value, "numpy", "floating", "datetime64", "timedelta64"):
        return bool(value != value)
    if is_a(value, "decimal", "Decimal"):
        return bool(value.is_nan())
    pandas = sys.modules.get("pandas")
    return value is getattr(pandas, "NaT", None) or value is getattr(pandas, "NA", None)


def missing_as_none(value: Any) -> Any:
    """Returns a copy with None for each marker, through dicts, lists and tuples. Other objects stay as they are."""
    cls = type(value)
    if cls is dict:
        keys = [None if is_missing(key) else key for key in value]
        # Several empty keys would merge into one, so those stay as they are.
        return dict(zip(keys if keys.count(None) < 2 else value, map(missing_as_none, value.values()), strict=True))
    if cls in (list, tuple):
        return cls(map(missing_as_none, value))
    if is_named_tuple(cls) and _has_generated_text(cls):
        return cls._make(map(missing_as_none, value))
    return None if is_missing(value) else value


def _has_generated_text(cls: Any) -> bool:
    """A named tuple that writes its own text may rely on its fields' types."""
    is_inherited = cls.__str__ is object.__str__ and cls.__format__ is object.__format__
    return is_inherited and getattr(cls.__repr__, "__module__", None) == "collections"
