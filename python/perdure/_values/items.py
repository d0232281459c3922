"""The items that `for_each` goes through."""

from __future__ import annotations

from collections import UserString
from collections.abc import Sequence
from typing import Any

from .records import is_a


def as_items(value: Any) -> list[Any] | None:
    """The items of a sequence, or the rows of a frame as dicts. `None` for text and for anything without an order."""
    if isinstance(value, (str, bytes, bytearray, memoryview, UserString)):
        return None
    if isinstance(value, Sequence):
        return list(value)
    if is_a(value, "numpy", "ndarray"):
        return list(value) if value.ndim else None
    if is_a(value, "pandas", "DataFrame"):
        if not value.columns.is_unique:
            return None  # A dict would lose all but one of the columns that share a name.
        return list(value.to_dict("records")) if len(value.columns) else [{} for _ in value.index]
    if is_a(value, "pandas", "Series", "Index") or is_a(value, "pandas.api.extensions", "ExtensionArray"):
        return list(value)
    if is_a(value, "polars", "DataFrame"):
        return list(value.to_dicts())
    if is_a(value, "polars", "Series"):
        return list(value.to_list())
    return None


def index_of(value: Any) -> Any:
    """The index of a pandas frame or series. `None` for anything else, whose items have only their positions."""
    return value.index if is_a(value, "pandas", "DataFrame", "Series") else None


def index_labels(value: Any, count: int) -> list[Any]:
    """Each item's label in the index, which is a tuple under a `MultiIndex`, or else its position."""
    index = index_of(value)
    return list(range(count) if index is None else index)
