"""Tells whether a field's value is of its annotated type, without running any of the class's code."""

from __future__ import annotations

from collections.abc import Callable
from itertools import islice
from typing import Any, Literal, get_args, get_origin

from .._base.error_info import ErrorInfo
from .hints import class_of, is_typed_dict, is_union, unwrap
from .placeholders import Opaque

Check = Callable[[Any], bool]

# A changed annotation shows in the first few items and levels, and large values stay cheap to check.
_SAMPLE = 16
_LEVELS = 5

_ALSO_ACCEPTED: dict[type, tuple[type, ...]] = {float: (int,), complex: (int, float)}


def check_for(annotation: Any, levels: int = _LEVELS) -> Check:
    """Returns a function that tests a value against the annotation. What is not understood accepts any value."""
    if levels == 0:
        return _anything
    if (inner := unwrap(annotation)) is not annotation:
        return check_for(inner, levels)
    if get_origin(annotation) is Literal:
        choices = get_args(annotation)
        return lambda value: type(value) is Opaque or any(_is_choice(value, choice) for choice in choices)
    if is_union(annotation):
        options = [check_for(option, levels - 1) for option in get_args(annotation)]
        return lambda value: any(option(value) for option in options)
    cls = class_of(annotation)
    if cls is None or getattr(cls, "_is_protocol", False):
        return _anything
    is_instance = _instance_check(dict if is_typed_dict(cls) else cls)
    arguments = get_args(annotation)
    if not arguments or cls not in (list, tuple, set, frozenset, dict):
        return is_instance
    parts = [check_for(argument, levels - 1) for argument in arguments]
    items_fit = _items_check(cls, parts, repeated=arguments[-1] is ...)
    return lambda value: items_fit(value) if type(value) is cls else is_instance(value)


def _anything(value: Any) -> bool:
    return True


def _is_choice(value: Any, choice: Any) -> bool:
    # `==` would not do: it takes 1 for True, and tells an enum's members from those of its redefinition.
    return type(value).__name__ == type(choice).__name__ and repr(value) == repr(choice)


def _instance_check(cls: type) -> Check:
    accepted = (cls, Opaque, ErrorInfo, *_ALSO_ACCEPTED.get(cls, ()))
    # A class of the same name passes too, since the value may be of a newer definition than the annotation.
    name = cls.__name__.partition("[")[0]
    return lambda value: isinstance(value, accepted) or any(base.__name__ == name for base in type(value).__mro__)


def _items_check(cls: type, parts: list[Check], repeated: bool) -> Check:
    if cls is dict:
        return lambda value: all(parts[0](key) and parts[-1](item) for key, item in islice(value.items(), _SAMPLE))
    if cls is tuple and not repeated:
        return lambda value: len(value) == len(parts) and all(fits(x) for fits, x in zip(parts, value, strict=True))
    # A set is checked whole, since its first items differ between processes.
    sample = None if cls in (set, frozenset) else _SAMPLE
    return lambda value: all(map(parts[0], islice(value, sample)))
