"""A question's JSON Schema as form fields, and the posted fields as an answer."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .._answers import from_text
from .._answers.shape import Schema
from .._base.errors import InvalidAnswer

_EXAMPLES = {"date-time": "2030-01-31T09:00:00+00:00", "time": "09:00:00"}


@dataclass
class Field:
    #: The name of the schema's property, or None if the field is the whole answer.
    key: str | None
    schema: Schema
    is_required: bool
    is_nullable: bool

    @property
    def name(self) -> str:
        return "value" if self.key is None else f"value.{self.key}"

    @property
    def label(self) -> str:
        words = "Answer" if self.key is None else str(self.schema.get("title") or self.key).replace("_", " ")
        return words[:1].upper() + words[1:]

    @property
    def widget(self) -> str:
        kind = self.schema.get("type")
        if kind == "boolean" and self.key is None and not self.is_nullable and "enum" not in self.schema:
            return "buttons"
        if self.choices:
            return "select"
        if kind in ("integer", "number"):
            return str(kind)
        if self.schema.get("format") == "date":
            return "date"
        if kind == "string":
            return "line" if "format" in self.schema or "pattern" in self.schema else "text"
        kinds = {str(option.get("type")) for option in self.schema.get("anyOf", ())}
        return "line" if kinds and kinds <= {"string", "integer", "number", "boolean"} else "json"

    @property
    def choices(self) -> list[tuple[str, str]]:
        """The options of a list. Each is posted as JSON, which keeps 1 apart from "1"."""
        options = self.schema.get("enum", [self.schema["const"]] if "const" in self.schema else [])
        if not options and self.schema.get("type") == "boolean":
            return [("true", "Yes"), ("false", "No")]
        return [(json.dumps(option), str(option)) for option in options]

    @property
    def hint(self) -> str:
        if self.widget == "json":
            return "JSON" if self.schema else "Text or JSON"
        return _EXAMPLES.get(self.schema.get("format", ""), "")

    def read(self, text: str) -> Any:
        if text in dict(self.choices):
            return json.loads(text)
        value = from_text(self.schema, text.replace("\r\n", "\n"))
        # A question without a type would take mistyped JSON as a string.
        if self.widget == "json" and isinstance(value, str) and text.lstrip().startswith(("{", "[")):
            raise InvalidAnswer(f"{self.label} is not valid JSON. Mend it, or put it in double quotes if it is text.")
        return value


def _resolved(schema: Schema, root: Schema) -> Schema:
    target = root.get("$defs", {}).get(schema.get("$ref", "").rpartition("/")[2], {})
    # A definition's title names the class, not the field.
    return {key: value for key, value in target.items() if key != "title"} | schema


def _field(key: str | None, schema: Schema, root: Schema, is_required: bool) -> Field:
    schema = _resolved(schema, root)
    options = schema.get("anyOf", [])
    others = [option for option in options if option.get("type") != "null"]
    if len(others) == 1:
        schema = _resolved(others[0], root) | {name: value for name, value in schema.items() if name != "anyOf"}
    return Field(key, schema, is_required, len(others) < len(options))


def fields_of(schema: Schema) -> list[Field]:
    whole = _resolved(schema, schema)
    if not whole.get("properties"):
        return [_field(None, schema, schema, True)]
    return [_field(key, part, schema, key in whole.get("required", ())) for key, part in whole["properties"].items()]


def answer_of(schema: Schema, form: Mapping[str, str]) -> Any:
    """Reads a posted form as JSON-shaped data. A blank optional field is left out, and so keeps its default."""
    values: dict[str | None, Any] = {}
    for field in fields_of(schema):
        text = form.get(field.name, "")
        if text.strip():
            values[field.key] = field.read(text)
        elif field.is_required:
            if not field.is_nullable and (field.key is None or field.widget != "text"):
                raise InvalidAnswer(f"{field.label} is required.")
            values[field.key] = None if field.is_nullable else ""
    return values.get(None, values)
