"""Turns an exception into storable data and back, so that `ctx.once` can raise it again."""

from __future__ import annotations

import contextlib
import re
import sys
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from .._base.error_info import ErrorInfo
from .._base.errors import RecordedError, UnstorableValue
from .._values import decode, encode
from .._values.attributes import Attributes, dict_of
from .._values.registry import find_classes, in_modules, loaded_classes, name_of, remember

# An exception can hold others, as a group does. Nested ones are recorded down to this depth.
_MAX_DEPTH = 4
_MAX_SAME_NAMED = 32
_SECRET = re.compile(r"header|cookie|auth|token|secret|passw|credential|api_?key|^params$", re.IGNORECASE)
_VALIDATION_ERROR = "pydantic_core._pydantic_core.ValidationError"


def describe_error(error: BaseException, depth: int = 0) -> dict[str, Any]:
    """Turns an exception into storable data.

    Its arguments are kept only if an instance that is rebuilt from the storable state has the same message.
    """
    cls, info = type(error), ErrorInfo.of(error)
    remember(cls)
    described: dict[str, Any] = {
        "info": asdict(info),
        "class": name_of(cls),
        "cause": _describe(error.__cause__, depth),
    }
    described["bases"] = [name_of(base) for base in cls.__mro__[1:] if issubclass(base, Exception)][:-1]
    if described["class"] == _VALIDATION_ERROR:
        return described | {"validation": _describe_validation(error, depth)}
    attributes = described["attributes"] = _describe_attributes(error, depth)
    arguments = _describe(error.args, depth)
    for args in (*[arguments] * bool(arguments), {"value": (info.message,)}):
        with contextlib.suppress(Exception):
            state = {"args": args, "attributes": attributes}
            if ErrorInfo.of(_rebuild(cls, decode(encode(state, info.type)), {})).message == info.message:
                return described | state
    return described


def restore_error(data: dict[str, Any], classes: Mapping[str, type]) -> BaseException:
    """Rebuilds the exception as its own class if that is loaded and allows it, or else as a `RecordedError`."""
    info, found = ErrorInfo(**data["info"]), _classes_named(data["class"], classes)
    error: BaseException | None = None
    if len(found) == 1:
        with contextlib.suppress(Exception):
            error = (_rebuild_validation if "validation" in data else _rebuild)(found[0], data, classes)
    if error is None:
        error = _placeholder_error([found, *(_classes_named(name, classes) for name in data["bases"])], info)
        if type(error) is not RecordedError:
            _set_attributes(error, data.get("attributes", {}), classes)
        vars(error)["info"] = info
    vars(BaseException)["__cause__"].__set__(error, data["cause"] and _restore(data["cause"], classes))
    return error


def _classes_named(name: str, classes: Mapping[str, type]) -> list[type]:
    """Finds the loaded classes with this name.

    There are several if a function or a client has defined the class repeatedly. A handler could mean any of them.
    """
    found = list(find_classes(name, classes)[:1])
    if found and in_modules(name_of(found[0])) is found[0]:
        return found
    same_named = loaded_classes(name)[:_MAX_SAME_NAMED]
    return same_named[: same_named.index(found[0]) + 1] if found and found[0] in same_named else same_named or found


def _placeholder_error(candidates: list[list[type]], info: ErrorInfo) -> RecordedError:
    """Makes a `RecordedError` that the original's `except` clauses still catch.

    For that it also extends the first group of `candidates` that Python allows as its bases.
    """
    for bases in filter(None, candidates):
        hooked = (
            type(base) is not type or "__init_subclass__" in vars(each) for base in bases for each in base.__mro__[:-1]
        )
        with contextlib.suppress(TypeError):
            if not any(hooked) and all(issubclass(base, Exception) for base in bases):
                members = {"__str__": lambda self: info.message, "__repr__": Exception.__repr__}
                both = type(RecordedError.__name__, (RecordedError, *bases), members)
                error: RecordedError = _built_in_base(both).__new__(both, info)
                return error
    return RecordedError(info)


def _describe_attributes(error: BaseException, depth: int) -> dict[str, Any]:
    described = {}
    for name, value in _attributes(error).items():
        is_secret = _SECRET.search(name) and not isinstance(value, int | float | None)
        described[name] = (not is_secret and _describe(value, depth)) or _describe_numbers(value)
    return described


def _describe_numbers(value: Any) -> dict[str, Any]:
    """Keeps only an object's truth value and public numbers, such as a response's status.

    Its text is left out, since that may hold a secret.
    """
    fields = (dict_of(value) or {}).items()
    numbers = {name: field for name, field in fields if type(field) in (bool, int, float) and not name.startswith("_")}
    try:
        return {"numbers": numbers, "is_true": bool(value)}
    except Exception:  # An array has no truth value.
        return {"numbers": numbers, "is_true": True}


class _Unrecorded:
    """Stands in for an attribute of which only the numbers and the truth value were recorded."""

    def __init__(self, numbers: dict[str, Any], is_true: bool) -> None:
        vars(self).update(numbers, _is_true=is_true)

    def __repr__(self) -> str:
        return "<not recorded>"

    def __bool__(self) -> bool:
        return bool(self._is_true)

    def __getattr__(self, name: object) -> Any:
        raise AttributeError(
            f"ctx.once recorded this failure without {name!r}; catch the error inside the function that you give to "
            "ctx.once, and return what you need of it"
        )

    __getitem__ = __getattr__


def _describe_validation(error: Any, depth: int) -> dict[str, Any]:
    """Describes pydantic's error by its list of problems, because it keeps its state in Rust."""

    hides_input = "input_value=" not in str(error)

    def problem(fields: dict[str, Any]) -> dict[str, Any]:
        context = {name: data for name, value in fields.get("ctx", {}).items() if (data := _describe(value, depth))}
        given = (not hides_input and _describe(fields["input"], depth)) or {"value": None}
        return {name: fields[name] for name in ("type", "loc", "msg")} | {"input": given, "ctx": context}

    return {"title": error.title, "hides_input": hides_input, "problems": list(map(problem, error.errors()))}


def _rebuild_validation(cls: Any, data: dict[str, Any], classes: Mapping[str, type]) -> BaseException:
    def problem(fields: dict[str, Any]) -> dict[str, Any]:
        context = {name: _restore(value, classes) for name, value in fields["ctx"].items()}
        restored = {**fields, "input": _restore(fields["input"], classes), "ctx": context}
        try:
            cls.from_exception_data("", [restored])
        except (KeyError, TypeError):
            restored["type"] = sys.modules["pydantic_core"].PydanticCustomError(fields["type"], fields["msg"], context)
        return restored

    described = data["validation"]
    problems = list(map(problem, described["problems"]))
    error: BaseException = cls.from_exception_data(described["title"], problems, hide_input=described["hides_input"])
    return error


def _built_in_base(cls: Any) -> Any:
    while cls.__module__ != "builtins":
        cls = cls.__base__
    return cls


def _attributes(error: BaseException) -> dict[str, Any]:
    """The exception's attributes, without the empty slots of built-in classes.

    An empty slot reads as None, but setting it to None would make "None" appear in the message.
    """
    layout = Attributes(type(error), BaseException)
    built_in = {name for name, slot in layout.slots.items() if slot.__objclass__.__module__ == "builtins"}
    return {name: value for name, value in layout.read(error).items() if value is not None or name not in built_in}


def _set_attributes(error: BaseException, described: dict[str, Any], classes: Mapping[str, type]) -> None:
    layout = Attributes(type(error), BaseException)
    for name, data in described.items():
        # A group's slots are read-only, and were filled from its arguments.
        with contextlib.suppress(AttributeError):
            layout.write(error, {name: _restore(data, classes)})


def _describe(value: Any, depth: int) -> dict[str, Any] | None:
    """Turns an argument or an attribute into storable data, or returns None if it cannot be stored."""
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
        return _Unrecorded(**data)
    if "items" in data:
        return type(data["items"])(_restore(item, classes) for item in data["items"])
    return restore_error(data["error"], classes) if "error" in data else data["value"]


def _rebuild(cls: type, data: dict[str, Any], classes: Mapping[str, type]) -> BaseException:
    """Makes the exception without running its class's own code. Raises if the class cannot be made that way."""
    if not issubclass(cls, BaseException):
        raise TypeError(f"{cls} is not an exception")
    args = _restore(data["args"], classes)
    error: BaseException = _built_in_base(cls).__new__(cls, *args)
    if type(error) is not cls:
        raise TypeError(f"{cls} has become another class")
    vars(BaseException)["args"].__set__(error, args)
    _set_attributes(error, data["attributes"], classes)
    return error
