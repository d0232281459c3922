"""Reads type annotations."""

from __future__ import annotations

import dataclasses
import enum
import sys
import types
import typing
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from .registry import codec_of, name_of
from .subclasses import base_of

_QUALIFIERS = ("Required", "NotRequired", "ReadOnly", "Final")


def is_model(cls: type) -> bool:
    pydantic = sys.modules.get("pydantic.main")
    return pydantic is not None and issubclass(cls, pydantic.BaseModel)


def is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields") and hasattr(cls, "_field_defaults")


def is_attrs(cls: type) -> bool:
    return hasattr(cls, "__attrs_attrs__")


def generic_parts(cls: Any) -> tuple[Any, ...]:
    """`(Page, Order)` for the pydantic model `Page[Order]`, and nothing for any other class."""
    generic = (
        cls.__pydantic_generic_metadata__ if is_model(cls) and hasattr(cls, "__pydantic_generic_metadata__") else {}
    )
    return (generic["origin"], *generic["args"]) if generic.get("origin") else ()


def is_typed_dict(cls: type) -> bool:
    # Unlike typing.is_typeddict, this knows those of typing_extensions.
    return issubclass(cls, dict) and hasattr(cls, "__required_keys__")


def has_fields(cls: type) -> bool:
    if issubclass(cls, BaseException):
        return False  # An exception is stored as an `ErrorInfo`, even when it is a dataclass.
    return dataclasses.is_dataclass(cls) or is_named_tuple(cls) or is_model(cls) or is_attrs(cls)


def is_union(annotation: Any) -> bool:
    return get_origin(annotation) in (Union, types.UnionType)


def class_of(annotation: Any) -> type | None:
    """`list` for `list[int]`, and `None` for an annotation that names no one class."""
    cls = get_origin(annotation) or annotation
    is_class = cls is not Any and cls is not Annotated and not is_union(annotation) and isinstance(cls, type)
    return cls if is_class else None


def unwrap(annotation: Any) -> Any:
    """The type inside one `Annotated`, `NewType`, alias or qualifier, or else the annotation itself."""
    origin = get_origin(annotation)
    if origin is Annotated or getattr(origin, "_name", None) in _QUALIFIERS:
        return get_args(annotation)[0]
    if isinstance(annotation, dataclasses.InitVar):
        return annotation.type
    if type(annotation).__name__ == "NewType":
        return annotation.__supertype__
    if type(annotation).__name__ == "TypeAliasType":
        try:
            return annotation.__value__
        except NameError:
            return Any
    return annotation


def field_hints(cls: type) -> dict[str, Any]:
    """The annotations of a class and its bases. One that cannot be resolved stays as it was written."""
    model: Any = cls
    if is_model(cls):
        return {name: field.annotation for name, field in model.model_fields.items()}
    hints = {}
    for base in reversed(cls.__mro__):
        module = getattr(sys.modules.get(base.__module__), "__dict__", {})
        # Annotations may also name nested classes, type parameters, or the class itself, which may be in a function.
        local = {name: member for name, member in vars(base).items() if isinstance(member, type)}
        local |= {each.__name__: each for each in (base, *_type_parameters(base))}
        for name, written in _own_annotations(base).items():
            # Each is resolved alone, so that a name imported only under TYPE_CHECKING does not hide the other fields.
            holder = type("Holder", (), {"__annotations__": {name: written}})
            try:
                hints[name] = typing.get_type_hints(holder, module, local, include_extras=True)[name]
            except Exception:
                hints[name] = written
    return hints


def _type_parameters(cls: type) -> tuple[Any, ...]:
    parameters = vars(cls).get("__type_params__")
    return parameters if isinstance(parameters, tuple) else ()


def _own_annotations(cls: type) -> dict[str, Any]:
    if sys.version_info >= (3, 14):
        import annotationlib

        return annotationlib.get_annotations(cls, format=annotationlib.Format.FORWARDREF)
    own = vars(cls).get("__annotations__")
    return own if isinstance(own, dict) else {}


def classes_in(annotations: Iterable[Any]) -> dict[str, type]:
    """The user's classes that these annotations lead to, through generics, unions and fields, by stored name.

    Further classes of one name have a number after it.
    """
    found: dict[str, type] = {}
    seen: dict[int, Any] = {}
    waiting = list(annotations)
    while waiting:
        annotation = waiting.pop()
        if id(annotation) in seen:
            continue
        seen[id(annotation)] = annotation
        if (inner := unwrap(annotation)) is not annotation:
            waiting.append(inner)
        elif get_origin(annotation) is Literal:
            waiting.extend(type(choice) for choice in get_args(annotation))
        elif get_origin(annotation) is not None:
            waiting.extend((get_origin(annotation), *get_args(annotation)))
        elif cls := class_of(annotation):
            if has_fields(cls) or is_typed_dict(cls):
                waiting.extend((*field_hints(cls).values(), *generic_parts(cls)))
            elif not (issubclass(cls, enum.Enum) or codec_of(cls) or base_of(cls)):
                continue
            name = name_of(cls)
            found[f"{name} {len(found)}" if name in found else name] = cls
    return found
