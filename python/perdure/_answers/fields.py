"""Splits an answer's JSON Schema into the fields that a person fills in."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from .. import _core
from .._base.errors import InvalidAnswer, UnstorableValue
from .._values import encode
from .plain import to_plain
from .scalars import TIME_PATTERNS
from .shape import Schema
from .typed_text import json_types, options_of

FieldKind = Literal[
    "boolean",
    "choice",
    "integer",
    "number",
    "date",
    "date-time",
    "time",
    "line",
    "text",
    "mixed",
    "list",
    "json",
    "any",
]
_TIME_KINDS: tuple[FieldKind, ...] = ("date", "date-time", "time")
_TYPES_OF_VALUES = {bool: "boolean", int: "number", float: "number", str: "string"}


@dataclass
class Field:
    #: The name of the schema's property, or None if the field is the whole answer.
    key: str | None
    #: The field's schema, with its reference followed and without its alternative of null.
    schema: Schema
    #: The schema as it was given, and the one that holds the definitions.
    declared: Any
    root: Schema
    is_required: bool
    is_nullable: bool

    @classmethod
    def of(cls, key: str | None, declared: Any, root: Schema, is_required: bool = True) -> Field:
        schema = _resolved(declared, root)
        options = [_resolved(option, root) for option in schema.get("anyOf", [])]
        if isinstance(schema.get("type"), list):
            options = [{"type": kind} for kind in schema.pop("type")]
        others = [option for option in options if option.get("type") != "null"]
        if options:
            rest = {name: value for name, value in schema.items() if name != "anyOf"}
            schema = (others[0] if len(others) == 1 else {"anyOf": others}) | rest
        return cls(key, schema, declared, root, is_required, len(others) < len(options))

    @property
    def label(self) -> str:
        # The title of an object names its class, and not the field.
        title = None if "properties" in self.schema else self.schema.get("title")
        # pydantic makes a title from an alias in camel case without parting its words.
        if self.key and (not title or str(title).lower() == self.key.lower()):
            title = re.sub("(?<=[a-z])([A-Z])(?=[a-z])", lambda found: f" {found[1].lower()}", self.key)
        words = "Answer" if self.key is None else str(title).replace("_", " ")
        return words[:1].upper() + words[1:]

    @cached_property
    def alternatives(self) -> list[Field]:
        """A field for each type that a union allows, or else this one."""
        if "anyOf" not in self.schema or self.is_decimal:
            return [self]
        return [Field.of(self.key, option, self.root) for option in self.schema["anyOf"]]

    @cached_property
    def is_decimal(self) -> bool:
        """Whether the number may be given as text, which keeps every digit."""
        options = self.schema.get("anyOf", ())
        kinds = {(str(option.get("type")), "pattern" in option) for option in options}
        return len(options) == 2 and kinds == {("number", False), ("string", True)}

    @property
    def choices(self) -> list[Any]:
        return list(self.schema.get("enum", [self.schema["const"]] if "const" in self.schema else []))

    @cached_property
    def item(self) -> Field:
        return Field.of(None, self.schema.get("items", {}), self.root)

    @cached_property
    def kind(self) -> FieldKind:
        schema, types = self.schema, json_types(options_of(self.schema, self.root))
        if self.choices:
            return "choice"
        if self.is_decimal or types == {"number"}:
            return "number"
        if "anyOf" in schema or "oneOf" in schema:
            return "mixed" if types and types <= {"string", "integer", "number", "boolean"} else "json"
        if types == {"string"}:
            for kind in _TIME_KINDS:
                if schema.get("format") == kind or schema.get("pattern", ...) == TIME_PATTERNS.get(kind):
                    return kind
            return "line" if "format" in schema or "pattern" in schema else "text"
        if types == {"array"} and "prefixItems" not in schema:
            # An item's kind is asked for only if it is no list, since a list may hold its own type.
            is_nested = "array" in json_types(options_of(self.item.schema, self.root))
            return "json" if is_nested or self.item.kind == "json" else "list"
        return "boolean" if types == {"boolean"} else "integer" if types == {"integer"} else "json" if types else "any"

    def problem_with(self, value: Any) -> str | None:
        """Why a JSON-shaped value does not fit the field, in the validator's words, or None if it fits."""
        definitions = {name: self.root[name] for name in ("$defs", "definitions") if name in self.root}
        try:
            stored = encode(to_plain(value), self.label)
        except (InvalidAnswer, UnstorableValue):
            return "it is too large, or cannot be written as JSON"
        return _core.schema_problem(json.dumps({"allOf": [self.declared], **definitions}), stored)

    def fits(self, value: Any) -> bool:
        return self.problem_with(value) is None


def _resolved(schema: Any, root: Schema) -> Schema:
    if not isinstance(schema, dict):
        return {}
    # A definition's title names the class, not the field.
    target = {key: value for key, value in options_of(schema, root)[0].items() if key != "title"}
    return target | {key: value for key, value in schema.items() if key != "$ref"}


def whole_field(schema: Schema) -> Field:
    """One field for the whole answer."""
    return Field.of(None, schema, schema)


def fields_of(schema: Schema) -> list[Field]:
    """A field for each property of an object, or else one for the whole answer."""
    return _properties(schema) or [whole_field(schema)]


def argument_fields(schema: Schema, given: Mapping[str, Any]) -> list[Field]:
    """A field for each of a tool's parameters, and for each `given` argument that its schema does not describe."""
    fields = {field.key: field for field in _properties(schema)}
    for name in (name for name in given if name not in fields):
        kind = _TYPES_OF_VALUES.get(type(given[name]))
        fields[name] = Field.of(name, {"type": kind} if kind else {}, schema)
    return list(fields.values())


def _properties(schema: Schema) -> list[Field]:
    whole = _resolved(schema, schema)
    required = whole.get("required", ())
    return [Field.of(key, part, schema, key in required) for key, part in whole.get("properties", {}).items()]
