"""Says in plain words what a field takes, with an example."""

from __future__ import annotations

import json
from typing import Any

from .fields import Field, fields_of

_NOUNS = {
    "boolean": "yes or no",
    "integer": "a whole number",
    "number": "a number",
    "date": "a date",
    "date-time": "a date and a time",
    "time": "a time",
    "line": "text in the required form",
    "text": "text",
    "any": "text or JSON",
}
_EXAMPLES: dict[str, list[Any]] = {
    "boolean": [True, False],
    "integer": [42, 7, 1, 0, -1],
    "number": [19.95, 0.5, 1, 0, -0.5],
    "date": ["2030-01-31", "2030-02-28"],
    "date-time": ["2030-01-31 09:30", "2030-01-31T09:30:00+01:00"],
    "time": ["09:30", "09:30:00+01:00"],
    "text": ["first", "second"],
    "any": ["first", "second"],
}
_FORMATS = {
    "uuid": ("an id with its hyphens", "123e4567-e89b-12d3-a456-426614174000"),
    "email": ("an email address", "name@example.com"),
    "duration": ("a duration in days, hours and minutes", "P2DT3H30M"),
    "uri": ("a web address", "https://example.com"),
}
_BOUNDS = {
    "minimum": "at least {}",
    "exclusiveMinimum": "more than {}",
    "maximum": "at most {}",
    "exclusiveMaximum": "less than {}",
    "multipleOf": "a multiple of {}",
    "minLength": "at least {} characters",
    "maxLength": "at most {} characters",
    "minItems": "at least {} items",
    "maxItems": "at most {} items",
    "uniqueItems": "no item twice",
}
_MOST_CHOICES, _DEEPEST_EXAMPLE = 12, 3


def expected(field: Field) -> str:
    """Completes the sentence "Enter ...", as with "a whole number (at least 1), such as 42"."""
    if field.kind == "mixed":
        return ", or ".join(map(expected, field.alternatives))
    if field.kind == "choice":
        more = ", ..." * (len(field.choices) > _MOST_CHOICES)
        return "one of " + ", ".join(map(str, field.choices[:_MOST_CHOICES])) + more
    limits = _limits(field)
    bounds = ", ".join(
        words.format(str(limits[name]).removesuffix(".0")) for name, words in _BOUNDS.items() if name in limits
    )
    bounds = f" ({bounds.replace(' 1 characters', ' 1 character').replace(' 1 items', ' 1 item')})" if bounds else ""
    if field.kind == "json":
        return f"JSON{bounds}, such as {json.dumps(_example(field, 0), ensure_ascii=False)}"
    if field.kind == "list":
        each = "" if field.item.kind in ("text", "any") else f", each {_without_example(field.item)}"
        shown = ", ".join(map(_typed, _examples(field.item)[:2]))
        return f"a list{bounds}, one item a line or with commas between{each}" + f", such as {shown}" * bool(shown)
    noun = _FORMATS.get(field.schema.get("format", ""), [_NOUNS[field.kind]])[0]
    if examples := [] if field.kind in ("boolean", "text", "any") else _examples(field):
        return f"{noun}{bounds}, such as {_typed(examples[0])}"
    return noun + bounds + (f", which is {field.schema['pattern']}" if "pattern" in field.schema else "")


def _without_example(field: Field) -> str:
    return expected(field).partition(", such as")[0]


def _limits(field: Field) -> dict[str, Any]:
    """The bounds of a `Decimal` are in its first alternative."""
    schema = field.schema["anyOf"][0] | field.schema if field.is_decimal else field.schema
    return {name: schema[name] for name in _BOUNDS if schema.get(name, False) is not False}


def _examples(field: Field) -> list[Any]:
    bounds = [bound for bound in _limits(field).values() if field.kind in ("integer", "number")]
    formatted = _FORMATS.get(field.schema.get("format", ""), ())[1:]
    usual = [*field.choices[:2], *_EXAMPLES.get(field.kind, ()), *formatted, *bounds, *(bound + 1 for bound in bounds)]
    return list(filter(field.fits, [*usual, *field.schema.get("examples", ())]))


def _typed(value: Any) -> str:
    return ("no", "yes")[value] if isinstance(value, bool) else str(value)


def _example(field: Field, depth: int) -> Any:
    field, schema = field.alternatives[0], field.alternatives[0].schema
    if depth > _DEEPEST_EXAMPLE:
        return None
    if "properties" in schema:
        whole = field.root | schema | {"$ref": ""}
        return {inner.key: _example(inner, depth + 1) for inner in fields_of(whole) if inner.key is not None}
    if "prefixItems" in schema:
        return [_example(Field.of(None, item, field.root), depth + 1) for item in schema["prefixItems"]]
    if schema.get("type") == "array":
        return [_example(field.item, depth + 1)]
    if schema.get("type") == "object":
        return {"name": _example(Field.of(None, schema.get("additionalProperties"), field.root), depth + 1)}
    return "text" if field.kind in ("text", "any") else next(iter(_examples(field)), "text")
