"""Turns an annotation into a shape."""

from __future__ import annotations

import dataclasses
import enum
from collections import abc
from typing import Annotated, Any, ForwardRef, Literal, TypeVar, get_args, get_origin

from .._base.callables import interface_of
from .._base.error_info import ErrorInfo
from .._base.errors import InvalidAnswer, InvalidArgument
from .._values import pydantic_fields
from .._values.hints import class_of, field_hints, is_named_tuple, is_typed_dict, is_union, unwrap
from .composites import Described, Either, Entries, FixedTuple, IntegerKey, Named, Record, Repeated
from .models import Validated
from .scalars import Anything, Choice, flags, scalars
from .shape import Definitions, Shape

COLLECTIONS: dict[type, type] = {
    list: list,
    abc.Sequence: list,
    abc.MutableSequence: list,
    tuple: tuple,
    set: set,
    abc.Set: set,
    abc.MutableSet: set,
    frozenset: frozenset,
    dict: dict,
    abc.Mapping: dict,
    abc.MutableMapping: dict,
}


def shape_of(answer_type: Any) -> Shape:
    # None means "any value" only as the whole answer type. Inside another type it means null.
    return Anything() if answer_type is None else _Reader().shape(answer_type, "")


class _Reader:
    def __init__(self) -> None:
        self.enclosing: list[tuple[Any, Named]] = []

    def shape(self, annotation: Any, field: str) -> Shape:
        """`field` is the class and field that the annotation belongs to, if any, for errors."""
        if annotation is Any or annotation is object or isinstance(annotation, TypeVar):
            return Anything()
        if get_origin(annotation) is Annotated:
            return self._annotated(annotation, field)
        if (inner := unwrap(annotation)) is not annotation:
            if type(annotation).__name__ == "TypeAliasType":
                return self._named(annotation, lambda: self.shape(inner, field))
            return self.shape(inner, field)
        if get_origin(annotation) is Literal:
            return _choice(annotation, get_args(annotation), field)
        if is_union(annotation):
            return Either([self.shape(option, field) for option in get_args(annotation)])
        if isinstance(annotation, (str, ForwardRef)):
            raise _unsupported(annotation, field, "Give the type itself, or define it at the top level of its module.")
        return self._class(annotation, type(None) if annotation is None else class_of(annotation), field)

    def _class(self, annotation: Any, cls: type | None, field: str) -> Shape:
        if cls is None:
            raise _unsupported(annotation, field)
        if cls in scalars():
            return scalars()[cls]
        if cls in COLLECTIONS:
            return self._collection(annotation, COLLECTIONS[cls], field)
        if issubclass(cls, enum.Enum):
            return flags(cls) if issubclass(cls, enum.Flag) else _choice(cls, cls, field)
        if hasattr(cls, "__get_pydantic_core_schema__") or hasattr(cls, "__pydantic_validator__"):
            return _validated(annotation, field)
        if dataclasses.is_dataclass(cls) or is_named_tuple(cls) or is_typed_dict(cls):
            return self._named(annotation, lambda: self._record(cls, get_args(annotation)))
        raise _unsupported(annotation, field)

    def _annotated(self, annotation: Any, field: str) -> Shape:
        inner, *extras = get_args(annotation)
        constrained = any(type(extra).__module__.startswith(("pydantic", "annotated_types")) for extra in extras)
        shape = _validated(annotation, field) if constrained else self.shape(inner, field)
        texts = [extra for extra in extras if isinstance(extra, str)]
        return Described(shape, texts[-1]) if texts else shape

    def _named(self, annotation: Any, read: abc.Callable[[], Shape]) -> Shape:
        for enclosing, named in self.enclosing:
            if enclosing == annotation:
                named.recursive = True
                return named
        named = Named(annotation.__name__)
        self.enclosing.append((annotation, named))
        named.inner = read()
        self.enclosing.pop()
        return named

    def _collection(self, annotation: Any, cls: type, field: str) -> Shape:
        arguments = get_args(annotation)
        if len(arguments) not in (0, 2 if cls is dict else 1) and cls is not tuple:
            raise _unsupported(annotation, field, "Write it like list[int] or dict[str, int].")
        if cls is dict:
            key, value = arguments or (Any, Any)
            return Entries(self._key(key, field), self.shape(value, field))
        if cls is tuple and hasattr(annotation, "__args__") and ... not in arguments:
            return FixedTuple([self.shape(argument, field) for argument in arguments if argument != ()])
        return Repeated(cls, self.shape(arguments[0], field) if arguments else Anything())

    def _key(self, annotation: Any, field: str) -> Shape:
        shape = self.shape(annotation, field)
        if shape is scalars()[int]:
            return IntegerKey()
        if isinstance(shape, Anything) or shape.schema(Definitions()).get("type") == "string":
            return shape
        raise _unsupported(annotation, field, "It is a dict's key, which in JSON is text: use str or int.")

    def _record(self, cls: Any, arguments: tuple[Any, ...]) -> Shape:
        hints, defaults = field_hints(cls), {}
        if is_typed_dict(cls):
            required = {name: _is_required(hint, name in cls.__required_keys__) for name, hint in hints.items()}
        else:
            parameters = interface_of(cls).signature.parameters.values()
            named = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
            required = {p.name: pydantic_fields.is_required(p.default, p.empty) for p in named}
            hints = {p.name: pydantic_fields.with_constraints(hints.get(p.name, Any), p.default) for p in named}
            defaults = {p.name: p.default for p in named if pydantic_fields.is_field(p.default)}
        bound = dict(zip(getattr(cls, "__parameters__", ()), arguments, strict=False))
        fields = {
            name: self.shape(_substitute(hints.get(name, Any), bound), f"{cls.__name__}.{name}") for name in required
        }
        return Record(cls, fields, [name for name in required if required[name]], defaults)


def _is_required(hint: Any, by_default: bool) -> bool:
    # `__required_keys__` misses these markers when annotations are strings.
    while (marker := getattr(get_origin(hint), "_name", None)) not in ("Required", "NotRequired"):
        if unwrap(hint) is hint:
            return by_default
        hint = unwrap(hint)
    return bool(marker == "Required")


def _substitute(hint: Any, bound: dict[Any, Any]) -> Any:
    if isinstance(hint, TypeVar):
        return bound.get(hint, Any)
    if bound and get_origin(hint) and getattr(hint, "__parameters__", ()):
        return hint[tuple(bound.get(parameter, Any) for parameter in hint.__parameters__)]
    return hint


def _choice(annotation: Any, choices: abc.Iterable[Any], field: str) -> Shape:
    try:
        return Choice(choices)
    except InvalidAnswer:
        raise _unsupported(annotation, field, "Give it values that JSON has, such as text or numbers.") from None


def _validated(annotation: Any, field: str) -> Shape:
    try:
        return Validated(annotation)
    except Exception as error:
        raise _unsupported(annotation, field, f"Fix what pydantic reports: {ErrorInfo.of(error)}") from error


def _unsupported(annotation: Any, field: str, fix: str | None = None) -> InvalidArgument:
    fix = fix or (
        "Use bool, int, float, str, Decimal, UUID, a date or time, a Literal or an enum, or a list, dict, union, "
        "dataclass, TypedDict, named tuple or pydantic model of those."
    )
    return InvalidArgument(f"{annotation!r}{f' (in {field})' if field else ''} cannot be described in JSON. {fix}")
