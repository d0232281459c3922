"""An exception as storable data, from which a later call raises it again."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import asdict
from types import MemberDescriptorType
from typing import Any

from ._errors import RecordedError, UnstorableValue
from ._values import ErrorInfo, decode, encode
from ._values.registry import find_classes, name_of, remember

# An exception can hold others, as a group does. They are followed this deep.
_MAX_DEPTH = 4


def describe_error(error: BaseException, depth: int = 0) -> dict[str, Any]:
    """Holds the class only if an instance made from the storable part of its state has the same message."""
    cls, info = type(error), ErrorInfo.of(error)
    remember(cls)
    attributes = {name: data for name, value in _attributes(error).items() if (data := _describe(value, depth))}
    arguments = _describe(error.args, depth)
    for args in (*[arguments] * bool(arguments), {"value": (info.message,)}):
        with contextlib.suppress(Exception):
            state = {"class": name_of(cls), "args": args, "attributes": attributes}
            if ErrorInfo.of(_rebuild(cls, decode(encode(state, info.type)), {})).message == info.message:
                return {"info": asdict(info), **state}
    return {"info": asdict(info)}


def restore_error(data: dict[str, Any], classes: Mapping[str, type]) -> BaseException:
    """An instance of the class if that is loaded, or else a `RecordedError`."""
    for cls in find_classes(data["class"], classes) if "class" in data else ():
        with contextlib.suppress(Exception):
            return _rebuild(cls, data, classes)
    return RecordedError(ErrorInfo(**data["info"]))


def _slots(cls: type) -> dict[str, MemberDescriptorType]:
    """Built-in exceptions keep fields such as `errno` in slots too."""
    members = {name: member for base in reversed(cls.__mro__) for name, member in vars(base).items()}
    return {name: member for name, member in members.items() if isinstance(member, MemberDescriptorType)}


def _attributes(error: BaseException) -> dict[str, Any]:
    attributes = dict(vars(error))
    for name, slot in _slots(type(error)).items():
        with contextlib.suppress(AttributeError):
            # A built-in's empty slot reads as None, and would print as None if it were set to that.
            if (value := slot.__get__(error)) is not None or slot.__objclass__.__module__ != "builtins":
                attributes[name] = value
    return attributes


def _describe(value: Any, depth: int) -> dict[str, Any] | None:
    """None if it cannot be stored."""
    if depth > _MAX_DEPTH:
        return None
    if isinstance(value, BaseException):
        return {"error": describe_error(value, depth + 1)}
    if type(value) in (list, tuple) and any(isinstance(item, BaseException | list | tuple) for item in value):
        items = [_describe(item, depth + 1) for item in value]
        return {"items": type(value)(items)} if all(items) else None
    try:
        encode(value, "attribute")
    except UnstorableValue:
        return None
    return {"value": value}


def _restore(data: dict[str, Any], classes: Mapping[str, type]) -> Any:
    if "items" in data:
        return type(data["items"])(_restore(item, classes) for item in data["items"])
    return restore_error(data["error"], classes) if "error" in data else data["value"]


def _rebuild(cls: type, data: dict[str, Any], classes: Mapping[str, type]) -> BaseException:
    """Calls none of the class's own code. Raises for a class that cannot be made without it."""
    args = _restore(data["args"], classes)
    base: Any = cls
    while base.__module__ != "builtins":
        base = base.__base__
    error = base.__new__(cls, *args)
    if not isinstance(error, BaseException) or type(error) is not cls:
        raise TypeError(f"{cls} is not the exception that was recorded")
    vars(BaseException)["args"].__set__(error, args)
    slots = _slots(cls)
    for name, value in data["attributes"].items():
        if name not in slots:
            vars(error)[name] = _restore(value, classes)
        else:
            # A group's slots are read-only, and were filled from its arguments.
            with contextlib.suppress(AttributeError):
                slots[name].__set__(error, _restore(value, classes))
    return error
