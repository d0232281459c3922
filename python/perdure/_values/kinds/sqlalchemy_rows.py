"""SQLAlchemy's rows, and the subclasses of `str` that it uses for the names of columns."""

from __future__ import annotations

import functools
from typing import Any

from sqlalchemy.engine import Row, RowMapping, result_tuple
from sqlalchemy.sql import elements

from . import Kind


def _flatten_row(row: Any) -> dict[str, Any]:
    columns = [name if name is None else str.__str__(name) for name in row._parent.keys]
    data: dict[str, Any] = {"columns": columns, "values": list(row._data)}
    if len(set(columns)) < len(columns):
        # A name that several columns have stands for one of them, or raises an error, depending on the query.
        data["shared"] = {name: row._key_to_index.get(name) for name in columns if columns.count(name) > 1}
    return data


@functools.lru_cache(maxsize=256)
def _row_maker(columns: tuple[str, ...], shared: tuple[tuple[str, int | None], ...]) -> Any:
    make: Any = result_tuple(columns)
    positions = make([None] * len(columns))._key_to_index  # All the rows that it makes share this dict.
    for name, position in shared:
        if position is None:
            positions.pop(name, None)
        else:
            positions[name] = position
    return make


def _restore_row(data: dict[str, Any]) -> Any:
    return _row_maker(tuple(data["columns"]), tuple(data.get("shared", {}).items()))(data["values"])


def _name(cls: Any) -> Kind:
    def restore(data: list[Any]) -> Any:
        return elements.quoted_name.__new__(cls, *data)

    return Kind(f"sqlalchemy.{cls.__name__.lstrip('_')}", (cls,), lambda name: [str.__str__(name), name.quote], restore)


KINDS = [
    Kind("sqlalchemy.Row", (Row,), _flatten_row, _restore_row),
    Kind("sqlalchemy.RowMapping", (RowMapping,), _flatten_row, lambda data: _restore_row(data)._mapping),
    *map(_name, (elements.quoted_name, elements.conv, elements._truncated_label, elements._anonymous_label)),
]
