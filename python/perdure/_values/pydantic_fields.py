"""pydantic's `Field` where pydantic does not read it: on a function's parameter or a plain dataclass's field."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Annotated, Any, get_args

from .layouts import pydantic_default


def is_field(value: Any) -> bool:
    fields = sys.modules.get("pydantic.fields")
    return fields is not None and isinstance(value, fields.FieldInfo)


def is_required(default: Any, empty: Any) -> bool:
    """Whether a parameter or field with this default must be given. `empty` stands for no default at all."""
    return bool(default.is_required()) if is_field(default) else default is empty


def default_value(default: Any) -> Any:
    return pydantic_default(default, {}) if is_field(default) else default


def with_constraints(hint: Any, default: Any) -> Any:
    """The annotation, with the constraints and the description of a `Field` that stands as the default."""
    if not is_field(default):
        return hint
    extras = []
    if default.metadata or default.discriminator:
        constraints = sys.modules["pydantic.fields"].Field(discriminator=default.discriminator)
        constraints.metadata = list(default.metadata)
        extras.append(constraints)
    if default.description:
        extras.append(default.description)
    return Annotated[(hint, *extras)] if extras else hint


def is_constrained(hint: Any) -> bool:
    """Whether the annotation has constraints. `Field`, `conint` and `PositiveInt` all use `annotated_types`."""
    if is_field(hint):
        return bool(hint.metadata)
    return type(hint).__module__ == "annotated_types" or any(map(is_constrained, get_args(hint)))


def checker_for(hint: Any) -> Callable[[Any], str | None] | None:
    """A function that says why a value breaks the constraints in this annotation, if it has any."""
    if "pydantic" not in sys.modules or not is_constrained(hint):
        return None
    from pydantic import TypeAdapter, ValidationError

    # pydantic takes no configuration for a model itself, so the value is checked inside a tuple.
    adapter = TypeAdapter(tuple[hint], config={"arbitrary_types_allowed": True})

    def check(value: Any) -> str | None:
        try:
            adapter.validate_python((value,))
        except ValidationError as error:
            return error.errors()[0]["msg"]
        return None

    return check
