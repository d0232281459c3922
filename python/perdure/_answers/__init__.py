"""Typed answers to questions: a type's JSON Schema, and its instances to and from JSON-shaped data."""

from __future__ import annotations

from typing import Any

from .._base.errors import InvalidAnswer
from .coercion import read_leniently
from .descriptions import describe_type, find_type
from .plain import to_plain
from .reading import shape_of
from .shape import Definitions, Schema
from .typed_text import from_text

__all__ = ["build", "describe_type", "find_type", "from_text", "read_leniently", "schema_of", "to_plain"]


def schema_of(answer_type: Any, *, for_forms: bool = False) -> Schema:
    """A self-contained JSON Schema, as tight as the type allows. Raises `InvalidArgument` for a type without one.

    One for forms also has the defaults of fields and the names of an enum's members, and marks every `Decimal`.
    """
    definitions = Definitions(for_forms)
    schema = shape_of(answer_type).schema(definitions)
    return schema | {"$defs": definitions.schemas} if definitions.schemas else schema


def build(answer_type: Any, plain: Any) -> Any:
    """The instance that `plain` describes, checked by the class's own validation. Raises `InvalidAnswer`."""
    try:
        return shape_of(answer_type).build(plain, "answer")
    except RecursionError:
        raise InvalidAnswer("The answer is nested too deeply. Give a flatter one.") from None
