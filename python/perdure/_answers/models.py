"""The shape of a type that pydantic validates."""

from __future__ import annotations

import functools
import json
from collections.abc import Iterator
from typing import Any

from .._base.errors import InvalidAnswer
from .defaults import EMPTY_FACTORIES
from .plain import to_plain
from .scalars import DECIMAL_PATTERN, TIME_PATTERNS, member_names
from .shape import Definitions, Schema, Shape, construct

_REFERENCE = "#/$defs/"
_JSON_TYPE_ERRORS = ("bool_type", "int_type", "float_type", "string_type")


class Validated(Shape):
    def __init__(self, annotation: Any) -> None:
        from pydantic import TypeAdapter

        self.name = annotation.__name__ if isinstance(annotation, type) else "value"
        self.adapter: TypeAdapter[Any] = TypeAdapter(annotation)
        self.own_schema = json.dumps(self.adapter.json_schema())

    def schema(self, definitions: Definitions) -> Schema:
        generated = (
            json.dumps(self.adapter.json_schema(schema_generator=_form_generator())) if definitions.for_forms else None
        )
        schema: Schema = json.loads(generated or self.own_schema)
        own = schema.pop("$defs", {})
        names = {name: definitions.reserve(name) for name in own}
        for root in (schema, *own.values()):
            for part in _subschemas(root):
                _tighten(part)
                if "$ref" in part:
                    part["$ref"] = _REFERENCE + names[part["$ref"].removeprefix(_REFERENCE)]
        definitions.schemas.update({names[name]: definition for name, definition in own.items()})
        return schema

    def build(self, plain: Any, path: str) -> Any:
        if unknown := list(_unknown_fields(json.loads(self.own_schema), plain)):
            raise InvalidAnswer(f"{path} has no field {unknown[0]!r}. Leave it out.")
        return construct(lambda: self._validate(json.dumps(plain)), path, self.name)

    def _validate(self, text: str) -> Any:
        from pydantic import ValidationError

        try:
            return self.adapter.validate_json(text, strict=True)
        except ValidationError as error:
            if not all(map(_is_only_too_strict, error.errors())):
                raise
        return self.adapter.validate_json(text)


@functools.cache
def _form_generator() -> Any:
    from pydantic.json_schema import GenerateJsonSchema

    class FormGenerator(GenerateJsonSchema):
        def decimal_schema(self, schema: Any) -> Schema:
            """Without a pattern, which some versions of pydantic leave out, this would read as `float | str`."""
            generated = super().decimal_schema(schema)
            for option in generated.get("anyOf", ()):
                if option.get("type") == "string":
                    option["pattern"] = DECIMAL_PATTERN
            return generated

        def default_schema(self, schema: Any) -> Schema:
            generated, factory = super().default_schema(schema), schema.get("default_factory")
            return generated | {"default": to_plain(factory())} if factory in EMPTY_FACTORIES else generated

        def enum_schema(self, schema: Any) -> Schema:
            return super().enum_schema(schema) | member_names(schema["members"])

    return FormGenerator


def _is_only_too_strict(problem: Any) -> bool:
    if problem["type"] == "int_type":
        return type(problem["input"]) is float and problem["input"].is_integer()
    if problem["type"].startswith(("date", "time")) and type(problem["input"]) is not str:
        return False
    # After a "before" validator, strict mode no longer knows that it reads JSON, and wants real dates and tuples.
    is_type_error = problem["type"].endswith("_type") or problem["type"] == "is_instance_of"
    return is_type_error and problem["type"] not in _JSON_TYPE_ERRORS


def _unknown_fields(schema: Schema, plain: Any) -> Iterator[str]:
    # pydantic ignores unknown fields by default, so a misspelt field would silently take its default.
    if type(plain) is dict and "properties" in schema and not schema.get("additionalProperties"):
        yield from (name for name in plain if name not in schema["properties"])


def _subschemas(schema: Any) -> Iterator[Schema]:
    if not isinstance(schema, dict):
        return
    yield schema
    for keyword in ("items", "additionalProperties", "propertyNames", "not"):
        yield from _subschemas(schema.get(keyword))
    for keyword in ("anyOf", "oneOf", "allOf", "prefixItems"):
        for option in schema.get(keyword, ()):
            yield from _subschemas(option)
    for keyword in ("properties", "patternProperties"):
        for member in schema.get(keyword, {}).values():
            yield from _subschemas(member)


def _tighten(schema: Schema) -> None:
    if "properties" in schema:
        schema.setdefault("additionalProperties", False)
    if schema.get("format") in TIME_PATTERNS:
        schema["pattern"] = TIME_PATTERNS[schema.pop("format")]
    # `discriminator` is an OpenAPI keyword, and its references would be stale.
    schema.pop("discriminator", None)
    try:
        json.dumps(schema.get("default"), allow_nan=False)
    except ValueError:
        del schema["default"]
