"""What is stored about a class whose name is not enough to find it again. `lookup` reads it.

A reference is the class's name, or a dict of its `name` and some of these:

- `origin` and `arguments`, for a generic model such as `Page[Order]`; `approximate` if the arguments lack something,
  and `has_code` if that is a serializer, without which the class must not be made again.
- `digest`, which tells apart classes of one name that their module does not hold under it.
- `variable`, the other name under which its module holds it.
- `copy`, all that it takes to make the class again, if it has no code that its instances need.
"""

from __future__ import annotations

import enum
import functools
import re
import sys
import weakref
from collections.abc import Callable, Container
from types import FunctionType
from typing import Annotated, Any, Generic, Literal, TypeVar, get_args, get_origin

from .hints import (
    class_of,
    field_hints,
    generic_parts,
    has_fields,
    is_model,
    is_named_tuple,
    is_typed_dict,
    is_union,
    unwrap,
)
from .registry import in_modules, is_own, name_of
from .subclasses import base_of, overridden

Reference = str | dict[str, Any]

#: The classes that were made from a `copy`, each with the reference under which it is stored again.
copies: weakref.WeakKeyDictionary[type, Reference] = weakref.WeakKeyDictionary()
_unnamed: weakref.WeakKeyDictionary[type, Reference] = weakref.WeakKeyDictionary()

_MAX_LEVELS, _MAX_LENGTH = 6, 4096
FACTORIES = {"list": list, "dict": dict, "set": set}
_SCALARS = (type(None), bool, int, float, str)
_FIELD_OPTIONS = ("alias", "validation_alias", "serialization_alias", "exclude", "frozen")
_CLASS_MAKERS = r"(pydantic|enum|collections|typing)\b|namedtuple_"


def stored_name(cls: type) -> str:
    """Returns a class's reference as text. The name goes last, as values are compared by what follows the last dot."""
    reference = _reference(cls, ())
    if isinstance(reference, str):
        return reference
    import json

    details = {key: part for key, part in reference.items() if key != "name"}
    return f"{json.dumps(details, separators=(',', ':'))}\n{reference['name']}"


def split(stored: str) -> tuple[str, str]:
    """The JSON text in a stored name, which may be empty, and the class's name."""
    details, _, name = stored.partition("\n") if stored.startswith("{") else ("", "", stored)
    return details, name


def is_named(cls: type) -> bool:
    """Whether the class's module holds it, or a newer definition of it, under its name."""
    found = in_modules(name_of(cls))
    # Unlike a class statement, `create_model` leaves no namespace. It is often given the name of another model.
    is_created = is_model(cls) and "__pydantic_parent_namespace__" not in vars(cls)
    return found is cls or (found is not None and not is_created)


def _reference(cls: type, enclosing: tuple[type, ...]) -> Reference:
    if cls in copies:
        return copies[cls]
    if generic_parts(cls) or not is_named(cls):
        if cls not in _unnamed:
            details = _details(cls, (*enclosing, cls))
            _unnamed[cls] = {"name": name_of(cls)} | {key: part for key, part in details.items() if part}
        return _unnamed[cls]
    if not is_own(name := name_of(cls)) and (copy := _subclass_copy(cls)):
        return {"name": name, "copy": copy}
    return name


def _details(cls: type, enclosing: tuple[type, ...]) -> dict[str, Any]:
    def describe_class(each: type) -> Reference:
        if each in (*cls.__bases__, *generic_parts(cls)):
            return _reference(each, enclosing)
        # The types of fields can form a large graph, with cycles. A copy can do without them.
        if each in enclosing or len(enclosing) > _MAX_LEVELS:
            return "Any"
        reference = _reference(each, enclosing)
        return reference if len(str(reference)) <= _MAX_LENGTH else "Any"

    types = _Types(describe_class)
    if parts := generic_parts(cls):
        origin, *arguments = map(types.describe, parts)
        has_code = any(map(_changes_dumps, parts))
        return {"origin": origin, "arguments": arguments, "approximate": types.is_approximate, "has_code": has_code}
    return {"digest": class_digest(cls), "variable": variable_of(cls), "copy": _copy(cls, types.describe)}


def variable_of(cls: type) -> str | None:
    """A name under which the class's module holds it."""
    module = getattr(sys.modules.get(cls.__module__), "__dict__", {})
    return next((name for name, member in list(module.items()) if member is cls), None)


class _Types:
    """Annotations as JSON. What is not understood becomes `Any`."""

    def __init__(self, describe_class: Callable[[type], Any]) -> None:
        self.describe_class = describe_class
        self.is_approximate = False

    def describe(self, annotation: Any, aliases: tuple[Any, ...] = ()) -> Any:
        arguments, cls = get_args(annotation), class_of(annotation)
        if annotation is None or annotation is type(None):
            return None
        if annotation is Any or annotation is ...:
            return "Any" if annotation is Any else "..."
        if get_origin(annotation) is Literal and all(type(choice) in _SCALARS for choice in arguments):
            return ["Literal", *arguments]
        if is_union(annotation):
            return ["Union", *(self.describe(option, aliases) for option in arguments)]
        if cls and not arguments:
            return self.describe_class(cls)
        if cls and not any(isinstance(argument, list) for argument in arguments):
            # pydantic keeps `List[int]` apart from `list[int]`.
            spelling = annotation._name if type(annotation).__module__ == "typing" else None
            return ["Alias", self.describe_class(cls), spelling, *(self.describe(each, aliases) for each in arguments)]
        self.is_approximate = True
        if isinstance(annotation, TypeVar):
            return ["TypeVar", annotation.__name__]
        if (inner := unwrap(annotation)) is not annotation and annotation not in aliases:
            return self.describe(inner, (*aliases, annotation))
        return "Any"


@functools.lru_cache(maxsize=1024)
def class_digest(cls: type) -> str:
    """Returns a digest of the class's bases, fields, members and constants, which is the same in every process."""
    import hashlib

    unnamed = [cls]

    def describe_class(each: type) -> Any:
        if parts := generic_parts(each):
            return list(map(types.describe, parts))
        if each not in unnamed and not is_named(each):
            unnamed.append(each)
        return each.__name__

    types = _Types(describe_class)
    # Describing a class adds the unnamed classes that it uses to `unnamed`, so this loop reaches those too.
    definitions = [_definition(each, types.describe) for each in unnamed]
    return hashlib.sha256(re.sub(r" at 0x\w+", "", ascii(definitions)).encode()).hexdigest()[:12]


def _definition(cls: Any, describe: Callable[[Any], Any]) -> list[Any]:
    members = {name: member for name, member in vars(cls).items() if not name.startswith("_")}
    definition = [
        list(map(describe, (cls, *cls.__bases__))),
        {name: describe(hint) for name, hint in field_hints(cls).items()},
        sorted((name, member if type(member) in _SCALARS else None) for name, member in members.items()),
        [getattr(cls, name, None) for name in ("__members__", "_fields", "__attrs_attrs__")],
    ]
    if is_model(cls):
        fields = cls.model_fields.values()
        definition += [_config(cls), [(_options(field), field.description, field.metadata) for field in fields]]
    return definition


def _copy(cls: type, describe: Callable[[Any], Any]) -> dict[str, Any] | None:
    if is_model(cls):
        return _model_copy(cls, describe)
    if issubclass(cls, enum.Enum):
        members = {name: member.value for name, member in cls.__members__.items()}
        if _has_code(cls, members) or not all(type(value) in _SCALARS for value in members.values()):
            return None
        return {"kind": "enum", "bases": list(map(describe, cls.__bases__)), "members": members}
    if is_named_tuple(cls):
        fields: Any = vars(cls).get("_fields")
        is_plain = fields is not None and cls.__bases__ == (tuple,) and not _has_code(cls, fields)
        return {"kind": "named tuple", "fields": fields} if is_plain else None
    return _subclass_copy(cls)


def _subclass_copy(cls: type) -> dict[str, Any] | None:
    base = None if issubclass(cls, enum.Enum) or has_fields(cls) or is_typed_dict(cls) else base_of(cls)
    if base is None or overridden(cls, base):
        return None
    return {"kind": "subclass", "bases": [name_of(base)]}


def _model_copy(cls: Any, describe: Callable[[Any], Any]) -> dict[str, Any] | None:
    bases = [base for base in cls.__bases__ if base is not Generic]
    inherited = {(name, repr(field)) for base in bases for name, field in getattr(base, "model_fields", {}).items()}
    own = {name: field for name, field in cls.model_fields.items() if (name, repr(field)) not in inherited}
    # Validators are never run on stored values, so a copy can do without them.
    decorators = cls.__pydantic_decorators__
    dispensable = {*decorators.field_validators, *decorators.model_validators, *decorators.validators}
    dumps_with_code = cls.model_config.get("json_encoders") or "exclude_if=" in repr(own)
    dumps_with_code = dumps_with_code or any(_changes_dumps(field.rebuild_annotation()) for field in own.values())
    if dumps_with_code or _has_code(cls, {"model_config", "model_fields", "model_computed_fields", *dispensable}):
        return None
    return {
        "kind": "model",
        "bases": list(map(describe, bases)),
        "parameters": list(map(describe, cls.__pydantic_generic_metadata__["parameters"])),
        "config": _config(cls),
        "fields": {name: [describe(field.annotation), _options(field)] for name, field in own.items()},
    }


def _changes_dumps(annotation: Any, aliases: tuple[Any, ...] = ()) -> bool:
    """Whether anything in an `Annotated` here may change how pydantic dumps the value, as `Base64Str` does."""
    if get_origin(annotation) is Annotated:
        for extra in annotation.__metadata__:
            for part in getattr(extra, "metadata", [extra]):
                if hasattr(part, "__get_pydantic_core_schema__") and not type(part).__name__.endswith("Validator"):
                    return True
    if (inner := unwrap(annotation)) is not annotation:
        return annotation not in aliases and _changes_dumps(inner, (*aliases, annotation))
    return any(_changes_dumps(argument, aliases) for argument in get_args(annotation))


def _config(cls: Any) -> dict[str, Any]:
    return {name: setting for name, setting in cls.model_config.items() if type(setting) in _SCALARS}


def _options(field: Any) -> dict[str, Any]:
    options = {name: option for name in _FIELD_OPTIONS if type(option := getattr(field, name)) in (str, bool)}
    if type(field.default) in _SCALARS:
        options["default"] = field.default
    for name, factory in FACTORIES.items():
        if field.default_factory is factory or (type(field.default) is factory and not field.default):
            options["default_factory"] = name
    return options if field.repr else options | {"repr": False}


def _has_code(cls: type, dispensable: Container[str]) -> bool:
    """Whether the class's author gave it methods, properties or constants."""
    for name, member in vars(cls).items():
        is_method = isinstance(member, FunctionType | classmethod | staticmethod | property | functools.cached_property)
        if name in dispensable or name.startswith("__annotate") or (name.startswith("_") and not is_method):
            continue
        module = getattr(getattr(member, "__func__", member), "__module__", None) or ""
        # pydantic adds `model_post_init` for private attributes.
        if name == "model_post_init" or not re.match(_CLASS_MAKERS, module):
            return True
    return False
