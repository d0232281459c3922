"""Instances of subclasses of `str`, `dict` and the like, as a value of that base and their own attributes."""

from __future__ import annotations

import functools
from types import BuiltinFunctionType
from typing import Any

from .attributes import Attributes, dict_of
from .limits import Refusal
from .placeholders import DataMismatch

_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8

# A class that defines these still has instances that act like those of its base.
_NEUTRAL = {
    *("__module__", "__doc__", "__slots__", "__dict__", "__weakref__", "__annotations__", "__abstractmethods__"),
    *("__firstlineno__", "__static_attributes__", "__orig_bases__", "__parameters__", "_abc_impl"),
    *("__annotate_func__", "__annotations_cache__"),
    *("__new__", "__init__", "__init_subclass__", "__class_getitem__", "__copy__", "__deepcopy__"),
    *("__reduce__", "__reduce_ex__", "__getnewargs__", "__getstate__", "__setstate__"),
}
# Python has a fallback for each of these, so a copy of a class that lacked one would silently act differently.
_OPTIONAL = {
    *("__bool__", "__missing__", "__len__", "__contains__", "__reversed__", "__radd__", "__iadd__"),
    *("__int__", "__float__", "__bytes__", "__fspath__", "__html__"),
}


def base_of(cls: type) -> type | None:
    """The storable type that `cls` extends with nothing but Python's own attributes and methods."""
    if len(cls.__mro__) < 3:
        return None
    from .bases import BASES

    for base in () if cls in BASES else cls.__mro__:
        if base in BASES and not any(map(_has_hidden_state, _added(cls, base))):
            return base
    return None


def _added(cls: type, base: type) -> list[type]:
    return [each for each in cls.__mro__ if each not in base.__mro__]


def _has_hidden_state(cls: type) -> bool:
    """Whether the class is written in C, and so can hold what no attribute shows."""
    is_python = cls.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE
    has_own_new = isinstance(vars(cls).get("__new__"), BuiltinFunctionType) and vars(cls)["__new__"].__self__ is cls
    return (has_own_new or not is_python) and cls.__basicsize__ != object.__basicsize__


def overridden(cls: type, base: type) -> list[str]:
    """The methods by which instances of `cls` act otherwise than those of `base`."""
    inherited = {name for each in base.__mro__ for name in vars(each)} | _OPTIONAL
    if base is str:
        inherited.remove("__repr__")  # Only a str has a text that does not come from `__repr__`.
    return sorted({name for each in _added(cls, base) for name in vars(each)} & inherited - _NEUTRAL)


class Subclass:
    def __init__(self, cls: type, base: type) -> None:
        from .bases import BASES

        if any("__del__" in vars(each) for each in cls.__mro__):
            raise Refusal(
                f"it is a {cls.__qualname__}, whose __del__ would run again for each copy that is read. "
                f"Convert it to a plain {base.__name__}."
            )
        self.cls, self.base = cls, base
        self.contents, self.create = BASES[base]
        self.attributes = Attributes(cls, base)

    def flatten(self, instance: Any) -> dict[str, Any]:
        value = self.contents(instance)
        data = {"value": value}
        left_out = self.attributes.ignored.union(dict_of(value) or ())
        if dict_of(instance) is instance:
            # `self.__dict__ = self` makes a dict's items its attributes.
            data["is_own_dict"] = True
            left_out.update(value)
        if state := {name: part for name, part in self.attributes.read(instance).items() if name not in left_out}:
            data["attributes"] = state
        return data

    def restore(self, data: dict[str, Any]) -> Any:
        if type(data["value"]) is not self.base:
            raise DataMismatch(f"the class no longer extends {type(data['value']).__name__}")
        instance = self.create(self.cls, data["value"])
        if data.get("is_own_dict"):
            object.__setattr__(instance, "__dict__", instance)
        return self.attributes.write(instance, data.get("attributes", {}))


@functools.lru_cache(maxsize=1024)
def subclass_of(cls: type) -> Subclass | None:
    return Subclass(cls, base) if (base := base_of(cls)) else None
