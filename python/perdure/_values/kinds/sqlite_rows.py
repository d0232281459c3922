"""The rows of the standard library's `sqlite3`."""

from __future__ import annotations

import contextlib
import functools
import sqlite3

from . import Kind


@functools.lru_cache(maxsize=256)
def _cursor(columns: tuple[str, ...]) -> sqlite3.Cursor:
    """Makes a cursor with these columns by running a query, since a row takes its names only from a cursor."""
    names = ", ".join('NULL AS "{}"'.format(name.replace('"', '""')) for name in columns)
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        return connection.execute(f"SELECT {names} WHERE 0")


KINDS = [
    Kind(
        "sqlite3.Row",
        (sqlite3.Row,),
        lambda row: {"columns": row.keys(), "values": list(row)},
        lambda data: sqlite3.Row(_cursor(tuple(data["columns"])), tuple(data["values"])),
    )
]
