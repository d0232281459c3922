"""Stores a value, or says why it would not come back."""

from __future__ import annotations

import reprlib
from collections.abc import Callable
from itertools import islice
from typing import Any

from .. import _core
from .._base.error_info import ErrorInfo
from .._base.errors import UnstorableValue
from .decoding import decode
from .hints import has_fields
from .instances import CLASS_KINDS, OBJECT, REGISTERED, flattener_of
from .kinds import kind_for
from .layouts import LATER_NOTES, without_later_notes
from .limits import Refusal, limits, too_deep, too_large
from .placeholders import Failed, Opaque, SchemaMismatch
from .references import copies, is_named, stored_name
from .registry import in_modules, is_own, name_of, remember

Trail = list[tuple[Any, int]]

_CONTAINERS = (list, tuple, set, frozenset, dict)
_PATH_ENDS = 8


def encode(value: Any, key: str, depth: int = 0) -> _core.Blob:
    """Encodes a value. `key` names it in errors, and `depth` is the number of containers that it will be put in."""
    flatten = _Flattener()
    try:
        blob = _core.encode_value(value, flatten, limits.max_bytes, max(limits.max_depth - depth, 0))
    except _core.EncodingStopped as stopped:
        cause, trail = stopped.args
        unexpected = cause if isinstance(cause, Exception) and not isinstance(cause, Refusal) else None
        raise UnstorableValue(_explain(key, cause, trail)) from unexpected
    if flatten.needs_read_back:
        try:
            decode(blob, strict=True, lenient=flatten.opaque_names)
        except SchemaMismatch as mismatch:
            raise UnstorableValue(
                f"Cannot store {key!r}: its {mismatch.type_name} could not be read back, because {mismatch.reason}. "
                "Check the functions given to register_type; if the class was redefined, make the object again."
            ) from mismatch.__cause__
    return blob


def earlier_form(blob: _core.Blob, classes: dict[str, type]) -> _core.Blob:
    """The value as an earlier release would have stored it, for comparing with what that release did store."""
    if LATER_NOTES.encode() not in bytes(blob):
        return blob
    flatten = _Flattener()

    def flatten_without_notes(value: Any) -> tuple[str, str | None, Any]:
        kind, class_name, payload = flatten(value)
        return kind, class_name, without_later_notes(payload) if kind == OBJECT else payload

    try:
        return _core.encode_value(decode(blob, classes), flatten_without_notes, limits.max_bytes, limits.max_depth)
    except _core.EncodingStopped:
        return blob


class _Flattener:
    """Gives Rust the kind, class name and payload of each object that is not plain."""

    def __init__(self) -> None:
        self.flatteners: dict[type, tuple[str, str | None, Callable[[Any], Any]]] = {}
        self.needs_read_back = False
        self.opaque_names: set[str] = set()

    def __call__(self, value: Any) -> tuple[str, str | None, Any]:
        cls = type(value)
        if cls is Opaque:
            self.opaque_names.add(value.type_name)
            class_name = (value._stored_name or value.type_name) if value._kind in CLASS_KINDS else None
            return value._kind, class_name, value.data
        if cls not in self.flatteners:
            self.flatteners[cls] = self._choose(cls)
        kind, class_name, flatten = self.flatteners[cls]
        return kind, class_name, flatten(value)

    def _choose(self, cls: type) -> tuple[str, str | None, Callable[[Any], Any]]:
        if cls not in (Failed, ErrorInfo) and (own := flattener_of(cls)):
            kind, flatten = own
            name = name_of(cls)
            if is_own(name) and kind != REGISTERED and in_modules(name) is not cls:
                raise Refusal(f"it is a {cls.__qualname__}, which is internal to Perdure. Store plain data instead.")
            if cls not in copies:
                remember(cls)
            # Decoding may fail if it runs the user's code or uses a newer definition of the class, so it is tried once.
            self.needs_read_back |= kind == REGISTERED or (in_modules(name) not in (None, cls) and is_named(cls))
            return kind, name if kind == REGISTERED else stored_name(cls), flatten
        if built_in := kind_for(cls):
            return built_in.name, None, built_in.flatten
        raise _unsupported(cls)


def _unsupported(cls: type) -> Refusal:
    name = name_of(cls).removeprefix("builtins.")
    register = "or call perdure.register_type(cls, encode, decode)"
    for base in cls.__mro__[1:]:
        if base in (*_CONTAINERS, str, bytes, int, float) or kind_for(base):
            return Refusal(
                f"it is a {name}, a subclass of {base.__name__} that would not come back as itself. "
                f"Convert it to a plain {base.__name__}, {register}."
            )
    if has_fields(cls):
        return Refusal(
            f"{cls.__qualname__} extends a built-in type, whose contents are not among its fields. "
            f"Hold that in a field instead, {register}."
        )
    if hasattr(cls, "__next__") or name in ("dict_keys", "dict_values", "dict_items"):
        return Refusal(f"it is a {name}, which does not hold its items. Store list(...) of it instead.")
    if hasattr(cls, "__await__"):
        return Refusal(f"it is a {name}, not a result. Await it first.")
    return Refusal(
        f"it is a {name}, which is not a storable type. Use plain data, a dataclass or a pydantic model, {register}. "
        "Clients and connections belong in the workflow's deps."
    )


def _explain(key: str, cause: str | Exception, trail: Trail) -> str:
    # A cycle shows up as one of the limits being reached.
    if isinstance(cause, str) and (repeat := _first_repeat(trail)) is not None:
        trail, cause = trail[:repeat], Refusal("it contains itself. Break the cycle, for instance by storing an id.")
    elif isinstance(cause, str):
        cause = too_large() if cause == "size" else too_deep()
    elif not isinstance(cause, Refusal):
        cause = Refusal(f"encoding it raised {ErrorInfo.of(cause)}. Fix that, or convert it to plain data first.")
    place = f" at {key}{_path(trail)}" if trail else ""
    return f"Cannot store {key!r}{place}: {cause}"


def _first_repeat(trail: Trail) -> int | None:
    first_seen: dict[int, int] = {}
    return next((at for at, (holder, _) in enumerate(trail) if first_seen.setdefault(id(holder), at) != at), None)


def _path(trail: Trail) -> str:
    steps = []
    in_payload = False
    for holder, position in trail:
        if type(holder) is dict:
            steps.append(_dict_step(holder, position, in_payload))
        elif type(holder) in (list, tuple):
            steps.append(f"[{position}]")
        elif type(holder) in (set, frozenset):
            steps.append("<member>")
        in_payload = type(holder) not in _CONTAINERS and not isinstance(holder, dict)
    if len(steps) > 2 * _PATH_ENDS:
        steps[_PATH_ENDS:-_PATH_ENDS] = ["..."]
    return "".join(steps)


def _dict_step(holder: dict[Any, Any], position: int, holds_fields: bool) -> str:
    entry, is_value = divmod(position, 2)
    if not is_value:
        return "<key>"
    key = next(islice(holder, entry, None), None)
    if holds_fields and (key is None or isinstance(key, str)):
        return "" if key is None else f".{key}"
    return f"[{reprlib.repr(key)}]"
