"""An answer type as text, so that another process can find it without evaluating or importing anything.

The text is JSON: `"int"`, or a constructor with its arguments, as in `["list", ["class", "shop.Order"]]`.
"""

from __future__ import annotations

import enum
import json
from collections.abc import Mapping
from typing import Any, Literal, TypeVar, Union, get_args, get_origin

from .._values.hints import class_of, generic_parts, is_union, unwrap
from .._values.lookup import loaded_originals
from .._values.registry import find_classes, name_of, remember
from .reading import COLLECTIONS, shape_of
from .scalars import scalars


def describe_type(answer_type: Any) -> str:
    """Returns the type as text. `Annotated` metadata is left out, since its constraints are in the schema."""
    shape_of(answer_type)  # This raises an error that names the fix if the type is not supported.
    return json.dumps(_describe(answer_type, ()))


def find_type(text: str, classes: Mapping[str, type] | None = None) -> Any:
    """Returns the type that `text` describes. It raises `LookupError` if a class in it is not loaded."""
    try:
        return _find(json.loads(text), classes or {})
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise LookupError(f"{text!r} does not describe a type that this process has.") from error


def _describe(annotation: Any, aliases: tuple[Any, ...]) -> Any:
    if annotation is None or annotation is type(None):
        return None
    # An alias that refers to itself has no finite description, and its inner levels are left to the schema.
    if annotation is Any or annotation is object or isinstance(annotation, TypeVar) or annotation in aliases:
        return "Any"
    if annotation is ...:
        return "..."
    if (inner := unwrap(annotation)) is not annotation:
        return _describe(inner, (*aliases, annotation))
    if get_origin(annotation) is Literal:
        return ["Literal", *map(_describe_choice, get_args(annotation))]
    arguments = [_describe(argument, aliases) for argument in get_args(annotation) if argument != ()]
    cls = class_of(annotation)
    if cls is None or is_union(annotation):
        return ["Union", *arguments]
    if cls in COLLECTIONS:
        name = COLLECTIONS[cls].__name__
        return [name, *arguments] if hasattr(annotation, "__args__") else name
    if cls in scalars():
        return cls.__name__
    if parts := generic_parts(cls):
        cls, arguments = parts[0], [_describe(argument, aliases) for argument in parts[1:]]
    remember(cls)
    return ["class", name_of(cls), *arguments]


def _describe_choice(choice: Any) -> Any:
    return [_describe(type(choice), ()), choice.name] if isinstance(choice, enum.Enum) else choice


def _find(description: Any, classes: Mapping[str, type]) -> Any:
    if description is None:
        return None
    if isinstance(description, str):
        named = {cls.__name__: cls for cls in (*scalars(), *COLLECTIONS.values())}
        return (named | {"Any": Any, "Union": Union, "...": ...})[description]
    constructor, *arguments = description
    if constructor == "Literal":
        return Literal[tuple(_find_choice(choice, classes) for choice in arguments)]
    if constructor != "class":
        return _find(constructor, classes)[tuple(_find(argument, classes) for argument in arguments)]
    name, *arguments = arguments
    # A model from `create_model` may be held under another name. It is used if no other class has its name.
    if not (found := find_classes(name, classes)) and len(found := loaded_originals(name)) != 1:
        raise LookupError(f"The class {name} is not loaded. Import its module in this process.")
    cls: Any = found[0]
    return cls[tuple(_find(argument, classes) for argument in arguments)] if arguments else cls


def _find_choice(choice: Any, classes: Mapping[str, type]) -> Any:
    return _find(choice[0], classes).__members__[choice[1]] if isinstance(choice, list) else choice
