"""Records what tools change in an agent's state, since a tool whose result is recorded does not run again."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, MutableMapping
from hashlib import sha256
from typing import Any

from .._base.errors import UnstorableValue
from .._values import encode

#: For each member that a call has changed, the digest of its earlier value and its new value, if it still has one.
Changes = dict[Any, tuple[bytes | None, list[Any]]]


class TrackedState:
    """The keys of a dict, or the public attributes of any other object. Those that cannot be stored are left out."""

    def __init__(self, state: object = None) -> None:
        self._state = state
        self._digests: dict[Any, bytes] = {}
        self._calls_under_way = 0

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Calls that overlap share one starting point, so that each change is recorded once."""
        if not self._calls_under_way:
            self._digests = _digests(self._members())
        self._calls_under_way += 1
        try:
            yield
        finally:
            self._calls_under_way -= 1

    def take_changes(self) -> Changes:
        members = self._members()
        before, self._digests = self._digests, _digests(members)
        changed = {name: [members[name]] for name, digest in self._digests.items() if before.get(name) != digest}
        removed: dict[Any, list[Any]] = {name: [] for name in before if name not in members}
        return {name: (before.get(name), value) for name, value in (changed | removed).items()}

    def apply(self, changes: Changes) -> None:
        """Changes only what still has its earlier value. Anything else has outlived the entry that changed it."""
        state, members = self._state, self._members()
        digests = _digests({name: members[name] for name in changes if name in members})
        for name, (before, after) in changes.items():
            if digests.get(name) != before:
                continue
            if after and type(after[0]) is type(members.get(name)) in (list, dict, set):
                # Other objects may refer to the same container.
                members[name].clear()
                (members[name].extend if isinstance(after[0], list) else members[name].update)(after[0])
            elif isinstance(state, MutableMapping):
                state.update({name: after[0]}) if after else state.pop(name)
            else:
                object.__setattr__(state, name, after[0]) if after else object.__delattr__(state, name)
            self._digests.pop(name, None)
            self._digests |= _digests({name: after[0]} if after else {})

    def _members(self) -> dict[Any, Any]:
        state = self._state
        if isinstance(state, MutableMapping):
            return dict(state)
        fields = [field.name for field in dataclasses.fields(state)] if dataclasses.is_dataclass(state) else []
        names = [*fields, *getattr(state, "__dict__", ())]
        return {name: getattr(state, name) for name in names if not name.startswith("_") and hasattr(state, name)}


def _digests(members: dict[Any, Any]) -> dict[Any, bytes]:
    digests = {}
    for name, value in members.items():
        with contextlib.suppress(UnstorableValue):
            digests[name] = sha256(encode(value, "state").canonical()).digest()
    return digests
