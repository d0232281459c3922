"""The retriever's arguments, checked and made plain for Rust."""

from __future__ import annotations

import enum
import numbers
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from datetime import date, time
from typing import Any, TypedDict

from .._base.checks import Duration, Names, text, texts
from .._base.errors import InvalidArgument
from .._base.escaping import printable
from .._base.retrievals import Retrieval
from .._base.urls import url_text

Tables = Iterable[str] | Mapping[str, Iterable[str] | None] | None
SelectTables = Callable[[str, dict[str, str]], Iterable[str] | Awaitable[Iterable[str]]]
_DATA_FILE = r"\.(csv|tsv|parquet|xlsx?|jsonl?|ndjson|feather|arrow)(\.(gz|zip|bz2|xz|zst))?\s*$"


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
    match_values: bool
    candidates: int
    select_tables: SelectTables | None


def database_url(database: Any) -> str:
    url = url_text(database)
    if "://" not in url and (data_file := re.search(_DATA_FILE, url, re.IGNORECASE)):
        raise InvalidArgument(
            f"a {data_file[0].strip()} file is not a database; read it into a frame with pandas or polars, "
            'and pass {"name": frame}'
        )
    return url


def history(given: Any) -> list[tuple[str, str]]:
    is_single = isinstance(given, Retrieval | str) or not isinstance(given, Iterable | None)
    items: list[Any] = [given] if is_single else list(given or ())
    if others := [item for item in items if not isinstance(item, Retrieval)]:
        raise InvalidArgument(f"history must hold what retrieve() returned earlier, not a {type(others[0]).__name__}")
    return [(printable(item.question or "Run my query."), printable(item.sql)) for item in items]


def chosen_tables(given: Any) -> list[str]:
    if not isinstance(given, Iterable):
        raise InvalidArgument(f"select_tables= must return the names of tables, not {given!r}")
    return texts("what select_tables= returns", given if isinstance(given, str) else list(given))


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


def digest(given: Mapping[str, Any] | None) -> str:
    """Returns text that is the same in every process for equal parameters, whatever the order of a set's items."""
    import hashlib

    def ordered(param: dict[str, Any]) -> Any:
        return sorted(map(repr, param["value"])) if param["kind"] == "list" else param

    items = sorted((name, ordered(param)) for name, param in params(given).items())
    return hashlib.sha256(repr(items).encode()).hexdigest()[:32]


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
