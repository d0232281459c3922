"""Instances of a user's classes, which are stored with the name of their class."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any

from .kinds import kind_for
from .layouts import layout_of
from .limits import Refusal
from .placeholders import DataMismatch
from .references import is_named
from .registry import codec_of
from .subclasses import overridden, subclass_of

OBJECT, ENUM, REGISTERED, SUBCLASS = CLASS_KINDS = ("object", "enum", "registered", "subclass")

_EXPECTED = {
    OBJECT: "a dataclass, attrs class, named tuple or pydantic model",
    ENUM: "an enum",
    SUBCLASS: "a subclass of a storable type",
}


def flattener_of(cls: Any) -> tuple[str, Callable[[Any], Any]] | None:
    """The kind of `cls`, and the function that gives an instance's payload."""
    if codec := codec_of(cls):
        return REGISTERED, codec.encode
    if issubclass(cls, enum.Enum):
        return ENUM, _flatten_member
    if layout := layout_of(cls):
        return OBJECT, layout.flatten
    if kind_for(cls) or not (subclass := subclass_of(cls)):
        return None
    if not is_named(cls) and (methods := overridden(cls, subclass.base)):
        raise Refusal(
            f"it is a {cls.__qualname__}, which has its own {methods[0]} and which another process could not find. "
            f"Define the class at the top level of a module, or convert it to a plain {subclass.base.__name__}."
        )
    return SUBCLASS, subclass.flatten


def restore_instance(kind: str, cls: type, payload: Any) -> Any:
    if kind == OBJECT and (layout := layout_of(cls)):
        return layout.restore(payload)
    if kind == SUBCLASS and (subclass := subclass_of(cls)):
        return subclass.restore(payload)
    if kind == ENUM and issubclass(cls, enum.Enum):
        return _restore_member(cls, payload)
    if kind == REGISTERED and (codec := codec_of(cls)):
        instance = codec.decode(payload)
        if not any(base.__qualname__ == cls.__qualname__ for base in type(instance).__mro__):
            raise DataMismatch(f"the function given to register_type decoded it as a {type(instance).__qualname__}")
        return instance
    raise DataMismatch(f"the class is no longer {_EXPECTED.get(kind, kind)}")


def has_exactly(cls: type, fields: Any) -> bool:
    """Whether the class's fields are those that were stored."""
    layout = layout_of(cls)
    return layout is not None and isinstance(fields, dict) and layout.checks.keys() == fields.keys() - {None}


def _flatten_member(member: enum.Enum) -> str | int:
    if type(member).__members__.get(member._name_) is member:
        return member._name_
    if isinstance(member, enum.Flag):
        return member._value_
    raise Refusal(f"{member!r} is not a declared member of its enum. Store its value instead.")


def _restore_member(cls: type[enum.Enum], payload: str | int) -> enum.Enum:
    if isinstance(payload, int) and issubclass(cls, enum.Flag):
        return cls(payload)
    if isinstance(payload, str) and payload in cls.__members__:
        return cls.__members__[payload]
    raise DataMismatch(f"the enum no longer has the member {payload!r}")
