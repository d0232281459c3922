"""Finds and names the attachments in a value, for the views that people read."""

from __future__ import annotations

import dataclasses
from collections import UserList, deque
from collections.abc import Mapping
from typing import Any

from ..._base.attachments import Attachment
from ..._base.escaping import one_line
from ..._base.retrievals import Retrieval
from ..._values import Opaque
from ..._values.hints import is_model
from ..._values.records import record_fields

_SCALARS = (str, bytes, int, float, bool, type(None))
_COLLECTIONS = (list, tuple, set, frozenset, deque, UserList)
_LONGEST_NAME = 120


def fields_or_self(value: Any) -> Any:
    """An object's fields, whether or not its class is loaded. Any other value is returned as it is."""
    if isinstance(value, Attachment | type):
        return value
    if isinstance(value, Opaque):
        return value.data
    if dataclasses.is_dataclass(value):
        return {part.name: getattr(value, part.name, None) for part in dataclasses.fields(value)}
    if (fields := record_fields(value)) is not None:
        return fields
    if is_model(type(value)):
        # `dict(value)` would fail for a model that has its own `__iter__`, or a field named `keys`.
        fields = {name: part for name, part in vars(value).items() if not name.startswith("_")}
        return fields | (value.__pydantic_extra__ or {})
    return value


def all_attachments(value: Any) -> list[Attachment]:
    """The different attachments in the value, in order.

    Unlike `attachments_in`, which picks what a model is sent, it also looks in keys and in fields that a repr omits.
    """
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
        parts = value if type(value) in (dict, list, tuple) else fields_or_self(value)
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


def name_of(attachment: Attachment) -> str:
    """A name of bounded length. No control character or padding in it can hide the extension."""
    name = one_line(" ".join((attachment.name or "").split())) or "attachment"
    half = _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[:half]}…{name[-half:]}"


def type_and_size(attachment: Attachment) -> str:
    size = len(attachment.data)
    return f"{attachment.media_type:.{_LONGEST_NAME}}, {size:,} byte{'s' * (size != 1)}"


def described(attachment: Attachment) -> str:
    """The name, type and size, on one line."""
    return f"{name_of(attachment)} ({type_and_size(attachment)})"
