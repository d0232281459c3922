"""An exception as storable data, from which a later call raises it again."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Mapping
from dataclasses import asdict
from types import MemberDescriptorType, SimpleNamespace
from typing import Any

from ._errors import RecordedError, UnstorableValue
from ._values import ErrorInfo, decode, encode
from ._values.registry import find_classes, name_of, remember

# An exception can hold others, as a group does. They are followed this deep.
_MAX_DEPTH = 4
_VALIDATION_ERROR = "pydantic_core._pydantic_core.ValidationError"


def describe_error(error: BaseException, depth: int = 0) -> dict[str, Any]:
    """Holds the exception's state only if an instance made from the storable part of that has the same message."""
    cls, info = type(error), ErrorInfo.of(error)
    remember(cls)
    described = {"info": asdict(info), "class": name_of(cls), "cause": _describe(error.__cause__, depth)}
    if described["class"] == _VALIDATION_ERROR:
        return described | {"validation": _describe_validation(error, depth)}
    attributes = {name: data for name, value in _attributes(error).items() if (data := _describe(value, depth))}
    attributes |= {
        name: data for name, value in vars(error).items() if name not in attributes and (data := _numbers(value))
    }
    arguments = _describe(error.args, depth)
    for args in (*[arguments] * bool(arguments), {"value": (info.message,)}):
        with contextlib.suppress(Exception):
            state = {"args": args, "attributes": attributes}
            if ErrorInfo.of(_rebuild(cls, decode(encode(state, info.type)), {})).message == info.message:
                return described | state
    return described


def restore_error(data: dict[str, Any], classes: Mapping[str, type]) -> BaseException:
    """An instance of the class if that is loaded and can be rebuilt, or else a `RecordedError`."""
    info, found = ErrorInfo(**data["info"]), find_classes(data["class"], classes)
    error: BaseException | None = None
    for cls in found:
        with contextlib.suppress(Exception):
            error = _rebuild_validation(cls, data, classes) if "validation" in data else _rebuild(cls, data, classes)
            break
    if error is None:
        error = _stand_in(found[0] if found else Exception, info)
    vars(BaseException)["__cause__"].__set__(error, data["cause"] and _restore(data["cause"], classes))
    return error


def _stand_in(cls: type, info: ErrorInfo) -> RecordedError:
    """It is of the exception's class too where Python allows that, so that the same `except` catches it."""
    for base in cls.__mro__[: cls.__mro__.index(Exception)] if issubclass(cls, Exception) else ():
        has_hooks = type(base) is not type or any("__init_subclass__" in vars(each) for each in base.__mro__[:-1])
        with contextlib.suppress(TypeError):
            if not has_hooks:
                members = {"__str__": lambda self: info.message, "__repr__": Exception.__repr__}
                both = type(RecordedError.__name__, (RecordedError, base), members)
                error: RecordedError = _built_in_base(both).__new__(both, info)
                vars(error)["info"] = info
                return error
    return RecordedError(info)


def _numbers(value: Any) -> dict[str, Any] | None:
    """An object's public numbers, such as a response's status. Its text is left out, since that may hold a secret."""
    fields = getattr(value, "__dict__", {}).items()
    numbers = {name: field for name, field in fields if isinstance(field, int | float) and not name.startswith("_")}
    return {"numbers": numbers} if numbers and _describe(numbers, 0) else None


def _describe_validation(error: Any, depth: int) -> dict[str, Any]:
    """pydantic's error keeps its state in Rust, and gives it out as a list of problems."""

    def problem(fields: dict[str, Any]) -> dict[str, Any]:
        context = {name: data for name, value in fields.get("ctx", {}).items() if (data := _describe(value, depth))}
        given = _describe(fields["input"], depth) or {"value": None}
        return {name: fields[name] for name in ("type", "loc", "msg")} | {"input": given, "ctx": context}

    return {"title": error.title, "problems": list(map(problem, error.errors()))}


def _rebuild_validation(cls: Any, data: dict[str, Any], classes: Mapping[str, type]) -> BaseException:
    def problem(fields: dict[str, Any]) -> dict[str, Any]:
        context = {name: _restore(value, classes) for name, value in fields["ctx"].items()}
        restored = {**fields, "input": _restore(fields["input"], classes), "ctx": context}
        try:
            cls.from_exception_data("", [restored])
        except (KeyError, TypeError):
            restored["type"] = sys.modules["pydantic_core"].PydanticCustomError(fields["type"], fields["msg"], context)
        return restored

    error: BaseException = cls.from_exception_data(
        data["validation"]["title"], list(map(problem, data["validation"]["problems"]))
    )
    return error


def _built_in_base(cls: Any) -> Any:
    while cls.__module__ != "builtins":
        cls = cls.__base__
    return cls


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
    if "numbers" in data:
        return SimpleNamespace(**data["numbers"])
    if "items" in data:
        return type(data["items"])(_restore(item, classes) for item in data["items"])
    return restore_error(data["error"], classes) if "error" in data else data["value"]


def _rebuild(cls: type, data: dict[str, Any], classes: Mapping[str, type]) -> BaseException:
    """Calls none of the class's own code. Raises for a class that cannot be made without it."""
    args = _restore(data["args"], classes)
    error = _built_in_base(cls).__new__(cls, *args)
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
