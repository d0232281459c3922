"""The shapes that are made of other shapes."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any

from .._base.errors import InvalidAnswer
from .._values.pydantic_fields import default_value
from .defaults import with_defaults
from .scalars import Scalar
from .shape import Definitions, Schema, Shape, construct, mismatch


class Described(Shape):
    def __init__(self, inner: Shape, description: str) -> None:
        self.inner = inner
        self.description = description

    def schema(self, definitions: Definitions) -> Schema:
        return self.inner.schema(definitions) | {"description": self.description}

    def build(self, plain: Any, path: str) -> Any:
        return self.inner.build(plain, path)


class Named(Shape):
    """A class or an alias. It is written in place unless it refers to itself."""

    inner: Shape

    def __init__(self, name: str) -> None:
        self.name = name
        self.recursive = False

    def schema(self, definitions: Definitions) -> Schema:
        if not self.recursive:
            return self.inner.schema(definitions)
        if self not in definitions.names:
            name = definitions.names[self] = definitions.reserve(self.name)
            definitions.schemas[name] = self.inner.schema(definitions)
        return {"$ref": f"#/$defs/{definitions.names[self]}"}

    def build(self, plain: Any, path: str) -> Any:
        return self.inner.build(plain, path)


class Either(Shape):
    def __init__(self, options: list[Shape]) -> None:
        self.options = options

    def schema(self, definitions: Definitions) -> Schema:
        return {"anyOf": [option.schema(definitions) for option in self.options]}

    def build(self, plain: Any, path: str) -> Any:
        # A number keeps its own type when that is an option: 1 stays an int in `float | int`.
        if type(plain) in (int, float) and any(isinstance(x, Scalar) and x.cls is type(plain) for x in self.options):
            return plain
        reasons = []
        for option in self.options:
            try:
                return option.build(plain, path)
            except InvalidAnswer as error:
                reasons.append(str(error))
        raise InvalidAnswer(" Or: ".join(reasons))


class Repeated(Shape):
    """Any number of items of one type."""

    def __init__(self, cls: type, item: Shape) -> None:
        self.cls = cls
        self.item = item
        self.unique = cls in (set, frozenset)

    def schema(self, definitions: Definitions) -> Schema:
        schema: Schema = {"type": "array", "items": self.item.schema(definitions)}
        return schema | {"uniqueItems": True} if self.unique else schema

    def build(self, plain: Any, path: str) -> Any:
        if type(plain) is not list:
            raise mismatch(path, "a list", plain)
        items = [self.item.build(item, f"{path}[{at}]") for at, item in enumerate(plain)]
        built = construct(lambda: self.cls(items), path, self.cls.__name__)
        if len(built) != len(items):
            raise mismatch(path, "a list without repeats", plain)
        return built


class FixedTuple(Shape):
    def __init__(self, items: list[Shape]) -> None:
        self.items = items

    def schema(self, definitions: Definitions) -> Schema:
        schema: Schema = {"type": "array", "minItems": len(self.items), "maxItems": len(self.items)}
        return schema | {"prefixItems": [item.schema(definitions) for item in self.items]} if self.items else schema

    def build(self, plain: Any, path: str) -> Any:
        if type(plain) is not list or len(plain) != len(self.items):
            raise mismatch(path, f"a list of {len(self.items)} items", plain)
        return tuple(item.build(plain[at], f"{path}[{at}]") for at, item in enumerate(self.items))


class IntegerKey(Shape):
    """An integer that is a dict's key. It is written as text, as all of JSON's keys are."""

    _PATTERN = "^(?:0|-?[1-9][0-9]{0,19})$"

    def schema(self, definitions: Definitions) -> Schema:
        return {"type": "string", "pattern": self._PATTERN}

    def build(self, plain: Any, path: str) -> Any:
        if type(plain) is not str or not re.fullmatch(self._PATTERN, plain):
            raise mismatch(path, "an integer", plain)
        return int(plain)


class Entries(Shape):
    """A dict with any number of keys."""

    def __init__(self, key: Shape, value: Shape) -> None:
        self.key = key
        self.value = value

    def schema(self, definitions: Definitions) -> Schema:
        schema = {"type": "object", "additionalProperties": self.value.schema(definitions)}
        names = self.key.schema(definitions)
        return schema if names in ({}, {"type": "string"}) else schema | {"propertyNames": names}

    def build(self, plain: Any, path: str) -> Any:
        if type(plain) is not dict:
            raise mismatch(path, "a dict", plain)
        return {
            self.key.build(key, f"each key of {path}"): self.value.build(value, f"{path}[{key!r}]")
            for key, value in plain.items()
        }


class Record(Shape):
    """A dataclass, a named tuple or a `TypedDict`."""

    def __init__(
        self, cls: type, fields: dict[str, Shape], required: Collection[str], defaults: dict[str, Any]
    ) -> None:
        """`defaults` holds the defaults that are pydantic `Field`s, which the class itself would use as values."""
        self.defaults = defaults
        self.cls = cls
        self.fields = fields
        self.required = [name for name in fields if name in required]

    def schema(self, definitions: Definitions) -> Schema:
        properties = {name: field.schema(definitions) for name, field in self.fields.items()}
        return {
            "type": "object",
            "title": self.cls.__name__,
            "properties": with_defaults(properties, self._declared_defaults()) if definitions.for_forms else properties,
            "required": list(self.required),
            "additionalProperties": False,
        }

    def _declared_defaults(self) -> dict[str, Any]:
        return dict(getattr(self.cls, "__dataclass_fields__", None) or getattr(self.cls, "_field_defaults", {}))

    def build(self, plain: Any, path: str) -> Any:
        if type(plain) is not dict:
            raise mismatch(path, f"a dict with the fields of {self.cls.__name__} ({', '.join(self.fields)})", plain)
        if unknown := [name for name in plain if name not in self.fields]:
            raise InvalidAnswer(f"{path} has no field {unknown[0]!r}. Its fields are {', '.join(self.fields)}.")
        if missing := [name for name in self.required if name not in plain]:
            raise InvalidAnswer(f"{path} must also have {', '.join(missing)}.")
        values = {name: self.fields[name].build(value, f"{path}.{name}") for name, value in plain.items()}
        values |= {name: default_value(field) for name, field in self.defaults.items() if name not in values}
        return construct(lambda: self.cls(**values), path, self.cls.__name__)
