"""Corrects a model's JSON where a value has the wrong type but only one reading, such as "2" for an integer."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any, TypeVar

from .._base.errors import InvalidAnswer
from .shape import Schema
from .typed_text import from_text, json_types, options_of

T = TypeVar("T")


def read_leniently(read: Callable[[Any], T], plain: Any, schema: Schema) -> T:
    """Reads the data as it is, or if `read` raises `InvalidAnswer`, with such values corrected."""
    try:
        return read(plain)
    except InvalidAnswer:
        with contextlib.suppress(RecursionError):
            return read(_coerced(schema, plain, schema))
        raise


def _coerced(schema: Any, plain: Any, root: Schema) -> Any:
    """The data with such values replaced. Anything else stays as it is, for the schema to accept or refuse."""
    options = options_of(schema, root)
    types = json_types(options)
    if isinstance(plain, str) and not any(_takes_any_text(option) for option in options):
        read = from_text(schema, plain, root) if types or any("enum" in option for option in options) else plain
        # A float this large may have lost digits. Blank text may stand for the default as well as for None.
        is_unclear = (isinstance(read, float) and abs(read) >= 2**53) or not plain.strip()
        plain = plain if is_unclear else read
    elif type(plain) is int and "string" in types and not types & {"integer", "number", "boolean"}:
        return str(plain)
    elif type(plain) is int and plain in (0, 1) and types - {"null"} == {"boolean"}:
        return bool(plain)
    kind = "object" if isinstance(plain, dict) else "array" if isinstance(plain, list) else None
    # Among several kinds of object or list, it is not clear which one is meant.
    if len(containers := [option for option in options if kind in json_types([option])]) != 1:
        return plain
    [option] = containers
    if isinstance(plain, dict):
        fields, others = option.get("properties", {}), option.get("additionalProperties")
        return {name: _coerced(fields.get(name, others), value, root) for name, value in plain.items()}
    items = [*option.get("prefixItems", ()), *[option.get("items")] * len(plain)]
    return [_coerced(item, value, root) for item, value in zip(items, plain, strict=False)]


def _takes_any_text(option: Schema) -> bool:
    return "string" in json_types([option]) and not {"enum", "const"} & option.keys()
