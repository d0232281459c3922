"""The shared keys and values, as agents and readers see them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any

from .. import _core
from .._base.checks import text
from .._base.errors import InvalidArgument
from .._base.public import public
from .._values import encode

Decoder = Callable[[_core.Blob], Any]


@public
class StoredValues(Mapping[str, Any]):
    """A read-only mapping whose values are decoded when they are read. Each read gives a new copy."""

    def __init__(self, stored: _core.Scope, decode: Decoder) -> None:
        self._stored = stored
        self._decode = decode

    def __getitem__(self, key: str) -> Any:
        blob = self._stored.get(key) if isinstance(key, str) else None
        if blob is None:
            raise KeyError(key)
        return self._decode(blob)

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and key in self._stored

    def __iter__(self) -> Iterator[str]:
        return iter(self._stored.keys())

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return repr(dict(self))


@public
class Scope(StoredValues, MutableMapping[str, Any]):
    """The run's keys and values, as a dict that an agent reads and writes. Writes commit with the step, or not at all.

    Values are copied on the way in and out, so changing one in place changes nothing: assign it, or use `append`.
    Assigning a value that cannot be stored raises `UnstorableValue`. Once the agent's call has ended, using its scope
    raises `ContextRevoked`.
    """

    def __init__(self, stored: _core.Scope, decode: Decoder, check_live: Callable[[], None]) -> None:
        super().__init__(stored, decode)
        self._check_live = check_live
        self._set: dict[str, _core.Blob | None] = {}
        self._appended: dict[str, list[_core.Blob]] = {}
        self._read_keys: set[str] = set()

    def __getitem__(self, key: str) -> Any:
        if key not in self:
            raise KeyError(key)
        self._read_keys.add(key)
        blob = self._set[key] if key in self._set else self._stored.get(key)
        value = [] if blob is None else self._decode(blob)
        return value + [self._decode(item) for item in self._appended[key]] if key in self._appended else value

    def __contains__(self, key: object) -> bool:
        if self._stored is ENDED:
            self._check_live()
        if not isinstance(key, str):
            return False
        return key in self._appended or (self._set[key] is not None if key in self._set else key in self._stored)

    def __iter__(self) -> Iterator[str]:
        if self._stored is ENDED:
            self._check_live()
        return (key for key in dict.fromkeys([*self._stored.keys(), *self._set, *self._appended]) if key in self)

    def __setitem__(self, key: str, value: Any) -> None:
        self._check_live()
        key = text("a key of the scope", key)
        self._set[key] = encode(value, key)
        self._appended.pop(key, None)

    def __delitem__(self, key: str) -> None:
        self._check_live()
        if key not in self:
            raise KeyError(key)
        self._set[key] = None
        self._appended.pop(key, None)

    def append(self, key: str, item: Any) -> None:
        """Adds an item to a list in the scope. Parallel branches may append to the same key.

        Args:
            key: The list's key. If the scope does not have it, a new list is begun.
            item: The value to add.

        Raises:
            InvalidArgument: The key holds something other than a list.
            UnstorableValue: The item cannot be stored.
            ContextRevoked: The agent's call has ended, timed out or been cancelled.
        """
        self._check_live()
        key = text("a key of the scope", key)
        written = self._set.get(key)
        if (
            key in self
            and key not in self._appended
            and not (written.is_list() if written else self._stored.is_list(key))
        ):
            kind = type(self[key]).__name__
            raise InvalidArgument(f"scope.append needs a list under {key!r}, which holds a {kind}; assign a list first")
        self._appended.setdefault(key, []).append(encode(item, key, depth=1))

    def _writes(self) -> list[tuple[str, _core.Blob | None, bool]]:
        writes: list[tuple[str, _core.Blob | None, bool]] = [(key, blob, False) for key, blob in self._set.items()]
        return writes + [(key, _core.Blob.list_of(items), True) for key, items in self._appended.items()]

    def _end(self) -> None:
        """Drops the reference to the stored scope, so that Rust can change it without copying it."""
        self._stored = ENDED


#: What a scope holds once its call has ended.
ENDED = _core.Scope()
