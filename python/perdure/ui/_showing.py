"""Stored values as plain text of a bounded size."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timezone
from itertools import islice
from typing import Any

from .._base.errors import PerdureError
from .._base.log import log_exception
from .._base.retrievals import Retrieval
from .._text import as_text, is_tabular, shortened
from .._values import Opaque
from .._values.records import record_fields

_TEXT, _ITEMS, _ROWS, _COLUMNS, _DEPTH = 10_000, 50, 10, 20, 6


@dataclass
class Shown:
    name: str
    text: str = ""
    #: A query's result also has its SQL, its first rows, and the queries that failed before it.
    sql: str | None = None
    columns: list[str] = field(default_factory=list)
    rows: list[list[str]] = field(default_factory=list)
    failures: list[tuple[str, str]] = field(default_factory=list)


def cut(text: str, most: int = _TEXT) -> str:
    return shortened(text, most)


def relative(moment: datetime) -> str:
    seconds = (moment - datetime.now(timezone.utc)).total_seconds()
    for unit, size in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if abs(seconds) >= size:
            count = round(abs(seconds) / size)
            span = f"{count} {unit}{'s' * (count > 1)}"
            return f"in {span}" if seconds > 0 else f"{span} ago"
    return "in under a minute" if seconds > 1 else "just now"


def entries(values: Mapping[str, Any]) -> list[Shown]:
    """Prepares each value for display. One that cannot be read does not hide the others."""
    found = []
    for name in islice(values, _ITEMS):
        try:
            found.append(shown(name, values[name]))
        except PerdureError as error:
            found.append(Shown(name, f"Cannot be read: {error}"))
    if len(values) > _ITEMS:
        found.append(Shown("…", f"{len(values) - _ITEMS:,} more keys"))
    return found


def shown(name: str, value: Any) -> Shown:
    if not isinstance(value, Retrieval):
        return Shown(name, cut(_text(value, 0, _TEXT)))
    note = f"{len(value):,} row{'s' * (len(value) != 1)}{', truncated' * value.truncated}"
    note += f"; the first {_ROWS} are shown" * (len(value) > _ROWS)
    note += f"; only the first {_COLUMNS} columns are shown" * (len(value.columns) > _COLUMNS)
    rows = [["NULL" if cell is None else cut(str(cell), 200) for cell in row[:_COLUMNS]] for row in value.rows[:_ROWS]]
    failures = [(failure.sql, failure.error) for failure in value.failures]
    return Shown(name, note, value.sql, value.columns[:_COLUMNS], rows, failures)


def _parts(value: Any) -> Any:
    """An object's fields, whether or not its class is loaded."""
    if isinstance(value, Opaque):
        return value.data
    if dataclasses.is_dataclass(value):
        return {part.name: getattr(value, part.name, None) for part in dataclasses.fields(value)}
    if (fields := record_fields(value)) is not None:
        return fields
    return dict(value) if hasattr(type(value), "model_fields") else value


def _text(value: Any, depth: int, room: int) -> str:
    """An indented outline. It stops soon after `room` characters, so that a huge value costs little."""
    if is_tabular(value):
        return as_text(value)
    value = _parts(value)
    if not isinstance(value, Mapping | list | tuple | set | frozenset) or not value:
        try:
            return str(value.name if isinstance(value, enum.Enum) else value)
        except Exception as error:  # A class's own `__str__` may fail, and an int may be too long to print.
            log_exception(f"a {type(value).__name__} cannot be shown", error, "WARNING")
            return f"<{type(value).__name__}>"
    if depth == _DEPTH:
        return "…"
    pairs = ((f"{k}:", v) for k, v in value.items()) if isinstance(value, Mapping) else (("-", v) for v in value)
    lines = []
    for label, item in islice(pairs, _ITEMS):
        if room <= 0:
            break
        text = cut(_text(item, depth + 1, room), _TEXT // 2)
        gap = "\n" if "\n" in text and label != "-" else " "
        lines.append(f"{label}{gap}{text}".replace("\n", "\n  "))
        room -= len(lines[-1])
    return "\n".join(lines + [f"… ({len(value) - len(lines):,} more)"] * (len(value) > len(lines)))
