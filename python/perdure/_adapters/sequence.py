"""Matches the calls of an agent that is entered again to the calls that it has recorded.

The model's calls are numbered, and any other call is named after the model's call that it follows. Each reply is
recorded with the calls that came since the reply before it. That shows which failures the agent has handled, and
whether today's code still takes the recorded path.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any

from .._base.escaping import printable
from .._bridge import loop_waiter
from .._calls.call import Call
from .._calls.context import context_of
from .._runs.checkpoints import failure_name

_UNUSABLE = "\0unusable "


class Diverged(Exception):
    """The agent does not make the calls that it has recorded."""


class CallSequence:
    def __init__(self, call: Call) -> None:
        self._call, self._context = call, context_of(call)
        #: The number of the model's latest call.
        self._round = 0
        self._uses: Counter[str] = Counter()
        self._begun: set[str] = set()
        #: The calls since the last reply, each with whether it was a tool's and has given its result.
        self._since_reply: dict[str, bool] = {}
        #: The latest reply's name, until the agent acts on it.
        self.unused_reply: str | None = None

    def place(self, name: str, *ids: str) -> str:
        """The name with its round and ids, as in `refund[2][call_7]`."""
        return printable(name + "".join(f"[{part}]" for part in (self._round, *ids) if part))

    def next_name(self, place: str) -> str:
        """The name that the next call at this place will get. Some models give several calls one id."""
        return _numbered(place, self._uses[place] + 1)

    def is_recorded(self, name: str) -> bool:
        return self._call.task.checkpoint(name) is not None

    async def reply(self, request: Callable[[], Awaitable[dict[str, Any]]]) -> dict[str, Any]:
        """Returns the record of the model's next reply."""
        self._round += 1
        self.unused_reply = None
        tries = (_numbered(f"model[{self._round}]", number) for number in itertools.count(1))
        name, after = next(name for name in tries if not self._was_unusable(name)), dict(self._since_reply)

        async def record() -> dict[str, Any]:
            return await request() | {"after": after}

        reply: dict[str, Any] = await self._perform(name, record, self._round + 1, is_tool=False)
        if gone := [name for name, is_result in reply["after"].items() if is_result and name not in self._begun]:
            raise Diverged(f"it no longer makes the recorded call {gone[0]!r}")
        self._since_reply.clear()
        self.unused_reply = name
        return reply

    async def result(self, place: str, function: Callable[[], Awaitable[Any]], *, is_tool: bool) -> Any:
        """Returns the recorded result of any call but the model's."""
        name = self.next_name(place)
        self._uses[place] += 1
        self.unused_reply = None if is_tool else self.unused_reply
        try:
            result = await self._perform(name, function, self._round + 1, is_tool=is_tool)
        except Exception:
            self.unused_reply = None
            raise
        self._since_reply[name] = is_tool
        return result

    async def _perform(self, name: str, function: Callable[[], Awaitable[Any]], later: int, *, is_tool: bool) -> Any:
        self._begun.add(name)
        self._since_reply[name] = False
        if not self.is_recorded(name) and (after := self._calls_before_reply(later)) is not None:
            if is_tool and name not in after:
                raise Diverged(f"it now calls {name!r}, which the recorded replies of its model know nothing of")
            # The model has been told of this failure, so a new attempt must not make the call again.
            if failure := self._failure_of(name):
                await self._context._raise_recorded(loop_waiter(), failure)
        return await self._context.aonce(name, function)

    def _calls_before_reply(self, number: int) -> dict[str, bool] | None:
        """The calls that the first recorded reply from this number on has followed, or None if there is no reply."""
        while (found := self._call.task.checkpoint(f"model[{number}]")) is None:
            if not self._failure_of(f"model[{number}]"):
                return None
            number += 1
        after: dict[str, bool] = self._call.decode(found[1])["after"]
        return after

    def _failure_of(self, name: str) -> str | None:
        attempts = range(self._call.task.total_failures, -1, -1)
        names = (failure_name(name, self._call.kind, attempt, 0) for attempt in attempts)
        return next(filter(self.is_recorded, names), None)

    def _was_unusable(self, name: str) -> bool:
        """The mark counts once the step's failure is recorded too, so that a crash between the two changes nothing."""
        found = self._call.task.checkpoint(_UNUSABLE + name)
        return found is not None and self._call.decode(found[1]) < self._call.task.total_failures

    async def discard_unused_reply(self) -> None:
        """Has the next attempt ask again for a reply at which the agent has failed, since it would fail again."""
        if self.unused_reply:
            await self._context.aonce(_UNUSABLE + self.unused_reply, lambda: self._call.task.total_failures)


def _numbered(name: str, number: int) -> str:
    return name if number == 1 else f"{name}[try {number}]"
