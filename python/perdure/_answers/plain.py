"""An answer as the JSON-shaped data in which it is checked and stored."""

from __future__ import annotations

import dataclasses
import enum
import math
import reprlib
import sys
from collections import UserList, UserString, deque
from collections.abc import Mapping
from typing import Any

from .._base.errors import InvalidAnswer
from .._base.later_fields import LATER_NOTE
from .._values import Opaque
from .._values.hints import is_model, is_named_tuple
from .._values.missing import is_missing
from .._values.records import is_a, record_fields

_MAX_DEPTH = 100
_MAX_PARTS = 1_000_000


def to_plain(value: Any, *, is_shown: bool = False) -> Any:
    """Returns the value as JSON-shaped data. It raises `InvalidAnswer` for what JSON cannot hold.

    In data that `is_shown` to a model or a person, a NaT is None and later notes are left out.
    """
    return _Converter(is_shown).plain(value, "answer", 0)


class _Converter:
    def __init__(self, is_shown: bool) -> None:
        self.is_shown = is_shown
        self.parts = 0

    def plain(self, value: Any, path: str, depth: int) -> Any:
        self.parts += 1
        if depth > _MAX_DEPTH or self.parts > _MAX_PARTS:
            raise InvalidAnswer("The answer contains itself, or is too deep or too large. Give a simpler one.")
        if isinstance(value, enum.Enum):
            return self.plain(value.value, path, depth + 1)
        if value is None or isinstance(value, (str, int, float)):
            return _scalar(value, path)
        if self.is_shown and is_a(value, "datetime", "datetime") and is_missing(value):
            return None
        if is_model(type(value)) and value.__pydantic_root_model__:
            return self.plain(value.root, path, depth + 1)
        if (fields := _fields(value, self.is_shown)) is not None:
            return {name: self.plain(field, f"{path}.{name}", depth + 1) for name, field in fields.items()}
        if isinstance(value, Mapping):
            return self._entries(value, path, depth + 1)
        if isinstance(value, (list, tuple, set, frozenset, deque, UserList)):
            items = [self.plain(item, f"{path}[{at}]", depth + 1) for at, item in enumerate(value)]
            # A set is sorted, so that it is the same answer in every process.
            return sorted(items, key=repr) if isinstance(value, (set, frozenset)) else items
        return self.plain(_simpler(value, path), path, depth + 1)

    def _entries(self, mapping: Mapping[Any, Any], path: str, depth: int) -> dict[str, Any]:
        entries = {}
        for key, value in mapping.items():
            name = self.plain(key, f"a key of {path}", depth)
            if type(name) not in (str, int) or str(name) in entries:
                raise InvalidAnswer(f"{path} has the key {reprlib.repr(key)}. Keys must be distinct text or integers.")
            entries[str(name)] = self.plain(value, f"{path}[{name!r}]", depth)
        return entries


def _scalar(value: str | float | None, path: str) -> Any:
    if isinstance(value, str):
        try:
            return str.encode(value).decode()
        except UnicodeEncodeError:
            raise InvalidAnswer(f"{path} has a lone surrogate, which JSON cannot hold. Remove it.") from None
    if isinstance(value, float):
        if not math.isfinite(value):
            raise InvalidAnswer(f"{path} is {value}, which JSON cannot hold. Give a finite number.")
        return float.__float__(value)
    if value is None or isinstance(value, bool):
        return value
    if not -(2**63) <= value < 2**64:
        raise InvalidAnswer(f"{path} is an integer of more than 64 bits. Ask for a Decimal or text instead.")
    return int.__int__(value)


def _fields(value: Any, is_shown: bool) -> dict[str, Any] | None:
    """An instance's fields, under the names by which its class takes them."""
    cls = type(value)
    if cls is Opaque:
        return {"type_name": value.type_name, "data": value.data}
    if is_model(cls):
        fields = {_alias(name, info): getattr(value, name) for name, info in cls.model_fields.items()}
        return fields | (value.__pydantic_extra__ or {})
    if dataclasses.is_dataclass(cls):
        infos = getattr(cls, "__pydantic_fields__", {})
        kept = (field for field in dataclasses.fields(cls) if not (is_shown and field.metadata == LATER_NOTE))
        names = [field.name for field in kept if field.init]
        return {_alias(name, infos.get(name)): getattr(value, name) for name in names}
    return dict(value._asdict()) if is_named_tuple(cls) else record_fields(value)


def _alias(name: str, info: Any) -> str:
    alias = getattr(info, "validation_alias", None)
    return next((choice for choice in getattr(alias, "choices", [alias]) if isinstance(choice, str)), name)


def _simpler(value: Any, path: str) -> Any:
    from datetime import date, time, timedelta
    from decimal import Decimal
    from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
    from pathlib import PurePath
    from uuid import UUID

    if isinstance(value, (date, time)):
        return value.isoformat()
    textual = (UUID, PurePath, UserString, IPv4Address, IPv6Address, IPv4Network, IPv6Network)
    if isinstance(value, textual) or (isinstance(value, Decimal) and value.is_finite()):
        return str(value)
    if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.generic) and value.dtype.kind in "biuf":
        return value.item()
    if "pydantic" in sys.modules:
        # Only a pydantic model can ask for a timedelta or a URL, so these take the form that pydantic reads.
        if isinstance(value, timedelta):
            return sys.modules["pydantic"].TypeAdapter(timedelta).dump_python(value, mode="json")
        if type(value).__module__.startswith("pydantic") and type(value).__name__.endswith("Url"):
            return str(value)
    raise InvalidAnswer(
        f"{path} is {reprlib.repr(value)}, which JSON cannot hold. Give text, numbers, booleans, None, lists and "
        "dicts, or an instance of the question's answer_type."
    )
