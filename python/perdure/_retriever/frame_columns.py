"""A frame's column as SQLite holds it: a declared type, and values of SQLite's own types."""

from __future__ import annotations

import enum
import json
import math
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Any

from .._base.escaping import printable
from .._base.log import warn
from .._text import json_shaped, parts_of
from .._values.missing import is_missing
from .._values.records import is_a

# The model reads these types, and SQLite takes a column's affinity from them. Without the word TEXT, a date's column
# would be numeric, and `day < '2024'` would hold for no row.
_BOOLEAN, _INTEGER, _REAL, _SECONDS = "BOOLEAN", "INTEGER", "REAL", "SECONDS REAL"
_DATE, _DATETIME, _UTC, _TIME = "DATE TEXT", "DATETIME TEXT", "UTC DATETIME TEXT", "TIME TEXT"
_TEXT, _JSON, _BLOB = "TEXT", "JSON TEXT", "BLOB"
# A column without a type converts nothing, so it keeps both 7 and '007'.
_MIXED = ""

_PLAIN = {str: _TEXT, bool: _BOOLEAN, int: _INTEGER, bytes: _BLOB}
_MIDNIGHT = " 00:00:00"


def stored_column(name: str, values: list[Any], example: Any) -> tuple[str, list[Any]]:
    """Returns the declared type and the values. `example` decides the type if every value is missing."""
    types, cells = set(), []
    for value in values:
        kind, cell = _cell(value)
        types.add(kind)
        cells.append(cell)
    types = types - {None} or {_cell(example)[0]}
    if types <= {_DATE, _DATETIME} and any(cells):
        # pandas keeps dates as midnights, which would not equal '2024-01-31'.
        if all(cell is None or " " not in cell.removesuffix(_MIDNIGHT) for cell in cells):
            return _DATE, [cell and cell.removesuffix(_MIDNIGHT) for cell in cells]
        return _DATETIME, [cell if cell is None or " " in cell else cell + _MIDNIGHT for cell in cells]
    if _REAL in types and types <= {_BOOLEAN, _INTEGER, _REAL}:
        return _REAL, _floats(name, cells)
    if types == {_BOOLEAN, _INTEGER}:
        types = {_INTEGER}
    if _INTEGER in types and any(isinstance(cell, int) and not -(2**63) <= cell < 2**63 for cell in cells):
        warn(
            f"{name!r} has whole numbers beyond SQLite's 64 bits, so it is stored as text, which does not compare or "
            "add up as numbers do; convert it to float to calculate with it, or to str"
        )
        return _TEXT, [None if cell is None else str(cell) for cell in cells]
    if len(types) == 1:
        return types.pop() or _TEXT, cells
    return _MIXED, [float(cell) if isinstance(cell, Decimal) else cell for cell in cells]


def _floats(name: str, cells: list[Any]) -> list[float | None]:
    if any(isinstance(cell, int | Decimal) and Decimal(repr(float(Decimal(cell)))) != cell for cell in cells):
        warn(f"{name!r} has numbers that SQLite rounds to about 15 digits; convert it to str to keep them, or to float")
    return [cell if cell is None or isinstance(cell, float) else float(Decimal(cell)) for cell in cells]


def _cell(value: Any) -> tuple[str | None, Any]:
    """Returns the value's type, which is None if it is missing, and its stored form. A `Decimal` stays one."""
    if plain := _PLAIN.get(type(value)):
        return plain, printable(value) if plain == _TEXT and not value.isascii() else value
    if value is None or is_missing(value):
        return None, None
    if isinstance(value, float):
        return _REAL, float(value)
    if isinstance(value, datetime):
        if value.utcoffset() is None:
            return _DATETIME, value.isoformat(" ")
        return _UTC, value.astimezone(timezone.utc).replace(tzinfo=None).isoformat(" ")
    if isinstance(value, date | time):
        return _DATE if isinstance(value, date) else _TIME, value.isoformat()
    if isinstance(value, timedelta):
        return _SECONDS, value.total_seconds()
    if isinstance(value, Decimal):
        return _REAL, value
    if isinstance(value, enum.Enum):
        # The numbers that `auto()` gives mean nothing to a model.
        return _cell(value.value if isinstance(value.value, str) or isinstance(value, int) else value.name)
    if is_a(value, "numpy", "generic"):
        return _cell(_from_numpy(value))
    if isinstance(value, bytes | bytearray | memoryview):
        return _BLOB, bytes(value)
    if isinstance(value, int):
        return _INTEGER, int(value)
    if _stored_parts(value) is not None:
        return _JSON, printable(json.dumps(json_shaped(value, _stored_parts, _in_json), ensure_ascii=False))
    return _TEXT, printable(str(value))


def _from_numpy(value: Any) -> Any:
    if value.dtype.kind in "Mm":
        # In nanoseconds, `item` would give a bare number.
        return value.astype(f"{value.dtype.kind}8[us]").item()
    return float(str(value)) if value.dtype.kind == "f" else str(value) if value.dtype.kind == "c" else value.item()


def _stored_parts(value: Any) -> Any:
    """The fields or items of a value that is stored as JSON, or None for any other."""
    if is_a(value, "pydantic", "BaseModel"):
        # A field that is kept out of the repr may be a secret.
        return {name: field for name, field in value.__repr_args__() if name}
    if is_a(value, "numpy", "ndarray") and value.ndim:
        return list(value)
    return None if isinstance(value, enum.Enum) else parts_of(value)


def _in_json(value: Any) -> Any:
    kind, cell = _cell(value)
    if kind == _REAL:
        return float(cell) if math.isfinite(cell) else str(cell)
    return cell.hex() if kind == _BLOB else cell
