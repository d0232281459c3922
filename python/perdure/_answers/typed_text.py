"""Reads a value as people and models type it, guided by its JSON Schema."""

from __future__ import annotations

import contextlib
import json
import math
from typing import Any

from .shape import Schema

_TRUTHS = {"yes": True, "y": True, "true": True, "on": True, "1": True}
_TRUTHS |= {"no": False, "n": False, "false": False, "off": False, "0": False}
_JSON_TYPES: dict[type, set[str]] = {
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"integer", "number"},
    str: {"string"},
    list: {"array"},
    dict: {"object"},
    type(None): {"null"},
}


def _refuse(constant: str) -> None:
    raise ValueError(constant)


def from_text(schema: Schema, text: str, root: Schema | None = None) -> Any:
    """Reads text as JSON-shaped data. Text that fits nothing comes back as it is, for the schema to refuse.

    `root` holds the definitions, if the schema is part of a larger one.
    """
    options = options_of(schema, root or schema)
    types = json_types(options)
    choices = [
        choice for option in options for choice in option.get("enum", [option["const"]] if "const" in option else ())
    ]
    word = text.strip().lstrip("\ufeff")
    for normalise in (str, str.casefold):
        matches = [choice for choice in choices if normalise(str(choice)) == normalise(word)]
        if len(set(map(str, matches))) == 1:
            return matches[0]
    if types == {"string"} and not choices:
        return word if "format" in schema or "pattern" in schema else text
    if "boolean" in types and word.lower() in _TRUTHS and not (word.isdigit() and types & {"integer", "number"}):
        return _TRUTHS[word.lower()]
    if "null" in types and word.lower() in ("none", "null", ""):
        return None
    with contextlib.suppress(ValueError, RecursionError):
        value = json.loads(word, parse_constant=_refuse)
        # A Decimal takes a number or patterned text, and only the text keeps every digit.
        if isinstance(value, float) and any("pattern" in option for option in options):
            return word
        # Where text is allowed, `true` or `[1]` is text unless a boolean or a list is allowed too.
        return text if "string" in types and not types & _JSON_TYPES[type(value)] else value
    for kind, read in (("integer", int), ("number", float)):
        with contextlib.suppress(ValueError):
            if kind in types and abs(number := read(word)) < math.inf:
                return number
    return text


def options_of(schema: Any, root: Schema) -> list[Schema]:
    """The schema and its alternatives, with their references followed. A schema that is a bool has none."""
    if not isinstance(schema, dict):
        return []
    definitions = root.get("definitions", {}) | root.get("$defs", {})
    options = [schema, *schema.get("anyOf", ()), *schema.get("oneOf", ())]
    return [definitions.get(it.get("$ref", "").rpartition("/")[2], it) for it in options if isinstance(it, dict)]


def json_types(options: list[Schema]) -> set[str]:
    return {kind for option in options for kind in _listed(option.get("type"))}


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []
