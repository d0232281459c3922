"""Reads and writes an instance's attributes directly, so that none of its class's code runs."""

from __future__ import annotations

import contextlib
import functools
from types import MemberDescriptorType
from typing import Any, cast

State = dict[str, Any]


class Attributes:
    """The `__dict__` and the slots of one class's instances, without the slots that it inherits from `base`."""

    def __init__(self, cls: type, base: type = object) -> None:
        members = {name: member for each in reversed(cls.__mro__) for name, member in vars(each).items()}
        # Cached values and the bookkeeping of `typing`, pydantic and attrs are not stored.
        self.ignored = {"__orig_class__", "__dict__", "__weakref__", "_attrs_cached_hash", *_cached_in_slots(cls)} | {
            name
            for name, member in members.items()
            if isinstance(member, functools.cached_property) or name.startswith("__pydantic_")
        }
        self.slots = {
            name: member
            for name, member in members.items()
            if isinstance(member, MemberDescriptorType) and member.__objclass__ not in base.__mro__
        }

    def read(self, instance: Any) -> State:
        state = dict(dict_of(instance) or ())
        for name, slot in self.slots.items():
            if name not in self.ignored:
                with contextlib.suppress(AttributeError):
                    state[name] = slot.__get__(instance)
        return state

    def write(self, instance: Any, state: State) -> Any:
        for name, value in state.items():
            if name in self.slots:
                self.slots[name].__set__(instance, value)
            else:
                _own_dict(instance)[name] = value
        return instance


def dict_of(instance: Any) -> State | None:
    try:
        return _own_dict(instance)
    except AttributeError:
        return None


def _own_dict(instance: Any) -> State:
    # This avoids `vars`, which would call the `__getattr__` of a class that has no `__dict__`.
    cls: Any = type(instance)
    if _hides_dict(cls):
        import ctypes

        prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object, ctypes.c_char_p)
        return cast(State, prototype(("PyObject_GenericGetDict", ctypes.pythonapi))(ctypes.py_object(instance), None))
    return cast(State, object.__getattribute__(instance, "__dict__"))


@functools.lru_cache(maxsize=1024)
def _hides_dict(cls: type) -> bool:
    """Whether `__dict__` is a property. In Munch and its like, it shows the items instead of the attributes."""
    return any(isinstance(vars(each).get("__dict__"), property) for each in cls.__mro__)


def _cached_in_slots(cls: type) -> list[str]:
    """Returns the slots that attrs has made of cached properties, which the class's `__getattr__` fills."""
    fillers = (vars(each).get("__getattr__") for each in cls.__mro__ if "__attrs_attrs__" in vars(each))
    return [name for filler in fillers for name in getattr(filler, "__globals__", {}).get("cached_properties", ())]
