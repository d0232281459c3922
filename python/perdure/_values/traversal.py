"""Finds the attachments in a value."""

from __future__ import annotations

import dataclasses
from collections import UserList, deque
from collections.abc import Mapping
from typing import Any

from .._base.attachments import Attachment
from .._base.retrievals import Retrieval
from .hints import is_attrs, is_model
from .placeholders import Opaque
from .records import attrs_fields, model_fields, record_fields

_SCALARS = (str, bytes, int, float, bool, type(None))
_COLLECTIONS = (list, tuple, set, frozenset, deque, UserList)


def fields_or_self(value: Any) -> Any:
    """An object's fields, whether or not its class is loaded. Any other value is returned as it is."""
    if isinstance(value, Attachment | type):
        return value
    if isinstance(value, Opaque):
        if value._kind != "object" or not isinstance(value.data, dict) or not (notes := value.data.get(None)):
            return value.data
        # Under None are notes on the fields, of which only pydantic's extra ones are fields themselves.
        return {name: part for name, part in value.data.items() if name is not None} | notes.get("extra", {})
    if dataclasses.is_dataclass(value):
        return {part.name: getattr(value, part.name, None) for part in dataclasses.fields(value)}
    if (fields := record_fields(value)) is not None:
        return fields
    if is_model(type(value)):
        return model_fields(value)
    return value


def _shown_fields_or_self(value: Any) -> Any:
    """Leaves out the fields that are kept out of the object's repr, since those may be secrets."""
    if (parts := fields_or_self(value)) is value:
        return value
    cls = type(value)
    if is_attrs(cls):
        declared = attrs_fields(cls)
    else:
        declared = cls.model_fields if is_model(cls) else getattr(cls, "__dataclass_fields__", {})
    hidden = {name for name, field in declared.items() if not field.repr}
    return {name: part for name, part in parts.items() if name not in hidden} if hidden else parts


def attachments_in(value: Any, *, only_shown: bool = False) -> list[Attachment]:
    """The different attachments in the value, in order. With `only_shown`, not those that its repr hides."""
    parts_of = _shown_fields_or_self if only_shown else fields_or_self
    found: dict[object, Attachment] = {}
    # Holding each value keeps Python from giving its id to another one.
    seen: dict[int, Any] = {}
    # A type that has no parts is examined once, which keeps the search cheap in a large value.
    leaves: set[type] = {*_SCALARS, Retrieval}
    waiting = [value]
    while waiting:
        value = waiting.pop()
        if type(value) in leaves or id(value) in seen:
            continue
        parts = value if type(value) in (dict, list, tuple) else parts_of(value)
        if isinstance(parts, dict | Mapping):
            items = [*parts, *parts.values()]
        elif isinstance(parts, _COLLECTIONS):
            items = sorted(parts, key=_order) if isinstance(parts, set | frozenset) else list(parts)
        elif isinstance(parts, Attachment):
            found.setdefault((parts.name, parts.media_type, parts.data), parts)
            continue
        elif parts is value:
            leaves.add(type(value))
            continue
        else:
            items = [parts]
        if not leaves.issuperset(map(type, items)):
            seen[id(value)] = value
            waiting += reversed(items)
    return list(found.values())


def _order(member: Any) -> tuple[str, bytes]:
    """Puts a set's attachments in the same order in every process."""
    return (repr(member), member.data) if isinstance(member, Attachment) else ("", b"")
