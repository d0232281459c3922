"""Records what tools change in an agent's state, since a tool whose result is recorded does not run again."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, MutableMapping
from hashlib import sha256
from typing import Any

from .._base.errors import UnstorableValue
from .._base.log import log
from .._values import encode

#: For each member that a call has changed, a list with its new value. The list is empty if the member was removed.
Changes = dict[Any, list[Any]]


class TrackedState:
    """The keys of a dict, or the public attributes of any other object.

    Only a state that is the run's own is recorded. A change that is seen and not recorded gives a warning.
    """

    def __init__(self, step: str, state: object = None, is_own: bool = False) -> None:
        self._step, self._state, self._is_own = step, state, is_own
        self._before: dict[Any, Any] = {}
        self._digests: dict[Any, bytes] = {}
        self._calls_under_way = 0
        self._has_warned = False

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Calls that overlap share one starting point, so that each change is recorded once."""
        if not self._calls_under_way:
            self._look()
        self._calls_under_way += 1
        try:
            yield
        finally:
            self._calls_under_way -= 1

    def _look(self) -> None:
        self._before = self._members()
        self._digests = _digests(self._before) if self._is_own else {}

    def take_changes(self) -> Changes:
        before, digests = self._before, self._digests
        self._look()
        now = self._before
        changes = {name: [now[name]] for name, digest in self._digests.items() if digests.get(name) != digest}
        lost = [name for name in now if name not in self._digests and before.get(name) is not now[name]]
        if lost and not self._has_warned:
            self._has_warned = True
            log(
                "WARNING",
                f"a tool of {self._step} has set {lost[0]!r} in its deps or context, which is lost if the step is "
                "entered again; to keep it, use a storable value in an object that a run_options= function makes",
            )
        return changes | {name: [] for name in digests if name not in now}

    def apply(self, changes: Changes) -> None:
        state, members = self._state, self._members()
        for name, after in changes.items() if self._is_own else ():
            if after and type(after[0]) is type(members.get(name)) in (list, dict, set):
                # Other objects may refer to the same container.
                members[name].clear()
                (members[name].extend if isinstance(after[0], list) else members[name].update)(after[0])
            elif after and isinstance(state, MutableMapping):
                state[name] = after[0]
            elif after:
                object.__setattr__(state, name, after[0])
            elif name in members:
                state.pop(name) if isinstance(state, MutableMapping) else object.__delattr__(state, name)
        if changes and self._calls_under_way:
            self._look()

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
