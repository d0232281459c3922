"""Instances of a user's classes, which are stored with the name of their class."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any

from .hints import has_fields
from .layouts import Unfit, layout_of
from .limits import Refusal
from .registry import codec_of

OBJECT, ENUM, REGISTERED = CLASS_KINDS = ("object", "enum", "registered")


def flattener_of(cls: Any) -> tuple[str, Callable[[Any], Any]] | None:
    """The kind of `cls`, and the function that gives an instance's payload."""
    if codec := codec_of(cls):
        return REGISTERED, codec.encode
    if issubclass(cls, enum.Enum):
        return ENUM, _flatten_member
    return (OBJECT, layout_of(cls).flatten) if has_fields(cls) else None


def restore_instance(kind: str, cls: type, payload: Any) -> Any:
    if kind == OBJECT and has_fields(cls):
        return layout_of(cls).restore(payload)
    if kind == ENUM and issubclass(cls, enum.Enum):
        return _restore_member(cls, payload)
    if kind == REGISTERED and (codec := codec_of(cls)):
        instance = codec.decode(payload)
        if not any(base.__qualname__ == cls.__qualname__ for base in type(instance).__mro__):
            raise Unfit(f"the function given to register_type decoded it as a {type(instance).__qualname__}")
        return instance
    expected = {OBJECT: "a dataclass, named tuple or pydantic model", ENUM: "an enum"}.get(kind, kind)
    raise Unfit(f"the class is no longer {expected}")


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
    raise Unfit(f"the enum no longer has the member {payload!r}")
