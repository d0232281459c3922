"""Matches the calls of an agent that is entered again to the calls that it has recorded.

The model's calls are numbered, and any other call is named after the model's call that it follows. Each reply is
recorded with the calls that came since the reply before it. That shows which failures the agent has handled, and
whether today's code still takes the recorded path.
"""

from __future__ import annotations

import asyncio
import itertools
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any, Literal

from .._base.escaping import printable
from .._bridge import loop_waiter
from .._calls.call import Call
from .._calls.context import context_of
from .._runs.checkpoints import failure_name

_UNUSABLE = "\0unusable "
#: How far a call had come when the model was next asked. Only a tool's call counts as done or cancelled.
CallState = Literal["begun", "done", "cancelled"]


class Diverged(Exception):
    """The agent does not make the calls that it has recorded."""


class CallSequence:
    def __init__(self, call: Call) -> None:
        self._call, self._context = call, context_of(call)
        #: The number of the model's latest call.
        self._round = 0
        self._uses: Counter[str] = Counter()
        self._begun: set[str] = set()
        self._since_reply: dict[str, CallState] = {}
        self._tools_under_way: set[asyncio.Future[None]] = set()
        #: The latest reply's name, until the agent acts on it.
        self.unused_reply: str | None = None
        #: The results since the model was last asked that report a failure.
        self._failed_results: set[str] = set()

    def place(self, name: str, *ids: str) -> str:
        """The name with its round and ids, as in `refund[2][call_7]`."""
        return printable(name + "".join(f"[{part}]" for part in (self._round, *ids) if part))

    def will_replay(self, place: str) -> bool:
        """Whether the next call at this place has a recorded result."""
        return self._is_recorded(self._next_name(place, self._uses[place])[0])

    def _next_name(self, place: str, used: int) -> tuple[str, int]:
        """Calls at one place are numbered, since some are made again and some models give several calls one id."""
        names = ((place if number == 1 else f"{place}[{number}]", number) for number in itertools.count(used + 1))
        return next((name, number) for name, number in names if not self._was_unusable(name))

    def _is_recorded(self, name: str) -> bool:
        return self._call.task.checkpoint(name) is not None

    async def reply(self, request: Callable[[], Awaitable[dict[str, Any]]]) -> dict[str, Any]:
        """Returns the record of the model's next reply."""
        self._round += 1
        self.unused_reply, self._failed_results = None, set()
        (name, _), after = self._next_name(f"model[{self._round}]", 0), dict(self._since_reply)

        async def record() -> dict[str, Any]:
            return await request() | {"after": after}

        try:
            reply: dict[str, Any] = await self._perform(name, record, is_tool=False)
        except asyncio.CancelledError:
            # A call that the library has given up leaves no record, so the call that replaces it takes its number.
            self._round -= 1
            raise
        if gone := [name for name, end in reply["after"].items() if end == "done" and name not in self._begun]:
            raise Diverged(f"it no longer makes the recorded call {gone[0]!r}")
        self._since_reply.clear()
        self.unused_reply = name
        return reply

    async def result(
        self, place: str, function: Callable[[], Awaitable[Any]], is_failure: Callable[[Any], bool], *, is_tool: bool
    ) -> Any:
        """Returns the recorded result of any call but the model's."""
        name, self._uses[place] = self._next_name(place, self._uses[place])

        async def noting_failure() -> Any:
            # The library may cancel this call while it is being recorded, and then never gets the result.
            if is_failure(made := await function()):
                self._failed_results.add(name)
            return made

        ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        if is_tool:
            self.unused_reply = None
            self._tools_under_way.add(ended)
        try:
            try:
                result = await self._perform(name, noting_failure, is_tool=is_tool)
            finally:
                self._tools_under_way.discard(ended)
                ended.set_result(None)
        except asyncio.CancelledError:
            self._since_reply[name] = "cancelled" if is_tool else "begun"
            raise
        except Exception:
            self.unused_reply = None
            await self._wait_for_tools()
            raise
        self._since_reply[name] = "done" if is_tool else "begun"
        if is_failure(result):
            self._failed_results.add(name)
            await self._wait_for_tools()
        return result

    async def _wait_for_tools(self) -> None:
        """A library that hears of a failure cancels its other tools, whose effects a retry would then repeat."""
        if self._tools_under_way:
            await asyncio.wait(self._tools_under_way.copy())

    async def _perform(self, name: str, function: Callable[[], Awaitable[Any]], *, is_tool: bool) -> Any:
        self._begun.add(name)
        self._since_reply[name] = "begun"
        if not self._is_recorded(name) and (after := self._calls_before_next_reply()) is not None:
            if is_tool and name not in after:
                raise Diverged(f"it now calls {name!r}, which the recorded replies of its model know nothing of")
            # The model has been told how this call ended, so it must not be made again.
            if failure := self._failure_of(name):
                await self._context._raise_recorded(loop_waiter(), failure)
            if after.get(name) == "cancelled":
                raise TimeoutError(f"{name} was given up before it had a result")
        return await self._context.aonce(name, function)

    def _calls_before_next_reply(self) -> dict[str, CallState] | None:
        """The calls that the model's next recorded reply has followed, or None if there is no such reply."""
        number = self._round + 1
        while (found := self._call.task.checkpoint(f"model[{number}]")) is None:
            if not self._failure_of(f"model[{number}]"):
                return None
            number += 1
        after: dict[str, CallState] = self._call.decode(found[1])["after"]
        return after

    def check_end(self) -> None:
        if self._calls_before_next_reply() is not None:
            raise Diverged("it now ends before the last recorded reply of its model")

    def _failure_of(self, name: str) -> str | None:
        attempts = range(self._call.task.total_failures, -1, -1)
        names = (failure_name(name, self._call.kind, attempt, 0) for attempt in attempts)
        return next(filter(self._is_recorded, names), None)

    def _was_unusable(self, name: str) -> bool:
        """The mark counts once the step's failure is recorded too, so that a crash between the two changes nothing."""
        found = self._call.task.checkpoint(_UNUSABLE + name)
        return found is not None and self._call.decode(found[1]) < self._call.task.total_failures

    async def discard_last_results(self) -> None:
        """Has the next attempt make those calls again at whose results the agent has failed, and would fail again."""
        if self._calls_before_next_reply() is None:
            for name in filter(None, [self.unused_reply, *sorted(self._failed_results)]):
                await self._context.aonce(_UNUSABLE + name, lambda: self._call.task.total_failures)
