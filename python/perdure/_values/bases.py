"""The storable types that a class may extend, and how their contents get out of and into its instances.

Only the base's own methods are called. A subclass's constructor may take other arguments or change them, and its other
methods may show something else than what it holds.
"""

from __future__ import annotations

import ipaddress
import pathlib
from collections import ChainMap, Counter, OrderedDict, UserDict, UserList, UserString, defaultdict, deque
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from types import SimpleNamespace
from typing import Any, NamedTuple
from uuid import UUID

from .attributes import Attributes


class Base(NamedTuple):
    #: Turns an instance of a subclass into an instance of exactly the base.
    contents: Callable[[Any], Any]
    #: Makes an instance of a subclass from that subclass and such contents.
    create: Callable[[Any, Any], Any]


def _immutable(base: Any, contents: Callable[[Any], Any]) -> Base:
    return Base(contents, base.__new__)


def _mutable(base: Any, contents: Callable[[Any], Any], fill: Callable[[Any, Any], Any] | None = None) -> Base:
    def create(cls: type, value: Any) -> Any:
        instance = base.__new__(cls)
        (fill or base.__init__)(instance, value)
        return instance

    return Base(contents, create)


def _by_arguments(base: Any) -> Base:
    def arguments(value: Any) -> Any:
        # Only the later protocols of pickle keep `fold`.
        return (base.__reduce_ex__(value, 4) if base in (datetime, time) else base.__reduce__(value))[1]

    return Base(lambda instance: base(*arguments(instance)), lambda cls, value: base.__new__(cls, *arguments(value)))


def _by_attributes(base: type, *names: str) -> Base:
    """Describes a base that is written in Python, and keeps its contents in slots or in the attributes `names`."""
    attributes = Attributes(base)

    def create(cls: type, source: Any) -> Any:
        state = {name: part for name, part in attributes.read(source).items() if name in (*names, *attributes.slots)}
        return attributes.write(object.__new__(cls), state)

    return Base(lambda instance: create(base, instance), create)


def _by_text(base: Any) -> Base:
    return _mutable(
        base, lambda instance: base(base.__str__(instance)), lambda instance, value: base.__init__(instance, str(value))
    )


def _fill_in_order(mapping: OrderedDict[Any, Any], value: OrderedDict[Any, Any]) -> None:
    for key, item in value.items():
        OrderedDict.__setitem__(mapping, key, item)


def _dict(mapping: Any) -> dict[Any, Any]:
    return dict(dict.items(mapping))


def _ordered(mapping: Any) -> OrderedDict[Any, Any]:
    return OrderedDict((key, dict.__getitem__(mapping, key)) for key in OrderedDict.__iter__(mapping))


PATHS = (pathlib.PosixPath, pathlib.WindowsPath, pathlib.PurePosixPath, pathlib.PureWindowsPath)
ADDRESSES = tuple(
    getattr(ipaddress, f"IPv{version}{kind}") for version in "46" for kind in ("Address", "Network", "Interface")
)

BASES: dict[type, Base] = {
    str: _immutable(str, str.__str__),
    int: _immutable(int, int.__int__),
    float: _immutable(float, float.__float__),
    complex: _immutable(complex, lambda number: complex(*vars(complex)["__getnewargs__"](number))),
    bytes: _immutable(bytes, lambda data: bytes.__getnewargs__(data)[0]),
    tuple: _immutable(tuple, lambda items: tuple(tuple.__iter__(items))),
    frozenset: _immutable(frozenset, lambda items: frozenset(frozenset.__iter__(items))),
    bytearray: _mutable(bytearray, bytearray.copy),
    list: _mutable(list, list.copy),
    set: _mutable(set, set.copy),
    dict: _mutable(dict, _dict),
    Counter: _mutable(dict, lambda counter: Counter(_dict(counter))),
    OrderedDict: _mutable(OrderedDict, _ordered, _fill_in_order),
    defaultdict: _mutable(
        defaultdict,
        lambda mapping: defaultdict(mapping.default_factory, _dict(mapping)),
        lambda mapping, value: defaultdict.__init__(mapping, value.default_factory, value),
    ),
    deque: _mutable(
        deque,
        lambda queue: deque(deque.__iter__(queue), queue.maxlen),
        lambda queue, value: deque.__init__(queue, value, value.maxlen),
    ),
    # A namespace has no contents besides its attributes, which are stored separately.
    SimpleNamespace: _mutable(SimpleNamespace, lambda _: SimpleNamespace(), lambda _, value: None),
    ChainMap: _by_attributes(ChainMap, "maps"),
    **{base: _by_attributes(base, "data") for base in (UserDict, UserList, UserString)},
    **{base: _by_attributes(base) for base in (Fraction, UUID, *PATHS)},
    **{base: _by_arguments(base) for base in (Decimal, date, datetime, time, timedelta)},
    **{base: _by_text(base) for base in ADDRESSES},
}
