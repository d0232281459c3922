"""The shapes of single values."""

from __future__ import annotations

import copy
import enum
import functools
import re
from collections.abc import Callable, Iterable
from typing import Any

from .plain import to_plain
from .shape import Definitions, Schema, Shape, construct, mismatch

_DAY = (
    "(?:[0-9]{4}-(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1[0-9]|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)"
    "|(?:[0-9]{2}(?:0[48]|[2468][048]|[13579][26])|(?:[02468][048]|[13579][26])00)-02-29)"
)
_CLOCK = r"(?:[01][0-9]|2[0-3]):[0-5][0-9](?::[0-5][0-9](?:\.[0-9]+)?)?"
_OFFSET = "(?:[Zz]|[+-](?:[01][0-9]|2[0-3]):[0-5][0-9])?"
DECIMAL_PATTERN = r"^[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,6})?$"
_UUID = "^[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$"

# JSON Schema's formats of these names insist on an offset, which Python's naive times do not have.
TIME_PATTERNS = {"date-time": f"^{_DAY}[Tt ]{_CLOCK}{_OFFSET}$", "time": f"^{_CLOCK}{_OFFSET}$"}


class Anything(Shape):
    def schema(self, definitions: Definitions) -> Schema:
        return {}

    def build(self, plain: Any, path: str) -> Any:
        return plain


class Scalar(Shape):
    def __init__(
        self, cls: type, schema: Schema, expected: str, accepts: Callable[[Any], Any], make: Callable[[Any], Any]
    ) -> None:
        self.cls = cls
        self._schema = schema
        self.expected = expected
        self.accepts = accepts
        self.make = make

    def schema(self, definitions: Definitions) -> Schema:
        return copy.deepcopy(self._schema)

    def build(self, plain: Any, path: str) -> Any:
        if not self.accepts(plain):
            raise mismatch(path, self.expected, plain)
        return construct(lambda: self.make(plain), path, self.cls.__name__)


class Choice(Shape):
    """A `Literal` or an enum."""

    def __init__(self, choices: Iterable[Any]) -> None:
        self.choices = [(to_plain(choice), choice) for choice in choices]

    def schema(self, definitions: Definitions) -> Schema:
        values = [plain for plain, _ in self.choices]
        schema: Schema = {"type": "string", "enum": values} if all(type(x) is str for x in values) else {"enum": values}
        return schema | member_names(choice for _, choice in self.choices) if definitions.for_forms else schema

    def build(self, plain: Any, path: str) -> Any:
        for value, choice in self.choices:
            if value == plain and (type(value) is bool) == (type(plain) is bool):
                return choice
        raise mismatch(path, f"one of {[value for value, _ in self.choices]}", plain)


def member_names(choices: Iterable[Any]) -> Schema:
    """The names for a form to show, if the choices are members of an enum whose values say nothing to a person."""
    members = list(choices)
    are_named = all(isinstance(each, enum.Enum) and not isinstance(each.value, str) for each in members)
    return {"enumNames": [each.name for each in members]} if are_named else {}


def flags(cls: type[enum.Flag]) -> Scalar:
    every = functools.reduce(int.__or__, (member.value for member in cls.__members__.values()), 0)
    return Scalar(
        cls,
        {"type": "integer", "minimum": 0, "maximum": every},
        f"a sum of the values of {cls.__name__}",
        lambda plain: _is_integer(plain) and not int(plain) & ~every,
        lambda plain: cls(int(plain)),
    )


def _is_number(plain: Any) -> bool:
    return type(plain) in (int, float)


def _is_integer(plain: Any) -> bool:
    # To JSON Schema 3.0 is an integer, and what passed the schema should build.
    return type(plain) is int or (type(plain) is float and plain.is_integer())


def _matches(pattern: str) -> Callable[[Any], Any]:
    return lambda plain: type(plain) is str and re.fullmatch(pattern, plain)


def _iso(text: str) -> str:
    """The text in the one form that `fromisoformat` takes on Python 3.10."""
    return re.sub(r"\.([0-9]+)", lambda digits: f".{digits[1][:6]:0<6}", text.upper().replace("Z", "+00:00"))


def _exactly(cls: type, json_type: str, expected: str) -> Scalar:
    return Scalar(cls, {"type": json_type}, expected, lambda plain: type(plain) is cls, lambda plain: plain)


def _clock(cls: Any, format_name: str, example: str) -> Scalar:
    pattern = TIME_PATTERNS[format_name]
    schema = {"type": "string", "pattern": pattern, "examples": [example]}
    return Scalar(cls, schema, f"text like {example!r}", _matches(pattern), lambda text: cls.fromisoformat(_iso(text)))


@functools.cache
def scalars() -> dict[type, Scalar]:
    from datetime import date, datetime, time
    from decimal import Decimal
    from uuid import UUID

    shapes = [
        _exactly(type(None), "null", "None"),
        _exactly(bool, "boolean", "True or False"),
        _exactly(str, "string", "text"),
        Scalar(int, {"type": "integer"}, "an integer", _is_integer, int),
        Scalar(float, {"type": "number"}, "a number", _is_number, float),
        Scalar(
            Decimal,
            {"anyOf": [{"type": "number"}, {"type": "string", "pattern": DECIMAL_PATTERN}]},
            "a number, or text like '19.99'",
            lambda plain: _is_number(plain) or _matches(DECIMAL_PATTERN)(plain),
            lambda plain: Decimal(str(plain)),
        ),
        Scalar(UUID, {"type": "string", "format": "uuid"}, "a UUID with its hyphens", _matches(_UUID), UUID),
        Scalar(
            date,
            {"type": "string", "format": "date"},
            "a date like '2030-01-31'",
            _matches(_DAY),
            date.fromisoformat,
        ),
        _clock(datetime, "date-time", "2030-01-31T09:30:00+01:00"),
        _clock(time, "time", "09:30:00"),
    ]
    return {shape.cls: shape for shape in shapes}
