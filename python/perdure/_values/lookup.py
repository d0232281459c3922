"""Finds the class that a reference means, or makes a copy of it. `references` describes what is stored."""

from __future__ import annotations

import collections
import enum
import functools
import importlib
import typing
from collections.abc import Iterable, Mapping
from types import GenericAlias
from typing import Any, Generic, Literal, TypeVar, Union

from .hints import generic_parts, is_model
from .references import FACTORIES, Reference, class_digest, copies, split, variable_of
from .registry import (
    annotated_classes,
    find_classes,
    in_modules,
    in_scripts,
    loaded_classes,
    name_of,
    remember,
    remembered_classes,
)

# A model from `create_model` may have these bases. pydantic loads them on first use, so they may need importing.
_PYDANTIC = ("pydantic.main.BaseModel", "pydantic.root_model.RootModel")
_MAX_COPIES = 1024

_copies_made: dict[tuple[str, str], type] = {}


def classes_for(stored: str, classes: Mapping[str, type]) -> tuple[type, ...]:
    """The classes that a stored name may mean, best first."""
    details, name = split(stored)
    if not details:
        return _Lookup(classes).find(name)
    import json

    return _Lookup(classes).find({"name": name} | json.loads(details))


class _Lookup:
    def __init__(self, classes: Mapping[str, type]) -> None:
        self.classes = classes

    def find(self, reference: Reference) -> tuple[type, ...]:
        if isinstance(reference, str):
            return self._named(reference)
        if "origin" in reference:
            return self._generic(reference)
        name = reference["name"]
        found = self._unnamed(reference) if "digest" in reference else find_classes(name, self.classes)
        return found or (self._copy(reference) if "copy" in reference else self._named(name))

    def _named(self, name: str) -> tuple[type, ...]:
        if name in _PYDANTIC:
            importlib.import_module(name.rpartition(".")[0])
        if found := find_classes(name, self.classes) or loaded_originals(name):
            return found
        # A generic model that was stored without its arguments reads as the model that it was made from.
        origin, bracket, _ = name.partition("[")
        return tuple(filter(is_model, self._named(origin))) if bracket else ()

    def _generic(self, reference: dict[str, Any]) -> tuple[type, ...]:
        origin: Any = next(filter(is_model, self.find(reference["origin"])), None)
        if origin is None:
            return ()
        if reference.get("approximate"):
            for cls in reversed(type.__subclasses__(origin)):
                if generic_parts(cls) and reference["name"].endswith(f".{cls.__qualname__}"):
                    return (cls,)
        if reference.get("has_code"):
            return ()
        cls = origin[tuple(map(self._type, reference["arguments"]))]
        remember(cls)  # pydantic holds the class weakly, and would make it again for each read.
        return (cls,)

    def _unnamed(self, reference: dict[str, Any]) -> tuple[type, ...]:
        name = reference["name"]

        def same(found: Iterable[type]) -> tuple[type, ...]:
            return tuple(cls for cls in _originals(found) if class_digest(cls) == reference["digest"])[:1]

        held = _held(name, reference["variable"]) if "variable" in reference else ()
        annotated = annotated_classes(name, self.classes)
        # An annotation has the class's newest definition, unless only one of the two is held by a variable.
        is_held = "variable" in reference
        newer = tuple(cls for cls in annotated if cls is not in_modules(name) and bool(variable_of(cls)) == is_held)
        return (
            same((*held, *annotated))
            or (() if is_held else newer)
            or same(remembered_classes(name))
            # Searching all loaded classes takes milliseconds, so it is skipped once a copy has been made.
            or same(() if (name, reference["digest"]) in _copies_made else loaded_originals(name))
            or held
            or newer
        )

    def _type(self, description: Any) -> Any:
        if description is None or description == "...":
            return description and ...
        if not isinstance(description, list):
            return Any if description == "Any" else next(iter(self.find(description)), Any)
        constructor, *arguments = description
        if constructor == "TypeVar":
            return _type_variable(*arguments)
        if constructor == "Literal":
            return Literal[tuple(arguments)]
        if constructor == "Union":
            return Union[tuple(map(self._type, arguments))]  # noqa: UP007
        origin, spelling, *arguments = arguments
        cls, parts = self._type(origin), tuple(map(self._type, arguments))
        if cls is Any:
            return Any
        if spelling in typing.__all__:
            return getattr(typing, spelling)[parts]
        return cls[parts] if Generic in cls.__mro__ else GenericAlias(cls, parts)

    def _copy(self, reference: dict[str, Any]) -> tuple[type, ...]:
        recipe = reference["copy"]
        key = reference["name"], reference.get("digest") or str(recipe)
        if cls := _copies_made.get(key):
            return (cls,)
        bases = tuple(map(self._type, recipe.get("bases", ())))
        if Any in bases:
            # Libraries wrap a user's model in one of the same name, with a base of their own.
            return tuple(base for base in bases if base is not Any and name_of(base) == reference["name"])
        if any(map(_has_subclass_hook, bases)):
            return ()
        module, name = _module_in(reference["name"]), reference["name"].rpartition(".")[2]
        make = {"model": self._model, "enum": _enum, "named tuple": _named_tuple, "subclass": _subclass}
        cls = make[recipe["kind"]](name, module, bases, recipe)
        cls.__qualname__ = reference["name"].removeprefix(f"{module}.")
        copies[cls] = reference
        if len(_copies_made) >= _MAX_COPIES:
            _copies_made.clear()
        return (_copies_made.setdefault(key, cls),)

    def _model(self, name: str, module: str, bases: tuple[type, ...], recipe: dict[str, Any]) -> type:
        from pydantic import Field

        if not any(map(is_model, bases)):
            raise TypeError("its base is no longer a pydantic model")
        namespace = {
            "__module__": module,
            "__annotations__": {field: self._type(hint) for field, (hint, _) in recipe["fields"].items()},
            "model_config": recipe["config"] | {"arbitrary_types_allowed": True},
        }
        for field, (_, options) in recipe["fields"].items():
            factory = {"default_factory": FACTORIES[options["default_factory"]]} if "default_factory" in options else {}
            namespace[field] = Field(**options | factory)
        if parameters := tuple(map(self._type, recipe["parameters"])):
            generic: Any = Generic
            bases, namespace["__orig_bases__"] = (*bases, generic), (*bases, generic[parameters])
        return type(name, bases, namespace)


def loaded_originals(name: str) -> tuple[type, ...]:
    """The process's classes of this name, without the copies that were made here."""
    return _originals(loaded_classes(name))


def _has_subclass_hook(cls: type) -> bool:
    """Whether making a subclass would run the user's code, which may enter the copy in a registry."""
    theirs = (
        each for each in cls.__mro__ if each.__module__.partition(".")[0] not in ("builtins", "typing", "pydantic")
    )
    return any({"__init_subclass__", "__pydantic_init_subclass__"} & vars(each).keys() for each in theirs)


def _originals(found: Iterable[type]) -> tuple[type, ...]:
    return tuple(cls for cls in found if cls not in copies)


def _module_in(name: str) -> str:
    return name.partition(".<locals>")[0].rpartition(".")[0]


def _held(name: str, variable: str) -> tuple[type, ...]:
    """Returns the class that the module holds under this variable or name, which may be a newer definition."""
    found = in_modules(f"{_module_in(name)}.{variable}") or in_modules(name)
    found = found or in_scripts(f"{_module_in(name)}.{variable}")
    return (found,) if found and name.endswith(f".{found.__qualname__}") else ()


@functools.cache
def _type_variable(name: str) -> Any:
    return TypeVar(name)


def _enum(name: str, module: str, bases: tuple[Any, ...], recipe: dict[str, Any]) -> type:
    *mixins, base = bases
    if not issubclass(base, enum.Enum) or mixins not in ([], [str], [int], [float]):
        raise TypeError("its bases are not those of a plain enum")
    cls: type = base(name, recipe["members"], module=module, type=next(iter(mixins), None))
    if not issubclass(cls, str | int | float):
        # The class itself may be made later, and its members must equal those that were read before.
        cls.__eq__ = _is_same_member  # type: ignore[assignment, method-assign]
    return cls


def _is_same_member(member: enum.Enum, other: object) -> bool:
    if not isinstance(other, enum.Enum) or type(other).__name__ != type(member).__name__:
        return False
    return (member.name, member.value) == (other.name, other.value)


def _named_tuple(name: str, module: str, bases: tuple[type, ...], recipe: dict[str, Any]) -> type:
    return collections.namedtuple(name, recipe["fields"], rename=True, module=module)


def _subclass(name: str, module: str, bases: tuple[type, ...], recipe: dict[str, Any]) -> type:
    from .bases import BASES

    if bases[0] not in BASES:
        raise TypeError("its base is not a storable type")
    return type(name, bases[:1], {"__module__": module})
