"""The retriever's arguments, checked and made plain for Rust."""

from __future__ import annotations

import enum
import numbers
from collections.abc import Iterable, Mapping
from datetime import date, time
from typing import Any, TypedDict

from .._base.checks import Duration, Names, text, texts
from .._base.errors import InvalidArgument

Tables = Iterable[str] | Mapping[str, Iterable[str] | None] | None


class RetrieverOptions(TypedDict, total=False):
    """The keyword arguments of `SqlRetriever`, which `from_sqlalchemy` and `from_django` pass on."""

    tables: Tables
    exclude: Names
    row_filters: Mapping[str, str] | None
    max_retries: int
    max_rows: int
    timeout: Duration
    instructions: str | None
    examples: Iterable[Any]
    schemas: Names
    functions: Names
    descriptions: Mapping[str, str] | None
    samples: int
    schema_budget: int
    max_bytes: int
    prompt: str | None


def tables(given: Tables) -> list[tuple[str, list[str] | None]] | None:
    if not isinstance(given, Mapping):
        return None if given is None else [(name, None) for name in texts("tables", given)]
    return [
        (text("a key of tables", name), None if columns in (None, "*", ["*"]) else texts("a table's columns", columns))
        for name, columns in given.items()
    ]


def pairs(what: str, given: Mapping[str, str] | None) -> list[tuple[str, str]]:
    if not isinstance(given, Mapping | None):
        raise InvalidArgument(f"{what} must be a dict from names to text, not {given!r}")
    return [(text(f"a key of {what}", name), text(f"{what}[{name!r}]", value)) for name, value in (given or {}).items()]


def examples(given: Any) -> list[tuple[str, str]]:
    items = given.items() if isinstance(given, Mapping) else given
    found = [(item.get("question"), item.get("sql")) if isinstance(item, Mapping) else item for item in items]
    if not all(isinstance(item, tuple | list) and len(item) == 2 for item in found):
        raise InvalidArgument("examples must be (question, sql) pairs")
    return [(text("an example's question", question), text("an example's sql", sql)) for question, sql in found]


def params(given: Mapping[str, Any] | None) -> dict[str, Any]:
    if not isinstance(given, Mapping | None):
        raise InvalidArgument(f"params must be a dict from names to values, not a {type(given).__name__}")
    return {text("a parameter's name", name): _param(name, value) for name, value in (given or {}).items()}


def _param(name: str, value: Any, in_list: bool = False) -> dict[str, Any]:
    from decimal import Decimal
    from uuid import UUID

    value = value.value if isinstance(value, enum.Enum) else value
    if value is None:
        return {"kind": "null"}
    if isinstance(value, bool):
        return {"kind": "bool", "value": value}
    if isinstance(value, numbers.Integral | float | Decimal):
        return {"kind": "number", "value": str(value)}
    if isinstance(value, str | UUID | date | time):
        return {"kind": "text", "value": str(value) and text(f"the parameter {name!r}", str(value))}
    if isinstance(value, bytes):
        return {"kind": "bytes", "value": list(value)}
    if isinstance(value, list | tuple | set | frozenset) and not in_list:
        return {"kind": "list", "value": [_param(name, item, True) for item in value]}
    raise InvalidArgument(
        f"the parameter {name!r} is a {type(value).__name__}; use a number, text, a date, a UUID or a list of them"
    )
